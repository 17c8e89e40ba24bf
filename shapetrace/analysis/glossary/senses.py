"""The names that authors often give to sizes, and what a run must show for each to have its usual sense."""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from shapetrace.records.schema import Run, Tensor
from shapetrace.source.size_texts import names_in

AxisKind = Literal[
    "batch", "time", "token", "patch", "frequency", "height", "width", "space",
    "channel", "feature", "head", "vocabulary", "class", "expert", "choice", "window",
]  # fmt: skip
"""What an axis counts. channel: a variable of a series or a colour of an image. feature: a learned one.
space: either side of a square image, or both merged. choice: the k of a top-k. window: a kernel or stride."""

_Shape = tuple[str | None, ...]


class Usage:
    """Where one run uses each size name. A sense asks it whether the run bears that sense out."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.inputs = [run.tensors[id] for ids in run.inputs.values() for id in ids]

    def inputs_with(self, name: str) -> list[Tensor]:
        """The inputs that have exactly this axis."""
        return [tensor for tensor in self.inputs if name in tensor.axes]

    @cached_property
    def shapes(self) -> set[_Shape]:
        return {tensor.axes for tensor in self.run.tensors}

    @cached_property
    def weights(self) -> set[_Shape]:
        return {tensor.axes for tensor in self.run.tensors if tensor.kind in ("parameter", "buffer")}

    @cached_property
    def in_weights(self) -> set[str]:
        return self._names_in(self.weights)

    @cached_property
    def in_top_k(self) -> set[str]:
        ops = (op for op in self.run.ops if op.name == "topk" and op.outputs)
        return self._names_in({self.run.tensors[op.outputs[0]].axes for op in ops})

    def _names_in(self, shapes: set[_Shape]) -> set[str]:
        """A size that is defined by others, such as `head_dim`, is where its definition is."""
        texts = {axis for axes in shapes for axis in axes if axis}
        defined = {name for name, size in self.run.sizes.items() if size.definition in texts}
        return defined | {name for text in texts for name in names_in(text)}


Check = Callable[[Usage, str], bool]


def _always(usage: Usage, name: str) -> bool:
    return True


def _is_batch(usage: Usage, name: str) -> bool:
    return any(name in tensor.axes[:2] for tensor in usage.inputs) and name not in usage.in_weights


def _is_input(usage: Usage, name: str) -> bool:
    return bool(usage.inputs_with(name))


def _counts_tokens(usage: Usage, name: str) -> bool:
    inputs = usage.inputs_with(name)
    return any(t.dtype in ("int64", "int32") and len(t.shape) <= 2 for t in inputs) and not any(
        "float" in t.dtype and len(t.shape) == 3 for t in inputs
    )


def _is_past(usage: Usage, name: str) -> bool:
    return _is_input(usage, name) and any(re.fullmatch(_HORIZON, other) for other in usage.run.sizes)


def _is_output(usage: Usage, name: str) -> bool:
    """A forecaster that is built to classify has `pred_len` among its settings all the same."""
    run = usage.run
    return any(name in names_in(axis or "") for id in run.outputs for axis in run.tensors[id].axes)


def _joins_output(usage: Usage, name: str) -> bool:
    """Added to a series of `enc_in` channels, one of `c_out` channels takes on that name."""
    run = usage.run
    last = {run.tensors[id].axes[-1:] for id in run.outputs}
    sums = (op for op in run.ops if op.name in ("add", "add_") and op.outputs)
    return _is_output(usage, name) or any(
        run.tensors[op.outputs[0]].axes[-1:] in last and run.tensors[id].axes[-1:] == (name,)
        for op in sums
        for id in op.inputs
    )


def _follows(first: str, second: str) -> Check:
    """`H` is a height only before a width, and not in `(B, H, L, D)`."""

    def check(usage: Usage, name: str) -> bool:
        pairs = (pair for tensor in usage.inputs for pair in pairwise(tensor.axes) if name in pair)
        return any(re.fullmatch(first, a or "") and re.fullmatch(second, b or "") for a, b in pairs)

    return check


def _is_in_input(usage: Usage, name: str) -> bool:
    return any(name in names_in(axis or "") for tensor in usage.inputs for axis in tensor.axes)


def _lies_between_layers(usage: Usage, name: str) -> bool:
    """Some weight has it on each side. Time-Series-Library's Mamba takes `d_ff` for the size of its state."""
    return all(any(len(axes) > 1 and axes[side] == name for axes in usage.weights) for side in (0, 1))


