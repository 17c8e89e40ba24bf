"""Running an op's rule, and holding its answer against the real sizes."""

from types import FrameType
from typing import Any, NamedTuple

import torch

from shapetrace.capture.axes.algebra.equations import Equations
from shapetrace.capture.axes.algebra.polynomials import LATEST_UNKNOWN, Expr, unknown
from shapetrace.capture.axes.algebra.rounding import MAX_WEIGHT
from shapetrace.capture.axes.built import Axes
from shapetrace.capture.axes.reader import Reader
from shapetrace.capture.axes.rules import rule_for
from shapetrace.capture.axes.sizes import Size
from shapetrace.capture.axes.step import Place, Result, Step
from shapetrace.records.schema import Action

Shape = tuple[int, ...]


class Outcome(NamedTuple):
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
        elif kind is slice:
            key.append(_signature(("slice", value.start, value.stop, value.step)))
        elif isinstance(value, torch.Tensor) and (value.ndim or value.dtype.is_floating_point):
            key.append(value.dtype)
        elif isinstance(value, tuple | list) and len(value) <= _LONGEST_KEY:
            key.append(_signature(value))
        else:
            key.append(object())  # it may be a number in disguise, so it matches nothing
    return tuple(key)


class Follower:
    """Layers repeat, so most ops have been seen before, at the same place and with the same axes."""

    def __init__(self, reader: Reader, equations: Equations) -> None:
        self.step = Step(reader, equations)
        self._outcomes: dict[tuple, Outcome] = {}

    def follow(
        self,
        name: str,
        args: tuple,
        kwargs: dict,
        operands: list[torch.Tensor],
        inputs: list[Axes],
        shapes: list[Shape],
        frame: FrameType,
    ) -> Outcome:
        """`shapes` are those of the op's outputs, and empty if it failed."""
        entry, step = rule_for(name), self.step
        if entry is None:
            return Outcome([unknown_axes(shape) for shape in shapes])
        key: tuple = (name, *inputs, *shapes, *kwargs)
        if not entry.by_axes:
            key += (step.context(frame), _signature((*args, *kwargs.values()) if kwargs else args))
        outcome = self._outcomes.get(key)
        if outcome is not None:
            return outcome
        latest_unknown = LATEST_UNKNOWN[0]
        step.begin(name, args, kwargs, operands, inputs, shapes, frame)
        step.family = entry.family
        try:
            axes = _checked(entry.rule(step), shapes)
        except Exception:
            axes = None  # a form of the op that the rule does not know must not disturb the run
        finally:
            step.end()
        if axes is None and shapes:
            return Outcome([unknown_axes(shape) for shape in shapes])
        links = step.links
        if None in links:
            links = [(None,) * len(own) if link is None else link for link, own in zip(links, inputs)]
        action = Action(step.family, tuple(links), tuple(step.along))  # type: ignore[arg-type]
        if not shapes:
            return Outcome([], action, (), step.clashes)
        outcome = Outcome(axes or [], action, step.costs, (), step.unsure)
        if step.is_repeatable and latest_unknown == LATEST_UNKNOWN[0]:
            self._outcomes[key] = outcome
        return outcome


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
