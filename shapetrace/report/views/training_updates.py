"""Which parameters the loss at each position of an output updates, as small tables."""

from collections import defaultdict

from msgspec import Struct

from shapetrace.analysis.axis_labels import AxisLabels
from shapetrace.analysis.phrases import Code, axis_name
from shapetrace.records.gradients import AxisUpdates
from shapetrace.records.schema import Run
from shapetrace.report.views.gradient_words import brief_names
from shapetrace.report.wording import Text, Wording

_MAX_ROWS, _MAX_COLUMNS, _MAX_NAMES = 12, 8, 4
UPDATED, UNTOUCHED = "●", "–"


class UpdatesTable(Struct):
    """A column for each position along an axis, and a row for the parameters that the same ones update."""

    claim: Text
    corner: Text
    positions: list[str]
    rows: list[tuple[Text, list[str]]]


class UpdatesView(Struct):
    """The tables, and a sentence on the axes that need none."""

    tables: list[UpdatesTable]
    others: Text


def _axis(run: Run, updates: AxisUpdates, say: Wording) -> Text:
    name = axis_name(run, updates.tensor, updates.axis)
    return say.of(Code(name)) if name else say.text("axis.unnamed", position=updates.axis)


def _by_positions(run: Run, updates: AxisUpdates) -> dict[tuple[bool, ...], list[str]]:
    """The parameters, by which positions update them."""
    updated = list(map(set, updates.parameters))
    groups = defaultdict(list)
    for place in sorted(set().union(*updated)):
        groups[tuple(place in each for each in updated)].append(run.parameters[place].names[0])
    return dict(sorted(groups.items(), reverse=True))


def _telling_columns(updates: AxisUpdates) -> list[int]:
    """As many as fit. One that repeats an earlier one gives way to one that differs."""
    found = updates.parameters
    return sorted(sorted(range(len(found)), key=lambda at: found[at] in found[:at])[:_MAX_COLUMNS])


def _table(run: Run, updates: AxisUpdates, say: Wording, labels: AxisLabels | None) -> UpdatesTable:
    groups, axis = _by_positions(run, updates), _axis(run, updates, say)
    counts = {sum(pattern) for pattern in groups}
    is_own = counts == {1} and all(updates.parameters)
    kind = "shared" if counts == {len(updates.positions)} else "own" if is_own else "mixed"
    claim = [say.text(f"updates.{kind}", axis=axis)]
    shape = run.tensors[updates.tensor].shape
    if len(updates.positions) < (size := shape[updates.axis]):
        claim.append(say.text("updates.tried", count=len(updates.positions), size=size))
    columns = _telling_columns(updates)
    cut = (([pattern[column] for column in columns], paths) for pattern, paths in groups.items())
    shown = [(pattern, paths) for pattern, paths in cut if any(pattern)]
    rows = []
    for pattern, paths in shown[:_MAX_ROWS]:
        names = brief_names(run, paths)
        is_most = len(names) > _MAX_NAMES and all(pattern)
        label = say.text("updates.many", count=len(paths)) if is_most else say.some(names, _MAX_NAMES)
        rows.append((label, [UPDATED if is_updated else UNTOUCHED for is_updated in pattern]))
    if len(groups) > len(rows) or len(updates.positions) > _MAX_COLUMNS:
        claim.append(say.text("updates.cut"))
    titles = labels.along(updates.tensor, updates.axis, across=range(len(shape))) if labels else None
    places = [updates.positions[column] for column in columns]
    positions = [f"{at} {titles[at] if titles else ''}".strip() for at in places]
    return UpdatesTable(say.sentences(*claim), say.text("updates.corner", axis=axis), positions, rows)


def updates_view(run: Run, say: Wording, labels: AxisLabels | None = None) -> UpdatesView:
    """A table for each axis whose positions differ. If none do, for the last: mostly the channels."""
    known = [each for each in (run.backward.updates if run.backward else []) if any(each.parameters)]
    shown = [each for each in known if not all(map(all, _by_positions(run, each)))] or known[-1:]
    others = [each for each in known if each not in shown]
    is_whole = all(len(each.positions) == run.tensors[each.tensor].shape[each.axis] for each in others)
    axes = list(dict.fromkeys(_axis(run, each, say) for each in others))
    return UpdatesView(
        [_table(run, each, say, labels) for each in shown],
        say.text("updates.others" if is_whole else "updates.others_tried", axes=axes) if axes else Text(),
    )
