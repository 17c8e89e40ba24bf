"""Whether the figures of real models are true and legible.

python -m benchmarks.figures [PATH/TO/Time-Series-Library] [--save FOLDER]

Each must pass the truth test, have at most 36 boxes, and show no overlap and no text under 11 px when
Chromium opens its report in a window of 1280 px.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from oracles.figure_drawing import MAX_WIDTH, TEXT_FAULTS, drawing_faults, size_of
from oracles.figure_truth import truth_faults
from playwright.sync_api import Page

from benchmarks.library import isolate_library, library_parser
from benchmarks.measuring import chromium_page, table
from benchmarks.op_coverage import architecture_runs, forecaster_runs
from shapetrace.records.schema import Run
from shapetrace.report.diagrams.svg import to_svg
from shapetrace.report.html import to_html
from shapetrace.report.views.report import Report
from shapetrace.result import Trace


def measure(run: Run, page: Page, folder: Path, lang: str) -> list[object]:
    """Its row of the table. Its drawing is left in the folder."""
    report, trace = Report(run, lang), Trace(run)
    diagram = report.figure.diagram()
    svg = to_svg(diagram)
    (folder / f"{run.name}.svg").write_text(svg, encoding="utf-8")
    page.goto("about:blank")  # the last report's scripts would still be there
    page.set_content(to_html(report))
    faults = truth_faults(trace, trace.architecture) + drawing_faults(svg, diagram)
    faults += ["it is wider than the page"] * (size_of(svg)[0] > MAX_WIDTH)
    faults += page.locator(".architecture .viewport svg").first.evaluate(TEXT_FAULTS)
    return [run.name, len(run.ops), len(diagram.boxes), *size_of(svg), "; ".join(faults[:3]) or "none"]


def runs(library: Path | None, only: list[str] | None) -> Iterator[Run]:
    yield from architecture_runs(only)
    if library:
        # A model that cannot forecast runs no op.
        yield from (run for run in forecaster_runs(library, only, train=False) if run.ops)


def main() -> int:
    parser = library_parser(__doc__)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep each figure there, as SVG")
    parser.add_argument("--lang", default="en")
    options = parser.parse_args()
    isolate_library()
    with tempfile.TemporaryDirectory() as scratch, chromium_page() as page:
        folder = options.save or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        rows = [measure(run, page, folder, options.lang) for run in runs(options.library, options.only)]
    print(table(["Model", "ops", "boxes", "width", "height", "faults"], rows))
    return int(any(row[-1] != "none" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
