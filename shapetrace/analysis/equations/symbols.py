"""The symbol of each tensor in one call's equations: its variable, primed if rebound, or its layer's W."""

import ast
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import partial
from itertools import count

from msgspec.structs import replace

from shapetrace.analysis.calls import operands_of, results_of
from shapetrace.analysis.equations import notation
from shapetrace.analysis.equations.body import BodyLoop, BodyStep, Iteration
from shapetrace.analysis.equations.cuts import Cuts
from shapetrace.analysis.equations.definitions import parameter_read
from shapetrace.analysis.equations.drafts import NamedNumber, TensorSymbol, names_in, plus
from shapetrace.analysis.equations.letters import Letters
from shapetrace.analysis.equations.notation import Dots, Indexed, Listed, MathTerm, Name, Slice
from shapetrace.analysis.equations.paths import function_name, weight_symbol
from shapetrace.analysis.equations.source_numbers import parsed_size, size_read, term_of
from shapetrace.analysis.equations.updates import is_assigned_back
from shapetrace.analysis.equations.variables import SourceName, kept_as
from shapetrace.analysis.page.steps import STORED
from shapetrace.ops.expressions import Index, Operand, Read, as_affine
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Call, Op, tensor_in, tensors_in

_MAX_PRIMES = 3
_MAX_ITEMS = 4  # of a list of tensors
_COUNTERS = "iklmnr"
_MAX_COUNTER = 3  # letters
_UNNAMED = "u"
_PARTS = {
    "reset gate": "r", "update gate": "z", "input gate": "i", "forget gate": "f", "output gate": "o",
    "candidate": "g",
}  # fmt: skip


