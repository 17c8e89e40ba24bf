"""Facts about the text of a size, such as `d_model//n_heads`, for capture and analysis alike."""

import re
from functools import lru_cache

from shapetrace.records.schema import Run

LONG = 20
_ONE_SIDE = re.compile(r"height|width|rows|col(umn)?s|(^|_)[hw]p?($|_|\d)", re.IGNORECASE)


def is_long(size: str) -> bool:
    """Whether it is hard to read in a shape. `2*max_source_positions` is not, as no name would say more."""
    return len(size) > LONG and len(re.findall(r"[-+*/,]+", size)) > 1


@lru_cache(maxsize=4096)
def names_in(size: str) -> tuple[str, ...]:
    """Also in a cost's formula, whose exponents are superscripts."""
    return tuple(re.findall(r"\b[^\W\d]\w*\b(?!\()", re.sub("[⁰¹²³⁴-⁹]", " ", size)))


def is_side_of_square(name: str, size: str, run: Run) -> bool:
    """Whether it is a name such as `out_h`, for a size that is also the width of some tensor."""
    return bool(_ONE_SIDE.search(name)) and any(tensor.axes.count(size) > 1 for tensor in run.tensors)
