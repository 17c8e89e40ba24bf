"""Arguments for every entry. Sizes differ from one another, so that no mix-up of axes goes unseen."""

import copy
import math
import operator
import sys

import numpy as np
import torch
import torch.nn.functional as F
from op_spellings import Case
from torch import nn

from shapetrace.ops.entries import arithmetic
from shapetrace.ops.registry import ranked

CASES: dict[str, Case] = {}
_generator = torch.Generator().manual_seed(0)
torch.manual_seed(0)
T = torch.tensor


def R(*shape):
    return torch.randn(shape, generator=_generator, dtype=torch.float64)


def P(*shape):
    """Between 0 and 1."""
    return R(*shape).sigmoid()


def C(*shape):
    return torch.complex(R(*shape), R(*shape))


def N(high, *shape):
    return torch.randint(high, shape, generator=_generator)


def _adder(level):
    def add(targets, *args, **kwargs):
        for target in targets.split() if isinstance(targets, str) else [targets]:
            name = target if isinstance(target, str) else f"line {sys._getframe(1).f_lineno}"
            number = sum(key.rpartition("-")[0] == name for key in CASES)
            CASES[f"{name}-{number}"] = Case(target, args, kwargs, level)

    return add


case, named, bound_only = map(_adder, ("computed", "named", "bound"))


def assign(index):
    def function(target, value, *tensors):
        target[index(*tensors) if callable(index) else index] = value
        return target

    return function


def set_attribute(name):
    return lambda target, value: setattr(target, name, value) or target


V, M, X, IMAGE, VOLUME = R(3), R(2, 3), R(2, 3, 4), R(1, 2, 4, 5), R(1, 1, 3, 4, 3)
MASK, ORDER, PICKS = T([[True, False, True], [False, False, True]]), T([2, 0, 2]), N(4, 2, 3, 2)
ODD = T([0.5, -1.5, math.inf, -math.inf, math.nan, 0.0], dtype=torch.float64)
S = np.s_

# Arithmetic
_NOT_IN_NUMPY = ("digamma", "psi", "erfcx", "i0e", "i1", "airy", "igamma", "gammainc", "mvl", "multi", "zeta")
for name in [*arithmetic._OF_ONE.split(), *arithmetic._OF_TWO.split()]:
    add = named if name.startswith(_NOT_IN_NUMPY) or "polynomial" in name or "bessel" in name else case
    add = case if name == "modified_bessel_i0" else add
    if name in arithmetic._OF_ONE.split():
        add(name, P(3) + ("cosh" in name))
    elif name.endswith("shift") or name in ("gcd", "lcm"):
        add(name, N(9, 3) + 9, N(3, 3) + 1)
    else:
        add(name, P(3) + 2, 2 if name.startswith(("mvl", "multi")) else P(3) + 2)
case("abs sign signbit ceil floor trunc fix round frac sgn neg negative reciprocal frexp", 3 * V)
case("abs angle conj sgn real imag isreal exp", C(3))
case("isnan isinf isfinite isposinf isneginf nan_to_num", ODD)
case("nan_to_num", ODD, 1.0, 2.0, neginf=-3.0)
case("round", V, decimals=2)
case("add sub subtract mul multiply div divide truediv true_divide", R(2, 1, 3), R(2, 1))
case("add sub mul div truediv floordiv mod remainder fmod pow float_power", P(3), 2.5)
case("floordiv mod remainder fmod", T([-7, 5, 3]), 2)
case("pow", T([0, 5, 3]), 2)
case("add sub rsub", M, V, alpha=3)
case("add mul", MASK, T([True, False, False]))
case("mul", V, 1j)
case("pow", 2.0, V)
case("div", 3 * V, P(3), rounding_mode="floor")
case("div", 3 * V, P(3), rounding_mode="trunc")
case("div", 7, 2, rounding_mode="trunc")
case(lambda x, y, out: torch.add(x, y, out=out), M, V, R(2, 3))
case("max min maximum minimum eq ne lt le gt ge not_equal less less_equal greater greater_equal", M, V)
case("and or xor bitwise_and bitwise_or bitwise_xor", MASK, True)
case("and or xor bitwise_and bitwise_or bitwise_xor", N(9, 3), N(9, 3))
for tensor in (MASK, N(9, 3), N(9, 3).byte()):
    case("invert bitwise_not", tensor)
