"""Experiments leave nothing behind but their records."""

import itertools
import json
import logging
import random
import threading
import warnings

import numpy as np
import pytest
import torch
from leaky_models import C, Mixer, PatchModel, experiment, probed, series
from torch import nn

import shapetrace
from shapetrace.records import storage


class Restless(nn.Module):
    """Changes all that a model can, and more of it when its input is large."""

    def __init__(self, uses_thread):
        super().__init__()
        self.norm, self.table = nn.BatchNorm1d(8), nn.Embedding(3, C, max_norm=0.1)
        self.register_buffer("outliers", torch.zeros(2))
        self.calls, self.seen, self.array = 0, [], np.zeros(2, "float32")
        self.generator, self.uses_thread = torch.Generator().manual_seed(0), uses_thread

    def forward(self, x, log):
        self.calls += 1
        self.seen.append(self.calls)
        log.append(self.calls)
        if self.uses_thread:
            thread = threading.Thread(target=self.outliers.add_, args=(1,))
            thread.start()
            thread.join()
        if x.abs().max() > 10:
            self.outliers[0] += 1
            self.outliers.detach().numpy()[1] = 5
            torch.as_tensor(self.array).add_(1)
            self.norm.weight.data.mul_(2)
            self.table(torch.tensor([1]))
            self.norm.bias.sum().backward()
            self.norm.eval()
            torch.set_grad_enabled(False)
        x.mul_(2)
        noise = torch.rand(1) + torch.rand(1, generator=self.generator) + random.random() + np.random.rand()
        self.norm(x)
        return x.tanh() + noise * self.calls


def state_of(model, x, log):
    tensors = [*model.state_dict().values(), x, model.generator.get_state(), torch.get_rng_state()]
    return (
        [tensor.tolist() for tensor in tensors],
        [(weight.grad, weight._version) for weight in model.parameters()],
        (x.data_ptr(), x.stride(), x._version),
        (model.calls, list(model.seen), model.array.tolist(), model.norm.training, list(log)),
        (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        torch.is_grad_enabled(),
    )


@pytest.mark.parametrize("uses_thread", [False, True])
def test_each_run_is_undone(uses_thread):
    model, x, log = Restless(uses_thread), series(2, 8, 2 * C)[..., ::2], []
    before = state_of(model, x, log)
    trace = shapetrace.trace(model, (x, log), probe=True)
    assert experiment(trace, 0).verdict == "separate" and len(experiment(trace, 0).trials) > 6
    assert state_of(model, x, log) == before


def test_an_interrupted_experiment_is_undone():
    model, x, runs = PatchModel(), series(), iter(range(3))

    def interrupt(*_):
        if next(runs, None) is None:
            raise KeyboardInterrupt

    model.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        probed(model, x)
    assert torch.equal(x, series()) and model.norm.num_batches_tracked == 0
    assert torch._C._len_torch_function_stack() == 0


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("is_made_in_mode", [False, True])
def test_every_grad_mode(mode, is_made_in_mode):
    model, x = Mixer(), series()
    with mode():
        assert probed(model, series() if is_made_in_mode else x).mixing("x", "C").proven


@pytest.mark.parametrize("probe", [False, True])
def test_gradient_hooks_that_a_run_registers_are_taken_off(probe):
    layer, x, heard = nn.Linear(C, C), series().requires_grad_(), []
    layer.bias.register_hook(lambda _: heard.append("the user's"))

    def register(*_):
        for tensor in (x, layer.weight, layer.bias):
            tensor.register_hook(lambda _: heard.append("a tensor's"))
        layer.register_full_backward_hook(lambda *_: heard.append("a module's"))

    with layer.register_forward_hook(register):
        shapetrace.trace(layer, x, probe=probe)
    layer(x).sum().backward()
    assert heard == ["the user's"]


def test_an_input_keeps_its_graph():
    leaf = series().requires_grad_()
    x = leaf.exp()
    assert probed(Mixer(), x).mixing("x", "C").proven
    x.sum().backward()
    assert torch.equal(leaf.grad, series().exp())


def test_only_the_experiments_are_added_and_the_bytes_repeat(tmp_path):
    model = PatchModel()
    plain = shapetrace.trace(model, series(), axes={"x": "B T C"})
    first, second = probed(model), probed(model)
    assert storage.encode(first.run) == storage.encode(second.run)
    first.save(tmp_path / "trace.json")
    assert shapetrace.load(tmp_path).mixings == first.mixings != plain.mixings
    first.run.experiments = []
    assert storage.encode(first.run) == storage.encode(plain.run)


def test_the_model_is_heard_once(capsys, caplog):
    def talkative(x):
        print("printed")
        warnings.warn("warned", stacklevel=1)
        logging.getLogger("model").warning("logged")
        return x - x.mean(0)

    with warnings.catch_warnings(record=True, action="always") as caught:
        assert probed(talkative).mixing("x", "B").proven
    logging.getLogger("model").warning("afterwards")
    assert (capsys.readouterr().out, len(caught), caplog.messages) == (
        "printed\n",
        1,
        ["logged", "afterwards"],
    )


def test_trace_and_record_run_the_model_once():
    model, runs = Mixer(), itertools.count()  # a list would be put back
    model.register_forward_pre_hook(lambda _, args: (args, next(runs))[0])
    with shapetrace.record(model) as recording:
        model(series())
    assert shapetrace.trace(model, series()).run.experiments == recording.trace.run.experiments == []
    assert next(runs) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: record["meeting"].update(op=10**6),
        lambda record: record["meeting"].update(mask=-1),
        lambda record: record["meeting"].update(spreads=[[0, 7, 0, 0]]),
        lambda record: record["question"].update(input=[0, 7]),
        lambda record: record["question"].update(outputs=[]),
        lambda record: record["trials"][0].update(position=99),
        lambda record: record["trials"][0].update(changed=[[0, 99]]),
    ],
)
def test_a_damaged_experiment_is_refused(tmp_path, damage):
    stored = json.loads(storage.encode(probed(Mixer()).run))
    damage(stored["experiments"][0])
    (tmp_path / "trace.json").write_text(json.dumps(stored))
    with pytest.raises(shapetrace.UsageError, match="damaged: experiment 0"):
        shapetrace.load(tmp_path)
