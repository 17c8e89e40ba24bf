"""Following an axis back through terms, so that a recogniser can ask what it is and where it came from."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise, takewhile
from math import prod
from typing import NamedTuple

from msgspec import Struct

from shapetrace.analysis.glossary.senses import AxisKind
from shapetrace.analysis.ideas.forms import FormArgument
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.phrases import Code, Phrase, axis_name, axis_of, phrase, size_of
from shapetrace.ops.expressions import Index

_NAME_REACH = 12  # terms
_ORDERED_KINDS = ("time", "token", "patch", "height", "width", "space")


class TermAxis(Struct, frozen=True):
    """An axis of a term, or one factor of it: the heads in `B*H`, or a patch's steps in `seq_len`."""

    term: Term
    place: int
    step: int
    size: int

    @property
    def is_whole(self) -> bool:
        return self.size == self.term.shape[self.place]

    def back(self, arg: int) -> list["TermAxis"]:
        """What it was in one argument of its term: nothing if it is new, several if they were merged."""
        return _read(self.term, arg, self.term.form.position[self.place], self.step, self.size)

    def before(self) -> list["TermAxis"]:
        """The same in the argument that it came with: the oldest data that has it, else any other."""
        memo, key = self.term.graph.memo, ("before", self)
        if (found := memo.get(key)) is None:
            having = [axes for arg in range(len(self.term.form.args)) if (axes := self.back(arg))]
            if len(having) > 1:
                having.sort(key=lambda axes: (not axes[0].term.is_data, _age(axes[0].term)))
            found = memo[key] = having[0] if having else []
        return found

    def origins(self) -> tuple["TermAxis", ...]:
        """Where it began: in an input, in a weight that made it, or in an op such as `stack`."""
        memo, path, axis = self.term.graph.memo, [], self
        while (found := memo.get(axis)) is None:
            path.append(axis)
            before = axis.before()
            if len(before) != 1:
                found = tuple(origin for each in before for origin in each.origins()) or (axis,)
                break
            axis = before[0]
        memo.update(dict.fromkeys(path, found))
        return found

    def lineage(self) -> Iterator["TermAxis"]:
        """Itself, and then what it was in earlier terms for as long as it was one axis."""
        axes = [self]
        while len(axes) == 1:
            yield axes[0]
            axes = axes[0].before()

    def factors(self) -> list["TermAxis"]:
        """The axes that were flattened into it, with the sizes that they had then; or else itself."""
        *_, earliest = takewhile(lambda axis: axis.size == self.size, self.lineage())
        parts = earliest.before()
        is_flattened = len(parts) > 1 and size(parts) == self.size
        return [factor for part in parts for factor in part.factors()] if is_flattened else [self]

    def sources(self, arg: int) -> list["TermAxis"]:
        """Its origins by way of one argument. There are none if that is only repeated along it."""
        return [
            origin for read in self.back(arg) for origin in read.origins() if origin.term.function != "move"
        ]

    @property
    def is_features(self) -> bool:
        """Whether weights made it, as they make the output axis of a linear layer."""
        made = [origin for origin in self.origins() if origin.term.function != "move"]  # not mere repeats
        return bool(made) and all(origin.term.is_weight for origin in made)

    @property
    def is_given(self) -> bool:
        """Whether it came with an input."""
        return all(origin.term.function == "input" for origin in self.origins())

    @property
    def is_within_a_sample(self) -> bool:
        """Whether it came with an input, and not as the batch."""
        return self.is_given and all(origin.place > 0 for origin in self.origins()) and self.kind != "batch"

    @property
    def is_positions(self) -> bool:
        """Whether it is known to count places in a sequence or an image, and not channels or examples."""
        if not self.is_within_a_sample or self.kind == "channel":
            return False
        named = (self, *(axis(origin.term, origin.place) for origin in self.origins()))
        return any(each.kind in _ORDERED_KINDS for each in named) or self._was_treated_as_positions()

    def _was_treated_as_positions(self) -> bool:
        memo, path, own = self.term.graph.memo, [], self
        while (found := memo.get(("positions", own))) is None:
            path.append(("positions", own))
            before, found = own.before(), _is_treated_as_positions(own)
            if found or len(before) != 1:
                found = found or any(each._was_treated_as_positions() for each in before)
                break
            own = before[0]
        memo.update(dict.fromkeys(path, found))
        return found

    @property
    def is_recorded(self) -> bool:
        """Whether it lies on an axis of a tensor, and not of a value inside an op."""
        return self.term.shape == self.term.record.shape and self.term.form.family != "attention"

    def _recorded(self) -> list["TermAxis"]:
        """The nearest of its lineage that are whole axes of tensors, of its own size."""
        nearest = islice(self.lineage(), _NAME_REACH)
        return [axis for axis in nearest if axis.is_whole and axis.size == self.size and axis.is_recorded]

    @property
    def kind(self) -> AxisKind | None:
        """What it counts, if the glossary knows its name, or one that it had before a pad or a slice."""
        glossary = self.term.graph.glossary
        for axis in islice(self.lineage(), _NAME_REACH if glossary.run.sizes else 0):
            is_factor = axis.step != 1 or axis.term.shape[axis.place] >= 2 * axis.size
            if is_factor:
                break
            if axis.is_recorded and (kind := glossary.kind(axis.term.tensor, axis.place)):
                return kind
            if axis.term.function == "join" and axis.size != size(axis.before()):
                break  # its first part does not tell what the others count
        return None

    @property
    def name(self) -> Code | Phrase:
        """For "along ...": its name, or else its place."""
        run, axes = self.term.graph.run, self._recorded() or [self]
        named = next((axis for axis in axes if axis_name(run, axis.term.tensor, axis.place)), None)
        if named is None and self.is_features and self.origins()[0].is_whole:
            return phrase("idea_axis.features")
        return axis_of(run, (named or axes[0]).term.tensor, (named or axes[0]).place)

    @property
    def extent(self) -> Code:
        """Its size, by name if it has one."""
        run = self.term.graph.run
        names = (size_of(run, axis.term.tensor, axis.place) for axis in self._recorded())
        return next((name for name in names if not name.text.isdecimal()), Code(str(self.size)))


