"""The report as Markdown notes: an overview and one note per page, each a series of blocks."""

import re
from typing import Any

from shapetrace.analysis.outline import slug
from shapetrace.ownership import checksum
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.mermaid import to_mermaid
from shapetrace.report.notes import markdown
from shapetrace.report.notes.earlier import DIAGRAMS
from shapetrace.report.notes.markers import Note
from shapetrace.report.notes.plain_text import StepValues, commented_source
from shapetrace.report.views.page import PageView
from shapetrace.report.views.report import Report
from shapetrace.report.views.stepper import choices
from shapetrace.report.views.values import ValueBook

_OVERVIEW = "overview"
_OVERVIEW_BLOCKS = ("title", "settings", "axes", "calls", "journey", "costs", "findings")
_BEFORE_GROUPS = ("title", "position", "io", "sequence", "groups", "source", "paper")
_AFTER_GROUPS = ("children", "links")


def _file_name(page: PageView, digits: int) -> str:
    """The same in every language: `02-Layer1-encoder`. A module's `forward` goes by its class."""
    owner, _, function = page.name.rpartition(".")
    subject = owner if owner and function in ("forward", "__call__") else function
    variant = f"-{page.variant}" * (page.variant > 1)
    return f"{page.number:0{digits}}-Layer{page.layer}-{slug(subject)}{variant}"


def _distinct(keys: list[str]) -> list[str]:
    return [
        f"{key}-{repeats + 1}" if (repeats := keys[:place].count(key)) else key
        for place, key in enumerate(keys)
    ]


def _page_keys(pages: list[PageView]) -> list[str]:
    """Variants come and go with the sizes, so a later one is known by its module's path, not its number."""
    keys = [
        page.id if page.variant == 1 else f"{slug(page.name)}@{checksum(page.paths[0])[:6]}" for page in pages
    ]
    return _distinct(keys)


def _group_keys(page: PageView) -> list[str]:
    """A group is known by the code of its first step, which outlasts its number and its title."""
    codes = [re.sub(r"#\d+", "#", group.steps[0].text) for group in page.groups]  # steps are renumbered too
    return _distinct([f"group-{checksum(code)[:6]}" for code in codes])


class NoteRenderer:
    """Prints a report as notes. `write_report` hands them, and their `images`, to `write_notes`."""

    def __init__(self, report: Report, wikilinks: bool = False, mermaid: bool = False) -> None:
        self._report, self._wikilinks, self._mermaid = report, wikilinks, mermaid
        self._book = ValueBook(report.run, report.say, elements=report.analysed.elements)
        digits = max(len(str(len(report.pages))), 2)
        self._names = {_OVERVIEW: f"{0:0{digits}}-Overview"}
        self._names |= {page.id: _file_name(page, digits) for page in report.pages}
        self.images = {} if mermaid else {diagram.name: report.svg(diagram) for diagram in report.diagrams}

    def _link(self, page: str, label: str = "") -> str:
        name = self._names[page]
        return f"[[{name}]]" if self._wikilinks else f"[{markdown.prose(label or name)}]({name}.md)"

    def _figure(self, diagram: Diagram) -> str:
        if self._mermaid:
            return markdown.fenced(to_mermaid(diagram), "mermaid")
        return f"![{diagram.name}]({DIAGRAMS}/{diagram.name}.svg)"

    def _macros(self, template: str) -> Any:
        report, say = self._report, self._report.say
        shared = {
            "report": report,
            "say": say,
            "link": self._link,
            "figure": self._figure,
            "choices": choices,
        }
        shared |= say.for_templates()
        shared["commented"] = lambda listing: markdown.fenced(commented_source(listing, say), "python")
        return markdown.environment().get_template(template).make_module(shared)

    def _page_blocks(self, page: PageView, macros: Any) -> dict[str, str]:
        values = StepValues(self._report.run, self._report.say, self._book)
        blocks = {key: getattr(macros, key)(page) for key in _BEFORE_GROUPS}
        blocks |= {key: macros.group(group, values) for key, group in zip(_group_keys(page), page.groups)}
        return blocks | {key: getattr(macros, key)(page) for key in _AFTER_GROUPS}

    def all(self) -> list[Note]:
        report, macros = self._report, self._macros("overview.md.j2")
        blocks = {key: getattr(macros, key)(report.overview) for key in _OVERVIEW_BLOCKS}
        notes = [Note(_OVERVIEW, self._names[_OVERVIEW], blocks)]
        macros = self._macros("page.md.j2")
        for key, page in zip(_page_keys(report.pages), report.pages):
            notes.append(Note(key, self._names[page.id], self._page_blocks(page, macros)))
        return notes
