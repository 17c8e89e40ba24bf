"""Trial runs, to find settings at which a model works, each within a budget of memory and work.

The budget counts tensors, not seconds, so that every machine chooses the same settings. What torch does not
see is left to the watchdog, which ends the search and so chooses nothing.
"""

import gc
import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from shapetrace.capture.devices import without_cuda
from shapetrace.capture.quiet import quietly
from shapetrace.errors import AbsentPackage, OpLimitError, UsageError
from shapetrace.ops import entries_named
from shapetrace.ops.expressions import broadcast_shape
from shapetrace.targets.configs import MissingSetting
from shapetrace.targets.progress import announce_trial
from shapetrace.targets.watchdog import Watchdog

Place = tuple[str, int | None]
TOO_LARGE: Place = ("", None)  # stands for the place of failure when a trial was cut off

_MOST_OPS = 100_000
_MOST_WORK = 2_000_000_000  # elements read and written, which is a few seconds
_MULTIPLY_ADDS_PER_ELEMENT = 16  # a matrix product does about this many while other ops pass one element
_PRODUCTS = ("linear", "mm", "matmul", "einsum", "conv", "attention")
_BUDGETS_PER_SEARCH = 3


class _OverBudget(BaseException):
    """Unwinds a trial, past the model's `except Exception`."""


class Trials:
    """One search: runs its trials, and adds up what they cost. `most_bytes` is what each may allocate."""

    def __init__(self, device: str, train: bool, most_bytes: int = 1 << 30) -> None:
        self._device, self._train, self._most_bytes = device, train, most_bytes
        self._watchdog = Watchdog(most_bytes=2 * most_bytes)
        self._budgets_spent = 0.0

    @property
    def is_exhausted(self) -> bool:
        return self._budgets_spent >= _BUDGETS_PER_SEARCH

    def run(self, attempt: Callable[[], object], sizes: str = "") -> Place | None:
        """None if `attempt` runs, or else where it failed. A failure that no size can cure is None too."""
        announce_trial(sizes)
        meter = _Meter(self._device, self._most_bytes)
        place = self._outcome(attempt, meter)
        self._budgets_spent += 1 if place == TOO_LARGE else meter.work / _MOST_WORK
        if meter.bytes > self._most_bytes / 8:
            gc.collect()  # the model may be part of a cycle, and the next one needs its memory
        return place

    def _outcome(self, attempt: Callable[[], object], meter: "_Meter") -> Place | None:
        with self._watchdog.watching():
            try:
                with quietly(), torch.set_grad_enabled(self._train), meter:
                    attempt()
            except AbsentPackage:
                raise
            except (UsageError, MissingSetting, ImportError, OSError, OpLimitError):
                return None
            except _OverBudget:
                return TOO_LARGE
            except (Exception, SystemExit) as error:
                frames = traceback.walk_tb(error.__traceback__)
                places = [(frame.f_code.co_filename, line) for frame, line in frames]
                return [place for place in places if place[0] != __file__][-1]
        return None


def try_out(attempt: Callable[[], object], device: str, train: bool) -> Place | None:
    """A search of one trial."""
    return Trials(device, train).run(attempt)


