"""Whether a stock layer whose construction was not seen was given numbers that are written out."""

import ast
import inspect
import textwrap
from functools import lru_cache
from types import FrameType

from torch import nn

from shapetrace.capture.axes import sites
from shapetrace.capture.axes.callers import Part, part_of
from shapetrace.source import syntax


def is_written_out(layer: nn.Module, frame: FrameType | None) -> bool:
    """As in `self.pad = nn.ZeroPad2d(1)`, in the constructor of the module that is calling the layer."""
    while frame and (part_of(frame) is not Part.AUTHOR or type(frame.f_locals.get("self")) is nn.Sequential):
        frame = frame.f_back
    owner = frame.f_locals.get("self") if frame else None
    if not isinstance(owner, nn.Module):
        return False
    holders = [name for name, child in owner.named_children() if any(m is layer for m in child.modules())]
    kind: type = type(owner)
    made = [value for name in holders for value in _assignments(kind).get(f"self.{name}", ())]
    return bool(made) and all(_spells_out(value, type(layer).__name__) for value in made)


def _spells_out(node: ast.expr | None, kind: str) -> bool:
    """Whether the expression is that layer or a sequence of layers, and gives all of its kind literals."""
    if not isinstance(node, ast.Call):
        return False
    if _class_of(node) == "Sequential":
        parts = [part for part in node.args if _class_of(part) in (kind, "Sequential", "")]
        return bool(parts) and all(_spells_out(part, kind) for part in parts)
    return _class_of(node) == kind and all(map(_is_literal, sites.arguments_of(node)))


def _class_of(node: ast.expr) -> str:
    name = (syntax.dotted(node.func) or "").rpartition(".")[2] if isinstance(node, ast.Call) else ""
    return name if hasattr(nn, name) else ""


def _is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple | ast.List):
        return all(map(_is_literal, node.elts))
    return isinstance(node, ast.Constant) or sites.literal(node) is not None


@lru_cache(maxsize=256)
def _assignments(kind: type) -> dict[str, list[ast.expr | None]]:
    found: dict[str, list[ast.expr | None]] = {}
    for base in kind.__mro__[: kind.__mro__.index(nn.Module)]:
        if "__init__" in vars(base):
            try:
                tree = ast.parse(textwrap.dedent(inspect.getsource(vars(base)["__init__"])))
            except (OSError, TypeError, SyntaxError):
                return {}
            for node in ast.walk(tree):
                for name, binding in sites.bindings_in(node).items() if isinstance(node, ast.stmt) else ():
                    found.setdefault(name, []).append(binding.value if binding.whole else None)
    return found
