"""Two runs with their ops and calls paired, and the questions that every kind of difference asks of them."""

from collections.abc import Iterator
from itertools import accumulate

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.diff.call_pairs import paired_calls
from shapetrace.analysis.diff.compared_run import UNPAIRED, ComparedRun, compared_runs
from shapetrace.analysis.diff.differences import StepSite, TensorType
from shapetrace.analysis.diff.op_pairs import pair_ops
from shapetrace.analysis.diff.weights import WeightIdentities
from shapetrace.analysis.locations import location_of
from shapetrace.analysis.meaning.step_ops import callee_name
from shapetrace.analysis.outline import Outline
from shapetrace.analysis.value_parts import inputs_by_name
from shapetrace.errors import UsageError
from shapetrace.records.schema import Call, Op, Run

_LITTLE = 0.4


def name_of(step: Op | Call) -> str:
    return step.name if isinstance(step, Op) else callee_name(step)


def site_of(side: ComparedRun, call: Call, step: Op | Call) -> StepSite:
    place = location_of(side.run, call.id, step.span)
    fallback = step.path if isinstance(step, Call) and step.module and step.path else name_of(step)
    expression = side.expression(call, step) or fallback
    ids = call.id, ops_in(step).start, step.id if isinstance(step, Call) and step.kind == "code" else None
    return StepSite(call.name, call.path, place.file, place.line, expression, name_of(step), *ids)


def type_of(side: ComparedRun, tensor: int) -> TensorType:
    return TensorType(*side.type_of(tensor), tensor)


def tensor_name(side: ComparedRun, tensor: int) -> str:
    """A weight's path, an input's name, or the expression that made a tensor."""
    tensor = side.originals[tensor]
    record = side.run.tensors[tensor]
    if record.kind == "input":
        return next((name for name, given in inputs_by_name(side.run).items() if given == tensor), "")
    if makers := side.makers(tensor):
        expression = site_of(side, *side.step_of(makers[-1])).expression
        return expression + f"[{side.slots[tensor]}]" * (len(side.run.ops[makers[-1]].outputs) > 1)
    return record.label or next(iter(record.names), record.kind)


def _focused(sides: tuple[ComparedRun, ComparedRun], focus: str | None) -> dict[ComparedRun, list[Call]]:
    """A module may have run in only one of the two."""
    roots, refusals = {}, []
    for side in sides:
        try:
            roots[side] = Outline(side.flow.tree, focus).roots if focus else side.flow.tree.roots
        except UsageError as refusal:
            roots[side] = []
            refusals.append(refusal)
    if len(refusals) == len(sides):
        raise refusals[0]
    return roots


def _own_code(run: Run) -> list[str | None]:
    """The model's `forward` and constructor. The first alone may be a whole library's boilerplate."""
    ids = [
        source for call in run.calls[:1] for source in (call.source, call.constructor) if source is not None
    ]
    return [run.sources[id].text for id in ids if run.sources[id].text and not run.sources[id].stock]


