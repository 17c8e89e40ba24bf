"""What `Trace.mixing` and `Trace.reads` return, and the checks of what they are asked."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapetrace.analysis.locations import expression_at, location_of
from shapetrace.analysis.mixing.reads import input_cells_read
from shapetrace.analysis.mixing.structure import Structure
from shapetrace.analysis.mixing.verdicts import SharedAxis, Verdict, weakest
from shapetrace.errors import UsageError
from shapetrace.records.schema import Run


@dataclass(frozen=True)
class Mixing:
    """How the positions along one axis of an input affect those along the same axis of the outputs."""

    input: str
    axis: str | int  # its name, or else its place
    verdict: Verdict = "unknown"
    proven: bool = False  # otherwise it is only what experiments found, or unknown
    file: str | None = None  # these three say where positions first meet; for `unknown`, where they could
    line: int | None = None
    expression: str | None = None
    trials: int = 0  # the runs that experiments made


class ParameterReads(dict[str, list[np.ndarray]]):
    """Parameter name → a boolean array for each of its tensors: the cells that one output cell can read."""

    is_upper_bound: bool
    """Whether some step on the way could only be bounded, as code that cannot be seen inside."""


def mixing_of(run: Run, shared: SharedAxis) -> Mixing:
    op = None if shared.op is None else run.ops[shared.op]
    place = location_of(run, op.call if op else None, op.span if op else None)
    trials = len(shared.experiment.trials) if shared.experiment else 0
    where = place.file, place.line, expression_at(run, place)
    return Mixing(shared.input, shared.name or shared.axis, shared.verdict, shared.proven, *where, trials)


def mixing_asked(run: Run, verdicts: list[SharedAxis], input: str, axis: str | int) -> Mixing:
    if not run.inputs.get(input):
        raise UsageError(f"No input is named {input!r}. The inputs are: {', '.join(run.inputs) or 'none'}.")
    tensors = [run.tensors[id] for id in run.inputs[input]]
    meant = {
        (tensor.id, place)
        for tensor in tensors
        for place, name in enumerate(tensor.axes or [None] * len(tensor.shape))
        if axis in (place, place - len(tensor.shape)) or (name and axis == name)
    }
    if not meant:
        axes = dict.fromkeys(name or str(place) for each in tensors for place, name in enumerate(each.axes))
        raise UsageError(f"{input} has no axis {axis!r}. Its axes are: {', '.join(axes) or 'none'}.")
    found = [each for each in verdicts if each.input == input and (each.tensor, each.axis) in meant]
    return mixing_of(run, weakest(found)) if found else Mixing(input, axis)


def reads_asked(structure: Structure, cell: int | Sequence[int], output: int) -> ParameterReads:
    run = structure.run
    if not -len(run.outputs) <= output < len(run.outputs):
        raise UsageError(f"There is no output {output}: the run has {len(run.outputs)}.")
    result = run.tensors[run.outputs[output]]
    place = [operator.index(at) for at in (cell if np.ndim(cell) else [cell])]  # type: ignore[arg-type,union-attr]
    if len(place) != len(result.shape) or not all(-n <= at < n for at, n in zip(place, result.shape)):
        raise UsageError(f"{tuple(place)} is no cell of output {output}, whose shape is {result.shape}.")
    found = input_cells_read(structure, result.id, place)
    reads = ParameterReads(
        (name, [np.full(run.tensors[id].shape, found.cells.get(id, False)) for id in ids])
        for name, ids in run.inputs.items()
    )
    reads.is_upper_bound = not found.is_exact
    return reads
