"""The numbers in a term, for the claims that need them: that a mask is causal, or that ids count upward."""

from typing import TYPE_CHECKING, NamedTuple

from shapetrace.analysis.ideas.terms import Term
from shapetrace.ops.expressions import indices
from shapetrace.ops.formulas import Formula

if TYPE_CHECKING:
    import numpy as np

_MAX_OPENED = 40  # tensors whose formulas are put together for one term


class Cells(NamedTuple):
    """A term's cells, and which of them are known. Along an axis on which they do not vary there is one."""

    values: "np.ndarray"
    known: "np.ndarray"


def cells(term: Term) -> Cells | None:
    """As recorded, or for a mask or table that was too large to record, as its formulas give them."""
    from shapetrace.ops.evaluation import evaluate_result, recorded_values  # these import NumPy

    if (formula := _formula(term)) is None:
        return None
    found = evaluate_result(formula, recorded_values(term.graph.run))
    varies = [any(array.strides[axis] for array in found) for axis in range(len(term.shape))]
    once = tuple(slice(None if does else 1) for does in varies)
    return Cells(found.values[once], found.known[once])


def known_cells(term: Term) -> "np.ndarray | None":
    """The same, if all are known."""
    found = cells(term)
    return found.values if found and found.known.all() else None


def _formula(term: Term) -> Formula | None:
    from shapetrace.analysis.equations.folding import composed, operand

    graph, run = term.graph, term.graph.run
    if term.function == "positions":
        return Formula(term.form.position, term.args[0])
    if graph.of(term.tensor) is not term:
        return None
    if term.record.is_whole or term.record.op is None:
        position = indices(term.shape)
        return Formula(position, operand(run, term.tensor)[position])
    opened = []

    def opens(tensor: int) -> bool:
        opened.append(tensor)
        return len(opened) < _MAX_OPENED and not run.tensors[tensor].is_whole

    return composed(graph.formulas, term.tensor, opens)
