"""The conventions of forecasting libraries: their signature, their usual settings and their inputs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from shapetrace.targets.builtin.catalogue import FORECASTING_INPUTS, FORECASTING_ROLES
from shapetrace.targets.inputs import VARIADIC, forward_parameters
from shapetrace.targets.settings import Settings
from shapetrace.targets.specs import Spec, parse_spec

# Only settings that the libraries share, under one name and with one meaning. A project's own value wins.
USUAL: dict[str, Any] = {
    # The task and the data
    "task_name": "long_term_forecast", "data": "ETTh1", "features": "M", "freq": "h", "embed": "timeF",
    "seq_len": 96, "label_len": 48, "pred_len": 96, "enc_in": 7, "use_amp": False, "use_gpu": False,
    # Transformers
    "d_model": 512, "n_heads": 8, "d_ff": 2048, "e_layers": 2, "d_layers": 1, "factor": 1, "dropout": 0.1,
    "activation": "gelu", "distil": True, "output_attention": False, "use_norm": 1,
    # Decomposition, patches and scales
    "moving_avg": 25, "decomp_method": "moving_avg", "top_k": 5, "num_kernels": 6,
    "individual": False, "channel_independence": 1, "patch_len": 16, "stride": 8, "seg_len": 48,
    "down_sampling_layers": 3, "down_sampling_window": 2, "down_sampling_method": "avg",
    "p_hidden_dims": [128, 128], "p_hidden_layers": 2, "conv_kernel": [12, 16], "win_size": 2,
}  # fmt: skip

# What the data and the machine decide, whatever a project has in their place.
_NOT_FROM_PROJECTS = (
    "B", "batch_size", "enc_in", "dec_in", "c_out", "horizon", "time_features",
    "device", "use_amp", "use_gpu",
)  # fmt: skip
# What describes the run and not the model, and so needs no warning that it was assumed.
OF_THE_RUN = (
    *_NOT_FROM_PROJECTS,
    "task_name", "data", "features", "freq", "embed", "seq_len", "label_len", "pred_len", "output_attention",
)  # fmt: skip

# Other names for the same size. They follow it unless they are set.
SYNONYMS = {"dec_in": "enc_in", "c_out": "enc_in", "horizon": "pred_len", "batch_size": "B"}
_TIME_FEATURES = {"s": 6, "t": 5, "min": 5, "h": 4, "d": 3, "b": 3, "w": 2, "m": 1, "a": 1}

# Toy sizes, smallest first. Within any choice of lengths and widths they differ, and so do
# label_len+pred_len and d_model/n_heads; only the last lengths repeat one, as the usual benchmark does.
_TOY_LENGTHS = [
    {"seq_len": 16, "label_len": 12, "pred_len": 8, "patch_len": 4, "stride": 2, "seg_len": 4},
    {"seq_len": 48, "label_len": 12, "pred_len": 24, "patch_len": 16, "stride": 8, "seg_len": 8},
    {"seq_len": 96, "label_len": 48, "pred_len": 24, "patch_len": 16, "stride": 8, "seg_len": 12},
    {"seq_len": 96, "label_len": 48, "pred_len": 96, "patch_len": 16, "stride": 8, "seg_len": 48},
]
_TOY_WIDTHS = [
    {"enc_in": 5, "d_model": 18, "n_heads": 3, "d_ff": 28},
    {"enc_in": 7, "d_model": 40, "n_heads": 4, "d_ff": 56},
    {"enc_in": 3, "d_model": 80, "n_heads": 8, "d_ff": 56},
]
_TOY_REST = {
    "moving_avg": 9, "top_k": 2, "num_kernels": 3, "down_sampling_layers": 2,
    "p_hidden_dims": [14, 22], "node_dim": 6, "conv_channel": 11, "skip_channel": 13,
}  # fmt: skip

# Equalities that some models take for granted, tried when a model does not run without.
_TIES: list[dict[str, str]] = [{}, {"d_layers": "e_layers"}, {"label_len": "seq_len"}]

SERIES_SIZES = ("seq_len", "label_len", "pred_len", "enc_in")
_WIDTHS = ("d_model", "n_heads", "d_ff")


@dataclass(frozen=True)
class TrialSettings:
    """What one trial changes in a model's default settings."""

    sizes: dict[str, Any] = field(default_factory=dict)
    ties: dict[str, str] = field(default_factory=dict)  # a setting → the one that it must equal
    # A script for many models switches a feature off by default (0, 1 or None), and one model may need it.
    switches_on: bool = False


def variations(sizes: list[dict[str, Any]]) -> list[TrialSettings]:
    """These sizes as they are, then with each of the changes that some models need."""
    tied = [TrialSettings(some, ties) for ties in _TIES for some in sizes]
    return tied + [TrialSettings(some, switches_on=True) for some in sizes]


