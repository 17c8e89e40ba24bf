"""The records of a run's backward pass, which `Run.backward` holds."""

from typing import Literal

from shapetrace.records.values import Record, Values

Status = Literal["trained", "zero", "unreached", "frozen", "unknown"]
"""zero: the gradient is zero at any weights. unreached: no gradient arrived. unknown: none arrived, but the
program asked for only some gradients."""

Zero = Literal["any_weights", "these_weights", "this_step"]
"""When a gradient is zero. these_weights: with other weights and the same inputs it is not. this_step: it is
exactly zero in this run, and nothing more is known."""

StopReason = Literal["detach", "no_grad", "index", "python"]
"""index: the result holds integers or booleans. python: the op hands a value to Python."""


class TensorGradient(Record):
    """The gradient of the loss with respect to one recorded tensor."""

    tensor: int
    norm: float | None = None  # Euclidean, of all of it. None if it is not finite, or could not be measured
    values: Values | None = None  # kept as the tensor's own are
    has_nan: bool = False
    has_inf: bool = False
    zero: Zero | None = None  # at any weights, `norm` and `values` may hold rounding noise


class ParameterGradient(Record):
    """What the backward pass did for one of `Run.parameters`."""

    status: Status
    norm: float | None = None  # as in `TensorGradient`; also None if no gradient arrived
    tensor: int | None = None  # its first record, if an op read it
    has_nan: bool = False
    has_inf: bool = False
    zero: Zero | None = None  # "any_weights" goes with the status `zero`, and the others with `trained`
    vanishes_at: int | None = None  # the op that makes it zero, where that could be found


class Stop(Record):
    """An op that reads a tensor with a gradient, and passes none back to it."""

    op: int
    reason: StopReason
    tensor: int | None = None  # the one result that is cut off, if the op's others are not


class NonFinite(Record):
    """Where the first NaN or infinity of the backward pass came from."""

    kind: Literal["nan", "inf"]
    op: int | None  # whose derivative made it. None if it came from outside the model, as from the loss


class AxisUpdates(Record):
    """Which parameters get a gradient from the loss at one position along an axis of an output."""

    tensor: int
    axis: int
    positions: list[int]  # those that were tried, in order
    parameters: list[list[int]]  # for each of them, places in `Run.parameters`


class Backward(Record):
    """A backward pass that `trace` ran, or those that `record` or `watch` saw."""

    loss: Literal["own", "function", "squared_error", "program"]
    """own: the model returned it. function: the user's, of the result. squared_error: against a seeded random
    target. program: whatever the observed program differentiated."""
    missing: Literal["meta", "no_gradient", "model_raised", "backward_raised", "not_seen"] | None = None
    """Why there are no gradients. no_gradient: the loss depends on nothing that requires one; `parameters`
    and `stops` then say why. not_seen: the program ran no backward pass through the recorded call."""
    error: str = ""  # the type and message of what the backward pass raised
    function: str = ""  # the name of the user's, unless it is a lambda
    value: float | None = None  # of the loss, if it is known and finite and values are kept
    starts: list[int] = []  # the outputs that an own loss is, or that a squared error is taken of
    passes: int = 1  # whose gradients are summed
    is_partial: bool = False  # only some gradients were asked for, as by `torch.autograd.grad`
    scale: float | None = None  # by which a `GradScaler` multiplied the loss. It is divided out
    gradients: list[TensorGradient] = []  # in the order of their tensors. A tensor that got none is left out
    unknown: list[int] = []  # tensors that autograd goes around, as inside a custom `Function`
    parameters: list[ParameterGradient] = []  # one for each of `Run.parameters`, or none at all
    is_zero_tested: bool = False  # every gradient that may be zero at any weights was put to the test
    stops: list[Stop] = []
    non_finite: NonFinite | None = None
    updates: list[AxisUpdates] = []
