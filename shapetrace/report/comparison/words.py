"""Each finding of a comparison as a sentence, for the page and the terminal alike."""

from shapetrace.analysis.diff.comparison import Comparison
from shapetrace.analysis.diff.differences import (
    Agreement,
    BranchOutcome,
    ChangedValue,
    ModelPort,
    ShapeChange,
    StepChange,
    StepSite,
    Tally,
)
from shapetrace.analysis.diff.values import has_nan
from shapetrace.analysis.phrases import Code, axis_name
from shapetrace.records.schema import Run, Value
from shapetrace.report.views.labels import shortened, value_text
from shapetrace.report.views.places import located
from shapetrace.report.wording import Text, Wording

LETTERS = ("A", "B")
MISSING = "–"
_MAX_NAMES = 4


def expression_of(site: StepSite) -> Code:
    return Code(shortened(site.expression, 100))


def place_of(site: StepSite) -> str:
    return f"{site.call}:{site.line}" if site.line and site.expression != site.name else site.call


def _argument_text(run: Run, value: Value) -> str:
    return shortened(value_text(run, value), 60)


def _number(value: complex) -> str:
    """Enough digits to show any difference that is more than rounding."""
    return (str(value) if isinstance(value, int) else f"{value:.8g}").replace("nan", "NaN")


