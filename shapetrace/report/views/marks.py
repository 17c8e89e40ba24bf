"""What a value panel points out unasked: the part that a subscript picks, and the axis that sums to 1."""

from shapetrace.ops.expressions import Affine, Along, Apply, CellExpr, Index, Read, Select
from shapetrace.ops.formulas import Formula, conjuncts
from shapetrace.ops.functions import softmax
from shapetrace.records.schema import Op

Stretches = list[tuple[int, int]]
"""A start and a stop on each axis of a tensor."""


def picked_part(op: Op, formula: Formula) -> tuple[int, Stretches] | None:
    """The tensor and the part of it that `x[:, i]` reads or `x[:, i] = …` writes, if that is one block."""
    family = op.action and op.action.family
    match formula.value:
        case Read(tensor, position) if family == "index" and tensor.place is not None:
            id, shape, stretches = op.inputs[tensor.place], tensor.shape, [*map(_stretch_read, position)]
        case Select(((condition, _),)) if family == "assign":
            written = dict(map(_stretch_written, conjuncts(condition)))
            if not set(written) <= set(formula.position):
                return None
            id, shape = op.outputs[0], tuple([index.size for index in formula.position])
            stretches = [written.get(index, (0, index.size)) for index in formula.position]
        case _:
            return None
    known = [stretch for stretch in stretches if stretch]
    return (id, known) if len(known) == len(shape) and known != [(0, size) for size in shape] else None


def _stretch_read(at: CellExpr) -> tuple[int, int] | None:
    match at:
        case int():
            return at, at + 1
        case Index(size):
            return 0, size
        case Affine(((Index(size), 1),), start):
            return start, start + size
    return None


def _stretch_written(guard: CellExpr) -> tuple[CellExpr | None, tuple[int, int] | None]:
    """The index that a guard confines, and to what."""
    match guard:
        case Apply("equal", (Index() as index, int(at))):
            return index, (at, at + 1)
        case Apply("within", (Index() as index, int(count))):
            return index, (0, count)
        case Apply("within", (Affine(((index, 1),), offset), int(count))):
            return index, (-offset, count - offset)
    return None, None


def normalised_axis(formula: Formula) -> int | None:
    """The axis along which a softmax's result sums to 1."""
    match formula.value:
        case Along(softmax.__name__, _, (Index() as index,)):
            return formula.position.index(index)
    return None
