"""Ops in which one cell of each operand makes one cell of the result."""

import math

from shapetrace.ops.expressions import Apply, CellExpr, External, Read, apply, choose, equal
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import defined, erf, exp, floor, log, log1p, maximum, minimum, sqrt
from shapetrace.ops.parameters import Cell, Ignored, MaskCell, NotCovered, TensorCell
from shapetrace.ops.registry import Trait, op
from shapetrace.ops.synonyms import standard_name

_EITHER_WAY = ("input", "other")


# These build their `Apply` directly, so that a `* 1` in the model stays a product.
@op("elementwise", unordered=_EITHER_WAY)
def add(y: Result, input: Cell, other: Cell, *, alpha: float = 1) -> CellExpr:
    return Apply("logical_or" if y.dtype == "bool" else "add", (input, alpha * other))


@op("elementwise", "sub subtract")
def subtract(input: Cell, other: Cell, *, alpha: float = 1) -> CellExpr:
    return Apply("subtract", (input, alpha * other))


@op("elementwise", "mul multiply", unordered=_EITHER_WAY)
def multiply(input: Cell, other: Cell) -> CellExpr:
    return Apply("multiply", (input, other))


@op("elementwise", "div divide truediv true_divide")
def divide(input: Cell, other: Cell, *, rounding_mode: str | None = None) -> CellExpr:
    quotient = Apply("floor_divide" if rounding_mode == "floor" else "divide", (input, other))
    return apply("trunc", quotient) if rounding_mode == "trunc" else quotient


@op("elementwise", "pow float_power", aliases={"other": "exponent"})
def power(input: Cell, exponent: Cell) -> CellExpr:
    return Apply("power", (input, exponent))


@op("elementwise", "neg negative")
def negate(input: Cell) -> CellExpr:
    return -input


_NUMPY_NAMES = {
    "eq": "equal", "conj_physical": "conj", "modified_bessel_i0": "i0", "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
}  # fmt: skip


def _by_name(y: Result, *args: CellExpr) -> CellExpr:
    name = standard_name(y.name)
    return Apply(_NUMPY_NAMES.get(name, name), args)


_OF_ONE = """
    abs absolute sign signbit ceil floor trunc fix sqrt square exp exp2 expm1 log log2 log10 log1p sin cos
    tan sinh cosh asin acos atan asinh acosh atanh arcsin arccos arctan arcsinh arccosh arctanh sinc deg2rad
    rad2deg erf erfc ndtri lgamma gammaln i0 modified_bessel_i0 isnan isinf isfinite logical_not angle conj
    conj_physical pos positive digamma psi erfcx i0e i1 i1e airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1
    modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0
    scaled_modified_bessel_k1 spherical_bessel_j0
"""
_OF_TWO = """
    floordiv floor_divide mod remainder fmod atan2 arctan2 hypot copysign logaddexp logaddexp2 fmax fmin gcd
    lcm logical_and logical_or logical_xor lshift rshift bitwise_left_shift bitwise_right_shift heaviside
    nextafter igamma igammac gammainc gammaincc mvlgamma multigammaln zeta hermite_polynomial_h
    hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p
""" + " ".join(f"{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw")


@op("elementwise", _OF_ONE)
@op("elementwise", "real imag", Trait.PROPERTY)
def function_of_one(y: Result, input: Cell) -> CellExpr:
    return _by_name(y, input)


@op("elementwise", _OF_TWO, aliases=dict.fromkeys(["n", "p", "values"], "other"))
def function_of_two(y: Result, input: Cell, other: Cell) -> CellExpr:
    return _by_name(y, input, other)


@op("elementwise", "max min maximum minimum", unordered=_EITHER_WAY)
def larger_or_smaller(y: Result, input: Cell, other: TensorCell) -> CellExpr:
    return _by_name(y, input, other)


@op("elementwise", "eq ne lt le gt ge not_equal less less_equal greater greater_equal")
def compare(y: Result, input: Cell, other: Cell) -> CellExpr:
    return _by_name(y, input, other)


@op("elementwise", "and or xor bitwise_and bitwise_or bitwise_xor")
def bitwise(y: Result, input: Cell, other: Cell) -> CellExpr:
    kind = "logical_" if y.dtype == "bool" else "bitwise_"
    return Apply(kind + y.name.removeprefix("bitwise_"), (input, other))


@op("elementwise", "invert bitwise_not")
def invert(y: Result, input: Cell) -> CellExpr:
    return (
        255 - input
        if y.dtype == "uint8"
        else Apply("logical_not" if y.dtype == "bool" else "invert", (input,))
    )


@op("elementwise", "round")
def rounded(input: Cell, *, decimals: int = 0) -> CellExpr:
    return apply("round", input * 10**decimals) / 10**decimals


@op("elementwise", "clamp clip")
def clamp(input: Cell, min: Cell | None = None, max: Cell | None = None) -> CellExpr:
    raised = input if min is None else maximum(input, min)
    return raised if max is None else minimum(raised, max)


@op("elementwise", wording="clamp")
def clamp_min(input: Cell, min: Cell) -> CellExpr:
    return maximum(input, min)


@op("elementwise", wording="clamp")
def clamp_max(input: Cell, max: Cell) -> CellExpr:
    return minimum(input, max)


@op("elementwise", wording="mask")
def masked_fill(y: Result, input: Cell, mask: Cell, value: Cell) -> CellExpr:
    return choose(mask, y.stored(value), input)


