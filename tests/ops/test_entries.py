"""Every entry against torch: its signature, its values, the cells that it reads, and the axis rules."""

import contextlib
import math

import numpy as np
import pytest
import torch
from op_cases import CASES
from op_spellings import spellings

from shapetrace.ops import Use
from shapetrace.ops.evaluation import evaluate_result, recorded_values
from shapetrace.ops.reads import cells_read
from shapetrace.ops.registry import ENTRIES
from shapetrace.ops.roles import axis_roles

pytestmark = pytest.mark.filterwarnings("ignore", "error::shapetrace.ops.EntryFault")
each_case = pytest.mark.parametrize("name", CASES)

TOLERANCE = {"float32": 1e-5, "complex64": 1e-5, "float16": 1e-2, "bfloat16": 1e-2}


def recorded(name):
    groups = spellings(CASES[name])
    assert groups, "torch accepts these arguments in no form"
    return [pair for group in groups for pair in group]


def formulas(op):
    return [op.formula(output) for output in range(len(op.op.outputs))]


def test_every_entry_has_a_case():
    tested = {(op.entry.name, op.entry.function) for name in CASES for _, op in recorded(name) if op.entry}
    entries = {(e.name, e.function) for forms in ENTRIES.values() for e in forms if e.use is Use.OP}
    # These need a GPU or an older torch, or are never recorded.
    untestable = {"cuda", "pin_memory", "rename", "iter", "set_grad", "set_requires_grad"}
    untestable |= {"set_real", "set_imag", "as_subclass"}
    untestable |= {"truediv", "pos", "spmm"}  # torch now reports these under other names
    assert {name for name, _ in entries - tested} <= untestable


@each_case
def test_all_spellings_of_a_call_bind_alike(name):
    for (_, first), *others in spellings(CASES[name]):
        assert first.entry, first.op
        for spelling, op in others:
            assert op.settings == first.settings, spelling
            # The tensors were given in another order, and each is found under its name all the same.
            assert {o.name: o.shape for o in op.operands} == {o.name: o.shape for o in first.operands}, (
                spelling
            )
            assert tuple(operand.id for operand in op.operands) == op.op.inputs


@each_case
def test_the_formula_gives_torchs_values(name):
    level = CASES[name].level
    for spelling, op in recorded(name):
        if level == "bound":
            assert not any(formulas(op)[:1]), spelling
            continue
        is_computed = True
        for formula, id in zip(formulas(op), op.op.outputs):
            assert formula, spelling
            values, known = evaluate_result(formula, recorded_values(op.run))
            result = op.run.tensors[id]
            is_computed &= bool(known.all())
            if known.any():
                expected, tolerance = result.values.array(), TOLERANCE.get(result.dtype, 1e-7)
                np.testing.assert_allclose(
                    values[known], expected[known], tolerance, tolerance, err_msg=str(spelling)
                )
        assert is_computed == (level == "computed"), spelling


def changed_by(spelling, output, place, replacements):
    """Per cell of the result and cell of an operand, whether replacing the latter can change the former."""
    before, tensor = spelling.results()[output], spelling.tensors[place]
    changes = torch.zeros(before.numel(), tensor.numel(), dtype=torch.bool)
    for number, cell in enumerate(np.ndindex(tensor.shape)):
        for replace in replacements:
            tensors = [each.clone() for each in spelling.tensors]
            tensors[place][cell] = replace(tensor[cell])
            with contextlib.suppress(RuntimeError, ValueError, IndexError):
                if (after := spelling.results(tensors)[output]).shape == before.shape:
                    changes[:, number] |= ~torch.isclose(after, before, 1e-6, 1e-9, equal_nan=True).flatten()
    return changes.numpy()


def jacobian(spelling, output, place):
    """Where it is not zero; nowhere, if torch has no derivative."""
    tensors = [tensor.clone() for tensor in spelling.tensors]
    leaf = tensors[place].requires_grad_()
    tensors[place] = leaf.clone()
    with contextlib.suppress(RuntimeError, ValueError):
        cells = spelling.results(tensors)[output].flatten()
        rows = [torch.autograd.grad(cell.real, leaf, retain_graph=True)[0].flatten() for cell in cells]
        return (torch.stack(rows).abs() > 1e-9).numpy()
    return np.False_


