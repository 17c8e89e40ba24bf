"""Ops that leave every cell where it is: copies, casts, moves between devices, and changes of flags."""

from shapetrace.ops.expressions import CellExpr, Operand
from shapetrace.ops.formulas import Result
from shapetrace.ops.parameters import Cell, Ignored, Template
from shapetrace.ops.registry import Trait, Write, op

_COPIES = """
    clone contiguous detach cpu float double half bfloat16 int long short char byte bool cfloat cdouble
    requires_grad pin_memory share_memory rename resolve_conj resolve_neg as_subclass to_dense to_sparse
    to_sparse_csr coalesce dequantize alias deepcopy
"""


@op("copy", "to", Trait.MAY_MOVE, wording="copy", aliases={"tensor": "other"})
@op("copy", "type_as", wording="copy")
def copy_like(y: Result, input: Cell, other: Template, *options: Ignored, copy: Ignored = False) -> CellExpr:
    return y.stored(input)


@op("copy", _COPIES)
@op("copy", "to type cuda", Trait.MAY_MOVE)
@op("copy", "data", Trait.PROPERTY)
@op("copy", "set_requires_grad", write=Write.LAYOUT)
def copy(y: Result, input: Cell, *options: Ignored, **keywords: Ignored) -> CellExpr:
    return y.stored(input)


@op("assign", "copy", aliases={"other": "src"})
def overwrite(y: Result, input: Template, src: Cell, non_blocking: Ignored = False) -> CellExpr:
    return y.stored(src)


@op("assign", "set_real set_imag", write=Write.REPLACE)
def set_part(input: Template, src: Cell) -> None: ...


@op("copy", write=Write.LAYOUT)
def set_data(input: Template, data: Cell) -> CellExpr:
    return data


@op("copy", traits=Trait.PROPERTY)
def grad(input: Operand) -> None:
    """Its values come from a backward pass, and not from the operand."""


@op("copy", write=Write.LAYOUT)
def set_grad(input: Operand, grad: Operand | None) -> None: ...


@op("other", "_foreach_zero_", write=Write.REPLACE)
def zero_each(input: Template) -> CellExpr:
    return 0
