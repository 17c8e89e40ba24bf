"""Small facts that a page states: which lines did not run, and how a size is bracketed."""

import pytest
import torch

import shapetrace
from shapetrace.analysis.locations import function_of
from shapetrace.analysis.page.branches import lines_not_run
from shapetrace.analysis.phrases import bracketed


def with_inner_functions(x):
    def called(y):
        return y * 2

    if x.ndim > 5:

        def never_defined(y):
            return y

    return called(x) + 1


def test_an_inner_function_is_not_said_to_be_skipped_unless_its_definition_was():
    run = shapetrace.trace(with_inner_functions, torch.ones(2)).run
    function = function_of(run, run.calls[0])
    skipped = sorted(lines_not_run(run.calls[0], function))
    lines = [function.lines[number - function.first_line].strip() for number in skipped]
    assert lines == ["def never_defined(y):", "return y"]


@pytest.mark.parametrize(
    "size", ["T-1", "(H+1)//2*((W+1)//2)", "2*(a+b)+3*(c+d)", "min(a,b)+max(c,d)", "T%4"]
)
def test_a_size_that_would_bind_to_its_neighbour_is_bracketed(size):
    assert bracketed(size) == f"({size})"


@pytest.mark.parametrize("size", ["T", "B*(T-1)", "(a+b)*((c+d)//2)", "min(a,b-1)"])
def test_a_product_needs_no_brackets(size):
    assert bracketed(size) == size
