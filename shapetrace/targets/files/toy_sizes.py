"""The sizes that `--toy` tries, in order, and how each set of them shrinks a model's own settings."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from shapetrace.targets.files.forecasting import SERIES_SIZES, USUAL, WIDTHS

# Smallest first. Within any choice of lengths and widths they differ, and so do label_len+pred_len and
# d_model/n_heads; only the last lengths repeat one, as the usual benchmark does.
_LENGTHS = [
    {"seq_len": 16, "label_len": 12, "pred_len": 8, "patch_len": 4, "stride": 2, "seg_len": 4},
    {"seq_len": 48, "label_len": 12, "pred_len": 24, "patch_len": 16, "stride": 8, "seg_len": 8},
    {"seq_len": 96, "label_len": 48, "pred_len": 24, "patch_len": 16, "stride": 8, "seg_len": 12},
    {"seq_len": 96, "label_len": 48, "pred_len": 96, "patch_len": 16, "stride": 8, "seg_len": 48},
]
_WIDTHS = [
    {"enc_in": 5, "d_model": 18, "n_heads": 3, "d_ff": 28},
    {"enc_in": 7, "d_model": 40, "n_heads": 4, "d_ff": 56},
    {"enc_in": 3, "d_model": 80, "n_heads": 8, "d_ff": 56},
]
_UNITS = (2, 8, 16)  # with each of those, the model's other widths become multiples of this
_REST = {
    "moving_avg": 9, "top_k": 2, "num_kernels": 3, "down_sampling_layers": 2,
    "p_hidden_dims": [14, 22], "node_dim": 6, "conv_channel": 11, "skip_channel": 13,
}  # fmt: skip
_NARROWEST = 13  # of those other widths
_LONGEST_PART = 105

# Equalities that some models take for granted, tried when a model does not run without.
_TIES: list[dict[str, str]] = [{"d_layers": "e_layers"}, {"label_len": "seq_len"}, {"num_nodes": "enc_in"}]

_WIDTH_NAME = re.compile(
    r"(?i)(?!.*(layers|blocks|kernel|ratio|epoch|patch|_len|idx|_id$|window|period|time|image|img))"
    r"(d_|.*(dim|hid|width|channel|emb|emsize|filters|units|latent|vocab|inner|intermediate|_ff$|block_size|\b[a-jl-z]_size))"
)
_HEADS_NAME = re.compile(r"(?i)(\w+_)?n?heads?(_num)?")
_COUNT_NAME = re.compile(
    r"(?i)(n|num|nb)_?(of_)?(class|label|feat|node|token|word|var|vert|sensor|channel|target|input|output)\w*"
    r"|(in|out)(put)?_(size|features|dims)|feats|(class|label|feature|node)s?_num"
)
_PART_NAME = re.compile(
    r"(?i)period|cycle|patch_(size|len)|seg_"
)  # a stretch of which a series holds several


@dataclass(frozen=True)
class TrialSettings:
    """What one trial changes in a model's default settings."""

    sizes: dict[str, Any] = field(default_factory=dict)  # under the forecasting libraries' names
    unit: int = 0  # widths with other names become small multiples of it; 0 leaves them
    ties: dict[str, str] = field(default_factory=dict)  # a setting → the one that it must equal
    # A script for many models switches a feature off by default (0, 1 or None), and one model may need it.
    switches_on: bool = False

    @property
    def changes_only_sizes(self) -> bool:
        return not (self.ties or self.switches_on)

    def shrink(self, own: Mapping[str, Any], kept: Collection[str]) -> dict[str, Any]:
        """The settings of `own` that get smaller, and the usual ones that it lacks, but for `kept`."""
        sizes = {
            key: size
            for key, size in self.sizes.items()
            if key not in kept and (key in own or key in USUAL) and _is_smaller(size, own.get(key))
        }
        if not self.unit:
            return sizes
        others = {key: it for key, it in own.items() if key not in (*kept, *self.sizes, *USUAL)}
        heads = [key for key, value in own.items() if _HEADS_NAME.fullmatch(key) and type(value) is int]
        if limit := self.sizes.get("n_heads"):
            sizes |= {key: limit for key in heads if key in others and own[key] > limit}
        unit = math.lcm(self.unit, *(max(sizes.get(key, own[key]), 1) for key in heads))

        # Widths that were equal stay equal, and the wider stays the wider.
        widths = {key: it for key, it in others.items() if _WIDTH_NAME.match(key) and key not in heads}
        free = _multiples(unit, taken=[*self.sizes.values(), *(own[key] for key in own if key not in widths)])
        smaller = {own["d_model"]: sizes["d_model"]} if "d_model" in own and "d_model" in sizes else {}
        for width in sorted({it for value in widths.values() for it in _whole_numbers(value)} - set(smaller)):
            smaller[width] = min(width, next(free)) if width > _NARROWEST else width
        for key, value in widths.items():
            if (numbers := [smaller[it] for it in _whole_numbers(value)]) != _whole_numbers(value):
                sizes[key] = numbers[0] if type(value) is int else type(value)(numbers)
        return sizes


