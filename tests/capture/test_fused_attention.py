"""Torch's transformer modules give their real results, and show their steps where they can."""

import inspect

import pytest
import torch
from dataflow_checks import reaching, unexplained
from torch import nn
from torch.nn import functional as F

import shapetrace
from shapetrace.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")

FUSED = {"_transformer_encoder_layer_fwd", "_native_multi_head_attention"}
HOOKS_PREVENT_FUSING = "_forward_hooks" in inspect.getsource(nn.TransformerEncoderLayer)  # not in torch 2.4
CAUSAL = torch.ones(5, 5, dtype=torch.bool).triu(1)


def padding(*lengths):
    return torch.arange(5) >= torch.tensor(lengths)[:, None]


def layer(cls=nn.TransformerEncoderLayer, **options):
    return cls(8, 2, 16, batch_first=True, **options).eval()


def encoder(first=None, **options):
    return nn.TransformerEncoder(first or layer(), 2, **options).eval()


def attention():
    return nn.MultiheadAttention(8, 2, batch_first=True).eval()


def changed(module, change):
    change(module)
    return module


def shifted_norm():
    return changed(nn.LayerNorm(8), lambda norm: nn.init.normal_(norm.bias))


class OwnBlock(nn.TransformerEncoderLayer):
    def _ff_block(self, x):
        return x * 3


class OwnForward(nn.TransformerEncoderLayer):
    def forward(self, src, **masks):
        return super().forward(src, **masks) * 2


def padded(*lengths):
    return {"src_key_padding_mask": padding(*lengths)}


def with_nan(x):
    return x.masked_fill(padding(5, 3, 1)[..., None], torch.nan)


def nested(x):
    return torch.nested.nested_tensor([x[0], x[1, :2]])


def channels_first(x):
    return x.transpose(1, 2).contiguous().transpose(1, 2)


# name: the module, its keywords, what is done to its input, and whether the steps inside are shown
CASES = {
    "padded": (encoder, padded(5, 3, 1), None, True),
    "final norm": (lambda: encoder(norm=shifted_norm()), padded(5, 3, 1), None, True),
    "every row padded": (encoder, padded(4, 3, 1), None, True),
    "nothing padded": (encoder, padded(5, 5, 5), None, True),
    "no mask": (encoder, {}, None, True),
    "gelu": (lambda: encoder(layer(activation="gelu")), padded(5, 3, 1), None, True),
    "not nested": (lambda: encoder(enable_nested_tensor=False), padded(5, 3, 1), None, True),
    "norm first": (lambda: encoder(layer(norm_first=True)), padded(5, 3, 1), channels_first, True),
    "padded on the left": (encoder, {"src_key_padding_mask": padding(5, 3, 1).flip(1)}, None, True),
    "causal and padded": (encoder, {"mask": CAUSAL, **padded(5, 3, 1)}, None, True),
    "mask per head": (layer, {"src_mask": CAUSAL.repeat(6, 1, 1)}, None, True),
    "attention": (attention, {"key_padding_mask": padding(5, 3, 1)}, None, True),
    "attention without weights": (attention, {"attn_mask": CAUSAL, "need_weights": False}, None, True),
    "hooked layer": (
        lambda: changed(layer(), lambda m: m.linear1.register_forward_hook(lambda *io: io[2] * 2)),
        padded(5, 3, 1), None, HOOKS_PREVENT_FUSING,
    ),
    "an empty sample": (encoder, padded(5, 0, 1), None, False),
    "nan in padding": (encoder, padded(5, 3, 1), with_nan, False),
    "unchecked mask": (
        lambda: encoder(mask_check=False), {"src_key_padding_mask": padding(5, 3, 1).flip(1)}, None, False,
    ),
    "masked row": (layer, {"src_mask": CAUSAL.T, **padded(5, 3, 1)}, None, False),
    "masked attention row": (
        attention, {"key_padding_mask": padding(5, 0, 1), "need_weights": False}, None, False,
    ),
    "additive mask": (layer, {"src_mask": CAUSAL * -0.5}, None, False),
    "wrong causal hint": (layer, {"src_mask": CAUSAL.T, "is_causal": True}, None, False),
    "causal hint alone": (layer, {"is_causal": True}, None, False),
    "nested encoder input": (encoder, {}, nested, False),
    "nested attention input": (attention, {"need_weights": False}, nested, False),
    "own block": (lambda: layer(OwnBlock), {}, None, False),
    "own forward": (lambda: encoder(layer(OwnForward)), padded(5, 3, 1), None, False),
    "dropout left on": (lambda: changed(layer(), lambda m: m.dropout1.train()), {}, None, False),
    "activation replaced": (
        lambda: changed(layer(), lambda m: setattr(m, "activation", F.silu)), {}, None, False,
    ),
    "approximate gelu": (lambda: layer(activation=nn.GELU("tanh")), {}, None, False),
    "hooked encoder": (
        lambda: changed(encoder(), lambda m: m.layers[1].register_forward_hook(lambda *io: io[2] * 2)),
        padded(5, 3, 1), None, False,
    ),
}  # fmt: skip


