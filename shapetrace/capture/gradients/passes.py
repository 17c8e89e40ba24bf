"""Takes the gradients that the hooks are handed, and decides which backward passes count."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle, unserializable_hook

from shapetrace.capture.compiler import uncompiled
from shapetrace.capture.gradients.pass_starts import wrapping_torch
from shapetrace.capture.gradients.sums import GradientSum, Meter, norm_of
from shapetrace.capture.tensors.memory import is_dense
from shapetrace.capture.tensors.samples import Sampler
from shapetrace.records.gradients import NonFinite

Gradients = Sequence[torch.Tensor | None]
Cut = Callable[[torch.Tensor], torch.Tensor]

# Older torch does not tell.
_is_graph_retained = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


class Passes:
    """The bodies of the hooks. This class counts nothing until `trace` sets one of its switches."""

    def __init__(self, sampler: Sampler | None) -> None:
        self.keeps_values = sampler is not None
        self.measures = False
        self.locates = False  # checks every node's result, to find the op that makes a NaN
        self.repeats = False  # a weight may get several gradients
        self.discards = False  # nobody reads a leaf's gradient after us, so its memory can go at once
        self.non_finite: NonFinite | None = None
        self.through_model: set[int] = set()  # the ids of the passes that reached a recorded op
        self.is_partial = False
        self.is_part_of_loss = False  # the last pass made a graph for another to go through, as for a penalty
        self.scale: float | None = None  # the last that was divided out
        self._pass_scale: float | None = None  # as `wrapping_torch` gives it
        self.tensor_hooks: list[RemovableHandle] = []
        self._meter = Meter(sampler)
        self._filled: list[GradientSum] = []
        self._checks: dict[int, RemovableHandle] = {}  # by the number of each node that is checked

    def hook_tensor(self, tensor: torch.Tensor, target: GradientSum) -> None:
        with torch._C.DisableTorchFunction():
            hook = unserializable_hook(partial(self._at_tensor, target, tensor.is_leaf))
            self.tensor_hooks.append(tensor.register_hook(hook))

    def before_pass(self, scale: float | None = None) -> None:
        """Our hooks go last, so that they see what the user's have made of a gradient."""
        self._pass_scale = scale
        for handle in self.tensor_hooks:
            if len(hooks := handle.hooks_dict_ref() or {}) > 1 and handle.id in hooks:
                hooks[handle.id] = hooks.pop(handle.id)  # torch does not heed `move_to_end`

    def at_node(
        self,
        sums: dict[int, GradientSum],
        op: int | None,
        first: int | None,
        cut: Cut | None,
        given: Gradients,
    ) -> None:
        """`sums` are by the node's output. `op` made the node, and those from the number `first` on."""
        if not self._counts():
            return
        self.through_model.add(torch._C._current_graph_task_id())
        for place, target in sums.items():
            self._add(target, given[place], cut, self._may_come_again())
        if self.locates and op is not None and not self.non_finite:
            self._check_nodes_of(op, first)

    def after_write(self, target: GradientSum, cut: Cut, made: Gradients, given: Gradients) -> None:
        if self._counts():
            self._add(target, made[0], cut, True)

    def _at_tensor(self, target: GradientSum, is_leaf: bool, gradient: Any) -> torch.Tensor | None:
        if self._counts():
            self._add(target, gradient, None, self.repeats)
        with torch._C.DisableTorchFunction():
            if self.discards and is_leaf and type(gradient) is torch.Tensor and is_dense(gradient):
                return gradient.new_zeros(()).expand_as(gradient)
        return None

    def forget(self) -> None:
        for target in self._filled:
            target.measured = target.total = None
        self._filled, self.non_finite, self.through_model, self.scale = [], None, set(), None

    def close(self) -> None:
        self.measures = self.locates = False
        for target in self._filled:
            target.total = None
        for handle in (*self._checks.values(), *self.tensor_hooks):
            handle.remove()
        self._checks, self.tensor_hooks = {}, []

    def has_gradients(self) -> bool:
        return bool(self._filled)

    def _counts(self) -> bool:
        return self.measures or self.locates

    def _may_come_again(self) -> bool:
        return False

    def _add(self, target: GradientSum, gradient: torch.Tensor | None, cut: Cut | None, more: bool) -> None:
        if gradient is None:
            return
        measured = target.measured
        if self.measures:
            self._filled.append(target)
            if (scale := self._pass_scale) and math.isnan(scale):
                target.give_up()
                return
            with torch._C.DisableTorchFunction():
                gradient = gradient.detach() if gradient.requires_grad else gradient
                gradient = cut(gradient) if cut else gradient
                if scale:
                    gradient = gradient.to(torch.promote_types(gradient.dtype, torch.float32)) / scale
                    self.scale = scale
                measured = self._meter.add(target, gradient, more)
        if measured and (measured.has_nan or measured.has_inf) and not self.non_finite:
            self.non_finite = NonFinite("nan" if measured.has_nan else "inf", None)

    def _check_nodes_of(self, op: int, first: int | None) -> None:
        """Several ops may add to one tensor's gradient, so the sum does not tell which made the NaN."""
        nodes: list[Any] = [torch._C._current_autograd_node()]
        last = nodes[0]._sequence_nr()
        for node in nodes:
            if (number := node._sequence_nr()) not in self._checks:
                self._checks[number] = node.register_hook(partial(self._check, op))
                earlier = (each for each, _ in node.next_functions if each is not None and first is not None)
                nodes += [each for each in earlier if first <= each._sequence_nr() < last]

    def _check(self, op: int, made: Gradients, given: Gradients) -> None:
        if self.locates and not self.non_finite and self._counts():
            with torch._C.DisableTorchFunction(), torch.no_grad():
                kind = _first_non_finite(made)
                if kind is not None and _first_non_finite(given) is None:
                    self.non_finite = NonFinite("nan" if math.isnan(kind) else "inf", op)


