"""Ops whose output has an element for each element of their inputs."""

from shapetrace.capture.axes.algebra.polynomials import ONE, Expr, constant, unknown
from shapetrace.capture.axes.algebra.rounding import divide, floor_divide
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.step import SAME, Result, Step, axes_from, replaced

TWO = constant(2)

_ARITHMETIC = """
    add sub mul div pow neg abs sqrt rsqrt exp log sin cos square clamp radd rsub rmul rdiv rtruediv
    rpow rmod rfloordiv truediv floordiv mod iadd isub imul idiv itruediv ifloordiv imod ipow and or xor
    ror rxor iand ior ixor invert pos lshift rshift rlshift rrshift ilshift irshift eq ne lt le gt ge
    subtract multiply divide negative absolute true_divide floor_divide greater greater_equal less
    less_equal not_equal masked_fill maximum minimum complex polar isclose isfinite isreal clip fix
    arccos arcsin arctan arctan2 arccosh arcsinh arctanh heaviside ndtr expit gammaln psi multigammaln
    log_ndtr real imag conj angle fake_quantize_per_tensor_affine
"""


@rule("elementwise", _ARITHMETIC, by_axes=True)
@rule("repeat", "broadcast_tensors", by_axes=True)
def elementwise(step: Step) -> Result:
    first = step.inputs[0] if step.inputs else ()  # `torch.div(7, 2)` has no tensor among its operands
    count = len(step.inputs) - ("out" in step.kwargs and step.kwargs["out"] is not None)
    if step.inputs.count(first) == len(step.inputs):
        step.links[:count] = [SAME[len(first)]] * count
        return first
    if count == 2 and len(first) == len(step.inputs[1]):
        step.links[:2] = [SAME[len(first)]] * 2
        pairs = enumerate(zip(first, step.inputs[1]))
        return tuple([a if a is b else step.meet(((0, axis), (1, axis))) for axis, (a, b) in pairs])
    return step.broadcast(range(count))


@rule("elementwise", "where")
def where(step: Step) -> Result:
    if len(step.args) + len(step.kwargs) > 1:
        return elementwise(step)
    step.family = "other"
    step.consume()
    return (unknown(step.shapes[0][0], computed=True),)


_ACTIVATIONS = """
    relu relu6 gelu silu mish elu selu celu leaky_relu rrelu sigmoid logsigmoid log_sigmoid hardsigmoid tanh
    hardtanh hardswish softplus softsign softshrink hardshrink tanhshrink threshold _threshold
"""
_DROPOUTS = "dropout dropout1d dropout2d dropout3d alpha_dropout feature_dropout feature_alpha_dropout"
_COPIES = """
    clone contiguous detach data to type type_as cpu cuda float double half bfloat16 int long short char byte
    bool cfloat cdouble requires_grad pin_memory share_memory resolve_conj resolve_neg as_subclass to_dense
    to_sparse to_sparse_csr to_sparse_coo coalesce dequantize alias deepcopy grad
"""
_FILLS = """
    zeros_like ones_like empty_like full_like rand_like randn_like randint_like zero fill uniform normal_
    random exponential geometric cauchy log_normal constant kaiming_uniform kaiming_normal trunc_normal
"""


@rule("activation", _ACTIVATIONS, by_axes=True)
@rule("dropout", _DROPOUTS, by_axes=True)
@rule("copy", _COPIES, by_axes=True)
@rule("factory", _FILLS, by_axes=True)
@rule("elementwise", "tril triu bucketize isin bernoulli poisson quantize_per_tensor", by_axes=True)
@rule("other", "fill_diagonal", by_axes=True)
def same_axes(step: Step) -> Result:
    return step.keep()


@rule("activation", "prelu", by_axes=True)
def prelu(step: Step) -> Result:
    if step.inputs[1] and step.inputs[1][0].value != 1:
        step.agree((0, 1), (1, 0))
        step.link(1, (1,))
    return step.keep()


@rule("activation", "glu")
def glu(step: Step) -> Result:
    [axis] = axes_from(step.dim(1, -1), len(step.inputs[0]))
    axes = step.keep((axis,))
    half = divide(axes[axis], TWO)
    return replaced(axes, axis, half)


@rule("assign", "copy", by_axes=True)
def copy(step: Step) -> Result:
    write_into(step, step.keep(), 1, [(0, axis) for axis in range(len(step.inputs[0]))])
    return step.inputs[0]


