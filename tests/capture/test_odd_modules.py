"""Modules that are written or wrapped unusually are recorded as the plain ones are."""

import functools
import re

import pytest
import torch
from beartype import beartype
from jaxtyping import Float, jaxtyped
from torch import nn

import shapetrace
from shapetrace.analysis import findings
from shapetrace.cli import main
from shapetrace.records import storage

X = torch.ones(2, 3)
Batch = Float[torch.Tensor, "b d"]


def outline(trace):
    return [(call.name, call.path, call.record.kind, list(call.record.arguments)) for call in trace.calls]


def expected(name):
    return [(f"{name}.forward", "", "code", ["x"]), ("Linear.forward", "proj", "layer", ["input"]),
            (f"{name}.finish", "", "code", ["y"])]  # fmt: skip


LIBRARY = {}
exec(
    """
import functools

def call(function, args, kwargs):
    return function(*args, **kwargs)

def through_a_helper(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return call(function, args, kwargs) if function.__name__ == "forward" else function(*args, **kwargs)
    return wrapper

def batched(self, x, scale):
    return x * scale

def with_fastest(plain):
    @functools.wraps(plain)
    def forward(self, *args, **kwargs):
        return batched(self, *args, **kwargs)
    return forward
""",
    LIBRARY,
)


def without_wraps(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


DECORATORS = [jaxtyped(typechecker=beartype), beartype, LIBRARY["through_a_helper"], without_wraps]


@pytest.mark.parametrize("decorate", DECORATORS)
def test_a_decorator_adds_no_call_and_no_address(decorate):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.proj = nn.Linear(3, 3)

        @decorate
        def forward(self, x: Batch) -> Batch:
            return self.finish(self.proj(x))

        @decorate
        def finish(self, y: Batch) -> Batch:
            return y + 1

    model = Net()
    with shapetrace.record(model) as recording:
        model.forward(X)
    for trace in (shapetrace.trace(model, X), shapetrace.trace(model.forward, X), recording.trace):
        assert outline(trace) == expected("Net")
        assert not re.search(
            rb"0x[\da-f]{6}|\d{12}", storage.encode(shapetrace.trace(model, X, values=False).run)
        )


def test_a_failed_type_check_is_the_models_error():
    class Net(nn.Module):
        @jaxtyped(typechecker=beartype)
        def forward(self, x: Batch, scale) -> Batch:
            return x

    with pytest.raises(TypeError) as caught:
        shapetrace.trace(Net(), (X[0], object()))
    assert len(caught.value.trace.calls) == 1
    assert (
        "Type-check error" in caught.value.trace.error.message
        and "0x" not in caught.value.trace.error.message
    )


def test_addresses_that_the_model_computes_are_not_stored():
    def model(x):
        address, cache, limit = x.data_ptr(), {id(x): x}, 10**12
        return x + 1 if address and limit else cache

    first, second = X.clone(), X.clone()
    stored = storage.encode(shapetrace.trace(model, first).run)
    assert stored == storage.encode(shapetrace.trace(model, second).run) and b"1000000000000" in stored


SHORT = """
import torch
from torch import nn

def project(module, x):
    return module.proj(x)

class Short(nn.Module):
    def __init__(s):
        super().__init__()
        s.proj = nn.Linear(3, 3)

    def forward(s, x):
        return s.finish(s.proj(x))

    def finish(this, y):
        return y + 1

Short()(torch.ones(2, 3))
"""


def test_a_receiver_that_is_not_called_self(tmp_path):
    (tmp_path / "script.py").write_text(SHORT)
    assert (
        main(["watch", "--class", "Short", "-o", str(tmp_path / "out"), "--", str(tmp_path / "script.py")])
        == 0
    )
    namespace = {}
    exec(SHORT, namespace)
    model = namespace["Short"]()
    assert (
        outline(shapetrace.load(tmp_path / "out")) == outline(shapetrace.trace(model, X)) == expected("Short")
    )
    helper = shapetrace.trace(functools.partial(namespace["project"], model), X)
    assert outline(helper)[0] == ("project", "", "code", ["module", "x"])


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.proj, self.norm = nn.Embedding(5, 4), nn.Linear(4, 3), nn.LayerNorm(3)
        self.lstm, self.cell, self.spare = nn.LSTM(3, 2), nn.GRUCell(2, 2), nn.Linear(2, 2, bias=False)

    def forward(self, ids):
        return self.cell(self.lstm(self.norm(self.proj(self.embed(ids))))[0][0])


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_model_has_the_parameters_of_the_original(tmp_path):
    from torch.ao import quantization

    original, ids = Mixed().eval(), torch.tensor([[1, 2]])
    configs = dict.fromkeys((nn.Linear, nn.LSTM, nn.GRUCell), quantization.default_dynamic_qconfig)
    configs[nn.Embedding] = quantization.float_qparams_weight_only_qconfig
    model = quantization.quantize_dynamic(original, configs)
    trace = shapetrace.trace(model, ids)
    shapes = {name: tuple(weight.shape) for name, weight in original.named_parameters()}
    assert {item.names[0]: item.shape for item in trace.run.parameters} == shapes
    assert [call.path for call in trace.calls[1:]] == ["embed", "proj", "norm", "lstm", "cell"]
    assert findings.unused_parameters(trace.run) == ["spare.weight"]
    (weight,) = [tensor for tensor in trace.tensors if tensor.label == "proj.weight"]
    assert weight.dtype == "qint8" and (weight.values == model.proj.weight().dequantize().numpy()).all()
    assert weight in trace.calls[2].ops[0].inputs
    total = sum(weight.numel() for weight in original.parameters())
    assert f"has {total} parameters" in trace.write(tmp_path).report.read_text("utf-8")
    assert shapetrace.load(tmp_path).run == trace.run


@pytest.mark.filterwarnings("ignore")
def test_a_statically_quantized_convolution():
    from torch.ao.nn import quantized

    model = nn.Sequential(
        quantized.Quantize(0.1, 0, torch.quint8), quantized.Conv2d(2, 3, 1), quantized.DeQuantize()
    )
    trace = shapetrace.trace(model, torch.ones(1, 2, 4, 4))
    assert {item.names[0]: item.shape for item in trace.run.parameters} == {
        "1.weight": (3, 2, 1, 1),
        "1.bias": (3,),
    }
    assert findings.unused_parameters(trace.run) == []


def test_the_implementation_that_a_decorator_picks_is_the_module_s_forward():
    class Experts(nn.Module):
        @LIBRARY["with_fastest"]
        def forward(self, x, scale):
            return torch.stack([row * scale for row in x])

    assert outline(shapetrace.trace(Experts(), (X, 3))) == [("Experts.forward", "", "code", ["x", "scale"])]


def test_a_view_without_memory_of_its_own_is_not_read():
    """Its address is its offset from nothing."""
    run = shapetrace.trace(lambda x: torch.func.functionalize(lambda y: (y * 2)[1:] + 1)(x), X).run
    [view] = [run.tensors[op.outputs[0]] for op in run.ops if op.name == "getitem"]
    assert view.shape == (1, 3) and view.values is None


def test_a_module_may_call_its_methods_before_it_is_initialised():
    class Early(nn.Module):
        def __init__(self):
            self.check()
            super().__init__()

        def check(self):
            pass

        def forward(self, x):
            return x + 1

    assert [op.name for op in shapetrace.trace(lambda x: Early()(x), X).run.ops] == ["add"]


def test_logging_by_lightning_is_left_out():
    logged = []

    class LightningModule(nn.Module):
        def log(self, name, value):
            logged.append(value.mean())

        def forward(self, x):
            self.log("loss", x)
            return x + 1

    LightningModule.log.__code__ = LightningModule.log.__code__.replace(co_qualname="LightningModule.log")
    assert [op.name for op in shapetrace.trace(LightningModule(), X).run.ops] == ["add"] and logged


def test_a_generator_that_is_left_unfinished_has_not_raised():
    class Output:
        def __post_init__(self):
            return all(each for each in (None, False, True))

    def model(x):
        Output().__post_init__()
        return x + 1

    assert [call.name for call in shapetrace.trace(model, X).run.calls] == ["model"]
