"""One small rule per family of ops.

A rule returns the axes of the op's outputs, and tells its `Step` which axes are kept, mixed and required to
agree. It also runs when the op has failed, to find the axes that clash, and may then raise at any point.
"""

from shapetrace.capture.axes.rules import (  # noqa: F401  (importing a module registers its rules)
    elementwise,
    factories,
    indexing,
    joining,
    layers,
    patterns,
    products,
    reducing,
    reshaping,
    windows,
)
from shapetrace.capture.axes.rules.registry import rule_for

__all__ = ["rule_for"]
