"""A diagram as PNG. It is the one format that needs this machine's fonts."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.dot import run_graphviz, to_dot
from shapetrace.report.diagrams.figure.parts import FigureDiagram
from shapetrace.report.diagrams.figure.svg import figure_svg

_STDERR = 2
_CHINESE = "[\\u4e00-\\u9fff]"  # slow to compile, and rarely needed


@contextmanager
def _silenced() -> Iterator[None]:
    """The Fontconfig inside pygraphviz complains, from C, about settings meant for a newer one."""
    saved = os.dup(_STDERR)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)


def _draw(dot: str, form: str, options: str = "", engine: str = "dot") -> bytes | None:
    """None if this build of Graphviz lacks the format."""
    try:
        with _silenced():
            return run_graphviz(dot, form, options, engine)
    except (ValueError, TypeError):  # pygraphviz 2.0 raises TypeError, while it reports the error
        return None


def to_png(diagram: Diagram) -> bytes | None:
    if isinstance(diagram, FigureDiagram):
        from shapetrace.report.diagrams.figure.xdot import pinned_dot  # with an XML parser

        return _draw(pinned_dot(figure_svg(diagram)), "png", "-Gdpi=144", "nop")
    return _draw(to_dot(diagram), "png", "-Gdpi=144")


def lacks_chinese_font(diagrams: Iterable[Diagram]) -> bool:
    """Whether these diagrams hold Chinese that Graphviz has no font for."""
    if not any(re.search(_CHINESE, to_dot(diagram)) for diagram in diagrams):
        return False
    one, other = (f'digraph {{ a [fontname=monospace label="{character}"] }}' for character in "形状")
    if drawn := _draw(one, "svg:cairo"):
        # A character that a font has is one glyph. A missing one is a box around the digits of its code.
        return drawn.count(b"<use ") != 1
    # The macOS wheels have no cairo. Without it, all missing characters look alike.
    return _draw(one, "png") == _draw(other, "png")