case("clamp clip hardtanh", M, -0.5, 0.5)
case("clamp", M, max=0.1)
case("clamp clamp_min clamp_max", M, V)
case("masked_fill", M, MASK, -math.inf)
case("masked_fill", N(9, 2, 3), MASK, T(2.5))
case("where", MASK, M, V)
case("where", MASK, 1.0, V)
case("where", M, MASK, V)
bound_only("where", MASK, ~MASK, MASK)
case("rsqrt logit ndtr log_ndtr erfinv entr", P(3))
case("logit", P(3), 0.4)
case("lerp addcmul addcdiv", M, V, P(3))
case("complex polar xlogy xlog1py", V, P(3))
case("ldexp", V, N(3, 3))
case("isclose", ODD, ODD + 0.1, 0.0, 0.2, True)
named("polygamma", 1, P(3))
named("polygamma", P(3), 1)
named("bernoulli poisson", P(3))
case("fake_quantize_per_tensor_affine", M.float(), 0.25, 2, 0, 5)
bound_only(torch.quantize_per_tensor, M.float(), 0.1, 2, torch.quint8)

# Activations and dropout
case("tanh sigmoid expit relu relu6 leaky_relu rrelu elu celu selu gelu silu softplus mish hardtanh", 4 * M)
case("hardsigmoid hardswish softsign softshrink hardshrink tanhshrink logsigmoid", 2 * M)
case("leaky_relu elu celu softplus softshrink hardshrink", M, 0.3)
case("gelu", M, approximate="tanh")
case("threshold", M, 0.1, 7.0)
case("relu silu", M, inplace=True)
named("rrelu", M, training=True)
case("prelu", X, P(3))
case("prelu", V, P(1))
case("glu", X)
case("softmax log_softmax softmin", X, 1)
case("softmax", X)
case("softmax", T([[-1e30, -1e30], [800.0, 799.0]]), -1)
case("_softmax", M, 0, False)
named("gumbel_softmax", M, 0.5)
named("gumbel_softmax", M, hard=True, dim=0)
_DROPOUTS = "dropout dropout1d dropout2d dropout3d feature_dropout alpha_dropout feature_alpha_dropout"
named(_DROPOUTS, R(2, 3, 2), 0.5, True)
case(_DROPOUTS, R(2, 3, 2), 0.5, False)

# Copies and factories
case("clone contiguous detach cpu float double half bfloat16 int long short char bool cfloat cdouble", 3 * V)
case("byte resolve_conj resolve_neg to_dense to_sparse to_sparse_csr dequantize", 9 * P(2, 3))
case("to type", 3 * V, torch.int64)
case("to", V, "cpu", torch.float32)
case("to type_as", 3 * V, N(3, 2))
case("copy", M, N(5, 3))
case("copy", N(5, 2, 3), 3 * V)
case(lambda x: x.data, V)
case(lambda x: x.requires_grad_(False), V)
case(lambda x: x.share_memory_(), V)
case(lambda x: x.to_sparse().coalesce(), M)
case(torch.ops.aten.alias, V)
case(copy.deepcopy, V)
case(set_attribute("data"), V, M)
case(lambda x, y: (torch._foreach_zero_([x, y]), x, y)[1:], V, M)
bound_only(lambda x: setattr(x, "grad", x + 1) or x.grad, V)
case("zeros ones eye", 2, 3)
case("zeros ones", (2, 3), dtype=torch.bool)
case("eye", 3)
named("rand randn", 2, 3)
named("empty", (2, 3))
case("new_zeros new_ones", V, (2, 3))
named("new_empty", V, (2, 3))
case("zeros_like ones_like zero", M)
named("rand_like randn_like empty_like", M)
named(torch.empty_strided, (2, 3), (1, 2))
named(torch.empty_permuted, (2, 3), (1, 0))
named(torch.Tensor.new_empty_strided, V, (2, 3), (1, 2))
case("full", (2, 3), 2.5, dtype=torch.int64)
case("new_full", V, (2,), 2.5)
case("full_like fill constant", M, 2.5)
case("fill", M, R())
case("tensor as_tensor asarray", [[1.5, 2.0, -math.inf], [4.0, 5.0, 6.0]])
case("tensor scalar_tensor", 2.5)
case("as_tensor", range(3, 9, 2))
case("as_tensor", 3 * V, dtype=torch.int64)
case("tensor", [R(), 2.0, R()])
named(torch.tensor, np.ones((2, 3)))
named(torch.tensor, list(range(100)))
case("new_tensor new", V, [1.5, 2.5])
named(torch.Tensor.new, V, 2, 3)
case("arange", 5)
case("arange", 2, 9, 3)
case("arange", 0.5, 2)
case("arange", 0, 8, 2.0, dtype=torch.int64)
case("arange", T(2), T(5))
case("linspace logspace", -1, 2, 4)
case("linspace", 1, 2, 1)
case("fft_fftfreq fft_rfftfreq", 5, 0.5)
case("fft_fftfreq", 4)
for options in ((5,), (4, False), (1,)):
    case("hann_window hamming_window blackman_window bartlett_window kaiser_window", *options)
