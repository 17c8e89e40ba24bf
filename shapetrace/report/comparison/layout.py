"""Two sequence diagrams made narrow enough to stand beside one another."""

from collections.abc import Iterator
from itertools import product, zip_longest

from msgspec.structs import replace

from shapetrace.report.diagrams.diagram import Diagram, TextLine, wrapped
from shapetrace.report.diagrams.layout import Layout, lay_out

ROW_WIDTH = 1328  # what 1265 px, a 1280 px window less its scroll bar, show of two diagrams with 11 px text
_NARROW, _NARROWEST = 31, 24  # columns of text


def _with_shapes_in_boxes(diagram: Diagram) -> Diagram:
    """Labels on arrows cost the most width. They stay only where they tell a step's results apart."""
    labels: dict[str, list[list[TextLine]]] = {}
    for arrow in diagram.arrows:
        if arrow.lines:
            labels.setdefault(arrow.source, []).append(arrow.lines)
    # After the first arrow that carries a tensor, the others show its name alone.
    moved = {
        source: first
        for source, (first, *others) in labels.items()
        if all(len(other) == 1 and first[0].text.startswith(f"{other[0].text} (") for other in others)
    }
    return replace(
        diagram,
        boxes=[replace(box, lines=box.lines + moved.get(box.id, [])) for box in diagram.boxes],
        arrows=[replace(arrow, lines=[]) if arrow.source in moved else arrow for arrow in diagram.arrows],
    )


def _rewrapped(diagram: Diagram, columns: int) -> Diagram:
    def narrow(lines: list[TextLine]) -> list[TextLine]:
        return [part for line in lines for part in wrapped(line.text, line.style, columns)]

    return replace(
        diagram,
        boxes=[replace(box, lines=narrow(box.lines)) for box in diagram.boxes],
        arrows=[replace(arrow, lines=narrow(arrow.lines)) for arrow in diagram.arrows],
    )


def _forms(diagram: Diagram) -> Iterator[Diagram]:
    """Ever narrower, by and large."""
    compact = _with_shapes_in_boxes(diagram)
    for forms in ([compact, _rewrapped(compact, _NARROW)], [_rewrapped(compact, _NARROWEST)]):
        for order, form in product([[], *diagram.narrower], forms):
            yield replace(form, order=order, narrower=[order])


def side_by_side(diagrams: list[Diagram]) -> list[Diagram]:
    """Narrowed no more than it takes. If they cannot share a row, they stay as they are."""
    # Diagrams that are much alike are drawn alike, so that the eye finds what is not.
    are_alike = len({(len(diagram.boxes), len(diagram.narrower)) for diagram in diagrams}) == 1
    tried: list[list[tuple[Diagram, Layout]]] = [[] for _ in diagrams]
    for forms in zip_longest(*map(_forms, diagrams)):
        for earlier, form in zip(tried, forms):
            earlier += [(form, lay_out(form))] if form else []
        rows = zip(*tried) if are_alike else product(*tried)
        fitting = [row for row in rows if sum(layout.width for _, layout in row) <= ROW_WIDTH]
        if fitting:
            return [form for form, _ in min(fitting, key=lambda row: sum(layout.height for _, layout in row))]
    return diagrams
