"""Preparing a Hugging Face model from its configuration. Only transformers' own classes are ever built."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from shapetrace.errors import UsageError
from shapetrace.schema import Notice
from shapetrace.targets.configs import observing
from shapetrace.targets.hf_toy import toy_candidates
from shapetrace.targets.importing import explain_failure
from shapetrace.targets.inputs import forward_parameters, make_inputs
from shapetrace.targets.messages import did_you_mean, one_line
from shapetrace.targets.prepared import Prepared, assemble, check_device, constructing
from shapetrace.targets.probing import try_out
from shapetrace.targets.request import Request
from shapetrace.targets.settings import Settings, as_kind
from shapetrace.targets.specs import Spec, parse_spec
from shapetrace.targets.tensor_files import mismatch_notices

try:
    import transformers
except ImportError:
    raise UsageError(
        "hf: targets need transformers. Install it with: pip install 'transformers>=4.57'"
    ) from None

_MODEL_CODE = "transformers.models."
_INPUT_SIZES = {"seq_len": 16, "target_len": 12, "height": 224, "width": 224, "samples": 16000}
_TOY_INPUT_SIZES = {"seq_len": 7, "target_len": 5, "height": 64, "width": 96, "samples": 4000}
_OPTIONS = {"architecture": None, "attn_implementation": "eager"}  # shapetrace's, not the configuration's
_LARGEST_TOY = 200_000_000  # parameters


def prepare_huggingface(request: Request) -> Prepared:
    source = request.target.removeprefix("hf:")
    if request.toy and request.pretrained:
        raise UsageError("--pretrained weights do not fit a --toy model. Leave out one of the two.")
    check_device(request)
    transformers.logging.set_verbosity_error()
    source = os.path.expanduser(source)
    stored = _read_configuration(source)
    try:
        changes = _choose_toy(stored, request) if request.toy else {}
        plan = _Plan(stored, changes, request)
        plan.check_memory()
        model = plan.build()
        mismatches = _load_pretrained(model, source) if request.pretrained else []
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"Cannot build {request.target}: {explain_failure(error)} Check its settings (--set)."
        ) from None

    name = f"hf-{Path(source).resolve().name if Path(source).exists() else source.replace('/', '-')}"
    prepared = assemble(
        request, name, model, plan.settings, plan.usual_inputs(model), fresh=not request.pretrained
    )
    prepared.notices += mismatches
    prepared.observing = plan.observing
    if request.toy:
        read = [key for key in changes if key in plan.settings.read and key not in plan.settings.given]
        sizes = ", ".join(f"{key}={changes[key]}" for key in read if changes[key] != stored.get(key))
        prepared.notices.append(Notice("toy_sizes", {"sizes": sizes}))
    return prepared


def _read_configuration(source: str) -> dict[str, Any]:
    path = Path(source)
    if not source or (source.startswith((".", "/")) and not path.exists()):
        raise UsageError(
            f"hf:{source}: there is no such folder. Give a folder that holds config.json, or a model's id."
        )
    if path.is_dir() and not (path / "config.json").is_file():
        raise UsageError(f"hf:{source}: the folder has no config.json.")
    try:
        stored, _ = transformers.PretrainedConfig.get_config_dict(source)
    except Exception as error:  # the hub's client has many, for a wrong id, a gated model and no network
        raise UsageError(f"hf:{source}: cannot read its config.json: {one_line(error)}.") from None
    kind = stored.get("model_type")
    if kind not in transformers.CONFIG_MAPPING:
        if "auto_map" in stored:
            raise UsageError(
                f"hf:{source} needs remote code, which shapetrace never runs. "
                "If you trust that code, download it and name its class, as in modeling_x.py:Name."
            )
        raise UsageError(
            f"hf:{source} has model_type {kind!r}, which transformers {transformers.__version__} does not know. "
            "Try: pip install --upgrade transformers"
        )
    return _without_code(stored)


def _without_code(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the entries by which a configuration can ask for code or kernels from the hub."""
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in stored.items()
        if key not in ("auto_map", "quantization_config") and "_implementation" not in str(key)
    }


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    return dict(base) | {
        key: _merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }


def _configuration(values: Mapping[str, Any]) -> Any:
    return transformers.CONFIG_MAPPING[values["model_type"]].from_dict(copy.deepcopy(_without_code(values)))


def _choose_toy(stored: dict[str, Any], request: Request) -> dict[str, Any]:
    """The boldest shrinking at which the model still runs; if there is none, the boldest."""
    candidates = list(toy_candidates(_configuration(stored).to_dict()))
    for changes in candidates:

        def attempt(changes: dict[str, Any] = changes) -> None:
            plan = _Plan(stored, changes, request)
            if changes is not candidates[0] and plan.count_parameters() > _LARGEST_TOY:
                raise MemoryError
            model = plan.build().train(request.train).to(request.device)
            usual = plan.usual_inputs(model)
            given = {name: spec for name, spec in request.inputs.items() if name not in usual}
            args, kwargs = make_inputs(
                model, usual, given, plan.settings, request.seed, request.device
            ).arrange(model)
            model(*args, **kwargs)

        if try_out(attempt, request.device, request.train) is None:
            return changes
    return candidates[0]


