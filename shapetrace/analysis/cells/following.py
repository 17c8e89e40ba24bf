"""The cells that each result reads, as data for `templates/scripts/values/follow.js`.

A *rule* is a formula's accesses, each as `[operand's place, flags, axes, guards]`. Axes are `[size, term]`.
A *term* is arithmetic on indices, in prefix form:

    3                    a number             ["y", 2]          the result's index on axis 2
    ["k", 0, 5]          a bound index < 5    ["add", a, b]     one of `FUNCTIONS`
    ["table", 0, a, b]   a look-up            None              not known

Whatever else an index or a guard holds, such as a mask or a sort, is evaluated here into a *table*. Rules
are shared by like ops, and only tables depend on an op's values.
"""

from collections.abc import Sequence
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from shapetrace.analysis.cells.shared_formulas import SharedFormula, SharedFormulas
from shapetrace.ops import Trait, traits_of
from shapetrace.ops.evaluation import ValuesOf, evaluate
from shapetrace.ops.expressions import Affine, Apply, CellExpr, External, Index, Node, Select
from shapetrace.ops.formulas import Access, Formula
from shapetrace.ops.functions import definition
from shapetrace.ops.rewriting import free_indices, reads_cells
from shapetrace.records.schema import Op

STEERS, UPPER_BOUND = 1, 2  # an access's flags
MAX_TABLE = 4096  # entries; beyond a table's edge nothing is known
_REACHES_PAST_OPERANDS = Trait.PROPERTY | Trait.READS_STRIDES  # to an attribute, or to memory around a view

FUNCTIONS = frozenset({
    "add", "subtract", "multiply", "floor_divide", "remainder", "abs", "minimum", "maximum", "within",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
    "logical_and", "logical_or", "logical_not",
})  # fmt: skip
"""Those that the script computes."""


class _Rule(NamedTuple):
    """A formula's accesses in the script's form, and the expressions that its tables hold."""

    accesses: tuple[tuple[int, int, tuple[Any, ...], tuple[Any, ...]], ...]
    tabulated: list[CellExpr]


class _Numbered(dict[Any, int]):
    """Distinct items in order of arrival, so that the data can refer to each by its number."""

    def __init__(self) -> None:
        self.size = 0  # bytes of JSON, by estimate

    def __missing__(self, item: Any) -> int:
        self.size += len(str(item))
        self[item] = number = len(self)
        return number


class Following:
    """Collects the routes from results to their operands. `ValueBook` adds those that its panels need."""

    def __init__(self, formulas: SharedFormulas) -> None:
        self._formulas = formulas
        self._compiled: dict[SharedFormula, tuple[int, list[CellExpr]]] = {}
        self._other: dict[int, tuple[list[Access], int, list[CellExpr]]] = {}  # by the identity of the list
        self._routes: dict[str, list[Any]] = {}
        self._terms, self._accesses, self._rules, self._tables = (_Numbered() for _ in range(4))

    @property
    def size(self) -> int:
        """Bytes of JSON, by estimate."""
        return (
            28 * len(self._routes)
            + self._terms.size
            + self._accesses.size
            + self._rules.size
            + self._tables.size
        )

    def operands_read(self, op: Op, output: int) -> list[int] | None:
        """The ids of the tensors that a route for this result leads to. None if it may have other sources."""
        shared = self._formulas.of(op, output)
        if op.opaque or (shared.formula is None and traits_of(op.name) & _REACHES_PAST_OPERANDS):
            return None
        return [op.inputs[place] for place in shared.places_read]

    def add(self, op: Op, output: int) -> None:
        """A route is `[rule, the op's inputs, *tables]`."""
        result = self._formulas.run.tensors[op.outputs[output]]
        if str(result.id) in self._routes:
            return
        shared = self._formulas.of(op, output)
        if shared not in self._compiled:
            rule = _rule_of(shared.formula, shared.accesses)
            self._compiled[shared] = self._number_of(rule), rule.tabulated
        number, tabulated = self._compiled[shared]
        route = self._routes[str(result.id)] = [number, op.inputs]
        if tabulated and shared.formula:
            values = shared.values_for(op)
            shown = dict(zip(shared.formula.position, result.values.shape if result.values else ()))
            route += [self._tables[_table(expr, shown, values)] for expr in tabulated]

    def route(
        self, formula: Formula, accesses: list[Access], operands: Sequence[int], values: ValuesOf
    ) -> list[Any]:
        """One for other accesses than an op's own. It is the caller's to keep."""
        if id(accesses) not in self._other:
            rule = _rule_of(formula, accesses)
            self._other[id(accesses)] = accesses, self._number_of(rule), rule.tabulated
        _, number, tabulated = self._other[id(accesses)]
        return [number, operands, *(self._tables[_table(expr, {}, values)] for expr in tabulated)]

    def data(self) -> dict[str, Any]:
        return {
            "routes": self._routes,
            "rules": list(self._rules),
            "accesses": list(self._accesses),
            "terms": list(self._terms),
            "tables": list(self._tables),
        }

    def _number_of(self, rule: _Rule) -> int:
        numbers = []
        for place, flags, *parts in rule.accesses:
            axes, guards = (tuple([self._terms[term] for term in terms]) for terms in parts)
            numbers.append(self._accesses[(place, flags, axes, guards) if guards else (place, flags, axes)])
        return self._rules[tuple(numbers)]


