"""Keeping torch.compile from tracing the tracer."""

import contextlib
import sys

import torch


class EagerStance(contextlib.ExitStack):
    """Runs compiled code eagerly from `hold` until it is closed."""

    _is_held = False

    def hold(self) -> None:
        # Importing the compiler doubles start-up, and where it is not loaded nothing is compiled.
        if self._is_held or "torch._dynamo" not in sys.modules:
            return
        self._is_held = True
        if hasattr(torch.compiler, "set_stance"):
            self.enter_context(torch.compiler.set_stance("force_eager"))
        else:
            self.enter_context(torch._dynamo.config.patch(disable=True))
