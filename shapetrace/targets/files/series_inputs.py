"""The inputs of a forecaster: which parameter is which, and the layouts in which it may take a series."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from shapetrace.targets.builtin.catalogue import FORECASTING_INPUTS, FORECASTING_ROLES
from shapetrace.targets.files.forecasting import GRAPH_NAME, NODE_COUNTS
from shapetrace.targets.inputs import VARIADIC, forward_parameters
from shapetrace.targets.random_graph import RandomGraph
from shapetrace.targets.specs import Spec, parse_spec

_MARKS = re.compile(r"(?i)(?!.*mask).*(mark|stamp|time_?feat|_time$|_date$)")
_FUTURE = re.compile(r"(?i).*(dec|future)|(.*_)?y(_.*)?$")
_TRUTH = re.compile(r"(?i).*(future|target|label|true|truth|tgt)|(.*_)?y(_?cov|_.*)?$")
_FEATURES = ("in_dim", "input_dim", "in_channels", "input_channels", "num_features", "c_in")  # of a node
# A letter for each axis: b samples, t steps, c channels or nodes, and a dot for the features of a node.
_LAYOUTS = ("btc", "bct", "btc.", "b.ct", "tbc")
_GRAPH_LAYOUTS = ("btc", "btc.", "b.ct", "bct.", "bc.t", "b.tc", "bct", "tbc.")
_ONE_CHANNEL_LAYOUTS = ("btc", "bt", "bct")


def required_inputs(model: Any) -> list[str]:
    parameters = forward_parameters(model).items()
    return [name for name, it in parameters if it.kind not in VARIADIC and it.default is it.empty]


def _takes_further_positions(model: Any) -> bool:
    return any(it.kind is it.VAR_POSITIONAL for it in forward_parameters(model).values())


def input_roles(model: Any) -> dict[str, str]:
    """For a model whose signature shows a forecaster, which of the four usual inputs each parameter is."""
    names = [name for name, parameter in forward_parameters(model).items() if parameter.kind not in VARIADIC]
    if len(names) >= 4 and _MARKS.match(names[1]) and _MARKS.match(names[3]):
        return dict(zip(names, FORECASTING_INPUTS))
    if "x_enc" in names or any("mark" in re.split(r"[\W_]", name) for name in names[1:]):
        return _roles_by_name(names, required_inputs(model))
    return {}


def _roles_by_name(names: list[str], required: list[str]) -> dict[str, str]:
    roles = {"x_enc": min(names, key=lambda name: (name != "x_enc", bool(GRAPH_NAME.fullmatch(name))))}
    for name in names:
        if name in FORECASTING_INPUTS:
            roles[name] = name
        elif _MARKS.match(name):
            roles.setdefault("x_mark_dec" if _FUTURE.match(name) else "x_mark_enc", name)
        elif name in required and re.match(r"(?!.*mask).*dec", name):
            roles.setdefault("x_dec", name)
    return {name: role for role, name in roles.items()}


def usual_inputs(
    model: Any, values: Mapping[str, Any], roles: Mapping[str, str] | None = None
) -> dict[str, Spec]:
    """The inputs that a forecasting library would pass; none for a model with another signature."""
    texts, kinds = dict(FORECASTING_INPUTS), dict(FORECASTING_ROLES)
    if values.get("embed", "timeF") != "timeF":
        # The marks are then indices into calendar tables, the smallest of which has four rows.
        texts = {role: text.replace("-0.5..0.5", "0..4") for role, text in texts.items()}
    if values.get("dec_in", values.get("enc_in")) != values.get("enc_in"):
        texts["x_dec"] = "B,label_len+pred_len,dec_in"
    if values.get("task_name") == "classification":
        texts["x_mark_enc"] = "B,seq_len:float:1..1"  # a padding mask
        del kinds["x_mark_enc"]
    specs = {
        name: replace(parse_spec(name, texts[role]), role=kinds.get(role))
        for name, role in (roles or input_roles(model)).items()
    }
    if specs and values.get("task_name") == "imputation" and "mask" in forward_parameters(model):
        specs["mask"] = parse_spec("mask", "B,seq_len,enc_in:int64:0..2")
    return specs


class _Layout(NamedTuple):
    """How a series is handed over."""

    letters: str
    features: str = "1"  # of a node
    as_fractions: bool = False  # a node's other features may be times of day and week, which index a table


class LikelyInputs:
    """What a forecaster may take. A `Builder` picks one of the `options` for each input, by trial."""

    def __init__(self, model: Any, values: Mapping[str, Any], names: Mapping[str, str]) -> None:
        """`names` are the model's own for the sizes of a series."""
        self.options: dict[str, list[Any]] = {}  # the likeliest first; empty for another kind of model
        roles, required = input_roles(model), required_inputs(model)
        parameters = [name for name, it in forward_parameters(model).items() if it.kind not in VARIADIC]
        if not (roles or (names and parameters)):
            return
        roles = roles or _roles_by_name(parameters, required)
        is_named_otherwise = any("mask" in name or GRAPH_NAME.fullmatch(name) for name in required)
        if not input_roles(model) and len(required) == 4 and len(roles) < 4 and not is_named_otherwise:
            roles = dict(zip(required, FORECASTING_INPUTS))
        if len(parameters) == 1 and _takes_further_positions(model):  # so that a library may pass all four
            roles = dict(zip([*parameters, *list(FORECASTING_INPUTS)[1:]], FORECASTING_INPUTS))
        self._usual = usual_inputs(model, values, roles)
        self._past = next(name for name, spec in self._usual.items() if spec.role == "past")
        # `dec_in` and its like follow `enc_in`, which tells a reader more.
        self._names = {leader: key for leader, key in names.items() if key not in ("dec_in", "c_out")}
        self.options[self._past] = [_Layout("btc")] if input_roles(model) else _layouts(values, names)
        self.options |= {name: _other_input(name, values) for name in required if name not in self._usual}

    def specs(self, chosen: Mapping[str, Any] | None = None) -> dict[str, Spec]:
        """The inputs at the `chosen` options, or else at the likeliest."""
        if not self.options:
            return {}
        chosen = dict(chosen or {name: options[0] for name, options in self.options.items()})
        layout = chosen.pop(self._past)
        axes = {"b": "B", "t": "seq_len", "c": "enc_in", ".": layout.features}
        past = ",".join(axes[letter] for letter in layout.letters)
        specs = dict(self._usual)
        for name, text in ({self._past: "{past}"} | chosen).items():
            spec = parse_spec(name, text.format(past=past, future=past.replace("seq_len", "pred_len")))
            role: Any = "past" if name == self._past else "future" if text == "{future}" else None
            if role and layout.as_fractions:
                specs[name] = replace(spec, bounds=("0", "1"))
            else:
                specs[name] = replace(spec, role=role, layout=layout.letters) if role else spec
        return {name: _renamed(spec, self._names) for name, spec in specs.items()}


