"""A page's two diagrams: what ran, in order, and what it is for."""

import re
from collections.abc import Callable, Iterable
from itertools import groupby, pairwise

from shapetrace.analysis.meaning.groups import Group
from shapetrace.analysis.meaning.purposes import callee_name, main_op
from shapetrace.analysis.outline import id_of
from shapetrace.analysis.page.loops import Block, Loop, Node, nodes_in
from shapetrace.analysis.page.steps import Given
from shapetrace.analysis.page.wiring import Wire
from shapetrace.report.diagrams.diagram import Arrow, Box, Diagram, Frame, Line, wrapped
from shapetrace.report.labels import shape_of, shortened
from shapetrace.report.study import PageStudy
from shapetrace.schema import Call

MAX_NODES = 30
_PLACEMENT = re.compile(r"(?:, (?:dtype|device)=[\w.]+)+(?=\))")  # says nothing about shapes
_MAX_STUBS = 4
_MAX_INPUTS = 6
_MAX_LISTED = 5
_MAX_PARTS = 4  # diagrams for one folded group


def _numbers(nodes: list[Node]) -> str:
    first, last = nodes[0].number, nodes[-1].number
    return str(first) if first == last else f"{first}–{last}"


def _loose_ends(nodes: list[Node], neighbours: Callable[[Node], list[Node]]) -> list[Node]:
    """A few of the nodes that have no such neighbour among the others."""
    members = set(nodes)
    return [node for node in nodes if members.isdisjoint(neighbours(node))][:3]


