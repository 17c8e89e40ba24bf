"""What the `{fields}` and the conditions in an op's words stand for.

A field is one of the functions below, or else one of the op's arguments: `{kernel_size}`, `{dim}`. With
an operand's name, `{weight_shape}` is its shape and `{value_summed}` are its axes that are summed.
"""

from collections.abc import Callable, Iterable
from typing import Any

from shapetrace.analysis.meaning.op_roles import OpRoles, Unstated, truncates
from shapetrace.analysis.phrases import Code, Phrase, axis_name, phrase, shape_in_names
from shapetrace.ops.expressions import Node, Operand, Select
from shapetrace.ops.recorded import is_axis
from shapetrace.ops.roles import AxisRole

FIELDS: dict[str, Callable[[OpRoles], Any]] = {}


def _field(function: Callable[[OpRoles], Any]) -> Callable[[OpRoles], Any]:
    FIELDS[function.__name__] = function
    return function


def value_of(op: OpRoles, field: str) -> Any:
    """Raises `Unstated` if the op has no such thing."""
    value = FIELDS[field](op) if field in FIELDS else _argument(op, field)
    if value is None or value == () or value == Code(""):
        raise Unstated
    return value


def holds(op: OpRoles, condition: str) -> bool:
    """A condition is a field that must be there and true, or `field=value`."""
    field, _, wanted = condition.partition("=")
    try:
        value = FIELDS[field](op) if field in FIELDS else op.bound.arguments.get(field)
    except Unstated:
        return False
    return (value.text if isinstance(value, Code) else str(value)) == wanted if wanted else bool(value)


def _argument(op: OpRoles, field: str) -> Any:
    arguments = op.bound.arguments
    if field not in arguments:
        parameter, _, aspect = field.rpartition("_")
        operand = arguments.get(parameter)
        if not isinstance(operand, Operand) or operand not in op.roles.operands:
            raise Unstated
        if aspect == "shape":
            return shape_in_names(op.run, operand.id)
        roles = enumerate(op.roles.operands[operand].axes)
        summed = [axis for axis, role in roles if role.function == "sum" and aspect == "summed"]
        return tuple(op.axis_of(operand.id, axis) for axis in summed)
    items = arguments[field] if isinstance(arguments[field], tuple) else (arguments[field],)
    if not all(isinstance(item, int | float | str) for item in items):
        raise Unstated
    if not is_axis(field):
        return _numbers(items)
    first = op.bound.ordered_operands[0]  # it may be overwritten whole, and so not be read
    return op.names(items) if first == op.main else tuple(op.axis_of(first.id, axis) for axis in items)


def _numbers(items: Iterable[Any]) -> Code:
    return Code(" × ".join(f"{item:g}" if isinstance(item, float) else str(item) for item in items))


@_field
def name(op: OpRoles) -> Code:
    """Without the marks of in-place and reflected forms, except where a fill is known by its underscore."""
    entry = op.bound.entry
    return Code(entry.name if entry and entry.family != "factory" else op.op.name)


@_field
def shape(op: OpRoles) -> Code:
    return op.new_shape


@_field
def old_shape(op: OpRoles) -> Code:
    return op.old_shape


@_field
def axes(op: OpRoles) -> tuple[Code | Phrase, ...]:
    """Those that it works along. `old` and `new` are their sizes before and after."""
    return op.names(op.worked)


@_field
def old(op: OpRoles) -> Code:
    return op.old(op.worked)


@_field
def new(op: OpRoles) -> Code:
    return op.new(op.becomes(op.worked))


def _sliding(op: OpRoles) -> int:
    """How many of the last axes a kernel slides along."""
    stride = op.bound.arguments.get("stride")
    return len(stride) if isinstance(stride, tuple) else 0


def _positions(op: OpRoles) -> list[int]:
    rank = op.main.rank
    return list(range(rank - _sliding(op), rank)) or [axis for axis in op.worked if axis != rank - 1]


@_field
def positions(op: OpRoles) -> tuple[Code | Phrase, ...]:
    """The axes that it works along, other than its features or channels."""
    return op.names(_positions(op))


@_field
def along(op: OpRoles) -> Phrase | str:
    """A clause for a title, where a kernel slides along one axis and that has a name."""
    axes = positions(op)
    return phrase("clause.along", axes=axes) if len(axes) == 1 and isinstance(axes[0], Code) else ""


@_field
def old_positions(op: OpRoles) -> Code:
    return op.old(_positions(op))


@_field
def new_positions(op: OpRoles) -> Code:
    return op.new(op.becomes(_positions(op)))


@_field
def old_features(op: OpRoles) -> Code:
    """The last axis, or the last before those that a kernel slides along."""
    return op.old([op.main.rank - 1 - _sliding(op)])


@_field
def new_features(op: OpRoles) -> Code:
    return op.new([len(op.result_shape) - 1 - _sliding(op)])


@_field
def keeps_features(op: OpRoles) -> bool:
    return bool(old_features(op) == new_features(op))


@_field
def channels(op: OpRoles) -> Code | Phrase | None:
    """Axis 1, if it has a name."""
    return op.name(1) if op.main.rank > 1 and axis_name(op.run, op.input, 1) else None


@_field
def last_kept(op: OpRoles) -> tuple[Code | Phrase, ...]:
    return op.names(op.having("kept")[-1:])