# The usual lengths in a narrow model: a cheap way to learn which ties the full one needs.
NARROW_CHOICES = variations([{"d_model": 16, "d_ff": 16}])


def can_use(key: str, value: Any) -> bool:
    """Whether a project's default can stand. What the inputs are made from must be of the usual type."""
    return key not in _NOT_FROM_PROJECTS and (key not in OF_THE_RUN or _is_like(value, USUAL[key]))


def _is_like(value: Any, usual: Any) -> bool:
    return isinstance(value, str if isinstance(usual, str) else int)


def input_roles(model: Any) -> dict[str, str]:
    """For a model with the forecasting signature, which of the four usual inputs each parameter is."""
    names = [name for name, parameter in forward_parameters(model).items() if parameter.kind not in VARIADIC]
    by_place = dict(zip(names, FORECASTING_INPUTS))
    if len(names) >= 4 and "mark" in names[1] and "mark" in names[3]:
        return by_place
    return {name: name for name in names if name in FORECASTING_INPUTS} if "x_enc" in names else {}


def usual_inputs(model: Any, values: Mapping[str, Any]) -> dict[str, Spec]:
    """The inputs that a forecasting library would pass; none for a model with another signature."""
    texts = dict(FORECASTING_INPUTS)
    if values.get("embed", "timeF") != "timeF":
        # The marks are then indices into calendar tables, the smallest of which has four rows.
        texts = {role: text.replace("-0.5..0.5", "0..4") for role, text in texts.items()}
    if values.get("dec_in", values.get("enc_in")) != values.get("enc_in"):
        texts["x_dec"] = "B,label_len+pred_len,dec_in"
    roles = dict(FORECASTING_ROLES)
    if values.get("task_name") == "classification":
        texts["x_mark_enc"] = "B,seq_len:float:1..1"  # a padding mask
        del roles["x_mark_enc"]
    specs = {
        name: replace(parse_spec(name, texts[usual]), role=roles.get(usual))
        for name, usual in input_roles(model).items()
    }
    if specs and values.get("task_name") == "imputation" and "mask" in forward_parameters(model):
        specs["mask"] = parse_spec("mask", "B,seq_len,enc_in:int64:0..2")
    return specs


def complete(settings: Settings, ties: Mapping[str, str], device: str) -> None:
    """Add the defaults that depend on other settings."""
    defaults = settings.defaults
    defaults["pred_len"] = settings.given.get("horizon", defaults["pred_len"])
    if defaults["label_len"] > settings.values["seq_len"]:
        defaults["label_len"] = settings.values["seq_len"] // 2
    defaults |= {key: settings.values[leader] for key, leader in ties.items() if leader in settings.values}
    for key, leader in SYNONYMS.items():
        defaults[key] = settings.values[leader]
    frequency = str(settings.values["freq"]).lstrip("0123456789").lower()
    if settings.values["embed"] == "timeF":
        defaults.setdefault("time_features", _TIME_FEATURES.get(frequency, 4))
    else:
        defaults.setdefault("time_features", 5 if frequency in ("t", "min") else 4)
    defaults["device"] = torch.device(device)


def take_sizes_from(model: Any, settings: Settings) -> None:
    """A model's inputs must fit the sizes it was built with, which it may have kept as attributes."""
    open_keys = [key for key in (*SERIES_SIZES, "freq", "embed") if key not in settings.read]
    for holder in (*vars(model).values(), model):
        kept = getattr(holder, "__dict__", {})
        settings.defaults |= {key: kept[key] for key in open_keys if type(kept.get(key)) in (int, str)}


def check_settings(settings: Settings, exempt: Collection[str] = ()) -> None:
    settings.require_like({key: value for key, value in USUAL.items() if key not in exempt})
    for key in (*SERIES_SIZES, *_WIDTHS):
        if key not in exempt or not isinstance(settings.given.get(key), list | None):
            settings.require_at_least(key, 0 if key in ("label_len", "pred_len") else 1)


def toy_choices(values_at: Callable[[TrialSettings], Mapping[str, Any]]) -> list[TrialSettings]:
    """Toy sizes, in the order to try them. `values_at` gives the settings that a choice leads to."""

    def misfit(choice: TrialSettings) -> tuple[bool, int]:
        values = values_at(choice)
        sizes = {key: values[key] for key in ("B", *SERIES_SIZES, *_WIDTHS) if type(values.get(key)) is int}
        return sizes.get("d_model", 0) % (sizes.get("n_heads") or 1) != 0, -len(set(sizes.values()))

    ladder = [
        TrialSettings(lengths | widths | _TOY_REST) for lengths in _TOY_LENGTHS for widths in _TOY_WIDTHS
    ]
    ladder.sort(key=misfit)
    # Last, the model's own lengths: its patch sizes or periods may fit no others.
    return variations([choice.sizes for choice in ladder]) + [TrialSettings(widths) for widths in _TOY_WIDTHS]
