"""The checked equations of a page's calls, for the report and for `Trace.equations`."""

import warnings
from collections.abc import Hashable, Iterator, Sequence

from msgspec import Struct

from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.equations.body import Body, Item, flattened, results_of
from shapetrace.analysis.equations.checking import Check, Verdict
from shapetrace.analysis.equations.definitions import Definition
from shapetrace.analysis.equations.derivation import Derived, derived_from
from shapetrace.analysis.equations.notation import Statement
from shapetrace.analysis.equations.op_forms import OpForms
from shapetrace.analysis.equations.symbols import relative_path, weight_path
from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.analysis.outline import Outline
from shapetrace.ops import EntryFault
from shapetrace.records.schema import Call, Op, tensors_in

MAX_EVALUATED = 16  # of the calls and iterations that an equation stands for


class Equation(Struct, eq=False):
    """One equation of a page, in all the calls and iterations that it holds for."""

    statements: tuple[Statement, ...]  # its own last, after one for each named part, such as a gate
    checked: bool
    ops: list[int]
    calls: list[int]
    steps: list[int]  # places among the ops and calls that its first call ran itself; the last completes it
    is_call: bool  # it only names a child call, whose own page has the equations


class _Like(Struct):
    """A call that ran the same ops as another, on tensors that are connected in the same way."""

    call: Call
    items: list[Item]
    tensors: list[int]  # in the order first met


class _Instance(Struct):
    """One definition of a call, to be checked in that call or in one like it."""

    definition: Definition
    tensors: dict[int, int]
    ops: list[Op]


class Equations:
    """Derives and checks the equations of a run's pages. A report makes one."""

    def __init__(self, outline: Outline, formulas: SharedFormulas) -> None:
        self._outline, self._tree, self._run = outline, outline.tree, outline.run
        self._formulas, self._forms, self._glossary = formulas, OpForms(formulas), Glossary(outline.run)

    def of(self, calls: Sequence[Call]) -> list[Equation]:
        """Those of the first call in order, and then any that only later calls have."""
        alike: dict[Hashable, list[_Like]] = {}
        for call in calls:
            key, like = self._outlined(call)
            alike.setdefault(key, []).append(like)
        found: dict[Hashable, tuple[Equation, list[_Instance]]] = {}
        for likes in alike.values():
            pairs = [
                (dict(zip(likes[0].tensors, like.tensors)), self._ops_in(likes[0], like)) for like in likes
            ]
            for derived in self._derived(likes[0].call):
                steps = sorted({entry.step for entry in derived.entries})
                equation, instances = found.setdefault(
                    (derived.lines, derived.entries[-1].item.span),
                    (Equation(derived.lines, False, [], [], steps, not derived.definitions), []),
                )
                equation.calls += [like.call.id for like in likes]
                for definition in derived.definitions:
                    own = definition.ops
                    instances += [
                        _Instance(definition, tensors, [ops[op.id] for op in own]) for tensors, ops in pairs
                    ]
        return [equation for equation, instances in found.values() if self._holds(equation, instances)]

    def _derived(self, call: Call) -> list[Derived]:
        try:
            return derived_from(Body(self._tree, call, self._is_opened), self._forms, self._glossary)
        except Exception as fault:  # an odd formula must not cost the report
            warnings.warn(
                f"shapetrace cannot derive the equations of `{call.name}`: {fault!r}", EntryFault, 2
            )
            return []

    def _is_opened(self, call: Call) -> bool:
        return call.kind != "opaque" and self._outline.variant_below(call) is None

    def _holds(self, equation: Equation, instances: list[_Instance]) -> bool:
        """Completes an equation with its ops and its mark, and says whether it may be shown."""
        checks: dict[Definition, Check] = {}
        verdict = Verdict.UNKNOWN
        for instance in _spread(instances):
            if instance.definition not in checks:
                checks[instance.definition] = Check(self._formulas, instance.definition)
            verdict = max(
                verdict, checks[instance.definition].verdict(instance.tensors.__getitem__, instance.ops)
            )
        equation.checked = verdict is Verdict.AGREES
        equation.ops = sorted({op.id for instance in instances for op in instance.ops})
        equation.calls = sorted(set(equation.calls))
        return verdict is not Verdict.DISAGREES

    @staticmethod
    def _ops_in(first: _Like, like: _Like) -> dict[int, Op]:
        return {own.id: other for own, other in zip(first.items, like.items) if isinstance(other, Op)}

    def _outlined(self, call: Call) -> tuple[Hashable, _Like]:
        """A key that is equal for calls with the same equations, and what pairs their ops and tensors."""
        run, numbers = self._run, dict[int, int]()

        def numbered(tensors: Iterator[int] | Sequence[int]) -> tuple[int, ...]:
            return tuple([numbers.setdefault(tensor, len(numbers)) for tensor in tensors])

        items = [
            item
            for own in self._tree.invocations[call.id]
            for item in flattened(self._tree, own, self._is_opened)
        ]
        key: list[Hashable] = [call.source, numbered(tensors_in(list(call.arguments.values())))]
        for item in items:
            if isinstance(item, Op):
                weights = [weight_path(run, call, item, id) for id in item.inputs if run.tensors[id].label]
                formula = self._formulas.of(item) if item.outputs else item.name
                key += item.span, formula, numbered(item.inputs), *weights
            else:
                taken = numbered(tensors_in(list(item.arguments.values())))
                key += item.span, item.name, relative_path(call, item.path), taken
            key.append(numbered(results_of(item)))
        key += numbered(tensors_in(call.result)), *(run.tensors[tensor].axes for tensor in numbers)
        return tuple(key), _Like(call, items, list(numbers))


def _spread(instances: list[_Instance]) -> list[_Instance]:
    """All of them if they are few, or else the first, the last and others at even steps."""
    if len(instances) <= MAX_EVALUATED:
        return instances
    return [instances[place * (len(instances) - 1) // (MAX_EVALUATED - 1)] for place in range(MAX_EVALUATED)]
