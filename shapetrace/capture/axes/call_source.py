"""What an axis rule may ask about the source around its op: the lengths of lists, and enclosing loops."""

import ast
from collections.abc import Sequence
from typing import Any

from shapetrace.capture.axes.algebra.polynomials import Expr, constant, unknown
from shapetrace.capture.axes.op_axes import OpAxes
from shapetrace.capture.axes.provenance.context import SizeContext
from shapetrace.capture.axes.provenance.op_site import OpSite

Growths = dict[ast.AST | None, tuple[Expr, Expr, int]]
"""By a `cat` in a loop: its latest total, the part that it added, and how many rounds have added the same."""


class CallSource:
    """A rule gets one for a parameter of this type. Without a site, all that it tells is constant."""

    def __init__(self, op: OpAxes, site: OpSite | None, context: SizeContext, growths: Growths) -> None:
        self._op, self._site, self._context, self._growths = op, site, context, growths

    def open_slices(self, items: Sequence[Any]) -> dict[int, Expr | None]:
        """By position, the slices with a bound that is None only at these sizes, and what each cuts off."""
        found = self._site and self._site.open_slices(items)
        self._op.is_reusable &= found is None
        return found or {}

    def is_unpacked(self) -> bool:
        """Whether the source takes a fixed number of results."""
        return self._site is None or self._site.is_unpacked()

    def list_length(self, actual: int) -> Expr:
        """How many items the op's first argument holds."""
        if self._site is None or self._site.is_list_written_out():
            return constant(actual)
        self._op.is_reusable = False
        return self._site.count(actual)

    def returns_pieces(self, count: Expr) -> None:
        """Say how many tensors the op returns."""
        if self._site:
            self._op.is_reusable = False
            self._site.returns(count)

    def total_over_rounds(self, parts: Sequence[Expr], joined: Expr, axis: int) -> Expr:
        """What a loop joins to one tensor has a part per round, and so depends on the number of rounds."""
        growth = self._site and self._site.accumulation()
        if not growth:
            return joined
        self._op.is_reusable = False
        run, call, position = growth
        grown, rounds = parts[position], run.rounds
        part, earlier = joined - grown, self._growths.get(call)
        alike = earlier[2] + 1 if earlier and earlier[:2] == (grown, part) else 1
        self._growths[call] = joined, part, alike
        if rounds is None or (rounds.has_unknown and run.is_over_layers):
            return joined if run.is_over_layers else unknown(joined.value)
        if rounds.is_constant or run.number < rounds.value - 1:
            return joined
        # The first round may only start the tensor. All others must have added the same.
        if alike < max(2, rounds.value - 1):
            return unknown(joined.value, computed=True)
        # At other sizes this round is not the last, which makes the name true only of what comes after it.
        self._op.provisional_axis = axis
        self._context.totals.add(total := joined + (rounds - rounds.value) * part)
        return total
