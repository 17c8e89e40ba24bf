"""How a recording starts, ends and fails, and what it leaves behind."""

import functools
import gc
import linecache
import signal
import sys
import threading
import warnings
import weakref
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from dataflow_checks import reaching, unexplained
from torch import nn

import shapetrace
from shapetrace.capture.tensors.table import TensorTable
from shapetrace.records import schema, storage


class Net(nn.Module):
    def __init__(self, middle=lambda x: x):
        super().__init__()
        self.first, self.norm, self.middle = nn.Linear(4, 4), nn.BatchNorm1d(4), middle

    def forward(self, x):
        return self.encode(x) + 1

    def encode(self, x):
        return self.middle(self.norm(self.first(x)))

    def eval(self):
        return super().eval()


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(3, 4)


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = sys.gettrace(), sys.getprofile(), torch.is_grad_enabled()
    yield
    assert (sys.gettrace(), sys.getprofile(), torch.is_grad_enabled()) == before
    assert torch._C._len_torch_function_stack() == 0
    assert type(torch.ones(2).shape[0]) is int
    assert names(shapetrace.trace(torch.sin, torch.ones(1))) == ["sin"]


def names(trace):
    return [op.name for op in trace.ops]


def failing(model, *args, expected=Exception, **options):
    with pytest.raises(expected) as caught:
        shapetrace.trace(model, args, **options)
    return caught.value


def notices(trace):
    return {notice.kind for notice in trace.run.notices}


def test_a_crash_is_a_result(x):
    model = Net(nn.Linear(5, 2))
    trace = failing(model, x, expected=RuntimeError).trace
    assert trace.error.type == "RuntimeError"
    assert (trace.error.file, trace.error.line) == (
        "test_recording.py",
        Net.encode.__code__.co_firstlineno + 1,
    )
    assert trace.ops[trace.run.error.op].expression == "self.middle(self.norm(self.first(x)))"
    assert [call.path for call in trace.calls if call.record.raised] == ["", "", "middle"]
    assert model.norm.num_batches_tracked == 0


def test_wrong_arguments_are_the_models_error(x):
    assert failing(Net(), x, x, expected=TypeError).trace.error.type == "TypeError"


def test_record_lets_the_exception_pass_and_keeps_the_trace(x):
    model = Net(lambda x: x[9])
    with pytest.raises(IndexError), shapetrace.record(model) as recording:
        model(x)
    assert recording.trace.error.type == "IndexError"
    assert model.norm.num_batches_tracked == 1


def test_endless_recursion_is_the_models_error(x):
    def endless(x):
        return endless(x + 1)

    assert failing(endless, x, expected=RecursionError).trace.error.type == "RecursionError"


