"""Thirty real architectures at small sizes, and what a true trace of one must satisfy."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import networkx as nx
import torch
from torch.utils._pytree import tree_leaves

import shapetrace
from shapetrace.records import storage

Inputs = dict[str, torch.Tensor]

_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
_GROUPED = _SMALL | {"num_key_value_heads": 2, "head_dim": 8, "vocab_size": 100, "pad_token_id": 0}
_TWO_STACKS = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 2}
_TWO_STACKS |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}


def _tokens(name: str = "input_ids", length: int = 12) -> Inputs:
    return {name: torch.randint(3, 90, (2, length))}


def _padded_tokens() -> Inputs:
    return _tokens() | {"attention_mask": (torch.arange(12) < torch.tensor([[12], [9]])).long()}


def _pixels(name: str = "pixel_values", side: int = 64) -> Inputs:
    return {name: torch.randn(2, 3, side, side)}


def _translation() -> Inputs:
    return _padded_tokens() | _tokens("decoder_input_ids", 5)


def _speech() -> Inputs:
    return {"input_features": torch.randn(2, 80, 40)} | _tokens("decoder_input_ids", 5)


TRANSFORMERS: dict[str, tuple[dict[str, Any], Callable[[], Inputs]]] = {
    "bert": (_SMALL, _padded_tokens),
    "gpt2": ({"n_embd": 32, "n_layer": 2, "n_head": 4}, _padded_tokens),
    "llama": (_GROUPED, _padded_tokens),
    "mixtral": (_GROUPED | {"num_local_experts": 4}, _padded_tokens),
    "gemma2": (_GROUPED | {"sliding_window": 4}, _padded_tokens),
    "bloom": ({"hidden_size": 32, "n_layer": 2, "n_head": 4, "vocab_size": 100}, _padded_tokens),
    "deberta-v2": (_SMALL | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}, _padded_tokens),
    "longformer": (_SMALL | {"attention_window": 4}, _padded_tokens),
    "xlnet": ({"d_model": 32, "n_layer": 2, "n_head": 4, "d_inner": 64}, _padded_tokens),
    "mamba": ({"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}, _tokens),
    "rwkv": ({"hidden_size": 32, "num_hidden_layers": 2}, _tokens),
    "t5": ({"d_model": 32, "num_layers": 2, "num_heads": 4, "d_kv": 8, "d_ff": 64}, _translation),
    "bart": (_TWO_STACKS, _translation),
    "whisper": (_TWO_STACKS | {"max_source_positions": 20}, _speech),
    "wav2vec2": (_SMALL, lambda: {"input_values": torch.randn(2, 2000)}),
    "vit": (_SMALL | {"image_size": 64}, _pixels),
    "swin": ({"embed_dim": 12, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}, _pixels),
    "segformer": ({}, _pixels),
    "clip": (
        {"text_config": _SMALL, "vision_config": _SMALL | {"image_size": 64}},
        lambda: _tokens() | _pixels(),
    ),
    "patchtst": (
        {"num_input_channels": 3, "patch_length": 4},
        lambda: {"past_values": torch.randn(2, 32, 3)},
    ),
}
TIMM = [
    *("resnet18", "efficientnet_b0", "convnext_atto", "densenet121", "mobilevit_xxs", "levit_128s"),
    *("maxvit_pico_rw_256", "mixer_s32_224", "nf_resnet26", "xcit_nano_12_p16_224"),
]


def from_transformers(kind: str) -> tuple[torch.nn.Module, Inputs]:
    from transformers import AutoConfig, AutoModel

    settings, inputs = TRANSFORMERS[kind]
    return AutoModel.from_config(AutoConfig.for_model(kind, **settings)).eval(), inputs()


def from_timm(name: str) -> tuple[torch.nn.Module, Inputs]:
    import timm

    model = timm.create_model(name).eval()
    return model, _pixels("x", model.default_cfg["input_size"][-1])


def check(model: torch.nn.Module, inputs: Inputs) -> tuple[list[object], list[str]]:
    """Its figures for the table, and whatever is wrong."""
    trace, again = (shapetrace.trace(model, (), inputs) for _ in range(2))
    state = torch.get_rng_state()
    with shapetrace.record(model):
        recorded = model(**inputs)
    torch.set_rng_state(state)
    pairs = zip(tree_leaves(recorded), tree_leaves(model(**inputs)))
    unexplained = sum(op.name in ("untraced", "unseen_write") for op in trace.ops)
    reached = set().union(*(nx.ancestors(trace.graph, output.id) for output in trace.outputs))
    with tempfile.TemporaryDirectory() as folder:
        trace.write(folder)
        size = Path(folder, "index.html").stat().st_size
    faults = {
        "output changed": not all(torch.equal(a, b) for a, b in pairs if isinstance(a, torch.Tensor)),
        "differs when repeated": storage.encode(trace.run) != storage.encode(again.run),
        "unexplained tensors": unexplained > 0,
        "an input is cut off": not all(tensors[0].id in reached for tensors in trace.inputs.values()),
    }
    return [len(trace.ops), len(trace.calls), unexplained, size // 1000], [
        name for name in faults if faults[name]
    ]