def _splits_features(usage: Usage, name: str) -> bool:
    """As attention's heads do, and not the heads of a model with several outputs."""
    return any(
        (len(axes) >= 4 and name in axes) or (len(axes) == 3 and name in names_in(axes[0] or "")[1:])
        for axes in usage.shapes
    ) or any(f"/{name}" in (axis or "") for axes in usage.shapes for axis in axes)


def _counts_rounds(usage: Usage, name: str) -> bool:
    return any(loop.size == name for loop in usage.run.loops)


def _is_learned(usage: Usage, name: str) -> bool:
    return name in usage.in_weights


def _is_hidden(usage: Usage, name: str) -> bool:
    return _is_learned(usage, name) and not _is_input(usage, name)


def _is_top_k(usage: Usage, name: str) -> bool:
    return name in usage.in_top_k


class Sense(NamedTuple):
    """One usual sense of some names. `key` selects its words in the `glossary` table of the catalogues."""

    key: str
    kind: AxisKind | None
    names: str  # a regular expression
    holds: Check = _always


_LENGTH = r"seq_?len(gth)?|sequence_length|(input|src|source|context|ctx)_len(gth)?|in_len"
_HORIZON = r"pred_len|prediction_length|(forecast_)?horizon|forecast_len(gth)?|target_window"
_HEIGHT, _WIDTH = r"H|h|height|(img|image)_(h|height)", r"W|w|width|(img|image)_(w|width)"
_SIDE = r"(img|image|input)_size|resolution|size|side"
_COUNT = r"(?:n|num|nb)_?"

