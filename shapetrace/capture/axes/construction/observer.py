"""Observing constructors: which sizes each weight is made with."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import nn
from torch._C import DisableTorchFunction
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from shapetrace.capture.axes.algebra.polynomials import Axes
from shapetrace.capture.axes.construction.registry import NamedSizes, register_built
from shapetrace.capture.axes.construction.settings import SettingNames
from shapetrace.capture.axes.provenance.arguments import WrittenArguments
from shapetrace.capture.axes.provenance.context import SizeContext
from shapetrace.capture.axes.provenance.tracer import Provenance
from shapetrace.capture.axes.rule_runner import OpCall, RuleRunner, unknown_axes
from shapetrace.capture.calls.modules import code_of
from shapetrace.capture.devices import without_cuda
from shapetrace.capture.dropped_arguments import with_dropped_arguments
from shapetrace.capture.encoding import tensors_among
from shapetrace.capture.functions import BEHAVIOURS, Use


def _identity(tensor: torch.Tensor) -> tuple | None:
    """`nn.Parameter()` makes a new object unseen, so a tensor is known by the memory that it looks at."""
    with DisableTorchFunction():
        try:
            return tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape, tensor.stride()
        except (RuntimeError, ValueError, NotImplementedError):
            return None


class Construction(TorchFunctionMode):
    """Observes the building of one model, and leaves what it learns in the registry for later recordings."""

    def __init__(self) -> None:
        super().__init__()
        self._sizes = sizes = NamedSizes()
        self.names = SettingNames(sizes)
        # The weak reference keeps the storage's address from being used again, but not its memory.
        self._known: dict[tuple, tuple[Axes, StorageWeakRef]] = {}
        context = SizeContext(
            self._axes_of,
            sizes.attributes,
            sizes.variables,
            sizes.equations,
            None,
            self._made,
            self._on_return,
        )
        self._provenance = Provenance(context)
        self._rules = RuleRunner(self._provenance)

    @contextlib.contextmanager
    def observing(self) -> Iterator["Construction"]:
        outside = sys.gettrace()
        try:
            with self:
                sys.settrace(self._on_call)
                yield self
        finally:
            sys.settrace(outside)

    def call(
        self,
        factory: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        settings: Mapping[str, Any],
    ) -> Any:
        """`factory(*args, **kwargs)`. `settings` are the arguments to name, by their parameters."""
        if info := code_of(factory)[0]:
            self.names.spelled = info.names
        shadows = {name: self.names.shadow(name, value) for name, value in settings.items()}
        is_complete = not args and kwargs.keys() <= settings.keys()
        return self._provenance.call(
            factory, args, kwargs, WrittenArguments(keywords=shadows, has_all_keywords=is_complete)
        )

    def name_attribute(self, owner: object, attribute: str, name: str, value: Any) -> None:
        self._sizes.attributes.of(owner)[attribute] = self.names.shadow(name, value)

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

    def _note_weights(self, module: nn.Module) -> None:
        built, held = register_built(module, self._sizes), vars(module)
        for table in (held, held.get("_parameters", {}), held.get("_buffers", {})):
            for name, tensor in table.items():
                if isinstance(tensor, torch.Tensor) and (axes := self._axes_of(tensor)) is not None:
                    built.weights[name] = axes

    def _axes_of(self, tensor: torch.Tensor) -> Axes | None:
        known = self._known.get(_identity(tensor) or ())
        return known and known[0]

    def _remember(self, tensor: torch.Tensor, axes: Axes) -> None:
        if key := _identity(tensor):
            with DisableTorchFunction():
                self._known[key] = axes, StorageWeakRef(tensor.untyped_storage())

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if type(func) is FunctionType:
            kwargs = with_dropped_arguments(func, args, kwargs)
        behaviour = BEHAVIOURS[func]
        if behaviour.may_move or "device" in kwargs:
            home = torch.get_default_device().type
            if redirected := without_cuda(behaviour.name, func, args, kwargs, home):
                func, args, kwargs = redirected
        result = func(*args, **kwargs)
        if behaviour.use is Use.PASSIVE or behaviour.write:
            return result
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            if behaviour.use is Use.SIZE:
                if args and (axes := self._axes_of(args[0])) is not None:
                    self._provenance.see_shape(sys._getframe(1), axes)
                return result
            # Lazy and nested tensors raise when asked for their shape.
            with DisableTorchFunction(), contextlib.suppress(RuntimeError, ValueError):
                self._follow(behaviour.name, args, kwargs, tensors_among(result), sys._getframe(1))
            return result
        finally:
            sys.settrace(tracer)

    def _follow(
        self, name: str, args: tuple, kwargs: dict, results: list[torch.Tensor], frame: FrameType
    ) -> None:
        if results:
            self._provenance.catch_up()
            operands = tensors_among([*args, *kwargs.values()])
            inputs = [self._axes_of(tensor) or unknown_axes(tuple(tensor.shape)) for tensor in operands]
            shapes = [tuple(tensor.shape) for tensor in results]
            outcome = self._rules.run(OpCall(name, args, kwargs, operands, tuple(inputs), shapes, frame))
            for tensor, axes in zip(results, outcome.axes):
                # A view of the very same cells, such as `pe[:n]` with all of them, must not rename its base.
                if self._axes_of(tensor) is None:
                    self._remember(tensor, axes)

    def _made(self, tensor: torch.Tensor, axes: Axes) -> None:
        with DisableTorchFunction():
            if self._axes_of(tensor) is None and tuple(size.value for size in axes) == tensor.shape:
                self._remember(tensor, axes)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        return self._provenance.enter(frame, None)

    def _on_return(self, frame: FrameType) -> None:
        # Weights are noted now as well, because a loader may replace them before the model is adopted.
        code = frame.f_code
        module = (
            frame.f_locals.get(code.co_varnames[0])
            if code.co_name == "__init__" and code.co_argcount
            else None
        )
        if issubclass(type(module), nn.Module):
            self._note_weights(module)  # type: ignore[arg-type]
