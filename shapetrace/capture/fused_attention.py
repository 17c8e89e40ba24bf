"""Keeps the results of torch's transformer modules what they are without a recording.

In inference, `nn.TransformerEncoder`, its layer and `nn.MultiheadAttention` each run one fused kernel, unless
they find a torch function mode. The fused and the step-by-step code do not always agree. Where they surely
do, the steps run, since they are what a reader wants. Everywhere else the mode is lifted for the one line
that looks for it, so that torch chooses as it would have, and a fused kernel is recorded as one op.
"""

import dis
from collections.abc import Callable, Mapping
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from shapetrace.capture.calls.code import Tracer
from shapetrace.capture.calls.stack import CallStack
from shapetrace.capture.function_mode import OpMode
from shapetrace.capture.tensors.memory import PLAIN_TENSORS
from shapetrace.capture.tensors.table import TensorTable

_PARTS = {
    "self_attn": nn.MultiheadAttention, "linear1": nn.Linear, "linear2": nn.Linear,
    "norm1": nn.LayerNorm, "norm2": nn.LayerNorm,
    "dropout": nn.Dropout, "dropout1": nn.Dropout, "dropout2": nn.Dropout,
}  # fmt: skip


class FusedAttention:
    """`FrameTracer` passes it each frame that may choose a fused kernel, for a local trace function."""

    def __init__(self, stack: CallStack, table: TensorTable, mode: OpMode) -> None:
        self.has_run_steps = False  # in place of a fused kernel
        self._stack, self._table, self._mode = stack, table, mode
        self._unobserved = torch._C.DisableTorchFunction()

    def follow(self, code: CodeType, on_line: Tracer | None) -> Tracer:
        """`on_line` records the frame's lines. It is None outside the traced model."""
        checks = _lines_that_look_for_modes(code)
        is_lifted = runs_steps = False

        def on_event(frame: FrameType, event: str, argument: Any) -> None:
            nonlocal is_lifted, runs_steps
            if is_lifted and event != "opcode":
                is_lifted = False
                torch._C._push_on_torch_function_stack(self._mode)
            try:
                if runs_steps and event == "return" and argument is not None:
                    self._make_contiguous(argument[0] if isinstance(argument, tuple) else argument)
                if on_line:
                    on_line(frame, event, argument)
                # Under another mode, torch would run the steps without a recording too.
                if event == "line" and frame.f_lineno in checks and self._is_only_mode():
                    runs_steps = on_line is not None and self._begin_steps(frame)
                    if not runs_steps:
                        is_lifted = True
                        torch._C._pop_torch_function_stack()
            except Exception as fault:
                self._stack.abandon(fault)

        return on_event

    def _is_only_mode(self) -> bool:
        return torch._C._len_torch_function_stack() == 1 and torch._C._get_function_stack_at(0) is self._mode

    def _begin_steps(self, frame: FrameType) -> bool:
        """Whether torch would now choose the fused kernel, and the steps will give the same result."""
        variables, agree = frame.f_locals, _AGREE.get(frame.f_code)
        try:
            with self._unobserved:
                if not (agree and _can_fuse(variables["tensor_args"]) and agree(variables)):
                    return False
        except (RuntimeError, LookupError, AttributeError):  # bad input, which torch is about to report
            return False
        if agree is _encoder_agrees:
            # The fused encoder drops padded rows, and in the end fills them with zeros. So will this one.
            self._mode.padding_mask = variables["src_key_padding_mask"]
            variables["convert_to_nested"] = True
        self.has_run_steps = True
        return True

    def _make_contiguous(self, result: torch.Tensor) -> None:
        """As a fused kernel's result is. The model may rely on that, with `view`."""
        with self._unobserved:
            if not result.is_contiguous():
                self._table.move(result, result.contiguous())


@cache
def _lines_that_look_for_modes(code: CodeType) -> frozenset[int | None]:
    found = (each.positions for each in dis.get_instructions(code) if each.argval == "has_torch_function")
    return frozenset(place.lineno for place in found if place)


def _can_fuse(tensors: tuple[torch.Tensor, ...]) -> bool:
    """The conditions that torch checks after it has looked for a mode."""
    return all(
        type(tensor) in PLAIN_TENSORS and (tensor.is_cpu or tensor.is_cuda) for tensor in tensors
    ) and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))


