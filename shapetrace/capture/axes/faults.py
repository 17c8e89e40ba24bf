"""A fault in the code that names axes costs a name, and never disturbs the user's run."""

is_strict = False
"""The tests set this, so that a fault fails them and does not pass for a size that cannot be followed."""


def tolerate(fault: Exception) -> None:
    if is_strict and not isinstance(fault, RecursionError):
        raise fault
