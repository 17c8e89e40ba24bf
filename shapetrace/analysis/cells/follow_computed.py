"""Source cells of the ops that combine many cells: products, windows and normalisation.

The cells of a product's two factors are listed in matching order, which worked examples rely on.
"""

from collections.abc import Callable
from typing import NamedTuple

from shapetrace.analysis.cells.links import (
    Link,
    Rule,
    aligned,
    along,
    every,
    group,
    link,
    per_index,
    same,
    up_to,
)
from shapetrace.analysis.cells.operands import Operands, Unknown
from shapetrace.records.schema import Tensor

MATRIX_PRODUCTS = "matmul rmatmul mm bmm mv dot linalg_matmul"
ADDED_PRODUCTS = "addmm baddbmm addmv"
CONVOLUTIONS = " ".join(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))
POOLS = " ".join(
    f"{adaptive}{kind}_pool{rank}d{indices}"
    for adaptive in ("", "adaptive_")
    for kind, indices in (("avg", ""), ("max", ""), ("max", "_with_indices"))
    for rank in (1, 2, 3)
)
NORMS = "layer_norm rms_norm batch_norm instance_norm group_norm"


def _linear(call: Operands) -> list[Link]:
    source, weight, bias = call.tensor(), call.tensor(1, "weight"), call.optional(2, "bias")
    inner = every(source.shape[-1])
    return [
        link(source, [*aligned(source.shape[:-1]), inner]),
        link(weight, [*aligned(weight.shape[:-1], call.rank), inner]),
        *([link(bias, aligned(bias.shape, call.rank))] if bias else []),
    ]


def _product(left: Tensor, right: Tensor, rank: int) -> list[Link]:
    rows, columns = left.shape[-2:-1], right.shape[-1:] if len(right.shape) > 1 else ()
    batch_rank = rank - len(rows) - len(columns)
    inner = every(left.shape[-1])
    return [
        link(left, [*aligned(left.shape[:-2], batch_rank), *aligned(rows, batch_rank + 1), inner]),
        link(right, [*aligned(right.shape[:-2], batch_rank), inner, *aligned(columns, rank)]),
    ]


def _matmul(call: Operands) -> list[Link]:
    left, right = call.tensor(), call.tensor(1, "other mat2 vec tensor")
    return _product(right, left, call.rank) if call.name == "rmatmul" else _product(left, right, call.rank)


def _added_product(call: Operands) -> list[Link]:
    links = _product(call.tensor(1, "mat1 batch1 mat"), call.tensor(2, "mat2 batch2 vec"), call.rank)
    if call.number(None, "beta", 1):
        links.append(link(call.tensor(), aligned(call.tensor().shape, call.rank)))
    return links


def einsum_letters(call: Operands) -> tuple[list[str], str]:
    """A letter per axis of each operand and of the result. Digits stand for the axes of `...`."""
    equation = call.op.args[0]
    if type(equation) is not str:
        raise Unknown
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(
            sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        )

    def spelled(term: str, rank: int) -> str:
        return term.replace("...", "".join(map(str, reversed(range(rank - len(term) + 3)))))

    ranks = [len(call.run.tensors[id].shape) for id in call.op.inputs]
    terms = [spelled(term, rank) for term, rank in zip(left.split(","), ranks, strict=True)]
    return terms, spelled(result, call.rank)


def _einsum(call: Operands) -> list[Link]:
    terms, result = einsum_letters(call)
    links = []
    for id, term in zip(call.op.inputs, terms):
        if any(term.count(letter) > 1 and letter not in result for letter in term):
            raise Unknown  # a summed diagonal is no box
        tensor = call.run.tensors[id]
        rules = [
            same(size, result.index(letter)) if letter in result else every(size)
            for letter, size in zip(term, tensor.shape)
        ]
        links.append(link(tensor, rules))
    return links


