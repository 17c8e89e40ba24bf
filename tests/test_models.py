"""The built-in models against outputs measured on the published implementations."""

import inspect
import json
from pathlib import Path

import pytest
import torch

from shapetrace.models.autocorrelation import AutoCorrelation
from shapetrace.models.autoformer import Autoformer, autoformer_encoder
from shapetrace.models.dlinear import DLinear

REFERENCES = {
    path.stem: json.loads(path.read_text()) for path in Path(__file__).parent.glob("reference/*.json")
}
FACTORIES = {
    "dlinear-shared": DLinear,
    "dlinear-individual": DLinear,
    "autoformer-encoder": autoformer_encoder,
    "autoformer-encoder-distil": autoformer_encoder,
    "autoformer": Autoformer,
}
CASES = [
    (name, mode) for name in sorted(REFERENCES) for mode in ("eval", "train") if mode in REFERENCES[name]
]


def reference_model(name):
    factory, reference = FACTORIES[name], REFERENCES[name]
    accepted = inspect.signature(factory).parameters
    model = factory(**{key: value for key, value in reference["config"].items() if key in accepted})
    model.load_state_dict({key: torch.tensor(value) for key, value in reference["state_dict"].items()})
    return model


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize(("name", "mode"), CASES)
def test_matches_the_reference(name, mode):
    model = reference_model(name).train(mode == "train")
    expected = {"": REFERENCES[name][mode]["output"], **REFERENCES[name][mode].get("first_output_of", {})}
    outputs = {}
    for path in expected:

        def keep(module, args, result, path=path):
            outputs.setdefault(path, first(result))

        model.get_submodule(path).register_forward_hook(keep)

    model(**{key: torch.tensor(value) for key, value in REFERENCES[name]["inputs"].items()})

    for path, values in expected.items():
        torch.testing.assert_close(outputs[path], torch.tensor(values), atol=1e-4, rtol=0)


def test_every_model_has_a_reference():
    assert REFERENCES.keys() == FACTORIES.keys()


@pytest.mark.parametrize(
    ("name", "count"), [("dlinear-shared", 28), ("dlinear-individual", 84), ("autoformer-encoder", 1104)]
)
def test_parameter_counts(name, count):
    assert sum(weight.numel() for weight in reference_model(name).parameters()) == count


def test_a_published_checkpoint_loads_despite_its_positional_tables():
    model = reference_model("autoformer")
    tables = {f"{side}_embedding.position_embedding.pe": torch.zeros(1, 5000, 8) for side in ("enc", "dec")}
    result = model.load_state_dict(model.state_dict() | tables, strict=False)
    assert result.unexpected_keys == result.missing_keys == []


@pytest.mark.parametrize("training", [False, True])
def test_autocorrelation_shifts_values_by_the_lag_between_queries_and_keys(training):
    torch.manual_seed(0)
    keys, values = torch.randn(2, 1, 16, 2, 4)
    queries = keys.roll(3, dims=1)
    out, attn = AutoCorrelation(factor=0.5).train(training)(queries, keys, values)  # keeps one lag
    torch.testing.assert_close(out, values.roll(-3, dims=1))
    assert attn is None


def test_an_odd_length_gives_one_lag_fewer():
    x = torch.randn(1, 13, 2, 2)
    out, attn = AutoCorrelation(output_attention=True).eval()(x, x, x)
    assert (out.shape[1], attn.shape[1]) == (13, 12)
