"""What happens to the gradient, in words, for steps, diagrams and findings alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from math import prod

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.cells.numerals import numeral
from shapetrace.analysis.findings import as_modules
from shapetrace.analysis.page.variants import paths_in_brief
from shapetrace.analysis.phrases import Code
from shapetrace.analysis.training.flow import Event, GradientFlow
from shapetrace.analysis.training.parameters import by_path
from shapetrace.ops.recorded import family_of
from shapetrace.records.gradients import Stop
from shapetrace.records.schema import Call, Op, Run
from shapetrace.report.views.labels import shortened
from shapetrace.report.views.places import place_and_expression
from shapetrace.report.wording import Text, Wording

_MAX_NAMES = 6
_MAX_EVENTS, _MAX_SEEN = 3, 32  # of one step
_SHORT = 48  # characters, of all names together


def norm_text(norm: float | None) -> str:
    return "–" if norm is None else numeral(norm)


def brief_names(run: Run, paths: list[str]) -> list[str]:
    """Parameters in few words: a module for all of its own, and a range for repeats."""
    modules = as_modules(run, paths) if len(paths) > 1 else paths
    return modules if len("".join(modules)) <= _SHORT else paths_in_brief(modules)


class GradientWords:
    """The sentences about one run's backward pass, in one language."""

    def __init__(self, flow: GradientFlow, say: Wording) -> None:
        self.flow, self.run, self.say = flow, flow.run, say

    def names(self, paths: list[str]) -> Text:
        """For a sentence, in which long paths go by their ends: `….key.bias ×12`."""
        names = brief_names(self.run, paths)
        ends = Counter(".".join(path.split(".")[-2:]) for path in paths)
        if len("".join(names)) > 2 * _SHORT and len(ends) < len(names):
            names = [f"….{end} ×{count}" for end, count in ends.items()]
        return self.say.some(names, _MAX_NAMES)

    def site(self, op: int) -> Text:
        """The expression and its place, in the model's own code."""
        place, expression = place_and_expression(self.run, self.flow.site_of(op), stock=False)
        code = Code(shortened(expression, 80))
        return (
            self.say.text("training.site", expression=code, place=Code(place)) if place else self.say.of(code)
        )

    def stop(self, stop: Stop) -> Text:
        return self.say.text("training.stop", site=self.site(stop.op), reason=self.reason(stop.reason))

    def reason(self, kind: str) -> Text:
        return self.say.text(f"gradient_reason.{kind}")

    def why_none(self, tensor: int) -> Text:
        key, stop = self.flow.why_none(tensor)
        return self.say.text(f"no_gradient.{key}", stop=self.stop(stop) if stop else "")

    @cached_property
    def _vanishing(self) -> dict[int | None, list[str]]:
        paths = defaultdict(list)
        for path, parameter in by_path(self.run).items():
            paths[parameter.vanishes_at].append(path)
        return paths

    def why_zero(self, op: int) -> Text:
        """Where the op's result cannot depend on its input at all, a sentence that says so."""
        record = self.run.ops[op]
        family = family_of(self.run, record)
        return self.say.text(f"training.lone_{family}") if _is_over_one(self.run, record, family) else Text()

    def events_in(self, step: Op | Call) -> list[Text]:
        """What happens to the gradient in a step, once for each expression."""
        events = {(self.site(each.op), each.kind): each for each in self.flow.events_in(step)[:_MAX_SEEN]}
        return [self._event(event, step) for event in list(events.values())[:_MAX_EVENTS]]

    def _event(self, event: Event, step: Op | Call) -> Text:
        say, site = self.say, self.flow.site_of(event.op)
        is_whole_step = isinstance(site, Call) and len(ops_in(site)) >= len(ops_in(step))
        is_inside = isinstance(step, Call) and step.kind == "code" and not is_whole_step
        where = (
            say.text("training.inside", site=self.site(event.op)) if is_inside else say.text("training.here")
        )
        if event.kind in ("nan", "inf"):
            return say.text(f"training.{event.kind}_made", where=where)
        if event.kind == "vanishes":
            paths = self._vanishing[event.op]
            text = say.text("training.vanishes", where=where, names=self.names(paths), count=len(paths))
            return say.sentences(text, self.why_zero(event.op))
        key = "training.indices_stop" if event.kind == "indices" else "training.stops"
        return say.text(key, where=where, reason=self.reason(event.kind))

    def box_notes(self, events: Iterable[Event], weights: Iterable[int]) -> list[str]:
        """For a diagram's box: what happens in it, and which of its weights are not trained."""
        counts = Counter[str]()
        for op, kind in events:
            counts[kind] += len(self._vanishing[op]) if kind == "vanishes" else 0
        notes = [self.say(f"gradient_mark.{kind}", count=count) for kind, count in counts.items()]
        frozen = [each.status == "frozen" for each in map(self.flow.parameter_of, weights) if each]
        return notes + [self.say(f"gradient_mark.{'' if all(frozen) else 'some_'}frozen")] * any(frozen)


def _is_over_one(run: Run, op: Op, family: str) -> bool:
    """Whether it is a softmax, or a norm that subtracts the mean, over a single element."""
    if not (
        op.action
        and op.action.along
        and op.action.along[0]
        and (family == "softmax" or "layer_norm" in op.name)
    ):
        return False
    return prod(run.tensors[op.inputs[0]].shape[axis] for axis in op.action.along[0]) == 1