named("randint", 5, (2, 3))
named("randint", 2, 5, (2, 3))
named("randint_like", V, 5)
named("randint_like", V, 2, 5)
named("randperm", 4)
named(torch.normal, M, P(3))
named(torch.normal, 0.0, 1.0, (2, 3))
named("normal_ uniform_ random_ exponential_ cauchy_ log_normal_ kaiming_uniform_", M)
named("bernoulli_ geometric_", M, 0.3)

# Moves
case("permute", X, (2, 0, -2))
case("permute", R(3, 3, 3), 1, 2, 0)
case("transpose swapaxes swapdims movedim moveaxis", X, -1, 0)
case("movedim", X, (0, 1), (2, 0))
case("t adjoint", M)
for name in ("T", "H", "mT", "mH"):
    case(operator.attrgetter(name), C(2, 3))
case("view reshape", X, (4, -1))
case("view reshape", X, 2, 1, 2, 6)
case("reshape", R(1, 6, 1, 4), (2, 3, 1, 1, 2, 2))
case("view", X, T(6), 4)
bound_only("view", M, torch.int64)
case("view_as reshape_as", X, R(6, 4))
case("ravel flatten", X)
case("flatten", X, 1)
case("flatten", X, 0, -2)
case("flatten squeeze", R())
case("unflatten", X, 2, (2, 2))
case("squeeze", R(1, 3, 1))
case("squeeze unsqueeze", R(1, 3, 1), -1)
case("squeeze", R(1, 3, 1), (0, 1))
case(ranked("atleast_"), V, R())
bound_only("resize", M, 3, 2)
bound_only("resize_as", M, R(3, 2))
case("as_strided", R(8), (3, 4), (2, 1))
case(lambda x: x.T.as_strided((2, 2), (1, 2)), M)
bound_only(lambda x: x[:, :2].as_strided((3,), (1,)), M)
case("view_as_real", C(3))
case("view_as_complex", R(3, 2))
case("pixel_shuffle", R(1, 8, 1, 3), 2)
case("pixel_unshuffle", R(2, 2, 6), 2)
case("channel_shuffle native_channel_shuffle", R(1, 6, 2, 1), 2)
case("expand broadcast_to", R(2, 1, 4), (2, 2, 3, 4))
case("expand", R(2, 1), -1, 3)
case("expand_as", V, M)
case("broadcast_tensors", R(2, 1), V)
case("meshgrid", R(2), V, indexing="ij")
case("meshgrid", R(2), V, R(), indexing="xy")
case("repeat tile", M, (2, 1, 2))
case("repeat", R(2, 1), 1, 3)
case("tile", M, (2,))
case("repeat_interleave", M, 2, 1)
case("repeat_interleave", M, 2)
case("repeat_interleave", M, ORDER, -1)
case("repeat_interleave", M, T(2), 0)
case("repeat_interleave", ORDER)
case("cat concat concatenate", [M, R(2, 1), R(2, 2)], -1)
case("cat", [R(0), M, R(1, 3)])
case("cat", [M], axis=1)
case("stack", [M, R(2, 3)], -1)
case("stack hstack vstack row_stack dstack column_stack", [V, R(3)])
case("hstack vstack dstack column_stack", [M, R(2, 3)])
case("column_stack", [M, R(2)])
case("unbind", X, 1)
case("unbind", M)
case("split split_with_sizes", X, [1, 3], 2)
case("split unsafe_split chunk unsafe_chunk tensor_split", X, 2, 1)
case("tensor_split", X, [3, -3], 2)
case("tensor_split", X, T([1]), 2)
case("hsplit vsplit dsplit", X, [1])
case("roll", X, (-1, 5), (2, 1))
case("roll", M, 2)
if torch.__version__ >= "2.10":
    case("roll", M, T(1), 1)
