"""Wrappers for a watched class's methods, which a script that inspects them cannot tell from its own."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

_FILE = "<shapetrace watch>"
_PASSED: dict[object, str] = {
    inspect.Parameter.VAR_POSITIONAL: "*{0}",
    inspect.Parameter.KEYWORD_ONLY: "{0}={0}",
    inspect.Parameter.VAR_KEYWORD: "**{0}",
}


def lookalike(method: Callable[..., Any], handler: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls `handler`, with the parameters, defaults and globals of `method`.

    `functools.wraps` alone is not enough: scripts pick a constructor's options by `getfullargspec` or
    `co_varnames`, and TorchScript looks up the names in a method's source among its `__globals__`.
    """
    like = method if type(method) is FunctionType else _takes_anything
    signature = inspect.signature(FunctionType(like.__code__, {}, closure=like.__closure__))
    passed = ", ".join(
        _PASSED.get(each.kind, "{0}").format(each.name) for each in signature.parameters.values()
    )
    source = f"lambda _shapetrace: lambda {str(signature)[1:-1]}: _shapetrace({passed})"
    made = eval(compile(source, _FILE, "eval"))(handler)
    code = made.__code__.replace(co_name=like.__code__.co_name, co_qualname=like.__code__.co_qualname)
    wrapper = FunctionType(code, like.__globals__, None, like.__defaults__, made.__closure__)
    wrapper.__kwdefaults__ = like.__kwdefaults__
    return functools.update_wrapper(wrapper, method)


def original(method: Callable[..., Any]) -> Callable[..., Any]:
    """A subclass inherits its base's wrapper."""
    return inspect.unwrap(method, stop=lambda each: not _is_lookalike(each))


def _is_lookalike(method: Any) -> bool:
    return type(method) is FunctionType and method.__code__.co_filename == _FILE


def _takes_anything(*args: Any, **kwargs: Any) -> None:
    """Lends its parameters to the wrapper of a method that is no plain function."""