def _is_stock(module: Any, cls: type, methods: tuple[str, ...] = ("forward",)) -> bool:
    """A fused kernel never calls a layer's parts, so whatever was changed about them has no effect on it."""
    is_hooked = module._forward_hooks or module._forward_pre_hooks
    is_replaced = any(
        getattr(getattr(module, name), "__func__", None) is not getattr(cls, name) for name in methods
    )
    return not (module.training or is_hooked or is_replaced)


def _is_stock_layer(layer: Any) -> bool:
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        return False
    activation, attention = layer.activation, layer.self_attn
    if layer.activation_relu_or_gelu == 1:
        is_same_activation = activation is F.relu or type(activation) is nn.ReLU
    else:  # on CUDA, the fused kernel approximates GELU
        is_exact = activation is F.gelu or (type(activation) is nn.GELU and activation.approximate == "none")
        is_same_activation = is_exact and layer.linear1.weight.is_cpu
    return (
        is_same_activation
        and _is_stock(layer, nn.TransformerEncoderLayer, ("_sa_block", "_ff_block"))
        and all(_is_stock(getattr(layer, name), cls) for name, cls in _PARTS.items())
        and attention.bias_k is None
        and not attention.add_zero_attn
    )


def _inputs_agree(
    x: torch.Tensor, heads: int, padding: torch.Tensor | None, mask: torch.Tensor | None, is_causal: Any
) -> bool:
    """The masks are as torch has prepared them: 0 to attend, and -inf not to, unless they were floats.

    A fused kernel reads any other number as -inf, ignores `is_causal`, gives NaN for a row with nothing to
    attend to, and may never touch a masked position, where the steps would multiply a NaN by zero.
    """
    if x.is_nested or not x.numel() or (is_causal and mask is None):
        return False
    batch, length = x.shape[:2]
    blocked = []
    if padding is not None:
        if padding.shape != (batch, length):
            return False
        blocked.append(padding[:, None, None, :] != 0)
    if mask is not None:
        if mask.shape not in ((length, length), (batch * heads, length, length)):
            return False
        blocked.append(mask.unflatten(0, (batch, heads)) != 0 if mask.dim() == 3 else mask != 0)
        if is_causal and not torch.equal(blocked[-1], torch.ones_like(blocked[-1]).triu(1)):
            return False
    if not blocked:
        return True
    given = [each for each in (padding, mask) if each is not None]
    is_binary = all(((each == 0) | each.isneginf()).all() for each in given)
    cannot_overflow = x.abs().max() < torch.finfo(x.dtype).max ** 0.4
    return is_binary and bool(cannot_overflow) and not (blocked[0] | blocked[-1]).all(-1).any()


def _attention_agrees(v: Mapping[str, Any]) -> bool:
    return _inputs_agree(
        v["query"], v["self"].num_heads, v["key_padding_mask"], v["attn_mask"], v["is_causal"]
    )


def _layer_agrees(v: Mapping[str, Any]) -> bool:
    masks = v["src_key_padding_mask"], v["src_mask"], v["is_causal"]
    return _is_stock_layer(v["self"]) and _inputs_agree(v["src"], v["self"].self_attn.num_heads, *masks)


def _encoder_agrees(v: Mapping[str, Any]) -> bool:
    """Its layers are given nested tensors, which keep as many leading rows as the mask leaves."""
    layers, padding = v["self"].layers, v["src_key_padding_mask"]
    return (
        v["convert_to_nested"] is False
        and all(_is_stock(layer, nn.TransformerEncoderLayer) and _is_stock_layer(layer) for layer in layers)
        and _can_fuse(tuple(layers.parameters()))
        and _inputs_agree(v["src"], 1, padding, None, v["is_causal"])
        and not (padding[:, :-1] < padding[:, 1:]).any()
    )


_AGREE: dict[CodeType, Callable[[Mapping[str, Any]], bool]] = {
    nn.MultiheadAttention.forward.__code__: _attention_agrees,
    nn.TransformerEncoderLayer.forward.__code__: _layer_agrees,
    nn.TransformerEncoder.forward.__code__: _encoder_agrees,
}
