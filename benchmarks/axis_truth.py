"""Measure how many axes get a name, and whether the names stay true at other sizes.

python -m benchmarks.axis_truth PATH/TO/Time-Series-Library [--only NAME]... [--verbose]
"""

import argparse
import contextlib
import io
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from unittest import mock

import torch
import yaml
from oracles.axis_scoring import Score, score

from benchmarks.library import isolate_library, library_parser, model_files
from shapetrace.capture.axes import faults
from shapetrace.capture.axes.provenance.follower import Follower
from shapetrace.errors import UsageError
from shapetrace.records.schema import Run
from shapetrace.targets import prepare

Sizes = dict[str, Any]
COLUMNS = (
    "Runs",
    "With other branches",
    "Changing axes",
    "Named",
    "By a variable",
    "Wrong",
    "Wrong by branch",
)


class Case(NamedTuple):
    """One model, and the sizes at which it is run."""

    name: str
    target: str
    sizes: list[Sizes]  # names come from the first, and are tested at all the others at which the model runs
    train: bool = False


class Measured(NamedTuple):
    """One run of a case."""

    run: Run
    sizes: dict[str, int]  # the value of every name that it was given
    model: Any
    built_by: set[tuple[str, int]]  # the lines of its constructors that ran


def size_sets(keys: str, *rows: tuple) -> list[Sizes]:
    return [dict(zip(keys.split(), row, strict=True)) for row in rows]


# Many of the first sizes coincide, so that matching by size would go wrong. The others include odd lengths.
BUILT_IN = size_sets(
    "B seq_len label_len pred_len enc_in d_model n_heads d_ff moving_avg factor e_layers",
    (2, 12, 6, 4, 5, 8, 4, 16, 3, 1, 2),
    (3, 58, 14, 22, 7, 30, 5, 44, 9, 2, 2),
    (5, 37, 10, 21, 11, 18, 2, 26, 7, 3, 2),
)
FORECASTING = size_sets(
    "B seq_len label_len pred_len enc_in d_model n_heads d_ff moving_avg factor top_k num_kernels e_layers "
    "d_layers patch_len seg_len node_dim conv_channel skip_channel d_conv expand p_hidden_dims",
    (2, 96, 48, 96, 4, 32, 4, 32, 25, 2, 2, 2, 2, 2, 16, 48, 4, 32, 32, 4, 2, [32, 32]),
    (3, 168, 36, 120, 7, 48, 8, 56, 13, 3, 4, 3, 2, 2, 12, 24, 9, 11, 17, 5, 3, [14, 22]),
    (5, 145, 27, 61, 9, 80, 8, 44, 7, 1, 3, 4, 2, 2, 10, 29, 6, 13, 19, 3, 4, [18, 10]),
    (5, 192, 60, 192, 3, 64, 2, 24, 9, 4, 3, 3, 2, 2, 24, 32, 2, 10, 12, 3, 4, [18, 10]),
)
# What a model's own training script sets, or its code takes for granted.
NEEDS: dict[str, Callable[[Sizes], Sizes]] = {
    "MICN": lambda sizes: {"label_len": sizes["seq_len"]},
    "TemporalFusionTransformer": lambda sizes: {"enc_in": 7},
    "MultiPatchFormer": lambda sizes: {"seq_len": 96, "pred_len": 8 * sizes["n_heads"] * sizes["B"]},
}
TEXT = "B seq_len vocab_size {} {} {} {}"
BERT_KEYS = TEXT.format("hidden_size", "num_attention_heads", "intermediate_size", "max_position_embeddings")
TEXT_ROWS = (2, 8, 32, 8, 2, 32, 16), (3, 13, 57, 30, 5, 44, 41), (5, 22, 71, 36, 3, 26, 29)
LLAMA_ROWS = (
    (2, 8, 32, 16, 4, 32, 16, 2, 4),
    (3, 13, 57, 54, 9, 44, 41, 3, 6),
    (5, 22, 71, 80, 8, 26, 29, 1, 10),
)
TRANSFORMERS = {
    "GPT2LMHeadModel": size_sets(TEXT.format("n_embd", "n_head", "n_inner", "n_positions"), *TEXT_ROWS),
    "BertForMaskedLM": size_sets(BERT_KEYS, *TEXT_ROWS),
    "LlamaForCausalLM": size_sets(BERT_KEYS + " num_key_value_heads head_dim", *LLAMA_ROWS),
    "ViTModel": size_sets(
        "B image_size patch_size num_channels hidden_size num_attention_heads intermediate_size "
        "pooler_output_size",
        (2, 16, 4, 2, 16, 4, 16, 16),
        (3, 42, 6, 1, 30, 5, 44, 11),
        (5, 37, 7, 4, 36, 3, 26, 13),
    ),
    "ResNetModel": size_sets(
        "B height width num_channels embedding_size hidden_sizes",
        (2, 64, 64, 2, 16, [16, 16, 32, 32]),
        (3, 130, 97, 1, 10, [24, 36, 44, 52]),
        (5, 75, 201, 4, 14, [20, 28, 41, 59]),
    ),
}


def built_in_cases() -> Iterator[Case]:
    variants = [("dlinear", {}), ("dlinear", {"individual": True}), ("autoformer", {})]
    variants += [("autoformer-encoder", {}), ("autoformer-encoder", {"distil": True})]
    for target, options in variants:
        for train in (False, True) if target != "dlinear" else (False,):
            choices = [sizes | options for sizes in BUILT_IN]
            yield Case(" ".join([target, *options, *["train"] * train]), target, choices, train)


