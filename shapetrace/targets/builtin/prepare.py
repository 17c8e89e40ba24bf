"""Preparing the built-in targets."""

import importlib
import inspect
import math
from dataclasses import replace
from pathlib import Path

from torch import nn

from shapetrace import models
from shapetrace.errors import UsageError
from shapetrace.records.schema import Notice
from shapetrace.targets.builtin.catalogue import BUILT_INS, FORECASTING_ROLES, BuiltIn
from shapetrace.targets.configs import call_named
from shapetrace.targets.messages import one_line
from shapetrace.targets.prepared import Prepared, assemble, constructing
from shapetrace.targets.request import Request
from shapetrace.targets.series.marks import mark_names
from shapetrace.targets.settings import Settings
from shapetrace.targets.specs import parse_spec


def prepare_built_in(request: Request) -> Prepared:
    entry = BUILT_INS[request.target]
    settings = request.new_settings()
    settings.defaults = entry.usual | (entry.toy if request.toy else {})
    if request.data and "freq" in settings.given:
        settings.defaults["time_features"] = len(
            mark_names(settings.given["freq"], settings.given.get("embed", "timeF"))
        )
    _check_settings(entry, settings)

    module, _, name = entry.factory.partition(":")
    factory = getattr(importlib.import_module(f"{models.__name__}.{module}"), name)
    arguments = inspect.signature(factory).parameters
    settings.read = {key: settings.values[key] for key in entry.usual if key in (*arguments, "B", "seq_len")}
    try:
        with constructing(request) as adopt:
            given = {key: settings.values[key] for key in arguments}
            model = call_named(factory, (), given, given)
            adopt(model)
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"{error}. Correct it with --set.") from None
    except (RuntimeError, TypeError) as error:  # torch's answers to sizes beyond any memory
        raise UsageError(f"Cannot build {request.target} at these sizes: {one_line(error, 160)}.") from None

    usual_inputs = {
        name: replace(parse_spec(name, text), role=FORECASTING_ROLES.get(name, "past"))
        for name, text in entry.inputs.items()
    }
    prepared = assemble(request, request.target, model, settings, usual_inputs, fresh=True)
    settings.read["B"] = prepared.inputs.sizes.get("B", settings.read["B"])  # it follows a given input
    if request.toy and entry.by_hand and request.device != "meta" and not request.weights:
        _zero_biases(prepared)
    annotations = Path(models.__file__).with_name(entry.annotations)
    prepared.annotations = annotations if annotations.exists() else None
    prepared.title = entry.title
    return prepared


def _check_settings(entry: BuiltIn, settings: Settings) -> None:
    for key, default in entry.usual.items():
        if type(default) is int and key != "factor":
            settings.require_at_least(key, 1)
        else:
            settings.require_kind(key, float if key == "factor" else type(default))

    if "label_len" in entry.usual:
        if settings.defaults["label_len"] > settings.values["seq_len"]:
            settings.defaults["label_len"] = max(settings.values["seq_len"] // 2, 1)
        # Scripts for the published models repeat the number of channels under these names.
        for key in {"dec_in", "c_out"} & settings.given.keys():
            settings.used.add(key)
            if settings.given[key] != settings.values["enc_in"]:
                raise UsageError(f"{key} must equal enc_in in this model. Change both with --set enc_in=N.")

    values = settings.values
    if "factor" not in entry.usual:
        return
    from shapetrace.models.encoder_decoder import ACTIVATIONS

    if values["activation"] not in ACTIVATIONS:
        raise UsageError(f"activation must be {' or '.join(ACTIVATIONS)}, not {values['activation']!r}.")
    if values["factor"] * math.log(values["seq_len"]) < 1:
        raise UsageError(
            "int(factor * ln(seq_len)) must be at least 1, or no lag is kept. Raise one with --set."
        )
    if "label_len" in entry.usual and values["label_len"] > values["seq_len"]:
        raise UsageError(
            f"label_len ({values['label_len']}) cannot exceed seq_len ({values['seq_len']}). "
            "Lower it with --set label_len=N."
        )


def _zero_biases(prepared: Prepared) -> None:
    for name, weight in prepared.model.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(weight)
    prepared.notices = [
        Notice("zero_biases") if notice.kind == "random_weights" else notice for notice in prepared.notices
    ]