SENSES = (
    Sense("batch", "batch", r"B|b|bs|bsz|n?_?batch(_?size)?", _is_batch),
    Sense("tokens", "token", rf"{_LENGTH}|T|L|S|seq|length|{_COUNT}tokens", _counts_tokens),
    Sense("target_tokens", "token", r"(target|tgt)_len(gth)?", _counts_tokens),
    Sense("past", "time", rf"{_LENGTH}|T|L|look_?back(_window)?|context_window", _is_past),
    Sense("sequence", "time", rf"{_LENGTH}|T|seq|time|(n_|num_|time_?)steps", _is_input),
    Sense("horizon", "time", _HORIZON, _is_output),
    Sense("label_len", "time", r"label_len", _is_in_input),
    Sense("frames", "time", rf"({_COUNT})?frames", _is_input),
    Sense("height", "height", _HEIGHT, _follows(_HEIGHT, _WIDTH)),
    Sense("width", "width", _WIDTH, _follows(_HEIGHT, _WIDTH)),
    Sense("image_side", "space", _SIDE, _follows(_SIDE, _SIDE)),
    Sense("variables", "channel",
          rf"enc_in|{_COUNT}(vars|variates|variables|series)|num_input_channels", _is_input),
    Sense("channels", "channel", rf"C|c_in|({_COUNT}|in_|input_)?(channels|chans|ch)", _is_input),
    Sense("decoder_variables", "channel", r"dec_in", _is_learned),
    Sense("output_variables", "channel", r"c_out", _joins_output),
    Sense("time_features", "channel", r"time_features", _is_input),
    Sense("mel_bins", "frequency", rf"{_COUNT}mel(s|_bins)", _is_input),
    Sense("input_features", "feature",
          rf"(in|input)_(features|dim|size)|d_in(put)?|{_COUNT}features", _is_input),
    Sense("model_width", "feature", r"d_model|model_dim|n_embd", _is_learned),
    Sense("embedding_width", "feature", r"(embed|emb|embedding)_(dim|size)", _is_learned),
    Sense("hidden_width", "feature",
          r"hidden(_size|_dim|_features|_channels|_units)?|[dn]_?hid(den)?", _is_hidden),
    Sense("stage_width", "feature",
          r"(hidden_sizes?|((hidden|embed|conv)_)?dims?|widths|channels)_\d+", _is_hidden),
    Sense("features", "feature", r"dim|D|d", _is_learned),
    Sense("feed_forward_width", "feature",
          r"d_?ff|(ff|ffn|mlp)_(hidden_)?(dim|size)|dim_feedforward|intermediate_size|n_inner|(en|de)coder_ffn_dim",
         _lies_between_layers),
    Sense("heads", "head",
          rf"({_COUNT}|(en|de)coder_)?(attention_|attn_)?heads|{_COUNT}head", _splits_features),
    Sense("key_value_heads", "head", rf"({_COUNT})?(kv|key_value)_heads?"),
    Sense("head_width", "feature", r"(attention_)?head_(dim|size)|(d|dim)_head|d_kv"),
    Sense("key_width", "feature", r"d_k|d_keys?|key_dim"),
    Sense("value_width", "feature", r"d_v|d_values?|value_dim"),
    Sense("state_width", "feature", r"d_state|state_(size|dim)"),
    Sense("latent_width", "feature", r"latent_(dim|size)|z_dim", _is_learned),
    Sense("vocabulary", "vocabulary", rf"vocab(_size)?|{_COUNT}vocab", _is_learned),
    Sense("max_positions", None,
          r"n_positions|n_ctx|max_(position_embeddings|\w+_positions|(seq_)?len(gth)?)", _is_learned),
    Sense("token_types", None, r"type_vocab_size", _is_learned),
    Sense("classes", "class", rf"({_COUNT})?classes|{_COUNT}(class|labels)", _is_output),
    Sense("patches", "patch", rf"patch_num|{_COUNT}patch(es)?"),
    Sense("patch_length", "window", r"patch_len(gth)?|seg_len"),
    Sense("patch_size", "window", r"patch_size"),
    Sense("stride", "window", r"(patch_|conv_)?stride"),
    Sense("window", "window", r"window(_size)?"),
    Sense("moving_average", "window", r"moving_avg"),
    Sense("kernel", "window", r"kernel(_size)?|d_conv|conv_kernel"),
    Sense("expansion", None, r"expand|expansion(_factor)?|(mlp|expand|ffn)_ratio", _is_hidden),
    Sense("experts", "expert", rf"{_COUNT}(local_|routed_)?experts"),
    Sense("experts_per_token", "choice", r"num_experts_per_tok", _is_top_k),
    Sense("top_k", "choice", r"top_?k|k", _is_top_k),
    Sense("encoder_layers", None, rf"e_layers|({_COUNT})?enc(oder)?_layers", _counts_rounds),
    Sense("decoder_layers", None, rf"d_layers|({_COUNT})?dec(oder)?_layers", _counts_rounds),
    Sense("layers", None, rf"({_COUNT}|num_hidden_)?(layers?|blocks)|depth", _counts_rounds),
)  # fmt: skip


@lru_cache(maxsize=1024)
def senses_named(name: str) -> list[Sense]:
    """The senses that a name may have, the most particular first. `strides_0`, from a list, is a stride."""
    stem = re.sub(r"_\d+$", "", name)
    spellings = dict.fromkeys([name, stem, stem.removesuffix("s")] if stem != name else [name])
    return [sense for each in spellings for sense in SENSES if re.fullmatch(sense.names, each)]
