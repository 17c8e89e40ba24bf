"""An op's recorded arguments, by position or by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetrace.records.schema import Op, Run, Tensor, Value


class Unknown(Exception):
    """The record does not settle the question, so nothing is shown."""


# Torch accepts more spellings of an argument than any table lists; an odd one must not cost the report.
UNREADABLE = (Unknown, ArithmeticError, LookupError, TypeError, ValueError)

Shape = tuple[int, ...]


class Operands:
    """One op, seen from one of its outputs."""

    __slots__ = ("name", "op", "output", "place", "rank", "run")

    def __init__(self, run: Run, op: Op, place: int = 0) -> None:
        self.run = run
        self.op = op
        self.name = op.name.removesuffix("_")
        self.place = place
        self.output = run.tensors[op.outputs[place]]
        self.rank = len(self.output.shape)

    def get(self, position: int | None, names: str, default: Any = None) -> Any:
        """The argument at `position`, or under one of the space-separated `names`."""
        if position is not None and position < len(self.op.args):
            value = self.op.args[position]
        else:
            value = next((self.op.kwargs[name] for name in names.split() if name in self.op.kwargs), None)
        return default if value is None else value

    def as_tensor(self, value: Value) -> Tensor | None:
        return self.run.tensors[value["tensor"]] if type(value) is dict and "tensor" in value else None

    def optional(self, position: int | None, names: str) -> Tensor | None:
        return self.as_tensor(self.get(position, names))

    def tensor(self, position: int = 0, names: str = "input self tensor") -> Tensor:
        tensor = self.optional(position, names)
        if tensor is None:
            raise Unknown
        return tensor

    def plain(self, value: Value) -> Any:
        """A Python number for a number, an infinity or a one-element tensor."""
        if type(value) is not dict:
            return value
        if "float" in value:
            return float(value["float"])
        if tensor := self.as_tensor(value):
            return whole(tensor).item()
        raise Unknown

    def number(self, position: int | None, names: str, default: Any = None) -> Any:
        return self.plain(self.get(position, names, default))

    def integers(self, position: int, names: str, default: Any = None, length: int = 0) -> list[int]:
        """An int or a list of ints. A single one is repeated to `length`."""
        value = self.get(position, names)
        if value is None or value == []:
            value = [] if default is None else default
        items = [int(self.plain(item)) for item in (value if type(value) is list else [value])]
        return items * length if length and len(items) == 1 else items

    def axis(self, position: int, rank: int, default: int | None = None) -> int:
        return int(self.number(position, "dim axis dimension", default)) % rank

    @property
    def recorded_shape(self) -> Shape:
        """The part of the output that has values."""
        if self.output.values is None:
            raise Unknown
        return self.output.values.shape


def whole(tensor: Tensor) -> np.ndarray:
    if tensor.values is None or not tensor.is_whole:
        raise Unknown
    return tensor.values.array()


def corner(tensor: Tensor, shape: Sequence[int]) -> np.ndarray:
    """The leading cells of `tensor`, if that many were recorded."""
    if tensor.values is None or any(need > have for need, have in zip(shape, tensor.values.shape)):
        raise Unknown
    return np.asarray(tensor.values.array()[tuple(slice(size) for size in shape)])
