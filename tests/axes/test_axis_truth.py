"""The test of truth, on random programs and on real models: names must hold at other sizes."""

import runpy

import pytest
import torch
from axis_programs import random_program
from oracles.axis_scoring import Score, score

import shapetrace
from shapetrace.targets import prepare

# The first sizes coincide with one another and with the programs' literals.
FIRST = {"B": 2, "L": 4, "C": 2, "k": 3, "n": 2, "d": 4}
ONES = {"B": 1, "L": 3, "C": 1, "k": 1, "n": 1, "d": 3}
SECONDS = [
    {"B": 3, "L": 13, "C": 5, "k": 5, "n": 4, "d": 10},
    {"B": 5, "L": 2, "C": 6, "k": 7, "n": 3, "d": 9},
]


def settings(sizes):
    return {key: sizes[key] for key in "knd"}


def example(sizes):
    return torch.ones(sizes["B"], sizes["L"], sizes["C"])


def runs(source, all_sizes):
    namespace = {}
    exec(source, namespace)
    try:
        with torch.device("meta"):
            outputs = [namespace["Model"](**settings(sizes))(example(sizes)) for sizes in all_sizes]
    except (RuntimeError, ValueError, IndexError):
        return False
    return all(0 < output.numel() < 20_000 and max(output.shape) < 300 for output in outputs)


def measure(seed, folder, first, build):
    source = random_program(seed, lambda text: runs(text, [first, *SECONDS]))
    file = folder / f"program_{seed}.py"
    file.write_text(source)
    model = runpy.run_path(str(file))["Model"]

    def run_at(sizes):
        built = shapetrace.build(model, **settings(sizes)) if build else model(**settings(sizes))
        return shapetrace.trace(built, example(sizes), axes={"x": "B L C"}, values=False).run, built

    (named, _), total = run_at(first), Score()
    for sizes in SECONDS:
        second, built = run_at(sizes)
        total.add(score(named, second, sizes, built))
    assert not total.wrong, f"{list(total.wrong)}\n{source}"
    assert all(op.action for op in named.ops if op.outputs), source
    return total


@pytest.mark.parametrize(("first", "least_share"), [(FIRST, 0.95), (ONES, 0.8)], ids=["ties", "ones"])
def test_random_programs_are_named_truly(tmp_path, monkeypatch, first, least_share):
    # The programs scramble axes freely, and the sizes that are worked out for those must be true as well.
    monkeypatch.setattr("shapetrace.capture.axes.tracker.unname_scrambled_axes", lambda run, scrambles: None)
    total = Score()
    for seed in range(30):
        total.add(measure(seed, tmp_path, first, build=True))
    assert total.changing > 1000
    assert total.named >= least_share * total.changing, total.unnamed


def test_random_programs_built_without_shapetrace_are_never_named_wrongly(tmp_path):
    total = Score()
    for seed in range(100, 130):
        total.add(measure(seed, tmp_path, FIRST, build=False))
    assert total.named > total.changing / 2


OTHER_SIZES = {"B": 3, "seq_len": 37, "label_len": 10, "pred_len": 21, "enc_in": 7, "moving_avg": 9}
OTHER_WIDTHS = {"d_model": 30, "n_heads": 5, "d_ff": 44, "factor": 2}


@pytest.mark.parametrize(
    ("target", "options", "train"),
    [
        ("dlinear", {}, False),
        ("dlinear", {"individual": True}, False),
        ("autoformer", {}, False),
        ("autoformer", {}, True),
        ("autoformer-encoder", {"distil": True}, False),
    ],
)
def test_built_in_models_are_named_in_full(target, options, train):
    first = prepare(target, True, options, train=train).trace(values=False).run
    changes = {key: value for key, value in (OTHER_SIZES | OTHER_WIDTHS).items() if key in first.settings}
    prepared = prepare(target, True, options | changes, train=train)
    result = score(first, prepared.trace(values=False).run, prepared.settings.values, prepared.model)
    assert result.named == result.changing > 40
    assert not result.wrong


def test_the_score_catches_a_name_that_only_matches_by_size():
    first, prepared = prepare("dlinear", True).trace().run, prepare("dlinear", True, {"B": 5})
    first.tensors[first.outputs[0]].axes = ("pred_len", "B", "enc_in")
    result = score(first, prepared.trace().run, prepared.settings.values, prepared.model)
    assert result.wrong.total() == 2
