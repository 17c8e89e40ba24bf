"""A diagram as DOT, for Graphviz to lay out or to draw."""

import html
from collections.abc import Iterator

from shapetrace.errors import UsageError
from shapetrace.report.diagrams import diagram as d
from shapetrace.report.diagrams.diagram import Arrow, Box, Diagram, Frame, TextLine

_ARROWS = {
    "values": "weight=4",
    "shape": "style=dotted arrowhead=onormal",
    "python": f'style=dashed color="{d.ARROW_INKS["python"]}"',
    "carried": f'style=dashed color="{d.ARROW_INKS["carried"]}" constraint=false',
    "stub": "penwidth=0.5 arrowhead=none",
}
_FLOWS = {
    "gradient": "style=solid dir=back",
    "zero": "style=dotted dir=back",
    "not_finite": "style=solid dir=back",
    "blocked": "style=dashed dir=none",
}


def _cell(line: TextLine, prefix: str, align: str) -> str:
    text = html.escape(prefix + line.text).replace("\\", "\\\\") or " "
    font = f'<font point-size="{d.FONT_SIZES[line.style] - 1}" color="{d.INKS[line.style]}">{text}</font>'
    return f'<tr><td align="{align}">{font}</td></tr>'


class _Printer:
    """Prints one diagram as DOT.

    Without `words`, each label is an empty block of the measured size, and Graphviz needs no font.
    """

    def __init__(self, diagram: Diagram, words: bool) -> None:
        self.diagram, self.words = diagram, words

    def label(self, lines: list[TextLine], badge: str = "", margin: int = 8) -> str:
        width, height = d.text_size(lines)
        if not self.words:
            size = f'fixedsize="true" width="{width + margin}" height="{height + 2}"'
            return f'<<table border="0" {size}><tr><td></td></tr></table>>'
        rows = "".join(
            _cell(line, f"{badge}  " if badge and not n else "", "left") for n, line in enumerate(lines)
        )
        return f'<<table border="0" cellspacing="0" cellpadding="1" width="{width + margin}">{rows}</table>>'

    def box(self, box: Box) -> str:
        width, height = d.box_size(box)
        size = f"width={width / 72:.3f} height={height / 72:.3f}"
        if not self.words:
            return f"{box.id} [{size}]"
        fill, outline = d.KINDS[box.kind]
        style = ' style="rounded,filled,dashed"' if box.kind == "stub" else ""
        outline, style = (d.MARKS[box.mark], f"{style} penwidth=3") if box.mark else (outline, style)
        label = self.label(box.lines + box.aside, box.badge, 0)
        if box.kind == "join":
            size = "shape=circle margin=0 width=0.3 height=0.3 fixedsize=true"
        return f'{box.id} [{size} fillcolor="{fill}" color="{outline}"{style} label={label}]'

    def arrow(self, number: int, arrow: Arrow) -> str:
        label = f" label={self.label(arrow.lines, margin=12)}" if arrow.lines else ""
        style = _ARROWS[arrow.style]
        if arrow.flow:  # a later attribute overrides an earlier one
            style += f' {_FLOWS[arrow.flow]} color="{d.FLOW_INKS[arrow.flow]}"'
        if not self.diagram.narrower and (arrow.source, arrow.target) in self.diagram.order:
            style += " weight=20"
        return f"{arrow.source} -> {arrow.target} [id=e{number} {style}{label}]"

    def frame(self, frame: Frame, indent: str) -> Iterator[str]:
        yield f"{indent}subgraph cluster_{frame.id} {{"
        label = self.label([TextLine(frame.label, "note")])
        outline = f'style="rounded,dashed" color="{d.LINE_INK}"'
        yield f"{indent}  graph [{outline} labeljust=l margin=12 label={label}]"
        yield from (f"{indent}  {box}" for box in frame.boxes)
        for inner in frame.frames:
            yield from self.frame(inner, indent + "  ")
        yield f"{indent}}}"

    def lines(self) -> Iterator[str]:
        diagram = self.diagram
        spacing = (
            "rankdir=LR ranksep=0.45 nodesep=0.14" if diagram.is_outline else "ranksep=0.26 nodesep=0.22"
        )
        if diagram.order and not diagram.narrower:  # a column of large boxes, whose arrows may have no label
            spacing = "ranksep=0.4 nodesep=0.22"
        yield "digraph {"
        yield f"  graph [{spacing} newrank=true pad=0.15 fontname=monospace]"
        if self.words:
            yield '  node [shape=box fontname=monospace style="rounded,filled" margin="0.1,0.04"]'
            yield f'  edge [color="{d.LINE_INK}" arrowsize=0.7 fontname=monospace]'
        else:  # Graphviz would copy each default into its answer for every box and arrow
            yield '  node [shape=box fixedsize=true label=""]'
            yield "  edge [arrowsize=0.7]"
        yield from (f"  {self.box(box)}" for box in diagram.boxes)
        for frame in diagram.frames:
            yield from self.frame(frame, "  ")
        yield from (f"  {self.arrow(number, arrow)}" for number, arrow in enumerate(diagram.arrows))
        pull = 3 if diagram.narrower else 20  # an order that only saves width gives way to the arrows
        drawn = {(arrow.source, arrow.target) for arrow in diagram.arrows}
        for upper, lower in (pair for pair in diagram.order if pair not in drawn):
            yield f"  {upper} -> {lower} [id=order style=invis weight={pull}]"
        yield "}\n"


def to_dot(diagram: Diagram, words: bool = True) -> str:
    return "\n".join(_Printer(diagram.plain(), words).lines())


def run_graphviz(dot: str, form: str, options: str = "", engine: str = "dot") -> bytes:
    try:
        import pygraphviz
    except ImportError as error:  # its Linux wheels leave these to the system, and slim containers lack them
        raise UsageError(
            f"Diagrams need pygraphviz, which cannot be loaded: {error}. On Debian or Ubuntu, install "
            "libglib2.0-0, libexpat1, libxext6 and libxrender1."
        ) from None
    return pygraphviz.AGraph(string=dot).draw(format=form, prog=engine, args=options)
