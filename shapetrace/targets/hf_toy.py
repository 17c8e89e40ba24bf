"""Shrinking a Hugging Face configuration, by the names that configurations commonly use."""

from collections.abc import Iterator, Mapping
from typing import Any

_DEPTHS = (
    "num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_decoder_layers", "num_encoder_layers",
    "encoder_layers", "decoder_layers", "depth",
)  # fmt: skip
_HEADS = (
    "num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads",
    "encoder_attention_heads", "decoder_attention_heads",
)  # fmt: skip
_GROUPS = ("num_key_value_heads", "num_kv_heads")

# Values that differ from one another and from the toy inputs. Heads × head size = width.
_TABLES = {"vocab_size": 101, "decoder_vocab_size": 101, "vocab_size_per_layer_input": 101}
_WIDTHS = {
    **dict.fromkeys(("hidden_size", "n_embd", "d_model", "dim", "embed_dim", "word_embed_proj_dim"), 48),
    **dict.fromkeys(_HEADS, 6),
    **dict.fromkeys(("head_dim", "d_kv", "d_head"), 8),
    **dict.fromkeys(("intermediate_size", "n_inner", "d_ff", "d_inner", "hidden_dim", "ffn_dim"), 80),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "shared_expert_intermediate_size"), 80),
    **dict.fromkeys(("num_local_experts", "num_experts", "n_routed_experts"), 4),
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 28,
    "rotary_dim": 4,
    "embedding_size": 12,
    "projection_dim": 22,
}
_EXTENTS = {
    "max_position_embeddings": 64,
    "n_positions": 64,
    "max_source_positions": 15,
    "max_target_positions": 64,
}
_STAGE_WIDTHS = (20, 28, 44, 52, 60, 68)


def toy_candidates(config: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Changes to try, boldest first: an architecture may tie its sizes in ways that no table knows."""
    for widths, extents, depths in ((1, 1, 1), (1, 0, 1), (1, 1, 0), (0, 1, 1), (0, 0, 1)):
        yield _shrink(config, bool(widths), bool(extents), bool(depths))


def _shrink(config: Mapping[str, Any], widths: bool, extents: bool, depths: bool) -> dict[str, Any]:
    targets = _TABLES | (_WIDTHS if widths else {}) | (_EXTENTS if extents else {})
    targets |= dict.fromkeys(_DEPTHS, 2) if depths else {}
    sizes = {key: value for key, value in config.items() if type(value) is int}
    changes: dict[str, Any] = {key: targets[key] for key in sizes if key in targets and sizes[key] > 0}
    for key in (*_DEPTHS, *_TABLES, *_EXTENTS):  # these are tied to nothing, so they never have to grow
        if key in changes:
            changes[key] = min(changes[key], sizes[key])

    heads = next((key for key in _HEADS if key in changes), None)
    for key in _GROUPS:
        if heads and sizes.get(key, 1) > 1:  # grouped attention stays grouped
            changes[key] = changes[heads] if sizes[key] == sizes[heads] else changes[heads] // 2
    if extents and "image_size" in sizes and "patch_size" in sizes and "depths" not in config:
        changes |= {"image_size": 20, "patch_size": 4}

    layer_counts = [(sizes[key], changes[key]) for key in _DEPTHS if key in changes]
    for key, value in config.items():
        if isinstance(value, dict) and "model_type" in value:
            changes[key] = _shrink(value, widths, extents, depths)
        elif key.endswith(("token_id", "token_index", "_index")) and "vocab_size" in changes:
            ids = value if isinstance(value, list) else [value]
            if any(type(token) is int and token >= changes["vocab_size"] for token in ids):
                changes[key] = changes["vocab_size"] - 1
        elif isinstance(value, list | tuple):
            if key == "depths" and depths:
                changes[key] = [min(depth, 2) for depth in value]
            elif key == "hidden_sizes" and widths and len(value) <= len(_STAGE_WIDTHS):
                changes[key] = list(_STAGE_WIDTHS[: len(value)])
            elif "layer" in key and (
                count := next((new for old, new in layer_counts if old == len(value)), None)
            ):
                changes[key] = _one_of_each_first(list(value), count)
    return changes


def _one_of_each_first(per_layer: list[Any], count: int) -> list[Any]:
    """The entries for `count` layers, keeping as many kinds of layer as fit."""
    kinds = [kind for place, kind in enumerate(per_layer) if kind not in per_layer[:place]]
    return (kinds + per_layer)[:count]
