"""A script writes the same under `watch --keep-going` as alone, however it inspects itself."""

import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

MODEL = """
import functools, inspect, sys, torch
from torch import nn
from torch.nn import functional as F

class Base(nn.Module):
    def __init__(self, width=3, *, depth=1):
        super().__init__()
        self.linear = nn.Linear(3, width)

    def forward(self, x, scale: float = 2.0):
        return F.relu(self.linear(x)) * scale

class Net(Base):
    def __init__(self, wide=4):
        super().__init__(2 * wide)

def note(*things):
    with open("log.txt", "a") as log:
        print(*things, file=log)

torch.manual_seed(0)
x = torch.ones(2, 3)
"""
SCRIPTS = {
    "parameters": """
        note(inspect.getfullargspec(Base.__init__), inspect.getfullargspec(Net().forward))
        note(Net.__init__.__code__.co_varnames, Net.__init__.__defaults__)
    """,
    "script": "note(torch.jit.script(Net())(x))",
    "trace": "note(torch.jit.trace(Net(), x, check_trace=False)(x))",
    "fx": "note(torch.fx.symbolic_trace(Net()).code)",
    "compile": "note(torch.compile(Net(), backend='eager')(x))",
    "patched method": """
        plain = Net.forward
        Net.forward = functools.wraps(plain)(lambda self, x: plain(self, x) + 1)
    """,
    "own log": "sys.stdout = sys.stderr = open('log.txt', 'a', buffering=1)",
}


@pytest.mark.filterwarnings("ignore:.*torch.(jit|compile)")
@pytest.mark.parametrize("kind", SCRIPTS)
def test_the_script_notes_the_same(kind, project, traced, monkeypatch):
    project({"train.py": f"{MODEL}{textwrap.dedent(SCRIPTS[kind])}\nnote(Net()(x), Net()(x))"})
    with monkeypatch.context() as patch:
        for name in ("stdout", "stderr"):
            patch.setattr(sys, name, getattr(sys, name))
        runpy.run_path("train.py", run_name="__main__")
    Path("log.txt").rename("alone.txt")
    with monkeypatch.context() as patch:
        for name in ("stdout", "stderr"):
            patch.setattr(sys, name, getattr(sys, name))
        trace = traced("watch --class Base --keep-going --input x=B,3 -- train.py")
    assert Path("log.txt").read_text() == Path("alone.txt").read_text()
    assert trace.outputs[0].axes == ("B", "2*wide")
    assert trace.outputs[0].values.shape == (2, 8)


def test_exit_handlers_find_the_process_as_the_script_left_it(project):
    ending = """
        import atexit, os, pickle
        os.chdir(sys.argv[1])
        model = Net()
        atexit.register(lambda: note(sys.argv[0], sys.path[0], len(pickle.dumps(model))))
        note(model(x), __file__, sorted(name for name in globals() if name.startswith("__")))
    """
    project({"train.py": MODEL + textwrap.dedent(ending), "alone/log.txt": "", "watched/log.txt": ""})
    watch = ["-m", "shapetrace", "watch", "--class", "Net", "--keep-going", "--"]
    for command in (["train.py", "alone"], [*watch, "train.py", "watched"]):
        subprocess.run([sys.executable, *command], check=True, capture_output=True)
    assert Path("watched/log.txt").read_text() == Path("alone/log.txt").read_text()
    assert Path("reports/Net/index.html").exists()