def _rule_of(formula: Formula | None, reads: list[Access]) -> _Rule:
    result = {index: ("y", axis) for axis, index in enumerate(formula.position if formula else ())}
    bound = 0 if formula and formula.is_exact else UPPER_BOUND
    tabulated: dict[CellExpr, int] = {}

    def compiled(access: Access, place: int) -> tuple[int, int, tuple[Any, ...], tuple[Any, ...]]:
        names: dict[Index, Any] = dict(result)
        sizes = access.tensor.shape
        axes = tuple([(size, _term(at, names, tabulated)) for size, at in zip(sizes, access.position)])
        guards = tuple([_term(guard, names, tabulated) for guard in access.guards])
        return place, bound | STEERS * access.steers, axes, guards

    accesses = dict.fromkeys(
        compiled(access, access.tensor.place)
        for access in reads
        if access.tensor.place is not None and all(index.size for index in access.binders)
    )
    return _Rule(tuple(accesses), list(tabulated))


def _term(expr: Any, names: dict[Index, Any], tabulated: dict[CellExpr, int]) -> Any:
    def inner(*parts: Any) -> list[Any]:
        return [_term(part, names, tabulated) for part in parts]

    match expr:
        case Index():
            return names.setdefault(expr, ("k", len(names), expr.size))
        case int():
            return int(expr)
        case Affine(terms, offset):
            parts = [
                term if times == 1 else ("multiply", term, times)
                for term, (_, times) in zip(inner(*(term for term, _ in terms)), terms)
            ]
            return ("add", *parts, *[offset] * bool(offset))
        case Apply(function, args) if not _is_of_one_cell(expr):
            if function in FUNCTIONS:
                return (function, *inner(*args))
            if (written_out := definition(expr)) is not None:
                return _term(written_out, names, tabulated)
        case Select(cases, otherwise):
            return ("select", *inner(*(part for case in cases for part in case), otherwise))
        case External():
            return None
    return ("table", tabulated.setdefault(expr, len(tabulated)), *inner(*free_indices(expr)))


def _is_of_one_cell(call: Apply) -> bool:
    """Such as `x[i] > 0.5`, whose table is shorter than that of `x[i]`. A negation shares the mask's."""
    nodes = [arg for arg in call.args if isinstance(arg, Node)]
    is_unary = len(nodes) == 1 and call.function != "logical_not"
    return is_unary and reads_cells(nodes[0])


def _table(expr: CellExpr, shown: dict[Index, int], values: ValuesOf) -> tuple[Any, ...]:
    """`[extents, strides, entries]` over the free indices of `expr`. Digits are written as one string."""
    over = free_indices(expr)
    extents = [shown.get(index, index.size) for index in over]
    while prod(extents) > MAX_TABLE:
        longest = extents.index(max(extents))
        extents[longest] = (extents[longest] + 1) // 2
    found = evaluate(expr, dict(zip(over, np.indices(extents, sparse=True))), values)
    entries = np.where(found.known & np.isreal(found.values), np.real(found.values), np.nan)
    entries = np.broadcast_to(entries, extents)
    for axis in range(entries.ndim):
        first = entries[(slice(None),) * axis + (slice(1),)]
        entries = first if np.array_equal(entries, np.broadcast_to(first, entries.shape), True) else entries
    strides = [prod(entries.shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(entries.shape)]
    numbers = [
        None if not isfinite(entry) else int(entry) if entry.is_integer() else entry
        for entry in entries.ravel().tolist()
    ]
    if all(number is None or (type(number) is int and 0 <= number < 10) for number in numbers):
        return tuple(extents), tuple(strides), "".join(["?" if n is None else str(n) for n in numbers])
    return tuple(extents), tuple(strides), tuple(numbers)