SMALL_CHANGES = (lambda x: x + 0.37, lambda x: x - 30, lambda x: x + 30)
LARGE_CHANGES = (lambda _: math.nan, lambda _: math.inf, lambda _: -math.inf, lambda _: 0)
# Their results are arbitrary, their draws shift with the input, or autograd does not see their write.
NO_ORACLE = {"empty_like", "new_empty", "new_empty_strided", "new", "rrelu", "constant", "kaiming_uniform_"}
NO_ORACLE |= {"poisson", "set_data"}
# At most values of their other operands, no change to one cell shows.
FLAT = {"eq", "ne", "not_equal", "logical_or", "heaviside", "bernoulli", "prelu", "cummax", "cummin"}
FLAT |= {"histc", "searchsorted", "bucketize", "stft"}
# Other lengths or offsets are not valid, and torch does not check them.
UNCHECKED_INDICES = {"lstm", "gru", "rnn_tanh", "rnn_relu", "_pad_packed_sequence"}
UNCHECKED_INDICES |= {"_grouped_mm", "embedding_bag"}


@each_case
def test_the_cells_read_are_those_that_matter(name):
    spelling, op = recorded(name)[0]
    ids = op.run.inputs.get("tensors", [])
    if not set(op.op.inputs) <= set(ids) or not op.op.outputs or op.entry.name in NO_ORACLE:
        return  # its operands were made on the way, or there is nothing to compare with
    values = recorded_values(op.run)
    for output, result in enumerate(spelling.results()):
        if result.layout is not torch.strided or result.is_quantized or not result.numel():
            continue
        reads = [cells_read(op, cell, values, output) for cell in np.ndindex(result.shape)]
        together = cells_read(op, np.ones(result.shape, bool), values, output)
        for_any_values = cells_read(op, np.ones(result.shape, bool), None, output)
        for operand in op.operands:
            nothing, place = np.zeros(operand.shape, bool), ids.index(operand.id)
            cells = np.array([each.cells.get(operand, nothing).ravel() for each in reads])
            sources = np.array([each.sources.get(operand, nothing).ravel() for each in reads])
            assert (together.cells.get(operand, nothing).ravel() == cells.any(0)).all()
            assert (for_any_values.cells.get(operand, nothing).ravel() >= cells.any(0)).all()
            if "float" not in operand.dtype and "complex" not in operand.dtype:
                if op.op.name not in UNCHECKED_INDICES:
                    assert (cells >= changed_by(spelling, output, place, [lambda x: x == 0])).all(), operand
                continue
            matter = changed_by(spelling, output, place, SMALL_CHANGES)
            derivative = jacobian(spelling, output, place)
            assert (cells >= matter).all(), operand
            assert (sources >= derivative).all(), operand
            if (
                op.entry.name not in FLAT
                and all(each.is_exact for each in reads)
                and (cells > (matter | derivative)).any()
            ):
                # A result may be flat near these values, as relu's is below 0.
                matter |= changed_by(spelling, output, place, LARGE_CHANGES)
                assert (cells <= matter | derivative).all(), operand


@each_case
def test_the_axis_roles_agree_with_the_axis_rules(name):
    for spelling, op in recorded(name):
        action, formula = op.op.action, op.op.outputs and op.formula()
        if not action or not formula:
            continue
        for operand, roles in axis_roles(formula).operands.items():
            links, along = action.links[operand.place], action.along[operand.place]
            for axis, (role, link) in enumerate(zip(roles.axes, links)):
                if operand.shape[axis] == 1:
                    continue
                is_in_place = (
                    role.kind in ("kept", "sliced", "diagonal") and role.start == 0 and role.step == 1
                )
                if link is not None and axis not in along:
                    assert is_in_place and role.to == (link,), (spelling, operand, axis, role)
                elif link is not None and role.to:
                    assert link in role.to, (spelling, operand, axis, role)
