"""The axis rules: one small function for each entry of `ops` that does not work cell by cell.

A rule takes an `OpAxes`, and then those of its entry's parameters that it needs, by name. It returns the axes
of the outputs, and says which axes are kept, mixed and required to agree. It raises `NotCovered` to decline a
form of the op. It also runs when the op has failed, to find the axes that clash, and may then raise anything.
"""

from shapetrace.capture.axes.rules import (  # noqa: F401  (importing a module registers its rules)
    einops,
    factories,
    fourier,
    gathering,
    indexing,
    joining,
    layers,
    matrices,
    norms,
    permuting,
    products,
    reducing,
    repeating,
    reshaping,
    same_shape,
    windows,
)
from shapetrace.capture.axes.rules.registry import rules_for

__all__ = ["rules_for"]
