"""What each tool adds to the time of a forward pass."""

import shutil
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from benchmarks.measuring import MeasurementError, against, in_own_process, seconds, table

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
    run: Callable[["Workload"], Any]
    runs: int
    leaves_wrappers: bool = False  # in torch, so that the bare pass must be timed before its first use
    has_backward: bool = False  # then so has the bare pass


TOOLS = {
    "trace": Tool(_trace, 15),
    "values=False": Tool(partial(_trace, values=False), 15),
    "values=False, no axes": Tool(partial(_trace, values=False, names=False), 15),
    "HTML report": Tool(_report, 5),
    "torchview": Tool(_torchview, 9),
    "torchvista": Tool(_torchvista, 9),
    "torchlens record": Tool(_torchlens_record, 5, leaves_wrappers=True),
    "torchlens trace + SVG": Tool(_torchlens_svg, 3, leaves_wrappers=True),
    "with backward": Tool(_trace_backward, 5, has_backward=True),
    "torchlens record with backward": Tool(_torchlens_backward, 3, leaves_wrappers=True, has_backward=True),
}


def time_tool(name: str, only: str, clock: str) -> dict[str, dict[str, float]]:
    """Per workload, the medians of the bare pass, of the tool and of their difference, in milliseconds."""
    import gc

    import torch

    from benchmarks.workloads import WORKLOADS

    tool = TOOLS[name]
    torch.manual_seed(0)
    workloads = {label: build() for label, build in WORKLOADS.items() if only.lower() in label.lower()}
    torch.set_grad_enabled(tool.has_backward)
    gc.freeze()  # or the collection before each timing would take longer than the timing

    def timed(run: Callable[["Workload"], Any], workload: "Workload") -> float:
        workload.model.zero_grad()
        return 1000 * seconds(partial(run, workload), clock)

    bare = partial(timed, _bare_backward if tool.has_backward else _bare)
    early = {
        label: [bare(w) for _ in range(1 + tool.runs * tool.leaves_wrappers)]
        for label, w in workloads.items()
    }
    medians = {}
    for label, workload in workloads.items():
        first = timed(tool.run, workload)
        pairs = [
            (
                early[label][1 + run] if tool.leaves_wrappers else bare(workload),
                timed(tool.run, workload),
            )
            for run in range(tool.runs)
        ]
        medians[label] = {
            "first": first,
            "bare": statistics.median(plain for plain, _ in pairs),
            "time": statistics.median(traced for _, traced in pairs),
            "overhead": statistics.median(traced - plain for plain, traced in pairs),
        }
    return medians


def measure(only: str, clock: str) -> str:
    if not shutil.which("dot"):
        raise MeasurementError("torchlens needs Graphviz for its SVG. Put `dot` on PATH for this section.")
    results = {name: in_own_process(time_tool, name, only, clock) for name in TOOLS}
    overheads, ratios = [], []
    for label, own in results["trace"].items():
        overhead = {name: results[name][label]["overhead"] for name in TOOLS}
        report, drawing = (results[name][label]["time"] for name in ("HTML report", "torchlens trace + SVG"))
        fastest_viewer = min(overhead["torchview"], overhead["torchvista"])
        overheads.append([label, *(f"{figure:.0f}" for figure in (own["bare"], *overhead.values()))])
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
