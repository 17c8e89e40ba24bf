"""Torch's several names for one function. Sharing an entry is not enough: `sin` and `cos` do too."""

from functools import cache

SYNONYMS = {
    "subtract": "sub", "multiply": "mul", "divide": "div", "truediv": "div", "true_divide": "div",
    "floordiv": "floor_divide", "mod": "remainder", "negative": "neg", "pos": "positive", "absolute": "abs",
    "fix": "trunc", "clip": "clamp", "max": "maximum", "min": "minimum", "expit": "sigmoid",
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh",
    "acosh": "arccosh", "atanh": "arctanh",
    "gammaln": "lgamma", "psi": "digamma", "gammainc": "igamma", "gammaincc": "igammac",
    "multigammaln": "mvlgamma",
    "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "invert": "bitwise_not",
    "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift",
    "swapaxes": "transpose", "swapdims": "transpose", "moveaxis": "movedim", "adjoint": "mH",
    "broadcast_to": "expand", "concat": "cat", "concatenate": "cat", "row_stack": "vstack",
    "split_with_sizes": "split", "argwhere": "nonzero", "ger": "outer",
    "linalg_matmul": "matmul", "linalg_inv": "inverse", "linalg_det": "det", "linalg_slogdet": "slogdet",
    "linalg_matrix_power": "matrix_power", "linalg_matrix_exp": "matrix_exp",
}  # fmt: skip


@cache
def standard_name(name: str) -> str:
    """The same for all of a function's names. An in-place form keeps its underscore."""
    plain = name.removeprefix("special_").removesuffix("_")
    return SYNONYMS.get(plain, plain) + "_" * name.endswith("_")
