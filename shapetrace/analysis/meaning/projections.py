"""Titles for a linear layer that is no part of an idea, for `StepWords`."""

from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.analysis.meaning.contents import HEAVY, Contents
from shapetrace.analysis.meaning.op_roles import OpRoles
from shapetrace.analysis.meaning.op_words import has_words
from shapetrace.analysis.meaning.plain_words import axes_by_size, kinds_in
from shapetrace.analysis.phrases import Phrase, phrase
from shapetrace.records.schema import Op

_FINISHING = ("softmax", "interpolate")  # after which scores are still the same scores


def title_of_projection(contents: Contents, glossary: Glossary, op: OpRoles, title: Phrase) -> Phrase:
    """A linear map is told by what it takes to what, by its place in the model, or by its sizes."""
    (_, old), (_, new) = title.fields
    kinds, axes = kinds_in(op, glossary), axes_by_size(op)
    sense = glossary.sense(new.text)
    source: str | None = kinds.get(old)
    target: str | None = kinds.get(new)
    if sense and sense.key == "horizon":  # a hidden layer may be as wide as the forecast is long
        target = None if contents.ideas.is_summed_later(*axes[new]) else "horizon"
    is_on_last_axis = title.key == "title.linear"  # a convolution's channels are its features
    if source is None and is_on_last_axis:
        source = contents.ideas.counted_by(op.main.id, -1)
    taken, made = (contents.run.tensors[axes[size][0]].shape[axes[size][1]] for size in (old, new))
    keys = [f"{source}_{target}", f"to_{target}", *["output"] * is_output_layer(contents, op.op, made)]
    noun = f"noun.{source}"
    if source not in (None, "feature", "channel") and has_words(noun):
        keys.append("along")
    elif source is None and is_on_last_axis and _was_moved_last(contents, op):
        keys.append("unknown" if old.text.isdecimal() else "along_size")
    elif source is None and is_on_last_axis and contents.ideas.is_unclear(op.main.id):
        keys.append("last")
    keys.append("widen" if made > taken else "narrow" if made < taken else "same")
    key = next(key for key in keys if has_words(f"projection.{key}"))
    return phrase(f"projection.{key}", old=old, new=new, axis=phrase(noun) if key == "along" else "")


def _was_moved_last(contents: Contents, op: OpRoles) -> bool:
    """Whether a linear map's input was transposed for it, and so need not end in its features."""
    maker = contents.run.tensors[op.main.id].op
    return maker is not None and contents.families(contents.run.ops[maker]) == {"permute"}


def _is_worked_on(contents: Contents, op: Op) -> bool:
    """Whether its result goes on into a gate, a sum or the like. A loss, being one number, is none."""
    made = set(op.outputs)
    for later in contents.run.ops[op.id + 1 :]:
        if not made.isdisjoint(later.reads):
            made.update(later.outputs)
            is_heavy = contents.effort(later) == HEAVY and contents.families(later).isdisjoint(_FINISHING)
            is_gate = any(idea.role == "gate" for idea in contents.ideas.at(later.id))
            if is_gate or (is_heavy and any(contents.run.tensors[tensor].shape for tensor in later.outputs)):
                return True
    return False


def is_output_layer(contents: Contents, op: Op, size: int) -> bool:
    """Whether it ends the run's several matrix products, or its twins do, and an output has its size."""
    run = contents.run

    def ends(each: Op) -> list[tuple[int, ...]]:
        return [run.tensors[tensor].shape for tensor in (*each.inputs, *each.outputs)]

    later = (run.ops[number] for number in range(op.id + 1, len(run.ops)))
    is_square = len(set(ends(op))) < len(ends(op))  # and so its like may follow from it
    is_last = all(not is_square and ends(each) == ends(op) for each in later if each.multiply_adds)
    is_kept = size == 1 or any(size in run.tensors[tensor].shape for tensor in run.outputs)
    is_in_branch = any(idea.role == "residual" for idea in contents.ideas.at(op.id))
    return (
        is_last
        and is_kept
        and not is_in_branch
        and not _is_worked_on(contents, op)
        and any(earlier.multiply_adds for earlier in run.ops[: op.id])
    )
