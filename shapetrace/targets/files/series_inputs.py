"""The inputs of a forecaster: which parameter is which, and the layouts in which it may take a series."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from shapetrace.targets.builtin.catalogue import FORECASTING_INPUTS, FORECASTING_ROLES
from shapetrace.targets.files.forecasting import NODE_COUNTS
from shapetrace.targets.inputs import VARIADIC, forward_parameters
from shapetrace.targets.specs import Spec, parse_spec

_MARKS = re.compile(r"(?i)(?!.*mask).*(mark|stamp|time_?feat|_time$|_date$)")
_FUTURE = re.compile(r"(?i).*(dec|future)|(.*_)?y(_.*)?$")
_FEATURES = ("in_dim", "input_dim", "in_channels", "input_channels", "num_features", "c_in")  # of a node
# A letter for each axis: b samples, t steps, c channels or nodes, and a dot for the features of a node.
_LAYOUTS = ("btc", "bct", "btc.")
_GRAPH_LAYOUTS = ("btc", "btc.", "b.ct", "bct.", "bc.t", "b.tc", "bct")
_ONE_CHANNEL_LAYOUTS = ("btc", "bt", "bct")


def required_inputs(model: Any) -> list[str]:
    parameters = forward_parameters(model).items()
    return [name for name, it in parameters if it.kind not in VARIADIC and it.default is it.empty]


def input_roles(model: Any) -> dict[str, str]:
    """For a model whose signature shows a forecaster, which of the four usual inputs each parameter is."""
    names = [name for name, parameter in forward_parameters(model).items() if parameter.kind not in VARIADIC]
    if len(names) >= 4 and _MARKS.match(names[1]) and _MARKS.match(names[3]):
        return dict(zip(names, FORECASTING_INPUTS))
    if "x_enc" in names or any("mark" in re.split(r"[\W_]", name) for name in names[1:]):
        return _roles_by_name(names, required_inputs(model))
    return {}


def _roles_by_name(names: list[str], required: list[str]) -> dict[str, str]:
    roles = {"x_enc": "x_enc" if "x_enc" in names else names[0]}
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


def likely_inputs(
    model: Any, values: Mapping[str, Any], names: Mapping[str, str]
) -> Iterator[dict[str, Spec]]:
    """What a forecaster may take, the likeliest first. `names` are its own for the sizes of a series."""
    roles, required = input_roles(model), required_inputs(model)
    parameters = [name for name, it in forward_parameters(model).items() if it.kind not in VARIADIC]
    if not (roles or (names and parameters)):
        return
    if not roles and len(required) == 4 and len(roles := _roles_by_name(parameters, required)) < 4:
        roles = dict(zip(required, FORECASTING_INPUTS))
    specs = usual_inputs(model, values, roles or _roles_by_name(parameters, required))
    # `dec_in` and its like follow `enc_in`, which tells a reader more.
    own = {leader: key for leader, key in names.items() if key not in ("dec_in", "c_out")}
    for name in [name for name in required if name not in specs]:
        specs[name] = parse_spec(name, _other_input(name, values, own.get("enc_in", "enc_in")))

    past = next(name for name, spec in specs.items() if spec.role == "past")
    features = next((key for key in _FEATURES if type(values.get(key)) is int), "1")
    is_graph = names.get("enc_in") in NODE_COUNTS
    axes = {"b": "B", "t": "seq_len", "c": "enc_in", ".": features if is_graph else "1"}
    layouts = _GRAPH_LAYOUTS if is_graph else _LAYOUTS if "enc_in" in names else _ONE_CHANNEL_LAYOUTS
    for layout in layouts[:1] if input_roles(model) else layouts:
        laid_out = replace(specs[past], dims=tuple(axes[letter] for letter in layout), layout=layout)
        yield {name: _renamed(spec, own) for name, spec in (specs | {past: laid_out}).items()}
    if is_graph and not input_roles(model):
        # A node's other features may be the time of day and of the week, as fractions that index a table.
        fractions = parse_spec(past, f"B,seq_len,enc_in,{features}:float:0..1")
        yield {name: _renamed(spec, own) for name, spec in (specs | {past: fractions}).items()}


def _other_input(name: str, values: Mapping[str, Any], nodes: str) -> str:
    """A place in the cycle or a graph's edges, if it is named so. For any other, None may do."""
    if "cycle" in name and type(values.get("cycle")) is int:
        return "B:int64:0..cycle"
    return f"{nodes},{nodes}:float:0..1" if name.startswith("adj") else "none"


def _renamed(spec: Spec, names: Mapping[str, str]) -> Spec:
    dims = spec.dims and tuple(re.sub(r"\w+", lambda it: names.get(it[0], it[0]), dim) for dim in spec.dims)
    return replace(spec, dims=dims)
