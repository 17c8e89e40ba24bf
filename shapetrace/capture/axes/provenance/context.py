"""What is known about the running calls, and what they share."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType

import torch

from shapetrace.capture.axes.algebra.equations import Equations
from shapetrace.capture.axes.algebra.polynomials import Axes, Expr
from shapetrace.capture.axes.provenance.arguments import WrittenArguments
from shapetrace.capture.axes.provenance.attributes import Attributes
from shapetrace.capture.axes.provenance.loops import LoopRun
from shapetrace.capture.axes.provenance.program import Program
from shapetrace.capture.axes.provenance.renaming import Renaming
from shapetrace.capture.axes.provenance.shadows import Shadow

Variables = dict[tuple[str, Expr, int], int | None]
"""The source's own names for sizes, in order: name, size and the id of the code, with the line that assigned
it. The line is 0 for an argument that could not be followed, and None for one that could."""

Loops = dict[tuple[int, ast.expr], dict[Expr | None, None]]
"""By the id of the code and what a loop runs over, each number of rounds that it had; None if unreadable."""


class ShadowFrame:
    """The shadows of one call's variables, and what was seen while its present statement ran."""

    __slots__ = ("frame", "identity", "is_followed", "passed", "program", "runs", "seen", "turn", "variables")

    def __init__(self, frame: FrameType, program: Program, is_followed: bool) -> None:
        self.frame, self.program, self.is_followed = frame, program, is_followed
        self.identity = object()  # stands for the call in shadows, which must not keep its frame alive
        self.variables: dict[str, Shadow] = {}
        self.passed: dict[str, Shadow] | None = None  # its arguments, worked out when one is first read
        self.seen: dict[object, Shadow] = {}  # by node a call's result, and by `(node,)` a tensor's shape
        self.runs: list[LoopRun] = []  # its loops that are running, outermost first
        self.turn: int | None = None  # how often the caller's comprehension had made this call before


@dataclass
class SizeContext:
    """One construction or one recording, as the code that follows sizes sees it."""

    axes_of: Callable[[torch.Tensor], Axes | None]
    attributes: Attributes
    variables: Variables
    equations: Equations
    renaming: Renaming | None  # there is none while a model is being built
    made: Callable[[torch.Tensor, Axes], None] = lambda tensor, axes: None  # by a constructor that is no op
    on_return: Callable[[FrameType], None] | None = None  # from a call that was followed
    crowded: dict[int, Callable[[], None]] = field(default_factory=dict)  # calls in a line of many statements
    scopes: dict[int, ShadowFrame] = field(default_factory=dict)  # by the id of its frame
    given: dict[int, WrittenArguments] = field(default_factory=dict)  # by the id of a calling frame of ours
    totals: set[Expr] = field(default_factory=set)  # of what loops have joined up
    contingent: set[tuple[ast.AST, str]] = field(default_factory=set)  # assignments that a remainder decides
    loops: Loops = field(default_factory=dict)
    divisors_before: dict[Expr, tuple[Expr, ...]] = field(default_factory=dict)  # of checked sizes

    def note(self, name: str, size: Expr, frame: FrameType, line: int | None) -> None:
        """The source has a name of its own for a size."""
        if not size.is_constant:
            self.variables.setdefault((name, size, id(frame.f_code)), line)

    def note_loop(self, series: ast.expr, rounds: Expr | None, frame: FrameType) -> None:
        if self.renaming:
            self.loops.setdefault((id(frame.f_code), series), {})[rounds] = None

    def enclosing(self, frame: FrameType) -> ShadowFrame | None:
        """The running call of the function that holds this frame's code."""
        code, outer = frame.f_code, frame.f_back
        while outer is not None:
            scope = self.scopes.get(id(outer))
            if scope is not None and any(inner is code for inner in scope.program.inner_code):
                return scope
            outer = outer.f_back
        return None
