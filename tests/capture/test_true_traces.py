"""Every hard model: the right dataflow, nothing disturbed, and the same bytes each time."""

import gc
import random
import sys

import flow_cases
import hard_models
import module_cases
import networkx as nx
import numpy as np
import pytest
import torch
from dataflow_checks import reaching
from torch import nn

import shapetrace
from shapetrace.capture.encoding import WHOLE, ValueEncoder
from shapetrace.records import schema, storage

pytestmark = pytest.mark.filterwarnings("ignore")

FUNCTIONS = {name: lambda f=function: module_cases.case_for(f) for name, function in flow_cases.CASES.items()}
CASES = hard_models.CASES | module_cases.CASES | FUNCTIONS
FUSED = ("attention_eval", "encoder_fast_path")  # recorded step by step, and so equal only to rounding
every_case = pytest.mark.parametrize("name", CASES)


def fresh(name):
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    return CASES[name]()


def tensors_of(value):
    found = []
    ValueEncoder(lambda tensor: found.append(tensor) or 0).encode(value, WHOLE)
    return found


def contents(tensors):
    """Comparable bit for bit, NaN included."""
    dense = (tensor.detach().to_dense().resolve_conj().contiguous() for tensor in tensors)
    return [(t.shape, t.dtype, t.reshape(-1).view(torch.uint8).tolist()) for t in dense]


def weights_of(model):
    model = getattr(model, "__self__", model)
    if not isinstance(model, nn.Module):
        return {}
    return dict(model.named_parameters()) | dict(model.named_buffers())


def state_of(case):
    weights = {name: w for name, w in weights_of(case.model).items() if not nn.parameter.is_lazy(w)}
    modules = list(case.model.modules()) if isinstance(case.model, nn.Module) else []
    return {
        "inputs": contents(tensors_of([case.args, case.kwargs])),
        "modes": [(m.training, len(m._forward_hooks)) for m in modules],
        "random": (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]),
        "observers": (sys.gettrace(), torch._C._len_torch_function_stack(), gc.get_threshold()),
    } | {name: (id(w), contents([w]), w.requires_grad, w.grad is None) for name, w in weights.items()}


def outputs_and_gradients(case, result):
    outputs = tensors_of(result)
    losses = [output.sum() for output in outputs if output.requires_grad and output.is_floating_point()]
    weights = [weight for weight in weights_of(case.model).values() if weight.requires_grad]
    if losses and weights:
        sum(losses).backward()
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    return [*outputs, *gradients, *weights_of(case.model).values()]


@every_case
def test_exactly_the_right_inputs_reach_the_output(name):
    case = fresh(name)
    trace = shapetrace.trace(case.model, case.args, case.kwargs)
    assert set(trace.inputs) == case.reaches | case.ignores
    assert reaching(trace) == case.reaches
    assert nx.is_directed_acyclic_graph(trace.graph)


@every_case
def test_recording_changes_no_output_gradient_or_weight(name):
    # TorchScript profiles a graph in its first call and then optimises it, which changes how gradients round.
    # Instances of a class share the graph, so both runs below must come after that call.
    if "script" in name.lower():
        case = fresh(name)
        case.model(*case.args, **case.kwargs)
    case = fresh(name)
    expected = outputs_and_gradients(case, case.model(*case.args, **case.kwargs))
    case = fresh(name)
    with shapetrace.record(case.model):
        result = case.model(*case.args, **case.kwargs)
    actual = outputs_and_gradients(case, result)
    if name in FUSED:
        torch.testing.assert_close(actual, expected)
    else:
        assert contents(actual) == contents(expected)


@every_case
def test_tracing_leaves_the_state_and_repeats_exactly(name, tmp_path):
    case = fresh(name)
    before = state_of(case)
    first = shapetrace.trace(case.model, case.args, case.kwargs)
    after = state_of(case)
    assert {key: after[key] for key in before} == before
    assert after.keys() == before.keys() or "lazy" in name
    second = shapetrace.trace(case.model, case.args, case.kwargs)
    assert storage.encode(second.run) == storage.encode(first.run)

    first.save(tmp_path / "trace.json")
    assert shapetrace.load(tmp_path).run == first.run


