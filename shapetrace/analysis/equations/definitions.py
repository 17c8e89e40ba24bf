"""One tensor's cells as an expression over tensors that have symbols: what is checked, and then printed."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from shapetrace.analysis.calls import operands_of
from shapetrace.analysis.equations.body import BodyStep
from shapetrace.analysis.equations.cuts import Cuts
from shapetrace.analysis.equations.folding import cell_of, operand, with_split_indices
from shapetrace.analysis.page.variables import operand_names
from shapetrace.ops.expressions import (
    Along,
    Apply,
    CellExpr,
    Each,
    Index,
    Node,
    Position,
    Read,
    Reduce,
    Select,
    choose,
    indices,
)
from shapetrace.ops.formulas import Formula
from shapetrace.ops.functions import bordered, wrapped
from shapetrace.ops.rewriting import free_indices, rewrite, substitute
from shapetrace.records.schema import Op, Run, tensor_in


class FunctionDefinition(Struct, eq=False):
    """`left = right` at all values of the indices in `left`, for one iteration of one call.

    An operand's `name` is the parameter by which the source reads it, where several hold the same tensor.
    """

    left: Read
    right: CellExpr
    ops: list[Op]  # that it stands for, in the order run
    copies: dict[int, int]  # the copies that those ops read, each with the tensor that stands for it
    is_assignment: bool  # `left` is only a part of its tensor


def _written_out(
    cuts: Cuts, tensor: int, formula: Formula, position: Position, copies: dict[int, int]
) -> CellExpr:
    """A cell, down to the tensors that have symbols. The copies that it looks through go into `copies`."""
    entry, op, _, _ = cuts.made[tensor]

    def read(source: int, at: Position, place: int | None) -> CellExpr:
        if (original := cuts.original(source)) != source:
            copies.update(dict.fromkeys(cuts.copies_down_from(source), original))
        if cuts.is_written_out(original):
            return _written_out(cuts, original, cuts.made[original].form.formula, at, copies)
        name = parameter_read(cuts, original, entry, place or 0)
        return replace(operand(cuts.body.run, original), name=name)[at]

    return cell_of(op, formula, position, read)


def definition_of(cuts: Cuts, tensor: int, ops: list[Op]) -> FunctionDefinition:
    run, form, copies = cuts.body.run, cuts.made[tensor].form, dict[int, int]()
    free = position = indices(index.size for index in form.formula.position)
    right = _written_out(cuts, tensor, form.formula, free, copies)
    if form.target is not None:
        parts = (Formula(form.formula.position, at) for at in form.target)
        position = tuple([_written_out(cuts, tensor, part, free, copies) for part in parts])  # type: ignore[misc]
    target, right = with_split_indices(*_simplified(run, tensor, position, right))
    left = replace(operand(run, tensor), name="")[target]
    if form.target is not None:  # the selection may have axes of size 1 that name no cell of the target
        right = substitute(right, {at: 0 for at in free if at.size == 1 and at not in free_indices(left)})
    return FunctionDefinition(left, right, ops, copies, form.target is not None)


def parameter_read(cuts: Cuts, tensor: int, entry: BodyStep, place: int) -> str:
    """Self-attention gets one tensor as `queries`, `keys` and `values`. This tells which is meant."""
    names = [name for name, value in cuts.body.call.arguments.items() if tensor_in(value) == tensor]
    if len(names) < 2 or (node := cuts.body.node_of(entry)) is None:
        return ""
    written = [name for name in operand_names(node) if name in names]
    places = [own for own, id in enumerate(operands_of(entry.item)) if cuts.original(id) == tensor]
    return written[places.index(place)] if len(written) == len(places) and place in places else ""


def _simplified(run: Run, tensor: int, position: Position, value: CellExpr) -> tuple[Position, CellExpr]:
    """Without needless conditions, and with 0 for an index that can be nothing else.

    An axis with a name keeps its index, as in a batch of one.
    """

    def is_unit(tensor: int, axis: int, at: CellExpr) -> bool:
        record = run.tensors[tensor]
        return type(at) is Index and record.shape[axis] == 1 and not (record.axes and record.axes[axis])

    def change(node: Node) -> CellExpr:
        match node:
            case Read(source, position) if 1 in source.shape:
                return source[[0 if is_unit(source.id, axis, at) else at for axis, at in enumerate(position)]]
            case Apply(wrapped.__name__, (index, size)):
                return bordered(wrapped, index, size)
            case Apply("logical_and", (1, condition)) | Select(((Apply() as condition, 1),), 0):
                return condition
            case Select(((Apply("logical_not", (condition,)), value),), otherwise):
                return choose(condition, otherwise, value)
            case Reduce("sum", _, Apply("multiply", factors)) if 0 in factors:  # a first state of zeros
                return 0
            case Along("variance" | "standardised", (Each(over, body), option), at) if over[1:]:
                units = {index: 0 for index in over[:-1] if index.size == 1}
                values = Each(tuple([index for index in over if index not in units]), substitute(body, units))
                at = tuple([own for own, index in zip(at, over) if index not in units])
                return replace(node, args=(values, option), at=at)
            case Reduce("sum" | "mean", over, body, where):
                units = {index: 0 for index in over if index.size == 1}
                over = tuple([index for index in over if index not in units])
                if units and (over or where is True):
                    return substitute(replace(node, over=over) if over else body, units)
        return node

    units: dict[Any, CellExpr] = {at: 0 for axis, at in enumerate(position) if is_unit(tensor, axis, at)}
    return rewrite(position, change, units), rewrite(value, change, units)
