"""Using an axis rule's answer again, for the same axes or for ones that differ only in their unknowns.

Each layer of a model that `build` did not make has its own unknowns. If `linear` took `(B, u1)` and
`(u2, u3)` to `(B, u2)` and proved `u1 == u3`, it takes `(B, u4)` and `(u5, u6)` to `(B, u5)`, and proves
`u4 == u6`.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from msgspec import Struct
from msgspec.structs import replace

from shapetrace.capture.axes.algebra.equations import Equations
from shapetrace.capture.axes.algebra.polynomials import (
    Axes,
    Expr,
    Unknown,
    constant,
    over_term,
    product,
)
from shapetrace.capture.axes.op_axes import AxisByPosition
from shapetrace.capture.axes.provenance.sizes import Scale, SizeArgument
from shapetrace.records.schema import Action

SizeEquality = tuple[Expr, Expr]

_PLAIN = {
    int,
    float,
    str,
    type(None),
    type(...),
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
}
_LONGEST_KEY = 256


class RuleResult(Struct, gc=False):
    """What a rule has said about one op. `OpAxes` explains the last three."""

    axes: list[Axes]  # of each output
    action: Action | None = None  # None if no rule has answered
    multiply_adds: tuple[tuple[tuple[AxisByPosition, ...], int], ...] = ()
    clashes: tuple[tuple[AxisByPosition, AxisByPosition], ...] = ()
    provisional_axis: int | None = None


def key_of(arguments: Iterable[Any], sizes: list[Expr], keywords: dict | None = None) -> tuple:
    """Arguments as a key. The expressions that their numbers carry are left out, and added to `sizes`."""
    key: list[Any] = []
    for value in (*arguments, *keywords.values()) if keywords else arguments:
        kind = type(value)
        if kind in _PLAIN:
            key.append(value)
        elif issubclass(kind, torch.Tensor):
            key.append(value.dtype if value.ndim or value.is_floating_point() else object())
        elif kind is SizeArgument:
            key.append(SizeArgument)
            sizes.append(value.expr)
        elif kind is tuple and len(value) <= _LONGEST_KEY:
            key.append(key_of(value, sizes))
        elif kind is slice:
            is_whole = value.start is value.stop is value.step is None
            key.append(slice if is_whole else key_of((":", value.start, value.stop, value.step), sizes))
        elif kind is bool:
            key.append((bool, value))  # `x[True]` is not `x[1]`
        elif isinstance(value, (tuple, list)) and len(value) <= _LONGEST_KEY:
            key.append((kind, key_of(value, sizes)))
        elif kind is Scale and value.ratio:
            key.append(Scale)
            sizes += value.ratio.above, value.ratio.below
        else:
            key.append(object())  # it may be a number in disguise, so it matches nothing
    return tuple(key)


class _Outlines(dict[Expr, tuple[Hashable, tuple[Expr, ...]]]):
    """By size: its form with the unknowns left blank, and those unknowns in order."""

    def __missing__(self, size: Expr) -> tuple[Hashable, tuple[Expr, ...]]:
        found: tuple[Hashable, tuple[Expr, ...]] = size, ()
        if size.has_unknown:
            if (atom := size.atom) is None:
                parts = [atom.expr for monomial in size.terms for atom, _ in monomial]
                form = [
                    (factor, *[power for _, power in monomial]) for monomial, factor in size.terms.items()
                ]
                found = self._combined(form, parts)
            elif type(atom) is not Unknown:
                found = self._combined([type(atom)], atom.parts)
            elif not (atom.contingent or atom.span):  # more is known of these than their value
                found = (size.value, atom.of_model), (size,)
        self[size] = found
        return found

    def _combined(self, form: list[Any], parts: Iterable[Expr]) -> tuple[Hashable, tuple[Expr, ...]]:
        unknowns: tuple[Expr, ...] = ()
        for part in parts:
            outline, own = self[part]
            form.append(outline)
            unknowns += own
        return tuple(form), unknowns

    def of_call(self, groups: Sequence[Axes]) -> tuple[Hashable, list[Expr]]:
        """What calls share that differ only in their unknowns, and the sizes in which they differ."""
        form: list[Any] = []
        unknowns: list[Expr] = []
        varying = []
        for axes in groups:
            for size in axes:
                if size.has_unknown:
                    outline, own = self[size]
                    form.append(outline)
                    unknowns += own
                    varying.append(size)
                else:
                    form.append(size)
            form.append(None)
        return (*form, *map(unknowns.index, unknowns)), varying + unknowns


class _Quotient(NamedTuple):
    """A size that a rule has made by multiplying and dividing those that it was given."""

    size: Expr
    above: list[Expr]
    below: list[Expr]


class _Precedent(Struct, gc=False):
    """A rule's answer for one call, kept to be restated in the unknowns of another."""

    result: RuleResult
    equations: list[SizeEquality]
    varying: list[Expr]  # from `_Outlines.of_call`
    quotients: list[_Quotient]  # the other sizes with unknowns that the answer holds


