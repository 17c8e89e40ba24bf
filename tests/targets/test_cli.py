"""The commands, on the built-in models."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shapetrace


def test_the_dlinear_toy_can_be_checked_by_hand(traced):
    trace = traced("run dlinear --toy")
    assert Path("reports/dlinear/index.html").is_file()
    series = trace.inputs["x_enc"][0].values
    np.testing.assert_allclose(series, series.round(1), atol=1e-6)
    np.testing.assert_allclose(trace.outputs[0].values[0], [series[0].mean(0)] * 2, atol=1e-4)
    assert trace.outputs[0].axes == ("B", "pred_len", "enc_in")
    assert [notice.kind for notice in trace.run.notices] == ["zero_biases", "toy_series"]


def test_a_variant_gets_its_own_folder(traced):
    trace = traced("run dlinear --toy --set individual=true")
    assert Path("reports/dlinear-individual=true/trace.json").is_file()
    assert trace.run.settings["individual"] is True
    assert len(trace.run.parameters) == 12


def test_distilling_shortens_the_encoder(traced):
    assert traced("run autoformer-encoder --toy --set distil=true").outputs[0].shape == (2, 7, 8)


def test_train_takes_the_other_path(traced):
    names = {call.name for call in traced("run autoformer --toy --train").calls}
    assert "AutoCorrelation.time_delay_agg_training" in names
    assert "AutoCorrelation.time_delay_agg_inference" not in names


def test_the_seed_decides_the_bytes(command):
    for folder, seed in (("a", 0), ("b", 0), ("c", 1)):
        command(f"run autoformer-encoder --toy --seed {seed} -o {folder}")
    a, b, c = (Path(folder, "trace.json").read_bytes() for folder in "abc")
    assert a == b != c


def test_a_wrong_input_reaches_the_model_and_still_gives_a_report(command):
    outcome = command("run dlinear --toy --input x_enc=B,7,enc_in")
    assert outcome.status == 1
    assert "Linear_Seasonal" in outcome.out
    assert shapetrace.load("reports/dlinear").error.type == "RuntimeError"


def test_the_other_inputs_follow_a_given_batch(traced):
    np.save("batch.npy", np.arange(3 * 12 * 5, dtype=float).reshape(3, 12, 5))
    trace = traced("run autoformer --toy --input x_enc=batch.npy")
    assert trace.outputs[0].shape == (3, 4, 5)
    assert trace.inputs["x_enc"][0].axes == ("B", "seq_len", "enc_in")
    assert trace.inputs["x_enc"][0].values[0, 1, 0] == 5


def test_the_op_limit_stops_the_model(command):
    assert command("run autoformer --toy --max-ops 10").status == 1
    assert shapetrace.load("reports/autoformer").error.type == "OpLimitError"


@pytest.mark.parametrize("option", ["--no-values", "--device meta"])
def test_shapes_only(traced, option):
    output = traced(f"run autoformer --toy {option}").outputs[0]
    assert (output.shape, output.values) == ((2, 4, 5), None)


def test_render_gives_the_same_report(command):
    command("run dlinear --toy -o first")
    assert command("render first/trace.json -o second").status == 0
    assert Path("second/index.html").read_bytes() == Path("first/index.html").read_bytes()


def test_show_prints_only_the_diagram(command):
    command("run dlinear --toy")
    outcome = command("show reports/dlinear DLinear.encoder --as dot")
    assert outcome.out.startswith("digraph")
    assert "Linear_Seasonal" in outcome.out


def test_focus_limits_the_call_tree(command):
    tree = command("run autoformer --toy --focus encoder.attn_layers.0").out
    assert "EncoderLayer" in tree
    assert "DecoderLayer" not in tree


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run dlinaer", "Did you mean dlinear?"),
        ("run dlinear --set seq_lne=6", "Did you mean seq_len?"),
        ("run dlinear --set seq_len", "NAME=VALUE"),
        ("run dlinear --set seq_len=long", "seq_len must be a whole number"),
        ("run dlinear --set seq_len=true", "seq_len must be a whole number"),
        ("run dlinear --set seq_len=0", "at least 1"),
        ("run dlinear --set individual=maybe", "true or false"),
        ("run dlinear --set moving_avg=4", "moving_avg must be odd"),
        ("run autoformer --toy --set n_heads=3", "d_model (8) must be divisible by n_heads (3)"),
        ("run autoformer --toy --set label_len=13", "cannot exceed seq_len"),
        ("run autoformer --toy --set activation=tanh", "gelu or relu"),
        ("run dlinear --input x_ecn=2,6,3", "Did you mean x_enc?"),
        ("run dlinear --input x_enc=B,T,3", "--set T=N"),
        ("run dlinear --config none.yaml", "none.yaml"),
        ("run dlinear --weights none.pt", "no such file"),
        ("run dlinear --device abacus", "--device abacus"),
        ("run dlinear --format pdf", "unknown format 'pdf'"),
        ("run dlinear --toy --focus nowhere", "nowhere"),
        ("run", "TARGET"),
        ("render none.json", "none.json"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(refused, line, words):
    assert words in refused(line)
    assert not Path("reports").exists()


def test_a_file_in_place_of_the_folder_is_left_alone(refused):
    Path("taken").write_text("mine")
    assert "taken is not a folder" in refused("run dlinear --toy -o taken/report")
    assert Path("taken").read_text() == "mine"


def test_only_running_a_model_imports_torch(command):
    command("run dlinear --toy")
    script = """
import sys
from shapetrace.cli import main
assert main(["list"]) == main(["render", "reports/dlinear"]) == main(["show", "reports/dlinear"]) == 0
assert "torch" not in sys.modules and "rich" not in sys.modules
"""
    environment = os.environ | {"PYTHONPATH": str(Path(shapetrace.__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert "autoformer-encoder" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
