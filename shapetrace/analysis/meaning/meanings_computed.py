"""Titles and sentences for the ops that compute."""

from math import prod

from shapetrace.analysis.meaning.reading import Describer, Reading, Said
from shapetrace.analysis.phrases import Code, Phrase, axis_name, axis_of, phrase, size_of
from shapetrace.records.schema import Op

_ARITHMETIC = {
    name: kind
    for kind, names in {
        "add": "add radd", "subtract": "sub rsub subtract", "multiply": "mul multiply",
        "divide": "div divide true_divide rdiv", "negate": "neg", "mask": "masked_fill", "choose": "where",
        "compare": "gt lt ge le eq ne",
    }.items()
    for name in names.split()
}  # fmt: skip
_STATISTICS = {
    "mean": "mean", "sum": "sum", "max": "max", "amax": "max", "min": "min", "amin": "min", "var": "var",
    "std": "std", "norm": "norm", "linalg_norm": "norm", "linalg_vector_norm": "norm",
}  # fmt: skip


def arithmetic_of(op: Op) -> str | None:
    return _ARITHMETIC.get(op.name.rstrip("_"))


def statistic_of(op: Op) -> Phrase | Code:
    return phrase(f"statistic.{_STATISTICS[op.name]}") if op.name in _STATISTICS else Code(op.name)


def _linear(r: Reading) -> Said:
    weight = r.run.tensors[r.op.inputs[1]]
    if r.op.name != "linear" or len(weight.shape) != 2 or not r.before:
        return _product(r)
    features, count = len(r.before) - 1, prod(r.before[:-1])
    rows = r.old(range(features)).text
    return r.say(
        "linear",
        old=r.old([features]),
        new=r.new([features]),
        weight=r.shape(weight.id),
        count=count,
        rows=Code(f"{rows} = {count}" if rows and rows != str(count) else str(count)),
        product=Code(f"{r.before} @ {weight.shape[::-1]} = {r.after}"),
    )


def _product(r: Reading) -> Said:
    run, op, action = r.run, r.op, r.action
    places = [place for place, along in enumerate(action.along) if along]
    if not places:
        return r.say("outer", new=r.shape(r.output))
    first, last = places[0], places[-1]
    summed = action.along[first]
    weight = run.tensors[op.inputs[last]]
    made = [link for link in action.links[last] if link is not None and link not in action.links[first]]
    if weight.kind == "parameter" and len(weight.shape) == 2 and len(summed) == len(made) == 1:
        fields = {"old": size_of(run, op.inputs[first], summed[0]), "new": r.new(made)}
        return phrase("title.linear", **fields), phrase(
            "sentence.weights", weight=r.shape(weight.id), **fields
        )
    axes = tuple(axis_of(run, op.inputs[first], axis) for axis in summed)
    return r.say("matmul", axes=axes, result=r.shape(r.output))


def _conv(r: Reading) -> Said:
    weight = r.run.tensors[r.op.inputs[1]].shape
    kernel = weight[2:]
    channel = len(r.before) - len(kernel) - 1
    spatial = list(range(channel + 1, len(r.before)))
    window: object = Code(" × ".join(map(str, kernel)))
    dilation = r.argument(5, "dilation", 1)
    gaps = dilation if isinstance(dilation, list) else [dilation]
    if any(gap != 1 for gap in gaps):
        window = phrase("change.dilated", window=window, dilation=Code(" × ".join(map(str, gaps))))
    old, new, groups = r.old([channel]), r.new([channel]), r.before[channel] // weight[1]
    if "transpose" in r.op.name:
        key = "conv_transpose"
    elif groups > 1:
        key = "conv_grouped"
    elif prod(kernel) == 1 and r.before[channel + 1 :] == r.after[channel + 1 :]:
        key = "pointwise"
    else:
        key = "conv" if old != new else "conv_same"
    sizes = {"old": old, "new": new, "before": r.old(spatial), "after": r.new(spatial)}
    return r.say(key, axes=r.axes(spatial), window=window, count=groups, **sizes)


