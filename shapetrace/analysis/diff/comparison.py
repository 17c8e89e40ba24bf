"""Everything that differs between two runs."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.costs import Cost, cost_of
from shapetrace.analysis.diff.alignment import Alignment, name_of, site_of, type_of
from shapetrace.analysis.diff.branches import branch_changes
from shapetrace.analysis.diff.compared_run import UNPAIRED, ComparedRun
from shapetrace.analysis.diff.differences import ChangedValue, ModelPort, StepChange
from shapetrace.analysis.diff.edits import Edits
from shapetrace.analysis.diff.gradients import gradient_changes
from shapetrace.analysis.diff.interface import Interface, paired_inputs
from shapetrace.analysis.diff.outputs import OutputChecker
from shapetrace.analysis.diff.shapes import shape_changes
from shapetrace.analysis.diff.unpaired import unpaired_steps
from shapetrace.analysis.diff.values import compare, value_changes
from shapetrace.analysis.value_parts import inputs_by_name
from shapetrace.gc_pause import collector_paused
from shapetrace.privacy import same_value
from shapetrace.records.schema import Call, Op, Run, Value


def _settings(run: Run) -> dict[str, Value]:
    sizes = {name: size.value for name, size in run.sizes.items() if size.origin != "variable"}
    return {"training": run.training, "device": run.device} | run.settings | sizes


def _parameters_only_in(run: Run, other: Run) -> list[str]:
    """Those for which `other` has none of the same shape, under whatever name."""
    named = {(parameter.names[0], parameter.shape) for parameter in run.parameters}
    spare = Counter(p.shape for p in other.parameters if (p.names[0], p.shape) not in named)
    named = {(parameter.names[0], parameter.shape) for parameter in other.parameters}
    lone = []
    for parameter in run.parameters:
        if (parameter.names[0], parameter.shape) not in named:
            spare[parameter.shape] -= 1
            lone += [parameter.names[0]] * (spare[parameter.shape] < 0)
    return lone


class Comparison:
    """All differences between two runs, worked out at once. `Changes` and the comparison's page read it."""

    @collector_paused()
    def __init__(self, before: Run, after: Run, focus: str | None = None) -> None:
        self.alignment = alignment = Alignment(before, after, focus)
        old, new = _settings(before), _settings(after)
        settings = [ChangedValue.between(name, old, new) for name in old | new]
        verdicts = [not each.only_in and same_value(each.before, each.after) for each in settings]
        self.settings = [setting for setting, is_same in zip(settings, verdicts) if is_same is False]
        self.branches = branch_changes(alignment)
        self.shapes, self._reshaped = shape_changes(alignment)
        edits = Edits(alignment, self.shapes)
        self._edited = edits.affected
        self._differing_up_to = {side: [0, *accumulate(self._differing(side))] for side in alignment.sides}
        lone = [change for side in alignment.sides for change in unpaired_steps(alignment, side)]
        self.steps = sorted(
            [*self._replaced_calls(), *lone, *edits.changes],
            key=lambda change: alignment.calls_around(change.before, change.after)[1] or 0,
        )
        self.values = value_changes(alignment, edits.affected)
        self.inputs = [] if focus else self._inputs()
        roots = alignment.roots[alignment.before], alignment.roots[alignment.after]
        # A module that ran more often in one run has no results that correspond.
        self.interface = Interface(
            before, after, ([], []) if focus and len(roots[0]) != len(roots[1]) else roots
        )
        self.outputs = [self._port(*pair, is_output=True) for pair in self.interface.tensors]
        self.hidden = [
            *(setting.name for setting, is_same in zip(settings, verdicts) if is_same is None),
            *self._steps_with_hidden_text(),
            *self.interface.hidden_keys,
        ]
        """The settings, steps and results with text that was not compared, since a trace withholds it."""
        self.lone_parameters = (
            ([], []) if focus else (_parameters_only_in(before, after), _parameters_only_in(after, before))
        )
        self.costs = self._cost(alignment.before), self._cost(alignment.after)
        self.little_aligned = alignment.little_aligned()
        self.output_check = (
            None
            if self.structure_differs
            else OutputChecker(alignment, self.outputs, self.interface.plain).check()
        )
        is_same_forward = (
            bool(self.output_check and self.output_check.verdict == "same") and not self.values_differ
        )
        self.gradients = gradient_changes(alignment, is_same_forward)

    def _steps_with_hidden_text(self) -> list[str]:
        sides = self.alignment.sides
        ops = ((side, op) for side in sides for op in sorted({*side.hiding} & {*self.alignment.ops[side]}))
        return list(dict.fromkeys(site_of(side, *side.step_of(op)).expression for side, op in ops))

    def _cost(self, side: ComparedRun) -> Cost:
        return cost_of(side.run, (side.run.ops[op] for op in self.alignment.ops[side]))

    def _in_later_run(self, side: ComparedRun) -> Sequence[int]:
        """By op, the id that it or its partner has in the later run."""
        return side.own if side is self.alignment.after else side.partners

    def _differing(self, side: ComparedRun, causes_only: bool = False) -> Iterator[bool]:
        """For each op, whether it has no partner or differs from it."""
        later, reached = self._in_later_run(side), self.alignment.reached[side]
        reshaped = {op for op, is_cause in self._reshaped.items() if is_cause or not causes_only}
        for op, partner in enumerate(side.partners):
            yield op < reached if partner == UNPAIRED else later[op] in self._edited or later[op] in reshaped

    def _holds_difference(self, side: ComparedRun, step: Op | Call) -> bool:
        ops, differing = ops_in(step), self._differing_up_to[side]
        return differing[ops.stop] > differing[ops.start]

    def differs(self, side: ComparedRun, step: Op | Call) -> bool:
        """Whether a step, or anything inside it or inside its counterpart, differs in structure or shape."""
        partner = self.alignment.calls[side].get(step.id) if isinstance(step, Call) else None
        other = self.alignment.other(side)
        return self._holds_difference(side, step) or (
            partner is not None and self._holds_difference(other, other.run.calls[partner])
        )

    def marks(self, boxes: Sequence[Sequence[Sequence[int]]], causes_only: bool = False) -> list[list[str]]:
        """For each run's boxes, given by their ops: "removed", "added", "changed" or "".

        A box that holds just the counterparts of a changed one is changed too, as when a loop grew longer.
        With `causes_only`, an op that merely passes on another shape does not count.
        """
        found: list[list[tuple[frozenset[int], str]]] = []
        for side, own, lone in zip(self.alignment.sides, boxes, ("removed", "added")):
            later = self._in_later_run(side)
            differing = list(self._differing(side, causes_only))
            found.append([])
            for ops in own:
                pairs = frozenset([later[op] for op in ops if side.partners[op] != UNPAIRED])
                differs = any(differing[op] for op in ops)
                found[-1].append((pairs, ("changed" if pairs else lone) if differs else ""))
        changed = {pairs for own in found for pairs, mark in own if mark == "changed"}
        return [["changed" if pairs in changed else mark for pairs, mark in own] for own in found]

    def _replaced_calls(self) -> list[StepChange]:
        """Methods and functions that ran in place of others. One that was only renamed is no change."""
        before, after = self.alignment.sides
        found: dict[Hashable, StepChange] = {}
        for old, new in self.alignment.call_pairs():
            if old.parent is None or new.parent is None or new.module or name_of(old) == name_of(new):
                continue
            if not self.differs(after, new):
                continue
            key = old.name, new.name, new.span
            if key in found:
                found[key].count += 1
            else:
                found[key] = StepChange(
                    "call",
                    site_of(before, before.run.calls[old.parent], old),
                    site_of(after, after.run.calls[new.parent], new),
                    details=(ChangedValue("call", name_of(old), name_of(new)),),
                )
        return list(found.values())

    def _port(self, name: str, old: int | None, new: int | None, is_output: bool = False) -> ModelPort:
        before, after = self.alignment.sides
        forms = None if old is None else type_of(before, old), None if new is None else type_of(after, new)
        if old is None or new is None:
            return ModelPort(name, *forms, None)
        values = compare(before.run.tensors[old], after.run.tensors[new])
        return ModelPort(name, *forms, values, is_output and self.alignment.is_rewired(old, new))

    def _inputs(self) -> list[ModelPort]:
        runs = [side.run for side in self.alignment.sides]
        old, new = map(inputs_by_name, runs)
        return [
            self._port(
                " / ".join(dict.fromkeys(filter(None, names))),
                old.get(names[0] or ""),
                new.get(names[1] or ""),
            )
            for names in paired_inputs(*runs)
        ]

    @property
    def structure_differs(self) -> bool:
        alignment = self.alignment
        old, new = (side.run.error and side.run.error.type for side in alignment.sides)
        return bool(
            self._edited
            or self._reshaped
            or any(len(ops) != len(alignment.pairs) for ops in alignment.ops.values())
            or any(port.differs for port in self.inputs + self.outputs)
            or any(self.lone_parameters)
            or self.interface.reordered
            or any(value.only_in for value in self.interface.plain)
            or old != new
        )

    @property
    def computes_otherwise(self) -> bool:
        return self.output_check is None or self.output_check.verdict == "changed"

    @property
    def fails_check(self) -> bool:
        return self.computes_otherwise or bool(self.gradients and self.gradients.trains_otherwise)

    @property
    def values_differ(self) -> bool:
        if self.output_check and self.output_check.verdict == "changed":
            return True
        return bool(self.values.results.different or self.values.weights.different) or any(
            port.values and port.values.verdict == "different" for port in self.inputs + self.outputs
        )

    @property
    def anything_differs(self) -> bool:
        gradients = self.gradients and (self.gradients.statuses or self.gradients.values)
        return bool(
            self.structure_differs or self.values_differ or self.settings or self.branches or gradients
        )
