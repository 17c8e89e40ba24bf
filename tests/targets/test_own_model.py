"""Classes, factories and instances, with their settings and inputs."""

from pathlib import Path

import pytest

import shapetrace
from shapetrace import UsageError
from shapetrace.targets import prepare


def forecaster(constructor="pass", forward="pass", parameters="configs"):
    return f"""
import copy
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, {parameters}):
        super().__init__()
        self.configs = configs
        self.head = nn.Linear(configs.seq_len, configs.pred_len)
        {constructor}

    def forward(self, x_enc, x_mark_enc, x_dec, y_mark, mask=None):
        {forward}
        return self.head(x_enc.transpose(1, 2)).transpose(1, 2)
"""


PLAIN = """
from dataclasses import dataclass
from torch import nn

class Net(nn.Module):
    def __init__(self, vocab: int, width=6):
        super().__init__()
        self.embed = nn.Embedding(vocab, width)

    def forward(self, ids, scale=1.0):
        return self.embed(ids) * scale

def make(width):
    return Net(11, width)

net = Net(11, 4)

@dataclass
class Sizes:
    vocab: int = 13
    width: int = 512

def from_dataclass(sizes: Sizes):
    return Net(sizes.vocab, sizes.width)

def from_sections(cfg):
    return Net(cfg["vocab"], cfg.model.width)

def from_dict(config: dict):
    assert isinstance(config, dict)
    return Net(**{key: value for key, value in {**config}.items() if key in ("vocab", "width")})

def from_any_name(h):
    return Net(h.vocab, h.width)

class Sum(nn.Module):
    def forward(self, *parts):
        return sum(parts)

def double(x):
    return x * 2
"""


def test_a_forecaster_needs_nothing_more(project, traced):
    project({"models/Tiny.py": forecaster(forward="self.configs.use_norm")})
    trace = traced("run models/Tiny.py")
    assert trace.run.settings == {"seq_len": 96, "pred_len": 96, "use_norm": 1}
    assert [tensors[0].shape for tensors in trace.inputs.values()] == [
        (2, 96, 7),
        (2, 96, 4),
        (2, 144, 7),
        (2, 144, 4),
    ]
    assert trace.outputs[0].axes == ("B", "pred_len", "enc_in")
    assert Path("reports/Tiny/index.html").is_file()


@pytest.mark.parametrize("settings", [{}, {"enc_in": 16}, {"d_model": 32}])
def test_toy_sizes_differ_from_one_another(project, settings):
    project({"m.py": forecaster()})
    values = prepare("m.py", True, settings).settings.values
    sizes = [
        values[key]
        for key in ("B", "seq_len", "label_len", "pred_len", "enc_in", "d_model", "n_heads", "d_ff")
    ]
    assert len(set(sizes)) == len(sizes)
    assert values["d_model"] % values["n_heads"] == 0


@pytest.mark.parametrize(
    ("demand", "expected"),
    [
        ("configs.seq_len % 24 == 0", {"seq_len": 48}),
        ("configs.d_model % 8 == 0", {"seq_len": 16, "d_model": 40}),
        ("configs.e_layers == configs.d_layers", {"seq_len": 16, "d_layers": 2}),
    ],
)
def test_toy_sizes_grow_only_as_far_as_the_model_demands(project, demand, expected):
    project({"m.py": forecaster(f"assert {demand}")})
    trace = prepare("m.py", True).trace()
    assert trace.error is None
    assert trace.run.settings.items() >= expected.items()


def test_a_bug_is_reported_and_not_mistaken_for_a_wrong_size(project, command):
    project({"m.py": forecaster(forward="assert x_enc.shape[1] > 20; 1 / 0".replace("; ", "\n        "))})
    assert command("run m.py --toy").status == 1
    assert shapetrace.load("reports/m").error.type == "ZeroDivisionError"


def test_hard_coded_cuda_does_not_stop_the_search(project):
    project(
        {"m.py": forecaster("self.one = torch.ones(1).cuda()", "x_enc = x_enc + torch.ones(1).cuda().cpu()")}
    )
    assert prepare("m.py", True).trace().error is None


def test_keywords_beside_the_configs_object(project):
    project(
        {"m.py": forecaster("self.flag = individual", parameters="configs, individual=False, depth=None")}
    )
    prepared = prepare("m.py", True, {"individual": True})
    assert prepared.model.flag is True


@pytest.mark.parametrize(("name", "seq_len"), [("make", 96), ("make_fixed", 10), ("built", 10)])
def test_a_forecaster_from_a_factory_or_as_an_instance(project, name, seq_len):
    makers = """
import argparse
def make(configs):
    return Model(configs)
def make_fixed():
    return Model(argparse.Namespace(seq_len=10, pred_len=3))
built = make_fixed()
"""
    project({"m.py": forecaster() + makers})
    trace = prepare(f"m.py:{name}").trace()
    assert (trace.error, trace.inputs["x_enc"][0].shape) == (None, (2, seq_len, 7))


