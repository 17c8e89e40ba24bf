"""Heat maps and images: a plane of cells as a PNG inside an SVG that labels it."""

import struct
import zlib
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from math import log

import numpy as np

from shapetrace.report.plots.svg import LINE_HEIGHT, NARROWEST, scalable, sheet, text, text_width, tick_text
from shapetrace.report.views.labels import shortened

_LEFT, _SIDE, _THINNEST = 40, 208, 40  # pixels
_NAMED_CELL, _MAX_NAMES, _NAME_LENGTH = 12, 32, 14  # pixels for each name; how many, and how long
_BAR_ROOM = 84  # pixels, for the scale and its numbers
_DIMMEST_MEAN = 0.35  # as a share of the scale
_LEVELS = 63  # colours; one more stands for NaN and infinity
# From dark to light, so that it reads in grey too.
_RAMP = ((20, 24, 82), (40, 94, 168), (48, 160, 150), (170, 208, 90), (255, 247, 190))
_NOT_FINITE = (230, 30, 60)


@cache
def _palette() -> bytes:
    stops = np.linspace(0, _LEVELS - 1, len(_RAMP))
    ramp = np.stack([np.interp(range(_LEVELS), stops, colour) for colour in zip(*_RAMP)], axis=1)
    return ramp.astype(np.uint8).tobytes() + bytes(_NOT_FINITE)


def _image(pixels: np.ndarray, x: float, y: float, width: float, height: float) -> str:
    """`pixels` are places in the palette, or with a third axis red, green and blue."""
    rows, columns, *colours = pixels.shape
    lines = np.zeros((rows, 1 + pixels[0].size), np.uint8)  # each begins with its filter, which is none
    lines[:, 1:] = pixels.reshape(rows, -1)
    chunks = [
        b"IHDR" + struct.pack(">2I5B", columns, rows, 8, 2 if colours else 3, 0, 0, 0),
        *([] if colours else [b"PLTE" + _palette()]),
        b"IDAT" + zlib.compress(lines.tobytes(), 1),
        b"IEND",
    ]
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    )
    return (
        f'<image x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" '
        'preserveAspectRatio="none" style="image-rendering:pixelated" '
        f'href="data:image/png;base64,{b64encode(png).decode()}"/>'
    )


def _exponent(shares: np.ndarray) -> float:
    """Below 1 where a few large weights, such as a causal first row's 1, would leave all others dark."""
    mean = shares[shares > 0].mean() if (shares > 0).any() else 1
    return log(_DIMMEST_MEAN) / log(mean) if mean < _DIMMEST_MEAN else 1


def _short(name: str) -> str:
    """Columns often differ only at their end, as `sensor_001` does."""
    return name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 6]}…{name[-5:]}"


def picture(
    cells: np.ndarray,
    down: str,
    across: str,
    step: int = 1,
    are_weights: bool = False,
    names: Sequence[Sequence[str]] = ((), ()),
) -> str:
    """A heat map with its scale, or an image if `cells` has three colours along a last axis.

    `down` and `across` label the axes, on which the cells lie `step` apart. `names` has those of the rows
    and of the columns, which are printed if they are few. The scale of weights begins at 0, and may be bent.
    """
    cells = cells.astype(np.float64).clip(-1e300, 1e300) + np.where(np.isfinite(cells), 0, np.nan)
    is_finite, (rows, columns, *colours) = np.isfinite(cells), cells.shape
    finite = cells[is_finite] if is_finite.any() else np.zeros(1)
    low, high = 0.0 if are_weights else float(finite.min()), float(finite.max())
    shares = np.where(is_finite, (cells - low) / (high - low or 1), 0).clip(0)
    exponent = _exponent(shares) if are_weights else 1
    shares, middle = shares**exponent, low + (high - low) * 0.5 ** (1 / exponent)
    if colours:
        pixels = np.where(is_finite.all(-1, keepdims=True), np.rint(shares * 255), _NOT_FINITE)
    else:
        pixels = np.where(is_finite, np.rint(shares * (_LEVELS - 1)), _LEVELS)

    down_names, across_names = (
        list(map(_short, each)) if len(each) == count <= _MAX_NAMES else []
        for each, count in zip(names, (rows, columns))
    )
    left, top = max([_LEFT, *(text_width(name) + 10 for name in down_names)]), 3 * LINE_HEIGHT + 8
    width, height = (
        max(_SIDE * size / max(rows, columns), _THINNEST, _NAMED_CELL * len(each))
        for size, each in ((columns, across_names), (rows, down_names))
    )
    bar, foot = round(left + width + 8), top + round(height)
    scale = (
        np.linspace(255 if colours else _LEVELS - 1, 0, _LEVELS).round().reshape(-1, 1, *[1] * len(colours))
    )
    parts = [
        text(f"↓ {shortened(down, 44)}", 8, LINE_HEIGHT + 2),
        text(f"→ {shortened(across, 44)}", 8, 2 * LINE_HEIGHT + 2),
        _image(pixels, left, top, width, height),
        text(0, left, top - 4),
        text((columns - 1) * step, bar - 8, top - 4, "end"),
        _image(scale.repeat(3, -1) if colours else scale, bar, top, 8, height),
    ]
    for value, y in ((high, top + 9), (middle, (top + foot) / 2 + 4), (low, foot - 1)):
        parts.append(text(tick_text(float(f"{value:.3g}")), bar + 12, y))
    at_left = {top + (row + 0.5) * height / rows + 4: name for row, name in enumerate(down_names)}
    for y, words in (at_left or {top + 9: "0", foot - 1: str((rows - 1) * step)}).items():
        parts.append(text(words, left - 3, y, "end"))
    for column, name in enumerate(across_names):
        x = left + (column + 0.5) * width / columns + 4
        parts.append(text(name, 0, 0, "end", f' transform="translate({x:.0f} {foot + 4:.0f}) rotate(-90)"'))
    foot += max(map(text_width, across_names), default=0)
    if not is_finite.all():
        foot += LINE_HEIGHT
        parts.append(text("■ NaN, ∞", left, foot, more=f' fill="rgb{_NOT_FINITE}"'))
    drawing = sheet(parts, max(bar + _BAR_ROOM, NARROWEST), foot + 10, f"{down} × {across}")
    return drawing if bar + _BAR_ROOM <= NARROWEST else scalable(drawing)
