"""Hooks the autograd graph of a recorded run, so that a backward pass gives each record its gradient.

Hooks go on the graph's nodes and not on tensors, since a node stands for one version of a tensor, as a record
does. They only read. `close` removes them all.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, Node
from torch.utils.hooks import RemovableHandle

from shapetrace.capture.gradients.engine import next_node_number, node_of
from shapetrace.capture.gradients.passes import Cut, Passes
from shapetrace.capture.gradients.sums import GradientSum
from shapetrace.capture.tensors.live import LiveTensor
from shapetrace.capture.tensors.memory import is_dense, unwrapped
from shapetrace.records.gradients import Stop, StopReason
from shapetrace.records.schema import Op, Run, Tensor


def _is_in_custom_function() -> bool:
    """Torch turns forward-mode gradients off while an `autograd.Function` runs its forward."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


class GradientObserver:
    """Hooks each tensor that has a gradient, and notes the ops that pass none on.

    `OpWriter` calls it before and after each op, and `RootCalls` when the model returns.
    """

    def __init__(self, run: Run, passes: Passes) -> None:
        self.passes = passes
        self.sums: dict[int, GradientSum] = {}  # by the id of each record that requires a gradient
        self.unknown: set[int] = set()
        self.stops: list[Stop] = []
        self.parameters: list[torch.Tensor] = []  # in the order of `Run.parameters`
        self.parameter_sums: dict[int, GradientSum] = {}  # by the id of the object
        self._was_trainable: dict[int, bool] = {}  # likewise: whether it was in any call of the model
        self.input_edges: list[GradientEdge] = []  # of inputs that have a history, which is the caller's
        self._run = run
        self._node_hooks: list[RemovableHandle] = []
        self._first_hook = RemovableHandle.next_id
        self._first_node = 0  # of the op that is running

    def watch_parameters(self, parameters: list[torch.Tensor]) -> None:
        """Whether or not an op reads them, since the loss may."""
        self.parameters = parameters
        for tensor in parameters:
            if tensor.requires_grad and id(tensor) not in self.parameter_sums:
                self.parameter_sums[id(tensor)] = self._hook_tensor(tensor, None)

    def before_op(self, operands: list[torch.Tensor], entries: list[LiveTensor]) -> None:
        for tensor, entry in zip(operands, entries):
            if entry.record.id not in self.sums and tensor.requires_grad and not _is_stale(tensor, entry):
                self._watch_late(tensor, entry.record)
        self._first_node = next_node_number()

    def after_op(
        self, op: Op, operands: list[torch.Tensor], entries: list[LiveTensor], outputs: list[LiveTensor]
    ) -> None:
        if (
            not torch.is_grad_enabled()
            and self.sums.keys().isdisjoint(op.inputs)
            and not _is_in_custom_function()
        ):
            return
        results = [(tensor, each.record) for each in outputs if (tensor := each.ref()) is not None]
        if _is_in_custom_function() or torch._C._are_functorch_transforms_active():
            self.unknown.update(record.id for tensor, record in results if _is_continuous(tensor))
            return
        is_on = torch.is_grad_enabled()  # if not, only an operand that is handed back keeps its gradient
        tracked = [
            (t, each) for t, each in results if t.requires_grad and (is_on or each.same_as in self.sums)
        ]
        if len(tracked) < len(results) or op.escapes:
            self._note_stops(op, operands, results, bool(tracked))
        if not tracked:
            return
        for place, (tensor, entry) in enumerate(zip(operands, entries)):
            if tensor._is_view():
                self._follow_view(tensor, entry, is_written=op.in_place and place == 0)
        if op.in_place and tracked[0][0]._is_view() and tracked[0][0].grad_fn is not None:
            self._watch_written_view(*tracked.pop(0), op)
        self._watch(tracked, op.id, self._first_node)

    def after_model(self, entries: Iterable[LiveTensor], parameters: list[torch.Tensor]) -> None:
        """Hook what no op has read, such as a result that a custom `Function` made."""
        self.watch_parameters(parameters)
        for each in parameters:
            self._was_trainable[id(each)] = self._was_trainable.get(id(each)) or each.requires_grad
        outputs = set(self._run.outputs)
        for entry in entries:
            tensor, record = entry.ref(), entry.record
            if tensor is None or not tensor.requires_grad or tensor.is_inference():
                continue
            if record.id in outputs:
                self._follow_view(tensor, entry, is_written=False)
            is_current = record.id in outputs or (
                entry.version == tensor._version and not _is_stale(tensor, entry)
            )
            if is_current and record.id not in self.sums:
                self._watch_late(tensor, record)

    def sum_of(self, parameter: torch.Tensor) -> GradientSum | None:
        """None if it is frozen, which a program may have made it after the recording began."""
        target = self.parameter_sums.get(id(parameter))
        is_used = target is not None and (target.record or target.measured)
        return target if is_used or self._was_trainable.get(id(parameter), True) else None

    def has_seen_other_hooks(self) -> bool:
        """Whether other code has made a hook meanwhile. A node shows none, but torch counts them."""
        own = len(self._node_hooks) + len(self.passes.tensor_hooks)
        return RemovableHandle.next_id - self._first_hook > own

    def is_graph_alive(self) -> bool:
        """Whether a backward pass could still go through the recorded ops."""
        return any(handle.hooks_dict_ref() is not None for handle in self._node_hooks)

    def unhook(self) -> None:
        while self._node_hooks:
            self._node_hooks.pop().remove()
        self.passes.close()

    def close(self) -> None:
        self.unhook()
        with torch._C.DisableTorchFunction():
            for tensor in self.parameters:
                if id(tensor) in self.parameter_sums and not tensor._backward_hooks:
                    tensor._backward_hooks = None
        self.parameters, self.input_edges = [], []

    def _note_stops(
        self,
        op: Op,
        operands: list[torch.Tensor],
        results: list[tuple[torch.Tensor, Tensor]],
        passes_some: bool,
    ) -> None:
        read = (place for place in range(len(operands)) if place not in op.unread)
        if not any(op.inputs[place] in self.sums for place in read):
            return
        if passes_some:
            self.stops += [Stop(op.id, "index", each.id) for t, each in results if not _is_continuous(t)]
            return
        reason: StopReason = "detach"
        if op.escapes:
            reason = "python"
        elif not any(_is_continuous(tensor) for tensor, _ in results):
            reason = "index"
        elif not torch.is_grad_enabled() and op.name not in ("detach", "detach_", "data"):
            reason = "no_grad"
            if op.in_place and op.inputs[0] in self.sums:  # its target keeps the history that it had
                return
        self.stops.append(Stop(op.id, reason))

    def _watch_late(self, tensor: torch.Tensor, record: Tensor) -> None:
        """A tensor that no op has just made: a weight, an input, or one that has since gained a gradient."""
        if record.id in self.unknown and _is_in_custom_function():
            return  # it gets its node when that function returns
        if record.kind == "input" and tensor.grad_fn is not None and unwrapped(tensor) is None:
            self.input_edges.append(GradientEdge(tensor.grad_fn, tensor.output_nr))
            self.sums[record.id] = self._hook_tensor(tensor, record)
        else:
            self._watch([(tensor, record)], record.op, None)

    def _watch(self, tensors: list[tuple[torch.Tensor, Tensor]], op: int | None, first: int | None) -> None:
        """`first` is the number of the first node that `op` made, if it may have made several."""
        by_node: dict[Node, dict[int, GradientSum]] = {}
        for tensor, record in tensors:
            if record.same_as in self.sums:
                self.sums[record.id] = self.sums[record.same_as]
            elif (known := self.parameter_sums.get(id(tensor))) is not None:
                self.sums[record.id], known.record = known, known.record or record
            elif unwrapped(tensor) is not None:
                self.unknown.add(record.id)
                continue
            elif (node := node_of(tensor)) is not None:
                target = self.sums[record.id] = GradientSum(
                    record, tensor._version if tensor._is_view() else None
                )
                by_node.setdefault(node, {})[tensor.output_nr] = target
            elif tensor._base is None or not tensor._base.requires_grad:  # or it was cut off by no_grad
                self.sums[record.id] = self._hook_tensor(tensor, record)
            self.unknown.discard(record.id)
        for node, sums in by_node.items():
            self._hook_node(node, sums, op, first)

    def _hook_node(
        self,
        node: Node,
        sums: dict[int, GradientSum],
        op: int | None,
        first: int | None,
        cut: Cut | None = None,
    ) -> None:
        self._node_hooks.append(node.register_prehook(partial(self.passes.at_node, sums, op, first, cut)))

    def _hook_tensor(self, tensor: torch.Tensor, record: Tensor | None) -> GradientSum:
        target = GradientSum(record)
        self.passes.hook_tensor(tensor, target)
        return target

    def _watch_written_view(self, view: torch.Tensor, record: Tensor, op: Op) -> None:
        """Autograd takes a write to a view as one to its base, and goes around the view's own node.

        So the view's gradients, after and before the write, are cut out of the base's.
        """
        base: Any = view._base
        before = self._run.tensors[op.inputs[0]]
        node, cut = base.grad_fn, _cutter(view, base)
        after = self.sums[record.id] = GradientSum(record)
        self._give_up_views_under(before)
        if cut is None or type(node).__name__ != "CopySlices" or node._sequence_nr() < self._first_node:
            self.unknown.update((before.id, record.id))
            return
        self._hook_node(node, {0: after}, op.id, self._first_node, cut)
        was_written = before.op is not None and self._run.ops[before.op].in_place
        if before.id in self.sums and not was_written:
            self.sums[before.id].comes_in_parts = True
            self._node_hooks.append(
                node.register_hook(partial(self.passes.after_write, self.sums[before.id], cut))
            )

    def _follow_view(self, tensor: torch.Tensor, entry: LiveTensor, is_written: bool) -> None:
        """After any write to its base, a view has a new node, which leads straight to the base."""
        record = entry.record
        if (known := self.sums.get(record.id)) is not None:
            if known.view_version is None or is_written or known.view_version == tensor._version:
                return
            known.view_version, known.comes_in_parts = tensor._version, True  # its own cells are as they were
            if (node := node_of(tensor)) is not None:
                self._hook_node(node, {tensor.output_nr: known}, None, None)
            self._give_up_views_under(record)
        elif tensor.requires_grad and _is_stale(tensor, entry):
            if record.previous is not None:
                self.unknown.add(record.previous)
                self._give_up_views_under(self._run.tensors[record.previous])
            if is_written:
                self.sums[record.id] = GradientSum(record)  # all of it comes through the write
            else:
                self._watch([(tensor, record)], None, None)

    def _give_up_views_under(self, record: Tensor) -> None:
        """Of a view of a view, the gradient goes straight to the base."""
        tensors, ops = self._run.tensors, self._run.ops
        while record.op is not None and record.is_view and not ops[record.op].in_place:
            record = tensors[ops[record.op].inputs[0]]
            if (known := self.sums.get(record.id)) is not None and known.view_version is not None:
                self.unknown.add(record.id)


def _is_continuous(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _is_stale(tensor: torch.Tensor, entry: LiveTensor) -> bool:
    """Asking such a view for its node would make one, and so change the order in which gradients add up."""
    return entry.record.kind == "updated" and tensor._is_view()


def _cutter(view: torch.Tensor, base: torch.Tensor) -> Cut | None:
    """A function from a gradient of the base to its cells under the view."""
    if not is_dense(view) or view.dtype != base.dtype:
        return None
    layout: Sequence[Any] = base.shape, base.stride()
    part: Sequence[Any] = view.shape, view.stride(), view.storage_offset() - base.storage_offset()

    def cut(gradient: torch.Tensor) -> torch.Tensor:
        if gradient.stride() != layout[1] or gradient.storage_offset():
            gradient = gradient.new_empty_strided(*layout).copy_(gradient)
        return gradient.as_strided(*part)

    return cut
