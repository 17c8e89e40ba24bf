"""What a step or a stretch of steps is for, judged from the ops inside it and the author's own names."""

import re
from collections import Counter
from math import prod

from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.meanings import MOVES, Meaning, arithmetic_of, meaning_of
from shapetrace.analysis.phrases import Code, Phrase, phrase, size_of, sizes_of
from shapetrace.analysis.steps import inputs_of, outputs_of
from shapetrace.schema import Call, Op, Run

_INCIDENTAL = MOVES | {"dropout", "factory", "elementwise", "other"}


def family_of(op: Op) -> str:
    return op.action.family if op.action else "other"


def main_op(tree: CallTree, item: Op | Call) -> Op | None:
    """The op that a step stands for. A call of the model's own code has none."""
    if isinstance(item, Op):
        return item
    ops = [step for step in tree.steps[item.id] if isinstance(step, Op)] if item.kind != "code" else []
    return max(
        reversed(ops), key=lambda op: (op.error is not None, family_of(op) not in _INCIDENTAL), default=None
    )


def callee_name(call: Call) -> str:
    return call.module or call.name.rpartition(".")[2]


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


def shape_change(run: Run, before: int, after: int) -> Phrase | None:
    """`seq_len → pred_len` where few axes differ, and both shapes where many do."""
    old, new = run.tensors[before].shape, run.tensors[after].shape
    if old == new:
        return None
    changed = [axis for axis in range(len(old)) if len(old) == len(new) and old[axis] != new[axis]]
    if len(changed) == 1:
        return phrase(
            "change.sizes", old=size_of(run, before, changed[0]), new=size_of(run, after, changed[0])
        )
    return phrase(
        "change.sizes", old=Code(f"({sizes_of(run, before)})"), new=Code(f"({sizes_of(run, after)})")
    )


def step_meaning(tree: CallTree, item: Op | Call) -> Meaning:
    run = tree.run
    if op := main_op(tree, item):
        return meaning_of(run, op)
    assert isinstance(item, Call)
    name = Code(callee_name(item))
    inputs, outputs = inputs_of(run, item), outputs_of(item)
    if item.raised:
        return Meaning("call", phrase("title.failed", name=name), phrase("sentence.failed"))
    if item.first_op == item.end_op and outputs and outputs[0] in inputs:
        return Meaning("copy", phrase("title.call", name=name), phrase("sentence.identity", name=name))
    if decomposes(run, item):
        return Meaning("call", phrase("title.decompose"), phrase("sentence.decompose", name=name))
    if inputs and outputs and (change := shape_change(run, inputs[0], outputs[0])):
        fields = {"name": name, "change": change}
        is_brief = "(" not in dict(change.fields)["old"].text[:1]  # type: ignore[attr-defined]
        title = phrase("title.call_change", **fields) if is_brief else phrase("title.call", name=name)
        return Meaning("call", title, phrase("sentence.call_change", **fields))
    key = "sentence.call_same" if inputs and outputs else "sentence.call"
    return Meaning("call", phrase("title.call", name=name), phrase(key, name=name))


def _is_projection(run: Run, op: Op) -> bool:
    """Whether an op applies the same weights at every position, and mixes no positions."""
    weights = [run.tensors[tensor] for tensor in op.inputs if run.tensors[tensor].kind == "parameter"]
    if family_of(op) == "conv":
        return prod(run.tensors[op.inputs[1]].shape[2:]) == 1
    return family_of(op) in ("linear", "matmul") and any(len(weight.shape) == 2 for weight in weights)


def block_purpose(tree: CallTree, items: list[Op | Call]) -> Phrase | Code | None:
    """A name for the branch of a residual block, or None if it computes too little to be one."""
    run = tree.run
    ops = [op for item in items for op in tree.ops_of(item)]
    families = Counter(family_of(op) for op in ops)
    projections = sum(_is_projection(run, op) for op in ops)
    mixing = sum(
        families[name] for name in ("linear", "matmul", "conv", "attention", "recurrent", "fft", "pool")
    )
    calls = [item for item in items if isinstance(item, Call)]
    largest = max(calls, key=lambda call: call.end_op - call.first_op, default=None)
    name = (
        "" if largest is None else next((p for p in reversed(largest.path.split(".")) if not p.isdigit()), "")
    )
    if largest and largest.module is None:
        name = callee_name(largest)
    if projections == mixing >= 2 and (
        families["activation"] or any(not arithmetic_of(op) for op in ops if family_of(op) == "elementwise")
    ):
        if not families["softmax"]:
            return phrase("purpose.feed_forward")
    if (
        families["attention"]
        or (families["softmax"] and families["matmul"] >= 2)
        or re.search("att(n|ention)", name.lower())
    ):
        kind = "cross_" if "cross" in name.lower() else "self_" if "self" in name.lower() else ""
        return phrase(f"purpose.{kind}attention")
    if largest and largest.kind == "code":
        return Code(callee_name(largest))
    main = next((op for op in ops if op.multiply_adds), None)
    if main is None:
        return None
    return phrase("purpose.convolution") if family_of(main) == "conv" else meaning_of(run, main).title
