"""Holds a model with its inputs, ready to trace, and the steps that all targets share on the way there."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from shapetrace import api
from shapetrace.capture.axes.construction.building import naming_weights
from shapetrace.capture.experiments.reruns import Reruns
from shapetrace.capture.gradients.own_pass import OwnPass
from shapetrace.capture.recorder import Recorder
from shapetrace.errors import AbsentPackage, UsageError
from shapetrace.privacy import CUT, scrubbed
from shapetrace.records.schema import Notice, Origin
from shapetrace.targets.configs import MissingSetting
from shapetrace.targets.files.forecasting import USUAL
from shapetrace.targets.inputs import (
    VARIADIC,
    Inputs,
    by_parameter,
    forward_parameters,
    make_inputs,
    model_name,
)
from shapetrace.targets.messages import one_line, some_of
from shapetrace.targets.request import Request
from shapetrace.targets.settings import Settings
from shapetrace.targets.specs import Spec
from shapetrace.targets.stored_settings import store_settings
from shapetrace.targets.tensor_files import load_weights

if TYPE_CHECKING:
    from shapetrace.result import Trace


@dataclass
class Prepared:
    """A built model with its inputs and settings. `targets.prepare` returns one, and `run` traces it."""

    name: str
    model: Any
    inputs: Inputs
    settings: Settings
    request: Request
    notices: list[Notice] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # for the terminal; `trace` may add some
    annotations: Path | None = None
    title: str = ""
    origins: dict[str, Origin] = field(default_factory=dict)  # of the settings
    observing: Callable[[], AbstractContextManager[Any]] = nullcontext  # notes what forward reads

    @property
    def args(self) -> tuple[Any, ...]:
        return self.inputs.arrange(self.model)[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        return self.inputs.arrange(self.model)[1]

    @property
    def axes(self) -> dict[str, Any]:
        parameters = forward_parameters(self.model)
        given = by_parameter(self.inputs.axes)
        given = {name: it if isinstance(it, str) else list(it.values()) for name, it in given.items()}
        axes = {name: names for name, names in given.items() if name in parameters}
        for name, parameter in parameters.items():
            # The inputs with other names go into *args, or else into **kwargs.
            if parameter.kind in VARIADIC and len(axes) < len(given):
                return axes | {name: [names for key, names in given.items() if key not in axes]}
        return axes

    def trace(
        self, values: bool = True, max_ops: int = api.MAX_OPS, probe: bool = False, backward: bool = False
    ) -> Trace:
        """Record the model. If it raises, the trace is returned all the same, with its `error` set."""
        public = USUAL | self.request.settings  # our own defaults are as public as what the user typed
        recorder = Recorder(self.model, self.axes, values, max_ops, typed=public)
        args, kwargs = self.inputs.arrange(self.model)
        reruns = Reruns(self.model, args, kwargs) if probe else None
        own_pass = OwnPass(recorder, True, probe) if backward else None
        has_gradients = self.request.train or backward
        seed_everything(self.request.seed)
        try:
            with torch.set_grad_enabled(has_gradients), self.observing():
                trace = api.trace_with(recorder, args, kwargs, reruns, own_pass)
        except MissingSetting as error:
            raise error.for_user(model_name(self.model), self.settings) from None
        except (Exception, SystemExit) as error:
            if "trace" not in vars(error) or isinstance(error, AbsentPackage):
                raise
            trace = vars(error)["trace"]
            self.settings.reject_unsettled()
            self.warnings += withheld_message(trace, error)
        else:
            # Only now is it certain that the model has read all that it will.
            self.settings.reject_unknown(model_name(self.model))
        if unused := self.settings.unused():
            self.warnings.append(f"{model_name(self.model)} did not read these settings: {some_of(unused)}.")
        for notice in self.notices:
            if notice.kind == "weights_mismatch":
                lists = "; ".join(f"{kind}: {keys}" for kind, keys in notice.details.items() if keys)
                self.warnings.append(f"Some keys of the weights do not fit the model ({lists}).")

        trace.run.name, trace.run.title = self.name, self.title
        store_settings(trace.run, self.settings.read, recorder.redactor)
        trace.run.origins = {key: self.origins[key] for key in trace.run.settings if key in self.origins}
        trace.run.notices += self.notices
        if self.inputs.windows:
            trace.run.series = self.inputs.windows.record(self.inputs.ids_in(trace.run), values)
        if self.annotations:
            trace.annotate(self.annotations)
        # These come last, since on another path the model may read other settings.
        with torch.set_grad_enabled(has_gradients):
            if own_pass:
                own_pass.explain_zeros(args, kwargs)
            if reruns and not trace.error:
                api.add_experiments(trace, reruns)
        return trace


def withheld_message(trace: Trace, error: BaseException) -> list[str]:
    """A warning for the terminal, if the model's message holds strings that the report may not."""
    is_cut = trace.run.error is not None and CUT in trace.run.error.message
    return [f"The report leaves out part of this message: {scrubbed(str(error))}"] * is_cut


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def check_device(request: Request) -> None:
    try:
        torch.empty(0, device=request.device)
    except Exception as error:  # torch raises several types, by backend
        reason = one_line(str(error).partition("\n")[0], 100)
        raise UsageError(f"--device {request.device} is not available ({reason}). Use cpu or meta.") from None
    if request.device == "meta" and (request.weights or request.pretrained):
        raise UsageError(
            "--device meta keeps no values, so weights cannot be loaded. Leave out one of the two."
        )


@contextmanager
def constructing(request: Request, is_trial: bool = False) -> Iterator[Callable[[Any], None]]:
    """Build a model in this block and pass it to the function yielded, which names its weights' axes.

    Weights are drawn on the CPU whatever the device, so that one seed gives one model everywhere.
    A trial goes without the names, which are much of the cost.
    """
    check_device(request)
    seed_everything(request.seed)
    device = torch.device("meta") if request.device == "meta" else nullcontext()
    with device, nullcontext() if is_trial else naming_weights() as naming:
        yield naming.adopt if naming else lambda model: None


def assemble(
    request: Request,
    name: str,
    model: Any,
    settings: Settings,
    usual_inputs: Mapping[str, Spec],
    *,
    fresh: bool,
) -> Prepared:
    """Give a built model its weights, mode, device and inputs. `fresh`: it was newly initialised."""
    inputs = make_inputs(
        model, usual_inputs, request.inputs, settings, request.seed, request.device, request.data
    )
    if not settings.is_handed_over:
        settings.reject_unknown(model_name(model))
    prepared = Prepared(request.run_name(name), model, inputs, settings, request)
    has_values = request.device != "meta"
    if request.weights:
        prepared.notices += load_weights(model, request.weights, getattr(request.data, "settings", None))
    elif fresh and has_values:
        prepared.notices.append(Notice("random_weights", {"seed": str(request.seed)}))
    if inputs.random and has_values:
        prepared.notices.append(
            Notice("random_inputs", {"seed": str(request.seed), "names": ", ".join(inputs.random)})
        )
    if inputs.windows:
        prepared.notices += inputs.windows.notices
    if isinstance(model, nn.Module):
        model.train(request.train)
        model.to(request.device)
    return prepared
