"""Idioms: stretches of steps that have a name of their own, such as residual blocks and centring."""

import re
from collections.abc import Iterator

from shapetrace.analysis.meaning.computations import statistic_of
from shapetrace.analysis.meaning.descriptions import MOVES, Describer, Description
from shapetrace.analysis.meaning.moves import joined_axis
from shapetrace.analysis.meaning.purposes import (
    arithmetic_of,
    attribute_of,
    block_purpose,
    difference_of,
    main_op,
)
from shapetrace.analysis.page.graph import PageEdge, PageGraph
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.phrases import Phrase, axis_of, phrase
from shapetrace.records.schema import Call, Op

Idiom = tuple[list[FoldedStep], Phrase]
"""Its steps and its title."""
_MAX_BRANCH = 80


def _branch(wiring: PageGraph, skip: PageEdge, joined: PageEdge) -> list[FoldedStep]:
    """The nodes on the paths that leave the tensor of `skip` and arrive by `joined`."""
    if not isinstance(joined.source, FoldedStep):
        return []
    floor = skip.source.number if isinstance(skip.source, FoldedStep) else 0
    ancestors = [joined.source] if joined.source.number > floor else []
    for node in ancestors:
        ancestors += [
            n for n in dict.fromkeys(wiring.producers(node)) if n.number > floor and n not in ancestors
        ]
        if len(ancestors) > _MAX_BRANCH:
            return []
    inside: list[FoldedStep] = []
    for node in sorted(ancestors, key=lambda node: node.number):
        wires = [wire for wire in wiring.into[node] if wire.kind == "values"]
        if any(
            wire.source in inside or (wire.source is skip.source and wire.slot == skip.slot) for wire in wires
        ):
            inside.append(node)
    return inside


def _shortcut(wiring: PageGraph, meanings: dict[FoldedStep, Description], skip: PageEdge) -> list[FoldedStep]:
    """The module on a skip connection: one that changes nothing, or that its author calls a shortcut."""
    node = skip.source
    if not isinstance(node, FoldedStep) or not isinstance(call := node.step.item, Call):
        return []
    is_between = len(wiring.into[node]) == len(wiring.out_of[node]) == 1
    is_named = re.search("shortcut|skip|downsample", attribute_of(call).lower())
    return [node] if is_between and (is_named or meanings[node].family == "copy") else []


def _rejoining(
    wiring: PageGraph, describer: Describer, meanings: dict[FoldedStep, Description], join: FoldedStep, op: Op
) -> Idiom | None:
    wires = [wire for wire in wiring.into[join] if wire.kind == "values"]
    kind = arithmetic_of(wiring.run, op) if len(wires) == 2 else None
    for skip, joined in (wires, wires[::-1]) if kind else ():
        shortcut = _shortcut(wiring, meanings, skip) if kind == "add" else []
        branch = _branch(wiring, wiring.into[shortcut[0]][0] if shortcut else skip, joined)
        if not branch:
            continue
        work = [node for node in branch if meanings[node].family not in MOVES]
        families = [meanings[node].family for node in work]
        if families.count("reduce") == 1 and set(families) <= {"reduce", "elementwise"}:
            reduce = main_op(wiring.tree, work[families.index("reduce")].step.item)
            reduction = describer.axes_of(reduce) if reduce and reduce.outputs else None
            if reduction and len(reduction.roles.operands) == 1 and (along := reduction.having("reduced")):
                axes = reduction.names(along)
                if len(work) == 1 and difference_of(describer, op) == (skip.tensor, joined.tensor):
                    return [*branch, join], phrase(
                        "title.centre", statistic=statistic_of(reduction), axes=axes, along=tuple(along)
                    )
                if kind in ("multiply", "divide"):
                    return [*branch, join], phrase("title.rescale", axes=axes)
        shapes = [wiring.run.tensors[tensor].shape for tensor in (*op.inputs, *op.outputs)]
        items = [node.step.item for node in branch]
        if (
            kind == "add"
            and len(set(shapes)) == 1
            and (purpose := block_purpose(describer, items, op.outputs[0]))
        ):
            is_plain = all(meanings[node].family == "copy" for node in shortcut)
            key = "title.residual" if is_plain else "title.residual_projected"
            return [*shortcut, *branch, join], phrase(key, purpose=purpose)
    return None


def _padding(
    wiring: PageGraph, describer: Describer, meanings: dict[FoldedStep, Description], join: FoldedStep, op: Op
) -> Idiom | None:
    """A tensor joined with pieces that are cut from itself."""
    wires = {wire.tensor: wire for wire in wiring.into[join]}
    if not 2 <= len(op.inputs) <= 3 or set(op.inputs) != set(wires):
        return None
    if (axis := joined_axis(describer.axes_of(op))) is None:
        return None
    for place, middle in enumerate(op.inputs):
        pieces = [_branch(wiring, wires[middle], wires[other]) for other in op.inputs if other != middle]
        nodes = list(dict.fromkeys(node for piece in pieces for node in piece))
        families = {meanings[node].family for node in nodes}
        if pieces and all(pieces) and "index" in families and families <= MOVES:
            side = "end" if place == 0 else "start" if place == len(op.inputs) - 1 else "both"
            return [*nodes, join], phrase(f"title.pad_{side}", axes=axis_of(wiring.run, middle, axis))
    return None


def find_idioms(
    wiring: PageGraph, describer: Describer, meanings: dict[FoldedStep, Description]
) -> Iterator[Idiom]:
    """In the order that they end, so an inner one comes before the one around it."""
    for node in wiring.nodes:
        op = node.step.item
        if isinstance(op, Op) and op.outputs:
            find = {"elementwise": _rejoining, "cat": _padding}.get(meanings[node].family)
            if find and (found := find(wiring, describer, meanings, node, op)):
                yield found
