"""A crash as a result: the failing expression, its operands, and the axes that disagree."""

import ast

from msgspec import Struct

from shapetrace.analysis.calls import operands_of
from shapetrace.analysis.locations import SourceLocation, function_of, location_of
from shapetrace.analysis.outline import id_of
from shapetrace.analysis.page.variables import HeldTensors
from shapetrace.analysis.phrases import Code, axis_name
from shapetrace.records.schema import AxisRef, Call, Op, Run, tensors_in
from shapetrace.report.views.addresses import address_of, page_address
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import shape_of, shortened
from shapetrace.report.views.places import located, maker_of, origin_of
from shapetrace.report.wording import Text
from shapetrace.source.syntax import own_parts

_MAX_OPERANDS = 8


class FailedOperand(Struct):
    """One tensor that the failing op was given, and where it came from."""

    name: str
    shape: str
    origin: Text
    address: str | None  # of the step that made it


class FailureView(Struct):
    """The exception that ended a run, as the report and the terminal show it."""

    type: str
    message: str
    place: str
    expression: str
    page: str | None
    step: int | None
    address: str | None
    operands: list[FailedOperand]
    clashes: list[Text]


class _Operands:
    """Names the tensors and axes at the place of a failure as the source does."""

    def __init__(self, analysed: AnalysedRun, place: SourceLocation, op: Op | None) -> None:
        self.analysed, self.op = analysed, op
        call = place.call
        variables = (
            [*call.arguments.items(), *((name, value) for _, name, value in call.bindings)] if call else []
        )
        self.names = {
            tensor: name
            for name, value in variables
            if isinstance(value, dict)
            for tensor in tensors_in(value)
        }

    def name(self, tensor: int) -> str:
        record = self.analysed.run.tensors[tensor]
        position = self.op.inputs.index(tensor) + 1 if self.op and tensor in self.op.inputs else 0
        return (
            record.label or self.names.get(tensor) or self.analysed.say("failure.operand", position=position)
        )

    def described(self, tensor: int) -> FailedOperand:
        analysed, run = self.analysed, self.analysed.run
        maker = maker_of(run, run.tensors[tensor])
        address = address_of(analysed, maker) if isinstance(maker, Op) else None
        origin = origin_of(run, analysed.say, run.tensors[tensor])
        return FailedOperand(self.name(tensor), str(shape_of(run, tensor)), origin, address)

    def listed(self, tensors: list[int]) -> list[FailedOperand]:
        """The first few, those that disagree, and a row that counts the others."""
        clashing = {tensor for pair in self.op.clashes for tensor, _ in pair} if self.op else set()
        tensors = list(dict.fromkeys(tensors))
        shown = [tensor for at, tensor in enumerate(tensors) if at < _MAX_OPERANDS or tensor in clashing]
        more = self.analysed.say.more(len(tensors) - len(shown))
        return [*map(self.described, shown), *(FailedOperand("…", "", text, None) for text in more)]

    def axis(self, reference: AxisRef) -> Text:
        tensor, axis = reference
        size, name = (
            self.analysed.run.tensors[tensor].shape[axis],
            axis_name(self.analysed.run, tensor, axis, 80),
        )
        spelled = f"{name} = {size}" if name else str(size)
        return self.analysed.say.text(
            "failure.axis", axis=axis, tensor=Code(self.name(tensor)), size=Code(spelled)
        )


def _mentioned(run: Run, call: Call) -> list[int]:
    """The tensors in the statement that raised, or a layer's arguments."""
    function = function_of(run, call)
    statement = function.statements.get(call.lines[-1]) if function and call.lines else None
    if statement is None:
        return list(operands_of(call))
    if isinstance(statement, ast.Raise) and isinstance(
        guard := function and function.parents[statement], ast.If
    ):
        statement = guard
    held = HeldTensors(call).before(len(call.lines) - 1)
    parts = (node for part in own_parts(statement) for node in ast.walk(part))
    names = [node.id for node in parts if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    return [tensor for name in names if (tensor := held.get(name)) is not None]


def failure_view(analysed: AnalysedRun) -> FailureView | None:
    run, failure = analysed.run, analysed.run.error
    if failure is None:
        return None
    place = location_of(run, failure.call, failure.span)
    op = None if failure.op is None else run.ops[failure.op]
    operands = _Operands(analysed, place, op)
    where, expression = located(run, failure.call, failure.span)
    tensors = list(op.inputs) if op else []
    if op is None and failure.call is not None:
        tensors = _mentioned(run, run.calls[failure.call])
    page, step, address = None, None, None
    if failure.call is not None:
        call = run.calls[failure.call]
        page = analysed.outline.own_variant(call)
        address = page_address(analysed, call)
        if (op or page is None) and (shown := analysed.outline.shown_at(op or call)):
            page, _, item = shown
            address = address_of(analysed, item)
            nodes = analysed.of(page).graph.nodes
            step = next(
                (node.number for node in nodes if any(each.item is item for each in node.steps)), None
            )
    return FailureView(
        failure.type,
        shortened(failure.message, 2000),
        where,
        expression,
        id_of(page),
        step,
        address,
        operands.listed(tensors),
        [
            analysed.say.text("failure.clash", first=operands.axis(first), second=operands.axis(second))
            for first, second in (op.clashes if op else ())
        ],
    )
