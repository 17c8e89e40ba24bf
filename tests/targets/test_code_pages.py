"""Output to a file or pipe is UTF-8 under any code page."""

import io
import sys
from xml.etree import ElementTree

import pytest

from shapetrace import cli


class Stream(io.TextIOWrapper):
    def __init__(self, encoding, is_terminal=False):
        super().__init__(io.BytesIO(), encoding)
        self.is_terminal = is_terminal

    def isatty(self):
        return self.is_terminal


def printed(line, encoding, name="stdout", is_terminal=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, name, stream := Stream(encoding, is_terminal))
        cli.main(line.split())
    stream.flush()
    return stream.buffer.getvalue()


@pytest.mark.parametrize("encoding", ["gbk", "cp1252", "ascii"])
def test_every_command_prints_the_same_bytes(project, encoding):
    lines = ["run dlinear --toy --lang zh -o 报告", "render 报告", "diff 报告 报告 --lang zh", "list"]
    lines += [f"show 报告 --lang zh --as {form}" for form in ("table", "dot", "mermaid", "svg")]
    for line in lines:
        assert printed(line, encoding) == printed(line, "utf-8") != b""
    assert "调用" in "".join(ElementTree.fromstring(printed(lines[-1], encoding)).itertext())
    assert "不存在".encode() in printed("render 不存在", encoding, "stderr")


def test_a_terminal_gets_its_own_encoding(project):
    shown = printed("run dlinear --toy -o 报告", "gbk", is_terminal=True)
    assert "报告" in shown.decode("gbk")


def test_a_watched_script_prints_as_it_would_alone(project):
    project({"t.py": "import torch\nprint('训练')\ntorch.nn.Linear(2, 2)(torch.ones(2))"})
    assert printed("watch --class Linear -- t.py", "gbk").startswith("训练".encode("gbk"))
