"""A diagram as a Mermaid flowchart."""

import re
from collections.abc import Iterator
from functools import lru_cache

from shapetrace.report.diagrams.diagram import INKS, KINDS, LINE_INK, MARKS, Diagram, Frame, TextLine

# What Mermaid, or the Markdown and HTML inside its labels, would read as syntax. The rest is left as typed,
# because people edit these blocks.
_UNSAFE = re.compile(
    r"""
    ["&<>`\\$~|%{};@] | :(?!\ )
    | (?<!\ )\* | \*(?!\ ) | (?<![^\W_])_ | _(?![^\W_])  # emphasis
    | (?<=\])[(\[:] | !(?=\[) | (?<=www)\.               # links
    | ^[-+=\#] | ^\d+(?=[.)])                            # blocks
    | (?<=direction)\s
    """,
    re.VERBOSE,
)
_NO_WRAPPING = '  %%{init: {"flowchart": {"wrappingWidth": 640}}}%%'  # the labels are wrapped already
_SHAPES = {"end": "([{}])", "join": "(({}))"}
_ARROWS = {"values": "-->", "shape": "-.->", "python": "-.->", "carried": "-.->", "stub": "-.-"}
_ARROWS |= {"gradient": "-->", "zero": "-.->", "not_finite": "==>", "blocked": "-.-"}


@lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    return _UNSAFE.sub(lambda found: "".join(f"#{ord(character)};" for character in found[0]), text)


def _label(lines: list[TextLine], badge: str = "") -> str:
    texts = [f"{badge} {line.text}" if badge and not place else line.text for place, line in enumerate(lines)]
    texts = [text.strip() for text in texts if text.strip()]
    escaped = [_escaped(text) for text in texts]
    # Mermaid undoes the escapes too early in a label that holds a tag, so there a newline replaces <br>.
    joint = "<br>" if escaped == texts else "\n    "
    return f'"{joint.join(escaped) or " "}"'


def _frame(frame: Frame, indent: str) -> Iterator[str]:
    yield f"{indent}subgraph {frame.id}[{_label([TextLine(frame.label)])}]"
    yield from (f"{indent}  {box}" for box in frame.boxes)
    for inner in frame.frames:
        yield from _frame(inner, indent + "  ")
    yield f"{indent}end"
    yield f"{indent}style {frame.id} fill:none,stroke:{LINE_INK}"


def to_mermaid(diagram: Diagram) -> str:
    diagram = diagram.plain()
    # Mermaid has no tip at an arrow's start, so the backward pass is drawn from the bottom up.
    direction = -1 if any(arrow.flow for arrow in diagram.arrows) else 1
    lines = [f"flowchart {'LR' if diagram.is_outline else 'TB'[::direction]}"]
    for box in diagram.boxes:
        label = _label(box.lines + box.aside, box.badge)
        lines.append(f"  {box.id}{_SHAPES.get(box.kind, '[{}]').format(label)}:::is_{box.kind}")
    for frame in diagram.frames:
        lines += _frame(frame, "  ")
    for arrow in diagram.arrows:
        label = f"|{_label(arrow.lines)}|" if arrow.lines else ""
        lines.append("  " + f" {_ARROWS[arrow.look]}{label} ".join((arrow.source, arrow.target)[::direction]))
    joined = {(arrow.source, arrow.target) for arrow in diagram.arrows}
    lines += ["  " + " ~~~ ".join(pair[::direction]) for pair in diagram.order if pair not in joined]
    lines += [
        f"  style {box.id} stroke:{MARKS[box.mark]},stroke-width:4px" for box in diagram.boxes if box.mark
    ]
    for kind in dict.fromkeys(box.kind for box in diagram.boxes):
        lines.append(
            f"  classDef is_{kind} fill:{KINDS[kind][0]},stroke:{KINDS[kind][1]},color:{INKS['main']}"
        )
    return "\n".join([*lines, _NO_WRAPPING, ""])
