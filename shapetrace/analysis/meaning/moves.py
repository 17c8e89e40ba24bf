"""Words for an op whose formula only copies cells, from the roles of its axes alone.

So `x.permute(0, 2, 1)`, `einsum("btd->bdt", x)` and `rearrange(x, "b t d -> b d t")` read the same.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import prod

from shapetrace.analysis.meaning.fields import border_in_words, margins_in_words
from shapetrace.analysis.meaning.op_roles import UNTOUCHED, OpRoles
from shapetrace.analysis.meaning.op_words import OpDescription, filled, in_sequence, words
from shapetrace.analysis.phrases import Code, Phrase, bracketed, phrase, size_of
from shapetrace.ops.entries.reshaping import regrouped
from shapetrace.ops.expressions import Read, bounds, ravel
from shapetrace.ops.parameters import is_mask

_MAX_PARTS = 6
_REGROUPING = {*UNTOUCHED, "split", "merged", "regrouped"}


def move_in_words(op: OpRoles, family: str) -> OpDescription | None:
    """None where the roles do not add up to a move that has a name."""
    if len(op.op.outputs) > 1:
        return None
    if len(op.operands) > 1:
        return _joined(op)
    if family == "cat" and "dim" in op.bound.arguments:
        axis = op.name(op.bound.arguments["dim"])
        return OpDescription(phrase("title.cat", axes=axis), phrase("sentence.cat_alone", axes=axis))
    if op.main != op.bound.ordered_operands[0]:  # it replaces the values of its first operand by another's
        return None
    kinds = {role.kind for role in op.main_roles}
    stays_in_place = [role.to for role in op.main_roles] == [(axis,) for axis in range(len(op.result_shape))]
    if "padded" in kinds:
        return _padded(op) if stays_in_place and kinds <= {"kept", "padded", "sliced"} else None
    if not (op.formula and isinstance(read := op.formula.value, Read)):
        return None
    if "gathered" in kinds:
        return _gathered(op) if family in ("index", "gather") else None
    if "diagonal" in kinds:
        is_plain = kinds <= {"kept", "diagonal"}
        return words(op, "diagonal", "index", axes=_input_axes(op, "diagonal")) if is_plain else None
    if kinds <= {*UNTOUCHED, "picked", "sliced"} and family == "index":
        return _selected(op)
    if stays_in_place and kinds <= {"kept", "sliced"} and "sliced" in kinds:
        return _sliced(op)
    if prod(op.result_shape) > prod(op.main.shape) or family == "repeat":
        return _repeated(op) if kinds <= {*UNTOUCHED, "repeated"} else None
    if kinds == {"kept"} and op.main.rank == len(op.result_shape) and op.operands[op.main].is_reordered:
        return _rearranged(op) if family != "permute" and _renames(op) else _reordered(op)
    if _keeps_order(op, read):
        return _reshaped(op, family)
    return _rearranged(op) if kinds <= _REGROUPING and family != "unfold" else None  # windows may overlap


def _input_axes(op: OpRoles, *kinds: str) -> tuple[Code | Phrase, ...]:
    return tuple(op.axis_of(op.main.id, axis) for axis in op.having(*kinds))


def _renames(op: OpRoles) -> bool:
    """Whether a kept axis is kept only because another, which it takes in or gives off, has size 1 here."""
    return any(map(op.is_renamed, op.having("kept")))


def _unchanged(op: OpRoles) -> OpDescription:
    return words(op, "unchanged")


def joined_axis(op: OpRoles) -> int | None:
    """The axis along which several operands are laid end to end, if they are."""
    moved = [
        [(axis, role.kind, role.to) for axis, role in enumerate(roles.axes) if role.kind != "kept"]
        for roles in op.operands.values()
    ]
    match moved:
        case [[(axis, "padded", (to,))], *others] if others and axis == to:
            return axis if all(other == moved[0] for other in others) else None
    return None


def _joined(op: OpRoles) -> OpDescription | None:
    parts = [operand.id for operand in op.operands]
    axis = joined_axis(op)
    if axis is None:
        is_stacked = [op.result_shape[made] for made in op.roles.made] == [len(parts)] and op.is_pointwise
        return words(op, "stack", "stack", count=len(parts)) if is_stacked else None
    shown = parts[:_MAX_PARTS]
    sizes = [bracketed(size_of(op.run, tensor, axis).text) for tensor in shown]
    axes = op.axis_of(op.result, axis)
    lengths = Code(" + ".join(sizes + ["…"] * (len(parts) > len(shown))))
    title, sentence, _ = words(op, "cat", axes=axes, parts=lengths)
    if len({size_of(op.run, tensor, axis) for tensor in parts}) == 1:
        sentence = phrase("sentence.cat_equal", count=len(parts), length=size_of(op.run, parts[0], axis))
    return OpDescription(title, sentence)


def _padded(op: OpRoles) -> OpDescription:
    by_margins = defaultdict(list)
    for axis in op.worked:
        by_margins[op.margins(axis)].append(axis)
    sentences = []
    for (before, after), axes in by_margins.items():
        sizes = {"axes": op.names(axes), "old": op.old(axes), "new": op.new(axes)}
        if min(before, after) >= 0:
            sentences.append(phrase("sentence.pad", margins=margins_in_words([(before, after)]), **sizes))
            continue
        first, *second = (
            phrase(f"margin.{'add' if amount > 0 else 'drop'}_{end}", count=abs(amount))
            for end, amount in (("start", before), ("end", after))
            if amount
        )
        changes = phrase("margin.both_ends", first=first, second=second[0]) if second else first
        sentences.append(phrase("sentence.crop", changes=changes, **sizes))
    crops = any(min(margins) < 0 for margins in by_margins)
    title = filled(op, "title.pad_and_crop" if crops else "title.pad")
    return OpDescription(
        title, in_sequence(*sentences, phrase("sentence.border", border=border_in_words(op)))
    )


def _gathered(op: OpRoles) -> OpDescription:
    steering = [operand for operand, roles in op.roles.operands.items() if roles.steers]
    by_mask = steering and all(is_mask(operand.dtype) for operand in steering)
    return words(op, "masked" if by_mask else "gather", "gather", axes=_input_axes(op, "gathered"))


def _written_slices(op: OpRoles) -> dict[int, slice]:
    """By axis, those of a subscript that are more than `:`. They tell a rule from a coincidence of sizes."""
    index = op.bound.given.get("index", ())
    items = [item for item in (index if isinstance(index, tuple) else (index,)) if item is not None]
    gap = items.index(...) if ... in items else len(items)
    return {
        place if place < gap else place + op.main.rank - len(items): item
        for place, item in enumerate(items)
        if isinstance(item, slice) and item != slice(None)
    }


def _sliced(op: OpRoles) -> OpDescription:
    axes = op.having("sliced")
    role, (_, after) = op.main_roles[axes[0]], op.margins(axes[0])
    written = _written_slices(op).get(axes[0], slice(None))
    if len(axes) > 1 or (role.step == 1 and written.step not in (None, 1)):
        key = "cut"
    elif role.step > 1:
        key = "cut_every"
    elif role.start == 0:
        key = "cut_first"
    else:
        key = "cut_last" if after == 0 and written.stop is None else "cut"
    return words(op, key, old=op.old(axes), new=op.new(op.becomes(axes)), step=role.step, start=role.start)


def _selected(op: OpRoles) -> OpDescription:
    slicing = _sliced(op) if op.having("sliced") else None
    if picked := op.having("picked", "broadcast"):
        start, last = op.main_roles[picked[0]].start, op.main.shape[picked[0]] - 1
        key = "pick_several" if len(picked) > 1 else {last: "pick_last", 0: "pick_first"}.get(start, "pick")
        axes = _input_axes(op, "picked", "broadcast")
        title = phrase("title.pick" if len(picked) > 1 else f"title.{key}", axes=axes)
        sentence = phrase(f"sentence.{key}", axes=axes)
        return OpDescription(title, in_sequence(sentence, slicing.sentence) if slicing else sentence)
    if slicing or op.roles.made:
        return slicing or words(op, "add_axis", count=len(op.roles.made))
    whole = _written_slices(op)
    return words(op, "cut_all", new=op.new(whole)) if whole else _unchanged(op)


def _repeated(op: OpRoles) -> OpDescription | None:
    # An axis with a new name is repeated too, although at these sizes just once.
    renamed = [axis for axis in op.having("kept") if op.is_renamed(axis)]
    grown = sorted({*op.becomes(op.having("repeated") + renamed), *op.roles.made})
    if op.operands[op.main].is_reordered:
        return words(op, "repeat", "repeat", new=op.new_shape)
    return words(op, "repeat", "repeat", new=op.new(grown)) if grown else _unchanged(op)


def _reordered(op: OpRoles) -> OpDescription:
    targets = [role.to[0] for role in op.main_roles]
    moved = [axis for axis, target in enumerate(targets) if target != axis]
    last = len(targets) - 1
    others = [target for target in targets if target != last]
    if targets[last] != last and others == sorted(others):
        return words(op, "move_last", "permute", axis=op.name(targets.index(last)))
    return (
        words(op, "swap", "permute", axes=op.names(moved))
        if len(moved) == 2
        else words(op, "reorder", "permute")
    )


def _keeps_order(op: OpRoles, read: Read) -> bool:
    """Whether the result holds all of the operand's elements, in the same order."""
    assert op.formula
    position, before, after = op.formula.position, op.main.shape, op.result_shape
    return prod(before) == prod(after) and (
        read.position in (position, regrouped(position, after, before))
        or bounds(ravel(read.position, before) - ravel(position, after)) == (0, 0)
    )


