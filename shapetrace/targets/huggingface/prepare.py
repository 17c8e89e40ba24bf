"""Preparing a Hugging Face model from its configuration. Only transformers' own classes are ever built."""

import copy
import os
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from shapetrace.capture.axes.construction.building import current_construction
from shapetrace.errors import UsageError
from shapetrace.records.schema import Notice
from shapetrace.targets.configs import observing
from shapetrace.targets.huggingface import inputs as hf_inputs
from shapetrace.targets.huggingface.config import (
    given_entries,
    make_configuration,
    read_configuration,
    transformers,
)
from shapetrace.targets.huggingface.toy import resize, toy_candidates
from shapetrace.targets.inputs import make_inputs
from shapetrace.targets.messages import cannot_build, did_you_mean, one_line
from shapetrace.targets.prepared import Prepared, assemble, check_device, constructing
from shapetrace.targets.project.given import GivenConfig
from shapetrace.targets.request import Request
from shapetrace.targets.tensor_files import mismatch_notices
from shapetrace.targets.trials import try_out

_MODEL_CODE = "transformers.models."
_OPTIONS = {"architecture": None, "attn_implementation": "eager"}  # shapetrace's, not the configuration's
# In parameters. A limit in seconds would make the chosen sizes depend on the machine.
_LARGE_TOY, _LARGEST_TOY = 10_000_000, 200_000_000
_TRIAL_BUDGET = 100_000_000  # over all the trials that fail


def prepare_huggingface(request: Request) -> Prepared:
    if request.toy and request.pretrained:
        raise UsageError("--pretrained weights do not fit a --toy model. Leave out one of the two.")
    check_device(request)
    transformers.logging.set_verbosity_error()
    source = os.path.expanduser(request.target.removeprefix("hf:"))
    stored = read_configuration(source)
    try:
        changes, warnings = _choose_changes(stored, request)
        plan = _Plan(stored, changes, request)
        plan.check_memory()
        model = plan.build()
        mismatches = _load_pretrained(model, source) if request.pretrained else []
    except UsageError:
        raise
    except Exception as error:
        raise cannot_build(request.target, error) from None

    settings = plan.settings
    name = "hf-" + (Path(source).resolve().name if Path(source).exists() else source.replace("/", "-"))
    usual = hf_inputs.usual_inputs(model, settings.values, request.inputs)
    if "attention_mask" in usual and not _takes_a_mask(stored, request):
        del usual["attention_mask"]
    prepared = assemble(request, name, model, settings, usual, fresh=not request.pretrained)
    if "input_ids" not in request.inputs:
        hf_inputs.end_sentences(prepared.inputs, plan.config)
    prepared.notices += mismatches
    prepared.warnings += warnings
    prepared.observing = plan.observing
    if request.toy:
        shrunk = [key for key in changes if key in settings.read and key not in settings.given]
        prepared.notices.append(
            Notice("toy_sizes", {"sizes": ", ".join(f"{key}={changes[key]}" for key in shrunk)})
        )
        if (count := sum(weight.numel() for weight in model.parameters())) > _LARGE_TOY:
            prepared.warnings.append(
                f"--toy could not make this model small: it still has {count:,} parameters. "
                "Shrink it with --set, or use --device meta without --toy."
            )
    return prepared


def _choose_changes(stored: dict[str, Any], request: Request) -> tuple[dict[str, Any], list[str]]:
    """For a toy, the boldest shrinking at which the model still runs, or else the boldest and a warning."""
    original = make_configuration(stored)
    given = given_entries(original, request.new_settings())
    if not request.toy:
        return resize(original.to_dict(), given), []
    candidates = toy_candidates(original.to_dict(), given)
    changes = _first_that_runs(stored, candidates, replace(request, device="cpu"))
    if changes is not None:
        return changes, []
    return candidates[0], [
        "--toy gave up: the model ran at none of the sizes tried, and is shown at the smallest. "
        "Choose sizes with --set, or use --device meta without --toy."
    ]


def _first_that_runs(
    stored: dict[str, Any], candidates: list[dict[str, Any]], request: Request
) -> dict[str, Any] | None:
    spent = 0

    def attempt(changes: dict[str, Any]) -> None:
        nonlocal spent
        plan = _Plan(stored, changes, request)
        if (count := plan.count_parameters()) > _LARGEST_TOY:
            raise MemoryError
        spent += count
        plan.run()

    for changes in candidates:
        if try_out(partial(attempt, changes), request.device, request.train) is None:
            return changes
        if spent > _TRIAL_BUDGET:
            break
    return None


def _takes_a_mask(stored: dict[str, Any], request: Request) -> bool:
    """On `meta`, some models fail by reading a mask's values, and others by looking for a substitute."""
    if request.device != "meta":
        return True
    shallow = resize(make_configuration(stored).to_dict(), {}, ["depths"])
    bare = replace(request, settings={}, config=GivenConfig(), inputs={})
    return try_out(lambda: _Plan(stored, shallow, bare).run(), request.device, request.train) is None


