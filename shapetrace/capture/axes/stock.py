"""The axes of a stock layer's weights, where its construction was not seen."""

from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd

from shapetrace.capture.axes.built import Axes
from shapetrace.capture.axes.polynomials import Expr, constant, unknown
from shapetrace.capture.axes.sizes import Size


def stock_weight_axes(layer: nn.Module, attribute: str, shape: tuple[int, ...]) -> Axes | None:
    """A copy of a built layer still holds its named sizes. In any convolution, the kernel is a fixed fact."""
    held = vars(layer)
    sizes: tuple[object, ...]
    kernel: tuple[int, ...] = ()
    if attribute not in ("weight", "bias", "running_mean", "running_var"):
        return None
    if isinstance(layer, nn.Linear):
        sizes = held.get("out_features"), held.get("in_features")
    elif isinstance(layer, _ConvNd):
        kernel = layer.kernel_size
        sizes = layer.out_channels, layer.in_channels if layer.groups == 1 else None, *kernel
        if layer.transposed and attribute == "weight":
            sizes = layer.in_channels, layer.out_channels if layer.groups == 1 else None, *kernel
    elif isinstance(layer, nn.Embedding):
        sizes = layer.num_embeddings, layer.embedding_dim
    elif isinstance(layer, _NormBase):
        sizes = (layer.num_features,)
    elif isinstance(layer, nn.LayerNorm):
        sizes = layer.normalized_shape
    else:
        return None
    if len(sizes) < len(shape):
        return None
    return tuple(
        [
            _axis(size, actual, bool(kernel) and axis > 1)
            for axis, (size, actual) in enumerate(zip(sizes, shape))
        ]
    )


def _axis(size: object, actual: int, fixed: bool) -> Expr:
    if type(size) is Size and size == actual:
        return size.expr
    return constant(actual) if fixed else unknown(actual)
