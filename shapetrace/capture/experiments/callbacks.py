"""Hides repeated runs from what the user's hooks and loss function keep outside the model.

A hook that stores activations in a dict then leaves those of the traced run there, and not those of a trial.
"""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from torch import nn

from shapetrace.capture.undo import Undo
from shapetrace.source.matching import code_within
from shapetrace.source.safe_getattr import captured_by


@contextmanager
def undoing_callbacks(modules: list[nn.Module], loss_function: Any = None) -> Iterator[None]:
    """Puts back the variables that they name, and the containers, modules and own objects in those."""
    callbacks = [*_hooks_of(modules), *filter(callable, [loss_function])]
    with ExitStack() as restoring:
        if callbacks:
            undo = Undo()
            restoring.callback(undo.restore)
            _keep(callbacks, set(map(id, modules)), undo, restoring)
        yield


def _hooks_of(modules: list[nn.Module]) -> Iterator[Any]:
    for module in modules:
        for name in ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"):
            for hook in vars(module)[name].values():
                yield hook.hook if isinstance(hook, nn.modules.module._WrappedHook) else hook
        for weight in module._parameters.values():
            if weight is not None:
                yield from (weight._backward_hooks or {}).values()


def _keep(callbacks: list[Any], seen: set[int], undo: Undo, restoring: ExitStack) -> None:
    """Each object goes with the package of the callback that led to it. Other libraries' are left alone."""
    queue: list[tuple[Any, str]] = [(each, "") for each in callbacks]
    for value, package in queue:
        if id(value) in seen:
            continue
        seen.add(id(value))
        held: Any = ()
        if type(value) is partial:
            held = value.func, *value.args, *value.keywords.values()
        elif type(value) in (MethodType, BuiltinMethodType):
            held = getattr(value, "__func__", None), value.__self__
        elif issubclass(type(value), nn.Module):
            undo.keep_module(value, vars(value).copy())
            held = value.children()
        else:
            value = inspect.unwrap(value) if type(value) is FunctionType else value
            own = _package_of(value)
            if (package := package or own) == "shapetrace":
                continue
            if type(value) is not FunctionType:
                undo.keep_attribute(value, package)
            elif own == package:
                held = _keep_variables(value, restoring)
        queue += [(each, package) for each in held]


def _package_of(value: Any) -> str:
    """Empty for Python's own types, or every function and module would count as one of its objects."""
    name = str((value if type(value) is FunctionType else type(value)).__module__).partition(".")[0]
    return "" if name == "builtins" else name


def _keep_variables(function: FunctionType, restoring: ExitStack) -> list[Any]:
    """Those that `global` and `nonlocal` may assign. Returns all that the function brings along."""
    names = {name for code in code_within(function.__code__) for name in code.co_names}
    outside = {name: value for name, value in function.__globals__.items() if name in names}
    restoring.callback(function.__globals__.update, outside)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not assigned yet
            restoring.callback(setattr, cell, "cell_contents", cell.cell_contents)
    return [*outside.values(), *captured_by(function).values()]