class _Meter(TorchFunctionMode):
    """Counts a trial's ops, bytes and work, and cuts it off. Like a recording, it lets CUDA calls pass."""

    def __init__(self, device: str, most_bytes: int) -> None:
        super().__init__()
        self.device, self.most_bytes = device, most_bytes
        self.ops = self.bytes = self.work = 0

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self.ops += 1
        if self.ops > _MOST_OPS:
            raise OpLimitError
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return func(*args, **kwargs)
        func, args, kwargs = without_cuda(name, func, args, kwargs, self.device) or (func, args, kwargs)
        if self.device == "meta":
            return func(*args, **kwargs)

        leaves = list(_leaves([*args, *kwargs.values()]))
        operands = list(filter(_is_plain, leaves))
        sizes = sorted(map(Tensor.numel, operands), reverse=True)
        # A rough bound on the result's elements. It is rarely near the budget, and only then worth refining.
        bound = math.prod(sizes[:2] + [leaf for leaf in leaves if isinstance(leaf, int) and leaf > 1])
        if 4 * bound > self.most_bytes:
            bound = _elements_of_result(name, args, operands) or bound
        if 4 * bound > self.most_bytes and not _is_on_meta(operands, kwargs):
            self._require(self.bytes + _bytes_needed(func, args, kwargs) <= self.most_bytes)

        result = func(*args, **kwargs)
        made = _new_tensors(result, operands)
        is_in_place = name.endswith("_") and not name.endswith("__")
        if (made or is_in_place) and not any(tensor.is_meta for tensor in operands + made):
            self.bytes += sum(tensor.nbytes for tensor in made)
            self.work += _work(name, sizes, sum(map(Tensor.numel, made)))
            self._require(self.bytes <= self.most_bytes and self.work <= _MOST_WORK)
        return result

    def _require(self, is_within_budget: bool) -> None:
        if not is_within_budget:
            raise _OverBudget


def _work(name: str, sizes: list[int], written: int) -> int:
    work = written + (sum(sizes) if name not in ("embedding", "__getitem__") else 0)
    if any(word in name for word in _PRODUCTS):  # (m·k)(k·n)(m·n) is the square of m·k·n
        work += math.isqrt(math.prod(sizes[:2]) * written) // _MULTIPLY_ADDS_PER_ELEMENT
    return work


def _leaves(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _leaves(value)
        else:
            yield value


def _is_plain(value: Any) -> bool:
    return (
        type(value) in (Tensor, torch.nn.Parameter) and value.layout is torch.strided and not value.is_nested
    )


def _new_tensors(result: Any, operands: list[Any]) -> list[Tensor]:
    """Those of a result that do not lie in an operand's memory."""
    with suppress(RuntimeError):  # under vmap a tensor has no storage
        if tensors := list(filter(_is_plain, _leaves([result]))):
            known = {operand.untyped_storage()._cdata for operand in operands}
            return [tensor for tensor in tensors if tensor.untyped_storage()._cdata not in known]
    return []


def _is_on_meta(operands: list[Tensor], kwargs: dict) -> bool:
    device = kwargs.get("device") or (operands[0].device if operands else torch.get_default_device())
    return str(device) == "meta"


def _elements_of_result(name: str, args: tuple, operands: list[Tensor]) -> int | None:
    """At most, for the usual ops on large operands. On `meta` they would import torch's compiler, for 2 s."""
    shapes = [tuple(operand.shape) for operand in operands]
    match name, args:
        case "linear", (input, weight, *_) if _is_plain(input) and _is_plain(weight):
            return math.prod(shapes[0][:-1] + shapes[1][:-1])
        case "einsum", (str(equation), *_) if "." not in equation:
            sizes: dict[str, int] = {}
            for letters, shape in zip(equation.replace(" ", "").partition("->")[0].split(","), shapes):
                sizes |= {letter: max(size, sizes.get(letter, 1)) for letter, size in zip(letters, shape)}
            return math.prod(sizes.values())
    is_elementwise = {entry.family for entry in entries_named(name.strip("_"))} == {"elementwise"}
    return math.prod(broadcast_shape(*shapes)) if shapes and is_elementwise else None


def _bytes_needed(func: Any, args: tuple, kwargs: dict) -> int:
    """What the call would allocate, found by making it on `meta`. 0 if that depends on values."""

    def on_meta(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(on_meta, value))
        if isinstance(value, Tensor):
            return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
        return value

    with suppress(Exception), torch.device("meta"):
        operands, options = on_meta(args), {key: on_meta(value) for key, value in kwargs.items()}
        result = func(*operands, **options | ({"device": "meta"} if "device" in options else {}))
        given = list(filter(_is_plain, _leaves([operands, *options.values()])))
        return sum(tensor.nbytes for tensor in _new_tensors(result, given))
    return 0
