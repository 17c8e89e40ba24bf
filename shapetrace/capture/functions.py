"""What each torch function does besides computing: writes, reads of shape only, and values handed to Python."""

import enum
import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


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
    """dim ndimension stride len hash repr str format dir data_ptr element_size storage_offset untyped_storage
    storage get_device register_hook retain_grad dlpack_device result_type is_contiguous is_floating_point
    is_complex is_conj is_neg is_inference is_signed is_pinned is_shared is_coalesced is_same_size is_set_to
    _set_grad_enabled _is_view has_names device reduce_ex"""
)
_ESCAPES = _words(
    "item tolist numpy array bool int float complex index contains equal allclose is_nonzero dlpack"
)
_LAYOUT = _words(
    """unsqueeze_ squeeze_ t_ transpose_ swapaxes_ swapdims_ as_strided_ resize_ resize_as_ detach_
    requires_grad_ share_memory_ rename_ set_data set_requires_grad set_grad"""
)
_REPLACE = _words(
    """copy_ fill_ zero_ normal_ uniform_ bernoulli_ random_ exponential_ geometric_ cauchy_ log_normal_
    constant_ kaiming_uniform_ set_real set_imag"""
)
_IN_PLACE_OPERATORS = _words("iadd isub imul idiv itruediv ifloordiv imod ipow iand ior ixor ilshift irshift")
_TEMPLATE_SECOND = _words("view_as reshape_as expand_as type_as to resize_as_")
UNINITIALISED = _words("empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
PAIRWISE = _words("broadcast_tensors meshgrid atleast_1d atleast_2d atleast_3d")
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


def _classify(func: Callable[..., Any]) -> Behaviour:
    raw = getattr(func, "__name__", type(func).__name__).partition(".")[0]
    if raw == "__get__":
        name = getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
        return Behaviour(
            name, Use.SIZE if name == "shape" else Use.OP if name in _TENSOR_PROPERTIES else Use.PASSIVE
        )
    if raw == "__set__":
        raw = "set_" + func.__self__.__name__  # type: ignore[attr-defined]
    is_operator = raw.startswith("__")
    name = raw.strip("_") if is_operator else raw
    if name in ("size", "numel", "nelement"):
        return Behaviour(name, Use.SIZE)
    if name in _PASSIVE:
        return Behaviour(name, Use.PASSIVE)
    if name == "multi_head_attention_forward":
        return Behaviour(name, Use.OPENED)

    write = None
    if name == "setitem":
        write = Write.ASSIGN
    elif name in _LAYOUT:
        write = Write.LAYOUT
    elif name in _REPLACE:
        write = Write.REPLACE
    elif name.endswith("_") or (is_operator and name in _IN_PLACE_OPERATORS):
        write = Write.UPDATE
    unread: tuple[int, ...] = ()
    if (
        name.endswith("_like")
        or name.startswith("new_")
        or name in ("new", "set_data")
        or write is Write.REPLACE
    ):
        unread = (0,)
    elif name in _TEMPLATE_SECOND:
        unread = (1,)
    # x.float() converts a tensor, while float(x) leaves torch.
    escapes = name in _ESCAPES and (is_operator or name not in ("bool", "int", "float", "complex", "index"))
    writes_aside = name in _SIDE_WRITERS or getattr(getattr(func, "_schema", None), "is_mutable", False)
    return Behaviour(
        name, Use.OP, write, unread, escapes, writes_aside and not write, name in ("cuda", "to", "type")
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
    if schema := getattr(func, "_schema", None):
        given = dict(zip((argument.name for argument in schema.arguments), args)) | kwargs
        written = [given.get(a.name) for a in schema.arguments if a.alias_info and a.alias_info.is_write]
    elif name not in _RUNNING_STATISTICS:
        written = [args[1]] if kwargs.get("max_norm") is not None else []
    elif len(args) > 5:  # torch.batch_norm(input, weight, bias, mean, var, training, ...)
        written = list(args[3:5]) if args[5] else []
    elif kwargs.get("training") or kwargs.get("use_input_stats"):
        written = [*args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")]
    else:
        written = []
    return [tensor for tensor in written if isinstance(tensor, torch.Tensor)]


def keeps_running_statistics(name: str) -> bool:
    return name in _RUNNING_STATISTICS


def is_basic_index(index: object) -> bool:
    """Whether `x[index]` is a view whose cells are fixed by the index alone."""
    if isinstance(index, tuple):
        return all(map(is_basic_index, index))
    if isinstance(index, slice):
        return not any(isinstance(bound, torch.Tensor) for bound in (index.start, index.stop, index.step))
    return index is None or index is Ellipsis or (isinstance(index, int) and not isinstance(index, bool))
