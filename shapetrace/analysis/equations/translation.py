"""A definition in mathematical notation: the same expression, written as a paper would write it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from shapetrace.analysis.equations.body import Iteration
from shapetrace.analysis.equations.definitions import FunctionDefinition
from shapetrace.analysis.equations.drafts import (
    Letter,
    NamedNumber,
    TensorSymbol,
    Unlike,
    generalised,
    plus,
    times,
)
from shapetrace.analysis.equations.letters import IndexLetters
from shapetrace.analysis.equations.named_numbers import NamedNumbers
from shapetrace.analysis.equations.notation import (
    Application,
    BigOperator,
    Cases,
    DisplayLine,
    Dots,
    Indexed,
    IndexRange,
    Listed,
    MathTerm,
    Merged,
    Name,
    Operation,
    Slice,
)
from shapetrace.analysis.equations.op_forms import norm_layer
from shapetrace.analysis.equations.source_numbers import axis_size
from shapetrace.analysis.equations.structure import (
    is_cropped,
    is_sliceable,
    merged_parts,
    normalised,
    pieces_of,
    reads_in,
    spans_an_axis,
    unmasked,
    with_window_indices,
    without_defaults,
)
from shapetrace.analysis.equations.symbols import Symbols, counted_alike
from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.ops.expressions import (
    Affine,
    Along,
    Apply,
    CellExpr,
    Each,
    External,
    Index,
    ListItem,
    Named,
    Node,
    Read,
    Reduce,
    Select,
    as_affine,
    bounds,
)
from shapetrace.ops.formulas import conjuncts
from shapetrace.ops.functions import definition as written_out
from shapetrace.ops.rewriting import free_indices, substitute

_FOURIER = {"fft": "FFT", "ifft": "IFFT", "irfft": "IRFFT"}
_PER_CELL = {"softmax": "softmax", "log_softmax": "logsoftmax"}  # their result has the axes of their argument
_DISTRIBUTIONS = {"normal": "Normal", "uniform": "Uniform", "bernoulli": "Bernoulli", "integers": "RandInt"}


def _is_given(index: CellExpr) -> bool:
    """Whether it is read or found, and not shifted. It then needs no modulo: as in Python, −1 is the last."""
    return type(index) in (Read, ListItem) or (type(index) is Reduce and index.function.startswith("arg"))


class Translator:
    """Drafts the lines of one definition: one for each named part, such as a gate, and then its own."""

    def __init__(
        self,
        glossary: Glossary,
        symbols: Symbols,
        definition: FunctionDefinition,
        iteration: Iteration,
        numbers: NamedNumbers,
        reserved: set[str],
    ) -> None:
        self._run, self._symbols, self._definition = symbols.cuts.body.run, symbols, definition
        self._numbers = numbers
        operands = {read.tensor for read in reads_in(definition.left, definition.right)}
        self._tensors = counted_alike({each: symbols.of(each.id, iteration, each.name) for each in operands})
        shown = {term.name.text for term in self._tensors.values() if type(term) is TensorSymbol}
        reserved = reserved | (shown - {"b"})  # a bias has its label
        self.letters = IndexLetters(self._run, glossary, definition, reserved, symbols.letters)
        self._free = free_indices(definition.left)
        self._names: dict[Index, Any] = self.letters.named(self._free, {}, are_bound=False)
        self._parts: dict[str, DisplayLine] = {}
        self._in_index = False

    def lines(self) -> tuple[DisplayLine, ...]:
        left, right = self._definition.left, self._definition.right
        relation = "←" if self._definition.is_assignment else "∼" if type(right) is External else "="
        whole_axis, value = self._along_whole_axis(right) or (None, self._term(right))
        # The left side's shape says the rest, unless only a part of it is assigned.
        unsaid = [index for index in self._free if relation == "←" or index not in left.position]
        ranges = [self._range(index, Apply("equal", (left, right))) for index in unsaid]
        if relation != "←":
            ranges += [self._range(index, right) for index in self._free if is_cropped(index, right)]
        with self._naming({whole_axis: Slice()} if whole_axis else {}):
            own = DisplayLine(
                self._term(left),
                value,
                tuple([each for each in dict.fromkeys(ranges) if type(each) is IndexRange]),
                relation,
            )
        return (*self._parts.values(), own)

    @contextmanager
    def _naming(self, names: dict[Index, Any]) -> Iterator[None]:
        outer, self._names = self._names, self._names | names
        yield
        self._names = outer

    def _binding(self, node: Reduce | Each) -> AbstractContextManager[None]:
        self.letters.note_axes(node)
        return self._naming(self.letters.named(node.over, self._names, are_bound=True))

    def _term(self, expr: Any) -> MathTerm:
        match expr:
            case Index():
                name = self._names[expr]
                return Letter(list(self._names).index(expr), name) if type(name) is Name else name
            case Read(tensor, position):
                return Indexed(
                    self._tensors[tensor], tuple([self._on_axis(expr, axis) for axis in range(len(position))])
                )
            case Affine():
                return self._affine(expr)
            case Apply(norm_layer.__name__):
                return self._norm(expr)
            case Apply():
                return self._applied(expr)
            case Select(((External("bernoulli", (float() as share,)), Apply("divide", (kept, _))),), 0):
                return Application("Dropout", (self._term(kept), self._term(round(1 - share, 12))))
            case Select(((Reduce("any"), Reduce("one", _, value, where) as sent),), old):
                with self._binding(sent):
                    return Cases(((self._term(where), self._term(value)),), self._term(old))
            case Select(cases, otherwise):
                if (stacked := self._stacked(expr)) is not None:
                    return stacked
                if pieces := pieces_of(expr):
                    *values, otherwise = [
                        substitute(value, {pieces[0]: start})
                        if length == 1 and not spans_an_axis(pieces[0], value)
                        else value
                        for start, length, value in pieces[1]
                    ]
                    cases = tuple([(condition, value) for (condition, _), value in zip(cases, values)])
                pairs = [(self._term(condition), self._term(value)) for condition, value in cases]
                return Cases(tuple(pairs), self._term(otherwise))
            case Reduce():
                with self._binding(expr := with_window_indices(expr)):
                    return self._reduced(expr)
            case Along():
                return self._along(expr)
            case Named():
                return self._part(expr)
            case ListItem(values, at):
                return Indexed(Listed(tuple(map(NamedNumber, values))), (self._term(at),))
            case External("empty"):
                return Name("undefined")
            case External(source, args):
                return Application(_DISTRIBUTIONS.get(source, source), self._terms(args))
        if isinstance(expr, int | float | complex):
            return (
                self._numbers.index(expr)
                if self._in_index and type(expr) is int
                else self._numbers.value(expr)
            )
        return Name(str(expr))

    def _terms(self, exprs: Sequence[Any]) -> tuple[MathTerm, ...]:
        return tuple([self._term(expr) for expr in exprs])

    def _index(self, expr: Any) -> MathTerm:
        """With an offset even if that is 0, as it may be in only one iteration of a loop."""
        outer, self._in_index = self._in_index, True
        term = self._affine(as_affine(expr)) if type(expr) is Index else self._term(expr)
        self._in_index = outer
        return term

    def _on_axis(self, read: Read, axis: int) -> MathTerm:
        match at := read.position[axis]:
            case Apply("wrapped", (index, _)) if _is_given(index):
                pass
            case Apply("wrapped" | "remainder" | "clamped" | "reflected" as border, (index, size)) if (
                size == read.tensor.shape[axis]
            ):
                size = axis_size(self._run, read.tensor.id, axis)
                if border in ("wrapped", "remainder"):
                    return Operation(border, (self._index(index), size))
                return Application(border.removesuffix("ed"), (self._index(index), 0, plus(size, -1)))
        return self._index(at)

    def _affine(self, affine: Affine) -> MathTerm:
        merged = merged_parts(affine)
        terms: list[MathTerm] = [Merged(self._terms(merged))] if merged else []
        for term, factor in affine.terms:
            if term not in merged:
                terms.append(
                    self._term(term) if factor == 1 else times(self._numbers.index(factor), self._term(term))
                )
        return plus(*terms, self._numbers.index(affine.offset))

    def _applied(self, node: Apply) -> MathTerm:
        match node:
            case Apply("within", (index, size)) if (ends := bounds(index)) and ends[0] >= 0:
                return Operation("less", (self._index(index), self._index(size)))
            case Apply("wrapped", (index, _)) if _is_given(index):
                return self._term(index)
            case Apply("multiply", (value, Apply("divide", (1, divisor)))):
                return Operation("divide", self._terms((value, divisor)))
            case Apply("multiply", (Node() as value, int() | float() as factor)):
                return times(self._term(factor), self._term(value))
            case Apply(function, args) if all(bounds(arg) is not None for arg in args):
                return Operation(function, tuple(map(self._index, args)))
        return Operation(node.function, self._terms(without_defaults(node)))

    def _size(self, index: Index) -> NamedNumber:
        return self.letters.size(index) or self._numbers.index(index.size)

    def _range(self, index: Index, within: CellExpr) -> MathTerm:
        letter = self._term(index)
        return letter if spans_an_axis(index, within) else IndexRange(letter, 0, plus(self._size(index), -1))

    def _where(self, where: CellExpr, body: CellExpr) -> MathTerm | None:
        """That a term lies inside its tensor goes without saying."""
        inside = {each for read in reads_in(body) for each in zip(read.position, read.tensor.shape)}
        stated = [
            self._term(condition)
            for condition in conjuncts(where)
            if not (type(condition) is Apply and condition.function == "within" and condition.args in inside)
        ]
        return Operation("logical_and", tuple(stated)) if stated[1:] else stated[0] if stated else None

    def _reduced(self, node: Reduce) -> MathTerm:
        over = tuple([self._range(index, node.body) for index in node.over])
        body, where = self._term(node.body), self._where(node.where, node.body)
        if node.function == "mean" and node.where is True:
            count = times(*map(self._size, node.over))
            return times(Operation("divide", (1, count)), BigOperator("sum", over, body))
        return BigOperator(node.function, over, body, where)

    def _along(self, node: Along) -> MathTerm:
        match node.function, node.args:
            case name, (Each() as values,) if name in _PER_CELL:
                return self._per_cell(_PER_CELL[name], values, node.at)
            case name, (Each() as values, lengths) if name in _FOURIER:
                return self._fourier(node, values, lengths)
            case "variance", (Each() as values, 0 | 1 as correction):
                return self._over(("Var", "SampleVar")[int(correction)], values)
            case "argsort", (Each() as values, descending, _):
                return self._over(
                    "argsort", values.map(lambda value: -value) if descending else values, node.at
                )
            case "unordered_top", (Each() as values, largest):
                return self._over("argtopk", values if largest else values.map(lambda value: -value), node.at)
            case "nonzero", (Each() as values, _):
                return self._over("nonzero", values, node.at)
            case "recurrent_state", _:  # an LSTM's cell state, which has a line of its own
                time = free_indices(node.at[0])
                steps = [node.at[0] if index in time else index for index in self._free[:-1]]
                return Indexed(self._symbols.for_part("c"), tuple(map(self._index, [*steps, node.at[1]])))
            case "recurrence" | "recurrence_with_dropout", (kind, result, _, _, _, steps, *states):
                steps = steps.map(lambda value: value.cases[0][1] if type(value) is Select else value)
                given = tuple(map(self._sliced, [steps, *states[: 1 + (kind == "lstm")]]))
                which = (Name("hc"[result - 1]),) if result else ()
                return Indexed(
                    Application(kind.partition("_")[0].upper(), given, which),
                    tuple(map(self._index, node.at)),
                )
        if (defined := written_out(node)) is not None:
            return self._term(defined)
        args = [
            self._sliced(arg) if type(arg) is Each else self._term(arg)
            for arg in node.args
            if arg is not None
        ]
        return Indexed(Application(node.function, tuple(args)), tuple(map(self._index, node.at)))

    def _sliced(self, values: Each) -> MathTerm:
        with self._naming(dict.fromkeys(values.over, Slice())):
            return self._term(values.body)

    def _over(
        self, name: str, values: Each, at: Sequence[CellExpr] = (), options: tuple[MathTerm, ...] = ()
    ) -> MathTerm:
        """`f_k(x[k])[j]`: element j of a function of the whole axis that k runs along."""
        with self._binding(values):
            over = tuple([self._range(index, values.body) for index in values.over])
            call = Application(name, (self._term(values.body), *options), over)
        return Indexed(call, tuple(map(self._index, at))) if at else call

    def _per_cell(self, name: str, values: Each, at: Sequence[CellExpr]) -> MathTerm:
        """`softmax_s(x[s])`, which is element s of the softmax along the axis that s runs along."""
        used = free_indices(values)
        if not all(
            type(own) is Index and own not in used and own.size == index.size
            for index, own in zip(values.over, at)
        ):
            return self._over(name, values, at)
        body = substitute(values.body, dict(zip(values.over, at)))
        if name in _PER_CELL.values() and (seen := unmasked(body)):
            return Application(name, (self._term(seen[1]),), self._terms([*at, seen[0]]))
        return Application(name, (self._term(body),), self._terms(at))

    def _fourier(self, node: Along, values: Each, lengths: tuple[int, ...]) -> MathTerm:
        """The length is stated where the values are padded to it, and where only half a spectrum is given."""
        sizes = [
            self._size(at) if type(at) is Index and at.size == length else NamedNumber(length)
            for at, length in zip(node.at, lengths)
        ]
        options = (
            ()
            if lengths == values.shape
            else (Operation("equal", (Name("n"), Merged(tuple(sizes)) if sizes[1:] else sizes[0])),)
        )
        return self._over(_FOURIER[node.function], values, node.at, options)

    def _norm(self, node: Apply, as_slice: bool = False) -> MathTerm:
        name, (inner, weights) = node.args[0], normalised(node)
        if type(inner) is not Along:
            term: MathTerm = Application(name, (self._term(inner),))
        else:
            term = (
                Application(name, (self._sliced(inner.args[0]),))
                if as_slice
                else self._per_cell(name, inner.args[0], inner.at)
            )
        symbol = self._tensors[weights[0].tensor] if weights else None
        if type(term) is Application and type(symbol) is TensorSymbol and self._symbols.has_several_norms:
            layer = next((each for each in symbol.above if type(each) is Name), Name("self"))
            return Application(name, term.args, term.below, (TensorSymbol(layer, symbol.below),))
        return term

    def _along_whole_axis(self, right: CellExpr) -> tuple[Index, MathTerm] | None:
        """A norm or a join of whole axes needs no index there: `y[b, :] = LayerNorm(x[b, :])`."""
        plain = self._definition.left.position
        if type(right) is Apply and right.function == norm_layer.__name__:
            match normalised(right)[0]:
                case Along(_, (Each((inner,), body), _), (Index() as index,)) if index in plain:
                    if index not in free_indices(body) and is_sliceable(inner, body):
                        return index, self._norm(right, as_slice=True)
        if type(right) is Select and (pieces := pieces_of(right)) and pieces[0] in plain:
            index, parts = pieces
            own_indices = [Index(length) for _, length, _ in parts]
            values = [
                substitute(value, {index: own + start}) for own, (start, _, value) in zip(own_indices, parts)
            ]
            if all(own.size > 1 and is_sliceable(own, value) for own, value in zip(own_indices, values)):
                items = [self._sliced(Each((own,), value)) for own, value in zip(own_indices, values)]
                with suppress(Unlike):
                    if len(items) > 4 and generalised(items, Name(""), range(len(items))):
                        items[2:-1] = [Dots()]
                return index, Listed(tuple(items))
        return None

    def _stacked(self, node: Select) -> MathTerm | None:
        """Results of a loop's iterations, stacked: `ys[b, t] = y_t[b]`."""
        index, parts = pieces_of(node) or (None, [])
        if index is None or len(parts) != index.size or type(self._names[index]) is not Name:
            return None
        terms = [self._term(substitute(value, {index: start})) for start, _, value in parts]
        with suppress(Unlike):
            return generalised(terms, self._term(index), range(len(parts)))
        return None

    def _part(self, part: Named) -> MathTerm:
        own = free_indices(part.value)
        order = [index for index in self._free if index in own] + [
            index for index in own if index not in self._free
        ]
        name = self._symbols.for_part(part.name)
        cell = Indexed(name, tuple(map(self._index, order)))
        if part.name not in self._parts:
            self._parts[part.name] = DisplayLine(
                cell, self._term(part.value)
            )  # after the parts that it reads
        return cell
