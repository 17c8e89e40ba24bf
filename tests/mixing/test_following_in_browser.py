"""The report's script follows a cell across calls to the same inputs as `Trace.reads`."""

import json

import numpy as np
import pytest
import torch
from random_programs import SHAPE, STEPS, Program
from toys import toy

import shapetrace
from shapetrace.analysis.cells.following import Following
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.mixing.ways import ways_through
from shapetrace.report.scripts import script

FOLLOW = """(text) => JSON.stringify(JSON.parse(text).map(([data, start, cell]) =>
    sourcesAcross(data, [0], start, cell)
        .map(({ boxes, inexact }) => [boxes.get(0) ?? [], inexact.size > 0])))"""


@pytest.fixture(scope="module")
def dlinear(tmp_path_factory):
    return toy("dlinear").write(tmp_path_factory.mktemp("dlinear")).report


def test_the_script_follows_a_cell_as_python_does(open_report, tmp_path):
    asked, expected = [], []
    for seed in range(3 * len(STEPS)):
        torch.manual_seed(seed)
        trace = shapetrace.trace(Program(seed), torch.randn(SHAPE))
        following = Following(SharedFormulas(trace.run))
        data = {"ways": ways_through(trace._structure, following)} | following.data()
        for cell in [(0, 0, 0), (1, 2, 1), (2, 3, 2)]:
            asked.append([data, trace.run.outputs[0], cell])
            expected.append((seed, trace.reads(cell)))
    (tmp_path / "index.html").write_text(f"<script>{script('values/follow.js')}</script>", "utf-8")
    answers = json.loads(open_report(tmp_path).evaluate(FOLLOW, json.dumps(asked)))
    for answer, (seed, reads) in zip(answers, expected, strict=True):
        lit = np.zeros(SHAPE, bool)
        for box in answer[0][0] + answer[1][0]:
            lit[np.ix_(*box)] = True
        is_bound = answer[0][1] or answer[1][1]
        assert (lit >= reads["x"][0]).all() and (is_bound or (lit == reads["x"][0]).all()), seed


def lit_in(root):
    return root.locator(".cell.source").evaluate_all("(cells) => cells.map((cell) => cell.place)")


def test_a_forecast_cell_lights_its_own_channel_and_nothing_else(open_report, dlinear):
    page = open_report(dlinear)
    panel = page.locator(".overview .values-panel")
    panel.locator(".values-after .cell").nth(5).click()
    for _ in range(2):
        assert lit_in(panel) == [[step, 2] for step in range(6)]
        assert panel.locator(".values-readout").inner_text().endswith("← x_enc[0, :, 2]")
        assert panel.locator(".values-readout").inner_text().startswith("output[0, 1, 2]")
        page.reload()


def test_hops_lead_from_the_output_back_step_by_step(open_report, dlinear):
    page = open_report(dlinear, "overview/follow?cell=1,2")
    page.locator(".overview .values-hops button").click()
    step = page.locator(".step.selected")
    assert "permute" in step.locator("header").inner_text()
    assert step.locator(".values-reached").inner_text().endswith("[0, 1, 2] ← x_enc[0, :, 2]")
    value, before = step.locator(".values-target").inner_text(), page.evaluate("location.hash")
    step.locator(".values-sides .cell.source").click()
    assert "seasonal_output + trend_output" in step.locator("header").inner_text()
    assert step.locator(".values-target").inner_text() == value
    page.go_back()
    assert page.evaluate("location.hash") == before
