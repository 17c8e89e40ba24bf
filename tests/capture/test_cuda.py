"""Recording on a real accelerator. These skip without one, unless SHAPETRACE_TEST_DEVICE names a device."""

import os

import pytest
import torch
from dataflow_checks import reaching, unexplained
from torch import nn

import shapetrace
from shapetrace.capture import backups

DEVICE = os.environ.get("SHAPETRACE_TEST_DEVICE") or next(
    (name for name in ("cuda", "mps", "xpu") if getattr(torch, name).device_count()), None
)
pytestmark = [
    pytest.mark.skipif(DEVICE is None, reason="needs an accelerator"),
    pytest.mark.filterwarnings("ignore"),
]
HALF_TYPES = [torch.float16, torch.bfloat16]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.drop = nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.Dropout(0.5)
        self.gru, self.head = nn.GRU(8, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, x):
        hidden = self.drop(self.norm(self.conv(x))).transpose(1, 2)
        return self.head(self.gru(hidden)[0]).softmax(-1)


def fresh(dtype=torch.float32):
    torch.manual_seed(0)
    return Net().to(DEVICE, dtype), torch.randn(2, 4, 6).to(DEVICE, dtype)


def assert_recorded(tensor, real):
    assert tensor.dtype == str(real.dtype).removeprefix("torch.")
    assert torch.equal(torch.tensor(tensor.values).float(), real.detach().float().cpu())


@pytest.mark.parametrize("dtype", [torch.float32, *HALF_TYPES])
def test_a_trace_has_the_real_values_and_leaves_no_mark(dtype, tmp_path):
    model, x = fresh(dtype)
    trace = shapetrace.trace(model, x)
    assert trace.run.device == DEVICE and reaching(trace) == {"x"} and not unexplained(trace)
    assert not model.norm.running_mean.any() and model.norm.num_batches_tracked == 0
    assert_recorded(trace.outputs[0], model(x))  # with the same dropout, so the random state is back
    trace.write(tmp_path)
    assert shapetrace.load(tmp_path).run == trace.run


def test_recording_changes_no_output_or_gradient():
    def step(model, x):
        output = model(x)
        output.square().sum().backward()
        return [output, *(weight.grad for weight in model.parameters()), *model.buffers()]

    expected = step(*fresh())
    model, x = fresh()
    with shapetrace.record(model):
        torch.testing.assert_close(step(model, x), expected)


@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_autocast(dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(100, 100), nn.LayerNorm(100), nn.Linear(100, 2)).to(DEVICE)
    x = torch.randn(50, 100).to(DEVICE)
    with torch.autocast(DEVICE, dtype):
        trace, expected, first = shapetrace.trace(model, x), model(x), model[0](x)
    assert_recorded(trace.outputs[0], expected)
    (large,) = trace.calls[1].outputs
    assert large.stats.mean == pytest.approx(first.cpu().double().mean().item(), abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, *HALF_TYPES, torch.int64, torch.bool])
def test_a_large_tensor_keeps_a_corner_and_statistics(dtype):
    x = torch.arange(20_000.0).view(100, 200).to(dtype)
    (output,) = shapetrace.trace(torch.t, x.to(DEVICE)).outputs
    exact = x.double()
    assert torch.equal(torch.tensor(output.sample).double(), exact.t()[:12, :12])
    stats = output.stats.min, output.stats.max, output.stats.mean
    assert stats == pytest.approx((0, exact.max().item(), exact.mean().item()), rel=1e-5)


def test_a_generator_on_the_device_is_put_back():
    generator = torch.Generator(DEVICE).manual_seed(1)

    def noisy(x):
        return x + torch.rand(3, device=DEVICE, generator=generator) + torch.rand_like(x)

    x = torch.zeros(3, device=DEVICE)
    assert_recorded(shapetrace.trace(noisy, x).outputs[0], noisy(x))


def double(weight: torch.Tensor) -> None:
    weight.mul_(2)


@pytest.mark.parametrize("budget", [backups.MEMORY_BYTES, 0])
def test_writes_to_weights_and_inputs_are_undone(budget, monkeypatch):
    monkeypatch.setattr(backups, "MEMORY_BYTES", budget)
    layer, x, scripted = nn.Linear(4, 4).to(DEVICE), torch.ones(2, 4, device=DEVICE), torch.jit.script(double)

    @torch.no_grad()
    def model(x):
        scripted(layer.weight)
        layer.bias[:2] = 0
        return layer(x.add_(1))

    before = [tensor.clone() for tensor in (x, *layer.parameters())]
    shapetrace.trace(model, x)
    assert all(map(torch.equal, (x, *layer.parameters()), before))


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@torch.no_grad()
def test_a_padded_encoder(activation, dtype):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation=activation, batch_first=True)
    model, x = (
        nn.TransformerEncoder(layer, 2).to(DEVICE, dtype).eval(),
        torch.randn(2, 5, 16).to(DEVICE, dtype),
    )
    mask = (torch.arange(5) >= torch.tensor([[5], [2]])).to(DEVICE)
    with shapetrace.record(model):
        recorded = model(x, src_key_padding_mask=mask)
    tolerance = 1e-5 if dtype is torch.float32 else 2e-2
    torch.testing.assert_close(recorded, model(x, src_key_padding_mask=mask), rtol=0, atol=tolerance)


