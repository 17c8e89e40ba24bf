"""A branch that was not taken still decides whatever it would have changed."""

import textwrap
from collections import deque

import pytest
import torch
from dataflow_checks import reaching
from source_files import names_defined_by

import shapetrace
from shapetrace.source.mutation import MUTATING_FUNCTIONS, MUTATING_METHODS, READING_METHODS

MODEL = """
import heapq, logging, math
from collections import deque

import numpy as np
import torch

GLOBAL = deque([1.0])


class Box:
    value = 1.0


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.weight = deque([1.0]), torch.nn.Parameter(torch.ones(2))

    def forward(self, x, y):
        q, box, array, table = deque([1.0, 2.0]), Box(), np.ones(2), dict(k=[1.0])
        alias, push = q, q.appendleft

        def inner():
            q.rotate()

        if y.sum() > 100:
{branch}
        return {result}
"""


@pytest.fixture
def paths(tmp_path):
    """The inputs that reach the result, with the branch not taken."""

    def run(branch, result="x * q[0]"):
        text = MODEL.format(branch=textwrap.indent(branch, " " * 12), result=result)
        model = names_defined_by(text, tmp_path / "model.py", __name__="model")["Model"]()
        return reaching(shapetrace.trace(model, (torch.ones(2), torch.ones(2))))

    return run


@pytest.mark.parametrize(
    "call",
    [f"q.{name}(2.0)" for name in sorted(MUTATING_METHODS)]
    + [f"heapq.{name}(q, 2.0)" for name in sorted(MUTATING_FUNCTIONS)],
)
def test_every_mutating_call_gives_a_path(paths, call):
    assert paths(f"result = {call}") == {"x", "y"}


@pytest.mark.parametrize(
    ("branch", "result"),
    [
        ("q.appendleft(2.0)", "x * q[0]"),
        ("del q[0]", "x * q[0]"),
        ("q += [2.0]", "x * q[-1]"),
        ("alias.rotate()", "x * q[0]"),
        ("push(2.0)", "x * q[0]"),
        ("inner()", "x * q[0]"),
        ("refill(q)", "x * q[0]"),
        ("refill(self.q)", "x * self.q[0]"),
        ("deque.appendleft(q, 2.0)", "x * q[0]"),
        ("self.q.appendleft(2.0)", "x * self.q[0]"),
        ("GLOBAL.appendleft(2.0)", "x * GLOBAL[0]"),
        ("table.get('k').insert(0, 2.0)", "x * table['k'][0]"),
        ("box.advance()", "x * box.value"),
        ("last = box.advance()", "x * box.value"),
        ("last = self.q.advance()", "x * self.q[0]"),
        ("self.advance()", "x * self.q[0]"),
        ("setattr(self, 'q', [2.0])", "x * self.q[0]"),
        ("array.fill(2.0)", "x * array[0]"),
        ("torch.nn.init.zeros_(self.weight)", "x * self.weight"),
    ],
)
def test_what_may_change_an_object_gives_a_path(paths, branch, result):
    assert paths(branch, result) == {"x", "y"}


@pytest.mark.parametrize(
    ("branch", "result"),
    [
        ("\n".join(f"seen = q.{name}()" for name in sorted(READING_METHODS)), "x * q[0]"),
        ("print(q, len(q), x.mean())", "x * q[0]"),
        ("logging.warning('%s', q)", "x * q[0]"),
        ("self.log('size', self.q)", "x * self.q[0]"),
        ("seen = x.add(1), x.sort()", "x.exp()"),
        ("seen = self.weight.norm()", "x * self.weight"),
        ("seen = math.sqrt(2), array.mean()", "x * math.sqrt(array[0])"),
        ("torch.save(x, 'x.pt')", "torch.add(x, 1)"),
        ("setattr(self, 'other', 2.0)", "x * self.q[0]"),
        ("table.clear()", "x * q[0]"),
    ],
)
def test_what_changes_nothing_that_is_used_gives_none(paths, branch, result):
    assert paths(branch, result) == {"x"}


@pytest.mark.parametrize(
    ("statement", "result"),
    [
        ("rows.rotate(int(z.sum()))", "rows[0].exp()"),
        ("rows.insert(int(z.sum()), -x)", "rows[0].exp()"),
        ("seen = table.setdefault('n', z.sum().item())", "x * table['n']"),
    ],
)
def test_a_change_that_ran_carries_its_arguments(tmp_path, statement, result):
    body = ["rows, table = deque([x, x + 1, x + 2]), {}", statement, f"return {result}"]
    text = "def forward(self, x, z):\n" + "".join(f"    {line}\n" for line in body)
    names = names_defined_by(text, tmp_path / "function.py", deque=deque)
    model = type("Model", (torch.nn.Module,), {"forward": names["forward"]})()
    assert reaching(shapetrace.trace(model, (torch.ones(2), torch.ones(2)))) == {"x", "z"}
