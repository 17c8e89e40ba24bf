"""Finds inputs that a model accepts: picks among their options, and changes sizes where its errors say how.

A tensor whose axes all differ in size is passed in. If `nn.Conv2d(3, 8, 3)` refuses its 12 channels, then the
axis that has 12 must have 3. If a layer past a `Flatten` gets too few features, the input must be longer.
"""

import re
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor, nn

from shapetrace.errors import OpLimitError, UsageError
from shapetrace.targets.configs import MissingSetting
from shapetrace.targets.files.input_options import InputOptions
from shapetrace.targets.files.stand_ins import RAN, furthest
from shapetrace.targets.messages import is_users_file, other_version
from shapetrace.targets.settings import Settings
from shapetrace.targets.specs import Spec, names_in

Specs = dict[str, Spec]
NOT_OF_SIZES = (AttributeError, NameError, TypeError, NotImplementedError)

_TWO_SIZES = re.compile(r"tensor a \((\d+)\) must match the size of tensor b \((\d+)\)|x(\d+) and (\d+)x")
_VIEW = re.compile(r"shape '\[([-\d, ]+)\]' is invalid")
_TOO_SMALL = re.compile(r"too small|Kernel size can't be greater")
_MOST_ELEMENTS = 1 << 16  # along the axes that may grow
_LONGEST_AXIS = 4096
_MOST_GUESSED_AT = 3  # of the inputs that come furthest


class Attempt(NamedTuple):
    """Inputs, and how far the model came with them."""

    specs: Specs
    error: BaseException | None
    progress: list[Any]


