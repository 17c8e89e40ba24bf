"""What to say, apart from the language to say it in; and the names of axes as a reader sees them."""

import re
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any

from msgspec import Struct

from shapetrace.analysis.local_names import size_text, size_texts
from shapetrace.precompiled import precompiled
from shapetrace.records.schema import Run

MAX_AXIS_LABEL = 28


class Code(Struct, frozen=True):
    """Text that is printed as code."""

    text: str


class Phrase(Struct, frozen=True):
    """A catalogue key with its fields: text, code, numbers, phrases, or tuples of those to be listed."""

    key: str
    fields: tuple[tuple[str, Any], ...] = ()

    def __getitem__(self, name: str) -> Any:
        return dict(self.fields)[name]


def phrase(key: str, /, **fields: object) -> Phrase:
    return Phrase(key, tuple(fields.items()))


@cache
def catalogue_file(lang: str, name: str) -> dict[str, dict[str, str]]:
    """The tables of phrases in one file of `templates/lang/`."""
    file = files("shapetrace.templates").joinpath(f"lang/{lang}/{name}")
    text = file.read_text("utf-8")
    return precompiled(str(file), text, lambda: import_module("tomllib").loads(text))


def fields_in(text: str) -> tuple[str, ...]:
    """The `{fields}` that a catalogue's entry prints, each once."""
    return tuple(dict.fromkeys(re.findall(r"\{(\w+)\}", text)))


def axis_name(run: Run, tensor: int, axis: int, limit: int = MAX_AXIS_LABEL) -> str | None:
    """An axis's expression in its shortest form, or None if it has none that short."""
    name = size_text(run, tensor, axis)
    return name if name and len(name) <= limit else None


def size_of(run: Run, tensor: int, axis: int) -> Code:
    """An axis as a size: its name, or else its number."""
    return Code(axis_name(run, tensor, axis) or str(run.tensors[tensor].shape[axis]))


def axis_of(run: Run, tensor: int, axis: int) -> Code | Phrase:
    """An axis as a direction: its name, with its position if that is needed to tell which."""
    name, axes = axis_name(run, tensor, axis), size_texts(run, tensor)
    if name is None:
        return phrase("axis.unnamed", position=axis)
    return (
        Code(name) if axes.count(axes[axis]) == 1 else phrase("axis.one_of", name=Code(name), position=axis)
    )


def bracketed(size: str) -> str:
    """Safe to use as a factor or a term."""
    outside, count = size, 1
    while count:
        outside, count = re.subn(r"\([^()]*\)", "", outside)
    return f"({size})" if re.search(r"[-+%]|//", outside) else size


def product_of(run: Run, tensor: int, axes: Sequence[int]) -> Code:
    sizes = [size_of(run, tensor, axis).text for axis in axes]
    return Code(" × ".join(map(bracketed, sizes) if len(sizes) > 1 else sizes))


def as_tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def shape_in_names(run: Run, tensor: int) -> Code:
    return Code(as_tuple([size_of(run, tensor, axis).text for axis in range(len(run.tensors[tensor].shape))]))
