"""One run with everything that has been worked out about it, shared by all the views of a report."""

import ast
import re
from collections import defaultdict
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from shapetrace.analysis import annotations
from shapetrace.analysis.annotations import PageNotes, Words
from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.costs import Cost, cost_of
from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.analysis.meaning.descriptions import MOVES, Describer
from shapetrace.analysis.meaning.groups import Group, find_groups
from shapetrace.analysis.meaning.titles import Titler
from shapetrace.analysis.outline import Outline, Variant
from shapetrace.analysis.page.branches import UntakenBranch, untaken_branches
from shapetrace.analysis.page.graph import PageGraph
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.page.steps import inputs_of
from shapetrace.gc_pause import collector_paused
from shapetrace.records.schema import Call, Run
from shapetrace.report.views.labels import shortened
from shapetrace.report.wording import Text, Wording, from_author, paragraphs

if TYPE_CHECKING:
    from shapetrace.analysis.cells.worked import WorkedElements


class AnalysedRun:
    """A run with its dataflow, pages, annotations and language. A report makes one for all its views."""

    @collector_paused()
    def __init__(self, run: Run, lang: str = "en", focus: str | None = None) -> None:
        self.run, self.focus = run, focus
        self.say = Wording(lang)
        self.flow = Dataflow(run)
        self.tree = self.flow.tree
        self.describer = Describer(self.tree)
        self.annotations = annotations.of_run(run)
        self.outline = Outline(self.tree, focus, kept=self.annotations.pages)
        self._costs: dict[tuple[range, ...], Cost] = {}
        self._pages: dict[Variant, AnalysedPage] = {}

    def of(self, variant: Variant) -> "AnalysedPage":
        if variant not in self._pages:
            self._pages[variant] = AnalysedPage(self, variant)
        return self._pages[variant]

    @cached_property
    def glossary(self) -> Glossary:
        return Glossary(self.run)

    @cached_property
    def elements(self) -> "WorkedElements":
        """For the panels and the notes. A comparison has neither, and is spared the imports."""
        from shapetrace.analysis.cells.shared_formulas import SharedFormulas
        from shapetrace.analysis.cells.worked import WorkedElements

        return WorkedElements(SharedFormulas(self.run, self.describer.bound))

    def cost_of(self, *calls: Call) -> Cost:
        """The overview and the first page mostly ask for the same, which is the whole run."""
        key = tuple([ops_in(call) for call in calls])
        if key not in self._costs:
            self._costs[key] = cost_of(self.run, [op for call in calls for op in self.tree.ops_of(call)])
        return self._costs[key]

    def words(self, words: Words | None) -> str:
        return annotations.in_language(words, self.say.lang)

    def unmatched_annotations(self) -> list[str]:
        """The entries that name nothing in this run."""
        run, notes = self.run, self.annotations
        names = {*run.sizes, *(variable.name for variable in run.variables)}
        missing = [f"axes: {name}" for name in notes.axes if name not in names]
        calls_by_name = defaultdict(list)
        for call in run.calls:
            calls_by_name[call.name].append(call)
        for name, page in notes.pages.items():
            if not (calls := calls_by_name.get(name)):
                missing.append(f"pages: {name}")
                continue
            variables = {
                "return",
                *(v for call in calls for v in (*call.arguments, *(b[1] for b in call.bindings))),
            }
            missing += [
                f"{name}: tensors: {key}"
                for key in page.tensors
                if key.partition("[")[0].partition(".")[0] not in variables
            ]
            for kind, entries in (("groups", page.groups), ("paper", page.paper)):
                missing += [
                    f"{name}: {kind}: at: {e.at}" for e in entries if not lines_matching(run, calls[0], e.at)
                ]
        return missing


def lines_matching(run: Run, call: Call, at: str) -> list[int]:
    """The lines of a call's source that an annotation's `at` means."""
    source = None if call.source is None else run.sources[call.source]
    if source is None or source.text is None:
        return []
    text, wanted = _without_spaces(source.text), "".join(at.split())
    if not at.isdecimal() and wanted not in text:
        return []
    lines = enumerate(text.split("\n"), source.first_line)
    if at.isdecimal():
        return [number for number, _ in lines if str(number) == at.lstrip("0")]
    return [number for number, line in lines if wanted in line]


@lru_cache(maxsize=16)
def _without_spaces(text: str) -> str:
    return re.sub(r"[^\S\n]", "", text)