class Net(nn.Module):
    def __init__(self, core, masks):
        super().__init__()
        self.core, self.masks = core, masks

    def forward(self, x):
        is_attention = isinstance(self.core, nn.MultiheadAttention)
        y = self.core(x, x, x, **self.masks)[0] if is_attention else self.core(x, **self.masks)
        return y.to_padded_tensor(0.0) if y.is_nested else y.view(-1, 8)  # which needs the fused layout


def build(name):
    torch.manual_seed(0)
    make, masks, prepare, _ = CASES[name]
    x = torch.randn(3, 5, 8)
    return Net(make(), masks), prepare(x) if prepare else x


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, equal_nan=True, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("no_grad", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", CASES)
def test_the_recorded_run_is_the_real_one(name, no_grad, tmp_path):
    with no_grad():
        model, x = build(name)
        expected = model(x)
        with shapetrace.record(model):
            assert_same(model(x), expected)
        trace = shapetrace.trace(model, x)
    assert_same(torch.tensor(trace.outputs[0].values), expected)
    assert reaching(trace) == {"x"} and not unexplained(trace)
    assert FUSED.isdisjoint(op.name for op in trace.ops) == CASES[name][3]
    trace.write(tmp_path)
    assert shapetrace.load(tmp_path).run == trace.run


def test_with_gradients_padded_rows_are_computed_as_ever():
    model, x = build("padded")
    trace = shapetrace.trace(model, x)
    assert torch.equal(torch.tensor(trace.outputs[0].values), model(x)) and trace.outputs[0].values.all()
    assert not trace.run.notices


def test_a_frozen_encoder_is_fused_even_with_gradients_on():
    model, x = build("padded")
    model.requires_grad_(False)
    assert_same(torch.tensor(shapetrace.trace(model, x).outputs[0].values), model(x))


@torch.no_grad()
def test_another_model_in_the_block_is_left_alone():
    teacher, x = build("padded")
    expected = teacher(x)
    with shapetrace.record(nn.Tanh()):
        assert torch.equal(teacher(x), expected)


@torch.no_grad()
def test_a_whole_transformer_and_the_users_own_mode():
    torch.manual_seed(0)
    model, x = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval(), torch.randn(3, 5, 8)
    for context in (torch.no_grad(), torch.device("cpu")):
        with context:
            trace = shapetrace.trace(model, (x, x), padded(5, 3, 1))
            assert_same(torch.tensor(trace.outputs[0].values), model(x, x, **padded(5, 3, 1)))


@torch.no_grad()
def test_a_mask_of_the_wrong_shape_raises_the_real_error():
    model, x = Net(layer(), padded(5, 3)), torch.ones(3, 5, 8)
    with pytest.raises(RuntimeError) as real:
        model(x)
    with pytest.raises(RuntimeError) as traced:
        shapetrace.trace(model, x)
    assert str(traced.value) == str(real.value)


@torch.no_grad()
def test_a_write_through_a_view_of_the_result_is_followed():
    core = attention()

    def model(x, other):
        y = core(x, x, x)[0]
        y.view(-1)[:] = other.flatten()
        return y

    assert reaching(shapetrace.trace(model, (torch.ones(3, 5, 8), torch.ones(3, 5, 8)))) == {"other"}


SCRIPT = """
import torch
from torch import nn

class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)

    def forward(self, x, mask):
        return self.encoder(x, src_key_padding_mask=mask).mean(1)

with torch.no_grad():
    model, inputs = Pooled().eval(), (torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [2]]))
    torch.testing.assert_close(model(*inputs), model(*inputs))
"""


def test_a_watched_script_gets_the_real_result(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    options = ["--class", "Pooled", "--keep-going", "-o", str(tmp_path / "out")]
    assert main(["watch", *options, "--", str(tmp_path / "script.py")]) == 0
    assert "scaled_dot_product_attention" in [op.name for op in shapetrace.load(tmp_path / "out").ops]