def _regroupings(op: OpRoles) -> Iterator[OpDescription]:
    for axis in op.having("split"):
        yield words(op, "split_axis", old=op.old([axis]), new=op.new(op.main_roles[axis].to))
    merged = op.having("merged")
    for target in op.becomes(merged):
        axes = [axis for axis in merged if op.main_roles[axis].to == (target,)]
        yield words(op, "merge_axes", old=op.old(axes), new=op.new([target]))


def _reshaped(op: OpRoles, family: str) -> OpDescription:
    added = len(op.result_shape) - op.main.rank
    if op.main.shape == op.result_shape:
        return words(op, "dropout_off") if family == "dropout" else _unchanged(op)
    if added and len(op.having(*UNTOUCHED)) == op.main.rank and not _renames(op):
        return words(op, "add_axis" if added > 0 else "drop_axis", "reshape", count=abs(added))
    match list(_regroupings(op)):
        case [OpDescription(title, sentence)] if not op.having("regrouped", "other"):
            return OpDescription(title, sentence, "reshape")
    return words(op, "reshape", "reshape")


def _rearranged(op: OpRoles) -> OpDescription:
    parts = [] if op.having("regrouped") else [part.sentence for part in _regroupings(op)]
    title, sentence, _ = words(op, "rearrange")
    return OpDescription(title, in_sequence(*parts, sentence), "reshape")
