"""The wrappers around torch's backward pass and `GradScaler` serve every observer, and leave no trace."""

import functools
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
from torch import nn
from torch.amp import GradScaler

import shapetrace
from shapetrace.capture.gradients.pass_starts import wrapping_torch
from shapetrace.targets.watch.script import Watch

SCRIPT = """
import sys, torch

class Scaled(torch.nn.Linear):
    def forward(self, x):
        return (x * self.bias).sum()

model, scaler = Scaled(1, 1), torch.amp.GradScaler("cpu", init_scale=1024.0)

def step():
    scaler.scale(model(torch.ones(3))).backward()

if "validate" in sys.argv:
    with torch.no_grad():
        model(torch.ones(3))
if "compile" in sys.argv:
    step = torch.compile(step, backend="eager")
for _ in range(3):
    step()
"""


@pytest.fixture(autouse=True)
def restored():
    before = GradScaler.scale, torch.autograd._engine_run_backward
    yield
    assert (GradScaler.scale, torch.autograd._engine_run_backward) == before


def scaled_pass(output):
    GradScaler("cpu", init_scale=8.0).scale(output.sum()).backward()


def test_overlapping_observers_all_hear_and_end_in_any_order():
    first, second, blocks = [], [], [ExitStack(), ExitStack()]
    for block, heard in zip(blocks, (first, second)):
        block.enter_context(wrapping_torch(heard.append))
    for block in blocks:
        scaled_pass(torch.ones(1, requires_grad=True))
        block.close()
    assert (first.count(8.0), second.count(8.0)) == (1, 2)


def test_another_threads_passes_are_not_heard():
    heard, weight = [], torch.ones(1, requires_grad=True)
    with wrapping_torch(heard.append), ThreadPoolExecutor(1) as pool:
        pool.submit(scaled_pass, weight).result()
    assert not heard and weight.grad == 8


@pytest.mark.parametrize("is_wrapping", [False, True])
def test_the_programs_own_patch_stays(is_wrapping, monkeypatch):
    def own(scaler, outputs):
        return outputs

    monkeypatch.setattr(GradScaler, "scale", GradScaler.scale)
    with shapetrace.record(nn.Identity()):
        GradScaler.scale = functools.wraps(GradScaler.scale)(own) if is_wrapping else own
    assert GradScaler.scale is own
    monkeypatch.undo()


def test_an_interrupted_pass_leaves_no_wrapper(x):
    def interrupt(gradient):
        raise KeyboardInterrupt

    model = nn.Linear(4, 4)
    model.bias.register_hook(interrupt)
    with pytest.raises(KeyboardInterrupt), shapetrace.record(model):
        scaled_pass(model(x))


def test_a_pass_inside_the_model_has_its_scale_divided_out(x):
    class Stepping(nn.Linear):
        def forward(self, x):
            scaled_pass(super().forward(x))
            return x

    model = Stepping(4, 4)
    shapetrace.trace(model, x)
    with shapetrace.record(model) as recording:
        model(x)
    assert recording.trace.gradients["bias"].norm == 12


@pytest.mark.parametrize(("option", "call"), [("validate", 1), ("compile", 1), ("compile", 2)])
def test_a_watched_step_has_its_scale_divided_out_quietly(option, call, tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    traces = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Watch("Scaled", traces.append, call=call, keep_going=True, backward=True).run([str(script), option])
    assert traces[0].gradients["bias"].norm == 3
    assert not [each for each in caught if "Dynamo" in str(each.message)]
