"""A map of output position against input position, as SVG for the HTML report and the notes."""

from html import escape

import numpy as np
from msgspec import Struct

from shapetrace.analysis.local_names import size_text
from shapetrace.analysis.mixing.maps import Map, step_of
from shapetrace.records.schema import AxisRef, Run
from shapetrace.report.diagrams.diagram import FONT, INKS, PAPER
from shapetrace.report.views.labels import printable, shortened
from shapetrace.report.wording import Wording

_SIDE, _LEFT, _TOP, _MARGIN = 132, 42, 50, 10  # pixels
_MAX_RULED = 33  # cells to a side that get lines between them
_FILLS = {"nothing": "#f0f2f5", "possible": "#9cc2ee", "seen": "#1f5fbf"}


class MapView(Struct):
    """`name` is that of its file among the notes' diagrams."""

    name: str
    svg: str
    is_measured: bool


def _cells(kind: str, cells: np.ndarray) -> str:
    edges = np.diff(cells.astype(np.int8), prepend=0, append=0)
    runs = zip(np.argwhere(edges > 0).tolist(), np.nonzero(edges < 0)[1].tolist())
    path = "".join([f"M{start} {row}H{stop}v1H{start}z" for (row, start), stop in runs])
    return f'<path class="{kind}" fill="{_FILLS[kind]}" d="{path}"/>'


def _rules(rows: int, columns: int) -> str:
    across = [f"M0 {row}H{columns}" for row in range(1, rows if rows <= _MAX_RULED else 0)]
    down = [f"M{column} 0V{rows}" for column in range(1, columns if columns <= _MAX_RULED else 0)]
    paint = f'stroke="{PAPER}" vector-effect="non-scaling-stroke"'
    return f'<path class="rules" {paint} d="{"".join(across + down)}"/>'


def _text(words: object, x: float, y: float, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(str(words), False)}</text>'


def map_view(run: Run, say: Wording, drawn: Map, name: str) -> MapView:
    def caption(key: str, ref: AxisRef) -> str:
        axis = size_text(run, *ref) or say("values.axis", axis=ref[1])
        return say(key, axis=shortened(printable(axis), 17))

    rows, columns = drawn.possible.shape
    height, width = (run.tensors[tensor].shape[axis] for tensor, axis in (drawn.output, drawn.input))
    layers = [f'<path class="nothing" fill="{_FILLS["nothing"]}" d="M0 0H{columns}V{rows}H0z"/>']
    layers.append(_cells("possible", drawn.possible))
    layers += [] if drawn.seen is None else [_cells("seen", drawn.seen)]
    along, down = caption("map.input", drawn.input), caption("map.output", drawn.output)
    texts = [
        _text(f"↓ {down}", _MARGIN, 16, "start"),
        _text(f"→ {along}", _MARGIN, 30, "start"),
        _text(0, _LEFT, _TOP - 4, "start"),
        _text(width - 1, _LEFT + _SIDE, _TOP - 4, "end"),
        _text(0, _LEFT - 3, _TOP + 9, "end"),
        _text(height - 1, _LEFT - 3, _TOP + _SIDE - 1, "end"),
    ]
    total = _LEFT + _SIDE + _MARGIN, _TOP + _SIDE + _MARGIN
    if max(steps := (step_of(height), step_of(width))) > 1:
        texts.append(
            _text(say("map.step", rows=steps[0], columns=steps[1]), _LEFT + _SIDE, total[1] + 4, "end")
        )
        total = total[0], total[1] + _MARGIN
    place = f"translate({_LEFT} {_TOP}) scale({_SIDE / columns:.4f} {_SIDE / rows:.4f})"
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="map" width="{total[0]}" height="{total[1]}" '
        f'viewBox="0 0 {total[0]} {total[1]}" role="img" aria-label="{escape(f"{down} × {along}")}">'
        f'<rect class="paper" width="{total[0]}" height="{total[1]}" rx="8" fill="{PAPER}"/>'
        f'<g transform="{place}">{"".join(layers)}{_rules(rows, columns)}</g>'
        f'<g font-family="{FONT}" font-size="11" fill="{INKS["note"]}">{"".join(texts)}</g></svg>'
    )
    return MapView(name, svg, drawn.seen is not None)
