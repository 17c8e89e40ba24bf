"""What a step is: the one op that it stands for, or a call, with the names that its author gave it."""

from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.meaning.descriptions import MOVES, Describer, Description
from shapetrace.analysis.meaning.op_words import NOTHING
from shapetrace.analysis.page.steps import inputs_of, outputs_of
from shapetrace.analysis.phrases import Code, phrase
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Call, Op

_INCIDENTAL = MOVES | {"dropout", "factory", "elementwise", "other"}
_TIDYING = ("permute", "reshape", "copy", "dropout")
_MAX_WRAPPED_OPS = 8


def main_op(tree: CallTree, item: Op | Call) -> Op | None:
    """The op that a step stands for. A call of the model's own code has one only if it wraps just that."""
    if isinstance(item, Op):
        return item
    if item.kind == "code":
        return _wrapped_op(tree, item)
    ops = [step for step in tree.invocations[item.id] if isinstance(step, Op)]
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


def _wrapped_op(tree: CallTree, call: Call) -> Op | None:
    if call.raised or call.end_op - call.first_op > _MAX_WRAPPED_OPS:
        return None
    steps = tree.invocations[call.id]
    ops = [main_op(tree, step) for step in steps if tree.ops_of(step)]
    for ignored in (_TIDYING, ("copy", "dropout")):
        if telling := [op for op in ops if op is None or family_of(tree.run, op) not in ignored]:
            return telling[0] if len(telling) == 1 else None
    return ops[0] if len(ops) == 1 else None


def callee_name(call: Call) -> str:
    """A module's class, a function's own name, or the class that a constructor builds."""
    owner, _, function = call.name.rpartition(".")
    return call.module or (
        owner if owner and function.startswith("__") and function.endswith("__") else function
    )


def given_name(tree: CallTree, call: Call) -> str | None:
    """What its caller knows it by: a module's attribute, if that is no number, or a function's name."""
    call = tree.undecorated(call)
    name = call.path.rpartition(".")[2] if call.module else callee_name(call)
    return name if name.isidentifier() and (call.module or not call.name.endswith(".__call__")) else None


def describe_step(describer: Describer, item: Op | Call) -> Description:
    """What a call does is told by its contents. Its title here is for one that holds nothing to name."""
    if op := main_op(describer.tree, item):
        return describer.describe(op)
    assert isinstance(item, Call)
    name = Code(callee_name(describer.tree.undecorated(item)))
    if item.raised:
        return Description("failed", phrase("title.failed", name=name), phrase("sentence.failed"))
    outputs = outputs_of(item)
    if item.first_op == item.end_op and outputs and outputs[0] in inputs_of(describer.run, item):
        return Description("copy", phrase("title.identity"), phrase("sentence.identity", name=name))
    return Description("call", phrase("title.cell_by_cell"), NOTHING)
