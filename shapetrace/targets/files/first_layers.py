"""Finds the shape of an input that nobody has described, from what the model's first layers ask of it.

A tensor whose axes all differ in size is passed in. If `nn.Conv2d(3, 8, 3)` refuses its 12 channels, then the
axis that has 12 must have 3. If a layer past a `Flatten` gets too few features, the input must be longer.
If an `nn.Embedding` refuses its floats, it holds indices.
"""

import re
import traceback
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

from torch import Tensor, nn

from shapetrace.errors import UsageError
from shapetrace.targets.configs import MissingSetting
from shapetrace.targets.files.forecasting import GRAPH_NAME
from shapetrace.targets.messages import is_users_file
from shapetrace.targets.specs import Spec, parse_spec

_FEATURE_COUNT = re.compile(r"(n|num|in)_?feat\w*|in(put)?_(dim|channels)")
_TWO_SIZES = re.compile(r"tensor a \((\d+)\) must match the size of tensor b \((\d+)\)|x(\d+) and (\d+)x")
_TOO_SMALL = re.compile(r"too small|Kernel size can't be greater")
_MOST_ELEMENTS = 1 << 16  # along the axes that may grow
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
    errors: list[Exception] = []

    def error_at(texts: Mapping[str, str]) -> Exception | None:
        try:
            run(specs := {name: parse_spec(name, text) for name, text in texts.items()})
        except (UsageError, MissingSetting):
            raise
        except Exception as error:
            return error
        found.update(specs)
        return None

    found: dict[str, Spec] = {}
    graphs = [name for name in names if GRAPH_NAME.fullmatch(name) or name.startswith("adj")]
    if len(names) == 2 and len(graphs) == 1 and "N" not in values:  # one graph, with no batch axis
        edges = "2,E=26:int64:0..N" if "edge" in graphs[0] else "N=11,N:float:0..1"
        for key in filter(_FEATURE_COUNT.fullmatch, values):
            if not error_at(dict.fromkeys(names, f"N=11,{key}") | {graphs[0]: edges}):
                return found
    masks = [name for name in names if "mask" in name]
    for mask, shape in product(("none", "{steps}:bool", "{all}:bool") if masks else ("",), shapes):

        def error_with(dims: list[str], dtype: str, mask: str = mask) -> Exception | None:
            whole = ",".join(["B", *dims])
            texts = dict.fromkeys(masks, mask.format(steps=f"B,{dims[0]}", all=whole))
            return error_at(dict.fromkeys(names, f"{whole}:{dtype}") | texts)

        if not (error := _repaired(shape, values, error_with)):
            return found
        errors.append(error)
    raise max(errors, key=progress_of)


def progress_of(error: Exception) -> list[float]:
    """Sorts the failures of one model by how far they came in each of its functions, then by depth."""
    offsets, depth, step = [], 0, error.__traceback__
    while step:
        is_own = is_users_file(step.tb_frame.f_code.co_filename)
        offsets += [step.tb_lasti] * is_own
        depth, step = 0 if is_own else depth + 1, step.tb_next
    return [*offsets, depth / (depth + 1)]


def _repaired(
    shape: list[int], values: Mapping[str, Any], error_with: Callable[[list[str], str], Exception | None]
) -> Exception | None:
    """Changes the `shape` of one sample wherever a layer says how. The last error, if it never runs."""
    shape, free, dtype = list(shape), set(range(len(shape))), "float"
    too_small, too_large = 0, 0  # for the free axes
    while True:
        labels = ("F" if dtype == "float" else "T", "TF" if 0 in free else "CT", "CHW", "CDHW")[
            len(shape) - 1
        ]
        dims = [
            f"{label}={size}" if axis in free and label not in values else str(size)
            for axis, (label, size) in enumerate(zip(labels, shape))
        ]
        if not (error := error_with(dims, dtype)):
            return None
        layer, given = _refusing_layer(error)
        if isinstance(layer, nn.Embedding) and given.is_floating_point() and dtype == "float":
            shape, free, dtype = [12], {0}, "int64"
            continue
        found, wanted = _mismatch(layer, given) or _sizes_in(error, {shape[axis] for axis in free})
        axes = [axis for axis in free if shape[axis] == found]
        is_refined = len(free) < len(shape)
        # A batch norm that wants a second axis changed has been given one axis too many.
        if isinstance(layer, nn.BatchNorm1d) and is_refined:
            return error
        if len(axes) == 1 and not too_small + too_large:
            shape[axes[0]] = wanted
            free.remove(axes[0])
            continue
        if not (
            free and is_refined and (_TOO_SMALL.search(str(error)) or (found and type(layer) is nn.Linear))
        ):
            return error
        size = shape[min(free)]
        too_small, too_large = (too_small, size) if found > wanted else (size, too_large)
        size = (too_small + too_large) // 2 if too_large else 1 << size.bit_length()
        if size == too_small or size ** len(free) > _MOST_ELEMENTS or size > 4096:
            return error
        shape = [size if axis in free else it for axis, it in enumerate(shape)]


def _sizes_in(error: Exception, free: set[int]) -> tuple[int, int]:
    """Two sizes that an op found to differ, that of the input first; zeros if its message has none."""
    match = _TWO_SIZES.search(str(error))
    first, second = (int(size) for size in match.groups() if size) if match else (0, 0)
    return (second, first) if second in free else (first, second)


def _refusing_layer(error: Exception) -> tuple[Any, Any]:
    """The innermost layer that the error came from, and its input."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        layer, given = frame.f_locals.get("self"), frame.f_locals.get("input")
        if isinstance(layer, nn.Module) and isinstance(given, Tensor):
            return layer, given
    return None, None


def _mismatch(layer: Any, given: Tensor) -> tuple[int, int] | None:
    """The size that a layer got and the one that it needs; None if it is not one that would tell."""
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
        return None
    return (given.shape[axis], wanted) if given.dim() and given.shape[axis] != wanted else None
