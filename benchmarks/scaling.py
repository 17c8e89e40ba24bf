"""How time and memory grow from 10,000 to 100,000 ops."""

import gc
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import shapetrace
from benchmarks.measuring import against, in_own_process, reset_peak, resident_bytes, seconds, table

SIZES = (10_000, 100_000)
WARM_UP = 100
MAX_GROWTH = 12
PHASES = ("trace", "save", "load", "report", "diff")
_REPEAT_SECONDS = 2


def _tracing(ops: int, width: int) -> Callable[[], object]:
    import torch

    from benchmarks.workloads import Recurrence

    torch.set_grad_enabled(False)
    series = torch.randn(2, ops // Recurrence.OPS_PER_STEP, width)
    model = shapetrace.build(Recurrence, width=width)
    return partial(shapetrace.trace, model, series, axes={"series": "B T width"})


def write_traces(folder: str) -> None:
    for ops in (WARM_UP, *SIZES):
        for width in (8, 6):
            _tracing(ops, width)().save(Path(folder, f"{ops}-{width}.json"))  # type: ignore[attr-defined]


def _action(phase: str, ops: int, folder: str) -> Callable[[], object]:
    """Each call starts from plain records, with nothing derived from them cached."""
    from shapetrace.result import Trace

    if phase == "trace":
        return _tracing(ops, 8)
    if phase == "load":
        return partial(shapetrace.load, Path(folder, f"{ops}-8.json"))
    run = shapetrace.load(Path(folder, f"{ops}-8.json")).run
    if phase == "diff":
        other = shapetrace.load(Path(folder, f"{ops}-6.json")).run
        return lambda: str(shapetrace.diff(Trace(run), Trace(other)))
    names = (f"{phase}-{ops}-{number}" for number in count())
    return lambda: (Trace(run).save if phase == "save" else Trace(run).write)(next(names))


def time_phase(phase: str, ops: int, folder: str, clock: str) -> tuple[float, float]:
    """The median time in seconds, and the first call's rise in resident memory in MB."""
    _action(phase, WARM_UP, folder)()
    action = _action(phase, ops, folder)
    gc.collect()
    reset_peak()
    before = resident_bytes()
    times = [seconds(action, clock)]
    rise = resident_bytes(peak=True) - before
    while sum(times) < _REPEAT_SECONDS and len(times) < 9:
        times.append(seconds(action, clock))
    return statistics.median(times), rise / 1e6


def measure(clock: str) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        in_own_process(write_traces, folder)
        for phase in PHASES:
            times, sizes = zip(*(in_own_process(time_phase, phase, ops, folder, clock) for ops in SIZES))
            growth = [against(large / max(small, 1e-9), MAX_GROWTH, 1) for small, large in (times, sizes)]
            rows.append(
                [phase, *(f"{t:.3f}" for t in times), growth[0], *(f"{s:.1f}" for s in sizes), growth[1]]
            )
    growth_title = f"growth (≤ {MAX_GROWTH})"
    return table(
        ["Phase", "s, 10,000 ops", "s, 100,000", growth_title, "MB, 10,000", "MB, 100,000", growth_title],
        rows,
    )
