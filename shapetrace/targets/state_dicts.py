"""Finding a model's weights in a checkpoint, which may nest them, prefix them and hold several sets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

TOP = "."  # the name of the section that is the file's top level, with no prefix
_MAX_DEPTH = 4


@dataclass(frozen=True, eq=False)
class StateDict:
    """One reading of a checkpoint's tensors as weights of a model."""

    section: str  # the keys that lead to it, then its prefix: "state_dict.ema"
    tensors: dict[str, Tensor]  # by the model's keys; the rest as they are stored
    matched: list[str]  # the keys that the model has too
    misfits: list[str]  # those of them whose shape differs

    def is_in(self, section: str) -> bool:
        return f"{self.section}.".startswith(f"{section}.")

    def differs_from(self, other: "StateDict") -> bool:
        """Whether it would give the model other values, from other tensors of the file."""
        theirs = {id(other.tensors[key]) for key in other.matched}
        shared = [key for key in self.matched if key in other.tensors]
        if all(id(self.tensors[key]) in theirs for key in self.matched):
            return False
        return len(shared) < len(self.matched) or not all(
            torch.equal(self.tensors[key], other.tensors[key]) for key in shared
        )


def state_dicts_in(content: Any, own: Mapping[str, Any]) -> list[StateDict]:
    """The readings of a checkpoint for a model whose state dict is `own`, best first."""
    found = []
    for path, stored in _sections(content, (), set()):
        for prefix, tensors in _renamings(stored, own):
            matched = [key for key in tensors if key in own]
            misfits = [key for key in matched if _has_other_shape(own[key], tensors[key])]
            found.append(
                StateDict(".".join((*path, *prefix.split(".")[:-1])) or TOP, tensors, matched, misfits)
            )
    return sorted(found, key=lambda it: (-len(it.matched), bool(it.misfits), -len(it.tensors)))


def rivals(readings: list[StateDict]) -> list[StateDict]:
    """The best reading, and each that has over half as many of the model's keys, in the right shapes."""
    chosen = readings[:1]
    for reading in readings[1:]:
        fits = not reading.misfits and 2 * len(reading.matched) > len(chosen[0].matched)
        if fits and all(reading.section != other.section and reading.differs_from(other) for other in chosen):
            chosen.append(reading)
    return chosen


def _has_other_shape(own: Any, stored: Tensor) -> bool:
    return isinstance(own, Tensor) and not nn.parameter.is_lazy(own) and stored.shape != own.shape


def _sections(
    content: Any, path: tuple[str, ...], seen: set[int]
) -> Iterator[tuple[tuple[str, ...], dict[str, Tensor]]]:
    if not isinstance(content, dict | list | tuple) or len(path) > _MAX_DEPTH or id(content) in seen:
        return
    seen.add(id(content))
    items = list(dict.items(content) if isinstance(content, dict) else enumerate(content))
    if tensors := {key: value for key, value in items if isinstance(key, str) and isinstance(value, Tensor)}:
        yield path, tensors
    for key, value in items:
        if isinstance(key, str | int):
            yield from _sections(value, (*path, str(key)), seen)


def _renamings(stored: dict[str, Tensor], own: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """The keys as they are, less a wrapper's prefix (`module.`), or with that of one of the model's parts."""
    prefixes = {"".join(f"{part}." for part in key.split(".")[:-1][:n]) for key in stored for n in range(4)}
    for prefix in sorted(prefixes, key=lambda prefix: (len(prefix), prefix)):
        if not prefix:
            yield prefix, stored
        # A prefix that the model itself has is a submodule's name, not a wrapper's.
        elif not any(key.startswith(prefix) for key in own):
            inside = {
                key.removeprefix(prefix): value for key, value in stored.items() if key.startswith(prefix)
            }
            if not own.keys().isdisjoint(inside):
                yield (
                    prefix,
                    {key: value for key, value in stored.items() if not key.startswith(prefix)} | inside,
                )
    for part in sorted({key.partition(".")[0] for key in own}):
        if 2 * sum(f"{part}.{key}" in own for key in stored) > len(own):  # the model without its head
            yield "", {f"{part}.{key}": value for key, value in stored.items()}