@every_case
def test_recorded_outputs_are_the_real_ones(name):
    case = fresh(name)
    trace = shapetrace.trace(case.model, case.args, case.kwargs)
    case = fresh(name)
    outputs = tensors_of(case.model(*case.args, **case.kwargs))
    assert [output.shape for output in trace.outputs] == [tuple(output.shape) for output in outputs]
    for recorded, output in zip(trace.outputs, outputs):
        if recorded.sample is None:
            plain = output.float() if output.dtype is torch.bfloat16 else output
            rounding = 1e-6 if name in FUSED else 0
            np.testing.assert_allclose(recorded.values, plain.numpy(force=True), rtol=0, atol=rounding)


@every_case
def test_a_report_renders(name, tmp_path):
    case = fresh(name)
    shapetrace.trace(case.model, case.args, case.kwargs).write(tmp_path)
    assert "<svg" in (tmp_path / "index.html").read_text(encoding="utf-8")


def test_tied_weights_are_counted_once():
    case = fresh("tied_weights")
    trace = shapetrace.trace(case.model, case.args)
    assert trace.run.parameters == [schema.Parameter(("embed.weight", "head.weight"), (7, 4))]
    assert sum(tensor.kind == "parameter" for tensor in trace.tensors) == 1


def test_a_tensor_without_elements_is_not_taken_to_be_filled_unseen():
    def default(given, otherwise):
        return otherwise if given is None else given

    def model(x, keys=None):
        keys = default(keys, torch.empty(2, 0, 3))
        return torch.cat([x, keys], 1) * keys.shape[-1]

    trace = shapetrace.trace(model, torch.ones(2, 4, 3))
    assert [op.name for op in trace.ops] == ["empty", "cat", "mul"]


SIZES_OF_SELECTIONS = {
    "columns": (lambda x, keep: x[:, keep].size(1), True),
    "rows beside them": (lambda x, keep: x[:, keep].size(0), False),
    "transposed": (lambda x, keep: x[:, keep].T.size(0), True),
    "transposed beside them": (lambda x, keep: x[:, keep].T.size(1), False),
    "unsqueezed": (lambda x, keep: x[:, keep].unsqueeze(0).size(2), True),
    "unsqueezed beside them": (lambda x, keep: x[:, keep].unsqueeze(0).size(1), False),
    "flattened": (lambda x, keep: x[:, keep].flatten().size(0), True),
    "summed away": (lambda x, keep: (x[:, keep] @ x[:, keep].T).size(1), False),
    "sorted": (lambda x, keep: x[:, keep].sort().indices.size(1), True),
    "lent": (lambda x, keep: torch.ones(1).expand_as(x[:, keep]).size(1), True),
}


@pytest.mark.parametrize("rows", [2, 5], ids=["as many as are kept", "more"])
@pytest.mark.parametrize("name", SIZES_OF_SELECTIONS)
def test_only_the_size_that_a_mask_decided_depends_on_it(name, rows):
    size_of, depends = SIZES_OF_SELECTIONS[name]

    def model(x, keep):
        return x * size_of(x, keep)

    trace = shapetrace.trace(model, (torch.ones(rows, 3), torch.tensor([True, False, True])))
    assert ("keep" in reaching(trace)) == depends


def test_parts_of_one_tensor_that_are_broadcast_together_keep_their_own_statistics():
    trace = shapetrace.trace(lambda x: torch.broadcast_tensors(*x.chunk(2)), torch.arange(20_000.0))
    assert [(each.stats.min, each.stats.max) for each in trace.outputs] == [(0, 9_999), (10_000, 19_999)]


def test_each_call_of_a_layer_has_the_options_that_it_ran_with():
    resize = nn.Upsample(size=4)

    def model(x):
        x, resize.size = resize(x), 8
        return resize(x)

    calls = shapetrace.trace(model, torch.ones(1, 1, 2)).run.calls[1:]
    assert [call.settings.partition(",")[0] for call in calls] == ["size=4", "size=8"]


def test_rows_scattered_back_into_a_batch_have_the_batch_s_size():
    def model(x, gates):
        rows = gates.nonzero()[:, 0]
        combined = torch.zeros(4, 3).index_add(0, rows, x[rows])
        return torch.ones_like(combined)

    trace = shapetrace.trace(model, (torch.randn(4, 3), torch.tensor([1, 0, 1, 0])))
    assert trace.run.tensors[trace.run.outputs[0]].sources == ()
