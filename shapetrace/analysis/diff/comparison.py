"""Everything that differs between two runs."""

from collections import Counter
from collections.abc import Hashable
from itertools import accumulate, zip_longest

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.costs import Cost, cost_of
from shapetrace.analysis.diff.alignment import Alignment, form_of, name_of, site_of
from shapetrace.analysis.diff.decisions import branch_changes
from shapetrace.analysis.diff.edits import Edits
from shapetrace.analysis.diff.records import Port, Setting, StepChange
from shapetrace.analysis.diff.shapes import shape_changes
from shapetrace.analysis.diff.sides import NONE, Side, inputs_by_name, paired_inputs
from shapetrace.analysis.diff.unpaired import unpaired_steps
from shapetrace.analysis.diff.values import compare, value_changes
from shapetrace.gc_pause import collector_paused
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
    @collector_paused()
    def __init__(self, before: Run, after: Run, focus: str | None = None) -> None:
        self.alignment = alignment = Alignment(before, after, focus)
        old, new = _settings(before), _settings(after)
        settings = (Setting.between(name, old, new) for name in old | new)
        self.settings = [
            setting for setting in settings if setting.only_in or setting.before != setting.after
        ]
        self.branches = branch_changes(alignment)
        self.shapes, self._reshaped = shape_changes(alignment)
        edits = Edits(alignment, self.shapes)
        self._edited = edits.affected
        self._differing_up_to = {side: self._count_differing(side) for side in alignment.sides}
        lone = [change for side in alignment.sides for change in unpaired_steps(alignment, side)]
        self.steps = sorted(
            [*self._replaced_calls(), *lone, *edits.changes],
            key=lambda change: alignment.calls_around(change.before, change.after)[1] or 0,
        )
        self.values = value_changes(alignment, edits.affected)
        self.inputs = [] if focus else self._inputs()
        self.outputs = [] if focus else self._outputs()
        self.lone_parameters = (
            ([], []) if focus else (_parameters_only_in(before, after), _parameters_only_in(after, before))
        )
        self.costs = self._cost(alignment.before), self._cost(alignment.after)
        self.little_aligned = alignment.little_aligned()

    def _cost(self, side: Side) -> Cost:
        return cost_of(side.run, (side.run.ops[op] for op in self.alignment.ops[side]))

    def _count_differing(self, side: Side) -> list[int]:
        later = side.own if side is self.alignment.after else side.partners
        reached = self.alignment.reached[side]
        differing = (
            op < reached if partner == NONE else later[op] in self._edited or later[op] in self._reshaped
            for op, partner in enumerate(side.partners)
        )
        return [0, *accumulate(differing)]

    def _holds_difference(self, side: Side, step: Op | Call) -> bool:
        ops, differing = ops_in(step), self._differing_up_to[side]
        return differing[ops.stop] > differing[ops.start]

    def differs(self, side: Side, step: Op | Call) -> bool:
        """Whether a step, or anything inside it or inside its counterpart, differs in structure or shape."""
        partner = self.alignment.calls[side].get(step.id) if isinstance(step, Call) else None
        other = self.alignment.other(side)
        return self._holds_difference(side, step) or (
            partner is not None and self._holds_difference(other, other.run.calls[partner])
        )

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
                    details=(Setting("call", name_of(old), name_of(new)),),
                )
        return list(found.values())

    def _port(self, name: str, old: int | None, new: int | None, is_output: bool = False) -> Port:
        before, after = self.alignment.sides
        forms = None if old is None else form_of(before, old), None if new is None else form_of(after, new)
        if old is None or new is None:
            return Port(name, *forms, None)
        values = compare(before.run.tensors[old], after.run.tensors[new])
        return Port(name, *forms, values, is_output and self.alignment.is_rewired(old, new))

    def _inputs(self) -> list[Port]:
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

    def _outputs(self) -> list[Port]:
        pairs = list(zip_longest(*(side.run.outputs for side in self.alignment.sides)))
        return [
            self._port(f"return[{place}]" if len(pairs) > 1 else "return", old, new, is_output=True)
            for place, (old, new) in enumerate(pairs)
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
            or old != new
        )

    @property
    def values_differ(self) -> bool:
        return bool(self.values.results.different or self.values.weights.different) or any(
            port.values and port.values.verdict == "different" for port in self.inputs + self.outputs
        )

    @property
    def anything_differs(self) -> bool:
        return bool(self.structure_differs or self.values_differ or self.settings or self.branches)
