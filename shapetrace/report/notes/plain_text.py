"""What a note shows in its fenced blocks: source with shapes as comments, and a step's values."""

import re
from itertools import chain, repeat, zip_longest
from textwrap import fill
from typing import TYPE_CHECKING

from rich.cells import cell_len

from shapetrace.records.schema import Run
from shapetrace.report.views.labels import shortened
from shapetrace.report.views.listing import Listing, SourceLine
from shapetrace.report.views.step import OperandView, StepView
from shapetrace.report.views.stepper import worked_lines
from shapetrace.report.views.value_grids import Grid
from shapetrace.report.views.values import ValueBook
from shapetrace.report.wording import Text, Wording

if TYPE_CHECKING:
    from shapetrace.report.views.gradient_steps import GradientBook

_COLUMNS = 78  # what a code block holds in VitePress and Obsidian without scrolling
_GAP = "    "
_CORNER_ROWS, _CORNER_COLUMNS = 3, 4  # of a tensor that cannot be shown whole anyway
_MAX_GRIDS = 2  # on either side of a step
_WIDEST_HEADING = 10  # of longer labels of columns, such as times, only the first and the last are given


def _comments(line: SourceLine) -> list[str]:
    shapes = [
        f"[{note.step}] {note.label}: {note.shape}" + f" ×{note.times}" * (note.times > 1)
        for note in line.notes
    ]
    return [*shapes, *map(str, line.remarks)]


def commented_source(listing: Listing, say: Wording) -> str:
    """The source as it was written. Its own comments start with `#` and ours with `#>`."""
    lines = [f"# {listing.place}"]
    waiting: list[str] = []
    for line in listing.lines:
        waiting += _comments(line) + [say("failure.raised")] * line.failed
        indent = line.text[: len(line.text) - len(line.text.lstrip())]
        text, is_code = line.text.rstrip(), line.text.strip()[:1] not in ("", "#")
        if text.endswith("\\"):  # no comment may follow
            lines.append(text)
            continue
        if line.skipped and is_code and not waiting:
            text += f"  #> {say('notes.not_run')}"
        elif len(waiting) == 1 and cell_len(f"{text}  #> {waiting[0]}") <= _COLUMNS:
            text += f"  #> {waiting.pop()}"
        indent += "    " * text.endswith(":")
        lines += [text, *(f"{indent}#> {comment}" for comment in waiting)]
        waiting = []
    return "\n".join(lines)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _caption(grid: Grid, rows: int, columns: int) -> str:
    """The grid's own subscripts, narrowed to the corner that is printed."""
    limits = [(rows, grid.rows)] * bool(grid.rows) + [(columns, grid.columns)]

    def subscript(found: re.Match[str]) -> str:
        limit, indices = limits.pop(0)
        return f":{limit}" if limit < len(indices) else found[0]

    return re.sub(r":\d*", subscript, grid.caption)


def _grid_lines(grid: Grid | None, label: str) -> tuple[list[str], list[str]]:
    """A tensor's heading, and its table."""
    if grid is None:
        return [], []
    if not grid.columns:
        return [], [f"{label} = {grid.cells[0][0]}"]
    rows, columns = (_CORNER_ROWS, _CORNER_COLUMNS) if grid.cut else (len(grid.cells), len(grid.columns))
    table = [
        ["", *map(str, grid.columns[:columns])],
        *([str(label), *cells[:columns]] for label, cells in zip(grid.rows[:rows] or [""], grid.cells)),
    ]
    names, legend = grid.column_labels[:columns], []
    if any(cell_len(name) > _WIDEST_HEADING for name in names):
        legend = [f"→ {' … '.join(dict.fromkeys(name for name in (names[0], names[-1]) if name))}"]
    elif any(names):
        table.insert(1, ["", *names])
    if any(labels := grid.row_labels[:rows]):
        for cells, name in zip(reversed(table), chain(reversed(labels), repeat(""))):
            cells.insert(1, shortened(name, 20))
    widths = [max(map(cell_len, column)) for column in zip(*table)]
    arrows = {"↓": grid.row_axis, "→": grid.column_axis}
    axes = "  ".join(f"{arrow} {axis}" for arrow, axis in arrows.items() if axis)
    lines = [
        "  ".join(" " * (width - cell_len(cell)) + cell for cell, width in zip(cells, widths))
        for cells in table
    ]
    return [label + _caption(grid, rows, columns), *[axes] * bool(axes), *legend], lines


