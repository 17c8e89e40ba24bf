"""The recorder's one door to axis naming."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from types import FrameType
from typing import Any, Protocol

import torch

from shapetrace.capture.axes.algebra import polynomials
from shapetrace.capture.axes.algebra.polynomials import Axes, Expr, Symbol, constant, unknown
from shapetrace.capture.axes.construction.registry import BuiltModule, NamedSizes, find_built
from shapetrace.capture.axes.faults import tolerate
from shapetrace.capture.axes.inputs import InputNames
from shapetrace.capture.axes.naming import Naming
from shapetrace.capture.axes.provenance.attributes import Attributes
from shapetrace.capture.axes.provenance.context import SizeContext
from shapetrace.capture.axes.provenance.renaming import Renaming
from shapetrace.capture.axes.provenance.tracer import Provenance
from shapetrace.capture.axes.provenance.treatments import UNFOLLOWED
from shapetrace.capture.axes.result_cache import RuleResult
from shapetrace.capture.axes.rule_runner import OpCall, RuleRunner
from shapetrace.capture.axes.stock_weights import stock_weights
from shapetrace.capture.calls.code import CodeInfo, Tracer
from shapetrace.capture.calls.modules import ModuleIndex
from shapetrace.ops.scrambles import find_scrambles, unname_scrambled_axes
from shapetrace.records.schema import AxisRef, Op, Product, Run, Tensor

_VALUE = attrgetter("value")


class RecorderState(Protocol):
    """The recorder's state, as far as it decides whether the running code is the model's."""

    paused: bool

    @property
    def scopes(self) -> list[Any]: ...


class _AxesById(dict[int, Axes]):
    """The axes of each tensor. One that nothing has given any gets sizes of its own when it is first used."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._tensors = tensors
        self.size: Callable[[int], Expr] = unknown

    def __missing__(self, tensor: int) -> Axes:
        axes = self[tensor] = tuple(map(self.size, self._tensors[tensor].shape))
        return axes


