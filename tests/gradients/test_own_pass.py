"""`trace(backward=...)` gives autograd's gradients, says of which loss, and leaves nothing behind."""

import collections
import math
import os
import types
import weakref

import msgspec
import pytest
import torch
from gradient_checks import MODELS, Net, assert_as_autograd, gradient_of, layers, loss, op_named, statuses
from torch import nn
from torch.nn import functional as F

import shapetrace
from shapetrace.capture.gradients.losses import TARGET_SEED
from shapetrace.capture.gradients.sums import norm_of
from shapetrace.capture.tensors import samples
from shapetrace.targets import prepare


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", MODELS)
def test_gradients_are_autograds_and_nothing_is_left(name, x, tmp_path):
    model, before, random_state = MODELS[name](), x.clone(), torch.get_rng_state()
    trace = shapetrace.trace(model, x, backward=loss)
    assert torch.equal(x, before) and not x.requires_grad and torch.equal(torch.get_rng_state(), random_state)
    assert all(each.grad is None and each._backward_hooks is None for each in model.parameters())
    assert_as_autograd(trace, model, x)
    assert msgspec.structs.replace(trace.run, backward=None) == shapetrace.trace(model, x).run
    trace.save(tmp_path / "trace.json")
    assert shapetrace.load(tmp_path).run.backward == trace.run.backward


def test_each_version_of_a_tensor_has_its_own_gradient(x):
    """A linear layer's result is a view, and autograd goes around a view that is written."""
    model = layers(lambda m, x: m.b(m.a(x).mul_(3).relu_()))
    trace = shapetrace.trace(model, x, backward=loss)
    steps = [model.a(x)]
    steps += [steps[0] * 3]
    steps += [steps[1].relu()]
    steps += [model.b(steps[2])]
    for op, expected in zip(trace.ops, torch.autograd.grad(loss(steps[3]), steps), strict=True):
        torch.testing.assert_close(gradient_of(trace, op.outputs[0]), expected)


def test_a_view_that_is_read_and_then_written_gets_both_parts(x):
    def forward(m, x):
        row = (m.a(x) * 1)[1]
        early = row * 5
        return row.mul_(2) + early

    trace = shapetrace.trace(layers(forward), x, backward=torch.sum)
    assert (gradient_of(trace, op_named(trace, "getitem").outputs[0]) == 7).all()


@pytest.mark.parametrize("is_returned", [False, True])
def test_a_view_beside_a_write_keeps_its_gradient(is_returned, x):
    def forward(m, x):
        whole = m.a(x) * 1
        kept, written = whole[0], whole[1]
        early = kept * 5
        written.mul_(2)
        return (kept if is_returned else kept * 1), early, written

    trace = shapetrace.trace(layers(forward), x, backward=lambda parts: sum(parts).sum())
    assert (gradient_of(trace, op_named(trace, "getitem").outputs[0]) == 6).all()


def test_what_autograd_goes_around_is_unknown(x):
    trace = shapetrace.trace(MODELS["custom"](), x, backward=loss)
    inner, last = [op.outputs[0] for op in trace.ops[1:3]]
    backward = trace.run.backward
    assert inner.id in backward.unknown and last.id not in backward.unknown and not backward.stops
    assert gradient_of(trace, inner) is None and gradient_of(trace, last).any()
    assert not shapetrace.trace(MODELS["vmap"](), x, backward=loss).run.backward.stops
    trace = shapetrace.trace(MODELS["stale view"](), x, backward=loss)
    assert op_named(trace, "getitem").outputs[0].id in trace.run.backward.unknown


Result = collections.namedtuple("Result", "logits loss")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda y, own: own,
        lambda y, own: {"logits": y, "loss": own},
        lambda y, own: Result(y, own),
        lambda y, own: types.SimpleNamespace(logits=y, loss=own),
        lambda y, own: {"loss_box": own},
    ],
)
def test_the_models_own_loss(wrap, x):
    model = layers(lambda m, x: wrap(m.b(x), m.a(x).sum()))
    trace = shapetrace.trace(model, x, backward=True)
    backward = trace.run.backward
    assert (backward.loss, backward.starts) == ("own", [op_named(trace, "sum").outputs[0].id])
    assert backward.value == pytest.approx(model.a(x).sum().item())
    assert statuses(trace)["b.bias"] == "unreached" and (trace.gradients["a.bias"].values == 6).all()


