"""Tells `Undo` of each call of TorchScript code, which neither a function mode nor a trace function sees."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

Listener = Callable[[Any, tuple, dict], None]

# These write although their schemas do not say so, or run code that the graph does not show.
_MAY_WRITE = ("batch_norm", "instance_norm", "embedding_bag", "prim::PythonOp", "prim::Call", "prim::fork")
_CALLS = {cls: vars(cls)["__call__"] for cls in (torch._C.ScriptFunction, torch._C.ScriptMethod)}
_listeners: dict[int, Listener] = {}  # by thread
_lock = threading.Lock()


def _announcing(original: Any) -> Callable[..., Any]:
    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if listener := _listeners.get(threading.get_ident()):
            listener(function, args, kwargs)
        return original.__get__(function)(*args, **kwargs)

    return call


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Call `listener` before each scripted function or method that this thread calls."""
    thread = threading.get_ident()
    try:
        with _lock:
            if not _listeners:
                for cls in _CALLS:
                    _CALLS[cls] = vars(cls)["__call__"]
                    cls.__call__ = _announcing(_CALLS[cls])  # type: ignore[method-assign]
            _listeners[thread] = listener
        yield
    finally:
        with _lock:
            _listeners.pop(thread, None)
            if not _listeners:
                for cls, original in _CALLS.items():
                    cls.__call__ = original  # type: ignore[method-assign]


class ScriptWrites(NamedTuple):
    """What a scripted function or method may change, going by its graph."""

    writes: bool  # to some tensor, list or dict
    attributes_read: set[str]
    attributes_set: set[str]


def effects_of(function: Any) -> ScriptWrites:
    try:
        graph = function.inlined_graph
    except RuntimeError:  # a method of a class that is written in C++ has no graph
        return ScriptWrites(True, set(), set())
    writes, names = False, {"prim::GetAttr": set[str](), "prim::SetAttr": set[str]()}
    nodes = list(graph.nodes())
    for node in nodes:
        nodes += [inner for block in node.blocks() for inner in block.nodes()]
        kind = node.kind()
        if kind in names:
            names[kind].add(node.s("name"))
        writes = writes or "!" in node.schema() or any(part in kind for part in _MAY_WRITE)
    return ScriptWrites(writes, *names.values())


def attributes_of(owner: Any, names: set[str]) -> Iterator[tuple[Any, str, Any]]:
    """Each attribute of a scripted module or its children that has one of the names, with its owner."""
    for name in filter(owner.hasattr, names):
        value = owner.getattr(name)
        yield owner, name, value
        if isinstance(value, torch._C.ScriptModule):
            yield from attributes_of(value, names)
