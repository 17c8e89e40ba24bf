"""Matching the arguments that a call spells out with the parameters that the callee received."""

import inspect
from collections.abc import Container, Mapping
from types import CodeType
from typing import Any

from msgspec import Struct

from shapetrace.capture.axes.algebra.polynomials import ZERO, Expr
from shapetrace.capture.axes.provenance.shadows import KINDS, UNREADABLE, Entries, Items, Shadow, fits
from shapetrace.source.safe_getattr import MISSING

DEFAULT: Any = object()
"""In place of a shadow: the call left this parameter out."""


class WrittenArguments(Struct, eq=False):
    """The shadows of one call's arguments."""

    positional: list[Shadow] = []
    keywords: dict[str, Shadow] = {}
    objects: list[Any] = []  # per positional one, the real object or MISSING
    after_gap: list[Shadow] | None = None  # the positional ones that follow a `*x` of unknown length
    surplus: Expr = ZERO  # how many more positional ones there are at other sizes
    has_all_keywords: bool = True
    may_be_shifted: bool = False  # the callee is itself the result of a call, and may be a `partial`


def bind(
    arguments: WrittenArguments, code: CodeType, real: Mapping[str, Any], reassigned: Container[str]
) -> dict[str, Shadow] | None:
    """By parameter, the shadow that was passed. None if these cannot be the arguments of that frame.

    A method gets one more argument than is written, and a callable of unknown kind may put others in front.
    """
    has_receiver = code.co_varnames[:1] in (("self",), ("cls",), ("ctx",)) and code.co_argcount
    shifts = (1, 0, 2) if has_receiver else (0, 1)
    fitting = (
        bound
        for shift in shifts
        if (bound := _bind_from(shift, arguments, code, real, reassigned)) is not None
    )
    first = next(fitting, None)
    return None if arguments.may_be_shifted and next(fitting, None) is not None else first


def _bind_from(
    unwritten: int,
    arguments: WrittenArguments,
    code: CodeType,
    real: Mapping[str, Any],
    reassigned: Container[str],
) -> dict[str, Shadow] | None:
    count, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    names = code.co_varnames[:named]
    positional = [UNREADABLE] * unwritten + arguments.positional
    bound = dict(zip(names[:count], positional))
    for name, written in zip(names[unwritten:count], arguments.objects):
        is_object = written is not MISSING and not KINDS[type(written)]
        if is_object and name not in reassigned and real.get(name) is not written:
            return None
    gathers = bool(code.co_flags & inspect.CO_VARARGS)
    if gathers:
        rest = positional[count:]
        gathered = tuple(rest) if arguments.surplus is ZERO else Items(rest, arguments.surplus + len(rest))
        bound[code.co_varnames[named]] = gathered if arguments.after_gap is None else UNREADABLE
    elif len(positional) > count:
        return None
    others = {key: shadow for key, shadow in arguments.keywords.items() if key not in names}
    if not bound.keys().isdisjoint(arguments.keywords.keys() - others.keys()):
        return None
    if any(name not in reassigned and not fits(shadow, real.get(name)) for name, shadow in bound.items()):
        return None
    is_complete = arguments.after_gap is None and arguments.has_all_keywords
    for name in names:
        bound.setdefault(name, arguments.keywords.get(name, DEFAULT if is_complete else UNREADABLE))
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[code.co_varnames[named + gathers]] = Entries(others, arguments.has_all_keywords)
    return bound
