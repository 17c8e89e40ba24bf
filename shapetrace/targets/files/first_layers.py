"""Finds the shape of an input that nobody has described, from what the model's first layers ask of it.

A tensor whose axes all differ in size is passed in. If `nn.Conv2d(3, 8, 3)` refuses its 12 channels, then the
axis that has 12 must have 3. If an `nn.Embedding` refuses its floats, it holds indices.
"""

import re
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from shapetrace.errors import UsageError
from shapetrace.targets.configs import MissingSetting
from shapetrace.targets.messages import is_users_file
from shapetrace.targets.specs import Spec, parse_spec

_FEATURE_COUNT = re.compile(r"(n|num|in)_?feat\w*|in(put)?_(dim|channels)")
_IMAGE_SIZES = ("img_size", "image_size", "image_height", "input_resolution")


def inputs_by_trial(
    model: Any, names: list[str], values: Mapping[str, Any], run: Callable[[dict[str, Spec]], None]
) -> dict[str, Spec]:
    """Inputs at which `run` succeeds. If there are none, the error that came latest is raised."""
    layers = {type(layer) for layer in model.modules()} if isinstance(model, nn.Module) else set()
    sides = [size for key in _IMAGE_SIZES if type(size := values.get(key)) is int]
    images = [[7, side, side] for side in sides] or [[7, 16, 32], [7, 32, 32], [7, 28, 28], [7, 224, 224]]
    # A layer also takes an input that lacks the batch axis, so that one with more axes must come first.
    shapes = [[7, 8, 16, 32]] * (nn.Conv3d in layers) + images[:1] * bool(nn.Conv2d in layers or sides)
    shapes += [[12, 11], [11]] + images[1:] * (nn.Conv2d in layers)
    errors = []
    if len(names) == 2 and names[1].startswith("adj") and "N" not in values:  # one graph, with no batch axis
        for key in filter(_FEATURE_COUNT.fullmatch, values):
            specs = dict(zip(names, map(parse_spec, names, (f"N=11,{key}", "N=11,N:float:0..1"))))
            with suppress(RuntimeError, IndexError):
                run(specs)
                return specs
    for shape in shapes:
        try:
            return _repaired(names, shape, values, run)
        except (UsageError, MissingSetting):
            raise
        except Exception as error:
            errors.append(error)
    raise max(errors, key=progress_of)


def progress_of(error: Exception) -> list[int]:
    """Sorts the failures of one model by how far they came: the line in each of its functions."""
    frames = traceback.walk_tb(error.__traceback__)
    return [line for frame, line in frames if is_users_file(frame.f_code.co_filename)]


def _repaired(
    names: list[str], shape: list[int], values: Mapping[str, Any], run: Callable[[dict[str, Spec]], None]
) -> dict[str, Spec]:
    """`shape` is that of one sample. It is changed wherever a layer says how."""
    free, dtype = dict(enumerate(shape)), "float"
    while True:
        labels = {1: "F" if dtype == "float" else "T", 2: "TF" if 0 in free else "CT", 3: "CHW", 4: "CDHW"}[
            len(shape)
        ]
        dims = [
            f"{label}={size}" if axis in free and label not in values else str(size)
            for axis, (label, size) in enumerate(zip(labels, shape))
        ]
        text = f"B,{','.join(dims)}:{dtype}"
        specs = {name: parse_spec(name, "none" if "mask" in name else text) for name in names}
        try:
            run(specs)
            return specs
        except Exception as error:
            layer, given = _refusing_layer(error)
            if isinstance(layer, nn.Embedding) and given.is_floating_point() and dtype == "float":
                shape, free, dtype = [12], {0: 12}, "int64"
                continue
            found, wanted = _mismatch(layer, given)
            axes = [axis for axis, size in free.items() if size == found]
            # A batch norm that wants a second axis changed has been given one axis too many.
            if len(axes) != 1 or (isinstance(layer, nn.BatchNorm1d) and len(free) < len(shape)):
                raise
            shape = [wanted if axis in axes else size for axis, size in enumerate(shape)]
            del free[axes[0]]


def _refusing_layer(error: Exception) -> tuple[Any, Any]:
    """The innermost layer that the error came from, and its input."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        layer, given = frame.f_locals.get("self"), frame.f_locals.get("input")
        if isinstance(layer, nn.Module) and isinstance(given, Tensor):
            return layer, given
    return None, None


def _mismatch(layer: Any, given: Tensor) -> tuple[int, int]:
    """The size that a layer got and the one that it needs; zeros if it is not one that would tell."""
    if isinstance(layer, nn.Linear):
        axis, wanted = -1, layer.in_features
    elif isinstance(layer, nn.RNNBase):
        axis, wanted = -1, layer.input_size
    elif isinstance(layer, nn.LayerNorm):
        axis, wanted = -1, layer.normalized_shape[-1]
    elif isinstance(layer, nn.modules.conv._ConvNd) and given.dim() == len(layer.kernel_size) + 2:
        axis, wanted = 1, layer.in_channels
    elif isinstance(layer, nn.modules.batchnorm._NormBase) and given.dim() > 1:
        axis, wanted = 1, layer.num_features
    else:
        return 0, 0
    return (given.shape[axis], wanted) if given.dim() and given.shape[axis] != wanted else (0, 0)
