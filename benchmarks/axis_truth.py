"""Measure how many axes get a name, and whether the names stay true at other sizes.

python benchmarks/axis_truth.py PATH/TO/Time-Series-Library [--only NAME]... [--verbose]
"""

import argparse
import contextlib
import io
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from axis_scoring import Score, same_lines, score

from shapetrace.errors import UsageError
from shapetrace.schema import Run
from shapetrace.targets import prepare

Sizes = dict[str, Any]


class Case(NamedTuple):
    name: str
    target: str
    firsts: list[Sizes]  # names come from the first of these at which the model runs
    seconds: list[Sizes]  # and are tested at all of these at which it runs
    train: bool = False


class Measured(NamedTuple):
    run: Run
    sizes: dict[str, int]  # the value of every name that it was given
    model: Any


def table(keys: str, *rows: tuple) -> list[Sizes]:
    return [dict(zip(keys.split(), row, strict=True)) for row in rows]


# Many of the first sizes coincide, so that matching by size would go wrong. The second ones are all different.
BUILT_IN = table(
    "B seq_len label_len pred_len enc_in d_model n_heads d_ff moving_avg factor e_layers",
    (2, 12, 6, 4, 5, 8, 4, 16, 3, 1, 2),
    (3, 58, 14, 22, 7, 30, 5, 44, 9, 2, 2),
    (5, 37, 10, 21, 11, 18, 2, 26, 7, 3, 2),
)
FORECASTING = table(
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
    "GPT2LMHeadModel": table(TEXT.format("n_embd", "n_head", "n_inner", "n_positions"), *TEXT_ROWS),
    "BertForMaskedLM": table(BERT_KEYS, *TEXT_ROWS),
    "LlamaForCausalLM": table(BERT_KEYS + " num_key_value_heads head_dim", *LLAMA_ROWS),
    "ViTModel": table(
        "B image_size patch_size num_channels hidden_size num_attention_heads intermediate_size pooler_output_size",
        (2, 16, 4, 2, 16, 4, 16, 16),
        (3, 42, 6, 1, 30, 5, 44, 11),
        (5, 37, 7, 4, 36, 3, 26, 13),
    ),
    "ResNetModel": table(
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
            first, *seconds = (sizes | options for sizes in BUILT_IN)
            yield Case(" ".join([target, *options, *["train"] * train]), target, [first], seconds, train)


def library_cases(folder: Path) -> Iterator[Case]:
    for file in sorted((folder / "models").glob("[!_]*.py")):
        first, *seconds = (sizes | NEEDS.get(file.stem, dict)(sizes) for sizes in FORECASTING)
        yield Case(file.stem, f"{file}:Model", [first], seconds)


def transformers_cases(folder: Path) -> Iterator[Case]:
    import transformers

    for name, (first, *seconds) in TRANSFORMERS.items():
        config = getattr(transformers, name).config_class().to_dict() | {"architectures": [name]}
        config |= {key: 2 for key in ("n_layer", "num_hidden_layers") if key in config}
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
        yield Case(name, f"hf:{folder / name}", [first], seconds)


def run_at(case: Case, sizes: Sizes, folder: Path) -> Measured:
    config = folder / "sizes.yaml"
    config.write_text(yaml.safe_dump(sizes))
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        prepared = prepare(case.target, config=config, train=case.train)
        run = prepared.trace(values=False).run
    if run.error:
        raise UsageError(run.error.message)
    given = {**prepared.settings.values, **prepared.settings.read, **prepared.inputs.sizes}
    for key, value in list(given.items()):
        if isinstance(value, list | tuple):
            given |= {f"{key}_{place}": item for place, item in enumerate(value)}
    return Measured(run, {k: int(v) for k, v in given.items() if isinstance(v, int)}, prepared.model)


def runs_at(case: Case, choices: list[Sizes], folder: Path, verbose: bool) -> Iterator[Measured]:
    for sizes in choices:
        try:
            yield run_at(case, sizes, folder)
        except UsageError as error:
            if verbose:
                print(f"    {case.name} does not run at seq_len={sizes.get('seq_len')}: {str(error)[:120]}")


def measure(case: Case, folder: Path, verbose: bool) -> tuple[Score, int] | None:
    """The score over all the second sizes at which the model runs, and how many those were."""
    first = next(runs_at(case, case.firsts, folder, verbose), None)
    total, count = Score(), 0
    for second in runs_at(case, case.seconds, folder, verbose) if first else ():
        result = score(first.run, *second)
        if not same_lines(first.run, second.run):
            result.wrong = type(result.wrong)({f"{k} (other branch)": n for k, n in result.wrong.items()})
        total.add(result)
        count += 1
    return (total, count) if count else None


def row(name: str, result: Score, runs: object) -> str:
    share, variables = (100 * part / max(result.changing, 1) for part in (result.named, result.by_variable))
    return f"| {name} | {runs} | {result.changing:,} | {share:.1f}% | {variables:.1f}% | {result.wrong.total()} |"


def report(title: str, cases: Iterator[Case], folder: Path, options: argparse.Namespace) -> None:
    print(f"\n| {title} | Runs | Changing axes | Named | By a variable | Wrong |\n|---|--:|--:|--:|--:|--:|")
    total, skipped, notes = Score(), [], []
    for case in cases:
        if options.only and case.name not in options.only:
            continue
        measured = measure(case, folder, options.verbose)
        if measured is None:
            skipped.append(case.name)
            continue
        result, runs = measured
        total.add(result)
        print(row(case.name, result, runs), flush=True)
        notes += [f"{case.name}: wrong ×{n} {place}" for place, n in result.wrong.items()]
        if options.verbose:
            notes += [f"{case.name}: unnamed ×{n} {place}" for place, n in result.unnamed.most_common()]
    print(row("**All**", total, ""), f"\n{total.checked:,} names checked.", *notes, sep="\n")
    if skipped:
        print(f"Did not run: {', '.join(skipped)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, nargs="?", help="a checkout of Time-Series-Library")
    parser.add_argument("--only", action="append", metavar="NAME", help="measure just this model")
    parser.add_argument("--verbose", action="store_true", help="list unnamed axes and sizes that do not run")
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"  # some of the library's models only wrap a download
    sys.dont_write_bytecode = True  # leave the library's folder as it is
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        report("Built-in", built_in_cases(), folder, options)
        report("transformers", transformers_cases(folder), folder, options)
        if options.library:
            report("Time-Series-Library", library_cases(options.library.resolve()), folder, options)


if __name__ == "__main__":
    main()