def library_cases(folder: Path) -> Iterator[Case]:
    for file in model_files(folder):
        choices = [sizes | NEEDS.get(file.stem, dict)(sizes) for sizes in FORECASTING]
        yield Case(file.stem, f"{file}:Model", choices)


def transformers_cases(folder: Path) -> Iterator[Case]:
    import transformers

    for name, choices in TRANSFORMERS.items():
        config = getattr(transformers, name).config_class().to_dict() | {"architectures": [name]}
        config |= {key: 2 for key in ("n_layer", "num_hidden_layers") if key in config}
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
        yield Case(name, f"hf:{folder / name}", choices)


@contextlib.contextmanager
def constructor_lines() -> Iterator[set[tuple[str, int]]]:
    """The lines that models' own constructors run. There can be one tracer, so this listens in on that."""
    lines = set()
    on_event = Follower.on_event

    def listen(self: Follower, frame: FrameType, event: str, argument: Any) -> None:
        is_own = not frame.f_globals.get("__name__", "").startswith("torch.")
        if is_own and isinstance(frame.f_locals.get("self"), torch.nn.Module):
            lines.add((frame.f_code.co_qualname, frame.f_lineno))
        on_event(self, frame, event, argument)

    with mock.patch.object(Follower, "on_event", listen):
        yield lines


def run_at(case: Case, sizes: Sizes, folder: Path) -> Measured:
    config = folder / "sizes.yaml"
    config.write_text(yaml.safe_dump(sizes))
    with contextlib.redirect_stdout(io.StringIO()):
        with constructor_lines() as built_by:
            prepared = prepare(case.target, config=config, train=case.train)
        run = prepared.trace(values=False).run
    if run.error:
        raise UsageError(run.error.message)
    given = {**prepared.settings.values, **prepared.settings.read, **prepared.inputs.sizes}
    for key, value in list(given.items()):
        if isinstance(value, list | tuple):
            given |= {f"{key}_{place}": item for place, item in enumerate(value)}
    return Measured(
        run, {k: int(v) for k, v in given.items() if isinstance(v, int)}, prepared.model, built_by
    )


def same_path(first: Measured, second: Measured) -> bool:
    """Whether the model's Python took the same branches, in its constructors and in its forward pass."""

    def turns(run: Run) -> dict[tuple[str, str, int], list[int]]:
        taken = defaultdict(list)  # per condition, the line that came next each time
        for call in run.calls:
            for visit in dict.fromkeys(visit for visit, _, _ in call.conditions):
                taken[call.path, call.name, call.lines[visit]] += call.lines[visit + 1 : visit + 2]
        return taken

    before, after = turns(first.run), turns(second.run)
    agree = (a == b for place in before.keys() & after.keys() for a, b in zip(before[place], after[place]))
    # A call that ran no op is not recorded, so a helper that pads only when it must shows by being there.
    helpers = [{call.name for call in measured.run.calls} for measured in (first, second)]
    return all(agree) and helpers[0] == helpers[1] and first.built_by == second.built_by


def measure(case: Case, folder: Path, verbose: bool) -> list[tuple[Score, bool]]:
    """Per set of other sizes at which the model runs: the score, and whether it took the same branches."""
    runs = []
    for sizes in case.sizes:
        try:
            runs.append(run_at(case, sizes, folder))
        except UsageError as error:
            if verbose:
                print(f"    {case.name} does not run at seq_len={sizes.get('seq_len')}: {str(error)[:120]}")
            if not runs:
                return []
    first, *others = runs
    return [
        (score(first.run, other.run, other.sizes, other.model), same_path(first, other)) for other in others
    ]


def row(name: str, runs: list[tuple[Score, bool]]) -> str:
    total = Score()
    for result, _ in runs:
        total.add(result)
    shares = (f"{100 * part / max(total.changing, 1):.1f}%" for part in (total.named, total.by_variable))
    wrong = (sum(result.wrong.total() for result, same in runs if same == kind) for kind in (True, False))
    cells = name, len(runs), sum(not same for _, same in runs), f"{total.changing:,}", *shares, *wrong
    return f"| {' | '.join(map(str, cells))} |"


def report(title: str, cases: Iterator[Case], folder: Path, options: argparse.Namespace) -> None:
    print(f"\n| {title} | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    everything, skipped, notes = [], [], []
    for case in cases:
        if options.only and case.name not in options.only:
            continue
        runs = measure(case, folder, options.verbose)
        if not runs:
            skipped.append(case.name)
            continue
        everything += runs
        print(row(case.name, runs), flush=True)
        for result, same in runs:
            for place, count in result.wrong.items() if same or options.verbose else ():
                notes.append(f"{case.name}: wrong ×{count} {place}")
            for place, count in result.unnamed.most_common() if options.verbose else ():
                notes.append(f"{case.name}: unnamed ×{count} {place}")
    print(row("**All**", everything), *notes, sep="\n")
    if skipped:
        print(f"\nDid not run: {', '.join(skipped)}.")


def main() -> None:
    parser = library_parser(__doc__)
    parser.add_argument("--verbose", action="store_true", help="list unnamed axes and sizes that do not run")
    options = parser.parse_args()
    faults.is_strict = True
    isolate_library()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        report("Built-in", built_in_cases(), folder, options)
        report("transformers", transformers_cases(folder), folder, options)
        if options.library:
            report("Time-Series-Library", library_cases(options.library), folder, options)


if __name__ == "__main__":
    main()
