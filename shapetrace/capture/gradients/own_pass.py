"""The backward pass that `trace(backward=...)` runs, after the recording and before it is undone."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from shapetrace.capture.compiler import EagerStance
from shapetrace.capture.encoding import tensors_among
from shapetrace.capture.experiments.callbacks import undoing_callbacks
from shapetrace.capture.experiments.guard import WriteGuard
from shapetrace.capture.gradients.engine import (
    Graph,
    leaves_of,
    leaves_read_before,
    next_node_number,
    node_of,
    nodes_behind,
)
from shapetrace.capture.gradients.float64 import Float64Runs, ModelState
from shapetrace.capture.gradients.losses import LossFunction, loss_of, outputs_named_loss, outputs_of
from shapetrace.capture.gradients.passes import Passes
from shapetrace.capture.gradients.summary import fill_in
from shapetrace.capture.gradients.updates import updates_by_position
from shapetrace.capture.gradients.zeros import explain_zeros, prove_zeros
from shapetrace.capture.messages import message_of, public_message
from shapetrace.capture.quiet import quietly
from shapetrace.capture.random_state import python_fingerprint
from shapetrace.capture.recorder import Finished, Recorder
from shapetrace.errors import UsageError
from shapetrace.records.gradients import Backward


@contextmanager
def differentiable() -> Iterator[None]:
    """Gradients are on in this block, whatever the caller's mode."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def fit_for_autograd(args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    """The same arguments, with copies of those made in inference mode, which autograd refuses."""
    copies = {id(each): each.clone() for each in tensors_among([args, kwargs]) if each.is_inference()}
    if not copies:
        return args, kwargs
    return tree_map_only(torch.Tensor, lambda each: copies.get(id(each), each), (args, kwargs))


def _places_of(tensors: list[torch.Tensor], weights: list[torch.Tensor]) -> set[int]:
    wanted = set(map(id, tensors))
    return {place for place, weight in enumerate(weights) if id(weight) in wanted}


class OwnPass:
    """Has a recorder observe gradients, runs one backward pass, and gives the run its `Backward`."""

    def __init__(self, recorder: Recorder, backward: bool | LossFunction, probe: bool) -> None:
        """With `probe`, more is spent on which position of an output updates which weight."""
        if not (backward is True or callable(backward)):
            raise UsageError(
                "backward must be True, False or a function from the result to a loss, "
                f"not {type(backward).__name__}."
            )
        self.function = backward if callable(backward) else None
        self._recorder, self._probe = recorder, probe
        self._state: ModelState | None = None  # once there are gradients
        self._first_node = next_node_number()
        self._random_state = python_fingerprint()
        self._untestable: set[int] = set()  # places of weights that may also act in a way that no rerun shows
        recorder.observed_passes = "own"
        name = getattr(backward, "__name__", "")
        # As it stands if the model raises.
        self.record = Backward("function" if self.function else "squared_error", "model_raised")
        self.record.function = name if isinstance(name, str) and name.isidentifier() else ""

    def close(self) -> None:
        """However the run has ended."""
        self._recorder.run.backward = self.record
        if self._recorder.gradients:
            self._recorder.gradients.close()

    def run(self, finished: Finished) -> None:
        run, record, observer = finished.run, self.record, self._recorder.gradients
        assert observer is not None
        if run.device == "meta":
            record.missing = "meta"
            return
        if any(each.is_inference() for each in observer.parameters):
            raise UsageError("The model's weights were made in inference mode, and so can have no gradients.")
        self._loss_of = partial(
            loss_of, function=self.function, named_loss=outputs_named_loss(run, finished.result)
        )
        output_nodes = list(map(node_of, outputs_of(finished.result)[0]))  # before the loss can write to one
        # The loss function and the hooks are the user's code, and may write to the model.
        with EagerStance() as stance, WriteGuard(finished.undo, run.device, sys.maxsize):
            stance.hold()
            loss = self._loss_of(finished.result)
            record.loss, record.starts = loss.kind, [run.outputs[place] for place in loss.starts]
            if loss.value is None or not loss.value.requires_grad:
                record.missing = "no_gradient"
                fill_in(record, run, observer)
                return
            is_hooked = observer.has_seen_other_hooks()
            try:
                graph = Graph(loss.value, observer.parameters, observer.input_edges)
                self._differentiate(loss.value, graph, observer.passes, finished.modules)
            except Exception as error:
                message = public_message(
                    message_of(error, error.__traceback__), self._recorder.redactor.vocabulary
                )
                record.missing, record.error = "backward_raised", f"{type(error).__name__}: {message}"
                return
            fill_in(record, run, observer)
            observer.unhook()
            weights = observer.parameters
            self._untestable = self._untestable_among(weights, loss.value)
            if not (graph.has_custom_functions or is_hooked):  # either may give any gradient at other weights
                prove_zeros(run, record, self._exits(loss.value, output_nodes, weights))
            with quietly(), undoing_callbacks(finished.modules):
                record.updates = updates_by_position(
                    run, record, finished.result, loss.value, observer, self._probe
                )
            self._state = ModelState(finished.modules, weights, list(finished.inputs.values()))

    def explain_zeros(self, args: tuple, kwargs: dict[str, Any]) -> None:
        """Once the run is undone, since this runs the model again from the same state."""
        if self._state and not self.record.is_zero_tested:
            run = self._recorder.run
            runs = Float64Runs(self._recorder.target, args, kwargs, self._state, self._loss_of, run)
            with undoing_callbacks(self._state.modules, self.function):
                explain_zeros(run, self.record, runs, self._untestable)

    def _untestable_among(self, weights: list[torch.Tensor], loss: torch.Tensor) -> set[int]:
        """Those that act through older tensors. After a draw in Python any may, on a branch not taken."""
        if python_fingerprint() != self._random_state:
            return set(range(len(weights)))
        return _places_of(leaves_read_before(self._first_node, loss), weights)

    def _exits(self, loss: torch.Tensor, output_nodes: list[Any], weights: list[torch.Tensor]) -> set[int]:
        """The outputs that the loss reads, and the weights that a decay or a hook may give a gradient."""
        nodes = nodes_behind(loss, output_nodes)
        touched = {loss.grad_fn, None, *(each for node in nodes for each, _ in node.next_functions)}
        read = [tensor for tensor, node in zip(self._recorder.run.outputs, output_nodes) if node in touched]
        unusual = (each for each in weights if each._backward_hooks or not each.is_leaf)
        others = _places_of([*leaves_of(nodes), *unusual], weights)
        records = (self.record.parameters[place].tensor for place in others | self._untestable)
        return {*read, *(tensor for tensor in records if tensor is not None)}

    def _differentiate(
        self, loss: torch.Tensor, graph: Graph, passes: Passes, modules: list[nn.Module]
    ) -> None:
        record = self.record
        record.missing = None
        if passes.keeps_values and math.isfinite(value := loss.item()):
            record.value = value
        passes.measures, passes.repeats = True, graph.has_custom_functions
        passes.discards = not graph.has_custom_functions
        passes.before_pass()
        graph.run()
        passes.measures = False
        if unlocated := passes.non_finite:
            passes.locates, passes.non_finite = True, None
            with quietly(), undoing_callbacks(modules):
                graph.run()
            passes.locates, passes.non_finite = False, passes.non_finite or unlocated
