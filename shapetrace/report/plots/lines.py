"""Line charts: panels of curves, one above the other, over one horizontal axis.

line_chart([Panel([Curve("norm", [1e-3, 0.2, None, 5])], "gradient", is_log=True)], "block", names)
"""

from collections.abc import Sequence
from html import escape
from math import ceil, floor

import numpy as np
from msgspec import Struct

from shapetrace.report.plots.svg import (
    ALARM,
    LINE_HEIGHT,
    NARROWEST,
    round_numbers,
    sheet,
    text,
    text_width,
    tick_text,
)
from shapetrace.report.views.labels import printable, shortened

_WIDTH, _LEFT, _SPAN = 620, 14, 82  # pixels, and percentages of them
_HEIGHTS = (150, 96)  # pixels, of the first panel and of each further one
_LEVELS = 600  # heights that a point can have
_MAX_DOTS, _MAX_NAMES, _NAME_LENGTH = 24, 18, 22
_FLATTEST = 2e-3  # a range below this share of the values is rounding, or needs too many digits
# Colour, width and dashes: any two of the first four differ in grey too.
_PENS = (
    ("#5b6675", 1.2, ""),
    ("#d9640f", 2.4, ""),
    ("#1f5fbf", 1.5, "5 3"),
    ("#1c8a55", 1.8, "1 4"),
    ("#1f5fbf", 1.2, ""),
)
_RULE = 'class="rule" stroke="#dde1e7"'


class Curve(Struct):
    """Values at consecutive positions. None leaves a gap; NaN and infinity leave one that is marked."""

    label: str
    values: Sequence[float | None] | np.ndarray
    start: int = 0  # the position of the first
    pen: int | None = None  # of five; by default the curves take them in turn
    has_line: bool = True  # otherwise only its points are drawn


class Panel(Struct):
    """Curves that share a vertical axis."""

    curves: Sequence[Curve]
    label: str = ""  # of that axis
    is_log: bool = False  # a value of 0 is then marked at the foot


def _scale(levels: np.ndarray, is_log: bool) -> tuple[float, float, dict[float, str]]:
    """The foot and the top of a vertical axis, and its ticks."""
    low, high = (float(levels.min()), float(levels.max())) if levels.size else (0.0, 0.0)
    if is_log:
        low, high = floor(low), floor(high) + 1
        return low, high, {power: tick_text(10.0**power) for power in round_numbers(low, high, 6, 1)}
    peak = max(-low, high) if max(-low, high) > 1e-300 else 1.0
    margin = 0.05 * high - 0.05 * low if high - low > _FLATTEST * peak else 0.1 * peak
    low, high = low - margin, high + margin
    return low, high, {value: tick_text(value) for value in round_numbers(low, high, 5)}


def _path(xs: list[int], ys: list[int]) -> str:
    """It breaks where a position is missing."""
    return f"M{xs[0]} {ys[0]}l0 0" + "".join([
        f" 1 {y - last_y}" if x == last_x + 1 else f"M{x} {y}l0 0"
        for last_x, last_y, x, y in zip(xs, ys, xs[1:], ys[1:])
    ])  # fmt: skip


def _stroke(pen: int, is_dots: bool = False) -> str:
    colour, width, dashes = _PENS[pen]
    dashed = f' stroke-dasharray="{dashes}"' if dashes and not is_dots else ""
    return f'class="pen{pen}" stroke="{colour}" stroke-width="{width + 3 * is_dots:g}"{dashed}'


