"""A torch function mode that runs a model in float64, whatever types its code asks for."""

from types import FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from shapetrace.capture import functions
from shapetrace.capture.dropped_arguments import with_dropped_arguments

_WIDER = {
    torch.float32: torch.float64, torch.float16: torch.float64, torch.bfloat16: torch.float64,
    torch.complex64: torch.complex128,
}  # fmt: skip
_CASTS = dict.fromkeys((torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16), torch.Tensor.double)
_PASSES = (torch.autograd.grad, torch.autograd.backward)


def wider(dtype: torch.dtype) -> torch.dtype:
    return _WIDER.get(dtype, dtype)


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
            return wider(value)
        return self.twin_of(value) if isinstance(value, torch.Tensor) else value