case("fft_fftshift fft_ifftshift", M)
case("flip", X, (0, -1))
case("flip", X, 2, 1)
case("flipud fliplr reversed rot90", M)
for turns in (2, 3, -4):
    case("rot90", X, turns, (2, 1))
case("pad constant_pad_nd", X, (-1, 2, 0, 1))
case("pad", M, (1, 1), "constant", 2.5)
for mode in ("reflect", "replicate", "circular"):
    case("pad", R(1, 2, 4), (2, 3), mode)
    case("pad", R(1, 3, 5), (-1, 2, 1, -1), mode)
case("tril triu diagonal diag_embed diag", M)
case("tril triu diagonal diag_embed diag", M, -1)
case("diagonal", X, 1, 2, 0)
case("linalg_diagonal", X, offset=1)
case("diag", V, 1)
case("diag_embed", M, 1, 2, 0)
case("fill_diagonal", R(4, 2), 7.0)
case("fill_diagonal", R(5, 2), 7.0, True)

# Subscripts
_FIXED = [
    S[:, -2:, 1::2], S[-1, None, ..., 2], S[1, 0], [1, 0], S[1], S[None], S[...], S[:, [2, 0]], S[()], [1],
    S[[0, 1], :, [3, 0]], S[:, [[0], [2]], [1, 3]], [True, False], S[:, 2:1], S[1, :, range(2)],
]  # fmt: skip
for index in _FIXED:
    case(lambda x, index=index: x[index], X)
    case(assign(index), X, R(*X[index].shape))
_BY_TENSOR = [
    (lambda i: S[:, i], T([2, -3])), (lambda i: S[1, :, i], T([3, 0, 1])), (lambda i: S[:, i], T(2)),
    (lambda i: S[i, None, :, i], T([1, 0])), (lambda i: S[i], MASK), (lambda i: S[:, i, 1:], MASK[0]),
    (lambda i: S[:, :i], T(2)), (lambda i: S[..., i], T([[0, 1], [3, 2]])),
]  # fmt: skip
for index, tensor in _BY_TENSOR:
    case(lambda x, tensor, index=index: x[index(tensor)], X, tensor)
    case(assign(index), X, R(*X[index(tensor)].shape), tensor)
    case(assign(index), X, 2.5, tensor)
case(lambda x, mask, index: x[mask, index], X, T([False, True]), ORDER)
named(lambda x: x[:, np.array([2, 0])], X)
bound_only(lambda x: x[np.array(MASK)], X)
bound_only(lambda x: x[True], M)
case(assign(S[..., 1::2]), X, R(1, 1, 3, 1))
case(assign(0), N(9, 2, 3), 3 * V)
named(assign(lambda i: i), V, R(3), ORDER)  # a cell is written twice, and torch promises no order
case("index_put", M, (T([1, 0]), T([2, 2])), R(2))
case("index_put", R(3, 2), (ORDER,), R(3, 2), True)
case("index_put", M, (MASK,), R())
case("select", X, 1, -1)
case("narrow", X, 2, -3, 2)
case("select_scatter", X, R(2, 4), 1, -1)
case("slice_scatter", X, R(2, 3, 2), 2, 1, None, 2)
case("diagonal_scatter", M, R(2), 1)

# Indices that tensors hold
case("gather", X, -1, PICKS[:1])
case("take_along_dim", X, PICKS[:1], 2)
case("take_along_dim take", M, T([[5], [0]]))
case("index_select", X, 2, ORDER)
case("embedding", PICKS, R(4, 3))
case("embedding", R(4, 3), PICKS)
case("embedding", ORDER, R(3, 2), max_norm=0.7)
for mode in ("sum", "mean", "max"):
    case(F.embedding_bag, PICKS[0], R(4, 2), mode=mode)
    case(F.embedding_bag, T([1, 3, 0, 2]), R(4, 2), T([0, 3, 3]), mode=mode, padding_idx=0)
