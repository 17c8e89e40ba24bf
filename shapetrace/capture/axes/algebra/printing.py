"""Expressions as short Python text."""

from collections.abc import Mapping

from shapetrace.capture.axes.algebra.polynomials import (
    ONE,
    ZERO,
    Atom,
    Expr,
    Monomial,
    Number,
    Symbol,
    as_fraction,
    atoms_within,
    content,
    has_denominator,
    is_fractional,
    linear_in,
    over_term,
    polynomial,
    quotient,
)
from shapetrace.capture.axes.algebra.rounding import Floor, Power

# How tightly a text binds, which decides where it needs brackets.
_SUM, _QUOTIENT, _PRODUCT, _POWER, _ATOM = range(5)
_Text = tuple[str, int]


def _bracket(text: _Text, level: int) -> str:
    return text[0] if text[1] >= level else f"({text[0]})"


class Printer:
    """Writes names in the order of `ranks`, so that the text does not depend on how a size was reached."""

    def __init__(self, ranks: Mapping[str, int]) -> None:
        self._ranks = ranks
        self._texts: dict[Expr, _Text] = {}
        self._compound_ranks: dict[Atom, tuple[bool, int, str]] = {}

    def text(self, expr: Expr) -> str:
        return self._write(expr)[0]

    def _write(self, expr: Expr) -> _Text:
        if expr not in self._texts:
            forms = [self._atom(expr.atom)] if expr.atom else [self._sum(expr), *self._factored(expr)]
            self._texts[expr] = min(forms, key=lambda form: len(form[0]) - 2 * (form[1] > _SUM))
        return self._texts[expr]

    def _rank(self, atom: Atom) -> tuple[bool, int, str]:
        if isinstance(atom, Symbol):
            return False, self._ranks.get(atom.name, len(self._ranks)), atom.name
        if atom not in self._compound_ranks:
            inner = [self._rank(part)[1] for part in atoms_within(atom.expr) if isinstance(part, Symbol)]
            self._compound_ranks[atom] = True, min(inner, default=0), self.text(atom.expr)
        return self._compound_ranks[atom]

    def _atom(self, atom: Atom) -> _Text:
        if isinstance(atom, Symbol):
            return atom.name, _ATOM if atom.name.isidentifier() else _SUM
        if type(atom) is Floor:
            return self._division(atom.parts[0], "//", atom.parts[1])
        if type(atom) is Power:
            return "**".join(_bracket(self._write(part), _ATOM) for part in atom.parts), _POWER
        parts = sorted(atom.parts, key=lambda part: (part.is_constant, self.text(part)))
        return f"min({', '.join(map(self.text, parts))})", _ATOM

    def _division(self, above: Expr, sign: str, below: Expr) -> _Text:
        return (
            f"{_bracket(self._write(above), _PRODUCT)}{sign}{_bracket(self._write(below), _POWER)}",
            _QUOTIENT,
        )

    def _factors(self, monomial: Monomial) -> list[_Text]:
        return [
            self._atom(atom) if power == 1 else (f"{_bracket(self._atom(atom), _ATOM)}**{power}", _POWER)
            for atom, power in sorted(monomial, key=lambda entry: self._rank(entry[0]))
        ]

    @staticmethod
    def _product(factor: Number, parts: list[_Text]) -> _Text:
        if factor != 1 or not parts:
            parts = [(str(factor), _ATOM), *parts]
        return (
            parts[0] if len(parts) == 1 else ("*".join(_bracket(part, _PRODUCT) for part in parts), _PRODUCT)
        )

    def _sum(self, expr: Expr) -> _Text:
        # Terms with a denominator share one, so that evaluating the text in floats stays exact.
        fractional = polynomial({m: f for m, f in expr.terms.items() if is_fractional(m, f)})
        terms = {m: f for m, f in expr.terms.items() if m not in fractional.terms}
        order = sorted(terms, key=lambda m: (not m, sorted(self._rank(atom) for atom, _ in m)))
        signed: list[tuple[bool, _Text]] = []
        for monomial in order:
            if factor := terms[monomial]:
                parts = self._factors(monomial)
                if (merged := self._floor_with(monomial, terms.get((), 0), factor)) is not None:
                    parts, terms[()] = [merged], 0
                signed.append((factor < 0, self._product(max(factor, -factor), parts)))
        if fractional is not ZERO:
            negative = all(factor < 0 for factor in fractional.terms.values())
            above, below = as_fraction(-fractional if negative else fractional)
            signed.insert(len(signed) - bool(terms.get(())), (negative, self._division(above, "/", below)))
        if len(signed) == 1 and not signed[0][0]:
            return signed[0][1]
        # The first term should be positive; after that, the number comes last.
        signed.sort(key=lambda entry: (entry[1][0].isdecimal(), entry[0]))
        if signed and signed[0][0] and not signed[-1][0]:
            signed.insert(0, signed.pop())
        text = "".join(
            "-" + _bracket(part, _QUOTIENT if place else _PRODUCT) if negative else "+" + part[0]
            for place, (negative, part) in enumerate(signed)
        )
        return text.removeprefix("+") or "0", _SUM if signed else _ATOM

    def _floor_with(self, monomial: Monomial, number: Number, factor: Number) -> _Text | None:
        """`(k+1)//2 - 1` reads better as `(k-1)//2`."""
        if len(monomial) != 1 or monomial[0][1] != 1 or not number or number % factor:
            return None
        atom = monomial[0][0]
        if type(atom) is not Floor or not atom.parts[1].is_constant or () not in atom.parts[0].terms:
            return None
        above, below = atom.parts
        return self._division(above + below * (number // factor), "//", below)

    def _factored(self, expr: Expr) -> list[_Text]:
        if len(expr.terms) < 2 or has_denominator(expr):
            return []
        common = content(expr)
        [(monomial, factor)] = common.terms.items()
        parts = self._split(over_term(expr, common))
        if len(parts) == 1 and (root := _square_root(parts[0])) is not None:
            return [self._product(factor, [*self._factors(monomial), (f"({self.text(root)})**2", _POWER)])]
        if common is ONE and len(parts) == 1:
            return []
        return [self._product(factor, [*self._factors(monomial), *map(self._sum, parts)])]

    def _split(self, expr: Expr) -> list[Expr]:
        """`H*W-2*H-2*W+4` as `H-2` and `W-2`: what multiplies an atom is a candidate for a factor."""
        is_linear = all(sum(power for _, power in monomial) < 2 for monomial in expr.terms)
        for atom in () if is_linear else sorted(expr.atoms, key=self._rank):
            line = linear_in(expr, atom)
            if line and len(line[0].terms) > 1 and line[0].value:
                factor = over_term(line[0], content(line[0]))
                other = quotient(expr, factor)
                if other is not None and not has_denominator(other):
                    return [other, *self._split(factor)]
        return [expr]


def _square_root(expr: Expr) -> Expr | None:
    """`H-2` for `H**2-4*H+4`, the area of a square image. Half the derivative is the only candidate."""
    for atom in expr.atoms:
        if atom.value and expr.terms.get(((atom, 2),)) == 1:
            linear = {m: f for m, f in expr.terms.items() if (atom, 1) in m}
            root = atom.expr + over_term(polynomial(linear), atom.expr * 2)
            if root * root is expr and not has_denominator(root):
                return root
    return None
