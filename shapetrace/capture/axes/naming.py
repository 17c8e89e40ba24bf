"""After a run: the text of each size, and the legend of the names that those texts use."""

import contextlib
from collections.abc import Iterable, Mapping

from shapetrace.capture.axes.algebra.equations import Solver, isolate
from shapetrace.capture.axes.algebra.polynomials import (
    Atom,
    Expr,
    Symbol,
    Unknown,
    atoms_within,
    has_denominator,
)
from shapetrace.capture.axes.algebra.printing import Printer
from shapetrace.capture.axes.algebra.rounding import Least, rebuild, substitute
from shapetrace.capture.axes.provenance.context import Variables
from shapetrace.records.schema import SizeName

LONG = 20
"""An expression with more characters than this is offered a shorter form."""
_MAX_ALIASES = 32


class Naming:
    """Turns the sizes of one finished run into text. Ask for `texts`, and then for the `legend`."""

    def __init__(self, solver: Solver, variables: Variables, order: Iterable[str]) -> None:
        self._solver = solver
        self._variables = {key: site for key, site in variables.items() if key[0].strip("_")}
        self._ranks = {name: rank for rank, name in enumerate(dict.fromkeys(order))}
        self._printer = Printer(self._ranks)
        self._computed: dict[tuple[str, int, tuple[int, int]], Symbol] = {}
        self._shown: dict[Expr, str] = {}

    def texts(self, sizes: Iterable[Expr]) -> dict[Expr, str | None]:
        sizes = list(sizes)
        if self._ranks and _has_computed(map(self._resolve, sizes)):
            self._name_computed()
            self._solver.learn(())
        resolved = {size: self._resolve(size) for size in sizes}
        worth_showing = [expr for expr in dict.fromkeys(resolved.values()) if _is_worth_showing(expr)]
        self._make_unique(atoms_within(*worth_showing))
        self._shown = {expr: self._printer.text(expr) for expr in worth_showing}
        return {
            size: self._shown.get(expr) if expr.value == size.value else None
            for size, expr in resolved.items()
        }

    def _resolve(self, size: Expr) -> Expr:
        try:
            return self._solver.rewrite(size)
        except (ArithmeticError, RecursionError):
            return Unknown(size.value).expr

    def _name_computed(self) -> None:
        """A size that came from floats or data takes the name of the first variable that held it."""
        for (name, size), site in self._variables.items():
            expr = self._resolve(size)
            if sought := [atom for atom in expr.atoms if _has_computed([atom.expr])]:
                symbol = self._computed.setdefault((name, expr.value, site), Symbol(name, expr.value, None))
                self._solver.solve_for(expr - symbol.expr, sought)

    def _make_unique(self, used: Mapping[Atom, None]) -> None:
        """One name has one value, so a variable that had several is `period`, `period_2` and so on."""
        counts: dict[str, int] = {}
        for (name, *_), symbol in self._computed.items():
            if symbol in used:
                while symbol.name in self._ranks:
                    counts[name] = counts.get(name, 1) + 1
                    symbol.name = f"{name}_{counts[name]}"
                self._ranks[symbol.name] = len(self._ranks)

    def legend(self, given: Iterable[str]) -> tuple[dict[str, SizeName], dict[str, str]]:
        """The names in use, and the short forms of long texts. The names `given` came with the inputs."""
        given = set(given)
        long = [expr for expr, text in self._shown.items() if len(text) > LONG]
        aliases = self._aliases() if long else {}
        short = {expr: _abbreviate(expr, aliases) for expr in long}
        abbreviations = {
            self._shown[expr]: text
            for expr, form in short.items()
            if len(text := self._printer.text(form)) < len(self._shown[expr])
        }
        used = atoms_within(
            *self._shown, *(form for expr, form in short.items() if self._shown[expr] in abbreviations)
        )
        used |= atoms_within(*(meaning for alias, meaning in aliases.items() if alias in used))
        sizes = {}
        symbols = (atom for atom in used if isinstance(atom, Symbol))
        for symbol in sorted(symbols, key=lambda s: (self._ranks.get(s.name, len(self._ranks)), s.name)):
            if symbol.owner is None:
                definition = self._printer.text(aliases[symbol]) if symbol in aliases else None
                sizes[symbol.name] = SizeName(symbol.value, "variable", definition)
            else:
                sizes[symbol.name] = SizeName(symbol.value, "input" if symbol.name in given else "setting")
        return sizes, abbreviations

    def _aliases(self) -> dict[Symbol, Expr]:
        """The source's names for derived sizes. A name that meant several sizes would mislead."""
        meanings: dict[str, dict[Expr, None]] = {}
        for name, size in self._variables:
            if name not in self._ranks:
                meanings.setdefault(name, {})[self._resolve(size)] = None
        names: dict[Expr, str] = {}
        for name, (expr, *others) in meanings.items():
            is_derived = expr.weight > 1 and _is_worth_showing(expr)
            if is_derived and not others and len(names.get(expr, "")) < min(len(name), 3):
                names[expr] = name
        return {Symbol(name, expr.value, None): expr for expr, name in list(names.items())[:_MAX_ALIASES]}


def _has_computed(exprs: Iterable[Expr]) -> bool:
    atoms = atoms_within(*(expr for expr in exprs if expr.has_unknown))
    return any(type(atom) is Unknown and atom.computed for atom in atoms)


def _is_worth_showing(expr: Expr) -> bool:
    """`x[:, :3]` has `min(L, 3)` elements, which is true, but 3 says it better."""
    return not expr.has_unknown and not _unclamped(expr).is_constant


def _unclamped(expr: Expr) -> Expr:
    if expr.weight == 1:
        return expr
    return substitute(
        expr, lambda atom: _unclamped(atom.parts[0]) if type(atom) is Least else rebuild(atom, _unclamped)
    )


def _abbreviate(expr: Expr, aliases: Mapping[Symbol, Expr]) -> Expr:
    while True:
        forms = [expr]
        inner = atoms_within(expr)
        for alias, meaning in aliases.items():
            if meaning is expr:
                return alias.expr
            for atom in meaning.atoms:
                if atom in inner and (solution := isolate(meaning - alias.expr, atom)) is not None:
                    with contextlib.suppress(ArithmeticError):
                        forms.append(_with(expr, atom, solution))
        # `width-seq_len` may be shorter than what it stands for, but it is no clearer.
        forms = [form for form in forms if _is_as_plain(form, expr)]
        shortest = min(forms, key=lambda form: form.weight)
        if shortest is expr:
            return expr
        expr = shortest


def _is_as_plain(form: Expr, expr: Expr) -> bool:
    def losses(expr: Expr) -> int:
        return sum(factor < 0 for monomial, factor in expr.terms.items() if monomial) + has_denominator(expr)

    own = atoms_within(expr)
    is_new = (isinstance(atom, Symbol) and atom.owner and atom not in own for atom in atoms_within(form))
    return losses(form) <= losses(expr) and not any(is_new)


def _with(expr: Expr, old: Atom, new: Expr) -> Expr:
    return substitute(
        expr, lambda atom: new if atom is old else rebuild(atom, lambda part: _with(part, old, new))
    )
