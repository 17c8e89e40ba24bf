"""A comparison in a few lines of plain text."""

from shapetrace.report.comparison.view import ComparisonView, mark_of
from shapetrace.report.comparison.words import LETTERS, place_of
from shapetrace.report.diagrams.diagram import MARK_SIGNS
from shapetrace.report.views.labels import printable, shortened

_MAX_ENTRIES = 6


def _settings(view: ComparisonView) -> list[str]:
    settings = sorted(view.comparison.settings, key=lambda setting: setting.only_in is not None)
    return [f"{setting.name}: {' → '.join(view.words.setting_values(setting))}" for setting in settings]


def _branches(view: ComparisonView) -> list[str]:
    lines = []
    for change in view.comparison.branches:
        site = change.after.site
        outcomes = " → ".join(str(view.words.taken(outcome)) for outcome in (change.before, change.after))
        text = view.say("diff.times", text=outcomes, count=change.count)
        lines.append(f"{place_of(site)}  {shortened(site.expression, 60)}: {text}")
    return lines


def _steps(view: ComparisonView) -> list[str]:
    return [
        f"{MARK_SIGNS[mark_of(change)]} {place_of(site)}  {shortened(str(view.words.step(site)), 60)}: "
        f"{view.words.step_change(change)}"
        for change in view.comparison.steps
        if (site := change.after or change.before)
    ]


def _shapes(view: ComparisonView) -> list[str]:
    return [
        view.say(
            "diff.shape_line",
            change=view.words.shape_change(change),
            count=change.count,
            step=shortened(change.weight or change.first_seen.expression, 60),
        )
        for change in view.comparison.shapes
    ]


def _costs(view: ComparisonView) -> list[str]:
    return [
        f"{view.say(f'diff_row.{key}')}: {old.number:,} → {new.number:,}"
        for key, (old, new) in view.counts().items()
        if old.number != new.number and key != "ops"
    ]


def _ports(view: ComparisonView) -> list[str]:
    return [
        f"{port.name}: {' → '.join(map(str, map(view.say.of, view.shapes_of(port.before, port.after))))}"
        for port in view.comparison.inputs + view.comparison.outputs
        if port.differs and not port.rewired
    ]


def summary(view: ComparisonView) -> str:
    aligned = not view.comparison.little_aligned
    parts = {
        "settings": _settings(view),
        "branches": _branches(view) if aligned else [],
        "steps": _steps(view) if aligned else [],
        "shapes": _ports(view) + (_shapes(view) if aligned else []),
        "costs": _costs(view),
        "values": list(map(str, view.words.values())),
        "training": view.training.summary() if view.training else [],
    }
    lines = [f"{letter}  {name}" for letter, name in zip(LETTERS, view.names)]
    lines += ["", *map(str, view.words.verdict())]
    for key, entries in parts.items():
        if len(entries) > _MAX_ENTRIES + 1:
            more = view.say("terminal.more_calls", count=len(entries) - _MAX_ENTRIES)
            entries = [*entries[:_MAX_ENTRIES], more]
        if entries:
            lines += ["", view.say(f"diff_section.{key}"), *(f"  {entry}" for entry in entries)]
    return "\n".join(map(printable, lines))
