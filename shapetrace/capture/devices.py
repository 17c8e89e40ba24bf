"""Keeps tensors where they are when the model asks for CUDA and there is none."""

from collections.abc import Callable
from typing import Any

import torch

Invocation = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def _is_cuda(value: object) -> bool:
    if isinstance(value, torch.device):
        return value.type == "cuda"
    if isinstance(value, type):  # torch.cuda.FloatTensor
        return value.__module__ == "torch.cuda"
    return isinstance(value, str) and value.startswith(("cuda", "torch.cuda."))


def _dtype_of(tensor_type: Any) -> torch.dtype:
    name = tensor_type if isinstance(tensor_type, str) else tensor_type.__name__
    return getattr(torch, name.rpartition(".")[2]).dtype


def without_cuda(
    name: str, func: Callable[..., Any], args: tuple, kwargs: dict, home: str
) -> Invocation | None:
    """The call to make instead of one that asks for a missing CUDA; None if the call can stand.

    `home` is the device for tensors that the call creates. On `meta` nothing moves to CUDA, present or not.
    """
    device = kwargs.get("device")
    moves = name in ("to", "type") and len(args) > 1
    if name == "cuda":
        replacement: Invocation = (torch.Tensor.to, (args[0], args[0].device), {})
    elif moves and (_is_cuda(args[1]) or type(args[1]) is int):
        place = _dtype_of(args[1]) if name == "type" else args[0].device
        replacement = (func, (args[0], place, *args[2:]), kwargs)
    elif _is_cuda(device) or type(device) is int:
        replacement = (func, args, {**kwargs, "device": args[0].device if name == "to" else home})
    else:
        return None
    return None if home != "meta" and torch.cuda.is_available() else replacement
