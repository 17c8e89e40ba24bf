"""Large models: a 70B Llama on the meta device, and ResNet-50's memory at batch 32."""

import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.measuring import (
    against,
    chromium_page,
    in_own_process,
    reset_peak,
    resident_bytes,
    seconds,
    table,
)

LLAMA_70B = {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
    "use_cache": False,
}
TOKENS = 128
RUNS = 5


def llama_report(folder: str) -> tuple[Callable[[], object], Callable[[], object]]:
    """The bare forward pass, and the trace with its report."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    import shapetrace

    torch.set_grad_enabled(False)
    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(**LLAMA_70B)).eval()
        # With a ready mask the model has no reason to read a value.
        inputs = {
            "input_ids": torch.zeros(1, TOKENS, dtype=torch.long),
            "attention_mask": torch.zeros(1, 1, TOKENS, TOKENS),
        }

    def report() -> None:
        shapetrace.trace(model, (), inputs, axes={"input_ids": "B T"}).write(folder)

    return lambda: model(**inputs), report


def time_llama(folder: str, clock: str) -> dict[str, float]:
    actions = llama_report(folder)
    pairs = [[seconds(action, clock) for action in actions] for _ in range(1 + RUNS)][1:]
    bare, reported = map(statistics.median, zip(*pairs))
    return {"bare": bare, "reported": reported, "peak": resident_bytes(peak=True)}


def _seconds_in_chromium(file: Path) -> float:
    """From opening the report until its first frame is drawn."""
    drawn = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
    with chromium_page() as page:
        return seconds(lambda: (page.goto(file.as_uri()), page.evaluate(drawn)))


def measure_llama(clock: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        figures = in_own_process(time_llama, folder, clock)
        file = Path(folder, "index.html")
        size, response = file.stat().st_size, _seconds_in_chromium(file)
    rows = [
        ["bare forward pass, s", f"{figures['bare']:.2f}", ""],
        ["trace and report, s", f"{figures['reported']:.2f}", ""],
        ["their ratio", against(figures["reported"] / figures["bare"], 5), "≤ 5"],
        ["peak memory of the process, GB", against(figures["peak"] / 1e9, 1), "≤ 1"],
        ["index.html, MB", against(size / 1e6, 5), "≤ 5"],
        ["opening in Chromium, s", against(response, 1), "≤ 1"],
    ]
    return table([f"Llama 70B on meta, {TOKENS} tokens", "measured", "target"], rows)


def resnet_memory(traced: bool) -> tuple[int, int]:
    """Resident bytes before the pass and at its peak."""
    import torch

    import shapetrace
    from benchmarks.workloads import resnet50

    torch.set_grad_enabled(False)
    model, args, axes = resnet50(batch=32)
    reset_peak()
    before = resident_bytes()
    _ = shapetrace.trace(model, args, axes=axes) if traced else model(*args)
    return before, resident_bytes(peak=True)


def measure_memory() -> str:
    (start, bare), (traced_start, traced) = (in_own_process(resnet_memory, flag) for flag in (False, True))
    figures = {
        "peak of the process": (bare, traced),
        "rise during the pass": (bare - start, traced - traced_start),
    }
    rows = [
        [name, f"{plain / 1e6:.0f}", f"{ours / 1e6:.0f}", against(ours / plain, 1.2)]
        for name, (plain, ours) in figures.items()
    ]
    return table(["ResNet-50, batch 32", "bare, MB", "traced, MB", "ratio (≤ 1.2)"], rows)