@op("elementwise", wording="choose")
def where(condition: MaskCell, input: Cell, other: Cell) -> CellExpr:
    if isinstance(input, Read) and input.tensor.dtype == "bool":
        raise NotCovered  # the record does not tell this from `condition.where(input, other)`
    return choose(condition, input, other)


@op("elementwise", "where", wording="choose")
def where_method(input: Cell, condition: MaskCell, other: Cell) -> CellExpr:
    return choose(condition, input, other)


@op("elementwise")
def reciprocal(input: Cell) -> CellExpr:
    return 1 / input


@op("elementwise")
def rsqrt(input: Cell) -> CellExpr:
    return 1 / sqrt(input)


@op("elementwise")
def lerp(input: Cell, end: Cell, weight: Cell) -> CellExpr:
    return input + weight * (end - input)


@op("elementwise")
def addcmul(input: Cell, tensor1: Cell, tensor2: Cell, *, value: float = 1) -> CellExpr:
    return input + value * tensor1 * tensor2


@op("elementwise")
def addcdiv(input: Cell, tensor1: Cell, tensor2: Cell, *, value: float = 1) -> CellExpr:
    return input + value * tensor1 / tensor2


@op("elementwise")
def ldexp(input: Cell, other: Cell) -> CellExpr:
    return input * 2.0**other


@op("elementwise", "complex")
def from_parts(real: Cell, imag: Cell) -> CellExpr:
    return real + apply("multiply", imag, 1j)


@op("elementwise")
def polar(abs: Cell, angle: Cell) -> CellExpr:
    return abs * exp(apply("multiply", angle, 1j))


@op("elementwise")
def polygamma(n: Cell, input: Cell) -> CellExpr:
    is_method = isinstance(n, Read)  # `x.polygamma(n)`
    return Apply("polygamma", (input, n) if is_method else (n, input))


@op("elementwise")
def frexp(y: Result, input: Cell) -> CellExpr:
    exponent = choose(equal(input, 0), 0, floor(apply("log2", abs(input))) + 1)
    return exponent if y.number else input / 2.0**exponent


@op("elementwise")
def isreal(input: Cell) -> CellExpr:
    return equal(apply("imag", input), 0)


@op("elementwise", "isposinf isneginf")
def is_one_infinity(y: Result, input: Cell) -> CellExpr:
    return equal(input, math.inf if y.name == "isposinf" else -math.inf)


@op("elementwise")
@defined
def isclose(
    input: Cell, other: Cell, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> CellExpr:
    if equal_nan:
        both = apply("logical_and", apply("isnan", input), apply("isnan", other))
        return apply("logical_or", both, isclose(input, other, rtol, atol))
    distance = abs(input - other)
    return choose(apply("isfinite", distance), distance <= atol + rtol * abs(other), equal(input, other))


_LARGEST = {"float64": 1.7976931348623157e308, "float16": 65504.0, "bfloat16": 3.3895313892515355e38}


@op("elementwise")
def nan_to_num(
    y: Result, input: Cell, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> CellExpr:
    if "complex" in y.dtype:
        raise NotCovered
    largest = _LARGEST.get(y.dtype, 3.4028234663852886e38)
    return finite(input, nan, largest if posinf is None else posinf, -largest if neginf is None else neginf)


@defined
def finite(input: CellExpr, nan: float, posinf: float, neginf: float) -> CellExpr:
    infinite = choose(input > 0, posinf, neginf)
    return choose(apply("isfinite", input), input, choose(apply("isnan", input), nan, infinite))


@op("elementwise")
@defined
def sgn(input: Cell) -> CellExpr:
    return choose(equal(input, 0), 0, input / abs(input))


@op("elementwise")
@defined
def frac(input: Cell) -> CellExpr:
    return input - apply("trunc", input)


@op("elementwise")
@defined
def xlogy(input: Cell, other: Cell) -> CellExpr:
    return choose(equal(input, 0), 0, input * log(other))


@op("elementwise")
@defined
def xlog1py(input: Cell, other: Cell) -> CellExpr:
    return choose(equal(input, 0), 0, input * log1p(other))


@op("elementwise")
@defined
def entr(input: Cell) -> CellExpr:
    return choose(input < 0, -math.inf, -xlogy(input, input))


@op("elementwise")
@defined
def logit(input: Cell, eps: float | None = None) -> CellExpr:
    share = input if eps is None else clamp(input, eps, 1 - eps)
    return log(share / (1 - share))


@op("elementwise")
@defined
def ndtr(input: Cell) -> CellExpr:
    return (1 + erf(input / sqrt(2))) / 2


@op("elementwise")
def log_ndtr(input: Cell) -> CellExpr:
    return log(ndtr(input))


@op("elementwise")
@defined
def erfinv(input: Cell) -> CellExpr:
    return apply("ndtri", (input + 1) / 2) / sqrt(2)


@op("elementwise")
def fake_quantize_per_tensor_affine(
    input: Cell, scale: float, zero_point: int, quant_min: int, quant_max: int
) -> CellExpr:
    return (clamp(rounded(input / scale) + zero_point, quant_min, quant_max) - zero_point) * scale


@op("elementwise")
def quantize_per_tensor(input: Cell, scale: float, zero_point: int, dtype: Ignored) -> None:
    """The record does not keep a quantised tensor's integers."""


@op("elementwise", "bernoulli poisson")
def draw(y: Result, input: Cell, generator: Ignored = None) -> CellExpr:
    return External(y.name, (input,), y.position)
