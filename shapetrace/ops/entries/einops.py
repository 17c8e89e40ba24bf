"""The functions of einops, each of which is recorded as one op."""

from math import prod
from typing import Annotated, Any

from shapetrace.ops.entries.products import contraction
from shapetrace.ops.expressions import CellExpr, Index, Operand, Reduce, equal, ravel, select, unravel
from shapetrace.ops.formulas import Result
from shapetrace.ops.parameters import Data, Kind
from shapetrace.ops.patterns import einops_pattern, einsum_labels
from shapetrace.ops.registry import op

PatternText = Annotated[str, Kind(lambda pattern, _: " ".join(pattern.split()))]


def _source(
    y: Result, tensor: Any, pattern: str, lengths: dict[str, int]
) -> tuple[tuple[Index, ...], CellExpr]:
    """The indices of the parts that the result lacks, and the operand's cell. A list is stacked first."""
    shape = tensor.shape if isinstance(tensor, Operand) else (len(tensor), *tensor[0].shape)
    before, after, numbers = einops_pattern(pattern, len(shape))
    sizes = lengths | numbers
    for parts, size in zip(before, shape, strict=True):
        known = prod(sizes.get(part, 1) for part in parts)
        sizes |= {part: size // known for part in parts if part not in sizes}
    at: dict[str, CellExpr] = {}
    for parts, index in zip(after, y.position, strict=True):
        at |= zip(parts, unravel(index, [sizes[part] for part in parts]))
    lacking = {part: Index(sizes[part]) for parts in before for part in parts if part not in at}
    at |= lacking
    source = [ravel([at[part] for part in parts], [sizes[part] for part in parts]) for parts in before]
    if isinstance(tensor, Operand):
        return tuple(lacking.values()), tensor[source]
    cases = [(equal(source[0], number), item[source[1:]]) for number, item in enumerate(tensor)]
    return tuple(lacking.values()), select(cases[:-1], cases[-1][1])


@op("reshape", "einops.rearrange", wording="einops")
@op("repeat", "einops.repeat", wording="einops")
def rearrange(y: Result, tensor: Data, pattern: PatternText, /, **axes_lengths: int) -> CellExpr:
    return _source(y, tensor, pattern, axes_lengths)[1]


@op("reduce", "einops.reduce", wording="einops")
def reduce(y: Result, tensor: Data, pattern: PatternText, reduction: str, /, **axes_lengths: int) -> CellExpr:
    over, cell = _source(y, tensor, pattern, axes_lengths)
    return Reduce(reduction, over, cell) if over else cell


@op("matmul", "einops.einsum")
def einsum(y: Result, *tensors_and_pattern: Data) -> CellExpr:
    *tensors, pattern = tensors_and_pattern
    return contraction(y, tensors, *einsum_labels(pattern, [tensor.rank for tensor in tensors], words=True))