class PageDiagrams:
    def __init__(self, page: PageStudy) -> None:
        self.page, self.wiring, self.run, self.say = page, page.wiring, page.run, page.say
        self.inputs = [given for given in self.wiring.steps.given.values() if self.wiring.out_of[given]]
        # A tensor made from nothing is shown like an input, in its box, and its arrows stay bare.
        self.origins = {
            node
            for node in self.wiring.nodes
            if page.meanings[node].family == "factory"
            and len(node.step.outputs) == 1
            and self.wiring.out_of[node]
        }
        self.folded = self._groups_to_fold()

    def _groups_to_fold(self) -> list[Group]:
        count = len(self.wiring.nodes) + min(len(self.inputs), _MAX_INPUTS) + 1
        folded = []
        for group in sorted(self.page.groups, key=lambda group: -len(group.nodes)):
            if count > MAX_NODES and len(group.nodes) > 1:
                folded.append(group)
                count -= len(group.nodes) - 1
        return folded

    def _tensor_lines(self, tensor: int, name: str) -> list[Line]:
        shape = shape_of(self.run, tensor, brief=True)
        first = wrapped(f"{shortened(name, 28)} {shape.numbers}".strip(), "shape", 48, 1)
        return first + (wrapped(shape.axes, "axes", 30, 3) if shape.axes else [])

    def _result_lines(self, node: Node, tensors: list[int]) -> list[Line]:
        return [line for t in tensors[:2] for line in self._tensor_lines(t, node.step.results.get(t, ""))]

    def _subtitle(self, node: Node) -> str:
        item = node.step.item
        if not isinstance(item, Call):
            return self.say("diagram.opaque") if item.opaque else ""
        if below := self.page.page_below(node):
            return self.say(
                "diagram.leads_to", name=callee_name(self.wiring.tree.undecorated(item)), layer=below.layer
            )
        op = main_op(self.wiring.tree, item)
        if op and op.opaque:
            return f"{callee_name(item)} · {self.say('diagram.opaque')}"
        if op and op.outputs and self.page.meanings[node].family in ("linear", "conv"):
            before, after = (self.run.tensors[tensor].shape for tensor in (op.inputs[0], op.outputs[0]))
            axis = (
                -1
                if self.page.meanings[node].family == "linear"
                else 1 - len(self.run.tensors[op.inputs[1]].shape)
            )
            return f"{callee_name(item)} {before[axis]} → {after[axis]}"
        return callee_name(item)

    def _step_box(self, node: Node) -> Box:
        lines = wrapped(
            _PLACEMENT.sub(", …", self.wiring.texts[node]), columns=26 if node in self.origins else 38
        )
        if subtitle := self._subtitle(node):
            lines += wrapped(subtitle, "note", 44, 2)
        if node in self.origins:
            lines += self._result_lines(node, node.step.outputs)
        below = self.page.page_below(node)
        return Box(
            f"s{node.number}",
            self.page.kind_of(node),
            lines,
            str(node.number),
            node.number,
            page=id_of(below),
        )

    def _group_box(self, group: Group, detailed: bool) -> Box:
        number = self.page.groups.index(group) + 1
        lines = wrapped(str(self.page.title_of(group)), "title", 52 if detailed else 38, 4)
        kinds = {self.page.kind_of(node) for node in group.nodes}
        kind = next(
            kind for kind in ("failed", "call", "weights", "compute", "reshape", "other") if kind in kinds
        )
        if not detailed:
            note = self.say("diagram.folded", count=len(group.nodes), section=f"5.{number}")
            return Box(f"g{number}", kind, [*lines, Line(note, "note")], _numbers(group.nodes), group=number)
        listed = group.nodes if len(group.nodes) <= _MAX_LISTED else group.nodes[: _MAX_LISTED - 1]
        for node in listed:
            lines += wrapped(shortened(f"{node.number} {self.wiring.texts[node]}", 58), "note", 60, 1)
        if len(listed) < len(group.nodes):
            lines.append(Line(self.say("diagram.more_steps", count=len(group.nodes) - len(listed)), "note"))
        for key, tensors in zip(("diagram.in", "diagram.out"), self.boundary(group)):
            shapes = list(dict.fromkeys(str(shape_of(self.run, tensor, brief=True)) for tensor in tensors))
            for shape in shapes[:2]:
                lines += wrapped(
                    self.say(key, shape=shape + " …" * (len(shapes) > 2 and shape is shapes[1])),
                    "axes",
                    72,
                    2,
                )
        return Box(f"g{number}", kind, lines, f"5.{number}", group=number)

    def boundary(self, group: Group) -> tuple[list[int], list[int]]:
        """The tensors whose values enter and leave a group."""
        inside = set(group.nodes)
        entering = (
            wire for node in group.nodes for wire in self.wiring.into[node] if wire.source not in inside
        )
        leaving = (
            wire for node in group.nodes for wire in self.wiring.out_of[node] if wire.target not in inside
        )
        return tuple(  # type: ignore[return-value]
            list(
                dict.fromkeys(
                    wire.tensor for wire in wires if wire.tensor is not None and wire.kind == "values"
                )
            )
            for wires in (entering, leaving)
        )

    def _ends(self, diagram: Diagram, ids: dict[Node | Given | None, str], with_shapes: bool = True) -> None:
        """Boxes for the inputs and the result."""
        shown = self.inputs if len(self.inputs) <= _MAX_INPUTS else self.inputs[: _MAX_INPUTS - 1]
        for place, given in enumerate(self.inputs):
            ids[given] = f"in{min(place, len(shown))}"
            if place < len(shown):
                name = given.name or self.say("diagram.from_outside")
                lines = self._tensor_lines(given.tensor, name) if with_shapes else wrapped(name)
                diagram.boxes.append(Box(ids[given], "end", lines))
        if len(shown) < len(self.inputs):
            more = self.say("diagram.more_inputs", count=len(self.inputs) - len(shown))
            diagram.boxes.append(Box(f"in{len(shown)}", "end", [Line(more, "note")]))
        if self.wiring.into[None]:
            ids[None] = "result"
            diagram.boxes.append(Box("result", "end", [Line("return")]))

    def _is_idle(self, wire: Wire) -> bool:
        """A tensor that is handed to a call which ignores it, and that the diagram shows in use elsewhere."""
        to_call = wire.kind == "shape" and wire.target is not None and isinstance(wire.target.step.item, Call)
        return to_call and any(other.kind == "values" for other in self.wiring.out_of[wire.source])

    def _connect(
        self,
        diagram: Diagram,
        ids: dict[Node | Given | None, str],
        wires: Iterable[Wire],
        shapes: bool = True,
    ) -> None:
        arrows: dict[tuple[str, str, str], list[Wire]] = {}
        for wire in wires:
            if wire.source in ids and wire.target in ids and not self._is_idle(wire):
                source, target = ids[wire.source], ids[wire.target]
                if source != target or (wire.is_carried and source[0] == "s"):
                    arrows.setdefault(
                        (source, target, "carried" if wire.is_carried else wire.kind), []
                    ).append(wire)
        labelled: set[tuple[str, int]] = set()
        for (source, target, style), bundle in arrows.items():
            if style != "values" and (source, target, "values") in arrows:
                continue
            lines: list[Line] = []
            named = {wire.tensor: wire.name for wire in bundle if wire.tensor is not None}
            tensors, names = list(named), list(filter(None, named.values()))
            is_in_box = source.startswith("in") or (source[0] == "s" and bundle[0].source in self.origins)
            if style == "carried" or is_in_box:
                names = []
            elif shapes and style == "values" and any((source, tensor) not in labelled for tensor in tensors):
                lines = [line for tensor in tensors[:2] for line in self._tensor_lines(tensor, named[tensor])]
                lines += [Line("…", "shape")] * (len(tensors) > 2)
                labelled.update((source, tensor) for tensor in tensors)
            if names and not lines:
                lines = wrapped(", ".join(dict.fromkeys(names)), "shape", 32, 2)
            diagram.arrows.append(Arrow(source, target, lines, style))  # type: ignore[arg-type]

    def _frames(self, block: Block, ids: dict[Node | Given | None, str], prefix: str = "loop") -> list[Frame]:
        frames = []
        for place, loop in enumerate(block):
            if isinstance(loop, Loop):
                boxes = [
                    ids[node]
                    for node in loop.body
                    if isinstance(node, Node) and ids.get(node, "").startswith("s")
                ]
                inner = self._frames(loop.body, ids, f"{prefix}{place}_")
                if boxes or inner:
                    label = wrapped(f"×{loop.count}  {shortened(loop.header, 48)}", "note", 80, 1)[0].text
                    if any(node.varies for node in nodes_in(loop.body)):
                        label += f" · {self.say('diagram.varies')}"
                    frames.append(Frame(f"{prefix}{place}", label, boxes, inner))
        return frames

    def _stubs(self, diagram: Diagram, ids: dict[Node | Given | None, str]) -> None:
        """What did not happen: branches not taken, results and inputs not used."""
        longest = sorted((b for b in self.page.branches if b.computes), key=lambda branch: -len(branch.lines))
        after: dict[str | None, list[Line]] = {}
        for branch in sorted(longest[:_MAX_STUBS], key=lambda branch: branch.test_line):
            earlier = [node for node in self.wiring.nodes if node.step.item.visit < branch.visit]
            anchor = ids[earlier[-1]] if earlier else ids[self.inputs[0]] if self.inputs else None
            condition = self.say(
                "diagram.else_of" if branch.is_else else "diagram.if", condition=branch.condition
            )
            first, *rest = wrapped(condition, "note", 32, 2)
            after.setdefault(anchor, []).extend([first, *(Line(f"… {line.text}", "note") for line in rest)])
        for place, (anchor, lines) in enumerate(
            list(after.items())[: max(MAX_NODES + 2 - len(diagram.boxes), 0)]
        ):
            diagram.boxes.append(
                Box(f"branch{place}", "stub", [*lines, Line(self.say("diagram.not_taken"), "shape")])
            )
            if anchor:
                diagram.arrows.append(Arrow(anchor, f"branch{place}", style="stub"))
        for node in self.wiring.nodes:
            dropped = self.wiring.dropped(node) if ids[node][0] == "s" else []
            if dropped and len(diagram.boxes) < MAX_NODES + 2:
                lines = self._result_lines(node, dropped)
                diagram.boxes.append(
                    Box(f"drop{node.number}", "stub", [*lines, Line(self.say("diagram.not_used"), "note")])
                )
                diagram.arrows.append(Arrow(ids[node], f"drop{node.number}", style="stub"))

    def _narrower(self, diagram: Diagram, ids: dict[Node, str]) -> list[list[tuple[str, str]]]:
        """Two ways to trade width for height: each group below the last, and then each step."""
        group_of = {node: group for group in self.page.groups for node in group.nodes}
        stages = [list(stage) for _, stage in groupby(ids, lambda node: (group_of[node], len(node.steps)))]
        staged = [
            (ids[last], ids[first])
            for upper, lower in pairwise(stages)
            for last in _loose_ends(upper, self.wiring.consumers)
            for first in _loose_ends(lower, self.wiring.producers)
            if ids[last] != ids[first]
        ]
        inputs = [box.id for box in diagram.boxes if box.id.startswith("in")]
        steps = list(dict.fromkeys(ids.values()))
        on_top = [(box, steps[0]) for box in inputs if steps] + list(zip(inputs, inputs[3:]))
        return [staged + on_top, list(pairwise(steps)) + on_top]

    def _finished(self, diagram: Diagram) -> Diagram:
        used = {box.kind for box in diagram.boxes} | {arrow.style for arrow in diagram.arrows}
        diagram.legend = {kind: words for kind, words in self.say.table("legend").items() if kind in used}
        return diagram

    def _new(self, suffix: str, heading: str) -> Diagram:
        return Diagram(f"{self.page.page.id}.{suffix}", f"{self.page.call.name}: {self.say(heading)}")

    def sequence(self) -> Diagram:
        diagram = self._new("sequence", "section.sequence")
        ids: dict[Node | Given | None, str] = {}
        self._ends(diagram, ids)
        folded = {node: group for group in self.folded for node in group.nodes}
        for node in self.wiring.nodes:
            if node not in ids:
                box = (
                    self._group_box(folded[node], detailed=False) if node in folded else self._step_box(node)
                )
                diagram.boxes.append(box)
                ids.update(dict.fromkeys(folded[node].nodes if node in folded else [node], box.id))
        self._connect(diagram, ids, self.wiring.wires)
        diagram.frames = self._frames(self.wiring.block, ids)
        self._stubs(diagram, ids)
        diagram.narrower = self._narrower(diagram, {node: ids[node] for node in self.wiring.nodes})
        if not diagram.boxes:
            diagram.boxes.append(Box("none", "stub", [Line(self.say("diagram.no_steps"), "note")]))
        return self._finished(diagram)

    def unfolded(self, group: Group) -> list[Diagram]:
        """The steps of a group that the sequence diagram shows as one box."""
        if group not in self.folded:
            return []
        size = MAX_NODES - _MAX_INPUTS
        parts = -(-len(group.nodes) // size)
        size = -(-len(group.nodes) // parts)
        diagrams = []
        for part in range(min(parts, _MAX_PARTS)):
            nodes = group.nodes[part * size : (part + 1) * size]
            diagram = self._new(f"steps-{nodes[0].number}-{nodes[-1].number}", "section.sequence")
            ids: dict[Node | Given | None, str] = {node: f"s{node.number}" for node in nodes}
            wires = [wire for node in nodes for wire in self.wiring.into[node]]
            for wire in wires:
                if wire.source not in ids and wire.tensor is not None and len(diagram.boxes) < _MAX_INPUTS:
                    ids[wire.source] = f"in{len(diagram.boxes)}"
                    origin = f"#{wire.source.number}" if isinstance(wire.source, Node) else wire.source.name
                    diagram.boxes.append(
                        Box(ids[wire.source], "end", self._tensor_lines(wire.tensor, origin))
                    )
            diagram.boxes += map(self._step_box, nodes)
            leaving = [wire for node in nodes for wire in self.wiring.out_of[node] if wire.target not in ids]
            if leaving:
                ids.update(dict.fromkeys((wire.target for wire in leaving), "onward"))
                diagram.boxes.append(Box("onward", "end", [Line(self.say("diagram.onward"), "note")]))
            self._connect(diagram, ids, wires + leaving)
            diagram.frames = self._frames(self.wiring.block, ids)
            diagram.narrower = self._narrower(diagram, {node: ids[node] for node in nodes})
            diagrams.append(self._finished(diagram))
        return diagrams

    def groups(self) -> Diagram:
        diagram = self._new("groups", "section.groups")
        ids: dict[Node | Given | None, str] = {}
        self._ends(diagram, ids, with_shapes=False)
        for group in self.page.groups:
            diagram.boxes.append(self._group_box(group, detailed=True))
            ids.update(dict.fromkeys(group.nodes, diagram.boxes[-1].id))
        self._connect(
            diagram,
            ids,
            (w for w in self.wiring.wires if w.kind != "shape" and not w.is_carried),
            shapes=False,
        )
        # An index reads from top to bottom, and wide boxes side by side would not fit a page.
        boxes = [box.id for box in diagram.boxes if box.group]
        diagram.order = list(pairwise(boxes))
        linked = {end for arrow in diagram.arrows for end in (arrow.source, arrow.target)}
        diagram.boxes = [box for box in diagram.boxes if box.group or box.id in linked]
        if not diagram.boxes:
            diagram.boxes.append(Box("none", "stub", [Line(self.say("diagram.no_steps"), "note")]))
        return self._finished(diagram)
