"""The table of axis rules: which rule serves an entry of `ops`, and what it asks to be given."""

from collections.abc import Callable
from functools import cache
from inspect import Parameter, signature
from typing import Any, TypeVar

from msgspec import Struct

from shapetrace.capture.axes.algebra.polynomials import Expr
from shapetrace.capture.axes.call_source import CallSource
from shapetrace.capture.axes.op_axes import OpAxes, OutputAxes, Sizes, TensorAxes, WithSizes
from shapetrace.ops import Entry, entries_named
from shapetrace.ops.binding import COMMON_KEYWORDS

RuleFunction = Callable[..., OutputAxes]
_Function = TypeVar("_Function", bound=RuleFunction)

_FUNCTIONS: dict[Callable[..., Any], RuleFunction] = {}
"""By the function of an entry."""

_CONVERSIONS: dict[Any, Callable[[OpAxes, Any], Any]] = {
    Expr: OpAxes.size,
    Expr | None: OpAxes.size,
    Sizes: OpAxes.sizes,
    Sizes | None: OpAxes.sizes,
}
_OPERANDS = (TensorAxes, TensorAxes | None)
_CELL_BY_CELL = ("elementwise", "activation", "dropout", "copy")


def rule(*entries: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Make a function the rule of these entries, under all their names and in all their derived forms."""

    def register(function: _Function) -> _Function:
        _FUNCTIONS.update(dict.fromkeys(entries, function))
        return function

    return register


class AxisRule(Struct, frozen=True, gc=False):
    """A rule's function, laid out for being called on the arguments of one entry."""

    function: RuleFunction
    parameters: tuple[str, ...]  # those after the `OpAxes`
    fallbacks: dict[str, Any] = {}  # its own defaults, for parameters that this entry lacks
    conversions: tuple[tuple[int, Callable[[OpAxes, Any], Any]], ...] = ()  # by position in `parameters`
    source_parameter: str | None = None  # the one that takes a `CallSource`
    reads_options: bool = False  # it takes something other than tensors
    reads_sizes: bool = False  # it takes numbers that must carry their names, which costs time


class OpRules(Struct, frozen=True, gc=False):
    """The rules for the forms of one op, and what the answer of any of them may depend on."""

    by_entry: dict[Entry, AxisRule]
    reads_options: bool
    reads_sizes: bool
    reads_source: bool
    is_cell_by_cell: bool  # in all its forms


@cache
def rules_for(name: str) -> OpRules | None:
    by_entry = {entry: found for entry in entries_named(name) if (found := rule_of(entry))}
    rules = by_entry.values()
    if not rules:
        return None
    return OpRules(
        by_entry,
        len(entries_named(name)) > 1 or any(each.reads_options for each in rules),
        any(each.reads_sizes for each in rules),
        any(each.source_parameter for each in rules),
        len(rules) == len(entries_named(name)) and all(each.function is cell_by_cell for each in rules),
    )


def rule_of(entry: Entry) -> AxisRule | None:
    """Its own rule, or else the one that follows from its signature."""
    if entry.function in _FUNCTIONS:
        return _laid_out(_FUNCTIONS[entry.function], entry)
    kinds = entry.signature.kinds
    if any(kind.is_size for kind in kinds.values()):
        return None
    if entry.family == "factory" and entry.signature.templates:
        return AxisRule(same_axes, entry.signature.templates[:1])
    cells = tuple(name for name, kind in kinds.items() if kind.is_broadcast)
    return AxisRule(cell_by_cell, cells) if cells and entry.family in _CELL_BY_CELL else None


def same_axes(op: OpAxes, input: TensorAxes) -> OutputAxes:
    return input.stays_in_place()


def cell_by_cell(op: OpAxes, *values: Any) -> OutputAxes:
    return op.broadcast([value for value in values if type(value) is TensorAxes])


def _laid_out(function: RuleFunction, entry: Entry) -> AxisRule:
    _, *parameters = signature(function).parameters.values()
    source = next((each.name for each in parameters if each.annotation is CallSource), None)
    known = {*entry.signature.defaults, *COMMON_KEYWORDS, source}
    fallbacks = {each.name: each.default for each in parameters if each.name not in known}
    if missing := [name for name, default in fallbacks.items() if default is Parameter.empty]:
        raise TypeError(f"the entry of `{entry.name}` has no parameter {missing}")
    annotations = [each.annotation for each in parameters]
    conversions = tuple(
        (position, _CONVERSIONS[each.annotation])
        for position, each in enumerate(parameters)
        if each.annotation in _CONVERSIONS and each.name in known
    )
    return AxisRule(
        function,
        tuple(each.name for each in parameters),
        fallbacks,
        conversions,
        source,
        reads_options=any(kind not in _OPERANDS for kind in annotations),
        reads_sizes=bool(conversions) or WithSizes in annotations,
    )
