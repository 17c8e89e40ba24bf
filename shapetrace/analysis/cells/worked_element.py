"""What a worked example starts from, and what it arrives at."""

from typing import Any, NamedTuple

import numpy as np

from shapetrace.analysis.cells.links import Link
from shapetrace.analysis.cells.numerals import Number
from shapetrace.analysis.cells.operands import Operands, Unknown
from shapetrace.records.schema import Tensor


class Working(NamedTuple):
    formula: str
    text: str  # up to the last equals sign
    value: Number
    scale: float = 0.0  # the size of what went into it, which bounds its rounding error
    cancels: bool = False  # a result far below `scale` is what rounding left of a zero


class Element(NamedTuple):
    """One output cell, with access to the recorded cells that it came from."""

    call: Operands
    cell: tuple[int, ...]
    links: list[Link]

    def block(self, place: int) -> np.ndarray:
        """The source cells of link `place`, with the operand's rank."""
        link = self.links[place]
        box, values = link.box(self.cell), self.call.run.tensors[link.tensor].values
        if box is None or values is None:
            raise Unknown
        block = values.array()
        for axis, indices in enumerate(box):
            if not isinstance(indices, range):
                block = block.take(indices, axis)  # raises beyond a sample's edge
            elif indices[-1] >= values.shape[axis]:
                raise Unknown
        runs = [slice(at.start, at.stop, at.step) if isinstance(at, range) else slice(None) for at in box]
        return block[(*runs, ...)]

    def sources(self, place: int = 0) -> list[Any]:
        """The same as Python numbers, so that the arithmetic is in double precision."""
        return self.block(place).ravel().tolist()

    def at(self, tensor: Tensor, cell: tuple[int, ...] | None = None) -> Any:
        """The cell of `tensor` that broadcasting puts at this one."""
        cell = self.cell if cell is None else cell
        if tensor.values is None or len(tensor.shape) > len(cell):
            raise Unknown
        aligned = cell[len(cell) - len(tensor.shape) :]
        return tensor.values.array().item(
            tuple([at if size > 1 else 0 for at, size in zip(aligned, tensor.shape)])
        )
