"""Two float64 modes that take luck out of the test of zero gradients.

Other weights alone do not revive every dead ReLU or reach every expert. These modes disturb the results of
ops in ways that keep a gradient zero only if the model's structure makes it so.
"""

from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from shapetrace.capture import functions
from shapetrace.capture.encoding import tensors_among
from shapetrace.capture.experiments.differences import MASKED
from shapetrace.capture.functions import BEHAVIOURS
from shapetrace.capture.gradients.widening import Float64Mode
from shapetrace.ops import Use, entries_named

_LEAK = 0.1
_LARGEST_EXPONENT = 8.0
_EXPONENTIALS = {"softmax", "attention", "exp", "exp2", "cross_entropy"}
_MASKING = {"mul", "copy", "masked_fill", "where", "assign", "index_put", "masked_scatter"}
_PRODUCTS = {"linear", "conv", "matmul"}
_STAIRS = {"sign", "sgn", "round", "floor", "ceil", "trunc", "bernoulli"}  # flat wherever they are continuous
_KINKED = {"activation", "dropout", "clamp", "clip", "clamp_min", "clamp_max", "abs", "maximum", "minimum"}
_NO_GATES = _PRODUCTS | _STAIRS | {
    "copy", "permute", "reshape", "unfold", "cat", "stack", "repeat", "pad", "roll", "flip", "norm",
    "attention", "interpolate", "fft", "index", "split", "assign", "add", "sub", "rsub", "mul", "div", "neg",
    "sum", "mean", "var", "std", "sqrt", "rsqrt", "pow", "square", "cumsum", "zeros", "zeros_like",
    "new_zeros", "ones", "ones_like", "new_ones", "arange", "tensor", "lstm", "lstm_cell", "gru", "gru_cell",
}  # fmt: skip
_STEERED_BY_NUMBERS = {"index", "split", "assign", "mul", "tensor"}


class Inconclusive(Exception):
    """A run for the test of zero gradients has shown nothing."""


class StirringMode(Float64Mode):
    """Keeps values from being special: alike at all positions, all on one side of a kink, or all unmasked.

    It adds noise to products and to masks, bends each activation, and keeps each softmax from saturating.
    None of that undoes a cancellation such as a bias's before a batch norm.
    """

    def call(self, func: Any, args: tuple, kwargs: dict) -> Any:
        behaviour = BEHAVIOURS[func]
        if behaviour.use not in (Use.OP, Use.OPENED):
            return func(*args, **kwargs)
        operands = tensors_among([args, kwargs])
        kinds = {behaviour.name.rstrip("_"), *(entry.family for entry in entries_named(behaviour.name)[:1])}
        is_write = bool(behaviour.write) or functions.is_asked_in_place(behaviour.name, args, kwargs)
        if kinds & _EXPONENTIALS and any(each.requires_grad for each in operands):
            args, kwargs = tree_map_only(torch.Tensor, partial(_tempered, is_write), (args, kwargs))
        is_masking = bool(kinds & _MASKING) and any(map(_is_mask, operands))
        if is_masking and any(map(_has_masked_score, (*args, *kwargs.values()))):
            is_masking = False  # whichever scores are left to a softmax, they shift alike
        is_noisy = is_masking or bool(kinds & (_PRODUCTS | _STAIRS))
        is_leaky = is_masking or self.is_leaky(kinds, operands)
        if not (is_noisy or is_leaky):
            return func(*args, **kwargs)
        leaks = [
            _leak_from(each) for each in operands if is_leaky and each.is_floating_point() and each.numel()
        ]
        is_cellwise = is_masking or bool(kinds & {"activation", "dropout", "elementwise"})

        def disturbed(result: torch.Tensor) -> torch.Tensor:
            is_idle = not is_write and any(result is each for each in operands)  # as dropout that is off
            if is_idle or not result.is_floating_point() or ("softmax" in kinds and _is_constant(result)):
                return result
            if is_leaky:
                self.check_gate(result)
            parts = (each if is_cellwise and each.shape == result.shape else each.mean() for each in leaks)
            addend: Any = _LEAK * (1 + sum(parts)) if is_leaky else 0.0
            addend = addend + torch.randn_like(result) / 2 if is_noisy else addend
            return result.add_(addend) if is_write else result + addend

        result = func(*args, **kwargs)
        if is_write:
            disturbed(operands[0])
            return result
        return tree_map_only(torch.Tensor, disturbed, result)

    def is_leaky(self, kinds: set[str], operands: list[torch.Tensor]) -> bool:
        """`kinds` are an op's name and its family."""
        return bool(kinds & _KINKED)

    def check_gate(self, result: torch.Tensor) -> None:
        """A leaky op has returned this."""


class OpenGatesMode(StirringMode):
    """Also lets a little through every *gate*: an op that blocks a gradient at some values only.

    A ReLU, a top-k and a routing mask are gates. So is any op that is not known to be none.
    """

    def __init__(self, numbers_vary: bool) -> None:
        """`numbers_vary`: a plain number may have come out of a tensor."""
        super().__init__()
        self._doubted = _STEERED_BY_NUMBERS if numbers_vary else set()

    def is_leaky(self, kinds: set[str], operands: list[torch.Tensor]) -> bool:
        has_index = any(not (each.is_floating_point() or each.is_complex()) for each in operands)
        return has_index or not kinds & _NO_GATES or bool(kinds & self._doubted)

    def check_gate(self, result: torch.Tensor) -> None:
        if not result.numel():  # it chose no cells at all, and so has none to let anything through
            raise Inconclusive


def _is_mask(operand: torch.Tensor) -> bool:
    """Of booleans, or of whole numbers that are 0 or 1."""
    is_whole = not (operand.is_floating_point() or operand.is_complex())
    return operand.dtype is torch.bool or (is_whole and bool(((operand == 0) | (operand == 1)).all()))


def _has_masked_score(argument: Any) -> bool:
    if isinstance(argument, torch.Tensor):
        return argument.is_floating_point() and bool((argument <= -MASKED).any())
    return isinstance(argument, int | float) and argument <= -MASKED


def _tempered(in_place: bool, operand: torch.Tensor) -> torch.Tensor:
    """Scaled down as a whole. Behind a mask of -30, a real gradient is no larger than rounding noise."""
    if not (operand.is_floating_point() and operand.numel()):
        return operand
    sizes = operand.detach().abs()
    largest = sizes.where(sizes < MASKED, 0).max().clamp(min=_LARGEST_EXPONENT)
    factor = torch.where(sizes < MASKED, _LARGEST_EXPONENT / largest, 1)
    return operand.mul_(factor) if in_place else operand * factor


def _leak_from(operand: torch.Tensor) -> torch.Tensor:
    """Between 0 and 2, and nowhere flat."""
    return 1 + (operand.nan_to_num(0.0, 0.0, 0.0) + 1).sin()


def _is_constant(softmax: torch.Tensor) -> bool:
    """As it is over one element. The logarithm is then 0."""
    return bool((softmax == 1).all() or (softmax == 0).all())