def test_the_marks_follow_the_frequency(project):
    project({"m.py": forecaster("configs.freq")})
    assert prepare("m.py", True, {"freq": "t"}).args[1].shape[-1] == 5


def test_configs_behaves_like_a_namespace(project):
    checks = [
        "assert getattr(configs, 'absent', 9) == 9 and not hasattr(configs, 'absent') and 'd_ff' in configs",
        "twin = copy.deepcopy(configs); twin.d_model = 1; assert configs.d_model > 1 and twin.n_heads",
        "configs.top_k = 77; assert configs.top_k == 77; print(configs)",
    ]
    project({"m.py": forecaster("; ".join(checks))})
    assert list(prepare("m.py", True).trace().run.settings) == ["seq_len", "pred_len", "d_model", "n_heads"]


@pytest.mark.parametrize("place", ["constructor", "forward"])
def test_a_missing_setting_is_named_with_its_option(project, refused, traced, place):
    project({"m.py": forecaster(**{place: "self.configs.rank"})})
    assert "--set rank=VALUE" in refused("run m.py --toy")
    assert traced("run m.py --toy --set rank=3").run.settings["rank"] == 3


def test_the_other_missing_settings_are_named_too(project, refused):
    project({"m.py": forecaster("configs.rank, configs.d_model", "self.configs.order  # configs.unused")})
    assert refused("run m.py --toy").endswith("run m.py --toy --set rank=VALUE --set order=VALUE\n")


def test_a_slip_in_a_key_is_refused_but_a_usual_key_only_noted(project, refused, command):
    project({"m.py": forecaster()})
    assert "Did you mean pred_len?" in refused("run m.py --toy --set pred_lne=3")
    outcome = command("run m.py --toy --set d_model=12")
    assert outcome.status == 0
    assert "did not read these settings: d_model" in outcome.err


@pytest.mark.parametrize(
    ("target", "width"),
    [
        ("net.py:Net --set vocab=11", 6),
        ("net.py:make --set width=5", 5),
        ("net.py:net", 4),
        ("net.py:from_dict --set vocab=11 --set width=2", 2),
        ("net.py:from_any_name --set vocab=11 --set width=2", 2),
        ("net.py:from_dataclass --set width=7", 7),
        ("net.py:from_sections --config c.yaml", 8),
        ("net.py:from_sections --config c.yaml --set model.width=9", 9),
    ],
)
def test_classes_factories_and_instances(project, traced, target, width):
    project({"net.py": PLAIN, "c.yaml": "vocab: 11\nmodel:\n  width: 8\n"})
    output = traced(f"run {target} --set T=3 --input ids=B,T:int64").outputs[0]
    assert (output.shape, output.axes[:2]) == ((2, 3, width), ("B", "T"))


def test_a_function_can_be_the_model(project):
    project({"net.py": PLAIN})
    assert prepare("net.py:double", inputs={"x": "2:float:4..4"}).trace().outputs[0].values.tolist() == [8, 8]


def test_inputs_fill_star_args_in_order(project):
    project({"net.py": PLAIN})
    trace = prepare("net.py:Sum", inputs={"a": "B,1", "b": "1,T=3"}).trace()
    assert trace.outputs[0].axes == ("B", "T")


def test_a_setting_can_be_an_argument_of_forward(project):
    project({"net.py": PLAIN})
    trace = prepare("net.py:net", settings={"scale": 0}, inputs={"ids": "3:int64"}).trace()
    assert not trace.outputs[0].values.any()


@pytest.mark.parametrize(
    ("target", "settings", "words"),
    [
        ("Net", {}, "--set vocab=VALUE"),
        ("Net", {"vocba": 3}, "it was given vocba"),
        ("Net", {"vocab": "many"}, "vocab must be a whole number"),
        ("Net", {"vocab": -3}, "Cannot build Net"),
        ("Net", {"vocab": 3}, "--input ids=DIMS"),
        ("from_sections", {"vocab": 3, "model.depth": 1}, "--set model.width=VALUE"),
    ],
)
def test_what_a_model_lacks_is_named(project, target, settings, words):
    project({"net.py": PLAIN})
    with pytest.raises(UsageError) as caught:
        prepare(f"net.py:{target}", settings=settings)
    assert words in str(caught.value)


def test_a_path_among_the_settings_does_not_reach_the_report(project, traced):
    root = project({"m.py": forecaster("configs.root_path")})
    traced(["run", "m.py", "--toy", "--set", f"root_path={root}/data/a.csv"])
    for file in Path("reports").rglob("*.*"):
        assert root.name not in str(file)
        assert not file.is_file() or root.name.encode() not in file.read_bytes()
