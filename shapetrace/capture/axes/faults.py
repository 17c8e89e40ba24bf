"""A fault in the code that names axes costs a name, and never disturbs the user's run."""

is_strict = False
"""The tests set this, so that a fault fails them and does not pass for a size that cannot be followed."""


class WrongAxes(Exception):
    """An axis rule has given sizes that the op's outputs do not have."""


def tolerate(fault: Exception) -> None:
    if is_strict and not isinstance(fault, RecursionError):
        raise fault
