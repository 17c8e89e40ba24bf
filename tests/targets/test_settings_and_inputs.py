"""Config files, --set values, --input specs and weights."""

import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from shapetrace import UsageError
from shapetrace.models.dlinear import DLinear
from shapetrace.targets import prepare
from shapetrace.targets.config_files import read_config
from shapetrace.targets.settings import parse_value

CONFIGS = {
    "a.yaml": "# 实验配置\nseq_len: 24  # 输入长度\nlr: 1e-3\nindividual: True\nkernels: [3, 5]\n",
    "a.json": '{\n"seq_len": 24, "lr": 1e-3,\n"individual": true, "kernels": [3, 5]}\n',
    "a.toml": "# 实验配置\nseq_len = 24\nlr = 1e-3\nindividual = true\nkernels = [3, 5]\n",
}


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_config_files_as_people_save_them(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(CONFIGS[name], encoding=encoding, newline=newline)
    assert read_config(tmp_path / name) == {"seq_len": 24, "lr": 0.001, "individual": True, "kernels": [3, 5]}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.yaml", b"a: 1\nb: [1,\n", "line 3"),
        ("a.yaml", b"- 1\n- 2\n", "must map names to values"),
        ("a.yaml", b"a: !!python/object/apply:os.getcwd []\n", "malformed"),
        ("a.yaml", "# 长度\na: 1\n".encode("gbk"), "Save it as UTF-8"),
        ("a.yaml", b"", "is empty"),
        ("a.json", b'{"a": 1,}', "line 1"),
        ("a.toml", b"a = \n", "line 1"),
        ("a.ini", b"a = 1\n", ".toml"),
    ],
)
def test_a_bad_config_is_named(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=name) as caught:
        read_config(tmp_path / name)
    assert words in str(caught.value)


def test_numbers_in_quotes_or_with_a_point_are_still_sizes(project):
    project({"a.json": '{"seq_len": "10", "pred_len": 5.0, "individual": "True"}'})
    read = prepare("dlinear", True, config="a.json").settings.read
    assert repr([read["seq_len"], read["pred_len"], read["individual"]]) == "[10, 5, True]"


def test_set_wins_over_config_and_unread_entries_are_mentioned(project):
    project({"a.yaml": "seq_len: 10\npred_len: 5\nepochs: 3\n"})
    prepared = prepare("dlinear", True, {"pred_len": 4}, config="a.yaml")
    settings = prepared.trace().run.settings
    assert (settings["seq_len"], settings["pred_len"], "epochs" in settings) == (10, 4, False)
    assert "epochs" in prepared.warnings[0]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("12", 12), ("-1", -1), ("1e-3", 0.001), ("True", True), ("false", False), ("None", None),
        ("gelu", "gelu"), ("15min", "15min"), ("a/b.csv", "a/b.csv"), ("'7'", "7"),
        ("[12, 16]", [12, 16]), ("12,16", [12, 16]), ("[relu,gelu]", ["relu", "gelu"]),
    ],
)  # fmt: skip
def test_set_values(text, value):
    assert parse_value(text) == value
    assert type(parse_value(text)) is type(value)


def first_input(spec):
    prepared = prepare("autoformer-encoder", True, inputs={"x": spec})
    return prepared.args[0], prepared.axes.get("x")


@pytest.mark.parametrize(
    ("spec", "shape", "axes"),
    [
        ("B,seq_len,7", (2, 12, 7), "B seq_len 7"),
        ("(3, 5, 8)", (3, 5, 8), "3 5 8"),
        ("B,T=5,d_model/n_heads", (2, 5, 2), "B T d_model/n_heads"),
        ("(B+1)*2,seq_len + 1", (6, 13), "(B+1)*2 seq_len+1"),
    ],
)
def test_dims(spec, shape, axes):
    tensor, names = first_input(spec)
    assert (tensor.shape, names) == (shape, axes)


def test_an_integer_range_leaves_out_its_upper_end():
    tensor, _ = first_input("500:int64:3..d_model")
    assert (tensor.dtype, tensor.unique().tolist()) == (torch.int64, [3, 4, 5, 6, 7])


def test_a_file_can_name_its_axes(project):
    torch.save(torch.ones(4, 9, 8), "x.pt")
    tensor, axes = first_input("x.pt:B,T,d_model")
    assert (tensor.sum(), axes) == (4 * 9 * 8, "B T d_model")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("B,,3", "is not a size"),
        ("2x6x3", "is not a size"),
        ("B,-1", "not negative"),
        ("B,seq_lne", "Did you mean seq_len?"),
        ("B,3:flaot32", "Did you mean float32?"),
        ("B,3:int64:0-9", "0..100"),
        ("B,3:int64:9..0", "is empty"),
        ("data.csv", ".npy or .pt"),
        ("none.npy", "no such file"),
    ],
)
def test_a_bad_spec_is_named(spec, words):
    with pytest.raises(UsageError, match="--input x=") as caught:
        first_input(spec)
    assert words in str(caught.value)


@pytest.fixture
def state():
    torch.manual_seed(1)
    return {key: torch.randn_like(value) for key, value in DLinear(6, 2, 3, 3).state_dict().items()}


@pytest.mark.parametrize("form", ["plain", "safetensors", "checkpoint"])
def test_weights_load(project, state, form):
    file = "w.safetensors" if form == "safetensors" else "w.pth"
    wrapped = {f"module.{key}": value for key, value in state.items()}
    checkpoint = {"epoch": 3, "args": argparse.Namespace(lr=0.1), "state_dict": wrapped}
    if form == "safetensors":
        save_file(state, file)
    else:
        torch.save(state if form == "plain" else checkpoint, file)
    prepared = prepare("dlinear", True, weights=file)
    torch.testing.assert_close(dict(prepared.model.state_dict()), state)
    assert [notice.kind for notice in prepared.notices] == ["toy_series"]


def test_keys_that_do_not_fit_are_reported(project, state):
    state["extra"] = state.pop("Linear_Trend.bias")
    torch.save(state, "w.pt")
    prepared = prepare("dlinear", True, weights="w.pt")
    notice, _ = prepared.trace().run.notices
    assert notice.details == {"missing": "Linear_Trend.bias", "unexpected": "extra"}
    assert "Linear_Trend.bias" in prepared.warnings[0]


def test_weights_of_another_size_are_refused(project, state):
    torch.save(state, "w.pt")
    with pytest.raises(UsageError, match=r"\(2, 6\) in the file and \(96, 96\) in the model"):
        prepare("dlinear", weights="w.pt")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_files_never_run_code(project):
    torch.save({"weight": MakesAFolder()}, "w.pt")
    np.save("x.npy", np.array([MakesAFolder()]), allow_pickle=True)
    for options in ({"weights": "w.pt"}, {"inputs": {"x_enc": "w.pt"}}, {"inputs": {"x_enc": "x.npy"}}):
        with pytest.raises(UsageError):
            prepare("dlinear", True, **options)
    assert not Path("made").exists()
