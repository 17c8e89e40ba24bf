"""--weights on checkpoints as training scripts write them."""

import argparse
import collections
import datetime
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from shapetrace import UsageError
from shapetrace.targets import prepare
from shapetrace.targets.tensor_files import load_weights


def model(seed=0, width=3):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(2, width), nn.BatchNorm1d(width), nn.Linear(width, 1))


def state(seed, prefix="", width=3):
    return {prefix + key: value for key, value in model(seed, width).state_dict().items()}


@pytest.fixture
def loaded(project):
    """Saves a checkpoint and loads it. Returns the seed of the weights that the model then has."""

    def load(checkpoint, section="", **options):
        torch.save(checkpoint, "w.pt", **options)
        load_weights(net := model(), Path(f"w.pt{section}"))
        weights = net.state_dict()
        return next(n for n in range(4) if all(torch.equal(weights[k], v) for k, v in state(n).items()))

    return load


WEIGHTS_ONLY = {key: value.detach() for key, value in model(2).named_parameters()}
SEVERAL = {
    "ema, model": {"ema": state(1), "model": state(2)},
    "model, ema": {"ema": WEIGHTS_ONLY, "model": state(1)},
    "state_dict.ema, state_dict.net": {"state_dict": state(1, "ema.") | state(2, "net.")},
    "a.module, b.shadow": {"a": state(1, "module."), "b": {"shadow": state(2)}},
    "0, 1": [state(1), state(2)],
    "., ema": state(1) | {"ema": state(2)},
}


@pytest.mark.parametrize("names", SEVERAL)
def test_several_sections_that_fit_are_named_and_each_can_be_chosen(loaded, names):
    with pytest.raises(UsageError, match="several sections") as caught:
        loaded(SEVERAL[names])
    assert f": {names}. Choose one, as in --weights w.pt:" in str(caught.value)
    assert [loaded(SEVERAL[names], f":{name}") for name in names.split(", ")] == [1, 2]


@pytest.mark.parametrize(
    "checkpoint",
    [
        {"teacher": state(2, width=5), "student": state(1)},
        {"best": state(1), "last": state(1)},
        {"head": {"2.bias": torch.ones(1)}, "model": state(1, "_orig_mod.module.")},
        {"optimizer": torch.optim.Adam(model().parameters()).state_dict(), "model": state(1)},
    ],
    ids=["other-shapes", "equal", "a-part", "optimizer"],
)
def test_one_set_of_weights_that_fits_needs_no_choice(loaded, checkpoint):
    assert loaded(checkpoint) == 1


def test_a_section_may_be_given_without_its_prefix_and_a_wrong_one_is_named(loaded):
    checkpoint = SEVERAL["a.module, b.shadow"]
    assert loaded(checkpoint, ":b") == 2
    with pytest.raises(UsageError, match=r"no weights under c\. It has some under: a\.module, b\.shadow"):
        loaded(checkpoint, ":c")


def test_the_report_names_the_chosen_section(project):
    weights = prepare("dlinear", True).model.state_dict()
    torch.save({"ema": weights, "model": {key: value + 1 for key, value in weights.items()}}, "w.pt")
    notice, _ = prepare("dlinear", True, weights="w.pt:ema").notices
    assert (notice.kind, notice.details) == ("weights_section", {"section": "ema"})


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


class Restored:
    __slots__ = ()

    def __getstate__(self):
        return 1

    def __setstate__(self, state):
        os.mkdir("made")


class Options(dict):
    pass


class History(list):
    pass


@pytest.mark.parametrize(
    "options", [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}], ids=str
)
def test_any_object_may_stand_beside_the_weights_and_none_runs(loaded, options):
    circle = []
    circle.append(circle)
    others = [np.float64(0.5), np.arange(3), np.random.get_state(), np.array([{}]), Path("runs"), b"\xff"]
    others += [argparse.Namespace(lr=0.1), datetime.datetime(2024, 1, 1), {Path("a")}, {Path("a"): 1}]
    others += [collections.defaultdict(list, a=[1]), collections.deque([1]), History([1]), range(3), circle]
    others += [torch.device("cpu"), torch.float16, nn.ReLU, model(2), torch.eye(2).to_sparse(), print]
    others += [MakesAFolder(), Restored()]
    assert loaded(Options(others=others, state_dict=model(1).state_dict()), **options) == 1
    assert not Path("made").exists()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_parameters_of_any_type_beside_an_object(project, dtype):
    weight = nn.Parameter(torch.tensor([[1.0, 2.0], [4.0, 8.0]]).to(dtype).T)
    torch.save({"model": {"weight": weight}, "best": np.float32(1)}, "w.pt")
    load_weights(layer := nn.Linear(2, 2, bias=False), Path("w.pt"))
    assert layer.weight.tolist() == [[1, 4], [2, 8]]


def test_a_whole_model_and_a_cut_file_are_refused_for_what_they_are(project):
    torch.save(model(), "whole.pt")
    with pytest.raises(UsageError, match="such as a whole model"):
        load_weights(model(), Path("whole.pt"))
    Path("cut.pt").write_bytes(Path("whole.pt").read_bytes()[:500])
    with pytest.raises(UsageError, match="damaged"):
        load_weights(model(), Path("cut.pt"))
