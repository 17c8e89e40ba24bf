"""Close-reading notes on a PyTorch model, measured from one real run."""

from shapetrace.api import build, diff, load, record, trace
from shapetrace.errors import OpLimitError, UsageError

__all__ = ["OpLimitError", "UsageError", "build", "diff", "load", "record", "trace"]
