import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLE = Path(__file__).parents[2] / "examples" / "notebook.ipynb"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    notebook = nbformat.read(EXAMPLE, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    folder = str(tmp_path_factory.mktemp("notebook"))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def displayed(outputs, kind):
    return [output["data"][kind] for output in outputs if kind in output.get("data", ())]


def test_printing_gives_the_call_tree_and_nothing_warns(outputs):
    [printed] = [output for output in outputs if output.output_type == "stream"]
    assert re.search(
        r"Block\.forward .*\n└─ Attention\.forward +\(2, 5, 8\) = \(B, T, d_model\)", printed.text
    )


def test_diagrams_hold_nothing_that_could_clash(outputs):
    first, second = displayed(outputs, "image/svg+xml")
    assert "softmax" in first and "输入" in second
    assert not re.search(r" id=|<style|<script", first + second)


def test_two_reports_on_one_page_work_apart(outputs, open_report, tmp_path):
    [report] = displayed(outputs, "text/html")
    (tmp_path / "index.html").write_text(
        f'<meta charset="utf-8"><link rel="icon" href="data:,">{report * 2}', "utf-8"
    )
    first, second = open_report(tmp_path).main_frame.child_frames
    first.click('#tree a[href="#Attention.forward"]')
    assert "Attention.forward" in first.inner_text(".page:not([hidden]) h1")
    assert "self.qkv(x)" in first.inner_text(".page:not([hidden]) .source")
    assert second.is_visible('.page[data-id="overview"]')
