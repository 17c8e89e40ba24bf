"""What a step or a stretch of steps is for, judged from the ops inside it and the author's own names."""

import re
from collections import Counter
from math import prod

from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.meaning.meanings import MOVES, Meaning, family_of, meaning_of
from shapetrace.analysis.meaning.meanings_computed import arithmetic_of
from shapetrace.analysis.page.steps import inputs_of, outputs_of
from shapetrace.analysis.phrases import Code, Phrase, axis_name, phrase, shape_in_names, size_of
from shapetrace.records.schema import Call, Op, Run

_INCIDENTAL = MOVES | {"dropout", "factory", "elementwise", "other"}


def main_op(tree: CallTree, item: Op | Call) -> Op | None:
    """The op that a step stands for. A call of the model's own code has none."""
    if isinstance(item, Op):
        return item
    ops = [step for step in tree.invocations[item.id] if isinstance(step, Op)] if item.kind != "code" else []
    if item.raised:
        return next((op for op in ops if op.error is not None), None)
    if item.module is None and len(ops) > 1:  # one of torch's helper functions, which its name tells best
        return None
    return max(
        reversed(ops), key=lambda op: (bool(op.multiply_adds), family_of(op) not in _INCIDENTAL), default=None
    )


def callee_name(call: Call) -> str:
    """A module's class, a function's own name, or the class that a constructor builds."""
    owner, _, function = call.name.rpartition(".")
    return call.module or (owner if owner and function.startswith("__") else function)


def decomposes(run: Run, call: Call) -> bool:
    """Whether a call returns two parts of its one input, one being the input less the other."""
    inputs, outputs = inputs_of(run, call), outputs_of(call)
    if len(inputs) != 1 or len(outputs) != 2:
        return False
    makers = [run.tensors[tensor].op for tensor in outputs]
    return any(
        maker is not None and run.ops[maker].name == "sub" and run.ops[maker].inputs == (inputs[0], other)
        for maker, other in zip(makers, reversed(outputs))
    )


def _shape_change(run: Run, before: int, after: int) -> tuple[Phrase | None, bool]:
    """`seq_len → pred_len` where one axis differs, else both shapes; and whether it is the brief form."""
    old, new = run.tensors[before].shape, run.tensors[after].shape

    def differs(axis: int) -> bool:
        names = axis_name(run, before, axis), axis_name(run, after, axis)
        return old[axis] != new[axis] or (all(names) and names[0] != names[1])  # sizes may agree by chance

    changed = list(filter(differs, range(len(old)))) if len(old) == len(new) else []
    if len(changed) == 1:
        ends = [size_of(run, tensor, changed[0]) for tensor in (before, after)]
    else:
        ends = [shape_in_names(run, tensor) for tensor in (before, after)]
    change = phrase("change.sizes", old=ends[0], new=ends[1]) if changed or old != new else None
    return change, len(changed) == 1


def _sole_op(ops: list[Op]) -> Op | None:
    """The one op of a small call that does more than tidy up."""
    working = [op for op in ops[:16] if family_of(op) not in MOVES | {"dropout", "factory"}]
    return (working or ops)[0] if len(ops) <= 16 and len(working or ops) == 1 else None


def step_meaning(tree: CallTree, item: Op | Call) -> Meaning:
    run = tree.run
    if op := main_op(tree, item):
        return meaning_of(run, op)
    assert isinstance(item, Call)
    name = Code(callee_name(tree.undecorated(item)))
    title = phrase("title.call", name=name)
    inputs, outputs = inputs_of(run, item), outputs_of(item)
    if item.raised:
        return Meaning("failed", phrase("title.failed", name=name), phrase("sentence.failed"))
    if item.first_op == item.end_op and outputs and outputs[0] in inputs:
        return Meaning("copy", title, phrase("sentence.identity", name=name))
    if decomposes(run, item):
        return Meaning("call", phrase("title.decompose"), phrase("sentence.decompose", name=name))
    change, is_brief = _shape_change(run, inputs[0], outputs[0]) if inputs and outputs else (None, False)
    if op := _sole_op(tree.ops_of(item)):
        title = phrase("title.call_change", name=name, change=meaning_of(run, op).title)
    elif is_brief:
        title = phrase("title.call_change", name=name, change=change)
    key = "call_change" if change else "call_same" if inputs and outputs else "call"
    return Meaning("call", title, phrase(f"sentence.{key}", name=name, change=change))


def _is_projection(run: Run, op: Op) -> bool:
    """Whether an op applies the same weights at every position, and mixes no positions."""
    weights = [run.tensors[tensor] for tensor in op.inputs if run.tensors[tensor].kind == "parameter"]
    if family_of(op) == "conv":
        return prod(run.tensors[op.inputs[1]].shape[2:]) == 1
    return family_of(op) in ("linear", "matmul") and any(len(weight.shape) == 2 for weight in weights)


def _is_feed_forward(run: Run, ops: list[Op]) -> bool:
    families = [family_of(op) for op in ops]
    mixing = [
        op for op, family in zip(ops, families) if op.multiply_adds or family in ("fft", "pool", "softmax")
    ]
    bends = any(
        family == "activation" or (family == "elementwise" and not arithmetic_of(op))
        for op, family in zip(ops, families)
    )
    return bends and len(mixing) >= 2 and all(_is_projection(run, op) for op in mixing)


def _feed_forward(run: Run, ops: list[Op], result: int) -> Phrase:
    """One that works on another axis than the last, as a mixer's does, says so."""
    first = next(op for op in ops if op.multiply_adds)
    assert first.action
    place = next((place for place, along in enumerate(first.action.along) if along), 0)
    source, block = run.tensors[first.inputs[place]], run.tensors[result]
    axis = 1 if family_of(first) == "conv" else -1
    is_last = (source.shape[axis], source.axes[axis]) == (block.shape[-1], block.axes[-1])
    if is_last or not (source.axes[axis] or source.shape[axis] != block.shape[-1]):
        return phrase("purpose.feed_forward")
    return phrase("purpose.feed_forward_along", size=size_of(run, source.id, axis))


def block_purpose(tree: CallTree, items: list[Op | Call], result: int) -> Phrase | Code | None:
    """A name for the branch of a residual block, or None if it computes too little to be one."""
    run = tree.run
    ops = [op for item in items for op in tree.ops_of(item)]
    if _is_feed_forward(run, ops):
        return _feed_forward(run, ops, result)
    families = Counter(family_of(op) for op in ops)
    products = [op for op in ops if op.multiply_adds]
    calls = [tree.undecorated(item) for item in items if isinstance(item, Call)]
    largest = max(calls, key=lambda call: call.end_op - call.first_op, default=None)
    is_own = largest is not None and largest.source is not None and not run.sources[largest.source].stock
    words = (attribute_of(largest) if largest.module else largest.name).lower() if largest else ""
    is_named = is_own and products and re.search("att(n|ention)", words)
    if families["attention"] or (families["softmax"] and families["matmul"] >= 2) or is_named:
        kind = "cross_" if "cross" in words else "self_" if "self" in words else ""
        return phrase(f"purpose.{kind}attention")
    if largest and is_own:
        return Code(callee_name(largest))
    if not products:
        return None
    work = {family for family in families if family not in _INCIDENTAL | {"activation", "norm"}}
    if work == {"conv"}:
        return phrase("purpose.convolution")
    is_single = len(products) == len(work) == 1
    return meaning_of(run, products[0]).title if is_single else phrase("purpose.block")


def attribute_of(call: Call) -> str:
    """The name under which a module's parent holds it."""
    return next((part for part in reversed(call.path.split(".")) if not part.isdigit()), "")
