"""The report as Markdown notes: an overview and one note per page, each a series of blocks."""

import re
from collections.abc import Iterable
from typing import Any

from shapetrace.analysis.outline import Outline, Page, slug
from shapetrace.ownership import checksum
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.mermaid import to_mermaid
from shapetrace.report.notes import markdown
from shapetrace.report.notes.earlier import DIAGRAMS
from shapetrace.report.notes.markers import Note, distinct
from shapetrace.report.notes.plain_text import StepValues, commented_source
from shapetrace.report.plots.svg import scalable
from shapetrace.report.views.page import PageView, VariantView
from shapetrace.report.views.report import Report
from shapetrace.report.views.step import StepView
from shapetrace.report.views.values import ValueBook

_OVERVIEW = "overview"
_OVERVIEW_BLOCKS = (
    "title", "architecture", "plots", "mixing", "findings", "notices", "training", "costs", "calls",
    "journey", "settings", "axes",
)  # fmt: skip
_BEFORE_GROUPS = (
    "title", "equations", "plots", "position", "io", "mixing", "sequence", "backward", "groups", "source",
    "paper",
)  # fmt: skip
_AFTER_GROUPS = ("children", "links")


def _file_name(page: VariantView, digits: int) -> str:
    """The same in every language: `02-Layer1-encoder`. A module's `forward` goes by its class."""
    owner, _, function = page.name.rpartition(".")
    subject = owner if owner and function in ("forward", "__call__") else function
    return f"{page.number:0{digits}}-Layer{page.layer}-{slug(subject)}"


def _keys(outline: Outline) -> dict[str, str]:
    """By id. Variants come and go with the sizes, so a later one is known by its module's path."""
    named: set[str] = set()
    keys = []
    for name, call in outline.first_calls.items():
        function = slug(call.name)
        keys.append(f"{function}@{checksum(call.path)[:6]}" if function.lower() in named else name)
        named.add(function.lower())
    found = dict(zip(outline.first_calls, distinct(keys)))
    # A page keeps the key of the variant that ran first, whichever it follows.
    for page in outline.pages:
        earliest = min(page.variants, key=lambda variant: variant.call.id).id
        found[page.id], found[earliest] = found[earliest], found[page.id]
    return found


def _merged(outline: Outline, keys: dict[str, str]) -> dict[Page, dict[str, str]]:
    """Each page's other variants and inlined calls, for `Note.merged`."""
    merged = {page: {keys[each.id]: each.call.path for each in page.variants[1:]} for page in outline.pages}
    for name, call in outline.former.items():
        if shown := outline.shown_at(call):
            merged[shown[0].page][keys[name]] = call.path
    return merged


def _step_key(step: StepView) -> str:
    code = re.sub(r"#\d+", "#", step.text)  # steps are renumbered too
    return f"group-{checksum(code)[:6]}"


def _group_keys(page: PageView) -> list[str]:
    """A group is known by the code of its first step, which outlasts its number and its title."""
    return distinct([_step_key(group.steps[0]) for group in page.groups])


def _heirs(page: PageView) -> dict[str, str]:
    """Groups are cut anew as the code changes. What was written below one follows its first step."""
    groups = zip(_group_keys(page), page.groups)
    steps = [(_step_key(step), key) for key, group in groups for step in group.steps]
    return dict(reversed(steps))


class NoteRenderer:
    """Prints a report as notes. `write_report` hands them, and their `images`, to `write_notes`."""

    def __init__(
        self, report: Report, wikilinks: bool = False, mermaid: bool = False, embedded: Iterable[Diagram] = ()
    ) -> None:
        self._report, self._wikilinks, self._mermaid = report, wikilinks, mermaid
        self._book = ValueBook(report.run, elements=report.analysed.elements, labels=report.analysed.labels)
        self._gradients = report.training.book() if report.training else None
        digits = max(len(str(len(report.pages))), 2)
        self._names = {_OVERVIEW: f"{0:0{digits}}-Overview"}
        self._names |= {view.id: _file_name(view, digits) for view in report.variants}
        self._variants = {variant.id: variant for variant in report.analysed.outline.variants}
        self._keys = _keys(report.analysed.outline)
        # By name: those that the reader has embedded, and those that the notes printed so far show.
        self.images = {diagram.name: report.svg(diagram) for diagram in embedded}

    def _link(self, page: str, label: str = "") -> str:
        name = self._names[page]
        return f"[[{name}]]" if self._wikilinks else f"[{markdown.prose(label or name)}]({name}.md)"

    def _figure(self, diagram: Diagram) -> str:
        if self._mermaid:
            return markdown.fenced(to_mermaid(diagram), "mermaid")
        return self._image(diagram.name, self._report.svg(diagram))

    def _image(self, name: str, svg: str) -> str:
        self.images[name] = scalable(svg)
        return f"![{name}]({DIAGRAMS}/{name}.svg)"

    def _macros(self, template: str) -> Any:
        report, say = self._report, self._report.say
        shared = {
            "report": report,
            "say": say,
            "link": self._link,
            "figure": self._figure,
            "image": self._image,
            "has_images": not self._mermaid,
        }
        shared |= say.for_templates()
        shared["commented"] = lambda listing: markdown.fenced(commented_source(listing, say), "python")
        return markdown.environment().get_template(template).make_module(shared)

    def _values(self, view: VariantView) -> StepValues:
        page = self._report.analysed.of(self._variants[view.id])
        return StepValues(page.run, page.say, self._book, self._gradients)

    def _page_blocks(self, page: PageView, macros: Any) -> dict[str, str]:
        values = self._values(page)
        blocks = {key: getattr(macros, key)(page) for key in _BEFORE_GROUPS}
        blocks |= {key: macros.group(page, view, values) for key, view in zip(_group_keys(page), page.groups)}
        for view in page.others:
            if view.is_whole:
                blocks[f"variant-{checksum(self._keys[view.id])[:6]}"] = macros.variant(
                    view, self._values(view)
                )
        return blocks | {key: getattr(macros, key)(page) for key in _AFTER_GROUPS}

    def all(self) -> list[Note]:
        report, macros = self._report, self._macros("overview.md.j2")
        blocks = {key: getattr(macros, key)(report.overview) for key in _OVERVIEW_BLOCKS}
        notes = [Note(_OVERVIEW, self._names[_OVERVIEW], blocks)]
        macros = self._macros("page.md.j2")
        merged = _merged(report.analysed.outline, self._keys)
        for page, others in zip(report.pages, merged.values()):
            blocks = self._page_blocks(page, macros)
            notes.append(Note(self._keys[page.id], self._names[page.id], blocks, others, _heirs(page)))
        return notes
