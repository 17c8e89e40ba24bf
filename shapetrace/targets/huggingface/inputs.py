"""The inputs that a Hugging Face model usually gets."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from shapetrace.errors import UsageError
from shapetrace.targets.inputs import Inputs, forward_parameters
from shapetrace.targets.specs import Spec, parse_spec

SIZES = {"seq_len": 16, "target_len": 12, "height": 224, "width": 224, "samples": 16000}
TOY_SIZES = {"seq_len": 7, "target_len": 5, "height": 64, "width": 96, "samples": 4000}


def usual_inputs(model: Any, values: Mapping[str, Any], given: Mapping[str, Spec]) -> dict[str, Spec]:
    parameters, config = forward_parameters(model), model.config

    def size(key: str, otherwise: str) -> str:
        names = [config.attribute_map.get(key, key), f"text_{key}", f"vision_{key}"]
        return next((name for name in names if type(values.get(name)) is int), otherwise)

    tokens = f"int64:0..{size('vocab_size', '10')}"
    sides = f"{size('image_size', 'height')},{size('image_size', 'width')}"
    frames = "num_frames," if "num_frames" in values else ""
    texts = {
        "input_ids": f"B,seq_len:{tokens}",
        "pixel_values": f"B,{frames}{size('num_channels', '3')},{sides}",
        "input_values": "B,samples",
    }
    if {"num_mel_bins", "max_source_positions"} <= values.keys():
        texts["input_features"] = "B,num_mel_bins,2*max_source_positions"
    if {"context_length", "num_input_channels"} <= values.keys():
        texts["past_values"] = "B,context_length,num_input_channels"
    if "inputs_embeds" in given:
        del texts["input_ids"]

    # A model with two towers needs both. One that splices images into its text runs on the text alone.
    splices_images = any(key.startswith("image_token") for key in values)
    has_towers = {"input_ids", "pixel_values"} <= parameters.keys() and not splices_images
    wanted = ["input_ids", "pixel_values"] if has_towers else [model.main_input_name]
    chosen = {name: texts[name] for name in wanted if name in texts and name in parameters}
    if not (chosen or given):
        raise UsageError(f"{type(model).__name__} needs the input {wanted[0]}. Add --input {wanted[0]}=DIMS.")
    # A tokenizer gives a mask too.
    text_dims = given["input_ids"].dims if "input_ids" in given else ("B", "seq_len")
    if "input_ids" in chosen and "attention_mask" in parameters and text_dims:
        chosen["attention_mask"] = f"{','.join(text_dims)}:int64:1..1"
    # A classifier or a question answerer feeds its decoder from `input_ids` by itself.
    feeds_itself = type(model).__name__.endswith(("Classification", "QuestionAnswering"))
    if config.is_encoder_decoder and "decoder_input_ids" in parameters and not feeds_itself:
        chosen["decoder_input_ids"] = f"B,target_len:{tokens}"
    return {name: parse_spec(name, text) for name, text in chosen.items()}


def end_sentences(inputs: Inputs, config: Any) -> None:
    """End an encoder-decoder's random text, and only there, with the token that its classifiers look for."""
    end = getattr(config, "eos_token_id", None)
    if config.is_encoder_decoder and type(end) is int and "input_ids" in inputs.random:
        ids: Tensor = inputs.values["input_ids"]
        ids.masked_fill_(ids == end, end - 1 if end else 1)
        ids[..., -1:] = end
