"""Turns a model's result into the loss that `trace` differentiates."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch

from shapetrace.capture.encoding import WHOLE, ValueEncoder
from shapetrace.capture.gradients.engine import nodes_behind
from shapetrace.errors import UsageError
from shapetrace.records.schema import Run, Value, tensors_in
from shapetrace.source.safe_getattr import all_attributes

LossFunction = Callable[[Any], torch.Tensor]

TARGET_SEED = 1729  # not 0, or the target could be the very numbers that were drawn as the input


class Loss(NamedTuple):
    """A loss of one run, and where it came from."""

    kind: Literal["own", "function", "squared_error"]
    value: torch.Tensor | None  # None if no output requires a gradient
    starts: list[int]  # places in `Run.outputs`


def outputs_named_loss(run: Run, result: Any) -> list[int]:
    """The places of the outputs whose variable, key or op is called a loss, as `loss_cls` is."""
    keys = {id(value): str(key) for key, value in result.items()} if isinstance(result, Mapping) else {}
    places = []
    for place, (output, tensor) in enumerate(zip(outputs_of(result)[0], run.outputs)):
        record = run.tensors[tensor]
        names = keys.get(id(output), ""), *record.names, "" if record.op is None else run.ops[record.op].name
        if re.search("(?i)loss|cross_entropy", " ".join(names)):
            places.append(place)
    return places


def loss_of(result: Any, function: LossFunction | None, named_loss: list[int]) -> Loss:
    if function is not None:
        value = function(result)
        if not (isinstance(value, torch.Tensor) and value.numel() == 1 and not value.is_complex()):
            found = f"shape {tuple(value.shape)}" if isinstance(value, torch.Tensor) else type(value).__name__
            raise UsageError(f"The backward function must return a tensor of one real number, not {found}.")
        return Loss("function", value, [])
    outputs, places = outputs_of(result)
    if (own := _own_loss(result)) is not None:
        return Loss("own", own.mean(), [place for place, each in enumerate(outputs) if each is own][:1])
    places = [place for place in places if outputs[place].requires_grad and outputs[place].numel()]
    if terms := _whole_loss(outputs, places, named_loss):
        return Loss("own", _sum([outputs[place] for place in terms]), terms)
    generator = torch.Generator().manual_seed(TARGET_SEED)
    errors = [_squared_error(outputs[place], generator) for place in places]
    return Loss("squared_error", _sum(errors) if errors else None, places)


def _sum(terms: list[torch.Tensor]) -> torch.Tensor:
    return sum((each.to(terms[0].device) for each in terms[1:]), terms[0])


def outputs_of(result: Any) -> tuple[list[torch.Tensor], list[int]]:
    """The tensors as in `Run.outputs`, and the places of those that are in no cache for the next call."""
    outputs: list[torch.Tensor] = []

    def keep(tensor: torch.Tensor) -> int:
        outputs.append(tensor)
        return len(outputs) - 1

    encoded = ValueEncoder(keep).encode(result, WHOLE)
    return outputs, _outside_caches(encoded)


def _outside_caches(value: Value) -> list[int]:
    if type(value) is dict and "fields" in value:
        value = [] if value["object"].endswith("Cache") else list(value["fields"].values())
    if type(value) is list:
        return [place for item in value for place in _outside_caches(item)]
    return list(tensors_in(value))


def _own_loss(result: Any) -> torch.Tensor | None:
    if isinstance(result, torch.Tensor):
        loss = result if result.dim() == 0 else None
    elif isinstance(result, tuple):
        loss = getattr(result, "loss", None)
    else:
        loss = (result if isinstance(result, Mapping) else all_attributes(result)).get("loss")
    return loss if isinstance(loss, torch.Tensor) and loss.is_floating_point() else None


def _whole_loss(outputs: list[torch.Tensor], places: list[int], named_loss: list[int]) -> list[int]:
    """Those named scalars that are no part of another, if every other output at `places` goes into them.

    So `return logits, loss` has its own loss, and `return y, aux_loss` has not.
    """
    scalars = [p for p in places if p in named_loss and outputs[p].dim() == 0 and not outputs[p].is_complex()]
    parts = {node for place in scalars for node in nodes_behind(outputs[place])[1:]}
    last = [place for place in places if outputs[place].grad_fn not in parts]
    return last if set(last) <= set(scalars) else []


def _squared_error(output: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    if output.is_nested:
        output = torch.cat([part.flatten() for part in output.unbind()])
    output = torch.view_as_real(output.resolve_conj()) if output.is_complex() else output.to_dense()
    target = torch.randn(output.shape, generator=generator, dtype=torch.float32, device="cpu")
    error = output - target.to(output.device)
    if not error.detach().sum().isfinite():  # a masked logit is -inf, and no target is nearer than another
        error = error.masked_fill(output.isinf(), 0.0)
    return error.square().mean()