def _layouts(values: Mapping[str, Any], names: Mapping[str, str]) -> list[_Layout]:
    has_graph = any(isinstance(value, RandomGraph) for value in values.values())
    if not (has_graph or names.get("enc_in") in NODE_COUNTS):
        return list(map(_Layout, _LAYOUTS if "enc_in" in names else _ONE_CHANNEL_LAYOUTS))
    features = next((key for key in _FEATURES if type(values.get(key)) is int), "1")
    with_times = [_Layout(letters, count, True) for letters in ("btc.", "b.ct") for count in (features, "3")]
    return [*(_Layout(letters, features) for letters in _GRAPH_LAYOUTS), *with_times]


def _other_input(name: str, values: Mapping[str, Any]) -> list[str]:
    """Its options, where `{past}` and `{future}` are the shapes of those parts of the series."""
    if "cycle" in name and type(values.get("cycle")) is int:
        return ["B:int64:0..cycle"]
    if "edge_index" in name:
        return ["2,3*enc_in:int64:0..enc_in"]
    if name.startswith("adj") or GRAPH_NAME.fullmatch(name):
        return ["enc_in,enc_in:float:0..1", "B,enc_in,enc_in:float:0..1"]
    if "mask" in name:
        return ["none", "{past}:bool", "{past}:int64:0..2", "B,seq_len:bool"]
    if _TRUTH.match(name):
        return ["none", "{future}", "{past}", "B:int64:0..2"]
    return ["none", "{past}", "{future}", "B:int64:0..2", "():int64:1..1"]


def _renamed(spec: Spec, names: Mapping[str, str]) -> Spec:
    dims = spec.dims and tuple(re.sub(r"\w+", lambda it: names.get(it[0], it[0]), dim) for dim in spec.dims)
    return replace(spec, dims=dims)
