"""Working out an expression of the source on shadows, against a live frame."""

import ast
import builtins
from collections.abc import Callable, Container, Mapping
from functools import partial
from itertools import takewhile
from types import BuiltinFunctionType, FrameType
from typing import Any

import torch

from shapetrace.capture.axes.algebra.polynomials import Axes, Expr, constant, unknown
from shapetrace.capture.axes.provenance import sequences
from shapetrace.capture.axes.provenance.arguments import DEFAULT, WrittenArguments, bind
from shapetrace.capture.axes.provenance.context import ShadowFrame, SizeContext
from shapetrace.capture.axes.provenance.program import Site, Statement, program_of
from shapetrace.capture.axes.provenance.reading import attribute_in, item_in
from shapetrace.capture.axes.provenance.rounds import item_of_round, unpacked
from shapetrace.capture.axes.provenance.shadows import (
    ITSELF,
    KINDS,
    MAX_ITEMS,
    NAMESPACE,
    UNREADABLE,
    Entries,
    Items,
    Partial,
    Shadow,
    fits,
    items_of,
    settle,
    shadow_of,
)
from shapetrace.capture.axes.provenance.treatments import Part, caller_of, part_of
from shapetrace.source.safe_getattr import MISSING, own_attributes
from shapetrace.source.syntax import dotted

Handler = Callable[["Evaluator", Any], Shadow]
_BY_NODE: dict[type, Handler] = {}


def evaluates(*kinds: type) -> Callable[[Handler], Handler]:
    """Registers what a kind of syntax node evaluates to. Any other kind is unreadable."""

    def register(handler: Handler) -> Handler:
        _BY_NODE.update(dict.fromkeys(kinds, handler))
        return handler

    return register


