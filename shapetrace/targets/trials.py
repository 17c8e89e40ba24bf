"""Trial runs, to find settings at which a model works."""

import io
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from shapetrace.capture.devices import without_cuda
from shapetrace.errors import OpLimitError, UsageError
from shapetrace.targets.configs import MissingSetting

Place = tuple[str, int | None]

_MOST_OPS = 100_000


class _Trial(TorchFunctionMode):
    """Lets hard-coded CUDA pass as a recording does, and cuts off a runaway loop."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device
        self.ops = 0

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self.ops += 1
        if self.ops > _MOST_OPS:
            raise OpLimitError
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        func, args, kwargs = without_cuda(name, func, args, kwargs, self.device) or (func, args, kwargs)
        return func(*args, **kwargs)


@contextmanager
def _quietly() -> Iterator[None]:
    with (
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def try_out(attempt: Callable[[], object], device: str, train: bool) -> Place | None:
    """None if `attempt` runs, or else where it failed. A failure that no size can cure is None too."""
    try:
        with _quietly(), torch.set_grad_enabled(train), _Trial(device):
            attempt()
    except (UsageError, MissingSetting, ImportError, OSError, OpLimitError):
        return None
    except (Exception, SystemExit) as error:
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        return [frame for frame in frames if frame[0] != __file__][-1]
    return None
