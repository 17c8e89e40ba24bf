"""Which cell of a result to work out: one in view, at which the formula shows all that it does."""

from math import inf

import numpy as np

from shapetrace.ops.evaluation import ValuesOf, evaluate
from shapetrace.ops.expressions import Affine, Apply, CellExpr, Index, Reduce
from shapetrace.ops.rewriting import children, free_indices, reads_cells, walk

_IN_VIEW = 8  # every grid shows this many rows and columns
_MAX_SEARCHED = 3  # axes


class CellChooser:
    """Chooses a cell for each of the ops that share a formula. `WorkedElements` keeps one per formula."""

    def __init__(self, position: tuple[Index, ...], value: CellExpr) -> None:
        self._position = position
        nodes = list(walk(value))
        arithmetic = (node for node in nodes if type(node) in (Affine, Apply))
        # At 0 a window has not moved yet, a frequency is constant, and a recurrence has no past.
        self._moving = {child for node in arithmetic for child in children(node) if type(child) is Index}
        guarded = next((node for node in nodes if type(node) is Reduce and node.where is not True), None)
        self._term_count: CellExpr | None = None
        if guarded:
            over = tuple(index for index in guarded.over if index in free_indices(guarded.where))
            count = Reduce("sum", over, 1, guarded.where)
            self._term_count = count if set(free_indices(count)) <= set(position) else None
        self._depends_on_values = self._term_count is not None and reads_cells(self._term_count)
        self._settled: dict[tuple[int, ...], dict[Index, int]] = {}

    def choose(self, results: np.ndarray, values: ValuesOf) -> tuple[int, ...]:
        """A sum with all its terms, such as a window clear of the padding; then a result that is not 0."""
        if results.dtype.kind == "c" and results.imag.any():
            results = results.imag  # frequency 0 has no imaginary part to show
        if self._depends_on_values or results.shape not in self._settled:
            self._settled[results.shape] = self._fullest(dict(zip(self._position, results.shape)), values)
        settled = self._settled[results.shape]
        cell = [settled.get(index, 0) for index in self._position]
        if not 1e-3 < abs(results.item(tuple(cell))) < inf:
            free = [axis for axis, index in enumerate(self._position) if index not in settled][-2:]
            shown = np.abs(results[tuple(slice(_IN_VIEW) if a in free else at for a, at in enumerate(cell))])
            first = (np.isfinite(shown) & (shown > 1e-3)).argmax()
            for axis, at in zip(free, np.unravel_index(first, shown.shape) if free else ()):
                cell[axis] = int(at)
        return tuple(cell)

    def _fullest(self, extents: dict[Index, int], values: ValuesOf) -> dict[Index, int]:
        settled = {index: min(1, extents[index] - 1) for index in self._position if index in self._moving}
        if self._term_count is None:
            return settled
        free = free_indices(self._term_count)
        searched = [index for index in self._position if index in free][-_MAX_SEARCHED:]
        shape = [min(extents[index], _IN_VIEW) for index in searched]
        grid = dict(zip(searched, np.indices(shape, sparse=True)))
        counts, known = evaluate(self._term_count, dict.fromkeys(free, 0) | settled | grid, values)
        moved = sum((grid[index] > 0) / 8 for index in searched if index in self._moving)
        scores = np.broadcast_to(np.where(known, counts, 0) + moved, shape)
        best = np.unravel_index(scores.argmax(), shape) if shape else ()
        return settled | dict(zip(searched, map(int, best)))