case(
    F.embedding_bag, ORDER, R(4, 2), T([0, 1, 3]), mode="sum", per_sample_weights=V, include_last_offset=True
)
case("one_hot", ORDER, 4)
case("masked_select", V, MASK)
case("nonzero argwhere where", MASK)
case("nonzero", MASK, as_tuple=True)
named("unique unique_consecutive", ORDER, return_inverse=True, return_counts=True)
case("bincount", ORDER)
case("bincount", ORDER, V, 5)
case("histc", M, 4)
case("histc", M, 3, -1, 1)
case("searchsorted", R(2, 4).sort().values, M)
case("searchsorted", T([0, 2, 2]), ORDER, right=True)
case("bucketize", M, V.sort().values)
case("isin", ORDER, T([2, 5]), invert=True)
case("isin", ORDER, 2)
named("multinomial", P(2, 3), 2)
case("scatter scatter_add", M, 1, T([[2, 0]]), R(2, 3))
case("scatter", M, 0, T([[1, 1, 0], [1, 0, 0]]), 2.5)
case("scatter_add", M, 1, T([[2, 2], [0, 1]]), R(2, 2))
case("scatter", M, 1, T([[2, 2], [0, 1]]), R(2, 2), reduce="multiply")
for reduction in ("sum", "prod", "mean", "amax", "amin"):
    for include_self in (True, False):
        case("scatter_reduce", V, 0, ORDER, R(3), reduction, include_self=include_self)
case("index_add", M, 1, ORDER, R(2, 3), alpha=2)
case("index_copy", M, 1, T([2, 0]), R(2, 2))
case("index_fill", M, 1, T([-1, 2]), 2.5)
case("index_reduce", M, 1, ORDER, R(2, 3), "amax")
case("put", M, T([4, -1]), R(2))
case("put", M, ORDER, V, True)
case("masked_scatter", M, MASK, R(2, 2))

# Reductions and order
_REDUCTIONS = "sum prod mean amax amin argmax argmin logsumexp max min nansum nanmean median nanmedian"
case(_REDUCTIONS + " var std var_mean std_mean count_nonzero", X, 1)
case(_REDUCTIONS + " norm linalg_vector_norm linalg_norm aminmax", M, dim=-1, keepdim=True)
case("sum mean max argmax var norm linalg_norm median trace aminmax", M)
case("sum mean amax var frobenius_norm", X, (2, 0))
case("sum", X, axis=1, keepdims=True)
case("sum", 3 * M, 0, dtype=torch.int64)
case("sum", R(0, 2), 0)
case("sum mean", R())
case("all any sum count_nonzero", MASK, 0)
bound_only(lambda mask: mask.any(dim=()), MASK)
case("sum", MASK, 1, dtype=torch.bool)
case("_is_all_true _is_any_true", MASK)
case("nansum nanmean nanmedian", T([[1.0, math.nan, 3.0, 4.0]]), 1)
case("var std", M, False)
case("var std", M, 1, False, True)
case("var", C(2, 3), 1, correction=0.5)
for order in (0, 1, 3, math.inf, -math.inf):
    case("norm linalg_vector_norm linalg_norm", M, order, 1)
for order in ("fro", "nuc", 1, -1, 2, math.inf):
    case("linalg_matrix_norm linalg_norm", X, order, (2, 1))
case("norm", M, "nuc")
case("cosine_similarity pairwise_distance linalg_vecdot", M, V)
case("linalg_vecdot", C(2, 3), C(2, 1), dim=0)
case("cumsum cumprod cummax cummin logcumsumexp", M, 1)
case("cummax", ORDER, 0)
case("diff", M)
case("diff", M, 2, 0, R(1, 3), R(2, 3))
case("sort argsort msort", M)
case("sort argsort", M, 0, True)
case("sort", ORDER, stable=True, descending=True)
named("argsort", ORDER)
case("topk kthvalue", X, 2, 1)
case("topk", M, 2, largest=False)
named("topk", M, 2, sorted=False)
named("mode", N(3, 2, 5))
case("quantile nanquantile", X, 0.3, 2)
bound_only("quantile", M, T([0.3, 0.6], dtype=torch.float64), 1)

# Normalisation and losses
case("layer_norm", R(2, 3, 2), (3, 2), R(3, 2), R(3, 2))
case("layer_norm rms_norm", M, (3,))
case("rms_norm", M, (3,), V, 0.1)
case("group_norm", R(2, 4, 3), 2, R(4), R(4))
for training in (True, False):
    case("batch_norm instance_norm", X, R(3), P(3), R(3), R(3), training)
    case("batch_norm instance_norm", X, R(3), R(3), R(3), P(3), training, 0.1, 0.01, False)
