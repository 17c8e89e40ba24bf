"""Objects that Jupyter displays."""

from dataclasses import dataclass, field
from html import escape

from shapetrace.report.html import to_html
from shapetrace.report.views.report import Report


def framed(title: str, page: str, height: int = 720) -> str:
    """A page in a frame, which keeps its styles, scripts and keys apart from the notebook's."""
    return (
        f'<iframe title="{escape(title)}" sandbox="allow-scripts allow-downloads" allow="clipboard-write *" '
        f'style="width:100%;height:{height}px;border:1px solid #8884;box-sizing:border-box" '
        f'srcdoc="{escape(page)}"></iframe>'
    )


@dataclass(frozen=True)
class EmbeddedDiagram:
    """One diagram. Its SVG has no ids or style sheet, so that several can share a notebook."""

    svg: str = field(repr=False)

    def _repr_svg_(self) -> str:
        return self.svg


@dataclass(frozen=True)
class EmbeddedReport:
    """The whole report, which Jupyter shows in a frame of its own."""

    report: Report = field(repr=False)
    height: int

    def _repr_html_(self) -> str:
        return framed(self.report.overview.name or "shapetrace", to_html(self.report), self.height)
