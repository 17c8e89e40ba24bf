"""The names that the user gives to the axes of inputs."""

import ast
import difflib
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from shapetrace.capture.axes.algebra.equations import Equations, Solver
from shapetrace.capture.axes.algebra.polynomials import ONE, Axes, Expr, Symbol, constant, linear_in, unknown
from shapetrace.capture.axes.algebra.rounding import divide
from shapetrace.capture.axes.construction.registry import NamedSizes
from shapetrace.capture.axes.provenance.arithmetic import as_ratio, operate
from shapetrace.capture.axes.provenance.shadows import Shadow, shadow_of
from shapetrace.capture.axes.rule_runner import unknown_axes
from shapetrace.errors import UsageError
from shapetrace.records.schema import Tensor

_EXAMPLE = '"B seq_len enc_in"'
_ARITHMETIC = (
    ast.BinOp,
    ast.Add,
    ast.Sub,
    ast.Mult,
    ast.Div,
    ast.FloorDiv,
    ast.Mod,
    ast.Pow,
    ast.Name,
    ast.Load,
)


class _Axis(NamedTuple):
    """One axis of one input, with the text that the user gave for it."""

    text: str
    tree: ast.expr
    tensor: Tensor
    label: str
    axis: int

    @property
    def size(self) -> int:
        return self.tensor.shape[self.axis]

    @property
    def names(self) -> list[str]:
        return _names_in(self.tree)

    def __str__(self) -> str:
        return f"axis {self.axis} of {self.label} {self.tensor.shape}"


def _names_in(node: ast.expr) -> list[str]:
    """From left to right, each once."""
    if isinstance(node, ast.BinOp):
        return list(dict.fromkeys(_names_in(node.left) + _names_in(node.right)))
    return [node.id] if isinstance(node, ast.Name) else []


def _split(spec: Any, label: str) -> list[str]:
    if isinstance(spec, str):
        text = re.sub(r"\s*([-+*/%])\s*", r"\1", spec.strip())
        if "," in text and text[0] + text[-1] in ("()", "[]") and text.count("(") == (text[0] == "("):
            text = text[1:-1]
        return re.sub(r"\(\s+", "(", re.sub(r"\s+\)", ")", text)).replace(",", " ").split()
    if isinstance(spec, Sequence) and all(name is None or isinstance(name, str | int) for name in spec):
        return ["_" if name is None else "".join(str(name).split()) for name in spec]
    raise UsageError(f"The axes of {label} must be names, as in {_EXAMPLE}, not {spec!r}.")


@lru_cache(maxsize=256)
def _parse(text: str, label: str) -> ast.expr:
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        tree = None
    if tree is None or not all(
        type(node.value) is int if isinstance(node, ast.Constant) else isinstance(node, _ARITHMETIC)
        for node in ast.walk(tree)
    ):
        reason = "is a Python keyword" if keyword.iskeyword(text) else "is not a name or arithmetic on names"
        raise UsageError(f"{text!r} in the axes of {label} {reason}. Write axes as in {_EXAMPLE}.")
    return tree


def _specs_for(name: str, spec: Any, tensors: list[Tensor]) -> list[tuple[str, Tensor, Any]]:
    """One spec per tensor. A single string serves all the tensors that a parameter holds."""
    if len(tensors) == 1:
        nested = isinstance(spec, list | tuple) and len(spec) == 1 != len(tensors[0].shape)
        return [(name, tensors[0], spec[0] if nested else spec)]
    specs = list(spec) if isinstance(spec, list | tuple) else [spec] * len(tensors)
    if len(specs) != len(tensors):
        raise UsageError(f"{name} holds {len(tensors)} tensors, but its axes are given for {len(specs)}.")
    return [(f"{name}[{place}]", *pair) for place, pair in enumerate(zip(tensors, specs))]


def _declared(axes: Mapping[str, Any], inputs: Mapping[str, list[Tensor]]) -> list[_Axis]:
    declared = []
    for name, given in axes.items():
        if name not in inputs:
            near = difflib.get_close_matches(str(name), list(inputs), 1)
            hint = (
                f"Did you mean {near[0]}?" if near else f"Its parameters are: {', '.join(inputs) or 'none'}."
            )
            raise UsageError(f"axes names {name}, which is not a parameter of the model. {hint}")
        # An optional input that is None this time has no axes to name.
        for label, tensor, spec in _specs_for(name, given, inputs[name]) if inputs[name] else ():
            texts = ["_"] * len(tensor.shape) if spec is None else _split(spec, label)
            if len(texts) != len(tensor.shape):
                raise UsageError(
                    f"{label} has {len(tensor.shape)} axes, {tensor.shape}, but {len(texts)} are named: "
                    f"{' '.join(texts) or 'none'}. Write _ for an axis without a name."
                )
            declared += [
                _Axis(text, _parse(text, label), tensor, label, axis)
                for axis, text in enumerate(texts)
                if text != "_"
            ]
    return declared


