"""Which op of one run stands for which of the other.

Pairing only proposes. Every pair is checked afterwards, so a poor guess here can show a difference too many,
but cannot hide one.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice

from shapetrace.analysis.diff.call_pairs import shared_scopes
from shapetrace.analysis.diff.compared_run import UNPAIRED, ComparedRun
from shapetrace.analysis.diff.sequences import align
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Value

_LOOKAHEAD = 3
_MAX_CANDIDATES = 8

Key = Callable[[ComparedRun, int, Sequence[int]], Hashable]
"""Describes an op of a side, given what to call the other ops; None if it has nothing to go by."""


def _fingerprints(side: ComparedRun) -> list[int]:
    """Equal for ops with the same computation, at the same shapes, both before and after them."""
    numbers, ops = side.numbers, side.run.ops
    upstream: list[int] = [UNPAIRED] * len(ops)
    for op in ops:
        forms = tuple([side.type_of(tensor) for tensor in op.outputs])
        upstream[op.id] = numbers[side.signatures[op.id], side.wiring(op.id, upstream), forms]
    uses: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def use(tensors: Sequence[int], user: int, in_order: bool) -> None:
        for place, tensor in enumerate(tensors):
            for maker in side.makers(side.originals[tensor]):
                uses[maker].append((user, place * in_order))

    use(side.run.outputs, UNPAIRED, True)
    fingerprints = upstream
    for op in reversed(ops):
        fingerprints[op.id] = numbers[upstream[op.id], *sorted(uses.pop(op.id, ()))]
        use(side.operands[op.id], fingerprints[op.id], op.id not in side.commuting)
    return fingerprints


def _kinds(side: ComparedRun) -> list[int]:
    """Signatures, less the arguments of an op such as `roll(x, int(lag))`, which vary with the data."""
    kinds, ops, influence = list(side.signatures), side.run.ops, side.flow.influence

    def magnitudes(values: Iterable[Value]) -> set[float]:
        return {abs(value) for value in values if type(value) in (int, float)}

    all_read = magnitudes(op.result for op in ops if op.escapes) if influence.on_ops else set()
    for op, sources in influence.on_ops.items():
        escapes = influence.direct_escapes(op)
        read = (
            magnitudes(ops[escape].result for escape in escapes) if len(escapes) == len(sources) else all_read
        )
        if not read.isdisjoint(magnitudes([*ops[op].args, *ops[op].kwargs.values()])):
            kinds[op] = side.numbers[side.names[op]]
    return kinds


def _outlooks(side: ComparedRun, kinds: list[int]) -> list[int]:
    """Equal for ops whose results are used alike for the next few steps."""
    outlooks = [0] * len(side.own)
    for _ in range(_LOOKAHEAD):
        outlooks = [
            side.numbers[frozenset([(kinds[reader], outlooks[reader]) for reader in readers])]
            for readers in side.readers
        ]
    return outlooks


def _wordings(side: ComparedRun) -> list[int]:
    """Equal for ops of one name that are written alike, in layers of the same settings."""
    return [side.numbers[name, side.spelling(op)] for op, name in enumerate(side.names)]


class _Pairing:
    """Pairs the ops of two runs that a key describes alike."""

    def __init__(self, before: ComparedRun, after: ComparedRun) -> None:
        self.before, self.after = before, after

    def pair(self, op: int, partner: int) -> None:
        self.before.partners[op], self.after.partners[partner] = partner, op

    def index(self, key: Key) -> dict[Hashable, deque[int]]:
        """The later run's free ops, in order."""
        index: dict[Hashable, deque[int]] = defaultdict(deque)
        for op in _free(self.after):
            index[key(self.after, op, self.after.own)].append(op)
        index.pop(None, None)
        return index

    def pair_by(self, key: Key) -> None:
        """In the order run, so that each op's operands have been paired before it."""
        index = self.index(key)
        for op in _free(self.before) if index else ():
            if candidates := index.get(key(self.before, op, self.before.partners)):
                self.pair(op, candidates.popleft())


def _free(side: ComparedRun) -> Iterable[int]:
    return (op for op, partner in enumerate(side.partners) if partner == UNPAIRED)


