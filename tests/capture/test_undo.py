"""What `trace` puts back although no op announced the write."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from dataflow_checks import reaching
from torch import nn

import shapetrace
from shapetrace.capture import backups

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::RuntimeWarning")

X = torch.ones(2, 4)


@pytest.fixture(params=["in memory", "in a file"])
def budget(request, monkeypatch):
    if request.param == "in a file":
        monkeypatch.setattr(backups, "MEMORY_BYTES", 0)
        monkeypatch.setattr(backups, "_CHUNK_BYTES", 24)


class Net(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        self.proj, self.step = nn.Linear(4, 4).requires_grad_(False), step
        vars(self).update(attributes)

    def forward(self, x):
        self.step(self, x)
        return self.proj(x)


def assert_undone(model, x=X):
    """The run must change something, and `trace` must leave all of it as it was."""
    tensors = [x, *model.state_dict().values()]
    before = [tensor.clone() for tensor in tensors]
    shapetrace.trace(model, x)
    assert all(map(torch.equal, [x, *model.state_dict().values()], before))
    model(x)
    assert not all(map(torch.equal, [x, *model.state_dict().values()], before))


def scale(weight: torch.Tensor) -> None:
    if weight.dim() > 0:
        weight[0].mul_(2)


def scale_all(weights: list[torch.Tensor]) -> None:
    for weight in weights:
        torch.add(weight, 1, out=weight)


def normalise(x: torch.Tensor, mean: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
    return nn.functional.batch_norm(x, mean, variance, training=True)


@pytest.mark.parametrize(
    ("function", "call"),
    [
        (scale, lambda f, net, x: f(net.proj.weight)),
        (scale, lambda f, net, x: f(weight=net.proj.weight.data.t())),
        (scale, lambda f, net, x: [*map(f, net.parameters())]),
        (scale_all, lambda f, net, x: f(list(net.parameters()))),
        (normalise, lambda f, net, x: f(x, net.proj.bias, x.new_ones(4))),
    ],
)
def test_a_weight_that_a_scripted_function_wrote(function, call, budget):
    scripted, original = torch.jit.script(function), vars(torch._C.ScriptFunction)["__call__"]
    assert_undone(Net(lambda net, x: call(scripted, net, x)))
    assert vars(torch._C.ScriptFunction)["__call__"] is original


def test_a_large_input_that_a_scripted_function_wrote():
    scripted = torch.jit.script(scale)
    assert_undone(Net(lambda net, x: scripted(x)), torch.ones(1_100_000, 4))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.plain, self.seen = torch.zeros(4), [0]

    @torch.jit.export
    def count(self):
        self.total += 1
        self.plain.add_(1)
        self.seen.append(1)

    def forward(self, x):
        return x


def test_a_method_of_a_scripted_child(budget):
    model = Net(lambda net, x: net.counter.count())
    model.counter = torch.jit.script(Counter())
    assert_undone(model)
    assert (model.counter.seen, model.counter.plain.tolist()) == ([0, 1], [1] * 4)


def test_scripted_code_that_writes_nothing_costs_no_copy(monkeypatch):
    copied = []
    monkeypatch.setattr(
        backups.Backups, "of_storage", lambda _, storage: copied.append(storage.nbytes()) or []
    )
    shapetrace.trace(nn.Sequential(torch.jit.script(nn.Linear(4, 100))), X)
    assert copied == [X.nbytes]


def in_thread(net, x):
    thread = threading.Thread(target=scale, args=(net.proj.weight,))
    thread.start()
    thread.join()


def in_pool(net, x):
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(scale, net.parameters()))


@pytest.mark.parametrize("step", [in_thread, in_pool])
def test_a_weight_that_the_models_own_thread_wrote(step, budget):
    assert_undone(Net(step))


@pytest.mark.parametrize("register", [nn.Module.register_forward_hook, nn.Module.register_forward_pre_hook])
def test_a_hook_that_removed_itself_comes_back_with_its_options(register):
    layer, given = nn.ReLU(), []
    handle = register(
        layer, lambda *arguments: given.append(len(arguments)) or handle.remove(), with_kwargs=True
    )
    shapetrace.trace(layer, X)
    layer(X)
    assert given == [given[0]] * 2


def test_a_buffer_that_was_registered_again_is_still_saved():
    model = Net(lambda net, x: net.register_buffer("table", x + 1, persistent=False))
    model.register_buffer("table", X.clone())
    shapetrace.trace(model, X)
    assert torch.equal(model.state_dict()["table"], X)


def test_a_write_that_cannot_be_undone_is_reported():
    def extension(net, x):
        with torch._C.DisableTorchFunction():
            net.proj.weight.mul_(2)

    with pytest.warns(RuntimeWarning, match=r"\(4, 4\).*could not undo"):
        shapetrace.trace(Net(extension), X)


ARRAYS = {
    "plain": lambda: np.arange(12.0),
    "transposed": lambda: np.arange(12.0).reshape(3, 4).T,
    "strided": lambda: np.arange(48).reshape(6, 8)[::2, ::-2],
    "scalar": lambda: np.array(1.0),
    "subclass": lambda: np.arange(12.0).view(np.recarray),
    "objects": lambda: np.array([1, 2], dtype=object),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_numpy_attributes_and_inputs_wherever_they_lie(kind, budget):
    arrays = [ARRAYS[kind]() for _ in range(4)]
    deep = SimpleNamespace(a={"b": [[*[None] * 300, (arrays[2],)]]})

    def step(net, x):
        for array in arrays:
            array += 1

    net = Net(step, direct=arrays[0], pair=(1, arrays[1]), deep=deep)
    shapetrace.trace(lambda x, given: net(x), (X, [arrays[3]]))
    assert [np.array_equal(array, ARRAYS[kind]()) for array in arrays] == [True] * 4


def test_a_big_numpy_attribute_is_undone_without_a_copy_in_memory():
    model = Net(lambda net, x: net.table.fill(1), table=np.zeros(backups.MEMORY_BYTES + 1, np.uint8))
    tracemalloc.start()
    try:
        shapetrace.trace(model, X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert not model.table.any() and peak < model.table.nbytes / 2


@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[:1]])
def test_the_gradient_through_an_input_that_the_model_changed(part):
    def gradient(between):
        leaf = torch.linspace(-1, 1, 8).view(2, 4).requires_grad_()
        y = leaf.tanh()  # which saves its result for the backward pass
        x = part(y)
        between(x)
        (x.sum() + y.square().sum()).backward()
        return leaf.grad

    traced = gradient(lambda x: shapetrace.trace(lambda x: x.mul_(3).relu_(), x))
    assert torch.equal(traced, gradient(lambda x: None))


def test_swap_tensors_works_is_followed_and_is_undone():
    def swap(a, no):
        first, second = no.cos().contiguous(), a.sin()
        torch.utils.swap_tensors(first, second)
        return first * 2

    assert reaching(shapetrace.trace(swap, (X, X + 1))) == {"a"}
    model = Net(lambda net, x: torch.utils.swap_tensors(net.proj.weight, nn.Parameter(net.proj.weight * 2)))
    assert_undone(model)
    assert type(model.proj.weight) is nn.Parameter


def test_a_recorded_model_can_be_converted_by_swapping():
    model = nn.Linear(4, 4)
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        with shapetrace.record(model) as recording, torch.no_grad():
            model(X)
            model.double()(X.double())
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert [output.dtype for output in recording.trace.outputs] == ["float32", "float64"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("probe", [False, True])
def test_an_instance_norm_in_eval_mode_keeps_its_statistics(probe):
    """Torch 2.4 writes them back with another rounding."""
    model = nn.InstanceNorm1d(64, track_running_stats=True).eval()
    before = model.running_mean.normal_().clone()
    shapetrace.trace(model, torch.randn(7, 64, 5), probe=probe)
    assert torch.equal(model.running_mean, before)
