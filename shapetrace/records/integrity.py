"""Checking that the records of a stored run fit together, so that damage is named and not drawn."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from math import prod

from shapetrace.records.gradients import Backward
from shapetrace.records.schema import (
    Action,
    Call,
    Experiment,
    Op,
    Run,
    Scramble,
    Series,
    Span,
    Tensor,
    Value,
    Values,
)

_ITEM_BYTES = {
    "bool": 1, "uint8": 1, "int8": 1, "int16": 2, "int32": 4, "int64": 8, "float16": 2, "float32": 4,
    "float64": 8, "complex64": 8, "complex128": 16,
}  # fmt: skip
_CONTAINERS = (list, dict)


def _within(ids: Iterable[int | None], count: int) -> bool:
    for id in ids:  # noqa: SIM110 (a generator would double the time of loading)
        if id is not None and not 0 <= id < count:
            return False
    return True


@lru_cache(maxsize=1024)
def _fits_ranks(action: Action, result: int, *operands: int) -> bool:
    return len(action.links) == len(action.along) == len(operands) and all(
        len(links) == rank and _within(links, result) and _within(along, rank)
        for rank, links, along in zip(operands, action.links, action.along)
    )


def _fits_in(values: Values | None, shape: tuple[int, ...]) -> bool:
    return values is None or (
        len(values.shape) == len(shape)
        and len(values.data) == prod(values.shape) * _ITEM_BYTES.get(values.dtype, -1)
        and (values.shape == shape or all(0 <= held <= size for held, size in zip(values.shape, shape)))
    )


def _blocks_fit(tensor: Tensor) -> bool:
    return all(
        _fits_in(block, tensor.shape) and len(block.steps) in (0, len(tensor.shape))
        for block in tensor.blocks
    )


class _Checker:
    """Checks each record of one run. A method named after a kind says whether that record fits."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.tensors, self.ops, self.calls = len(run.tensors), len(run.ops), len(run.calls)

    def value(self, value: Value) -> bool:
        if type(value) is list:
            for item in value:  # noqa: SIM110 (as in `_within`)
                if type(item) in _CONTAINERS and not self.value(item):
                    return False
            return True
        if type(value) is not dict:
            return True
        if isinstance(id := value.get("tensor"), int):
            return 0 <= id < self.tensors
        match value:
            case {"slice": [_, _, _] as bounds}:
                return self.value(bounds)
            case {"object": str(), "fields": dict(fields)}:
                return all(map(self.value, fields.values()))
            case {"text": str()} | {"float": str()}:
                return len(value) == 1
        return False

    def tensor(self, tensor: Tensor) -> bool:
        shape = tensor.shape
        if not _fits_in(tensor.values, shape) or (tensor.blocks and not _blocks_fit(tensor)):
            return False
        return (
            len(tensor.axes) == len(shape)
            and min(shape, default=0) >= 0
            and _within((*tensor.sources, tensor.same_as), self.tensors)
            and (tensor.same_as is None or tensor.same_as < tensor.id)
            and _within((*tensor.writes, tensor.op), self.ops)
            and (tensor.op is None or tensor.id in self._outputs[tensor.op])
        )

    def _axes_exist(self, op: Op) -> bool:
        tensors, action = self.run.tensors, op.action
        if op.multiply_adds or op.clashes:
            for id, axis in chain(*[product.axes for product in op.multiply_adds], *op.clashes):
                if not (0 <= id < self.tensors and 0 <= axis < len(tensors[id].shape)):
                    return False
        if action is None or not op.outputs:
            return True
        return _fits_ranks(action, *[len(tensors[id].shape) for id in (op.outputs[0], *op.inputs)])

    def op(self, op: Op) -> bool:
        return (
            0 <= op.call < self.calls
            and self.run.calls[op.call].first_op <= op.id < self.run.calls[op.call].end_op
            and _within(op.inputs + op.outputs, self.tensors)
            and _within(op.unread, len(op.inputs))
            and _within(op.later_writes, self.ops)
            and (bool(op.inputs) or not op.in_place)
            and self.value([op.args, op.result, *op.kwargs.values()])
            and _is_span(op.span)
            and self._axes_exist(op)
        )

    def call(self, call: Call) -> bool:
        parent = (
            None if call.parent is None or not 0 <= call.parent < call.id else self.run.calls[call.parent]
        )
        first, end = (parent.first_op, parent.end_op) if parent else (0, self.ops)
        return (
            (parent is not None or call.parent is None)
            and first <= call.first_op <= call.end_op <= end
            and self._contents(call)
        )

    def _contents(self, call: Call) -> bool:
        notes = call.bindings + call.conditions
        return (
            _within((call.source, call.constructor), len(self.run.sources))
            and _is_span(call.span)
            and _within((visit for visit, _, _ in notes), len(call.lines))
            and self.value([call.result, *call.arguments.values(), *(value for _, _, value in notes)])
            and all(map(self._contents, call.quiet_calls))
        )

    def _length(self, tensor: int, axis: int) -> int:
        """0 if there is no such axis."""
        shape = self.run.tensors[tensor].shape if 0 <= tensor < self.tensors else ()
        return shape[axis] if 0 <= axis < len(shape) else 0

    def experiment(self, experiment: Experiment) -> bool:
        question, meeting = experiment.question, experiment.meeting
        inputs = self._length(*question.input)
        outputs = min((self._length(*each) for each in question.outputs), default=0)
        fits = bool(inputs and outputs) and all(
            0 <= trial.position < inputs and _within(chain(*trial.changed), outputs + 1)
            for trial in experiment.trials
        )
        if meeting is None:
            return fits
        return (
            fits
            and _within((meeting.source, meeting.target), inputs)
            and _within((meeting.op, meeting.escape, meeting.mask), self.ops)
            and all(
                _within([id], self.tensors) if axis == -1 else _within(ends, self._length(id, axis))
                for id, axis, *ends in meeting.spreads
            )
        )

    def scramble(self, scramble: Scramble) -> bool:
        if not 0 <= scramble.op < self.ops or not (op := self.run.ops[scramble.op]).inputs or not op.outputs:
            return False
        permuted = self.run.tensors[op.inputs[0] if scramble.permutes_first else op.outputs[0]]
        return not scramble.order or sorted(scramble.order) == list(range(len(permuted.shape)))

    def series(self, series: Series) -> bool:
        future, tensors = series.future, self.run.tensors
        return (future is None or (len(future.shape) == 3 and _fits_in(future, future.shape))) and all(
            _within([it.tensor], self.tensors) and len(it.layout) == len(tensors[it.tensor].shape)
            for it in series.inputs
        )

    def backward(self, backward: Backward) -> bool:
        tensors, parameters, stops = self.run.tensors, backward.parameters, backward.stops
        ids = [each.tensor for each in (*backward.gradients, *parameters, *stops)]  # type: ignore[attr-defined]
        ops = [each.vanishes_at for each in parameters] + [each.op for each in stops]
        return (
            _within((*ids, *backward.starts, *backward.unknown), self.tensors)
            and _within((*ops, backward.non_finite.op if backward.non_finite else None), self.ops)
            and len(parameters) in (0, len(self.run.parameters))
            and all(_fits_in(each.values, tensors[each.tensor].shape) for each in backward.gradients)
            and all(
                len(each.positions) == len(each.parameters) > 0
                and _within(each.positions, self._length(each.tensor, each.axis))
                and _within(chain(*each.parameters), len(parameters))
                for each in backward.updates
            )
        )

    def first_fault(self) -> str | None:
        run = self.run
        lists: dict[str, Sequence[Call | Op | Tensor]] = {
            "call": run.calls,
            "op": run.ops,
            "tensor": run.tensors,
        }
        for kind, records in lists.items():
            if any(record.id != place for place, record in enumerate(records)):
                return f"the {kind}s are not numbered in order"
        if not _within([*run.outputs, *(id for ids in run.inputs.values() for id in ids)], self.tensors):
            return "an input or output is not among the tensors"
        if run.error and not (_within([run.error.call], self.calls) and _within([run.error.op], self.ops)):
            return "the error is at no call or op"
        if not (all(map(self.value, run.settings.values())) and all(item.names for item in run.parameters)):
            return "a setting or parameter is malformed"
        if run.series and not self.series(run.series):
            return "the series does not fit the inputs"
        if run.backward and not self.backward(run.backward):
            return "the gradients do not fit the other records"
        self._outputs = [op.outputs if len(op.outputs) < 8 else set(op.outputs) for op in run.ops]
        unfit = (
            *(f"call {call.id}" for call in run.calls if not self.call(call)),
            *(f"op {op.id}" for op in run.ops if not self.op(op)),
            *(f"tensor {tensor.id}" for tensor in run.tensors if not self.tensor(tensor)),
            *(f"experiment {n}" for n, each in enumerate(run.experiments) if not self.experiment(each)),
            *(f"scramble {n}" for n, each in enumerate(run.scrambles or ()) if not self.scramble(each)),
        )
        return f"{unfit[0]} does not fit the other records" if unfit else None


def _is_span(span: Span | None) -> bool:
    return span is None or 0 < span[0] <= span[2]


def first_fault(run: Run) -> str | None:
    """What is wrong with a run, if anything is."""
    return _Checker(run).first_fault()
