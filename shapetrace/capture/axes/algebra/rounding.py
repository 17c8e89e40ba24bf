"""What polynomials lack: floor division, the smaller of two sizes, and powers, in their simplest forms."""

from collections.abc import Callable

from shapetrace.capture.axes.algebra.polynomials import (
    ONE,
    ZERO,
    Atom,
    Expr,
    Number,
    Terms,
    Unknown,
    as_fraction,
    constant,
    content,
    has_denominator,
    linear_in,
    new_memo,
    over_term,
    polynomial,
    product,
    quotient,
    remembered,
    times,
    total,
    unknown,
)

MAX_WEIGHT = 48
"""Nobody reads a longer expression, and without a limit a loop could make them grow for ever."""


class Compound(Atom):
    """An atom that is a function of two sizes."""

    __slots__ = ("parts",)

    def __init__(self, value: int, left: Expr, right: Expr) -> None:
        super().__init__(value, left.weight + right.weight + 1, left.has_unknown or right.has_unknown)
        self.parts = (left, right)


class Floor(Compound):
    """`parts[0] // parts[1]`"""

    __slots__ = ()


class Least(Compound):
    """`min(*parts)`, where the first is the smaller in this run."""

    __slots__ = ()


class Power(Compound):
    """`parts[0] ** parts[1]`"""

    __slots__ = ()


def _compound(kind: type[Compound], value: int, left: Expr, right: Expr) -> Expr:
    interned = max(left.atoms + right.atoms, key=lambda atom: atom.serial).interned
    if (kind, left, right) not in interned:
        interned[kind, left, right] = kind(value, left, right).expr
    return interned[kind, left, right]


def bounded(expr: Expr) -> Expr:
    return expr if expr.weight <= MAX_WEIGHT else unknown(expr.value, computed=True)


def floor_divide(above: Expr, below: Expr) -> Expr:
    if below is ONE and type(above.value) is int:
        return above
    for divisor in above.divisors:
        if (share := quotient(divisor, below)) is not None and not has_denominator(share):
            return divide(above, below)
    return _floor_divide(above, below)