class Evaluator:
    """Gives the shadow of an expression, as it was when the scope's present statement ran it."""

    __slots__ = (
        "_locals",
        "changed",
        "context",
        "frame",
        "is_replaying",
        "loop_variables",
        "rebound",
        "scope",
    )

    def __init__(self, context: SizeContext, scope: ShadowFrame, finished: Statement | None = None) -> None:
        self.context, self.scope, self.frame = context, scope, scope.frame
        # Once the statement is over, the frame no longer shows what it read from these.
        self.changed: Container[str | None] = finished.changed if finished else ()
        self.rebound: Container[str] = finished.variables if finished else ()
        self.loop_variables: dict[str, tuple[Shadow, Any]] = {}  # of comprehensions, each with its object
        self._locals: Mapping[str, Any] | None = None  # each read of a frame's costs a copy
        self.is_replaying = False  # a whole comprehension, of whose rounds only the last was seen

    def shadow(self, node: ast.AST) -> Shadow:
        evaluate = _BY_NODE.get(type(node))
        return UNREADABLE if evaluate is None else evaluate(self, node)

    def peek(self, node: ast.AST) -> Any:
        """The real object, or MISSING."""
        if type(node) is ast.Name:
            if node.id in self.loop_variables:
                return self.loop_variables[node.id][1]
            return MISSING if node.id in self.rebound else self.value_of(node.id)
        if type(node) is ast.Attribute:
            if node.attr == "__dict__":
                return own_attributes(self.peek(node.value))
            return attribute_in(self.peek(node.value), node.attr)[1]
        if type(node) is ast.Subscript and (container := self.peek(node.value)) is not MISSING:
            return item_in(container, sequences.plain_key(self.shadow(node.slice)))
        return MISSING

    def value_of(self, name: str) -> Any:
        """What a variable holds now, or MISSING."""
        frame = self.frame
        if self._locals is None:
            self._locals = frame.f_locals
        value = self._locals.get(name, MISSING)
        if value is not MISSING or name in frame.f_code.co_varnames:
            return value
        value = frame.f_globals.get(name, MISSING)
        return vars(builtins).get(name, MISSING) if value is MISSING else value

    def has_changed(self, node: ast.AST) -> bool:
        return bool(self.changed) and dotted(node) in self.changed

    def peek_now(self, node: ast.AST) -> Any:
        """The real object, as the statement has left it."""
        return Evaluator(self.context, self.scope).peek(node)

    def variable(self, name: str) -> Shadow:
        if name in self.loop_variables:
            return self.loop_variables[name][0]
        variables = self.scope.variables
        shadow = variables.get(name, MISSING)
        if name in self.changed:
            shadow = self._passed().get(name, UNREADABLE) if shadow is MISSING else shadow
            return UNREADABLE if shadow is DEFAULT else shadow
        real = self.value_of(name)
        if type(shadow) is Expr and type(real) is int and shadow.value == real:
            return shadow
        kind = KINDS[type(real)]
        if not kind or kind == ITSELF:
            return real if kind else UNREADABLE
        if shadow is MISSING:
            shadow = variables[name] = self._from_outside(name, real)
        if shadow is UNREADABLE or not fits(shadow, real):
            shadow = variables[name] = shadow_of(real, unknown)
        return shadow

    def _from_outside(self, name: str, real: Any) -> Shadow:
        """A parameter, or a variable of the function around this one."""
        scope, frame, program = self.scope, self.frame, self.scope.program
        if name in program.code.co_freevars:
            if outer := self.context.enclosing(frame):
                return Evaluator(self.context, outer).variable(name)
            return (
                self.context.attributes.captured(program.code, name, real)
                if type(real) is int
                else UNREADABLE
            )
        is_reassigned = not scope.is_followed and program.stored_at.get(name, frame.f_lineno) < frame.f_lineno
        if name not in program.info.parameters or is_reassigned:
            return UNREADABLE
        # The model's own caller is not read, and is taken to leave out what has the default's value.
        passed = self._passed().get(name, DEFAULT if len(self.context.scopes) <= 1 else MISSING)
        if passed is DEFAULT or passed is MISSING:
            is_constant = passed is DEFAULT and program.has_constant_default(
                name, real, name in self._passed()
            )
            return shadow_of(real, constant) if is_constant else UNREADABLE
        shadow = self.context.attributes.settled(passed, real)
        if type(shadow) is Expr and (passed is UNREADABLE or self.context.renaming):
            self.context.note(name, shadow, frame, 0 if passed is UNREADABLE else None)
        return shadow

    def _passed(self) -> dict[str, Shadow]:
        """Empty if the call that made the frame cannot be read."""
        scope = self.scope
        if scope.passed is None:
            caller = caller_of(self.frame)
            arguments = caller and (
                self.context.given.get(id(caller)) or _written_by(self.context, caller, scope.turn)
            )
            reassigned = scope.program.stored_at
            scope.passed = (
                arguments and bind(arguments, scope.program.code, self.frame.f_locals, reassigned)
            ) or {}
        return scope.passed

    def arguments(
        self, call: ast.Call, evaluate: Callable[[ast.expr], Shadow] | None = None
    ) -> WrittenArguments:
        arguments = WrittenArguments()
        shadows = arguments.positional
        for node in call.args:
            if type(node) is not ast.Starred:
                shadows.append((evaluate or self.shadow)(node))
            elif (items := items_of(spread := sequences.listed(self.shadow(node.value)))) is not None:
                shadows += items
                arguments.surplus += spread.length - spread.count
            else:
                shadows = arguments.after_gap = []
        for keyword in call.keywords:
            shadow = self.shadow(keyword.value)
            if keyword.arg is not None:
                arguments.keywords[keyword.arg] = shadow
            else:
                shadow = self.fields_by_key(keyword.value) if shadow is UNREADABLE else shadow
                arguments.keywords |= shadow.entries if type(shadow) is Entries else {}
                arguments.has_all_keywords &= type(shadow) is Entries and shadow.is_complete
        return arguments

    def fields(self, node: ast.expr) -> Shadow:
        """The shadow of an object's `__dict__`. A change to it is a change to those of its attributes."""
        owner, attributes = self.peek(node), self.context.attributes
        fields = own_attributes(owner)
        if not fields or len(fields) > MAX_ITEMS:
            return UNREADABLE
        for name, real in fields.items():
            if not name.startswith("_"):
                if KINDS[type(owner)] == NAMESPACE:
                    self.note_namespace(node, owner, name)
                attributes.read(owner, name, real, self.frame)
        return Entries(attributes.of(owner), False, id(fields))

    def note_namespace(self, node: ast.expr, namespace: object, field: str) -> None:
        """Before a field is first read: take over the shadows of the keywords that made the namespace."""
        if field not in self.context.attributes.of(namespace):
            self.context.attributes.settled(self.shadow(node), namespace)

    def fields_by_key(self, node: ast.expr) -> Shadow:
        """Settings objects often answer to the names of their attributes as keys."""
        return (
            UNREADABLE
            if issubclass(type(self.peek(node)), torch.nn.Module | torch.Tensor)
            else self.fields(node)
        )

    def iterated(self, node: ast.expr) -> Shadow:
        """The shadow of something to loop over or to count, which a tensor is too."""
        shadow = self.shadow(node)
        axes = self.axes_of(node) if shadow is UNREADABLE else None
        return Items(None, axes[0]) if axes else shadow

    def axes_of(self, node: ast.expr) -> Axes | None:
        tensor = self.peek(node)
        return self.context.axes_of(tensor) if issubclass(type(tensor), torch.Tensor) else None


