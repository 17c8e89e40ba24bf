"""Sizes as polynomials with rational coefficients. Equal polynomials are one object, so `is` compares them.

Every expression also knows its value in this run, which is how a wrong one is caught.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from operator import attrgetter
from typing import Any

Number = int | Fraction
Monomial = tuple[tuple["Atom", int], ...]
"""Atoms, oldest first, with their powers. A negative power stands for a division known to be exact."""
Terms = dict[Monomial, Number]

_serials = itertools.count()
_SERIAL = attrgetter("serial")
_NUMERATOR, _DENOMINATOR = attrgetter("numerator"), attrgetter("denominator")


class Expr:
    """A size: a sum of terms over atoms, with its value in this run."""

    __slots__ = ("atom", "divisors", "has_unknown", "is_constant", "size", "terms", "value", "weight")

    def __init__(self, terms: Terms, value: Any, weight: int, has_unknown: bool) -> None:
        self.terms = terms
        self.value: int = value  # a Fraction only inside a calculation
        self.weight = weight  # roughly, the number of names and numbers it takes to write
        self.has_unknown = has_unknown
        self.is_constant = not any(terms)
        self.atom: Atom | None = None  # if it is one atom and no more
        self.size: Any = None  # the int that carries it to an axis rule
        self.divisors: tuple[Expr, ...] = ()  # what the model has checked that it is a multiple of

    @property
    def atoms(self) -> list["Atom"]:
        if self.atom:
            return [self.atom]
        return list(dict(itertools.chain.from_iterable(self.terms)))

    def __add__(self, other: "Expr | int") -> "Expr":
        return add(self, constant(other) if isinstance(other, int) else other)

    def __sub__(self, other: "Expr | int") -> "Expr":
        return subtract(self, constant(other) if isinstance(other, int) else other)

    def __mul__(self, other: "Expr | int") -> "Expr":
        return multiply(self, constant(other) if isinstance(other, int) else other)

    def __neg__(self) -> "Expr":
        return constant(-self.value) if self.is_constant else subtract(ZERO, self)


Axes = tuple[Expr, ...]
"""The sizes of a tensor."""


class Atom:
    """What a polynomial cannot take apart."""

    __slots__ = ("expr", "interned", "serial", "value")
    parts: tuple[Expr, ...] = ()

    def __init__(self, value: int, weight: int = 1, has_unknown: bool = False) -> None:
        self.value = value
        self.serial = next(_serials)
        self.expr = Expr({((self, 1),): 1}, value, weight, has_unknown)
        self.expr.atom = self
        # Expressions are interned on their newest atom, and so are freed with its run or model.
        self.interned: dict[Any, Expr] = {}


class Symbol(Atom):
    """A size with a name. `owner` is the construction or the run that gave the name."""

    __slots__ = ("name", "owner")

    def __init__(self, name: str, value: int, owner: object) -> None:
        super().__init__(value)
        self.name = name
        self.owner = owner


class Unknown(Atom):
    """A size that cannot be followed. If it was `computed`, it may take the name of a variable."""

    __slots__ = ("computed", "contingent", "of_model", "span")

    def __init__(self, value: int, computed: bool = False) -> None:
        Atom.__init__(self, value, 1, True)
        self.computed = computed
        self.of_model = False  # a weight's axis or a module's attribute, which no input changes
        self.contingent = False  # a branch chose it, so what it equals in this run proves nothing
        self.span: tuple[Expr, ...] | None = None  # the two ends of its range, or only the least
        LATEST_UNKNOWN[0] = self.serial


LATEST_UNKNOWN = [0]
"""Changes whenever an unknown is made. An answer that involves a new one cannot be used twice."""


def unknown(value: int, computed: bool = False) -> Expr:
    return Unknown(value, computed).expr


def contingent(value: int, computed: bool = False, least: Expr | None = None) -> Expr:
    atom = Unknown(value, computed)
    atom.contingent, atom.span = True, (least,) if least else None
    return atom.expr


def is_contingent(expr: Expr) -> bool:
    """Whether it involves a variable that a branch has chosen."""
    atoms = atoms_within(expr) if expr.has_unknown else ()
    return any(type(atom) is Unknown and atom.contingent and atom.computed for atom in atoms)


def varies(size: Expr) -> bool:
    """Whether it is a size, and not only the index of a loop or a fact of the model."""
    return any(
        isinstance(atom, Symbol)
        or (isinstance(atom, Unknown) and not atom.of_model and len(atom.span or ()) < 2)
        for atom in atoms_within(size)
    )


def model_size(value: int) -> Expr:
    atom = Unknown(value)
    atom.of_model = True
    return atom.expr


_memos: list[dict] = []


def new_memo() -> dict[Any, Any]:
    _memos.append({})
    return _memos[-1]


def forget() -> None:
    """Let go of remembered results, so that a process does not grow with every run."""
    for memo in _memos:
        memo.clear()


def _tidy(number: Number) -> Number:
    return number if type(number) is int or number.denominator != 1 else number.numerator


def _value_of(terms: Terms) -> Number:
    total: Number = 0
    for monomial, value in terms.items():
        for atom, power in monomial:
            value *= atom.value**power if power > 0 else Fraction(1, atom.value**-power)
        total += value
    return total


def polynomial(terms: Terms, value: Number | None = None) -> Expr:
    """The one expression with these terms, of which it takes ownership."""
    newest = None
    if not all(terms.values()):
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    for monomial, factor in terms.items():
        if type(factor) is not int:
            terms[monomial] = _tidy(factor)
        if monomial and (newest is None or monomial[-1][0].serial > newest.serial):
            newest = monomial[-1][0]
    if newest is None:
        return constant(terms.get((), 0))
    if terms == newest.expr.terms:
        return newest.expr
    key = frozenset(terms.items())
    expr = newest.interned.get(key)
    if expr is None:
        weight, has_unknown = 0, False
        for monomial, factor in terms.items():
            weight += factor != 1 or not monomial
            for atom, _ in monomial:
                weight += atom.expr.weight
                has_unknown |= atom.expr.has_unknown
        value = _tidy(_value_of(terms) if value is None else value)
        expr = newest.interned[key] = Expr(terms, value, weight, has_unknown)
    return expr


class _Constants(dict[Number, Expr]):
    """The one expression for each number, made on first use."""

    def __missing__(self, value: Number) -> Expr:
        value = _tidy(value) if isinstance(value, Fraction) else int(value)
        expr = self[value] = Expr({(): value} if value else {}, value, int(value != 0), False)
        return expr


constant: Callable[[Number], Expr] = _Constants().__getitem__
ZERO, ONE, TWO = constant(0), constant(1), constant(2)


def remembered(function: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    memo = new_memo()

    def recall(left: Expr, right: Expr) -> Expr:
        result = memo.get((left, right))
        if result is None:
            result = memo[left, right] = function(left, right)
        return result

    return recall


def _combine(left: Expr, right: Expr, sign: int) -> Expr:
    terms = dict(left.terms)
    for monomial, factor in right.terms.items():
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return polynomial(terms, left.value + sign * right.value)


@remembered
def add(left: Expr, right: Expr) -> Expr:
    return _combine(left, right, 1)


@remembered
def subtract(left: Expr, right: Expr) -> Expr:
    return _combine(left, right, -1)


def _serial(entry: tuple[Atom, int]) -> int:
    return entry[0].serial


def times(left: Monomial, right: Monomial, sign: int = 1) -> Monomial:
    """The product of two monomials, or with `sign` -1 their quotient."""
    if not right:
        return left
    if sign == 1 and (not left or left[-1][0].serial < right[0][0].serial):
        return left + right
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers.get(atom, 0) + sign * power
    return tuple(sorted([entry for entry in powers.items() if entry[1]], key=_serial))


@remembered
def multiply(left: Expr, right: Expr) -> Expr:
    if left is ONE or right is ONE:
        return right if left is ONE else left
    terms: Terms = {}
    for first, first_factor in left.terms.items():
        for second, second_factor in right.terms.items():
            monomial = times(first, second)
            terms[monomial] = terms.get(monomial, 0) + first_factor * second_factor
    return polynomial(terms, left.value * right.value)


def product(factors: Iterable[Expr]) -> Expr:
    result = ONE
    for factor in factors:
        result = factor if result is ONE else multiply(result, factor)
    return result


def total(parts: Iterable[Expr]) -> Expr:
    terms: Terms = {}
    for part in parts:
        for monomial, factor in part.terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return polynomial(terms)


def content(*exprs: Expr) -> Expr:
    """The largest single term that divides all their terms and leaves no denominator."""
    terms = [term for expr in exprs for term in expr.terms.items()]
    if not terms:
        return ONE
    if len(terms) == 1 and terms[0][1] > 0 and exprs[0].value:
        return exprs[0]
    monomials, factors = zip(*terms)
    powers, lowest = list(map(dict, monomials)), []
    # Where one term is a number, only an atom in a denominator can be left.
    is_bare = not all(monomials) and not any(itertools.starmap(is_fractional, terms))
    for atom in () if is_bare else sorted(set().union(*powers), key=_SERIAL):
        if atom.value and (power := min([monomial.get(atom, 0) for monomial in powers])):
            lowest.append((atom, power))
    above, below = math.gcd(*map(_NUMERATOR, factors)), math.lcm(*map(_DENOMINATOR, factors))
    return polynomial({tuple(lowest): above if below == 1 else Fraction(above, below)})


def is_fractional(monomial: Monomial, factor: Number) -> bool:
    for _, power in monomial:
        if power < 0:
            return True
    return type(factor) is not int


def has_denominator(expr: Expr) -> bool:
    return expr.atom is None and any(itertools.starmap(is_fractional, expr.terms.items()))


def as_fraction(expr: Expr) -> tuple[Expr, Expr]:
    """A numerator and a single-term denominator, neither with a denominator of its own."""
    if not has_denominator(expr):
        return expr, ONE
    below = over_term(ONE, content(expr, ONE))
    return expr * below, below


def _ratio(above: Number, below: Number) -> Number:
    return above // below if above % below == 0 else Fraction(above, below)


@remembered
def over_term(expr: Expr, term: Expr) -> Expr:
    if term is ONE:
        return expr
    [(divisor, scale)] = term.terms.items()
    terms = {times(monomial, divisor, -1): _ratio(factor, scale) for monomial, factor in expr.terms.items()}
    return polynomial(terms, _ratio(expr.value, term.value))


def _lexical(monomial: Monomial) -> list[tuple[int, int]]:
    return [(atom.serial, power) for atom, power in reversed(monomial)]


def quotient(above: Expr, below: Expr) -> Expr | None:
    """`above / below` as a polynomial, possibly with a single-term denominator; None if it is not one."""
    if len(below.terms) == 1:
        return over_term(above, below)
    scales = content(above), content(below)
    rest, below = over_term(above, scales[0]), over_term(below, scales[1])
    lead = max(below.terms, key=_lexical)
    result = ZERO
    while rest is not ZERO:
        top = max(rest.terms, key=_lexical)
        monomial = times(top, lead, -1)
        if any(power < 0 for _, power in monomial):
            return None
        term = polynomial({monomial: _ratio(rest.terms[top], below.terms[lead])})
        result, rest = result + term, rest - term * below
    return result * over_term(*scales)


def linear_in(expr: Expr, atom: Atom) -> tuple[Expr, Expr] | None:
    """`(a, b)` such that `expr` is `a * atom + b`, and neither involves the atom."""
    slope: Terms = {}
    rest: Terms = {}
    for monomial, factor in expr.terms.items():
        others = tuple([entry for entry in monomial if entry[0] is not atom])
        for other, _ in others:
            if other.parts and atom in atoms_within(*other.parts):
                return None
        if len(others) == len(monomial):
            rest[monomial] = factor
        elif (atom, 1) in monomial:
            slope[others] = factor
        else:
            return None
    return polynomial(slope), polynomial(rest)


def atoms_within(*exprs: Expr) -> dict[Atom, None]:
    """Their atoms at every depth, as an ordered set."""
    found: dict[Atom, None] = {}
    pending = list(exprs)
    for expr in pending:
        for monomial in expr.terms:
            for atom, _ in monomial:
                if atom not in found:
                    found[atom] = None
                    pending += atom.parts
    return found
