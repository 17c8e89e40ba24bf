import os
import re
import subprocess
import sys
from html import unescape
from itertools import product

import diff_models as m
import pytest
import torch
from diff_models import compared, traced
from folders import contents
from toys import toy

import shapetrace
from shapetrace.cli import main

PAIRS = {
    "dlinear": lambda: (toy("dlinear"), toy("dlinear", individual=True)),
    "distil": lambda: (toy("autoformer-encoder"), toy("autoformer-encoder", distil=True)),
    "train": lambda: (toy("autoformer"), toy("autoformer", train=True)),
    "unrelated": lambda: (toy("dlinear"), toy("autoformer")),
    "crash": lambda: (traced(m.Block), traced(m.Broken)),
}


def saved(folder, **traces):
    for name, trace in traces.items():
        trace.save(folder / f"{name}.json")
    return [str(folder / f"{name}.json") for name in traces]


def test_the_summary_gives_the_numbers():
    text = str(shapetrace.diff(*PAIRS["dlinear"]()))
    for expected in (
        "if self.individual: not taken → taken",
        "2 → 6",
        "24 → 72",
        "28 → 84",
        "Output: the same",
    ):
        assert expected in text


def test_marks_show_in_every_format_without_colour(tmp_path):
    compared(m.Block, m.Scaled).write(tmp_path, ["mermaid"])
    for suffix, badge in (("svg", ">{}<"), ("dot", ">{}  "), ("mmd", '"{} ')):
        before, after = (
            unescape(next(tmp_path.glob(f"diagrams/call-*.{run}.{suffix}")).read_text().replace("#43;", "+"))
            for run in "AB"
        )
        assert badge.format("Δ3–6") in after and badge.format("7–8") in after
        assert badge.format("Δ3–5") in before and badge.format("6–7") in before


def test_a_change_inside_a_folded_stretch_is_drawn(tmp_path):
    def long_function(odd_one):
        lines = [f"    x = x.{odd_one if n == 3 else 'sin'}() + {n}\n" for n in range(40)]
        path = tmp_path / f"{odd_one}.py"
        path.write_text("".join(["def function(x):\n", *lines, "    return x\n"]))
        namespace = {}
        exec(compile(path.read_text(), str(path), "exec"), namespace)
        return m.of(namespace["function"])

    compared(long_function("sin"), long_function("cos")).write(tmp_path / "out")
    assert any(">Δ7–8<" in path.read_text() for path in tmp_path.glob("out/diagrams/*.B.steps-*.svg"))


def test_odd_traces_can_be_compared_with_any_other(tmp_path):
    with shapetrace.record(m.Block()) as never_called:
        pass
    odd = [
        never_called.trace,
        traced(torch.nn.Identity),
        traced(lambda: torch.nn.Linear(4, 2)),
        traced(m.of(eval("lambda x: x.exp().sum().item()"))),
        traced(lambda: m.Block().to("meta"), torch.empty(2, 4, 4, device="meta")),
        traced(m.Broken),
    ]
    for before, after in product(odd, odd):
        changes = shapetrace.diff(before, after)
        assert changes.structure_differs == (before is not after)
        assert changes.summary("zh") and changes.write(tmp_path, ["md"]).report.exists()


def test_check_sets_the_exit_status(tmp_path, capsys):
    same, moved, edited = saved(tmp_path, a=traced(m.Block), b=traced(m.Reordered), c=traced(m.OtherDim))
    out = ["-o", str(tmp_path / "out")]
    assert main(["diff", same, moved, "--check", *out]) == 0
    assert main(["diff", same, edited, *out]) == 0
    assert main(["diff", same, edited, "--check", *out]) == 1
    assert "dim -1 → 1" in capsys.readouterr().out
    assert main(["diff", same, edited, "--check", "--focus", "query", *out]) == 0
    assert main(["diff", same, str(tmp_path / "missing"), *out]) == 2


def test_a_runs_own_report_is_never_overwritten(tmp_path, capsys):
    before, after = PAIRS["dlinear"]()
    before.write(tmp_path / "a")
    own = contents(tmp_path / "a")
    assert main(["diff", str(tmp_path / "a"), *saved(tmp_path, b=after), "-o", str(tmp_path / "a")]) == 0
    assert own.items() < contents(tmp_path / "a").items()
    assert (tmp_path / "a/comparison/index.html").exists() and "own report" in capsys.readouterr().err


def test_it_needs_no_torch_and_gives_the_same_bytes(tmp_path):
    before, after = PAIRS["train"]()
    script = (
        "import sys; from shapetrace.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    for seed in "12":
        arguments = [
            "diff",
            *saved(tmp_path, a=before, b=after),
            "--format",
            "md",
            "-o",
            str(tmp_path / seed),
        ]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, *arguments], check=True, env=environment)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_the_readers_words_survive_in_the_note(tmp_path):
    changes = shapetrace.diff(*PAIRS["dlinear"]())
    changes.write(tmp_path, ["md"])
    note = tmp_path / "notes/comparison.md"
    images = re.findall(r"!\[.*\]\((.*)\)", note.read_text())
    assert len(images) == 4 and all((note.parent / image).exists() for image in images)
    note.write_text(note.read_text() + "\nOne W per channel.\n")
    assert not changes.write(tmp_path, ["md"], "zh").warnings
    assert "One W per channel." in note.read_text() and "配置差异" in note.read_text()


def test_names_stay_text(tmp_path, open_report):
    before, after = traced(m.Block), traced(m.Scaled)
    after.run.name = name = "</title><img src=x> {{ 7 * 7 }} | `a`"
    after.run.settings[name] = name
    changes = shapetrace.diff(before, after)
    changes.write(tmp_path, ["md"])
    page = open_report(tmp_path)
    assert name in page.inner_text("h1") and name in page.inner_text("#settings")
    assert "<img" not in (tmp_path / "notes/comparison.md").read_text()
    assert "<img" not in changes._repr_html_() and changes._repr_html_().startswith("<iframe")


SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll(".diagram text")].map(
    (text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"""


@pytest.mark.parametrize(("pair", "lang"), [*((pair, "en") for pair in PAIRS), ("dlinear", "zh")])
def test_pages_are_readable_at_any_width(pair, lang, tmp_path, open_report):
    shapetrace.diff(*PAIRS[pair]()).write(tmp_path, lang=lang)
    for width in (390, 1280):
        page = open_report(tmp_path, width=width)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(SMALLEST_TEXT) >= 11
    if pair == "unrelated":
        assert "Little aligned" in page.inner_text("#summary") and not page.query_selector("#steps")
    else:
        left, right = (
            figure.bounding_box() for figure in page.query_selector_all("[id^=call-] .pair > div")[:2]
        )
        assert left["y"] == right["y"] and left["x"] < right["x"]