def logits_and_losses(m, x):
    logits = m.a(x)
    main_loss = logits.square().mean()
    loss = main_loss + m.b(x).mean()
    return logits, loss, main_loss


def beside_an_auxiliary_loss(m, x):
    aux_loss = m.b(x).mean()
    return m.a(x), aux_loss


@pytest.mark.parametrize(
    ("forward", "kind", "starts"),
    [
        (logits_and_losses, "own", [1]),
        (lambda m, x: ((y := m.a(x)), F.mse_loss(y, x)), "own", [1]),
        (lambda m, x: {"loss_a": m.a(x).mean(), "loss_b": m.b(x).mean()}, "own", [0, 1]),
        (beside_an_auxiliary_loss, "squared_error", [0, 1]),
        (lambda m, x: ((y := m.a(x)), y.mean()), "squared_error", [0, 1]),
    ],
)
def test_a_loss_among_the_outputs_is_the_models_own_if_all_others_go_into_it(forward, kind, starts, x):
    trace = shapetrace.trace(layers(forward), x, backward=True)
    backward = trace.run.backward
    assert (backward.loss, backward.starts) == (kind, [trace.outputs[place].id for place in starts])


def test_otherwise_a_squared_error_of_every_output_but_a_cache(x):
    cache = type("KeyCache", (types.SimpleNamespace,), {})
    model = layers(lambda m, x: (m.a(x), x.argmax(), m.b(x), cache(keys=m.c(x))), "abc")
    trace = shapetrace.trace(model, x, backward=True)
    generator = torch.Generator().manual_seed(TARGET_SEED)
    expected = sum(F.mse_loss(f(x), torch.randn(x.shape, generator=generator)) for f in (model.a, model.b))
    assert trace.run.backward.loss == "squared_error"
    assert trace.run.backward.value == pytest.approx(expected.item())
    assert [statuses(trace)[f"{name}.bias"] for name in "abc"] == ["trained", "trained", "unreached"]


def test_masked_logits_do_not_spoil_the_squared_error(x):
    trace = shapetrace.trace(layers(lambda m, x: m.a(x) + torch.eye(3, 4).log()), x, backward=True)
    assert trace.run.backward.non_finite is None and trace.gradients["a.bias"].norm > 0


def test_the_function_may_read_weights_and_run_the_model(x):
    model = Net(lambda m, x: m.a(x), a=nn.BatchNorm1d(3), b=nn.Linear(4, 4))

    def penalised(output):
        return loss(output) + model.b.weight.sum() + model(x).sum()

    trace = shapetrace.trace(model, x, backward=penalised)
    assert trace.run.backward.function == "penalised" and trace.gradients["b.weight"].norm == 4
    assert model.a.num_batches_tracked == 0 and len(trace.run.outputs) == 1


@pytest.mark.parametrize("backward", ["yes", lambda y: y, lambda y: 1.0])
def test_what_is_no_loss_is_refused(backward, x):
    model = nn.Linear(4, 4)
    with pytest.raises(shapetrace.UsageError, match="backward"):
        shapetrace.trace(model, x, backward=backward)
    assert model.weight._backward_hooks is None


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_under_a_mode_without_gradients(mode, x):
    model = layers(lambda m, x: m.b(m.a(x)))
    with mode():
        trace = shapetrace.trace(model, x * 1, backward=loss, probe=True)
        assert not torch.is_grad_enabled()
    assert_as_autograd(trace, model, x)


@pytest.mark.parametrize("name", ["tied", "reentrant checkpoint"])
def test_the_callers_gradients_graph_and_optimizer_are_left_alone(name, x):
    model, encoder, steps = MODELS[name](), nn.Linear(4, 4), []
    earlier = model.a.bias.grad = torch.ones(4)
    model.a.bias.register_post_accumulate_grad_hook(steps.append)
    encoded = encoder(x).tanh()
    trace = shapetrace.trace(model, encoded, backward=loss)
    assert model.a.bias.grad is earlier and (earlier == 1).all() and encoder.bias.grad is None and not steps
    assert gradient_of(trace, trace.inputs["x"][0]).any()
    model(encoded).sum().backward()
    assert encoder.bias.grad.any() and len(steps) == 1


