"""What is wrong with training, and where the gradient stops, each with the step that shows it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property

from shapetrace.analysis.outline import module_path
from shapetrace.analysis.page.variants import paths_in_brief
from shapetrace.analysis.phrases import Code
from shapetrace.analysis.training.flow import Event
from shapetrace.analysis.training.parameters import by_path, fate_of
from shapetrace.records.gradients import ParameterGradient
from shapetrace.report.views.addresses import address_of
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.findings import Finding
from shapetrace.report.views.gradient_words import GradientWords
from shapetrace.report.wording import Text

_MAX_LISTED = 8
_GRAVEST_FIRST = ("zero", "unreached", "this_step", "these_weights")


class TrainingFindings:
    """The findings about one backward pass, for the overview and the terminal."""

    def __init__(self, analysed: AnalysedRun, words: GradientWords) -> None:
        self._analysed, self._words, self._flow, self._say = analysed, words, words.flow, words.say
        focus = f"{module_path(analysed.focus)}." if analysed.focus else ""
        self.parameters = {
            path: each for path, each in by_path(analysed.run).items() if path.startswith(focus)
        }
        """By path, those that the report is about."""

    def _address(self, op: int | None) -> str | None:
        """The step with its gradients showing."""
        address = None if op is None else address_of(self._analysed, self._analysed.run.ops[op])
        if address and self._flow.backward.missing is None:
            return f"{address}{'&' if '?' in address else '?'}show=gradients"
        return address

    def _at(self, op: int | None, text: Text) -> Finding:
        shown = None if op is None else self._analysed.outline.shown_at(self._analysed.run.ops[op])
        return Finding(text, shown[0].id if shown else None, self._address(op))

    @cached_property
    def _first_readers(self) -> dict[int, int]:
        return {id: op.id for op in reversed(self._analysed.run.ops) for id in op.inputs}

    def _culprit(self, parameter: ParameterGradient) -> int | None:
        """The op at which its gradient vanishes or stops."""
        if parameter.status == "unreached" and parameter.tensor is not None:
            stop = self._flow.stop_ahead_of(parameter.tensor)
            return stop.op if stop else None
        return parameter.vanishes_at

    def address_for(self, parameter: ParameterGradient) -> str | None:
        """The first step that reads it, and so shows its gradient or says why there is none."""
        return None if parameter.tensor is None else self._address(self._first_readers.get(parameter.tensor))

    def _site(self, op: int | None) -> Hashable:
        """Equal for the runs of one expression, in whichever layer."""
        return None if op is None else self._words.site(op)

    def _why_unreached(self, parameter: ParameterGradient, count: int) -> Text:
        if parameter.tensor is None:
            return self._say.text("training_finding.unused", count=count)
        if stop := self._flow.stop_ahead_of(parameter.tensor):
            return self._say.text("training_finding.stopped", stop=self._words.stop(stop))
        is_useful = parameter.tensor in self._analysed.flow.useful
        return self._say.text(f"training_finding.{'other_output' if is_useful else 'dropped'}", count=count)

    def _finding(self, fate: str, paths: list[str]) -> Finding:
        say, words, first = self._say, self._words, self.parameters[paths[0]]
        op = self._culprit(first)
        texts = [say.text(f"training_finding.{fate}", names=words.names(paths), count=len(paths))]
        if fate == "unreached":
            texts.append(self._why_unreached(first, len(paths)))
        elif op is not None:
            run, ops = self._analysed.run, {self.parameters[path].vanishes_at or op for path in paths}
            modules = paths_in_brief([run.calls[run.ops[each].call].path for each in sorted(ops)])
            key = (
                "training_finding.vanishes_in"
                if len(modules) == 1 and modules[0]
                else "training_finding.vanishes"
            )
            texts += [
                say.text(key, site=words.site(op), modules=Code(modules[0])),
                words.why_zero(op),
            ]
        shown = self._first_readers.get(first.tensor) if op is None and first.tensor is not None else op
        return self._at(shown, words.sentences(*texts))

    @cached_property
    def not_finite(self) -> Finding | None:
        if (origin := self._flow.backward.non_finite) is None:
            return None
        say = self._say
        where = (
            say.text("training.in_loss")
            if origin.op is None
            else say.text("training.at", site=self._words.site(origin.op))
        )
        overflow = say.text("training.overflow") if self._flow.backward.scale else Text()
        return self._at(
            origin.op, self._words.sentences(say.text(f"training.{origin.kind}_made", where=where), overflow)
        )

    @cached_property
    def all(self) -> list[Finding]:
        """The gravest first. Parameters with one fate and one cause are told together."""
        alike = defaultdict(list)
        for path, parameter in self.parameters.items():
            if (fate := fate_of(parameter)) in _GRAVEST_FIRST:
                cause = (
                    self._why_unreached(parameter, 0)
                    if fate == "unreached"
                    else self._site(self._culprit(parameter))
                )
                alike[fate, cause].append(path)
        groups = sorted(alike.items(), key=lambda group: (_GRAVEST_FIRST.index(group[0][0]), -len(group[1])))
        found = [self._finding(fate, paths) for (fate, _), paths in groups[:_MAX_LISTED]]
        if left_out := sum(len(paths) for _, paths in groups[_MAX_LISTED:]):
            found.append(Finding(self._say.text("training_finding.more", count=left_out)))
        return [*filter(None, [self.not_finite]), *found]

    @cached_property
    def stops(self) -> list[Finding]:
        """Once for each expression."""
        return list(self._stops())

    def _stops(self) -> Iterator[Finding]:
        say, alike = self._say, defaultdict[Hashable, list[Event]](list)
        for root in self._analysed.outline.roots:
            for event in self._flow.events_in(root):
                if event.kind not in ("vanishes", "nan", "inf"):
                    alike[self._site(event.op), event.kind].append(event)
        for events in list(alike.values())[:_MAX_LISTED]:
            op, kind = events[0]
            text = say.text("training.stop", site=self._words.site(op), reason=self._words.reason(kind))
            yield self._at(
                op,
                say.text(
                    "diff.times", text=text, count=len({id(self._flow.site_of(each.op)) for each in events})
                ),
            )
        if len(alike) > _MAX_LISTED:
            yield Finding(say.text("page.more", count=len(alike) - _MAX_LISTED))
