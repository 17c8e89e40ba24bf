"""The inputs that a model requires, and which of them are the four that forecasting libraries pass."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from shapetrace.targets.builtin.catalogue import FORECASTING_INPUTS, FORECASTING_ROLES
from shapetrace.targets.files.forecasting import GRAPH_NAME
from shapetrace.targets.input_hints import parts_of
from shapetrace.targets.inputs import VARIADIC, forward_parameters
from shapetrace.targets.specs import Spec, parse_spec

MARKS = re.compile(r"(?i)(?!.*mask).*(mark|stamp|time_?feat|_time$|_date$)")
_FUTURE = re.compile(r"(?i).*(dec|future)|(.*_)?y(_.*)?$")


def required_inputs(model: Any, given: Collection[str] = ()) -> list[str]:
    """But for those `given`. Of a parameter that holds several, each part, as `batch.mask`."""
    parameters = forward_parameters(model).items()
    names = [name for name, it in parameters if it.kind not in VARIADIC and it.default is it.empty]

    def parts(name: str) -> list[str]:
        keys = [] if name in FORECASTING_INPUTS else parts_of(model, name).keys
        return [f"{name}.{key}" for key in keys] or [name]

    return [it for name in names if name not in given for it in parts(name) if it not in given]


def input_roles(model: Any) -> dict[str, str]:
    """For a model whose signature shows a forecaster, which of the four usual inputs each parameter is."""
    names = [name for name, parameter in forward_parameters(model).items() if parameter.kind not in VARIADIC]
    if len(names) >= 4 and MARKS.match(names[1]) and MARKS.match(names[3]):
        return dict(zip(names, FORECASTING_INPUTS))
    if "x_enc" in names or any("mark" in re.split(r"[\W_]", name) for name in names[1:]):
        return roles_by_name(names, required_inputs(model))
    return {}


def roles_by_name(names: list[str], required: list[str]) -> dict[str, str]:
    roles = {"x_enc": min(names, key=lambda name: (name != "x_enc", bool(GRAPH_NAME.fullmatch(name))))}
    for name in names:
        if name in FORECASTING_INPUTS:
            roles[name] = name
        elif MARKS.match(name):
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
