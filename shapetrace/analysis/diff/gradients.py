"""How the backward passes of two runs differ, parameter by parameter."""

from collections import Counter
from dataclasses import dataclass, field
from math import isclose, isfinite

import numpy as np

from shapetrace.analysis.diff.alignment import Alignment
from shapetrace.analysis.diff.values import GROWN_ROUNDING, TOLERANCES, shared_cells
from shapetrace.analysis.outline import module_path
from shapetrace.analysis.training.parameters import by_path, fate_of, norm_of
from shapetrace.records.gradients import Backward
from shapetrace.records.schema import Run


@dataclass(frozen=True)
class GradientChange:
    """One parameter in both runs, with its `fate_of` and the norm of its gradient in each."""

    path: str  # in the later run
    fates: tuple[str, str]
    norms: tuple[float | None, float | None]


@dataclass
class GradientChanges:
    """What differs between two runs that both have statuses for their parameters."""

    is_same_loss: bool  # of one kind; its value may differ
    compared: int = 0  # parameters that both have
    statuses: list[GradientChange] = field(default_factory=list)
    values: list[GradientChange] = field(default_factory=list)  # one fate, but gradients beyond rounding
    trains_otherwise: bool = False  # in a way that other inputs, weights or targets do not explain


def _paired_paths(alignment: Alignment) -> list[tuple[str, str]]:
    keyed = []
    for side, names in zip(alignment.sides, alignment.weights.names):
        keys = {path: names.get(path, path) for path in by_path(side.run)}
        counts = Counter(keys.values())
        keyed.append({key if counts[key] == 1 else path: path for path, key in keys.items()})
    focus = f"{module_path(alignment.focus)}." if alignment.focus else ""
    return [
        (keyed[0][key], path) for key, path in keyed[1].items() if key in keyed[0] and path.startswith(focus)
    ]


class _Side:
    """One run's parameters, with their gradients by path."""

    def __init__(self, run: Run, backward: Backward) -> None:
        self.parameters = by_path(run)
        cells = {gradient.tensor: gradient.values for gradient in backward.gradients}
        tensors = {
            path: run.tensors[each.tensor]
            for path, each in self.parameters.items()
            if each.tensor is not None
        }
        self.cells = {path: values for path, tensor in tensors.items() if (values := cells.get(tensor.id))}
        # Activations count too: under autocast they are coarser than the weights.
        dtypes = {tensor.dtype for tensor in run.tensors}
        self.rounding = max([GROWN_ROUNDING.get(dtype, 0.0) for dtype in dtypes], default=0.0)
        norms = (norm for each in self.parameters.values() if (norm := each.norm) is not None)
        self.noise = max([TOLERANCES.get(dtype, (0.0,))[0] for dtype in dtypes], default=0.0) * max(
            norms, default=0
        )


def _are_apart(
    old: _Side, new: _Side, paths: tuple[str, str], norms: tuple[float | None, float | None]
) -> bool:
    """Whether two gradients differ by more than rounding, in their norms or in the cells that both have."""
    if norms[0] is None or norms[1] is None:
        return False
    size, gap = max(norms[0], norms[1]), abs(norms[0] - norms[1])
    if not isfinite(gap):
        return isfinite(norms[0]) != isfinite(norms[1])
    if not size:
        return False
    left, right = old.cells.get(paths[0]), new.cells.get(paths[1])
    if left and right and len(left.shape) == len(right.shape):
        before, after = shared_cells(left, right)
        gap = max(gap, float(np.linalg.norm((before.astype(complex) - after).ravel())))
    return gap > max(old.rounding, new.rounding) * size + max(old.noise, new.noise)


def gradient_changes(alignment: Alignment, is_same_forward: bool) -> GradientChanges | None:
    """None unless both runs have statuses. `is_same_forward`: inputs, weights and outputs agree."""
    before, after = (side.run for side in alignment.sides)
    first, second = before.backward, after.backward
    if not (first and second and first.parameters and second.parameters):
        return None
    old, new = _Side(before, first), _Side(after, second)
    found = GradientChanges((first.loss, first.function) == (second.loss, second.function))
    # A zero at any weights is seen only by a run that looked for it.
    known = {"trained", "unreached", "frozen"} | (
        {"zero"} if first.is_zero_tested and second.is_zero_tested else set()
    )
    is_same_value = (
        first.value is not None
        and second.value is not None
        and isclose(first.value, second.value, rel_tol=1e-5)
    )
    for paths in _paired_paths(alignment):
        left, right = old.parameters[paths[0]], new.parameters[paths[1]]
        change = GradientChange(
            paths[1], (fate_of(left), fate_of(right)), (norm_of([left]), norm_of([right]))
        )
        found.compared += 1
        is_apart = _are_apart(old, new, paths, change.norms)
        found.trains_otherwise |= is_apart and is_same_forward and is_same_value
        if change.fates[0] != change.fates[1]:
            found.statuses.append(change)
            found.trains_otherwise |= len({left.status, right.status} & known) == 2
        elif is_apart:
            found.values.append(change)
    found.trains_otherwise &= found.is_same_loss
    return found
