"""Which frame, and which expression in it, a variable's value came from."""

import ast
import inspect
from types import FrameType
from typing import NamedTuple

from shapetrace.capture.axes import sites
from shapetrace.capture.code import Role, describe_frame

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Passed(NamedTuple):
    caller: FrameType | None
    nodes: list[ast.expr]  # the expressions that may have given the parameter its value
    certain: bool  # one of them did, so its default played no part


def is_parameter(name: str, frame: FrameType) -> bool:
    return name in describe_frame(frame).parameters and not frame.f_code.co_name == "<module>"


def owner_of(name: str, frame: FrameType) -> FrameType:
    """The frame whose variable a comprehension or nested function is using, if that called it directly."""
    while name in frame.f_code.co_freevars:
        parent = frame.f_back
        if parent is None or not any(inner is frame.f_code for inner in parent.f_code.co_consts):
            break
        frame = parent
    return frame


def _only_forwards(frame: FrameType) -> bool:
    """Whether a frame is torch's, or a decorator's, and hands its arguments on as they came."""
    info = describe_frame(frame)
    if info.role not in (Role.IGNORED, Role.MODULE_CALL):
        return False
    return info.module.startswith("torch.") and (
        frame.f_code.co_flags & _VARIADIC == _VARIADIC or frame.f_code.co_name == "inner"
    )


def arguments_for(name: str, frame: FrameType) -> Passed:
    caller = frame.f_back
    while caller is not None and _only_forwards(caller):
        caller = caller.f_back
    if caller is None or describe_frame(caller).module.startswith(
        ("shapetrace.capture", "shapetrace.targets")
    ):
        return Passed(None, [], False)
    call = sites.site_of(caller).node
    if not isinstance(call, ast.Call):
        return Passed(None, [], False)
    for keyword in call.keywords:
        if keyword.arg == name:
            return Passed(caller, [keyword.value], True)
    code = frame.f_code
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if name not in names:
        return Passed(caller, sites.arguments_of(call), True)
    place = names.index(name)
    if names[0] in ("self", "cls") and not _names_receiver(call):
        place -= 1
    spread = [keyword.value for keyword in call.keywords if keyword.arg is None]
    if name in names[: code.co_argcount] and place >= 0:
        if any(isinstance(argument, ast.Starred) for argument in call.args[: place + 1]):
            return Passed(caller, [*call.args, *spread], False)
        if place < len(call.args):
            return Passed(caller, [call.args[place]], True)
    return Passed(caller, spread, False)


def _names_receiver(call: ast.Call) -> bool:
    """`Base.__init__(self, ...)`"""
    first = call.args[0] if call.args else None
    return isinstance(call.func, ast.Attribute) and isinstance(first, ast.Name) and first.id == "self"
