"""Writes the `Backward` record from what the observer has measured."""

import msgspec

from shapetrace.capture.gradients.observer import GradientObserver
from shapetrace.capture.gradients.sums import GradientSum
from shapetrace.capture.gradients.vanishing import find_exact_zeros
from shapetrace.records.gradients import Backward, ParameterGradient, TensorGradient
from shapetrace.records.schema import Run


def fill_in(backward: Backward, run: Run, observer: GradientObserver) -> Backward:
    passes, unknown = observer.passes, observer.unknown
    backward.stops, backward.unknown = observer.stops, sorted(unknown)
    backward.non_finite, backward.scale = passes.non_finite, passes.scale
    backward.is_partial = passes.is_partial
    backward.gradients = [
        msgspec.structs.replace(target.measured, tensor=tensor)
        for tensor, target in sorted(observer.sums.items())
        if target.measured and tensor not in unknown
    ]
    sums = list(map(observer.sum_of, observer.parameters))
    sums += [None] * (len(run.parameters) - len(sums))  # the packed weights of quantized layers
    first_records = {each.label: each.id for each in reversed(run.tensors) if each.kind == "parameter"}
    backward.parameters = [
        _parameter_gradient(target, first_records.get(parameter.names[0]), passes.is_partial)
        for parameter, target in zip(run.parameters, sums)
    ]
    find_exact_zeros(run, backward)
    return backward


def _parameter_gradient(
    target: GradientSum | None, tensor: int | None, is_partial: bool
) -> ParameterGradient:
    if target is None:
        return ParameterGradient("frozen", tensor=tensor)
    found: TensorGradient | None = target.measured
    if found is None:
        return ParameterGradient("unknown" if is_partial else "unreached", tensor=tensor)
    return ParameterGradient("trained", found.norm, tensor, found.has_nan, found.has_inf, found.zero)


def of_program(run: Run, observer: GradientObserver) -> Backward | None:
    """None if no pass has gone through the recorded ops."""
    count = len(observer.passes.through_model)
    return fill_in(Backward("program", passes=count), run, observer) if count else None