class Alignment:
    """Two runs with their ops and calls paired. `Comparison` makes it for each kind of difference."""

    def __init__(self, before: Run, after: Run, focus: str | None = None) -> None:
        self.weights = WeightIdentities(before, after)
        self.sides = self.before, self.after = compared_runs(before, after, self.weights)
        self.focus, self.roots = focus, _focused(self.sides, focus)
        pair_ops(*self.sides)
        calls = paired_calls(*self.sides)
        self.calls = {self.before: calls, self.after: {new: old for old, new in calls.items()}}
        self.ops = {side: [op for root in self.roots[side] for op in ops_in(root)] for side in self.sides}
        self.pairs = [
            (old, new) for new in self.ops[self.after] if (old := self.after.partners[new]) != UNPAIRED
        ]
        """The paired ops within the focus, in the order of the later run."""
        self._crossed = {
            new
            for new in self.after.commuting
            if (old := self.after.partners[new]) in self.before.commuting and self._is_crossed(old, new)
        }
        self._paired_up_to = {
            side: [0, *accumulate(partner != UNPAIRED for partner in side.partners)] for side in self.sides
        }
        self.reached = {side: self._reached(side) for side in self.sides}
        """A run's ops from this one on have no partner because the other run had raised by then."""

    def other(self, side: ComparedRun) -> ComparedRun:
        return self.after if side is self.before else self.before

    def _reached(self, side: ComparedRun) -> int:
        other = self.other(side)
        return len(side.own) if other.run.error is None else max(other.partners, default=UNPAIRED) + 1

    def has_partners(self, side: ComparedRun, step: Op | Call) -> bool:
        ops, paired = ops_in(step), self._paired_up_to[side]
        return paired[ops.stop] > paired[ops.start]

    def call_pairs(self) -> Iterator[tuple[Call, Call]]:
        """The paired calls within the focus."""
        inside = {root.id for root in self.roots[self.after]}
        for call in self.after.run.calls:
            if call.id in inside or call.parent in inside:
                inside.add(call.id)
                if (partner := self.calls[self.after].get(call.id)) is not None:
                    yield self.before.run.calls[partner], call

    def calls_around(self, old: StepSite | None, new: StepSite | None) -> tuple[int | None, int | None]:
        """The call of each run in which a change is to be seen."""
        return (
            old.call_id if old else self._nearest_partner(self.after, new),
            new.call_id if new else self._nearest_partner(self.before, old),
        )

    def _nearest_partner(self, side: ComparedRun, site: StepSite | None) -> int | None:
        call = site.call_id if site else None
        while call is not None and call not in self.calls[side]:
            call = side.run.calls[call].parent
        return None if call is None else self.calls[side][call]

    def sites(self, old: int, new: int) -> tuple[StepSite, StepSite]:
        return site_of(self.before, *self.before.step_of(old)), site_of(self.after, *self.after.step_of(new))

    def same_tensor(self, old: int, new: int) -> bool:
        before, after = self.sides
        left, right = before.originals[old], after.originals[new]
        if before.origin(left, before.partners) == after.origin(right, after.own):
            return True
        return before.origin(old, before.partners) == after.origin(new, after.own)

    def is_rewired(self, old: int, new: int) -> bool:
        """Reading the result of an added step, or no longer that of a removed one, is part of that change."""
        return not self.same_tensor(old, new) and all(
            side.partners[maker] != UNPAIRED
            for side, tensor in zip(self.sides, (old, new))
            for maker in side.makers(side.originals[tensor])
        )

    def _is_crossed(self, old: int, new: int) -> bool:
        """Whether `a + b` has become `b + a`."""
        left, right = self.before.operands[old], self.after.operands[new]
        straight = sum(map(self.same_tensor, left, right))
        return straight < 2 and sum(map(self.same_tensor, left, right[::-1])) > straight

    def operand_pairs(self, old: int, new: int) -> list[tuple[int, int]]:
        """Of two paired ops."""
        left, right = self.before.operands[old], self.after.operands[new]
        return list(zip(left, right[::-1] if new in self._crossed else right))

    def _is_firm(self, old: int, new: int) -> bool:
        """Any two models have a `relu` or an `add`. A shared operand or wording is more than chance."""
        before, after = self.sides
        return before.names[old] == after.names[new] and (
            "" != before.spelling(old) == after.spelling(new)
            or before.operands[old] == after.operands[new] == ()
            or any(self.same_tensor(*pair) for pair in self.operand_pairs(old, new)[:1])
        )

    def little_aligned(self) -> bool:
        """Counted in places of the code, so that the number of layers plays no part."""
        if self.focus or any(side.run.error for side in self.sides):
            return False
        if (code := _own_code(self.before.run)) and code == _own_code(self.after.run):
            return False
        places: dict[object, bool] = {}
        for side in self.sides:
            for op, partner in zip(side.run.ops, side.partners):
                call, step = side.step_of(op.id)
                place = side, call.source, step.span, op.name
                pair = (op.id, partner) if side is self.before else (partner, op.id)
                places[place] = places.get(place) or (partner != UNPAIRED and self._is_firm(*pair))
        return sum(places.values()) < _LITTLE * len(places)
