"""One element of an op's result, recomputed from the recorded operands and written out."""

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite, prod
from string import ascii_uppercase

import numpy as np
from msgspec import Struct

from shapetrace.analysis.cells.in_numbers import NotRecorded, in_numbers
from shapetrace.analysis.cells.in_symbols import in_symbols
from shapetrace.analysis.cells.numerals import Number, noise_floor, numeral
from shapetrace.analysis.cells.shared_formulas import SharedFormula, SharedFormulas
from shapetrace.analysis.cells.telling_cell import CellChooser
from shapetrace.analysis.cells.writing_out import written_out
from shapetrace.analysis.page.steps import STORED
from shapetrace.ops import EntryFault
from shapetrace.ops.evaluation import evaluate
from shapetrace.ops.expressions import Affine, Apply, CellExpr, Index, Operand, Shape, bounds, ravel
from shapetrace.ops.formulas import Access, Formula
from shapetrace.ops.rewriting import free_indices, reads_cells
from shapetrace.records.schema import Op

# The error allowed, as a share of the summed magnitudes of the terms. Other dtypes must agree exactly.
TOLERANCE = {
    "float64": 1e-12, "complex128": 1e-12, "float32": 4e-6, "complex64": 4e-6,
    "float16": 2e-3, "bfloat16": 1.6e-2,
}  # fmt: skip
_MAX_MOVE = 90  # characters; a move with a longer formula is easier to see by following a cell
_SHORT_NAMES = {
    "input": "x", "tensor": "x", "tensors": "x", "other": "z", "exponent": "z", "mat1": "A", "mat2": "B",
    "attn_mask": "mask",
}  # fmt: skip


class Worked(Struct, frozen=True):
    """A worked element, as the HTML and the notes print it."""

    index: tuple[int, ...]  # in the op's first output
    equations: tuple[str, ...]  # "y = (x − μ) / √(σ² + 1e−5)", and any that define its parts
    parts: tuple[str, ...]  # "μ = (1 + 2 + 3) / 3 = 2", and so on
    text: str  # "(1 − 2) / √(0.667 + 1e−5) = −1.225"
    value: Number  # as recomputed


class _Layout:
    """What the worked elements of like ops have in common."""

    def __init__(self, shared: SharedFormula, formula: Formula) -> None:
        self.formula, self.only_moves = formula, formula.only_moves
        self.operands = list(dict.fromkeys(access.tensor for access in shared.accesses))
        self.value = written_out(formula.value, in_numbers=True)
        self.chooser = CellChooser(formula.position, self.value)
        self.texts: dict[tuple[str | None, ...], tuple[tuple[str, ...], dict[Operand, str]]] = {}


