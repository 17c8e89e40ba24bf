"""Keeps torch.compile from tracing the tracer, by running compiled code eagerly during a recording."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import torch


class EagerStance(contextlib.ExitStack):
    """Runs compiled code eagerly from `hold` until it is closed."""

    _is_held = False

    def hold(self) -> None:
        # Importing the compiler doubles start-up, and where it is not loaded nothing is compiled.
        if self._is_held or "torch._dynamo.eval_frame" not in sys.modules:
            return
        self._is_held = True
        if hasattr(torch.compiler, "set_stance"):
            self.enter_context(torch.compiler.set_stance("force_eager"))
            return
        # Before torch 2.6 the only switch, config.disable, also stops the same code from compiling later.
        frames = sys.modules["torch._dynamo.eval_frame"]
        for name in ("set_eval_frame", "_maybe_set_eval_frame"):
            if hasattr(frames, name):
                self.callback(setattr, frames, name, getattr(frames, name))
                setattr(frames, name, lambda callback: None)


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Inside compiled code, Dynamo would compile our functions too. Importing it takes a second."""
    return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function
