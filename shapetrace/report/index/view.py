"""An index as plain data, which its HTML and Markdown templates only loop over."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from shapetrace.analysis.outline import slug
from shapetrace.analysis.phrases import Code
from shapetrace.ownership import checksum, is_own_file
from shapetrace.report.diagrams.svg import to_svg
from shapetrace.report.index.entries import AxisVerdict, FailedTarget, IndexEntry
from shapetrace.report.notes.earlier import overview_note
from shapetrace.report.notes.markers import distinct
from shapetrace.report.views.labels import printable, shortened
from shapetrace.report.views.overview import PortRow
from shapetrace.report.wording import Text, Wording

_MAX_AXIS_COLUMNS = 3
_VERDICTS = ("separate", "causal", "mixed", "unknown")
_NONE = "–"


class IndexCell(Struct):
    """One cell of the table. One with no `order` has no value, and sorts last in both directions."""

    text: Text
    order: int | str | None = None
    style: str = ""


class Column(Struct):
    """The heading of one column. `style` says how its cells are aligned and wrapped."""

    title: Text
    style: str = ""


class IndexModel(Struct):
    """One report as the index shows it. The links start at the index, and are empty where no file is."""

    entry: IndexEntry
    name: str
    key: str  # of its anchor, its block of Markdown and its figure's file
    html: str
    note: str
    ports: Text
    svg: str


class FailureRow(Struct):
    """A model that did not run to its end, with its report if it has one."""

    name: str
    reason: Text
    model: IndexModel | None = None


def relative(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()


def _place(trace: Path) -> Path:
    return trace.parent if trace.name == "trace.json" else trace


def _key(trace: Path, folder: Path) -> str:
    """From the report's place alone, so that it outlasts a new title and new neighbours."""
    path, name = relative(_place(trace), folder), slug(_place(trace).name).lower()
    return name if name == path.lower() else f"{name}-{checksum(path)[:6]}"


def names_of(titles: dict[Path, str], folder: Path) -> dict[Path, str]:
    """By trace. Models with the same title go by their folders, and by the path to those if need be."""
    names = titles
    for tell_apart in (lambda place: place.resolve().name, lambda place: relative(place, folder)):
        times = Counter(names.values())
        names = {
            trace: tell_apart(_place(trace)) if times[name] > 1 else name for trace, name in names.items()
        }
    ordered = sorted(names.items(), key=lambda item: (item[1].casefold(), item[1]))
    return {trace: printable(name) for trace, name in ordered}


