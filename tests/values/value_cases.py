"""One-op functions with the shapes of their operands, and a way to record them."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from einops import rearrange, reduce, repeat
from torch import nn

import shapetrace
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.cells.worked import WorkedElements
from shapetrace.records.schema import Op, Run

Case = tuple[Callable, ...]


class Function(nn.Module):
    def __init__(self, function: Callable) -> None:
        super().__init__()
        self.function = function

    def forward(self, operands):
        return self.function(*operands)


def work_out(run: Run, op: Op, index=None):
    return WorkedElements(SharedFormulas(run)).of(op, index)


def record(function: Callable, *operands: torch.Tensor) -> tuple[Run, Op]:
    """The run, and the op that made its first output."""
    run = shapetrace.trace(Function(function), (list(operands),)).run
    return run, run.ops[run.tensors[run.outputs[0]].op]


def random_operands(shapes: Sequence[tuple[int, ...]], dtype=torch.float64) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


def assign(index):
    def function(target, value):
        target = target.clone()
        target[index] = value
        return target

    return function


X = (2, 3, 4)
IMAGE = (2, 4, 5, 6)
PICKS = torch.tensor([[[3, 0], [1, 1], [2, 0]], [[0, 2], [3, 1], [1, 2]]])
ORDER = torch.tensor([2, 0, 2])
MASK = torch.tensor([[True, False, True], [False, False, True]])
MEAN, VARIANCE = torch.linspace(-1, 1, 4), torch.linspace(0.5, 2, 4)

MOVES: dict[str, Case] = {
    "permute": (lambda x: x.permute(2, 0, 1), X),
    "permute equal sizes": (lambda x: x.permute(1, 2, 0), (3, 3, 3)),
    "transpose": (lambda x: x.transpose(-1, 0), X),
    "T": (lambda x: x.T, (3, 3)),
    "mT": (lambda x: x.mT, X),
    "movedim": (lambda x: x.movedim(0, -1), X),
    "clone": (lambda x: x.clone(), X),
    "view": (lambda x: x.view(4, -1), X),
    "reshape": (lambda x: x.reshape(2, 1, 2, 6), X),
    "flatten": (lambda x: x.flatten(1), X),
    "unflatten": (lambda x: x.unflatten(2, (2, 2)), X),
    "unsqueeze": (lambda x: x.unsqueeze(1), X),
    "squeeze to a scalar": (lambda x: x.squeeze(), (1, 1)),
    "slice": (lambda x: x[:, -2:, 1::2], X),
    "int, None and ellipsis": (lambda x: x[-1, None, ..., 2], X),
    "two ints": (lambda x: x[1, 0], X),
    "list of ints": (lambda x: x[[1, 0]], X),
    "tensor index": (lambda x: x[:, ORDER], X),
    "int apart from a tensor index": (lambda x: x[1, :, ORDER], X),
    "two tensor indices apart": (lambda x: x[[0, 1, 1], :, ORDER], X),
    "scalar tensor index": (lambda x: x[:, torch.tensor(2)], X),
    "mask": (lambda x: x[MASK], X),
    "select": (lambda x: x.select(1, -1), X),
    "narrow": (lambda x: x.narrow(2, -3, 2), X),
    "assign a slice": (assign((slice(None), 1)), X, (2, 4)),
    "assign broadcast": (assign((..., slice(1, None, 2))), X, (3, 1)),
    "assign two ints": (assign((1, 0)), X, (4,)),
    "assign a list of ints": (assign([1, 0]), (3, 2, 4), (4,)),
    "assign a mask": (assign(MASK), X, (3, 4)),
    "assign a scalar tensor": (assign(0), X, ()),
    "copy_": (lambda x, y: x.clone().copy_(y), X, (3, 1)),
    "cat": (lambda x, y: torch.cat([x, y, x], dim=-2), X, (2, 1, 4)),
    "stack": (lambda x, y: torch.stack((x, y), -1), X, X),
    "split": (lambda x: x.split([1, 3], dim=2)[1], X),
    "chunk": (lambda x: x.chunk(2, 1)[1], X),
    "unbind": (lambda x: x.unbind(1)[2], X),
    "repeat": (lambda x: x.repeat(2, 1, 2, 1), X),
    "tile": (lambda x: x.tile((2,)), X),
    "expand": (lambda x: x.expand(2, -1, 3, -1), (2, 1, 4)),
    "repeat_interleave": (lambda x: x.repeat_interleave(2, dim=1), X),
    "repeat_interleave unevenly": (lambda x: x.repeat_interleave(ORDER, dim=1), X),
    "pad": (lambda x: F.pad(x, (2, -1, 1, 0)), X),
    "pad circular": (lambda x: F.pad(x, (2, 1), mode="circular"), X),
    "pad reflect": (lambda x: F.pad(x, (2, 3), mode="reflect"), X),
    "pad replicate": (lambda x: F.pad(x, (2, 3), mode="replicate"), X),
    "roll": (lambda x: torch.roll(x, (-1, 5), (2, 1)), X),
    "roll flat": (lambda x: x.roll(5), X),
    "flip": (lambda x: x.flip(0, -1), X),
    "unfold": (lambda x: x.unfold(1, 3, 2), (2, 8, 2)),
    "image patches": (lambda x: F.unfold(x, (2, 3), dilation=(2, 1), padding=1, stride=2), (1, 2, 5, 6)),
    "gather": (lambda x: torch.gather(x, dim=-1, index=PICKS), X),
    "take_along_dim": (lambda x: x.take_along_dim(PICKS[:1], 2), X),
    "index_select": (lambda x: x.index_select(2, ORDER), X),
    "embedding": (lambda table: F.embedding(PICKS, table), (4, 3)),
    "topk": (lambda x: x.topk(2, dim=1)[0], X),
    "sort": (lambda x: x.sort(descending=True)[0], X),
    "rearrange": (lambda x: rearrange(x, "b t (h e) -> (h b) 1 (e t)", h=2), (2, 3, 6)),
    "rearrange ellipsis": (lambda x: rearrange(x, "... c -> c (...)"), X),
    "einops repeat": (lambda x: repeat(x, "b t c -> (r b) c t 2", r=3), X),
}

COMPUTED: dict[str, Case] = {
    "linear": (F.linear, X, (5, 4), (5,)),
    "linear without bias": (lambda x, w: F.linear(x, weight=w), (4,), (5, 4)),
    "matmul": (lambda a, b: a @ b, (2, 1, 3, 4), (2, 4, 2)),
    "matrix times vector": (torch.matmul, X, (4,)),
    "vector times matrix": (torch.matmul, (3,), X),
    "dot": (torch.dot, (3,), (3,)),
    "addmm": (torch.addmm, (2,), (3, 4), (4, 2)),
    "baddbmm": (lambda c, a, b: torch.baddbmm(c, a, b, beta=0.5, alpha=2), (1, 3, 2), X, (2, 4, 2)),
    "einsum": (lambda a, b: torch.einsum("blhe,bshe->bhls", a, b), (2, 3, 2, 2), (2, 2, 2, 2)),
    "einsum of two summed axes": (lambda a, b: torch.einsum("...ij,jik", a, b), X, (4, 3, 2)),
    "conv1d": (lambda x, w, b: F.conv1d(x, w, b, 2, 3, 2), (2, 3, 7), (2, 3, 3), (2,)),
    "conv1d same, unbatched": (lambda x, w: F.conv1d(x, w, padding="same"), (3, 7), (2, 3, 4)),
    "conv2d groups": (lambda x, w: F.conv2d(x, w, stride=(2, 1), padding=1, groups=2), IMAGE, (6, 2, 3, 2)),
    "conv_transpose1d": (
        lambda x, w, b: F.conv_transpose1d(x, w, b, 2, 1, 1, 2), (1, 4, 5), (4, 3, 3), (6,),
    ),
    "avg_pool1d": (lambda x: F.avg_pool1d(x, 3, 1), (2, 2, 6)),
    "avg_pool2d ceil": (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
    "avg_pool2d without padding": (lambda x: F.avg_pool2d(x, 3, padding=1, count_include_pad=False), IMAGE),
    "adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, (3, 2)), IMAGE),
    "sum": (lambda x: x.sum((0, 2)), X),
    "mean keepdim": (lambda x: x.mean(1, keepdim=True), X),
    "mean of all": (torch.mean, X),
    "prod": (lambda x: x.prod(1), X),
    "var": (lambda x: x.var(1, unbiased=False), X),
    "std": (lambda x: torch.std(x, dim=-1), X),
    "norm": (lambda x: x.norm(dim=1), X),
    "logsumexp": (lambda x: x.logsumexp(1), X),
    "cumsum": (lambda x: x.cumsum(1), X),
    "softmax": (lambda x: F.softmax(x, dim=1), X),
    "log_softmax": (lambda x: x.log_softmax(-1), X),
    "normalize": (F.normalize, X),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (3, 4), w, b), X, (3, 4), (3, 4)),
    "rms_norm": (lambda x, w: F.rms_norm(x, (4,), w, 1e-3), X, (4,)),
    "batch_norm training": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), (2, 4, 3), (4,), (4,)),
    "batch_norm eval": (
        lambda x, w, b: F.batch_norm(x, MEAN.to(x), VARIANCE.to(x), w, b), (2, 4, 3), (4,), (4,),
    ),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), (2, 4, 3), (4,), (4,)),
    "instance_norm": (F.instance_norm, X),
    "add broadcast": (lambda x, y: x + y, (2, 1, 4), (3, 1)),
    "add alpha": (lambda x, y: torch.add(x, y, alpha=3), X, X),
    "add in place": (lambda x, y: x.clone().add_(y), X, (4,)),
    "sub": (lambda x, y: x - y, X, ()),
    "rsub": (lambda x: 1 - x, X),
    "mul": (lambda x: 2.5 * x, X),
    "div": (lambda x, y: x / y, X, X),
    "rdiv": (lambda x: 2 / x, X),
    "pow": (lambda x: x**3, X),
    "neg": (lambda x: -x, X),
    "gelu": (F.gelu, X),
    "gelu tanh": (lambda x: F.gelu(x, approximate="tanh"), X),
    "elu": (lambda x: F.elu(x, 0.5), X),
    "leaky_relu": (lambda x: F.leaky_relu(x, 0.2), X),
    **{each.__name__: (each, X) for each in (F.silu, F.mish, F.softplus, torch.sigmoid, torch.tanh)},
}  # fmt: skip

# These read cells that have no effect on the result, so a Jacobian shows only some of their sources.
SELECTING: dict[str, Case] = {
    "max_pool1d": (lambda x: F.max_pool1d(x, 3, 2, 1), (2, 2, 7)),
    "max_pool2d dilated": (lambda x: F.max_pool2d(x, 2, dilation=2), IMAGE),
    "adaptive_max_pool1d": (lambda x: F.adaptive_max_pool1d(x, 3), (2, 2, 7)),
    "max": (lambda x: x.max(1)[0], X),
    "amin": (lambda x: x.amin((0, 1)), X),
    "maximum": (torch.max, X, X),
    "relu": (F.relu, X),
    "hardswish": (F.hardswish, X),
    "clamp": (lambda x: x.clamp(-0.5, 0.5), X),
    "clamp above": (lambda x: x.clamp(max=0.5), X),
    "where": (lambda x, y: torch.where(MASK, x, y), (2, 3), (3,)),
    "where method": (lambda x, y: x.where(MASK, y), (2, 3), (3,)),
    "where between numbers": (lambda x: torch.where(x > 0, 2.0, -1.0), (2, 3)),
    "masked_fill": (lambda x: x.masked_fill(MASK, float("-inf")), (2, 3)),
}


def recurrent(layer, **options):
    def function(x):
        return module.to(x.dtype)(x)[0]

    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = layer(3, 2, batch_first=True, **options)
    return function


HEADS = (1, 2, 3, 2), (1, 2, 5, 2), (1, 2, 5, 3)
SEEN = torch.tensor([[True, False, True, True, False], [False, True, True, False, False], [True] * 5])
TARGETS = torch.tensor([[3, 0], [1, 2], [0, 2]])

# Their formulas have named parts, weights that depend on the position, or conditions on other tensors.
STRUCTURED: dict[str, Case] = {
    "attention": (F.scaled_dot_product_attention, *HEADS),
    "causal attention": (lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), *[HEADS[1]] * 3),
    "masked attention": (lambda *qkv: F.scaled_dot_product_attention(*qkv, attn_mask=SEEN), *HEADS),
    "scatter": (lambda x, src: x.scatter(1, TARGETS, src), (3, 4), (3, 2)),
    "scatter_add": (lambda x, src: x.scatter_add(2, PICKS, src), X, (2, 3, 2)),
    "index_add": (lambda x, src: x.index_add(0, ORDER, src), (3, 2), (3, 2)),
    "nearest": (lambda x: F.interpolate(x, scale_factor=2), X),
    "linear interpolation": (lambda x: F.interpolate(x, size=7, mode="linear"), X),
    "bilinear": (lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), (1, 2, 3, 4)),
    "lstm": (recurrent(nn.LSTM), (2, 4, 3)),
    "gru of two layers": (recurrent(nn.GRU, num_layers=2), (2, 4, 3)),
    "rnn both ways": (recurrent(nn.RNN, bidirectional=True, bias=False), (2, 4, 3)),
    "rfft": (torch.fft.rfft, (2, 8)),
    "irfft": (lambda x: torch.fft.irfft(x, n=7, dim=1), (2, 3, 2)),
    "shortened irfft": (lambda x: torch.fft.irfft(x, n=5), (2, 6)),
    "ifft2": (lambda x: torch.fft.ifft2(x, norm="ortho"), X),
    "einops.reduce": (lambda x: reduce(x, "b (t two) c -> b c t", "mean", two=2), (2, 6, 2)),
    "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2), (1, 8, 2, 3)),
    "glu": (F.glu, X),
    "trace": (torch.trace, (3, 3)),
    "cross_entropy": (lambda x: F.cross_entropy(x, ORDER), (3, 4)),
}
