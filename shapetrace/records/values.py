"""The base of all records, and the record of a tensor's elements, which gradients have too."""

from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    import numpy as np


class Record(Struct, omit_defaults=True, gc=False):
    """Records hold ids and plain data, never each other's owners, so the cycle collector can skip them."""


class Stats(Record):
    """Over the finite elements of a large tensor (magnitudes, if complex); None where there are none."""

    min: float | None
    max: float | None
    mean: float | None
    has_nan: bool = False
    has_inf: bool = False


class Values(Record):
    """A tensor's elements in C order: all of them, or its leading corner if `shape` is smaller."""

    data: bytes
    dtype: str  # NumPy's name; types that NumPy lacks are widened to float32
    shape: tuple[int, ...]
    stats: Stats | None = None  # only beside a corner, and not for weights
    steps: tuple[int, ...] = ()  # of a block that is thinned out: per axis, how far apart its cells lie

    def array(self) -> "np.ndarray":
        import numpy as np

        return np.frombuffer(self.data, self.dtype).reshape(self.shape)
