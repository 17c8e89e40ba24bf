"""Functions of whole matrices: inverses, determinants, solutions and factorisations."""

from functools import partial
from typing import Any

from shapetrace.ops.entries.arithmetic import sgn
from shapetrace.ops.expressions import Along, CellExpr, Each, Index, Operand, Position, indices, total
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import NUMERICS, log, numeric
from shapetrace.ops.parameters import Ignored, NotCovered, Size
from shapetrace.ops.registry import Trait, op


def _numpy(name: str, *args: Any) -> Any:
    import numpy as np

    return np.asarray(getattr(np.linalg, name)(*args))


NUMERICS.update({name: partial(_numpy, name) for name in ("inv", "det", "matrix_power")})


@numeric
def svdvals(matrix: Any) -> Any:
    return _numpy("svd", matrix, False, False)


def _matrix(operand: Operand, batch: Position) -> Each:
    over = indices(operand.shape[-2:])
    return Each(over, operand.broadcast((*batch, *over)))


def _of_matrix(y: Result, function: str, input: Operand, *options: Any) -> CellExpr:
    batch, at = y.position[: input.rank - 2], y.position[input.rank - 2 :]
    return Along(function, (_matrix(input, batch), *options), at)


_MATRIX = {"A": "input"}


@op("other", "inverse linalg_inv", aliases=_MATRIX)
def inverse(y: Result, input: Operand) -> CellExpr:
    return _of_matrix(y, "inv", input)


@op("other", "matrix_power linalg_matrix_power", Trait.UPPER_BOUND, aliases=_MATRIX)
def matrix_power(y: Result, input: Operand, n: int) -> CellExpr:
    return _of_matrix(y, "matrix_power", input, n)


@op("reduce", "det linalg_det logdet slogdet linalg_slogdet", aliases=_MATRIX)
def determinant(y: Result, input: Operand) -> CellExpr:
    value = _of_matrix(y, "det", input)
    if y.name.endswith("slogdet"):
        return log(abs(value)) if y.number else sgn(value)
    return log(value) if y.name == "logdet" else value


@op("other", "linalg_svdvals", aliases=_MATRIX)
def singular_values(y: Result, input: Operand, *, driver: Ignored = None) -> CellExpr:
    return _of_matrix(y, "svdvals", input)


@op("other", "linalg_solve")
def solve(y: Result, A: Operand, B: Operand, *, left: bool = True) -> CellExpr:
    if not left or B.rank != A.rank:
        raise NotCovered
    *batch, row, column = y.position
    step = Index(B.shape[-2])
    return total(
        [step], Along("inv", (_matrix(A, tuple(batch)),), (row, step)) * B.broadcast((*batch, step, column))
    )


def _named(y: Result, input: Operand, *options: Any) -> CellExpr:
    """Not computed here: signs, orders and cut-offs are up to the library."""
    function = y.name.removeprefix("linalg_") + (f"_{y.number}" if len(y.outputs) > 1 else "")
    return _of_matrix(y, function, input, *options)


@op("other", "matrix_exp linalg_matrix_exp linalg_eig linalg_eigvals", Trait.UPPER_BOUND, aliases=_MATRIX)
def of_each_matrix(y: Result, input: Operand) -> CellExpr:
    return _named(y, input)


@op("other", "cholesky cholesky_inverse linalg_cholesky", Trait.UPPER_BOUND, aliases=_MATRIX)
def cholesky(y: Result, input: Operand, upper: bool = False) -> CellExpr:
    return _named(y, input, upper)


@op("other", "linalg_eigh linalg_eigvalsh", Trait.UPPER_BOUND, aliases=_MATRIX)
def eigh(y: Result, input: Operand, UPLO: str = "L") -> CellExpr:
    return _named(y, input, UPLO)


@op("other", "linalg_svd", Trait.UPPER_BOUND, aliases=_MATRIX)
def svd(y: Result, input: Operand, full_matrices: bool = True, *, driver: Ignored = None) -> CellExpr:
    return _named(y, input)


@op("other", "qr linalg_qr", Trait.UPPER_BOUND, aliases=_MATRIX | {"some": "mode"})
def qr(y: Result, input: Operand, mode: Size = "reduced") -> CellExpr:
    return _named(y, input)


@op("other", "pinverse linalg_pinv", Trait.UPPER_BOUND, aliases=_MATRIX | {"rtol": "rcond"})
def pseudoinverse(
    y: Result, input: Operand, rcond: Ignored = None, hermitian: bool = False, *, atol: Ignored = None
) -> CellExpr:
    return _named(y, input)


@op("other")
def cholesky_solve(input: Operand, input2: Operand, upper: bool = False) -> None: ...


@op("other", "linalg_solve_triangular", aliases=_MATRIX)
def solve_triangular(
    input: Operand, B: Operand, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> None: ...


@op("other", "linalg_lstsq", aliases=_MATRIX | {"b": "B"})
def least_squares(
    input: Operand, B: Operand, rcond: float | None = None, *, driver: Ignored = None
) -> None: ...
