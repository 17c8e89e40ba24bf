"""A diagram as PNG. It is the one format that needs this machine's fonts."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.dot import run_graphviz, to_dot

_STDERR = 2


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


def to_png(diagram: Diagram) -> bytes:
    with _silenced():
        return run_graphviz(to_dot(diagram), "png", "-Gdpi=144")


def lacks_chinese_font(diagrams: Iterable[Diagram]) -> bool:
    """Whether these diagrams hold Chinese that no installed font can draw."""
    chinese = next((c for diagram in diagrams for c in to_dot(diagram) if "\u4e00" <= c <= "\u9fff"), None)
    if chinese is None:
        return False
    with _silenced():
        drawn = run_graphviz(f'digraph {{ a [fontname=monospace label="{chinese}"] }}', "svg:cairo")
    # A character that a font has is one glyph. A missing one is a box around the digits of its code.
    return drawn.count(b"<use ") != 1
