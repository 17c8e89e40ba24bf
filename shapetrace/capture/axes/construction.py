"""Watching constructors: which sizes each weight is made with, and where each plain attribute comes from."""

import ast
import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch._C import DisableTorchFunction
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from shapetrace.capture.axes import sites
from shapetrace.capture.axes.arguments import plain_ints
from shapetrace.capture.axes.built import Axes, ModuleNotes, Settings, start_notes
from shapetrace.capture.axes.evaluation import Unreadable, is_one_of, is_plain
from shapetrace.capture.axes.following import Follower, unknown_axes
from shapetrace.capture.axes.reader import Reader
from shapetrace.capture.axes.sizes import Size, active, size_of
from shapetrace.capture.calls.code import KNOWN_CODE, CodeInfo, Role, describe_frame
from shapetrace.capture.devices import without_cuda
from shapetrace.capture.functions import BEHAVIOURS, Use, Write

_LEGACY_CONSTRUCTORS = (torch.Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor)


_WATCHED: dict[int, bool] = {}


def _is_watched(info: CodeInfo) -> bool:
    """The model's own functions, and the constructors of stock layers."""
    is_layer = info.module.startswith("torch.nn.modules.") and info.module != "torch.nn.modules.module"
    return info.role is Role.OWN or (is_layer and info.code.co_name == "__init__")


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [tensor for item in value for tensor in _tensors(item)] if isinstance(value, tuple | list) else []


def _identity(tensor: torch.Tensor) -> tuple | None:
    """`nn.Parameter()` makes a new object unseen, so a tensor is known by the memory that it looks at."""
    with DisableTorchFunction():
        try:
            return tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape, tensor.stride()
        except (RuntimeError, ValueError, NotImplementedError):
            return None


