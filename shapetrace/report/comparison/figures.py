"""The two models' figures, with a mark on each box that differs."""

from collections.abc import Sequence

from shapetrace.analysis.architecture.components import Component
from shapetrace.analysis.diff.comparison import Comparison
from shapetrace.records.schema import Run
from shapetrace.report.comparison.words import LETTERS
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.figure.view import FigureView
from shapetrace.report.views.analysed_run import AnalysedRun

Marks = dict[Component, str]


def _inner_boxes(view: FigureView) -> list[Component]:
    return [box for box in view.figure.boxes if box.form not in ("input", "output")]


def _with_preparations(run: Run, boxes: list[Component]) -> list[list[int]]:
    """Each box's ops, and those without a box, such as a reshape or a mask, that it is the first to use."""
    found, taken = [list(box.ops) for box in boxes], {op for box in boxes for op in box.ops}
    for ops in sorted(found, key=lambda ops: min(ops, default=0)):
        for op in ops:
            for tensor in (run.tensors[id] for id in run.ops[op].reads):
                for maker in (tensor.op, *tensor.writes, *(run.tensors[id].op for id in tensor.sources)):
                    if maker is not None and maker not in taken:
                        taken.add(maker)
                        ops.append(maker)
    return found


def _by_ops(comparison: Comparison, views: Sequence[FigureView]) -> list[Marks]:
    sides = list(map(_inner_boxes, views))
    own = comparison.marks([[box.ops for box in boxes] for boxes in sides], causes_only=True)
    prepared = [_with_preparations(view.run, boxes) for view, boxes in zip(views, sides)]
    wider = comparison.marks(prepared, causes_only=True)
    return [
        {box: mark or (other and "changed") for box, mark, other in zip(*side)}
        for side in zip(sides, own, wider)
    ]


def _by_titles(views: Sequence[FigureView]) -> list[Marks]:
    """Unrelated models' ops pair by chance, but their figures do tell which kinds of box only one has."""
    old, new = ({box: view.title_of(box) for box in _inner_boxes(view)} for view in views)
    return [
        {box: mark for box, title in own.items() if title not in others}
        for mark, own, others in (("removed", old, {*new.values()}), ("added", new, {*old.values()}))
    ]


def _drawn(view: FigureView, letter: str, marks: Marks) -> Diagram:
    by_ops = {tuple(box.ops): mark for box, mark in marks.items()}
    return view.diagram(f"architecture.{letter}", lambda ops: by_ops.get(tuple(ops), ""))


def marked_figures(comparison: Comparison, runs: Sequence[AnalysedRun]) -> list[Diagram]:
    """That of A and that of B, or none if either has nothing to draw."""
    views = [FigureView(analysed) for analysed in runs]
    if not all(view.figure.boxes for view in views):
        return []
    marks = _by_titles(views) if comparison.little_aligned else _by_ops(comparison, views)
    return list(map(_drawn, views, LETTERS, marks))
