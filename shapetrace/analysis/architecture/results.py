"""What each component hands on: the tensor whose shape a figure states, and the names of several results."""

from shapetrace.analysis.architecture.components import Component, ComponentRun
from shapetrace.analysis.architecture.skeleton import Skeleton
from shapetrace.analysis.phrases import Phrase, catalogue_file, phrase
from shapetrace.records.schema import tensors_in


class Results:
    """Finds the results of an architecture's components, each when a figure first asks."""

    def __init__(self, skeleton: Skeleton) -> None:
        self._skeleton, self._run = skeleton, skeleton.run
        self._known: dict[Component, int | None] = {}

    def of(self, component: Component) -> int | None:
        """None if there is no single shape, as with repeats of different sizes."""
        if component not in self._known:
            if component.is_end:
                results = self.of_end(component)
            else:
                results = [tensor for each in component.occurrences for tensor in self._used(each)]
            shapes = {self._run.tensors[tensor].shape for tensor in results}
            self._known[component] = results[0] if len(shapes) == 1 else None
        return self._known[component]

    def of_end(self, end: Component) -> list[int]:
        """The tensors that an input or output stands for."""
        return [tensor for node in end.first.ops for tensor in self._skeleton.ends[node].tensors]

    def _used(self, occurrence: ComponentRun) -> list[int]:
        """Those of its call or idea that are used later, or else of its ops."""
        skeleton, own = self._skeleton, set(occurrence.ops)
        ends = [tensor for call in occurrence.calls[:1] for tensor in tensors_in(call.result)]
        if occurrence.idea and (not ends or occurrence.idea.role == "resampling"):  # it may end in a reshape
            ends = list(occurrence.idea.outputs)
        leaving = [op for op in occurrence.ops if not own.issuperset(skeleton.users.get(op, ()))]
        used = [tensor for tensor in ends if skeleton.origin_of(tensor) in leaving]
        return used or [
            tensor for op in leaving or occurrence.ops[-1:] for tensor in self._run.ops[op].outputs[:1]
        ]

    def name_of(self, box: Component, op: int) -> Phrase | str:
        """What its idea calls the result of one of a box's ops, or else a variable that held it, or ""."""
        occurrence = next(each for each in box.occurrences if op in each.ops)
        part = occurrence.idea.part_at(op) if occurrence.idea else None
        if part and part.name in catalogue_file("en", "figure.toml")["figure_result"]:
            return phrase(f"figure_result.{part.name}")
        own = [tensor for tensor in self._used(occurrence) if self._skeleton.origin_of(tensor) == op]
        tensors = [self._run.tensors[tensor] for tensor in (*own, *self._run.ops[op].outputs)]
        return next((name for tensor in tensors for name in tensor.names if name[1:] and name != "input"), "")
