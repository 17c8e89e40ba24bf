"""What each tool adds to the time of a forward pass."""

import gc
import shutil
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from benchmarks.measuring import MeasurementError, Worker, against, seconds, table, worker

if TYPE_CHECKING:
    from benchmarks.workloads import Workload


def _trace(workload: "Workload", values: bool = True, names: bool = True) -> Any:
    import shapetrace

    axes = workload.axes if names else None
    return shapetrace.trace(workload.model, workload.args, axes=axes, values=values)


def _loss(output: Any) -> Any:
    """Against a target, since the mean square of a normalised output is a constant."""
    import torch

    result = output if isinstance(output, torch.Tensor) else output[0]
    return (result - torch.arange(result.numel()).sin().view(result.shape)).square().mean()


def _bare(workload: "Workload") -> Any:
    return workload.model(*workload.args)


def _bare_backward(workload: "Workload") -> None:
    _loss(_bare(workload)).backward()


def _trace_backward(workload: "Workload") -> Any:
    import shapetrace

    return shapetrace.trace(workload.model, workload.args, axes=workload.axes, backward=_loss)


def _report(workload: "Workload") -> Any:
    return _trace(workload).write(f"report-{time.monotonic_ns()}")


def _torchview(workload: "Workload") -> Any:
    from torchview import draw_graph

    return draw_graph(workload.model, input_data=workload.args, depth=99, hide_module_functions=False)


def _torchvista(workload: "Workload") -> Any:
    from torchvista import trace_model

    depths = {"collapse_modules_after_depth": 99, "forced_module_tracing_depth": 99}
    return trace_model(workload.model, workload.args, export_format="html", export_path="v.html", **depths)


def _torchlens_record(workload: "Workload") -> Any:
    import torchlens

    return torchlens.record(workload.model, workload.args, default_op=True)


def _torchlens_backward(workload: "Workload") -> Any:
    import torchlens

    output, recording = torchlens.record(
        workload.model, workload.args, default_op=True, save_grads=True, return_output=True
    )
    return recording.log_backward(_loss(output))


def _torchlens_svg(workload: "Workload") -> Any:
    import torchlens
    from torchlens.options import CaptureOptions

    trace = torchlens.trace(workload.model, workload.args, capture=CaptureOptions(inference_only=True))
    return trace.draw(vis_fileformat="svg", vis_save_only=True, vis_outpath="graph")


class Tool(NamedTuple):
    """One way to call a package. Each package has a process of its own."""

    package: str
    run: Callable[["Workload"], Any]
    has_backward: bool = False  # then so has the bare pass


TOOLS = {
    "trace": Tool("shapetrace", _trace),
    "values=False": Tool("shapetrace", partial(_trace, values=False)),
    "values=False, no axes": Tool("shapetrace", partial(_trace, values=False, names=False)),
    "HTML report": Tool("shapetrace", _report),
    "torchview": Tool("torchview", _torchview),
    "torchvista": Tool("torchvista", _torchvista),
    "torchlens record": Tool("torchlens", _torchlens_record),
    "torchlens trace + SVG": Tool("torchlens", _torchlens_svg),
    "with backward": Tool("shapetrace", _trace_backward, has_backward=True),
    "torchlens record with backward": Tool("torchlens", _torchlens_backward, has_backward=True),
}
_ROUNDS = 7
# Memory that is freed stays in the process. Faulting it in again can take longer than any tool's overhead.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


def _labels(only: str) -> list[str]:
    from benchmarks.workloads import WORKLOADS

    return [label for label in WORKLOADS if only.lower() in label.lower()]


@lru_cache(maxsize=1)
def _workload(label: str) -> "Workload":
    import torch

    from benchmarks.workloads import WORKLOADS

    gc.unfreeze()
    gc.collect()
    torch.manual_seed(0)
    workload = WORKLOADS[label]()
    gc.freeze()  # or the collection before each timing would take longer than the timing
    return workload


def _milliseconds(name: str, label: str, is_bare: bool, clock: str) -> float:
    """Of one call of a tool, or of the bare pass that it is compared with."""
    import torch

    tool, workload = TOOLS[name], _workload(label)
    run = (_bare_backward if tool.has_backward else _bare) if is_bare else tool.run
    workload.model.zero_grad()
    with torch.set_grad_enabled(tool.has_backward):
        return 1000 * seconds(partial(run, workload), clock)


class Timing(NamedTuple):
    """Medians over the rounds, in milliseconds."""

    bare: float
    whole: float
    overhead: float


def _timings(workers: dict[str, Worker], label: str, clock: str) -> dict[str, Timing]:
    """The tools take turns, so that a machine whose speed drifts slows them all alike."""

    def pair(name: str) -> tuple[float, float]:
        own = workers[TOOLS[name].package]
        clean = workers["shapetrace"] if own is workers["torchlens"] else own  # it leaves wrappers in torch
        return clean(_milliseconds, name, label, True, clock), own(_milliseconds, name, label, False, clock)

    _, *rounds = ([pair(name) for name in TOOLS] for _ in range(1 + _ROUNDS))  # the first warms up
    return {
        name: Timing(*map(statistics.median, zip(*((bare, whole, whole - bare) for bare, whole in pairs))))
        for name, pairs in zip(TOOLS, zip(*rounds))
    }


def measure(only: str, clock: str) -> str:
    if not shutil.which("dot"):
        raise MeasurementError("torchlens needs Graphviz for its SVG. Put `dot` on PATH for this section.")
    with ExitStack() as stack:
        packages = {tool.package for tool in TOOLS.values()}
        workers = {package: stack.enter_context(worker(**_KEEP_MEMORY)) for package in packages}
        results = {label: _timings(workers, label, clock) for label in workers["shapetrace"](_labels, only)}
    overheads, ratios = [], []
    for label, timings in results.items():
        overhead = {name: timing.overhead for name, timing in timings.items()}
        report, drawing = timings["HTML report"].whole, timings["torchlens trace + SVG"].whole
        fastest_viewer = min(overhead["torchview"], overhead["torchvista"])
        overheads.append([label, *(f"{ms:.0f}" for ms in (timings["trace"].bare, *overhead.values()))])
        ratios.append(
            [
                label,
                against(overhead["trace"] / overhead["torchlens record"], 1 / 5),
                against(overhead["values=False"] / fastest_viewer, 1 / 2),
                against(report / drawing, 1 / 3),
                against(overhead["with backward"] / overhead["torchlens record with backward"], 1 / 5),
            ]
        )
    targets = [
        "trace ÷ torchlens record (≤ 0.2)",
        "values=False ÷ faster of torchview, torchvista (≤ 0.5)",
        "report ÷ torchlens trace + SVG (≤ 0.33)",
        "with backward ÷ torchlens record with backward (≤ 0.2)",
    ]
    return "\n\n".join(
        [
            "Milliseconds: the bare forward pass, then what each tool adds to it. With a backward pass, what "
            "it adds to both passes.",
            table(["Workload", "bare", *TOOLS], overheads),
            "Ratios of those overheads, and for the report of whole times, with their targets.",
            table(["Workload", *targets], ratios),
        ]
    )
