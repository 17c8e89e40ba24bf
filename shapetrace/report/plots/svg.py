"""What line charts and heat maps share: the sheet, its text, and round numbers for an axis.

Colours are attributes, so that a file stands alone. `plots.css` overrides them by class in the page.
"""

import re
from html import escape
from math import ceil, floor, log10

from shapetrace.report.diagrams.diagram import FONT, INKS, PAPER, TextLine, width_of
from shapetrace.report.views.labels import printable

LINE_HEIGHT = 15  # pixels
NARROWEST = 340  # a phone's width, for which all text is laid out
ALARM = "#c62f2f"


def text(words: object, x: float | str, y: float, anchor: str = "start", more: str = "") -> str:
    """`x` is in pixels, or a percentage. `more` holds further attributes."""
    aligned = "" if anchor == "start" else f' text-anchor="{anchor}"'
    return f'<text x="{x}" y="{y:.0f}"{aligned}{more}>{escape(printable(str(words)), False)}</text>'


def text_width(words: str) -> int:
    """In pixels."""
    return ceil(width_of(TextLine(words, "note")) * 11 / 12)


def sheet(parts: list[str], width: int, height: float, description: str) -> str:
    """It has no `viewBox`, so in a narrow page its curves shrink and its text does not."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="plot" width="{width}" height="{height:.0f}" '
        f'role="img" aria-label="{escape(printable(description))}" font-family="{FONT}" font-size="11" '
        f'fill="{INKS["note"]}"><rect class="paper" width="100%" height="100%" rx="8" fill="{PAPER}"/>'
        f"{''.join(parts)}</svg>"
    )


def scalable(svg: str) -> str:
    """For a file of its own, or a wide picture: the `viewBox` that lets a sheet be resized as a whole."""
    return re.sub(r'(class="plot" width="(\d+)" height="(\d+)") role', r'\1 viewBox="0 0 \2 \3" role', svg)


def round_numbers(low: float, high: float, most: int, least_step: float = 0.0) -> list[float]:
    """At most so many multiples of 1, 2 or 5 times a power of ten, between the two."""
    rough = max((high - low) / (most - 1), least_step)
    power = 10.0 ** floor(log10(rough))
    steps = [factor * power for factor in (1, 2, 5, 10) if factor * power >= least_step]
    step = next(step for step in steps if floor(high / step) - ceil(low / step) < most)
    return [count * step for count in range(ceil(low / step), floor(high / step) + 1)]


def tick_text(value: float) -> str:
    digits = f"{value:.5g}" if value == 0 or 1e-3 <= abs(value) < 1e5 else f"{value:.4e}"
    mantissa, _, exponent = digits.partition("e")
    short = f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}" if exponent else mantissa
    return short.replace("-", "−")
