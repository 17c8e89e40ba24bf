"""Words for an op that computes, from the roles of its axes: products, reductions and pointwise ops."""

from math import prod

from shapetrace.analysis.meaning.op_roles import UNTOUCHED, OpRoles
from shapetrace.analysis.meaning.op_words import OpDescription, filled, has_words, in_sequence, words
from shapetrace.analysis.phrases import Code, Phrase, phrase, shape_in_names, size_of
from shapetrace.ops.expressions import Index, Operand, Read, Reduce
from shapetrace.ops.roles import RoleKind

_SUMMING = {*UNTOUCHED, "reduced"}


def computation_in_words(op: OpRoles, family: str) -> OpDescription | None:
    kinds = {role.kind for roles in op.roles.operands.values() for role in roles.axes}
    if family in ("linear", "matmul") and len(op.operands) > 1:
        product = _product(op, family) if kinds <= {*_SUMMING, "diagonal"} else None
        if product and "diagonal" in kinds:
            return product._replace(sentence=in_sequence(product.sentence, phrase("sentence.on_diagonal")))
        return product
    if family in ("reduce", "matmul") and len(op.roles.operands) == 1:
        return _reduction(op, kinds)
    if op.is_pointwise and all(op.result_shape[axis] == 1 for axis in op.roles.made):
        return _pointwise(op, family)
    return None


def _pointwise(op: OpRoles, family: str) -> OpDescription:
    read = ((operand, op.roles.operands.get(operand)) for operand in op.bound.ordered_operands)
    reused = [(operand, roles) for operand, roles in read if operand.rank and roles and roles.reused_along]
    sentences = [
        phrase(
            "sentence.broadcast",
            operand=op.mention(operand.id),
            axes=tuple(op.axis_of(op.result, axis) for axis in roles.reused_along),
        )
        for operand, roles in reused
    ]
    return OpDescription(
        filled(op, "title.activate" if family == "activation" else "title.apply"), in_sequence(*sentences)
    )


def _plain_reduction(op: OpRoles) -> Reduce | None:
    """The formula, if it combines cells of the operand as they are, and not just those on a diagonal."""
    match op.formula and op.formula.value:
        case Reduce(_, over, Read(_, position), True) as whole if len(op.op.outputs) == 1:
            return whole if all(position.count(index) <= 1 for index in over) else None
    return None


def statistic_of(op: OpRoles) -> Phrase | Code:
    name = op.bound.entry.name if op.bound.entry else op.op.name
    plain = _plain_reduction(op)
    for key in (name, plain.function if plain else ""):
        if has_words(f"statistic.{key}"):
            return phrase(f"statistic.{key}")
    return Code(name)


def _reduction(op: OpRoles, kinds: set[RoleKind]) -> OpDescription | None:
    plain = _plain_reduction(op)
    is_statistic = op.bound.entry and op.bound.entry.wording == "reduce"
    if "reduced" in kinds and kinds <= _SUMMING and (plain or is_statistic):
        return words(op, "reduce", "reduce", statistic=statistic_of(op), axes=op.names(op.having("reduced")))
    if plain and (axes := op.names(op.having("reduced", "windowed"))):
        count = prod(index.size for index in plain.over)
        return words(op, "reduce_groups", "pool", statistic=statistic_of(op), axes=axes, count=count)
    return None


def _summed(op: OpRoles) -> dict[Index, list[tuple[Operand, int]]]:
    """Each index that is summed over, with the operands' axes that it runs along."""
    assert op.formula
    positions = {access.tensor: access.position for access in op.formula.accesses()}
    summed: dict[Index, list[tuple[Operand, int]]] = {}
    for operand, roles in op.operands.items():
        for axis, (role, index) in enumerate(zip(roles.axes, positions[operand])):
            if role.kind == "reduced" and isinstance(index, Index):
                summed.setdefault(index, []).append((operand, axis))
    return summed


def _product(op: OpRoles, family: str) -> OpDescription | None:
    summed = list(_summed(op).values())
    if any(len(dict(axes)) < len(axes) for axes in summed):  # along a diagonal
        return None
    if not summed:
        is_outer = all(roles.reused_along for roles in op.operands.values())
        title, sentence, _ = words(op, "outer")
        return (
            OpDescription(title, sentence)
            if is_outer
            else OpDescription(phrase("op_title.multiply"), sentence, "elementwise")
        )
    axes = tuple(op.axis_of(operand.id, axis) for (operand, axis), *_ in summed)
    # What is added to the product afterwards has a parameter of its own.
    names = {operand.name for shared in summed for operand, _ in shared}
    factors = [operand for operand in op.operands if operand.name in names]
    if len(factors) != 2 or any(len(shared) != 2 for shared in summed):
        return words(op, "contraction", axes=axes, count=len(factors))
    left, right = ({to for role in op.operands[factor].axes for to in role.to} for factor in factors)
    (input, features), (weight, _) = summed[0]
    is_learned = [op.run.tensors[each.id].kind == "parameter" for each in (input, weight)]
    is_weight = family == "linear" or is_learned == [False, True]
    if is_weight and weight.rank == 2 and len(summed) == len(right - left) == 1:
        return _linear(op, input, features, weight, right.pop(), family)
    return words(op, "dot" if left == right else "matmul", axes=axes)


def _linear(
    op: OpRoles, input: Operand, features: int, weight: Operand, made: int, family: str
) -> OpDescription:
    sizes = {"old": size_of(op.run, input.id, features), "new": op.new([made])}
    title, matrix = phrase("title.linear", **sizes), shape_in_names(op.run, weight.id)
    if family != "linear":
        return OpDescription(title, phrase("sentence.weights", weight=matrix, **sizes))
    count, rows = prod(input.shape[:features]), op.old(range(features)).text
    sentence = phrase(
        "sentence.linear",
        weight=matrix,
        count=count,
        rows=Code(f"{rows} = {count}" if rows and rows != str(count) else str(count)),
        product=Code(f"{input.shape} @ {weight.shape[::-1]} = {op.result_shape}"),
        **sizes,
    )
    return OpDescription(title, sentence)
