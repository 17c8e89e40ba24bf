"""The parameters of a run by what the backward pass did for them, and the size of the gradient by block."""

from collections.abc import Iterable
from math import inf, nan, sqrt
from typing import NamedTuple

from shapetrace.analysis.calls import results_of
from shapetrace.analysis.findings import paths_down_to
from shapetrace.analysis.training.flow import has_gradients
from shapetrace.records.gradients import ParameterGradient, TensorGradient
from shapetrace.records.schema import Run

_FEWEST_BLOCKS, _ENOUGH_BLOCKS, _MOST_BLOCKS = 5, 8, 160


class DeadCount(NamedTuple):
    """How many of a model's parameter tensors get no gradient or a zero one, frozen ones apart."""

    dead: int
    total: int
    is_one_step: bool  # some were only seen to be zero in this step


class BlockGradient(NamedTuple):
    """The norms for one module. None where no gradient arrived."""

    path: str
    of_weights: float | None
    of_result: float | None  # in its first call


def by_path(run: Run) -> dict[str, ParameterGradient]:
    """Empty if the run has no statuses."""
    gradients = run.backward.parameters if run.backward else []
    return {parameter.names[0]: gradient for parameter, gradient in zip(run.parameters, gradients)}


def fate_of(parameter: ParameterGradient) -> str:
    """Its status, with `trained` told apart: "these_weights", "this_step", "not_finite" or "trained"."""
    if parameter.status != "trained":
        return parameter.status
    return "not_finite" if parameter.has_nan or parameter.has_inf else parameter.zero or "trained"


def dead_parameters(run: Run) -> DeadCount | None:
    """None without gradients. One that is zero only at these weights can learn, and does not count."""
    if not has_gradients(run):
        return None
    fates = list(map(fate_of, by_path(run).values()))
    dead = sum(fate in ("zero", "unreached", "this_step") for fate in fates)
    return DeadCount(dead, len(fates), "this_step" in fates)


def _norm(gradient: TensorGradient | ParameterGradient) -> float | None:
    return nan if gradient.has_nan else inf if gradient.has_inf else 0.0 if gradient.zero else gradient.norm


def norm_of(gradients: Iterable[TensorGradient | ParameterGradient]) -> float | None:
    """Of all together, without the rounding noise of those that are zero. None if none is known."""
    norms = [norm for norm in map(_norm, gradients) if norm is not None]
    return sqrt(sum(norm * norm for norm in norms)) if norms else None


def _blocks_within(opened: set[str], paths: list[str]) -> dict[str, list[str]]:
    """The parameters, by the outermost module around each that is not among the `opened`."""
    blocks: dict[str, list[str]] = {}
    for path in paths:
        blocks.setdefault(next(each for each in paths_down_to(path) if each not in opened), []).append(path)
    return blocks


def _blocks(paths: list[str]) -> dict[str, list[str]]:
    """The members of the outermost lists of modules, or smaller parts if those are too few for a plot."""
    around = [list(paths_down_to(path))[:-1] for path in paths]
    members = [
        [place for place, each in enumerate(own) if each.rpartition(".")[2].isdecimal()] for own in around
    ]
    blocks = _blocks_within(set(), paths)
    for depth in range(max(map(len, members))):
        opened = {each for own, at in zip(around, members) if at for each in own[: at[: depth + 1][-1]]}
        finer = _blocks_within(opened, paths)
        if depth == 0 or (len(blocks) < _ENOUGH_BLOCKS and len(finer) <= _MOST_BLOCKS):
            blocks = finer
    layers = _blocks_within({each for own in around for each in own[:-1]}, paths)
    return layers if len(blocks) < _FEWEST_BLOCKS and len(layers) <= _MOST_BLOCKS else blocks


def gradients_by_block(run: Run, parameters: dict[str, ParameterGradient]) -> list[BlockGradient]:
    """For the modules that hold these parameters, in the order run."""
    firsts = {path: each.tensor for path, each in parameters.items() if each.tensor is not None}
    if not (run.backward and firsts):
        return []
    gradients = {gradient.tensor: gradient for gradient in run.backward.gradients}
    calls = {call.path: call for call in reversed(run.calls) if call.module}
    blocks = _blocks(sorted(firsts, key=firsts.__getitem__))
    if blocks.keys() <= calls.keys():  # weights may be read before their call, as for a moving average
        blocks = dict(sorted(blocks.items(), key=lambda block: calls[block[0]].id))
    found = []
    for block, paths in blocks.items():
        results = (
            [gradients[id] for id in results_of(calls[block]) if id in gradients] if block in calls else []
        )
        found.append(BlockGradient(block, norm_of(parameters[path] for path in paths), norm_of(results[:1])))
    return found
