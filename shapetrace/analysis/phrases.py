"""What to say, apart from the language to say it in; and the names of axes as a reader sees them."""

from dataclasses import dataclass
from typing import Any

from shapetrace.schema import Run

MAX_AXIS_LABEL = 28


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Phrase:
    """A catalogue key with its fields: text, code, numbers, phrases, or tuples of those to be listed."""

    key: str
    fields: tuple[tuple[str, Any], ...] = ()

    def __getitem__(self, name: str) -> Any:
        return dict(self.fields)[name]


def phrase(key: str, /, **fields: object) -> Phrase:
    return Phrase(key, tuple(fields.items()))


def axis_name(run: Run, tensor: int, axis: int, limit: int = MAX_AXIS_LABEL) -> str | None:
    """An axis's expression in its shortest form, or None if it has none that short."""
    axes = run.tensors[tensor].axes
    name = axes[axis] if axes else None
    name = name and run.abbreviations.get(name, name)
    return name if name and len(name) <= limit else None


def size_of(run: Run, tensor: int, axis: int) -> Code:
    """An axis as a size: its name, or else its number."""
    return Code(axis_name(run, tensor, axis) or str(run.tensors[tensor].shape[axis]))


def axis_of(run: Run, tensor: int, axis: int) -> Code | Phrase:
    """An axis as a direction: its name, or else its position."""
    name = axis_name(run, tensor, axis)
    return Code(name) if name else phrase("axis.unnamed", position=axis, size=run.tensors[tensor].shape[axis])


def sizes_of(run: Run, tensor: int, axes: range | list[int] | None = None, joint: str = ", ") -> str:
    chosen = range(len(run.tensors[tensor].shape)) if axes is None else axes
    return joint.join(size_of(run, tensor, axis).text for axis in chosen)
