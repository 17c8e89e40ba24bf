"""Runs printed equations as a reader would: from their notation alone, cell by cell, and with no record.

It shares no code with their derivation, so it tests the symbols, primes, ranges and loops that are shown.
"""

import contextlib
import functools
import itertools
import math
import operator

import numpy as np

from shapetrace.analysis.equations import notation as n

FUNCTIONS = {
    "add": lambda *terms: sum(terms), "multiply": lambda *terms: math.prod(terms), "subtract": operator.sub,
    "divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod,
    "wrapped": operator.mod, "power": operator.pow, "negative": operator.neg, "abs": abs,
    "equal": operator.eq, "greater_equal": operator.ge,
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "maximum": max, "minimum": min,
    "logical_and": lambda *terms: all(terms), "within": lambda index, size: 0 <= index < size,
    "sqrt": np.sqrt, "exp": np.exp, "tanh": np.tanh, "relu": lambda x: np.maximum(x, 0),
    "stop_gradient": lambda x: x,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)), "clamp": lambda x, low, high: min(max(x, low), high),
}  # fmt: skip
REDUCTIONS = {"sum": sum, "max": max, "mean": np.mean}


class Outside(Exception):
    """A term that lies outside its tensor, and is left out of a sum."""


class Undefined(Exception):
    """A symbol that no line has defined so far."""


def parts(term):
    yield term
    for field in (
        term if type(term) is tuple else map(term.__getattribute__, getattr(term, "__struct_fields__", ()))
    ):
        yield from parts(field)


