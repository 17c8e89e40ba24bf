"""The browser works out any cell, and writes it as Python writes its own example."""

import json
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from op_cases import CASES
from op_spellings import spellings
from panel_page import write_panel_page
from value_cases import COMPUTED, STRUCTURED, random_operands, record, work_out

from shapetrace.analysis.cells import notation
from shapetrace.report.views.values import ValueBook

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

WORK_OUT = """(text) => JSON.parse(text).map(([values, cells]) => {
    DATA.values = values;
    const { recipe, worked } = values.panels[0];
    return cells.map((cell) => workedOut(recipe, tensorWithId(worked[0]), cell, "y", () => "x"));
})"""


@pytest.fixture
def page(open_report, tmp_path):
    return open_report(write_panel_page(tmp_path))


def worked_in_browser(page, recorded, most=6):
    """By name, for each op that has a worked element, the script's lines for some of its cells."""
    asked = {}
    for name, (run, op) in recorded.items():
        book = ValueBook(run)
        if op.outputs and book.worked(op):
            book.panel([], [("y", op.outputs[0])], op)
            cells = list(np.ndindex(run.tensors[op.outputs[0]].values.shape))
            asked[name] = book.data(), cells[:: len(cells) // most + 1]
    answers = page.evaluate(WORK_OUT, json.dumps(list(asked.values()), allow_nan=False))
    return {name: dict(zip(cells, lines)) for (name, (_, cells)), lines in zip(asked.items(), answers)}


def test_cells_are_written_as_python_writes_them(page):
    cases = COMPUTED | {name: STRUCTURED[name] for name in ("attention", "irfft")}
    cases["topk"] = (lambda x: x.topk(2).values, (3, 7))
    recorded = {
        name: record(case[0], *random_operands(case[1:], torch.float32)) for name, case in cases.items()
    }
    compared = 0
    for name, cells in worked_in_browser(page, recorded).items():
        for cell, lines in cells.items():
            assert lines, (name, cell)
            if (worked := work_out(*recorded[name], cell)) is None:
                continue
            expected = [*worked.parts, f"{notation.subscripted('y', cell)} = {worked.text}"]
            for line, own in zip(lines, expected, strict=True):
                own = re.sub(r"( = [^ ]+)\1$", r"\1", own)  # the script does not write `= 2 = 2`
                # Python leaves more of a sum's terms out.
                assert re.fullmatch(".*".join(map(re.escape, own.split("…"))), line), (name, cell)
            compared += 1
    assert compared > 100


@pytest.mark.filterwarnings("ignore")
def test_most_entries_are_worked_out_with_no_code_of_their_own(page):
    bound = {name: spellings(case)[0][0][1] for name, case in CASES.items()}
    found = worked_in_browser(page, {name: (each.run, each.op) for name, each in bound.items()}, 3)
    complete = [name for name, cells in found.items() if all(cells.values())]
    assert len(complete) > 0.8 * len(found) > 400


def test_a_cell_that_dropout_dropped_is_not_worked_out_as_if_kept(page):
    torch.manual_seed(0)
    run, op = record(lambda x: F.dropout(x, 0.5, True), torch.ones(8))
    cells = worked_in_browser(page, {"dropout": (run, op)}, 9)["dropout"]
    kept = run.tensors[op.outputs[0]].values.array() != 0
    assert [bool(lines) for lines in cells.values()] == kept.tolist() != [True] * 8


def test_the_script_binds_text_as_the_notation_does(page):
    binding = page.evaluate("BINDING")
    assert binding == {name: getattr(notation, name) for name in binding}
