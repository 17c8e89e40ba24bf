"""The letter of each index in an equation, after the axis that it runs along."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count

from shapetrace.analysis.equations.definitions import FunctionDefinition
from shapetrace.analysis.equations.drafts import NamedNumber
from shapetrace.analysis.equations.notation import Name
from shapetrace.analysis.equations.source_numbers import axis_size
from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.ops.expressions import Affine, Along, CellExpr, Each, Index, Read
from shapetrace.ops.recorded import family_of
from shapetrace.ops.rewriting import walk
from shapetrace.records.schema import AxisRef, Op, Run

_SPARE = "ijkmnpqrsuvwaeglz"
_USUAL = {
    ("conv", 3): ("bct", "ock", "bot"),
    ("conv", 4): ("bcij", "ocmn", "boij"),
    ("conv", 5): ("bctij", "ockmn", "botij"),
    ("attention", 4): ("bhte", "bhse", "bhte"),
}
"""By family and rank, the letters of two operands and the result, for axes whose names suggest none."""
_MADE_BY = {"fft": "f", "ifft": "t", "irfft": "t", "argsort": "k"}  # the axis that a function makes

Letters = dict[Hashable, str]


def letters_of_arguments(run: Run, glossary: Glossary, tensors: Iterable[int]) -> Letters:
    """A call's arguments choose first, so that the features that it is given are `d`, and wider ones `e`."""
    letters = Letters()
    for axis in ((id, axis) for id in tensors for axis in range(len(run.tensors[id].shape))):
        free = (letter for letter in glossary.letters(*axis) if letter not in letters.values())
        if glossary.kind(*axis) and (letter := next(free, None)):
            letters.setdefault(axis_size(run, *axis), letter)
    return letters