class WorkedElements:
    """Works out elements for `ValueBook`, and shows none that disagrees with the record."""

    def __init__(self, formulas: SharedFormulas) -> None:
        self.formulas, self._tensors = formulas, formulas.run.tensors
        self._telling: dict[int, Worked | None] = {}
        self._summed: dict[SharedFormula, list[tuple[int, Shape]]] = {}
        self._layouts: dict[SharedFormula, _Layout | None] = {}

    def telling(self, op: Op) -> Worked | None:
        """The cell that a panel marks and a note prints, worked out once for both."""
        if op.id not in self._telling:
            self._telling[op.id] = self.of(op)
        return self._telling[op.id]

    def of(self, op: Op, index: Sequence[int] | None = None) -> Worked | None:
        """The cell at `index` of the first result, or else a telling one.

        None unless the cells that it needs were recorded and the result agrees with the recorded one.
        """
        result = self._tensors[op.outputs[0]] if op.outputs and op.inputs else None
        if result is None or result.values is None or not result.values.data:
            return None
        try:
            with suppress(NotRecorded):
                if self._has_terms(op):
                    return self._worked(op, result.values.array(), index)
            if index is None and any(self._tensors[id].blocks for id in op.inputs):
                return self.of(op, [0] * len(result.shape))  # the blocks were kept for this cell
            return None
        except Exception as fault:  # an odd formula must not cost the report
            warnings.warn(f"shapetrace cannot work out `{op.name}`: {fault!r}", EntryFault, 2)
            return None

    def _has_terms(self, op: Op) -> bool:
        """Not if it sums along more of an axis than was recorded."""
        shared = self.formulas.of(op)
        if shared not in self._summed:
            self._summed[shared] = _summed_blocks(shared)
        return all(self._tensors[op.inputs[place]].holding(shape) for place, shape in self._summed[shared])

    def _worked(self, op: Op, results: np.ndarray, index: Sequence[int] | None) -> Worked | None:
        shared = self.formulas.of(op)
        if shared not in self._layouts:
            formula = shared.formula
            self._layouts[shared] = (
                _Layout(shared, formula) if formula and _is_worth_it(shared, formula) else None
            )
        if (layout := self._layouts[shared]) is None:
            return None

        values = {id: self._tensors[own].arrays() for id, own in shared.own_ids(op).items()}.get
        cell = layout.chooser.choose(results, shared.values_for(op)) if index is None else tuple(index)
        if len(cell) != results.ndim or not all(0 <= at < size for at, size in zip(cell, results.shape)):
            return None
        at, recorded = dict(zip(layout.formula.position, cell)), results.item(cell)
        equations, symbols = self._in_symbols(layout, op)
        if layout.only_moves and len(equations[0]) > _MAX_MOVE:
            return None
        parts, working, value, scale = in_numbers(layout.value, at, values, symbols)
        if value != value:  # a definition can overflow where the function itself does not
            value = evaluate(layout.formula.value, at, values).values.item()
            scale = 8 * abs(value)
        allowed = TOLERANCE.get(self._tensors[op.outputs[0]].dtype, 0.0) * max(scale, abs(value))
        if not (value == recorded or (isfinite(allowed) and abs(value - recorded) <= allowed)):
            return None
        shown = numeral(recorded, noise_floor(scale), padded=True)
        return Worked(cell, equations, tuple(parts), f"{working} = {shown}", value)

    def _in_symbols(self, layout: _Layout, op: Op) -> tuple[tuple[str, ...], dict[Operand, str]]:
        tensors = (self._tensors[op.inputs[operand.place or 0]] for operand in layout.operands)
        labels = tuple(
            tensor.label.rpartition(".")[2] if tensor.kind in STORED and tensor.label else None
            for tensor in tensors
        )
        if labels not in layout.texts:
            symbols, formula = _symbols(layout.operands, labels), layout.formula
            value = written_out(formula.value, in_numbers=False)
            layout.texts[labels] = in_symbols(formula.position, value, symbols), symbols
        return layout.texts[labels]


def _symbols(operands: list[Operand], labels: Sequence[str | None]) -> dict[Operand, str]:
    """A weight goes by the name above its grid, any other operand by its parameter's, twins by letters."""
    names = [
        label if label and label.isidentifier() and len(label) > 1 else _SHORT_NAMES.get(each.name, each.name)
        for each, label in zip(operands, labels)
    ]
    names = ["x"] if names == ["z"] else names
    counts, letters = Counter(names), (letter for letter in ascii_uppercase if letter not in names)
    return {
        operand: name
        if counts[name] == 1 and name not in ("operands", "y")
        else next(letters, f"x{operand.place}")
        for operand, name in sorted(zip(operands, names), key=lambda pair: pair[0].place or 0)
    }


def _summed_blocks(shared: SharedFormula) -> list[tuple[int, Shape]]:
    """For operands by their place, the least that a block must have to hold all the terms of one cell."""
    blocks = []
    for access in shared.accesses:
        guarded = {index for guard in access.guards for index in free_indices(guard)}
        summed = set(access.binders) - guarded
        shape = tuple([at.size if type(at) is Index and at in summed else 0 for at in access.position])
        if any(shape) and access.tensor.place is not None:
            blocks.append((access.tensor.place, shape))
    return blocks


def _is_worth_it(shared: SharedFormula, formula: Formula) -> bool:
    """Not if it moves cells in a way that the grids show."""
    if not formula.only_moves:
        return reads_cells(formula.value)
    if not any(access.steers or not all(map(_is_shift, access.position)) for access in shared.accesses):
        return False
    return not (len(shared.accesses) == 1 and _keeps_order(shared.accesses[0], formula))


def _is_shift(index: CellExpr) -> bool:
    """Whether it steps evenly along one axis of the result, whatever it does at the ends."""
    match index:
        case Affine([(term, _)]):
            return _is_shift(term)
        case Apply(function, (inner, int())) if function != "floor_divide":
            return _is_shift(inner)
    return type(index) in (Index, int)


def _keeps_order(access: Access, formula: Formula) -> bool:
    """Whether it is a reshape, going by cells that are spread over the result."""
    shape = [index.size for index in formula.position]
    if prod(shape) != prod(access.tensor.shape) or access.guards:
        return False
    moved = ravel(access.position, access.tensor.shape) - ravel(formula.position, shape)
    if bounds(moved) == (0, 0):
        return True
    cells = np.unravel_index(np.arange(64) * 7919 % prod(shape), shape) if shape else ()
    found = evaluate(moved, dict(zip(formula.position, cells)), lambda _: None)
    return bool(found.known.all() and not found.values.any())
