"""Two function modes for the test of zero gradients: one runs a model in float64, one opens its gates."""

from types import FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from shapetrace.capture import functions
from shapetrace.capture.dropped_arguments import with_dropped_arguments
from shapetrace.capture.encoding import tensors_among
from shapetrace.capture.functions import BEHAVIOURS, Behaviour
from shapetrace.ops import Use, entries_named

_WIDER = {
    torch.float32: torch.float64, torch.float16: torch.float64, torch.bfloat16: torch.float64,
    torch.complex64: torch.complex128,
}  # fmt: skip
_CASTS = dict.fromkeys((torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16), torch.Tensor.double)
_PASSES = (torch.autograd.grad, torch.autograd.backward)

_LEAK = 0.01
_FIXED_FAMILIES = {
    "copy", "permute", "reshape", "unfold", "cat", "stack", "repeat", "pad", "roll", "flip", "norm", "linear",
    "matmul", "attention", "conv", "interpolate", "fft", "index", "split", "assign",
}  # fmt: skip
_FIXED_NAMES = {
    "add", "sub", "rsub", "mul", "div", "neg", "sum", "mean", "var", "std", "sqrt", "rsqrt", "pow", "square",
    "cumsum", "zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "arange", "tensor",
}  # fmt: skip
_STEERED_BY_PYTHON = {"index", "split", "assign", "mul", "tensor"}
_STAIRS = {"sign", "sgn", "round", "floor", "ceil", "trunc"}
_CELLWISE = ("activation", "dropout", "elementwise")


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(_WIDER[tensor.dtype]) if tensor.dtype in _WIDER else tensor


class Float64Mode(TorchFunctionMode):
    """Gives each op wide operands and results, also where the model asks for float32. Serves one run."""

    def __init__(self) -> None:
        super().__init__()
        self._twins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # the original keeps its id taken

    def replace(self, tensor: torch.Tensor, twin: torch.Tensor) -> None:
        self._twins[id(tensor)] = tensor, twin

    def twin_of(self, tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in self._twins:
            if tensor.dtype not in _WIDER:
                return tensor
            self.replace(tensor, widened(tensor.detach()))
        return self._twins[id(tensor)][1]

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func in _PASSES:  # the mode stays on, since a checkpoint runs its forward again
            with self:
                return functions.opened(func)(*args, **kwargs)
        if type(func) is FunctionType:
            kwargs = with_dropped_arguments(func, args, kwargs)
        with torch._C.DisableTorchFunction():
            args, kwargs = self._wide(args), {name: self._wide(value) for name, value in kwargs.items()}
        result = self.call(_CASTS.get(func, func), args, kwargs)
        with torch._C.DisableTorchFunction():
            return widened(result) if type(result) is torch.Tensor else result

    def call(self, func: Any, args: tuple, kwargs: dict) -> Any:
        return func(*args, **kwargs)

    def _wide(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._wide, value))
        if type(value) is torch.dtype:
            return _WIDER.get(value, value)
        return self.twin_of(value) if isinstance(value, torch.Tensor) else value


class OpenGatesMode(Float64Mode):
    """Also lets a little through every *gate*: an op that blocks a gradient at some values only.

    A ReLU, a dropout and a routing mask are gates. So is any op that is not known to be none. A gradient
    that is still zero in such a run is zero by the model's structure.
    """

    def __init__(self, has_escapes: bool) -> None:
        """`has_escapes`: the model hands values to Python, so that a plain number may be one of them."""
        super().__init__()
        self.has_shut_gate = False  # one chose no cells at all, and so has none to let anything through
        self._doubted = _STEERED_BY_PYTHON if has_escapes else set()

    def call(self, func: Any, args: tuple, kwargs: dict) -> Any:
        behaviour, operands = BEHAVIOURS[func], tensors_among([args, kwargs])
        family = next((entry.family for entry in entries_named(behaviour.name)), None)
        if behaviour.use not in (Use.OP, Use.OPENED) or not self._is_gate(behaviour, family, operands):
            return func(*args, **kwargs)
        leaks = [] if behaviour.name.rstrip("_") in _STAIRS else list(map(_leak_from, _floats(operands)))

        def opened(result: torch.Tensor) -> torch.Tensor:
            is_idle = not is_write and any(result is each for each in operands)  # as dropout that is off
            if is_idle or not result.is_floating_point() or (family == "softmax" and _is_constant(result)):
                return result
            self.has_shut_gate |= not result.numel()
            parts = (
                each if family in _CELLWISE and each.shape == result.shape else each.mean() for each in leaks
            )
            leak = _LEAK * (1 + sum(parts))
            return result.add_(leak) if is_write else result + leak

        is_write = bool(behaviour.write) or functions.is_asked_in_place(behaviour.name, args, kwargs)
        result = func(*args, **kwargs)
        if is_write:
            opened(operands[0])
            return result
        return tree_map_only(torch.Tensor, opened, result)

    def _is_gate(self, behaviour: Behaviour, family: str | None, operands: list[torch.Tensor]) -> bool:
        name = behaviour.name.rstrip("_")
        is_fixed = family in _FIXED_FAMILIES or name in _FIXED_NAMES
        has_index = any(not (each.is_floating_point() or each.is_complex()) for each in operands)
        return has_index or not is_fixed or family in self._doubted or name in self._doubted


def _floats(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [each for each in tensors if each.is_floating_point() and each.numel()]


def _leak_from(operand: torch.Tensor) -> torch.Tensor:
    """Between 0 and 2, and nowhere flat."""
    return 1 + (operand.nan_to_num(0.0, 0.0, 0.0) + 1).sin()


def _is_constant(softmax: torch.Tensor) -> bool:
    """As it is over one element. The logarithm is then 0."""
    return bool((softmax == 1).all() or (softmax == 0).all())
