"""Recording a call inside a running script."""

import json
import sys
from pathlib import Path

import pytest
from torch import nn

import shapetrace

PROJECT = {
    "models/Tiny.py": """
        from torch import nn

        class Head(nn.Module):
            def __init__(self, steps, horizon):
                super().__init__()
                self.linear = nn.Linear(steps, horizon)

            def forward(self, x):
                return self.linear(x.transpose(1, 2)).transpose(1, 2)

        class Model(nn.Module):
            def __init__(self, configs):
                super().__init__()
                self.head = Head(configs.seq_len, configs.pred_len)

            def forward(self, x_enc, x_mark_enc, x_dec, x_mark_dec):
                return self.head(x_enc)
    """,
    "train.py": """
        import argparse, importlib, json, os, pathlib, types
        import torch

        parser = argparse.ArgumentParser()
        defaults = dict(seq_len=6, pred_len=4, enc_in=3, steps=3, width=6, exit=0, simple=0)
        for name, default in defaults.items():
            parser.add_argument(f"--{name}", type=int, default=default)

        if __name__ == "__main__":
            args = parser.parse_args()
            args = types.SimpleNamespace(**vars(args)) if args.simple else args
            result = pathlib.Path("result.json").resolve()
            os.chdir("models")
            torch.manual_seed(0)
            model = importlib.import_module("models.Tiny").Model(args)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            for step in range(args.steps):
                batch = torch.full((5, args.width, 3), step + 1.0)
                model(batch, None, None, None).square().sum().backward()
                optimizer.step()
            weights = [weight.tolist() for weight in model.parameters()]
            result.write_text(json.dumps([weights, torch.rand(1).item(), type(args.seq_len).__name__]))
            raise SystemExit(args.exit)
    """,
}


@pytest.fixture(autouse=True)
def script(project):
    project(PROJECT)
    yield
    assert "__init_subclass__" not in vars(nn.Module)
    assert not nn.modules.module._global_forward_pre_hooks


@pytest.mark.parametrize("name", ["Tiny", "Model", "Tiny.Model", "models/Tiny.py:Model"])
def test_the_first_call_is_recorded_and_the_script_stopped(traced, name):
    trace = traced(f"watch --class {name} -- train.py --pred_len 2")
    assert trace.calls[0].name == "Model.forward"
    assert (trace.inputs["x_enc"][0].values == 1).all()
    assert (trace.outputs[0].shape, trace.outputs[0].axes) == ((5, 2, 3), ("B", "pred_len", "enc_in"))
    assert trace.run.settings == {"seq_len": 6, "pred_len": 2}
    assert not Path("result.json").exists()
    assert not list(Path().rglob("__pycache__"))


def test_a_later_call_of_an_inner_class_with_named_inputs(traced):
    trace = traced("watch --class Head --call 3 --input x=batch,steps,3 -- train.py")
    assert (trace.inputs["x"][0].values == 3).all()
    assert trace.outputs[0].axes == ("batch", "horizon", None)


@pytest.mark.parametrize("simple", [0, 1])
def test_a_script_that_goes_on_computes_what_it_would_unwatched(command, simple):
    assert command(f"watch --class Absent -- train.py --simple {simple}").status == 2
    unwatched = json.loads(Path("result.json").read_text())
    Path("result.json").unlink()
    assert command(f"watch --class Tiny --keep-going -- train.py --simple {simple}").status == 0
    assert json.loads(Path("result.json").read_text()) == unwatched
    assert shapetrace.load("reports/Tiny").outputs[0].axes[1] == "pred_len"


def test_the_status_of_a_script_that_goes_on_is_passed_on(command):
    assert command("watch --class Tiny --keep-going -- train.py --exit 7").status == 7


