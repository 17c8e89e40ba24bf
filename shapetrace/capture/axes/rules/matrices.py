"""Axis rules for linear algebra on each matrix of a batch."""

from shapetrace.capture.axes.algebra.polynomials import Axes
from shapetrace.capture.axes.algebra.rounding import minimum
from shapetrace.capture.axes.op_axes import IN_PLACE, OpAxes, OutputAxes, TensorAxes
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.ops.entries import linear_algebra
from shapetrace.ops.parameters import NotCovered


@rule(linear_algebra.inverse, linear_algebra.matrix_power, linear_algebra.cholesky)
def same_size(op: OpAxes, input: TensorAxes) -> OutputAxes:
    return input.stays_in_place(input.last(2))


def _with_batch(input: TensorAxes, *outputs: Axes) -> OutputAxes:
    """`outputs` are what each matrix gives."""
    input.link((*IN_PLACE[input.rank - 2], None, None), input.last(2))
    return [input.axes[:-2] + axes for axes in outputs]


@rule(linear_algebra.determinant)
def determinant(op: OpAxes, input: TensorAxes) -> OutputAxes:
    return _with_batch(input, (), ())


@rule(linear_algebra.of_each_matrix, linear_algebra.eigh)
def eigenvalues_or_exponential(op: OpAxes, input: TensorAxes) -> OutputAxes:
    if op.name.endswith("matrix_exp"):
        return same_size(op, input)
    return _with_batch(input, input.axes[-2:-1], input.axes[-2:])


@rule(linear_algebra.singular_values)
def singular_values(op: OpAxes, input: TensorAxes) -> OutputAxes:
    return _with_batch(input, (minimum(*input.axes[-2:]),))


@rule(linear_algebra.svd)
def svd(op: OpAxes, input: TensorAxes, full_matrices: bool) -> OutputAxes:
    rows, columns = input.axes[-2:]
    least = minimum(rows, columns)
    if full_matrices:
        return _with_batch(input, (rows, rows), (least,), (columns, columns))
    return _with_batch(input, (rows, least), (least,), (least, columns))


@rule(linear_algebra.qr)
def qr(op: OpAxes, input: TensorAxes, mode: str | bool) -> OutputAxes:
    if mode == "r":
        raise NotCovered  # its first output is empty
    rows, columns = input.axes[-2:]
    inner = minimum(rows, columns) if mode in ("reduced", True) else rows
    return _with_batch(input, (rows, inner), (inner, columns))


@rule(linear_algebra.pseudoinverse)
def pseudoinverse(op: OpAxes, input: TensorAxes) -> OutputAxes:
    return _with_batch(input, input.axes[:-3:-1])


@rule(linear_algebra.solve)
def solve(op: OpAxes, A: TensorAxes, B: TensorAxes, left: bool) -> OutputAxes:
    if (A.rank, B.rank) == (2, 1):
        op.require_equal((A, 0), (B, 0))
        A.link((None, 0), (0, 1))
        B.dissolves()
        return [A.axes[1:]]
    if B.rank in (1, A.rank - 1) or not left:
        raise NotCovered  # whether `B` holds vectors or matrices may depend on its sizes
    op.require_equal((A, -2), (B, -2))
    batch = op.broadcast((A, B), trailing=2)
    A.link((*A.links, None, len(batch)), A.last(2))
    B.link((*B.links, None, len(batch) + 1), (B.rank - 2,))
    return [(*batch, A.axes[-1], B.axes[-1])]


@rule(linear_algebra.solve_triangular, linear_algebra.least_squares)
def solve_for_input(op: OpAxes, input: TensorAxes, B: TensorAxes, left: bool = True) -> OutputAxes:
    return solve(op, input, B, left)


@rule(linear_algebra.cholesky_solve)
def cholesky_solve(op: OpAxes, input: TensorAxes, input2: TensorAxes) -> OutputAxes:
    return solve(op, input2, input, left=True)