def _shadow(node: ast.expr, lookup: Callable[[str], Expr]) -> Shadow:
    if isinstance(node, ast.BinOp):
        return operate(type(node.op), _shadow(node.left, lookup), _shadow(node.right, lookup))
    return lookup(node.id) if isinstance(node, ast.Name) else shadow_of(node.value, constant)  # type: ignore[attr-defined]


def _is_name(size: Expr) -> bool:
    return size.weight == 1 and not (size.has_unknown or size.is_constant)


class InputNames:
    """Checks the `axes` argument against the real inputs, and gives each new name its size."""

    def __init__(self, sizes: NamedSizes) -> None:
        self.order: dict[str, None] = {}  # every name, as the user listed them
        self.given: dict[str, str] = {}  # the names that no setting has, and where each got its size
        self._sizes = sizes
        self._numbers: list[Expr] = []  # the axes that were given as numbers

    def resolve(self, axes: Mapping[str, Any], inputs: Mapping[str, list[Tensor]]) -> dict[int, Axes]:
        """The axes of each input that `axes` names, by tensor id."""
        declared = _declared(axes, inputs)
        self.order.update(dict.fromkeys(name for axis in declared for name in axis.names))
        waiting = sorted(declared, key=lambda axis: not isinstance(axis.tree, ast.Name))
        while solved := [axis for axis in waiting if self._solve(axis)]:
            waiting = [axis for axis in waiting if not any(axis is other for other in solved)]
        result = {axis.tensor.id: list(unknown_axes(axis.tensor.shape)) for axis in declared}
        for axis in declared:
            if (expr := self._expression(axis)).atoms:
                result[axis.tensor.id][axis.axis] = expr
            else:
                self._numbers.append(result[axis.tensor.id][axis.axis])
        return {tensor: tuple(sizes) for tensor, sizes in result.items()}

    def solver(self, meaning: Callable[[Symbol], Expr], equations: Equations) -> Solver:
        """The run's equations, solved. An axis given as a number is a constant, unless it has met a name."""
        solver = Solver(meaning)
        solver.learn(equations)
        fixed = [(size, constant(size.value)) for size in self._numbers if not _is_name(solver.rewrite(size))]
        if fixed:
            solver = Solver(meaning)
            solver.learn(fixed)
            solver.learn(equations)
        return solver

    def _define(self, name: str, value: int, axis: _Axis) -> None:
        self._sizes.symbols[name] = Symbol(name, value, self._sizes)
        self.given[name] = str(axis)

    def _solve(self, axis: _Axis) -> bool:
        """Give a size to the one name in an axis that has none yet."""
        symbols = self._sizes.symbols
        missing = [name for name in axis.names if name not in symbols]
        if len(missing) != 1:
            return not missing
        if isinstance(axis.tree, ast.Name):
            self._define(missing[0], axis.size, axis)
            return True
        sought = unknown(1)
        ratio = as_ratio(_shadow(axis.tree, lambda name: symbols[name].expr if name in symbols else sought))
        line = linear_in(ratio.above - ratio.below * axis.size, sought.atoms[0]) if ratio else None
        if line is None or not line[0].value:
            return False
        value = Fraction(-line[1].value, line[0].value)
        if value < 0 or value.denominator != 1:
            raise UsageError(f"{axis} is {axis.size}, so {axis.text} would make {missing[0]} {value}.")
        self._define(missing[0], int(value), axis)
        return True

    def _expression(self, axis: _Axis) -> Expr:
        symbols = self._sizes.symbols
        if all(name in symbols for name in axis.names):
            ratio = as_ratio(_shadow(axis.tree, lambda name: symbols[name].expr))
            if ratio is None:
                raise UsageError(f"{axis.text}, given for {axis}, divides by zero.")
            above, below = ratio.above, ratio.below
            value = Fraction(above.value, below.value)
        else:
            # Its parts have no sizes of their own, so the whole serves as one name.
            if axis.text not in symbols:
                self._define(axis.text, axis.size, axis)
            above, below, value = symbols[axis.text].expr, ONE, Fraction(symbols[axis.text].value)
        if value == axis.size:
            return divide(above, below)
        if axis.text in self.given:
            raise UsageError(f"{axis.text} is {axis.size} in {axis}, but {value} in {self.given[axis.text]}.")
        if axis.text in symbols:
            raise UsageError(f"{axis.text} is {axis.size} in {axis}, but the model was built with {value}.")
        parts = ", ".join(f"{name} = {symbols[name].value}" for name in axis.names)
        reason = f"{axis.text} is {value} ({parts})" if parts else f"it is given as {value}"
        raise UsageError(f"{str(axis)[0].upper()}{str(axis)[1:]} is {axis.size}, but {reason}.")
