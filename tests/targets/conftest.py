import sys
import textwrap
from typing import NamedTuple

import pytest

import shapetrace
from shapetrace import cli


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into an empty working directory, and afterwards forgets what was imported from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return tmp_path

    before = set(sys.modules)
    yield write
    added = {name: getattr(sys.modules[name], "__dict__", {}) for name in set(sys.modules) - before}
    local = [name for name, space in added.items() if str(tmp_path) in str(space.get("__spec__"))]
    for name in local:
        del sys.modules[name]


@pytest.fixture
def command(project, capsys):
    """Runs a command line in this process."""

    def run(line):
        status = cli.main(line.split() if isinstance(line, str) else line)
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def traced(command):
    """Runs a command that must succeed, and loads the trace beside the report that it names."""

    def run(line):
        outcome = command(line)
        assert outcome.status == 0, outcome.err
        report = next(line for line in outcome.out.splitlines() if line.endswith("index.html"))
        return shapetrace.load(report.removesuffix("index.html"))

    return run


@pytest.fixture
def refused(command):
    """Runs a command that must be refused in one line, and returns that line."""

    def run(line):
        outcome = command(line)
        assert outcome.status == 2
        assert len(outcome.err.splitlines()) == 1, outcome.err
        return outcome.err

    return run
