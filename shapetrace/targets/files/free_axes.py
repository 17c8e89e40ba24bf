"""Names the axes of a found input after what the model's layers take them for.

A search calls an axis that neither source nor settings explain by its place, as `dim2`. If the first
convolution slides along it, then it is that layer's `L`, `H` or `W`.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from torch import Tensor, nn

from shapetrace.targets.specs import Spec, renamed

_UNEXPLAINED = re.compile(r"dim\d_?")
_LAYERS = (nn.modules.conv._ConvNd, nn.RNNBase, nn.MultiheadAttention)


def named_by_layers(
    model: Any, specs: dict[str, Spec], values: Mapping[str, Any], run: Callable[[dict[str, Spec]], None]
) -> dict[str, Spec]:
    """`specs` are inputs that the model accepts, and `run` calls it."""
    main = next((it for it in specs.values() if any(map(_UNEXPLAINED.fullmatch, it.dims or ()))), None)
    if not (main and main.dims and isinstance(model, nn.Module)):
        return specs
    shape = main.shape({**values, **main.sizes})
    letters, seen = _first_layer(model, lambda: run(specs))
    taken_for = {
        letter: main.dims[axis if seen == shape else shape.index(size)]
        for axis, (letter, size) in enumerate(zip(letters, seen))
        if letter != "." and (seen == shape or shape.count(size) == 1)
    }
    if taken_for.get("L") == "B" and _UNEXPLAINED.fullmatch(steps := taken_for.get("B", "")):
        # The layer is not batch_first, and neither is the model.
        swapped = {name: renamed(it, {"B": steps, steps: "B"}) for name, it in specs.items()}
        swapped |= {name: it for name, it in specs.items() if steps not in (it.dims or ())}
        with suppress(Exception):
            run(swapped)
            specs, taken_for = swapped, {"B": "B", "L": steps}
    if taken_for.get("B") != "B":
        return specs
    in_use = {*values, *(name for it in specs.values() for name in it.sizes)}
    names = {dim: it for it, dim in taken_for.items() if _UNEXPLAINED.fullmatch(dim) and it not in in_use}
    return {name: renamed(it, names) for name, it in specs.items()}


def _first_layer(model: nn.Module, run: Callable[[], None]) -> tuple[str, tuple[int, ...]]:
    """Of the first that gives axes a meaning: torch's letters for them, and the shape that it got."""
    calls = []

    def note(layer: Any, args: tuple[Any, ...]) -> None:
        if isinstance(layer, nn.modules.conv._ConvNd):
            letters = "B." + ("L", "HW", "DHW")[len(layer.kernel_size) - 1]
        else:
            letters = "BL." if layer.batch_first else "LB."
        if args and isinstance(args[0], Tensor) and args[0].dim() == len(letters):
            calls.append((letters, tuple(args[0].shape)))

    with ExitStack() as hooks, suppress(Exception):
        for layer in model.modules():
            if isinstance(layer, _LAYERS):
                hooks.enter_context(layer.register_forward_pre_hook(note))
        run()
    return calls[0] if calls else ("", ())
