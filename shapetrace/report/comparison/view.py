"""A comparison as sections of text, tables and diagrams, which HTML and Markdown print alike."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from shapetrace.analysis.costs import Count, parameter_totals
from shapetrace.analysis.diff.comparison import Comparison
from shapetrace.analysis.diff.differences import ModelPort, StepChange, StepSite, TensorType
from shapetrace.analysis.outline import slug
from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Run
from shapetrace.report.comparison.diagrams import MarkedCall, mark_counterparts
from shapetrace.report.comparison.figures import marked_figures
from shapetrace.report.comparison.layout import side_by_side
from shapetrace.report.comparison.words import (
    LETTERS,
    MISSING,
    ComparisonWords,
    call_label,
    expression_of,
    place_of,
)
from shapetrace.report.diagrams.diagram import MARK_SIGNS, Diagram
from shapetrace.report.diagrams.svg import svg_by_name
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.call_tree import call_tree, index_diagram
from shapetrace.report.views.labels import shape_of
from shapetrace.report.views.overview import notices_of
from shapetrace.report.wording import Text, Wording, from_author

if TYPE_CHECKING:
    from shapetrace.report.comparison.training import TrainingComparison

MAX_DRAWN_CALLS = 12
MAX_ROWS = 40
_MAX_PORTS = 8

CallPair = tuple[int | None, int | None]


class Row(Struct):
    """One row of a table, marked if it shows a difference."""

    cells: list[Text]
    mark: str = ""  # "added", "removed" or "changed"

    @property
    def sign(self) -> str:
        return MARK_SIGNS.get(self.mark, "")


class SectionTable(Struct):
    """A section's table, cut to `MAX_ROWS`."""

    titles: list[str]
    rows: list[Row]
    more: Text  # about the rows left out

    @property
    def has_marks(self) -> bool:
        return any(row.mark for row in self.rows)


class CaptionedDiagrams(Struct):
    """One run's diagrams of a call, under a caption."""

    caption: Text
    diagrams: list[Diagram]


class Section(Struct):
    """A heading with its paragraphs, table and figures. The templates print a list of these."""

    key: str
    title: Text
    level: int = 2
    paragraphs: list[Text] = []
    table: SectionTable | None = None
    figures: list[CaptionedDiagrams] = []  # side by side


def mark_of(change: StepChange) -> str:
    return change.kind if change.kind in MARK_SIGNS else "changed"