@remembered
def _floor_divide(above: Expr, below: Expr) -> Expr:
    if above.is_constant and below.is_constant:
        return constant(above.value // below.value)
    is_whole_number = below.is_constant and type(below.value) is int
    if above.atom and not above.atom.parts and is_whole_number and below.value > 1:  # as simple as it gets
        return _compound(Floor, above.value // below.value, above, below)
    if below.value < 0:
        above, below = -above, -below
    common = content(above, below)
    if common.value < 0:
        common = -common
    above, below = over_term(above, common), over_term(below, common)
    if below is ONE:
        return above
    if above.is_constant and below.is_constant:
        return constant(above.value // below.value)
    if len(below.terms) > 1:
        exact = quotient(above, below)
        if exact is not None and not has_denominator(exact):
            return exact
        return _compound(Floor, above.value // below.value, above, below)
    whole = _whole_part(above, below)
    above -= whole * below
    if above.is_constant and (below.is_constant or above is ZERO):
        return whole
    for atom in above.atoms:
        # (a//b + c) // d is (a + b*c) // (b*d), which keeps a stack of strided layers short.
        if type(atom) is Floor and (line := linear_in(above, atom)) and line[0] is ONE:
            inner, divisor = atom.parts
            return whole + floor_divide(inner + line[1] * divisor, divisor * below)
    varying = [factor for monomial, factor in above.terms.items() if monomial]
    if varying and max(varying) < 0:
        return whole - floor_divide(below - above - 1, below)
    return whole + _compound(Floor, above.value // below.value, above, below)


def _whole_part(above: Expr, term: Expr) -> Expr:
    """The terms of `above / term` that are integers at any sizes."""
    [(divisor, scale)] = term.terms.items()
    whole: Terms = {}
    for monomial, factor in above.terms.items():
        share = times(monomial, divisor, -1)
        if all(power > 0 for _, power in share) and (factor % scale == 0 or not (monomial or divisor)):
            whole[share] = factor // scale
    return polynomial(whole)


def ceil_divide(above: Expr, below: Expr) -> Expr:
    return -floor_divide(-above, below)


def remainder(above: Expr, below: Expr) -> Expr:
    return above - below * floor_divide(above, below)


@remembered
def divide(above: Expr, below: Expr) -> Expr:
    """A division that is known to be exact."""
    exact = quotient(above, below)
    return _floor_divide(above, below) if exact is None else exact


def power(base: Expr, exponent: Expr) -> Expr:
    if exponent.is_constant and 0 <= exponent.value <= 16 and (len(base.terms) == 1 or exponent.value <= 3):
        return product([base] * exponent.value)
    if exponent.value < 0:
        raise ArithmeticError("not an integer")
    if base.is_constant and exponent.is_constant:
        return constant(base.value**exponent.value)
    return _compound(Power, base.value**exponent.value, base, exponent)


@remembered
def minimum(left: Expr, right: Expr) -> Expr:
    if right.value < left.value:
        left, right = right, left
    if left is right or never_negative(right - left):
        return left
    if left.value == right.value and never_negative(left - right):
        return right
    return _compound(Least, left.value, left, right)


def maximum(left: Expr, right: Expr) -> Expr:
    return left + right - minimum(left, right)


_signs: dict[Expr, bool] = new_memo()


def never_negative(expr: Expr) -> bool:
    """Whether that is certain at any sizes, given that a name which is not 0 now is at least 1."""
    if expr.is_constant or expr.value < 0:
        return expr.value >= 0
    if expr not in _signs:
        _signs[expr] = expr.weight <= MAX_WEIGHT // 2 and _never_negative(as_fraction(expr)[0])
    return _signs[expr]


def _never_negative(expr: Expr) -> bool:
    for atom in expr.atoms if expr.has_unknown else ():
        if type(atom) is Unknown and atom.span and (line := linear_in(expr, atom)):
            is_bounded = len(atom.span) == 2 or never_negative(line[0])
            return is_bounded and all(never_negative(line[0] * end + line[1]) for end in atom.span)
    if all(atom.value >= 0 for atom in expr.atoms):
        if all(factor > 0 for monomial, factor in expr.terms.items() if monomial):
            if _at_smallest(expr) >= 0:
                return True
        elif not any(atom.parts for atom in expr.atoms):
            gains = {atom for monomial, factor in expr.terms.items() if factor > 0 for atom, _ in monomial}
            if len(gains) < len(expr.atoms):
                return False
            shifted = substitute(expr, lambda atom: atom.expr + min(atom.value, 1))
            return all(factor > 0 for factor in shifted.terms.values())
    for atom in expr.atoms:
        line = linear_in(expr, atom) if type(atom) in (Floor, Least) else None
        if line is None:
            continue
        slope, rest = line
        falls = never_negative(-slope)
        if not falls and not never_negative(slope):
            return False
        first, second = atom.parts
        if type(atom) is Floor:
            return never_negative(slope * (first if falls else first - second + 1) + rest * second)
        return (any if falls else all)(never_negative(slope * part + rest) for part in atom.parts)
    return False


def _at_smallest(expr: Expr) -> Number:
    certain = [factor for monomial, factor in expr.terms.items() if all(map(_at_least_one, monomial))]
    return sum(certain)


def _at_least_one(entry: tuple[Atom, int]) -> bool:
    return entry[0].value > 0 and type(entry[0]) not in (Floor, Least)


def substitute(expr: Expr, replace: Callable[[Atom], Expr]) -> Expr:
    """`expr` with its outermost atoms replaced."""
    changes = {atom: new for atom in expr.atoms if (new := replace(atom)) is not atom.expr}
    if not changes:
        return expr
    if expr.atom:
        return changes[expr.atom]
    above, below = as_fraction(expr)
    above, below = _with_changes(above, changes), ONE if below is ONE else _with_changes(below, changes)
    return above if below is ONE else divide(above, below)


def _with_changes(expr: Expr, changes: dict[Atom, Expr]) -> Expr:
    terms = []
    for monomial, factor in expr.terms.items():
        factors = [constant(factor)]
        for atom, count in monomial:
            factors += [changes.get(atom, atom.expr)] * count
        terms.append(product(factors))
    return terms[0] if len(terms) == 1 else total(terms)


def rebuild(atom: Atom, rewrite: Callable[[Expr], Expr]) -> Expr:
    """The atom with its parts rewritten, and simplified anew."""
    if not atom.parts:
        return atom.expr
    first, second = map(rewrite, atom.parts)
    return (floor_divide if type(atom) is Floor else minimum if type(atom) is Least else power)(first, second)
