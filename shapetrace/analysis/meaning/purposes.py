"""What a step or a stretch of steps is for, judged from the ops inside it and the author's own names."""

import re
from collections import Counter
from math import prod

from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.meaning.descriptions import MOVES, Describer, Description
from shapetrace.analysis.page.steps import inputs_of, outputs_of
from shapetrace.analysis.phrases import Code, Phrase, axis_name, phrase, shape_in_names, size_of
from shapetrace.ops import BoundOp
from shapetrace.ops.expressions import Apply, Read
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Call, Family, Op, Run

_INCIDENTAL = MOVES | {"dropout", "factory", "elementwise", "other"}
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "negate", "mask", "choose", "compare")


def arithmetic_of(run: Run, op: Op) -> str | None:
    """The wording key of an op that is plain arithmetic, as opposed to a function such as `exp`."""
    entry = BoundOp(run, op).entry
    return entry.wording if entry and entry.wording in _ARITHMETIC else None


def difference_of(describer: Describer, op: Op) -> tuple[int, int] | None:
    """If an op computes one tensor less another, those two."""
    formula = describer.axes_of(op).formula if family_of(describer.run, op) == "elementwise" else None
    match formula and formula.value:
        case Apply("subtract", (Read(minuend, _), Read(subtrahend, _))):
            return minuend.id, subtrahend.id
    return None


def main_op(tree: CallTree, item: Op | Call) -> Op | None:
    """The op that a step stands for. A call of the model's own code has none."""
    if isinstance(item, Op):
        return item
    ops = [step for step in tree.invocations[item.id] if isinstance(step, Op)] if item.kind != "code" else []
    if item.raised:
        return next((op for op in ops if op.error is not None), None)
    if item.module is None and len(ops) > 1:  # one of torch's helper functions, which its name tells best
        return None
    if len(ops) == 1:
        return ops[0]
    return max(
        reversed(ops),
        key=lambda op: (bool(op.multiply_adds), family_of(tree.run, op) not in _INCIDENTAL),
        default=None,
    )


def callee_name(call: Call) -> str:
    """A module's class, a function's own name, or the class that a constructor builds."""
    owner, _, function = call.name.rpartition(".")
    return call.module or (owner if owner and function.startswith("__") else function)


def decomposes(describer: Describer, call: Call) -> bool:
    """Whether a call returns two parts of its one input, one being the input less the other."""
    run = describer.run
    inputs, outputs = inputs_of(run, call), outputs_of(call)
    if len(inputs) != 1 or len(outputs) != 2:
        return False
    makers = [run.tensors[tensor].op for tensor in outputs]
    return any(
        maker is not None and difference_of(describer, run.ops[maker]) == (inputs[0], other)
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


def _sole_op(run: Run, ops: list[Op]) -> Op | None:
    """The one op of a small call that does more than tidy up."""
    if len(ops) > 16:
        return None
    working = [op for op in ops if family_of(run, op) not in MOVES | {"dropout", "factory"}] or ops
    return working[0] if len(working) == 1 else None


def describe_step(describer: Describer, item: Op | Call) -> Description:
    tree, run = describer.tree, describer.run
    if op := main_op(tree, item):
        return describer.describe(op)
    assert isinstance(item, Call)
    name = Code(callee_name(tree.undecorated(item)))
    title = phrase("title.call", name=name)
    inputs, outputs = inputs_of(run, item), outputs_of(item)
    if item.raised:
        return Description("failed", phrase("title.failed", name=name), phrase("sentence.failed"))
    if item.first_op == item.end_op and outputs and outputs[0] in inputs:
        return Description("copy", title, phrase("sentence.identity", name=name))
    if decomposes(describer, item):
        return Description("call", phrase("title.decompose"), phrase("sentence.decompose", name=name))
    change, is_brief = _shape_change(run, inputs[0], outputs[0]) if inputs and outputs else (None, False)
    if op := _sole_op(run, tree.ops_of(item)):
        title = phrase("title.call_change", name=name, change=describer.describe(op).title)
    elif is_brief:
        title = phrase("title.call_change", name=name, change=change)
    key = "call_change" if change else "call_same" if inputs and outputs else "call"
    return Description("call", title, phrase(f"sentence.{key}", name=name, change=change))


def _is_projection(describer: Describer, op: Op) -> bool:
    """Whether an op applies the same weights at every position, and mixes no positions."""
    run, family = describer.run, family_of(describer.run, op)
    if family == "conv":
        return op.error is None and prod(BoundOp(run, op).arguments["weight"].shape[2:]) == 1
    weights = [run.tensors[tensor] for tensor in op.inputs if run.tensors[tensor].kind == "parameter"]
    return family in ("linear", "matmul") and any(len(weight.shape) == 2 for weight in weights)


def _is_feed_forward(describer: Describer, ops: list[Op], families: list[Family]) -> bool:
    mixing = [
        op for op, family in zip(ops, families) if op.multiply_adds or family in ("fft", "pool", "softmax")
    ]
    return (
        len(mixing) >= 2
        and all(_is_projection(describer, op) for op in mixing)
        and any(
            family == "activation" or (family == "elementwise" and not arithmetic_of(describer.run, op))
            for op, family in zip(ops, families)
        )
    )


def _feed_forward(describer: Describer, ops: list[Op], result: int) -> Phrase:
    """One that works on another axis than the last, as a mixer's does, says so."""
    run, first = describer.run, describer.axes_of(next(op for op in ops if op.multiply_adds))
    mixed = [
        (run.tensors[operand.id], axis)
        for operand, roles in first.operands.items()
        for axis, role in enumerate(roles.axes)
        if role.kind in ("reduced", "grouped") and run.tensors[operand.id].kind != "parameter"
    ]
    if not mixed:
        return phrase("purpose.feed_forward")
    (source, axis), block = mixed[0], run.tensors[result]
    is_last = (source.shape[axis], source.axes[axis]) == (block.shape[-1], block.axes[-1])
    if is_last or not (source.axes[axis] or source.shape[axis] != block.shape[-1]):
        return phrase("purpose.feed_forward")
    return phrase("purpose.feed_forward_along", size=size_of(run, source.id, axis))


def block_purpose(describer: Describer, items: list[Op | Call], result: int) -> Phrase | Code | None:
    """A name for the branch of a residual block, or None if it computes too little to be one."""
    tree, run = describer.tree, describer.run
    ops = [op for item in items for op in tree.ops_of(item)]
    in_order = [family_of(run, op) for op in ops]
    if _is_feed_forward(describer, ops, in_order):
        return _feed_forward(describer, ops, result)
    families = Counter(in_order)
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
    return describer.describe(products[0]).title if is_single else phrase("purpose.block")


def attribute_of(call: Call) -> str:
    """The name under which a module's parent holds it."""
    return next((part for part in reversed(call.path.split(".")) if not part.isdigit()), "")
