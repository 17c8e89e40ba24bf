"""Which input cells each cell of an op's output came from."""

from collections.abc import Callable

from shapetrace.analysis.cells import follow_computed, follow_indexing, follow_moves
from shapetrace.analysis.cells.links import Link, Rule, aligned, every, link, same
from shapetrace.analysis.cells.operands import UNREADABLE, Operands, Unknown
from shapetrace.records.schema import Op, Run

_BY_NAME: dict[str, Callable[[Operands], list[Link]]] = {
    name: follower
    for module in (follow_moves, follow_indexing, follow_computed)
    for names, follower in module.FOLLOWERS.items()
    for name in names.split()
}
_CELL_BY_CELL = frozenset({"elementwise", "activation", "dropout", "copy", "permute"})
_WHOLE_AXES = frozenset({"reduce", "softmax", "fft"})
# In those families, but they read other cells than their axes suggest.
_IRREGULAR = frozenset({"einops.reduce", "trace", "nll_loss", "renorm", "grad"})


def follow(run: Run, op: Op, output: int = 0) -> list[Link] | None:
    """The links from one of `op`'s outputs to its operands, or None where they are not certain.

    They hold for the output's recorded cells. A cell that no link reaches is a constant, such as padding.
    """
    if op.opaque or output >= len(op.outputs):
        return None
    call = Operands(run, op, output)
    if call.output.values is None or 0 in call.output.shape:
        return None
    try:
        return _BY_NAME.get(call.name, _from_action)(call)
    except UNREADABLE:
        return None


def _from_action(call: Operands) -> list[Link]:
    """For the families in which an axis is either kept index by index, or read as a whole."""
    op, tensors = call.op, call.run.tensors
    untouched = call.output.same_as
    if untouched is not None and tensors[untouched].shape == call.output.shape:
        return [link(tensors[untouched], aligned(call.output.shape))]
    action = op.action
    if action is None or call.name in _IRREGULAR or len(action.links) != len(op.inputs):
        raise Unknown
    mixes = action.family in _WHOLE_AXES
    if not (mixes or action.family in _CELL_BY_CELL) or tensors[op.outputs[0]].shape != call.output.shape:
        raise Unknown

    links = []
    for place, (id, targets) in enumerate(zip(op.inputs, action.links)):
        if place in op.unread:
            continue
        mixed = action.along[place] if action.along else ()
        rules = []
        for axis, (size, target) in enumerate(zip(tensors[id].shape, targets)):
            if target is not None and axis not in mixed and size in (1, call.output.shape[target]):
                rules.append(same(size, target))
            elif size == 1 or (mixes and place == 0 and (target is None or axis in mixed)):
                rules.append(_transformed(call, size) if action.family == "fft" else every(size))
            else:
                raise Unknown
        links.append(link(tensors[id], rules))
    return links


def _transformed(call: Operands, size: int) -> Rule:
    """A Fourier transform of a given length ignores the input beyond it."""
    length = call.get(1, "n s")
    if length is None:
        return every(size)
    if type(length) is not int:
        raise Unknown
    return Rule(size, length=length // 2 + 1 if call.name in ("fft_irfft", "fft_hfft") else length)
