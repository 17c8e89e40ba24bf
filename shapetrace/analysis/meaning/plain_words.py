"""Puts a page's words into an op's phrases: its variables for "operand 2", and "time" for `seq_len`."""

from collections.abc import Callable, Mapping
from typing import Any

from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.analysis.glossary.senses import AxisKind
from shapetrace.analysis.ideas import Ideas
from shapetrace.analysis.meaning.op_roles import OpRoles
from shapetrace.analysis.meaning.op_words import has_words
from shapetrace.analysis.phrases import Code, Phrase, phrase, size_of
from shapetrace.ops.recorded import family_of, is_axis
from shapetrace.records.schema import AxisRef

_DIRECTIONS = ("axis", "axes", "positions")  # fields that hold axes, as opposed to their sizes
_WITHOUT_OWNER = {"axis.of": "axis.unnamed", "axis.several_of": "axis.several"}
_ONLY_OPERAND = phrase("operand.only", number=1)


def _rewritten(value: Any, change: Callable[[str, Any], Any], field: str = "") -> Any:
    """With `change(field, part)` for every part of it, the innermost first."""
    if isinstance(value, Phrase):
        value = Phrase(
            value.key, tuple([(name, _rewritten(part, change, name)) for name, part in value.fields])
        )
    elif isinstance(value, tuple):
        value = tuple([_rewritten(part, change, field) for part in value])
    return change(field, value)


def with_variables(words: Phrase, op: OpRoles, names: Mapping[int, str]) -> Phrase:
    """`names` has what the page calls some of the op's tensors."""
    known = {
        op.mention(tensor): Code(names[tensor]) for tensor in (*op.op.inputs, op.result) if tensor in names
    }

    def change(field: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return with_one_owner(value)
        return known.get(value, value) if isinstance(value, Phrase) else value

    result: Phrase = _rewritten(words, change)
    return result


def with_origins(title: Phrase, op: OpRoles, ideas: Ideas) -> Phrase:
    """An axis without a name is called "the features" or "the positions", where its origin tells."""
    owners = {op.mention(tensor): tensor for tensor in (*op.op.inputs, op.result)}
    # What a softmax or an argmax chooses among are classes, experts or codes, though a layer made them.
    chooses = family_of(op.run, op.op) == "softmax" or op.op.name in ("argmax", "argmin")

    def change(field: str, value: Any) -> Any:
        if isinstance(value, Phrase) and value.key == "axis.of" and value["owner"] in owners:
            counted = ideas.counted_by(owners[value["owner"]], value["position"])
            return phrase(f"noun.{counted}") if counted and not (chooses and counted == "feature") else value
        return tuple(dict.fromkeys(value)) if field in _DIRECTIONS and isinstance(value, tuple) else value

    result: Phrase = _rewritten(title, change)
    return result


def with_one_owner(axes: tuple[Any, ...]) -> tuple[Any, ...]:
    """Says "axes 2 and 3 of x" in place of "axis 2 of x and axis 3 of x"."""
    unnamed = [axis for axis in axes if isinstance(axis, Phrase) and axis.key == "axis.of"]
    if len(unnamed) < 2 or len({axis["owner"] for axis in unnamed}) > 1:
        return axes
    positions = tuple(axis["position"] for axis in unnamed)
    merged = phrase("axis.several_of", positions=positions, owner=unnamed[0]["owner"])
    return (*(axis for axis in axes if axis not in unnamed), merged)


def axes_by_size(op: OpRoles) -> dict[Code, AxisRef]:
    """For each size of an op's tensors, as a title prints it, an axis that has it."""
    tensors = (op.run.tensors[tensor] for tensor in (*op.op.inputs, *op.op.outputs))
    return {size_of(op.run, t.id, axis): (t.id, axis) for t in tensors for axis in range(len(t.shape))}


def kinds_in(op: OpRoles, glossary: Glossary) -> dict[Code, AxisKind | None]:
    """What each size of an op's tensors counts. In a spectrum, a length no longer counts what it did."""
    if any("complex" in op.run.tensors[tensor].dtype for tensor in op.op.inputs):
        return {}
    return {size: glossary.kind(*axis) for size, axis in axes_by_size(op).items()}


def with_nouns(title: Phrase, kinds: Mapping[Code, AxisKind | None]) -> Phrase:
    """An axis is called by what it counts, unless another size of the op counts the same.

    It is never an axis "of the input", which in a title would mean the page's.
    """
    counted = list(kinds.values())

    def change(field: str, value: Any) -> Any:
        if isinstance(value, Phrase) and value.key in _WITHOUT_OWNER and value["owner"] == _ONLY_OPERAND:
            return Phrase(_WITHOUT_OWNER[value.key], value.fields[:1])
        kind = (
            kinds.get(value) if isinstance(value, Code) and (field in _DIRECTIONS or is_axis(field)) else None
        )
        is_clear = kind and has_words(f"noun.{kind}") and (counted.count(kind) == 1 or kind == "time")
        return phrase(f"noun.{kind}") if is_clear else value

    result: Phrase = _rewritten(title, change)
    return result
