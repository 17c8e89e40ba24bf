"""What each torch function does besides computing, looked up once per function from its entry in `ops`."""

import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch

from shapetrace.capture.encoding import tensors_among
from shapetrace.ops import Trait, Use, Write, bind, entries_named, traits_of, write_of
from shapetrace.ops.registry import ENTRIES


@dataclass(frozen=True, slots=True)
class Behaviour:
    """The traits of all forms of one function. The recorder tests these fields on every op."""

    name: str  # as it is recorded
    use: Use = Use.OP
    write: Write | None = None
    traits: Trait = Trait.NONE
    templates_from: int = 0  # with this many operands or more, one may lend only its shape; 0 for never
    escapes: bool = False
    may_move: bool = False
    pairwise: bool = False
    sized_by_values: bool = False  # in some of its forms at least
    writes_aside: bool = False  # may change an operand that it does not return
    runs_functions: bool = False  # torch.cond and its kind
    has_effects: bool = False  # it may change something that existed before, or needs a look beforehand
    has_odd_results: bool = False  # there is more to say of them than that it computed them


def _schema_of(func: Any) -> Any:
    if isinstance(func, torch._ops.OpOverloadPacket) and "default" in func.overloads():
        func = func.default
    return func._schema if isinstance(func, torch._ops.OpOverload) else None


def _names_of(func: Any) -> tuple[str, str]:
    """The name to record, and the one to look up: `float(x)` and `x.float()` are recorded alike."""
    raw = getattr(func, "__name__", type(func).__name__).partition(".")[0]
    if raw == "__set__":
        raw = "set_" + func.__self__.__name__
    elif raw == "__rand__":  # without its underscores it would pass for `torch.rand`
        raw = "and"
    elif isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket) and entries_named(raw):
        # Another library's `linear` is not torch's.
        library = str(func).partition(".")[0]
        raw = raw if library == "aten" else f"{library}.{raw}"
    name = raw.strip("_") if raw.startswith("__") else raw
    return name, raw if raw in ENTRIES else name


def _of_property(name: str) -> Behaviour:
    is_op = Trait.PROPERTY in traits_of(name)
    use = Use.OP if is_op else Use.SIZE if name == "shape" else Use.PASSIVE
    return Behaviour(name, use, traits=Trait.PROPERTY, has_odd_results=name == "grad")


def _classify(func: Any) -> Behaviour:
    if getattr(func, "__name__", None) == "__get__":
        return _of_property(getattr(func.__self__, "__name__", ""))
    name, key = _names_of(func)
    entries, traits, write = entries_named(key), traits_of(key), write_of(key)
    templates = [
        entry.signature.positional.index(template) + 1
        for entry in entries
        for template in entry.signature.templates
    ]
    has_side_writes = any(entry.writes_aside for entry in entries)
    writes_aside = not write and (has_side_writes or getattr(_schema_of(func), "is_mutable", False))
    runs_functions = isinstance(func, torch._ops.HigherOrderOperator)
    return Behaviour(
        name,
        entries[0].use if entries else Use.OP,
        write,
        traits & ~Trait.PROPERTY,  # `torch.autograd.grad` is not `x.grad`
        templates_from=min(templates, default=0),
        escapes=Trait.ESCAPES in traits,
        may_move=Trait.MAY_MOVE in traits,
        pairwise=Trait.PAIRWISE in traits,
        sized_by_values=any(entry.sized_by for entry in entries),
        writes_aside=writes_aside,
        runs_functions=runs_functions,
        has_effects=bool(write) or writes_aside or name == "backward" or Trait.READS_STRIDES in traits,
        has_odd_results=runs_functions or bool(traits & (Trait.UNINITIALISED | Trait.BORROWS_MEMORY)),
    )


class _Behaviours(dict[Callable[..., Any], Behaviour]):
    """By function, classified when it is first seen."""

    def __missing__(self, func: Callable[..., Any]) -> Behaviour:
        behaviour = self[func] = _classify(func)
        return behaviour


BEHAVIOURS = _Behaviours()


@functools.cache
def opened(func: Any) -> Callable[..., Any]:
    """A twin of a torch function that runs its body instead of handing itself to the mode.

    `torch.overrides.redispatch_function` does this only from torch 2.13, and a tracer that looks at the
    arguments first uses up its one skipped check.
    """
    namespace = func.__globals__ | {"has_torch_function": lambda _: False}
    twin = types.FunctionType(func.__code__, namespace, func.__name__, func.__defaults__, func.__closure__)
    twin.__kwdefaults__ = func.__kwdefaults__
    return twin


def places_of_templates(name: str, args: tuple, kwargs: dict) -> list[int]:
    """The operands that lend only their shape, dtype or device, or are overwritten."""
    if (arguments := bind(name, args, kwargs)) is None:
        return []
    places = arguments.places()
    return [place for template in arguments.entry.signature.templates for place in places.get(template, ())]


def places_of_target(name: str, args: tuple, kwargs: dict) -> range:
    """The operands that an op in place writes."""
    if args:
        return range(len(tensors_among(args[0])))
    arguments = bind(name, args, kwargs)
    return range(1) if arguments is None else arguments.places()[arguments.entry.signature.positional[0]]


def written_aside(name: str, func: Callable[..., Any], args: tuple, kwargs: dict) -> list[torch.Tensor]:
    """The operands that this call changes although it returns something else."""
    arguments = bind(name, args, kwargs)
    if arguments is not None and arguments.entry.writes_aside:
        written = [arguments[parameter] for parameter in arguments.entry.writes_aside(arguments)]
    elif schema := _schema_of(func):
        given = dict(zip((argument.name for argument in schema.arguments), args)) | kwargs
        written = [given.get(a.name) for a in schema.arguments if a.alias_info and a.alias_info.is_write]
    else:
        written = []
    return tensors_among(written) if written else []


def is_asked_in_place(name: str, args: tuple, kwargs: dict) -> bool:
    """Dropout that is off writes nothing, even with `inplace=True`."""
    if not kwargs.get("inplace"):
        return False
    entries = entries_named(name)
    arguments = bind(name, args, kwargs) if entries and entries[0].family == "dropout" else None
    return arguments is None or bool(arguments["training"])


def is_uninitialised(name: str, args: tuple, kwargs: dict) -> bool:
    arguments = bind(name, args, kwargs)
    return arguments is None or Trait.UNINITIALISED in arguments.entry.traits


def is_fixed_index(index: object) -> bool:
    """Whether the cells of `x[index]` are picked by ints, slices and lists of ints, and by no tensor."""
    parts = index if isinstance(index, tuple) else (index,)
    return all(map(_is_fixed_part, parts))


def _is_fixed_part(part: object) -> bool:
    if isinstance(part, slice):
        return not any(isinstance(bound, torch.Tensor) for bound in (part.start, part.stop, part.step))
    if isinstance(part, list):
        return bool(part) and all(isinstance(item, int) for item in part)
    return part is None or part is Ellipsis or (isinstance(part, Integral) and not isinstance(part, bool))
