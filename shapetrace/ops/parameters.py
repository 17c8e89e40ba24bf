"""The kinds of an op's parameters. An entry gives them as annotations: `dim: Axis = -1`.

A kind says which values select a form of the op, and how a recorded value is brought to its normal form.
"""

import re
from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from typing import Annotated, Any, NamedTuple, get_args

from msgspec import Struct

from shapetrace.ops.expressions import CellExpr, Operand, Shape
from shapetrace.ops.functions import is_floating
from shapetrace.records.schema import Op

REQUIRED = Parameter.empty


class NotCovered(Exception):
    """A form of an op that its entry has no formula for, or one that the record does not settle."""


class DescribedArgument(Struct, frozen=True):
    """An argument of which only a short description was recorded: a dtype, an array, a function."""

    text: str


class Context(NamedTuple):
    """What an argument's normal form may depend on."""

    op: Op
    arguments: Mapping[str, Any]  # the earlier ones are already in their normal form
    rank: int  # the highest among the operands
    result: Shape
    plain: Callable[[Any], Any]  # puts recorded numbers in place of tensors


class Kind(NamedTuple):
    """How the values of one kind of parameter are treated."""

    normalise: Callable[[Any, Context], Any] = lambda value, context: value
    accepts: Callable[[Any, str | None], bool] | None = None  # given a value, and its dtype if it is a tensor
    holds_tensors: bool = False  # otherwise a tensor stands for the number in it
    is_broadcast: bool = False  # the entry gets the operand's cell at the result's position
    is_template: bool = False
    is_size: bool = False
    is_compared: bool = True


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list | range) else (value,)


def axis_in(dim: Any, rank: int) -> int:
    if type(dim) is not int or not rank:
        raise NotCovered  # a named dimension, or the axis of a scalar
    return dim % rank


def _axes(dims: Any, context: Context) -> tuple[int, ...]:
    if dims is None or not as_tuple(dims) or not context.rank:
        return tuple(range(context.rank))
    return tuple(sorted(_axis_list(dims, context)))


def _axis_list(dims: Any, context: Context) -> tuple[int, ...]:
    return tuple(axis_in(dim, context.rank) for dim in as_tuple(dims))


def per_axis(value: Any, context: Context) -> Any:
    """One value for each axis that a window slides along."""
    if value is None:
        return None
    in_name = re.search(r"(\d)d", context.op.name)
    count = int(in_name[1]) if in_name else 2 if context.op.name.endswith("fold") else context.rank - 2
    values = as_tuple(value)
    return values * count if len(values) == 1 else values


def _tensor(accepts: Callable[[str], bool] = bool, **fields: Any) -> Kind:
    return Kind(accepts=lambda _, dtype: bool(dtype and accepts(dtype)), holds_tensors=True, **fields)


def is_mask(dtype: str) -> bool:
    return dtype in ("bool", "uint8")


_BROADCAST = Kind(holds_tensors=True, is_broadcast=True)

Cell = Annotated[CellExpr, _BROADCAST]
"""A tensor or a number, which the entry gets as its cell at the result's position."""
TensorCell = Annotated[CellExpr, _tensor(is_broadcast=True)]
MaskCell = Annotated[CellExpr, _tensor(is_mask, is_broadcast=True)]
Integers = Annotated[Operand, _tensor(lambda dtype: not is_floating(dtype))]
Template = Annotated[Operand, _tensor(is_template=True)]
"""A tensor that lends only its shape, dtype or device, or whose values are all overwritten."""
Operands = Annotated[tuple[Operand, ...], Kind(lambda value, _: as_tuple(value), holds_tensors=True)]
Data = Annotated[Any, Kind(holds_tensors=True)]
"""A tensor, a number or anything else, which the entry gets as it is."""

Axis = Annotated[int, Kind(lambda dim, context: None if dim is None else axis_in(dim, context.rank))]
NewAxis = Annotated[int, Kind(lambda dim, context: axis_in(dim, context.rank + 1))]
Axes = Annotated[tuple[int, ...], Kind(_axes)]
"""A set of axes, sorted. None and () mean all of them."""
AxisList = Annotated[tuple[int, ...], Kind(_axis_list)]
"""Axes whose order matters."""
Ints = Annotated[tuple[int, ...], Kind(lambda value, _: None if value is None else as_tuple(value))]
PerAxis = Annotated[tuple[int, ...], Kind(per_axis)]
Size = Annotated[Any, Kind(is_size=True, is_compared=False)]
"""One size or several, of which the result's shape says all. It is left as it was given."""
Ignored = Annotated[Any, Kind(holds_tensors=True, is_compared=False)]
"""It changes no value, or only the result's dtype."""

_PLAIN = Kind()
_BY_TYPE: dict[Any, Kind] = {Operand: _tensor(), bool: Kind(accepts=lambda value, _: type(value) is bool)}


class Signature(Struct, frozen=True):
    """An entry's parameters, laid out for binding."""

    positional: tuple[str, ...]  # in the order that arguments arrive
    defaults: dict[str, Any]  # of every parameter, in the function's order; `REQUIRED` where it has none
    required: frozenset[str]
    kinds: dict[str, Kind]
    keywords: dict[str, str]  # every keyword that it takes → the parameter
    variadic: str | None  # `*size`: given one by one, or as one sequence
    extra: str | None  # `**axes_lengths`
    templates: tuple[str, ...]
    takes_result: bool


_NUMPY_KEYWORDS = {
    "self": "input", "tensor": "input", "x": "input", "a": "input", "x1": "input", "x2": "other",
    "axis": "dim", "keepdims": "keepdim",
}  # fmt: skip


def _kind_of(annotation: Any) -> Kind | None:
    if isinstance(annotation, Kind):
        return annotation
    if isinstance(annotation, type) and annotation in _BY_TYPE:
        return _BY_TYPE[annotation]
    return next(filter(None, map(_kind_of, reversed(get_args(annotation)))), None)


def signature_of(function: Callable[..., Any], aliases: Mapping[str, str], is_reflected: bool) -> Signature:
    parameters = dict(signature(function).parameters)
    takes_result = parameters.pop("y", None) is not None

    def named(*kinds: Any) -> list[str]:
        return [name for name, parameter in parameters.items() if parameter.kind in kinds]

    positional = named(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    variadic = next(iter(named(Parameter.VAR_POSITIONAL)), None)
    extra = next(iter(named(Parameter.VAR_KEYWORD)), None)
    defaults: dict[str, Any] = {
        name: () if name == variadic else {} if name == extra else parameter.default
        for name, parameter in parameters.items()
    }
    kinds = {name: _kind_of(parameter.annotation) or _PLAIN for name, parameter in parameters.items()}
    by_keyword = named(Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY, Parameter.VAR_POSITIONAL)
    keywords = {key: name for key, name in _NUMPY_KEYWORDS.items() if name in by_keyword and not extra}
    keywords |= {name: name for name in by_keyword} | dict(aliases)
    if is_reflected:
        first, second = positional[:2]
        positional[:2] = second, first
        keywords = {key: {first: second, second: first}.get(name, name) for key, name in keywords.items()}
    return Signature(
        tuple(positional),
        defaults,
        frozenset(name for name, default in defaults.items() if default is REQUIRED),
        kinds,
        keywords,
        variadic,
        extra,
        tuple(name for name, kind in kinds.items() if kind.is_template),
        takes_result,
    )
