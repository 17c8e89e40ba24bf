"""One entry per torch op: its signature, its traits and the expression for a cell of its result.

`bind` names the arguments of a live call, and `BoundOp` gives a recorded op's arguments and formulas.
`evaluation`, `reads` and `roles` read those formulas. Only the first two import NumPy.
"""

from shapetrace.ops import entries  # noqa: F401  (importing it fills the registry)
from shapetrace.ops.binding import BoundArguments, bind
from shapetrace.ops.recorded import BoundOp, EntryFault
from shapetrace.ops.registry import Entry, Trait, Use, Write, entries_named, traits_of, write_of

__all__ = [
    "BoundArguments", "BoundOp", "Entry", "EntryFault", "Trait", "Use", "Write", "bind", "entries_named",
    "traits_of", "write_of",
]  # fmt: skip
