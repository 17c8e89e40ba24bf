"""Calls an op from a frame that stands in for the model's line.

Torch gives a warning the place of the innermost Python frame. Under a mode that would be the mode's own, and
so the message would name the wrong file, filters by module would miss it, and it would show only once.
"""

from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

from shapetrace.capture.dropped_arguments import HAND_OVER

StandIn = Callable[[Any, tuple, dict], Any]

_MAX_KEPT = 20_000
_STAND_INS: dict[tuple[int, int], tuple[StandIn, CodeType]] = {}  # the code keeps its id from being reused


def _call(func: Any, args: tuple, kwargs: dict) -> Any:
    return func(*args, **kwargs)


def _first_line_only(code: CodeType) -> bytes:
    """A location table that puts every instruction on the code's first line, with no columns."""
    no_columns = 0x80 | 13 << 3
    return bytes([no_columns, 0]) * (len(code.co_code) // 2)


_TEMPLATE = _call.__code__.replace(co_linetable=_first_line_only(_call.__code__))


def stand_in_for(frame: FrameType) -> StandIn:
    """`frame` is the one that called the mode."""
    if frame.f_code is HAND_OVER:  # skip it, and the torch function that handed itself over
        frame = frame.f_back.f_back or frame  # type: ignore[union-attr]
    code = frame.f_code
    key = id(code), frame.f_lasti
    known = _STAND_INS.get(key)
    if known is None:
        if len(_STAND_INS) >= _MAX_KEPT:
            _STAND_INS.clear()
        line = frame.f_lineno or code.co_firstlineno
        placed = _TEMPLATE.replace(co_filename=code.co_filename, co_firstlineno=line, co_name=code.co_name)
        known = _STAND_INS[key] = FunctionType(placed, frame.f_globals), code
    return known[0]