class _Chart:
    """Draws from the top down."""

    def __init__(self, count: int, has_dots: bool) -> None:
        self.parts: list[str] = []
        self.y = 4.0
        self._last, self._has_dots, self._pens_taken = max(count - 1, 1), has_dots, 0

    def x(self, position: float) -> str:
        return f"{_LEFT + _SPAN * position / self._last:.4g}%"

    def panel(self, panel: Panel, height: int) -> None:
        pens = [
            place % len(_PENS) if curve.pen is None else curve.pen
            for place, curve in enumerate(panel.curves, self._pens_taken)
        ]
        self._pens_taken += len(pens)
        values = [np.array(curve.values, float) for curve in panel.curves]
        with np.errstate(all="ignore"):
            levels = [np.log10(each) if panel.is_log else each.clip(-1e300, 1e300) for each in values]
        drawn = [np.isfinite(each) & np.isfinite(level) for each, level in zip(values, levels)]
        shown = np.concatenate([level[kept] for level, kept in zip(levels, drawn)])
        low, high, ticks = _scale(shown, panel.is_log)

        zeros, faults = list[int](), list[int]()
        for curve, each, kept in zip(panel.curves, values, drawn):
            for place in (~kept).nonzero()[0].tolist():
                if curve.values[place] is not None:
                    (zeros if each[place] == 0 else faults).append(curve.start + place)
        marks = [("×", "NaN, ∞", faults, 8), ("▽", "0", zeros, height - 1)]
        keys = [(pen, curve.label, curve.has_line) for pen, curve in zip(pens, panel.curves) if curve.label]
        self._legend(panel.label, keys, [f"{sign} {meaning}" for sign, meaning, at, _ in marks if at])

        for tick, words in ticks.items():
            y = self.y + height * (high - tick) / (high - low)
            self.parts.append(
                f'<line {_RULE} x1="{self.x(0)}" x2="{_LEFT + _SPAN}%" y1="{y:.0f}" y2="{y:.0f}"/>'
            )
            self.parts.append(text(words, f"{_LEFT - 1}%", y + 4, "end"))
        self.parts.append(
            f'<svg x="{_LEFT}%" y="{self.y:.0f}" width="{_SPAN}%" height="{height}" overflow="visible" '
            f'viewBox="0 0 {self._last} {_LEVELS}" preserveAspectRatio="none" fill="none" '
            'stroke-linecap="round" stroke-linejoin="round">'
        )
        for curve, pen, level, kept in zip(panel.curves, pens, levels, drawn):
            ys = np.rint(_LEVELS * (high - level[kept]) / (high - low)).astype(int)
            self._curve(curve, pen, (kept.nonzero()[0] + curve.start).tolist(), ys.tolist())
        self.parts.append("</svg>")
        for sign, _, places, drop in marks:
            apart = {place * 60 // self._last: place for place in places}.values()
            paint = f' class="fault" fill="{ALARM}"'
            self.parts += [text(sign, self.x(place), self.y + drop, "middle", paint) for place in apart]
        self.y += height + 4

    def _curve(self, curve: Curve, pen: int, xs: list[int], ys: list[int]) -> None:
        paths = {False: _path(xs, ys)} if xs and curve.has_line else {}
        if xs and (self._has_dots or len(xs) == 1 or not curve.has_line):
            paths[True] = "".join([f"M{x} {y}h0" for x, y in zip(xs, ys)])
        for is_dots, path in paths.items():
            self.parts.append(
                f'<path {_stroke(pen, is_dots)} vector-effect="non-scaling-stroke" d="{path}"/>'
            )

    def _legend(self, label: str, keys: list[tuple[int, str, bool]], marks: list[str]) -> None:
        x = 8.0
        self.y += LINE_HEIGHT
        plain = [(None, words, False) for words in ([f"↑ {label}"] if label else [])]
        for pen, words, has_line in [*plain, *keys, *((None, mark, False) for mark in marks)]:
            words, indent = shortened(words, 44), 0 if pen is None else 22
            width = indent + text_width(words)
            if x > 8 and x + width > NARROWEST:
                x, self.y = 8, self.y + LINE_HEIGHT
            if pen is not None:
                sample = f"M{x:.0f} {self.y - 4:.0f}" + ("h17" if has_line else "m9 0h0")
                self.parts.append(f'<path {_stroke(pen, not has_line)} stroke-linecap="round" d="{sample}"/>')
            self.parts.append(text(words, round(x + indent), self.y))
            x += width + 12
        self.y += 10

    def numbers(self, count: int, ends: Sequence[str]) -> None:
        self.y += 11
        for position in round_numbers(0, max(count - 1, 1), 7, 1):
            self.parts.append(text(int(position), self.x(position), self.y, "middle"))
        self.y += LINE_HEIGHT * any(ends)
        for words, position, anchor in zip(ends, (0, self._last), ("start", "end")):
            self.parts.append(text(shortened(words, 20), self.x(position), self.y, anchor))

    def names(self, names: Sequence[str]) -> None:
        """They slant, and of many only some are printed. Each is its position's tooltip."""
        every, share = ceil(len(names) / _MAX_NAMES), _SPAN / self._last
        ends = [name if len(name) <= _NAME_LENGTH else "…" + name[1 - _NAME_LENGTH :] for name in names]
        for position, (name, end) in enumerate(zip(names, ends)):
            turned = text(end, 0, 3, "end", ' transform="rotate(-72)"') if position % every == 0 else ""
            self.parts.append(
                f'<svg x="{self.x(position)}" y="{self.y + 2:.0f}" overflow="visible">{turned}</svg>'
                f'<rect x="{self.x(position - 0.5)}" width="{share:.4g}%" height="{self.y:.0f}" opacity="0">'
                f"<title>{escape(printable(name), False)}</title></rect>"
            )
        self.y += max(map(text_width, ends)) + 2


def line_chart(
    panels: Sequence[Panel], axis: str, names: Sequence[str] = (), ends: Sequence[str] = ()
) -> str:
    """`axis` labels the horizontal axis, whose positions are numbered unless they have `names`.

    `ends`, such as dates, stand below the first and the last number.
    """
    curves = [curve for panel in panels for curve in panel.curves]
    count = max(curve.start + len(curve.values) for curve in curves)
    chart = _Chart(count, has_dots=bool(names) or count <= _MAX_DOTS)
    for place, panel in enumerate(panels):
        chart.panel(panel, _HEIGHTS[place > 0])
    chart.names(names) if names else chart.numbers(count, ends)
    chart.parts.append(text(f"{shortened(axis, 46)} →", f"{_LEFT + _SPAN}%", chart.y + LINE_HEIGHT, "end"))
    description = f"{', '.join(filter(None, (curve.label for curve in curves)))} × {axis}"
    return sheet(chart.parts, _WIDTH, chart.y + LINE_HEIGHT + 8, description)
