"""Shapes and recorded Python values as short text."""

from functools import lru_cache
from typing import NamedTuple

from shapetrace.analysis.local_names import size_texts
from shapetrace.analysis.phrases import MAX_AXIS_LABEL, as_tuple
from shapetrace.analysis.value_parts import field_name, fields_of
from shapetrace.records.schema import Run, Value

_FULL_AXIS_LABEL = 80
_MAX_ITEMS = 8


class ShapeLabel(NamedTuple):
    """A tensor's shape as text, once in numbers and once in axis names."""

    numbers: str  # "(2, 6, 3)"
    axes: str  # "(B, seq_len, enc_in)"; empty if no axis has a name

    def __str__(self) -> str:
        return f"{self.numbers} = {self.axes}" if self.axes else self.numbers


def shape_of(run: Run, tensor: int, brief: bool = False) -> ShapeLabel:
    """An axis with no name shows its number. So does one with a long formula, if `brief`."""
    record = run.tensors[tensor]
    return _shape(record.shape, size_texts(run, tensor), MAX_AXIS_LABEL if brief else _FULL_AXIS_LABEL)


@lru_cache(maxsize=4096)
def _shape(sizes: tuple[int, ...], axes: tuple[str | None, ...], limit: int) -> ShapeLabel:
    numbers = [str(size) for size in sizes]
    names = [name if name and len(name) <= limit else number for name, number in zip(axes, numbers)]
    return ShapeLabel(as_tuple(numbers), as_tuple(names) if names != numbers else "")


def value_text(run: Run, value: Value) -> str:
    if isinstance(value, list):
        items = [value_text(run, item) for item in value[:_MAX_ITEMS]] + ["…"] * (len(value) > _MAX_ITEMS)
        return f"[{', '.join(items)}]"
    if not isinstance(value, dict):
        return f"{value:.6g}" if isinstance(value, float) and not value.is_integer() else repr(value)
    if "tensor" in value:
        return f"Tensor{shape_of(run, value['tensor']).numbers}"
    if "slice" in value:
        return ":".join(
            "" if bound is None else value_text(run, bound) for bound in value["slice"]
        ).removesuffix(":")
    text = value.get("object") or value.get("float") or value["text"]
    # Of most objects only the class is recorded, which must not read as their value.
    return f"<{text}>" if "float" not in value and text.partition("[")[0].isidentifier() else text


def leaves(name: str, value: Value) -> list[tuple[str, Value]]:
    """A value taken apart down to its tensors, each part under the expression that would select it."""
    if isinstance(value, list) and any(isinstance(item, list | dict) for item in value):
        return [leaf for place, item in enumerate(value) for leaf in leaves(f"{name}[{place}]", item)]
    if fields := fields_of(value):
        return [leaf for key, item in fields.items() for leaf in leaves(field_name(name, value, key), item)]
    return [(name, value)]


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str) -> str:
    """With a space for each control character, which would break a terminal, XML or a table row."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
