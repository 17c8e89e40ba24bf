"""Keeps blocks of a large tensor beside its corner, which holds neither a whole sum nor a whole series.

| For | Block |
|---|---|
| Working out an op's first cells | What its formula reads there: for `linear`, `x[0, 0, :]`, `weight[:2]` |
| Curves, in a run on series | A line along each axis, from the first cell |
| The forecast of a target, which is the last channel | Of inputs and outputs, the first line and the last |
| Heat maps | The first planes of a softmax, and in a run on images of the input and each convolution |

A *site* is one place in the model's code, reached through one chain of calls. The layers of a stack share
theirs. A page opens with the first of them, and so it is only there that all this is worth its time.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from math import prod
from operator import attrgetter, le

import torch
from msgspec import Struct

from shapetrace.capture.tensors.live import LiveTensor, LiveTensors
from shapetrace.capture.tensors.samples import Sampler, corner_of
from shapetrace.ops import BoundOp
from shapetrace.ops.expressions import CellExpr, Index, Shape, bounds
from shapetrace.ops.recorded import call_key
from shapetrace.ops.rewriting import substitute
from shapetrace.records.schema import Op, Run, Tensor

MAX_BLOCK_ELEMENTS = 1 << 14
_LINE_ELEMENTS = 1 << 13
_OUTPUT_BYTES = 1 << 19
_SHORT_AXIS = 32  # a line takes along all of such an axis, as it may count a series' channels
_SOFTMAX_SIDE, _IMAGE_SIDE, _FEATURE_MAP_SIDE = 256, 112, 32
_MIN_IMAGE_SIDE, _COLOURS = 16, 3
_MAX_RESULTS = 3  # of one op that get lines
# What is plotted is kept again at a site's later ops, within both limits.
_MAX_ROUNDS, _SITE_ELEMENTS = 16, 1 << 16
_MAX_SHAPES = 64  # at one site. A dense network has one for each layer, and a sequence that grows any number
_SHAPE = attrgetter("shape")
_MOVES = frozenset({
    "permute", "reshape", "unfold", "index", "split", "cat", "stack", "repeat", "pad", "roll", "flip",
    "gather", "embedding", "factory",
})  # fmt: skip

BlockBounds = tuple[Shape, Shape]
"""Its shape, and the steps between its cells if any is more than 1."""

_MAX_REMEMBERED = 4096
_first_reads: dict[Hashable, list[tuple[int, BlockBounds]]] = {}  # by how an op was called, in any recording


class _Plan(Struct):
    """The blocks that are kept at one site, each under its tensor's place among the inputs and outputs."""

    blocks: list[tuple[int, BlockBounds]]
    rounds: int  # in how many more calls
    call: int  # the last in which they were kept; a plot shows only a loop's first round


