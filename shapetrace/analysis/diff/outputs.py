"""Whether the same inputs and parameters gave the same output, for two runs whose structure agrees.

A difference is followed back through the dataflow graph to where it starts. One that starts at an input, a
parameter, a random draw or rounding is expected. One that starts anywhere else, as at a mask, is a change.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from shapetrace.analysis.diff.alignment import Alignment, site_of, tensor_name
from shapetrace.analysis.diff.differences import (
    ChangedValue,
    Extent,
    ModelPort,
    OutputCheck,
    OutputVerdict,
    StepSite,
)
from shapetrace.analysis.diff.values import Distance, distance
from shapetrace.analysis.value_parts import leaves_of
from shapetrace.ops import BoundOp
from shapetrace.privacy import HIDDEN, same_value
from shapetrace.records.schema import Op, Value, tensor_in

if TYPE_CHECKING:
    import networkx as nx

_NUMBER_TOLERANCE, _NEGLIGIBLE = 1e-4, 1e-15  # relative and absolute, for a Python number in the result


def _is_unrecorded(value: Value) -> bool:
    """Whether a trace keeps only a value's type, as of an array, or nothing."""
    is_text = type(value) is dict and not value.get("text", "torch.").startswith("torch.")
    return is_text or value == HIDDEN


def _differs(value: ChangedValue) -> bool:
    old, new = value.before, value.after
    if {type(old), type(new)} <= {int, float} and float in (type(old), type(new)):
        return not math.isclose(old, new, rel_tol=_NUMBER_TOLERANCE, abs_tol=_NEGLIGIBLE)
    return not (_is_unrecorded(old) and _is_unrecorded(new)) and same_value(old, new) is False


_Starts = dict[OutputVerdict, int]
"""Kinds of difference, each with the tensor at which it starts."""


class _Causes(NamedTuple):
    """Why a vertex of the graph differs."""

    shown: _Starts  # by the recorded values
    possible: _Starts  # what could differ although no recorded value shows it


def _first(causes: _Starts, *order: OutputVerdict) -> _Starts:
    return next(({verdict: causes[verdict]} for verdict in order if verdict in causes), {})


