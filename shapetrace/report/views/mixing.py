"""What depends on what, in words: for the overview, the terminal, the figure, the findings and each page."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property

from msgspec import Struct

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.local_names import size_text
from shapetrace.analysis.locations import location_of
from shapetrace.analysis.mixing.calls import is_mask_argument, verdicts_in
from shapetrace.analysis.mixing.maps import Map, call_maps, model_maps
from shapetrace.analysis.mixing.verdicts import SharedAxis, verdicts_of, weakest
from shapetrace.analysis.outline import slug
from shapetrace.analysis.phrases import Code
from shapetrace.ops import Trait, traits_of
from shapetrace.ops.scrambles import find_scrambles
from shapetrace.records.schema import Call, Run, Scramble
from shapetrace.report.views.addresses import page_and_address
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.findings import Finding
from shapetrace.report.views.labels import shortened
from shapetrace.report.views.maps import MapView, map_view
from shapetrace.report.views.places import place_and_expression
from shapetrace.report.wording import Text

_MAX_LINES, _MAX_MAPS, _MAX_PAGE_MAPS = 12, 4, 2
_MAX_EXPRESSION = 72


class VerdictLine(Struct):
    """One verdict as a sentence, with how it is known and where the report shows the meeting."""

    verdict: str
    text: Text
    evidence: Text
    op: int | None = None
    page: str | None = None  # these two need the pages, and so are left out for the terminal
    address: str | None = None


class MixingView(Struct):
    """The verdicts and maps of the model or of one call."""

    lines: list[VerdictLine] = []
    maps: list[MapView] = []
    legend: Text = Text()  # of the maps
    advice: Text = Text()


def _grouped(verdicts: Iterable[SharedAxis], key: Callable[[SharedAxis], Hashable]) -> list[list[SharedAxis]]:
    groups = defaultdict(list)
    for each in verdicts:
        groups[key(each)].append(each)
    return list(groups.values())


def _axis_key(shared: SharedAxis) -> Hashable:
    return shared.name or (shared.input, shared.axis)


def _foremost(group: list[SharedAxis]) -> SharedAxis:
    """The verdict that is true of them all, with the earliest meeting."""
    return weakest(sorted(group, key=lambda each: each.op or 0))


def _alike(verdicts: Iterable[SharedAxis]) -> list[list[SharedAxis]]:
    """The inputs' axes of one name and verdict, which share a sentence. A later call's may lack the name."""
    keys: dict[Hashable, Hashable] = {}

    def key(each: SharedAxis) -> Hashable:
        first = keys.setdefault((each.input, each.axis, each.verdict), _axis_key(each))
        return each.name or first, each.verdict

    return _grouped(verdicts, key)[:_MAX_LINES]


def _capitalised(text: Text) -> Text:
    first, *rest = text.pieces
    return Text((first[:1].upper() + first[1:] if isinstance(first, str) else first, *rest))


class MixingViews:
    """Words a run's verdicts. A report makes one."""

    def __init__(self, analysed: AnalysedRun) -> None:
        self._analysed, self._run, self._say = analysed, analysed.run, analysed.say
        self.structure = analysed.structure
        self._pages: dict[str, MixingView] = {}

    @cached_property
    def _top(self) -> Call | None:
        """The call that the overview is about, if it is not the whole run."""
        return self._analysed.outline.roots[0] if self._analysed.focus else None

    @cached_property
    def _all(self) -> list[SharedAxis]:
        """A tensor that several parameters got, as with `labels=input_ids`, counts under the first."""
        found = verdicts_in(self.structure, self._top) if self._top else verdicts_of(self.structure)
        return [group[0] for group in _grouped(found, lambda each: (each.tensor, each.axis))]

    @cached_property
    def _verdicts(self) -> list[SharedAxis]:
        return [each for each in self._all if self._is_news(each)]

    @property
    def by_axis(self) -> list[SharedAxis]:
        """For an index: one verdict for each axis of the model, which holds for all inputs that have it."""
        return [weakest(group) for group in _grouped(self._verdicts, _axis_key)]

    def _is_news(self, shared: SharedAxis) -> bool:
        is_leak = shared.is_batch and shared.verdict == "mixed"
        is_aside = shared.tensor != self._all[0].tensor and is_mask_argument(
            self._run, shared.input, shared.tensor
        )
        return shared.reaches and (is_leak or not is_aside)

    def _noun(self, shared: SharedAxis) -> str | None:
        key = f"positions.{self.structure.glossary.kind(shared.tensor, shared.axis)}"
        return self._say(key) if self._say.has(key) else None

    def _subject(self, scope: Run, groups: list[list[SharedAxis]], among: list[SharedAxis]) -> Text:
        """Each group is one axis. Its inputs are named only where the sentence is not about them all."""
        say, axes = self._say, []
        for group in groups:
            name, place = size_text(scope, group[0].tensor, group[0].axis), group[0].axis
            axis = say.of(Code(shortened(name, 40)) if name else say("values.axis", axis=place))
            inputs = list(dict.fromkeys(each.input for each in group))
            is_about_some = len(inputs) < len({each.input for each in among})
            axes.append(
                say.text("mixing.of_inputs", axis=axis, inputs=say.some(inputs, 3)) if is_about_some else axis
            )
        nouns = list(dict.fromkeys(self._noun(group[0]) for group in groups))
        nouns = [say("positions.any")] if None in nouns else nouns
        return _capitalised(
            say.text("mixing.subject", axes=say.joined(axes, "list.comma"), nouns=_capitalised(say.of(nouns)))
        )

    def _place(self, op: int, is_on_page: bool) -> Text:
        place, expression = place_and_expression(self._run, self._run.ops[op], stock=is_on_page)
        code = Code(shortened(expression, _MAX_EXPRESSION))
        if is_on_page or not place:
            return Text((code,))
        return self._say.text("mixing.place", expression=code, place=Code(place))

    def _is_batch_norm(self, shared: SharedAxis) -> bool:
        op = None if shared.op is None else self._run.ops[shared.op]
        return bool(
            op and self._run.training and shared.is_batch and Trait.KEEPS_STATISTICS in traits_of(op.name)
        )

    def _sentence(self, subject: Text, shared: SharedAxis, is_on_page: bool) -> Text:
        say, meeting = self._say, shared.experiment.meeting if shared.experiment else None
        if shared.verdict == "separate" or shared.op is None:
            return say.text(f"mixing.{shared.verdict}_nowhere", subject=subject)
        key = f"{shared.verdict}_batch_norm" if self._is_batch_norm(shared) else shared.verdict
        key = "mixed_somewhere" if key == "mixed" and not meeting else key
        key = "moved" if meeting and meeting.kind == "moves" and key == "mixed" else key
        parts = [say.text(f"mixing.{key}", subject=subject, place=self._place(shared.op, is_on_page))]
        for kind, op in (("escape", meeting.escape), ("mask", meeting.mask)) if meeting else ():
            if op is not None and op != shared.op and shared.verdict == "mixed":
                parts.append(say.text(f"mixing.{kind}", place=self._place(op, is_on_page)))
        return say.sentences(*parts)

    def _evidence(self, shared: SharedAxis) -> Text:
        experiment = shared.experiment
        if experiment is None:
            return self._say.text("evidence.structure" if shared.proven else "evidence.untried")
        if shared.verdict == "unknown":
            return self._say.text(f"evidence.{experiment.gave_up or 'untried'}")
        is_rounded = not shared.proven and any(trial.rounding for trial in experiment.trials)
        key = "rounding" if is_rounded else shared.verdict
        return self._say.text(f"evidence.{key}", count=len(experiment.trials))

    def _line(self, subject: Text, group: list[SharedAxis], is_on_page: bool) -> VerdictLine:
        shared = _foremost(group)
        line = VerdictLine(
            shared.verdict, self._sentence(subject, shared, is_on_page), self._evidence(shared)
        )
        if shared.verdict == "separate" and any(each.meets_elsewhere for each in group):
            line.text = self._say.text("mixing.separate_in_some", subject=subject)
        if is_on_page and shared.verdict == "unknown":
            line.evidence = Text()
        if shared.op is not None and shared.verdict != "separate":
            line.op = shared.op
        return line

    def _shown_at(self, op: int | None) -> tuple[str | None, str | None]:
        return (None, None) if op is None else page_and_address(self._analysed, self._run.ops[op])

    def _completed(self, view: MixingView, scope: Run, maps: list[Map], name: str) -> MixingView:
        for line in view.lines:
            line.page, line.address = self._shown_at(line.op)
        view.maps = [map_view(scope, self._say, each, f"{name}.map-{n}") for n, each in enumerate(maps, 1)]
        if view.maps:
            is_measured = any(each.is_measured for each in view.maps)
            view.legend = self._say.text("map.measured" if is_measured else "map.bound")
        return view

    @cached_property
    def lines(self) -> list[VerdictLine]:
        """The model's verdicts, for the overview and the terminal."""
        verdicts = self._verdicts
        return [
            self._line(self._subject(self._run, [each], verdicts), each, False) for each in _alike(verdicts)
        ]

    @cached_property
    def overview(self) -> MixingView:
        view, top = MixingView(self.lines), self._top
        maps = call_maps(self.structure, top, self._all) if top else model_maps(self.structure, self._all)
        self._completed(view, self._run, maps[:_MAX_MAPS], "overview")
        if not top and any(each.verdict == "unknown" and not each.experiment for each in self._verdicts):
            view.advice = self._say.text("mixing.how_to_try")
        return view

    def of(self, variant_id: str) -> MixingView:
        """For a page: of its variant's first call. All that never meet share a sentence."""
        if variant_id not in self._pages:
            self._pages[variant_id] = self._of_page(variant_id)
        return self._pages[variant_id]

    def _of_page(self, variant_id: str) -> MixingView:
        outline = self._analysed.outline
        call = outline.first_calls[variant_id]
        variant = outline.own_variant(call)
        scope = self._analysed.of(variant).run if variant else self._run
        is_model = call.parent is None and len(self._analysed.tree.roots) == 1
        found = self._verdicts if is_model and not self._top else verdicts_in(self.structure, call)
        verdicts = [each for each in found if each.reaches]
        view, apart = MixingView(), []
        for group in _grouped(verdicts, _axis_key)[:_MAX_LINES]:
            if all(each.verdict == "separate" and each.proven for each in group):
                apart.append(group)
            else:
                view.lines.append(self._line(self._subject(scope, [group], verdicts), group, True))
        if apart:
            together = [each for group in apart for each in group]
            view.lines.insert(0, self._line(self._subject(scope, apart, verdicts), together, True))
        if variant and len(variant.calls) > 1 and view.lines:
            view.advice = self._say.text("mixing.first_call", count=len(variant.calls))
        maps = call_maps(self.structure, call, verdicts) if not is_model else []
        return self._completed(view, scope, maps[:_MAX_PAGE_MAPS], slug(variant_id))

    @cached_property
    def scrambles(self) -> list[Finding]:
        """Once for each place in the source. A trace stored without them has its names checked now."""
        run, inside = self._run, [ops_in(root) for root in self._analysed.outline.roots]
        places: dict[Hashable, Scramble] = {}
        for each in find_scrambles(run) if run.scrambles is None else run.scrambles:
            if any(each.op in ops for ops in inside):
                place = location_of(run, run.ops[each.op].call, run.ops[each.op].span)
                places.setdefault((place.file, place.span), each)
        return [self._scramble(each) for each in list(places.values())[:_MAX_LINES]]

    def _scramble(self, scramble: Scramble) -> Finding:
        op, order, say = self._run.ops[scramble.op], scramble.order, self._say
        before, after = (self._run.tensors[ids[0]].shape for ids in (op.inputs, op.outputs))
        sizes = [self._run.abbreviations.get(size, size) for size in scramble.sizes]
        meant = f".permute({', '.join(map(str, order))})"
        if not scramble.permutes_first:
            meant = f".reshape({', '.join(size for _, size in sorted(zip(order, sizes)))}){meant}"
        elif tuple(before[axis] for axis in order) != after:
            meant += f".reshape({', '.join(sizes)})"
        names = [Code(self._run.abbreviations.get(name, name)) for name in scramble.names]
        parts = [say.text("mixing.scramble", place=self._place(op.id, False), axes=names, count=len(names))]
        parts += [say.text("mixing.meant", code=Code(meant))] * bool(order)
        return Finding(say.sentences(*parts), *self._shown_at(op.id))

    @cached_property
    def findings(self) -> list[Finding]:
        """Samples that are proven to affect each other, unless through batch norm, and scrambled axes."""
        leaks = [each for each in self._verdicts if each.is_batch and each.verdict == "mixed"]
        found = []
        for group in _alike(each for each in leaks if not self._is_batch_norm(each)):
            line = self._line(self._subject(self._run, [group], leaks), group, False)
            found.append(
                Finding(self._say.text("mixing.finding", verdict=line.text), *self._shown_at(line.op))
            )
        return found + self.scrambles

    def _short(self, shared: SharedAxis) -> str:
        """With its input, unless the name alone says which axis it is and the verdict holds for all such."""
        name = size_text(self._run, shared.tensor, shared.axis)
        axis = shortened(name, 16) if name else self._say("values.axis", axis=shared.axis)
        namesakes = [each for each in self._verdicts if each.name == shared.name]
        if shared.verdict == "separate" or (
            name and all(each.verdict == shared.verdict for each in namesakes)
        ):
            return axis
        return self._say("mixing.of_inputs", axis=axis, inputs=shortened(shared.input, 16))

    def figure_notes(self, ops: list[int], tensors: list[int]) -> list[str]:
        """For a box of the figure: the axes that first meet in its ops, or stay apart from its inputs on."""
        firsts = map(_foremost, _alike(self._verdicts))
        found = [each for each in firsts if each.verdict in ("causal", "mixed") and each.op in ops]
        main = [each for each in self._verdicts if each.tensor == self._verdicts[0].tensor in tensors]
        found += [each for each in main if each.verdict == "separate"]
        found = [each for each in found if each.name or (each.proven and each.op is not None)]
        return [
            self._say(f"figure_mixing.{group[0].verdict}", axes=", ".join(map(self._short, group)))
            for group in _grouped(found, lambda each: each.verdict)
        ]