class ComparisonWords:
    """Puts a comparison's findings into sentences of one language, for `ComparisonView` and the terminal."""

    def __init__(self, comparison: Comparison, say: Wording) -> None:
        self.comparison, self.say = comparison, say
        self.alignment = comparison.alignment
        self.runs = self.alignment.before.run, self.alignment.after.run

    def verdict(self) -> list[Text]:
        """What to know first."""
        comparison, alignment, say = self.comparison, self.alignment, self.say
        if comparison.little_aligned:
            key = "little"
        elif comparison.structure_differs:
            key = "differs"
        else:
            key = self._headline()
        before, after = (len(ops) for ops in alignment.ops.values())
        counts = "paired_all" if before == after == len(alignment.pairs) else "paired"
        paired = say.text(f"diff_verdict.{counts}", count=len(alignment.pairs), before=before, after=after)
        lines = [self.say.sentences(say.text(f"diff_verdict.{key}"), paired)]
        lines += filter(None, [self._output_check(), self._gaps_in_values()])
        if alignment.focus:
            lines.append(say.text("diff_verdict.focus", path=Code(alignment.focus)))
        lines += self._failures()
        if not comparison.little_aligned:
            lines += [*self._interface(), *self._not_compared()]
        return lines

    def _without_values(self) -> list[str]:
        return [letter for letter, run in zip(LETTERS, self.runs) if not any(t.values for t in run.tensors)]

    def _headline(self) -> str:
        """The first sentence's key, where the structure is the same."""
        comparison = self.comparison
        if comparison.fails_check:
            return "other_output" if comparison.computes_otherwise else "other_training"
        if self._without_values():
            return "structure_only"
        is_complete = not (self._gaps_in_values() or self._not_compared())
        return "nothing" if is_complete and not comparison.anything_differs else "same_structure"

    def _output_check(self) -> Text | None:
        check, say = self.comparison.output_check, self.say
        if check is None or check.verdict == "same":
            return None
        if check.verdict == "unknown" and not check.name:
            without = self._without_values()
            return say.text(
                "diff_check.no_values" if without else "diff_check.no_outputs",
                runs=without,
                count=len(without),
            )
        start: object = Code(shortened(check.name, 100))
        if check.site:
            start = say.text("diff.located", step=self.step(check.site), call=Code(call_label(check.site)))
        weights, inputs = self.comparison.values.weights, self.comparison.inputs
        extents = {check.extent, *(port.values.extent for port in inputs if port.values)}
        is_partial = check.verdict == "changed" and bool(
            extents != {"whole"} or weights.sample or weights.unrecorded
        )
        return say.text(f"diff_check.{check.verdict}{'_partly' * is_partial}", start=start)

    def _gaps_in_values(self) -> Text | None:
        """How many tensors were not compared whole, where that could hide the only difference."""
        comparison, say = self.comparison, self.say
        if comparison.fails_check or self._without_values():
            return None
        tallies = comparison.values.results, comparison.values.weights
        extents = [port.values.extent for port in comparison.inputs if port.values]
        counts = {
            "sample": sum(tally.sample for tally in tallies) + extents.count("sample"),
            "unrecorded": sum(tally.unrecorded for tally in tallies) + extents.count("none"),
        }
        parts = [say.text(f"diff_values.n_{name}", count=count) for name, count in counts.items() if count]
        return say.text("diff_check.partly", extents=say.joined(parts, "list.comma")) if parts else None

    def _not_compared(self) -> list[Text]:
        comparison, say = self.comparison, self.say
        ambiguous = [] if comparison.fails_check else self.alignment.weights.ambiguous
        named = {"hidden": comparison.hidden, "ambiguous": ambiguous}
        lines = [
            say.text(f"diff_check.{key}", names=say.some(names, _MAX_NAMES))
            for key, names in named.items()
            if names
        ]
        trained = [
            letter for letter, run in zip(LETTERS, self.runs) if run.backward and run.backward.parameters
        ]
        return lines + ([say.text("diff_training.only", run=trained[0])] if len(trained) == 1 else [])

    def _failures(self) -> list[Text]:
        lines = []
        for letter, other_letter, side in zip(LETTERS, LETTERS[::-1], self.alignment.sides):
            if failure := side.run.error:
                place, expression = located(side.run, failure.call, failure.span)
                message = shortened(" ".join(f"{failure.type}: {failure.message}".split()), 200)
                where = Code(f"{place} {expression}".strip())
                key = "diff_verdict.raised_at" if place else "diff_verdict.raised"
                lines.append(self.say.text(key, run=letter, message=Code(message), place=where))
                other = self.alignment.other(side)
                if later := len(other.own) - self.alignment.reached[other]:
                    lines.append(self.say.text("diff_verdict.not_reached", run=other_letter, count=later))
        return lines

    def _interface(self) -> list[Text]:
        """What differs apart from any step."""
        comparison, say = self.comparison, self.say
        lines = []
        if rewired := [port.name for port in comparison.outputs if port.rewired]:
            lines.append(say.text("diff_verdict.returns", names=say.some(rewired, _MAX_NAMES)))
        if moved := comparison.interface.reordered:
            lines.append(say.text("diff_verdict.reordered", names=say.some(moved, _MAX_NAMES)))
        for letter, only_in in zip(LETTERS, ("before", "after")):
            lone = [
                port.name for port in comparison.outputs if not (port.after if letter == "A" else port.before)
            ]
            lone += [value.name for value in comparison.interface.plain if value.only_in == only_in]
            if lone and not any(run.error for run in self.runs):
                lines.append(
                    say.text("diff_verdict.only_returns", run=letter, names=say.some(lone, _MAX_NAMES))
                )
        if not (comparison.steps or comparison.shapes):
            for letter, names in zip(LETTERS, comparison.lone_parameters):
                if names:
                    lines.append(
                        say.text("diff_verdict.parameters", run=letter, names=say.some(names, _MAX_NAMES))
                    )
        return lines

    def setting_values(self, setting: ChangedValue) -> tuple[str, str]:
        before, after = map(_argument_text, self.runs, (setting.before, setting.after))
        if before == after:  # they differ beyond the digits or items shown
            before, after = (shortened(repr(value), 200) for value in (setting.before, setting.after))
        return (
            MISSING if setting.only_in == "after" else before,
            MISSING if setting.only_in == "before" else after,
        )

    def taken(self, outcome: BranchOutcome) -> Text:
        return self.say.text(
            {True: "diff.taken", False: "diff.not_taken", None: "diff.both_ways"}[outcome.taken]
        )

    def outcome(self, run: Run, outcome: BranchOutcome) -> Text:
        words = self.taken(outcome)
        reasons = [Code(f"{name} = {_argument_text(run, value)}") for name, value in outcome.reasons[:3]]
        if not reasons:
            return words
        return self.say.text("diff.aside", text=words, aside=self.say.joined(reasons, "list.comma"))

    def _detail(self, change: StepChange, detail: ChangedValue) -> Text:
        if change.kind != "arguments":
            before, after = (Code(shortened(name, 70)) for name in (detail.before, detail.after))
            key = f"{change.kind}_again" if before == after and change.kind == "operands" else change.kind
            return self.say.text(f"diff_step.{key}", name=detail.name, before=before, after=after)
        before, after = map(Code, self.setting_values(detail))
        name: object = Code(detail.name)
        if detail.name.isdecimal():
            name = self.say.text("diff_step.position", number=int(detail.name) + 1)
        elif detail.name == "index":
            name = self.say.text("diff_step.index")
        return self.say.text("diff_step.arguments", name=name, before=before, after=after)

    def step_change(self, change: StepChange) -> Text:
        say = self.say
        if change.runs:
            key = "diff_step.extra_rounds" if change.steps > 1 else "diff_step.extra_runs"
            letter = LETTERS[change.kind == "added"]
            return say.text(key, run=letter, count=change.count, runs=change.runs, steps=change.steps)
        if change.kind == "raised":
            words = say.text("diff_step.raised", run=LETTERS[change.details[0].after])
        elif change.details:
            words = say.joined([self._detail(change, detail) for detail in change.details], "diff.semicolon")
        else:
            words = say.text(f"diff.{change.kind}")
        return say.text("diff.times", text=words, count=change.count)

    def step(self, site: StepSite) -> Text:
        """Its expression, and the class that it calls where the expression does not say."""
        expression = expression_of(site)
        if not site.name[:1].isupper() or site.name in site.expression:
            return self.say.of(expression)
        return self.say.text("diff.aside", text=expression, aside=Code(site.name))

    def shape_change(self, change: ShapeChange) -> Text:
        before, after, axis = change.before, change.after, change.axis
        if axis is None:
            is_rank = len(before.shape) != len(after.shape)
            old, new = (str(form.shape) if is_rank else form.dtype for form in (before, after))
            return self.say.text("change.sizes", old=Code(old), new=Code(new))
        names = [axis_name(run, form.tensor, axis) for run, form in zip(self.runs, (before, after))]
        sizes = before.shape[axis], after.shape[axis]
        if names[0] != names[1]:
            sides = [Code(f"{name} = {size}" if name else str(size)) for name, size in zip(names, sizes)]
            return self.say.text("change.sizes", old=sides[0], new=sides[1])
        label = Code(names[0]) if names[0] else self.say.text("axis.unnamed", position=axis)
        return self.say.text("diff.size", axis=label, before=sizes[0], after=sizes[1])

    def _how_far(self, agreement: Agreement) -> Text:
        if agreement.example is None:
            return self.say.text("diff_values.by_statistics")
        index, before, after = agreement.example
        return self.say.text(
            f"diff_values.example_{agreement.extent}",
            index=Code(str(list(index))),
            before=Code(_number(before)),
            after=Code(_number(after)),
        )

    def ports(self, kind: str, ports: list[ModelPort]) -> Text:
        """One sentence for each way in which some of them compare."""
        groups: dict[str, list[ModelPort]] = {}
        for port in ports:
            if port.values and port.values.verdict != "unknown":
                key = f"{port.values.verdict}_{port.values.extent}"
            else:
                key = "unknown" if port.values else "other_shape" if port.before and port.after else "lone"
            groups.setdefault(key, []).append(port)
        sentences = []
        for key, group in groups.items():
            largest = max(port.values.largest if port.values else 0.0 for port in group)
            state = self.say.text(f"diff_values.{key}", largest=f"{largest:.2g}")
            names = self.say.some([port.name for port in group], _MAX_NAMES)
            subject = kind if len(groups) == 1 else f"some_{kind}"
            sentences.append(
                self.say.text(f"diff_values.{subject}", names=names, state=state, count=len(group))
            )
        return self.say.sentences(*sentences)

    def _tally(self, kind: str, tally: Tally) -> Text | None:
        say = self.say
        counts = {name: getattr(tally, name) for name in ("whole", "sample", "unrecorded", "other_shape")}
        extents = [say.text(f"diff_values.n_{name}", count=count) for name, count in counts.items() if count]
        if not extents:
            return None
        if tally.different:
            result = say.text("diff_values.some_differ", count=tally.different)
        else:
            result = say.text(f"diff_values.{'all_close' if tally.close else 'all_identical'}")
        counted = say.text(f"diff_values.{kind}", extents=say.joined(extents, "list.comma"))
        return self.say.sentences(counted, result if tally.compared else None)

    def _first_difference(self) -> Text | None:
        first, say = self.comparison.values.first, self.say
        if first is None:
            return None
        where = say.text("diff_values.first", step=self.step(first.after), call=Code(call_label(first.after)))
        cause = say.text(f"diff_cause.{first.cause}", name=Code(first.name))
        return self.say.sentences(where, self._how_far(first.values), cause)

    def _nans(self) -> list[Text]:
        return [
            self.say.text("diff_values.nan", run=letter)
            for letter, run in zip(LETTERS, self.runs)
            if any(has_nan(run.tensors[tensor]) for tensor in run.outputs)
        ]

    def values(self) -> list[Text]:
        comparison, say = self.comparison, self.say
        inputs, outputs = self.ports("inputs", comparison.inputs), self.ports("outputs", comparison.outputs)
        if comparison.little_aligned:
            return list(filter(None, [inputs, outputs]))
        if without := self._without_values():
            return [say.text("diff_values.none", runs=without, count=len(without))]
        values = comparison.values
        first_weight = say.text("diff_values.first_weight", name=Code(values.first_weight or ""))
        lines = [
            inputs,
            self.say.sentences(
                self._tally("weights", values.weights), first_weight if values.first_weight else None
            ),
            self._tally("results", values.results),
            self._first_difference(),
            outputs,
            *self._nans(),
        ]
        return list(filter(None, lines))


def call_label(site: StepSite) -> str:
    return f"{site.call} ({site.path})" if site.path else site.call
