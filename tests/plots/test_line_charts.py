"""Line charts, read back from their SVG."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

from shapetrace.report.plots.lines import Curve, Panel, line_chart
from shapetrace.report.plots.svg import round_numbers, tick_text

SVG = "{http://www.w3.org/2000/svg}"


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def curves_in(svg):
    """For each line, its values by position, as a reader would take them from the ticks."""
    found, ticks, rule = [], [], None
    for element in ElementTree.fromstring(svg):
        if element.tag == f"{SVG}line":
            rule = float(element.get("y1"))
        elif rule is not None:
            ticks.append((rule, float(element.text.replace("−", "-"))))
            rule = None
        elif element.get("viewBox"):
            slope, offset = np.polyfit(*zip(*ticks), 1)
            scale = float(element.get("height")) / float(element.get("viewBox").split()[3])
            for path in (path.get("d") for path in element if "l" in path.get("d")):
                points = {}
                for run in path.split("M")[1:]:
                    moves = np.array(re.findall(r"-?\d+", run), int).reshape(-1, 2).cumsum(0)
                    points |= {x: slope * (float(element.get("y")) + y * scale) + offset for x, y in moves}
                found.append(points)
            ticks = []
    return found


def test_a_curve_can_be_read_off_its_axes():
    values = 100 + 3 * np.sin(np.arange(336) / 9)
    [points] = curves_in(line_chart([Panel([Curve("x", values, start=4)])], "t"))
    assert list(points) == list(range(4, 340))
    assert np.allclose(list(points.values()), values, atol=0.05)


def test_values_that_are_not_finite_leave_a_marked_gap():
    svg = line_chart([Panel([Curve("x", [1, 2, np.nan, 4, np.inf, None, 3])])], "t")
    assert list(curves_in(svg)[0]) == [0, 1, 3, 6]
    assert texts(svg).count("×") == 2


@pytest.mark.parametrize("value", [0.0, 5.0, -1e-20, 3e38, 1.7e308, np.nan])
def test_a_constant_series_has_distinct_ticks(value):
    svg = line_chart([Panel([Curve("x", [value] * 30)])], "t")
    ticks = re.findall(r'x="13%"[^>]*>([^<]*)', svg)
    assert len(set(ticks)) == len(ticks) >= 2


def test_a_log_scale_has_powers_of_ten_and_marks_zero():
    panel = Panel([Curve("norm", [1e-9, 0.0, 30.0])], "gradient", is_log=True)
    svg = line_chart([panel], "block", ["a", "<b>&", "c\0"])
    assert {"1e−8", "100", "▽", "▽ 0", "<b>&"} <= set(texts(svg))


def test_ticks_are_round():
    assert round_numbers(0, 335, 7, 1) == [0, 50, 100, 150, 200, 250, 300]
    assert [tick_text(value) for value in (0.30000000004, -2e-5, 1.5e7)] == ["0.3", "−2e−5", "1.5e7"]