class InputSearch:
    """Runs one built model on one set of inputs after another, for its `Builder`."""

    def __init__(self, run: Callable[[Specs], None], settings: Settings, most_runs: int) -> None:
        self._run, self._values, self._most_runs = run, settings.values, most_runs
        self._read = [*settings.read, *settings.given]  # sizes that no search may change
        self.attempts: dict[str, Attempt] = {}
        self._is_over = False

    def best(self, options: InputOptions, may_resize: bool) -> Attempt:
        """The first that runs, or else the one that comes furthest."""
        if may_resize and options.takes_series and not (as_they_are := self.best(options, False)).error:
            return as_they_are
        reached: list[Attempt] = []

        def progress(chosen: Mapping[str, Any]) -> list[Any]:
            attempt = self._attempt(options.specs(chosen))
            reached.append(self._repaired(attempt) if may_resize else attempt)
            return reached[-1].progress

        furthest(options.options, progress)
        reached.sort(key=lambda it: it.progress, reverse=True)
        if may_resize and reached[0].error:
            for attempt in list({repr(it.specs): it for it in reached}.values())[:_MOST_GUESSED_AT]:
                if not (guessed := self._repaired(attempt, self._settings_sizes())).error:
                    return self._without_unread_parts(guessed)
        return self._without_unread_parts(reached[0])

    def _attempt(self, specs: Specs) -> Attempt:
        if (key := repr(specs)) in self.attempts:
            return self.attempts[key]
        if self._is_over:
            return Attempt(specs, RuntimeError("not tried"), [])
        try:
            self._run(specs)
            self.attempts[key] = Attempt(specs, None, RAN)
        except (UsageError, MissingSetting):
            raise
        except (Exception, SystemExit) as error:
            is_final = bool(other_version(error)) or isinstance(error, ImportError)
            self.attempts[key] = Attempt(specs, error, RAN if is_final else progress_of(error))
            self._is_over = (
                is_final or isinstance(error, OpLimitError) or len(self.attempts) >= self._most_runs
            )
        return self.attempts[key]

    def _without_unread_parts(self, attempt: Attempt) -> Attempt:
        for name in [name for name in attempt.specs if "." in name and not attempt.error]:
            others = {key: it for key, it in attempt.specs.items() if key != name}
            if any(key.partition(".")[0] == name.partition(".")[0] for key in others):
                attempt = attempt if (fewer := self._attempt(others)).error else fewer
        return attempt

    def _settings_sizes(self) -> list[int]:
        values: list[Any] = [self._values.get(key) for key in self._read]
        numbers = [it for value in values for it in (value if type(value) in (list, tuple) else [value])]
        return [it for it in dict.fromkeys(numbers) if type(it) is int]

    def _free_sizes(self, specs: Specs) -> dict[str, int]:
        known = {**self._values, **{name: it for spec in specs.values() for name, it in spec.sizes.items()}}
        dims = [dim for spec in specs.values() for dim in spec.dims or ()]
        series = [dim for spec in specs.values() if spec.role == "past" for dim in spec.dims or ()]
        bound = {"B", *self._read, *series}.union(*(names_in(dim) for dim in dims if not dim.isidentifier()))
        return {dim: known[dim] for dim in dims if dim.isidentifier() and dim not in bound}

    def _repaired(self, attempt: Attempt, guesses: Iterable[int] = ()) -> Attempt:
        """Fixes one free size after another: as a layer asks, or to a number that takes the model further."""
        at_first, best = len(self._free_sizes(attempt.specs)), attempt
        while (error := attempt.error) and (free := self._free_sizes(attempt.specs)):
            layer, given = _refusing_layer(error)
            found, wanted = _mismatch(layer, given) or _sizes_in(error, free.values())
            names = [name for name, size in free.items() if size == found]
            # A batch norm that wants a second axis changed has been given one axis too many.
            if isinstance(error, NOT_OF_SIZES) or (
                isinstance(layer, nn.BatchNorm1d) and len(free) < at_first
            ):
                break
            if len(names) == 1 and 0 < wanted <= _MOST_ELEMENTS:
                attempt = self._attempt(_fixed(attempt.specs, names[0], wanted))
            else:
                is_refined = len(free) < at_first or guesses
                further = self._stretched(attempt, list(free)) if is_refined else attempt
                if further.progress <= attempt.progress:
                    further = self._guessed(attempt, free, guesses)
                if further.progress <= attempt.progress:
                    break
                attempt = further
            best = attempt if attempt.progress >= best.progress else best
        return best

    def _guessed(self, attempt: Attempt, free: Mapping[str, int], guesses: Iterable[int]) -> Attempt:
        """An error may quote the right sizes: as the shape of a view, or beside the free size itself."""
        view = _VIEW.search(str(attempt.error))
        if len(sizes := [int(it) for it in view[1].split(",") if int(it) > 1] if view else []) >= len(free):
            specs = attempt.specs
            for name, size in zip(reversed(list(free)), reversed(sizes)):
                specs = _fixed(specs, name, size)
            if (viewed := self._attempt(specs)).progress > attempt.progress:
                return viewed
        quoted = list(dict.fromkeys(map(int, re.findall(r"\b\d{1,5}\b", str(attempt.error)))))
        changes = [(name, it) for name, size in free.items() if size in quoted for it in quoted]
        changes = [it for it in changes if it[1] not in (1, *free.values())]  # those are of another layout
        found, wanted = _mismatch(*_refusing_layer(attempt.error)) or (1, 0)  # as after a cat with its mask
        changes += [(name, it * wanted // found) for name, it in free.items() if found in (2 * it, 3 * it)]
        changes += [(name, size) for size in guesses for name in free]
        others = (
            self._attempt(_fixed(attempt.specs, name, size))
            for name, size in changes
            if size != free[name] and 0 < size <= _LONGEST_AXIS
        )
        return next((it for it in others if it.progress > attempt.progress), attempt)

    def _stretched(self, attempt: Attempt, names: list[str]) -> Attempt:
        """Bisects for the length, or the side of an image, that a layer past the convolutions needs."""
        too_small, too_large, size = 0, 0, self._free_sizes(attempt.specs)[names[0]]
        while attempt.error:
            layer, given = _refusing_layer(attempt.error)
            found, wanted = (type(layer) is nn.Linear and _mismatch(layer, given)) or (0, 0)
            if not (found or _TOO_SMALL.search(str(attempt.error))):
                break
            too_small, too_large = (too_small, size) if found > wanted else (size, too_large)
            size = (too_small + too_large) // 2 if too_large else 1 << size.bit_length()
            if size == too_small or size ** len(names) > _MOST_ELEMENTS or size > _LONGEST_AXIS:
                break
            sizes = dict.fromkeys(names, size)
            attempt = self._attempt({key: _resized(it, sizes) for key, it in attempt.specs.items()})
        return attempt


def _resized(spec: Spec, sizes: Mapping[str, int]) -> Spec:
    return replace(spec, sizes=spec.sizes | {dim: sizes[dim] for dim in spec.dims or () if dim in sizes})


def _fixed(specs: Specs, name: str, size: int) -> Specs:
    """With a number for a free size."""

    def fixed(spec: Spec) -> Spec:
        if not spec.dims or name not in spec.dims:
            return spec
        return replace(
            spec,
            dims=tuple(str(size) if dim == name else dim for dim in spec.dims),
            sizes={key: it for key, it in spec.sizes.items() if key != name},
        )

    return {key: fixed(spec) for key, spec in specs.items()}


def progress_of(error: BaseException) -> list[float]:
    """Sorts the failures of one model by how far they came in each of its functions, then by depth."""
    offsets, depth, step = [], 0, error.__traceback__
    while step:
        is_own = is_users_file(step.tb_frame.f_code.co_filename)
        offsets += [step.tb_lasti] * is_own
        depth, step = 0 if is_own else depth + 1, step.tb_next
    return [*offsets, depth / (depth + 1), -str(error).count("NoneType")]  # one line may lack two inputs


def _sizes_in(error: BaseException, free: Collection[int]) -> tuple[int, int]:
    """Two sizes that an op found to differ, that of the input first; zeros if its message has none."""
    match = _TWO_SIZES.search(str(error))
    first, second = (int(size) for size in match.groups() if size) if match else (0, 0)
    return (second, first) if second in free else (first, second)


def _refusing_layer(error: Any) -> tuple[Any, Any]:
    """The innermost layer that the error came from, and its input."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        layer, given = frame.f_locals.get("self"), frame.f_locals.get("input")
        if isinstance(layer, nn.Module) and isinstance(given, Tensor):
            return layer, given
    return None, None


def _mismatch(layer: Any, given: Tensor) -> tuple[int, int] | None:
    """The size that a layer got and the one that it needs; None if it is not one that would tell."""
    if isinstance(layer, nn.Linear):
        axis, wanted = -1, layer.in_features
    elif isinstance(layer, nn.RNNBase):
        axis, wanted = -1, layer.input_size
    elif isinstance(layer, nn.LayerNorm):
        axis, wanted = -1, layer.normalized_shape[-1]
    elif isinstance(layer, nn.modules.conv._ConvNd) and given.dim() == len(layer.kernel_size) + 2:
        axis, wanted = 1, layer.in_channels
    elif isinstance(layer, nn.modules.batchnorm._NormBase) and given.dim() > 1:
        axis, wanted = 1, layer.num_features
    else:
        return None
    return (given.shape[axis], wanted) if given.dim() and given.shape[axis] != wanted else None
