"""What `run` and `watch` can start. Importing this package does not load torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapetrace.errors import UsageError
from shapetrace.targets.builtin.catalogue import BUILT_INS
from shapetrace.targets.messages import did_you_mean
from shapetrace.targets.project.given import GivenConfig, read_given_config
from shapetrace.targets.request import Request
from shapetrace.targets.specs import parse_spec

if TYPE_CHECKING:
    from shapetrace.targets.prepared import Prepared


def prepare(
    target: str,
    toy: bool = False,
    settings: Mapping[str, Any] | None = None,
    *,
    config: str | PathLike[str] | None = None,
    inputs: Mapping[str, str] | None = None,
    data: str | PathLike[str] | None = None,
    start: int | str = 0,
    scale: bool = True,
    date_order: str | None = None,
    weights: str | PathLike[str] | None = None,
    pretrained: bool = False,
    train: bool = False,
    device: str = "cpu",
    seed: int = 0,
) -> Prepared:
    """Build the model that `target` names, and its inputs. The arguments are those of `shapetrace run`."""
    request = Request(
        target=target,
        toy=toy,
        settings=dict(settings or {}),
        config=read_given_config(str(config), target, settings or {}) if config else GivenConfig(),
        inputs={name: parse_spec(name, text) for name, text in (inputs or {}).items()},
        weights=Path(weights) if weights else None,
        pretrained=pretrained,
        train=train,
        device=device,
        seed=seed,
    )
    if data:
        from shapetrace.targets.series.data_file import read_data_file

        given = request.new_settings().given
        request = replace(request, data=read_data_file(Path(data), given, start, scale, date_order))
    elif start or date_order or not scale:
        raise UsageError("--start, --no-scale and --date-order are for a file. Add --data FILE.csv.")
    if request.config.script and (target.startswith("hf:") or target in BUILT_INS):
        raise UsageError(f"--config {config} is an entry script, which serves only its own project's models.")
    if target.startswith("hf:"):
        from shapetrace.targets.huggingface.prepare import prepare_huggingface

        return prepare_huggingface(request)
    if pretrained:
        raise UsageError("--pretrained is for hf: targets. Load a checkpoint with --weights FILE.")
    if target in BUILT_INS:
        from shapetrace.targets.builtin.prepare import prepare_built_in

        return prepare_built_in(request)
    if not any(mark in target for mark in ".:/\\"):
        raise UsageError(
            f"Unknown target {target!r}.{did_you_mean(target, BUILT_INS)} "
            f"Give one of {', '.join(BUILT_INS)}, or file.py:Name, package.module:Name or hf:ID."
        )
    from shapetrace.targets.files.prepare import prepare_own_model

    return prepare_own_model(request)