def is_count(key: str) -> bool:
    """Whether it is named like a number of things in the data."""
    return bool(_COUNT_NAME.fullmatch(key))


def sizes_for(key: str, taken: Collection[Any]) -> list[Any]:
    """A toy size, and a list of two, for a setting that is named like a width or a count."""
    if not (is_count(key) or _WIDTH_NAME.match(key)):
        return []
    sizes = (size for size in count(6) if size not in taken) if is_count(key) else _multiples(24, taken)
    first, second = next(sizes), next(sizes)
    return [first, [first, second]]


def _multiples(unit: int, taken: Collection[Any]) -> Iterator[int]:
    return (size for size in count(unit, unit) if size >= _NARROWEST and size not in taken)


def _whole_numbers(value: Any) -> list[int]:
    items = list(value) if type(value) in (list, tuple) else [value]
    return items if all(type(item) is int for item in items) else []


def _is_smaller(size: Any, own: Any) -> bool:
    return own is None or (type(size) is type(own) and size < own)


def _variations(choices: list[TrialSettings]) -> list[TrialSettings]:
    """These as they are, then some of them with each of the changes that a model may need."""
    some = choices[:3] + choices[3::4]
    tied = [replace(choice, ties=ties) for ties in _TIES for choice in some]
    return [*choices, *tied, *(replace(choice, switches_on=True) for choice in some)]


# The usual lengths in a narrow model: a cheap way to learn which ties and inputs the full one needs.
NARROW_CHOICES = _variations([TrialSettings({"d_model": 16, "d_ff": 16}, unit=16)])


def toy_choices(
    values_at: Callable[[TrialSettings], Mapping[str, Any]], read: Collection[str]
) -> list[TrialSettings]:
    """In the order to try them. `values_at` gives a choice's settings, of which the model may `read` some."""

    def misfit(choice: TrialSettings) -> tuple[int, bool, int]:
        values = {key: value for key, value in values_at(choice).items() if type(value) is int}
        sizes = {key: values[key] for key in ("B", *SERIES_SIZES, *WIDTHS) if key in values}
        parts = [values[key] for key in read if key in values and _PART_NAME.match(key)]
        too_long = sum(sizes.get("seq_len", 0) <= part <= 48 for part in parts)
        return too_long, sizes.get("d_model", 0) % (sizes.get("n_heads") or 1) != 0, -len(set(sizes.values()))

    narrow = [TrialSettings(widths, unit) for widths, unit in zip(_WIDTHS, _UNITS)]
    ladder = [replace(it, sizes=lengths | it.sizes | _REST) for lengths in _LENGTHS for it in narrow]
    ladder.sort(key=misfit)
    # A model may cut its series into whole patches of sizes that the toy does not shrink.
    values = values_at(ladder[0])
    whole = math.lcm(
        *(it for key in read if _PART_NAME.match(key) for it in _whole_numbers(values.get(key)) if it)
    )
    if whole <= _LONGEST_PART and all(lengths["seq_len"] % whole for lengths in _LENGTHS):
        seq_len = next(size for size in count(2 * whole, whole) if size > _LENGTHS[0]["seq_len"])
        ladder.insert(1, replace(ladder[0], sizes=ladder[0].sizes | {"seq_len": seq_len}))
    # Last, it keeps its own lengths, which its patch sizes may need. A graph may need many nodes, to pick
    # neighbours from, and widths may be bound to one another.
    own_channels = [replace(it, sizes={key: it.sizes[key] for key in WIDTHS}) for it in narrow[:2]]
    multiples_of_8 = next(it for it in ladder if it.unit == 8)
    more_channels = [replace(it, sizes=it.sizes | {"enc_in": 37}) for it in (multiples_of_8, narrow[1])]
    own_widths = [TrialSettings(lengths | {"enc_in": 5}) for lengths in (*_LENGTHS[::3], {})]
    return [*_variations(ladder), *narrow, *more_channels, *own_channels, *own_widths, TrialSettings()]
