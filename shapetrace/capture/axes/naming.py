"""After a run: the text of each size, and the legend of the names that those texts use."""

import ast
from collections.abc import Iterable, Mapping

from shapetrace.capture.axes.algebra.equations import Solver
from shapetrace.capture.axes.algebra.polynomials import Expr, Symbol, Unknown, atoms_within
from shapetrace.capture.axes.algebra.printing import Printer
from shapetrace.capture.axes.algebra.rounding import Least, rebuild, substitute
from shapetrace.capture.axes.provenance.context import Loops, Variables
from shapetrace.capture.axes.short_names import ShortNames, Variable
from shapetrace.capture.calls.code import KNOWN_CODE, CodeInfo
from shapetrace.records.schema import Loop, Run, SizeName, SizeVariable
from shapetrace.source.syntax import span_of


class Naming:
    """Turns the sizes of one finished run into text. The tracker asks for `texts`, and then to `explain`."""

    def __init__(self, solver: Solver, variables: Variables, loops: Loops, order: Iterable[str]) -> None:
        self._solver, self._loops = solver, loops
        self._variables = [
            Variable(name, size, KNOWN_CODE[code], line)
            for (name, size, code), line in variables.items()
            if name.strip("_")
        ]
        self._ranks = {name: rank for rank, name in enumerate(dict.fromkeys(order))}
        self._printer = Printer(self._ranks)
        self._computed: dict[Symbol, Variable] = {}
        self._steady: dict[tuple[int, ast.expr], Expr] = {}  # the loops that always had as many rounds
        self._shown: dict[Expr, str] = {}
        self._taken: set[str] = set()

    def texts(self, sizes: Iterable[Expr]) -> dict[Expr, str | None]:
        resolved = {size: self._resolve(size) for size in sizes}
        counts = [self._resolve(rounds) for each in self._loops.values() for rounds in each if rounds]
        if self._ranks and _has_computed({*resolved.values(), *counts}):
            self._name_computed()
            self._solver.learn(())
            resolved = {size: self._resolve(size) for size in resolved}
        for loop, (rounds, *others) in self._loops.items():
            if rounds and all(other and self._are_equal(other, rounds) for other in others):
                self._steady[loop] = rounds
        resolved |= {rounds: self._resolve(rounds) for rounds in self._steady.values() if rounds.value > 1}
        worth_showing = [expr for expr in dict.fromkeys(resolved.values()) if _is_worth_showing(expr)]
        self._make_unique(worth_showing)
        self._shown = {expr: self._printer.text(expr) for expr in worth_showing}
        return {size: self._text(size, expr) for size, expr in resolved.items()}

    def _are_equal(self, first: Expr, second: Expr) -> bool:
        first, second = self._resolve(first), self._resolve(second)
        return first is second or (first.has_unknown and second.has_unknown and first.value == second.value)

    def _text(self, size: Expr, resolved: Expr) -> str | None:
        return self._shown.get(resolved) if resolved.value == size.value else None

    def _resolve(self, size: Expr) -> Expr:
        try:
            return self._solver.rewrite(size)
        except (ArithmeticError, RecursionError):
            return Unknown(size.value).expr

    def _name_computed(self) -> None:
        """A size that came from floats or data takes the name of the first variable that held it."""
        symbols: dict[tuple, Symbol] = {}
        for variable in self._variables:
            name, size, code, line = variable
            expr = self._resolve(size)
            sought = [atom for atom in expr.atoms if _has_computed([atom.expr])] if expr.has_unknown else []
            if sought and line is not None and not variable.is_stock_option:
                symbol = symbols.setdefault((name, expr.value, code, line), Symbol(name, expr.value, None))
                self._computed[symbol] = variable
                self._solver.solve_for(expr - symbol.expr, sought)

    def _make_unique(self, shown: list[Expr]) -> None:
        """One name has one value, so a variable that had several is `period`, `period_2` and so on.

        A setting that the model never took leaves its name free.
        """
        used = atoms_within(*shown)
        held = atoms_within(*{variable.size for variable in self._variables})
        self._taken = {atom.name for atom in used | held if type(atom) is Symbol and atom.owner}
        counts: dict[str, int] = {}
        shared = self._names_of_other_sizes()
        for symbol, variable in self._computed.items():
            if symbol in used:
                self._taken |= shared & {variable.name}
                while symbol.name in self._taken:
                    counts[variable.name] = counts.get(variable.name, 1) + 1
                    symbol.name = f"{variable.name}_{counts[variable.name]}"
                self._taken.add(symbol.name)
                self._ranks.setdefault(symbol.name, len(self._ranks))

    def _names_of_other_sizes(self) -> set[str]:
        """A window's `batch_size` must not stand in the shapes of a function that has another one."""
        values = {(variable.name, symbol.value) for symbol, variable in self._computed.items()}
        homes = {(variable.name, variable.code) for variable in self._computed.values()}
        return {
            name
            for name, size, code, _ in self._variables
            if (name, code) not in homes and (name, size.value) not in values
        }

    def explain(self, run: Run, given: Iterable[str], sources: Mapping[CodeInfo, int]) -> None:
        """Fill in what the run says about its sizes, once its tensors have axes. Inputs had the `given`."""
        resolved = [variable._replace(size=self._resolve(variable.size)) for variable in self._variables]
        of_axes = [variable for variable in resolved if variable.size in self._shown]
        short = ShortNames(run, self._shown, of_axes, self._taken, self._printer)
        run.abbreviations = {
            self._shown[expr]: self._printer.text(form) for expr, form in short.forms.items()
        }
        run.sizes = self._legend(short, set(given))
        derived = (each[:3] for each in of_axes if each.size.weight > 1 and each.is_local)
        run.variables = [
            SizeVariable(sources[code], name, size.value, self._shown[size])
            for name, size, code in dict.fromkeys(derived)
            if code in sources
        ]
        run.loops = [
            Loop(
                sources[KNOWN_CODE[code]],
                span_of(series),
                rounds.value,
                self._text(rounds, self._resolve(rounds)),
            )
            for (code, series), rounds in self._steady.items()
            if KNOWN_CODE[code] in sources
        ]

    def _legend(self, short: ShortNames, given: set[str]) -> dict[str, SizeName]:
        used = atoms_within(*self._shown, *short.forms.values())
        symbols = (atom for atom in used if isinstance(atom, Symbol))
        sizes = {}
        for symbol in sorted(symbols, key=lambda s: (self._ranks.get(s.name, len(self._ranks)), s.name)):
            if symbol.owner is not None:
                size = SizeName(symbol.value, "input" if symbol.name in given else "setting")
            elif symbol in self._computed:
                size = SizeName(symbol.value, "variable", None, self._computed[symbol].binding())
            else:
                meaning, binding = short.aliases[symbol]
                size = SizeName(symbol.value, "variable", self._shown[meaning], binding)
            sizes[symbol.name] = size
        return sizes


def _has_computed(exprs: Iterable[Expr]) -> bool:
    atoms = atoms_within(*[expr for expr in exprs if expr.has_unknown])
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