case("batch_norm", M, None, None, training=True)
case("instance_norm", X)
case(lambda *args: torch.native_batch_norm(*args, False, 0.1, 0.01)[0], X, R(3), R(3), R(3), P(3))
case("local_response_norm", R(1, 4, 2), 2, 0.5)
case("normalize", X)
case("normalize", X, 1, (0, 2))
case("normalize", M, dim=None)
case("_weight_norm", X, R(2, 1, 1))
case("_weight_norm", X, R(1, 1, 4), 2)
case("norm_except_dim", X, 2, 1)
case("norm_except_dim", M, 2, -1)
case("renorm", M, 2, 0, 0.5)
SIGNS, CHANCES = MASK.double() * 2 - 1, P(2, 3)
for reduction in ("mean", "sum", "none"):
    for loss in (F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss, F.kl_div, F.binary_cross_entropy):
        case(loss, P(2, 3), CHANCES, reduction=reduction)
    for loss in (F.cross_entropy, F.nll_loss):
        case(loss, R(3, 4), T([3, 1, 0]), P(4), ignore_index=1, reduction=reduction)
    case(F.cross_entropy, R(2, 3, 2), N(3, 2, 2), P(3), label_smoothing=0.2, reduction=reduction)
    case(F.cross_entropy, M, CHANCES, P(3), label_smoothing=0.2, reduction=reduction)
case("cross_entropy nll_loss", V, T(1))
case("cross_entropy", R(3, 4), T([3, -100, 0]))
case("mse_loss", M, V, size_average=False)
case("smooth_l1_loss", M, CHANCES, beta=0.5)
case("huber_loss", M, CHANCES, delta=0.5)
case("kl_div", M, R(2, 3), reduction="batchmean", log_target=True)
case("kl_div", V, CHANCES, reduction="batchmean")
case("binary_cross_entropy_with_logits", M, CHANCES, P(3), pos_weight=P(3))
case("poisson_nll_loss", P(2, 3), 3 * CHANCES, False, True)
case("poisson_nll_loss", M, CHANCES)
case("gaussian_nll_loss", M, CHANCES, P(2, 1), True)
case("soft_margin_loss hinge_embedding_loss", M, SIGNS)
case("margin_ranking_loss", M, CHANCES, SIGNS, 0.5)

# Products and attention
case("linear", X, R(5, 4), R(5))
case("linear", V, R(2, 3))
case("linear", M, V)
case("bilinear", M, R(2, 2), R(4, 3, 2), R(4))
case("matmul linalg_matmul", R(2, 1, 3, 2), R(2, 2, 1))
case("matmul mm spmm", M, R(3, 4))
case(lambda a, b: torch.sparse.mm(a.to_sparse(), b), M, R(3, 4))
case("matmul", R(2, 2), R(2, 2))
case("matmul bmm", X, R(2, 4, 1))
case("matmul mv inner", M, V)
case("matmul", V, X)
case("dot vdot inner outer ger", C(3), C(3))
case("addmm", R(4), M, R(3, 4))
case("addmv", R(2), M, V, beta=0)
case("baddbmm", R(1, 3, 2), X, R(2, 4, 2), beta=0.5, alpha=2)
if hasattr(F, "grouped_mm"):
    case(torch._grouped_mm, R(3, 4).float(), R(2, 4, 4).float(), T([1, 3], dtype=torch.int32))
for equation in ("btd->bdt", "btd->bt", "... d -> d ...", "tbd"):
    case("einsum", equation, X)
case("einsum", "btd,btd->btd", X, R(2, 1, 4))
case("einsum", "...ij,jik", [X, R(4, 3, 2)])
case("einsum", "btd,de,ef->btf", X, R(4, 2), R(2, 1))
case("einsum", "ii", R(3, 3))
case("einsum", "iij->ji", R(3, 3, 2))
case(lambda a, b: torch.einsum(a, [0, 1], b, [1], [0]), M, V)
case("tensordot", X, R(3, 4, 2))
case("tensordot", X, R(4, 2), ([0, -1], [1, 0]))
case("kron", M, R(2, 2))
case("kron", R(2), M)
case("cross linalg_cross", M, R(2, 3))
case("cdist", X, R(2, 4), 1.5)
QUERY, KEY, VALUE = R(1, 2, 3, 2), R(1, 2, 4, 2), R(1, 2, 4, 1)
case("scaled_dot_product_attention", QUERY, KEY, VALUE)
case("scaled_dot_product_attention", QUERY, KEY, VALUE, is_causal=True, scale=0.3)
case("scaled_dot_product_attention", R(4, 2), R(2, 2), R(2, 3), is_causal=True)
case("scaled_dot_product_attention", QUERY, KEY, VALUE, R(3, 4))
case("scaled_dot_product_attention", QUERY, KEY, VALUE, T([True, False, True, True]).expand(3, 4))
if torch.__version__ >= "2.5":
    case("scaled_dot_product_attention", R(1, 4, 1, 2), KEY, VALUE, enable_gqa=True)
