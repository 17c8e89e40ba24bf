"""Which weight, buffer or constant of one run is which of the other, so that a swap of two of them shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from shapetrace.analysis.page.steps import STORED
from shapetrace.records.schema import Run


def without_indices(path: str) -> str:
    return ".".join([part for part in path.split(".") if not part.isdecimal()])


def _indices(path: str) -> tuple[int, ...]:
    return tuple([int(part) for part in path.split(".") if part.isdecimal()])


class _Weight(NamedTuple):
    """What is known of a stored tensor apart from its path."""

    shape: tuple[int, ...]
    data: bytes | None


def _weights_of(run: Run) -> dict[str, _Weight]:
    weights = {
        name: _Weight(parameter.shape, None) for parameter in run.parameters for name in parameter.names
    }
    for tensor in run.tensors:
        if tensor.kind in STORED and tensor.label:
            weights[tensor.label] = _Weight(tensor.shape, tensor.values.data if tensor.values else None)
    return weights


def _grouped(
    weights: dict[str, _Weight], key: Callable[[str, _Weight], Hashable]
) -> dict[Hashable, list[str]]:
    groups = defaultdict(list)
    for path, weight in weights.items():
        groups[key(path, weight)].append(path)
    groups.pop(None, None)
    return groups


def _last_names(path: str, weight: _Weight) -> Hashable:
    """What stays when `layers.0.query.weight` moves to `layers.0.attention.query.weight`."""
    names = without_indices(path).split(".")
    return _indices(path), weight.shape, *names[-2 if names[-1] in ("weight", "bias") else -1 :]


class WeightIdentities:
    """Per run, a name for each path that its counterpart in the other run shares. `compared_runs` uses them.

    Paths pair up by being equal, then by their last names, then by their values. `ambiguous` lists the later
    run's that are left and could be mistaken for one another.
    """

    def __init__(self, before: Run, after: Run) -> None:
        self._left = old, new = _weights_of(before), _weights_of(after)
        self.names: tuple[dict[str, str], dict[str, str]] = {}, {}
        # A layer put into a list renumbers those after it.
        lists = [_grouped(weights, lambda path, _: without_indices(path)) for weights in self._left]
        shared = [name for name in lists[0] if name in lists[1]]
        for name in shared:
            if len(lists[0][name]) == len(lists[1][name]):
                for paths in zip(*(sorted(paths[name], key=_indices) for paths in lists)):
                    self._pair(*paths)
        old_shapes, new_shapes = (Counter(p.shape for p in run.parameters) for run in (before, after))
        if old_shapes == new_shapes:
            self._pair_unique(_last_names)
            self._pair_unique(lambda _, weight: weight if weight.data else None)
        else:  # the check fails in any case, and a guess would only hide what was added
            for names, groups in zip(self.names, lists):
                names.update(
                    (path, str(name)) for name in shared for path in groups[name] if path not in names
                )
        alike = _grouped(new, lambda _, weight: weight.shape).values() if old else ()
        self.ambiguous = [path for paths in alike if len(paths) > 1 for path in paths]

    def _pair(self, old: str, new: str) -> None:
        for names, left, path in zip(self.names, self._left, (old, new)):
            names[path] = f"={new}"
            del left[path]

    def _pair_unique(self, key: Callable[[str, _Weight], Hashable]) -> None:
        old, new = (_grouped(weights, key) for weights in self._left)
        for shared, paths in old.items():
            if len(paths) == len(new.get(shared, ())) == 1:
                self._pair(paths[0], new[shared][0])
