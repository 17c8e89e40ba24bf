"""A recorded op joined with its entry: its arguments by name, and the formulas for its results."""

import re
import warnings
from collections.abc import Callable, Hashable
from functools import cache, cached_property
from typing import Any

import msgspec

from shapetrace.ops.binding import COMMON_KEYWORDS, bind
from shapetrace.ops.expressions import CellExpr, External, Operand, indices
from shapetrace.ops.formulas import Access, Formula, Result, accesses_in
from shapetrace.ops.parameters import Context, DescribedArgument, NotCovered, Signature
from shapetrace.ops.registry import Entry, Trait, Use, entries_named, traits_of
from shapetrace.ops.rewriting import walk
from shapetrace.privacy import HIDDEN
from shapetrace.records.schema import Family, Op, Run, Value, tensor_in

TENSOR = DescribedArgument("tensor")
"""Stands for any tensor in `BoundOp.settings`: which ones an op reads is a matter of wiring."""
_FAILED = object()
_AXIS_PARAMETER = re.compile(r"(\w+_)?dim(s|\d|ension)?|source|destination")
_TENSOR_JSON = re.compile(rb'\{"tensor":(?<!"fields":\{"tensor":)\d+\}')
_PACKED_WEIGHTS = DescribedArgument("ScriptObject")  # as a quantised layer passes them


class EntryFault(Warning):
    """A bug in an entry. It costs a report one formula, and is an error in tests."""


