"""Research code hard-codes CUDA. Where there is none, its tensors stay where they are."""

from collections.abc import Callable
from typing import Any

import torch

Invocation = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def _is_cuda(value: object) -> bool:
    if isinstance(value, torch.device):
        return value.type == "cuda"
    return isinstance(value, str) and value.startswith(("cuda", "torch.cuda."))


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
        place = args[1].replace(".cuda", "") if name == "type" else args[0].device
        replacement = (func, (args[0], place, *args[2:]), kwargs)
    elif _is_cuda(device) or type(device) is int:
        replacement = (func, args, {**kwargs, "device": args[0].device if name == "to" else home})
    else:
        return None
    return None if home != "meta" and torch.cuda.is_available() else replacement
