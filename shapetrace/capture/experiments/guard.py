"""The torch function mode of a bare run, which records nothing and only keeps the run undoable."""

from types import FunctionType
from typing import Any, Literal
from weakref import WeakValueDictionary

import torch
from torch.overrides import TorchFunctionMode

from shapetrace.capture import functions
from shapetrace.capture.calls.roots import Runaway
from shapetrace.capture.devices import without_cuda
from shapetrace.capture.dropped_arguments import with_dropped_arguments
from shapetrace.capture.encoding import tensors_among
from shapetrace.capture.functions import BEHAVIOURS, Behaviour
from shapetrace.capture.gradients.engine import is_in_backward
from shapetrace.capture.tensors.memory import is_dense, storage_of
from shapetrace.capture.undo import Undo
from shapetrace.ops import Trait, Use, entries_named

OpSignature = tuple[str, tuple[int, ...]]
"""An op's name, and the shape of one of its results."""

Control = Literal["no_dropout", "jitter"] | None
"""How a control run departs from the model. With jitter, each sum is off in its last place."""

_FINDS_MEMORY = Trait.PROPERTY | Trait.BORROWS_MEMORY
_SUMMING_FAMILIES = frozenset(
    {"linear", "matmul", "conv", "pool", "reduce", "norm", "softmax", "attention", "fft", "recurrent"}
)
_JITTERED = (torch.float32, torch.float64, torch.complex64, torch.complex128)


class WriteGuard(TorchFunctionMode):
    """Has `Undo` save each tensor that is older than the run before an op writes to it. Serves one run."""

    def __init__(self, undo: Undo, device: str, max_ops: int, control: Control = None) -> None:
        super().__init__()
        self.steps: list[OpSignature] = []
        self._undo, self._device, self._max_ops, self._ops = undo, device, max_ops, 0
        self._control, self._generator = control, torch.Generator().manual_seed(0)
        self._made = WeakValueDictionary[int, torch.UntypedStorage]()  # by this run's ops

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if type(func) is FunctionType:
            kwargs = with_dropped_arguments(func, args, kwargs)
        behaviour = BEHAVIOURS[func]
        if behaviour.use is Use.PASSIVE or behaviour.use is Use.SIZE:
            return func(*args, **kwargs)
        if behaviour.use is Use.OPENED and all(cls is torch.Tensor for cls in types):
            with self:
                return functions.opened(func)(*args, **kwargs)
        if self._control == "no_dropout" and _family_of(behaviour) == "dropout":
            return _operands(args, kwargs)[0]
        self._ops += 1
        if self._ops > self._max_ops:
            raise Runaway(self._max_ops, "ops")
        with torch._C.DisableTorchFunction():
            if behaviour.may_move or "device" in kwargs:
                called = func, args, kwargs
                func, args, kwargs = without_cuda(behaviour.name, *called, self._device) or called
            if behaviour.has_effects or behaviour.escapes or kwargs:
                self._save_what_changes(behaviour, func, args, kwargs)
        result = func(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            self._note_results(behaviour, tensors_among(result), args, kwargs)
        return result

    def _save_what_changes(self, behaviour: Behaviour, func: Any, args: tuple, kwargs: dict) -> None:
        undo = self._undo
        if kwargs.get("generator") is not None:
            undo.keep_generator(kwargs["generator"])
        if not is_in_backward():  # `Graph` has only lent `.grad` to the pass, and puts it back itself
            if behaviour.name == "backward":
                undo.keep_gradients()
            elif behaviour.name == "set_grad":
                undo.keep_gradient(args[0])
        for tensor in _written(behaviour, func, args, kwargs):
            storage = storage_of(tensor)
            if storage is None or id(storage) not in self._made:
                undo.keep_layout(tensor)
                undo.keep_history(tensor)
                undo.keep_values(tensor)

    def _note_results(
        self, behaviour: Behaviour, results: list[torch.Tensor], args: tuple, kwargs: dict
    ) -> None:
        may_be_older = behaviour.runs_functions or behaviour.traits & _FINDS_MEMORY
        for tensor in results:
            self.steps.append((behaviour.name, () if tensor.is_nested else tuple(tensor.shape)))
            storage = None if may_be_older or tensor._is_view() else storage_of(tensor)
            if storage is not None and all(
                storage_of(each) is not storage for each in _operands(args, kwargs)
            ):
                self._made[id(storage)] = storage
                if self._control == "jitter" and _family_of(behaviour) in _SUMMING_FAMILIES:
                    self._jitter(tensor)

    def _jitter(self, tensor: torch.Tensor) -> None:
        if tensor.dtype in _JITTERED and is_dense(tensor):
            steps = torch.randint(-1, 2, tensor.shape, generator=self._generator, device="cpu")
            tensor.data.addcmul_(tensor.data, steps.to(tensor), value=torch.finfo(tensor.dtype).eps)


def _family_of(behaviour: Behaviour) -> str | None:
    return next((entry.family for entry in entries_named(behaviour.name)), None)


def _operands(args: tuple, kwargs: dict) -> list[torch.Tensor]:
    return tensors_among([args, kwargs] if kwargs else args)


def _written(behaviour: Behaviour, func: Any, args: tuple, kwargs: dict) -> list[torch.Tensor]:
    """The operands that the call writes, or lets NumPy write."""
    name = behaviour.name
    if kwargs.get("out") is not None:
        return tensors_among(kwargs["out"])
    if name == "instance_norm":  # older torch rewrites the statistics in eval mode too
        return _operands(args, kwargs)[1:]
    is_lent = Trait.LENDS_MEMORY in behaviour.traits
    if behaviour.write or is_lent or functions.is_asked_in_place(name, args, kwargs):
        places = functions.places_of_target(name, args, kwargs)
        return _operands(args, kwargs)[places.start : places.stop]
    return functions.written_aside(name, func, args, kwargs) if behaviour.writes_aside else []
