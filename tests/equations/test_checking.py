"""An equation is marked only if it gives the recorded values, and is not shown if it gives others."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from methods import METHODS, equations_of, model_of, traced
from msgspec.structs import replace
from torch import nn

import shapetrace
from shapetrace.analysis.equations import occurrences
from shapetrace.ops.evaluation import evaluate, recorded_values
from shapetrace.ops.expressions import Apply, Index, Read, Reduce
from shapetrace.ops.rewriting import free_indices, rewrite, walk
from shapetrace.records.schema import Values


def swap_indices(node, chooser):
    axes = [axis for axis, at in enumerate(node.position) if type(at) is Index] if type(node) is Read else []
    if len(axes) > 1:
        first, second = chooser.sample(axes, 2)
        position, shape = list(node.position), node.tensor.shape
        position[first], position[second] = position[second] % shape[first], position[first] % shape[second]
        return node.tensor[position]
    return None


def shift_index(node, chooser):
    if type(node) is Read and node.position:
        axis, position = chooser.randrange(len(node.position)), list(node.position)
        position[axis] = (position[axis] + 1) % node.tensor.shape[axis]
        return node.tensor[position]
    return None


def wrong_factor(node, chooser):
    if type(node) is Reduce or (type(node) is Read and "float" in node.tensor.dtype):
        return node * chooser.choice([-1, 0.5, 1.1, 1.001])
    return None


def drop_term(node, chooser):
    if type(node) is Apply and node.function in ("add", "subtract", "multiply", "divide"):
        return chooser.choice(node.args)
    if type(node) is Reduce and node.function == "sum":
        return replace(node, where=Apply("logical_and", (node.where, node.over[0] > 0)))
    return None


def corrupted(expr, corruption, chooser):
    """With one part changed, or None if it has none that the corruption applies to."""
    count, seed = len(list(walk(expr))), chooser.random()
    for skipped in chooser.sample(range(count), count):
        seen, changed = [], []

        def change(node, skipped=skipped, seen=seen, changed=changed):
            seen.append(node)
            if len(seen) == skipped + 1 and (other := corruption(node, random.Random(seed))) is not None:
                changed.append(other)
                return other
            return node

        result = rewrite(expr, change)
        if changed:
            return result
    return None


def share_changed(run, definition, right, by):
    """Of all the cells, and not only those that the check picks."""
    free = free_indices(definition.left)
    at = dict(zip(free, np.indices([index.size for index in free], sparse=True)))
    before, after = (evaluate(each, at, recorded_values(run)).values for each in (definition.right, right))
    return np.mean(~np.isclose(after, before, rtol=by, atol=by))


@pytest.mark.parametrize(("dtype", "noticed"), [(torch.float32, 1e-4), (torch.float16, 3e-2)])
@pytest.mark.parametrize("corruption", [swap_indices, shift_index, wrong_factor, drop_term])
def test_a_corrupted_equation_is_not_shown(corruption, dtype, noticed, monkeypatch):
    true_definition, outcomes = occurrences.definition_of, Counter()
    for seed, method in enumerate(METHODS[:8] * 4):
        chooser, run, wrong = random.Random(seed), traced(method, dtype)[2], set()

        def definition_of(*args, chooser=chooser, run=run, wrong=wrong):
            definition = true_definition(*args)
            right = corrupted(definition.right, corruption, chooser)
            if right is None or share_changed(run, definition, right, noticed) < 0.1:
                return definition
            wrong.add(definition.ops[-1].id)
            return replace(definition, right=right)

        monkeypatch.setattr(occurrences, "definition_of", definition_of)
        shown = {equation.ops[-1] for equation in equations_of(run)}
        outcomes.update("missed" if op in shown else "caught" for op in wrong if run.ops[op].name != "chunk")
    assert outcomes["caught"] > 50 and not outcomes["missed"]


def cancelling(self, x):
    far = x + 300
    centred = far - far.mean(-1, keepdim=True)
    spread = (far * far).mean(-1) - far.mean(-1) ** 2
    nothing = (self.fc(x) * 0.1 + x - x).sum(-1) - self.fc(x).sum(-1) / 10
    return F.layer_norm(far, (6,)) + centred.sum(1, keepdim=True), spread, nothing > 0, (x * 3).floor()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("method", [*METHODS, cancelling])
def test_rounding_costs_no_equation(method, dtype):
    def stands_for(dtype):
        return [equation.ops for equation in equations_of(traced(method, dtype)[2])]

    assert stands_for(dtype) == stands_for(torch.float64)


class Stack(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Block(nn.Module):
    def __init__(self, shift, width=3):
        super().__init__()
        self.shifts, self.fc = [shift], nn.Linear(width, width)

    def forward(self, x):
        y = self.fc(x)
        return x + y * y.roll(self.shifts[0], 1)


def block_equations(run):
    return equations_of(run, "Block.forward")


def test_an_equation_claims_only_the_calls_that_it_holds_for():
    run = shapetrace.trace(Stack(Block(1), Block(2), Block(1)), torch.randn(2, 5, 3)).run
    first, second, third = (call.id for call in run.calls if call.name == "Block.forward")
    equations = block_equations(run)
    assert [each.calls for each in equations] == [[first, second, third], [first, third], [second]]
    assert sorted(op for each in equations for op in each.ops) == list(range(len(run.ops)))


def test_a_disagreement_in_a_later_call_is_noticed():
    run = shapetrace.trace(Stack(*(Block(1) for _ in range(9))), torch.randn(2, 5, 3)).run
    weight = next(tensor for tensor in run.tensors if tensor.label == "layers.6.fc.weight")
    assert len(block_equations(run)) == 2
    weight.values = Values(weight.values.array().T.tobytes(), "float32", weight.shape)
    [left] = block_equations(run)
    assert left.checked and "linear" not in {run.ops[op].name for op in left.ops}


def test_without_values_equations_are_shown_unmarked():
    model, x = model_of(METHODS[2]), torch.randn(2, 4, 6)
    checked = equations_of(shapetrace.trace(model, x).run)
    for run in (
        shapetrace.trace(model, x, values=False).run,
        shapetrace.trace(model.to("meta"), x.to("meta")).run,
    ):
        equations = equations_of(run)
        assert [each.statements for each in equations] == [each.statements for each in checked]
        assert not any(each.checked for each in equations)


def test_a_random_draw_leaves_the_equations_around_it_checked():
    def dropping(self, x):
        return self.fc(F.dropout(x.exp(), 0.5)) + torch.randn(6)

    run = traced(dropping)[2]
    marks = {run.ops[op].name: equation.checked for equation in equations_of(run) for op in equation.ops}
    assert marks == {"exp": True, "dropout": False, "linear": True, "randn": False, "add": True}


LARGE = {
    "linear": (lambda: Block(0, 300), (2, 20, 300)),
    "convolution": (lambda: nn.Sequential(nn.Conv2d(40, 50, 3, 2, 1), nn.GroupNorm(5, 50)), (2, 40, 30, 30)),
    "attention": (lambda: nn.TransformerEncoderLayer(96, 4, 200, batch_first=True), (2, 50, 96)),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_tensors_are_checked_on_their_blocks(name, tmp_path):
    build, shape = LARGE[name]
    shapetrace.trace(build().eval(), torch.randn(shape)).save(tmp_path / "trace.json")
    run = shapetrace.load(tmp_path / "trace.json").run
    summing = {op.id for op in run.ops if op.multiply_adds}
    assert summing and summing <= {op for each in equations_of(run) if each.checked for op in each.ops}

    for tensor in run.tensors:
        if tensor.blocks and tensor.kind == "parameter":
            [block] = tensor.blocks
            tensor.blocks = (Values((block.array() * 2).tobytes(), "float32", block.shape),)
    weighted = {op for op in summing if any(run.tensors[id].kind == "parameter" for id in run.ops[op].inputs)}
    assert weighted.isdisjoint(op for each in equations_of(run) for op in each.ops)

    for tensor in run.tensors:
        tensor.blocks = ()  # as in a trace of an earlier release
    assert summing <= {op for each in equations_of(run) if not each.checked for op in each.ops}
