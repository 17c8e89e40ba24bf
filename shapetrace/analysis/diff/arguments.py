"""An op's arguments apart from their spelling: `softmax(-1)` and `softmax(dim=2)` say the same of a cube.

An op that the tables do not know keeps its arguments as written, so a doubt counts as a difference.
"""

from collections.abc import Hashable
from math import inf

from shapetrace.records.schema import Op, Run, Value, tensors_in


def _by_name(table: dict[str, str]) -> dict[str, list[str]]:
    return {name: parameters.split() for names, parameters in table.items() for name in names.split()}


# The parameters that follow the first.
_PARAMETERS = _by_name({
    "sum nansum mean nanmean prod amax amin argmax argmin all any logsumexp median max min": "dim keepdim",
    "var std var_mean std_mean": "dim unbiased keepdim",
    "softmax log_softmax cumsum cumprod cat concat stack unbind glu": "dim",
    "sort argsort": "dim descending",
    "topk": "k dim largest sorted",
    "chunk": "chunks dim",
    "split": "split_size dim",
    "gather index_select select": "dim index",
    "scatter scatter_add": "dim index src",
    "narrow": "dim start length",
    "roll": "shifts dims",
    "repeat_interleave": "repeats dim",
    "transpose swapaxes swapdims": "dim0 dim1",
    "unfold": "dimension size step",
    "add sub mul div matmul remainder": "other",
    "pow": "exponent",
    "clamp clip": "min max",
    "masked_fill": "mask value",
    "tril triu": "diagonal",
    "pad": "pad mode value",
    "dropout": "p training inplace",
    "leaky_relu": "negative_slope inplace",
    "linear": "weight bias",
    "conv1d conv2d conv3d": "weight bias stride padding dilation groups",
    "avg_pool1d avg_pool2d avg_pool3d": "kernel_size stride padding ceil_mode count_include_pad",
    "max_pool1d max_pool2d max_pool3d": "kernel_size stride padding dilation ceil_mode",
    "layer_norm": "normalized_shape weight bias eps",
    "fft_fft fft_ifft fft_rfft fft_irfft": "n dim norm",
})  # fmt: skip
_SYNONYMS = {"input": "0", "tensors": "0", "axis": "dim", "keepdims": "keepdim"}
_LISTS_OF_AXES = ("permute", "flip")
_AXES = ("dim", "dims", "dim0", "dim1", "dimension")
_SETTLED_BY_RESULT = _by_name({
    "view reshape flatten unflatten squeeze unsqueeze expand broadcast_to repeat to type": "",
    "zeros ones empty rand randn new_zeros new_ones new_empty": "",
}).keys()  # fmt: skip
# The result's dtype is compared in any case, and the rest change no value.
_IGNORED = frozenset({"dtype", "device", "requires_grad", "non_blocking", "inplace", "_stacklevel"})
_DEFAULTS: dict[str, Value] = {
    "keepdim": False, "descending": False, "largest": True, "sorted": True, "alpha": 1, "diagonal": 0,
    "approximate": "none", "ceil_mode": False, "return_indices": False, "is_causal": False, "dropout_p": 0,
}  # fmt: skip
_DEFAULT_AXIS = {"cat": 0, "stack": 0, "unbind": 0, "chunk": 0, "split": 0, "topk": -1, "sort": -1}
_WHOLE = {"slice": [None, None, None]}
_ELLIPSIS = {"text": "..."}


def written_arguments(op: Op) -> dict[str, Value]:
    """By name where that is known, else by position; without those that are left at their default."""
    name, args = op.name.removesuffix("_"), op.args
    known = _PARAMETERS.get(name, [])
    if name in _LISTS_OF_AXES and len(args) > 1:
        named = {"0": args[0], "dims": args[1] if type(args[1]) is list else args[1:]}
    else:
        named = {known[n - 1] if 0 < n <= len(known) else str(n): value for n, value in enumerate(args)}
    for key, value in op.kwargs.items():
        named[_SYNONYMS.get(key, key)] = value
    if name in _DEFAULT_AXIS:
        named.setdefault("dim", _DEFAULT_AXIS[name])
    is_settled = name in _SETTLED_BY_RESULT and op.error is None

    def position(argument: tuple[str, Value]) -> tuple[float, str]:
        key = argument[0]
        return int(key) if key.isdecimal() else known.index(key) + 1 if key in known else inf, key

    in_order = sorted(named.items(), key=position) if op.kwargs else named.items()
    return {
        key: value
        for key, value in in_order
        if value is not None and key not in _IGNORED and value != _DEFAULTS.get(key)
        if not is_settled or (type(value) is dict and "tensor" in value)
    }


def frozen(value: Value) -> Hashable:
    """All tensors look alike here: which ones an op reads is a matter of wiring."""
    if type(value) is list:
        return tuple([frozen(item) for item in value])
    if type(value) is dict:
        return ("tensor",) if "tensor" in value else tuple([(k, frozen(v)) for k, v in value.items()])
    return value


def _plain_index(index: Value, shape: tuple[int, ...]) -> Hashable:
    """The positions that a basic index selects, axis by axis."""
    items = index if type(index) is list else [index]
    # A flat list of ints may be a tuple, one int per axis, or a list of rows; the record does not say which.
    if all(type(item) is int for item in items) and len(items) > 1:
        return frozen(index)
    if _ELLIPSIS in items:
        place = items.index(_ELLIPSIS)
        skipped = len(shape) - sum(item is not None for item in items) + 1
        items = [*items[:place], *[_WHOLE] * skipped, *items[place + 1 :]]
    sizes = iter(shape)
    selected: list[Hashable] = []
    for item in items:
        size = 0 if item is None else next(sizes, 0)
        bounds = item.get("slice") if type(item) is dict else None
        if item is None or type(item) is int:
            selected.append(item + size if item and item < 0 else item)
        elif bounds and all(bound is None or type(bound) is int for bound in bounds):
            positions = range(size)[slice(*bounds)]
            selected.append(":" if len(positions) == size else positions)
        else:
            return frozen(index)
    while selected and selected[-1] == ":":
        selected.pop()
    return tuple(selected)


def _plain_axes(value: Value, rank: int) -> Hashable:
    axes = value if type(value) is list else [value]
    if rank and all(type(axis) is int for axis in axes):
        return tuple([axis % rank for axis in axes])
    return frozen(value)


def plain_arguments(run: Run, op: Op, written: dict[str, Value]) -> dict[str, Hashable]:
    """`written`, with axes and indices resolved against the operand's shape."""
    plain = {key: frozen(value) for key, value in written.items()}
    first = next(tensors_in(written.get("0")), None)
    name = op.name.removesuffix("_")
    if "dropout" in name and written.get("p") == 0:
        plain["training"] = False
    if first is None or op.error is not None:
        return plain
    shape = run.tensors[first].shape
    if name in ("getitem", "setitem") and "1" in written:
        plain["1"] = _plain_index(written["1"], shape)
    elif name in _PARAMETERS or name in _LISTS_OF_AXES:
        for key in _AXES:
            if key in written:
                plain[key] = _plain_axes(written[key], len(shape) + (name == "stack"))
        if "dim0" in plain and "dim1" in plain:
            plain["dim0"] = plain["dim1"] = frozenset([plain["dim0"], plain["dim1"]])
    return plain


def is_axis(parameter: str) -> bool:
    return parameter in _AXES


def commutes(op: Op, written: dict[str, Value]) -> bool:
    return op.name in ("add", "mul", "maximum", "minimum") and len(written) == len(op.inputs) == 2