def _norm(r: Reading) -> Said:
    if r.op.name == "group_norm":
        return r.say(
            "group_norm", axes=r.axes(r.along), channels=r.axis(1), count=r.argument(1, "num_groups")
        )
    if r.along:
        return r.say_with_kept("norm", axes=r.axes(r.along))
    if len(r.before) < 2:
        return None
    return r.say("stored_norm" if axis_name(r.run, r.input, 1) else "channel_norm", axes=r.axes([1]))


def _attention(r: Reading) -> Said:
    if r.op.name != "scaled_dot_product_attention":
        return None
    keys, last = r.op.inputs[1], len(r.before) - 1
    title, sentence = r.say(
        "attention",
        keys=axis_of(r.run, keys, len(r.run.tensors[keys].shape) - 2),
        queries=r.axis(last - 1),
        features=r.axis(last),
    )
    if r.argument(5, "is_causal"):
        sentence = phrase("sentence.both", first=sentence, second=phrase("sentence.causal"))
    return title, sentence


def _recurrent(r: Reading) -> Said:
    features = len(r.before) - 1
    fields = {"old": r.old([features]), "new": r.new([len(r.after) - 1])}
    if r.op.name.endswith("_cell"):
        return r.say_with_kept("cell", **fields)
    if (
        len(r.before) == 2
        and isinstance(r.op.args[1], dict)
        and r.run.tensors[r.op.inputs[1]].dtype == "int64"
    ):
        return r.say("packed", **fields)
    steps = [axis for axis in r.along if axis != features]
    return r.say_with_kept("recurrent", axes=r.axes(steps), **fields) if steps else None


def _elementwise(r: Reading) -> Said:
    name = r.op.name.rstrip("_")
    if name in ("tril", "triu"):
        return r.say(name)
    kind = arithmetic_of(r.op)
    title = phrase(f"title.{kind}") if kind else phrase("title.apply", name=Code(name))
    spread = {
        axis
        for tensor, links in zip(r.op.inputs, r.action.links)
        if links and tensor in r.op.reads
        for axis, size in enumerate(r.after)
        if size > 1 and (axis not in links or r.run.tensors[tensor].shape[links.index(axis)] == 1)
    }
    axes = tuple(axis_of(r.run, r.output, axis) for axis in sorted(spread))
    return title, phrase("sentence.broadcast", axes=axes) if spread else phrase("sentence.elementwise")


def _dropout(r: Reading) -> Said:
    if r.run.tensors[r.output].same_as is not None:
        return r.say("dropout_off")
    return r.say("dropout" if r.op.name.rstrip("_") == "dropout" else "channel_dropout")


def _reduce(r: Reading) -> Said:
    if r.op.name.endswith(("_loss", "entropy", "_with_logits", "kl_div")):
        return r.say("loss", name=Code(r.op.name), new=r.shape(r.output))
    return r.working_along("reduce", statistic=statistic_of(r.op))


def _scatter(r: Reading) -> Said:
    name = r.op.name.rstrip("_")
    if "reduce" in name or "reduce" in r.op.kwargs or r.op.kwargs.get("accumulate"):
        return None
    return r.working_along("scatter_add" if name.endswith("_add") else "scatter")


DESCRIBERS: dict[str, Describer] = {
    "linear": _linear,
    "matmul": _product,
    "conv": _conv,
    "attention": _attention,
    "recurrent": _recurrent,
    "norm": _norm,
    "elementwise": _elementwise,
    "activation": _elementwise,
    "dropout": _dropout,
    "reduce": _reduce,
    "scatter": _scatter,
    "pool": lambda r: r.resizing("max_pool" if "max" in r.op.name else "average"),
    "fft": lambda r: r.resizing("inverse_fft" if r.op.name.startswith("fft_i") else "fft"),
    "topk": lambda r: r.resizing("topk" if r.argument(3, "largest", True) else "bottomk"),
    "interpolate": lambda r: r.resizing("interpolate"),
    "softmax": lambda r: r.working_along("softmax"),
    "cumulative": lambda r: r.working_along("cumulative"),
    "sort": lambda r: r.working_along("sort"),
    "gather": lambda r: r.working_along("gather"),
    "factory": lambda r: r.say("factory", new=r.shape(r.output), name=Code(r.op.name)),
    "embedding": lambda r: r.say("embedding", new=r.new([len(r.after) - 1])),
}
