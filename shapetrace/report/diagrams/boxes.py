"""What the boxes of a page's diagrams say."""

import re

from shapetrace.analysis.meaning.groups import Group
from shapetrace.analysis.meaning.purposes import callee_name, main_op
from shapetrace.analysis.outline import id_of
from shapetrace.analysis.page.graph import PageEdge
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.records.schema import Call, Run
from shapetrace.report.diagrams.diagram import KINDS, Box, TextLine, wrapped
from shapetrace.report.views.analysed_run import AnalysedPage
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
    return [line for tensor in tensors[:2] for line in tensor_lines(page.run, tensor, names.get(tensor, ""))]


def shows_its_result(page: AnalysedPage, node: FoldedStep) -> bool:
    """A tensor made from nothing is shown like an input, in its box, and its arrows stay bare."""
    is_made = page.meanings[node].family == "factory" and len(node.step.outputs) == 1
    return is_made and bool(page.wiring.out_of[node])


def _subtitle(page: AnalysedPage, node: FoldedStep) -> str:
    item, family = node.step.item, page.meanings[node].family
    opaque = page.say("diagram.opaque") if family == "opaque" else ""
    if not isinstance(item, Call):
        return opaque
    name = callee_name(page.analysed.tree.undecorated(item))
    # The unrolled iterations of a loop over modules would otherwise read alike.
    if node.step.node in page.wiring.repeated and item.module and len(node.steps) == 1:
        name = f"{item.path.removeprefix(page.call.path).lstrip('.')}: {name}"
    if below := page.variant_below(node):
        return page.say("diagram.leads_to", name=name, layer=below.layer)
    if family in ("linear", "conv") and (op := main_op(page.analysed.tree, item)):
        arguments = page.analysed.describer.axes_of(op).bound.arguments
        if "input" in arguments and arguments["weight"].rank > 1:
            axis = 1 - arguments["weight"].rank
            return f"{name} {arguments['input'].shape[axis]} → {page.run.tensors[op.outputs[0]].shape[axis]}"
    return f"{name} · {opaque}" if opaque else name


def step_box(page: AnalysedPage, node: FoldedStep) -> Box:
    has_result = shows_its_result(page, node)
    lines = wrapped(_PLACEMENT.sub(", …", page.wiring.texts[node]), columns=26 if has_result else 38)
    if subtitle := _subtitle(page, node):
        lines += wrapped(subtitle, "note", 44, 2)
    if has_result:
        lines += result_lines(page, node, node.step.outputs)
    number, below = node.number, id_of(page.variant_below(node))
    return Box(f"s{number}", page.kind_of(node), lines, str(number), step=number, page=below)


def _titled_box(page: AnalysedPage, group: Group, columns: int) -> Box:
    number = page.groups.index(group) + 1
    kind = min({page.kind_of(node) for node in group.nodes}, key=_KINDS_BY_RANK.index)
    title = wrapped(str(page.title_of(group)), "title", columns, 4)
    return Box(f"g{number}", kind, title, f"5.{number}", group=number)


def folded_box(page: AnalysedPage, group: Group) -> Box:
    """A group that stands for its steps in a long sequence diagram."""
    box = _titled_box(page, group, 38)
    box.lines.append(TextLine(page.say("diagram.folded", count=len(group.nodes), section=box.badge), "note"))
    box.badge = f"{group.nodes[0].number}–{group.nodes[-1].number}"
    return box


def _shape_lines(page: AnalysedPage, key: str, wires: list[PageEdge]) -> list[TextLine]:
    tensors = dict.fromkeys(wire.tensor for wire in wires if wire.kind == "values")
    shapes = list(dict.fromkeys(str(shape_of(page.run, t, brief=True)) for t in tensors if t is not None))
    if len(shapes) > 2:
        shapes[1:] = [f"{shapes[1]} …"]
    return [line for shape in shapes for line in wrapped(page.say(key, shape=shape), "axes", 72, 2)]


def group_box(page: AnalysedPage, group: Group) -> Box:
    """A group with its steps, and the shapes that enter and leave it."""
    box, wiring, inside = _titled_box(page, group, 52), page.wiring, set(group.nodes)
    listed = group.nodes if len(group.nodes) <= _MAX_LISTED else group.nodes[: _MAX_LISTED - 1]
    for node in listed:
        box.lines += wrapped(shortened(f"{node.number} {wiring.texts[node]}", 58), "note", 60, 1)
    if left_out := len(group.nodes) - len(listed):
        box.lines.append(TextLine(page.say("diagram.more_steps", count=left_out), "note"))
    entering = [wire for node in group.nodes for wire in wiring.into[node] if wire.source not in inside]
    leaving = [wire for node in group.nodes for wire in wiring.out_of[node] if wire.target not in inside]
    box.lines += _shape_lines(page, "diagram.in", entering) + _shape_lines(page, "diagram.out", leaving)
    return box
