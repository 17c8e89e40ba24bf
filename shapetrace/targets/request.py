"""What the user asked `run` for."""

from __future__ import annotations

import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapetrace.privacy import typed_text
from shapetrace.targets.project.given import GivenConfig
from shapetrace.targets.settings import Settings
from shapetrace.targets.specs import Spec

if TYPE_CHECKING:
    from shapetrace.targets.series.data_file import DataFile

_LONGEST_NAME = 100


@dataclass(frozen=True)
class Request:
    """The options of one `run`, parsed. Each kind of target makes a `Prepared` from it."""

    target: str  # once a file's model is found: the file's full path and the model's name
    toy: bool
    settings: dict[str, Any]  # from --set: each must be used
    config: GivenConfig  # from --config, which may hold settings for other things than the model
    inputs: dict[str, Spec]
    weights: Path | None
    pretrained: bool
    train: bool
    device: str
    seed: int
    data: DataFile | None = None

    def new_settings(self) -> Settings:
        """What the user gave, with no defaults yet. A size defined within an input counts as set."""
        settings = Settings(self.settings, self.config.values)
        settings.unsettled = self.config.unsettled
        for spec in self.inputs.values():
            for name, size in spec.sizes.items():
                if name in (*self.settings, *settings.used) and settings.given[name] != size:
                    raise spec.error(f"{name} is already {settings.given[name]}. Give it one size only.")
                settings.given[name] = size
                settings.used.add(name)
        if self.data:
            self.data.add_to(settings)
        return settings

    def run_name(self, model_name: str) -> str:
        """The model's name and the --set values, fit to name a folder."""
        parts = [model_name]
        for key, value in self.settings.items():
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            parts.append(f"{key}={typed_text(text, key)}")
        return "-".join(map(folder_name, parts))[:_LONGEST_NAME] + _suffix_if_cut("-".join(parts))


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", text).replace("=_", "=").strip("_.") or "model"


def _suffix_if_cut(name: str) -> str:
    """Keeps apart two long names that differ only past the cut."""
    return f"-{zlib.crc32(name.encode(errors='replace')):08x}" if len(name) > _LONGEST_NAME else ""
