"""Arguments that torch forgets to hand to a mode.

A Python function of torch's passes its own arguments on by name, and a few leave one out. Under any mode,
`F.l1_loss(x, y, weight=w)` would otherwise compute an unweighted loss.
"""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

HAND_OVER = torch.overrides.handle_torch_function.__code__
"""The code through which a Python function of torch's hands itself to a mode."""
_DROPPED: dict[Callable[..., Any], dict[str, Any]] = {}
"""By function, the parameters that it leaves out, with their defaults."""


def with_dropped_arguments(func: FunctionType, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Called by a mode's `__torch_function__`. Returns the keywords that the program gave."""
    dropped = _DROPPED.get(func)
    if dropped is not None and not dropped:
        return kwargs
    caller = sys._getframe(2)
    sender = caller.f_back if caller.f_code is HAND_OVER else None
    if sender is None or sender.f_code is not func.__code__:
        return kwargs
    if dropped is None:
        names = func.__code__.co_varnames[: func.__code__.co_argcount]
        defaults = dict(zip(reversed(names[len(args) :]), reversed(func.__defaults__ or ())))
        defaults |= func.__kwdefaults__ or {}
        dropped = _DROPPED[func] = {name: value for name, value in defaults.items() if name not in kwargs}
    given = {name: sender.f_locals[name] for name in dropped if name not in kwargs}
    return kwargs | {name: value for name, value in given.items() if value is not dropped[name]}
