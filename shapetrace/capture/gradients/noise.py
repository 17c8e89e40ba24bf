"""Tells from the norms of one pass which gradients are surely real, and which may be rounding noise.

Noise begins with a steep drop at one op, where terms cancel. What has only faded op by op is real.
"""

import math
from functools import cache

from shapetrace.records.gradients import Backward
from shapetrace.records.schema import Op, Run, Tensor

_DROPS = {"float16": 3e-2, "bfloat16": 1e-1}  # to this share, by the run's coarsest type
_DROP_IN_FLOAT32 = 1e-4
_WEIGHTS = ("parameter", "buffer")


def noise_share(run: Run) -> float:
    """A gradient that falls to this share of another may be rounding noise."""
    dtypes = {tensor.dtype for tensor in run.tensors}
    return max((_DROPS.get(dtype, _DROP_IN_FLOAT32) for dtype in dtypes), default=0.0)


def surely_real(run: Run, backward: Backward, share: float) -> set[int]:
    """The tensors whose gradient is large, or has at no op dropped to `share`.

    Of several ops that read a tensor, the noise of one may be more than all that a faint one passes on.
    """
    norms = {each.tensor: each.norm for each in backward.gradients if each.norm is not None}
    large = share * max(norms.values(), default=0.0)
    is_kept: dict[int, bool] = {}  # whether the gradient is large enough for each reader so far

    def is_real(tensor: int) -> bool:
        return is_kept.get(tensor) or norms.get(tensor, 0) > large

    for op in reversed(run.ops):
        if given := [norms[result] for result in op.outputs if is_real(result)]:
            least = share * min(given)
            for operand in op.reads:
                norm = norms.get(operand, 0)
                is_kept[operand] = is_kept.get(operand, True) and (
                    norm > least or (op.name == "mul" and norm > least * _layer_scale(run, op, operand))
                )
    return set(filter(is_real, norms))


def _layer_scale(run: Run, product: Op, operand: int) -> float:
    """The size of the parameter by which `operand` is multiplied, as by ConvNeXt's 1e-6. Otherwise 1."""
    for factor in (run.tensors[each] for each in product.reads if each != operand):
        owner = factor
        if factor.is_view and factor.op is not None:
            owner = run.tensors[run.ops[factor.op].inputs[0]]
        if owner.kind == "parameter":
            return _largest_cell(factor) or 1.0
    return 1.0


def doubtful_parameters(run: Run, backward: Backward, share: float) -> list[int]:
    """The places of the `trained` ones whose gradient is zero, or drops to `share` for no harmless reason."""
    real = surely_real(run, backward, share)
    # A parameter that no op reads is the loss function's own affair, unless its gradient is exactly zero.
    tensors = {
        place: each.tensor
        for place, each in enumerate(backward.parameters)
        if each.status == "trained" and each.norm is not None and 0 not in run.parameters[place].shape
        if each.tensor not in real and not (each.tensor is None and each.norm)
    }
    faint = _faint_weights(run, backward, real, share) if tensors else set()
    return [place for place, tensor in tensors.items() if tensor not in faint]


def _faint_weights(run: Run, backward: Backward, real: set[int], share: float) -> set[int]:
    """The weights whose gradient is small only because the activations that they meet have faded.

    Times the weight, such a gradient is no smaller than its result's is times those activations.
    """
    norms = {each.tensor: each.norm for each in backward.gradients if each.norm}
    size_of = cache(lambda tensor: _largest_cell(run.tensors[tensor]))
    faded = {each.id for each in run.tensors if each.kind == "input"}  # or have kept their size
    is_faint: dict[int, bool] = {}  # at each reader so far
    for op in run.ops:
        activations, given = _activations(run, op), []
        if faded.issuperset(activations):
            largest = max(map(size_of, activations), default=0.0)
            results = [each for each in op.outputs if size_of(each) > share * largest]
            faded.update(results)
            given = [norms[each] * max(largest, size_of(each)) for each in results if each in real]
        for weight in (each for each in op.reads if each in norms and run.tensors[each].kind == "parameter"):
            is_explained = bool(given) and norms[weight] * size_of(weight) > share * max(given)
            is_faint[weight] = is_faint.get(weight, True) and is_explained
    return {weight for weight, verdict in is_faint.items() if verdict}


def _activations(run: Run, op: Op) -> list[int]:
    operands = map(run.tensors.__getitem__, op.reads)
    return [each.id for each in operands if each.kind not in _WEIGHTS and "float" in each.dtype]


def _largest_cell(tensor: Tensor) -> float:
    """By magnitude; of a large weight, in its corner. NaN if its values were not kept."""
    if (values := tensor.values) is None or not values.data:
        return math.nan
    if (stats := values.stats) is not None:
        return max(-(stats.min or 0.0), stats.max or 0.0)
    return float(abs(values.array().astype(complex if "complex" in values.dtype else float)).max())
