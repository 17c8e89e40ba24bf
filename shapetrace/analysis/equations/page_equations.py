"""The checked equations of a page's calls, for the report and for `Trace.equations`."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from shapetrace.analysis.calls import operands_of, results_of
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.equations.body import Body, flattened
from shapetrace.analysis.equations.checking import Checker, CheckResult
from shapetrace.analysis.equations.derivation import derived_from
from shapetrace.analysis.equations.loops import Derived, evenly
from shapetrace.analysis.equations.notation import DisplayLine
from shapetrace.analysis.equations.occurrences import Occurrence
from shapetrace.analysis.equations.op_forms import OpForms
from shapetrace.analysis.equations.paths import relative_path, weight_path
from shapetrace.analysis.equations.updates import Updates
from shapetrace.analysis.outline import Outline
from shapetrace.ops import EntryFault
from shapetrace.records.schema import Call, Op, tensors_in

# How many of the calls and iterations that an equation stands for it is evaluated in.
MAX_EVALUATED = 64
MAX_EVALUATED_ON_SAMPLES = 3


class PageEquation(Struct, eq=False):
    """One equation of a page, in all the calls and iterations that it holds for."""

    statements: tuple[DisplayLine, ...]  # its own last, after one for each named part, such as a gate
    checked: bool
    op_by_op: bool  # it is checked, but only each of its ops by itself
    tensors: list[int]  # that its first occurrence defines
    values: dict[str, Any]  # in its first call, of the names that it shows for numbers
    ops: list[int]
    calls: list[int]
    steps: list[int]  # places among the ops and calls that its first call ran itself; the last completes it
    is_call: bool  # it only names a child call, whose own page has the equations


class _Pairing:
    """What stands in one call where a like call, from which the equations are derived, has its own."""

    def __init__(self, first: "_CallStructure", own: "_CallStructure") -> None:
        self.call, self._first, self._own = own.call, first, own

    @cached_property
    def tensors(self) -> Mapping[int, int]:
        return _Same() if self._own is self._first else dict(zip(self._first.tensors, self._own.tensors))

    @cached_property
    def ops(self) -> Mapping[int, int]:
        return _Same() if self._own is self._first else dict(zip(self._first.ops, self._own.ops))


class _Same(dict[int, int]):
    """Pairs each id with itself."""

    def __missing__(self, id: int) -> int:
        return id


class _CallStructure(Struct):
    """A call's ops and tensors in the order met. Calls with the same `key` have the same equations."""

    call: Call
    key: Hashable
    ops: list[int]
    tensors: list[int]


class EquationDeriver:
    """Derives and checks the equations of a run's pages. A report makes one."""

    def __init__(self, outline: Outline, formulas: SharedFormulas) -> None:
        self._outline, self._tree, self._run = outline, outline.tree, outline.run
        self._formulas, self._forms, self._glossary = formulas, OpForms(formulas), formulas.glossary
        self._checker, self._updates = Checker(formulas), Updates(formulas)

    def of(self, calls: Sequence[Call]) -> list[PageEquation]:
        """Those of the first call in order, and then any that only later calls have."""
        try:
            return [equation for uses in self._derived(calls) if (equation := self._checked(uses))]
        except Exception as fault:  # an odd formula must not cost the report
            warnings.warn(f"shapetrace has no equations for `{calls[0].name}`: {fault!r}", EntryFault, 2)
            return []

    def _derived(self, calls: Sequence[Call]) -> Iterable[list[tuple[Derived, _Pairing]]]:
        """For each distinct equation, the calls that have it."""
        alike: dict[Hashable, list[_CallStructure]] = {}
        for structure in (
            map(self._structure_of, calls) if calls[1:] else [_CallStructure(calls[0], None, [], [])]
        ):
            alike.setdefault(structure.key, []).append(structure)
        uses: dict[Hashable, list[tuple[Derived, _Pairing]]] = {}
        for structures in alike.values():
            pairings = [_Pairing(structures[0], structure) for structure in structures]
            body = Body(self._outline, structures[0].call, self._updates)
            for derived in derived_from(body, self._forms, self._glossary):
                key = derived.lines, derived.occurrences[0].entry.item.span
                uses.setdefault(key, []).extend((derived, pairing) for pairing in pairings)
        return uses.values()

    def _checked(self, uses: list[tuple[Derived, _Pairing]]) -> PageEquation | None:
        """None if it disagrees with the record."""
        first = uses[0][0]
        instances = [(each, pairing) for derived, pairing in uses for each in derived.occurrences]
        is_call = first.occurrences[0].only_calls
        verdict = CheckResult.UNKNOWN if first.occurrences[0].is_call else self._verdict(instances)
        if verdict is CheckResult.DISAGREES:
            return None
        return PageEquation(
            first.lines,
            checked=verdict is not CheckResult.UNKNOWN and not is_call,
            op_by_op=verdict is CheckResult.OPS_AGREE and not is_call,
            tensors=first.occurrences[0].tensors,
            values=first.values,
            ops=sorted({pairing.ops[op.id] for each, pairing in instances for op in each.ops}),
            calls=sorted({pairing.call.id for _, pairing in uses}),
            steps=sorted({entry.step for each in first.occurrences for entry in each.entries}),
            is_call=is_call,
        )

    def _verdict(self, instances: list[tuple[Occurrence, _Pairing]]) -> CheckResult:
        ops = instances[0][0].ops
        is_whole = all(self._run.tensors[id].is_whole for op in ops for id in op.reads + op.outputs)
        return max(
            self._checker.verdict(each.definition, pairing.tensors, pairing.ops)
            for each, pairing in evenly(instances, MAX_EVALUATED if is_whole else MAX_EVALUATED_ON_SAMPLES)
        )

    def _structure_of(self, call: Call) -> _CallStructure:
        run, numbers, ops = self._run, dict[int, int](), list[int]()

        def numbered(tensors: Iterable[int]) -> tuple[int, ...]:
            return tuple([numbers.setdefault(tensor, len(numbers)) for tensor in tensors])

        key: list[Hashable] = [call.source, tuple(call.lines), numbered(operands_of(call))]
        for item in (
            item for own in self._tree.invocations[call.id] for item in flattened(self._outline, own)
        ):
            if isinstance(item, Op):
                ops.append(item.id)
                weights = [weight_path(run, call, item, id) for id in item.inputs if run.tensors[id].label]
                formula = self._formulas.of(item) if item.outputs else item.name
                key += item.span, formula, numbered(item.inputs), item.id in self._forms.stops, *weights
            else:
                taken = numbered(operands_of(item))
                key += item.span, item.name, relative_path(call, item.path), taken
            key.append(numbered(results_of(item)))
        key.append(numbered(tensors_in(call.result)))
        for tensor in list(numbers):
            while (earlier := run.tensors[tensor].previous) is not None and earlier not in numbers:
                key.append(numbered([tensor, tensor := earlier]))
        key += [run.tensors[tensor].axes for tensor in numbers]
        return _CallStructure(call, tuple(key), ops, list(numbers))
