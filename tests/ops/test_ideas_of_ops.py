"""Every op in every case has a form among the terms, and upsets no recogniser."""

import pytest
from op_cases import CASES
from op_spellings import spellings

from shapetrace.analysis.ideas import Ideas
from shapetrace.analysis.ideas.axes import axes_of
from shapetrace.analysis.ideas.terms import TermGraph

pytestmark = pytest.mark.filterwarnings("ignore", "error::shapetrace.analysis.ideas.search.RecogniserFault")


@pytest.mark.parametrize("name", CASES)
def test_an_op_has_a_form_whose_axes_can_be_followed(name):
    for (_, op), *_ in spellings(CASES[name]):
        assert all(idea.ops for idea in Ideas(op.run))
        graph = TermGraph(op.run)
        assert [graph.of(id).shape for id in op.op.outputs] == [
            op.run.tensors[id].shape for id in op.op.outputs
        ]
        for term in graph.terms:
            assert all(
                origin.size <= origin.term.shape[origin.place]
                for own in axes_of(term)
                for origin in own.origins()
            )
