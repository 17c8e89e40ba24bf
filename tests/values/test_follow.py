"""The browser's following, against `cells_read`, and that against values that encode their position."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from op_cases import CASES
from op_spellings import spellings
from panel_page import write_panel_page
from value_cases import COMPUTED, MOVES, SELECTING, STRUCTURED, random_operands, record

from shapetrace.analysis.cells import following
from shapetrace.analysis.cells.following import Following
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.ops import BoundOp
from shapetrace.ops.evaluation import recorded_values
from shapetrace.ops.reads import cells_read

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

FOLLOW = """(text) => JSON.stringify(JSON.parse(text).map(([data, ends, start, cells]) => cells.map((cell) =>
    sourcesOf(data, ends, start, cell).map(({ boxes, inexact }) =>
        [Object.fromEntries(boxes), inexact.size === 0]))))"""


@pytest.fixture
def followed(open_report, tmp_path):
    """For each (run, op, output, cells), and each of the cells, the script's sources and choosers."""
    page = open_report(write_panel_page(tmp_path))

    def followed(jobs):
        asked = []
        for run, op, output, cells in jobs:
            routes = Following(SharedFormulas(run))
            routes.add(op, output)
            asked.append([routes.data(), op.inputs, op.outputs[output], cells])
        return json.loads(page.evaluate(FOLLOW, json.dumps(asked, allow_nan=False)))

    followed.page = page
    return followed


def masks(run, *found):
    """Per tensor id, the cells in any of the script's boxes."""
    result = {}
    for boxes, _ in found:
        for id, own in boxes.items():
            mask = result.setdefault(int(id), np.zeros(run.tensors[int(id)].shape, bool))
            for box in own:
                mask[np.ix_(*box)] = True
    return {id: mask.tolist() for id, mask in result.items() if mask.any()}


def by_id(cells):
    result = {}
    for operand, mask in cells.items():
        result[operand.id] = mask | result.get(operand.id, False)
    return {id: mask.tolist() for id, mask in result.items() if mask.any()}


def assert_as_python_reads(followed, jobs):
    for (name, (run, op, output, cells)), answers in zip(jobs.items(), followed(jobs.values()), strict=True):
        bound = BoundOp(run, op)
        for cell, (sources, choosers) in zip(cells, answers, strict=True):
            expected = cells_read(bound, cell, recorded_values(run), output)
            assert masks(run, sources) == by_id(expected.sources), (name, cell)
            assert masks(run, sources, choosers) == by_id(expected.cells), (name, cell)
            if by_id(expected.cells):
                assert (sources[1] and choosers[1]) == expected.is_exact, (name, cell)