def test_ctrl_c_in_the_model_undoes_the_run(x, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    model = Net(lambda x: signal.raise_signal(signal.SIGINT))
    trace = failing(model, x, expected=KeyboardInterrupt).trace
    assert trace.error.type == "KeyboardInterrupt"
    assert "batch_norm" in names(trace)
    assert not model.norm.running_mean.any()


@contextmanager
def failing_lookup(error, countdown, monkeypatch):
    """The recorder raises `error` when it looks up a tensor for the given time."""
    entry, left = TensorTable.entry, iter(range(countdown, -1, -1))

    def faulty(table, tensor):
        if next(left, None) == 0:
            raise error
        return entry(table, tensor)

    with monkeypatch.context() as patch:
        patch.setattr(TensorTable, "entry", faulty)
        yield


@pytest.mark.parametrize("countdown", range(20))
def test_an_exception_at_any_point_inside_the_recorder(countdown, x, monkeypatch):
    model = Net()
    with failing_lookup(KeyboardInterrupt, countdown, monkeypatch):
        failing(model, x, expected=KeyboardInterrupt)
    with failing_lookup(ZeroDivisionError, countdown, monkeypatch):
        error = failing(model, x, expected=RuntimeError)
    assert type(error.__cause__) is ZeroDivisionError and not hasattr(error, "trace")
    assert not model.norm.running_mean.any() and model.norm.num_batches_tracked == 0

    with (
        failing_lookup(ZeroDivisionError, countdown, monkeypatch),
        pytest.raises(RuntimeError, match="shapetrace failed"),
        shapetrace.record(model),
    ):
        result = model(x)
    assert torch.equal(result, model(x))


def test_the_previous_tracer_comes_back(x):
    def tracer(*_):
        return None

    outer = sys.gettrace()
    sys.settrace(tracer)
    try:
        shapetrace.trace(Net(), x)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(outer)


def test_a_model_that_takes_the_tracer_away_is_refused(x):
    error = failing(Net(lambda x: sys.settrace(None) or x), x, expected=shapetrace.UsageError)
    assert "could not be followed" in str(error)


def test_other_threads_are_not_recorded_and_can_record_for_themselves(x):
    theirs = []

    def middle(x):
        thread = threading.Thread(target=lambda: theirs.append(shapetrace.trace(torch.cos, x.tanh())))
        thread.start()
        thread.join()
        return x

    trace = shapetrace.trace(Net(middle), x)
    assert not {"cos", "tanh"} & set(names(trace))
    assert names(theirs[0]) == ["cos"]


def test_nesting_is_refused_and_the_outer_recording_goes_on(x):
    def middle(x):
        with pytest.raises(shapetrace.UsageError, match="cannot be nested"):
            shapetrace.trace(torch.cos, x)
        return x

    assert names(shapetrace.trace(Net(middle), x))[-1] == "add"


def test_a_runaway_loop_stops_with_the_partial_trace(x):
    def stubborn(x):
        while True:
            try:
                x = x + 1
            except Exception:
                continue

    error = failing(stubborn, x, expected=shapetrace.OpLimitError, max_ops=50)
    assert "max_ops" in str(error)
    assert (len(error.trace.ops), error.trace.error.type) == (50, "OpLimitError")


def test_a_loop_without_ops_stops_too(x):
    def idle(x):
        count = 0
        while True:
            count += 1

    assert (
        "lines of Python"
        in failing(idle, x, expected=shapetrace.OpLimitError, max_ops=50).trace.error.message
    )


@pytest.mark.parametrize("options", [{"max_ops": 0}, {"axes": "B L"}, {"axes": {"y": "B L"}}])
def test_bad_options_are_usage_errors(options, x):
    failing(Net(), x, expected=shapetrace.UsageError, **options)


def test_activations_die_as_early_as_without_a_recording(x):
    alive = []

    def chain(x):
        refs = []
        for _ in range(5):
            x = nn.ReLU()(x + 1)
            refs.append(weakref.ref(x))
        alive.append([ref() is not None for ref in refs])
        return x

    gc.disable()
    try:
        shapetrace.trace(chain, x)
    finally:
        gc.enable()
    assert alive == [[False] * 4 + [True]]


def test_a_trace_holds_neither_the_model_nor_its_input():
    model, x = Net(), torch.ones(3, 4)
    refs = [weakref.ref(held) for held in (model.first.weight, x)]
    trace = shapetrace.trace(model, x)
    del model, x
    gc.collect()
    assert trace.ops and [ref() for ref in refs] == [None, None]


def test_record_takes_each_call_and_nothing_between(x):
    model = Net()
    with shapetrace.record(model, axes={"x": "B d"}) as recording:
        model.eval()
        model(x).cos().sum().backward()
        model.encode(torch.ones(5, 4))
        nn.Tanh()(x)
    trace = recording.trace
    assert [call.name for call in trace.calls if call.parent is None] == ["Net.forward", "Net.encode"]
    assert [output.shape for output in trace.outputs] == [(3, 4), (5, 4)]
    assert trace.inputs["x"][0].axes == ("B", "d")
    assert not {"cos", "tanh", "backward"} & set(names(trace))


def test_meta_gives_shapes_only():
    with torch.device("meta"):
        trace = shapetrace.trace(Net(), torch.empty(3, 4))
    assert (trace.outputs[0].shape, trace.outputs[0].values) == ((3, 4), None)
    assert "meta" in notices(trace) and reaching(trace) == {"x"}


@pytest.mark.parametrize("read", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x.cpu()])
def test_reading_a_value_on_meta_is_explained(read):
    error = failing(Net(read).to("meta"), torch.empty(3, 4, device="meta"))
    assert "tensors have only shapes" in error.trace.error.message


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.cuda(),
        lambda x: x.to("cuda:0", torch.float32),
        lambda x: x.to(device=torch.device("cuda")),
        lambda x: x + torch.zeros(4, device="cuda"),
        lambda x: x.type("torch.cuda.FloatTensor"),
        lambda x: x.type(torch.cuda.FloatTensor),
        lambda x: nn.Linear(4, 4).cuda()(x),
    ],
)
def test_hard_coded_cuda_stays_on_the_cpu(move, x):
    trace = shapetrace.trace(Net(move), x)
    assert "cuda_kept" in notices(trace) and reaching(trace) == {"x"}


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
def test_distributed_data_parallel_is_seen_through(x):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        model = Net()
        wrapped = nn.parallel.DistributedDataParallel(model)
        assert shapetrace.trace(wrapped, x).run == shapetrace.trace(model, x).run
        assert torch.equal(wrapped(x), model(x))
    finally:
        torch.distributed.destroy_process_group()