class _Plan:
    """One configuration, and the class to build from it."""

    def __init__(self, stored: dict[str, Any], changes: dict[str, Any], request: Request) -> None:
        self.request = request
        self.settings = settings = Settings(request.settings, request.config)
        settings.defaults |= _OPTIONS | (_TOY_INPUT_SIZES if request.toy else _INPUT_SIZES)
        settings.used.update(_OPTIONS)
        for key in ("B", *_INPUT_SIZES):
            settings.require_at_least(key, 1)

        original = _configuration(stored)
        known = original.to_dict()
        given = {}
        for key, value in settings.given.items():
            stored_key = original.attribute_map.get(key, key)
            if stored_key in known or key == "num_labels":
                given[stored_key] = _checked(key, value, known.get(stored_key))
                settings.read[stored_key] = given[stored_key]
                settings.used.add(key)
        if "num_labels" in given:
            stored = {key: value for key, value in stored.items() if key not in ("id2label", "label2id")}
        # One pass needs no cache, and its bookkeeping would fill the pages.
        self.config = _configuration(_merged(_merged(stored, changes | {"use_cache": False}), given))

        attention = settings.values["attn_implementation"]
        if attention not in ("eager", "sdpa"):
            raise UsageError(f"attn_implementation must be eager or sdpa, not {attention!r}.")
        self.config._attn_implementation = attention
        self.config._experts_implementation = "eager"
        self.parts = {"": self.config} | {
            f"{key}.": part
            for key, part in vars(self.config).items()
            if isinstance(part, transformers.PretrainedConfig)
        }
        for prefix, part in self.parts.items():
            stem = prefix.replace("_config.", "_").replace(".", "_")
            settings.defaults |= {stem + key: value for key, value in vars(part).items() if key[0] != "_"}
        self.model_class = self._model_class()

    def _model_class(self) -> Any:
        if chosen := self.settings.values["architecture"]:
            if not self._fits(chosen):
                raise UsageError(
                    f"--set architecture={chosen}: transformers has no such class for {self.config.model_type}."
                    + did_you_mean(str(chosen), [name for name in dir(transformers) if name != chosen])
                )
            return getattr(transformers, chosen)
        if listed := next(filter(self._fits, self.config.architectures or ()), None):
            return getattr(transformers, listed)
        base = transformers.MODEL_MAPPING.get(type(self.config), None)
        if base is None:
            raise UsageError(
                f"{self.request.target} names no model class. Choose one with --set architecture=CLASS."
            )
        return base[0] if isinstance(base, tuple) else base

    def _fits(self, name: object) -> bool:
        found = getattr(transformers, str(name), None)
        is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
        return is_model and getattr(found, "config_class", None) is type(self.config)

    def observing(self) -> Any:
        prefixes = {type(part): prefix for prefix, part in reversed(self.parts.items())}
        return observing(prefixes, self.settings.read, _MODEL_CODE)

    def build(self) -> Any:
        with constructing(self.request) as adopt, self.observing():
            model = self.model_class(self.config)
            adopt(model)
        return model

    def count_parameters(self) -> int:
        with torch.device("meta"):
            return sum(weight.numel() for weight in self.model_class(copy.deepcopy(self.config)).parameters())

    def check_memory(self) -> None:
        if self.request.toy or self.request.device == "meta" or not hasattr(os, "sysconf"):
            return
        needed = 4 * self.count_parameters() * (2 if self.request.pretrained else 1)
        if needed > 0.8 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
            raise UsageError(
                f"{self.request.target} needs {needed / 2**30:.0f} GB for its weights, more than this machine can "
                "spare. Use --device meta to keep its sizes, or --toy to shrink it."
            )

    def usual_inputs(self, model: Any) -> dict[str, Spec]:
        parameters, main = forward_parameters(model), model.main_input_name
        values = self.settings.values

        def size(key: str, otherwise: str) -> str:
            names = [self.config.attribute_map.get(key, key), f"text_{key}", f"vision_{key}"]
            return next((name for name in names if type(values.get(name)) is int), otherwise)

        tokens = f"int64:0..{size('vocab_size', '10')}"
        sides = f"{size('image_size', 'height')},{size('image_size', 'width')}"
        frames = "num_frames," if "num_frames" in values else ""
        texts = {
            "input_ids": f"B,seq_len:{tokens}",
            "pixel_values": f"B,{frames}{size('num_channels', '3')},{sides}",
            "input_values": "B,samples",
        }
        if "num_mel_bins" in values and "max_source_positions" in values:
            texts["input_features"] = "B,num_mel_bins,2*max_source_positions"
        wanted = [main]
        # A model with two towers needs both. One that splices images into its text runs on the text alone.
        splices_images = any(key.startswith("image_token") for key in values)
        if {"input_ids", "pixel_values"} <= parameters.keys() and not splices_images:
            wanted = ["input_ids", "pixel_values"]
        chosen = {name: texts[name] for name in wanted if name in texts and name in parameters}
        if "inputs_embeds" in self.request.inputs:
            chosen.pop("input_ids", None)
        if not (chosen or self.request.inputs):
            raise UsageError(f"{type(model).__name__} needs the input {main}. Add --input {main}=DIMS.")
        if self.config.is_encoder_decoder and "decoder_input_ids" in parameters:
            chosen["decoder_input_ids"] = f"B,target_len:{tokens}"
        return {name: parse_spec(name, text) for name, text in chosen.items()}


def _checked(key: str, value: Any, original: Any) -> Any:
    if value is None or original is None or isinstance(value, list | dict):
        return value
    return as_kind(key, value, type(original))


def _load_pretrained(model: Any, source: str) -> list[Notice]:
    """Copy the published weights into `model`, whose own tensors carry the names of their axes."""
    try:
        published, report = type(model).from_pretrained(
            source, config=copy.deepcopy(model.config), attn_implementation="eager", output_loading_info=True
        )
    except OSError as error:
        raise UsageError(f"--pretrained: cannot get the weights of {source}: {one_line(error)}.") from None
    model.load_state_dict(published.state_dict())
    return mismatch_notices(sorted(report["missing_keys"]), sorted(report["unexpected_keys"]))
