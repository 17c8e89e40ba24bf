"""Dates and column names follow the dataflow, and stay text in a report."""

import re

import pytest
import torch
import torch.nn.functional as F
from series_files import from_text, rows, wide

import shapetrace
from shapetrace.records.schema import Series, SeriesInput
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.targets import prepare

NAMES, DATES = ["a", "b", "c", "d"], ["t0", "t1", "t2", "t3"]
WEIGHT = torch.eye(4)


def labels_of(function, samples=2, sample=0):
    """Steps and channels are equally many, so that no size tells them apart."""
    run = shapetrace.trace(function, torch.randn(samples, 4, 4)).run
    given = SeriesInput(run.inputs["x"][0], "past", "btc")
    run.series = Series(4, [given], channels=tuple(NAMES), dates=(*DATES, "t4"))
    labels, output = AnalysedRun(run).labels, run.tensors[run.outputs[0]]
    return [labels.along(output.id, axis, sample) for axis in range(len(output.shape))]


def smoothed(x, left, right):
    return F.avg_pool1d(F.pad(x.mT, (left, right), mode="replicate"), 3, 1)


def assigned(x):
    y = torch.zeros(2, 4, 3)
    y[:, :, 1:] = x[:, :, 2:]
    return y


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.transpose(1, 2).relu(), [None, NAMES, DATES]),
        (lambda x: x[:, -2:, ::2], [None, ["t2", "t3"], ["a", "c"]]),
        (lambda x: x.flip(1), [None, DATES[::-1], NAMES]),
        (lambda x: x - x.mean(1, keepdim=True) - x[:, -1:], [None, DATES, NAMES]),
        (lambda x: x @ WEIGHT, [None, DATES, None]),
        (lambda x: WEIGHT @ x, [None, None, NAMES]),
        (lambda x: x.sort(1).values, [None, None, NAMES]),
        (lambda x: torch.fft.fft(x, dim=1), [None, None, NAMES]),
        (lambda x: x.reshape(2, 2, 2, 4), [None, None, None, NAMES]),
        (lambda x: x[:, 1:] - x[:, :-1], [None, None, NAMES]),
        (lambda x: x + x.roll(1, 1) + x.roll(2, 1), [None, None, NAMES]),
        (lambda x: x.mean(0), [None, NAMES]),
        (lambda x: (x.mT @ x).softmax(-1), [None, NAMES, NAMES]),
        (lambda x: F.pad(x, (1, 0, 0, 1)), [None, [*DATES, ""], ["", *NAMES]]),
        (lambda x: torch.cat([x[..., 3:], x[..., :1]], 2), [None, DATES, ["d", "a"]]),
        (lambda x: x.mT.reshape(8, 1, 4), [NAMES * 2, None, DATES]),
        (lambda x: x.mT.reshape(8, 4).view(2, 4, 4), [None, NAMES, DATES]),
        (lambda x: F.conv1d(x, WEIGHT[..., None]), [None, None, NAMES]),
        (lambda x: smoothed(x, 1, 1), [None, NAMES, DATES]),
        (lambda x: smoothed(x, 2, 0), [None, NAMES, None]),
        (assigned, [None, DATES, ["", "c", "d"]]),
    ],
)
def test_labels_follow_the_cells(function, expected):
    assert labels_of(function) == expected


def test_each_sample_has_its_own_dates():
    assert labels_of(lambda x: x * 2, sample=1)[1] == ["t1", "t2", "t3", "t4"]
    assert labels_of(lambda x: x[1:] * 2)[1] == ["t1", "t2", "t3", "t4"]
    assert labels_of(lambda x: x[0] * 2, samples=1)[0] == DATES


def test_a_grid_shows_names_as_text_and_the_dates_of_its_sample(open_report, tmp_path):
    name = "</script><b>x</b>"
    from_text(tmp_path, wide(header=f"date,{name},温度,OT")).trace().write(tmp_path / "report")
    page = open_report(tmp_path / "report", "series_decomp.forward/step-2")
    grid = page.locator(".step.selected .values-after .values-grid").first
    assert grid.locator("thead .values-position").all_text_contents() == [name, "温度", "OT"]
    assert grid.locator("tbody .values-position").first.inner_text() == "2016-07-01 00:00"
    grid.locator("select").select_option("1")
    assert grid.locator("tbody .values-position").first.inner_text() == "2016-07-01 12:00"


def test_a_rows_date_and_index_stay_clear_of_its_numbers_in_a_wide_grid(open_report, tmp_path):
    table = [(day, *numbers * 7) for day, *numbers in rows()]
    header = ",".join(["date", *"abcdefghijklmnopqrstu"])
    from_text(tmp_path, wide(table, header), {"seq_len": 12}).trace().write(tmp_path / "report")
    page = open_report(tmp_path / "report", "series_decomp.forward/step-2")
    grid = page.locator(".step.selected .values-grid")
    grid.locator("tbody .values-position").first.wait_for()
    overflows = "cells => cells.some(cell => cell.scrollWidth > cell.clientWidth)"
    assert not grid.locator("tbody th").evaluate_all(overflows)


def test_a_series_and_its_time_marks_do_not_share_a_small_plot(open_report, tmp_path):
    prepare("autoformer", toy=True).trace().write(tmp_path / "report")
    page = open_report(tmp_path / "report", "overview")
    page.locator(".output-values").scroll_into_view_if_needed()
    page.locator(".values-plot").first.wait_for()
    keys = page.locator(".values-plot figcaption").all_text_contents()
    assert any("x_mark_enc" in each for each in keys)
    assert not any("x_enc" in each and "x_mark_enc" in each for each in keys)


def test_the_notes_show_names_and_dates(tmp_path):
    from_text(tmp_path, wide(header="date,```,b,OT")).trace().write(tmp_path / "report", formats=["md"])
    notes = "".join(file.read_text("utf-8") for file in (tmp_path / "report").rglob("*.md"))
    assert re.search(r"````text\n(?:[^`]*\n)* +``` +b +OT\b.*\n *0 +2016-07-01 00:00 ", notes)