class IndexLetters:
    """Finds the axes of one definition's indices, and gives each index a letter that is still free.

    `earlier` has the letters that the call's earlier equations gave to axes and to sizes, and `chosen` these.
    """

    def __init__(
        self,
        run: Run,
        glossary: Glossary,
        definition: FunctionDefinition,
        reserved: set[str],
        earlier: Letters,
    ) -> None:
        self._earlier, self.chosen = earlier, Letters()
        self._glossary, self._run, self._reserved = glossary, run, reserved
        self._axes: dict[Index, list[AxisRef]] = defaultdict(list)  # that it runs along from end to end
        self._parts_of: dict[Index, list[AxisRef]] = defaultdict(list)  # on which it is shifted or merged
        self._made: dict[Index, str] = {}
        self._written: dict[AxisRef, str] = defaultdict(str)  # in an einsum
        self._usual: dict[AxisRef, str] = defaultdict(str)
        for op in definition.ops:
            self._note_letters(op, definition.copies)
        self._results = [op.outputs[0] for op in definition.ops]
        self.note_axes(definition.left)
        self.note_axes(definition.right)

    def note_axes(self, expr: CellExpr) -> None:
        nodes = list(walk(expr))
        for read in (node for node in nodes if type(node) is Read):
            for axis, (at, size) in enumerate(zip(read.position, read.tensor.shape)):
                axes = self._axes if type(at) is Index and at.size == size else self._parts_of
                for index, _ in at.terms if type(at) is Affine else [(at, 1)]:
                    if type(index) is Index:
                        axes[index].append((read.tensor.id, axis))
        for along in (node for node in nodes if type(node) is Along):
            over = next((arg.over for arg in along.args if type(arg) is Each), ())
            for inner, at in zip(over, along.at):
                if type(at) is Index and along.function in _MADE_BY:
                    self._made[at] = _MADE_BY[along.function]
                elif type(at) is Index and at.size == inner.size:
                    self._axes[at] += self._axes[inner]

    def _note_letters(self, op: Op, copies: dict[int, int]) -> None:
        operands = op.inputs if op.name == "einsum" else op.inputs[:2]
        tensors, letters = [*operands, op.outputs[0]], self._usual
        ranks = [len(self._run.tensors[id].shape) for id in tensors]
        labels: Sequence[str] = _USUAL.get((family_of(self._run, op), ranks[0]), ())
        if op.name == "einsum" and op.args and type(equation := op.args[0]) is str:
            labels, letters = equation.replace(" ", "").replace("->", ",").split(","), self._written
        if list(map(len, labels)) == ranks and "".join(labels).isalpha():
            for id, own in zip(tensors, labels):
                for axis, letter in enumerate(own):
                    letters[copies.get(id, id), axis] += letter

    def size(self, index: Index) -> NamedNumber | None:
        """That of the axis which it runs along from end to end, if there is one."""
        sizes = [axis_size(self._run, *axis) for axis in self._axes[index]]
        return next((size for size in sizes if size.named is not None), sizes[0] if sizes else None)

    def named(self, indices: Sequence[Index], outer: dict[Index, Name], are_bound: bool) -> dict[Index, Name]:
        """`outer` with names for more indices. Those whose axes suggest a letter choose first."""
        names = dict(outer)
        for index in indices:
            if name := self._after_axis(index, names):
                names[index] = name
        for index in indices:
            if index not in names:
                spare = self._spare(index, is_tap=are_bound and not self._axes[index])
                names[index] = self._first_free(spare, names) or _primed("i", names)
        for index in (index for index in indices if not names[index].primes):
            self.chosen = dict.fromkeys(self._keys(index), names[index].text) | self.chosen
        return outer | {index: names[index] for index in indices}

    def _keys(self, index: Index) -> list[Hashable]:
        size = self.size(index)
        return [*self._axes[index], *([size] if size and size.named is not None else [])]

    def _unused_first(self, letters: str) -> str:
        """Those that stand for another size on the page come last."""
        used = {letter for key, letter in self._earlier.items() if type(key) is NamedNumber}
        return "".join(sorted(letters, key=used.__contains__))

    def _first_free(self, letters: Iterable[str], names: dict[Index, Name]) -> Name | None:
        free = (Name(letter) for letter in letters if letter not in self._reserved)
        return next((name for name in free if name not in names.values()), None)

    def _after_axis(self, index: Index, names: dict[Index, Name]) -> Name | None:
        """A second index along an axis gets the first's letter, primed."""
        axes, size = self._axes[index], self.size(index)
        written = "".join([self._written[axis] for axis in axes]) + self._made.get(index, "")
        if name := self._first_free(written, names):
            return name
        for other, name in names.items() if size and size.named is not None else ():
            if type(name) is Name and self.size(other) == size:
                return _primed(name.text, names)
        by_size, *by_axis = (self._earlier.get(key, "") for key in (size, *axes))
        return self._first_free(by_size + self._suggested(axes) + "".join(by_axis), names)

    def _suggested(self, axes: list[AxisRef]) -> str:
        """By what the axes count, by what is usual for the op, and last by their initials."""
        glossary = self._glossary
        known = [self._unused_first(glossary.letters(*axis)) for axis in axes if any(glossary.factors(*axis))]
        usual = [self._usual[axis] for axis in axes]
        return "".join(known + usual + [glossary.letters(*axis) for axis in axes])

    def _spare(self, index: Index, is_tap: bool) -> str:
        if is_tap:
            return "k" + _SPARE
        if axes := self._axes[index]:
            usual = "b" * any(map(self._is_batch, axes)) + "de" * any(map(self._ends_sequence, axes))
            return usual + self._unused_first(_SPARE)
        shapes = [(id, self._run.tensors[id].shape) for id in self._results]
        alike = [(id, axis) for id, shape in shapes for axis, size in enumerate(shape) if size == index.size]
        return self._suggested(alike + self._parts_of[index]) + _SPARE

    def _ends_sequence(self, axis: AxisRef) -> bool:
        """Whether it is the last of a tensor with steps or tokens, where the features usually are."""
        rank = len(self._run.tensors[axis[0]].shape)
        kinds = [self._glossary.kind(axis[0], other) for other in range(rank)]
        return axis[1] == rank - 1 and ("time" in kinds or "token" in kinds)

    def _is_batch(self, axis: AxisRef) -> bool:
        """Whether it is a first axis, and as long as that of the model's first input."""
        record, tensors = self._run.tensors[axis[0]], self._run.tensors
        first = next((tensors[id].shape[:1] for ids in self._run.inputs.values() for id in ids), ())
        return (
            not axis[1] and record.kind != "parameter" and len(record.shape) > 1 and record.shape[:1] == first
        )


def _primed(letter: str, names: dict[Index, Name]) -> Name:
    return next(name for primes in count(1) if (name := Name(letter, primes)) not in names.values())