def test_compiled_code_is_recorded_eagerly_and_compiles_afterwards(x):
    graphs = []
    model = Net()
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    assert shapetrace.trace(compiled, x).run == shapetrace.trace(model, x).run
    assert not graphs
    compiled(x)
    assert graphs


@pytest.mark.filterwarnings("ignore")
def test_scripted_code_is_one_opaque_step(x):
    trace = shapetrace.trace(Net(torch.jit.script(nn.Linear(4, 2))), x)
    (op,) = [op for op in trace.ops if op.opaque]
    assert [tensor.shape for tensor in (*op.inputs, *op.outputs)] == [(3, 4), (2, 4), (2,), (3, 2)]
    assert op.call.path == "middle" and not unexplained(trace)


def test_stock_containers_are_opened(x):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    with torch.no_grad():
        trace = shapetrace.trace(nn.Sequential(layer), x[None])
    opened = {call.name for call in trace.calls if call.record.lines}
    assert {"Sequential.forward", "TransformerEncoderLayer.forward", "multi_head_attention_forward"} <= opened
    assert "scaled_dot_product_attention" in names(trace) and "attention_steps" in notices(trace)


def test_a_helper_of_torch_is_one_step(x):
    def model(x):
        packed = nn.utils.rnn.pack_padded_sequence(x[..., None], [3, 1, 2, 2], enforce_sorted=False)
        return torch.distributions.Normal(packed.data, 1).rsample()

    trace = shapetrace.trace(model, x)
    steps = [(call.name, call.record.kind) for call in trace.calls[1:]]
    assert steps == [
        (name, "layer") for name in ("pack_padded_sequence", "Normal.__init__", "Normal.rsample")
    ]
    assert [op.name for op in trace.ops if op.call.parent is None] == ["getitem"]


SOURCE = """\
def helper(x):
    return x.sin()

def model(x, gain):
    y = helper(x)
    return y * gain.item()
"""


def test_code_without_a_source_still_gets_calls_lines_and_names(x):
    namespace = {}
    exec(SOURCE, namespace)
    trace = shapetrace.trace(namespace["model"], (x, torch.ones(1)))
    assert [call.name for call in trace.calls] == ["model", "helper"]
    assert [(op.line, op.expression) for op in trace.ops] == [(2, None), (6, None), (6, None)]
    assert trace.ops[0].outputs[0].names == ("y",) and reaching(trace) == {"x", "gain"}


@pytest.mark.parametrize("file", ["<ipython-input-3-0a1b2c>", "/nowhere/ipykernel_7/123.py"])
def test_a_notebook_cell_gets_its_source(file, x, monkeypatch):
    monkeypatch.setitem(linecache.cache, file, (len(SOURCE), None, SOURCE.splitlines(keepends=True), file))
    namespace = {"__name__": "__main__"}
    exec(compile(SOURCE, file, "exec"), namespace)
    op = shapetrace.trace(namespace["model"], (x, torch.ones(1))).ops[0]
    assert (op.file, op.expression) == ("<cell>", "x.sin()")


def test_no_absolute_path_is_stored(x, tmp_path):
    def model(x, where, options):
        note = f"saved to {where}"
        nn.Sequential(nn.Tanh())(x)
        raise FileNotFoundError(note, options)

    error = failing(model, x, str(tmp_path / "a.pt"), {str(tmp_path): tmp_path})
    stored = storage.encode(error.trace.run).decode()
    assert not [path for path in (tmp_path.parent, Path(__file__).parent, sys.prefix) if f"{path}/" in stored]


def test_odd_values_are_stored_in_a_fixed_and_readable_form(x, tmp_path):
    def model(x, tags):
        huge = 10**5000
        return x.reshape(-1, *[1] * 40), huge

    trace = shapetrace.trace(model, (x, {"zeros", "mean", "sum", "area"}))
    assert list(trace.run.calls[0].arguments["tags"]["fields"].values()) == ["area", "mean", "sum", "zeros"]
    trace.write(tmp_path)
    assert shapetrace.load(tmp_path).run == trace.run