class Reader:
    """Holds the tensors by symbol, and the numbers and indices by name."""

    def __init__(self, tensors, numbers, weights):
        self.tensors = {(n.Name(name), (), ()): np.array(value) for name, value in tensors.items()}
        self.at, self.weights = {n.Name(name): value for name, value in numbers.items()}, weights
        self.sizes, self.starts = {}, {}

    def run(self, lines):
        """Each line comes with the shape of its left side. One that reads what comes later waits for it."""
        numbers, waiting = dict(self.at), []
        for instance in list(self.unrolled(lines)):
            waiting.append(instance)
            while done := [each for each in waiting if self.attempt(*each, numbers)]:
                waiting = [each for each in waiting if not any(each is other for other in done)]
        assert not waiting, waiting[0]

    def attempt(self, statement, shape, counters, numbers):
        self.at = numbers | counters
        try:
            self.define(statement, shape)
        except Undefined:
            return False
        return True

    def unrolled(self, lines):
        """Neighbouring lines with the same range are one loop."""
        for loop, group in itertools.groupby(lines, lambda line: self.loops_of(line[0])[-1:]):
            group = list(group)
            if not loop:
                yield from ((*line, dict(self.at)) for line in group)
                continue
            for value in self.values_of(loop[0]):
                self.at[loop[0].index] = value
                yield from self.unrolled(group)
            del self.at[loop[0].index]

    def loops_of(self, statement):
        """A range is a loop's, unless it only says how far an index of the left side runs."""
        ranges = [
            each for each in statement.given if type(each) is n.IndexRange and each.index not in self.at
        ]
        symbols = [part for part in parts(statement) if type(part) is n.Scripted]
        counters = {n.Name("i"), *(name for symbol in symbols for name in parts(symbol.below))}
        merged = {name for part in parts(statement.left) if type(part) is n.Merged for name in part.parts}
        return [each for each in ranges if each.index in counters - merged]

    def values_of(self, over):
        if type(over) is n.IndexRange:
            return range(round(self.value(over.first)), round(self.value(over.last)) + 1)
        return range(self.sizes[over])

    def key(self, symbol):
        if type(symbol) is n.Name:
            return symbol, (), ()
        return symbol.base, tuple(round(self.value(each)) for each in symbol.below), symbol.above

    def array(self, symbol):
        return self.array_of(self.key(symbol))

    def array_of(self, key):
        name, below, above = key
        if key in self.starts:
            return self.array_of(self.starts[key])
        own = {"W": "weight", "b": "bias"}.get(name.text, name.text)
        path = ".".join([*(getattr(each, "text", "") for each in above), *map(str, below), own])
        if key not in self.tensors and path not in self.weights:
            raise Undefined
        return self.tensors[key] if key in self.tensors else self.weights[path]

    def define(self, statement, shape):
        for start in (each for each in statement.given if type(each) is n.Operation):
            key, initial = map(self.key, start.args)
            assert self.starts.setdefault(key, initial) == initial and key not in self.tensors
        left = statement.left
        key = self.key(left.tensor)
        assert statement.relation == "←" or key not in self.tensors, f"{key} is defined twice"
        result = self.array(left.tensor).copy() if statement.relation == "←" else np.full(shape, np.nan)
        ranges = {each.index: each for each in statement.given if type(each) is n.IndexRange}
        self.find_sizes(statement, result.shape, ranges)
        free = [
            part
            for part in dict.fromkeys(parts(left.indices))
            if type(part) is n.Name and part not in self.at
        ]
        for values in itertools.product(*(self.values_of(ranges.get(index, index)) for index in free)):
            self.at |= zip(free, values)
            with contextlib.suppress(Outside):  # a later iteration may be shorter, and the rest stays NaN
                result[self.position(left)] = self.value(statement.right)
        self.tensors[key] = result

    def find_sizes(self, statement, shape, ranges):
        """An index runs along the axis on which it stands alone, or over what is left of a merged one."""
        self.sizes = {index: len(self.values_of(each)) for index, each in ranges.items()}
        own = list(zip(statement.left.indices, shape))
        self.sizes = {index: size for index, size in own if type(index) is n.Name} | self.sizes
        self.settle(own + self.axes_in(statement.right))

    def axes_in(self, term):
        axes = []
        for cell in (
            part
            for part in parts(term)
            if type(part) is n.Indexed and type(part.tensor) in (n.Name, n.Scripted)
        ):
            outer = self.at
            counters = (name for name in parts(getattr(cell.tensor, "below", ())) if type(name) is n.Name)
            self.at = dict.fromkeys(counters, 1) | outer
            axes += zip(cell.indices, self.array(cell.tensor).shape)
            self.at = outer
        return axes

    def settle(self, axes):
        self.sizes = {index: size for index, size in axes if type(index) is n.Name} | self.sizes
        for merged, size in [axis for axis in axes if type(axis[0]) is n.Merged] * 2:
            unknown = [part for part in merged.parts if part not in self.sizes]
            if len(unknown) == 1:
                self.sizes[unknown[0]] = size // math.prod(self.sizes.get(part, 1) for part in merged.parts)

    def position(self, cell):
        return tuple(slice(None) if type(at) is n.Slice else round(self.value(at)) for at in cell.indices)

    def over(self, indices, body, where=None):
        names = [getattr(each, "index", each) for each in indices]
        outer, sizes = dict(self.at), dict(self.sizes)
        self.sizes = {index: size for index, size in sizes.items() if index in self.at or index not in names}
        self.sizes |= {
            each.index: len(self.values_of(each)) for each in indices if type(each) is n.IndexRange
        }
        self.settle(self.axes_in(body))
        found = []
        for values in itertools.product(*map(self.values_of, indices)):
            self.at |= zip(names, values)
            try:
                found += [self.value(body)] if where is None or self.value(where) else []
            except Outside:
                continue
        self.at, self.sizes = outer, sizes
        return found

    def value(self, term):
        match term:
            case n.Name():
                return self.at[term]
            case n.Merged(merged):
                return functools.reduce(
                    lambda total, part: total * self.sizes[part] + self.at[part], merged, 0
                )
            case n.Indexed(n.Listed(items), (at,)):
                return self.value(items[self.value(at)])
            case n.Indexed(n.Application("softmax", (body,), over), (at,)):
                powers = np.exp(self.over(over, body))
                return powers[self.value(at)] / powers.sum()
            case n.Indexed(symbol):
                array, position = self.array(symbol), self.position(term)
                if any(type(at) is int and not 0 <= at < size for at, size in zip(position, array.shape)):
                    raise Outside
                return array[position]
            case n.Listed(items):
                return np.concatenate([self.value(item) for item in items])
            case n.Application("softmax", (body,), (index, *where)):
                if where and not self.value(*where):
                    return 0
                return math.exp(self.value(body)) / sum(map(math.exp, self.over([index], body, *where)))
            case n.Application("Var", (body,), over):
                return np.var(self.over(over, body))
            case n.Operation(function, args) | n.Application(function, args):
                return FUNCTIONS[function](*map(self.value, args))
            case n.BigOperator(function, over, body, where):
                return REDUCTIONS[function](self.over(over, body, where))
            case n.Cases(cases, otherwise):
                return self.value(next((value for holds, value in cases if self.value(holds)), otherwise))
        assert isinstance(term, int | float), term
        return term
