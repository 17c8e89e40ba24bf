"""Naming axes leaves the user's program exactly as it is: what it builds, computes, stores and writes."""

import argparse
import io
import pickle
import subprocess
import sys
import textwrap

import pytest
import torch
import yaml
from torch import nn

import shapetrace
from shapetrace.capture.axes import faults
from shapetrace.capture.axes.naming import Naming
from shapetrace.models.autoformer import Autoformer
from shapetrace.targets import prepare


class Particular(nn.Module):
    def __init__(self, hidden, k):
        super().__init__()
        k = (k, k) if type(k) is int else k
        self.rows = k[0]
        self.linear = nn.Linear(3, hidden if type(hidden) == int else 64)  # noqa: E721

    def forward(self, x):
        self.last_len = x.shape[1]
        if type(x.shape[0]) is not int or x.shape[0] is not len(x) or type(x.shape) is not torch.Size:
            return x
        return self.linear(x).repeat(self.rows, 1, 1)


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def test_tests_of_an_ints_type_go_the_usual_way_and_cost_no_name():
    model = shapetrace.build(Particular, hidden=8, k=2)
    assert model.linear.out_features == 8
    [output] = shapetrace.trace(model, torch.ones(2, 5, 3), axes={"x": "B L _"}).outputs
    assert (output.shape, output.axes) == ((4, 5, 8), ("B*k", "L", "hidden"))


def test_a_built_and_recorded_model_saves_as_it_would_have_alone():
    torch.manual_seed(0)
    alone = Particular(hidden=8, k=2)
    alone(torch.ones(2, 5, 3))
    torch.manual_seed(0)
    model = shapetrace.build(Particular, hidden=8, k=2)
    with shapetrace.record(model, axes={"x": "B L _"}):
        model(torch.ones(2, 5, 3))
    assert saved(model) == saved(alone)
    assert torch.load(io.BytesIO(saved([model.last_len, model.rows])), weights_only=True) == [5, 2]


def test_what_a_call_writes_while_it_runs_is_what_it_writes_alone():
    def written(x):
        sizes = {"shape": x.shape, "rows": x.size(0) * 2, "keys": {x.shape[1]: {x.numel()}}}
        return pickle.dumps(sizes), saved(sizes), yaml.safe_dump(sizes["keys"]), repr(type(sizes["rows"]))

    x = torch.ones(2, 5)
    with shapetrace.record(written, axes={"x": "B L"}):
        recorded = written(x)
    assert recorded == written(x)


def test_a_constructor_gets_the_callers_own_objects():
    configs, widths, seen = argparse.Namespace(width=3), [4, 5], []
    shapetrace.build(lambda configs, widths: seen.extend([configs, widths]), configs=configs, widths=widths)
    assert seen[0] is configs and seen[1] is widths
    assert vars(configs) == {"width": 3}


def test_a_message_names_no_type_of_ours():
    with pytest.raises(TypeError, match="'int' object is not subscriptable"):
        shapetrace.build(lambda k: k[0], k=3)
    with pytest.raises(TypeError, match="'int' object is not iterable"):
        shapetrace.trace(lambda x: list(x.shape[0]), torch.ones(2), axes={"x": "B"})


@pytest.mark.parametrize("train", [False, True])
def test_names_change_no_bit_of_the_weights_or_the_output(train):
    prepared = prepare("autoformer", True, {"dropout": 0.1})
    settings = {
        key: prepared.settings.values[key] for key in Autoformer.__init__.__annotations__ if key != "return"
    }
    torch.manual_seed(0)
    expected = Autoformer(**settings).train(train)(*prepared.args)
    torch.manual_seed(0)
    model = shapetrace.build(Autoformer, **settings).train(train)
    with shapetrace.record(model, axes=prepared.axes):
        assert torch.equal(model(*prepared.args), expected)


SCRIPT = """
import argparse, pathlib, sys
import torch, yaml
from torch import nn

SIZES = set()


class Net(nn.Module):
    def __init__(self, args, hidden, k=3):
        super().__init__()
        SIZES.add(hidden * 2)
        args.derived = args.width + 1
        self.kernel = (k, k) if type(k) is int else k
        self.linear = nn.Linear(args.width, hidden if type(hidden) == int else 64)
        (out / "config.yaml").write_text(yaml.dump({"hidden": hidden, "k": self.kernel[0], **vars(args)}))

    def forward(self, x):
        self.last_len = x.shape[1]
        SIZES.add(x.shape[0])
        torch.save({"length": x.shape[1], "shape": x.shape}, out / "inside.pt")
        return self.linear(x), lambda n=x.size(0): n


out = pathlib.Path(sys.argv[1])
out.mkdir()
torch.manual_seed(0)
args = argparse.Namespace(width=3)
net = Net(args, 8)
y, rows = net(torch.ones(2, 5, 3))
torch.save({"net": net.state_dict(), "vars": [net.last_len, rows(), sorted(SIZES)], "y": y}, out / "after.pt")
torch.save(args, out / "args.pt")
"""


def test_a_watched_script_writes_the_same_bytes(tmp_path):
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    watch = [
        "-m",
        "shapetrace",
        "watch",
        "--class",
        "Net",
        "--input",
        "x=B,L,_",
        "--keep-going",
        "-o",
        "report",
        "--",
    ]
    for arguments in (["train.py", "alone"], [*watch, "train.py", "watched"]):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True, capture_output=True)
    alone, watched = (
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}
        for name in ("alone", "watched")
    )
    assert len(alone) == 4 and watched == alone
    assert shapetrace.load(tmp_path / "report").outputs[0].axes == ("B", "L", "hidden")


def test_run_builds_the_model_that_its_settings_describe(tmp_path):
    (tmp_path / "particular.py").write_text("from test_axis_transparency import Particular as Net")
    prepared = prepare(f"{tmp_path}/particular.py:Net", settings={"hidden": 8, "k": 2}, inputs={"x": "B,5,3"})
    assert prepared.model.linear.out_features == 8
    assert prepared.trace().outputs[0].axes == ("B*k", None, "hidden")


def test_a_fault_in_naming_costs_a_user_only_the_names(monkeypatch):
    monkeypatch.setattr(Naming, "explain", lambda *arguments: 1 / 0)
    monkeypatch.setattr(faults, "is_strict", False)
    trace = shapetrace.trace(nn.ReLU(), torch.ones(2, 3), axes={"input": "B T"})
    assert (trace.outputs[0].shape, trace.outputs[0].axes) == ((2, 3), (None, None))