def test_a_backward_pass_that_raises_leaves_the_forward_record(x):
    model = layers(lambda m, x: m.a(x).sigmoid().mul_(2))
    trace = shapetrace.trace(model, x, backward=True)
    assert trace.run.backward.missing == "backward_raised" and "inplace operation" in trace.run.backward.error
    assert trace.error is None and len(trace.ops) == 3 and not trace.gradients
    assert all(each.grad is None and each._backward_hooks is None for each in model.parameters())


def test_its_message_gives_no_private_text_away(x, monkeypatch):
    def refuse(gradient):
        raise ValueError(f"cannot read {os.environ['PATIENT']}")

    def forward(m, x):
        y = m.a(x)
        y.register_hook(refuse)
        return y

    monkeypatch.setenv("PATIENT", "Zebedee")
    error = shapetrace.trace(layers(forward), x, backward=True).run.backward.error
    assert error.startswith("ValueError: cannot read") and "Zebedee" not in error


def test_why_there_are_no_gradients(x):
    assert shapetrace.trace(nn.Linear(4, 4), x).gradients == {}
    meta = shapetrace.trace(nn.Linear(4, 4, device="meta"), x.to("meta"), backward=True)
    assert meta.run.backward.missing == "meta" and meta.gradients == {}
    assert shapetrace.trace(torch.relu, x, backward=True).run.backward.missing == "no_gradient"
    frozen = shapetrace.trace(nn.Linear(4, 4).requires_grad_(False), x, backward=True)
    assert frozen.run.backward.missing == "no_gradient" and set(statuses(frozen).values()) == {"frozen"}
    with pytest.raises(RuntimeError) as raised:
        shapetrace.trace(nn.Linear(5, 4), x, backward=True)
    assert raised.value.trace.run.backward.missing == "model_raised"


def test_weights_made_in_inference_mode_are_refused(x):
    with torch.inference_mode(), pytest.raises(shapetrace.UsageError, match="inference mode"):
        shapetrace.trace(nn.Linear(4, 4), x, backward=True)


def test_stops(x):
    def forward(m, x):
        y = m.a(x)
        with torch.no_grad():
            mean = y.contiguous().mean()
        top = y.topk(2).indices
        return y.detach() + y.data + mean + y.sum().item() + (y > 0) + torch.zeros_like(y) + y + top.sum()

    trace = shapetrace.trace(layers(forward), x, backward=True)
    assert [(trace.ops[stop.op].name, stop.reason) for stop in trace.run.backward.stops] == [
        ("mean", "no_grad"), ("topk", "index"), ("detach", "detach"), ("data", "detach"), ("item", "python"),
        ("gt", "index"),
    ]  # fmt: skip


@pytest.mark.parametrize("observed", [False, True])
@pytest.mark.parametrize(
    ("function", "kind", "culprit"),
    [
        (lambda y: y * 2 + torch.where(y > 0, y.sqrt(), y) + y.tanh(), "nan", "sqrt"),
        (lambda y: (y - y.detach()).sqrt(), "inf", "sqrt"),
        (lambda y: F.normalize(y, dim=-1) + y.clamp(-1, 1).acos(), "inf", "acos"),
    ],
)
def test_the_op_that_makes_the_first_nan(function, kind, culprit, observed, x):
    model = layers(lambda m, x: m.b(function(m.a(3 * x))))
    if observed:
        with shapetrace.record(model) as recording:
            loss(model(x)).backward()
    trace = recording.trace if observed else shapetrace.trace(model, x, backward=loss)
    found = trace.run.backward.non_finite
    assert (found.kind, trace.ops[found.op].name) == (kind, culprit)
    assert math.isfinite(trace.gradients["b.weight"].norm)


