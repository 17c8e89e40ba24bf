"""The tree of mathematical notation that equations are written in, and that `report/typesetting/` prints.

    y[b, p] = Σ_s W[p, s] · x[b, s]

    Statement(
        Cell(Name("y"), (b, p)),
        BigOperator("sum", (s,), Operation("multiply", (Cell(Name("W"), (p, s)), Cell(Name("x"), (b, s))))),
    )

The tree holds no brackets, markup or words of a language: those are the printer's. Numbers are plain values.
"""

from typing import TypeAlias

from msgspec import Struct


class Notation(Struct, frozen=True):
    """Any part of an equation but a number. Parts compare and hash by structure."""


MathTerm: TypeAlias = Notation | bool | int | float | complex


class Name(Notation, frozen=True):
    """A variable, an index or a size, in any spelling: the printer keeps it as text."""

    text: str
    primes: int = 0


class Scripted(Notation, frozen=True):
    """A name with labels below or above it, such as a weight with its layer. A power is an `Operation`."""

    base: MathTerm
    below: tuple[MathTerm, ...] = ()
    above: tuple[MathTerm, ...] = ()


class Indexed(Notation, frozen=True):
    """`tensor[index, ...]`, or the tensor alone if there is no index."""

    tensor: MathTerm
    indices: tuple[MathTerm, ...]


class Slice(Notation, frozen=True):
    """`start:stop:step` among a cell's indices, as in Python. With none of them it is the whole axis."""

    start: MathTerm | None = None
    stop: MathTerm | None = None
    step: MathTerm | None = None


class Merged(Notation, frozen=True):
    """`(h, e)`: the index of an axis that several were merged into, with the slowest part first."""

    parts: tuple[MathTerm, ...]


class Operation(Notation, frozen=True):
    """A function of numbers, under the name that `ops.expressions.Apply` gives it.

    Those that have a sign of their own are printed with it, and any other as a call. `add`, `multiply`,
    `logical_and` and `logical_or` take any number of arguments. `a + -b` is printed as `a - b`.
    """

    function: str
    args: tuple[MathTerm, ...]


class Application(Notation, frozen=True):
    """A function under the name given, `LayerNorm(x)`, with any indices it works along, `softmax_s(x)`."""

    function: str
    args: tuple[MathTerm, ...]
    below: tuple[MathTerm, ...] = ()
    above: tuple[MathTerm, ...] = ()


class IndexRange(Notation, frozen=True):
    """An index that runs from `first` to `last`, both included."""

    index: MathTerm
    first: MathTerm
    last: MathTerm


class BigOperator(Notation, frozen=True):
    """`body` combined over indices: Σ for `sum`, Π for `prod`, and any other function by name, such as `max`.

    Each of `over` is an index alone or a `IndexRange`. `where` is a condition on them.
    """

    function: str
    over: tuple[MathTerm, ...]
    body: MathTerm
    where: MathTerm | None = None


class Cases(Notation, frozen=True):
    """A value for each condition, as pairs of (condition, value), behind a brace."""

    cases: tuple[tuple[MathTerm, MathTerm], ...]
    otherwise: MathTerm | None = None


class Listed(Notation, frozen=True):
    """Terms in square brackets, such as the parts that are joined or a list of numbers."""

    items: tuple[MathTerm, ...]


class Dots(Notation, frozen=True):
    """An ellipsis, for indices or terms that are left out."""


class DisplayLine(Struct, frozen=True):
    """One displayed line, `left = right`. `given` follows it: ranges of loops, conditions and definitions.

    The relation is `=`, `←` for an update in place, or `∼` for a random draw.
    """

    left: MathTerm
    right: MathTerm
    given: tuple[MathTerm, ...] = ()
    relation: str = "="
