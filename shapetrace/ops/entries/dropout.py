"""Dropout of cells and of whole channels."""

from typing import Annotated

from shapetrace.ops.entries.activations import SELU_ALPHA, SELU_SCALE
from shapetrace.ops.expressions import Apply, CellExpr, External, choose
from shapetrace.ops.formulas import Result
from shapetrace.ops.parameters import Cell, Kind
from shapetrace.ops.registry import op, ranked

Training = Annotated[bool, Kind(lambda training, context: bool(training and context.arguments["p"]))]
"""Dropout at a rate of 0 is off."""

_TRAIN = {"train": "training"}


def _is_kept(y: Result, p: float) -> CellExpr:
    rank = len(y.position)
    if y.name.startswith("feature") or y.name == "dropout2d":
        rank = 2
    elif y.name.endswith("d"):
        rank = 2 if rank == int(y.name[-2]) + 2 else 1  # with or without a batch
    return External("bernoulli", (1 - p,), y.position[:rank])


@op("dropout", "dropout", aliases=_TRAIN)
@op("dropout", ranked("dropout") + " feature_dropout", wording="channel_dropout", aliases=_TRAIN)
def dropout(y: Result, input: Cell, p: float = 0.5, training: Training = True) -> CellExpr:
    return choose(_is_kept(y, p), input / Apply("subtract", (1, p)), 0) if training else input


@op("dropout", "alpha_dropout feature_alpha_dropout", aliases=_TRAIN)
def alpha_dropout(y: Result, input: Cell, p: float = 0.5, training: Training = False) -> CellExpr:
    if not training or p == 1:
        return 0 if training else input
    saturated = -SELU_SCALE * SELU_ALPHA
    scale = ((saturated**2 * p + 1) * (1 - p)) ** -0.5
    return scale * (choose(_is_kept(y, p), input, saturated) - saturated * p)