def test_a_crash_in_the_call_gives_a_report(command):
    outcome = command("watch --class Tiny -- train.py --width 7")
    assert outcome.status == 1
    assert "Traceback" not in outcome.err
    assert shapetrace.load("reports/Tiny").error.file.endswith("Tiny.py")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            "--class Haed -- train.py",
            "Did you mean Head? Give --class one of those that were: Tiny.Model, Head.",
        ),
        ("--class Tiny --call 9 -- train.py", "called 3 times"),
        ("--class Tiny --input x_ecn=B,L,C -- train.py", "Did you mean x_enc?"),
        ("--class Tiny --input x_enc=B,L -- train.py", "x_enc"),
        ("--class Tiny --input x_enc=x.npy -- train.py", "script's own data"),
        ("--class Tiny -- trian.py", "trian.py"),
        ("--class Tiny", "needs a script"),
    ],
)
def test_bad_input(refused, line, words):
    assert words in refused(f"watch {line}")


def test_a_script_that_fails_first_shows_its_own_traceback(project, command):
    project({"broken.py": "import not_installed"})
    outcome = command("watch --class Tiny -- broken.py")
    assert outcome.status == 2
    assert 'broken.py", line 1' in outcome.err
    assert "runpy" not in outcome.err


KEEPING = """
    import argparse, torch, yaml
    from torch import nn

    class Keeper(nn.Module):
        def __init__(self, args, depth=2):
            super().__init__()
            args.double = 2 * args.width
            self.width, self.sizes = args.width, {"pair": (args.width, depth), "all": [depth]}
            self.linear = nn.Linear(3, args.width)

        def forward(self, x):
            self.batch = x.shape[0]
            return self.linear(x).repeat(self.sizes["all"][0], self.width), x.shape[1]

    def save(*more):
        held = [vars(args), model.width, model.sizes, model.linear.out_features, *more]
        yaml.safe_dump(held)
        torch.save(held, "held.pt")
        assert torch.load("held.pt") == held

    args = argparse.Namespace(width=4)
    model = Keeper(args)
    save()
    save(model(torch.ones(5, 3))[1], model.batch)
"""


def test_outside_the_recorded_call_the_script_sees_plain_ints(traced, project):
    project({"keeping.py": KEEPING})
    trace = traced("watch --class Keeper --input x=B,C --keep-going -- keeping.py")
    assert trace.outputs[0].axes == ("B*depth", "width**2")


LATE_ANNOTATIONS = """
import dataclasses, sys
from typing import TYPE_CHECKING
import torch
from torch import nn
if TYPE_CHECKING:
    from missing import Width, Series

@dataclasses.dataclass(eq=False)
class Scale(nn.Module):
    factor: int = 2
    def __post_init__(self):
        super().__init__()
    def forward(self, x):
        return x * self.factor

class Net(nn.Module):
    def __init__(self, width: {0}Width{0}):
        super().__init__()
        self.linear = nn.Linear(3, width)
    def forward(self, x: {0}Series{0}):
        if len(sys.argv) > 1 and sys.argv[1].startswith("Some"):
            raise ValueError("no series for " + sys.argv[1])
        return self.linear(x)

if __name__ == "__main__":
    assert Scale(factor=3)(Net(4)(torch.ones(2, 3))).shape == (2, 4)
""".format("" if sys.version_info >= (3, 14) else '"')


def test_annotations_that_only_a_type_checker_can_read(traced, project):
    project({"late.py": LATE_ANNOTATIONS})
    assert traced("watch --class Scale --keep-going -- late.py").ops[0].name == "mul"
    for line in ("watch --class Net --input x=B,_ -- late.py", "run late.py:Net --set width=4 --input x=B,3"):
        assert traced(line).outputs[0].axes == ("B", "width")


def test_the_terminal_has_the_whole_message_that_the_report_withholds(command, project):
    project({"late.py": LATE_ANNOTATIONS})
    outcome = command("watch --class Net -o crash -- late.py Somebody")
    assert "no series for Somebody" in outcome.err
    assert "Somebody" not in shapetrace.load("crash").error.message
