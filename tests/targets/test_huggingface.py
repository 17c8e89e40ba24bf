"""hf: targets, from configurations that the tests write."""

import json
from pathlib import Path

import pytest
import torch

from shapetrace.targets import prepare
from shapetrace.targets.trials import try_out

transformers = pytest.importorskip("transformers")


@pytest.fixture
def folder(project):
    def write(**config):
        project({"model/config.json": json.dumps(config)})
        return "hf:model"

    return write


@pytest.mark.parametrize(
    ("kind", "architecture", "axes"),
    [
        ("gpt2", "GPT2LMHeadModel", ("B", "seq_len", "vocab_size")),
        ("bert", "BertModel", ("B", "seq_len", "hidden_size")),
        ("t5", "T5ForConditionalGeneration", ("B", "target_len", "vocab_size")),
        ("bart", "BartForSequenceClassification", ("B", "num_labels")),
        ("vit", "ViTForImageClassification", ("B", "num_labels")),
        ("resnet", "ResNetForImageClassification", ("B", "num_labels")),
    ],
)
def test_toys_are_small_and_named(folder, kind, architecture, axes):
    prepared = prepare(folder(model_type=kind, architectures=[architecture]), toy=True)
    trace = prepared.trace()
    assert (trace.error, trace.calls[0].name) == (None, f"{architecture}.forward")
    assert trace.outputs[0].axes[-1] == axes[-1]
    assert trace.outputs[0].shape == tuple(trace.sizes[name] for name in axes)
    assert sum(weight.numel() for weight in prepared.model.parameters()) < 300_000


def test_a_toy_fits_itself_around_what_is_set(folder, traced):
    trace = traced(
        f"run {folder(model_type='gpt2')} --toy --set hidden_size=32 --set n_layer=3 --set seq_len=70"
    )
    assert trace.outputs[0].shape == (2, 70, 32)
    assert sum(call.name == "GPT2Block.forward" for call in trace.calls) == 3
    assert "summary_type" not in trace.run.settings


@pytest.fixture
def trials(monkeypatch):
    """How each trial run ended: None, or the place where it failed."""
    outcomes = []

    def noting(*args):
        outcomes.append(try_out(*args))
        return outcomes[-1]

    monkeypatch.setattr("shapetrace.targets.huggingface.prepare.try_out", noting)
    return outcomes


def test_a_toy_that_stays_large_is_tried_once_and_says_so(folder, trials, monkeypatch):
    monkeypatch.setattr("shapetrace.targets.huggingface.prepare._LARGE_TOY", 100_000)
    sizes = {"image_size": 32, "width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320}
    prepared = prepare(folder(model_type="efficientnet", **sizes), toy=True)
    assert trials == [None]
    assert "could not make this model small" in prepared.warnings[0]


@pytest.mark.parametrize(("budget", "count"), [(0, 1), (10**9, 2)])
def test_a_toy_gives_up_within_its_budget_and_says_so(folder, trials, command, monkeypatch, budget, count):
    monkeypatch.setattr("shapetrace.targets.huggingface.prepare._TRIAL_BUDGET", budget)
    target = folder(model_type="gpt2", n_embd=8, n_head=2, n_layer=3, vocab_size=20, n_positions=4)
    outcome = command(f"run {target} --toy")
    assert (outcome.status, len(trials)) == (1, count)
    assert "--toy gave up" in outcome.err


def test_meta_keeps_a_large_model_whole(folder):
    target = folder(model_type="llama", hidden_size=8192, num_attention_heads=64, intermediate_size=28672)
    trace = prepare(target, settings={"num_hidden_layers": 2}, device="meta").trace()
    assert (trace.error, trace.outputs[0].shape) == (None, (2, 16, 8192))


@pytest.mark.parametrize("kind", ["bert", "t5", "mixtral"])
def test_meta_takes_the_path_that_reads_no_values(folder, kind):
    assert prepare(folder(model_type=kind), toy=True, device="meta").trace().error is None


def test_a_model_too_large_for_memory_is_refused(folder, refused):
    target = folder(model_type="gpt2", n_embd=2**20, n_head=16, n_layer=2)
    assert "--device meta" in refused(f"run {target}")


def test_real_weights_are_loaded_only_on_request(project):
    published = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(n_embd=8, n_head=2, n_layer=1, vocab_size=20)
    )
    published.save_pretrained("model")
    for options, same in (
        ({}, False),
        ({"pretrained": True}, True),
        ({"weights": "model/model.safetensors"}, True),
    ):
        prepared = prepare("hf:model", seed=5, **options)
        assert torch.equal(prepared.model.lm_head.weight, published.lm_head.weight) is same
        assert {notice.kind for notice in prepared.notices} - {"random_inputs"} == (
            set() if same else {"random_weights"}
        )


def test_remote_code_never_runs(project, folder, refused):
    project({"model/custom.py": "open('ran', 'w')"})
    auto_map = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    assert "remote code" in refused(f"run {folder(model_type='custom', auto_map=auto_map)} --toy")
    known = folder(model_type="gpt2", auto_map=auto_map, _attn_implementation_internal="custom")
    assert prepare(known, toy=True).model.config._attn_implementation == "eager"
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--toy --set n_embed=8", "Did you mean n_embd?"),
        ("--toy --set n_embd=wide", "n_embd must be a whole number"),
        ("--toy --set n_embd=10 --set n_head=3", "divisible"),
        ("--toy --set architecture=GPT2Modle", "Did you mean GPT2Model?"),
        ("--toy --pretrained", "Leave out one"),
    ],
)
def test_bad_input(folder, refused, options, words):
    assert words in refused(f"run {folder(model_type='gpt2')} {options}")


def test_a_folder_without_a_model(project, refused):
    project({"empty/notes.txt": ""})
    assert "no such folder" in refused("run hf:./absent")
    assert "no config.json" in refused("run hf:empty")
