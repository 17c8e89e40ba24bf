"""Running an op's axis rule on its arguments, and holding the answer against the real sizes."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from operator import attrgetter
from types import FrameType
from typing import Any

import torch
from msgspec import Struct

from shapetrace.capture.axes.algebra.polynomials import LATEST_UNKNOWN, Axes, Expr, unknown
from shapetrace.capture.axes.algebra.rounding import MAX_WEIGHT
from shapetrace.capture.axes.call_source import CallSource, Growths
from shapetrace.capture.axes.faults import WrongAxes, tolerate
from shapetrace.capture.axes.op_axes import OpAxes, OutputAxes, Shape, TensorAxes
from shapetrace.capture.axes.provenance.op_site import OpSite
from shapetrace.capture.axes.provenance.tracer import Provenance
from shapetrace.capture.axes.result_cache import ResultCache, RuleResult, key_of
from shapetrace.capture.axes.rules import rules_for
from shapetrace.capture.axes.rules.registry import AxisRule, OpRules
from shapetrace.ops import BoundArguments, bind
from shapetrace.ops.binding import dtype_name
from shapetrace.ops.parameters import NotCovered
from shapetrace.records.schema import Action

_LINKS, _ALONG, _VALUE = attrgetter("links"), attrgetter("along"), attrgetter("value")


def unknown_axes(shape: Shape) -> Axes:
    return tuple(map(unknown, shape))


def _unanswered(shapes: list[Shape]) -> RuleResult:
    return RuleResult([unknown_axes(shape) for shape in shapes])


class OpCall(Struct, gc=False):
    """One call of an op, as `RuleRunner` is told of it."""

    name: str
    args: tuple
    kwargs: dict
    operands: list[torch.Tensor]
    inputs: tuple[Axes, ...]  # the operands' axes
    shapes: list[Shape]  # the outputs'; empty if the op failed
    frame: FrameType  # the innermost, which may be torch's


class RuleRunner:
    """Runs the rule of each op of a run or a construction. Layers repeat, so many answers are used again."""

    def __init__(self, provenance: Provenance) -> None:
        self.is_nameless = False  # nothing in this run has a name, so all sizes may pass for constants
        self._context = provenance.context
        self._growths: Growths = {}
        self._cache = ResultCache(self._context.equations)
        self._actions_on_equal_axes: dict[tuple, Action | None] = {}
        # Where a rule could have read sizes and did not, as in `x[:, 0]`. Naming them takes time.
        self._places_without_sizes: set[tuple[int, int] | None] = set()

    def clear(self) -> None:
        """Let go of the answers after a run, so that the cycle collector need not go through them."""
        self._cache.clear()
        self._actions_on_equal_axes.clear()
        self._growths.clear()

    def run(self, call: OpCall) -> RuleResult:
        rules, inputs = rules_for(call.name), call.inputs
        if rules is None:
            return _unanswered(call.shapes)
        try:
            if rules.is_cell_by_cell and inputs and inputs.count(inputs[0]) == len(inputs):
                return self._on_equal_axes(rules, call)
            return self._cached(rules, call)
        except NotCovered:
            pass
        except Exception as fault:
            fault.add_note(f"while naming the axes of `{call.name}`")
            tolerate(fault)
        return _unanswered(call.shapes)

    def _on_equal_axes(self, rules: OpRules, call: OpCall) -> RuleResult:
        """The commonest ops by far return the axes that all their operands have, whatever those are."""
        inputs, shapes = call.inputs, call.shapes
        key, kept = (call.name, len(inputs), len(inputs[0]), *call.kwargs), [inputs[0]]
        action = self._actions_on_equal_axes.get(key)
        if action and shapes == [tuple(map(_VALUE, inputs[0]))]:
            return RuleResult(kept, action)
        result = self._apply(rules, call, None)[1]
        if result.axes == kept:
            self._actions_on_equal_axes[key] = result.action
        return result

    def _cached(self, rules: OpRules, call: OpCall) -> RuleResult:
        """Look the answer up by the arguments' values if it rests on no more, and else by their names."""
        args, kwargs, frame = call.args, call.kwargs, call.frame
        key: tuple = (call.name, *call.shapes, *kwargs)
        place = None
        if (rules.reads_sizes or rules.reads_source) and not self.is_nameless:
            place = id(frame.f_code), frame.f_lasti
            key += (place,) if rules.reads_source else ()
        sizes, needs_names = call.inputs, rules.reads_sizes and place is not None
        if not needs_names or place in self._places_without_sizes:
            results = self._cache[(key, key_of(args, [], kwargs)) if rules.reads_options else key]
            if result := results.find(sizes):
                return result
        site = place and OpSite(self._context, frame)
        if site and needs_names:
            call.args, call.kwargs = site.named(args, kwargs)
            carried: list[Expr] = []
            results = self._cache[key, key_of(call.args, carried, call.kwargs), "named"]
            sizes += (tuple(carried),)
            if result := results.find(sizes):
                return result
        latest_unknown = LATEST_UNKNOWN[0]
        op, result = self._apply(rules, call, site)
        if call.shapes and op.is_reusable and latest_unknown == LATEST_UNKNOWN[0]:
            if needs_names and not op.has_read_sizes:
                self._places_without_sizes.add(place)
                results, sizes = self._cache[key, key_of(args, [], kwargs)], sizes[:-1]
            results.keep(sizes, result, op.equations)
        return result

    def _apply(self, rules: OpRules, call: OpCall, site: OpSite | None) -> tuple[OpAxes, RuleResult]:
        tensors, shapes = list(map(TensorAxes, call.operands, call.inputs, count())), call.shapes
        arguments = _bound(call.name, call.args, call.kwargs, tensors)
        entry = arguments.entry
        if (rule := rules.by_entry.get(entry)) is None:
            raise NotCovered
        op = OpAxes(entry.name, entry.family, shapes, self.is_nameless)
        if rule.source_parameter:
            arguments[rule.source_parameter] = CallSource(op, site, self._context, self._growths)
        if not shapes:
            # The op has failed, so its arguments may be anything. The clashes found until then stand.
            with suppress(Exception):
                _invoke(rule, op, arguments)
            for tensor in tensors:
                tensor.links = (*tensor.links, *[None] * tensor.rank)[: tensor.rank]
            return op, RuleResult([], _action(op, tensors), (), op.clashes)
        axes = _checked(_invoke(rule, op, arguments), shapes)
        for equation in op.equations:
            self._context.equations[equation] = None
        return op, RuleResult(axes, _action(op, tensors), op.multiply_adds, (), op.provisional_axis)