def _precedent(result: RuleResult, equations: list[SizeEquality], varying: list[Expr]) -> _Precedent | None:
    """None if the answer holds a size that is quicker to work out again than to restate."""
    if any(size.divisors for size in varying):  # the model has checked these very sizes
        return None
    quotients = []
    for size in {size for group in (*result.axes, *equations) for size in group if size.has_unknown}:
        if size in varying:
            continue
        [(monomial, factor), *others] = size.terms.items()
        if others or any(atom.expr.has_unknown and atom.expr not in varying for atom, _ in monomial):
            return None
        above = [atom.expr for atom, power in monomial for _ in range(power)]
        below = [atom.expr for atom, power in monomial for _ in range(-power)]
        quotients.append(_Quotient(size, [constant(factor), *above], below))
    return _Precedent(result, equations, varying, quotients)


class CallResults:
    """The answers for calls that are alike in all but their sizes."""

    __slots__ = ("_equations", "_exact", "_outlines", "_precedents", "_unfiled")

    def __init__(self, equations: Equations, outlines: _Outlines) -> None:
        self._equations, self._outlines = equations, outlines  # a restated answer adds to the run's equations
        self._exact: dict[tuple[Axes, ...], RuleResult] = {}
        self._precedents: dict[Hashable, _Precedent | None] = {}  # by outline
        # Many calls come only once, so an answer becomes a precedent only when another call could use it.
        self._unfiled: list[tuple[tuple[Axes, ...], RuleResult, list[SizeEquality]]] = []

    def find(self, sizes: tuple[Axes, ...]) -> RuleResult | None:
        if (result := self._exact.get(sizes)) or not self._exact:
            return result
        outline, varying = self._outlines.of_call(sizes)
        if varying and self._unfiled:
            self._file()
        if not (precedent := self._precedents.get(outline)):
            return None
        earlier = precedent.result
        renaming = dict(zip(precedent.varying, varying))
        new = renaming.get
        for size, above, below in precedent.quotients:
            renaming[size] = over_term(product(map(new, above, above)), product(map(new, below, below)))
        for left, right in precedent.equations:
            self._equations[new(left, left), new(right, right)] = None
        outputs = []
        for axes in earlier.axes:
            outputs.append(tuple(map(new, axes, axes)))
        result = self._exact[sizes] = replace(earlier, axes=outputs)
        return result

    def keep(self, sizes: tuple[Axes, ...], result: RuleResult, equations: list[SizeEquality]) -> None:
        self._exact[sizes] = result
        self._unfiled.append((sizes, result, equations))

    def _file(self) -> None:
        for sizes, result, equations in self._unfiled:
            outline, varying = self._outlines.of_call(sizes)
            if varying and outline not in self._precedents:
                self._precedents[outline] = _precedent(result, equations, varying)
        self._unfiled.clear()


class ResultCache(dict[Hashable, CallResults]):
    """The answers of one `RuleRunner`, by all that they rest on besides sizes."""

    def __init__(self, equations: Equations) -> None:
        self._equations, self._outlines = equations, _Outlines()

    def clear(self) -> None:
        super().clear()
        self._outlines.clear()

    def __missing__(self, call: Hashable) -> CallResults:
        results = self[call] = CallResults(self._equations, self._outlines)
        return results
