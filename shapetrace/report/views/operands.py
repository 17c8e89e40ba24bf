"""The tensors that a step takes and gives, under the labels that the close reading has for them."""

from collections.abc import Sequence
from itertools import islice

from shapetrace.analysis.calls import operands_of
from shapetrace.analysis.page.graph import PageGraph
from shapetrace.analysis.page.steps import STORED, Step, outputs_of
from shapetrace.records.schema import Call, Op, tensor_in

MAX_OPERANDS = 6  # on either side of a step; the others are only counted

Labelled = Sequence[tuple[str, int]]


def _counterparts(tensors: Sequence[int], known: Sequence[int]) -> dict[int, int | None]:
    """For each of `tensors`, the one of `known` in its place, unless that stands for another already."""
    if tensors == known:
        return dict(zip(tensors, known))
    found = dict[int, int | None].fromkeys(tensors)
    firsts = dict(zip(reversed(known), reversed(tensors))) if len(tensors) == len(known) else {}
    return found | {tensor: other for other, tensor in firsts.items()}


def _result_label(graph: PageGraph, step: Step, tensor: int) -> str:
    is_one_of_several = len(step.outputs) > 1 and tensor in step.outputs
    slot = f"[{step.outputs.index(tensor)}]" if is_one_of_several else ""
    return f"#{graph.node_of[step].number}{slot}"


def inputs_shown(graph: PageGraph, step: Step, item: Op | Call) -> tuple[Labelled, int]:
    """The operands but for weights, each by its variable or the step that made it, and how many are left out.

    `item` is the step in any call of its variant, where a weight may stand in place of a computed tensor.
    """
    tensors, counterparts = graph.run.tensors, _counterparts(operands_of(item), operands_of(step.item))
    taken = [pair for pair in counterparts.items() if tensors[pair[0]].kind not in STORED]
    makers = {each.tensor: each.source for each in step.inputs if isinstance(each.source, Step)}

    def label(own: int | None) -> str:
        if own is None:
            return ""
        return step.operands.get(own) or (_result_label(graph, makers[own], own) if own in makers else "")

    return [(label(own), id) for id, own in taken[:MAX_OPERANDS]], len(taken[MAX_OPERANDS:])


def outputs_shown(graph: PageGraph, step: Step, item: Op | Call) -> tuple[Labelled, int]:
    """The same for its results."""
    given, returned = _counterparts(outputs_of(item), step.outputs), tensor_in(graph.steps.call.result)

    def label(own: int | None) -> str:
        if own is None:
            return ""
        return step.results.get(own) or ("return" if own == returned else _result_label(graph, step, own))

    shown = [(label(own), id) for id, own in islice(given.items(), MAX_OPERANDS)]
    return shown, len(given) - len(shown)
