"""What an op does to which axis, as a title and as a sentence. Both are read off its axis rule."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from shapetrace.analysis.phrases import Code, Phrase, axis_name, axis_of, phrase, size_of
from shapetrace.analysis.reading import Reading
from shapetrace.schema import Op, Run

MOVES = frozenset({
    "permute", "reshape", "unfold", "index", "assign", "split", "cat", "stack", "repeat", "pad", "roll",
    "flip", "copy",
})  # fmt: skip
NO_CHANGE = ("sentence.unchanged", "sentence.dropout_off", "sentence.identity", "sentence.cut_all")
_ARITHMETIC = {"add": "add", "radd": "add", "sub": "subtract", "rsub": "subtract", "subtract": "subtract"}
_ARITHMETIC |= {
    "mul": "multiply",
    "multiply": "multiply",
    "div": "divide",
    "true_divide": "divide",
    "rdiv": "divide",
}
_ARITHMETIC |= {"masked_fill": "mask", "where": "choose"} | dict.fromkeys(
    ("gt", "lt", "ge", "le", "eq", "ne"), "compare"
)
_STATISTICS = {"mean": "mean", "sum": "sum", "max": "max", "amax": "max", "min": "min", "amin": "min"}
_STATISTICS |= {
    "var": "var",
    "std": "std",
    "norm": "norm",
    "linalg_norm": "norm",
    "linalg_vector_norm": "norm",
}


@dataclass(frozen=True)
class Meaning:
    family: str
    title: Phrase
    sentence: Phrase


def arithmetic_of(op: Op) -> str | None:
    return _ARITHMETIC.get(op.name.rstrip("_"))


def statistic_of(op: Op) -> Phrase | Code:
    return phrase(f"statistic.{_STATISTICS[op.name]}") if op.name in _STATISTICS else Code(op.name)


Said = tuple[Phrase, Phrase] | None


def _linear(r: Reading) -> Said:
    weights = [
        tensor for tensor in r.op.inputs if len(r.run.tensors[tensor].shape) == 2 and tensor != r.input
    ]
    if r.op.name != "linear" or not weights or not r.before:
        return _product(r)
    rows = range(len(r.before) - 1)
    count = prod(r.before[:-1])
    spelled = r.old(rows).text if rows else "1"
    return r.say(
        "linear", old=r.old([len(rows)]), new=r.new([len(r.after) - 1]), weight=r.shape(weights[0]),
        rows=Code(spelled if spelled == str(count) else f"{spelled} = {count}"),
    )  # fmt: skip


def _product(r: Reading) -> Said:
    run, op = r.run, r.op
    places = [place for place, along in enumerate(r.action.along) if along]
    if not places:
        return None
    first, last = places[0], places[-1]
    summed = tuple(axis_of(run, op.inputs[first], axis) for axis in r.action.along[first])
    weight = run.tensors[op.inputs[last]]
    made = [link for link in r.action.links[last] if link is not None and link not in r.action.links[first]]
    if weight.kind == "parameter" and len(weight.shape) == 2 and len(summed) == len(made) == 1:
        old = size_of(run, op.inputs[first], r.action.along[first][0])
        fields = {"old": old, "new": r.new(made), "weight": r.shape(weight.id)}
        return phrase("title.linear", **fields), phrase("sentence.weights", **fields)
    return r.say("matmul", axes=summed, result=r.shape(r.output))


def _conv(r: Reading) -> Said:
    weight = r.run.tensors[r.op.inputs[1]].shape
    kernel = weight[2:]
    window = Code(" × ".join(map(str, kernel)))
    channel = len(r.before) - len(kernel) - 1
    fields = {"old": r.old([channel]), "new": r.new([channel])}
    spatial = list(range(channel + 1, len(r.before)))
    if "transpose" in r.op.name:
        return r.say("conv_transpose", before=r.old(spatial), after=r.new(spatial), **fields)
    if (groups := r.before[channel] // weight[1]) > 1:
        return r.say("conv_grouped", axes=r.axes(spatial), window=window, count=groups, **fields)
    if prod(kernel) == 1 and r.before[channel + 1 :] == r.after[channel + 1 :]:
        return r.say("pointwise", axes=r.axes(spatial), **fields)
    return r.say(
        "conv" if fields["old"] != fields["new"] else "conv_same",
        axes=r.axes(spatial),
        window=window,
        before=r.old(spatial),
        after=r.new(spatial),
        **fields,
    )


def _resizing(key: str) -> Callable[[Reading], Said]:
    def describe(r: Reading) -> Said:
        axes = [axis for axis in r.along or r.resized() if r.links[axis] is not None]
        name = key if key != "pool" else "max_pool" if "max" in r.op.name else "average"
        return (
            r.say_with_kept(name, axes=r.axes(axes), old=r.old(axes), new=r.new(r.linked(axes)))
            if axes
            else None
        )

    return describe


def _along(key: str) -> Callable[[Reading], Said]:
    def describe(r: Reading) -> Said:
        axes = r.along or r.removed
        return (
            r.say_with_kept(key, axes=r.axes(axes), name=Code(r.op.name), statistic=statistic_of(r.op))
            if axes
            else None
        )

    return describe


def _norm(r: Reading) -> Said:
    if r.along:
        return r.say_with_kept("norm", axes=r.axes(r.along))
    return r.say("stored_norm", axes=r.axes([1])) if len(r.before) > 1 else None


def _fft(r: Reading) -> Said:
    return _resizing("inverse_fft" if r.op.name.startswith("fft_i") else "fft")(r)


def _attention(r: Reading) -> Said:
    if len(r.op.inputs) < 2 or len(r.before) < 2 or r.op.name != "scaled_dot_product_attention":
        return None
    keys = r.op.inputs[1]
    last = len(r.before) - 1
    return r.say(
        "attention",
        keys=axis_of(r.run, keys, len(r.run.tensors[keys].shape) - 2),
        queries=r.axis(last - 1),
        features=r.axis(last),
    )


def _recurrent(r: Reading) -> Said:
    features = len(r.before) - 1
    fields = {"old": r.old([features]), "new": r.new([len(r.after) - 1])}
    if r.op.name.endswith("_cell"):
        return r.say_with_kept("cell", **fields)
    steps = [axis for axis in r.along if axis != features]
    return r.say_with_kept("recurrent", axes=r.axes(steps), **fields) if steps else None


def _permute(r: Reading) -> Said:
    moved = [axis for axis, link in enumerate(r.links) if link != axis]
    fields = {"old": r.shape(r.input), "new": r.shape(r.output)}
    sentence = phrase("sentence.permute", **fields)
    if not moved or None in r.links:
        return None
    last = len(r.after) - 1
    others = [link for link in r.links if link != last]
    if r.links[last] != last and others == sorted(others):  # type: ignore[type-var]
        return phrase("title.move_last", axis=r.axis(r.links.index(last))), sentence
    if len(moved) == 2:
        return phrase("title.swap", axes=r.axes(moved)), sentence
    return phrase("title.reorder", **fields), sentence


def _regrouped(before: tuple[int, ...], after: tuple[int, ...]) -> list[tuple[list[int], list[int]]]:
    """The stretches of axes that a reshape turns into one another, leaving out axes of size 1."""
    old = [axis for axis, size in enumerate(before) if size != 1]
    new = [axis for axis, size in enumerate(after) if size != 1]
    stretches = []
    while old and new:
        left, right = [old.pop(0)], [new.pop(0)]
        while (gap := prod(before[a] for a in left) - prod(after[a] for a in right)) and (
            new if gap > 0 else old
        ):
            (right if gap > 0 else left).append((new if gap > 0 else old).pop(0))
        stretches.append((left, right))
    return [(left, right) for left, right in stretches if len(left) + len(right) > 2]


def _reshape(r: Reading) -> Said:
    fields = {"old": r.shape(r.input), "new": r.shape(r.output)}
    if r.before == r.after:
        return r.say("unchanged", **fields)
    stretches = _regrouped(r.before, r.after)
    if not stretches:
        return r.say(
            "add_axis"
            if len(r.after) > len(r.before)
            else "drop_axis"
            if len(r.after) < len(r.before)
            else "reshape",
            **fields,
        )
    (left, right), *more = stretches
    if more or (len(left) > 1 and len(right) > 1):
        return r.say("reshape", **fields)
    return r.say("split_axis" if len(left) == 1 else "merge_axes", old=r.old(left), new=r.new(right))


def _end_kept(op: Op) -> str:
    index = op.args[1] if op.name == "getitem" else []
    parts = [
        part["slice"]
        for part in (index if isinstance(index, list) else [index])
        if isinstance(part, dict) and "slice" in part
    ]
    bounds = [part for part in parts if part != [None, None, None]]
    if len(bounds) != 1 or bounds[0][2] not in (None, 1):
        return "cut"
    return "cut_first" if not bounds[0][0] else "cut_last" if bounds[0][1] is None else "cut"


def _index(r: Reading) -> Said:
    cut = r.resized()
    if len(r.op.inputs) > 1:
        return _along("gather")(r)
    if cut and not r.removed:
        return r.say(
            _end_kept(r.op) if len(cut) == 1 else "cut",
            axes=r.axes(cut),
            old=r.old(cut),
            new=r.new(r.linked(cut)),
        )
    if r.removed:
        return r.say("pick", axes=r.axes(r.removed))
    if len(r.after) > len(r.before):
        return r.say("add_axis", new=r.shape(r.output))
    sliced = r.along
    return (
        r.say("cut_all", axes=r.axes(sliced), new=r.new(r.linked(sliced)))
        if sliced
        else r.say("unchanged", new=r.shape(r.output))
    )


def _cat(r: Reading) -> Said:
    axes = r.along or r.resized()
    if len(axes) != 1 or any(len(r.run.tensors[tensor].shape) != len(r.after) for tensor in r.op.inputs):
        return None
    parts = [size_of(r.run, tensor, axes[0]).text for tensor in r.op.inputs[:6]] + ["…"] * (
        len(r.op.inputs) > 6
    )
    name = min(
        (axis_name(r.run, t, axes[0]) or "" for t in [*r.op.inputs[:6], r.output]),
        key=lambda n: (not n, len(n)),
    )
    axis = Code(name) if name else phrase("axis.position", position=axes[0])
    key = "cat_parts" if len(parts) <= 3 and name and len(set(parts)) > 1 else "cat"
    return r.say(key, axes=axis, count=len(r.op.inputs), parts=Code(" + ".join(parts)), new=r.new(axes))


def _repeat(r: Reading) -> Said:
    grown = sorted({*r.linked(r.resized()), *r.created})
    return r.say("repeat", new=r.new(grown)) if grown else r.say("unchanged", new=r.shape(r.output))


def _split(r: Reading) -> Said:
    axes = r.along or r.removed
    return (
        r.say("split", axes=tuple(axis_of(r.run, r.input, axis) for axis in axes), count=len(r.op.outputs))
        if axes
        else None
    )


def _elementwise(r: Reading) -> Said:
    kind = arithmetic_of(r.op)
    title = phrase(f"title.{kind}") if kind else phrase("title.apply", name=Code(r.op.name.rstrip("_")))
    spread = {
        axis
        for tensor, links in zip(r.op.inputs, r.action.links)
        for axis, size in enumerate(r.after)
        if size > 1
        and tensor in r.op.reads
        and links
        and (axis not in links or r.run.tensors[tensor].shape[links.index(axis)] == 1)
    }
    if spread:
        return title, phrase(
            "sentence.broadcast", axes=tuple(axis_of(r.run, r.output, axis) for axis in sorted(spread))
        )
    return title, phrase("sentence.elementwise")


def _untouched(r: Reading) -> Said:
    before, after = r.run.tensors[r.input], r.run.tensors[r.output]
    if r.action.family == "dropout":
        return r.say("dropout_off" if after.same_as is not None else "dropout")
    if before.dtype != after.dtype:
        return r.say("convert", old=Code(before.dtype), new=Code(after.dtype))
    return r.say("unchanged", new=r.shape(r.output))


_RESIZING = ("pool", "pad", "interpolate", "topk", "unfold")
_ALONG = ("reduce", "softmax", "cumulative", "sort", "roll", "flip", "gather", "scatter")
_DESCRIBERS: dict[str, Callable[[Reading], Said]] = {
    "linear": _linear, "matmul": _product, "conv": _conv, "attention": _attention, "norm": _norm,
    "fft": _fft, "permute": _permute, "reshape": _reshape, "index": _index, "cat": _cat, "repeat": _repeat,
    "split": _split, "elementwise": _elementwise, "activation": _elementwise, "copy": _untouched,
    "dropout": _untouched, "recurrent": _recurrent,
    "stack": lambda r: r.say("stack", count=len(r.op.inputs), new=r.shape(r.output)),
    "factory": lambda r: r.say("factory", new=r.shape(r.output), name=Code(r.op.name)),
    "assign": lambda r: r.say("assign", new=r.shape(r.output)),
    "embedding": lambda r: r.say("embedding", new=r.new([len(r.after) - 1])),
    **{family: _resizing(family) for family in _RESIZING},
    **{family: _along(family) for family in _ALONG},
}  # fmt: skip


# These share a family's axis rule, but its sentence would be untrue of them.
_UNLIKE_THEIR_FAMILY = (
    "alpha_dropout", "feature_alpha", "as_strided", "bincount", "channel_shuffle", "native_channel", "diagonal",
    "embedding_bag", "fft_hfft", "fft_ihfft", "fold", "glu", "grid_sample", "histc", "lp_pool", "masked_select",
    "max_unpool", "norm_except_dim", "one_hot", "pixel_", "resize", "stft", "unique", "view_as_complex",
    "view_as_real", "_weight_norm", "tril", "triu", "isin", "bucketize", "einops.re", "copy_", "meshgrid",
    "broadcast_tensors", "argsort", "rot90", "bilinear",
)  # fmt: skip


def _changes_values(reading: Reading) -> bool:
    before, after = (reading.run.tensors[tensor] for tensor in (reading.input, reading.output))
    if before.values and after.values and before.values.shape == after.values.shape:
        return before.values.data != after.values.data
    return before.dtype != after.dtype


def _described(reading: Reading) -> tuple[Phrase, Phrase]:
    op, family = reading.op, reading.action.family
    is_linked = len(reading.links) == len(reading.before) or family == "factory"
    describe = _DESCRIBERS.get(family) if is_linked else None
    if op.name.startswith(_UNLIKE_THEIR_FAMILY) and family != "permute":
        describe = None
    said = describe(reading) if describe else None
    if said and not (said[1].key in NO_CHANGE and _changes_values(reading)):
        return said
    name, old, new = Code(op.name), reading.shape(reading.input), reading.shape(reading.output)
    if reading.along and family not in MOVES:
        return reading.say_with_kept("mixes", name=name, axes=reading.axes(reading.along))
    return reading.say("turns", name=name, old=old, new=new)


def meaning_of(run: Run, op: Op) -> Meaning:
    name = Code(op.name)
    family = op.action.family if op.action else "other"
    if op.error is not None:
        return Meaning(family, phrase("title.failed", name=name), phrase("sentence.failed"))
    if op.opaque or op.escapes:
        key = "escape" if op.escapes else op.name if op.name in ("untraced", "unseen_write") else "opaque"
        return Meaning(
            "escape" if op.escapes else "opaque", phrase(f"title.{key}"), phrase(f"sentence.{key}")
        )
    if not op.action or not op.outputs:
        return Meaning(family, phrase("title.apply", name=name), phrase("sentence.unknown", name=name))
    return Meaning(family, *_described(Reading(run, op, op.action)))
