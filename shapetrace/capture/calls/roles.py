"""Sorts code by whose it is, which decides how the trace function treats its frames."""

import enum
import inspect
import os
import sysconfig
from pathlib import Path
from types import CodeType

import torch

from shapetrace.capture.calls.quantized import QUANTIZED_PACKAGES


class Role(enum.Enum):
    """How the trace function treats a frame of some code."""

    IGNORED = enum.auto()  # plumbing: torch, the standard library, shapetrace
    OWN = enum.auto()  # the model's own function
    STOCK = enum.auto()  # a function of torch's containers, read like the model's own
    INLINE = enum.auto()  # a comprehension or lambda, which is part of the function around it
    MODULE_CALL = enum.auto()  # Module._call_impl, around a module's hooks and forward
    LAYER = enum.auto()  # a stock leaf layer's forward, or a helper of torch's that issues many ops
    EINOPS = enum.auto()  # recorded as one op
    LAZY_INIT = enum.auto()  # not recorded, and not undone
    IMPORT = enum.auto()  # not recorded, since it happens only in a process's first run
    LOGGING = enum.auto()  # a training framework's bookkeeping, which is not recorded
    SWAP = enum.auto()  # torch.utils.swap_tensors
    NEW_THREAD = enum.auto()  # hands work to another thread
    MARK_DIRTY = enum.auto()  # in a custom autograd function; torch then counts its write once more


def _folder(file: str) -> str:
    return os.path.dirname(file) + os.sep


TORCH_FOLDER = _folder(torch.__file__)
_SHAPETRACE = _folder(str(Path(__file__).parents[1]))
_BUILT_IN_MODELS = os.path.join(_SHAPETRACE, "models", "")
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_PLUMBING = {"numpy", "scipy", "sympy", "einops", "IPython", "ipykernel", "tqdm", "rich", "typing_extensions"}
_TYPE_CHECKERS = {
    "jaxtyping",
    "beartype",
    "typeguard",
    "torchtyping",
    "pydantic",
    "icontract",
    "deal",
    "wrapt",
}
_STARTS_THREAD = {"Thread.start", "ThreadPoolExecutor.submit", "Executor.map"}
_EINOPS = {"rearrange", "reduce", "repeat", "einsum", "Rearrange.forward", "Reduce.forward"}
_CONTAINERS = (
    *("Sequential.forward", "Transformer", "MultiheadAttention.forward"),
    *("multi_head_attention_forward", "_in_projection"),
)
_HELPERS = ("torch.nn.utils.rnn", "torch.nn.utils.clip_grad", "torch.distributions.")
# Attribute and container plumbing runs very often and says nothing; any op inside counts towards the caller.
_PROTOCOLS = {
    *("__getattribute__", "__getattr__", "__setattr__", "__setitem__", "__post_init__", "__contains__"),
    *("__len__", "__iter__", "__hash__", "__eq__", "__repr__", "__del__", "__torch_function__", "<module>"),
}


def role_of(code: CodeType, module: str) -> Role:
    file, name = code.co_filename, code.co_qualname
    package = module.partition(".")[0]
    if file.startswith(TORCH_FOLDER):
        if name == "Module._call_impl":
            return Role.MODULE_CALL
        if name == "LazyModuleMixin._infer_parameters":
            return Role.LAZY_INIT
        if name == "swap_tensors":
            return Role.SWAP
        if name == "FunctionCtx.mark_dirty":
            return Role.MARK_DIRTY
        if module.startswith(_HELPERS) and "<" not in name and (code.co_name[0] != "_" or "__init__" in name):
            return Role.IGNORED if code.co_flags & inspect.CO_GENERATOR else Role.LAYER
        if name.startswith(_CONTAINERS) and module.startswith("torch.nn.") and "<" not in name:
            return Role.STOCK
        return (
            Role.LAYER
            if code.co_name == "forward" and module.startswith(("torch.nn.modules", *QUANTIZED_PACKAGES))
            else Role.IGNORED
        )
    if name == "_find_and_load" and "importlib" in file:
        return Role.IMPORT
    if name in _STARTS_THREAD and file.startswith(_STDLIB):
        return Role.NEW_THREAD
    if name in ("LightningModule.log", "LightningModule.log_dict"):
        return Role.LOGGING
    if package == "einops" and name in _EINOPS:
        return Role.EINOPS
    if (
        package in _PLUMBING
        or package in _TYPE_CHECKERS
        or file.startswith(("<frozen", "<@beartype"))
        or (package == "shapetrace" and not file.startswith(_BUILT_IN_MODELS))
        or package.startswith("namedtuple_")
        or (file.startswith(_STDLIB) and "-packages" not in file)
        or code.co_name in _PROTOCOLS
    ):
        return Role.IGNORED
    if code.co_name.startswith("<"):
        return Role.INLINE
    # A generator is entered once per item, so its work counts towards whoever asks for the items.
    return Role.IGNORED if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE) else Role.OWN
