"""Short walks over terms: what recognisers use to look past moves, scales and biases."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from shapetrace.analysis.ideas.axes import TermAxis, along, axes_of, axis
from shapetrace.analysis.ideas.terms import Term
from shapetrace.ops.functions import LINEAR_FUNCTIONS

Test = Callable[[Term], bool]
_ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide", "negative"})


def is_move(term: Term) -> bool:
    return term.function == "move"


def is_shift(term: Term) -> bool:
    """Whether it is a move that gives cells other positions along their axis."""
    return is_move(term) and term.form.family in ("pad", "roll", "flip")


def is_regrouping(term: Term) -> bool:
    """Whether it keeps each cell exactly once, as a transpose or a reshape does."""
    return is_move(term) and not is_shift(term) and term.count == term.args[0].count


def displaces(term: Term) -> bool:
    """Whether it is a move that shifts or drops cells, and does not just regroup or repeat them."""
    return is_shift(term) or (is_move(term) and term.count < term.args[0].count)


def is_scaling(term: Term) -> bool:
    """Whether it multiplies or divides data by numbers or weights, or adds those to it."""
    is_reciprocal = term.function == "divide" and term.data != [term.args[0]]
    return term.function in _ARITHMETIC and len(term.data) == 1 and not is_reciprocal


def is_linear(term: Term) -> bool:
    """Whether it only scales, shifts, sums or chooses among data, cell by cell."""
    return is_scaling(term) or term.function in ("add", "subtract", "select", *LINEAR_FUNCTIONS)


def is_multiple(term: Term) -> bool:
    """Whether it is a tensor times a number."""
    return term.function == "multiply" and len(term.operands) == 1


def is_negated(term: Term) -> bool:
    """Whether its largest values are another tensor's smallest, as with `-x` and `1 - x`."""
    match unmoved(term):
        case Term("negative") | Term("subtract", (int() | float(), Term())):
            return True
        case Term("multiply", (int() | float() as factor, Term())):
            return factor < 0
        case Term("multiply" | "divide", (Term(), int() | float() as factor)):
            return factor < 0
    return False


def is_activation(term: Term) -> bool:
    """Whether it is a function of each cell alone that is not a straight line."""
    if term.form.is_pointwise and term.function not in _ARITHMETIC:
        return len(term.data) == 1
    return bool(term.idea and term.idea.role == "activation")


def is_norm(term: Term) -> bool:
    return term.function == "norm" or bool(term.idea and term.idea.role == "norm")


def any_of(*tests: Test) -> Test:
    return lambda term: any(test(term) for test in tests)


def source_of(term: Term) -> Term | None:
    """The one term that it was made from, if there is one. A norm or the like counts as one step."""
    if term.function in ("move", "gather"):
        return term.args[0]
    if (idea := term.idea) and (idea.role in ("norm", "activation") or idea.kind == "rotary_embedding"):
        return term.graph.of(idea.inputs[0])
    data = term.data
    return data[0] if data and all(other is data[0] for other in data) else None


def back(term: Term, through: Test = is_move, limit: int = 40) -> list[Term]:
    """The term, its source, and so on, up to the first that is not to be passed."""
    path = [term]
    while len(path) < limit and through(path[-1]) and (source := source_of(path[-1])):
        path.append(source)
    return path


def unmoved(term: Any) -> Any:
    """What a term was before any moves. A constant stays as it is."""
    while type(term) is Term and term.function == "move":
        term = term.args[0]
    return term


def ungrouped(term: Term) -> Term:
    """What it was before any transposes and reshapes."""
    return back(term, is_regrouping)[-1]


def unpadded(term: Term) -> Term:
    """What it was before it was padded, or joined with constants or with its own ends, for its one use."""
    if len(term.users) > 1:
        return term
    if term.function == "move" and term.form.family == "pad":
        return term.args[0]
    if term.form.family == "cat" and 0 < len(term.data) <= 3:
        middle = max(
            term.data, key=lambda part: (all(part in back(other) for other in term.data), part.count)
        )
        if all(middle in back(part) for part in term.data):
            return middle
    return term


def ancestors(term: Term, private: bool = False, limit: int = 60) -> list[Term]:
    """The term and the nearest that ops made it from. With `private`, only those that serve nothing else."""
    found = [term] if term.record.op is not None and not (private and len(term.users) > 1) else []
    for each in found:
        for arg in each.operands:
            is_wanted = not private or (not arg.is_data and not arg.holder and set(arg.users) <= set(found))
            if arg.record.op is not None and arg not in found and is_wanted and len(found) < limit:
                found.append(arg)
    return found