def _action(op: OpAxes, tensors: list[TensorAxes]) -> Action:
    return Action(op.family, tuple(map(_LINKS, tensors)), tuple(map(_ALONG, tensors)))


def _invoke(rule: AxisRule, op: OpAxes, arguments: BoundArguments) -> OutputAxes:
    if rule.fallbacks:
        arguments.update(rule.fallbacks)
    values = list(map(arguments.__getitem__, rule.parameters))
    for position, convert in rule.conversions:
        if values[position] is not None:
            values[position] = convert(op, values[position])
    return rule.function(op, *values)


def _bound(name: str, args: tuple, kwargs: dict, tensors: list[TensorAxes]) -> BoundArguments:
    """The arguments by name, with each tensor's `TensorAxes` in its place."""
    pending = tensors[::-1]
    positional = _substituted(args, pending)
    if pending:
        kwargs = dict(zip(kwargs, _substituted([*kwargs.values()], pending)))
    if pending or (arguments := bind(name, positional, kwargs, _dtype_of)) is None:
        raise NotCovered
    return arguments


def _substituted(values: Sequence[Any], pending: list[TensorAxes]) -> list[Any]:
    """`pending` has the tensors that are yet to be found, the next one last."""
    found: list[Any] = []
    for value in values:
        if not pending:
            return [*found, *values[len(found) :]]
        if value is pending[-1].tensor:
            value = pending.pop()
        elif isinstance(value, (tuple, list)):
            value = (list if isinstance(value, list) else tuple)(_substituted(value, pending))
        elif type(value) is slice:
            value = slice(*_substituted((value.start, value.stop, value.step), pending))
        found.append(value)
    return found


def _dtype_of(value: Any) -> str | None:
    return dtype_name(value.tensor.dtype) if type(value) is TensorAxes else None


def _checked(answer: OutputAxes, shapes: list[Shape]) -> list[Axes]:
    """The axes of each output. A rule that is wrong about one size may be wrong about any name."""
    answers: list[Any] = answer if isinstance(answer, list) else [answer] * len(shapes)
    checked = []
    for position, shape in enumerate(shapes):
        axes = answers[position] if position < len(answers) else unknown_axes(shape)
        if len(axes) != len(shape):
            raise WrongAxes(f"output {position} has shape {shape}, and the rule gives {len(axes)} axes")
        for size, actual in zip(axes, shape):
            if size is not None and size.value != actual:
                raise WrongAxes(
                    f"output {position} has shape {shape}, and the rule gives {size.value} for {actual}"
                )
            if size is None or size.weight > MAX_WEIGHT:
                axes = tuple(map(_within_reason, axes, shape))
        checked.append(axes)
    return checked


def _within_reason(size: Expr | None, actual: int) -> Expr:
    return unknown(actual, computed=True) if size is None or size.weight > MAX_WEIGHT else size
