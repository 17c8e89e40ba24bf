"""Reading inputs and weights from files, without running any code that they hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from shapetrace.errors import UsageError
from shapetrace.records.schema import Notice
from shapetrace.targets.messages import one_line, some_of
from shapetrace.targets.safe_pickle import Unloaded, load_tensors
from shapetrace.targets.specs import Spec
from shapetrace.targets.state_dicts import StateDict, rivals, state_dicts_in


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
        return load_tensors(path)
    except Exception as error:  # each reader has its own errors for a damaged file
        raise UsageError(
            f"{option}: cannot read the file: it is damaged, or not in the format of its ending "
            f"({one_line(error, 160) or 'it ends early'})."
        ) from None


def read_tensor(spec: Spec) -> Tensor:
    assert spec.file
    content = _read(spec.file, spec.option)
    if not isinstance(content, Tensor):
        kind = "Python object" if isinstance(content, Unloaded) else type(content).__name__
        raise spec.error(f"the file holds a {kind}. Save one tensor, with torch.save(x, FILE).")
    return content.detach()


def load_weights(model: Any, path: Path, from_data: Mapping[str, Any] | None = None) -> list[Notice]:
    """Load what fits from `FILE` or `FILE:SECTION`. A notice lists the keys that did not.

    `from_data` are the settings that --data stands for, which may be why a shape differs.
    """
    option = f"--weights {path}"
    if not isinstance(model, nn.Module):
        raise UsageError(f"{option}: the target is not an nn.Module, so it has no weights to load.")
    file, _, section = (str(path), "", "") if path.is_file() else str(path).rpartition(":")
    own = model.state_dict()
    chosen = _choose(state_dicts_in(_read(Path(file), option), own), file, section, option)
    stored = chosen.tensors
    if not chosen.matched:
        raise UsageError(
            f"{option}: none of its keys fit this model. "
            f"It has {some_of(stored, 3)}; the model has {some_of(own, 3)}."
        )
    if misfits := [
        f"{key} is {tuple(stored[key].shape)} in the file and {tuple(own[key].shape)} in the model"
        for key in chosen.misfits
    ]:
        implied = " and ".join(f"{key}={value}" for key, value in (from_data or {}).items())
        raise UsageError(
            f"{option}: {some_of(misfits, 2)}. Give the checkpoint's sizes with --set or --config."
            + f" By itself, --data means {implied}." * bool(implied)
        )

    result = model.load_state_dict(stored, strict=False)
    # A tied weight is stored under only one of its names.
    tied = model.state_dict(keep_vars=True)
    loaded = {id(tied[key]) for key in stored if key in tied}
    missing = [key for key in result.missing_keys if id(tied.get(key)) not in loaded]
    notices = [Notice("weights_section", {"section": section})] if section else []
    return notices + mismatch_notices(missing, result.unexpected_keys)


def _choose(readings: list[StateDict], file: str, section: str, option: str) -> StateDict:
    if not readings:
        raise UsageError(
            f"{option}: the file holds no state dict of tensors. Python objects, such as a whole model, "
            "could run code and are not loaded. Save one with torch.save(model.state_dict(), FILE)."
        )
    # A section that fits by itself is meant, and not those inside it.
    exact = [reading for reading in readings if reading.section == section and reading.matched]
    inside = [reading for reading in readings if not section or reading.is_in(section)]
    if not inside:
        names = some_of(reading.section for reading in rivals(readings))
        raise UsageError(f"{option}: the file has no weights under {section}. It has some under: {names}.")
    fitting = rivals(exact if exact and exact[0] in rivals(inside) else inside)
    if len(fitting) > 1 and not fitting[0].misfits:
        raise UsageError(
            f"{option}: several sections fit this model: {some_of(it.section for it in fitting)}. "
            f"Choose one, as in --weights {file}:{fitting[0].section}"
        )
    return fitting[0]


def mismatch_notices(missing: list[str], unexpected: list[str]) -> list[Notice]:
    details = {"missing": some_of(missing), "unexpected": some_of(unexpected)}
    return [Notice("weights_mismatch", details)] if missing or unexpected else []
