"""Facts about the text of a size, such as `d_model//n_heads`, for capture and analysis alike."""

import re
from functools import lru_cache

LONG = 20
"""A size with more characters than this is hard to read in a shape."""


@lru_cache(maxsize=4096)
def names_in(size: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\b[^\W\d]\w*\b(?!\()", size))


def is_unwieldy(size: str) -> bool:
    """Whether a name would serve a reader better. `4*d_model`, `H//2` and `B*C` say more than any name."""
    return len(size) > LONG or ("/" in size and len(set(names_in(size))) > 1)
