"""One variant of a page with its steps, groups, titles and sentences, for its view and its diagrams."""

import re
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from shapetrace.analysis import annotations
from shapetrace.analysis.annotations import PageNotes
from shapetrace.analysis.costs import Cost, cost_of
from shapetrace.analysis.meaning.contents import MOVE
from shapetrace.analysis.meaning.descriptions import MOVES, Describer, Description
from shapetrace.analysis.meaning.groups import Group, find_groups
from shapetrace.analysis.meaning.openings import derived_opening, docstring_opening
from shapetrace.analysis.meaning.steps import StepWords, bare, is_simple
from shapetrace.analysis.outline import Variant
from shapetrace.analysis.page.branches import UntakenBranch, untaken_branches
from shapetrace.analysis.page.graph import PageGraph
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.page.steps import inputs_of
from shapetrace.analysis.phrases import Phrase
from shapetrace.records.schema import Call, Run
from shapetrace.report.views.labels import shortened
from shapetrace.report.views.operands import MAX_OPERANDS
from shapetrace.report.wording import Text, from_author, paragraphs

if TYPE_CHECKING:
    from shapetrace.report.views.analysed_run import AnalysedRun

MAX_STEPS_IN_GROUP = 96  # that the close reading prints
_MAX_LABEL_WORDS = 2  # a heading of so few only names its steps, and so their own title follows it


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

    def __init__(self, analysed: "AnalysedRun", variant: Variant) -> None:
        self.analysed, self.variant, self.call = analysed, variant, variant.call
        self.graph = PageGraph(analysed.flow, analysed.outline, variant.call)
        self.run, self.say = self.graph.run, analysed.say
        self.function = self.graph.steps.function
        self.notes = analysed.annotations.pages.get(variant.call.name) or PageNotes()

    @cached_property
    def words(self) -> StepWords:
        """They need the whole run's ideas, which an address on the page does not."""
        analysed, describer = self.analysed, self.analysed.describer
        if self.run is not analysed.run:
            describer = Describer(analysed.tree, analysed.formulas, self.run)
        return StepWords(
            self.graph,
            describer,
            analysed.contents,
            analysed.glossary,
            analysed.outline,
            analysed.titles_below,
        )

    @property
    def meanings(self) -> dict[FoldedStep, Description]:
        return self.words.meanings

    @cached_property
    def groups(self) -> list[Group]:
        return find_groups(self.words, [node for note, node in self._anchors if note.title])

    @cached_property
    def _is_main(self) -> bool:
        return self.variant is self.variant.page.main

    @cached_property
    def _reading(self) -> list[FoldedStep]:
        """The steps as the close reading has them. A later variant's are seldom grouped, so as they ran."""
        if not self._is_main:
            return self.graph.nodes
        return [node for group in self.groups for node in group.nodes[:MAX_STEPS_IN_GROUP]]

    def repeats_at(self, node: FoldedStep) -> list[bool]:
        """For each operand that a step lists, whether the close reading has printed it before."""
        return self._repeats[node]

    @cached_property
    def _repeats(self) -> dict[FoldedStep, list[bool]]:
        shown, repeats = set[int](), {}
        for node in self._reading:
            inputs = [*dict.fromkeys(inputs_of(self.run, node.step.item))][:MAX_OPERANDS]
            repeats[node] = [tensor in shown for tensor in inputs]
            shown.update(inputs, node.step.outputs[:MAX_OPERANDS])
        return repeats

    @cached_property
    def cost(self) -> Cost:
        if self.run is self.analysed.run:
            return self.analysed.cost_of(self.call)
        return cost_of(self.run, self.analysed.tree.ops_of(self.call))

    @cached_property
    def branches(self) -> list[UntakenBranch]:
        return untaken_branches(self.call, self.function) if self.function else []

    @cached_property
    def _anchors(self) -> list[tuple[annotations.GroupNote, FoldedStep]]:
        """Each note on a group, with the step that it means."""
        return [(note, node) for note in self.notes.groups if (node := self._step_at(note.at))]

    def _step_at(self, at: str) -> FoldedStep | None:
        """The main step on the first line that an annotation's `at` means, of those that have any."""
        spans = [(node, node.step.item.span or (0, 0, 0, 0)) for node in self.graph.nodes]
        for line in lines_matching(self.run, self.call, at):
            if nodes := [node for node, span in spans if span[0] <= line <= span[2]]:
                return self.words.main([node for node, span in spans if span[0] == line] or nodes)
        return None

    def group_at(self, at: str) -> Group | None:
        """The group that an annotation's `at` selects."""
        node = self._step_at(at)
        return next((group for group in self.groups if node in group.nodes), None)

    def notes_on(self, group: Group) -> list[annotations.GroupNote]:
        return [note for note, node in self._anchors if node in group.nodes]

    def summary(self) -> Text:
        """What the call does: in the annotations' words, the author's, or those of its ideas."""
        return self._summary

    @cached_property
    def _summary(self) -> Text:
        if self.notes.summary:
            return from_author(self.analysed.words(self.notes.summary))
        if opening := docstring_opening(self.graph):
            return from_author(shortened(self.analysed.translations.of_text(opening), 280))
        derived = derived_opening(self.words, lambda: [group.title for group in self.groups])
        return self.say.of(derived) if derived else Text()

    def title_of(self, group: Group) -> Text:
        if given := next((note.title for note in self.notes_on(group) if note.title), None):
            return from_author(self.analysed.words(given))
        if not group.heading:
            return self.say.of(group.title)
        heading = from_author(self.analysed.translations.of_text(group.heading).rstrip(".:。："))
        is_label = len(group.heading.split()) <= _MAX_LABEL_WORDS and group.heading.isascii()
        title = bare(group.title)
        return (
            self.say.text("title.named", name=heading, title=title)
            if is_label and is_simple(title) and self.words.effort(group.main) > MOVE
            else heading
        )

    def comment_of(self, group: Group) -> Text:
        """The author's comments over a group's steps, other than one that is its title."""
        is_displaced = group.heading and any(note.title for note in self.notes_on(group))
        comments = [group.heading or ""] * bool(is_displaced) + group.comments
        return from_author(shortened(" · ".join(map(self.analysed.translations.of_text, comments)), 400))

    def explanation_of(self, group: Group) -> list[Text]:
        """The paragraphs under a group's title: its idea's sentence, and the annotations' reasons."""
        sentence = self._group_sentences[group]
        why = [text for note in self.notes_on(group) for text in paragraphs(self.analysed.words(note.why))]
        return [sentence] * bool(sentence) + why

    def sentence_of(self, node: FoldedStep) -> Text:
        """What is particular to a step and has not been said on this page, or nothing."""
        return self._step_sentences[node]

    def purpose_of(self, child: Variant, node: FoldedStep) -> Text:
        """What a call does: the opening of its page, or where this page has said that, its title."""
        opening = self.analysed.of(child).summary()
        is_said = opening == self._summary or opening in self._group_sentences.values()
        # A page's opening is of its first call, and a like call may attend to other keys or mix another axis.
        own = self.words.idea(node)
        first = own and child.call is not node.step.item and self.analysed.contents.idea_of(child.call)
        is_other = own and first and (own.title, own.sentence) != (first.title, first.sentence)
        return self.say.of(self.words.title(node)) if is_said or is_other or not opening else opening

    def _first_unsaid(self, said: set[Text], *choices: Phrase | None) -> Text:
        text = next((text for text in map(self.say.of, filter(None, choices)) if text not in said), Text())
        said.add(text)
        return text

    @cached_property
    def _group_sentences(self) -> dict[Group, Text]:
        said = {self._summary}
        return {group: self._first_unsaid(said, group.sentence) for group in self.groups}

    @cached_property
    def _step_sentences(self) -> dict[FoldedStep, Text]:
        """A step that is a whole idea has the idea's sentence, unless that stands elsewhere.

        A plain statistic that titles its group has nothing to add.
        """
        said = {self._summary, *self._group_sentences.values()} if self._is_main else set()
        titled = {g.main for g in self.groups if bare(g.title).key == "title.reduce"} if self._is_main else ()
        sentences = {}
        for node in self._reading:
            has_idea = self._is_main and not self.variant_below(node)
            own = None if node in titled else self.words.sentence(node.step, node.step.item)
            sentences[node] = self._first_unsaid(
                said, self.words.idea_sentence(node) if has_idea else None, own
            )
        return sentences

    def kind_of(self, node: FoldedStep) -> str:
        """Which colour a step has."""
        item, family = node.step.item, self.meanings[node].family
        if family == "failed":
            return family
        if isinstance(item, Call) and item.kind == "code" and not self.analysed.outline.inlined_as(item):
            return "call" if item.first_op < item.end_op else "other"
        ops = self.analysed.tree.ops_of(item)
        if any(self.run.tensors[tensor].kind == "parameter" for op in ops for tensor in op.reads):
            return "weights"
        if family in ("copy", "dropout", "factory", "escape", "opaque", "other"):
            return "other"
        return "reshape" if family in MOVES or family == "gather" else "compute"

    def variant_below(self, node: FoldedStep) -> Variant | None:
        item = node.step.item
        return self.analysed.outline.variant_below(item) if isinstance(item, Call) else None
