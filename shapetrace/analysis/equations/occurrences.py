"""One equation in one iteration of one call, worked out only as far as it is asked for."""

from collections.abc import Hashable, Iterator
from functools import cached_property

from shapetrace.analysis.equations.body import BodyStep
from shapetrace.analysis.equations.definitions import FunctionDefinition, definition_of
from shapetrace.analysis.equations.drafts import Letter, NamedNumber, names_in, parts_of
from shapetrace.analysis.equations.named_numbers import NamedNumbers
from shapetrace.analysis.equations.notation import DisplayLine, Name
from shapetrace.analysis.equations.symbols import Symbols, listed
from shapetrace.analysis.equations.translation import Translator
from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.records.schema import Op, Value


class Occurrence:
    """The making of `tensors` by `entry`: one tensor by a formula, or all the results of a child call."""

    def __init__(self, symbols: Symbols, glossary: Glossary, entry: BodyStep, tensors: list[int]) -> None:
        self._symbols, self._glossary, self._cuts = symbols, glossary, symbols.cuts
        self.entry, self.tensors = entry, tensors
        self.is_call = tensors[0] not in self._cuts.made

    @cached_property
    def _parts(self) -> tuple[list[int], list[int]]:
        """The tensors that are written out in it, and those that it reads."""
        cuts, written_out, read = self._cuts, self.tensors[:1], list[int]()
        for tensor in written_out:
            for operand in cuts.operands(tensor):
                (written_out if cuts.is_written_out(operand) else read).append(operand)
        return written_out, read

    @cached_property
    def entries(self) -> list[BodyStep]:
        entries = {self.entry} if self.is_call else {self._cuts.made[id].entry for id in self._parts[0]}
        return sorted(entries, key=lambda entry: entry.item.id)

    @property
    def ops(self) -> list[Op]:
        """Those that it stands for. The ops of a child call stand in that call's equations."""
        return [] if self.is_call else [entry.item for entry in self.entries if isinstance(entry.item, Op)]

    @cached_property
    def definition(self) -> FunctionDefinition:
        return definition_of(self._cuts, self.tensors[0], self.ops)

    @cached_property
    def lines(self) -> tuple[DisplayLine, ...]:
        symbols, iteration = self._symbols, self.entry.iteration
        if not self.is_call:
            return self._translated()
        left = [Name("_") if symbols.is_dropped(id) else symbols.of(id, iteration) for id in self.tensors]
        return (DisplayLine(listed(left) if left[1:] else left[0], symbols.call_in(self.entry)),)

    def _translated(self) -> tuple[DisplayLine, ...]:
        """Only the lines tell which names they show. If an index took one, they are drafted again."""
        symbols, iteration = self._symbols, self.entry.iteration
        numbers = NamedNumbers(self._cuts.body, [self._cuts.made[id] for id in self._parts[0]])
        reserved = set(symbols.loop_names)
        while True:
            translator = Translator(self._glossary, symbols, self.definition, iteration, numbers, reserved)
            lines = translator.lines()
            parts = parts_of(lines)
            shown = {part.text for part in parts if type(part) is Name} - {"b"}  # a bias has its label
            shown.update(
                *(names_in(part.named) for part in parts if type(part) is NamedNumber and part.named)
            )
            if shown <= reserved or not any(
                type(part) is Letter and part.name.text in shown for part in parts
            ):
                symbols.letters = translator.letters.chosen | symbols.letters
                return lines
            reserved |= shown

    @property
    def only_calls(self) -> bool:
        """Whether it says no more than what a child call returned, if in another order."""
        if self.is_call:
            return True
        written_out, read = self._parts
        moves = all(self._cuts.made[tensor].form.kind != "compute" for tensor in written_out)
        return moves and self._symbols.nested.issuperset(read)

    @property
    def is_affine(self) -> bool:
        """Whether its lines change evenly from one iteration to the next if its sketch does."""
        made = () if self.is_call else map(self._cuts.made.__getitem__, self._parts[0])
        return all(each.form.is_affine and not each.entry.update for each in made)

    @cached_property
    def sketch(self) -> tuple[Hashable, ...]:
        """All that its lines are made from, which takes far less time to compare than they take to draft."""
        if self.is_call:
            return self.lines
        tensors = self._cuts.body.run.tensors
        parts: list[Hashable] = [
            self._symbols.of(id, self.entry.iteration) for id in self.tensors + self._parts[1]
        ]
        for tensor in self._parts[0]:
            _, op, _, output = self._cuts.made[tensor]
            shapes = [tensors[id].shape for id in (*op.inputs, tensor)]
            parts += op.name, *_leaves([op.args, op.kwargs, shapes, output])
        return tuple(parts)


def _leaves(value: Value) -> Iterator[Hashable]:
    if type(value) is list or type(value) is tuple:
        for item in value:
            yield from _leaves(item)
    elif type(value) is not dict:
        yield NamedNumber(value) if type(value) in (int, float) else value
    elif "tensor" not in value:
        yield from _leaves(list(value.items()))
