"""Running an op's rule, and holding its answer against the real sizes."""

from collections.abc import Hashable
from types import FrameType
from typing import Any, NamedTuple

import torch

from shapetrace.capture.axes.algebra.polynomials import LATEST_UNKNOWN, Axes, Expr, unknown
from shapetrace.capture.axes.algebra.rounding import MAX_WEIGHT
from shapetrace.capture.axes.faults import tolerate
from shapetrace.capture.axes.provenance.op_site import OpSite
from shapetrace.capture.axes.provenance.sizes import Scale, Size
from shapetrace.capture.axes.provenance.tracer import Provenance
from shapetrace.capture.axes.rules import rule_for
from shapetrace.capture.axes.rules.registry import Entry
from shapetrace.capture.axes.step import Place, Result, Rule, SizesNeeded, Step
from shapetrace.records.schema import Action

Shape = tuple[int, ...]


class RuleResult(NamedTuple):
    """What a rule has said about one op."""

    axes: list[Axes]  # of each output
    action: Action | None = None
    costs: tuple[tuple[tuple[Place, ...], int], ...] = ()
    clashes: tuple[tuple[Place, Place], ...] = ()
    unsure: int | None = None


def unknown_axes(shape: Shape) -> Axes:
    return tuple([unknown(size) for size in shape])


_PLAIN = {
    int,
    float,
    bool,
    str,
    type(None),
    type(...),
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
}


_LONGEST_KEY = 256


def _signature(values: Any) -> tuple:
    """Arguments as a key, in which equal sizes with different names differ."""
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if kind in _PLAIN:
            key.append(value)
        elif kind is Size:
            key.append(value.expr)
        elif kind is Scale:
            key.append(value.ratio or object())
        elif kind is slice:
            key.append(_signature(("slice", value.start, value.stop, value.step)))
        elif isinstance(value, torch.Tensor) and (value.ndim or value.dtype.is_floating_point):
            key.append(value.dtype)
        elif isinstance(value, tuple | list) and len(value) <= _LONGEST_KEY:
            key.append(_signature(value))
        else:
            key.append(object())  # it may be a number in disguise, so it matches nothing
    return tuple(key)


_SIZE_READERS: set[Rule] = set()
"""The rules that have asked for a size. Naming an op's arguments takes time, which the others are spared."""


class RuleRunner:
    """Runs the rule of each op. Layers repeat, so most answers can be used again."""

    def __init__(self, provenance: Provenance) -> None:
        self.is_nameless = False  # nothing in this run has a name, so all sizes may pass for constants
        self._provenance = provenance
        self._step = Step(provenance.context)
        self._outcomes: dict[Hashable, RuleResult] = {}

    def run(
        self,
        name: str,
        args: tuple,
        kwargs: dict,
        operands: list[torch.Tensor],
        inputs: list[Axes],
        shapes: list[Shape],
        frame: FrameType,
    ) -> RuleResult:
        """`shapes` are those of the op's outputs, and empty if it failed."""
        entry, outcomes = rule_for(name), self._outcomes
        if entry is None:
            return RuleResult([unknown_axes(shape) for shape in shapes])
        key: tuple = (name, *inputs, *shapes, *kwargs)
        if not entry.by_axes:
            place = None if self.is_nameless else (id(frame.f_code), frame.f_lasti)
            key += (place, _signature((*args, *kwargs.values()) if kwargs else args))
        if outcome := outcomes.get(key):
            return outcome
        site = None if entry.by_axes or self.is_nameless else OpSite(self._provenance.context, frame)
        step, latest_unknown = self._step, LATEST_UNKNOWN[0]
        if site and entry.rule in _SIZE_READERS:
            try:
                args, kwargs = site.named(args, kwargs)
            except Exception as fault:
                tolerate(fault)
                return RuleResult([unknown_axes(shape) for shape in shapes])
            named_key = key, _signature((*args, *kwargs.values()) if kwargs else args)
            if outcome := outcomes.get(named_key):
                return outcome
        else:
            named_key = None
        step.begin(name, args, kwargs, operands, inputs, shapes, site)
        step.has_sizes = site is None or named_key is not None
        try:
            outcome = self._apply(entry, inputs, shapes)
        except SizesNeeded:
            _SIZE_READERS.add(entry.rule)
            return self.run(name, args, kwargs, operands, inputs, shapes, frame)
        if shapes and outcome.action and step.is_repeatable and latest_unknown == LATEST_UNKNOWN[0]:
            outcomes[named_key if named_key and step.reads_sizes else key] = outcome
        return outcome

    def _apply(self, entry: Entry, inputs: list[Axes], shapes: list[Shape]) -> RuleResult:
        step = self._step
        step.family = entry.family
        try:
            axes = _checked(entry.rule(step), shapes)
        except SizesNeeded:
            raise
        except Exception:
            axes = None  # a form of the op that the rule does not know must not disturb the run
        finally:
            step.end()
        if axes is None and shapes:
            return RuleResult([unknown_axes(shape) for shape in shapes])
        links = step.links
        if None in links:
            links = [(None,) * len(own) if link is None else link for link, own in zip(links, inputs)]
        action = Action(step.family, tuple(links), tuple(step.along))  # type: ignore[arg-type]
        if not shapes:
            return RuleResult([], action, (), step.clashes)
        return RuleResult(axes or [], action, step.costs, (), step.unsure)


def _checked(result: Result, shapes: list[Shape]) -> list[Axes] | None:
    """None if the rule is wrong about any size, since it may then be wrong about any name."""
    if result is None:
        return None
    answers: list[Any] = result if isinstance(result, list) else [result] * len(shapes)
    checked = []
    for position, shape in enumerate(shapes):
        axes = answers[position] if position < len(answers) else unknown_axes(shape)
        if len(axes) != len(shape):
            return None
        for size, actual in zip(axes, shape):
            if size is None or size.weight > MAX_WEIGHT:
                axes = tuple(map(_within_reason, axes, shape))
            elif size.value != actual:
                return None
        checked.append(axes)
    return checked


def _within_reason(size: Expr | None, actual: int) -> Expr:
    return unknown(actual, computed=True) if size is None or size.weight > MAX_WEIGHT else size
