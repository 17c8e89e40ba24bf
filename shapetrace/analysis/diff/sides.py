"""Each of two runs, described in terms that mean the same in the other."""

import ast
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.diff.arguments import commutes, plain_arguments, written_arguments
from shapetrace.analysis.page.steps import STORED
from shapetrace.analysis.places import function_of
from shapetrace.records.schema import Call, Op, Run, tensors_in
from shapetrace.source.syntax import span_of

NONE = -1  # in place of the partner of an op that has none
_ALIAS_DEPTH = 3


class Numbers(dict[Hashable, int]):
    """A small number for each distinct description. Unlike hashes, these never collide."""

    def __missing__(self, key: Hashable) -> int:
        number = self[key] = len(self)
        return number


def without_indices(path: str) -> str:
    return ".".join([part for part in path.split(".") if not part.isdecimal()])


class Side:
    """`roots` gives each input and stored tensor a name that its counterpart in the other run shares."""

    def __init__(self, run: Run, roots: dict[int, Hashable], numbers: Numbers) -> None:
        self.run, self.roots, self.numbers = run, roots, numbers
        self.flow = Dataflow(run)
        self.own = range(len(run.ops))
        self.partners = [NONE] * len(run.ops)
        self.slots = [0] * len(run.tensors)  # which of its op's results a tensor is
        # In eval mode `dropout(x)` is x itself, and later uses of either are recorded as uses of the result.
        self.originals = list(range(len(run.tensors)))
        for tensor in run.tensors:
            if tensor.same_as is not None:
                self.originals[tensor.id] = self.originals[tensor.same_as]
        self.operands: list[tuple[int, ...]] = []
        self.commuting: set[int] = set()
        self.signatures: list[int] = []  # of name, arguments and weights, without shapes or wiring
        for op in run.ops:
            self._describe(op)
        self._expressions: dict[Hashable, str] = {}

    def _describe(self, op: Op) -> None:
        written = written_arguments(op)
        operands = tuple(tensors_in(list(written.values())))
        if len(operands) != len(op.inputs):
            operands = op.inputs
        if commutes(op, written):
            self.commuting.add(op.id)
        for slot, tensor in enumerate(op.outputs):
            self.slots[tensor] = slot
        weights = tuple([self.roots[tensor] for tensor in operands if self.is_stored(tensor)])
        self.operands.append(operands)
        self.signatures.append(
            self.numbers[op.name, weights, *plain_arguments(self.run, op, written).items()]
        )

    def is_stored(self, tensor: int) -> bool:
        return self.run.tensors[tensor].kind in STORED

    def form(self, tensor: int) -> tuple[tuple[int, ...], str]:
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
        return frozenset(sources), frozenset([ops[op] for op in record.writes])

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
            self._expressions[key] = text + " = …" * (is_target and step.name == "setitem")
        return self._expressions[key]

    def spelling(self, op: int) -> str:
        """Its step's expression, apart from how that is formatted, with a stock layer's settings."""
        call, step = self.step_of(op)
        return self.expression(call, step).replace(" ", "") + (
            step.settings if isinstance(step, Call) else ""
        )


def inputs_by_name(run: Run) -> dict[str, int]:
    return {
        name if len(tensors) == 1 else f"{name}[{place}]": tensor
        for name, tensors in run.inputs.items()
        for place, tensor in enumerate(tensors)
    }


def paired_inputs(before: Run, after: Run) -> list[tuple[str | None, str | None]]:
    """By name, and then in order, since a parameter may have been renamed."""
    old, new = inputs_by_name(before), inputs_by_name(after)
    renamed = iter([name for name in new if name not in old])
    pairs = [(name, name if name in new else next(renamed, None)) for name in old]
    return [*pairs, *((None, name) for name in renamed)]


def _weight_naming(before: Run, after: Run) -> Callable[[str], str]:
    """A weight's path identifies it only as far as both models agree on their paths."""
    old, new = (
        {name for parameter in run.parameters for name in parameter.names}
        | {tensor.label for tensor in run.tensors if tensor.kind == "buffer" and tensor.label}
        for run in (before, after)
    )
    if old == new:
        return lambda path: path
    # A layer put into a list renumbers those after it.
    shared = set(map(without_indices, old)) & set(map(without_indices, new))
    return lambda path: name if (name := without_indices(path)) in shared else ""


def sides_of(before: Run, after: Run) -> tuple[Side, Side]:
    naming, inputs, numbers = _weight_naming(before, after), paired_inputs(before, after), Numbers()

    def side(run: Run, which: int) -> Side:
        roots: dict[int, Hashable] = {
            tensor.id: "" if tensor.kind == "constant" else naming(tensor.label or "")
            for tensor in run.tensors
            if tensor.kind in STORED
        }
        tensors = inputs_by_name(run)
        for place, pair in enumerate(inputs):
            if (name := pair[which]) is not None:
                roots.setdefault(tensors[name], place)
        return Side(run, roots, numbers)

    return side(before, 0), side(after, 1)