def _attention(call: Operands) -> list[Link]:
    query, key, value = call.tensor(0, "query"), call.tensor(1, "key"), call.tensor(2, "value")
    mask, rank = call.optional(3, "attn_mask"), call.rank
    steps = key.shape[-2]
    seen = up_to(steps, rank - 2) if call.get(5, "is_causal") else every(steps)
    if call.get(5, "is_causal") and query.shape[-2] > steps:
        raise Unknown

    def heads(tensor: Tensor) -> list[Rule]:
        rules = aligned(tensor.shape[:-2], rank - 2)
        if call.get(None, "enable_gqa"):
            rules[-1] = group(tensor.shape[-3], rank - 3, query.shape[-3] // tensor.shape[-3], 1)
        return rules

    return [
        link(query, [*aligned(query.shape[:-1], rank - 1), every(query.shape[-1])]),
        link(key, [*heads(key), seen, every(key.shape[-1])]),
        link(value, [*heads(value), seen, same(value.shape[-1], rank - 1)]),
        *([link(mask, [*aligned(mask.shape[:-1], rank - 1), every(mask.shape[-1])])] if mask else []),
    ]


class Window(NamedTuple):
    """How a kernel slides along one axis."""

    axis: int
    size: int  # of the input
    kernel: int
    stride: int
    padding: int  # before the first element
    dilation: int

    def rule(self) -> Rule:
        terms = ((self.axis, self.stride),)
        return Rule(self.size, terms, offset=-self.padding, length=self.kernel, step=self.dilation)

    def taps(self, at: int, transposed: bool) -> dict[int, int]:
        """For output index `at`, the input index under each kernel position that is not over padding."""
        taps = {}
        for tap in range(self.kernel):
            if transposed:
                index, between = divmod(at + self.padding - tap * self.dilation, self.stride)
            else:
                index, between = at * self.stride - self.padding + tap * self.dilation, 0
            if 0 <= index < self.size and not between:
                taps[tap] = index
        return taps


def windows(call: Operands) -> list[Window]:
    """Of a convolution, or a pool that is not adaptive."""
    count = _sliding_axes(call)
    if "pool" in call.name:
        kernel = call.integers(1, "kernel_size", None, count)
        stride, padding = call.integers(2, "stride", kernel, count), call.integers(3, "padding", 0, count)
        dilation = call.integers(4, "dilation", 1, count) if "max" in call.name else [1] * count
    else:
        kernel, stride = list(call.tensor(1, "weight").shape[2:]), call.integers(3, "stride", 1, count)
        dilation = call.integers(7 if "transpose" in call.name else 5, "dilation", 1, count)
        if type(mode := call.get(4, "padding")) is str:
            padding = [gap * (size - 1) // 2 if mode == "same" else 0 for size, gap in zip(kernel, dilation)]
        else:
            padding = call.integers(4, "padding", 0, count)
    axes, sizes = range(call.rank - count, call.rank), call.tensor().shape[-count:]
    return [Window(*fields) for fields in zip(axes, sizes, kernel, stride, padding, dilation, strict=True)]


def _sliding_axes(call: Operands) -> int:
    return int(call.name.removesuffix("_with_indices")[-2])


def _convolution(call: Operands) -> list[Link]:
    source, weight, bias = call.tensor(), call.tensor(1, "weight"), call.optional(2, "bias")
    transposed = "transpose" in call.name
    channel = call.rank - _sliding_axes(call) - 1
    groups, inputs, outputs = call.number(6, "groups", 1), source.shape[channel], call.output.shape[channel]
    members = group(inputs, channel, outputs // groups, inputs // groups)
    read = {channel: members}
    if transposed:
        kernel = [members, Rule(outputs // groups, ((channel, 1),), modulus=outputs // groups)]
    else:
        kernel = [same(outputs, channel), every(inputs // groups)]
    for window in windows(call):
        axis = window.axis
        if transposed or window.padding or call.get(4, "padding") == "same":
            taps = [window.taps(at, transposed) for at in range(call.recorded_shape[axis])]
            kernel.append(per_index(window.kernel, axis, taps))
            read[axis] = per_index(window.size, axis, map(dict.values, taps)) if transposed else window.rule()
        else:
            kernel.append(every(window.kernel))
            read[axis] = window.rule()
    return [
        along(source, read),
        link(weight, kernel),
        *([link(bias, [same(outputs, channel)])] if bias else []),
    ]


def _pool(call: Operands) -> list[Link]:
    source = call.tensor()
    if "adaptive" not in call.name:
        return [along(source, {window.axis: window.rule() for window in windows(call)})]
    read = {}
    for axis in range(call.rank - _sliding_axes(call), call.rank):
        size, parts = source.shape[axis], call.output.shape[axis]
        if size % parts == 0:
            read[axis] = group(size, axis, 1, size // parts)
        else:
            shown = range(call.recorded_shape[axis])
            spans = (range(at * size // parts, -(-(at + 1) * size // parts)) for at in shown)
            read[axis] = per_index(size, axis, spans)
    return [along(source, read)]


class Normalisation(NamedTuple):
    weight: Tensor | None
    bias: Tensor | None
    eps: float | None
    mean: Tensor | None = None  # stored statistics, where they are used in place of the input's own
    variance: Tensor | None = None


def normalisation(call: Operands) -> Normalisation:
    if call.name == "rms_norm":
        return Normalisation(call.optional(2, "weight"), None, call.number(3, "eps"))
    if call.name in ("layer_norm", "group_norm"):
        return Normalisation(
            call.optional(2, "weight"), call.optional(3, "bias"), call.number(4, "eps", 1e-5)
        )
    # `torch.batch_norm` has nine arguments and takes the weights first; `F.batch_norm` the statistics.
    weights, stored = (1, 3) if len(call.op.args) + len(call.op.kwargs) == 9 else (3, 1)
    own_statistics = call.get(5, "training use_input_stats", call.name == "instance_norm")
    return Normalisation(
        call.optional(weights, "weight"),
        call.optional(weights + 1, "bias"),
        call.number(7, "eps", 1e-5),
        None if own_statistics else call.tensor(stored, "running_mean"),
        None if own_statistics else call.tensor(stored + 1, "running_var"),
    )


def _norm(call: Operands) -> list[Link]:
    source, settings = call.tensor(), normalisation(call)
    shape = source.shape
    by_channel = call.name not in ("layer_norm", "rms_norm")
    first = 2 if by_channel else call.rank - len(call.integers(1, "normalized_shape"))
    read = {axis: every(shape[axis]) for axis in range(first, call.rank)}
    if settings.mean:
        read = {}
    elif call.name == "batch_norm":
        read[0] = every(shape[0])
    elif call.name == "group_norm":
        members = shape[1] // call.number(1, "num_groups")
        read[1] = group(shape[1], 1, members, members)
    vectors = filter(None, (settings.weight, settings.bias, settings.mean, settings.variance))
    rank = 2 if by_channel else call.rank
    return [along(source, read), *(link(vector, aligned(vector.shape, rank)) for vector in vectors)]


def _unit_length(call: Operands) -> list[Link]:
    source = call.tensor()
    axes = [axis % call.rank for axis in call.integers(2, "dim", 1)]
    return [along(source, {axis: every(source.shape[axis]) for axis in axes})]


def _cumulative(call: Operands) -> list[Link]:
    source, axis = call.tensor(), call.axis(1, call.rank)
    return [along(source, {axis: up_to(source.shape[axis], axis)})]


FOLLOWERS: dict[str, Callable[[Operands], list[Link]]] = {
    "linear": _linear,
    MATRIX_PRODUCTS: _matmul,
    ADDED_PRODUCTS: _added_product,
    "einsum": _einsum,
    "scaled_dot_product_attention": _attention,
    CONVOLUTIONS: _convolution,
    POOLS: _pool,
    NORMS: _norm,
    "normalize": _unit_length,
    "cumsum cumprod cummax cummin logcumsumexp": _cumulative,
}
