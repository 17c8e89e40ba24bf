"""Folds sibling components that repeat, alone or as the body of a loop, into one of each."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping

from shapetrace.analysis.architecture.components import Component, around
from shapetrace.analysis.architecture.skeleton import Skeleton
from shapetrace.analysis.calls import has_own_class

_MAX_PERIOD = 64
_MAX_VARIANTS = 8  # of one key, that a newcomer is compared with


def _merge(kept: Component, other: Component) -> None:
    """Add another occurrence. A child that only one of the two has keeps its place in the order."""
    kept.occurrences += other.occurrences
    kept.counts += other.counts
    if other.form == "join":  # a running sum may begin from zeros
        kept.form = "join"
    children, place = kept.children, 0
    if [child.key for child in children] == [child.key for child in other.children]:  # as in most rounds
        for child, again in zip(children, other.children):
            _merge(child, again)
        return
    later = Counter(child.key for child in other.children)
    for child in other.children:
        later[child.key] -= 1
        match = next((n for n in range(place, len(children)) if children[n].key == child.key), None)
        # Passing over a child that still has a partner to come would leave both of those unmatched.
        if match is None or any(later[passed.key] for passed in children[place:match]):
            children.insert(place, child)
        else:
            place = match
            _merge(children[place], child)
        place += 1


def _is_variant(one: set[Hashable], other: set[Hashable]) -> bool:
    """Whether one has the parts of the other and only a few more, such as a shortcut."""
    smaller, larger = sorted((one, other), key=len)
    return smaller <= larger and 2 * len(smaller) >= len(larger)


def _tokens(siblings: list[Component], op_keys: Mapping[int, Hashable]) -> list[int]:
    """Equal numbers for those that have the same key and much the same ops."""
    uses = Counter(sibling.key for sibling in siblings)
    variants: dict[Hashable, list[tuple[int, set[Hashable]]]] = defaultdict(list)
    tokens = []
    for place, sibling in enumerate(siblings):
        inside = {op_keys.get(op) for op in sibling.ops} - {None} if uses[sibling.key] > 1 else set()
        # Containers share a class whatever they hold.
        is_container = any(call.module and not has_own_class(call) for call in sibling.first.calls[:1])
        known = variants[sibling.key, *(child.key for child in sibling.children if is_container)]
        token = next((token for token, parts in known[-_MAX_VARIANTS:] if _is_variant(inside, parts)), place)
        if token == place:
            known.append((place, inside))
        tokens.append(token)
    return tokens


def _loops(tokens: list[int], longest: int) -> Iterator[tuple[int, int, int]]:
    """The start, period and number of rounds of each stretch, left to right. Most have one round of one."""
    following: dict[int, int] = {}
    latest: dict[int, int] = {}
    for place, token in enumerate(tokens):
        if token in latest:
            following[latest[token]] = place
        latest[token] = place
    start = 0
    while start < len(tokens):
        best, again = (1, 1), following.get(start)
        while again is not None and (period := again - start) <= longest and best[1] == 1:
            body, rounds = tokens[start:again], 1
            while tokens[start + rounds * period : again + rounds * period] == body:
                rounds += 1
            best, again = (period, rounds) if rounds > 1 else best, following.get(again)
        yield start, *best
        start += best[0] * best[1]


def _first_rounds(siblings: list[Component], tokens: list[int]) -> Iterator[tuple[int, int]]:
    """For each loop whose first round has nothing to add to: where its sum would be, and its token."""
    places: dict[int, list[int]] = defaultdict(list)
    for place, sibling in enumerate(siblings):
        if sibling.form == "join":
            places[tokens[place]].append(place)
    for token, (first, *later) in places.items():
        body = tokens[first + 1 : later[0]] if later else []
        if body and tokens[max(first - 2 * len(body), 0) : first] == 2 * body:
            yield first - len(body), token


class RepeatFolder:
    """Folds the children of each call and idea, for the builder of the tree."""

    def __init__(self, skeleton: Skeleton, op_keys: Mapping[int, Hashable]) -> None:
        """`op_keys` are equal for like ops at one place in the source, and None for moves."""
        self._op_keys = op_keys
        self.skeleton, self.run = skeleton, skeleton.run

    def folded(self, siblings: list[Component], at_any_size: bool = False) -> list[Component]:
        """Inner loops go first, since the rounds of an outer one may only then look alike.

        Rounds with other kernels or shapes are repeats only `at_any_size`.
        """
        siblings = self._folded_once(siblings, 1, False)
        while len(shorter := self._folded_once(siblings, _MAX_PERIOD, at_any_size)) < len(siblings):
            siblings = shorter
        return siblings

    def _folded_once(self, siblings: list[Component], longest: int, at_any_size: bool) -> list[Component]:
        if len({sibling.key for sibling in siblings}) == len(siblings):
            return siblings
        tokens = _tokens(siblings, {} if at_any_size else self._op_keys)
        slots: list[Component | None] = [*siblings]
        for place, token in sorted(_first_rounds(siblings, tokens), reverse=True):
            tokens.insert(place, token)
            slots.insert(place, None)
        shorter: list[Component] = []
        for start, period, count in _loops(tokens, longest):
            rounds = (
                [*filter(None, slots[at : at + period])]
                for at in range(start, start + period * count, period)
            )
            bodies = [body for body in rounds if body]
            for alike in [bodies] if at_any_size and bodies else self._stages(bodies):
                shorter += (
                    [self._as_one(alike)]
                    if self._is_loop(alike)
                    else [part for body in alike for part in body]
                )
        return shorter

    def _is_loop(self, rounds: list[list[Component]]) -> bool:
        """Two modules that have a line each are more likely a pair than a stack."""
        spans = {call.span for body in rounds[:2] for call in body[0].first.calls[:1]}
        return len(rounds) > max(len(spans), 1)

    def _shapes(self, body: list[Component]) -> list[tuple[int, ...]]:
        """Of the result of these parts of a round, and of the results of the stacks in them."""
        stacks = [child for part in body for child in part.children if child.repeats and child.form == "call"]
        end = next((part for part in reversed(body) if part.form != "join"), body[-1])
        lasts = (self.run.ops[each.occurrences[-1].ops[-1]] for each in (*stacks, end))
        return [self.run.tensors[tensor].shape for last in lasts for tensor in last.outputs]

    def _is_new_stage(self, before: list[Component], after: list[Component]) -> bool:
        """Whether a round takes the last one's result to another shape, with weights of its own."""
        if self._shapes(before) == self._shapes(after):
            return False
        earlier, later = ({op for part in body for op in part.ops} for body in (before, after))
        weights = [{self.skeleton.weights.get(op) for op in ops} for ops in (earlier, later)]
        # An accumulating sum joins rounds that are otherwise side by side.
        working = (op for part in after if part.form != "join" or part is after[0] for op in part.ops)
        handed_on = set().union(*map(self.skeleton.sources_of, working)) & earlier
        if weights[0] == weights[1] or not handed_on:
            return False
        # What a round does after that is a branch of its own, and may have any shape.
        trunk = 1 + max(place for place, part in enumerate(before) if not handed_on.isdisjoint(part.ops))
        return trunk == len(before) or self._shapes(before[:trunk]) != self._shapes(after[:trunk])

    def _stages(self, rounds: list[list[Component]]) -> list[list[list[Component]]]:
        stages: list[list[list[Component]]] = []
        for body in rounds:
            if not stages or self._is_new_stage(stages[-1][-1], body):
                stages.append([])
            stages[-1].append(body)
        return stages

    def _as_one(self, rounds: list[list[Component]]) -> Component:
        key = tuple([part.key for part in rounds[-1]])
        bodies = [body[0] if len(key) == 1 else around("group", key, self.folded(body)) for body in rounds]
        for body in bodies[1:]:
            _merge(bodies[0], body)
        bodies[0].counts = [sum(bodies[0].counts)]
        return bodies[0]
