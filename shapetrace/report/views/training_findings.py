"""What is wrong with training, and where the gradient stops, each with the step that shows it."""

from collections import defaultdict
from functools import cached_property

from shapetrace.analysis.calls import first_op_of
from shapetrace.analysis.outline import module_path
from shapetrace.analysis.page.variants import paths_in_brief
from shapetrace.analysis.phrases import Code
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
    def _first_readers(self) -> dict[int | None, int]:
        return {id: op.id for op in reversed(self._analysed.run.ops) for id in op.inputs}

    def _culprit(self, parameter: ParameterGradient) -> int | None:
        """The op at which its gradient vanishes or stops."""
        if parameter.status == "unreached" and parameter.tensor is not None:
            stop = self._flow.stop_ahead_of(parameter.tensor)
            return stop.op if stop else None
        return parameter.vanishes_at

    def address_for(self, parameter: ParameterGradient) -> str | None:
        """The first step that reads it, and so shows its gradient or says why there is none."""
        return self._address(self._first_readers.get(parameter.tensor))

    def _why_unreached(self, parameter: ParameterGradient, count: int) -> Text:
        if parameter.tensor is None:
            return self._say.text("training_finding.unused", count=count)
        if stop := self._flow.stop_ahead_of(parameter.tensor):
            return self._say.text("training_finding.stopped", stop=self._words.stop(stop))
        is_useful = parameter.tensor in self._analysed.flow.useful
        return self._say.text(f"training_finding.{'other_output' if is_useful else 'dropped'}", count=count)

    def _cause(self, parameter: ParameterGradient) -> Text:
        """Equal for parameters that one expression stops or cancels, in whichever layer."""
        if parameter.status == "unreached":
            return self._why_unreached(parameter, 0)
        return Text() if parameter.vanishes_at is None else self._words.site(parameter.vanishes_at)

    def _where_zero(self, ops: list[int]) -> Text:
        """`ops` are runs of one expression. Their modules are named if that is brief."""
        run, words = self._analysed.run, self._words
        first, *others = paths_in_brief([run.calls[run.ops[op].call].path for op in ops])
        key = "training_finding.vanishes_in" if first and not others else "training_finding.vanishes"
        return self._say.sentences(
            self._say.text(key, site=words.site(ops[0]), modules=Code(first)), words.why_zero(ops[0])
        )

    def _finding(self, fate: str, paths: list[str]) -> Finding:
        words, first = self._words, self.parameters[paths[0]]
        texts = [self._say.text(f"training_finding.{fate}", names=words.names(paths), count=len(paths))]
        if fate == "unreached":
            texts.append(self._why_unreached(first, len(paths)))
        elif ops := [op for path in paths if (op := self.parameters[path].vanishes_at) is not None]:
            texts.append(self._where_zero(ops))
        culprit = self._culprit(first)
        return self._at(
            self._first_readers.get(first.tensor) if culprit is None else culprit, self._say.sentences(*texts)
        )

    @cached_property
    def not_finite(self) -> Finding | None:
        say, backward = self._say, self._flow.backward
        if (origin := backward.non_finite) is None:
            return None
        where = say.text("training.in_loss")
        if origin.op is not None:
            where = say.text("training.at", site=self._words.site(origin.op))
        overflow = say.text("training.overflow") if backward.scale else Text()
        text = self._say.sentences(say.text(f"training.{origin.kind}_made", where=where), overflow)
        return self._at(origin.op, text)

    @cached_property
    def all(self) -> list[Finding]:
        """The gravest first. Parameters with one fate and one cause are told together."""
        alike = defaultdict(list)
        for path, parameter in self.parameters.items():
            if (fate := fate_of(parameter)) in _GRAVEST_FIRST:
                alike[fate, self._cause(parameter)].append(path)
        groups = sorted(alike.items(), key=lambda group: (_GRAVEST_FIRST.index(group[0][0]), -len(group[1])))
        found = [self._finding(fate, paths) for (fate, _), paths in groups[:_MAX_LISTED]]
        if left_out := sum(len(paths) for _, paths in groups[_MAX_LISTED:]):
            found.append(Finding(self._say.text("training_finding.more", count=left_out)))
        return [*filter(None, [self.not_finite]), *found]

    @cached_property
    def stops(self) -> list[Finding]:
        """Once for each expression, with how often it ran."""
        say, words, alike = self._say, self._words, defaultdict(list)
        for op, kind in (
            event for root in self._analysed.outline.roots for event in self._flow.events_in(root)
        ):
            if kind not in ("vanishes", "nan", "inf"):
                alike[say.text("training.stop", site=words.site(op), reason=words.reason(kind))].append(op)
        found = []
        for text, ops in list(alike.items())[:_MAX_LISTED]:
            times = len({first_op_of(self._flow.site_of(op)) for op in ops})
            found.append(self._at(ops[0], say.text("diff.times", text=text, count=times)))
        return found + [Finding(more) for more in say.more(len(alike) - len(found))]
