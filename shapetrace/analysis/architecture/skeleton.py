"""The dataflow cut down to the ops that belong in a box, for the rest of this package.

Moves, casts, inactive dropout, scaling by a number and the building of masks pass their source on. So does
arithmetic on weights alone, and its weights go to the op that uses the result.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from math import prod
from typing import NamedTuple

from shapetrace.analysis.architecture.scope import FigureScope
from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.ops import BoundOp
from shapetrace.ops.functions import is_floating
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Family, Op, tensor_in

MOVES = frozenset({
    "permute", "reshape", "index", "repeat", "split", "copy", "pad", "roll", "flip", "factory", "cat",
    "stack", "gather",
})  # fmt: skip
_VIEWS = frozenset({"as_strided", "real", "imag", "view_as_real", "view_as_complex"})
_LAYERS = frozenset({"linear", "conv", "embedding", "recurrent"})
_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "truediv", "neg", "rsub", "radd", "rmul"})
_NO_WEIGHTS: frozenset[str] = frozenset()


class Inflow(NamedTuple):
    """One way in which a node gets values: from an op's id, or from an input's or a hub's node."""

    source: int
    tensor: int | None  # as it is read; None for a value that went through Python
    is_signal: bool  # as opposed to a mask or an index


class Terminal(NamedTuple):
    """An input or an output."""

    name: str
    tensors: list[int]


class _Origin(NamedTuple):
    """Where a tensor's values come from."""

    node: int | None = None
    is_signal: bool = False
    weights: frozenset[str] = _NO_WEIGHTS  # that no shown op has taken yet


_CONSTANT = _Origin()


def plain_name(op: Op) -> str:
    """The same for an op and its in-place forms."""
    name = op.name.rstrip("_")
    return name[1:] if name in ("iadd", "isub", "imul", "itruediv") else name


