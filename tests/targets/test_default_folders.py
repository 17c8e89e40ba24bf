"""Without -o, a model's report replaces its own earlier one and never another model's."""

import os
import shutil
from pathlib import Path

import pytest

import shapetrace

NET = """
from torch import nn

class {name}(nn.Module):
    def forward(self, x):
        return x * {factor}
"""
SCRIPT = "import torch\nNet()(torch.ones(2))\n"


def net(factor=2, name="Net"):
    return NET.format(factor=factor, name=name)


@pytest.fixture
def folder_of(command):
    def run(line):
        outcome = command(line + " --input x=2" * (line.startswith("run") and "--toy" not in line))
        assert outcome.status == 0, outcome.err
        return Path(outcome.out.splitlines()[-1]).parent.name

    return run


def test_two_files_of_one_name_keep_their_own_folders_even_while_their_code_is_the_same(project, folder_of):
    root = project({"v1/net.py": net(), "v2/net.py": net()})
    assert [folder_of(f"run {version}/net.py") for version in ("v1", "v2")] == ["net", "net-2"]
    project({"v1/net.py": net(3), "v2/net.py": net(4)})
    for spelling in ("v2/net.py:Net", "./v1/../v2/net.py", f"{root}/v2/net.py", "v2.net:Net"):
        assert folder_of(f"run {spelling}") == "net-2"
    assert folder_of("run v1/net.py") == "net"
    assert "x * 3" in shapetrace.load("reports/net").run.sources[0].text
    shutil.rmtree("reports/net")
    assert folder_of("run v2/net.py") == "net-2"
    assert not any(root.name.encode() in file.read_bytes() for file in Path().glob("reports/*/*.*"))


def test_the_first_run_into_a_numbered_folder_says_why_and_how_to_take_the_other(project, command, folder_of):
    project({"v1/net.py": net(), "v2/net.py": net(3)})
    folder_of("run v1/net.py")
    assert f"add -o {Path('reports/net')}" in command("run v2/net.py --input x=2").err
    assert command("run v2/net.py --input x=2").err == ""
    folder_of("run v2/net.py -o reports/net")
    assert (folder_of("run v2/net.py"), folder_of("run v1/net.py")) == ("net", "net-3")


def test_two_classes_of_one_file(project, folder_of):
    project({"net.py": net() + net(name="Model")})
    assert [folder_of(f"run net.py:{name}") for name in ("Net", "Model", "Net")] == ["net", "net-2", "net"]


def test_names_that_differ_only_in_case_are_kept_apart(project, folder_of):
    project({"DLinear.py": net(name="Model")})
    lines = ["run dlinear --toy", "run DLinear.py"] * 2
    assert list(map(folder_of, lines)) == ["dlinear", "DLinear-2"] * 2


def test_a_project_that_moves_keeps_its_folders(project, folder_of):
    root = project({"a/v1/net.py": net(), "a/v2/net.py": net()})
    os.chdir("a")
    folder_of("run v1/net.py"), folder_of("run v2/net.py")
    os.chdir(shutil.copytree(root / "a", root / "b" / "c"))
    assert folder_of("run v2/net.py") == "net-2"


def test_a_folder_with_no_mark_is_taken_over_only_by_the_same_code(project, folder_of):
    project({"v1/net.py": net(), "v2/net.py": net(3)})
    folder_of("run v1/net.py")
    Path("reports/net/.shapetrace").unlink()
    assert (folder_of("run v2/net.py"), folder_of("run v1/net.py")) == ("net-2", "net")


def test_a_report_that_python_wrote_over_a_marked_one_is_not_replaced(project, folder_of):
    project({"v1/net.py": net(), "v2/net.py": net(3)})
    folder_of("run v1/net.py"), folder_of("run v2/net.py -o other")
    shapetrace.load("other").write("reports/net")
    assert folder_of("run v1/net.py") == "net-2"


def test_rendering_in_place_keeps_the_folder_the_models(project, folder_of):
    project({"net.py": net(), "a.yaml": "axes: {B: Samples}"})
    folder_of("run net.py"), folder_of("render reports/net --annotations a.yaml")
    project({"net.py": net(3)})
    assert folder_of("run net.py") == "net"


def test_watched_scripts(project, folder_of):
    project({"v1/t.py": net() + SCRIPT, "v2/t.py": net() + SCRIPT})
    lines = [f"watch --class Net -- {version}/t.py" for version in ("v1", "v2", "v1")]
    assert list(map(folder_of, lines)) == ["Net", "Net-2", "Net"]


def test_one_watched_script_that_chooses_among_classes_of_one_name(project, folder_of):
    script = "import sys\nsys.path.insert(0, sys.argv[1])\nsys.modules.pop('net', 0)\nfrom net import Net\n"
    project({"v1/net.py": net(), "v2/net.py": net(), "t.py": script + SCRIPT})
    lines = [f"watch --class Net -- t.py {version}" for version in ("v1", "v2", "v1")]
    assert list(map(folder_of, lines)) == ["Net", "Net-2", "Net"]


def test_comparisons(project, folder_of):
    project({f"v{number}/net.py": net(number) for number in (1, 2, 3)})
    a, b, c = (f"reports/{folder_of(f'run v{number}/net.py')}" for number in (1, 2, 3))
    lines = [f"diff {a} {b}", f"diff {a} {c}", f"diff {a}/trace.json {b}"]
    assert list(map(folder_of, lines)) == ["net-vs-net", "net-vs-net-2", "net-vs-net"]


def test_a_comparison_with_no_mark_is_taken_over_by_the_runs_that_it_is_named_after(project, folder_of):
    project({"a.py": net(name="A"), "b.py": net(3, "B")})
    folder_of("run a.py"), folder_of("run b.py"), folder_of("diff reports/a reports/b")
    Path("reports/a-vs-b/.shapetrace").unlink()
    shutil.copytree("reports/a", "elsewhere")
    assert folder_of("diff elsewhere reports/b") == "a-vs-b-2"
    assert folder_of("diff reports/a reports/b") == "a-vs-b"
