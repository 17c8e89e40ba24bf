"""Where the entries of the figure's legend go: in centred rows below it."""

from math import ceil

from shapetrace.report.diagrams.figure.geometry import MARGIN, Area
from shapetrace.report.diagrams.figure.parts import NOTE_SIZE, text_width

LEGEND_TEXT = 24  # from the start of an entry to its words
_ROW, _SPACE = 21, 16
_MIN_WIDTH = 480  # a narrow figure grows this far, so that its legend takes few rows


def legend_areas(entries: dict[str, str], width: float, height: float) -> tuple[dict[str, Area], Area]:
    """Each entry's, below a drawing of the given size, and that of both together."""
    needs = {kind: LEGEND_TEXT + text_width(words, NOTE_SIZE) + _SPACE for kind, words in entries.items()}
    width = max(width, min(sum(needs.values()) + 2 * MARGIN, _MIN_WIDTH))
    rows: list[dict[str, float]] = []
    total = sum(needs.values())
    even = total / max(ceil(total / (width - MARGIN)), 1)
    for kind, need in needs.items():
        if not rows or (taken := sum(rows[-1].values())) >= even or taken + need > width - MARGIN:
            rows.append({})
        rows[-1][kind] = need
    areas = {}
    for row in rows:
        x = (width - sum(row.values()) + _SPACE) / 2
        for kind, need in row.items():
            areas[kind] = Area(x, height, need - _SPACE, _ROW)
            x += need
        height += _ROW
    return areas, Area(0, 0, width, height + MARGIN / 2)
