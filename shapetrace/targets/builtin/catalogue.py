"""The built-in targets and their settings, as plain data."""

import textwrap
from dataclasses import dataclass
from typing import Any

from shapetrace.records.schema import SeriesRole


@dataclass(frozen=True)
class BuiltIn:
    """One model that ships with shapetrace: how `run` builds it, and what `list` says of it."""

    summary: str
    factory: str  # module:name under shapetrace.models
    usual: dict[str, Any]  # every setting that it has, at the usual benchmark sizes
    toy: dict[str, Any]
    inputs: dict[str, str]
    annotations: str
    title: str = ""  # where its top class's name would not do
    by_hand: bool = False  # the toy has zero biases, so that one can check it on paper


FORECASTING_INPUTS = {
    "x_enc": "B,seq_len,enc_in",
    "x_mark_enc": "B,seq_len,time_features:float:-0.5..0.5",
    "x_dec": "B,label_len+pred_len,enc_in",
    "x_mark_dec": "B,label_len+pred_len,time_features:float:-0.5..0.5",
}
FORECASTING_ROLES: dict[str, SeriesRole] = {
    "x_enc": "past",
    "x_mark_enc": "past_marks",
    "x_dec": "decoder",
    "x_mark_dec": "decoder_marks",
}

_SERIES = {"B": 2, "seq_len": 96, "label_len": 48, "pred_len": 96, "enc_in": 7, "time_features": 4}
_ENCODER = {
    "d_model": 512,
    "n_heads": 8,
    "d_ff": 2048,
    "e_layers": 2,
    "moving_avg": 25,
    "factor": 1,
    "dropout": 0.1,
    "activation": "gelu",
    "distil": False,
}
_TOY_ENCODER = {"seq_len": 12, "d_model": 8, "n_heads": 4, "d_ff": 16, "moving_avg": 3, "dropout": 0.0}

BUILT_INS = {
    "dlinear": BuiltIn(
        summary="DLinear (Zeng et al., AAAI 2023): a decomposition and two linear maps",
        factory="dlinear:DLinear",
        usual={**_SERIES, "moving_avg": 25, "individual": False},
        toy={"seq_len": 6, "label_len": 3, "pred_len": 2, "enc_in": 3, "moving_avg": 3},
        inputs=FORECASTING_INPUTS,
        annotations="dlinear.yaml",
        by_hand=True,
    ),
    "autoformer": BuiltIn(
        summary="Autoformer (Wu et al., NeurIPS 2021): embeddings, encoder and decoder",
        factory="autoformer:Autoformer",
        usual={**_SERIES, **_ENCODER, "d_layers": 1},
        toy={**_TOY_ENCODER, "label_len": 6, "pred_len": 4, "enc_in": 5},
        inputs=FORECASTING_INPUTS,
        annotations="autoformer.yaml",
    ),
    "autoformer-encoder": BuiltIn(
        summary="The Autoformer's encoder alone",
        factory="autoformer:autoformer_encoder",
        usual={"B": 2, "seq_len": 96, **_ENCODER},
        toy=_TOY_ENCODER,
        inputs={"x": "B,seq_len,d_model"},
        annotations="autoformer.yaml",
        title="Autoformer encoder",
    ),
}


def describe_targets() -> str:
    """What `shapetrace list` prints."""

    def spelled(settings: dict[str, Any]) -> str:
        text = " ".join(f"{key}={str(value).lower()}" for key, value in settings.items())
        return "\n".join(textwrap.wrap(text, 88)).replace("\n", "\n" + " " * 12)

    built_ins = [
        f"{name}\n  {entry.summary}\n  settings: {spelled(entry.usual)}\n  --toy:    {spelled(entry.toy)}\n"
        for name, entry in BUILT_INS.items()
    ]
    return "\n".join(
        [*built_ins, "Your own model: path/file.py:Name, package.module:Name or hf:ID-OR-FOLDER"]
    )