def job(run, op, output, limit):
    cells = list(np.ndindex(run.tensors[op.outputs[output]].values.shape))
    return run, op, output, cells[:: len(cells) // limit + 1]


def test_the_browser_follows_each_cell_as_python_does(followed):
    jobs = {}
    for name, (function, *shapes) in (MOVES | COMPUTED | SELECTING | STRUCTURED).items():
        run, op = record(function, *random_operands(shapes))
        jobs[name] = job(run, op, op.outputs.index(run.outputs[0]), 50)
    assert_as_python_reads(followed, jobs)


@pytest.mark.filterwarnings("ignore")
def test_every_entry_is_followed_with_no_code_of_its_own(followed):
    jobs = {}
    for name, case in CASES.items():
        _, bound = spellings(case)[0][0]
        for output, id in enumerate(bound.op.outputs):
            if bound.run.tensors[id].values and id not in bound.op.inputs:
                jobs[name, output] = job(bound.run, bound.op, output, 4)
    assert len(jobs) > 900
    assert_as_python_reads(followed, jobs)


def test_the_script_knows_the_functions_that_python_leaves_to_it(followed):
    assert set(followed.page.evaluate("Object.keys(INDEX_FUNCTIONS)")) == following.FUNCTIONS


def positions(shapes):
    """No two cells alike, and none zero."""
    return [
        (1e7 * place + torch.arange(1, int(np.prod(shape)) + 1, dtype=torch.float64)).reshape(shape)
        for place, shape in enumerate(shapes)
    ]


BEYOND_THE_CORNER = [
    lambda x: x.permute(2, 0, 1),
    lambda x: x.reshape(50, -1),
    lambda x: x[:, 5::2, -30:],
    lambda x: x.roll(3, 1),
    lambda x: F.pad(x, (4, 4), mode="reflect"),
    lambda x: x[:, torch.arange(39, -1, -1)],
]


def test_a_moved_cell_is_traced_to_the_one_with_its_value(followed):
    cases = [*MOVES.values(), *(STRUCTURED[name] for name in ("scatter", "nearest", "pixel_shuffle"))]
    for function, *shapes in cases + [(function, (6, 40, 50)) for function in BEYOND_THE_CORNER]:
        operands = positions(shapes)
        result, (run, op) = function(*operands), record(function, *operands)
        clones = {other.outputs[0]: other.inputs[0] for other in run.ops[: op.id] if other.name == "clone"}
        given = dict(zip(run.inputs["operands"], operands))
        asked = job(run, op, op.outputs.index(run.outputs[0]), 100)
        for cell, ((boxes, is_exact), _) in zip(asked[-1], followed([asked])[0]):
            found = {
                value
                for id, own in boxes.items()
                for box in own
                for value in given[clones.get(int(id), int(id))].numpy()[np.ix_(*box)].ravel().tolist()
            }
            assert is_exact
            assert found == ({result[cell].item()} - {0}), (op.name, cell)


def test_a_computed_cell_is_traced_to_exactly_those_it_depends_on(followed):
    names = ["attention", "masked attention", "scatter_add", "bilinear", "irfft", "shortened irfft"]
    for function, *shapes in [*COMPUTED.values(), *map(STRUCTURED.get, [*names, "einops.reduce"])]:
        operands = random_operands(shapes)
        jacobians = torch.autograd.functional.jacobian(function, tuple(operands))
        run, op = record(function, *operands)
        clones = {other.inputs[0]: other.outputs[0] for other in run.ops[: op.id] if other.name == "clone"}
        asked = job(run, op, 0, 100)
        for cell, (sources, _) in zip(asked[-1], followed([asked])[0]):
            found = masks(run, sources)
            for id, block in zip(run.inputs["operands"], jacobians):
                expected = (block[cell].abs() > 1e-13).numpy()
                assert (np.array(found.get(clones.get(id, id), False)) == expected).all(), (op.name, cell)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x.view(torch.int64), (4, 4)),  # it has no formula
        (STRUCTURED["lstm"][0], (2, 4, 3)),
        (lambda x: F.dropout(x, 0.5, True), (4, 4)),  # its mask is not recorded
    ],
)
def test_an_upper_bound_is_marked(followed, function, shape):
    run, op = record(function, *random_operands([shape]))
    [[(sources, _)]] = followed([(run, op, 0, [(0,) * len(shape)])])
    assert sources[0]
    assert not sources[1]


def test_an_index_that_was_not_recorded_may_be_any(followed):
    run, op = record(lambda x: x.gather(1, torch.zeros(2, 5000, dtype=torch.long)), torch.ones(2, 3))
    [[(near, _), (far, _)]] = followed([(run, op, 0, [(1, 3), (1, 4000)])])
    assert (near, far) == (
        [{str(op.inputs[0]): [[[1], [0]]]}, True],
        [{str(op.inputs[0]): [[[1], [0, 1, 2]]]}, False],
    )


def test_like_ops_share_a_formula_but_not_its_values(followed):
    def function(x, first, second):
        return x[first], x[second], x.narrow(0, first[0], 1), x.narrow(0, second[0], 1)

    run, _ = record(function, torch.ones(4), torch.tensor([1, 0]), torch.tensor([2, 3]))
    formulas = SharedFormulas(run)
    routes, ops = Following(formulas), [run.ops[run.tensors[id].op] for id in run.outputs]
    for op in ops:
        routes.add(op, 0)
    assert formulas.of(ops[0]) is formulas.of(ops[1])
    asked = [[routes.data(), op.inputs, op.outputs[0], [[0]]] for op in ops]
    answers = json.loads(followed.page.evaluate(FOLLOW, json.dumps(asked)))
    assert [boxes[str(ops[0].inputs[0])] for [((boxes, _), _)] in answers] == [[[[1]]], [[[2]]]] * 2
