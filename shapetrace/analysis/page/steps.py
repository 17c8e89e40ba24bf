"""The steps of one call, and the tensors that pass between them."""

import ast
from bisect import bisect_right
from typing import Literal

from msgspec import Struct

from shapetrace.analysis.calls import operands_of, ops_in
from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.equations.variables import kept_as
from shapetrace.analysis.locations import function_of
from shapetrace.analysis.page.escapes import Deciders
from shapetrace.analysis.page.variables import HeldTensors, operand_names
from shapetrace.analysis.value_parts import leaves_of
from shapetrace.ops.recorded import family_of, first_operand
from shapetrace.records.schema import Call, Op, Run, Span, tensor_in, tensors_in
from shapetrace.source.assignments import variables_assigned

STORED = ("parameter", "buffer", "constant")
MAX_RESULTS = 8  # of one step that a page tells apart; a loop over a tensor may make thousands
_MAX_PARTS = 8  # of the sources, and of the writes, of a tensor that no op returned
_ALIAS_DEPTH = 4


class CallInput(Struct, eq=False):
    """A tensor that reaches the call from outside."""

    name: str  # its parameter
    tensor: int
    paths: list[str] = []  # as `x` or `levels[1]`, under each parameter that got it


class StepInput(Struct, eq=False):
    """Something that a step takes, and where it comes from."""

    source: "Step | CallInput"
    tensor: int | None  # None for a Python value
    kind: Literal["values", "shape", "python"] = "values"


class Step(Struct, eq=False):
    """One op or call that a page's call ran itself, with its inputs and its variables."""

    index: int
    item: Op | Call
    node: ast.expr | ast.stmt | None
    outputs: list[int]
    inputs: list[StepInput] = []
    operands: dict[int, str] = {}  # the variables by which its expression takes tensors
    results: dict[int, str] = {}  # the variables that its results go to


def inputs_of(run: Run, item: Op | Call) -> list[int]:
    """A step's operands, without weights."""
    return [tensor for tensor in operands_of(item) if run.tensors[tensor].kind not in STORED]


def outputs_of(item: Op | Call) -> list[int]:
    return list(item.outputs if isinstance(item, Op) else tensors_in(item.result))


