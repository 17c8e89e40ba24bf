"""Each pass has its own loss scale divided out, and a gradient is what the user's hooks have made of it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from gradient_checks import MODELS, assert_as_accumulated, layers, loss
from torch import nn

import shapetrace


def scaler(scale=1024.0):
    return torch.amp.GradScaler("cpu", init_scale=scale)


STEPS = {
    "scaled": lambda y: scaler().scale(loss(y)).backward(),
    "by another scaler": lambda y: scaler(8.0).scale(loss(y)).backward(),
    "unscaled": lambda y: loss(y).backward(),
    "scaled only to be logged": lambda y: (scaler().scale(loss(y)), loss(y).backward()),
    "in halves": lambda y: sum(scaler().scale([loss(y) / 2, loss(y) / 2])).backward(),
    "lazily": lambda y: sum(scaler().scale(iter([loss(y)]))).backward(),
    "turned off": lambda y: torch.amp.GradScaler("cpu", enabled=False).scale(loss(y)).backward(),
}


@pytest.mark.parametrize("name", ["tied", "reentrant checkpoint"])
@pytest.mark.parametrize("second", STEPS)
@pytest.mark.parametrize("first", ["scaled", "unscaled"])
def test_scaled_and_unscaled_passes_add_up(first, second, name, x):
    model, engine = MODELS[name](), torch.autograd._engine_run_backward
    with shapetrace.record(model) as recording:
        STEPS[first](model(x))
        STEPS[second](model(x))
    model.zero_grad()
    (2 * loss(model(x))).backward()
    assert_as_accumulated(recording.trace, model)
    assert torch.autograd._engine_run_backward is engine


def test_a_loss_keeps_the_scale_that_it_was_given(x):
    model = nn.Linear(4, 4)
    with shapetrace.record(model) as recording:
        for each in [scaler(scale).scale(model(x).sum()) for scale in (2.0, 64.0)]:
            each.backward()
    assert (recording.trace.gradients["bias"].values == 12).all()


def in_two_stages(y):
    cut = y.detach().requires_grad_()
    scaler().scale(loss(cut)).backward()
    y.backward(cut.grad)


def in_another_thread(y):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(scaler().scale(loss(y)).backward).result()


def half_scaled(y):
    (scaler().scale(loss(y)) + y.sum()).backward()


@pytest.mark.parametrize("step", [half_scaled, in_two_stages, in_another_thread])
def test_a_pass_of_no_one_scale_leaves_the_sum_unknown(step, x):
    model = nn.Linear(4, 4)
    with shapetrace.record(model) as recording:
        step(model(x))
        loss(model(x)).backward()
    assert recording.trace.gradients["bias"][:2] == ("trained", None)
    assert "nan" not in str(recording.trace).lower()


def test_jacobians_beside_a_scaler_disturb_nothing(x):
    model = nn.Linear(4, 4)
    with shapetrace.record(model) as recording:
        scaler().scale(model(x).sum()).backward()
        torch.func.jacrev(torch.sin)(x)
        torch.autograd.functional.jacobian(torch.sin, x, vectorize=True)
    assert recording.trace.gradients["bias"].norm == 12


@pytest.mark.parametrize("is_before_the_call", [False, True])
def test_a_clipping_hook_added_in_the_block_counts(is_before_the_call, x):
    model = layers(lambda m, x: m.b(m.a(x)), "abc")
    with shapetrace.record(model) as recording:
        output = None if is_before_the_call else model(x)
        for weight in model.parameters():
            weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
        model.c.bias.sum().backward()
        loss(model(x) if is_before_the_call else output).backward()
    assert_as_accumulated(recording.trace, model)
    assert all(len(weight._backward_hooks) == 1 for weight in model.parameters())


def test_so_does_one_that_the_model_adds(x):
    model = layers(lambda m, x: (m.a.bias.register_hook(torch.sign), m.a(x))[1])
    assert shapetrace.trace(model, x, backward=torch.sum).gradients["a.bias"].norm == 2


@pytest.mark.parametrize("axes", [None, {"input": "B T C"}])
def test_several_calls_share_their_verdicts(axes):
    def verdicts(*batches):
        model = nn.Sequential(nn.Linear(4, 4))
        with shapetrace.record(model, axes) as recording:
            for batch in batches:
                model(torch.ones(batch, 3, 4))
        return str(recording.trace).splitlines()[2:]

    assert verdicts(2, 2, 5) == verdicts(2) != []