class AnalysedPage:
    """One variant's first call with its steps, groups and annotations, for that page's view and diagrams."""

    def __init__(self, analysed: AnalysedRun, variant: Variant) -> None:
        self.analysed, self.variant, self.call = analysed, variant, variant.call
        self.wiring = PageGraph(analysed.flow, analysed.outline, variant.call)
        self.run, self.say = self.wiring.run, analysed.say
        self.function = self.wiring.steps.function
        self.notes = analysed.annotations.pages.get(variant.call.name) or PageNotes()
        self.titler = Titler(self.wiring, analysed.describer)
        self.meanings = self.titler.meanings

    @cached_property
    def groups(self) -> list[Group]:
        return find_groups(self.wiring, self.titler)

    @cached_property
    def first_shown_at(self) -> dict[int, FoldedStep]:
        """For each tensor, the step at which the close reading first prints it."""
        nodes = [node for group in self.groups for node in group.nodes]
        return {
            tensor: node
            for node in reversed(nodes)
            for tensor in (*inputs_of(self.run, node.step.item), *node.step.outputs)
        }

    @cached_property
    def cost(self) -> Cost:
        if self.run is self.analysed.run:
            return self.analysed.cost_of(self.call)
        return cost_of(self.run, self.analysed.tree.ops_of(self.call))

    @cached_property
    def branches(self) -> list[UntakenBranch]:
        return untaken_branches(self.call, self.function) if self.function else []

    @cached_property
    def group_notes(self) -> dict[Group, list[annotations.GroupNote]]:
        found: dict[Group, list[annotations.GroupNote]] = {group: [] for group in self.groups}
        for note in self.notes.groups:
            if group := self.group_at(note.at):
                found[group].append(note)
        return found

    def group_at(self, at: str) -> Group | None:
        """The group that an annotation's `at` selects."""
        lines = lines_matching(self.run, self.call, at)
        for group in self.groups if lines else ():
            spans = (node.step.item.span for node in group.nodes)
            if any(span and span[0] <= line <= span[2] for span in spans for line in lines):
                return group
        return None

    def summary(self, or_groups: bool = False) -> Text:
        """What the call does: in the annotations' words, the author's, or failing those its groups'."""
        if self.notes.summary:
            return from_author(self.analysed.words(self.notes.summary))
        is_stock = self.call.source is not None and self.run.sources[self.call.source].stock
        own = (ast.get_docstring(self.function.tree) or "") if self.function else ""
        for doc in () if is_stock else (self.call.doc, own) if self.call.module else (own,):
            opening = re.split(r"\n\s*\n|\n\s*(?::param|Args:|Parameters)", doc.strip())[0]
            # Many docstrings open with a list of arguments or shapes, which is no summary.
            if len(opening) > 12 and not re.match(r"[:\-]|[\w ,]{1,20}\s*[:(\[]", opening):
                return from_author(shortened(" ".join(opening.split()), 280))
        return self.say.joined(map(self.title_of, self.groups), "list.dot") if or_groups else Text()

    def title_of(self, group: Group) -> Text:
        given = next((note.title for note in self.group_notes[group] if note.title), None)
        return from_author(self.analysed.words(given)) if given else self.say.of(group.title)

    def comment_of(self, group: Group) -> Text:
        """The author's comment over a group, unless that is its title."""
        return from_author(shortened(group.comment or "", 400))

    def explanation_of(self, group: Group) -> list[Text]:
        """The paragraphs under a group's title."""
        notes = self.group_notes[group]
        return [text for note in notes for text in paragraphs(self.analysed.words(note.why))]

    def kind_of(self, node: FoldedStep) -> str:
        """Which colour a step has."""
        item, family = node.step.item, self.meanings[node].family
        if family == "failed" or (isinstance(item, Call) and family == "call" and item.kind == "code"):
            return family
        ops = self.analysed.tree.ops_of(item)
        if any(self.run.tensors[tensor].kind == "parameter" for op in ops for tensor in op.reads):
            return "weights"
        if family in ("copy", "dropout", "factory", "escape", "opaque", "other"):
            return "other"
        return "reshape" if family in MOVES or family == "gather" else "compute"

    def variant_below(self, node: FoldedStep) -> Variant | None:
        item = node.step.item
        return self.analysed.outline.variant_below(item) if isinstance(item, Call) else None
