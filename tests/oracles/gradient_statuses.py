"""Gradients and statuses from plain autograd on copies of a model. It shares no code with shapetrace."""

import copy
import random

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

SHIFTS = 3
ZERO_BELOW = 1e-11  # of the largest norm


def loss(result):
    output = result[0] if isinstance(result, tuple) else result
    target = torch.arange(output.numel()).view(output.shape).mul(0.7).sin()
    return (output - target).square().mean()


def seed(number):
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)


def plain_gradients(model, args):
    """By path, None where none arrives. The caller seeds."""
    model, args = copy.deepcopy((model, args))
    loss(model(*args)).backward()
    return {path: weight.grad for path, weight in model.named_parameters()}


class Doubling(TorchFunctionMode):
    """For models that spell out float32."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        args, kwargs = torch.utils._pytree.tree_map(doubled, (args, kwargs or {}))
        return (torch.Tensor.double if func is torch.Tensor.float else func)(*args, **kwargs)


def doubled(value):
    wider = {torch.float32: torch.float64, torch.complex64: torch.complex128}
    if isinstance(value, torch.Tensor):
        return value.to(wider.get(value.dtype, value.dtype))
    return wider.get(value, value) if isinstance(value, torch.dtype) else value


def shifted_norms(model, args, number):
    model, args = copy.deepcopy((model, args))
    seed(number)
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = doubled(tensor.data)
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    args = list(map(doubled, args))
    torch.set_default_dtype(torch.float64)
    try:
        with Doubling():
            value = loss(model(*args))
        value.backward()
    finally:
        torch.set_default_dtype(torch.float32)
    return {
        path: 0.0 if each.grad is None else each.grad.norm().item() for path, each in model.named_parameters()
    }


def statuses(model, args, gradients):
    """`gradients` are the plain ones. A parameter is `zero` if it is so in float64 at every shift."""
    runs = [shifted_norms(model, args, number) for number in range(SHIFTS)]

    def status(path, weight):
        if not weight.requires_grad:
            return "frozen"
        if gradients[path] is None:
            return "unreached"
        return "zero" if all(run[path] <= ZERO_BELOW * max(run.values()) for run in runs) else "trained"

    return {path: status(path, weight) for path, weight in model.named_parameters()}
