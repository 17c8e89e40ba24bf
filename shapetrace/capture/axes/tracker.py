"""The recorder's one door to axis naming."""

from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import torch

from shapetrace.capture.axes import built
from shapetrace.capture.axes.algebra import polynomials
from shapetrace.capture.axes.algebra.equations import Solver
from shapetrace.capture.axes.algebra.polynomials import Expr, Symbol, constant, unknown
from shapetrace.capture.axes.built import Axes, Settings
from shapetrace.capture.axes.following import Follower, Outcome
from shapetrace.capture.axes.inputs import InputNames
from shapetrace.capture.axes.naming import Naming
from shapetrace.capture.axes.reader import Reader
from shapetrace.capture.axes.renaming import Renaming
from shapetrace.capture.axes.sizes import active, size_of
from shapetrace.capture.axes.stock import stock_weights
from shapetrace.records.schema import AxisRef, Call, Op, Product, Run, Tensor


class AxisTracker:
    """Follows axis names through one run. Torch function handling is off during every method."""

    def __init__(self, run: Run, model: object) -> None:
        self.run = run
        self.record_of: Callable[[torch.Tensor], Tensor | None] = lambda tensor: None
        self._axes: dict[int, Axes] = {}
        self._weights: dict[int, dict[str, Axes]] = {}  # by the id of a module
        self._modules: list[torch.nn.Module] = []  # held, so that those ids stay theirs
        self._unsure: list[AxisRef] = []
        self._shapes: dict[Axes, torch.Size] = {}
        self._settings = settings = Settings(of_run=True)
        self._sources: dict[Settings, None] = {}
        self._foreign: dict[Symbol, Expr] = {}
        self._calls: dict[int, Call] = {}  # by the id of its frame, the last call to assign a number
        self._is_module, self._nameless = isinstance(model, torch.nn.Module), False
        if isinstance(model, torch.nn.Module):
            for source in built.settings_behind(model.modules()):
                self._include(source)
        self._inputs = InputNames(settings)
        self._renaming = Renaming(self._axes, self._record_of_tensor)
        self._reader = Reader(self._axes_of_tensor, settings.variables, self._renaming)
        self._follower = Follower(self._reader, settings.equations)
        self._outside = active.reader, built.naming.settings, built.naming.in_use
        active.reader, built.naming.settings, built.naming.in_use = self._reader, settings, True

    def _include(self, source: Settings) -> None:
        if source not in self._sources:
            self._sources[source] = None
            for name, symbol in source.symbols.items():
                self._settings.symbols.setdefault(name, symbol)
            self._settings.equations.update(source.equations)
            self._settings.variables.update(source.variables)

    def _axes_of(self, record: Tensor) -> Axes:
        axes = self._axes.get(record.id)
        if axes is None:
            axes = self._axes[record.id] = tuple(map(constant if self._nameless else unknown, record.shape))
        return axes

    def _axes_of_tensor(self, tensor: torch.Tensor) -> Axes | None:
        record = self.record_of(tensor)
        return self._axes_of(record) if record else None

    def _record_of_tensor(self, tensor: torch.Tensor) -> Tensor | None:
        return self.record_of(tensor)

    def name_inputs(self, axes: Mapping[str, Any], inputs: Mapping[str, list[Tensor]]) -> None:
        """At the start of a root call. `inputs` has every parameter, also those that hold no tensor."""
        self._axes.update(self._inputs.resolve(axes, inputs))
        # A function may reach a built model yet, but all of a module's names are known by now.
        if self._is_module and not self._settings.symbols and not self.run.ops:
            self._follower.step.nameless = self._nameless = True
            active.reader = None

    def adopt(self, record: Tensor, owner: torch.nn.Module | None, attribute: str | None) -> None:
        """A tensor that no op made: `owner.attribute`, or one of unknown origin."""
        if owner is None or attribute is None or self._nameless:
            return
        weights = self._weights.get(id(owner))
        if weights is None:
            weights = self._weights[id(owner)] = self._weights_of(owner)
        axes = weights.get(attribute, ())
        if tuple([size.value for size in axes]) == record.shape:
            self._axes[record.id] = axes

    def _weights_of(self, module: torch.nn.Module) -> dict[str, Axes]:
        self._modules.append(module)
        notes = built.notes_on(module)
        if notes:
            self._include(notes.settings)
        if notes and notes.weights:
            return notes.weights
        try:
            return stock_weights(module)
        except (AttributeError, TypeError):  # a subclass that keeps its sizes in a way of its own
            return {}

    def inherit(self, record: Tensor, previous: int) -> None:
        """A new version or alias of tensor `previous`, with the same shape."""
        self._axes[record.id] = self._axes_of(self.run.tensors[previous])

    def shape(self, record: Tensor) -> torch.Size:
        """What the model gets for `.shape` and `.size()`."""
        if self._nameless:
            return torch.Size(record.shape)
        if self._renaming.pending:
            self._renaming.restore()
        axes = self._axes.get(record.id) or self._axes_of(record)
        shape = self._shapes.get(axes)
        if shape is None:
            shape = self._shapes[axes] = torch.Size([size_of(size) for size in axes])
        return shape

    def apply(
        self, op: Op, args: tuple, kwargs: dict, operands: list[torch.Tensor], frame: FrameType
    ) -> None:
        """After every op, failed and opaque ones too. `operands` are the objects behind `op.inputs`.

        `frame` is the innermost Python frame, which may be torch's.
        """
        outputs = op.outputs
        if op.opaque or not (outputs or op.error is not None):
            return
        if self._renaming.pending:
            self._renaming.restore()
        tensors, known = self.run.tensors, self._axes
        inputs = [known.get(tensor) or self._axes_of(tensors[tensor]) for tensor in op.inputs]
        shapes = [tensors[tensor].shape for tensor in outputs]
        outcome = self._follower.follow(op.name, args, kwargs, operands, inputs, shapes, frame)
        for tensor, axes in zip(outputs, outcome.axes):
            known[tensor] = axes
        op.action = outcome.action
        if outcome.unsure is not None:
            self._unsure.append((outputs[0], outcome.unsure))
        if outcome.costs or outcome.clashes:
            _refer(op, outcome)

    def see_variable(self, call: Call, name: str, value: int, frame: FrameType) -> None:
        """Inside the trace function, after a line of the model assigned an int to a variable."""
        if self._nameless:
            return
        if self._calls.get(id(frame)) is not call:
            self._calls[id(frame)] = call
            self._reader.enter(frame)
        self._reader.assigned(frame, call.lines[-1], name, value)

    def _meaning(self, symbol: Symbol) -> Expr:
        """A size that a cache kept from another model, or from an earlier run, has no name in this one."""
        owner = symbol.owner
        if not isinstance(owner, Settings):
            return symbol.expr
        is_own = owner is self._settings or owner in self._sources
        if is_own or not (owner.of_run or owner.is_spent):
            current = self._settings.symbols.setdefault(symbol.name, symbol)
            if current.value == symbol.value:
                return current.expr
        if symbol not in self._foreign:
            self._foreign[symbol] = unknown(symbol.value)
        return self._foreign[symbol]

    def finish(self) -> None:
        """Fill in every tensor's `axes`, and the run's `sizes` and `abbreviations`."""
        active.reader, built.naming.settings, built.naming.in_use = self._outside
        self._renaming.restore(everything=True)
        run, settings = self.run, self._settings
        names: dict[Axes, tuple[str | None, ...]] = {}
        if settings.symbols and not self._nameless:
            solver = Solver(self._meaning)
            solver.learn(settings.equations)
            naming = Naming(solver, settings.variables, [*self._inputs.order, *settings.symbols])
            distinct = dict.fromkeys(self._axes.values())
            text = naming.texts(dict.fromkeys([size for axes in distinct for size in axes])).__getitem__
            names = {axes: tuple(map(text, axes)) for axes in distinct}
            run.sizes, run.abbreviations = naming.legend(self._inputs.given)
        for tensor in run.tensors:
            tensor.axes = names.get(self._axes.get(tensor.id, ())) or (None,) * len(tensor.shape)
        for id_, axis in self._unsure:
            tensor = run.tensors[id_]
            tensor.axes = (*tensor.axes[:axis], None, *tensor.axes[axis + 1 :])
        # A cached size keeps its owner alive, which need not keep all that the run learned.
        for learned in (settings.equations, settings.variables, self._modules):
            learned.clear()
        polynomials.forget()


def _refer(op: Op, outcome: Outcome) -> None:
    """A rule counts operands by position; the records refer to tensors by id."""
    ids = (*op.inputs, *op.outputs[:1])
    op.multiply_adds = tuple(
        [Product(tuple([(ids[at], axis) for at, axis in places]), factor) for places, factor in outcome.costs]
    )
    if outcome.clashes:
        op.clashes = tuple(((ids[a[0]], a[1]), (ids[b[0]], b[1])) for a, b in outcome.clashes)
