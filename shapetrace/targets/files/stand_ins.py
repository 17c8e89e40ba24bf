"""What `--toy` may give a setting that the model needs and its project does not state, and how it chooses."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shapetrace.targets.files.forecasting import GRAPH_NAME
from shapetrace.targets.random_graph import RandomGraph

RAN = [math.inf]  # the progress of a trial that succeeds

# Settings that most networks have, with a meaning that their name leaves in no doubt.
_COMMON: dict[str, list[Any]] = {
    r"(n|num|nb)_?(\w+_)?(layers?|blocks?|heads?)|(\w+_)?(layer|block|head)s?_num": [2],
    r"layers|blocks|heads|depths?": [2, [2, 2, 2, 2]],
    r"(\w+_)?kernel_size": [3],
    r"(\w+_)?p?drop(out)?(_?(rate|prob|p))?": [0.1],
    r"(\w+_)?pad(ding)?_(idx|index|id)": [0],
    r"(\w+_)?slice": [slice(None)],
    r"(in|input|data)_shape": [(16, 5), (2, 5, 16), (3, 32, 32)],
    r"scaler": [None],
    r"logger": [logging.getLogger("model")],
}
_FRACTION = r"(\w+_)?(coeff?(icient)?|rate|ratio|alpha|beta|gamma|lambda|temp(erature)?|tau|mean|std)"


def guesses_for(key: str) -> list[Any]:
    """For a setting whose name does not say what it is: a value of each kind."""
    fraction = [0.5] * bool(re.fullmatch(_FRACTION, key.lower()))
    return [*fraction, 3, 1, [2, 2, 2, 2], RandomGraph("tensor"), RandomGraph("array"), None]


def stand_ins_for(key: str) -> list[Any]:
    """The likeliest first; none if the name does not say what it is."""
    if not GRAPH_NAME.fullmatch(key):
        return next((values for pattern, values in _COMMON.items() if re.fullmatch(pattern, key.lower())), [])
    if "edge" in key:
        return [RandomGraph("edges", count) for count in ((1, 0) if key.endswith("s") else (0, 1))]
    single = [RandomGraph("tensor"), RandomGraph("array")]
    several = [RandomGraph("tensor", 2), RandomGraph("tensor", 3), RandomGraph("array", 2)]
    return several + single if key.endswith(("s", "list")) else single + several


def furthest(
    options: Mapping[str, Sequence[Any]], progress: Callable[[dict[str, Any]], list[Any]]
) -> dict[str, Any]:
    """One option for each key. They change one at a time, for as long as that takes the model further."""
    reached: dict[tuple[int, ...], list[Any]] = {}

    def chosen(places: tuple[int, ...]) -> dict[str, Any]:
        return {key: options[key][place] for key, place in zip(options, places)}

    best, before = (0,) * len(options), None
    reached[best] = progress(chosen(best))
    while best != before:
        before = best
        for axis, values in enumerate(options.values()):
            for place in range(len(values)):
                other = (*best[:axis], place, *best[axis + 1 :])
                if other not in reached and reached[best] != RAN:
                    reached[other] = progress(chosen(other))
                    best = other if reached[other] > reached[best] else best
    return chosen(best)
