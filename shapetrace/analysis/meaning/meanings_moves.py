"""Titles and sentences for the ops that only move data."""

from math import prod

from shapetrace.analysis.meaning.reading import Describer, Reading, Said
from shapetrace.analysis.phrases import Code, axis_name, axis_of, bracketed, phrase, size_of
from shapetrace.records.schema import Op, Value


def _permute(r: Reading) -> Said:
    moved = [axis for axis, link in enumerate(r.links) if link != axis]
    links = r.linked(list(range(len(r.links))))
    if not moved or len(links) != len(r.links):
        return None
    fields = {"old": r.shape(r.input), "new": r.shape(r.output)}
    sentence = phrase("sentence.permute", **fields)
    last = len(r.after) - 1
    others = [link for link in links if link != last]
    if links[last] != last and others == sorted(others):
        return phrase("title.move_last", axis=r.axis(links.index(last))), sentence
    if len(moved) == 2:
        return phrase("title.swap", axes=r.axes(moved)), sentence
    return phrase("title.reorder", **fields), sentence


def _regrouped(before: tuple[int, ...], after: tuple[int, ...]) -> list[tuple[list[int], list[int]]]:
    """The stretches of axes that a reshape turns into one another, leaving out axes of size 1."""
    old = [axis for axis, size in enumerate(before) if size != 1]
    new = [axis for axis, size in enumerate(after) if size != 1]
    stretches = []
    while old and new:
        left, right = [old.pop(0)], [new.pop(0)]
        while gap := prod(before[axis] for axis in left) - prod(after[axis] for axis in right):
            shorter, rest = (right, new) if gap > 0 else (left, old)
            if not rest:
                break
            shorter.append(rest.pop(0))
        stretches.append((left, right))
    return [(left, right) for left, right in stretches if len(left) + len(right) > 2]


def _reshape(r: Reading) -> Said:
    new = r.shape(r.output)
    if r.before == r.after:
        return r.say("unchanged", new=new)
    stretches = _regrouped(r.before, r.after)
    if not stretches and len(r.after) != len(r.before):
        return r.say("add_axis" if len(r.after) > len(r.before) else "drop_axis", new=new)
    if len(stretches) != 1 or min(map(len, stretches[0])) > 1:
        return r.say("reshape", new=new)
    left, right = stretches[0]
    return r.say("split_axis" if len(left) == 1 else "merge_axes", old=r.old(left), new=r.new(right))


def _subscripts(op: Op) -> list[Value]:
    index = op.args[1] if op.name == "getitem" else []
    return index if isinstance(index, list) else [index]


def _end_kept(op: Op) -> str:
    slices = [part["slice"] for part in _subscripts(op) if isinstance(part, dict) and "slice" in part]
    bounds = [part for part in slices if part != [None, None, None]]
    if len(bounds) != 1 or bounds[0][2] not in (None, 1):
        return "cut"
    return "cut_first" if not bounds[0][0] else "cut_last" if bounds[0][1] is None else "cut"


def _index(r: Reading) -> Said:
    cut, parts = r.resized(), _subscripts(r.op)
    # Lists and tuples are recorded alike, so x[[4, 0]] shows only in the axis that it creates.
    has_list = any(isinstance(part, list) for part in parts) or len(r.created) > parts.count(None)
    if len(r.op.inputs) > 1 or has_list:
        axes = r.removed or r.along
        return r.say("gather", axes=r.axes(axes)) if axes else None
    slicing = r.say(_end_kept(r.op), old=r.old(cut), new=r.new(r.linked(cut))) if cut else None
    if r.removed:
        positions = [part for part in parts if type(part) is int]
        key = "pick_first" if positions == [0] else "pick_last" if positions == [-1] else "pick"
        title, sentence = r.say(key, axes=r.axes(r.removed))
        return title, phrase("sentence.both", first=sentence, second=slicing[1]) if slicing else sentence
    if slicing or r.created:
        return slicing or r.say("add_axis", new=r.shape(r.output))
    if r.along:
        return r.say("cut_all", new=r.new(r.linked(r.along)))
    return r.say("unchanged", new=r.shape(r.output))


def _cat(r: Reading) -> Said:
    axes, inputs = r.along or r.resized(), r.op.inputs
    if len(axes) != 1 or any(len(r.run.tensors[tensor].shape) != len(r.after) for tensor in inputs):
        return None
    parts = [bracketed(size_of(r.run, tensor, axes[0]).text) for tensor in inputs[:6]]
    names = list(filter(None, (axis_name(r.run, tensor, axes[0]) for tensor in (*inputs[:6], r.output))))
    return r.say(
        "cat_parts" if len(parts) <= 3 and names and len(set(parts)) > 1 else "cat",
        axes=Code(min(names, key=len)) if names else phrase("axis.unnamed", position=axes[0]),
        count=len(inputs),
        parts=Code(" + ".join(parts + ["…"] * (len(inputs) > len(parts)))),
        new=r.new(axes),
    )


def _repeat(r: Reading) -> Said:
    # An axis with a new name is repeated too, although at these sizes just once.
    old, new = (r.run.tensors[tensor].axes for tensor in (r.input, r.output))
    renamed = [
        link for axis, link in enumerate(r.links) if link is not None and new[link] not in (None, old[axis])
    ]
    grown = sorted({*r.linked(r.resized()), *r.created, *renamed})
    return r.say("repeat", new=r.new(grown)) if grown else r.say("unchanged", new=r.shape(r.output))


def _split(r: Reading) -> Said:
    axes = tuple(axis_of(r.run, r.input, axis) for axis in r.along or r.removed)
    return r.say("split", axes=axes, count=len(r.op.outputs)) if axes else None


def _copy(r: Reading) -> Said:
    before, after = r.run.tensors[r.input], r.run.tensors[r.output]
    if before.dtype != after.dtype:
        return r.say("convert", old=Code(before.dtype), new=Code(after.dtype))
    return r.say("unchanged", new=r.shape(r.output))


def _pad(r: Reading) -> Said:
    amounts = r.argument(1, "pad")
    crops = isinstance(amounts, list) and any(type(amount) is int and amount < 0 for amount in amounts)
    return r.resizing("crop" if crops else "pad")


DESCRIBERS: dict[str, Describer] = {
    "permute": _permute,
    "reshape": _reshape,
    "index": _index,
    "cat": _cat,
    "repeat": _repeat,
    "split": _split,
    "copy": _copy,
    "pad": _pad,
    "unfold": lambda r: r.resizing("unfold"),
    "roll": lambda r: r.working_along("roll"),
    "flip": lambda r: r.working_along("flip"),
    "stack": lambda r: r.say("stack", count=len(r.op.inputs), new=r.shape(r.output)),
    "assign": lambda r: r.say("assign", new=r.shape(r.output)),
}