def _is_treated_as_positions(own: TermAxis) -> bool:
    """Whether its term slides along it, or is an idea that only positions have."""
    term = own.term
    match term.idea and term.idea.kind:
        case "token_embedding":
            return own.place == len(term.shape) - 2
        case "position_embedding":
            return all(own.sources(arg) for arg in (0, 1))
        case "patching":
            return not all(origin.is_whole for origin in own.origins())
    return term.form.family in ("conv", "pool", "interpolate") and own.place >= 2


def _age(term: Term) -> int:
    """`x + f(x)` is as old as `x`, so that an axis is followed along the residual path."""
    return min([each.number for each in term.data]) if term.function == "add" and term.data else term.number


def _read(term: Term, arg: int, index: Index, step: int, size: int) -> list[TermAxis]:
    if type(term.form.args[arg]) is not FormArgument:
        return []
    source, found = term.args[arg], []
    for place, gap, count in term.form.stretches(arg, index, step, size):
        if (length := source.shape[place]) > 1:
            found.append(TermAxis(source, place, gap, count if count < length else length))
    return found


def axis(term: Term, place: int) -> TermAxis:
    return TermAxis(term, place % len(term.shape), 1, term.shape[place])


def axes_of(term: Term) -> list[TermAxis]:
    """All that are longer than 1."""
    return [TermAxis(term, place, 1, size) for place, size in enumerate(term.shape) if size > 1]


def along(term: Term, arg: int = 0) -> list[TermAxis]:
    """The axes of an argument that a term sums over, or takes a function such as softmax along."""
    return [axis for index in term.form.over for axis in _read(term, arg, index, 1, index.size)]


class Window(NamedTuple):
    """A stretch of cells that slides along an axis, in a convolution or a pool."""

    axis: TermAxis  # the whole of the argument's
    size: int
    stride: int
    places: TermAxis  # of the result


def windows(term: Term, arg: int = 0) -> list[Window]:
    """One for each axis that the result keeps and that the term also sums along."""
    taps = {found.place: found.size for found in along(term, arg)}
    if term.form.family == "conv":  # a group of channels is no window
        taps.pop(len(term.shape) - len(term.args[1 - arg].shape) + 1, None)
    return [
        Window(axis(term.args[arg], read.place), taps[read.place], read.step, own)
        for own in axes_of(term)
        for read in own.back(arg)
        if read.place in taps
    ]


def carried(axes: Iterable[TermAxis], path: Sequence[Term]) -> list[TermAxis]:
    """What axes of the first term of a path were in its last. Each term is an argument of the one before."""
    found = list(axes)
    for term, source in pairwise(path):
        arg = term.args.index(source)
        found = [earlier for each in found for earlier in each.back(arg)]
    return found


def size(axes: Iterable[TermAxis]) -> int:
    return prod(each.size for each in axes)


def sides(sizes: Iterable[int]) -> str:
    return " × ".join(map(str, sizes))


def names(axes: Iterable[TermAxis]) -> tuple[Code | Phrase, ...]:
    return tuple(dict.fromkeys(each.name for each in axes))
