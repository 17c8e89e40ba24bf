"""Heat maps and images: a plane of cells as a PNG inside an SVG that labels it."""

import struct
import zlib
from base64 import b64encode
from collections.abc import Sequence
from functools import cache

import numpy as np

from shapetrace.report.plots.svg import LETTER_WIDTH, LINE_HEIGHT, NARROWEST, sheet, text, tick_text
from shapetrace.report.views.labels import shortened

_LEFT, _SIDE, _THINNEST = 40, 208, 40  # pixels
_NAMED_LEFT, _NAME_LENGTH = 64, 8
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


def picture(
    cells: np.ndarray,
    down: str,
    across: str,
    step: int = 1,
    from_zero: bool = False,
    names: Sequence[Sequence[str]] = ((), ()),
) -> str:
    """A heat map with its scale, or an image if `cells` has three colours along a last axis.

    `down` and `across` label the axes, on which the cells lie `step` apart. `names` has those of the rows
    and of the columns, which are printed if there is room.
    """
    cells = cells.astype(np.float64).clip(-1e300, 1e300) + np.where(np.isfinite(cells), 0, np.nan)
    is_finite, (rows, columns, *colours) = np.isfinite(cells), cells.shape
    finite = cells[is_finite] if is_finite.any() else np.zeros(1)
    low, high = 0.0 if from_zero else float(finite.min()), float(finite.max())
    shares = np.where(is_finite, (cells - low) / (high - low or 1), 0)
    if colours:
        pixels = np.where(is_finite.all(-1, keepdims=True), np.rint(shares * 255), _NOT_FINITE)
    else:
        pixels = np.where(is_finite, np.rint(shares * (_LEVELS - 1)), _LEVELS)

    left, side = (_LEFT, _SIDE) if not any(names) else (_NAMED_LEFT, _SIDE + _LEFT - _NAMED_LEFT)
    top = 3 * LINE_HEIGHT + 8
    width, height = (max(side * size / max(rows, columns), _THINNEST) for size in (columns, rows))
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
        text(tick_text(float(f"{high:.3g}")), bar + 12, top + 9),
        text(tick_text(float(f"{low:.3g}")), bar + 12, foot - 1),
    ]
    down_names, across_names = (
        [shortened(name, _NAME_LENGTH) for name in each] if len(each) == count <= extent // 12 else []
        for each, count, extent in zip(names, (rows, columns), (height, width))
    )
    at_left = {top + (row + 0.5) * height / rows + 4: name for row, name in enumerate(down_names)}
    for y, words in (at_left or {top + 9: "0", foot - 1: str((rows - 1) * step)}).items():
        parts.append(text(words, left - 3, y, "end"))
    for column, name in enumerate(across_names):
        x = left + (column + 0.5) * width / columns + 4
        parts.append(text(name, 0, 0, "end", f' transform="translate({x:.0f} {foot + 4:.0f}) rotate(-90)"'))
    foot += round(LETTER_WIDTH * max(map(len, across_names), default=0))
    if not is_finite.all():
        foot += LINE_HEIGHT
        parts.append(text("■ NaN, ∞", left, foot, more=f' fill="rgb{_NOT_FINITE}"'))
    return sheet(parts, NARROWEST, foot + 10, f"{down} × {across}")
