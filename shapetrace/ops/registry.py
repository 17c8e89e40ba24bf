"""The table of ops: what an entry holds, and how a recorded name finds its entries."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from operator import or_
from typing import Any, TypeVar

from shapetrace.ops.parameters import Signature, signature_of
from shapetrace.records.schema import Family

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Use(enum.Enum):
    """What the recorder does with a call."""

    OP = enum.auto()
    PASSIVE = enum.auto()  # asks about a tensor, or changes a setting
    SIZE = enum.auto()  # asks for sizes, which carry names
    OPENED = enum.auto()  # written in Python, and recorded op by op


class Write(enum.Enum):
    """How an op changes its first operand."""

    UPDATE = enum.auto()  # new values depend on the old ones
    REPLACE = enum.auto()
    ASSIGN = enum.auto()  # x[index] = value
    LAYOUT = enum.auto()  # the object changes shape, flags or memory; no element is written


class Trait(enum.Flag):
    """What there is to know of an op besides its formula."""

    NONE = 0
    UPPER_BOUND = enum.auto()  # its formula reads cells that may have no part in the result
    PROPERTY = enum.auto()  # an attribute of a tensor that holds a tensor
    PAIRWISE = enum.auto()  # each result comes from the operands at its own position
    UNINITIALISED = enum.auto()
    ESCAPES = enum.auto()  # hands values to Python
    LENDS_MEMORY = enum.auto()  # to NumPy or another library
    BORROWS_MEMORY = enum.auto()  # from a NumPy array
    MAY_MOVE = enum.auto()  # takes a device as a positional argument
    KEEPS_STATISTICS = enum.auto()  # does not read the operands that it writes aside
    READS_STRIDES = enum.auto()  # so the recorder adds its operand's, as `input_stride`
    CHOOSES = enum.auto()  # its Python result picks an item of a Python sequence, as in `layers[tensor]`
    ITERATES = enum.auto()  # a loop over a tensor is recorded as this op


@dataclass(frozen=True, eq=False)
class Entry:
    """One form of an op. Its function's signature is the op's, and it returns a cell of the result.

    The function may take the `Result` first, as `y`. It returns None where there is no formula.
    """

    name: str  # without the marks of in-place, reflected, `_copy` and `special_` forms
    family: Family
    function: Callable[..., Any]
    wording: str  # the key of its title and sentence
    traits: Trait = Trait.NONE
    use: Use = Use.OP
    write: Write | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)  # torch's other keywords → the function's
    unordered: tuple[str, ...] = ()  # two parameters that may change places
    sized_by: str | None = None  # the parameter whose values decide the result's size
    writes_aside: Callable[[Any], tuple[str, ...]] | None = None  # the parameters that a bound call changes
    draws: Callable[[Any], bool] | None = None  # whether a call is random, where no formula shows that
    is_reflected: bool = False  # `1 - x`: the first two arguments arrive the other way round

    @cached_property
    def signature(self) -> Signature:
        return signature_of(self.function, self.aliases, self.is_reflected)


ENTRIES: dict[str, list[Entry]] = {}
"""By name, the forms in the order that they are tried."""


def op(
    family: Family, names: str = "", traits: Trait = Trait.NONE, *, wording: str = "", **fields: Any
) -> Callable[[_Function], _Function]:
    """Enter a function for the ops of these names. Both `names` and `wording` default to its own name."""

    def enter(function: _Function) -> _Function:
        own = function.__name__.strip("_")
        for name in names.split() or [own]:
            entry = Entry(name, family, function, wording or own, traits, **fields)
            ENTRIES.setdefault(name, []).append(entry)
        return function

    return enter


def ranked(prefix: str, suffix: str = "") -> str:
    """The names of an op's one-, two- and three-dimensional forms."""
    return " ".join(f"{prefix}{rank}d{suffix}" for rank in "123")


_OPERATORS = frozenset(
    ["add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
) | {"matmul"}
_VIEWS = ("permute", "reshape", "unfold", "copy")


@cache
def entries_named(name: str) -> tuple[Entry, ...]:
    """The forms of an op, following torch's ways of deriving one name from another."""
    if name in ENTRIES:
        return tuple(ENTRIES[name])
    if name[1:] in _OPERATORS and name[0] == "r":
        return tuple(replace(entry, is_reflected=True) for entry in entries_named(name[1:]))
    if name[1:] in _OPERATORS and name[0] == "i":
        return entries_named(name[1:] + "_")
    if name.endswith("_"):
        return tuple(replace(entry, write=_write_in_place(entry)) for entry in entries_named(name[:-1]))
    plain = name.removesuffix("_copy").removeprefix("special_")
    return entries_named(plain) if plain != name else ()


def _write_in_place(entry: Entry) -> Write:
    if entry.family in _VIEWS:
        return Write.LAYOUT
    first = entry.signature.positional[:1]
    return Write.REPLACE if first and first[0] in entry.signature.templates else Write.UPDATE


def write_of(name: str) -> Write | None:
    """By torch's convention a trailing underscore means a write, also in an op that has no entry."""
    entries = entries_named(name)
    return entries[0].write if entries else Write.UPDATE if name.endswith("_") else None


def traits_of(name: str) -> Trait:
    """Those of any of its forms."""
    conventional = Trait.PAIRWISE if name.startswith("_foreach_") else Trait.NONE
    return reduce(or_, (entry.traits for entry in entries_named(name)), conventional)
