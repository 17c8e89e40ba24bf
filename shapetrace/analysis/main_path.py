"""The main path from a call's input to its output, and the changes of shape on it, for the overview."""

from functools import partial
from math import prod

from msgspec import Struct

from shapetrace.analysis.calls import operands_of
from shapetrace.analysis.outline import Outline
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Call, Op, Run, tensors_in

MAX_STOPS = 22
_MAX_DEPTH = 12

PathStop = tuple[Op | Call | None, int]
"""A step and the tensor that it made; the first stop is the input, and has no step."""


class _Path(Struct, order=True, gc=False):
    """The best path found to a tensor. Of two paths, the greater is the better."""

    start: int  # minus the position of its input, so that the first input wins
    products: int
    size: int
    brevity: int
    tensor: int


def _way_to(run: Run, ways: dict[int, _Path], tensor: int, depth: int = 4) -> _Path | None:
    """Its own, or the best of those to what was written into it."""
    if tensor in ways:
        return ways[tensor]
    record = run.tensors[tensor]
    if not depth or not (record.sources or record.writes):
        return None
    written = [output for op in record.writes[-1:] for output in run.ops[op].outputs]
    found = (_way_to(run, ways, other, depth - 1) for other in (*written, *record.sources[:4]))
    return max(filter(None, found), default=None)


def _main_path(run: Run, root: Call) -> list[int]:
    """From the first input that reaches the first output, by the most matrix products and fewest ops."""
    inputs = dict.fromkeys(operands_of(root))
    ways = {t: _Path(-place, 0, prod(run.tensors[t].shape), 0, t) for place, t in enumerate(inputs)}
    previous: dict[int, int] = {}

    way_to, latest = partial(_way_to, run, ways), None
    for op in run.ops[root.first_op : root.end_op]:
        operands = op.reads if op.unread and family_of(run, op) != "index" else op.inputs
        if best := max(filter(None, map(way_to, operands)), default=None):
            for tensor in op.outputs:
                products, size = best.products + bool(op.multiply_adds), prod(run.tensors[tensor].shape)
                latest = ways[tensor] = _Path(best.start, products, size, best.brevity - 1, tensor)
                previous[tensor] = best.tensor
    # A call that raised has no output, and its path ends where the run did.
    end = next(filter(None, map(way_to, tensors_in(root.result))), latest)
    path = [end.tensor] if end else []
    while path and path[-1] in previous:
        path.append(previous[path[-1]])
    return path[::-1]


def _is_one_step(outline: Outline, call: Call, depth: int) -> bool:
    """A stock layer, a call below `depth`, or a repeat of one that was already opened."""
    page = outline.own_variant(call)
    if page is None:
        return not outline.passes_on(call)
    return page.layer > depth or page.call is not call


def shape_changes_on_path(outline: Outline, root: Call) -> list[PathStop]:
    """Each change of shape on the main path, as deep into the calls as fits one table."""
    run, tree = outline.run, outline.tree
    path = _main_path(run, root)
    made = [(run.ops[maker], tensor) for tensor in path[1:] if (maker := run.tensors[tensor].op) is not None]
    above = len(tree.ancestry(root))
    chains = {call: tree.ancestry(run.calls[call])[above:] for call in {op.call for op, _ in made}}
    changes: list[PathStop] = []
    for depth in range(min(max(page.layer for page in outline.pages), _MAX_DEPTH), -1, -1):
        closed = {
            call: next((inner for inner in chain if _is_one_step(outline, inner, depth)), None)
            for call, chain in chains.items()
        }
        stops: list[PathStop] = [(None, tensor) for tensor in path[:1]]
        for op, tensor in made:
            step = closed[op.call] or op
            if stops[-1][0] is step:
                stops.pop()
            stops.append((step, tensor))
        shapes = [(run.tensors[tensor].shape, run.tensors[tensor].axes) for _, tensor in stops]
        changes = [
            stop for place, stop in enumerate(stops) if not place or shapes[place] != shapes[place - 1]
        ]
        if len(changes) <= MAX_STOPS:
            break
    return changes