def _side_by_side(grids: list[list[str]]) -> list[list[str]]:
    """As many abreast as fit."""
    shelves: list[list[str]] = []
    for place, grid in enumerate(grids):
        if not grid or grid in grids[:place]:
            continue
        width = max(map(cell_len, shelves[-1])) if shelves else _COLUMNS
        if width + len(_GAP) + max(map(cell_len, grid)) > _COLUMNS:
            shelves.append(grid)
        else:
            pairs = zip_longest(shelves[-1], grid, fillvalue="")
            shelves[-1] = [_padded(left, width) + _GAP + right for left, right in pairs]
    return shelves


class StepValues:
    """Prints the shapes and values of a note's steps as plain text, each tensor where it first appears."""

    def __init__(
        self, run: Run, say: Wording, book: ValueBook, gradients: "GradientBook | None" = None
    ) -> None:
        self._run, self._say, self._book, self._gradients = run, say, book, gradients
        self._shown: set[int] = set()

    def _shapes(self, step: StepView, inputs: list[OperandView]) -> list[str]:
        sides = [("input", inputs, step.more_inputs), ("output", step.outputs, step.more_outputs)]
        side_width = max(cell_len(self._say(f"column.{side}")) for side, _, _ in sides)
        label_width = max((cell_len(operand.label) for operand in inputs + step.outputs), default=0)
        return [
            f"{_padded(self._say(f'column.{side}'), side_width)}  {row}"
            for side, operands, more in sides
            for row in [*(f"{_padded(each.label, label_width)}  {each.shape}" for each in operands), more]
            if row
        ]

    def _grid(self, operand: OperandView) -> tuple[list[str], list[str]]:
        return _grid_lines(self._book.grid(operand.tensor, self._run), operand.label)

    def _grids(self, step: StepView, inputs: list[OperandView]) -> list[list[str]]:
        """A result is left out where its corner holds what an input's does, as after most moves."""
        given = [self._grid(each)[1] for each in step.inputs[:_MAX_GRIDS]]
        before = [self._grid(each) for each in inputs[:_MAX_GRIDS]]
        after = [self._grid(each) for each in step.outputs[:_MAX_GRIDS]]
        moved = step.kind in ("reshape", "other")
        grids = before + [(heading, table) for heading, table in after if not (moved and table in given)]
        return _side_by_side([heading + table for heading, table in grids])

    def gradients(self, step: StepView) -> tuple[list[Text], str]:
        """What happens to the gradient at a step, and the gradients of its results and weights."""
        if (book := self._gradients) is None:
            return [], ""
        after = [(operand.label, operand.tensor) for operand in step.outputs]
        told = book.of_step(step.node.step.item, [], after, has_page=bool(step.page))
        grids = []
        for label, id in [*told.after[:_MAX_GRIDS], *told.weights[:_MAX_GRIDS]]:
            heading, table = _grid_lines(book.grid(id, self._run), book.label(label))
            grids.append([*(heading if table else [book.label(label)]), *table, str(book.remark(id))])
        is_unchanged = all(self._run.tensors[id].same_as is not None for _, id in after)
        return told.events, "" if is_unchanged else "\n\n".join(map("\n".join, _side_by_side(grids)))

    def __call__(self, step: StepView) -> str:
        inputs = [operand for operand in step.inputs if step.more_inputs or operand.tensor not in self._shown]
        self._shown.update(operand.tensor for operand in step.inputs + step.outputs)
        is_unchanged = all(self._run.tensors[each.tensor].same_as is not None for each in step.outputs)
        if step.outputs and is_unchanged and not inputs:
            return ""
        results = [(operand.label, operand.tensor) for operand in step.outputs]
        worked = "\n".join(worked_lines(self._book, step.op, results)).splitlines()
        worked = [fill(line, _COLUMNS, subsequent_indent=_GAP, break_long_words=False) for line in worked]
        return "\n\n".join(
            "\n".join(lines)
            for lines in [self._shapes(step, inputs), *self._grids(step, inputs), worked]
            if lines
        )