class _EditedPairing(_Pairing):
    """Follows the dataflow within corresponding modules, and the order of the ops where that breaks off."""

    def __init__(self, before: ComparedRun, after: ComparedRun) -> None:
        super().__init__(before, after)
        self.scopes = dict(zip((before, after), shared_scopes(before, after)))
        self.wordings = {side: _wordings(side) for side in (before, after)}
        self.kinds = {side: _kinds(side) for side in (before, after)}
        self.outlooks = {side: _outlooks(side, self.kinds[side]) for side in (before, after)}
        self.in_order = self._aligned_in_order()
        self.expected = set(self.in_order.values())

    def _aligned_in_order(self) -> dict[int, int]:
        def keys(side: ComparedRun) -> Callable[[int], tuple]:
            wordings, kinds = self.wordings[side], self.kinds[side]
            return lambda op: ((wordings[op], kinds[op]), wordings[op], kinds[op], side.names[op])

        pools: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for which, scopes in enumerate(self.scopes.values()):
            for op, scope in enumerate(scopes):
                pools[scope][which].append(op)
        old, new = keys(self.before), keys(self.after)
        return {op: partner for left, right in pools.values() for op, partner in align(left, right, old, new)}

    def _same_work(self, side: ComparedRun, op: int, ops: Sequence[int]) -> Hashable:
        return self.scopes[side][op], self.kinds[side][op], side.wiring(op, ops)

    def _agree(self, descriptions: dict[ComparedRun, list[int]], op: int, partner: int) -> bool:
        return descriptions[self.before][op] == descriptions[self.after][partner]

    def _is_plausible(self, op: int, partner: int) -> bool:
        """Two ops that share only a name and a place in the order may have nothing to do with each other."""
        before, after = self.before, self.after
        if self._agree(self.kinds, op, partner) or self._agree(self.wordings, op, partner):
            return True
        old = [before.origin(before.originals[tensor], before.partners) for tensor in before.operands[op][:1]]
        return old == [after.origin(after.originals[t], after.own) for t in after.operands[partner][:1]]

    def _choose(self, op: int, same_work: deque[int], key: Hashable) -> int | None:
        after = self.after
        while same_work and after.partners[same_work[0]] != UNPAIRED:
            same_work.popleft()
        candidates = [
            other for other in islice(same_work, _MAX_CANDIDATES) if after.partners[other] == UNPAIRED
        ]
        next_in_order = self.in_order.get(op)
        if next_in_order is not None and after.partners[next_in_order] == UNPAIRED:
            if self._same_work(after, next_in_order, after.own) == key:
                candidates.append(next_in_order)
            elif self._agree(self.wordings, op, next_in_order):
                # An inserted step may do to the same operand what this one did.
                candidates = [
                    c for c in candidates if c in self.expected or self._agree(self.wordings, op, c)
                ]
            if not candidates and self._is_plausible(op, next_in_order):
                return next_in_order
        if len(set(candidates)) == 1:
            return candidates[0]
        return max(
            candidates,
            key=lambda other: (
                self._agree(self.outlooks, op, other),
                other == next_in_order,
                self._agree(self.wordings, op, other),
                other not in self.expected,
            ),
            default=None,
        )

    def run(self) -> None:
        index = self.index(self._same_work)
        for op in self.before.own:
            key = self._same_work(self.before, op, self.before.partners)
            if (partner := self._choose(op, index.get(key) or deque(), key)) is not None:
                self.pair(op, partner)

        def on_same_operands(describe: Key) -> Key:
            return lambda side, op, ops: (
                (describe(side, op, ops), side.wiring(op, ops))
                if not all(map(side.is_stored, side.operands[op]))
                else None
            )

        def family(side: ComparedRun, op: int, _: object) -> Hashable:
            kind = family_of(side.run, side.run.ops[op])
            return self.scopes[side][op], side.names[op] if kind == "other" else kind

        # What is left: moved to another module, given other arguments or operands, or replaced by another op.
        self.pair_by(on_same_operands(lambda side, op, _: side.signatures[op]))
        self.pair_by(on_same_operands(lambda side, op, _: (self.scopes[side][op], side.names[op])))
        self.pair_by(
            lambda side, op, _: (self.scopes[side][op], self.wordings[side][op], side.signatures[op])
        )
        self.pair_by(on_same_operands(family))
        self.pair_by(
            on_same_operands(lambda side, op, ops: frozenset([ops[r] for r in side.readers[op]]) or side)
        )


def _result_types(side: ComparedRun) -> set[Hashable]:
    return {(tensor.shape, tensor.dtype) for tensor in side.run.tensors if tensor.op is not None}


def pair_ops(before: ComparedRun, after: ComparedRun) -> None:
    """Fill in both sides' `partners`."""
    if len(before.own) == len(after.own) and _result_types(before) == _result_types(after):
        # The same graph is found whatever the order of its lines, and however they are split into calls.
        fingerprints = {side: _fingerprints(side) for side in (before, after)}
        _Pairing(before, after).pair_by(lambda side, op, ops: (fingerprints[side][op], side.wiring(op, ops)))
        if UNPAIRED not in before.partners:
            return
        for side in (before, after):
            side.partners = [UNPAIRED] * len(side.own)
    _EditedPairing(before, after).run()
