"""Another of torch's names for a function is no change, and another function is."""

import pytest
import torch
from op_cases import CASES
from op_spellings import spellings

import shapetrace
from shapetrace.ops import entries_named
from shapetrace.ops.synonyms import SYNONYMS

X = torch.rand(3, 3)


def compared(before, after):
    return shapetrace.diff(*(shapetrace.trace(function, X) for function in (before, after)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: x.clip(0, 0.5), lambda x: x.clamp(min=0, max=0.5)),
        (lambda x: x.clone().clip_(0, 0.5), lambda x: x.clone().clamp_(0, 0.5)),
        (lambda x: torch.concatenate([x, x], axis=1), lambda x: torch.cat([x, x], -1)),
        (lambda x: x.swapaxes(0, 1), lambda x: x.transpose(0, 1)),
        (lambda x: x > 0.5, lambda x: x.greater(0.5)),
        (lambda x: x * x.T, lambda x: torch.multiply(x.T, x)),
        (lambda x: torch.max(x, x.T), lambda x: torch.maximum(x, x.T)),
        (lambda x: torch.special.expit(x), lambda x: x.sigmoid()),
        (lambda x: torch.special.erf(x), lambda x: x.erf()),
    ],
)
def test_a_synonym_is_no_change(before, after):
    assert not compared(before, after).structure_differs


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (lambda x: x.clip(0, 0.5), lambda x: x.clamp(0, 0.6), "arguments"),
        (lambda x: x.clone().clip(0, 0.5), lambda x: x.clone().clamp_(0, 0.5), "op"),
        (lambda x: x.sin(), lambda x: x.cos(), "op"),
        (lambda x: x.pow(2), lambda x: x.float_power(2), "op"),
    ],
)
def test_another_function_or_argument_is_still_a_change(before, after, kind):
    assert [step.kind for step in compared(before, after).steps] == [kind]


@pytest.mark.parametrize(("name", "standard"), SYNONYMS.items())
def test_synonyms_share_an_entry_and_torch_gives_the_same_for_both(name, standard):
    shared = {e.function for e in entries_named(name)} & {e.function for e in entries_named(standard)}
    assert shared
    cases = (case for case in CASES.values() if case.target == name)
    for case in cases:
        own, others = spellings(case), spellings(case._replace(target=standard))
        if own and others:
            torch.testing.assert_close(own[0][0][0].results(), others[0][0][0].results(), equal_nan=True)
