"""Which options of a stock layer count as constants, where its construction was not seen."""

import ast
import inspect
from functools import lru_cache
from types import FrameType, FunctionType

from torch import nn

from shapetrace.capture.axes.provenance.treatments import Part, part_of
from shapetrace.capture.calls.code import describe
from shapetrace.source import syntax
from shapetrace.source.assignments import bindings_in
from shapetrace.source.expressions import arguments_of, is_literal

_FIXED = {
    *("kernel_size", "stride", "dilation", "groups", "padding", "output_padding"),
    *("_reversed_padding_repeated_twice", "upscale_factor", "downscale_factor", "axes_lengths"),
}
_BASES = (nn.Module.__module__, nn.Sequential.__module__)
_OFTEN_COMPUTED = {"output_size", "size", "scale_factor"}


def is_fixed_option(layer: nn.Module, name: str, frame: FrameType) -> bool:
    """A kernel is a fixed fact of the model. An amount of padding or a size of output is often computed."""
    if name not in _FIXED and name not in _OFTEN_COMPUTED:
        return False
    homes = [base.__module__ for base in type(layer).__mro__ if base.__module__ not in _BASES]
    if not any(home.startswith(("torch.nn.modules.", "einops.layers")) for home in homes):
        return False
    is_amount = name == "padding" and "torch.nn.modules.padding" in homes
    return _is_written_out(layer, frame) if is_amount or name in _OFTEN_COMPUTED else True


def _is_written_out(layer: nn.Module, frame: FrameType | None) -> bool:
    """As in `self.pad = nn.ZeroPad2d(1)`, in the constructor of the module that is calling the layer."""
    while frame and (part_of(frame) is not Part.AUTHOR or type(frame.f_locals.get("self")) is nn.Sequential):
        frame = frame.f_back
    owner = frame.f_locals.get("self") if frame else None
    if not isinstance(owner, nn.Module):
        return False
    holders = [name for name, child in owner.named_children() if _holds(child, layer)]
    kind: type = type(owner)
    made = [value for name in holders for value in _assignments(kind).get(f"self.{name}", ())]
    return bool(made) and all(_spells_out(value, type(layer).__name__) for value in made)


def _holds(module: nn.Module, layer: nn.Module) -> bool:
    """As `layer in module.modules()`, without spelling out the path of each."""
    found, seen = [module], set()
    for each in found:
        if each is not None and id(each) not in seen:
            seen.add(id(each))
            found += each._modules.values()  # type: ignore[arg-type]
    return id(layer) in seen


def _spells_out(node: ast.expr | None, kind: str) -> bool:
    """Whether the expression is that layer or a sequence of layers, and gives all of its kind literals."""
    if not isinstance(node, ast.Call):
        return False
    if _class_of(node) == "Sequential":
        parts = [part for part in node.args if _class_of(part) in (kind, "Sequential", "")]
        return bool(parts) and all(_spells_out(part, kind) for part in parts)
    return _class_of(node) == kind and all(map(is_literal, arguments_of(node)))


def _class_of(node: ast.expr) -> str:
    name = (syntax.dotted(node.func) or "").rpartition(".")[2] if isinstance(node, ast.Call) else ""
    return name if hasattr(nn, name) else ""


@lru_cache(maxsize=256)
def _assignments(kind: type) -> dict[str, list[ast.expr | None]]:
    found: dict[str, list[ast.expr | None]] = {}
    for base in kind.__mro__[: kind.__mro__.index(nn.Module)]:
        constructor = inspect.unwrap(vars(base).get("__init__", nn.Module.__init__))
        if constructor is not nn.Module.__init__:
            is_python = isinstance(constructor, FunctionType)
            function = describe(constructor.__code__, constructor.__globals__).function if is_python else None
            if function is None:
                return {}
            for statement in (node for node in function.parents if isinstance(node, ast.stmt)):
                for name, binding in bindings_in(statement).items():
                    found.setdefault(name, []).append(binding.value if binding.whole else None)
    return found