class ComparisonView:
    """A comparison laid out in one language, for the HTML page, the Markdown note and the terminal."""

    def __init__(self, comparison: Comparison, lang: str = "en", title: str | None = None) -> None:
        self.comparison, self.alignment = comparison, comparison.alignment
        self.say = Wording(lang)
        self.words = ComparisonWords(comparison, self.say)
        self.runs = self.words.runs
        self.names = [run.name or (run.calls[0].name if run.calls else MISSING) for run in self.runs]
        if all(run.title for run in self.runs) and self.runs[0].title != self.runs[1].title:
            self.names = [run.title for run in self.runs]
        if self.names[0] == self.names[1] and self.runs[0].training != self.runs[1].training:
            modes = (self.say("overview.train" if run.training else "overview.eval") for run in self.runs)
            self.names = [self.say("diff.aside", text=self.names[0], aside=mode) for mode in modes]
        self.title = title or self.say("diff.title", before=self.names[0], after=self.names[1])
        self.svg = svg_by_name()

    @cached_property
    def _analysed_runs(self) -> list[AnalysedRun]:
        return [AnalysedRun(run, self.say.lang) for run in self.runs]

    @property
    def diagrams(self) -> list[Diagram]:
        return [diagram for part in self.sections for figure in part.figures for diagram in figure.diagrams]

    @cached_property
    def sections(self) -> list[Section]:
        values = self._section("values", paragraphs=self.words.values())
        if self.comparison.little_aligned:
            details = [self._call_trees()]
        else:
            details = [self._branches(), *self._calls(), self._shapes()]
        parts = [self._summary(), self._figures(), self._overview(), self._settings(), *details, values]
        parts += self._training()
        return [part for part in parts if part and (part.paragraphs or part.table or part.figures)]

    def _section(self, key: str, **contents: object) -> Section:
        return Section(key, self.say.text(f"diff_section.{key}"), **contents)  # type: ignore[arg-type]

    def _row(self, *cells: object, mark: str = "") -> Row:
        return Row([self.say.of(cell) for cell in cells], mark)

    def _table(self, titles: Iterable[str], rows: list[Row], total: int = 0) -> SectionTable | None:
        """A title is a letter or a key of the catalogue. `total` counts rows that were never made, too."""
        left_out = max(len(rows), total) - MAX_ROWS
        more = self.say.text("diff.more_rows", count=left_out) if left_out > 0 else Text()
        names = [self.say(f"diff_column.{title}") if title not in LETTERS else title for title in titles]
        return SectionTable(names, rows[:MAX_ROWS], more) if rows else None

    @cached_property
    def training(self) -> "TrainingComparison | None":
        """None if neither run had a backward pass, which spares the imports."""
        if not any(run.backward for run in self.runs):
            return None
        from shapetrace.report.comparison.training import TrainingComparison

        return TrainingComparison(self.comparison, self.say)

    def _training(self) -> list[Section]:
        if self.training is None:
            return []
        rows = [self._row(*cells, mark="changed") for cells in self.training.rows()]
        table = self._table(("parameter", *LETTERS), rows)
        sections = [self._section("training", paragraphs=self.training.lines(), table=table)]
        for number, (title, updates) in enumerate(self.training.updates(), 1):
            rows = [self._row(names, *marks) for names, marks in updates.rows]
            table = SectionTable([str(updates.corner), *updates.positions], rows, Text())
            sections.append(Section(f"updates-{number}", title, 3, [updates.claim], table))
        return sections

    def _summary(self) -> Section:
        lines, outputs = self.words.verdict(), self.comparison.outputs
        if outputs and all(port.values for port in outputs):
            lines.append(self.words.ports("outputs", outputs))
        return Section("summary", self.say.of(self.title), 1, lines)

    def _shape(self, run: Run, form: TensorType | None, with_dtype: bool) -> Code | str:
        if form is None:
            return MISSING
        return Code(f"{shape_of(run, form.tensor, brief=True)}{f' {form.dtype}' * with_dtype}")

    def shapes_of(self, before: TensorType | None, after: TensorType | None) -> list[Code | str]:
        with_dtype = bool(before and after and before.dtype != after.dtype)
        return [self._shape(run, form, with_dtype) for run, form in zip(self.runs, (before, after))]

    def _port_rows(self, key: str, ports: list[ModelPort]) -> list[Row]:
        shown = ports if len(ports) <= _MAX_PORTS else sorted(ports, key=lambda port: not port.differs)
        rows = [
            self._row(
                self.say.text(key, name=Code(port.name)),
                *self.shapes_of(port.before, port.after),
                mark="changed" * port.differs,
            )
            for port in shown[:_MAX_PORTS]
        ]
        return rows + [self._row(more, "", "") for more in self.say.more(len(ports) - _MAX_PORTS)]

    def counts(self) -> dict[str, list[Count]]:
        """What both runs cost, under the catalogue's keys."""
        costs = self.comparison.costs
        counts = {
            "ops": [Count(len(ops)) for ops in self.alignment.ops.values()],
            "matrices": [Count(cost.matrices) for cost in costs],
            "weights": [cost.weights for cost in costs],
            "biases": [cost.biases for cost in costs],
            "parameters": [Count(parameter_totals(run).total) for run in self.runs],
            "multiply_adds": [cost.multiply_adds for cost in costs],
        }
        if self.alignment.focus:
            del counts["parameters"]
        return counts

    def _count(self, count: Count) -> object:
        if not count.formula:
            return count.number
        return self.say.text("diff.formula", number=count.number, formula=Code(count.formula))

    def _overview(self) -> Section:
        say = self.say
        rows = [
            self._row(say("diff_row.run"), *map(Code, self.names)),
            *self._port_rows("diff_row.input", self.comparison.inputs),
            *self._port_rows("diff_row.output", self.comparison.outputs),
        ]
        for key, (old, new) in self.counts().items():
            mark = "changed" * (old.number != new.number)
            rows.append(self._row(say(f"diff_row.{key}"), self._count(old), self._count(new), mark=mark))
        notices = [notices_of(analysed) for analysed in self._analysed_runs]
        paragraphs = [
            say.text("diff.notices", run=letter, text=say.sentences(*texts))
            for letter, texts in (
                zip(LETTERS, notices) if notices[0] != notices[1] else [(list(LETTERS), notices[0])]
            )
            if texts
        ]
        return self._section("overview", paragraphs=paragraphs, table=self._table(("blank", *LETTERS), rows))

    def _settings(self) -> Section:
        settings = self.comparison.settings
        old, new = self._analysed_runs
        notes = {**new.annotations.axes, **old.annotations.axes}
        meanings = [old.words(notes.get(setting.name)) for setting in settings]
        rows = [
            self._row(
                Code(setting.name),
                *map(Code, self.words.setting_values(setting)),
                *[from_author(meaning)] * any(meanings),
            )
            for setting, meaning in zip(settings, meanings)
        ]
        return self._section(
            "settings", table=self._table(["setting", *LETTERS] + ["meaning"] * any(meanings), rows)
        )

    def _branches(self) -> Section:
        rows = [
            self._row(
                self.say.text("diff.times", text=expression_of(change.after.site), count=change.count),
                Code(place_of(change.after.site)),
                *map(self.words.outcome, self.runs, (change.before, change.after)),
            )
            for change in self.comparison.branches
        ]
        return self._section("branches", table=self._table(("condition", "call", *LETTERS), rows))

    def _shapes(self) -> Section:
        rows = [
            self._row(
                self.words.shape_change(change),
                self.say.text(
                    "diff.located",
                    step=Code(change.weight) if change.weight else expression_of(change.first_seen),
                    call=Code(change.first_seen.call),
                ),
                *self.shapes_of(change.before, change.after),
                change.count,
            )
            for change in self.comparison.shapes
        ]
        return self._section("shapes", table=self._table(("change", "first_seen", *LETTERS, "ops"), rows))

    def _figures(self) -> Section | None:
        focus = self.alignment.focus
        if not all(self.alignment.roots.values()):  # a module may have run in only one of the two
            return None
        runs = [AnalysedRun(run, self.say.lang, focus) for run in self.runs] if focus else self._analysed_runs
        diagrams = marked_figures(self.comparison, runs)
        figures = [
            CaptionedDiagrams(self.say.text("diff.caption", run=letter, name=Code(name)), [diagram])
            for letter, name, diagram in zip(LETTERS, self.names, diagrams)
        ]
        key = "diff.unrelated_boxes" if self.comparison.little_aligned else "diff.boxes"
        is_marked = any(box.mark for diagram in diagrams for box in diagram.boxes)
        return self._section("figures", paragraphs=[self.say.text(key)] * is_marked, figures=figures)

    def _call_trees(self) -> Section:
        figures = []
        for letter, name, analysed in zip(LETTERS, self.names, self._analysed_runs):
            diagram = index_diagram(analysed, call_tree(analysed))
            diagram.name = f"calls.{letter}"
            for box in diagram.boxes:
                box.page = None
            figures.append(
                CaptionedDiagrams(self.say.text("diff.caption", run=letter, name=Code(name)), [diagram])
            )
        return Section("trees", self.say.text("overview.calls"), figures=figures)

    def _changes_by_call(self) -> dict[CallPair, list[StepChange]]:
        """The pairs of calls that are worth drawing, outermost first."""
        comparison, around = self.comparison, self.alignment.calls_around
        found: dict[CallPair, list[StepChange]] = {}
        for branch in comparison.branches:
            found[around(branch.before.site, branch.after.site)] = []
        for shape in comparison.shapes:
            if shape.starts_here:
                found[around(*shape.sites)] = []
        for change in comparison.steps:
            found.setdefault(around(change.before, change.after), []).append(change)
        if not found and (first := comparison.values.first):
            found[around(first.before, first.after)] = []
        if not found:
            old, new = (roots[0].id if roots else None for roots in self.alignment.roots.values())
            found[old, new] = []
        return dict(sorted(found.items(), key=lambda entry: entry[0][1] or 0))

    def _lone_calls(self) -> dict[CallPair, list[StepChange]]:
        """The calls with code that only one run makes, to be drawn by themselves."""
        found: dict[CallPair, list[StepChange]] = {}
        for change in self.comparison.steps:
            if change.kind == "added" and change.after and not change.runs:
                found[None, change.after.callee_id] = []
            elif change.kind == "removed" and change.before and not change.runs:
                found[change.before.callee_id, None] = []
        found.pop((None, None), None)
        return found

    def _step_row(self, change: StepChange, marked: list[MarkedCall | None]) -> Row:
        def cell(call: MarkedCall | None, site: StepSite | None) -> object:
            if site is None:
                return ""
            number = call.number_of(site) if call and site.name else None
            step = self.words.step(site)
            return self.say.text("diff.numbered", number=number, step=step) if number else step

        cells = map(cell, marked, (change.before, change.after))
        return self._row(*cells, self.words.step_change(change), mark=mark_of(change))

    def _call_section(self, pair: CallPair, changes: list[StepChange], key: str) -> Section:
        marked = [
            None if call is None else MarkedCall(self.comparison, side, analysed, side.run.calls[call])
            for side, analysed, call in zip(self.alignment.sides, self._analysed_runs, pair)
        ]
        if all(marked):
            mark_counterparts(*filter(None, marked))
        figures, names, paths = [], [], []
        for letter, drawn in zip(LETTERS, marked):
            if drawn:
                call = drawn.page.call
                names.append(call.name)
                paths += [call.path] if call.path else []
                caption = self.say.text("diff.caption", run=letter, name=Code(call.name))
                figures.append(CaptionedDiagrams(caption, drawn.diagrams(f"{key}.{letter}")))
        for figure, sequence in zip(figures, side_by_side([figure.diagrams[0] for figure in figures])):
            figure.diagrams[0] = sequence
        in_order = sorted(changes, key=lambda c: (c.kind != "removed", (c.after or c.before).op_id))  # type: ignore[union-attr]
        rows = [self._step_row(change, marked) for change in in_order[:MAX_ROWS]]
        table = self._table((*LETTERS, "change"), rows, len(changes))
        title = self.say.joined(map(Code, dict.fromkeys(names)), "diff.against")
        where = self.say.text("diff.drawn_at", paths=[Code(path) for path in dict.fromkeys(paths)])
        return Section(key, title, 3, [where] if paths else [], table, figures)

    def _calls(self) -> list[Section]:
        if not self.comparison.anything_differs:
            return []
        by_call = [*self._changes_by_call().items(), *self._lone_calls().items()]
        key = "diff.how_to_read" if self.comparison.steps or self.comparison.shapes else "diff.no_marks"
        sections = [self._section("steps", paragraphs=[self.say.text(key)])]
        taken: set[str] = set()
        for pair, changes in by_call[:MAX_DRAWN_CALLS]:
            names = [run.calls[call].name for run, call in zip(self.runs, pair) if call is not None]
            if names:
                keys = (f"call-{slug(names[-1])}{f'-{n}' * (n > 1)}" for n in range(1, MAX_DRAWN_CALLS + 1))
                key = next(key for key in keys if key.lower() not in taken)
                taken.add(key.lower())
                sections.append(self._call_section(pair, changes, key))
        rows = [
            self._row(
                Code(call_label(site)),
                self.words.step(site),
                self.words.step_change(change),
                mark=mark_of(change),
            )
            for _, changes in by_call[MAX_DRAWN_CALLS:]
            for change in changes
            if (site := change.after or change.before)
        ]
        return [
            *sections,
            self._section("other_calls", level=3, table=self._table(("call", "step", "change"), rows)),
        ]
