"""What each function has to do with the sizes that pass through it."""

import copy
import enum
import inspect
import sys
from types import FrameType

from msgspec import Struct

from shapetrace.capture.calls.code import CodeInfo, describe_frame
from shapetrace.capture.calls.roles import Role
from shapetrace.source.matching import VARIADIC

_LIBRARIES = {"torch", "einops", "numpy", "scipy", "sympy", *sys.stdlib_module_names} - {"__main__"}
_LAYERS = ("torch.nn.modules.", "einops.layers")
_MODULE_PLUMBING = ("torch.nn.modules.module", "torch.nn.modules.container")
_SIZE_READS = {"size", "shape", "_output_padding"}


class Part(enum.Enum):
    """Whose code a function is."""

    AUTHOR = enum.auto()  # the model's own, or that of one of torch's containers
    LIBRARY = enum.auto()  # it takes sizes from its arguments, or a stock layer's from its attributes
    RELAY = enum.auto()  # it hands `*args` and `**kwargs` on as they came
    COMPREHENSION = enum.auto()  # it is a piece of the function around it


class Treatment(Struct, frozen=True, gc=False):
    """How the frames of one code object are read."""

    part: Part
    is_followed: bool  # statement by statement; other frames are read only where they make a call


_TREATMENTS: dict[int, Treatment] = {}
"""By the id of a code object, which `describe_frame` keeps alive."""
UNFOLLOWED: dict[int, bool] = {}
"""The code that needs no local trace function here, by id. True if the recorder ignores it too."""
COPYING = (id(copy.copy.__code__), id(copy.deepcopy.__code__))


def treatment_of(frame: FrameType) -> Treatment:
    treatment = _TREATMENTS.get(id(frame.f_code))
    if treatment is None:
        treatment = _TREATMENTS[id(frame.f_code)] = _treatment(describe_frame(frame))
        if not treatment.is_followed and id(frame.f_code) not in COPYING:
            UNFOLLOWED[id(frame.f_code)] = describe_frame(frame).role is Role.IGNORED
    return treatment


def part_of(frame: FrameType) -> Part:
    return treatment_of(frame).part


def _treatment(info: CodeInfo) -> Treatment:
    code, module = info.code, info.module
    name, package = code.co_name, module.partition(".")[0]
    if name in ("<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>"):
        return Treatment(Part.COMPREHENSION, False)
    if package.startswith("namedtuple_") or (package == "shapetrace" and ".models" not in module):
        return Treatment(Part.LIBRARY, False)
    if info.role is Role.STOCK:
        return Treatment(Part.AUTHOR, module not in _MODULE_PLUMBING)
    if info.role in (Role.OWN, Role.INLINE):
        return Treatment(Part.RELAY, False) if info.hands_on else Treatment(Part.AUTHOR, True)
    if package not in _LIBRARIES:
        # The recorder shows no call for these, but they compute sizes like any other.
        is_followed = name == "__post_init__" or bool(code.co_flags & inspect.CO_GENERATOR)
        return Treatment(Part.AUTHOR, is_followed)
    if module.startswith(_LAYERS) and module not in _MODULE_PLUMBING:
        is_helper = name == "_reverse_repeat_tuple"
        computes_sizes = is_helper or name == "__init__" or not _SIZE_READS.isdisjoint(code.co_names)
        return Treatment(Part.LIBRARY, computes_sizes)
    is_relay = package == "torch" and (code.co_flags & VARIADIC == VARIADIC or name == "inner")
    return Treatment(Part.RELAY if is_relay else Part.LIBRARY, False)


def caller_of(frame: FrameType) -> FrameType | None:
    """The frame whose source wrote this frame's arguments."""
    caller = frame.f_back
    while caller is not None and treatment_of(caller).part is Part.RELAY:
        caller = caller.f_back
    return caller