def test_a_nan_from_the_loss_blames_no_op(x):
    trace = shapetrace.trace(nn.Linear(4, 4), x, backward=lambda y: y.sqrt().sum())
    assert trace.run.backward.non_finite.op is None and math.isnan(trace.gradients["bias"].norm)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_norm_neither_underflows_nor_overflows(scale, x):
    trace = shapetrace.trace(nn.Linear(4, 4), x, backward=lambda y: y.sum() * scale)
    assert trace.gradients["bias"][:3] == ("trained", pytest.approx(12 * scale, abs=0, rel=1e-5), None)


def test_without_values_only_norms_are_kept(x):
    backward = shapetrace.trace(nn.Linear(4, 4), x, values=False, backward=True).run.backward
    assert backward.value is None and all(each.norm and not each.values for each in backward.gradients)


def test_gradients_share_the_budget_and_come_second(x, monkeypatch):
    monkeypatch.setattr(samples, "BUDGET_BYTES", 700)
    trace = shapetrace.trace(layers(lambda m, x: m.b(m.a(x))), x, backward=True)
    gradients = trace.run.backward.gradients
    assert all(tensor.record.values for tensor in trace.tensors) and all(each.norm for each in gradients)
    assert 0 < sum(each.values is not None for each in gradients) < len(gradients)


@pytest.mark.parametrize("individual", [False, True])
def test_which_variable_updates_which_weight(individual):
    trace = prepare("dlinear", toy=True, settings={"individual": individual}).trace(backward=True)
    by_variable = next(each for each in trace.run.backward.updates if each.axis == 2)
    paths = list(trace.gradients)
    assert by_variable.positions == list(range(trace.outputs[0].shape[2]))
    for variable, places in zip(by_variable.positions, by_variable.parameters):
        assert [paths[place] for place in places] == [
            path for path in paths if not individual or f".{variable}." in path
        ]


def updated_by_position(model, x, backward, axis):
    trace = shapetrace.trace(model, x, backward=backward)
    found = next(each for each in trace.run.backward.updates if each.axis == axis)
    return [{list(trace.gradients)[place][0] for place in places} for places in found.parameters]


def test_a_position_that_the_loss_ignores_updates_nothing(x):
    model = layers(lambda m, x: torch.stack([m.b(m.a(x)), m.a(x)]))
    assert updated_by_position(model, x, lambda y: loss(y[0]), 0) == [{"a", "b"}, set()]


def test_rounding_noise_is_no_update_and_a_faint_gradient_is_one(x):
    def causal(m, x):
        return F.scaled_dot_product_attention(m.q(x[None]), m.k(x[None]), m.v(x[None]), is_causal=True)[0]

    assert updated_by_position(layers(causal, "qkv"), x, True, 1) == [{"v"}, set("qkv"), set("qkv")]
    faint = layers(lambda m, x: m.a(x) * torch.tensor([[1e-12], [1], [1]]) + m.b(x))
    assert updated_by_position(faint, x, True, 1) == [{"a", "b"}] * 3


def test_damaged_gradients_are_refused(x, tmp_path):
    trace = shapetrace.trace(nn.Linear(4, 4), x, backward=True)
    trace.run.backward.gradients[0].tensor = 99
    trace.save(tmp_path / "trace.json")
    with pytest.raises(shapetrace.UsageError, match="gradients do not fit"):
        shapetrace.load(tmp_path)


def test_the_norm_of_a_large_gradient_is_true_to_five_digits():
    cells = torch.randn(1 << 23) + 0.1
    assert norm_of(cells) == pytest.approx(cells.double().norm().item(), rel=2e-5)
    cells[0], cells[-1] = math.inf, math.nan
    assert math.isnan(norm_of(cells))


def test_a_weights_gradient_is_let_go_once_it_is_measured(x):
    model, storages, alive = layers(lambda m, x: m.b(m.a(x))), [], []
    model.b.weight.register_hook(lambda gradient: storages.append(weakref.ref(gradient.untyped_storage())))
    model.a.weight.register_hook(lambda gradient: alive.append(storages[-1]() is not None))
    shapetrace.trace(model, x, backward=loss)
    assert alive == [False]
