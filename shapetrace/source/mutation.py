"""The calls that change an object in place, such as `parts.append(x)` and `heappush(queue, x)`.

Only names are known here. `x.add(1)` changes a set and not a tensor, so a reader that knows what the object
is should check that too.
"""

import ast
from typing import NamedTuple

from shapetrace.source.expressions import callee_name, has_starred, literal_key
from shapetrace.source.syntax import dotted


def _names(*groups: str) -> frozenset[str]:
    return frozenset(" ".join(groups).split())


MUTATING_METHODS = _names(
    "append extend insert pop remove clear reverse sort resize",  # list, bytearray
    "take_bytes",  # bytearray, in later Pythons
    "appendleft extendleft popleft rotate",  # deque
    "update setdefault popitem move_to_end subtract",  # dict, OrderedDict, defaultdict, Counter
    "add discard difference_update intersection_update symmetric_difference_update",  # set
    "add_module register_module register_parameter register_buffer set_submodule",  # torch's containers
    "__setitem__ __delitem__ __setattr__ __delattr__ __missing__ __next__",
    "__iadd__ __isub__ __imul__ __iand__ __ior__ __ixor__",
)
"""Methods that change what a container holds, or its order."""

READING_METHODS = _names(
    "copy count index get keys values items fromkeys elements most_common total",
    "union intersection difference symmetric_difference isdisjoint issubset issuperset",
    "children named_children modules named_modules parameters named_parameters buffers named_buffers",
    "get_submodule get_parameter get_buffer state_dict __getitem__ __len__ __contains__ __iter__",
)
"""Methods of containers that change nothing. One in neither set is not known to be harmless."""

MUTATING_FUNCTIONS = _names(
    "heappush heappop heapify heapreplace heappushpop",
    "heappush_max heappop_max heapify_max heapreplace_max heappushpop_max",
    "insort insort_left insort_right shuffle next setattr delattr",
    "setitem delitem iadd iconcat isub imul iand ior ixor",  # operator
    "copyto put_along_axis putmask fill_diagonal",  # NumPy
)
"""Functions that change their first argument."""

REARRANGING = _names(
    "insert pop popitem remove discard rotate sort move_to_end __delitem__",
    "heappush heapreplace heappushpop insort insort_left insort_right delitem",
)
"""The mutating methods and functions whose arguments decide which item ends up where."""

_CONTAINER_TYPES = _names("list dict set bytearray deque OrderedDict defaultdict Counter object")
_STORES_UNDER_KEY = _names(
    "insert setdefault __setitem__ __setattr__ add_module register_module register_parameter register_buffer"
)
_STORES_AT_END = {"append": -1, "appendleft": 0}


def is_in_place(name: str) -> bool:
    """Whether torch's naming marks a method or function as writing to its first operand: `add_`, `zeros_`."""
    return name.endswith("_") and not name.endswith("__")


def mutated_by(call: ast.Call) -> list[ast.expr]:
    """The objects that a call is known to change, in-place tensor ops and `out=` included."""
    name = callee_name(call) or ""
    changed = [keyword.value for keyword in call.keywords if keyword.arg == "out"]
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    path = (dotted(owner) if owner else None) or ""
    if name in MUTATING_FUNCTIONS:
        changed += call.args[:1]
    elif is_in_place(name):
        is_function = owner is None or path.partition(".")[0] in ("torch", "F", "nn", "init")
        changed += [owner] if owner and not is_function else call.args[:1]
    elif owner and name in MUTATING_METHODS and path.partition(".")[0] not in ("torch", "np", "numpy"):
        changed += call.args[:1] if path.rpartition(".")[2] in _CONTAINER_TYPES else [owner]
    return changed


class Stored(NamedTuple):
    """One value that a statement puts into an object."""

    owner: ast.expr
    key: str | int | ast.expr | None  # an attribute, key or position; its expression if it is not spelled out
    value: ast.expr


def _key(index: ast.expr) -> str | int | ast.expr:
    return index if (key := literal_key(index)) is None else key


def stored_by(statement: ast.stmt) -> Stored | None:
    """For `self.cache = v`, `rows[i] = v`, `rows.append(v)` and their like. A set or heap has no key."""
    match statement:
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            if isinstance(target, ast.Attribute):
                return Stored(target.value, target.attr, value)
            if isinstance(target, ast.Subscript):
                return Stored(target.value, _key(target.slice), value)
        case ast.Expr(ast.Call() as call) if not has_starred(call.args):
            return _stored_by_call(call)
    return None


def _stored_by_call(call: ast.Call) -> Stored | None:
    name = callee_name(call)
    match call.func, call.args:
        case _, [owner, key, value] if name in ("setattr", "setitem"):
            return Stored(owner, _key(key), value)
        case _, [owner, value] if name in ("heappush", "insort", "insort_left", "insort_right"):
            return Stored(owner, None, value)
        case ast.Attribute(owner, method), [value] if method in _STORES_AT_END or method == "add":
            return Stored(owner, _STORES_AT_END.get(method), value)
        case ast.Attribute(owner, method), [key, value] if method in _STORES_UNDER_KEY:
            # `insert` clips its position, and counts a negative one from before the item was added.
            return Stored(owner, None if method == "insert" and _key(key) != 0 else _key(key), value)
    return None