class CallSteps:
    """A call's steps before loops are folded, for `PageGraph`.

    `all` holds a step per op or child call, and `returned` says where the call's result came from.
    """

    def __init__(self, flow: Dataflow, call: Call) -> None:
        self.flow, self.run, self.call = flow, flow.run, call
        self.function = function_of(self.run, call)
        self.given: dict[int, CallInput] = {}
        self.names: dict[int, str] = {}  # a tensor's first variable in this call
        for name, value in call.arguments.items():
            paths = {tensor_in(leaf): path for path, leaf in reversed([*leaves_of(name, value)])}
            for tensor in dict.fromkeys(tensors_in(value)):
                given = self.given.setdefault(tensor, CallInput(name, tensor))
                given.paths.append(paths.get(tensor, name))
                self.names[tensor] = given.paths[0]
        for _, name, value in call.bindings:
            if type(value) is dict and "tensor" in value and name != "_":
                self.names.setdefault(value["tensor"], name)
        self._variables = HeldTensors(call)
        self._held = self._variables.before(0)
        self.all: list[Step] = []
        self._first_ops: list[int] = []
        deciders = Deciders(flow.influence, call, self._place_of)
        self._latest: dict[int, Step] = {}
        nodes: dict[object, ast.expr | ast.stmt | None] = {}
        for item in flow.tree.invocations[call.id]:
            if item.span not in nodes:
                nodes[item.span] = self.function.node_at(item.span) if self.function else None
            self._add(Step(len(self.all), item, nodes[item.span], outputs_of(item)), deciders)
        results = dict.fromkeys(tensors_in(call.result))
        last = self.function.statements.get(call.lines[-1]) if self.function and call.lines else None
        self._held = self._variables.before(len(call.lines))
        self.returned = [
            StepInput(source, tensor) for tensor in results for source in self._sources(tensor, last)
        ]

    def _add(self, step: Step, deciders: Deciders) -> None:
        item, ops = step.item, ops_in(step.item)
        self._held = self._variables.before(item.visit)
        for tensor, kind in self._operands(item).items():
            step.inputs += [StepInput(source, tensor, kind) for source in self._sources(tensor, step.node)]
        if self.flow.influence.on_ops:
            deciding = dict.fromkeys(map(self._step_of, deciders.of(ops)))
            step.inputs += [StepInput(decider, None, "python") for decider in deciding if decider]
        self.all.append(step)
        self._first_ops.append(ops.start)
        for tensor in step.outputs:
            self._latest[tensor] = step
        self._name_tensors(step)

    def _name_tensors(self, step: Step) -> None:
        item, tensors = step.item, self.run.tensors
        written = {
            self._held.get(name): name for name in reversed(operand_names(step.node) if step.node else ())
        }
        written.pop(None, None)
        for taken in step.inputs:
            if (tensor := taken.tensor) is None:
                continue
            source, record = taken.source, tensors[tensor]
            made = source.results.get(tensor) if isinstance(source, Step) else source.paths[0]
            if made and (self._held.get(made) or 0) > tensor:  # that variable has moved on to a later tensor
                made = None
            twins = filter(None, map(written.get, self._same_objects(tensor)))
            changed = self.names.get(tensor) if record.op is None else None  # by a write through a view
            if name := written.get(tensor) or next(twins, None) or made or changed:
                step.operands[tensor] = name
        for tensor, name in self._variables.receiving(step.outputs[:MAX_RESULTS]).items():
            step.results[tensor] = tensors[tensor].names[0] if name == "_" and tensors[tensor].names else name
        if not (isinstance(item, Op) and item.in_place and item.outputs):
            return
        if name := step.operands.get(first_operand(self.run, item)):
            step.results.setdefault(item.outputs[0], name)
            self.names.setdefault(item.outputs[0], name)

    def _operands(self, item: Op | Call) -> dict[int, Literal["values", "shape"]]:
        tensors = self.run.tensors
        if isinstance(item, Op):
            # A write or a view leaves an operand unread where its cells carry over by themselves.
            carries = item.unread and any(tensors[t].sources or tensors[t].writes for t in item.outputs)
            reads = set(item.inputs if carries else item.reads)
            return {tensor: "values" if tensor in reads else "shape" for tensor in item.inputs}
        used = set(tensors_in(item.result))
        for op in self.flow.tree.ops_of(item):
            takes_all = not op.unread or op.in_place or family_of(self.run, op) == "index"
            used.update(op.inputs if takes_all else op.reads)
        used.update([source for tensor in used for source in tensors[tensor].sources])
        operands: dict[int, Literal["values", "shape"]] = {
            tensor: "values" if tensor in used or item.raised else "shape" for tensor in operands_of(item)
        }
        # Tensors also travel inside objects and through attributes.
        for tensor in sorted(used - operands.keys()):
            maker = tensors[tensor].op
            if tensor in self.given or (maker is not None and self.call.first_op <= maker < item.first_op):
                operands[tensor] = "values"
        return operands

    def _step_of(self, op: int) -> Step | None:
        """The finished step in which an op ran."""
        place = bisect_right(self._first_ops, op) - 1
        if place < 0:
            return None
        return self.all[place] if op in ops_in(self.all[place].item) else None

    def _place_of(self, op: int) -> Span | None:
        step = self._step_of(op)
        return step.item.span if step else None

    def _sources(
        self, tensor: int, user: ast.AST | None, depth: int = _ALIAS_DEPTH
    ) -> list[Step | CallInput]:
        record = self.run.tensors[tensor]
        maker = self._latest.get(tensor)
        if maker:
            return self._past_no_op(maker, tensor, user)
        if tensor in self.given:
            return [self.given[tensor]]
        if record.op is not None and (maker := self._step_of(record.op)):
            return [maker]
        if record.kind in STORED:
            return []
        if record.op is None and (record.sources or record.writes):
            earlier = [
                found
                for other in record.sources[:_MAX_PARTS]
                if depth
                for found in self._sources(other, user, depth - 1)
            ]
            writers = [step for op in record.writes[-_MAX_PARTS:] if (step := self._step_of(op))]
            return list(dict.fromkeys(earlier + writers))
        name = self.names.get(tensor) or (record.names[-1] if record.names else "")
        if not name and record.op is not None:
            name = kept_as(self.run, self.run.ops[record.op]) or ""
        return [self.given.setdefault(tensor, CallInput(name, tensor, [name]))]

    def _same_objects(self, tensor: int) -> list[int]:
        """The records that a tensor's object had before ops handed it back untouched."""
        earlier: list[int] = []
        while len(earlier) < _ALIAS_DEPTH and (original := self.run.tensors[tensor].same_as) is not None:
            earlier.append(tensor := original)
        return earlier

    def _past_no_op(self, maker: Step, tensor: int, user: ast.AST | None) -> list[Step | CallInput]:
        """After `y = dropout(x)` in eval mode x and y are one object; the source tells which is meant."""
        earlier = self._same_objects(tensor)
        # A module such as Identity runs no op, and so returns the very record that it was given.
        passed = [taken.source for taken in maker.inputs if taken.tensor == tensor]
        if not (earlier or passed) or not self.function or maker.node is None or user is None:
            return [maker]
        statement = self.function.statements.get(maker.node.lineno)
        assigned = variables_assigned(statement) if statement else frozenset()
        sources: list[Step | CallInput] = [maker] * any(part is maker.node for part in ast.walk(user))
        for name in operand_names(user):
            if (held := self._held.get(name)) == tensor:
                sources += [maker] if name in assigned or not passed else passed
            elif held is not None and held in earlier:
                sources += self._sources(held, None)
        return list(dict.fromkeys(sources)) or [maker]
