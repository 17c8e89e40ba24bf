"""Random ops without a formula. All that is known of them is that they draw."""

from shapetrace.ops.parameters import Data
from shapetrace.ops.registry import op

_DRAWS = """
    binomial _standard_gamma _sample_dirichlet native_dropout fractional_max_pool2d fractional_max_pool3d
    fractional_max_pool2d_with_indices fractional_max_pool3d_with_indices
"""


@op("other", _DRAWS, draws=lambda _: True)
def sample(*args: Data, **options: Data) -> None: ...
