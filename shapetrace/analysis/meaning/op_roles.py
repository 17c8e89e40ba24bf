"""An op's axes with the roles that its formula gives them, under the names that a reader knows them by."""

from collections.abc import Iterable
from functools import cached_property

from shapetrace.analysis.phrases import Code, Phrase, axis_name, axis_of, phrase, product_of, shape_in_names
from shapetrace.ops import BoundOp
from shapetrace.ops.expressions import Operand
from shapetrace.ops.formulas import Formula
from shapetrace.ops.recorded import family_of
from shapetrace.ops.roles import AxisRole, OperandRoles, Roles, axis_roles
from shapetrace.records.schema import Op, Run

UNTOUCHED = ("kept", "broadcast")


class Unstated(Exception):
    """The op has nothing to put in a field, so words that need the field are not used."""


def padding_before(run: Run, op: Op) -> Op | None:
    """The op in which a stock layer padded this op's input, as a circular convolution does."""
    maker = run.ops[op.id - 1]
    is_own = op.id > 0 and maker.call == op.call and run.calls[op.call].kind == "layer"
    feeds_it = is_own and any(tensor in op.inputs for tensor in maker.outputs)
    return maker if feeds_it and family_of(run, maker) == "pad" else None


def truncates(run: Run, cast: Op) -> bool:
    """Whether it turns real numbers into integers."""
    old, new = (run.tensors[ids[0]].dtype if ids else "" for ids in (cast.inputs, cast.outputs))
    return "float" in old and "int" in new


class OpRoles:
    """The roles of one op's axes, from which its title and sentence are made.

    Unless an operand is given, an axis is one of `main`: the first operand whose values reach the result.
    """

    def __init__(self, bound: BoundOp, run: Run) -> None:
        """`run` is the op's, with the page's names for sizes."""
        self.bound, self.run, self.op = bound, run, bound.op
        shapes = [self.run.tensors[tensor].shape for tensor in self.op.outputs]
        self._output = next((number for number, shape in enumerate(shapes) if 0 not in shape), 0)
        self.result, self.result_shape = self.op.outputs[self._output], shapes[self._output]

    @property
    def formula(self) -> Formula | None:
        """It is built when first asked for: a step that is like an earlier one needs only its own names."""
        return self.bound.formula(self._output)

    @cached_property
    def roles(self) -> Roles:
        return axis_roles(self.formula) if self.formula else Roles({}, ())

    @cached_property
    def operands(self) -> dict[Operand, OperandRoles]:
        """Those whose values reach the result."""
        read = self.roles.operands
        ordered = (operand for operand in self.bound.ordered_operands if operand in read)
        return {operand: read[operand] for operand in ordered if not read[operand].steers}

    @cached_property
    def main(self) -> Operand:
        for operand in self.operands or self.roles.operands:
            return operand
        raise Unstated

    @property
    def main_roles(self) -> tuple[AxisRole, ...]:
        return self.roles.operands[self.main].axes

    @cached_property
    def own_padding(self) -> "OpRoles | None":
        padding = padding_before(self.run, self.op)
        own = padding and OpRoles(BoundOp(self.run, padding), self.run)
        return own if own and own.operands and own.result == self.main.id else None

    @property
    def input(self) -> int:
        """The main operand as its layer got it, before any padding of the layer's own."""
        return self.own_padding.main.id if self.own_padding else self.main.id

    def having(self, *kinds: str) -> list[int]:
        return [axis for axis, role in enumerate(self.main_roles) if role.kind in kinds]

    def becomes(self, axes: Iterable[int]) -> list[int]:
        """The result's axes that these turn into."""
        return sorted({target for axis in axes for target in self._targets(axis)})

    def _targets(self, axis: int) -> tuple[int, ...]:
        role = self.main_roles[axis]
        # An axis of size 1 is read at no index of the result, even where it is stretched.
        is_stretched = role.kind == "broadcast" and self.main.rank == len(self.result_shape)
        return (axis,) if is_stretched and axis in self.roles.made else role.to

    @cached_property
    def worked(self) -> list[int]:
        """The axes that the op works along."""
        return [
            axis
            for axis, role in enumerate(self.main_roles)
            if role.kind not in UNTOUCHED
            or (role.kind == "broadcast" and any(self.result_shape[to] > 1 for to in self._targets(axis)))
        ]

    @property
    def is_pointwise(self) -> bool:
        """Whether each cell of the result comes from the operands' cells at its own position."""
        operands = self.roles.operands.values()
        return bool(operands) and all(
            not roles.is_reordered and all(role.kind in UNTOUCHED for role in roles.axes)
            for roles in operands
        )

    def name(self, axis: int) -> Code | Phrase:
        """An axis by its name; by the result's where that is the same but for padding that the op uses up."""
        role = self.main_roles[axis]
        before = axis_name(self.run, self.input, axis)
        if len(role.to) == 1 and role.kind not in ("sliced", "gathered", "merged"):
            after = axis_name(self.run, self.result, role.to[0])
            keeps_size = self.run.tensors[self.input].shape[axis] == self.result_shape[role.to[0]]
            slides = role.kind == "windowed" and role.step == 1 and len(self.result_shape) == self.main.rank
            if after and (before.startswith(f"{after}+") if before else keeps_size or slides):
                return Code(after)
        return self.axis_of(self.input, axis)

    def axis_of(self, tensor: int, axis: int) -> Code | Phrase:
        """An axis of any of its tensors. One without a name is said to be whose axis."""
        if axis_name(self.run, tensor, axis):
            return axis_of(self.run, tensor, axis)
        return phrase("axis.of", position=axis, owner=self.mention(tensor))

    def mention(self, tensor: int) -> Phrase:
        """One of its tensors by its place in the op. A page puts the variable's name there instead."""
        if tensor in self.op.outputs:
            return phrase("operand.result")
        operands = [operand.id for operand in self.bound.ordered_operands if operand.name != "out"]
        number = operands.index(tensor) + 1 if tensor in operands else 1
        return phrase("operand.numbered" if len(operands) > 1 else "operand.only", number=number)

    def names(self, axes: Iterable[int]) -> tuple[Code | Phrase, ...]:
        return tuple(map(self.name, axes))

    def old(self, axes: Iterable[int]) -> Code:
        return product_of(self.run, self.input, list(axes))

    def new(self, result_axes: Iterable[int]) -> Code:
        return product_of(self.run, self.result, list(result_axes))

    @property
    def old_shape(self) -> Code:
        return shape_in_names(self.run, self.input)

    @property
    def new_shape(self) -> Code:
        return shape_in_names(self.run, self.result)

    def is_renamed(self, axis: int) -> bool:
        """Whether a kept axis has a new name, and so keeps its size only by chance."""
        old, new = (self.run.tensors[tensor].axes for tensor in (self.main.id, self.result))
        return bool(old and new) and new[self.main_roles[axis].to[0]] not in (None, old[axis])

    def margins(self, axis: int) -> tuple[int, int]:
        """How far the reads of a padded or windowed axis reach past each end. Negative: they fall short."""
        role = self.main_roles[axis]
        last_start = role.start + (self.result_shape[role.to[0]] - 1) * role.step
        return -role.start, last_start + ((role.size or 1) - 1) * role.dilation - (self.main.shape[axis] - 1)
