"""The axes of a stock layer's weights, where its construction was not seen."""

from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd

from shapetrace.capture.axes.algebra.polynomials import Axes, Expr, constant, model_size, unknown


def stock_weights(layer: nn.Module) -> dict[str, Axes]:
    """Which of its axes are one size. A convolution's kernel is a fixed fact of the model."""
    if isinstance(layer, nn.Linear):
        outward = _axis(layer.out_features)
        return {"weight": (outward, _axis(layer.in_features)), "bias": (outward,)}
    if isinstance(layer, _NormBase):
        return dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (_axis(layer.num_features),))
    if isinstance(layer, nn.LayerNorm):
        return dict.fromkeys(("weight", "bias"), tuple(map(_axis, layer.normalized_shape)))
    if isinstance(layer, nn.Embedding):
        return {"weight": (_axis(layer.num_embeddings), _axis(layer.embedding_dim))}
    if not isinstance(layer, _ConvNd):
        return {}
    outward, inward = _axis(layer.out_channels), _axis(layer.in_channels)
    whole, grouped = (inward, outward) if layer.transposed else (outward, inward)
    if layer.groups != 1:
        grouped = unknown(grouped.value // int(layer.groups))
    kernel = map(constant, layer.kernel_size)
    return {"weight": (whole, grouped, *kernel), "bias": (outward,)}


def _axis(size: int) -> Expr:
    return model_size(int(size))
