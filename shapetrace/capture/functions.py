"""What each torch function does besides computing: writes, reads of shape only, values handed to Python."""

import enum
import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch

from shapetrace.capture.encoding import tensors_among
from shapetrace.records.schema import Op


class Use(enum.Enum):
    OP = enum.auto()
    PASSIVE = enum.auto()  # asks about a tensor, or changes a setting
    SIZE = enum.auto()  # asks for sizes, which carry names
    OPENED = enum.auto()  # written in Python, and recorded op by op


class Write(enum.Enum):
    UPDATE = enum.auto()  # new values depend on the old ones
    REPLACE = enum.auto()
    ASSIGN = enum.auto()  # x[index] = value
    LAYOUT = enum.auto()  # the object changes shape, flags or memory; no element is written


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TENSOR_PROPERTIES = _words("T mT H mH data real imag grad")
_PASSIVE = _words(
    """dim ndimension stride hash repr str dir data_ptr element_size storage_offset untyped_storage
    storage get_device register_hook retain_grad dlpack_device result_type is_contiguous is_floating_point
    is_complex is_conj is_neg is_inference is_signed is_pinned is_shared is_coalesced is_same_size is_set_to
    _set_grad_enabled _is_view has_names device reduce_ex"""
)
_ESCAPES = _words(
    "item tolist numpy array bool int float complex index contains equal allclose is_nonzero dlpack format"
)
SHARING = _words("numpy array dlpack")
SHARING_FROM_NUMPY = _words("as_tensor asarray")
_SIZED_BY_VALUES = _words(
    "getitem nonzero argwhere where masked_select unique unique_consecutive bincount repeat_interleave"
)
_LAYOUT = _words(
    """unsqueeze_ squeeze_ t_ transpose_ swapaxes_ swapdims_ as_strided_ resize_ resize_as_ detach_
    requires_grad_ share_memory_ rename_ set_data set_requires_grad set_grad"""
)
_REPLACE = _words(
    """copy_ fill_ zero_ normal_ uniform_ bernoulli_ random_ exponential_ geometric_ cauchy_ log_normal_
    constant_ kaiming_uniform_ _foreach_zero_ set_real set_imag"""
)
_IN_PLACE_OPERATORS = _words("iadd isub imul idiv itruediv ifloordiv imod ipow iand ior ixor ilshift irshift")
_TEMPLATE_SECOND = _words("view_as reshape_as expand_as type_as to resize_as resize_as_")
_UNINITIALISED = _words("empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
_PAIRWISE = _words("broadcast_tensors meshgrid atleast_1d atleast_2d atleast_3d")
_RUNNING_STATISTICS = _words("batch_norm native_batch_norm instance_norm")
_SIDE_WRITERS = _RUNNING_STATISTICS | _words("embedding embedding_bag")


@dataclass(frozen=True, slots=True)
class Behaviour:
    name: str
    use: Use = Use.OP
    write: Write | None = None
    unread: tuple[int, ...] = ()  # operands that lend only their shape, dtype or device
    escapes: bool = False
    writes_aside: bool = False  # may change an operand that it does not return
    may_move: bool = False  # takes a device as a positional argument
    is_property: bool = False
    pairwise: bool = False  # each output comes from the operands at its own position
    sized_by_values: bool = False  # in some of its forms at least
    runs_functions: bool = False  # torch.cond and its kind
    has_effects: bool = False  # it may change something that existed before
    has_odd_results: bool = False  # there is more to say of them than that it computed them


def _write_of(name: str, is_operator: bool) -> Write | None:
    if name == "setitem":
        return Write.ASSIGN
    if name in _LAYOUT:
        return Write.LAYOUT
    if name in _REPLACE:
        return Write.REPLACE
    return Write.UPDATE if name.endswith("_") or (is_operator and name in _IN_PLACE_OPERATORS) else None


def _schema_of(func: Any) -> Any:
    if isinstance(func, torch._ops.OpOverloadPacket) and "default" in func.overloads():
        func = func.default
    return func._schema if isinstance(func, torch._ops.OpOverload) else None


def _classify(func: Any) -> Behaviour:
    raw = getattr(func, "__name__", type(func).__name__).partition(".")[0]
    if raw == "__get__":
        name = getattr(func.__self__, "__name__", "")
        use = Use.SIZE if name == "shape" else Use.OP if name in _TENSOR_PROPERTIES else Use.PASSIVE
        return Behaviour(name, use, is_property=True, has_odd_results=name == "grad")
    if raw == "__set__":
        raw = "set_" + func.__self__.__name__
    is_operator = raw.startswith("__")
    name = raw.strip("_") if is_operator else raw
    if name in ("size", "numel", "nelement", "len"):
        return Behaviour(name, Use.SIZE)
    if name in _PASSIVE:
        return Behaviour(name, Use.PASSIVE)
    if name == "multi_head_attention_forward":
        return Behaviour(name, Use.OPENED)

    write = _write_of(name, is_operator)
    lends_first = name.endswith("_like") or name.startswith("new_") or name in ("new", "fill", "set_data")
    writes_aside = not write and (name in _SIDE_WRITERS or getattr(_schema_of(func), "is_mutable", False))
    runs_functions = isinstance(func, torch._ops.HigherOrderOperator)
    is_special = name in _UNINITIALISED or name in SHARING_FROM_NUMPY or name == "new"
    return Behaviour(
        name,
        write=write,
        unread=(0,) if lends_first or write is Write.REPLACE else (1,) if name in _TEMPLATE_SECOND else (),
        # x.float() converts a tensor, while float(x) leaves torch.
        escapes=name in _ESCAPES
        and (is_operator or name not in ("bool", "int", "float", "complex", "index")),
        writes_aside=writes_aside,
        may_move=name in ("cuda", "to", "type"),
        pairwise=name in _PAIRWISE or name.startswith("_foreach_"),
        sized_by_values=name in _SIZED_BY_VALUES,
        runs_functions=runs_functions,
        has_effects=bool(write) or writes_aside or name == "backward",
        has_odd_results=runs_functions or is_special,
    )


class _Behaviours(dict[Callable[..., Any], Behaviour]):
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
    twin = types.FunctionType(func.__code__, namespace, func.__name__, func.__defaults__)
    twin.__kwdefaults__ = func.__kwdefaults__
    return twin


def written_aside(name: str, func: Callable[..., Any], args: tuple, kwargs: dict) -> list[torch.Tensor]:
    """The operands that this call changes although it returns something else."""
    if name not in _SIDE_WRITERS and (schema := _schema_of(func)):
        given = dict(zip((argument.name for argument in schema.arguments), args)) | kwargs
        written = [given.get(a.name) for a in schema.arguments if a.alias_info and a.alias_info.is_write]
    elif name not in _RUNNING_STATISTICS:
        written = list(args[1:2]) if kwargs.get("max_norm") is not None else []
    elif len(args) > 5:  # torch.batch_norm(input, weight, bias, mean, var, training, ...)
        written = list(args[3:5]) if args[5] else []
    elif kwargs.get("training") or kwargs.get("use_input_stats"):
        written = [*args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")]
    else:
        written = []
    return tensors_among(written) if written else []


def keeps_running_statistics(name: str) -> bool:
    return name in _RUNNING_STATISTICS


def is_asked_in_place(name: str, kwargs: dict) -> bool:
    return bool(kwargs.get("inplace")) and ("dropout" not in name or bool(kwargs.get("training", True)))


def is_uninitialised(op: Op) -> bool:
    return op.name in _UNINITIALISED or (op.name == "new" and all(type(size) is int for size in op.args[1:]))


def is_fixed_index(index: object) -> bool:
    """Whether the cells of `x[index]` depend on no tensor, and NumPy would pick the same ones."""
    parts = index if isinstance(index, tuple) else (index,)
    return all(map(_is_fixed_part, parts))


def _is_fixed_part(part: object) -> bool:
    if isinstance(part, slice):
        return not any(isinstance(bound, torch.Tensor) for bound in (part.start, part.stop, part.step))
    if isinstance(part, list):
        return bool(part) and all(isinstance(item, int) for item in part)
    return part is None or part is Ellipsis or (isinstance(part, Integral) and not isinstance(part, bool))
