"""The grammar of --input: DIMS[:dtype[:low..high]], FILE[:DIMS], or `none`."""

import ast
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shapetrace.errors import UsageError
from shapetrace.records.schema import SeriesRole
from shapetrace.targets.messages import did_you_mean

DTYPES = (
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128",
    "uint8", "int8", "int16", "int32", "int64", "bool",
)  # fmt: skip
# A bare `float` is left open, to follow the model's weights.
_DTYPE_ALIASES = {
    "float": None,
    "": None,
    "half": "float16",
    "double": "float64",
    "int": "int64",
    "long": "int64",
}
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
_LONGEST_EXPRESSION = 200  # characters; it is evaluated by recursion
_FILE = re.compile(r"(.+\.(?:npy|pt|pth))(?::([^:/\\]*))?", re.IGNORECASE)


@dataclass(frozen=True)
class Spec:
    """One --input option, parsed: the sizes, type and range of a tensor, or its file."""

    option: str  # as typed, for messages
    dims: tuple[str, ...] | None = None  # numbers, or expressions over size names
    dtype: str | None = None
    bounds: tuple[str, str] | None = None
    file: Path | None = None
    sizes: dict[str, int] = field(default_factory=dict)  # defined in place, as in B,T=16
    role: SeriesRole | None = None  # a forecaster's input is cut from a series, and not drawn at random
    layout: str = "btc"  # with a role, a letter per axis: b samples, t steps, c channels, . any other
    is_whole: bool = False  # floats that hold whole numbers, as a mask may
    constant: Any = None  # the value of an input that is no tensor

    @property
    def is_none(self) -> bool:
        return self.dims is None and self.file is None

    @property
    def text(self) -> str:
        """As --input takes it, or --set if it is no tensor."""
        if self.is_none:
            return "none" if self.constant is None else str(self.constant)
        dims = ",".join(f"{dim}={self.sizes[dim]}" if dim in self.sizes else dim for dim in self.dims or ())
        bounds = "..".join(self.bounds or ())
        return f"{dims or '()'}:{self.dtype or 'float' * bool(bounds)}:{bounds}".rstrip(":")

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.option}: {problem}")

    def evaluate(self, expression: str, values: Mapping[str, Any]) -> Any:
        for name in names_in(expression):
            if name not in values:
                numbers = [key for key, value in values.items() if type(value) is int]
                raise self.error(
                    f"{name} has no size.{did_you_mean(name, numbers)} Give it one with --set {name}=N."
                )
            if type(values[name]) not in (int, float):
                raise self.error(f"{name} is {values[name]!r}, not a size. Correct it with --set {name}=N.")
        try:
            return evaluate(expression, values)
        except ZeroDivisionError:
            raise self.error(f"{expression} divides by zero.") from None

    def shape(self, values: Mapping[str, Any]) -> tuple[int, ...]:
        sizes = [self.evaluate(dim, values) for dim in self.dims or ()]
        for dim, size in zip(self.dims or (), sizes):
            if size < 0 or size != int(size):
                raise self.error(f"{dim} is {size}, and a size must be a whole number that is not negative.")
        return tuple(map(int, sizes))


def parse_spec(name: str, text: str) -> Spec:
    blank = Spec(f"--input {name}={text}")
    if text.lower() in ("none", "null"):
        return blank
    if match := _FILE.fullmatch(text):
        dims, sizes = _parse_dims(match[2], blank) if match[2] else (None, {})
        return Spec(blank.option, dims, file=Path(match[1]).expanduser(), sizes=sizes)
    if re.search(r"\.[A-Za-z]\w*$", text.partition("..")[0]):
        raise blank.error("a file of values must be .npy or .pt.")

    dims_text, dtype_text, bounds_text = [part.strip() for part in [*text.split(":", 2), "", ""][:3]]
    dims, sizes = _parse_dims(dims_text, blank)
    dtype_text = dtype_text.removeprefix("torch.")
    dtype = _DTYPE_ALIASES.get(dtype_text, dtype_text)
    if dtype is not None and dtype not in DTYPES:
        hint = did_you_mean(dtype, DTYPES) or f" Use one of {', '.join(DTYPES)}."
        raise blank.error(f"unknown dtype {dtype!r}.{hint}")
    low, dots, high = (part.strip() for part in bounds_text.partition(".."))
    if bounds_text and not (dots and _is_expression(low) and _is_expression(high)):
        raise blank.error(f"expected a range such as 0..100 after the dtype, not {bounds_text!r}.")
    return Spec(blank.option, dims, dtype, (low, high) if bounds_text else None, sizes=sizes)


def _parse_dims(text: str, spec: Spec) -> tuple[tuple[str, ...], dict[str, int]]:
    if text in ("()", "[]"):
        return (), {}
    # A shape pasted from Python comes in brackets.
    if match := re.fullmatch(r"[(\[](.*,.*?),?\s*[)\]]", text):
        text = match[1] if _is_expression(match[1].split(",")[0].strip()) else text
    dims, sizes = [], {}
    for part in text.removesuffix(",").split(","):
        dim, equals, size = (piece.strip() for piece in part.partition("="))
        if not _is_expression(dim) or (equals and not (dim.isidentifier() and size.isdecimal())):
            raise spec.error(f"{part.strip()!r} is not a size. Expected numbers or names, as in B,seq_len,7.")
        if equals:
            sizes[dim] = int(size)
        dims.append("".join(dim.split()))
    return tuple(dims), sizes


def _is_expression(text: str) -> bool:
    if len(text) > _LONGEST_EXPRESSION:
        return False
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval").body))
    except (SyntaxError, ValueError):
        return False
    allowed = (ast.BinOp, ast.UnaryOp, ast.USub, ast.Name, ast.Load, *_OPERATORS)
    return all(
        type(node.value) in (int, float) if isinstance(node, ast.Constant) else isinstance(node, allowed)
        for node in nodes
    )


def names_in(expression: str) -> list[str]:
    return [node.id for node in ast.walk(ast.parse(expression, mode="eval")) if isinstance(node, ast.Name)]


def evaluate(expression: str, values: Mapping[str, Any]) -> Any:
    def value_of(node: Any) -> Any:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value_of(node.left), value_of(node.right))
        if isinstance(node, ast.UnaryOp):
            return -value_of(node.operand)
        return values[node.id] if isinstance(node, ast.Name) else node.value

    return value_of(ast.parse(expression, mode="eval").body)


def renamed(spec: Spec, names: Mapping[str, str]) -> Spec:
    """With other names for its sizes. A size that it defines in place keeps its value, and B has its own."""
    dims = spec.dims and tuple(re.sub(r"\w+", lambda it: names.get(it[0], it[0]), dim) for dim in spec.dims)
    sizes = {key if names.get(key) == "B" else names.get(key, key): it for key, it in spec.sizes.items()}
    return replace(spec, dims=dims, sizes=sizes)


def axis_names(dims: tuple[str, ...]) -> str:
    """`dims` in the form that `shapetrace.trace` takes for `axes`."""
    return " ".join(dim if names_in(dim) or dim.isdecimal() else "_" for dim in dims)


def names_that_hold(
    dims: tuple[str, ...], shape: tuple[int, ...], values: Mapping[str, Any]
) -> tuple[str, ...]:
    """An input's usual `dims`, with `_` wherever the real tensor disagrees with them."""

    def holds(dim: str, size: int) -> bool:
        return all(type(values.get(name)) is int for name in names_in(dim)) and evaluate(dim, values) == size

    if len(dims) != len(shape):
        return ("_",) * len(shape)
    return tuple(dim if holds(dim, size) else "_" for dim, size in zip(dims, shape))
