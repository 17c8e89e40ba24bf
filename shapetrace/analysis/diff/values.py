"""The values of paired tensors, compared as far as they were recorded."""

from typing import Any, NamedTuple

import numpy as np

from shapetrace.analysis.diff.alignment import Alignment, tensor_name
from shapetrace.analysis.diff.differences import Agreement, FirstDifference, Tally, ValueChanges
from shapetrace.records.schema import Stats, Tensor, Values

# Relative and absolute. A dtype that is not listed must agree exactly.
TOLERANCES = {
    "float64": (1e-7, 1e-7), "complex128": (1e-7, 1e-7),
    "float32": (1e-5, 1e-5), "complex64": (1e-5, 1e-5),
    "float16": (1e-3, 1e-3), "complex32": (1e-3, 1e-3),
    "bfloat16": (1.6e-2, 1e-2),
}  # fmt: skip
# Rounding errors grow from step to step, and in a few cells they can reach this.
GROWN_ROUNDING = {
    "float64": 1e-5, "complex128": 1e-5, "float32": 1e-3, "complex64": 1e-3,
    "float16": 1e-2, "complex32": 1e-2, "bfloat16": 5e-2,
}  # fmt: skip


def _summary(stats: Stats) -> np.ndarray:
    return np.array([stats.min, stats.max, stats.mean, stats.has_nan, stats.has_inf], dtype=float)