class AxisTracker:
    """Follows axis names through one run. Torch function handling is off during every method."""

    def __init__(
        self, run: Run, index: ModuleIndex, record_of: Callable[[torch.Tensor], Tensor | None]
    ) -> None:
        self.run, self._record_of = run, record_of
        self._axes = _AxesById(run.tensors)
        self._weights: dict[int, dict[str, Axes]] = {}  # by the id of a module
        self._modules: list[torch.nn.Module] = []  # held, so that those ids stay theirs
        self._provisional: list[AxisRef] = []
        self._sizes = sizes = NamedSizes(attributes=Attributes(self._include))
        self._included: set[NamedSizes] = set()
        self._foreign: dict[Symbol, Expr] = {}
        self._is_module, self._nameless = isinstance(index.model, torch.nn.Module), False
        for module in index.modules if self._is_module else ():
            self._include(module)
        self._inputs = InputNames(sizes)
        self._renaming = Renaming(self._axes, record_of)
        self._provenance = Provenance(
            SizeContext(
                self._axes_of_tensor, sizes.attributes, sizes.variables, sizes.equations, self._renaming
            )
        )
        self._rules = RuleRunner(self._provenance)

    def following(self, on_call: Tracer, recording: RecorderState) -> Tracer:
        """The recorder's trace function, extended to follow sizes through the model's Python."""
        enter, scopes = self._provenance.enter, recording.scopes

        def on_any_call(frame: FrameType, event: str, argument: Any) -> Tracer | None:
            is_ignored = UNFOLLOWED.get(id(frame.f_code))
            if is_ignored:
                return None
            tracer = on_call(frame, event, argument)
            if is_ignored is not None or recording.paused or self._nameless or not scopes:
                return tracer
            return enter(frame, tracer)

        return on_any_call

    def _include(self, module: object) -> BuiltModule | None:
        """Take over the names of the construction that made a module, if one was seen."""
        built = find_built(module)
        if built and built.sizes not in self._included:
            self._included.add(built.sizes)
            for name, symbol in built.sizes.symbols.items():
                self._sizes.symbols.setdefault(name, symbol)
            self._sizes.keys = built.sizes.keys | self._sizes.keys
            self._sizes.equations.update(built.sizes.equations)
            self._sizes.variables.update(built.sizes.variables)
            self._sizes.attributes.include(built.sizes.attributes)
        return built

    def _axes_of_tensor(self, tensor: torch.Tensor) -> Axes | None:
        if self._renaming.pending:
            self._renaming.restore()
        record = self._record_of(tensor)
        return self._axes[record.id] if record else None

    def name_inputs(self, axes: Mapping[str, Any], inputs: Mapping[str, list[Tensor]]) -> None:
        """At the start of a root call. `inputs` has every parameter, also those that hold no tensor."""
        self._axes.update(self._inputs.resolve(axes, inputs))
        # A function may reach a built model yet, but all of a module's names are known by now.
        if self._is_module and not self._sizes.symbols and not self.run.ops:
            self._rules.is_nameless = self._nameless = True
            self._axes.size = constant

    def adopt(self, record: Tensor, owner: torch.nn.Module | None, attribute: str | None) -> None:
        """A tensor that no op made: `owner.attribute`, or one of unknown origin."""
        if owner is None or attribute is None or self._nameless:
            return
        weights = self._weights.get(id(owner))
        if weights is None:
            weights = self._weights[id(owner)] = self._weights_of(owner)
        axes = weights.get(attribute, ())
        if tuple(map(_VALUE, axes)) == record.shape:
            self._axes[record.id] = axes

    def _weights_of(self, module: torch.nn.Module) -> dict[str, Axes]:
        self._modules.append(module)
        built = self._include(module)
        if built and built.weights:
            return built.weights
        try:
            return stock_weights(module)
        except (AttributeError, TypeError):  # a subclass that keeps its sizes in a way of its own
            return {}

    def inherit(self, record: Tensor, previous: int) -> None:
        """A new version or alias of tensor `previous`, with the same shape."""
        self._axes[record.id] = self._axes[previous]

    def see_shape(self, record: Tensor, frame: FrameType) -> None:
        """The model has asked for a tensor's sizes."""
        if not self._nameless:
            if self._renaming.pending:
                self._renaming.restore()
            self._provenance.see_shape(frame, self._axes[record.id])

    def apply(
        self, op: Op, args: tuple, kwargs: dict, operands: list[torch.Tensor], frame: FrameType
    ) -> None:
        """After every op, failed and opaque ones too. `operands` are the objects behind `op.inputs`.

        `frame` is the innermost Python frame, which may be torch's.
        """
        outputs = op.outputs
        if op.opaque or not (outputs or op.error is not None):
            return
        if self._provenance.context.crowded:
            self._provenance.catch_up()
        if self._renaming.pending:
            self._renaming.restore()
        tensors, known = self.run.tensors, self._axes
        inputs = tuple(map(known.__getitem__, op.inputs))
        shapes = (
            [tensors[outputs[0]].shape] if len(outputs) == 1 else [tensors[each].shape for each in outputs]
        )
        outcome = self._rules.run(OpCall(op.name, args, kwargs, operands, inputs, shapes, frame))
        for place, axes in enumerate(outcome.axes):
            known[outputs[place]] = axes
        op.action = outcome.action
        if outcome.provisional_axis is not None:
            self._provisional.append((outputs[0], outcome.provisional_axis))
        if outcome.multiply_adds or outcome.clashes:
            _refer(op, outcome)

    def _meaning(self, symbol: Symbol) -> Expr:
        """Two parts of a model may have been built with one name for different sizes. The first keeps it."""
        if symbol.owner is None or self._sizes.symbols.setdefault(symbol.name, symbol) is symbol:
            return symbol.expr
        current = self._sizes.symbols[symbol.name]
        if current.value == symbol.value:
            return current.expr
        return self._foreign.setdefault(symbol, unknown(symbol.value))

    def keys_in_names(self) -> dict[str, tuple[str, ...]]:
        """The dict keys that each size is named after, unless the user gave that name to an input's axis."""
        return {name: keys for name, keys in self._sizes.keys.items() if name not in self._inputs.order}

    def finish(self, sources: Mapping[CodeInfo, int]) -> None:
        """Fill in every tensor's `axes`, and what the run says about its sizes. `sources` have their ids."""
        self._renaming.restore(everything=True)
        run, settings, loops = self.run, self._sizes, self._provenance.context.loops
        try:
            if settings.symbols and not self._nameless:
                self._name(sources)
            else:
                self._fill_in({})
        except Exception as fault:
            tolerate(fault)
            self._fill_in({})
            run.sizes, run.abbreviations, run.variables, run.loops = {}, {}, [], []
        run.scrambles = find_scrambles(run)
        unname_scrambled_axes(run, run.scrambles)
        # What was learned refers to itself, and would otherwise wait for the cycle collector.
        for learned in (settings.equations, settings.variables, settings.attributes, self._modules, loops):
            learned.clear()
        self._provenance.clear()
        self._rules.clear()
        polynomials.forget()

    def _name(self, sources: Mapping[CodeInfo, int]) -> None:
        settings, loops = self._sizes, self._provenance.context.loops
        solver = self._inputs.solver(self._meaning, settings.equations)
        naming = Naming(solver, settings.variables, loops, [*self._inputs.order, *settings.symbols])
        distinct = dict.fromkeys(self._axes.values())
        text = naming.texts(dict.fromkeys([size for axes in distinct for size in axes])).__getitem__
        self._fill_in({axes: tuple(map(text, axes)) for axes in distinct})
        naming.explain(self.run, self._inputs.given, sources)

    def _fill_in(self, names: Mapping[Axes, tuple[str | None, ...]]) -> None:
        for tensor in self.run.tensors:
            tensor.axes = names.get(self._axes.get(tensor.id, ())) or (None,) * len(tensor.shape)
        for id_, axis in self._provisional:
            tensor = self.run.tensors[id_]
            tensor.axes = (*tensor.axes[:axis], None, *tensor.axes[axis + 1 :])


def _refer(op: Op, outcome: RuleResult) -> None:
    """A rule counts operands by position; the records refer to tensors by id."""
    ids = (*op.inputs, *op.outputs[:1])
    op.multiply_adds = tuple(
        [
            Product(tuple([(ids[at], axis) for at, axis in places]), factor)
            for places, factor in outcome.multiply_adds
        ]
    )
    if outcome.clashes:
        op.clashes = tuple(((ids[a[0]], a[1]), (ids[b[0]], b[1])) for a, b in outcome.clashes)
