"""One of two compared runs, with its ops and tensors described in terms that mean the same in the other."""

import ast
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.diff.interface import paired_inputs
from shapetrace.analysis.diff.weights import WeightIdentities
from shapetrace.analysis.locations import function_of
from shapetrace.analysis.page.steps import STORED
from shapetrace.analysis.value_parts import inputs_by_name
from shapetrace.ops import BoundOp, Write, write_of
from shapetrace.ops.recorded import call_key
from shapetrace.ops.synonyms import standard_name
from shapetrace.privacy import HIDDEN
from shapetrace.records.schema import Call, Op, Run
from shapetrace.source.syntax import span_of

UNPAIRED = -1  # in place of the partner of an op that has none
_ALIAS_DEPTH = 3


class Numbers(dict[Hashable, int]):
    """A small number for each distinct description. Unlike hashes, these never collide."""

    def __missing__(self, key: Hashable) -> int:
        number = self[key] = len(self)
        return number


class CallForm(NamedTuple):
    """An op's arguments apart from their spelling. Ops that are alike, in either run, share one."""

    places: list[int]  # of its operands among its inputs, in the order of its parameters
    settings: frozenset[Hashable]
    commutes: bool
    hides_text: bool


def _form_of(bound: BoundOp) -> CallForm:
    places = [operand.place or 0 for operand in bound.ordered_operands]
    return CallForm(
        places if len(places) == len(bound.op.inputs) else list(range(len(bound.op.inputs))),
        frozenset([item for item in bound.settings.items() if item[1] is not None]),
        bound.commutes,
        HIDDEN in bound.written.values(),
    )


class ComparedRun:
    """One side of a comparison. Pairing fills in `partners`, and all kinds of difference read the rest.

    `roots` gives each input and stored tensor a name that its counterpart in the other run shares.
    """

    def __init__(
        self,
        run: Run,
        roots: dict[int, Hashable],
        numbers: Numbers,
        forms: dict[Hashable, CallForm],
        knows_views: bool,
    ) -> None:
        self.run, self.roots, self.numbers = run, roots, numbers
        self.flow = Dataflow(run)
        self.own = range(len(run.ops))
        self.names = [standard_name(op.name) for op in run.ops]
        self.partners = [UNPAIRED] * len(run.ops)
        self.slots = [0] * len(run.tensors)  # which of its op's results a tensor is
        # In eval mode `dropout(x)` is x itself, and later uses of either are recorded as uses of the result.
        self.originals = list(range(len(run.tensors)))
        self._views: dict[int, int] = {}  # an updated tensor → its record before any write through another
        for tensor in run.tensors:
            if tensor.same_as is not None:
                self.originals[tensor.id] = self.originals[tensor.same_as]
            elif knows_views and tensor.previous is not None:
                previous = self.originals[tensor.previous]
                self._views[tensor.id] = self._views.get(previous, previous)
        self.hiding: list[int] = []  # the ops with a string among their arguments that the trace withholds
        self.operands: list[tuple[int, ...]] = []
        self.commuting: set[int] = set()
        self.signatures: list[int] = []  # of name, arguments and weights, without shapes or wiring
        for op in run.ops:
            key = call_key(run, op)
            self._describe(op, forms.get(key) or forms.setdefault(key, _form_of(BoundOp(run, op))))
        self._expressions: dict[Hashable, str] = {}

    def _describe(self, op: Op, form: CallForm) -> None:
        operands = tuple([op.inputs[place] for place in form.places])
        if form.hides_text:
            self.hiding.append(op.id)
        if form.commutes:
            self.commuting.add(op.id)
        for slot, tensor in enumerate(op.outputs):
            self.slots[tensor] = slot
        weights = tuple([self.roots[tensor] for tensor in operands if self.is_stored(tensor)])
        self.operands.append(operands)
        self.signatures.append(self.numbers[self.names[op.id], weights, form.settings])

    def is_stored(self, tensor: int) -> bool:
        return self.run.tensors[tensor].kind in STORED

    def type_of(self, tensor: int) -> tuple[tuple[int, ...], str]:
        record = self.run.tensors[tensor]
        return record.shape, record.dtype

    def makers(self, tensor: int) -> tuple[int, ...]:
        record = self.run.tensors[tensor]
        return record.writes if record.op is None else (record.op,)

    def origin(self, tensor: int, ops: Sequence[int], depth: int = _ALIAS_DEPTH) -> Hashable:
        """Where a tensor comes from, with each op called what `ops` calls it."""
        record = self.run.tensors[tensor]
        if record.op is not None:
            return ops[record.op], self.slots[tensor]
        if tensor in self.roots or not depth:
            return self.roots.get(tensor)
        sources = [self.origin(self.originals[source], ops, depth - 1) for source in record.sources]
        view = self.origin(self._views[tensor], ops, depth - 1) if tensor in self._views else None
        return frozenset(sources), frozenset([ops[op] for op in record.writes]), view

    def wiring(self, op: int, ops: Sequence[int]) -> Hashable:
        origins = [self.origin(self.originals[tensor], ops) for tensor in self.operands[op]]
        return frozenset(origins) if op in self.commuting else tuple(origins)

    @cached_property
    def readers(self) -> list[list[int]]:
        readers: list[list[int]] = [[] for _ in self.own]
        for op, operands in enumerate(self.operands):
            for tensor in operands:
                for maker in self.makers(self.originals[tensor]):
                    readers[maker].append(op)
        return readers

    def step_of(self, op: int) -> tuple[Call, Op | Call]:
        """The nearest call that has code, and its step that is the op or holds it."""
        step: Op | Call = self.run.ops[op]
        call = self.run.calls[self.run.ops[op].call]
        while call.kind != "code" and call.parent is not None:
            step, call = call, self.run.calls[call.parent]
        return call, step

    def expression(self, call: Call, step: Op | Call) -> str:
        """A step in the words of `call`'s source, on one line; empty where that is torch's or missing."""
        key = call.source, step.span
        if key not in self._expressions:
            is_own = call.source is not None and not self.run.sources[call.source].stock
            function = function_of(self.run, call) if is_own else None
            node = function.node_at(step.span) if function else None
            text = function.text_of(span_of(node)) if function and node else ""
            if node and "\n" in text:
                text = ast.unparse(node).partition("\n")[0]
            is_target = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
            self._expressions[key] = text + " = …" * (is_target and write_of(step.name) is Write.ASSIGN)
        return self._expressions[key]

    def spelling(self, op: int) -> str:
        """Its step's expression, apart from how that is formatted, with a stock layer's settings."""
        call, step = self.step_of(op)
        return self.expression(call, step).replace(" ", "") + (
            step.settings if isinstance(step, Call) else ""
        )


def compared_runs(before: Run, after: Run, weights: WeightIdentities) -> tuple[ComparedRun, ComparedRun]:
    inputs, numbers = paired_inputs(before, after), Numbers()
    forms: dict[Hashable, CallForm] = {}
    # Older traces do not say which view an updated tensor is.
    knows_views = all(
        t.previous is not None for t in (*before.tensors, *after.tensors) if t.kind == "updated"
    )

    def side(run: Run, which: int) -> ComparedRun:
        names = weights.names[which]
        roots: dict[int, Hashable] = {
            t.id: names.get(t.label or "", "") for t in run.tensors if t.kind in STORED
        }
        tensors = inputs_by_name(run)
        for place, pair in enumerate(inputs):
            if (name := pair[which]) is not None:
                roots.setdefault(tensors[name], place)
        return ComparedRun(run, roots, numbers, forms, knows_views)

    return side(before, 0), side(after, 1)
