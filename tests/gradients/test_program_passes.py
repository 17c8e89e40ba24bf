"""`record` and `watch --backward` see the program's own backward passes, and change nothing."""

import copy
import gc
import runpy
import textwrap
import weakref

import pytest
import torch
from gradient_checks import MODELS, assert_as_accumulated, gradient_of, layers, loss, statuses
from torch import nn

import shapetrace
from shapetrace import cli
from shapetrace.capture.gradients.passes import ProgramPasses


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_recorded_step_is_the_same_to_the_bit(name, x):
    model = MODELS[name]()
    plain = copy.deepcopy(model)
    loss(plain(x.clone())).backward()
    with shapetrace.record(model) as recording:
        loss(model(x)).backward()
    for weight, expected in zip(model.parameters(), plain.parameters()):
        assert weight.grad is expected.grad or torch.equal(weight.grad.to_dense(), expected.grad.to_dense())
        assert weight._backward_hooks is None
    assert_as_accumulated(recording.trace, model)
    assert (recording.trace.run.backward.loss, recording.trace.run.backward.passes) == ("program", 1)
    assert "zero" not in statuses(recording.trace).values()


def test_passes_are_summed_without_what_had_accumulated_before(x):
    model = layers(lambda m, x: m.b(m.a(x)))
    model.b.bias.grad = torch.full((4,), 100.0)
    with shapetrace.record(model) as recording:
        output = model(x)
        output.sum().backward(retain_graph=True)
        (2 * output.sum()).backward()
    trace = recording.trace
    assert trace.run.backward.passes == 2 and (trace.gradients["b.bias"].values == 18).all()
    assert (gradient_of(trace, trace.outputs[0]) == 3).all()


def test_a_gradient_penalty_is_no_pass_of_its_own(x):
    model = layers(lambda m, x: m.b(m.a(x).tanh()))
    with shapetrace.record(model) as recording:
        output = model(x.requires_grad_())
        (slope,) = torch.autograd.grad(output.sum(), x, create_graph=True)
        (loss(output) + slope.square().sum()).backward()
    assert recording.trace.run.backward.passes == 1 and not recording.trace.run.backward.is_partial
    assert_as_accumulated(recording.trace, model)


def test_of_what_a_partial_pass_leaves_out_nothing_is_known(x):
    model = layers(lambda m, x: m.b(m.a(x)))
    with shapetrace.record(model) as recording:
        torch.autograd.grad(model(x).sum(), model.a.bias)
    found = statuses(recording.trace)
    assert recording.trace.run.backward.is_partial
    assert (found["a.bias"], found["b.bias"]) == ("trained", "unknown")


def test_the_loss_scale_is_divided_out(x):
    model, scaler, method = nn.Linear(4, 4), torch.amp.GradScaler("cpu"), torch.amp.GradScaler.scale
    with shapetrace.record(model) as recording:
        scaler.scale(model(x).sum()).backward()
    assert recording.trace.run.backward.scale == 65536 and recording.trace.gradients["bias"].norm == 12
    assert (model.bias.grad == 6 * 65536).all() and torch.amp.GradScaler.scale is method


def test_an_exact_zero_is_only_of_this_step(x):
    model = layers(lambda m, x: m.a(x) * 0)
    with shapetrace.record(model) as recording:
        model(x).sum().backward()
    found = recording.trace.gradients["a.bias"]
    assert found[:3] == ("trained", 0.0, "this_step") and found.vanishes_at.name == "mul"


def test_weights_that_the_block_freezes_for_the_call_are_frozen(x):
    model = layers(lambda m, x: m.b(m.a(x)), "abc")
    with shapetrace.record(model) as recording:
        model.b.requires_grad_(False)
        model(x).sum().backward()
        model.b.requires_grad_(True)
    assert [statuses(recording.trace)[f"{name}.bias"] for name in "abc"] == ["trained", "frozen", "unreached"]


def test_a_graph_that_outlives_the_block_keeps_nothing_of_the_recording(x):
    model = nn.Linear(4, 4)
    with shapetrace.record(model):
        output = model(x)
        output.sum().backward(retain_graph=True)
    gc.collect()
    assert output.grad_fn and not any(type(each) is ProgramPasses for each in gc.get_objects())


def test_nothing_is_seen_after_the_block_or_when_turned_off(x):
    model = nn.Linear(4, 4)
    with shapetrace.record(model) as late:
        output = model(x)
    output.sum().backward()
    with shapetrace.record(model, backward=False) as off:
        model(x).sum().backward()
    assert late.trace.run.backward is None and off.trace.run.backward is None


def test_the_hooks_keep_no_activation_alive(x):
    model = layers(lambda m, x: m.a(x).exp())
    with shapetrace.record(model):
        storage = weakref.ref(model(x).untyped_storage())
        gc.collect()
        assert storage() is None


SETUP = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Dropout(0.2), nn.Linear(8, 4))

    def forward(self, x):
        return self.body(x) + x

class Stepper(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch, batch_idx):
        return self.net(batch).square().mean()

class Both(Stepper):
    def forward(self, x):
        return self.net(x)

def note_gradients(model):
    if not noted:
        noted.append({path: each.grad.norm().item() for path, each in model.named_parameters()})
        torch.save(noted[0], "norms.pt")

