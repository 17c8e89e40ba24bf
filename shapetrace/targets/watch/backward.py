"""Waits for the backward pass that a watched script runs after the recorded call."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from shapetrace.capture.compiler import uncompiled
from shapetrace.capture.gradients.engine import is_in_backward
from shapetrace.capture.gradients.observer import GradientObserver
from shapetrace.capture.gradients.summary import fill_in, of_program
from shapetrace.records.gradients import Backward
from shapetrace.records.schema import Run


class AwaitedBackward:
    """Gives a run the gradients of the script's step, and then calls `on_end` from within the script.

    A script may call `backward` several times, so the step ends only when an optimizer has stepped or the
    model is called again. The wait goes on past those while a pass through the recorded call may still come,
    as one does through a generator after its discriminator's step. Once none will, it calls `on_missed`.
    """

    def __init__(
        self,
        run: Run,
        observer: GradientObserver,
        model: nn.Module,
        on_end: Callable[[], None],
        on_missed: Callable[[], None],
    ) -> None:
        self._run, self._observer, self._model, self._on_end = run, observer, model, on_end
        self._on_missed, self._is_closed = on_missed, False

    def wait(self, until_script_ends: ExitStack) -> None:
        if self._observer.passes.through_model:  # the call ran its own
            self._on_end()
            return
        # Removing this hook while the optimizer goes through its hooks would break that loop.
        until_script_ends.enter_context(register_optimizer_step_post_hook(uncompiled(self._after_step)))

    def close(self) -> None:
        self._is_closed = True
        run, observer = self._run, self._observer
        if run.error:
            run.backward = Backward("program", "model_raised")
        elif observer.sums.keys().isdisjoint(run.outputs) and not observer.passes.through_model:
            run.backward = fill_in(Backward("program", "no_gradient"), run, observer)
        else:
            run.backward = of_program(run, observer) or Backward("program", "not_seen")
        self._observer.close()

    def before_call(self, module: nn.Module) -> None:
        """Of any instance of the watched class."""
        passes = self._observer.passes
        if passes.is_part_of_loss and self._observer.is_graph_alive():
            return
        if module is self._model or not passes.through_model:
            self._end_if_over(is_outdated=False)

    def _after_step(self, *_: Any) -> None:
        """Gradients that did not come through the recorded call mean that another call trains the weights."""
        self._end_if_over(is_outdated=self._observer.passes.has_gradients())

    def _end_if_over(self, is_outdated: bool) -> None:
        if self._is_closed or is_in_backward():  # where a checkpoint calls the model again
            return
        if self._observer.passes.through_model:
            self._on_end()
        elif is_outdated or not self._observer.is_graph_alive():
            self._on_missed()