def caller_of(term: Term) -> int | None:
    """The call whose code ran its op, directly or through a stock layer."""
    run = term.graph.run
    call = run.calls[run.ops[term.op].call]
    return call.parent if call.kind == "layer" else call.id


def has_one_use(term: Term) -> bool:
    """Several uses inside one idea, such as a norm written by hand, count as one."""
    holder = term.users[0].holder if term.users else None
    return len(term.users) == 1 or (holder is not None and all(user.holder is holder for user in term.users))


def is_dropped(term: Term) -> bool:
    """Whether only another result of its op is used, as in `x.max(1).indices`."""

    def is_used(result: Term) -> bool:
        return bool(result.users) or result in term.graph.outputs

    return not is_used(term) and any(map(is_used, term.results))


def entrance(term: Term) -> Term:
    """What it was before the transposes and reshapes that serve only its one use."""
    return back(term, lambda term: is_regrouping(term) and len(term.users) == 1 and not term.holder)[-1]


def onward(term: Term, through: Test) -> Term:
    """The last term of those that follow it one by one, with no other use."""
    while len(term.users) == 1 and term not in term.graph.outputs and through(term.users[0]):
        term = term.users[0]
    return term


def uses(term: Term, through: Test = is_move, limit: int = 200) -> Iterator[list[Term]]:
    """Each first use of a term that is not to be passed, as the path from that use back to the term."""
    paths, seen = [[term]], {term}
    for path in paths:
        for user in path[0].users:
            if user not in seen and len(seen) < limit:
                seen.add(user)
                if through(user):
                    paths.append([user, *path])
                else:
                    yield [user, *path]


def between(start: Term, end: Term, avoiding: Collection[Term] = ()) -> list[Term]:
    """The terms on the paths from one term to a later one, in order and without the first."""
    above, waiting = {end}, [end] if end.number > start.number else []
    for term in waiting:
        for arg in term.data if start.is_data else term.operands:
            if arg.number > start.number and arg not in above and arg not in avoiding:
                above.add(arg)
                waiting.append(arg)
    below = {start: None}
    for term in sorted(waiting, key=lambda term: term.number):
        if any(arg in below for arg in term.operands):
            below[term] = None
    return list(below)[1:] if end in below else []


def either_way(term: Term) -> list[tuple[Any, Any]]:
    """Its two arguments, in both orders."""
    return [term.args, term.args[::-1]]


def data_pairs(term: Term) -> list[tuple[Term, Term]]:
    """The same, if both are data."""
    return either_way(term) if len(term.data) == len(term.args) == 2 else []


def one_slice(term: Term) -> tuple[TermAxis, int] | None:
    """An axis of its argument and a position on it, if the term is all that lies there."""
    if not is_move(term) or term.form.family not in ("index", "split"):
        return None
    memo, key, source = term.graph.memo, ("slice", term.form), term.args[0]
    if key not in memo:
        kept = {read.place for own in axes_of(term) for read in own.back(0)}
        memo[key] = [own.place for own in axes_of(source) if own.place not in kept]
    match memo[key]:
        case [place] if term.count * source.shape[place] == source.count:
            return axis(source, place), term.form.starts[place]
    return None


class Projection(NamedTuple):
    """A product of data and weights: a linear layer however it is written, or a convolution."""

    product: Term
    arg: int  # which argument is the data

    @property
    def input(self) -> Term:
        return self.product.args[self.arg]

    @property
    def weight(self) -> Term:
        return self.product.args[1 - self.arg]

    @property
    def output(self) -> Term:
        """With its bias."""
        return onward(self.product, lambda term: _without_bias(term) is self.product)

    @property
    def summed(self) -> list[TermAxis]:
        return along(self.product, self.arg)

    @property
    def made(self) -> list[TermAxis]:
        return [own for own in axes_of(self.product) if not own.back(self.arg)]

    @property
    def is_pointwise(self) -> bool:
        """Whether it mixes no neighbours, as a linear layer or a 1×1 convolution."""
        return self.product.form.family != "conv" or all(size == 1 for size in self.weight.shape[2:])


def _without_bias(term: Term) -> Term:
    match term:
        case Term("add", (Term() as left, Term() as right)) if left.is_weight != right.is_weight:
            return right if left.is_weight else left
    return term


def projection(term: Any) -> Projection | None:
    """If the term multiplies data by weights. A bias after it is passed."""
    if type(term) is not Term:
        return None
    term = _without_bias(term)
    if term.function == "product":
        left, right = term.args
        if left.is_weight != right.is_weight and term.is_data:
            return Projection(term, int(left.is_weight))
    return None
