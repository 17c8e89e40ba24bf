"""Which variable held which tensor at each point of a call."""

import ast
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from operator import itemgetter

from shapetrace.records.schema import Call, tensor_in

_LOOKAHEAD = 24  # bindings; those of one statement come well within this


@lru_cache(maxsize=4096)
def operand_names(node: ast.AST) -> tuple[str, ...]:
    """The variables that an expression takes directly, and not by way of a computation of their own."""

    def names(part: ast.AST) -> Iterator[str]:
        if isinstance(part, ast.Name):
            yield part.id
        elif part is node or part is getattr(node, "func", None) or not isinstance(part, _COMPUTATIONS):
            for child in ast.iter_child_nodes(part):
                yield from names(child)

    return tuple(names(node))


_VISIT = itemgetter(0)
_COMPUTATIONS = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Attribute, ast.stmt)


class HeldTensors:
    """The tensors that a call's variables held, from its recorded bindings. Ask in the order run."""

    def __init__(self, call: Call) -> None:
        self._bindings = [(visit, name, tensor_in(value)) for visit, name, value in call.bindings]
        self._applied = 0
        self._held = {name: tensor_in(value) for name, value in call.arguments.items()}

    def before(self, visit: int) -> dict[str, int | None]:
        """What each variable held when a line began."""
        end = bisect_left(self._bindings, visit, self._applied, key=_VISIT)
        for _, name, tensor in self._bindings[self._applied : end]:
            self._held[name] = tensor
        self._applied = end
        return self._held

    def receiving(self, tensors: list[int]) -> dict[int, str]:
        """The variables that the running line, or one soon after, assigns these tensors to."""
        names: dict[int, str] = {}
        for _, name, tensor in self._bindings[self._applied : self._applied + _LOOKAHEAD]:
            if tensor in tensors and tensor is not None and self._held.get(name) != tensor:
                names.setdefault(tensor, name)
        return names