class Construction(TorchFunctionMode):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        # The weak reference keeps the storage's address from being used again, but not its memory.
        self._known: dict[tuple, tuple[Axes, StorageWeakRef]] = {}
        self._reader = Reader(self._axes_of, settings.variables)
        self._follower = Follower(self._reader, settings.equations)
        self._lines: dict[int, int] = {}  # by the id of a frame, the line that it is running

    @contextlib.contextmanager
    def observing(self) -> Iterator["Construction"]:
        outside = active.reader, sys.gettrace()
        active.reader = self._reader
        try:
            with self:
                sys.settrace(self._on_call)
                yield self
        finally:
            sys.settrace(outside[1])
            active.reader = outside[0]

    def adopt(self, model: object) -> None:
        """Note the axes of the finished model's weights."""
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            for part in model if isinstance(model, tuple | list) else (model,):
                for module in part.modules() if isinstance(part, nn.Module) else ():
                    self._note_weights(module)
        finally:
            sys.settrace(tracer)

    def _notes(self, module: nn.Module) -> ModuleNotes:
        return start_notes(module, self._settings)

    def _note_weights(self, module: nn.Module) -> None:
        notes, held = self._notes(module), vars(module)
        for table in (held, held.get("_parameters", {}), held.get("_buffers", {})):
            for name, tensor in table.items():
                if isinstance(tensor, torch.Tensor) and (axes := self._axes_of(tensor)) is not None:
                    notes.weights[name] = axes

    def _axes_of(self, tensor: torch.Tensor) -> Axes | None:
        known = self._known.get(_identity(tensor) or ())
        return known and known[0]

    def _remember(self, tensor: torch.Tensor, axes: Axes) -> None:
        if key := _identity(tensor):
            with DisableTorchFunction():
                self._known[key] = axes, StorageWeakRef(tensor.untyped_storage())

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        behaviour = BEHAVIOURS[func]
        if behaviour.may_move or "device" in kwargs:
            home = torch.get_default_device().type
            if redirected := without_cuda(behaviour.name, func, args, kwargs, home):
                func, args, kwargs = redirected
        result = func(*args, **kwargs)
        if behaviour.use is Use.PASSIVE or behaviour.write not in (None, Write.LAYOUT):
            return result
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            if behaviour.use is Use.SIZE:
                return self._named_size(behaviour.name, result, args, kwargs)
            # Lazy and nested tensors raise when asked for their shape.
            with DisableTorchFunction(), contextlib.suppress(RuntimeError, ValueError):
                self._follow(behaviour.name, args, kwargs, _tensors(result), sys._getframe(1))
            return result
        finally:
            sys.settrace(tracer)

    def _named_size(self, name: str, plain: Any, args: tuple, kwargs: dict) -> Any:
        axes = self._axes_of(args[0]) if args else None
        if axes is None or name not in ("shape", "size"):
            return plain
        shape = torch.Size([size_of(size) for size in axes])
        return shape[args[1] if len(args) > 1 else kwargs["dim"]] if isinstance(plain, int) else shape

    def _follow(
        self, name: str, args: tuple, kwargs: dict, results: list[torch.Tensor], frame: FrameType
    ) -> None:
        if results:
            operands = _tensors([*args, *kwargs.values()])
            inputs = [self._axes_of(tensor) or unknown_axes(tuple(tensor.shape)) for tensor in operands]
            shapes = [tuple(tensor.shape) for tensor in results]
            outcome = self._follower.follow(name, args, kwargs, operands, inputs, shapes, frame)
            for tensor, axes in zip(results, outcome.axes):
                # A view of the very same cells, such as `pe[:n]` with all of them, must not rename its base.
                if self._axes_of(tensor) is None:
                    self._remember(tensor, axes)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        watched = _WATCHED.get(id(frame.f_code))
        if watched is None:
            watched = _WATCHED[id(frame.f_code)] = _is_watched(describe_frame(frame))
        if not watched:
            return None
        self._reader.enter(frame)
        self._lines[id(frame)] = 0
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "exception":
            return
        line, self._lines[id(frame)] = self._lines.get(id(frame)), frame.f_lineno
        try:
            self._after_line(frame, line, returning=event == "return")
        except Exception:
            return  # source that cannot be read costs a name, never the model

    def _after_line(self, frame: FrameType, line: int | None, returning: bool) -> None:
        info = KNOWN_CODE[id(frame.f_code)]
        if not line or not (line in info.stores or info.receiver == "self"):
            return
        variables = frame.f_locals
        for name in info.stores.get(line, ()):
            if type(value := variables.get(name)) is Size or is_plain(value):
                self._reader.assigned(frame, line, name, value)  # type: ignore[arg-type]
        module = variables.get("self")
        if issubclass(type(module), nn.Module) and info.function:
            for target, binding in sites.bindings_at(frame, line).items():
                owner, _, attribute = target.partition(".")
                if owner == "self" and attribute:
                    self._note_attribute(module, attribute, binding, frame)  # type: ignore[arg-type]
            for comparison in sites.demanded_equalities(info.function).get(line, ()):
                self._note_equality(comparison, frame)
            if returning and frame.f_code.co_name == "__init__":
                self._note_constructed(module, info.function.tree, frame)  # type: ignore[arg-type]

    def _note_equality(self, comparison: ast.Compare, frame: FrameType) -> None:
        """`if head_dim * heads != width: raise` proves that a division was exact."""
        with contextlib.suppress(Unreadable):
            left, right = (
                self._reader.whole(side, frame) for side in (comparison.left, *comparison.comparators)
            )
            self._settings.equations[left, right] = None

    def _note_attribute(self, module: nn.Module, name: str, binding: sites.Binding, frame: FrameType) -> None:
        held = vars(module)
        value = held.get(name, held.get("_parameters", {}).get(name))
        if type(value) is Size:
            expr = self._reader.reconsider(binding.value if binding.whole else None, frame, value)
            expr = self._reader.after_fork(binding, f"self.{name}", expr)
            held[name] = size_of(expr)
            self._reader.note(name, expr, frame)
        elif isinstance(value, torch.Tensor):
            if binding.value and self._axes_of(value) is None:
                self._read_legacy_constructor(value, binding.value, frame)
        elif numbers := plain_ints(value):
            stored = {number: self._reader.stored(binding, name, frame, number) for number in set(numbers)}
            notes = self._notes(module)
            notes.numbers[name] = stored
            notes.fingerprint += tuple((name, expr) for expr in stored.values() if not expr.is_constant)
            if is_plain(value):
                self._reader.note(name, stored[numbers[0]], frame)

    def _read_legacy_constructor(self, tensor: torch.Tensor, node: ast.expr, frame: FrameType) -> None:
        """No mode sees `nn.Parameter(torch.Tensor(a, b))`, so its sizes are read from the source."""
        peek = self._reader.peek
        while isinstance(node, ast.Call) and node.args and peek(node.func, frame) is nn.Parameter:
            node = node.args[0]
        if isinstance(node, ast.Call) and is_one_of(peek(node.func, frame), _LEGACY_CONSTRUCTORS):
            with contextlib.suppress(Unreadable, ArithmeticError), DisableTorchFunction():
                axes = tuple(self._reader.whole(argument, frame) for argument in node.args)
                if tuple(size.value for size in axes) == tensor.shape:
                    self._remember(tensor, axes)

    def _note_constructed(self, module: nn.Module, constructor: ast.AST, frame: FrameType) -> None:
        # Weights are noted now as well, because a loader may replace them before the model is adopted.
        self._note_weights(module)
        held = vars(module)
        for name, node in sites.attributes_set_in(constructor).items():
            value = held.get(name, held.get("_modules", {}).get(name))
            if type(value) in (list, tuple, nn.ModuleList, nn.ParameterList):
                self._notes(module).lengths[name] = self._reader.checked_length(node, frame, len(value))