def write_into(
    step: Step, region: tuple[Expr, ...], place: int, sources: list[tuple[int, int] | None]
) -> None:
    """An operand is broadcast into `region`. `sources` are the axes of the target that its axes lie along."""
    value = step.inputs[place]
    links: list[int | None] = [None] * len(value)
    for back in range(1, min(len(value), len(region)) + 1):
        source = sources[-back]
        links[-back] = source and source[1]
        if value[-back].value == 1:
            continue
        step.equate(region[-back], value[-back])
        if source and region[-back].value != value[-back].value:
            step.clash(source, (place, -back))
    step.link(place, links)


@rule("softmax", "softmax log_softmax softmin _softmax")
@rule("cumulative", "cumsum cumprod cummax cummin logcumsumexp")
def along_dim(step: Step) -> Result:
    rank = len(step.inputs[0])
    # Without `dim`, softmax picks an axis by rank.
    return step.keep(axes_from(step.dim(1, 0 if rank in (1, 3) else 1), rank))


@rule("softmax", "gumbel_softmax")
def gumbel_softmax(step: Step) -> Result:
    return step.keep(axes_from(step.dim(4, -1), len(step.inputs[0])))


@rule("sort", "sort argsort msort")
def sort(step: Step) -> Result:
    return step.keep(axes_from(0 if step.name == "msort" else step.dim(1, -1), len(step.inputs[0])))


@rule("roll", "roll")
def roll(step: Step) -> Result:
    return step.keep(axes_from(step.arg(2, "dims"), len(step.inputs[0])))


@rule("roll", "fft_fftshift fft_ifftshift")
def fftshift(step: Step) -> Result:
    return step.keep(axes_from(step.dim(1), len(step.inputs[0])))


@rule("flip", "flip flipud fliplr")
def flip(step: Step) -> Result:
    dims = {"flipud": (0,), "fliplr": (1,)}.get(step.name) or step.spread(1, "dims")
    return step.keep(axes_from(dims, len(step.inputs[0])) if dims else ())


@rule("other", "inv inverse cholesky matrix_exp matrix_power cholesky_inverse cholesky_solve", by_axes=True)
def of_matrices(step: Step) -> Result:
    rank = len(step.inputs[0])
    return step.keep((rank - 2, rank - 1))


@rule("other", "searchsorted", by_axes=True)
def searchsorted(step: Step) -> Result:
    return step.keep(place=1) if len(step.inputs) > 1 else ()


@rule("reshape", "view_as_real", by_axes=True)
def view_as_real(step: Step) -> Result:
    return (*step.keep(), TWO)


@rule("reshape", "view_as_complex", by_axes=True)
def view_as_complex(step: Step) -> Result:
    axes = step.inputs[0]
    step.link(0, (*range(len(axes) - 1), None), (len(axes) - 1,))
    step.equate(axes[-1], TWO)
    return axes[:-1]


@rule("fft", "fft_fft fft_ifft fft_rfft fft_irfft fft_hfft fft_ihfft")
@rule(
    "fft",
    " ".join(
        f"fft_{kind}{rank}" for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for rank in "2n"
    ),
)
def fourier(step: Step) -> Result:
    kind = step.name.removeprefix("fft_")
    axes = list(step.inputs[0])
    if kind[-1] in "2n":
        lengths = step.arg(1, "s")
        dims = step.dim(2, (-2, -1) if kind[-1] == "2" else range(-len(lengths or axes), 0))
        dims = [dims] if isinstance(dims, int) else list(dims)
    else:
        lengths, dims = [step.arg(1, "n")], [step.dim(2, -1)]
    given = {dim: length for dim, length in zip(dims, lengths or ()) if length is not None and length != -1}
    step.keep(axes_from(dims, len(axes)))
    for dim, length in given.items():
        axes[dim] = step.size(length)
    last = dims[-1]
    if kind.startswith(("rfft", "ihfft")):
        axes[last] = half_spectrum(axes[last])
    elif kind.startswith(("irfft", "hfft")) and last not in given:
        axes[last] = (axes[last] - ONE) * TWO
    return tuple(axes)


def half_spectrum(length: Expr) -> Expr:
    return floor_divide(length, TWO) + ONE