def _gaps(old: np.ndarray, new: np.ndarray, tolerance: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """How far apart the elements are, and which are too far. NaN agrees with NaN alone."""
    equal = (old == new) | ((old != old) & (new != new))
    wide = complex if "c" in (old.dtype.kind, new.dtype.kind) else float
    with np.errstate(all="ignore"):
        old, new = old.astype(wide), new.astype(wide)
        gaps = np.where(equal, 0.0, np.abs(old - new))
        allowed = tolerance[1] + tolerance[0] * np.maximum(np.abs(old), np.abs(new))
        return gaps, ~equal & ~(np.isfinite(gaps) & (gaps < allowed))


def shared_cells(left: Values, right: Values) -> tuple[np.ndarray, np.ndarray]:
    corner = tuple(slice(min(sizes)) for sizes in zip(left.shape, right.shape))
    return np.asarray(left.array()[corner]), np.asarray(right.array()[corner])


def compare(old: Tensor, new: Tensor) -> Agreement | None:
    """None if the shapes differ."""
    if old.shape != new.shape:
        return None
    left, right = old.values, new.values
    if left is None or right is None:
        return Agreement("unknown", "none")
    extent: Any = "whole" if old.is_whole and new.is_whole else "sample"
    if left == right:
        return Agreement("identical", extent)
    tolerance = max(TOLERANCES.get(tensor.dtype, (0.0, 0.0)) for tensor in (old, new))
    cells = shared_cells(left, right)
    gaps, too_far = _gaps(*cells, tolerance)
    largest = float(gaps.max(initial=0.0, where=np.isfinite(gaps)))
    if too_far.any():
        worst = np.where(too_far, np.nan_to_num(gaps, nan=np.inf), -1.0).argmax()
        index = tuple(map(int, np.unravel_index(worst, gaps.shape)))
        return Agreement(
            "different", extent, largest, (index, cells[0][index].item(), cells[1][index].item())
        )
    if left.stats and right.stats:
        gaps, too_far = _gaps(_summary(left.stats), _summary(right.stats), tolerance)
        if too_far.any():
            return Agreement("different", extent, largest)
        largest = max(largest, float(gaps.max()))
    return Agreement("close" if largest else "identical", extent, largest)


class Distance(NamedTuple):
    """How far apart two tensors are, in the terms that the check of the outputs needs."""

    is_recorded: bool
    is_whole: bool = False
    is_identical: bool = False  # in the recorded cells, bit for bit
    differs: bool = False  # by more than the tolerance, whose absolute part shrinks with the values
    is_far: bool = False  # by more than rounding grows to, or beyond the tolerance in most cells


def distance(old: Tensor | None, new: Tensor) -> Distance:
    if old is None or old.values is None or new.values is None or old.shape != new.shape:
        return Distance(False)
    left, right, is_whole = old.values, new.values, old.is_whole and new.is_whole
    if left == right:
        return Distance(True, is_whole, True)
    cells = shared_cells(left, right)
    sizes = np.abs(cells[0].astype(complex))
    scale = min(1.0, float(sizes.max(initial=0.0, where=np.isfinite(sizes)))) or 1.0
    relative, absolute = TOLERANCES.get(new.dtype, (0.0, 0.0))
    grown = GROWN_ROUNDING.get(new.dtype, 0.0)
    limits = (relative, absolute * scale), (grown, grown * scale)
    (gaps, differing), (_, far) = (_gaps(*cells, limit) for limit in limits)
    is_identical = not gaps.any()
    differs, is_far = bool(differing.any()), bool(far.any() or 2 * differing.sum() > differing.size)
    if left.stats and right.stats:
        summaries = _summary(left.stats), _summary(right.stats)
        beyond = [bool(_gaps(*summaries, limit)[1].any()) for limit in ((relative, absolute), (grown, grown))]
        # Rounding would have shown in the corner too.
        differs, is_far = differs or beyond[0], is_far or beyond[0 if is_identical else 1]
    return Distance(True, is_whole, is_identical, differs, is_far)


def _count(tally: Tally, agreement: Agreement | None) -> bool:
    """Returns whether the values differ."""
    if agreement is None:
        tally.other_shape += 1
        return False
    tally.whole += agreement.extent == "whole"
    tally.sample += agreement.extent == "sample"
    tally.unrecorded += agreement.extent == "none"
    tally.close += agreement.verdict == "close"
    tally.different += agreement.verdict == "different"
    return agreement.verdict == "different"


def _cause(alignment: Alignment, old: int, new: int, is_edited: bool) -> tuple[Any, str]:
    before, after = alignment.sides
    verdicts = set()
    for left, right in alignment.operand_pairs(old, new):
        left, right = before.originals[left], after.originals[right]
        agreement = compare(before.run.tensors[left], after.run.tensors[right])
        verdict = agreement.verdict if agreement else "different"
        is_same = alignment.same_tensor(left, right)
        if verdict == "different" and is_same and right in after.roots:
            return "weight" if after.is_stored(right) else "input", tensor_name(after, right)
        verdicts.add(verdict)
    if is_edited:
        return "step", ""
    return "upstream" if "different" in verdicts else "rounding" if "close" in verdicts else "unknown", ""


def value_changes(alignment: Alignment, edited: set[int]) -> ValueChanges:
    """`edited` holds the later run's ops that do something else than their partners."""
    before, after = alignment.sides
    old_tensors, new_tensors = before.run.tensors, after.run.tensors
    found = ValueChanges(Tally(), Tally())
    weights: set[tuple[int, int]] = set()
    for old, new in alignment.pairs:
        for left, right in alignment.operand_pairs(old, new):
            if before.is_stored(left) and after.is_stored(right) and (left, right) not in weights:
                weights.add((left, right))
                if _count(found.weights, compare(old_tensors[left], new_tensors[right])):
                    found.first_weight = found.first_weight or tensor_name(after, right)
        for left, right in zip(before.run.ops[old].outputs, after.run.ops[new].outputs):
            agreement = compare(old_tensors[left], new_tensors[right])
            if _count(found.results, agreement) and agreement and not found.first:
                cause = _cause(alignment, old, new, new in edited)
                found.first = FirstDifference(*alignment.sites(old, new), agreement, *cause)
    return found


def has_nan(tensor: Tensor) -> bool:
    values = tensor.values
    return values is not None and bool(
        (values.stats and values.stats.has_nan) or np.isnan(values.array()).any()
    )
