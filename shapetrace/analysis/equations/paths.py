"""The names that weights and child calls have in equations, from their paths in the model."""

import re
from itertools import takewhile

from shapetrace.analysis.equations.drafts import NamedNumber, TensorSymbol
from shapetrace.analysis.equations.notation import MathTerm, Name
from shapetrace.analysis.equations.variables import called_as
from shapetrace.analysis.outline import Outline
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Call, Op, Run

_LETTERS = {"weight": "W", "bias": "b"}
_LETTERS_IN_NORMS = {"weight": "gamma", "bias": "beta"}


def relative_path(call: Call, path: str) -> str:
    """A module's or a weight's path, from the nearest module that holds both it and the call's own."""
    if path == call.path:
        return ""
    if path.startswith(f"{call.path}."):
        return path[len(call.path) + 1 :]
    parts, own = path.split("."), call.path.split(".")
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(parts[:-1], own)))
    while 0 < shared < len(own) and parts[shared].isdecimal():  # `layers.1` says more than `1`
        shared -= 1
    return ".".join(parts[shared:])


def weight_path(run: Run, call: Call, op: Op, tensor: int) -> str:
    """A tied weight goes by the layer that uses it here, whichever name it was registered under."""
    label, user = run.tensors[tensor].label or "", run.calls[op.call]
    if user.kind == "layer" and user.path and not label.startswith(user.path + "."):
        label = f"{user.path}.{label.rpartition('.')[2]}"
    return relative_path(call, label)


def _labelled(path: str) -> tuple[str, tuple[MathTerm, ...]]:
    """`layers.3.fc` is `layers.fc`, with the subscript 3."""
    parts = re.findall(r"[^.\[\]']+", path)
    numbers = tuple([NamedNumber(int(part)) for part in parts if part.isdecimal()])
    return ".".join(part for part in parts if not part.isdecimal()), numbers


def weight_symbol(run: Run, call: Call, reader: Op | Call, tensor: int) -> TensorSymbol:
    """`fc.weight` is W with the label `fc`. A weight of the call's own module keeps its name."""
    label, letters = relative_path(call, run.tensors[tensor].label or ""), dict[str, str]()
    if isinstance(reader, Op):
        label = weight_path(run, call, reader, tensor)
        letters = _LETTERS_IN_NORMS if family_of(run, reader) == "norm" else _LETTERS
    path, numbers = _labelled(label)
    owner, _, name = path.rpartition(".")
    kind, _, suffix = name.partition("_")
    above = [owner]
    if kind in letters and (owner or numbers):
        name, above = letters[kind], [owner.removeprefix("Linear_"), suffix.removesuffix("_l0")]
    return TensorSymbol(Name(name or "W"), numbers, tuple([Name(text) for text in above if text]))


def function_name(outline: Outline, call: Call, child: Call) -> tuple[str, tuple[MathTerm, ...]]:
    """A module goes by its path, with its place in a list as a subscript, and a function by its name."""
    path, numbers = _labelled(relative_path(call, child.path))
    if path and child.module:
        return path, numbers
    owner, _, name = outline.doer_of(child).name.rpartition(".")
    if owner and name in ("forward", "__init__", "__call__"):
        name = (not numbers and called_as(outline.run, child)) or owner
    return f"{path}.{name}".lstrip("."), numbers
