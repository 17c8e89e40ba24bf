"""The conventions of forecasting libraries: their usual settings, and the names of a series' sizes."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from shapetrace.targets.series.marks import mark_names
from shapetrace.targets.settings import Settings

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
    "B", "batch_size", "enc_in", "dec_in", "c_out", "time_features", "device", "use_amp", "use_gpu", "cuda",
)  # fmt: skip
# What describes the run and not the model, and so needs no warning that it was assumed.
OF_THE_RUN = (
    *_NOT_FROM_PROJECTS, "horizon",
    "task_name", "data", "features", "freq", "embed", "seq_len", "label_len", "pred_len", "output_attention",
)  # fmt: skip

# Other names for the same size. They follow it unless they are set.
SYNONYMS = {"dec_in": "enc_in", "c_out": "enc_in", "horizon": "pred_len", "batch_size": "B"}
SERIES_SIZES = ("seq_len", "label_len", "pred_len", "enc_in")
WIDTHS = ("d_model", "n_heads", "d_ff")

# What other projects call the sizes of a series, the likeliest first.
NODE_COUNTS = (
    "num_nodes", "n_nodes", "num_node", "n_node", "node_num", "nodes", "num_of_vertices", "num_vertices",
    "n_vertex", "n_route",
)  # fmt: skip
GRAPH_NAME = re.compile(
    r"(?i)(\w+_)?(adj(acency)?|supports?|laplacian|polynomials|edge_index|gso|graph)s?"
    r"(_?(mx|mat|matrix|matrices|list|sets))?|adjs?_\w+|(\w+_)?(?-i:A(_\w+)?)|\w+_(mx|adj)"
)
_LENGTH = "(_?len|_length|_window|_steps?|_size|_points)"
_SERIES_NAMES = {
    "seq_len": rf"seq_len|(in|input|seq_in)(_len|_length|_window|_steps?)|look_?back{_LENGTH}?"
    rf"|(his|hist|history|context|backcast|past|obs){_LENGTH}|len_input|(n|num)_(his|hist|timesteps_input)",
    "pred_len": rf"pred_len|(out|output|seq_out|target)(_len|_length|_window|_steps?|_points)"
    rf"|(pred|pre|predict|prediction|forecast|future){_LENGTH}|(forecast_|pred_)?horizon"
    r"|(n|num)_(for_predict|pred|timesteps_output)",
    "enc_in": rf"enc_in|{'|'.join(NODE_COUNTS)}|c_in|dec_in|c_out|data_dim|(n|num)_?(vars|variates|series)",
}
# These have other meanings too, and count only beside another, and not in a model of images or text.
_OF_OTHER_DATA = re.compile(r"(?i)img|image|vocab|n_?tokens?")
_LOOSE_NAMES = {
    "seq_len": r"seq(uence)?_length|(n_|slide_|sliding_)?win(dow)?(_size|_len|_length)?"
    r"|(n_|num_)?time_?steps?|length|lags?|n_steps|d_time|(max|series|ts)_(seq_)?len(gth)?",
    "enc_in": r"(in|input)_(dims?|c|chn|channels?|features)|d_(in|input|feature)|channels?"
    r"|feat(ure)?(s|_size|_dim)"
    r"|(n|num)_?(feat|feature|channel|sensor|var|input)s?|(feature|channel|var|variate|sensor)s?_num",
}


def series_names(aliases: Mapping[str, str], is_toy: bool) -> dict[str, str]:
    """Which of a model's settings stand for `seq_len`, `pred_len` and `enc_in`. Empty if it is no forecaster.

    `aliases` has each setting with the script's option that it is given, or else with its own name.
    """
    names: dict[str, str] = {}

    def find(leader: str, pattern: str) -> None:
        # As `out_dim=args.seq_length` shows, a script's name says less than the model's own.
        keys = [key for key in aliases if key not in names.values()]
        keys = [key for key in keys if leader == "pred_len" or not key.startswith("out")]
        for own_name in (True, False):
            spelled = {key: key if own_name else aliases[key] for key in keys}
            matches = [key for key in keys if re.fullmatch(pattern, spelled[key].lower())]
            if matches and leader not in names:
                names[leader] = min(matches, key=lambda key: pattern.find(key) % (len(pattern) + 1))

    for leader, pattern in _SERIES_NAMES.items():
        find(leader, pattern)
    if names.get("enc_in") in NODE_COUNTS:
        find("pred_len", r"out(put)?_dim")
    elif names and any(map(GRAPH_NAME.fullmatch, aliases)):  # the graph tells it the number of nodes
        names.setdefault("enc_in", "enc_in")
    is_of_series = names.keys() - {"seq_len"} or (is_toy and not any(map(_OF_OTHER_DATA.search, aliases)))
    for leader, pattern in _LOOSE_NAMES.items() if is_of_series else ():
        find(leader, pattern)
    if "input_size" in aliases and len(names) == 2:
        find("enc_in" if "seq_len" in names else "seq_len", "input_size")
    return names if len(names) > 1 else {}


def can_use(key: str, value: Any) -> bool:
    """Whether a project's default can stand. What the inputs are made from must be of the usual type."""
    if key in _NOT_FROM_PROJECTS:
        return False
    return key not in OF_THE_RUN or isinstance(value, str if isinstance(USUAL.get(key), str) else int)


def complete(settings: Settings, ties: Mapping[str, str]) -> None:
    """Add the defaults that depend on other settings."""
    defaults = settings.defaults
    defaults["pred_len"] = settings.given.get("horizon", defaults["pred_len"])
    if defaults["label_len"] > settings.values["seq_len"]:
        defaults["label_len"] = settings.values["seq_len"] // 2
    defaults |= {key: settings.values[leader] for key, leader in ties.items() if leader in settings.values}
    for key, leader in SYNONYMS.items():
        defaults[key] = settings.values[leader]
    marks = mark_names(settings.values["freq"], settings.values["embed"])
    defaults.setdefault("time_features", len(marks))
    defaults["cuda"] = False  # the model is moved to its device once it is built


def take_sizes_from(model: Any, settings: Settings) -> None:
    """A model's inputs must fit the sizes it was built with, which it may have kept as attributes."""
    open_keys = [key for key in (*SERIES_SIZES, "freq", "embed") if key not in settings.read]
    for holder in (*vars(model).values(), model):
        kept = getattr(holder, "__dict__", {})
        settings.defaults |= {key: kept[key] for key in open_keys if type(kept.get(key)) in (int, str)}


def check_settings(settings: Settings, exempt: Collection[str] = ()) -> None:
    settings.require_like({key: value for key, value in USUAL.items() if key not in exempt})
    for key in (*SERIES_SIZES, *WIDTHS):
        if key not in exempt or not isinstance(settings.given.get(key), list | None):
            settings.require_at_least(key, 0 if key in ("label_len", "pred_len") else 1)