@_field
def last_size(op: OpRoles) -> Code:
    """Of the result's last axis."""
    return op.new(range(len(op.result_shape))[-1:])


@_field
def window_count(op: OpRoles) -> Code | None:
    """Where windows are cut out along one axis, and the elements of each make a new last axis."""
    last = len(op.result_shape) - 1
    return op.new(axis for axis in op.becomes(op.worked) if axis != last)


def _windows(op: OpRoles) -> list[AxisRole]:
    """A convolution's groups of channels may look like windows too, and are left out."""
    return [role for role in op.main_roles[-_sliding(op) :] if role.kind == "windowed"]


@_field
def window(op: OpRoles) -> Code | Phrase | None:
    """The size of regular windows, with their dilation."""
    roles = _windows(op)
    if not roles or any(role.size is None for role in roles):
        return None
    size, gaps = _numbers(role.size for role in roles), [abs(role.dilation) for role in roles]
    return phrase("change.dilated", window=size, dilation=_numbers(gaps)) if max(gaps) > 1 else size


@_field
def steps(op: OpRoles) -> Phrase | str:
    """A clause for windows that move by more than one position."""
    roles = _windows(op)
    skips = any(role.step > 1 and op.result_shape[role.to[0]] > 1 for role in roles)
    return phrase("change.steps", stride=_numbers(role.step for role in roles)) if skips else ""


@_field
def overlap(op: OpRoles) -> Phrase | str:
    """A clause on how neighbouring windows along one axis lie to each other."""
    size, step = op.bound.arguments["size"], op.bound.arguments["step"]
    key = "overlap" if size > step else "abut" if size == step else "skip"
    has_neighbours = op.result_shape[op.bound.arguments["dimension"]] > 1
    return phrase(f"clause.{key}", count=abs(size - step)) if has_neighbours else ""


@_field
def is_global(op: OpRoles) -> bool:
    """Whether one window holds all the positions."""
    return all(op.result_shape[axis] == 1 for axis in op.becomes(op.worked))


@_field
def is_depthwise(op: OpRoles) -> bool:
    return is_grouped(op) and op.bound.arguments["weight"].shape[1] == 1


@_field
def has_single_taps(op: OpRoles) -> bool:
    """Whether each window is the one position at which its result stands."""
    roles = {axis: op.main_roles[axis] for axis in _positions(op)}
    return not op.own_padding and all(
        (role.size, role.step) == (1, 1) and op.margins(axis) == (0, 0) for axis, role in roles.items()
    )


@_field
def is_grouped(op: OpRoles) -> bool:
    return bool(op.bound.arguments.get("groups", 1) > 1)


def margins_in_words(margins: list[tuple[int, int]]) -> Phrase:
    """For padding that crops nothing."""
    before, after = (_numbers(end if len(set(end)) > 1 else end[:1]) for end in zip(*margins))
    ends = "both" if before == after else {before: "end", after: "start"}.get(Code("0"), "uneven")
    return phrase(f"margin.{ends}", before=before, after=after)


def border_in_words(padding: OpRoles) -> Phrase:
    """What an op that pads puts in the new positions."""
    for axis in padding.having("padded"):
        if border := padding.main_roles[axis].function:
            return phrase(f"border.{border}")
    value = padding.formula.value if padding.formula else None
    if not isinstance(value, Select) or isinstance(value.otherwise, Node):
        raise Unstated
    return phrase("border.constant", value=_numbers([value.otherwise]))


@_field
def padded(op: OpRoles) -> Phrase | str:
    """A clause on the padding under its windows, if there is any."""
    if (own := op.own_padding) and (widened := own.having("padded")):
        margins = margins_in_words(list(map(own.margins, widened)))
        return phrase(
            "clause.padded_first", axes=op.names(widened), margins=margins, border=border_in_words(own)
        )
    given = op.bound.arguments.get("padding", ())
    # The windows of a stride may stop short of the padding that was asked for.
    amounts = [(n, n) for n in given] if isinstance(given, tuple) else list(map(op.margins, _positions(op)))
    return phrase("clause.padded", margins=margins_in_words(amounts)) if any(map(any, amounts)) else ""


@_field
def old_dtype(op: OpRoles) -> Code:
    return Code(op.main.dtype)


@_field
def new_dtype(op: OpRoles) -> Code:
    return Code(op.run.tensors[op.result].dtype)


@_field
def converts(op: OpRoles) -> bool:
    return bool(old_dtype(op) != new_dtype(op))


@_field
def drops_fractions(op: OpRoles) -> bool:
    return truncates(op.run, op.op)


@_field
def results(op: OpRoles) -> int:
    return len(op.op.outputs)


@_field
def with_constant(op: OpRoles) -> bool:
    """Whether all its operands but one are plain numbers."""
    return len(op.operands) == 1


@_field
def constant_last(op: OpRoles) -> bool:
    """As in `x - 1`, and not `1 - x`."""
    return with_constant(op) and op.main.name == "input"


@_field
def in_place(op: OpRoles) -> bool:
    return op.op.in_place


@_field
def layers(op: OpRoles) -> int | None:
    """How many are stacked, if several are."""
    count: int = op.bound.arguments.get("num_layers", 1)
    return count if count > 1 else None