class BoundOp:
    """What is known of one op of a run. Everything that interprets an op's arguments starts here.

    Without an entry, arguments go by their keyword or their position ("0", "1"), and there is no formula.
    """

    def __init__(self, run: Run, op: Op) -> None:
        self.run, self.op = run, op
        bound = None if op.opaque else bind(_entry_name(op), op.args, op.kwargs, self._dtype_of)
        self.entry: Entry | None = None if bound is None else bound.entry
        self.written: dict[str, Value] = (
            {str(place): value for place, value in enumerate(op.args)} | op.kwargs if bound is None else bound
        )
        """The arguments that were given, by name, as they were recorded."""
        self.operands: list[Operand] = []
        """One for each of `op.inputs`."""
        self.given = {name: self._decode(value, name) for name, value in self.written.items()}
        """The same with tensors as operands and slices as slices, and not yet in their normal form."""
        self._numbers: set[Operand] = set()  # passed in place of a number, such as the end of a slice
        self._formulas: dict[int, Formula | None] = {}
        self._is_covered = bool(self.entry and op.outputs and op.error is None)

    def _dtype_of(self, value: Value) -> str | None:
        id = tensor_in(value)
        return None if id is None else self.run.tensors[id].dtype

    def _operand(self, id: int, name: str, place: int | None) -> Operand:
        record = self.run.tensors[id]
        return Operand(id, record.shape, record.dtype, name, place)

    def _decode(self, value: Value, name: str) -> Any:
        if type(value) is list or type(value) is tuple:
            return tuple([self._decode(item, name) for item in value])
        if type(value) is not dict:
            return DescribedArgument(value) if value == HIDDEN else value
        if self.entry and name == self.entry.signature.extra and value is self.written[name]:
            return {key: self._decode(item, name) for key, item in value.items()}
        match value:
            case {"tensor": id}:
                self.operands.append(self._operand(id, name, len(self.operands)))
                return self.operands[-1]
            case {"slice": bounds}:
                return slice(*self._decode(bounds, name))
            case {"float": text}:
                return float(text)
            case {"fields": fields}:
                return self._decode(list(fields.values()), name)
        return _from_text(value["text"])

    def _plain(self, value: Any) -> Any:
        if isinstance(value, Operand):
            self._numbers.add(value)
            record = self.run.tensors[value.id]
            if record.values is None or not record.is_whole:
                raise NotCovered
            numbers = record.values.array()
            return numbers.item() if numbers.size == 1 else self._decode(numbers.tolist(), value.name)
        if isinstance(value, DescribedArgument):
            raise NotCovered
        if type(value) is dict:
            return {key: self._plain(item) for key, item in value.items()}
        return tuple(map(self._plain, value)) if type(value) is tuple else value

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Every parameter in its normal form: defaults filled in, axes counted from 0, tensors as operands.

        An argument of a failed op stays as it was given, and so does one that the record does not settle.
        """
        if self.entry is None:
            return self.given
        signature = self.entry.signature
        arguments = signature.defaults | self.given
        rank = max((operand.rank for operand in self.operands if operand.name != "out"), default=0)
        result = self.run.tensors[self.op.outputs[0]].shape if self.op.outputs else ()
        context = Context(self.op, arguments, rank, result, self._plain)
        for name in signature.kinds if self.op.error is None else ():
            value = self._attempt(_normalised, signature, name, context)
            if value is _FAILED:
                self._is_covered = False
            else:
                arguments[name] = value
        return arguments

    @cached_property
    def settings(self) -> dict[str, Hashable]:
        """`arguments` for comparing two ops: equal however a call is spelled.

        It leaves out what changes no value, what the result's shape and dtype already say, and the values of
        tensors that stand for numbers.
        """
        entry = self.entry
        if entry is None:
            return {key: _frozen(value) for key, value in self.given.items() if key not in COMMON_KEYWORDS}
        arguments = self.arguments
        if self._numbers:
            arguments = arguments | {operand.name: self.given[operand.name] for operand in self._numbers}
        settings = {
            name: _frozen(arguments[name])
            for name, kind in entry.signature.kinds.items()
            if self.op.error is not None or kind.is_compared
        }
        return settings | dict.fromkeys(entry.unordered, frozenset(map(settings.get, entry.unordered)))

    @property
    def ordered_operands(self) -> list[Operand]:
        """In the order of its parameters, whichever way the call was spelled."""
        if len(self.operands) < 2:
            return self.operands
        if self.entry is None:
            return sorted(self.operands, key=lambda operand: "" if operand.name.isdecimal() else operand.name)
        order = _parameter_order(self.entry.name)
        return sorted(self.operands, key=lambda operand: order.get(operand.name, len(order)))

    @property
    def has_numbers_in_tensors(self) -> bool:
        """Whether `arguments` depends on the values of an operand, such as the end of a slice."""
        return bool(self.arguments and self._numbers)

    @property
    def has_packed_weights(self) -> bool:
        """Whether it was given weights of which the record holds nothing."""
        return any(
            _PACKED_WEIGHTS in (value if type(value) is tuple else (value,)) for value in self.given.values()
        )

    @property
    def may_draw(self) -> bool:
        """Whether its result may depend on the random state."""
        if self.entry and self.entry.draws:
            return bool(self.entry.draws(self.arguments))
        formula = self.formula() if self.op.outputs else None
        return formula is not None and any(
            isinstance(node, External) and node.source not in ("empty", "data")
            for node in walk(formula.value)
        )

    @property
    def commutes(self) -> bool:
        """Whether it has two operands and nothing else, and gives the same if they change places."""
        names = [operand.name for operand in self.operands]
        return bool(
            self.entry and sorted(names) == sorted(self.entry.unordered) == sorted(self.written) != []
        )

    def formula(self, output: int = 0) -> Formula | None:
        """For a cell of that result; None where nothing can be claimed."""
        if output not in self._formulas:
            formula = self._attempt(self._build, output)
            self._formulas[output] = None if formula is _FAILED else formula
        return self._formulas[output]

    @cached_property
    def results(self) -> tuple[Operand, ...]:
        return tuple(self._operand(id, f"y{number}", None) for number, id in enumerate(self.op.outputs))

    def _build(self, output: int) -> Formula | None:
        arguments, entry = self.arguments, self.entry
        if entry is None or not self._is_covered:
            return None
        y = Result(entry.name, self.results, output, indices(self.results[output].shape))
        value = External("empty", (), ()) if 0 in y.shape else _cell(entry, y, arguments)
        return None if value is None else Formula(y.position, value, Trait.UPPER_BOUND not in entry.traits)

    def accesses(self, output: int = 0) -> list[Access]:
        """All that a cell of that result reads. Without a formula, that is every cell of every operand."""
        formula = self.formula(output)
        unread = ("out", *(self.entry.signature.templates if self.entry else ()))
        others = [operand for operand in self.operands if operand.name not in unread]
        if formula is None:
            return [access for operand in others for access in _all_of(operand, steers=False)]
        sizes = [operand for operand in others if operand in self._numbers or self._is_size(operand)]
        return formula.accesses() + [access for operand in sizes for access in _all_of(operand, steers=True)]

    def _is_size(self, operand: Operand) -> bool:
        kind = self.entry.signature.kinds.get(operand.name) if self.entry else None
        return bool(kind and kind.is_size)

    def _attempt(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except NotCovered:
            return _FAILED
        except Exception as fault:
            warnings.warn(f"shapetrace has no formula for `{self.op.name}`: {fault!r}", EntryFault, 2)
            return _FAILED


def _entry_name(op: Op) -> str:
    """`float(x)` and `x.float()` are recorded under one name."""
    return f"__{op.name}__" if op.escapes and entries_named(f"__{op.name}__") else op.name


def traits_of_op(op: Op) -> Trait:
    return _traits_named(_entry_name(op))


_traits_named = cache(traits_of)


def axes_sized_by_values(op: Op) -> list[int] | None:
    """If the op asks for a shape of which values decided only some axes, those."""
    asks_for_sizes = any(entry.use is Use.SIZE for entry in entries_named(op.name))
    return op.kwargs.get("axes") if asks_for_sizes else None


def first_operand(run: Run, op: Op) -> int:
    """The tensor that an op writes to or makes a view of, if it does either. The op must have operands."""
    if not op.kwargs or len(op.inputs) == 1:
        return op.inputs[0]
    operands = BoundOp(run, op).ordered_operands
    return min(operands, key=lambda operand: operand.name != "out").id if operands else op.inputs[0]


def family_of(run: Run, op: Op) -> Family:
    """Its entry's. The arguments are bound only where the op's forms belong to different families."""
    if family := _only_family(op.name):
        return "other" if op.opaque or op.escapes else family
    entry = BoundOp(run, op).entry
    return entry.family if entry else "other"


@cache
def _only_family(name: str) -> Family | None:
    families: set[Family] = {entry.family for entry in entries_named(name)} or {"other"}
    return families.pop() if len(families) == 1 else None


@cache
def _parameter_order(name: str) -> dict[str, int]:
    """One order for all forms of an op: `torch.embedding` and `F.embedding` take theirs in different ones."""
    forms = sorted(
        (entry.signature.kinds for entry in entries_named(name)), key=lambda form: "input" not in form
    )
    names = dict.fromkeys(key for form in forms for key in form)
    return {key: place for place, key in enumerate(names)}


def is_axis(parameter: str) -> bool:
    """Entries follow torch in what they call the parameters that hold axes."""
    return bool(_AXIS_PARAMETER.fullmatch(parameter))


def call_key(run: Run, op: Op) -> Hashable:
    """Equal for ops that were called alike, on any tensors of the same shapes and dtypes.

    The arguments go in as JSON, in which 1, 1.0 and True differ.
    """
    arguments = msgspec.json.encode([op.args, *op.kwargs.items()] if op.kwargs else [op.args])
    key: list[Hashable] = [op.name, op.action, op.opaque, op.escapes, op.error is None]
    key.append(_TENSOR_JSON.sub(b"T", arguments))
    for id in op.inputs + op.outputs:
        tensor = run.tensors[id]
        key += tensor.shape, tensor.dtype
    return tuple(key)


def frozen_value(value: Value) -> Hashable:
    """A recorded value as a key, in which all tensors look alike, and so do equal numbers."""
    if type(value) is list or type(value) is tuple:
        return tuple([item if type(item) is int else frozen_value(item) for item in value])
    if type(value) is dict:
        return ("tensor", None) if "tensor" in value else frozen_value(list(value.items()))
    return value


def _normalised(signature: Signature, name: str, context: Context) -> Any:
    kind, value = signature.kinds[name], context.arguments[name]
    if not (kind.holds_tensors or kind.is_size):
        value = context.plain(value)
    if name == signature.variadic:
        return tuple(kind.normalise(item, context) for item in value)
    return kind.normalise(value, context)


def _cell(entry: Entry, y: Result, arguments: dict[str, Any]) -> CellExpr | None:
    """What the entry's function returns for these arguments."""
    signature, named = entry.signature, {}
    for name, kind in signature.kinds.items():
        value = arguments[name]
        if kind.is_broadcast and isinstance(value, DescribedArgument):
            raise NotCovered  # arithmetic with a NumPy array
        named[name] = value.broadcast(y.position) if kind.is_broadcast and type(value) is Operand else value
    leading = [named.pop(name) for name in list(named)[: len(signature.positional)]]
    rest: Any = named.pop(signature.variadic) if signature.variadic else ()
    extra: Any = named.pop(signature.extra) if signature.extra else {}
    return entry.function(*[y] * signature.takes_result, *leading, *rest, **named, **extra)


def _all_of(operand: Operand, steers: bool) -> list[Access]:
    return list(accesses_in(operand.whole().reduce("any"), steers=steers))


def _from_text(text: str) -> Any:
    if text in ("...", "Ellipsis"):
        return ...
    if re.fullmatch(r"range\(-?\d+(, -?\d+){1,2}\)", text):
        return range(*map(int, text[6:-1].split(",")))
    return complex(text) if re.fullmatch(r"\(?[-+\d.e]+j\)?", text) else DescribedArgument(text)


def _frozen(value: Any) -> Hashable:
    if isinstance(value, Operand):
        return TENSOR
    if isinstance(value, slice):
        return "slice", *map(_frozen, (value.start, value.stop, value.step))
    if isinstance(value, dict):
        return tuple(sorted((key, _frozen(item)) for key, item in value.items()))
    if isinstance(value, tuple):
        return tuple(map(_frozen, value))
    return "nan" if value != value else value