class _Plan:
    """One configuration, and the class to build from it."""

    def __init__(self, stored: dict[str, Any], changes: dict[str, Any], request: Request) -> None:
        self.request = request
        self.settings = settings = request.new_settings()
        settings.defaults |= _OPTIONS | (hf_inputs.TOY_SIZES if request.toy else hf_inputs.SIZES)
        settings.used.update(_OPTIONS)
        for key in ("B", *hf_inputs.SIZES):
            settings.require_at_least(key, 1)
        attention = settings.values["attn_implementation"]
        if attention not in ("eager", "sdpa"):
            raise UsageError(f"attn_implementation must be eager or sdpa, not {attention!r}.")

        given = given_entries(make_configuration(stored), settings)
        settings.read |= {key: value for key, value in given.items() if not isinstance(value, dict)}
        # One pass needs no cache, and its bookkeeping would fill the pages.
        self.config = make_configuration(stored, changes, {"use_cache": False}, given)
        self.config._attn_implementation = attention
        # The plain loop over experts asks which of them were chosen, and `meta` has no values to tell.
        self.config._experts_implementation = "batched_mm" if request.device == "meta" else "eager"

        self._prefixes = {type(self.config): ""}
        self._entries = _entries(self.config, "")
        self._sections = [self.config]
        for key, part in vars(self.config).items():
            if isinstance(part, transformers.PretrainedConfig):
                prefix = self._prefixes.setdefault(type(part), key.removesuffix("_config") + "_")
                self._entries |= _entries(part, prefix)
                self._sections.append(part)
        settings.defaults |= self._entries
        self._model_class = self._choose_class()

    def _choose_class(self) -> Any:
        if chosen := self.settings.values["architecture"]:
            if self._fits(chosen):
                return getattr(transformers, chosen)
            hint = did_you_mean(str(chosen), [name for name in dir(transformers) if name != chosen])
            raise UsageError(
                f"--set architecture={chosen}: no such class for {self.config.model_type}.{hint}"
            )
        if listed := next(filter(self._fits, self.config.architectures or ()), None):
            return getattr(transformers, listed)
        base = transformers.MODEL_MAPPING.get(type(self.config), None)
        if base is None:
            raise UsageError(f"{self.request.target} names no model class. Add --set architecture=CLASS.")
        return base[0] if isinstance(base, tuple) else base

    def _fits(self, name: object) -> bool:
        found = getattr(transformers, str(name), None)
        is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
        return is_model and getattr(found, "config_class", None) is type(self.config)

    def observing(self) -> AbstractContextManager[None]:
        return observing(self._prefixes, self.settings.read, _MODEL_CODE)

    def build(self) -> Any:
        with constructing(self.request) as adopt, self.observing():
            self._name_entries()
            model = self._model_class(self.config)
            adopt(model)
        return model

    def _name_entries(self) -> None:
        construction = current_construction()
        for section in self._sections if construction else ():
            for key, value in _entries(section, "").items():
                if construction and type(value) in (int, list, tuple):
                    construction.name_attribute(section, key, self._prefixes[type(section)] + key, value)

    def run(self) -> None:
        """Build the model and call it, unrecorded."""
        request = self.request
        model = self.build().train(request.train)
        usual = hf_inputs.usual_inputs(model, self.settings.values, request.inputs)
        inputs = make_inputs(model, usual, request.inputs, self.settings, request.seed, request.device)
        hf_inputs.end_sentences(inputs, self.config)
        args, kwargs = inputs.arrange(model)
        model(*args, **kwargs)

    def count_parameters(self) -> int:
        with torch.device("meta"):
            model = self._model_class(copy.deepcopy(self.config))
        return sum(weight.numel() for weight in model.parameters())

    def check_memory(self) -> None:
        if self.request.device == "meta" or not hasattr(os, "sysconf"):
            return
        needed = 4 * self.count_parameters() * (2 if self.request.pretrained else 1)
        if needed > 0.8 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
            shrink = "--set" if self.request.toy else "--toy"
            raise UsageError(
                f"{self.request.target} needs {needed / 2**30:.0f} GB for its weights, more than this "
                f"machine can spare. Use --device meta to keep its sizes, or {shrink} to shrink it."
            )


def _entries(config: Any, prefix: str) -> dict[str, Any]:
    entries = vars(config) | {"num_labels": config.num_labels}
    return {prefix + key: value for key, value in entries.items() if not key.startswith("_")}


def _load_pretrained(model: Any, source: str) -> list[Notice]:
    """Copy the published weights into `model`, whose own tensors carry the names of their axes."""
    config = copy.deepcopy(model.config)
    transformers.logging.disable_progress_bar()
    try:
        published, report = type(model).from_pretrained(source, config=config, output_loading_info=True)
    except OSError as error:
        raise UsageError(f"--pretrained: cannot get the weights of {source}: {one_line(error)}.") from None
    model.load_state_dict(published.state_dict())
    return mismatch_notices(sorted(report["missing_keys"]), sorted(report["unexpected_keys"]))
