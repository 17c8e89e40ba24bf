"""Draws the diagrams that a reader has embedded in their notes, whether or not a page still shows them."""

import re

from shapetrace.analysis.outline import variant_apart
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.page_diagrams import PageDiagrams
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.analysed_run import AnalysedRun

_FILE_NAME = re.compile(r"(?<![\w.-])([\w.-]{1,90})\.(sequence|groups)\.(?:svg|png|dot|mmd)")


def embedded_diagrams(analysed: AnalysedRun, readers_words: str) -> list[Diagram]:
    """So that one of a variant or of an inlined call does not go on showing an earlier run."""
    calls, diagrams = analysed.outline.first_calls, []
    for name, kind in dict.fromkeys(_FILE_NAME.findall(readers_words)):
        if name in calls:
            drawer = PageDiagrams(AnalysedPage(analysed, variant_apart(calls[name], name)))
            diagrams.append(drawer.sequence() if kind == "sequence" else drawer.groups())
    return diagrams