named("scaled_dot_product_attention", QUERY, KEY, VALUE, dropout_p=0.5)
named("scaled_dot_product_attention", QUERY, KEY, VALUE, T([[-math.inf], [0], [0]]).double())
case("einops.rearrange", R(2, 3, 6), "b t (h e) -> (h b) 1 (e t)", h=2)
case("einops.rearrange", X, "... dim -> dim (...)", dim=4)
case("einops.rearrange", [M, R(2, 3)], "n b c -> b (c n)")
case("einops.repeat", M, "b c -> (y b) c 2", y=3)
for reduction in ("sum", "mean", "max", "min", "prod"):
    case("einops.reduce", X, "b t (c 2) -> c b ()", reduction)
bound_only("einops.reduce", M, "b c -> b", torch.logsumexp)
case("einops.einsum", X, R(4, 2), "... time width, width out -> ... out time")

# Windows and resampling
case("conv1d", R(2, 3, 7), R(2, 3, 3), R(2), 2, 3, 2)
case("conv1d", R(3, 5), R(2, 3, 4), padding="same")
case("conv1d", R(1, 3, 5), R(3, 1, 2), padding="valid", groups=3)
case("conv2d", R(1, 4, 3, 4), R(6, 2, 3, 2), None, (2, 1), (1, 0), 1, 2)
case("conv3d conv_transpose3d", VOLUME, R(1, 1, 2, 3, 2))
case("conv_transpose1d", R(1, 4, 3), R(4, 3, 3), R(6), 2, 1, 1, 2, 2)
case("conv_transpose1d", R(1, 2, 3), R(2, 3, 3), None, 2)
case("conv_transpose2d", R(2, 2, 3), R(2, 1, 3, 2), stride=(2, 3), padding=(1, 0))
case("unfold", R(2, 8, 2), 1, 3, 2)
case("unfold", IMAGE, (2, 3), (2, 1), 1, 2)
case("unfold", R(2, 3, 4), 2)
case("fold", R(1, 8, 6), (4, 3), 2, 1, 1, 2)
for rank, tensor in enumerate((R(1, 2, 7), IMAGE, VOLUME), 1):
    case(f"avg_pool{rank}d max_pool{rank}d adaptive_avg_pool{rank}d adaptive_max_pool{rank}d", tensor, 2)
    case(f"avg_pool{rank}d max_pool{rank}d max_pool{rank}d_with_indices", tensor, 3, 2, 1, ceil_mode=True)
    case(f"adaptive_max_pool{rank}d_with_indices", tensor, 3)
    case(f"lp_pool{rank}d", tensor.abs(), 3, 2, ceil_mode=True)
    case(
        f"max_unpool{rank}d",
        *getattr(F, f"max_pool{rank}d")(tensor, 2, return_indices=True),
        2,
        output_size=tensor.shape[2:],
    )
case("avg_pool1d", R(2, 6), 3, 1)
case("avg_pool1d", R(2, 5), 3, 1, 1)
case("avg_pool2d", IMAGE, 3, 2, 1, False, False)
case("avg_pool2d", IMAGE, (2, 3), divisor_override=5)
case("max_pool2d", IMAGE, 2, dilation=2)
case("adaptive_avg_pool2d", IMAGE, (None, 1))
for mode in ("nearest", "nearest-exact", "linear", "area"):
    case("interpolate", R(1, 2, 4), 7, mode=mode)
    case("interpolate", R(1, 1, 7), scale_factor=0.6, mode=mode)
for mode in ("bilinear", "bicubic"):
    case("interpolate", R(1, 1, 3, 5), (5, 3), mode=mode, align_corners=True)
    case("interpolate", R(1, 1, 3, 4), None, (1.5, 2), mode)
case("interpolate", VOLUME, (2, 2, 4), mode="trilinear")
case("interpolate", R(1, 1, 5), scale_factor=1.5, mode="linear", recompute_scale_factor=True)
bound_only("interpolate", IMAGE, scale_factor=2.1)
bound_only("interpolate", IMAGE, 2, mode="bilinear", antialias=True)
case("grid_sample", IMAGE, R(1, 3, 2, 2), align_corners=True)
case("grid_sample", IMAGE, R(1, 3, 2, 2), "nearest", "border", False)
case("grid_sample", VOLUME, P(1, 2, 1, 2, 3), align_corners=False)
for align_corners in (True, False):
    case("affine_grid", R(1, 2, 3), (1, 1, 2, 3), align_corners)

