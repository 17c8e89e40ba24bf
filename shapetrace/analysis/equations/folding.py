"""A tensor's cell as an expression over the cells of earlier tensors, for equations and for ideas.

    k = key.view(B, T, H, E).transpose(1, 2)
    scores = q @ k.mT

    scores[b, h, t, s] = sum(e, q[b, h, t, e] * key[b, s, E*h + e])

The `id` of each operand in such an expression is that of the run's tensor.
"""

from collections.abc import Callable, Iterable, Sequence

from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.ops.expressions import (
    Apply,
    CellExpr,
    Each,
    Index,
    Node,
    Operand,
    Position,
    Read,
    Reduce,
    as_affine,
    bounds,
    indices,
)
from shapetrace.ops.formulas import Formula
from shapetrace.ops.rewriting import rewrite, substitute, walk
from shapetrace.records.schema import Op, Run

MAX_DEPTH = 24  # ops folded into one another; a tensor beyond that is read as it is


def composed(formulas: SharedFormulas, tensor: int, opens: Callable[[int], bool]) -> Formula | None:
    """The formula of a tensor's op, with the tensors that `opens` accepts written out, across calls."""
    position = indices(formulas.run.tensors[tensor].shape)
    value = _composed_cell(formulas, tensor, position, opens, MAX_DEPTH)
    return None if value is None else Formula(position, value)


def _composed_cell(
    formulas: SharedFormulas, tensor: int, position: Position, opens: Callable[[int], bool], depth: int
) -> CellExpr | None:
    run, maker = formulas.run, formulas.run.tensors[tensor].op
    if not depth or maker is None or tensor not in (op := run.ops[maker]).outputs:
        return None

    def read(source: int, at: Position, place: int | None) -> CellExpr:
        is_opened = place is not None and opens(source)
        cell = _composed_cell(formulas, source, at, opens, depth - 1) if is_opened else None
        return operand(run, source)[at] if cell is None else cell

    formula = formulas.of(op, op.outputs.index(tensor)).formula
    return cell_of(op, formula, position, read) if formula else None


def operand(run: Run, tensor: int, name: str = "") -> Operand:
    record = run.tensors[tensor]
    return Operand(tensor, record.shape, record.dtype, name or f"t{tensor}")


def tensor_of(op: Op, shared: Operand) -> int:
    """The tensor that `op` has where the formula of a like op has that operand."""
    return op.outputs[int(shared.name[1:])] if shared.place is None else op.inputs[shared.place]


def cell_of(
    op: Op,
    formula: Formula,
    position: Sequence[CellExpr],
    read: Callable[[int, Position, int | None], CellExpr],
) -> CellExpr:
    """A cell of an op's result. `read` gets each tensor, its cell, and its place in `op.inputs`, if any."""

    def change(node: Node) -> CellExpr:
        if type(node) is not Read:
            return node
        return read(tensor_of(op, node.tensor), node.position, node.tensor.place)

    return rewrite(formula.value, change, dict(zip(formula.position, position, strict=True)))


def with_split_indices(position: Position, value: CellExpr) -> tuple[Position, CellExpr]:
    """The same equation with an index for each part of a merged axis, so that nothing is divided.

    `y[i] = x[i // 3, i % 3]` becomes `y[3*j + k] = x[j, k]`. Sums are split alike.
    """
    while True:
        nodes = list(walk(value))
        whole_axes = {index for node in nodes if type(node) is Each for index in node.over}
        divisions = (each for each in _divisions(nodes) if each[0] not in whole_axes)
        index, size = next(divisions, (None, 0))
        if index is None:
            return position, value
        outer, inner = Index(index.size // size), Index(size)
        if any(type(node) is Reduce and index in node.over for node in nodes):
            split = rewrite(value, _split_sums)
            if sum(1 for _ in _divisions(walk(split))) >= sum(1 for _ in _divisions(nodes)):
                return position, value
            value = split
        else:
            merged = {index: outer * size + inner}
            position, value = tuple([substitute(at, merged) for at in position]), substitute(value, merged)


def _split_sums(node: Node) -> CellExpr:
    if type(node) is not Reduce or node.function.startswith("arg"):
        return node
    index, size = next((each for each in _divisions(walk(node)) if each[0] in node.over), (None, 0))
    if index is None:
        return node
    outer, inner, place = Index(index.size // size), Index(size), node.over.index(index)
    over = (*node.over[:place], outer, inner, *node.over[place + 1 :])
    merged = {index: outer * size + inner}
    return _split_sums(
        Reduce(node.function, over, substitute(node.body, merged), substitute(node.where, merged))
    )


def _divisions(nodes: Iterable[Node]) -> Iterable[tuple[Index, int]]:
    """Each index that is divided by a factor of its size, with the size of the part that is left."""
    for node in nodes:
        if type(node) is Apply and node.function in ("floor_divide", "remainder") and bounds(node):
            dividend, divisor = as_affine(node.args[0]), node.args[1]
            for term, factor in dividend.terms if not dividend.offset % divisor else ():
                size = divisor // factor if factor > 0 and not divisor % factor else 0
                if type(term) is Index and 1 < size < term.size and not term.size % size:
                    split = substitute(node, {term: Index(term.size // size) * size + Index(size)})
                    if not any(type(part) is Apply for part in walk(split)):
                        yield term, size
