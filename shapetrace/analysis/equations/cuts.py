"""Which tensors of a call get an equation of their own. Every other is written out where it is read."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from shapetrace.analysis.calls import operands_of, results_of
from shapetrace.analysis.equations.body import Body, BodyStep
from shapetrace.analysis.equations.folding import MAX_DEPTH, tensor_of
from shapetrace.analysis.equations.op_forms import OpForm, OpForms, form_of
from shapetrace.analysis.equations.variables import RETURNED, SourceName
from shapetrace.analysis.page.steps import STORED
from shapetrace.records.schema import Op

# The length of an equation, in what each of its parts takes up.
_CELL, _WEIGHT, _SUM, _OP = 10, 5, 5, 1
_MAX_LENGTH = 80
_MAX_LENGTH_PAST_A_VARIABLE = 35  # a variable of the source is left out only of a short equation
_MAX_PIECES = 4  # of a split that each repeat the equation of the whole


class Made(NamedTuple):
    """How a tensor was made."""

    entry: BodyStep
    op: Op
    form: OpForm
    output: int  # which of the op's results it is


class _Extent(NamedTuple):
    """A computed tensor's expression, with all that is written out in it."""

    length: int
    sums: int
    is_constant: bool  # it reads no tensor


class Cuts:
    """Cuts one call's dataflow into equations. `cut` has the tensors on their left sides."""

    def __init__(self, body: Body, forms: OpForms) -> None:
        self.body, self._tensors = body, body.run.tensors
        self.made: dict[int, Made] = {}
        self.origin: dict[int, BodyStep] = {}  # of every tensor that the call made, with or without a formula
        self.variables = dict(body.variables)
        self._originals: dict[int, int] = {}
        ops = (entry.item for entry in body.entries if isinstance(entry.item, Op))
        self._overwritten = {id for op in ops if op.name == "setitem" for id in (op.inputs[0], *op.outputs)}
        for entry in body.entries:
            self._note(entry, forms)
        self.cut: set[int] = set()
        self.read_by_siblings: set[int] = set()  # by the formula of another result of the same op
        self.readers: dict[int, set[BodyStep]] = defaultdict(set)
        self._whole = {self.original(tensor) for tensor in body.returned} | self._overwritten  # never a slice
        self._needed = {self.original(tensor) for tensor in body.returned}  # must have a symbol
        self._live = self._find_live()
        self._carried = {
            variable.name
            for tensor, entry in self.origin.items()
            if entry.iteration and (variable := self.variables.get(tensor))
        }
        # What leaves one iteration is cut in all, so that the last has the same equations as the others.
        leaving = {self._site(tensor) for tensor in self._live if self._leaves_iteration(tensor)}
        self._needed.update(tensor for tensor in self._live if leaving and self._site(tensor) in leaving)
        self._extents: dict[int, _Extent] = {}
        for tensor in self._live:
            self._place(tensor)

    def original(self, tensor: int) -> int:
        """The tensor of which it is a copy, such as a cast or what inactive dropout hands back."""
        return self._originals.get(tensor, tensor)

    def copies_down_from(self, tensor: int) -> Iterator[int]:
        """A copy, and those that lie between it and the original."""
        while tensor in self._originals:
            yield tensor
            _, op, form, _ = self.made[tensor]
            tensor = tensor_of(op, form.shown[0])

    def is_written_out(self, tensor: int) -> bool:
        return tensor in self.made and tensor not in self.cut

    def _note(self, entry: BodyStep, forms: OpForms) -> None:
        item = entry.item
        for output, tensor in enumerate(item.outputs if isinstance(item, Op) else results_of(item)):
            maker = self._tensors[tensor].op
            if not isinstance(item, Op):
                if maker is not None and item.first_op <= maker < item.end_op:
                    self.origin[tensor] = entry
                continue
            if maker != item.id and not entry.update:
                continue
            self.origin[tensor] = entry
            self._inherit_variable(tensor, item, is_update=entry.update is not None)
            if entry.update:
                form = entry.update.formula and form_of(entry.update.formula, item.name, "")
            else:
                form = forms.of(item, output)
            if form:
                self.made[tensor] = Made(entry, item, form, output)
                if form.kind == "copy" and self._overwritten.isdisjoint([tensor, *self.operands(tensor)]):
                    original = self._originals[tensor] = self.operands(tensor)[0]
                    if tensor in self.variables and original in self.origin:
                        self.variables.setdefault(original, self.variables[tensor])

    def _inherit_variable(self, tensor: int, op: Op, is_update: bool) -> None:
        """What was changed in place keeps its variable."""
        variable = self.variables.get(op.inputs[0]) if op.inputs and (op.in_place or is_update) else None
        own = self.variables.get(tensor)
        if variable and (own is None or (is_update and own == RETURNED)):
            self.variables[tensor] = variable

    def operands(self, tensor: int) -> list[int]:
        _, op, form, _ = self.made[tensor]
        return [self.original(tensor_of(op, operand)) for operand in form.reads]

    def _find_live(self) -> list[int]:
        """The tensors that equations must account for: all but copies, and moves that lead nowhere."""
        live = []
        for entry in reversed(self.body.entries):
            item = entry.item
            results = [tensor for tensor in results_of(item) if tensor in self.made and isinstance(item, Op)]
            if not results:
                taken = item.reads if isinstance(item, Op) else operands_of(item)
                for tensor in map(self.original, taken):
                    self._needed.add(tensor)
                    self.readers[tensor].add(entry)
                continue
            used = [tensor for tensor in results if tensor in self.readers or tensor in self._needed]
            if not used and self.made[results[0]].form.kind == "compute" and self._is_kept(results[0]):
                used = [next((tensor for tensor in results if tensor in self.variables), results[0])]
            for tensor in used:  # it grows by the results that are read through, such as a top-k's indices
                _, op, form, _ = self.made[tensor]
                for operand in self.operands(tensor):
                    self.readers[operand].add(entry)
                    if self.origin.get(operand) is entry:
                        self.cut.add(operand)
                        self.read_by_siblings.add(operand)
                        used += [operand] * (operand not in used)
                if form.target is not None:
                    self._needed.update([tensor, self.original(op.inputs[0])])
            live += used
        return live[::-1]

    def _site(self, tensor: int) -> Hashable:
        return self.made[tensor].entry.site, self.made[tensor].output

    def _leaves_iteration(self, tensor: int) -> bool:
        own = self.made[tensor].entry.iteration
        return bool(own) and any(
            reader.iteration[: len(own)] != own for reader in self.readers.get(tensor, ())
        )

    def _is_kept(self, unread: int) -> bool:
        """A constant is worth a line only if the call itself names it. A norm's count of batches is not."""
        _, op, form, _ = self.made[unread]
        is_counting = (
            op.in_place and self.body.run.calls[op.call].kind == "layer" and not self._tensors[unread].shape
        )
        return (bool(form.reads) and not is_counting) or unread in self.variables

    def _chain(self, tensor: int) -> list[int]:
        """From a tensor down through the moves that are written out, to what they move."""
        chain = [tensor]
        while self.is_written_out(chain[-1]) and self.made[chain[-1]].form.kind != "compute":
            chain.append(self.operands(chain[-1])[0])
        return chain

    def _cut_computed(self, chain: list[int]) -> None:
        """Ends an equation at the last variable that holds its result, in whichever order of axes."""
        best = chain[-1]
        for tensor in chain[-2::-1]:
            _, op, form, _ = self.made[tensor]
            is_piece = len(op.outputs) > 1
            if not (form.keeps_cells or is_piece) and best in self.variables:
                break
            if is_piece or tensor in self.variables:
                best = tensor
        self.cut.add(best)

    def _is_computed(self, chain: list[int]) -> bool:
        """Whether it ends in an expression that is worth more than writing it out wherever it is read."""
        if not self.is_written_out(chain[-1]):
            return False
        extent = self._extents[chain[-1]]
        return not extent.is_constant or self.made[chain[-1]].form.is_bulky or extent.length > 3 * _OP

    def _place(self, tensor: int) -> None:
        entry, op, form, _ = self.made[tensor]
        for operand in self.operands(tensor):
            self._cut_before_loop(operand, entry)
        if form.kind == "compute":
            self._extents[tensor] = self._joined(tensor)
        elif not form.keeps_cells and self._is_computed(below := self._chain(self.operands(tensor)[0])):
            is_long = self._extents[below[-1]].length > _CELL + _SUM + _OP
            if len(op.outputs) > _MAX_PIECES or (is_long and any(each in self.variables for each in below)):
                self._cut_computed(below)
        chain, readers = self._chain(tensor), self.readers.get(tensor, ())
        if self._is_passed_as_slice(tensor):
            self.cut.update(filter(self.is_written_out, self.operands(tensor)))
        elif tensor in self._needed or not readers or form.stands_alone or len(chain) > MAX_DEPTH // 3:
            self.cut.add(tensor)
            named = (self.variables[each] for each in chain if each in self.variables)
            if self._is_computed(chain) and (name := next(named, None)):
                self.variables.setdefault(tensor, name)
        elif len(readers) > 1 and self._is_computed(chain):
            self._cut_computed(chain)
        if form.target is not None:
            self._cut_readers_of(self.original(op.inputs[0]), op)

    def _is_passed_as_slice(self, tensor: int) -> bool:
        """`f(x[:, t])` needs no line for its argument, and nor does `f(row)` in a loop over `x`."""
        _, op, form, _ = self.made[tensor]
        if not form.is_slice or (
            tensor in self.variables and len(op.outputs) <= _MAX_PIECES and op.name != "iter"
        ):
            return False
        readers = self.readers.get(tensor, ())
        is_passed = any(not isinstance(reader.item, Op) for reader in readers)
        return is_passed and tensor not in self._whole and not self._leaves_iteration(tensor)

    def _cut_before_loop(self, operand: int, reader: BodyStep) -> None:
        """What is computed before a loop is not written out in it, and nor is the start of a recurrence."""
        if not self.is_written_out(operand) or self.made[operand].entry.iteration == reader.iteration:
            return
        op = self.made[operand].op
        if self.variables.get(operand, SourceName("")).name in self._carried and len(op.outputs) == 1:
            self.cut.add(operand)
        elif self._is_computed(chain := self._chain(operand)):
            self._cut_computed(chain[1:] if len(op.outputs) > 1 and chain[1:] else chain)

    def _cut_readers_of(self, overwritten: int, write: Op) -> None:
        """An assignment keeps its target's symbol, so what was read from it before must be stated before."""
        earlier = [overwritten]
        for tensor in earlier:
            for entry in self.readers.get(tensor, ()):
                if isinstance(entry.item, Op) and entry.item.id < write.id:
                    earlier += filter(self.is_written_out, entry.item.outputs)
                elif entry.item is not write and tensor != overwritten:
                    self.cut.add(tensor)

    def _joined(self, tensor: int) -> _Extent:
        """Writes out in an op those of its operands that fit, and cuts at the others."""
        _, op, form, _ = self.made[tensor]
        shown = [self.original(tensor_of(op, operand)) for operand in form.shown]
        length = _OP + _SUM * form.sums + sum(map(self._length_of_cell, shown))
        extent = _Extent(length, form.sums, not shown)
        chains = [
            (self._chain(operand), times)
            for operand, times in zip(self.operands(tensor), form.reads.values())
        ]
        constants = 0
        for chain, times in sorted(chains, key=lambda pair: self._has_variable(pair[0])):
            if self.is_written_out(chain[-1]):
                inner = self._extents[chain[-1]]
                length = extent.length - _CELL + inner.length
                limit = _MAX_LENGTH_PAST_A_VARIABLE if self._has_variable(chain) else _MAX_LENGTH
                is_once = times == self.operands(tensor).count(chain[0]) == 1
                if self._is_computed(chain) and not (
                    is_once and length <= limit and _nests(inner, self.made[chain[-1]].form, form)
                ):
                    self._cut_computed(chain)
                else:
                    constants += inner.is_constant
                    extent = extent._replace(length=length, sums=extent.sums + inner.sums)
            if not form.reads_plainly and any(self._dividing(chain[0])):
                self.cut.add(chain[0])
        return extent._replace(is_constant=constants == len(chains))

    def _dividing(self, tensor: int) -> Iterator[bool]:
        return (self.made[each].form.divides for each in self._chain(tensor)[:-1])

    def _has_variable(self, chain: list[int]) -> bool:
        return any(tensor in self.variables for tensor in chain)

    def _length_of_cell(self, tensor: int) -> int:
        return _WEIGHT if self._tensors[self._chain(tensor)[-1]].kind in STORED else _CELL


def _nests(inner: _Extent, form: OpForm, outer: OpForm) -> bool:
    """Whether one expression reads well inside another."""
    if (form.is_bulky and not (form.only_masks and outer.is_softmax)) or outer.stands_alone:
        return False
    return not inner.sums or not (outer.sums or outer.is_bulky) or (outer.takes_sums and inner.sums == 1)