class Blocks:
    """Fills in `Tensor.blocks`. `TensorTable` calls it for each input, and `OpWriter` after each op.

    `keep_outputs` is called when the model has returned.
    """

    def __init__(self, run: Run, sampler: Sampler) -> None:
        self._run, self._sampler = run, sampler
        self._output_sampler = Sampler(budget_bytes=_OUTPUT_BYTES)
        self._has_series = self._has_images = False
        self._sites: dict[Hashable, int] = {}
        self._site_of_call: dict[int | None, int] = {None: -1}
        self._plans: dict[Hashable, dict[tuple[Shape, ...], _Plan]] = defaultdict(dict)

    def keep_input(self, record: Tensor, tensor: torch.Tensor) -> None:
        shape = record.shape
        if record.dtype.startswith(("float", "bfloat", "uint8")) and len(shape) > 1:
            is_image = len(shape) == 4 and shape[1] in (1, 3) and min(shape[2:]) >= _MIN_IMAGE_SIDE
            self._has_images |= is_image
            self._has_series |= not is_image
            for block in [_thinned_planes(shape, _IMAGE_SIDE)] if is_image else _port_lines(shape):
                self._keep(record, tensor, block, self._sampler)

    def keep_outputs(self, outputs: Iterable[int], live: LiveTensors) -> None:
        """They come last, when a long run has spent its budget, and so have a small one of their own."""
        records = (self._run.tensors[id] for id in outputs if self._has_series)
        wanted = {each.id for each in records if not each.is_whole and "float" in each.dtype}
        for tensor in live.with_records(wanted) if wanted else ():
            if record := live.record_of(tensor):
                for block in _port_lines(record.shape):
                    self._keep(record, tensor, block, self._output_sampler)

    def keep(self, op: Op, operands: Sequence[torch.Tensor], results: Sequence[LiveTensor]) -> None:
        if not (self._sampler.has_cut and (self._has_series or _computes_along_an_axis(op))):
            return
        records = list(map(self._run.tensors.__getitem__, op.inputs + op.outputs))
        for record in records:
            if record.values is not None and record.values.shape != record.shape:
                break
        else:
            return
        plans = self._plans[self._site(op.call), op.span, op.name]
        if (plan := plans.get(shapes := tuple(map(_SHAPE, records)))) is None:
            if len(plans) == _MAX_SHAPES:
                return
            plan = plans[shapes] = self._plan(op, records)
            blocks = plan.blocks + self._for_sums(op, records)
        elif plan.rounds and plan.call != op.call:
            plan.rounds, plan.call = plan.rounds - 1, op.call
            blocks = plan.blocks
        else:
            return
        tensors = [*operands, *[result.ref() for result in results]]
        for place, block in blocks:
            if (tensor := tensors[place]) is not None:
                self._keep(records[place], tensor, block, self._sampler)

    def _keep(self, record: Tensor, tensor: torch.Tensor, block: BlockBounds, sampler: Sampler) -> None:
        shape, steps = block
        if record.values is None or record.holding(record.shape if steps else shape):
            return
        # Cells are read straight from memory, so the tensor must still be what its record says.
        if tensor.shape == record.shape and (values := sampler.read_block(tensor, shape, steps)):
            record.blocks += (values,)

    def _site(self, call: int) -> int:
        known, chain = self._site_of_call, []
        at: int | None = call
        while at not in known:
            chain.append(self._run.calls[at or 0])
            at = chain[-1].parent
        for each in reversed(chain):
            # The layers of one `nn.Sequential` are all called from the same line.
            name = each.path.rpartition(".")[2] if each.kind == "layer" else each.name
            known[each.id] = self._sites.setdefault((known[each.parent], each.span, name), len(self._sites))
        return known[call]

    def _plan(self, op: Op, records: list[Tensor]) -> _Plan:
        family, first = op.action and op.action.family, len(op.inputs)
        blocks = []
        for place, result in enumerate(records[first:][:_MAX_RESULTS], first):
            if family == "softmax" and len(result.shape) > 1:
                blocks.append((place, _cut_planes(result.shape)))
            elif family == "conv" and self._has_images and len(result.shape) == 4:
                return _Plan([(place, _thinned_planes(result.shape, _FEATURE_MAP_SIDE))], 0, op.call)
            # With four axes, as of heads, one line is too small a part to be worth a plot.
            is_plotted = family == "fft" or len(result.shape) - result.shape.count(1) < 4
            if self._has_series and is_plotted and not result.dtype.startswith(("int", "bool")):
                blocks += [(place, line) for line in _lines(result.shape)]
        if family == "attention":
            blocks += self._for_sums(op, records)
        elements = sum([prod(shape) for _, (shape, _) in blocks])
        rounds = min(_SITE_ELEMENTS // elements, _MAX_ROUNDS) if elements else 0
        return _Plan(blocks, max(rounds - 1, 0), op.call)

    def _for_sums(self, op: Op, records: list[Tensor]) -> list[tuple[int, BlockBounds]]:
        if not (op.action and op.outputs and _computes_along_an_axis(op)) or op.in_place:
            return []
        key = call_key(self._run, op)
        if (blocks := _first_reads.get(key)) is None:
            if len(_first_reads) == _MAX_REMEMBERED:
                _first_reads.clear()
            shapes = _first_read(BoundOp(self._run, op), all_rows=op.action.family == "attention").items()
            blocks = _first_reads[key] = [
                (place, (shape, ())) for place, shape in shapes if prod(shape) <= MAX_BLOCK_ELEMENTS
            ]
        return blocks


def _computes_along_an_axis(op: Op) -> bool:
    return op.action is not None and op.action.family not in _MOVES and any(op.action.along)


@lru_cache(maxsize=1024)
def _lines(shape: Shape) -> list[BlockBounds]:
    """Those that neither the corner nor a longer one holds."""
    lines: list[Shape] = []
    for along in sorted(range(len(shape)), key=lambda axis: -shape[axis]):
        line = [min(size, _LINE_ELEMENTS if axis == along else 1) for axis, size in enumerate(shape)]
        short = [axis for axis in range(1, len(shape)) if axis != along and 1 < shape[axis] <= _SHORT_AXIS]
        for axis in short[:1] if len(shape) - shape[1:].count(1) < 4 and along else ():
            line[axis] = min(shape[axis], _LINE_ELEMENTS // (line[along] or 1))
        if shape[along] > 1 and not any(all(map(le, line, held)) for held in (corner_of(shape), *lines)):
            lines.append(tuple(line))
    # The first axis counts samples, unless it is as long as a series.
    return [(line, ()) for line in lines if line[0] == 1 or line[0] > _SHORT_AXIS]


def _port_lines(shape: Shape) -> list[BlockBounds]:
    """Of an input or output. Where they lack part of a sample that is one plane, also its edges."""
    blocks, plane = [*_lines(shape)], [axis for axis in range(1, len(shape)) if shape[axis] > 1]
    if len(plane) != 2 or any(line[1:] == shape[1:] for line, _ in blocks):
        return blocks
    for along, across in (plane, plane[::-1]):
        sizes, steps = [1] * len(shape), [1] * len(shape)
        sizes[along], sizes[across], steps[across] = shape[along], 2, shape[across] - 1
        if prod(sizes) <= MAX_BLOCK_ELEMENTS:
            blocks.append((tuple(sizes), tuple(steps)))
    return blocks


def _cut_planes(shape: Shape) -> BlockBounds:
    """Thinning them would lose a weight on the token before."""
    plane = [min(size, _SOFTMAX_SIDE) for size in shape[-2:]]
    heads = [min(shape[-3], max(MAX_BLOCK_ELEMENTS // (prod(plane) or 1), 1))] if len(shape) > 3 else []
    return (*[1] * (len(shape) - len(heads) - 2), *heads, *plane), ()


def _thinned_planes(shape: Shape, side: int) -> BlockBounds:
    step = -(-max(*shape[2:], 1) // side)
    plane = [-(-size // step) for size in shape[2:]]
    return (1, min(shape[1], _COLOURS), *plane), (1, 1, step, step) if step > 1 else ()


def _first_read(op: BoundOp, all_rows: bool) -> dict[int, Shape]:
    """By an operand's place, the leading block that holds what the first two cells of the result read.

    With `all_rows`, those of each row. The weights of fused attention can be computed from that.
    """
    formula, shapes = op.formula(), dict[int, Shape]()
    if formula is None:
        return shapes
    longer = [index for index in formula.position if index.size > 1]
    first: dict[Index, CellExpr] = {
        **dict.fromkeys(formula.position, 0),
        **{index: Index(2) for index in longer[-1:]},
        **{index: index for index in formula.position[-2:-1] if all_rows},
    }
    for access in formula.accesses():
        if (place := access.tensor.place) is not None:
            ends = [
                bounds(first.get(at, at) if type(at) is Index else substitute(at, first))
                for at in access.position
            ]
            sizes = zip(ends, access.tensor.shape, shapes.get(place, (1,) * len(ends)))
            shapes[place] = tuple(
                [min(max(end[1] + 1, least), size) if end else size for end, size, least in sizes]
            )
    return shapes
