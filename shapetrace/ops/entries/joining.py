"""Ops that join tensors, or cut one into several."""

from shapetrace.ops.entries.reshaping import regrouped
from shapetrace.ops.expressions import (
    CellExpr,
    Operand,
    Position,
    Shape,
    equal,
    inserted,
    replaced,
    select,
    within,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.parameters import Axis, NewAxis, Operands
from shapetrace.ops.registry import Trait, op


def joined(parts: list[tuple[Operand, Shape]], axis: int, at: Position) -> CellExpr:
    """A cell of parts laid end to end. Each is read as if it had the shape beside it."""
    cases, start = [], 0
    for part, shape in parts:
        if 0 not in shape:  # an empty vector may be joined to anything
            index = at[axis] - start
            position = replaced(at, axis, index)
            cell = part[position if shape == part.shape else regrouped(position, shape, part.shape)]
            cases.append((within(index, shape[axis]), cell))
            start += shape[axis]
    return select(cases[:-1], cases[-1][1])


@op("cat", "cat concat concatenate")
def cat(y: Result, tensors: Operands, dim: Axis = 0) -> CellExpr:
    return joined([(part, part.shape) for part in tensors], dim, y.position)


@op("cat", "hstack vstack row_stack dstack column_stack")
def cat_widened(y: Result, tensors: Operands) -> CellExpr:
    rank = len(y.shape)
    axis = {"hstack": min(1, rank - 1), "column_stack": 1, "dstack": 2}.get(y.name, 0)
    as_slice = (*y.shape[:axis], 1, *y.shape[axis + 1 :])
    return joined(
        [(part, part.shape if part.rank == rank else as_slice) for part in tensors], axis, y.position
    )


@op("stack")
def stack(y: Result, tensors: Operands, dim: NewAxis = 0) -> CellExpr:
    cases = [(equal(y.position[dim], number), part[y.moved(dim)]) for number, part in enumerate(tensors)]
    return select(cases[:-1], cases[-1][1])


@op("split", "unbind iter", Trait.ITERATES, wording="split")
def unbind(y: Result, input: Operand, dim: Axis = 0) -> CellExpr:
    return input[inserted(y.position, dim, y.number)]


def _piece(y: Result, input: Operand, dim: int) -> CellExpr:
    start = sum(piece.shape[dim] for piece in y.outputs[: y.number])
    return input[y.moved(dim, y.position[dim] + start)]


_SPLIT_SIZE = dict.fromkeys(["split_size_or_sections", "split_sizes"], "split_size")


@op("split", "split split_with_sizes unsafe_split", aliases=_SPLIT_SIZE)
def split(y: Result, input: Operand, split_size: int | tuple[int, ...], dim: Axis = 0) -> CellExpr:
    return _piece(y, input, dim)


@op("split", "chunk unsafe_chunk", wording="split")
def chunk(y: Result, input: Operand, chunks: int, dim: Axis = 0) -> CellExpr:
    return _piece(y, input, dim)


_SECTIONS = dict.fromkeys(["indices", "indices_or_sections", "tensor_indices_or_sections"], "sections")


@op("split", wording="split", aliases=_SECTIONS)
def tensor_split(y: Result, input: Operand, sections: int | tuple[int, ...], dim: Axis = 0) -> CellExpr:
    if isinstance(sections, int):
        return _piece(y, input, dim)
    start, _, _ = slice((0, *sections)[y.number], None).indices(input.shape[dim])
    return input[y.moved(dim, y.position[dim] + start)]


@op("split", "hsplit vsplit dsplit", wording="split", aliases=_SECTIONS)
def split_fixed_axis(y: Result, input: Operand, sections: int | tuple[int, ...]) -> CellExpr:
    return tensor_split(y, input, sections, {"h": min(1, input.rank - 1), "v": 0, "d": 2}[y.name[0]])
