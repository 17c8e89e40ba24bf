"""What the boxes of a page's diagrams say."""

import re

from shapetrace.analysis.meaning.groups import Group
from shapetrace.analysis.meaning.step_ops import callee_name, main_op
from shapetrace.analysis.outline import id_of
from shapetrace.analysis.page.graph import PageEdge
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.page.statements import StatementSteps
from shapetrace.records.schema import Call, Run
from shapetrace.report.diagrams.diagram import KINDS, Box, TextLine, wrapped
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.labels import shape_of, shortened

_PLACEMENT = re.compile(r"(?:, (?:dtype|device)=[\w.]+)+(?=\))")  # says nothing about shapes
_MAX_LISTED = 5
_KINDS_BY_RANK = ("failed", *KINDS)


def tensor_lines(run: Run, tensor: int, name: str) -> list[TextLine]:
    shape = shape_of(run, tensor, brief=True)
    first = wrapped(f"{shortened(name, 28)} {shape.numbers}".strip(), "shape", 48, 1)
    return first + (wrapped(shape.axes, "axes", 30, 3) if shape.axes else [])


def result_lines(page: AnalysedPage, node: FoldedStep, tensors: list[int]) -> list[TextLine]:
    names = node.step.results
    lines = [line for tensor in tensors[:2] for line in tensor_lines(page.run, tensor, names.get(tensor, ""))]
    return lines + [TextLine("…", "note")] * (len(tensors) > 2)


def shows_its_result(page: AnalysedPage, nodes: list[FoldedStep]) -> bool:
    """A tensor made from nothing is shown like an input, in its box, and its arrows stay bare."""
    first, last = nodes[0], nodes[-1]
    is_made = page.meanings[first].family == "factory" and len(last.step.outputs) == 1
    reads = (edge for node in nodes[1:] for edge in page.graph.into[node] if edge.kind == "values")
    return is_made and bool(page.graph.out_of[last]) and all(edge.source in nodes for edge in reads)


def _subtitle(page: AnalysedPage, node: FoldedStep) -> str:
    item, family = node.step.item, page.meanings[node].family
    opaque = page.say("diagram.opaque") if family == "opaque" else ""
    if not isinstance(item, Call):
        return opaque
    name = callee_name(page.analysed.tree.undecorated(item))
    # The unrolled iterations of a loop over modules would otherwise read alike.
    if node.step.node in page.graph.repeated and item.module and len(node.steps) == 1:
        name = f"{item.path.removeprefix(page.call.path).lstrip('.')}: {name}"
    if below := page.variant_below(node):
        return page.say("diagram.leads_to", name=name, layer=below.layer)
    if family in ("linear", "conv") and (op := main_op(page.analysed.tree, item)):
        arguments = page.analysed.formulas.bound(op).arguments
        if "input" in arguments and arguments["weight"].rank > 1:
            axis = 1 - arguments["weight"].rank
            return f"{name} {arguments['input'].shape[axis]} → {page.run.tensors[op.outputs[0]].shape[axis]}"
    return f"{name} · {opaque}" if opaque else name


def _badge(nodes: list[FoldedStep]) -> str:
    return f"{nodes[0].number}–{nodes[-1].number}" if len(nodes) > 1 else str(nodes[0].number)


def _kind(page: AnalysedPage, nodes: list[FoldedStep]) -> str:
    return min({page.kind_of(node) for node in nodes}, key=_KINDS_BY_RANK.index)


def statement_box(page: AnalysedPage, statement: StatementSteps) -> Box:
    """The statement as it is written, over the modules that it calls. It leads to the last one's page."""
    nodes = statement.nodes
    lines = wrapped(_PLACEMENT.sub(", …", statement.text), columns=44, most=4)
    subtitles = list(dict.fromkeys(filter(None, (_subtitle(page, node) for node in nodes))))
    if len(subtitles) > _MAX_LISTED:
        subtitles[_MAX_LISTED - 1 :] = ["…"]
    lines += [line for subtitle in subtitles for line in wrapped(subtitle, "note", 44, 2)]
    if shows_its_result(page, nodes):
        lines += result_lines(page, nodes[-1], nodes[-1].step.outputs)
    below = next(filter(None, map(page.variant_below, reversed(nodes))), None)
    steps = tuple(node.number for node in nodes)
    return Box(
        f"s{steps[0]}", _kind(page, nodes), lines, _badge(nodes), steps[0], page=id_of(below), steps=steps
    )


def _titled_box(page: AnalysedPage, group: Group, columns: int) -> Box:
    number = page.groups.index(group) + 1
    title = wrapped(str(page.title_of(group)), "title", columns, 4)
    return Box(f"g{number}", _kind(page, group.nodes), title, f"5.{number}", group=number)


def folded_box(page: AnalysedPage, group: Group) -> Box:
    """A group that stands for its steps in a long sequence diagram."""
    box = _titled_box(page, group, 38)
    box.lines.append(TextLine(page.say("diagram.folded", count=len(group.nodes), section=box.badge), "note"))
    box.badge = _badge(group.nodes)
    return box


def _shape_lines(page: AnalysedPage, key: str, edges: list[PageEdge]) -> list[TextLine]:
    tensors = dict.fromkeys(edge.tensor for edge in edges if edge.kind == "values")
    shapes = list(dict.fromkeys(str(shape_of(page.run, t, brief=True)) for t in tensors if t is not None))
    if len(shapes) > 2:
        shapes[1:] = [f"{shapes[1]} …"]
    return [line for shape in shapes for line in wrapped(page.say(key, shape=shape), "axes", 72, 2)]


def group_box(page: AnalysedPage, group: Group) -> Box:
    """A group with its steps, and the shapes that enter and leave it."""
    box, graph, inside = _titled_box(page, group, 52), page.graph, set(group.nodes)
    listed = group.nodes if len(group.nodes) <= _MAX_LISTED else group.nodes[: _MAX_LISTED - 1]
    for node in listed:
        box.lines += wrapped(shortened(f"{node.number} {graph.texts[node]}", 58), "note", 60, 1)
    if left_out := len(group.nodes) - len(listed):
        box.lines.append(TextLine(page.say("diagram.more_steps", count=left_out), "note"))
    entering = [edge for node in group.nodes for edge in graph.into[node] if edge.source not in inside]
    leaving = [edge for node in group.nodes for edge in graph.out_of[node] if edge.target not in inside]
    box.lines += _shape_lines(page, "diagram.in", entering) + _shape_lines(page, "diagram.out", leaving)
    return box
