"""The backward pass on the forward dataflow: which ops pass a gradient on, and why the others get none."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

from shapetrace.analysis.calls import ops_in, results_of
from shapetrace.analysis.dataflow.graph import Dataflow, Vertex
from shapetrace.records.gradients import Backward, ParameterGradient, Stop
from shapetrace.records.schema import Call, Op, Run

Flow = Literal["blocked", "zero", "gradient", "not_finite"]
"""What goes back along an edge of the dataflow."""

_WEAKEST_FIRST: tuple[Flow, ...] = ("blocked", "zero", "gradient", "not_finite")
_Label = TypeVar("_Label")


class Event(NamedTuple):
    """Something that happens to the gradient at one op."""

    op: int
    kind: str  # a `StopReason`, "indices" if only that result is cut off, "vanishes", "nan" or "inf"


def strongest(flows: Iterable[Flow]) -> Flow:
    """Of several edges that are drawn as one."""
    return max(flows, key=_WEAKEST_FIRST.index, default="blocked")


def has_gradients(run: Run) -> bool:
    return run.backward is not None and run.backward.missing is None


def _cuts_nothing(run: Run, stop: Stop) -> bool:
    """Under `no_grad`, a cast to the type that a tensor has hands back that tensor, still in the graph."""
    results = [run.tensors[id] for id in run.ops[stop.op].outputs]
    return stop.reason == "no_grad" and bool(results) and all(each.same_as is not None for each in results)


def _spread(
    labels: dict[Vertex, _Label], onward: Callable[[Vertex], Iterable[Vertex]]
) -> dict[Vertex, _Label]:
    """Gives each vertex that can be reached the label of the nearest start."""
    queue = list(labels)
    for vertex in queue:
        for other in onward(vertex):
            if other not in labels:
                labels[other] = labels[vertex]
                queue.append(other)
    return labels


class GradientFlow:
    """A run's backward pass beside its dataflow. A report makes one for its steps, diagrams and findings."""

    def __init__(self, dataflow: Dataflow, backward: Backward) -> None:
        self.dataflow, self.run, self.backward = dataflow, dataflow.run, backward
        self.gradients = {gradient.tensor: gradient for gradient in backward.gradients}
        self.bypassed = set(backward.unknown)
        self._reached = self.gradients.keys() | self.bypassed
        self._all_stops = [stop for stop in backward.stops if not _cuts_nothing(self.run, stop)]
        self._cuts = {stop.op: stop for stop in self._all_stops if stop.tensor is None}
        self._places = {name: place for place, each in enumerate(self.run.parameters) for name in each.names}
        tensors = (self.run.tensors[id] for id in self._reached)
        makers = {op for tensor in tensors for op in (tensor.op, *tensor.writes) if op is not None}
        self._passing = makers - self._cuts.keys()

    def passes(self, step: Op | Call) -> bool:
        """Whether a gradient goes back through any op of the step."""
        return not self._passing.isdisjoint(ops_in(step))

    def at(self, tensor: int) -> Flow:
        """The whole gradient of a tensor, from all its uses."""
        if (gradient := self.gradients.get(tensor)) is None:
            return "gradient" if tensor in self.bypassed else "blocked"
        return (
            "not_finite" if gradient.has_nan or gradient.has_inf else "zero" if gradient.zero else "gradient"
        )

    def _from_op(self, op: Op) -> dict[int, Flow]:
        """What the op sends back to each operand, and to the tensors whose memory those share."""
        if op.id not in self._passing:
            return {}
        arriving = strongest(map(self.at, op.outputs))
        is_origin = self.backward.non_finite is not None and self.backward.non_finite.op == op.id
        # A tensor's gradient may be larger than this op's share of it, but not smaller.
        limit: Flow = "not_finite" if is_origin else "gradient" if arriving == "blocked" else arriving
        operands = op.inputs if op.in_place or (op.action and op.action.family == "index") else op.reads
        tensors = (each for id in operands for each in (id, *self.run.tensors[id].sources))
        return {
            id: min(self.at(id), limit, key=_WEAKEST_FIRST.index) for id in tensors if id in self._reached
        }

    @cached_property
    def sent_by(self) -> list[dict[int, Flow]]:
        """For each op, what it sends back to each tensor."""
        return [self._from_op(op) for op in self.run.ops]

    @cached_property
    def _senders(self) -> dict[int, list[int]]:
        senders: dict[int, list[int]] = {}
        for op, sent in enumerate(self.sent_by):
            for tensor in sent:
                senders.setdefault(tensor, []).append(op)
        return senders

    def _sent_between(self, tensor: int, first: int, end: int) -> Flow:
        senders = self._senders.get(tensor, [])
        between = senders[bisect_left(senders, first) : bisect_left(senders, end)]
        return strongest(self.sent_by[op][tensor] for op in between)

    def through(self, step: Op | Call, tensor: int) -> Flow:
        """What a step sends back to one of its operands."""
        ops = ops_in(step)
        sent = self._sent_between(tensor, ops.start, ops.stop)
        is_handed_on = isinstance(step, Call) and tensor in results_of(step)
        return strongest([sent, self.into(step, tensor)]) if is_handed_on else sent

    def into(self, step: Op | Call, result: int) -> Flow:
        """What comes back to a result from after the step, and not from its uses inside."""
        later = self._sent_between(result, ops_in(step).stop, len(self.run.ops))
        is_start = result in (self.backward.starts or self.run.outputs) or result not in self._senders
        return strongest([later, self.at(result)]) if is_start else later

    @cached_property
    def summed(self) -> set[int]:
        """The tensors whose gradient is a sum over several uses."""
        tensors, objects = self.run.tensors, dict[int | None, int]()
        for id in sorted(self._reached):  # an op that changes nothing hands back the very tensor
            objects[id] = objects.get(tensors[id].same_as, id)
        uses = Counter(
            objects[id]
            for op, sent in zip(self.run.ops, self.sent_by)
            for id in sent
            if id in op.inputs and all(tensors[result].same_as != id for result in op.outputs)
        )
        return {id for id in self._reached if uses[objects[id]] > 1}

    @cached_property
    def stops(self) -> list[Stop]:
        """Those whose result goes on to an output or to the loss, which a logged value does not."""
        useful, parents = self.dataflow.useful, self.dataflow.parents
        aside = _spread(dict.fromkeys(self._reached - useful), lambda vertex: set(parents(vertex)) - useful)
        ends = ((stop, ~stop.op if stop.tensor is None else stop.tensor) for stop in self._all_stops)
        return [stop for stop, end in ends if end in useful or end in aside]

    @cached_property
    def events(self) -> list[Event]:
        """In the order of their ops."""
        events = {
            Event(stop.op, "indices" if stop.op in self._passing else stop.reason) for stop in self.stops
        }
        vanishing = (each.vanishes_at for each in self.backward.parameters)
        events.update(Event(op, "vanishes") for op in vanishing if op is not None)
        if (origin := self.backward.non_finite) and origin.op is not None:
            events.add(Event(origin.op, origin.kind))
        return sorted(events)

    def is_total(self, event: Event) -> bool:
        """Whether it cuts off or spoils a whole gradient, unlike a softmax in which only a bias cancels."""
        return (
            "zero" in self.sent_by[event.op].values() if event.kind == "vanishes" else event.kind != "indices"
        )

    def events_in(self, step: Op | Call) -> list[Event]:
        ops = ops_in(step)
        return self.events[bisect_left(self.events, (ops.start,)) : bisect_left(self.events, (ops.stop,))]

    def site_of(self, op: int) -> Op | Call:
        """What to name for an op: itself, or the whole call that ran under `no_grad`."""
        site: Op | Call = self.run.ops[op]
        if op in self._cuts and self._cuts[op].reason == "no_grad":
            for call in reversed(self.dataflow.tree.ancestry(self.run.calls[self.run.ops[op].call])[1:]):
                if call.id not in self._without_gradient:
                    break
                site = call
        return site

    @cached_property
    def _without_gradient(self) -> set[int]:
        """The calls that ran under `no_grad` from start to end, as far as can be told."""
        calls = (call for call in self.run.calls if not self.passes(call))
        return {call.id for call in calls if all(event.kind == "no_grad" for event in self.events_in(call))}

    @cached_property
    def _stops_ahead(self) -> dict[Vertex, Stop]:
        def upstream(vertex: Vertex) -> list[Vertex]:
            return [each for each in self.dataflow.parents(vertex) if each not in self._reached]

        # An index is meant to pass no gradient, so it is blamed only where nothing else is in the way.
        of_indices, of_others = (
            _spread({~stop.op: stop for stop in self.stops if (stop.reason == "index") == is_index}, upstream)
            for is_index in (True, False)
        )
        return of_indices | of_others

    def stop_ahead_of(self, tensor: int) -> Stop | None:
        """The nearest that keeps the gradient from a tensor which got none."""
        return self._stops_ahead.get(self._last_versions.get(tensor, tensor)) or self._stops_ahead.get(tensor)

    @cached_property
    def _last_versions(self) -> dict[int, int]:
        """Of the weights that the run writes, as a teacher's are: the model computes with the last."""
        last = {each.label: each.id for each in self.run.tensors if each.label}
        return {
            each.id: last[each.label] for each in self.run.tensors if each.kind == "parameter" and each.label
        }

    @cached_property
    def _origins(self) -> dict[int, Stop | None]:
        """The tensors that come from something trainable, with the stop that lies between, if any."""
        run, origins = self.run, dict[int, Stop | None]()
        indices = {stop.tensor: stop for stop in self._all_stops}
        for tensor in run.tensors:
            parameter = self.parameter_of(tensor.id)
            if tensor.id in self._reached or (parameter and parameter.status != "frozen"):
                origins[tensor.id] = None
                continue
            ops = [op for op in (tensor.op, *tensor.writes) if op is not None]
            found = [origins[id] for id in tensor.sources if id in origins] + [
                self._cuts.get(op) or indices.get(tensor.id) or origins[id]
                for op in ops
                for id in run.ops[op].reads
                if id in origins
            ]
            if found:
                origins[tensor.id] = None if None in found else found[0]
        return origins

    def why_none(self, tensor: int) -> tuple[str, Stop | None]:
        """Why a tensor has no gradient, as a key of the catalogue, and the stop that is to blame."""
        parameter = self.parameter_of(tensor)
        if tensor in self.bypassed:
            return "bypassed", None
        if parameter and parameter.status in ("frozen", "unknown"):
            return parameter.status, None
        if not any(kind in self.run.tensors[tensor].dtype for kind in ("float", "complex")):
            return "whole", None
        if tensor not in self._origins:
            return "constant", None
        if stop := self._origins[tensor]:
            return "cut_off", stop
        stop = self.stop_ahead_of(tensor)
        return "stopped" if stop else "unknown" if self.backward.is_partial else "unreached", stop

    def parameter_of(self, tensor: int) -> ParameterGradient | None:
        place = self.place_of(tensor)
        return None if place is None else self.backward.parameters[place]

    def place_of(self, tensor: int) -> int | None:
        """Among the run's parameters, if it is one."""
        record = self.run.tensors[tensor]
        is_parameter = record.kind == "parameter" and self.backward.parameters
        return self._places.get(record.label or "") if is_parameter else None

    @cached_property
    def _weights(self) -> list[tuple[int, int]]:
        """Each op with each parameter that it reads."""
        weights = {tensor.id for tensor in self.run.tensors if self.place_of(tensor.id) is not None}
        return [(op.id, id) for op in self.run.ops for id in op.reads if id in weights]

    def weights_in(self, step: Op | Call) -> list[int]:
        """The records of the parameters that a step reads."""
        ops, reads = ops_in(step), self._weights
        inside = reads[bisect_left(reads, (ops.start,)) : bisect_left(reads, (ops.stop,))]
        return list(dict.fromkeys(id for _, id in inside))
