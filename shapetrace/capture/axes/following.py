"""Running an op's rule, and holding its answer against the real sizes."""

from types import FrameType
from typing import NamedTuple

import torch

from shapetrace.capture.axes.built import Axes
from shapetrace.capture.axes.facts import Equations
from shapetrace.capture.axes.polynomials import Expr, unknown
from shapetrace.capture.axes.reader import Reader
from shapetrace.capture.axes.rounding import MAX_WEIGHT
from shapetrace.capture.axes.rules import rule_for
from shapetrace.capture.axes.step import Place, Result, Step
from shapetrace.schema import Action

Shape = tuple[int, ...]


class Outcome(NamedTuple):
    shapes: list[Shape]
    axes: list[Axes]  # of each output
    action: Action | None = None
    costs: tuple[tuple[tuple[Place, ...], int], ...] = ()
    clashes: tuple[tuple[Place, Place], ...] = ()


def unknown_axes(shape: Shape) -> Axes:
    return tuple([unknown(size) for size in shape])


class Follower:
    def __init__(self, reader: Reader, equations: Equations) -> None:
        self._step = Step(reader, equations)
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
        entry = rule_for(name)
        if entry is None:
            return Outcome(shapes, [unknown_axes(shape) for shape in shapes])
        key = None
        if entry.by_axes and "out" not in kwargs:
            key = (name, *inputs)
            outcome = self._outcomes.get(key)
            if outcome is not None and outcome.shapes == shapes:
                return outcome
        step = self._step
        step.begin(name, args, kwargs, operands, inputs, shapes, frame)
        step.family = entry.family
        try:
            axes = _checked(entry.rule(step), shapes)
        except Exception:
            axes = None  # a form of the op that the rule does not know must not disturb the run
        finally:
            step.end()
        if axes is None and shapes:
            return Outcome(shapes, [unknown_axes(shape) for shape in shapes])
        links = step.links
        if None in links:
            links = [(None,) * len(own) if link is None else link for link, own in zip(links, inputs)]
        action = Action(step.family, tuple(links), tuple(step.along))  # type: ignore[arg-type]
        if not shapes:
            return Outcome(shapes, [], action, (), step.clashes)
        outcome = Outcome(shapes, axes or [], action, step.costs)
        if key is not None:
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