class Skeleton:
    """The shown ops of one scope and what feeds each. An `Architecture` makes one, first of all.

    A *hub* is a node that is not shown and has several feeds, such as a tensor filled in by a loop.
    `wanted` and `unwanted` are ops that an idea wants shown, or not shown.
    """

    def __init__(
        self, flow: Dataflow, scope: FigureScope, wanted: Collection[int], unwanted: Collection[int]
    ) -> None:
        self.run, self._flow, self._scope = flow.run, flow, scope
        self._wanted, self._unwanted = wanted, unwanted
        self._ops = [self.run.ops[op] for root in scope.roots for op in ops_in(root)]
        self._needed = self._needed_ops()
        calls = (call for call in self.run.calls if call.module and call.kind == "code")
        self._handed_on = {tensor_in(next(iter(call.arguments.values()), None)) for call in calls}
        self._forced: set[int] = set()
        self._follow_ops()
        # A weight that only ever met other weights still needs a box.
        unclaimed = self._first_readers.keys() - set().union(*self.weights.values())
        self._forced = {self._first_readers[path] for path in unclaimed} | self._first_joins()
        if self._forced:
            self._follow_ops()

    def _first_joins(self) -> set[int]:
        """Those that meet a constant where their like meet data, as in the first step of a recurrence."""

        def site(op: Op) -> Hashable:
            return self.run.calls[op.call].name, op.span

        sites = {site(self.run.ops[op]) for op, family in self.families.items() if family == "cat"}
        hidden = (op for op in self._ops if op.id not in self.families and op.id in self._needed)
        alike = (op for op in hidden if op.span and site(op) in sites and len(op.reads) > 1)
        return {op.id for op in alike if self._of_op[op.id].is_signal}

    def _needed_ops(self) -> set[int | None]:
        """Those that lead to an output, or to a layer whose result is then thrown away."""
        run, useful = self.run, self._flow.useful
        needed: set[int | None] = set()
        for op in reversed(self._ops):
            if ~op.id in useful or run.error or not run.outputs:
                needed.add(op.id)
            elif op.id in needed or any(run.tensors[tensor].kind == "parameter" for tensor in op.reads):
                needed.update(run.tensors[tensor].op for tensor in op.reads)
        return needed

    def _follow_ops(self) -> None:
        """Works out the shown ops and their feeds, from scratch."""
        run, scope = self.run, self._scope
        self.families: dict[int, Family] = {}
        """Of the shown ops, in the order run."""
        self.weights: dict[int, frozenset[str]] = {}
        self.sliced: set[str] = set()
        """The weights of which an op takes only a part, so that two readers need not share any."""
        self.feeds: dict[int, list[Inflow]] = {}
        """Of shown ops, hubs and outputs, each after its sources."""
        self.users: dict[int, list[int]] = defaultdict(list)
        self.ends: dict[int, Terminal] = {}
        self.inputs: list[int] = []
        self.outputs: list[int] = []
        self._first_readers: dict[str, int] = {}
        self._of_tensor: dict[int, _Origin] = {}
        self._of_op: dict[int, _Origin] = {}  # and of junctions
        self._next_node = len(run.ops)
        given = [run.tensors[tensor] for tensors in scope.inputs.values() for tensor in tensors]
        are_integers_data = not run.parameters and not any(is_floating(each.dtype) for each in given)
        self._constant = _Origin(None, not given)
        for name, tensors in scope.inputs.items():
            node = self._new_node()
            self.inputs.append(node)
            self.ends[node] = Terminal(name, tensors)
            for tensor in tensors:
                self._of_tensor.setdefault(
                    tensor, _Origin(node, are_integers_data or is_floating(run.tensors[tensor].dtype))
                )
        for op in self._ops:
            self._of_op[op.id] = self._visit(op)
        choosers = self._flow.choosers if scope.is_whole else []
        chosen_by = self._python_feeds([~vertex for vertex in choosers if vertex < 0])
        chosen_by += [
            Inflow(node, None, False) for node, _, _ in self._tensor_feeds(v for v in choosers if v >= 0)
        ]
        for name, tensors in scope.outputs.items():
            if feeds := self._tensor_feeds(tensors) + chosen_by:
                node = self._new_node()
                self.outputs.append(node)
                self.ends[node] = Terminal(name, tensors)
                self._connect(node, feeds)

    def _new_node(self) -> int:
        self._next_node += 1
        return self._next_node - 1

    def _connect(self, node: int, feeds: list[Inflow]) -> None:
        self.feeds[node] = feeds
        for source in {feed.source for feed in feeds}:
            self.users[source].append(node)

    def _passed_on(self, feeds: list[Inflow], node: int | None = None) -> int | None:
        """The one source of something that is not shown, or else a hub for all its sources."""
        if not feeds:
            return None
        if all(feed.source == feeds[0].source and feed.tensor is not None for feed in feeds):
            return feeds[0].source
        node = self._new_node() if node is None else node
        self._connect(node, feeds)
        return node

    def origin_of(self, tensor: int) -> int | None:
        """The node that a tensor's values come from."""
        return self._origin(tensor).node

    def is_data(self, tensor: int) -> bool:
        """As opposed to a mask, or to a table that depends on no input."""
        origin = self._origin(tensor)
        return origin.is_signal or (origin.node is not None and "int" in self.run.tensors[tensor].dtype)

    def _origin(self, id: int) -> _Origin:
        if (known := self._of_tensor.get(id)) is not None:
            return known
        tensor = self.run.tensors[id]
        if tensor.kind == "parameter":
            found = _Origin(None, False, frozenset([tensor.label or ""]))
        elif not tensor.sources and not tensor.writes:
            found = self._constant if tensor.op is None else self._of_op.get(tensor.op, _CONSTANT)
        else:
            makers = tensor.writes if tensor.op is None else (*tensor.writes, tensor.op)
            parts = [*map(self._origin, tensor.sources), *(self._of_op.get(op, _CONSTANT) for op in makers)]
            feeds = [Inflow(part.node, id, part.is_signal) for part in parts if part.node is not None]
            weights = _NO_WEIGHTS.union(*(part.weights for part in parts))
            found = _Origin(self._passed_on(feeds), any(part.is_signal for part in parts), weights)
        self._of_tensor[id] = found
        return found

    def _tensor_feeds(self, tensors: Iterable[int]) -> list[Inflow]:
        origins = [(tensor, self._origin(tensor)) for tensor in tensors]
        return [
            Inflow(node, tensor, is_signal) for tensor, (node, is_signal, _) in origins if node is not None
        ]

    def _python_feeds(self, escapes: Iterable[int]) -> list[Inflow]:
        members, known = self._flow.influence.junctions.members, self._of_op
        waiting = [source for source in escapes if source in members]
        while waiting:  # a chain of junctions is as long as the loop that made it
            if missing := [each for each in members[waiting[-1]] if each in members and each not in known]:
                waiting += missing
            elif (junction := waiting.pop()) not in known:
                known[junction] = _Origin(self._passed_on(self._escaped(members[junction])))
        return self._escaped(escapes)

    def _escaped(self, escapes: Iterable[int]) -> list[Inflow]:
        nodes = {self._of_op.get(source, _CONSTANT).node for source in escapes}
        return [Inflow(node, None, False) for node in sorted(node for node in nodes if node is not None)]

    def _visit(self, op: Op) -> _Origin:
        feeds, weights, is_signal = [], _NO_WEIGHTS, False
        for tensor in op.reads:
            origin = self._origin(tensor)
            if origin.node is not None:
                feeds.append(Inflow(origin.node, tensor, origin.is_signal))
            if origin.weights:
                weights |= origin.weights
                for path in origin.weights:
                    self._first_readers.setdefault(path, op.id)
            is_signal |= origin.is_signal
        if escapes := self._flow.influence.on_ops.get(op.id):
            feeds += self._python_feeds(escapes)
        family = family_of(self.run, op)
        if weights and not feeds and op.outputs and family in ("index", "split"):
            whole, part = (prod(self.run.tensors[ids[0]].shape) for ids in (op.inputs, op.outputs))
            self.sliced.update(weights if part < whole else ())
        if op.id in self._forced or (self.run.error and op.id == self.run.error.op):
            is_shown = True
        elif family == "factory" and self.is_noise(op):
            is_shown = op.id in self._needed
        elif weights:
            is_steered = len(op.reads) > 1 and any(feed.tensor is not None for feed in feeds)
            is_shown = is_signal or family in _LAYERS or is_steered
            # Learned values that a module works on, such as a decoder's queries, start a path of their own.
            is_shown |= not self._handed_on.isdisjoint(op.outputs) and family in MOVES
        elif not is_signal:
            # Where an index becomes numbers, as a diffusion step does in a schedule or in sines and cosines.
            is_shown = op.id in self._needed and bool(feeds)
            is_shown = is_shown and (family == "embedding" or op.id in self._wanted or self._reads_table(op))
        else:
            is_shown = op.id in self._needed and self._computes(op, family, feeds)
        if not is_shown:
            is_mask = bool(op.outputs) and self.run.tensors[op.outputs[0]].dtype == "bool"
            is_signal = is_signal and not is_mask if op.reads else self._constant.is_signal
            return _Origin(self._passed_on(feeds, op.id), is_signal, weights)
        self.families[op.id] = family
        if weights:
            self.weights[op.id] = weights
        self._connect(op.id, feeds)
        return _Origin(op.id, True)

    def _reads_table(self, op: Op) -> bool:
        """Whether it picks from stored real numbers."""
        table = self.run.tensors[op.inputs[0]] if op.inputs else None
        is_stored = table is not None and table.kind in ("buffer", "constant") and is_floating(table.dtype)
        return is_stored and family_of(self.run, op) in ("index", "gather")

    def _computes(self, op: Op, family: Family, feeds: list[Inflow]) -> bool:
        """Whether an op without weights, on values from the input, is worth a place in a box."""
        tensors = self.run.tensors
        if not op.outputs or op.id in self._unwanted or family == "assign":
            return False
        if op.id in self._wanted:
            return True
        if family in MOVES or op.name in _VIEWS:
            return len({feed.source for feed in feeds if feed.is_signal}) > 1
        if family == "dropout":
            return bool(BoundOp(self.run, op).arguments.get("training"))
        if plain_name(op) in _ARITHMETIC and len(feeds) == 1:
            return any(tensors[tensor].shape and tensor != feeds[0].tensor for tensor in op.reads)
        return tensors[op.outputs[0]].dtype != "bool"

    def is_noise(self, op: Op) -> bool:
        """Whether it makes a tensor of random real numbers from nothing, as a VAE's `randn_like` does."""
        if op.reads or not op.outputs or not is_floating(self.run.tensors[op.outputs[0]].dtype):
            return False
        return BoundOp(self.run, op).may_draw

    def weights_in(self, ops: Iterable[int]) -> list[str]:
        """The paths of the parameters that these ops use."""
        weights = self.weights
        return list(dict.fromkeys(path for op in ops if op in weights for path in sorted(weights[op])))

    def has_weights(self, ops: Iterable[int]) -> bool:
        return not self.weights.keys().isdisjoint(ops)

    def sources_of(self, op: int) -> set[int]:
        """The nodes whose values an op works on, without its masks and indices."""
        return {feed.source for feed in self.feeds[op] if feed.is_signal}

    def is_fed_by(self, later: list[int], earlier: list[int]) -> bool:
        """Whether any of the later ops gets values from the earlier ones, directly or through hubs."""
        seen, waiting, wanted = set(later), list(later), set(earlier)
        while waiting:
            for source, _, _ in self.feeds.get(waiting.pop(), ()):
                if source in wanted:
                    return True
                if source not in seen and source not in self.families:
                    seen.add(source)
                    waiting.append(source)
        return False

    def is_used_midway(self, ops: list[int]) -> bool:
        """Whether an op that is not among these, and ran before the last of them, depends on one of them."""
        seen, waiting = set(ops), list(ops)
        while waiting:
            for user in self.users.get(waiting.pop(), ()):
                if user not in seen and not ops[-1] < user < len(self.run.ops):
                    if user in self.families:
                        return True
                    seen.add(user)
                    waiting.append(user)
        return False
