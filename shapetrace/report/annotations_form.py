"""The file that `shapetrace annotate` prints: a place for every text, and the texts already written."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import yaml

from shapetrace.analysis.annotations import GroupNote, PageNotes
from shapetrace.analysis.meaning.groups import Group
from shapetrace.records.schema import Run, tensor_in
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import leaves, printable, shape_of, shortened
from shapetrace.report.views.meanings import size_rows
from shapetrace.source.syntax import one_line

_MAX_HINT = 110
_MAX_TENSORS = 24


class _Dumper(yaml.SafeDumper):
    """Writes a text of several lines as a block, as people do."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        # In any other style, YAML reads the rarer line breaks back as spaces or newlines.
        is_odd = not value.replace("\n", "").isprintable()
        return super().represent_scalar(tag, value, '"' if is_odd else "|" if "\n" in value else style)


def annotations_form(run: Run, lang: str) -> str:
    """Reading it back gives the annotations that the run has."""
    analysed = AnalysedRun(run, lang)
    notes = analysed.annotations
    lines = [f"# {line}" for line in analysed.say.table("annotate")["header"].split("\n")]
    sizes = {
        row.name: " · ".join(filter(None, [str(row.value), row.definition, str(row.meaning)]))
        for row in size_rows(analysed, run.sizes)
    }
    lines += ["", *_section("axes", _entries(sizes, notes.axes)), "", "pages:"]
    pages = {page.main.call.name: page.main for page in reversed(analysed.outline.pages)}
    for name in dict.fromkeys([*reversed(pages), *notes.pages]):
        page = analysed.of(pages[name]) if name in pages else None
        lines += [*_indented(_section(name, _page(page, notes.pages.get(name) or PageNotes()))), ""]
    for key, written in msgspec.to_builtins(notes).items():
        if key not in ("axes", "pages"):
            lines += [*_entry(key, written), ""]
    return "\n".join(lines).rstrip("\n")


def _page(page: AnalysedPage | None, notes: PageNotes) -> list[str]:
    """`page` is None for notes on a function that this run does not show."""
    lines = _entry("summary", notes.summary, str(page.summary()) if page else "") + _entry("why", notes.why)
    if tensors := _entries(_tensors(page) if page else {}, notes.tensors):
        lines += _section("tensors", tensors)
    groups = [(note, "") for note in notes.groups]
    for group in page.groups if page else ():
        if page and not page.notes_on(group) and (at := _selector(page, group)):
            groups.append((GroupNote(at), str(page.title_of(group))))
    if groups:
        lines += _section("groups", [line for note, hint in groups for line in _group(note, hint)])
    return lines + (_entry("paper", msgspec.to_builtins(notes.paper)) if notes.paper else [])


def _tensors(page: AnalysedPage) -> dict[str, str]:
    """The tensors in the page's table of inputs and outputs, each with its shape."""
    values = {**page.call.arguments, "return": page.call.result}
    parts = (leaf for name, value in values.items() for leaf in leaves(name, value)[:_MAX_TENSORS])
    return {
        name: str(shape_of(page.run, id)) for name, value in parts if (id := tensor_in(value)) is not None
    }


def _selector(page: AnalysedPage, group: Group) -> str | None:
    """An `at` that selects this group. A piece of code outlasts edits, and a line's number does not."""
    if page.function is None:
        return None
    spans = [span for node in group.nodes if (span := node.step.item.span)]
    pieces = [one_line(page.function.text_of(span).partition("\n")[0] + "\n") for span in spans]
    for at in (*filter(None, pieces), *(str(span[0]) for span in spans)):
        if page.group_at(at) is group:
            return at
    return None


def _group(note: GroupNote, hint: str) -> Iterator[str]:
    first, *rest = [*_entry("at", note.at), *_entry("title", note.title, hint), *_entry("why", note.why)]
    yield f"- {first}"
    yield from _indented(rest)


def _entries(hints: Mapping[str, str], written: Mapping[str, Any]) -> list[str]:
    return [
        line for key in {**hints, **written} for line in _entry(key, written.get(key), hints.get(key, ""))
    ]


def _entry(key: str, value: Any, hint: str = "") -> list[str]:
    """A written entry as it is, or else an empty one with its hint above."""
    text = yaml.dump(
        {key: value or ""}, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=sys.maxsize
    )
    lines = text.removesuffix("...\n").removesuffix("\n").split("\n")
    if value:
        return lines
    return [f"# {shortened(printable(hint), _MAX_HINT)}"] * bool(hint) + [
        *lines[:-1],
        lines[-1].removesuffix(" ''"),
    ]


def _section(key: str, lines: list[str]) -> list[str]:
    return [*_entry(key, None), *_indented(lines)]


def _indented(lines: list[str]) -> list[str]:
    return [line and f"  {line}" for line in lines]