def test_values_pass_between_devices():
    def model(a, b, no):
        no.cos()
        return a.cpu().sum().to(DEVICE) * b.sum().item()

    inputs = tuple(torch.ones(2, device=DEVICE) for _ in range(3))
    assert reaching(shapetrace.trace(model, inputs)) == {"a", "b"}


@pytest.mark.parametrize("dtype", [torch.float32, *HALF_TYPES])
@pytest.mark.parametrize("width", [8, 256])
def test_equations_are_confirmed_by_the_device_s_own_rounding(dtype, width):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(width, 2, 2 * width, batch_first=True)
    model = nn.Sequential(nn.Conv1d(width, width, 3, padding=1), nn.Linear(width, width), layer)
    trace = shapetrace.trace(model.to(DEVICE, dtype).eval(), torch.randn(2, width, width).to(DEVICE, dtype))
    shown = {op.id for equation in trace.equations() for op in equation.ops}
    checked = {op.id for equation in trace.equations() if equation.checked for op in equation.ops}
    sums = {op.id for op in trace.ops if op.name in ("conv1d", "linear", "layer_norm")}
    assert sums and sums <= shown
    assert sums <= checked or dtype is torch.bfloat16  # which may leave a long sum in doubt


@pytest.mark.parametrize("dtype", [torch.float32, *HALF_TYPES])
@pytest.mark.parametrize(("is_training", "verdict"), [(False, "separate"), (True, "mixed")])
def test_experiments_find_what_mixes_samples_and_leave_no_mark(dtype, is_training, verdict):
    model, x = fresh(dtype)
    trace = shapetrace.trace(model.train(is_training), x, axes={"x": "B C T"}, probe=True)
    mixing = trace.mixing("x", "B")
    assert (mixing.verdict, mixing.proven) == (verdict, True)
    assert not model.norm.running_mean.any()
    assert_recorded(trace.outputs[0], model(x))


@pytest.mark.parametrize("dtype", [torch.float32, *HALF_TYPES])
@pytest.mark.parametrize(("diagonal", "verdict"), [(0, "causal"), (1, "mixed")])
def test_experiments_on_token_ids_tell_a_mask_that_is_off_by_one(dtype, diagonal, verdict):
    torch.manual_seed(0)
    table = nn.Embedding(20, 16).to(DEVICE, dtype)

    def attend(ids):
        x = table(ids)[:, None] / 4
        allowed = torch.ones(6, 6, dtype=torch.bool, device=DEVICE).tril(diagonal)
        return nn.functional.scaled_dot_product_attention(x, x, x, allowed)[:, 0]

    trace = shapetrace.trace(attend, torch.randint(20, (2, 6)).to(DEVICE), axes={"ids": "B T"}, probe=True)
    assert trace.mixing("ids", "T").verdict == verdict


def test_a_backward_pass_gives_autograds_gradients_and_leaves_no_mark():
    model, x = fresh()
    trace = shapetrace.trace(model, x, backward=lambda y: y.square().sum())
    assert all(weight.grad is None for weight in model.parameters()) and model.norm.num_batches_tracked == 0
    model(x).square().sum().backward()
    for path, weight in model.named_parameters():
        torch.testing.assert_close(torch.tensor(trace.gradients[path].values), weight.grad.cpu())
    if DEVICE != "mps":  # it has no float64
        assert [path for path, each in trace.gradients.items() if each.status == "zero"] == ["conv.bias"]


def test_a_scaled_backward_pass_is_observed_on_the_devices_thread():
    model, x = fresh()
    scaler = torch.amp.GradScaler(DEVICE, init_scale=128.0)
    with shapetrace.record(model) as recording:
        scaler.scale(model(x).square().sum()).backward()
    assert (recording.trace.run.backward.scale, recording.trace.run.backward.passes) == (128, 1)
    for path, weight in model.named_parameters():
        assert recording.trace.gradients[path].norm == pytest.approx(weight.grad.norm().item() / 128)
