"""A formula as a textbook would set it out: its main function defined, and its statistics named."""

from msgspec.structs import replace

from shapetrace.ops.evaluation import evaluate
from shapetrace.ops.expressions import (
    Along,
    Apply,
    CellExpr,
    Each,
    External,
    Named,
    Read,
    Reduce,
    Select,
    all_of,
)
from shapetrace.ops.formulas import conjuncts
from shapetrace.ops.functions import definition, logical_not, variance
from shapetrace.ops.rewriting import free_indices, reads_cells, walk

MEAN, VARIANCE = "μ", "σ²"


def written_out(expr: CellExpr, *, in_numbers: bool) -> CellExpr:
    """`gelu(x)` becomes its definition, but the sigmoid in `x × sigmoid(z)` keeps its name.

    Functions of whole axes are defined too, unless they stand in a sum or, in symbols, in a named
    part. Of a random choice, such as dropout's, the case that keeps the cell is taken: the check against the
    recorded result then tells whether it was.
    """
    statistics: dict[CellExpr, str] = {}

    def named(symbol: str, statistic: CellExpr, value: CellExpr) -> Named:
        alike = sum(name.startswith(symbol) for name in statistics.values())
        return Named(statistics.setdefault(statistic, symbol + "′" * alike), value)

    def visit(expr: CellExpr, vector: Each | None, opens: bool, is_root: bool = False) -> CellExpr:
        """`vector` is the argument of the function whose definition this is part of."""
        match expr:
            case Select(((External(), kept),)):
                return visit(kept, vector, opens, is_root)
            case Select(cases, otherwise):
                cases = tuple([(condition, visit(value, vector, opens)) for condition, value in cases])
                return Select(cases, visit(otherwise, vector, opens))
            case Apply(function, args):
                if is_root and (defined := definition(expr)) is not None:
                    return visit(defined, vector, opens, is_root)
                return Apply(function, tuple([visit(arg, vector, opens) for arg in args]))
            case Along(function, args):
                if opens and (defined := definition(expr)) is not None:
                    value = visit(defined, next(arg for arg in args if type(arg) is Each), opens)
                    is_statistic = vector is not None and function == variance.__name__
                    return named(VARIANCE, expr, value) if is_statistic else value
            case Reduce("mean", over, body) if vector is not None and Each(over, body) == vector:
                return named(MEAN, expr, expr)
            case Reduce("sum", over, Apply("multiply", (weight, Read() as cell)), where) if (
                not in_numbers and _is_long_weight(weight)
            ):
                needed = [guard for guard in conjuncts(where) if not _vanishes_without(weight, guard)]
                return Reduce("sum", over, Named("w", weight) * cell, all_of(needed))
            case Reduce():
                return replace(expr, body=visit(expr.body, vector, False))
            case Named():
                return replace(expr, value=visit(expr.value, None, in_numbers))
        return expr

    return visit(expr, None, True, True)


def _is_long_weight(factor: CellExpr) -> bool:
    """One that depends on positions alone, as in an interpolation."""
    return not reads_cells(factor) and len(list(walk(factor))) > 4


def _vanishes_without(weight: CellExpr, guard: CellExpr) -> bool:
    """Whether the weight is 0 wherever the guard fails, so that the guard need not be stated."""
    over = free_indices(guard)
    if not set(free_indices(weight)) <= set(over):
        factors = weight.args if type(weight) is Apply and weight.function == "multiply" else ()
        return any(_vanishes_without(factor, guard) for factor in factors)
    found = evaluate(Reduce("max", tuple(over), abs(weight), logical_not(guard)), {}, lambda _: None)
    return bool(found.known and found.values < 1e-12)
