"""Reading inputs and weights from files, without running any code that they hold."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from shapetrace.errors import UsageError
from shapetrace.records.schema import Notice
from shapetrace.targets.messages import one_line, some_of
from shapetrace.targets.specs import Spec


def _read(path: Path, option: str) -> Any:
    if not path.is_file():
        raise UsageError(f"{option}: there is no such file.")
    try:
        if path.suffix.lower() == ".npy":
            import numpy as np

            array = np.load(path, allow_pickle=False)
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        # Training scripts often store their arguments beside the weights, and a Namespace is only data.
        torch.serialization.add_safe_globals([argparse.Namespace])
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UsageError(
            f"{option}: the file is damaged or holds Python objects, which could run code and are not "
            "loaded. Save only tensors, as with torch.save(model.state_dict(), FILE)."
        ) from None
    except Exception as error:  # each reader has its own errors for a damaged file
        raise UsageError(
            f"{option}: cannot read the file: it is damaged, or not in the format of its ending "
            f"({one_line(error, 160) or 'it ends early'})."
        ) from None


def read_tensor(spec: Spec) -> Tensor:
    assert spec.file
    content = _read(spec.file, spec.option)
    if not isinstance(content, Tensor):
        raise spec.error(
            f"the file holds a {type(content).__name__}. Save one tensor, with torch.save(x, FILE)."
        )
    return content.detach()


def load_weights(model: Any, path: Path) -> list[Notice]:
    """Load what fits. A notice lists the keys that did not."""
    option = f"--weights {path}"
    if not isinstance(model, nn.Module):
        raise UsageError(f"{option}: the target is not an nn.Module, so it has no weights to load.")
    own = model.state_dict()
    stored = _best_state_dict(_read(path, option), own)
    if not stored:
        raise UsageError(
            f"{option}: the file holds no state dict. Save one with torch.save(model.state_dict(), FILE)."
        )
    if not stored.keys() & own.keys():
        raise UsageError(
            f"{option}: none of its keys fit this model. "
            f"It has {some_of(stored, 3)}; the model has {some_of(own, 3)}."
        )
    misfits = [
        f"{key} is {tuple(tensor.shape)} in the file and {tuple(own[key].shape)} in the model"
        for key, tensor in stored.items()
        if key in own and not nn.parameter.is_lazy(own[key]) and tensor.shape != own[key].shape
    ]
    if misfits:
        raise UsageError(
            f"{option}: {some_of(misfits, 2)}. Give the checkpoint's sizes with --set or --config."
        )

    result = model.load_state_dict(stored, strict=False)
    # A tied weight is stored under only one of its names.
    tied = model.state_dict(keep_vars=True)
    loaded = {id(tied[key]) for key in stored if key in tied}
    missing = [key for key in result.missing_keys if id(tied.get(key)) not in loaded]
    return mismatch_notices(missing, result.unexpected_keys)


def mismatch_notices(missing: list[str], unexpected: list[str]) -> list[Notice]:
    details = {"missing": some_of(missing), "unexpected": some_of(unexpected)}
    return [Notice("weights_mismatch", details)] if missing or unexpected else []


def _best_state_dict(content: Any, own: Mapping[str, Any]) -> dict[str, Tensor]:
    """Checkpoints nest the weights (`state_dict`) and wrappers prefix them (`module.`): undo both."""
    if not isinstance(content, Mapping):
        return {}
    sections = [content, *(value for value in content.values() if isinstance(value, Mapping))]
    candidates = []
    for section in sections:
        tensors = {str(key): value for key, value in section.items() if isinstance(value, Tensor)}
        prefixes = {"".join(f"{part}." for part in key.split(".")[:n]) for key in tensors for n in range(3)}
        for prefix in sorted(prefixes, key=lambda prefix: (len(prefix), prefix)):
            # A prefix that the model itself has is a submodule's name, not a wrapper's.
            if not prefix or not any(key.startswith(prefix) for key in own):
                candidates.append({key.removeprefix(prefix): value for key, value in tensors.items()})
        for prefix in sorted({key.partition(".")[0] for key in own}):
            wrapped = {f"{prefix}.{key}": value for key, value in tensors.items()}
            if len(wrapped.keys() & own.keys()) > len(own) / 2:  # the file holds the model without its head
                candidates.append(wrapped)
    return max(candidates, key=lambda tensors: (len(tensors.keys() & own.keys()), len(tensors)), default={})
