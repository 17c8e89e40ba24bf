"""Giving an op's arguments their names. It works alike on live values and on recorded ones."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import NoneType
from typing import Any

from shapetrace.ops.registry import Entry, entries_named

COMMON_KEYWORDS = frozenset({
    "out", "dtype", "out_dtype", "device", "layout", "requires_grad", "pin_memory", "memory_format",
    "non_blocking", "generator", "inplace", "names", "_stacklevel", "size_average", "reduce",
})  # fmt: skip
"""Many ops take these, so no entry needs to list them."""

_WHOLE_VARIADIC = (tuple, list, NoneType)  # as in `x.view((2, 3))`

DtypeOf = Callable[[Any], str | None]
"""The dtype of a value that is a tensor, and None for any other."""


class BoundArguments(dict[str, Any]):
    """The arguments of one call by name, untouched and in the order given.

    `arguments[name]` gives the default of one that was left out or given as None; `in` tells which it was.
    """

    __slots__ = ("entry",)
    entry: Entry

    def __missing__(self, name: str) -> Any:
        return None if name in COMMON_KEYWORDS else self.entry.signature.defaults[name]

    def places(self) -> dict[str, range]:
        """Per argument, the positions of its tensors among the op's. This is for a live call."""
        places, start = {}, 0
        for name, value in self.items():
            places[name] = range(start, start := start + _count_live(value))
        return places


@cache
def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _live_dtype(value: Any) -> str | None:
    return dtype_name(value.dtype) if hasattr(type(value), "__torch_function__") else None


def _count_live(value: Any) -> int:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    elif isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return sum(map(_count_live, value))
    return hasattr(type(value), "__torch_function__")


def bind(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any], dtype_of: DtypeOf = _live_dtype
) -> BoundArguments | None:
    """The arguments under the first form of the op that they fit; None if there is none."""
    entries = entries_named(name)
    for entry in entries:
        arguments = _bound(entry, args, kwargs)
        if arguments is not None and (len(entries) == 1 or _has_right_types(arguments, dtype_of)):
            return arguments
    return None


def _bound(entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundArguments | None:
    signature = entry.signature
    if len(args) + len(kwargs) < len(signature.required):
        return None
    arguments = BoundArguments(zip(signature.positional, args))
    arguments.entry = entry
    variadic = signature.variadic
    if len(args) > len(signature.positional):
        if variadic is None:
            return None
        arguments[variadic] = args[len(signature.positional) :]
    for keyword, value in kwargs.items():
        name = signature.keywords.get(keyword)
        if name is None and signature.extra:
            arguments.setdefault(signature.extra, {})[keyword] = value
        elif (name is None and keyword not in COMMON_KEYWORDS) or name in arguments:
            return None
        else:
            arguments[name or keyword] = (value,) if name and name == variadic else value
    if variadic and len(given := arguments.get(variadic, ())) == 1 and isinstance(given[0], _WHOLE_VARIADIC):
        arguments[variadic] = given[0]
    for name, value in tuple(arguments.items()) if NoneType in map(type, arguments.values()) else ():
        if value is None and name not in signature.required:
            del arguments[name]
    return arguments if arguments.keys() >= signature.required else None


def _has_right_types(arguments: BoundArguments, dtype_of: DtypeOf) -> bool:
    kinds = arguments.entry.signature.kinds
    for name, value in arguments.items():
        accepts = name in kinds and value is not None and kinds[name].accepts
        if accepts and not accepts(value, dtype_of(value)):
            return False
    return True