class OutputChecker:
    """Works out a comparison's `OutputCheck`. Tensors and ops go by their ids in the later run."""

    def __init__(self, alignment: Alignment, outputs: list[ModelPort], plain: list[ChangedValue]) -> None:
        self._alignment, self._plain = alignment, plain
        self._before, self._after = alignment.before.run, alignment.after.run
        self._ops = set(alignment.ops[alignment.after])
        self._partners = {
            port.after.tensor: port.before.tensor for port in outputs if port.before and port.after
        }
        self._returned = list(self._partners)
        for old, new in alignment.pairs:
            results = zip(self._before.ops[old].outputs, self._after.ops[new].outputs)
            for left, right in (*alignment.operand_pairs(old, new), *results):
                self._partners.setdefault(right, left)
        self._distances: dict[int, Distance] = {}

    def _distance(self, tensor: int) -> Distance:
        if tensor not in self._distances:
            partner = self._partners.get(tensor)
            old, new = None if partner is None else self._before.tensors[partner], self._after.tensors[tensor]
            self._distances[tensor] = distance(old, new)
        return self._distances[tensor]

    def _is_same(self, tensor: int) -> bool:
        return self._distance(tensor).is_whole and not self._distance(tensor).differs

    @cached_property
    def _escaped(self) -> list[int]:
        """The tensors that the result's Python values may have been computed from."""
        ops = (self._after.ops[op] for op in self._alignment.ops[self._alignment.after])
        return [tensor for op in ops if op.escapes for tensor in op.reads]

    @cached_property
    def _plain_inputs(self) -> list[list[Value]]:
        """Per run, the arguments that are no tensors."""
        arguments = (
            [list(call.arguments.values()) for call in roots] for roots in self._alignment.roots.values()
        )
        return [[leaf for _, leaf in leaves_of("", given) if tensor_in(leaf) is None] for given in arguments]

    @cached_property
    def _has_unrecorded_inputs(self) -> bool:
        return any(map(_is_unrecorded, self._plain_inputs[1]))

    def check(self) -> OutputCheck:
        changed = [value for value in self._plain if _differs(value)]
        is_incomplete = any(_is_unrecorded(value.after) for value in self._plain)
        targets = self._returned + (self._escaped if changed or is_incomplete else [])
        extent = self._extent(targets)
        if changed and not any(map(self._may_differ, self._escaped)):
            is_given_same = self._plain_inputs[0] == self._plain_inputs[1] and not self._has_unrecorded_inputs
            return OutputCheck("changed" if is_given_same else "inputs", extent, changed[0].name)
        suspects = [tensor for tensor in targets if not self._is_same(tensor)]
        cause = self._expected_cause() or self._traced_cause(suspects) if suspects else {}
        for verdict, tensor in cause.items():
            return OutputCheck(
                verdict, extent, tensor_name(self._alignment.after, tensor), self._site_of(tensor)
            )
        if extent == "none":
            return OutputCheck("unknown", extent)
        return OutputCheck("rounding", extent, changed[0].name) if changed else OutputCheck("same", extent)

    def _expected_cause(self) -> _Starts:
        """With other parameters or inputs anything may differ, buffers and constants too."""
        verdicts: dict[str, OutputVerdict] = {"parameter": "weights", "input": "inputs"}
        for tensor in self._partners:
            verdict = verdicts.get(self._after.tensors[tensor].kind)
            if verdict and self._distance(tensor).differs and tensor in self._alignment.after.flow.useful:
                return {verdict: tensor}
        return {}

    def _traced_cause(self, suspects: list[int]) -> _Starts:
        if not any(self._distance(tensor).differs for tensor in self._partners):
            return {}
        causes = self._causes(suspects)
        found: _Starts = {}
        for tensor in suspects:
            found |= _first(
                causes[tensor].shown, "inputs", "weights", "changed", "random", "unknown", "rounding"
            )
        if not any(self._distance(tensor).differs for tensor in suspects):
            found.pop("rounding", None)
        return _first(found, "changed", "inputs", "weights", "random", "unknown", "rounding")

    def _may_differ(self, tensor: int) -> bool:
        return not (self._distance(tensor).is_whole and self._distance(tensor).is_identical)

    def _extent(self, tensors: list[int]) -> Extent:
        if not all(any(tensor.values for tensor in run.tensors) for run in (self._before, self._after)):
            return "none"
        distances = list(map(self._distance, tensors))
        if all(each.is_whole for each in distances):
            return "whole"
        return "sample" if any(each.is_recorded for each in distances) else "none"

    def _site_of(self, tensor: int) -> StepSite | None:
        after = self._alignment.after
        makers = after.makers(tensor)
        return site_of(after, *after.step_of(makers[-1])) if makers and makers[-1] in self._ops else None

    def _region(self, suspects: list[int]) -> "nx.DiGraph[int]":
        """The vertices that a difference can have come from, by tensors that are not known to be the same."""
        import networkx as nx

        def can_differ(vertex: int) -> bool:
            if vertex < 0:
                return ~vertex in self._ops or ~vertex >= len(self._after.ops)
            return not self._is_same(vertex)

        graph = self._alignment.after.flow.graph
        backwards = nx.subgraph_view(graph.reverse(copy=False), filter_node=can_differ)
        return graph.subgraph(vertex for layer in nx.bfs_layers(backwards, suspects) for vertex in layer)

    def _causes(self, suspects: list[int]) -> dict[int, _Causes]:
        import networkx as nx

        region = self._region(suspects)
        causes: dict[int, _Causes] = {}
        for vertex in nx.lexicographical_topological_sort(region):
            own = causes[vertex] = _Causes({}, {})
            for parent in region.predecessors(vertex):
                own.shown.update(causes[parent].shown)
                own.possible.update(causes[parent].possible)
            if vertex >= 0:
                self._explain(vertex, own)
            elif ~vertex in self._ops and (op := self._after.ops[~vertex]).outputs:
                own.possible.update(dict.fromkeys(self._hidden_in(op), op.outputs[0]))
        return causes

    def _hidden_in(self, op: Op) -> Iterable[OutputVerdict]:
        """What else than its operands an op's result may owe a difference to."""
        bound = BoundOp(self._after, op)
        if bound.may_draw:
            yield "random"
        elif bound.has_packed_weights:
            yield "weights"
        elif op.opaque:
            yield "unknown" if self._has_unrecorded_inputs else "changed"

    def _explain(self, tensor: int, causes: _Causes) -> None:
        """Add what starts at this tensor to the causes that it inherits."""
        record, apart = self._after.tensors[tensor], self._distance(tensor)
        makers = self._alignment.after.makers(tensor)
        if self._ops.isdisjoint(makers) and not (record.sources and not makers):
            verdict: OutputVerdict = "inputs"
            if self._alignment.after.is_stored(tensor):
                verdict = "weights" if record.kind == "parameter" else "changed"
            if apart.differs:
                causes.shown[verdict if apart.is_far or verdict == "inputs" else "rounding"] = tensor
            else:
                causes.possible[verdict] = tensor
        elif apart.differs and causes.shown.keys() <= {"rounding"}:
            causes.shown.update(self._start_of(tensor, causes, apart.is_far))

    def _start_of(self, tensor: int, causes: _Causes, is_far: bool) -> _Starts:
        """For a computed tensor that differs although nothing that it came from was seen to."""
        if drawn := _first(causes.possible, "random"):
            return drawn
        record = self._after.tensors[tensor]
        ops = [self._after.ops[op] for op in self._alignment.after.makers(tensor)]
        operands = [*record.sources, *(operand for op in ops for operand in op.reads)]
        is_seen = not any(op.opaque for op in ops)
        is_rounded = self._before.device != self._after.device or any(
            self._distance(operand).is_recorded and not self._distance(operand).is_identical
            for operand in operands
        )
        if causes.shown or not is_far or (is_seen and is_rounded and operands):
            return causes.shown or {"rounding": tensor}
        unseen = _first(causes.possible, "changed", "weights", "inputs", "unknown")
        return unseen or {"unknown" if self._has_unrecorded_inputs else "changed": tensor}
