"""Facts about the text of a size, such as `d_model//n_heads`, for capture and analysis alike."""

import re
from functools import lru_cache

LONG = 20


def is_long(size: str) -> bool:
    """Whether it is hard to read in a shape. `2*max_source_positions` is not, as no name would say more."""
    return len(size) > LONG and len(re.findall(r"[-+*/,]+", size)) > 1


@lru_cache(maxsize=4096)
def names_in(size: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\b[^\W\d]\w*\b(?!\()", size))
