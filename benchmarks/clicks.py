"""How soon Chromium answers clicks of each kind in the largest reports."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import large, scaling
from benchmarks.measuring import against, chromium_page, in_own_process, table

MAX_MILLISECONDS = 100
CLICKS = {
    "open a frame of the figure": (".architecture", ".architecture .toggle"),
    "light an axis": (".architecture", ".axis-names button"),
    "follow a box of the figure": (".architecture", ".architecture .box[data-address]"),
    "go to the longest page": (".architecture", "#tree a[href='#LONGEST']"),
    "go to a group": (".step", ".box[data-group]"),
    "select a box": (".step", ".box[data-step]"),
    "select a step": (".step", ".step header button"),
    "next iteration": (".step header em", ".step .stepper button:last-of-type"),
    "next call": (".step", ".stepper.calls button:last-of-type"),
    "hold a cell": (".step", ".values table[role=grid] td"),
    "hold a cell of the output": (".output-values", ".output-values table[role=grid] td"),
    "switch the theme": (".step", "#theme"),
}
"""For each kind, what its page must have, and what is clicked there."""
_MAX_PAGES_TRIED = 6
_RUNS = 3

# Two frames, since values are drawn when the first has told which steps are in sight.
_DRAWN = """async () => {
  for (const _ of [1, 2]) await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
}"""
_PAGES_WITH = """(selector) => [...document.querySelectorAll(".page")]
  .filter((page) => page.querySelector(selector))
  .sort((a, b) => b.querySelectorAll(".step").length - a.querySelectorAll(".step").length)
  .map(({ dataset }) => [dataset.id, dataset.function])"""
_AIM = """(selector) => {
  const found = [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility());
  window.aimedAt = found[found.length >> 1];
  window.aimedAt?.scrollIntoView({ block: "center" });
  return found.length;
}"""
_CLICK = f"""async () => {{
  aimedAt.dispatchEvent(new MouseEvent("click", {{ bubbles: true, cancelable: true }}));
  await ({_DRAWN})();
}}"""


def _clock_of(page: Any, clock: str) -> Callable[[], float]:
    """The processor time is that of the page's main thread."""
    if clock == "wall":
        return time.perf_counter
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    return lambda: next(
        each["value"]
        for each in session.send("Performance.getMetrics")["metrics"]
        if each["name"] == "TaskDuration"
    )


def _click(page: Any, file: Path, needs: str, selector: str, now: Callable[[], float]) -> float | None:
    """Milliseconds, in the freshly opened report, on the longest page that has such a thing to click."""
    page.goto("about:blank")
    page.goto(file.as_uri())
    selector = selector.replace("LONGEST", page.evaluate(_PAGES_WITH, ".step")[0][1])
    for id, _ in page.evaluate(_PAGES_WITH, needs)[:_MAX_PAGES_TRIED]:
        page.evaluate("(id) => { location.hash = id }", id)
        page.evaluate(_DRAWN)
        for target in (needs, selector):  # values and controls are drawn once they are in sight
            is_there = page.evaluate(_AIM, target)
            page.evaluate(_DRAWN)
        if is_there:
            start = now()
            page.evaluate(_CLICK)
            return 1000 * (now() - start)
    return None


def _cell(times: list[float]) -> str:
    return against(statistics.median(times), MAX_MILLISECONDS, 0) if times else ""


def _write_reports(folder: str) -> None:
    from shapetrace.targets import prepare

    prepare("autoformer", toy=True).trace().write(f"{folder}/Autoformer")
    large.llama_report(f"{folder}/Llama 70B")[1]()
    for loop in scaling.PHASES:
        scaling.tracing(loop, max(scaling.SIZES))().write(f"{folder}/{loop}")


def measure(reports: list[Path], clock: str) -> str:
    """Of the given `index.html` files, or else of the toy Autoformer, the 70B Llama and the long loops."""
    with tempfile.TemporaryDirectory() as folder, chromium_page() as page:
        if not reports:
            in_own_process(_write_reports, folder)
        files = [file.resolve() for file in reports] or sorted(Path(folder).glob("*/index.html"))
        now, rows = _clock_of(page, clock), []
        for kind, (needs, selector) in CLICKS.items():
            tries = ([_click(page, file, needs, selector, now) for _ in range(_RUNS)] for file in files)
            rows.append([kind, *(_cell([ms for ms in times if ms is not None]) for times in tries)])
    return table([f"Click, ms (≤ {MAX_MILLISECONDS})", *(file.parent.name for file in files)], rows)
