"""What a run proves about sizes: two axes that an op needs to be equal are equal at any sizes it accepts."""

import contextlib
from collections.abc import Callable, Iterable

from shapetrace.capture.axes.algebra.polynomials import (
    ZERO,
    Atom,
    Expr,
    Symbol,
    Unknown,
    atoms_within,
    content,
    is_contingent,
    linear_in,
    over_term,
    quotient,
)
from shapetrace.capture.axes.algebra.rounding import (
    MAX_WEIGHT,
    Floor,
    Least,
    bounded,
    divide,
    rebuild,
    substitute,
)

Equations = dict[tuple[Expr, Expr], None]
"""An ordered set of pairs that are equal."""

_ROUNDS = 4


class Solver:
    """Solves equations for unknown sizes, roundings and clamps, and rewrites expressions by the solutions.

    One name is never replaced by another: `enc_in` stays `enc_in` in a model that needs it to equal `c_out`.
    """

    def __init__(self, current: Callable[[Symbol], Expr]) -> None:
        self._current = current  # what a name means in this run
        self._solutions: dict[Atom, Expr] = {}
        self._rewritten: dict[Expr, Expr] = {}
        self._equals: dict[Expr, Expr] = {}  # whole expressions, whose unknowns stay unknown

    def rewrite(self, expr: Expr) -> Expr:
        result = self._rewritten.get(expr)
        if result is None:
            result = self._replace(expr.atom) if expr.atom else substitute(expr, self._rewrite_atom)
            result = self._rewritten[expr] = self._equals.get(result, result)
        return result

    def _rewrite_atom(self, atom: Atom) -> Expr:
        return self.rewrite(atom.expr)

    def _replace(self, atom: Atom) -> Expr:
        if atom in self._solutions:
            self._solutions[atom] = solution = bounded(self.rewrite(self._solutions[atom]))
            return solution
        if type(atom) is Unknown:
            return atom.expr
        new = self._current(atom) if type(atom) is Symbol else rebuild(atom, self.rewrite)
        return new if new is atom.expr else self.rewrite(new)

    def learn(self, equations: Iterable[tuple[Expr, Expr]]) -> None:
        # Two single names or unknowns are the quickest to settle, and simplify the rest.
        pending = sorted(equations, key=lambda pair: pair[0].weight + pair[1].weight > 2)
        for _ in range(_ROUNDS):
            before = len(self._solutions)
            pending += self._outdated()
            # Unknowns first: a rounding is easier to settle once the sizes inside it have names.
            for solve in (self._solve_unknown, self._solve_rounding):
                pending = [pair for pair in pending if not self._settles(solve, *pair)]
            if len(self._solutions) == before:
                break

    def _outdated(self) -> list[tuple[Expr, Expr]]:
        """What is known of `min(u, L)` must be said again once `u` has a name."""
        equations = []
        for atom, solution in list(self._solutions.items()):
            if atom.parts:
                with contextlib.suppress(ArithmeticError, RecursionError):
                    if (new := rebuild(atom, self.rewrite)) is not atom.expr:
                        equations.append((new, solution))
        return equations

    def _settles(self, solve: Callable[[Expr], bool], left: Expr, right: Expr) -> bool:
        try:
            if left.weight + right.weight > 2 and not self._leads_anywhere(left, right):
                return False
            left, right = self.rewrite(left), self.rewrite(right)
            if left is right or left.value != right.value:
                return True
            first, second = _is_free(left.atom) and left.atom, _is_free(right.atom) and right.atom
            if type(first) is Unknown and type(second) is Unknown:
                # The one that may yet take a variable's name stays, or else the older.
                if (first.computed, -first.serial) > (second.computed, -second.serial):
                    return self._define(second, left)
                return self._define(first, right)
            for atom, other in ((first, right), (second, left)):
                if type(atom) is Unknown and not other.has_unknown:
                    return self._define(atom, other)
            difference = left - right
            if left.has_unknown != right.has_unknown and _fixes_an_unknown(difference):
                vague, named = (left, right) if left.has_unknown else (right, left)
                self._equals[vague] = named
                self._rewritten = {}
                return True
            return solve(over_term(difference, content(difference)))
        except (ArithmeticError, RecursionError):
            return True

    def _leads_anywhere(self, *sides: Expr) -> bool:
        """An equation among sizes that will never have a name is not worth solving."""
        for atom in atoms_within(*sides):
            if not atom.parts:
                meaning = self.rewrite(atom.expr).atom
                if type(meaning) is not Unknown or meaning.computed:
                    return True
        return False

    def _define(self, atom: Atom, solution: Expr) -> bool:
        self._solutions[atom] = solution
        self._rewritten = {}
        return True

    def _solve_unknown(self, zero: Expr) -> bool:
        return self.solve_for(zero, [atom for atom in zero.atoms if _is_free(atom)])

    def solve_for(self, zero: Expr, unknowns: list[Atom]) -> bool:
        """Use `zero == 0` to get rid of one of the unknowns, the newest if possible."""
        for atom in sorted(unknowns, key=lambda atom: -atom.serial):
            if (solution := isolate(zero, atom)) is not None:
                return self._define(atom, solution)
        return False

    def _solve_rounding(self, zero: Expr) -> bool:
        roundings = [atom for atom in zero.atoms if type(atom) in (Floor, Least)]
        if not roundings:
            return not zero.has_unknown
        for atom in sorted(
            roundings, key=lambda atom: (type(atom) is Floor, -atom.expr.weight, -atom.serial)
        ):
            solution = isolate(zero, atom)
            if solution is not None and _says_more(solution, atom):
                return self._define(atom, solution)
        return self._solve_together(zero, roundings)

    def _solve_together(self, zero: Expr, roundings: list[Atom]) -> bool:
        """Roundings only lose, so if all pull one way and nothing is lost, none lost anything."""
        signs = {factor > 0 for monomial, factor in zero.terms.items() if any(a.parts for a, _ in monomial)}
        exact = {atom: divide(*atom.parts) if type(atom) is Floor else atom.parts[0] for atom in roundings}
        if len(signs) > 1 or substitute(zero, lambda atom: exact.get(atom, atom.expr)) is not ZERO:
            return False
        for atom, solution in exact.items():
            if solution.value == atom.value and atom not in atoms_within(solution):
                self._define(atom, solution)
        return True


def _is_free(atom: Atom | None) -> bool:
    """Whether it is an unknown that an equation may settle."""
    return type(atom) is Unknown and not atom.contingent


def _fixes_an_unknown(zero: Expr) -> bool:
    """Whether an equation only restates an unknown's present value, which would pass it off as a constant.

    `L + 2*padding - 2 == L` after a pool of width 3 names the pooled axis, and not the padded one.
    """
    return not any(type(atom) is Symbol for atom in atoms_within(zero))


def isolate(zero: Expr, atom: Atom) -> Expr | None:
    line = linear_in(zero, atom)
    if line is None or not line[0].value:
        return None
    solution = quotient(-line[1], line[0])
    return solution if solution is not None and solution.weight <= MAX_WEIGHT else None


def _says_more(solution: Expr, atom: Atom) -> bool:
    """Whether a reader is better off with `solution` in place of a rounding or clamp."""
    if type(atom) is Floor and is_contingent(atom.expr) and not is_contingent(solution):
        return False
    if atom.expr.has_unknown and not solution.has_unknown:
        return True
    if type(atom) is Least:
        return solution in atom.parts
    own = atoms_within(atom.expr)
    return (
        not solution.is_constant
        and solution.weight <= atom.expr.weight + 2
        and all(inner in own for inner in atoms_within(solution) if not inner.parts)
    )
