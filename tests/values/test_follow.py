"""Followed cells, against values that encode their position and against Jacobians."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from einops import reduce
from value_cases import COMPUTED, MOVES, SELECTING, random_operands, record, source_cells

from shapetrace.analysis.cells.follow import follow

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def followed(function, operands):
    """Per output cell, the cells of each operand that it is said to come from."""
    run, op = record(function, *operands)
    output = run.tensors[run.outputs[0]]
    links = follow(run, op, op.outputs.index(output.id))
    assert links is not None
    clones = {other.outputs[0]: other.inputs[0] for other in run.ops[: op.id] if other.name == "clone"}
    for cell in np.ndindex(output.values.shape):
        sources = {clones.get(id, id): cells for id, cells in source_cells(links, cell).items()}
        yield cell, [sources.get(id, set()) for id in run.inputs["operands"]]


def influences(function, operands):
    """The same by the Jacobian."""
    jacobians = torch.autograd.functional.jacobian(function, tuple(operands))
    return lambda cell: [
        set(map(tuple, (block[cell].abs() > 1e-13).nonzero().tolist())) for block in jacobians
    ]


def positions(shapes):
    """No two cells alike, and none zero."""
    return [
        (1e7 * place + torch.arange(1, int(np.prod(shape)) + 1, dtype=torch.float64)).reshape(shape)
        for place, shape in enumerate(shapes)
    ]


def assert_moves_as_followed(function, shapes):
    operands = positions(shapes)
    result = function(*operands)
    for cell, sources in followed(function, operands):
        found = [operand[at].item() for operand, cells in zip(operands, sources) for at in cells]
        assert found == ([result[cell].item()] if result[cell] else []), cell


@pytest.mark.parametrize("name", MOVES)
def test_a_moved_cell_is_traced_to_the_one_with_its_value(name):
    function, *shapes = MOVES[name]
    assert_moves_as_followed(function, shapes)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.permute(2, 0, 1),
        lambda x: x.reshape(50, -1),
        lambda x: x[:, 5::2, -30:],
        lambda x: x.roll(3, 1),
        lambda x: F.pad(x, (4, 4), mode="reflect"),
        lambda x: x[:, torch.arange(39, -1, -1)],
    ],
)
def test_a_sample_is_followed_to_cells_beyond_the_recorded_corner(function):
    assert_moves_as_followed(function, [(6, 40, 50)])


NOT_WORKED_OUT = {
    "attention": (F.scaled_dot_product_attention, (1, 2, 3, 2), (1, 2, 4, 2), (1, 2, 4, 3)),
    "fft": (lambda x: torch.fft.irfft(x, n=7, dim=1), (2, 3, 2)),
    "shortened fft": (lambda x: torch.fft.irfft(x, n=5), (2, 6)),
}


@pytest.mark.parametrize("name", COMPUTED | NOT_WORKED_OUT)
def test_a_computed_cell_is_traced_to_exactly_those_it_depends_on(name):
    function, *shapes = (COMPUTED | NOT_WORKED_OUT)[name]
    operands = random_operands(shapes)
    expected = influences(function, operands)
    for cell, sources in followed(function, operands):
        assert sources == expected(cell), cell


@pytest.mark.parametrize("name", SELECTING)
def test_a_selecting_op_is_traced_to_candidates_that_include_the_winner(name):
    function, *shapes = SELECTING[name]
    operands = random_operands(shapes)
    expected = influences(function, operands)
    for cell, sources in followed(function, operands):
        assert all(winners <= candidates for winners, candidates in zip(expected(cell), sources)), cell


def test_causal_attention_reads_no_later_step():
    def function(*operands):
        return F.scaled_dot_product_attention(*operands, is_causal=True)

    operands = random_operands([(1, 2, 4, 2)] * 3)
    expected = influences(function, operands)
    for cell, sources in followed(function, operands):
        # The first step's softmax is constant, so only its value has an influence.
        compared = slice(2, None) if cell[2] == 0 else slice(None)
        assert sources[compared] == expected(cell)[compared]


def write_one_cell_twice(x):
    y = x.clone()
    y[torch.tensor([0, 0])] = x[:2]
    return y


@pytest.mark.parametrize(
    "function",
    [
        torch.linalg.inv,
        write_one_cell_twice,
        lambda x: x.view(torch.int64),
        lambda x: F.glu(x, 0),
        lambda x: F.pixel_shuffle(x.view(4, 2, 2), 2),
        lambda x: torch.einsum("ii", x),
        torch.trace,
        lambda x: x.renorm(2, 0, 1),
        lambda x: reduce(x, "(a two) b -> a b", "sum", two=2),
        lambda x: x.rot90(),
        lambda x: x.as_strided((4, 4), (1, 4)),
    ],
)
def test_nothing_is_guessed(function):
    assert follow(*record(function, *random_operands([(4, 4)]))) is None