def _first_non_finite(gradients: Gradients) -> float | None:
    try:
        norms = (norm_of(each) for each in gradients if each is not None)
        return next((norm for norm in norms if not math.isfinite(norm)), None)
    except (RuntimeError, TypeError):  # as in `Meter.add`
        return None


class ProgramPasses(Passes):
    """Sums the passes that a program runs, as `.grad` does.

    A *partial* pass asks for some gradients only, as `torch.autograd.grad` does. Such passes count only where
    there is no other, and never while the model runs, when they are a part of its forward.
    """

    def __init__(self, sampler: Sampler | None, is_model_running: Callable[[], bool]) -> None:
        super().__init__(sampler)
        self.measures = self.locates = self.repeats = True
        self._is_model_running = is_model_running
        self._patches = ExitStack()
        self._patches.enter_context(wrapping_torch(self.before_pass))
        for hook in ("at_node", "after_write", "_at_tensor", "_check"):  # a compiled step may run the pass
            setattr(self, hook, uncompiled(getattr(self, hook)))
        self._verdicts: dict[int, bool] = {}  # whether each pass counts, by its id

    def close(self) -> None:
        super().close()
        self._patches.close()

    def _counts(self) -> bool:
        task = torch._C._current_graph_task_id()
        if task not in self._verdicts:
            self._verdicts[task] = self._begin_pass()
        return self.measures and self._verdicts[task]

    def _begin_pass(self) -> bool:
        is_partial = not torch.autograd._is_checkpoint_valid()
        if is_partial and (self._is_model_running() or (self._filled and not self.is_partial)):
            return False
        if self.is_partial and not is_partial:
            self.forget()
        self.is_partial, self.is_part_of_loss = is_partial, is_partial and torch.is_grad_enabled()
        return True

    def _may_come_again(self) -> bool:
        return _is_graph_retained()
