"""Axes whose size is decided by values, as after `x[mask]`. Reading such a size reads those values."""

import torch

from shapetrace.ops import BoundArguments
from shapetrace.records.schema import Op, Run

_MAX_DECIDERS = 64


class DataSizes:
    """Per tensor, the axes that values sized and the tensors that held those. `OpWriter` fills it in."""

    def __init__(self, run: Run) -> None:
        self.deciders: dict[int, tuple[tuple[int, ...], tuple[int, ...]]] = {}  # tensor → axes, tensors
        self._tensors = run.tensors

    def follow(self, op: Op, arguments: BoundArguments | None, operands: list[torch.Tensor]) -> None:
        """`arguments` are needed only if some form of the op is sized by values."""
        inherited = [(place, self.deciders[t]) for place, t in enumerate(op.inputs) if t in self.deciders]
        for output in op.outputs:
            record = self._tensors[output]
            axes, deciders = self._decided(op, arguments, operands, record.shape) if arguments else ([], [])
            for place, (own_axes, own_deciders) in inherited:
                if place in op.unread:  # ones_like(x[mask]).sum()
                    record.sources += own_deciders
                if found := self._carried(op, place, own_axes, output):
                    axes += found
                    deciders += own_deciders
            if axes and deciders:
                deciders = list(dict.fromkeys(deciders))
                # The tensor itself depends on them all, which keeps a long loop from piling them up.
                few = deciders if len(deciders) <= _MAX_DECIDERS else [output]
                self.deciders[output] = tuple(sorted(set(axes))), tuple(few)

    def _decided(
        self, op: Op, arguments: BoundArguments, operands: list[torch.Tensor], shape: tuple[int, ...]
    ) -> tuple[list[int], list[int]]:
        """The output axes that this op sizes by values, and the operands that hold those."""
        places = arguments.places().get(arguments.entry.sized_by or "", ())
        if op.name == "getitem":
            for place in places:
                if (mask := operands[place]).dtype is torch.bool and not mask.is_meta:
                    count, sliced = int(mask.count_nonzero()), op.action.links[0] if op.action else ()
                    axes = [axis for axis, size in enumerate(shape) if size == count and axis not in sliced]
                    return axes, [op.inputs[place]]
            return [], []
        if not shape or not places:
            return [], []
        axis = arguments.get("dim")
        return [axis % len(shape) if isinstance(axis, int) else 0], [op.inputs[place] for place in places]

    def _carried(self, op: Op, place: int, axes: tuple[int, ...], output: int) -> list[int]:
        if place and op.action and op.action.family in ("scatter", "assign"):
            return []  # the result has the shape of what is written into
        before, after = self._tensors[op.inputs[place]].shape, self._tensors[output].shape
        if (action := op.action) and action.links and after == self._tensors[op.outputs[0]].shape:
            links = action.links[place]
            linked = [link for axis in axes if axis < len(links) and (link := links[axis]) is not None]
            if action.family == "reshape":  # which links only the first part of an axis that it splits
                is_told = len(linked) == len(axes) and set(axes).isdisjoint(action.along[place])
            else:  # an operand that lends only its shape has no links
                is_told = before != after or links.count(None) < len(links)
            if is_told:
                return linked
        if before == after:
            return list(axes)
        sizes = [before[axis] for axis in axes]
        same = [axis for axis, size in enumerate(after) if size in sizes]
        return same or [axis for axis, size in enumerate(after) if any(size % (s or 1) == 0 for s in sizes)]
