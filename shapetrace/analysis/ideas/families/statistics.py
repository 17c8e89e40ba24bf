"""Means and spreads, however they are written, for the recognisers of normalisation."""

from typing import Any, Literal, NamedTuple

from shapetrace.analysis.ideas.axes import TermAxis, along, axes_of, size, windows
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import between, displaces, unmoved

_MAX_EPS = 0.01


class Statistic(NamedTuple):
    """A mean or a spread of some term along some of its axes."""

    name: Literal["mean", "variance", "mean_square", "sum_of_squares"]
    of: Term
    axes: list[TermAxis]

    @property
    def places(self) -> set[int]:
        return {axis.place for axis in self.axes}


def mean_in(term: Any) -> Statistic | None:
    """`mean`, or a sum divided by the count of its terms, of which a mask may leave some out."""
    match term := unmoved(term):
        case Term("mean", (x,)) if not windows(term):
            return Statistic("mean", x, along(term))
        case Term("divide", (Term("sum", (x,)) as total, count)) if _counts(count, x, along(total)):
            return Statistic("mean", x, along(total))
        case Term("divide", (Term("product", data=[x]) as total, Term() as count)):
            axes = along(total, total.args.index(x))
            return Statistic("mean", x, axes) if _counts(count, x, axes) else None
    return None


def _counts(count: Any, x: Term, axes: list[TermAxis]) -> bool:
    """Whether it is the number of terms in a sum of `x`. Squares may count one less, as in a variance."""
    match count:
        case Term("maximum", (Term("sum") as total, _)) | (Term("sum") as total):
            return not total.is_data and size(along(total)) == size(axes)
    return count == size(axes) or (count == size(axes) - 1 and _root_of_square(x) is not None)


def lines_up(statistic: Statistic, term: Term) -> bool:
    """Whether a term broadcasts a statistic against the very cells that it was taken for."""
    for own in axes_of(term):
        first, second = ({(each.term, each.place) for each in own.sources(arg)} for arg in (0, 1))
        if first and second and first != second:
            return False
    return not any(map(displaces, between(statistic.of, term)))


def mean_taken_out(term: Term) -> Statistic | None:
    """The mean, if the term is a tensor less its own mean."""
    match term:
        case Term("subtract", (x, level)) if (mean := mean_in(level)) and mean.of is x and mean.axes:
            return mean if lines_up(mean, term) else None
    return None


def _root_of_square(term: Any) -> Term | None:
    """`x`, for `x ** 2` or `x * x`. A mask beside `x` is passed."""
    match term:
        case Term("square", (x,)) | Term("power", (x, 2)):
            pass
        case Term("multiply", (x, y)) if x is y:
            pass
        case _:
            return None
    is_masked = x.function == "multiply" and any(
        not (arg.is_data or arg.is_learned) and arg.shape == x.shape for arg in x.operands
    )
    return x.data[0] if is_masked and x.data and mean_taken_out(x.data[0]) else x


def _under_the_root(term: Any, exponent: float) -> tuple[Any, float]:
    """A term to some power as a power of what it holds, past moves, roots, reciprocals and an `eps`."""
    match term:
        case Term("move", (x,)):
            return _under_the_root(x, exponent)
        case Term("add" | "maximum", (x, float(eps))) | Term("add", (float(eps), x)) if 0 <= eps <= _MAX_EPS:
            return _under_the_root(x, exponent)
        case Term("sqrt", (x,)):
            return _under_the_root(x, exponent / 2)
        case Term("power", (x, int() | float() as power)):
            return _under_the_root(x, exponent * power)
        case Term("divide", (1, x)):
            return _under_the_root(x, -exponent)
    return term, exponent


def spread_in(term: Any, exponent: float) -> Statistic | None:
    """The statistic of squares, if the term to that power is one over its root."""
    term, exponent = _under_the_root(term, exponent)
    match term:
        case Term("norm", (x,)) if exponent == -1 and term.form.family == "reduce":
            arguments = term.bound.arguments
            is_length = arguments.get("p", arguments.get("ord")) in (2, None)
            return Statistic("sum_of_squares", x, along(term)) if is_length else None
        case _ if exponent != -0.5:
            return None
        case Term("variance", (x,)):
            return Statistic("variance", x, along(term))
        case Term("product", (x, y)) if x is y:
            return Statistic("sum_of_squares", x, along(term))
        case Term("sum", (squares,)) if x := _root_of_square(squares):
            return Statistic("sum_of_squares", x, along(term))
        case Term("subtract", (first, second)):  # E[x²] - E[x]²
            squares, mean = mean_in(first), mean_in(_root_of_square(second))
            if squares and mean and _root_of_square(squares.of) is mean.of and squares.places == mean.places:
                return mean._replace(name="variance")
    if (mean := mean_in(term)) and (x := _root_of_square(mean.of)):
        return Statistic("mean_square", x, mean.axes)
    return None
