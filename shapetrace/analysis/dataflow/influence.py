"""Influence through Python: which ops depend on a value that left a tensor by `item()`, a condition or NumPy.

The executed statements are replayed with sets of escaping ops in place of values. A value that is only
printed or logged reaches no op, and so influences nothing.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.dataflow.replay import Replay
from shapetrace.analysis.dataflow.taint import (
    CLEAN,
    Bundle,
    Taint,
    as_choice,
    bundle,
    escapes_in,
    holds_only_tensors,
    only_choices,
    order_of,
)
from shapetrace.analysis.places import function_of
from shapetrace.records.schema import Call, Op

_FEW = 4
_FRAMES_PER_CALL = 30


@contextmanager
def _room_for_calls(tree: CallTree) -> Iterator[None]:
    """Replaying a call takes many frames where the model took one."""
    depths: list[int] = []
    for call in tree.run.calls:
        depths.append(0 if call.parent is None else depths[call.parent] + 1)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _FRAMES_PER_CALL * max(depths, default=0))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


class Influence:
    """`on_ops` maps an op to the escapes it depends on; `on_outputs` are those that chose the result."""

    def __init__(self, tree: CallTree) -> None:
        self.tree = tree
        self.on_ops: dict[int, Taint] = {}
        self.on_outputs = CLEAN
        self.shared: dict[str, Taint] = {}  # globals, and attributes as ".name": any call may read them
        self.replays: list[Replay] = []  # of the calls that are open
        self._placed_by: dict[int, Taint] = {}  # a view → the escapes that said where it lies
        self._marked_before: dict[int, int] = {}  # a tensor → the last op before it that is in `on_ops`
        self._ops_passed = 0
        self._escapes = list(accumulate((op.escapes for op in tree.run.ops), initial=0))
        if self._escapes[-1]:
            with _room_for_calls(tree):
                for root in tree.roots:
                    self.on_outputs |= escapes_in(only_choices(self.follow(root, {}, CLEAN)))

    def mark(self, op: Op, taint: Taint) -> Taint:
        """Note what an op depends on, and return what its Python result then carries."""
        run = self.tree.run
        takes_data = op.opaque or not holds_only_tensors([*op.args, *op.kwargs.values()])
        escapes = escapes_in(taint if takes_data else only_choices(taint))
        for escape in escapes:
            if writes := run.ops[escape].later_writes:
                escapes |= {write for write in writes if write < op.id}
        placing = CLEAN.union(*(self._placed_by.get(tensor, CLEAN) for tensor in op.inputs[:1]))
        if op.unread and (op.in_place or any(run.tensors[tensor].is_view for tensor in op.outputs)):
            escapes |= placing  # no edge leads here from the view itself
        # A lambda's op is replayed where the lambda is called, which may be before what it uses has escaped.
        if escapes := frozenset(escape for escape in escapes if escape < op.id):
            self.on_ops[op.id] = self.on_ops.get(op.id, CLEAN) | escapes
        if escapes or placing:
            for tensor in op.outputs:
                if run.tensors[tensor].is_view or op.in_place:
                    self._placed_by[tensor] = placing if op.in_place else escapes | placing
        if not op.escapes:
            return CLEAN
        own = frozenset((op.id, ~op.id) if op.name == "index" else (op.id,))  # xs[tensor]
        if "decided_by" in op.kwargs and isinstance(
            op.result, list
        ):  # a shape, of which only some axes count
            return bundle(
                {axis: own if axis in op.kwargs["axes"] else CLEAN for axis in range(len(op.result))}
            )
        return own

    def pruned(self, taint: Taint) -> Taint:
        """Without the escapes that the latest one depends on, so that a long loop does not pile them up."""
        if len(taint) < _FEW or isinstance(taint, Bundle):
            return taint
        latest, ops = max(max(taint), ~min(taint)), self.tree.run.ops
        for op in ops[self._ops_passed : latest]:
            marked = op.id if op.id in self.on_ops else self._last_marked(op)
            self._marked_before.update(dict.fromkeys(op.outputs, marked))
        self._ops_passed = max(self._ops_passed, latest)
        implied = self.on_ops.get(latest, CLEAN) | self.on_ops.get(self._last_marked(ops[latest]), CLEAN)
        return taint - implied - (as_choice(implied) if ~latest in taint else CLEAN)

    def _last_marked(self, op: Op) -> int:
        return max((self._marked_before.get(tensor, -1) for tensor in op.reads), default=-1)

    def follow(self, call: Call, arguments: dict[str, Taint], control: Taint) -> Taint:
        """Replay one call, and return what its result carries outside the tensor graph.

        The taints in `arguments` are updated where the call puts something into an object that it was given.
        """
        if self._escapes[call.end_op] == 0:
            return CLEAN
        given = control.union(*arguments.values())
        function = function_of(self.tree.run, call)
        has_escapes = self._escapes[call.end_op] > self._escapes[call.first_op]
        if function:
            replay = Replay(self, call, function, arguments, control)
            is_tainted = given or has_escapes or self.shared or replay.enclosing
            return replay.run() if is_tainted else CLEAN
        # With no source to say otherwise, whatever escaped may affect all that follows.
        steps = self.steps_of(call)
        if call.kind == "code":
            given = given.union(*self.shared.values())
        escaped = CLEAN
        for step in steps:
            escaped |= self.step(step, {}, given | escaped)
        if call.end_op == call.first_op:
            return given
        return CLEAN if call.result is None else escaped | as_choice(escaped)

    def steps_of(self, call: Call) -> list[Op | Call]:
        calls = self.tree.run.calls
        is_listed = call.id < len(calls) and calls[call.id] is call
        steps = self.tree.steps[call.id] if is_listed else []
        if not call.quiet_calls:
            return steps
        return sorted([*call.quiet_calls, *steps], key=order_of)

    def step(self, step: Op | Call, arguments: dict[str, Taint], control: Taint) -> Taint:
        if isinstance(step, Op):
            return self.mark(step, control.union(*arguments.values()))
        return self.follow(step, arguments, control)
