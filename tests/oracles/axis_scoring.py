"""The test of truth: names from a run at one set of sizes, evaluated against a run at another.

Tensors are aligned by call chain and source position, and weights by path. A name with a variable in it is
right if it fits a value that the variable really held in the other run.
"""

import ast
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from shapetrace.records.schema import Run, Tensor


@dataclass
class Score:
    changing: int = 0  # axes whose size differs between the runs
    named: int = 0  # of those, the ones with a name
    by_variable: int = 0  # of those, the ones whose name involves a variable of the source
    checked: int = 0  # every named axis, changing or not
    unnamed: Counter[str] = field(default_factory=Counter)
    wrong: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Score") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


def placed_tensors(run: Run) -> Iterator[tuple[Any, str, Tensor]]:
    """Each op's outputs and each weight, with a key that is the same at any sizes and a place for people."""
    seen: Counter[Any] = Counter()
    # Keys are numbered, so that they stay short however deep the calls are.
    calls: list[int] = []
    for call in run.calls:
        site = (None if call.parent is None else calls[call.parent], call.span, call.name, call.path)
        seen[site] += 1
        calls.append(hash((site, seen[site])))
    for op in run.ops:
        site = (calls[op.call], op.span, op.name)
        seen[site] += 1
        call = run.calls[op.call]
        while call.source is None and call.parent is not None:
            call = run.calls[call.parent]
        file = "" if call.source is None else run.sources[call.source].file
        for position, tensor in enumerate(op.outputs):
            place = f"{file}:{op.span and op.span[0]} {op.name}"
            yield (site, seen[site], position), place, run.tensors[tensor]
    for tensor in run.tensors:
        if tensor.kind in ("parameter", "buffer"):
            yield tensor.label, re.sub(r"\d+", "*", tensor.label or ""), tensor


def variable_values(run: Run, model: Any) -> dict[str, set[int]]:
    """Every int that each variable or attribute held, found without the help of axis names where possible."""
    values = defaultdict(set)
    held = [pair for module in model.modules() for pair in vars(module).items()]
    for call in run.calls:
        held += [*call.arguments.items(), *((name, value) for _, name, value in call.bindings)]
    for name, value in held:
        if isinstance(value, int):
            values[name].add(int(value))
    # A constructor's local variables are gone, and only the second run's own legend has them.
    for name, size in run.sizes.items():
        if size.origin == "variable":
            values[_stem(name)].add(size.value)
    return values


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def score(first: Run, second: Run, sizes: Mapping[str, int], model: Any) -> Score:
    """`sizes` are the settings and input sizes of the second run, and `model` is the one that it ran."""
    result = Score()
    others = {key: tensor for key, _, tensor in placed_tensors(second)}
    held = variable_values(second, model)
    predictions: dict[str, tuple[set[float], bool]] = {}

    def predict(text: str) -> tuple[set[float], bool]:
        names = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
        variables = [
            name for name, size in first.sizes.items() if name in names and size.origin == "variable"
        ]
        choices = itertools.product(*(held[name] | held[_stem(name)] for name in variables))
        return {_evaluate(text, {**sizes, **dict(zip(variables, c))}) for c in choices}, bool(variables)

    for key, place, tensor in placed_tensors(first):
        other = others.get(key)
        if other is None or len(other.shape) != len(tensor.shape):
            continue
        for axis, (name, before, after) in enumerate(zip(tensor.axes, tensor.shape, other.shape)):
            result.changing += before != after
            if name is None:
                result.unnamed[f"{place} axis {axis}"] += before != after
                continue
            if name not in predictions:
                predictions[name] = predict(name)
            possible, by_variable = predictions[name]
            result.checked += 1
            result.named += before != after
            result.by_variable += by_variable and before != after
            if after not in possible:
                result.wrong[f"{place} axis {axis}: {name} is not {after}"] += 1
    result.unnamed = +result.unnamed
    return result


def _evaluate(text: str, sizes: Mapping[str, int]) -> float:
    try:
        return eval(text, {"__builtins__": {"min": min}}, sizes)
    except ZeroDivisionError:
        return math.nan
