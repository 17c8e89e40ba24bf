"""Runs autograd on a graph so that nothing is left of it: no `.grad` changes, and no optimizer hook runs."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge, Node

from shapetrace.capture.functions import opened

# Function modes stay on in these, since hooks, custom functions and checkpoints run the user's code.
_grad, _backward = opened(torch.autograd.grad), opened(torch.autograd.backward)

next_node_number = torch._C._autograd._get_sequence_nr


class Graph:
    """The autograd graph behind one tensor. It can be differentiated any number of times."""

    def __init__(
        self, root: torch.Tensor, weights: Sequence[torch.Tensor], inputs: Sequence[GradientEdge] = ()
    ) -> None:
        """It ends at `inputs`, whose history is the caller's."""
        self._root = root
        leaves, self.has_custom_functions = _walk(root, {edge.node for edge in inputs})
        if self.has_custom_functions and inputs:
            leaves, inputs = _walk(root, set())[0], ()
        trainable = [each for each in (*weights, root) if each.requires_grad and each.is_leaf]
        self._leaves = list({id(each): each for each in (*leaves, *trainable)}.values())
        self._inputs = inputs

    def run(self) -> None:
        """A whole pass, for the sake of the hooks."""
        self.gradients([*self._leaves, *self._inputs])

    def gradients(
        self, wanted: Sequence[Any], seed: torch.Tensor | None = None
    ) -> Sequence[torch.Tensor | None]:
        """`seed` is the gradient of the root, if that is no scalar."""
        if not self.has_custom_functions:
            return _grad(self._root, wanted, seed, retain_graph=True, allow_unused=True)
        # A reentrant checkpoint or a reversible layer runs a pass of its own, which only fills `.grad`.
        with ExitStack() as stack:
            for leaf in self._leaves:
                stack.enter_context(_borrowing_grad(leaf))
            _backward(self._root, seed, retain_graph=True)
            return [leaf.grad for leaf in wanted]


def node_of(tensor: torch.Tensor) -> Node | None:
    with suppress(RuntimeError):  # a view that autograd will refuse to differentiate
        return tensor.grad_fn
    return None


def nodes_behind(root: torch.Tensor, ends: Collection[Any] = ()) -> list[Any]:
    nodes: list[Any] = [root.grad_fn] if root.grad_fn is not None and root.grad_fn not in ends else []
    seen = {None, *ends, *nodes}
    for node in nodes:
        for following, _ in node.next_functions:
            if following not in seen:
                seen.add(following)
                nodes.append(following)
    return nodes


def leaves_of(nodes: Iterable[Any]) -> list[torch.Tensor]:
    """Those that the nodes stand for."""
    return [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]


def leaves_read_before(number: int, root: torch.Tensor) -> list[torch.Tensor]:
    """Those that reach `root` through a node that is older than the one of this number."""
    older = (node for node in nodes_behind(root) if node._sequence_nr() < number)
    return leaves_of(each for node in older for each, _ in node.next_functions)


def _walk(root: torch.Tensor, ends: set[Any]) -> tuple[list[torch.Tensor], bool]:
    """The leaves, and whether any node runs Python."""
    nodes = nodes_behind(root, ends)
    return leaves_of(nodes), any(isinstance(node, BackwardCFunction) for node in nodes)


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


@contextmanager
def _borrowing_grad(leaf: torch.Tensor) -> Iterator[None]:
    """Also silences the hooks that follow accumulation, which is where an optimizer may step."""
    hooks = leaf._post_accumulate_grad_hooks or {}
    saved_hooks, saved = dict(hooks), leaf.grad
    try:
        hooks.clear()
        leaf.grad = None
        yield
    finally:
        leaf.grad = saved
        hooks.update(saved_hooks)