def scope_around(context: SizeContext, frame: FrameType) -> ShadowFrame | None:
    """The followed call that a frame is, or that a comprehension's frame is a piece of."""
    scope = context.scopes.get(id(frame))
    return context.enclosing(frame) if scope is None and part_of(frame) is Part.COMPREHENSION else scope


def evaluator_at(context: SizeContext, frame: FrameType, turn: int | None = None) -> tuple[Evaluator, Site]:
    """For a frame that is in the middle of an expression: its evaluator, and that expression."""
    scope = scope_around(context, frame) or ShadowFrame(frame, program_of(frame), False)
    evaluator = Evaluator(context, scope)
    site = (scope.program if scope.frame is frame else program_of(frame)).site(frame.f_lasti)
    for generator in site.generators:
        series, real = evaluator.iterated(generator.iter), _held_by(generator.target, frame)
        item = item_of_round(
            evaluator.scope, context, generator, series, real, turn if site.runs_every_round else None
        )
        for target, shadow in unpacked(generator.target, item):
            if type(target) is ast.Name:
                value = _held_by(target, frame)
                evaluator.loop_variables[target.id] = settle(shadow, value), value
    return evaluator, site


def _held_by(target: ast.expr, frame: FrameType | None) -> Any:
    """What a comprehension's target holds. An outer one's variables may lie in an outer frame."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple([_held_by(item, frame) for item in target.elts])
    while isinstance(target, ast.Name) and frame is not None:
        if (value := frame.f_locals.get(target.id, MISSING)) is not MISSING:
            return value
        frame = frame.f_back if part_of(frame) is Part.COMPREHENSION else None
    return MISSING


def _written_by(context: SizeContext, caller: FrameType, turn: int | None) -> WrittenArguments | None:
    """The arguments of the call that a frame is making. None if a built-in such as `map` makes it."""
    evaluator, site = evaluator_at(context, caller, turn)
    call = site.node
    if not isinstance(call, ast.Call) or program_of(caller).info.module.startswith("shapetrace.capture"):
        return None
    callee = evaluator.peek(call.func)
    if type(callee) is BuiltinFunctionType or (type(callee) is type and callee.__module__ == "builtins"):
        return None
    arguments = evaluator.arguments(call)
    arguments.objects = list(
        map(evaluator.peek, takewhile(lambda node: type(node) is not ast.Starred, call.args))
    )
    arguments.may_be_shifted = isinstance(call.func, ast.Call)
    if type(callee) is partial:
        held = evaluator.shadow(call.func)
        if type(held) is not Partial or len(held.positional) != len(callee.args):
            held = Partial((UNREADABLE,) * len(callee.args), {})
        arguments.positional[:0], arguments.objects[:0] = held.positional, callee.args
        arguments.keywords = {
            key: held.keywords.get(key, UNREADABLE) for key in callee.keywords
        } | arguments.keywords
    return arguments