class IndexView:
    """The index that is to lie in `folder`, in one language."""

    def __init__(
        self,
        entries: Iterable[IndexEntry],
        failures: Iterable[FailedTarget],
        folder: Path,
        lang: str,
        title: str | None,
    ) -> None:
        self.folder, self.say = folder, Wording(lang)
        self.title = " ".join(printable(title or self.say("index.title")).split())
        by_trace = {entry.trace: entry for entry in entries}
        names = names_of({trace: entry.title for trace, entry in by_trace.items()}, folder)
        keys = distinct([_key(trace, folder) for trace in names])
        self.reports = [self._model(by_trace[trace], names[trace], key) for trace, key in zip(names, keys)]
        self.models = [model for model in self.reports if not model.entry.error]
        rows = [
            FailureRow(model.name, model.entry.error, model) for model in self.reports if model.entry.error
        ]
        rows += [FailureRow(each.name, self._reason(each)) for each in failures]
        self.failures = sorted(rows, key=lambda row: row.name.casefold())

        times = Counter(axis for model in self.models for axis in model.entry.axes)
        self._axes = [axis for axis, n in times.most_common(_MAX_AXIS_COLUMNS) if 2 * n >= len(self.models)]
        self._has_other_axes = len(times) > len(self._axes)

    def _model(self, entry: IndexEntry, name: str, key: str) -> IndexModel:
        html, note = entry.trace.with_name("index.html"), None
        is_report = entry.trace.name == "trace.json" and is_own_file(html, ".html")
        if entry.trace.name == "trace.json":
            note = overview_note(entry.trace.with_name("notes"))
        sides = [self.say.joined(map(_port, side), "list.comma") for side in (entry.inputs, entry.outputs)]
        return IndexModel(
            entry,
            name,
            key,
            html=self._link(html) if is_report else "",
            note=self._link(note) if note else "",
            ports=self.say.joined(filter(None, sides), "index.arrow"),
            svg=to_svg(entry.figure) if entry.figure and not entry.error else "",
        )

    def _link(self, file: Path) -> str:
        return "./" + quote(os.fsencode(relative(file, self.folder)), safe="/=+")

    def _reason(self, failure: FailedTarget) -> Text:
        detail = failure.detail if failure.cause == "timeout" else Code(failure.detail)
        return self.say.text(f"index.{failure.cause}", detail=detail)

    @property
    def facts(self) -> Text:
        counts = {"models": len(self.models), "failed": len(self.failures)}
        parts = [self.say.text(f"index.{key}", count=count) for key, count in counts.items() if count]
        return self.say.joined(parts, "list.dot")

    @property
    def columns(self) -> list[Column]:
        """All but the first, which has the models' names. The last has the ideas."""
        say = self.say
        others = "index.other_axes" if self._axes else "index.axes"
        return [
            Column(say.text("index.parameters"), "number"),
            Column(say.text("index.multiply_adds"), "number"),
            *(
                Column(say.text("index.along", axis=Code(shortened(axis, 24))), "tight")
                for axis in self._axes
            ),
            *[Column(say.text(others))] * self._has_other_axes,
            Column(say.text("index.dead"), "number"),
            Column(say.text("index.ideas"), "ideas"),
        ]

    def cells(self, model: IndexModel) -> list[IndexCell]:
        say, entry = self.say, model.entry
        others = [
            say.text("index.axis", axis=Code(shortened(axis, 24)), verdict=self._verdict(found).text)
            for axis, found in entry.axes.items()
            if axis not in self._axes
        ]
        return [
            IndexCell(say.of(entry.parameters), entry.parameters),
            IndexCell(say.of(entry.multiply_adds), entry.multiply_adds),
            *(self._verdict(entry.axes.get(axis)) for axis in self._axes),
            *[self._listed(others)] * self._has_other_axes,
            self._dead(entry),
            self._listed(entry.ideas),
        ]

    def _verdict(self, found: AxisVerdict | None) -> IndexCell:
        if found is None:
            return IndexCell(self.say.of(_NONE))
        text = self.say.text(f"index.{found.verdict}")
        if found.verdict != "unknown" and not found.proven:
            text = self.say.text("index.unproven", verdict=text)
        return IndexCell(text, 2 * _VERDICTS.index(found.verdict) + (not found.proven), found.verdict)

    def _listed(self, items: list[Text] | list[str]) -> IndexCell:
        text = self.say.joined(items, "list.comma")
        return IndexCell(text, str(text)) if items else IndexCell(self.say.of(_NONE))

    def _dead(self, entry: IndexEntry) -> IndexCell:
        if entry.dead is None:
            return IndexCell(self.say.text("index.not_measured"))
        dead, total, is_one_step = entry.dead
        text = self.say.text("index.dead_in_step" if is_one_step else "index.dead_of", dead=dead, total=total)
        return IndexCell(text, dead, "dead" if dead else "")

    @property
    def legend(self) -> list[Text]:
        """What the columns mean, as far as the table needs it said."""
        verdicts = [found for model in self.models for found in model.entry.axes.values()]
        needed = {
            "about_sizes": True,
            "about_axes": bool(verdicts),
            "about_unproven": any(each.verdict != "unknown" and not each.proven for each in verdicts),
            "about_dead": True,
            "about_one_step": any(each.entry.dead and each.entry.dead.is_one_step for each in self.models),
        }
        return [self.say.text(f"index.{key}") for key, is_needed in needed.items() if is_needed]


def _port(port: PortRow) -> Code | str:
    return Code(f"{port.name} {port.shape}".strip()) if port.shape else port.name
