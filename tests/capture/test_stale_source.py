"""Source is shown only if it is the code that ran."""

import ast
import importlib
import linecache
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shapetrace
from shapetrace.capture.calls.code import CodeInfo
from shapetrace.source.matching import code_within

X = torch.ones(2, 3)
NET = """\
import torch
from torch import Tensor, nn

double = lambda y: y + y


class Net(nn.Module):
    def __init__(self, width=3):
        super().__init__()
        self.__gain = 2

    def forward(self, x, shift=1):
        y = Tensor.relu(x) * self.__gain
        if y.ndim and shift:
            y = y * 2
        y = y.sin()
        return self.finish(double(y)) + shift

    def finish(self, y, power=2):
        return torch.stack([row**power for row in y])
"""


@pytest.fixture
def net(tmp_path, monkeypatch):
    file = tmp_path / "edited_net.py"
    file.write_text(NET)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = importlib.import_module("edited_net")

    def edit(old, new):
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    module.edit = edit
    yield module
    del sys.modules["edited_net"]


def stale(trace):
    assert all((source.text is None) == source.stale for source in trace.run.sources)
    return [notice.details["functions"] for notice in trace.run.notices if notice.kind == "stale_source"]


def expressions(trace):
    return [op.expression for op in trace.ops]


@pytest.mark.parametrize(
    ("old", "new", "function"),
    [
        ("y * 2", "y - 7", "Net.forward"),
        ("y * 2", "y * 3", "Net.forward"),
        ("y * 2", "x * 2", "Net.forward"),
        ("y.sin()", "y.cos()", "Net.forward"),
        ("y.sin()", "y", "Net.forward"),
        ("y = y.sin()", "# y = y.sin()", "Net.forward"),
        ("ndim and shift", "ndim or  shift", "Net.forward"),
        ("        y = y.sin()", "            y = y.sin()", "Net.forward"),
        ("shift=1", "shift=5", "Net.forward"),
        ("def forward", "def onwards", "Net.forward"),
        ("y = y.sin()", "y = y.sin(", "Net.forward"),
        ("row**power", "row//power", "Net.finish"),
        ("power=2", "power=3", "Net.finish"),
        ("__gain = 2", "__gain = 3", "Net.__init__"),
        ("width=3", "width=4", "Net.__init__"),
        ("y + y", "y * y", "<lambda>"),
    ],
)
def test_an_edited_function_has_no_source(old, new, function, net, tmp_path):
    model = net.Net()
    net.edit(old, new)
    trace = shapetrace.trace(model, X)
    assert function in stale(trace)[0] and (stale(trace) == [function] or new.endswith("("))
    assert torch.equal(torch.tensor(trace.outputs[0].values), model(X))
    report = trace.write(tmp_path / "out").report.read_text("utf-8")
    assert "no longer holds the code that ran" in report
    assert "The file has changed" in report or function in ("Net.__init__", "<lambda>")  # these have no page


def test_stale_source_is_not_read_for_axis_names_either(net):
    net.edit("y * 2", "y - 7")
    assert CodeInfo(net.Net.forward.__code__, "edited_net").function is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import torch\n", "import torch\nimport math\n\n"),
        ("import torch\n", ""),
        ("double =", "class Other:\n    def forward(self, x, shift=1):\n        return x\ndouble ="),
        ("y = y.sin()", "y = y.sin()  # a new comment"),
    ],
)
def test_an_edit_elsewhere_keeps_the_source(old, new, net):
    net.edit(old, new)
    trace = shapetrace.trace(net.Net(), X)
    assert not stale(trace) and {"y * 2", "y.sin()"} <= set(expressions(trace))
    assert [op.line for op in trace.ops if op.name == "sin"] == [16]


def test_an_edit_after_a_trace_and_then_a_reload(net):
    old_model, edit = net.Net(), net.edit
    first = shapetrace.trace(old_model, X)
    edit("y * 2", "y - 7")
    assert shapetrace.trace(old_model, X).run == first.run
    reloaded = shapetrace.trace(importlib.reload(net).Net(), X)
    assert not stale(reloaded) and "y - 7" in expressions(reloaded)


def test_a_model_from_before_a_reload(net):
    old_model = net.Net()
    old_class = net.Net
    net.edit("power=2", "power=3")
    importlib.reload(net)
    assert net.Net is not old_class and stale(shapetrace.trace(old_model, X)) == ["Net.finish"]


def test_a_cell_that_was_run_again_under_the_same_name(monkeypatch):
    def run_cell(text):
        file = "/nowhere/ipykernel_7/1.py"
        monkeypatch.setitem(linecache.cache, file, (len(text), None, text.splitlines(keepends=True), file))
        namespace = {"__name__": "__main__", "torch": torch}
        exec(compile(text, file, "exec"), namespace)
        return namespace["model"]

    old = run_cell("def model(y):\n    return torch.sin(y * 2)\n")
    new = run_cell("def model(y):\n    return torch.sin(y - 7)\n")
    assert stale(shapetrace.trace(old, X)) == ["model"]
    assert expressions(shapetrace.trace(new, X)) == ["y - 7", "torch.sin(y - 7)"]


@pytest.mark.parametrize(("old", "new"), [("", ""), ("y * 2", "y - 7"), ("y = y.sin()", "pass")])
def test_checks_that_an_import_hook_has_added(old, new, net):
    tree = ast.parse(NET)
    forward = tree.body[-1].body[1]
    check = ast.parse("isinstance(x, Tensor)").body[0]
    for node in ast.walk(check):  # at the start of the function and with no length, as typeguard does
        node.lineno = node.end_lineno = forward.lineno
        node.col_offset = node.end_col_offset = forward.col_offset
    forward.body.insert(0, check)
    exec(compile(tree, net.__file__, "exec"), vars(net))
    net.edit(old, new)
    assert stale(shapetrace.trace(net.Net(), X)) == (["Net.forward"] if old else [])


def test_asserts_that_pytest_has_rewritten():
    def model(x):
        assert x.shape == (2, 3) and len(x) > 1, f"not {x.shape}"
        y = F.relu(x)
        assert y.ndim
        return y

    assert "@py_assert1" in model.__code__.co_varnames
    assert expressions(shapetrace.trace(model, X)) == ["F.relu(x)"]


@pytest.mark.parametrize(
    "module", [nn.modules.transformer, nn.modules.module, shapetrace.source.masking, pytest.approx]
)
def test_no_unedited_function_counts_as_stale(module):
    module = sys.modules[getattr(module, "__module__", module.__name__)]
    compiled = module.__loader__.get_code(module.__name__)
    infos = [
        CodeInfo(code, module.__name__) for code in code_within(compiled) if code.co_name != "__annotate__"
    ]
    assert len(infos) > 10 and [info.name for info in infos if info.source.stale] == []