class Symbols:
    """Names the tensors of one call. No two of them get the same symbol, unless one is assigned into."""

    def __init__(self, cuts: Cuts, letters: Letters) -> None:
        self.cuts, self._body, self._run = cuts, cuts.body, cuts.body.run
        self._weights: dict[int, TensorSymbol] = {}
        self._targets: dict[int, int] = {}  # what an assignment made → the tensor that it first wrote into
        self._versions: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)
        self._lists: dict[str, int] = defaultdict(int)  # how many lists had each name
        self._variable_names = {variable.name for variable in cuts.variables.values()}
        self._norms: set[int] = set()
        self.letters = letters  # of the indices in the equations so far
        self.nested = {tensor for tensor in cuts.origin if self._is_nested(tensor)}
        """Results of child calls that are written as that call where they are read."""
        for name, value in self._body.call.arguments.items():
            if (tensor := tensor_in(value)) is not None:
                self._versions[SourceName(name)][tensor] = 0
        for entry in self._body.entries:
            for tensor in self._in_equations(entry):
                if tensor not in self._weights:
                    self._version(tensor)
        around = {entry.site: entry.iteration for entry in self._body.entries}.values()
        self.loop_names = {self.counter(each, depth).text for each in around for depth in range(len(each))}
        loops = {loop for each in around for loop, _ in each}
        self.loop_names.update(*(names_in(self.counted(loop, loop.last).named) for loop in loops))
        self._stems = self._without_counters({loop.counter for loop in loops})
        self.has_several_norms = len(self._norms) > 1

    def _without_counters(self, counters: set[str | None]) -> dict[str, str]:
        """In a loop over `t`, the variable `h_t` is `h`, which gets the iteration as its subscript anyway."""
        names = self._variable_names.difference(self._body.call.arguments)
        taken = self._body.spelled | {_UNNAMED, *(symbol.name.text for symbol in self._weights.values())}
        stems = {name: name.rpartition("_")[0] for name in names if name.rpartition("_")[2] in counters}
        counts = Counter(stems.values())
        return {
            name: stem for name, stem in stems.items() if stem and stem not in taken and counts[stem] == 1
        }

    def _is_nested(self, tensor: int) -> bool:
        cuts, entry = self.cuts, self.cuts.origin[tensor]
        if isinstance(entry.item, Op) or tensor in cuts.variables or results_of(entry.item) != [tensor]:
            return False
        readers = list(cuts.readers.get(tensor, ()))
        if len(readers) != 1 or readers[0].iteration != entry.iteration:
            return False
        return any(map(cuts.origin.__contains__, results_of(readers[0].item)))

    def _in_equations(self, entry: BodyStep) -> Iterator[int]:
        """The tensors that an entry reads or makes and that have symbols, in that order."""
        cuts, item = self.cuts, entry.item
        taken = (
            item.inputs[: item.name == "setitem"] + item.reads if isinstance(item, Op) else operands_of(item)
        )
        for tensor in map(cuts.original, taken):
            record = self._run.tensors[tensor]
            variable = self._body.variables.get(tensor)
            if record.kind in STORED and record.label and (variable is None or variable.places):
                self._name_weight(tensor, item)
            elif isinstance(item, Op) and tensor == item.inputs[0] and is_assigned_back(self._run, item):
                self._targets[tensor] = self._targets.get(record.previous or 0, record.previous or 0)
            elif tensor not in cuts.origin:
                yield tensor
        if isinstance(item, Op) and family_of(self._run, item) == "norm":
            self._norms.update(item.inputs[1:2])
        for tensor in results_of(item):
            if tensor in cuts.made and cuts.made[tensor].form.target is not None:
                old = cuts.original(cuts.made[tensor].op.inputs[0])
                self._targets[tensor] = self._targets.get(old, old)
            elif (
                cuts.origin.get(tensor) is entry
                and not cuts.is_written_out(tensor)
                and tensor not in self.nested
                and not self.is_dropped(tensor)
            ):
                yield tensor

    def is_dropped(self, tensor: int) -> bool:
        """Whether it is one of a child call's several results, and the source has no use or name for it."""
        cuts = self.cuts
        is_idle = tensor not in cuts.readers and tensor not in cuts.variables and tensor not in cuts.made
        return is_idle and len(results_of(cuts.origin[tensor].item)) > 1

    def _name_weight(self, tensor: int, reader: Op | Call) -> None:
        if tensor not in self._weights:
            symbol = weight_symbol(self._run, self._body.call, reader, tensor)
            if not symbol.above and symbol.name.text in self._variable_names:
                symbol = replace(symbol, above=(Name("self"),))
            alike = self._versions[symbol]
            self._weights[tensor] = replace(
                symbol, name=Name(symbol.name.text, alike.setdefault(tensor, len(alike)))
            )

    def _variable(self, tensor: int) -> SourceName:
        record = self._run.tensors[tensor]
        if variable := self.cuts.variables.get(tensor):
            return variable
        if record.previous is not None and record.previous in self.cuts.variables:
            return self.cuts.variables[record.previous]
        calls = [entry.item for entry in self.cuts.readers.get(tensor, ()) if isinstance(entry.item, Call)]
        passed_as = [
            name
            for call in sorted(calls, key=lambda call: call.id)
            for name, value in call.arguments.items()
            if (given := tensor_in(value)) is not None and self.cuts.original(given) == tensor
        ]
        if record.op is not None and (attribute := kept_as(self._run, self._run.ops[record.op])):
            return SourceName(attribute)
        maker = self.cuts.made.get(tensor)
        if maker and family_of(self._run, maker.op) == "recurrent":
            return SourceName("h")
        names = (name for name in (*passed_as, *record.names) if name not in ("input", "_"))
        return SourceName(next(names, _UNNAMED))

    def _version(self, tensor: int) -> tuple[SourceName, int, int]:
        """A tensor's variable, which of those under that name it is, and how many they are so far."""
        variable, entry = self._variable(tensor), self.cuts.origin.get(tensor)
        if entry and entry.iteration:
            results = results_of(entry.item)
            variable = variable if results[1:] else SourceName(variable.name)
            versions = self._versions[variable.name, variable.places]
            number = versions.setdefault((entry.site, results.index(tensor)), len(versions))
            if variable.places:
                return variable, number, len(versions)
            return variable, number + self._lists[variable.name], len(versions) + self._lists[variable.name]
        versions = self._versions[variable]
        number = versions.setdefault(tensor, len(versions))
        if variable.places:
            self._lists[variable.name] = max(self._lists[variable.name], len(versions))
        return variable, number, len(versions)

    def of(self, tensor: int, reader: Iteration, parameter: str = "") -> MathTerm:
        """As an equation of that iteration writes it. `parameter` picks one of an argument's names."""
        tensor = self.cuts.original(tensor)
        tensor = self._targets.get(tensor, tensor)
        if tensor in self._weights:
            return self._weights[tensor]
        if tensor in self.nested:
            return self.call_in(self.cuts.origin[tensor])
        if self.cuts.is_written_out(tensor):
            return self._slice(tensor, reader)
        if parameter:
            return TensorSymbol(Name(parameter))
        variable, number, versions = self._version(tensor)
        below: list[MathTerm] = list(map(NamedNumber, variable.places))
        made = self.cuts.origin[tensor].iteration if tensor in self.cuts.origin else ()
        for depth, (loop, iteration) in enumerate(made):
            if depth < len(reader) and reader[depth][0] is loop:
                below.append(plus(self.counter(made, depth), NamedNumber(iteration - reader[depth][1])))
            else:
                below.append(self.counted(loop, iteration))
        name = self._stems.get(variable.name, variable.name)
        if versions > _MAX_PRIMES + 1:
            return TensorSymbol(Name(name), tuple(below), (number,) if number else ())
        return TensorSymbol(Name(name, number), tuple(below))

    def _slice(self, tensor: int, reader: Iteration) -> Indexed:
        [whole], read = self.cuts.operands(tensor), self.cuts.made[tensor].form.formula.value
        assert type(read) is Read
        subscripts: list[MathTerm] = []
        for at, size in zip(map(as_affine, read.position), read.tensor.shape):
            match at.terms:
                case ((Index(length), step),) if length < size:
                    stop = at.offset + (length - 1) * step + 1
                    subscripts.append(
                        Slice(
                            NamedNumber(at.offset), NamedNumber(stop), NamedNumber(step) if step > 1 else None
                        )
                    )
                case _:
                    subscripts.append(Slice() if at.terms else NamedNumber(at.offset))
        return Indexed(self.of(whole, reader), tuple(subscripts))

    def for_part(self, name: str) -> Name:
        """For a part of an op that no tensor holds, such as a gate."""
        name = _PARTS.get(name, name)
        return Name(name, len(self._versions.get(SourceName(name), ())))

    def counter(self, iteration: Iteration, depth: int) -> Name:
        """The loop's own variable if that is short, or else a letter that the function does not use."""
        own = iteration[depth][0].counter
        if own and len(own) <= _MAX_COUNTER:
            return Name(own)
        free = [letter for letter in _COUNTERS if letter not in self._body.spelled]
        return Name(free[depth]) if depth < len(free) else Name(f"i{depth}")

    def counted(self, loop: BodyLoop, iteration: int) -> NamedNumber:
        """The last iteration goes by its name, if the loop cannot end early and its length has one."""
        match loop.node:
            case ast.For(_, ast.Call(ast.Name("range"), [stop] | [_, stop])) if iteration == loop.last:
                body = self._body
                term = term_of(stop, partial(size_read, self._run, body.call, loop.visit))
                is_fixed = names_in(term).isdisjoint(body.changing_in(body.call))
                if term is not None and is_fixed and loop.is_last and not _may_leave(loop.node):
                    return NamedNumber(iteration, plus(term, -1))
        if iteration == loop.last and loop.length and (length := parsed_size(loop.length)) is not None:
            return NamedNumber(iteration, plus(length, -1))
        return NamedNumber(iteration)

    def call_in(self, entry: BodyStep) -> MathTerm:
        """A child call, or an op without a formula, as a function of the tensors that it takes."""
        item = entry.item
        if isinstance(item, Op):
            writer = entry.update and entry.update.within
            label = (Name(function_name(self._body.outline, self._body.call, writer)[0]),) if writer else ()
            given = [self.of(id, entry.iteration) for id in item.reads]
            return notation.Application(
                item.name, listed(given).items if entry.update else tuple(given), (), label
            )
        name, numbers = function_name(self._body.outline, self._body.call, item)
        args: list[MathTerm] = []
        places = count()
        for key, value in item.arguments.items():
            terms = [
                self.of(id, entry.iteration, parameter_read(self.cuts, id, entry, next(places)))
                for id in map(self.cuts.original, tensors_in(value))
            ]
            args += [listed(terms)] if terms[1:] and key not in ("args", "kwargs") else terms
        return notation.Application(name, tuple(args), numbers)


def _may_leave(loop: ast.For) -> bool:
    return any(isinstance(node, ast.Break | ast.Return | ast.Continue) for node in ast.walk(loop))


def listed(terms: list[MathTerm]) -> Listed:
    return Listed(tuple(terms) if len(terms) <= _MAX_ITEMS else (*terms[:2], Dots(), terms[-1]))


def counted_alike(tensors: dict[Operand, MathTerm]) -> dict[Operand, MathTerm]:
    """`y_0 + y_1` stays so, though 1 is `layers - 1`: by that name, terms would seem to be missing."""
    symbols = {operand: term for operand, term in tensors.items() if type(term) is TensorSymbol}
    counts = Counter((symbol.name, symbol.above) for symbol in set(symbols.values()) if symbol.below)
    return tensors | {
        operand: replace(
            symbol,
            below=tuple([NamedNumber(at.value) if type(at) is NamedNumber else at for at in symbol.below]),
        )
        for operand, symbol in symbols.items()
        if counts[symbol.name, symbol.above] > 1
    }
