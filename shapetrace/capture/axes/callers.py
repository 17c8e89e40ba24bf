"""Which frame, and which expression in it, a variable's value came from."""

import ast
import ctypes
import enum
import inspect
import sys
from types import FrameType
from typing import NamedTuple

from shapetrace.capture.axes import sites
from shapetrace.capture.calls.code import Role, describe_frame

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Part(enum.Enum):
    """What a function has to do with the sizes that it passes to an op."""

    AUTHOR = enum.auto()
    LAYER = enum.auto()  # a stock layer at work, which takes them from its attributes
    RELAY = enum.auto()  # torch's and einops' functions only hand them on


_PARTS: dict[int, Part] = {}


def part_of(frame: FrameType) -> Part:
    part = _PARTS.get(id(frame.f_code))
    if part is None:
        info = describe_frame(frame)
        if info.role is Role.STOCK or not info.module.startswith(
            ("torch.", "einops.", "shapetrace.capture.")
        ):
            part = Part.AUTHOR
        elif info.module.startswith(("torch.nn.modules.", "einops.layers.")):
            part = Part.AUTHOR if info.code.co_name == "__init__" else Part.LAYER
        else:
            part = Part.RELAY
        _PARTS[id(frame.f_code)] = part
    return part


class Passed(NamedTuple):
    caller: FrameType | None
    nodes: list[ast.expr]  # the expressions that may have given the parameter its value
    certain: bool  # one of them did, so its default played no part


def is_parameter(name: str, frame: FrameType) -> bool:
    return name in describe_frame(frame).parameters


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


def default_of(name: str, frame: FrameType) -> list[float]:
    """The numbers that are written as a parameter's default."""
    function = sites.function_of(frame)
    node = sites.site_of(frame).node
    scope = function and (sites.scope_of(function, node) if node else function.tree)
    if not isinstance(scope, ast.FunctionDef | ast.Lambda):
        return []
    signature = scope.args
    defaults = [
        *zip(reversed(signature.posonlyargs + signature.args), reversed(signature.defaults)),
        *zip(signature.kwonlyargs, signature.kw_defaults),
    ]
    default = next((default for parameter, default in defaults if parameter.arg == name), None)
    written = map(sites.literal, sites.members_of(default) or [default]) if default else ()
    return [number for number in written if number is not None]


def rebind(frame: FrameType, name: str, value: object) -> None:
    """From a trace function, give one of the frame's variables another object."""
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