# Transforms, recurrence and matrices
for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    signal = R if kind in ("rfft", "ihfft") else C
    case(f"fft_{kind} fft_{kind}2 fft_{kind}n", signal(2, 3))
    case(f"fft_{kind}", signal(5, 2), 3, 0, "ortho")
    case(f"fft_{kind}", signal(3), 7, norm="forward")
    case(f"fft_{kind}n", signal(3, 2, 4), (3, 4), (2, 0), "ortho")
case("stft", R(2, 6), 4, 2, 3, P(3), return_complex=True)
case("stft", R(6), 4, 1, pad_mode="constant", normalized=True, return_complex=False)
STEPS = R(3, 2, 2)
for layer in (
    nn.LSTM(2, 3), nn.LSTM(2, 2, 2, bidirectional=True, proj_size=1, batch_first=True),
    nn.GRU(2, 1, 2, bias=False, batch_first=True), nn.RNN(2, 3), nn.RNN(2, 1, nonlinearity="relu"),
):  # fmt: skip
    name = {"RNN_TANH": "rnn_tanh", "RNN_RELU": "rnn_relu"}.get(layer.mode, layer.mode.lower())
    _, state = layer.double()(STEPS)
    state = [R(*part.shape) for part in state] if name == "lstm" else R(*state.shape)
    weights = [weight.detach() for weight in layer.parameters()]
    options = layer.bias, layer.num_layers, 0.0, False, layer.bidirectional
    case(name, STEPS, state, weights, *options, layer.batch_first)
    bound_only(name, R(5, 2), T([3, 2] if layer.batch_first else [2, 2, 1]), state, weights, *options)
case("lstm_cell", M, [R(2, 2), R(2, 2)], R(8, 3), R(8, 2), R(8), R(8))
case("gru_cell", M, R(2, 2), R(6, 3), R(6, 2), R(6), R(6))
case("rnn_tanh_cell rnn_relu_cell", M, R(2, 2), R(2, 3), R(2, 2))
case("_pack_padded_sequence", X, T([3, 1]), True)
case("_pack_padded_sequence", STEPS, T([2, 2]), False)
case("_pad_packed_sequence", R(4, 2), T([2, 1, 1]), True, 0.5, 4)
SQUARE = R(2, 2, 2)
SYMMETRIC = SQUARE @ SQUARE.mT + torch.eye(2)
case("inverse linalg_inv det linalg_det slogdet linalg_slogdet linalg_svdvals", SQUARE)
case("logdet", SYMMETRIC)
case("matrix_power linalg_matrix_power", SQUARE, 3)
case("linalg_solve", SQUARE, R(2, 2, 3))
named(
    "cholesky_inverse matrix_exp pinverse linalg_cholesky linalg_matrix_exp linalg_pinv linalg_qr", SYMMETRIC
)
named("linalg_svd linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh", SYMMETRIC)
for name in filter(lambda name: hasattr(torch, name), ("cholesky", "qr")):
    named(name, SYMMETRIC)
bound_only("cholesky_solve linalg_lstsq", SQUARE, SYMMETRIC)
bound_only("linalg_solve_triangular", SQUARE, SYMMETRIC, upper=True)

# Random ops without a formula
bound_only(torch.binomial, T([3.0, 4.0]), T([0.0, 1.0]))
for sampler in (torch._standard_gamma, torch._sample_dirichlet):
    bound_only(sampler, P(6, 6))
bound_only(torch.native_dropout, M, 0.0, True)
for pool in (F.fractional_max_pool2d, F.fractional_max_pool2d_with_indices):
    bound_only(pool, IMAGE, 2, 1)
for pool in (F.fractional_max_pool3d, F.fractional_max_pool3d_with_indices):
    bound_only(pool, VOLUME, 2, 1)

# Values that leave
for escape in (bool, int, float, complex, operator.index, torch.Tensor.item, torch.Tensor.tolist):
    bound_only(escape, T(2))
for escape in (torch.is_nonzero, torch.Tensor.numpy, np.asarray, torch.Tensor.__dlpack__, "{:d}".format):
    bound_only(escape, T(2))
for escape in (operator.contains, torch.equal, torch.allclose):
    bound_only(escape, V, V)
