"""Reads the weights of torch's quantized layers, which are packed for their kernels and are no parameters."""

from functools import lru_cache
from typing import Any

import torch

QUANTIZED_PACKAGES = ("torch.ao.nn.quantized.", "torch.ao.nn.intrinsic.quantized.")


@lru_cache(maxsize=256)
def has_packed_weights(cls: type) -> bool:
    is_quantized = any(str(base.__module__).startswith(QUANTIZED_PACKAGES) for base in cls.__mro__)
    if not is_quantized or cls.__name__.endswith("PackedParams"):  # that is the holder inside a layer
        return False
    return hasattr(cls, "_weight_bias") or callable(getattr(cls, "weight", None))


def unpacked_weights(layer: Any) -> dict[str, torch.Tensor]:
    """Copies, under the names that they had before quantization."""
    packed = getattr(layer, "_packed_params", None)
    if hasattr(layer, "_weight_bias"):
        weights = layer._weight_bias()
    else:
        weights = (layer.weight(), None) if packed is not None else ()
    named = (
        weights["weight"] | weights["bias"]
        if isinstance(weights, dict)
        else dict(zip(("weight", "bias"), weights))
    )
    return {name: tensor for name, tensor in named.items() if tensor is not None}
