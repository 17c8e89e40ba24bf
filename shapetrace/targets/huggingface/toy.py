"""Resizing a Hugging Face configuration, by the names that configurations commonly use."""

from collections.abc import Collection, Mapping
from typing import Any

_DEPTHS = (
    "num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_decoder_layers", "num_encoder_layers",
    "encoder_layers", "decoder_layers", "depth",
)  # fmt: skip
_HEADS = (
    "num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads",
    "encoder_attention_heads", "decoder_attention_heads",
)  # fmt: skip
_MODEL_WIDTHS = ("hidden_size", "n_embd", "d_model", "dim", "embed_dim", "word_embed_proj_dim")
_HEAD_WIDTHS = ("head_dim", "d_kv", "d_head", "qk_rope_head_dim")
_INNER_WIDTHS = (
    "intermediate_size", "n_inner", "d_ff", "d_inner", "hidden_dim", "ffn_dim", "ffn_hidden_size",
    "encoder_ffn_dim", "decoder_ffn_dim", "shared_expert_intermediate_size",
)  # fmt: skip
_HEAD_GROUPS = ("num_key_value_heads", "num_kv_heads")

# The values differ from one another and from the sizes of the toy inputs.
_HEAD_COUNT, _HEAD_WIDTH = 6, 8
_STAGE_WIDTHS = (20, 28, 44, 52, 60, 68)
_CEILINGS = {
    "tables": {"vocab_size": 101, "decoder_vocab_size": 101, "vocab_size_per_layer_input": 101},
    "heads": {"rotary_dim": 4},  # and, with "widths", the width of a head
    "depths": dict.fromkeys(_DEPTHS, 2),
    "extents": {
        "max_position_embeddings": 64, "n_positions": 64,
        "max_source_positions": 15, "max_target_positions": 64,
    },
    "widths": {
        **dict.fromkeys(_INNER_WIDTHS, 80),
        "num_local_experts": 4, "num_experts": 4, "n_routed_experts": 4, "num_experts_per_tok": 2,
        "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "moe_intermediate_size": 28,
        "qk_nope_head_dim": 10, "v_head_dim": 14, "kv_lora_rank": 18, "q_lora_rank": 26,
        "embedding_size": 12, "projection_dim": 22, "projection_size": 48,
    },
}  # fmt: skip
# The groups of sizes that each attempt leaves as they are.
_SPARED = ((), ("extents",), ("heads",), ("depths",), ("widths", "heads"), ("widths", "heads", "extents"))


def toy_candidates(config: Mapping[str, Any], given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Changes to try, boldest first: an architecture may tie its sizes in ways that no table knows."""
    candidates = []
    for spared in _SPARED:
        changes = resize(config, given, [group for group in _CEILINGS if group not in spared])
        if changes not in candidates:
            candidates.append(changes)
    return candidates


def resize(
    config: Mapping[str, Any], given: Mapping[str, Any], groups: Collection[str] = ()
) -> dict[str, Any]:
    """The changes that shrink these groups of sizes, and keep the rest in step with them and `given`."""
    sizes = {key: value for key, value in config.items() if type(value) is int}
    changes: dict[str, Any] = {}
    for group in groups:
        changes |= {key: ceiling for key, ceiling in _CEILINGS[group].items() if sizes.get(key, 0) > ceiling}
    if sizes.keys().isdisjoint(_MODEL_WIDTHS):
        changes.pop("hidden_dim", None)  # then it is no inner width, but one that other sizes determine
    if "widths" in groups:
        changes |= _attention_sizes(sizes, given, narrow_heads="heads" in groups)
    if (
        "extents" in groups
        and sizes.get("image_size", 0) > 20
        and "patch_size" in sizes
        and "depths" not in config
    ):
        changes |= {"image_size": 20, "patch_size": 4}
    changes |= {key: value for key, value in given.items() if key in sizes}

    layer_counts = {sizes[key]: changes[key] for key in _DEPTHS if key in changes}
    for key, value in config.items():
        if isinstance(value, dict) and "model_type" in value:
            changes[key] = resize(value, given.get(key) or {}, groups)
        elif key.endswith(("token_id", "_index")) and "vocab_size" in changes:
            tokens = value if isinstance(value, list) else [value]
            if any(type(token) is int and token >= changes["vocab_size"] for token in tokens):
                changes[key] = changes["vocab_size"] - 1
        elif key in ("out_features", "out_indices") and layer_counts:
            changes[key] = None  # they name layers, and default to the last
        elif key == "depths" and "depths" in groups:
            changes[key] = [min(depth, 2) for depth in value]
        elif key == "hidden_sizes" and "widths" in groups and len(value) <= len(_STAGE_WIDTHS):
            changes[key] = list(map(min, value, _STAGE_WIDTHS))
        elif "layer" in key and isinstance(value, list | tuple) and len(value) in layer_counts:
            changes[key] = _per_layer(list(value), layer_counts[len(value)])
    return changes


def _attention_sizes(
    sizes: Mapping[str, int], given: Mapping[str, Any], narrow_heads: bool
) -> dict[str, int]:
    """Heads, their width and the model's width, such that the first two multiply to the third."""

    def first(keys: tuple[str, ...], values: Mapping[str, Any]) -> int:
        return next((values[key] for key in keys if type(values.get(key)) is int), 0)

    heads, width = first(_HEADS, given), first(_MODEL_WIDTHS, given)
    if not (heads or width) and first(_MODEL_WIDTHS, sizes) <= _HEAD_COUNT * _HEAD_WIDTH:
        return {}
    groups = first(_HEAD_GROUPS, given) or 1
    fitting = [count for count in (_HEAD_COUNT, 4, 8, 2) if width % (2 * count) == 0 and count % groups == 0]
    heads = heads or next(iter(fitting), groups)
    own_head_width = first(_HEAD_WIDTHS, sizes) or first(_MODEL_WIDTHS, sizes) // (first(_HEADS, sizes) or 1)
    width = width or heads * (first(_HEAD_WIDTHS, given) or (_HEAD_WIDTH if narrow_heads else own_head_width))
    targets = dict.fromkeys(_HEADS, heads) | dict.fromkeys(_MODEL_WIDTHS, width)
    targets |= dict.fromkeys(_HEAD_WIDTHS, width // heads)
    for key in _HEAD_GROUPS:
        if sizes.get(key, 1) > 1:  # grouped attention stays grouped
            is_grouped = sizes[key] < first(_HEADS, sizes)
            targets[key] = (1 if heads % 2 else heads // 2) if is_grouped else heads
    return {key: size for key, size in targets.items() if key in sizes}


def _per_layer(entries: list[Any], count: int) -> list[Any]:
    """The entries for `count` layers: the same pattern, unless that would lose a kind of layer."""
    kinds = [kind for place, kind in enumerate(entries) if kind not in entries[:place]]
    pattern = (entries * count)[:count]
    return pattern if all(kind in pattern for kind in kinds) else (kinds + entries)[:count]