def test_a_value_is_followed_through_deep_recursion(x):
    def descend(x, gain, depth):
        return descend(x + 1, gain, depth - 1) if depth else x * gain.item()

    assert reaching(shapetrace.trace(descend, (x, torch.ones(1), 500))) == {"x", "gain"}


def test_a_warning_names_the_models_line(x):
    def model(x):
        x.std(0, correction=9)
        return nn.functional.mse_loss(x, x[0])

    def places(run):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            run(x)
        return [(warning.filename, warning.lineno) for warning in caught]

    assert places(functools.partial(shapetrace.trace, model)) == places(model) != []


def test_objects_are_read_without_running_their_code(x):
    class Touchy:
        def __getattribute__(self, name):
            raise AssertionError(name)

    def model(x, touchy):
        same = touchy
        return x + 1, same

    assert reaching(shapetrace.trace(model, (x, Touchy()))) == {"x"}


def test_large_tensors_keep_a_corner_and_statistics():
    x = torch.arange(20_000.0).reshape(100, 200)
    x[50, 50] = torch.inf
    (output,) = shapetrace.trace(lambda x: x.t()[::2], x).outputs
    finite = x.t()[::2][x.t()[::2].isfinite()]
    assert output.values is None and (output.sample == x.t()[::2][:12, :12].numpy()).all()
    assert output.stats == schema.Stats(0, 19_998, pytest.approx(finite.mean().item()), False, True)
    assert shapetrace.trace(torch.sin, x, values=False).outputs[0].sample is None


def test_influence_through_python_is_marked(x):
    def model(x, gain):
        return x * gain.item() + torch.from_numpy(x.numpy() * 2)

    trace = shapetrace.trace(model, (x, torch.ones(1)))
    graph = trace.graph
    marked = [
        (graph.nodes[a]["name"], graph.nodes[b]["name"])
        for a, b, python in graph.edges(data="python")
        if python
    ]
    assert sorted(marked) == [("item", "mul"), ("numpy", "from_numpy")]


@pytest.mark.parametrize("model", ["running_total", "early_exit", "branching"])
def test_the_graph_of_a_long_loop_on_values_grows_in_proportion(model, x):
    def running_total(x, steps):
        total = 0
        for _ in range(steps):
            total += x.sum().item()
            x = x / 2 + total / 1000
        return x

    def early_exit(x, steps):
        for _ in range(steps):
            if x.isnan().any():
                return None
            x = x / 2
        return x

    def branching(x, steps):
        for _ in range(steps):
            if x.sum() > 99:
                x = x / 2
        return x

    function = locals()[model]
    short, long = (shapetrace.trace(function, (x, steps)).graph.number_of_edges() for steps in (50, 200))
    assert long < 4.5 * short


def test_no_method_of_a_list_subclass_is_run():
    class Padded(list):
        def __init__(self, items, length):
            super().__init__(items)
            self.length = length

        def __len__(self):
            return self.length

    trace = shapetrace.trace(lambda x: torch.zeros(len(Padded([x], 3))), torch.ones(1))
    assert trace.outputs[0].shape == (3,)


def test_a_warning_that_shows_once_does_not_show_again_after_a_recording():
    def model(x):
        warnings.warn("once", stacklevel=1)
        return x + 1

    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        model(torch.ones(1))
        shapetrace.trace(model, torch.ones(1))
        model(torch.ones(1))
    assert [str(warning.message) for warning in shown] == ["once"]


def test_a_write_to_a_bytearray_is_undone():
    class Marking(nn.Module):
        def __init__(self):
            super().__init__()
            self.seen = bytearray(2)

        def forward(self, x):
            self.seen[0] = 1
            return x + 1

    model = Marking()
    shapetrace.trace(model, torch.ones(1))
    assert model.seen == bytearray(2)


@pytest.mark.filterwarnings("ignore")
def test_a_call_by_jit_trace_is_left_to_it():
    class Flat(nn.Module):
        def forward(self, x):
            return x.view(x.size(0), -1) * 2

    model = Flat()
    with shapetrace.record(model, axes={"x": "B C"}) as recording:
        exported = torch.jit.trace(model, torch.ones(2, 3), check_trace=False)
        model(torch.ones(2, 3))
    assert exported(torch.ones(5, 3)).shape == (5, 3)
    assert [op.name for op in recording.trace.ops] == ["view", "mul"]
