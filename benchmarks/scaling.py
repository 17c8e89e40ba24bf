"""How time and memory grow from 10,000 to 100,000 ops: in a plain loop, and in one that reads values."""

import gc
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import shapetrace
from benchmarks.measuring import against, in_own_process, reset_peak, resident_bytes, seconds, table
from shapetrace.result import Trace

SIZES = (10_000, 100_000)
WARM_UP = 100
MAX_GROWTH = 12
PHASES = {
    "recurrence": ("trace", "save", "load", "figure", "equations", "mixing", "report", "diff"),
    "running total": ("trace", "graph", "mixing", "report", "notes", "diff"),
}
_OPS_PER_ROUND = 5  # of the running total, on average
_REPEAT_SECONDS = 2


def tracing(loop: str, ops: int, variant: int = 0) -> Callable[[], Trace]:
    """The two variants of a loop are what `diff` compares."""
    import torch
    from oracles.escaping_loops import LOOPS, series_of

    from benchmarks.workloads import Recurrence

    torch.set_grad_enabled(False)
    if loop == "running total":
        return partial(shapetrace.trace, LOOPS["running_total"], series_of(ops // _OPS_PER_ROUND, variant))
    width = (8, 6)[variant]
    series = torch.randn(2, ops // Recurrence.OPS_PER_STEP, width)
    model = shapetrace.build(Recurrence, width=width)
    return partial(shapetrace.trace, model, series, axes={"series": "B T width"})


def write_traces(loop: str, folder: str) -> None:
    for ops in (WARM_UP, *SIZES):
        for variant in (0, 1):
            tracing(loop, ops, variant)().save(Path(folder, f"{ops}-{variant}.json"))


def _action(loop: str, phase: str, ops: int, folder: str) -> Callable[[], object]:
    """Each call starts from plain records, with nothing derived from them cached."""
    if phase == "trace":
        return tracing(loop, ops)
    if phase == "load":
        return partial(shapetrace.load, Path(folder, f"{ops}-0.json"))
    run = shapetrace.load(Path(folder, f"{ops}-0.json")).run
    if phase == "diff":
        other = shapetrace.load(Path(folder, f"{ops}-1.json")).run
        return lambda: str(shapetrace.diff(Trace(run), Trace(other)))
    names = (f"{phase}-{ops}-{number}" for number in count())
    return {
        "graph": lambda: Trace(run).graph,
        "figure": lambda: Trace(run).show("overview", "svg"),
        "equations": lambda: Trace(run).equations(),
        "mixing": lambda: Trace(run).mixings,
        "save": lambda: Trace(run).save(next(names)),
        "report": lambda: Trace(run).write(next(names)),
        "notes": lambda: Trace(run).write(next(names), ["md"]),
    }[phase]


def time_phase(loop: str, phase: str, ops: int, folder: str, clock: str) -> tuple[float, float]:
    """The median time in seconds, and the first call's rise in resident memory in MB."""
    _action(loop, phase, WARM_UP, folder)()
    action = _action(loop, phase, ops, folder)
    gc.collect()
    reset_peak()
    before = resident_bytes()
    times = [seconds(action, clock)]
    rise = resident_bytes(peak=True) - before
    while sum(times) < _REPEAT_SECONDS and len(times) < 9:
        times.append(seconds(action, clock))
    return statistics.median(times), rise / 1e6


def _measure_loop(loop: str, clock: str) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        in_own_process(write_traces, loop, folder)
        for phase in PHASES[loop]:
            times, sizes = zip(
                *(in_own_process(time_phase, loop, phase, ops, folder, clock) for ops in SIZES)
            )
            growth = [against(large / max(small, 1e-9), MAX_GROWTH, 1) for small, large in (times, sizes)]
            rows.append(
                [phase, *(f"{t:.3f}" for t in times), growth[0], *(f"{s:.1f}" for s in sizes), growth[1]]
            )
    growth_title = f"growth (≤ {MAX_GROWTH})"
    titles = ["s, 10,000 ops", "s, 100,000", growth_title, "MB, 10,000", "MB, 100,000", growth_title]
    return table([loop.capitalize(), *titles], rows)


def measure(clock: str) -> str:
    return "\n\n".join(_measure_loop(loop, clock) for loop in PHASES)