torch.manual_seed(0)
noted, batches = [], torch.randn(3, 2, 5, 4)
"""
SCRIPTS = {
    "plain": """
        for x in batches:
            optimizer.zero_grad()
            model(x).square().mean().backward()
            note_gradients(model)
            optimizer.step()
    """,
    "validates first": """
        for x in batches:
            with torch.no_grad():
                model(x), model(x)
            optimizer.zero_grad()
            model(x).square().mean().backward()
            note_gradients(model)
            optimizer.step()
    """,
    "checks shapes first": """
        assert model(batches[0]).shape == batches[0].shape
        for x in batches:
            model(x).square().mean().backward()
            note_gradients(model)
            optimizer.step()
    """,
    "keeps an early result": """
        early = model(batches[0])
        for number, x in enumerate(batches):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            number and note_gradients(model)
            optimizer.step()
    """,
    "generates for a critic first": """
        critic = nn.Linear(4, 1)
        other = torch.optim.SGD(critic.parameters(), 0.1)
        for x in batches:
            for _ in range(5):
                critic(model(x).detach()).mean().backward()
                other.step()
            critic(model(x)).mean().backward()
            note_gradients(model)
            optimizer.step()
    """,
    "a frozen teacher runs first": """
        teacher = Net().requires_grad_(False)
        for x in batches:
            (teacher(x) - model(x)).square().mean().backward()
            note_gradients(model)
            optimizer.step()
    """,
    "differentiates for its loss": """
        for x in batches:
            x = x.clone().requires_grad_()
            (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
            (slope.square().mean() + model(0 * x).mean()).backward()
            note_gradients(model)
            optimizer.step()
    """,
    "accumulates": """
        for x in batches:
            model(x).square().mean().backward()
            note_gradients(model)
        optimizer.step()
    """,
    "two calls and two losses": """
        for x in batches:
            first, second = model(x), model(-x)
            (first * second).mean().backward(retain_graph=True)
            first.abs().mean().backward()
            note_gradients(model)
            optimizer.step()
    """,
    "another optimizer steps first": """
        critic = nn.Linear(4, 1)
        other = torch.optim.SGD(critic.parameters(), 0.1)
        for x in batches:
            fake = model(x)
            critic(fake.detach()).mean().backward()
            other.step()
            critic(fake).mean().backward()
            note_gradients(model)
            optimizer.step()
    """,
    "scaled": """
        scaler = torch.amp.GradScaler("cpu")
        for x in batches:
            optimizer.zero_grad()
            with torch.autocast("cpu"):
                error = model(x).square().mean()
            scaler.scale(error).backward()
            scaler.unscale_(optimizer)
            note_gradients(model)
            scaler.step(optimizer)
            scaler.update()
    """,
    "scaled in one line": """
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(model(batches[0]).square().mean()).backward()
        scaler.unscale_(optimizer)
        note_gradients(model)
        scaler.step(optimizer)
    """,
    "ends after backward": """
        model(batches[0]).sum().backward()
        note_gradients(model)
    """,
}
STEPS = """
    for number, x in enumerate(batches):
        optimizer.zero_grad()
        model.training_step(x, number).backward()
        note_gradients(model)
        optimizer.step()
"""


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """Writes a training script, and returns the trace of watching it."""
    monkeypatch.chdir(tmp_path)

    def watch(body, *options, name="Net"):
        start = f"model = {name}()\noptimizer = torch.optim.Adam(model.parameters())\n"
        end = '\ntorch.save(model.state_dict(), "weights.pt")\n'
        (tmp_path / "train.py").write_text(SETUP + start + textwrap.dedent(body) + end)
        assert cli.main(["watch", "--class", name, "-o", "out", *options, "--", "train.py"]) == 0
        return shapetrace.load("out")

    return watch


def assert_as_noted(trace):
    norms = {path: each.norm for path, each in trace.gradients.items()}
    assert norms == pytest.approx(torch.load("norms.pt"))


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_watched_script_ends_with_the_same_weights(name, watched):
    assert_as_noted(watched(SCRIPTS[name], "--backward", "--keep-going"))
    weights = torch.load("weights.pt")
    runpy.run_path("train.py")
    torch.testing.assert_close(weights, torch.load("weights.pt"), rtol=0, atol=0)


def test_the_script_is_stopped_after_its_step(watched, tmp_path):
    assert_as_noted(watched(SCRIPTS["plain"], "--backward"))
    assert not (tmp_path / "weights.pt").exists()


@pytest.mark.parametrize("body", ["model(batches), model(batches)", "with torch.no_grad(): model(batches)"])
def test_a_script_that_does_not_train(body, watched):
    trace = watched(body, "--backward")
    assert trace.run.backward.missing == "not_seen" and len(trace.outputs) == 1


def test_the_search_for_a_call_that_trains_ends_with_the_first(watched, tmp_path):
    trace = watched("for size in range(1, 100): model(torch.ones(size, 4))", "--backward")
    assert trace.outputs[0].shape == (1, 4) and not (tmp_path / "weights.pt").exists()


def test_a_frozen_model(watched):
    trace = watched("model.requires_grad_(False)(batches)", "--backward")
    assert trace.run.backward.missing == "no_gradient" and set(statuses(trace).values()) == {"frozen"}


def test_without_the_option_there_are_no_gradients(watched):
    assert watched(SCRIPTS["plain"]).run.backward is None


def test_a_module_with_only_a_training_step(watched):
    trace = watched(STEPS, "--backward", "--input", "batch=B,T,C", name="Stepper")
    assert trace.calls[0].name == "Stepper.training_step" and trace.inputs["batch"][0].axes == ("B", "T", "C")
    assert_as_noted(trace)


def test_a_training_step_that_goes_around_forward(watched, capsys):
    trace = watched(STEPS, name="Both")
    assert trace.calls[0].name == "Both.training_step" and "did not call forward" in capsys.readouterr().err
