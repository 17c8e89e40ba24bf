"""What built-in and library functions return, as functions of their arguments' shadows.

Functions written in Python need no entry: their frames are followed like the model's own.
"""

import argparse
import collections
import copy
import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from shapetrace.capture.axes.algebra import rounding
from shapetrace.capture.axes.algebra.polynomials import (
    ONE,
    ZERO,
    Expr,
    Unknown,
    constant,
    product,
    total,
    unknown,
)
from shapetrace.capture.axes.provenance.arithmetic import as_ratio
from shapetrace.capture.axes.provenance.sequences import (
    Range,
    Zipped,
    joined,
    length_of,
    listed,
    plain_key,
    repeated,
    sliced,
)
from shapetrace.capture.axes.provenance.shadows import (
    UNREADABLE,
    Entries,
    Items,
    Partial,
    Ratio,
    Shadow,
    copy_of,
    items_of,
    shadow_of,
)

Keywords = dict[str, Shadow]
FunctionModel = Callable[[list[Shadow], Keywords], Shadow]

KNOWN_FUNCTIONS: dict[int, FunctionModel] = {}
"""By the id of a function."""


@dataclass(slots=True, frozen=True)
class BlankTensor:
    """The shadow of `torch.Tensor(a, b)`, whose making no torch function mode sees."""

    axes: tuple[Expr, ...]


def _models(*functions: Any) -> Callable[[FunctionModel], FunctionModel]:
    def register(model: FunctionModel) -> FunctionModel:
        KNOWN_FUNCTIONS.update(dict.fromkeys(map(id, functions), model))
        return model

    return register


def _all_ints(shadows: Any) -> bool:
    return shadows is not None and all(type(shadow) is Expr for shadow in shadows)


def _rounding(is_up: Callable[[Ratio], bool], to_float: bool = False) -> FunctionModel:
    def rounded(args: list[Shadow], keywords: Keywords) -> Shadow:
        ratio = as_ratio(args[0]) if len(args) == 1 else None
        if ratio is None:
            return UNREADABLE
        whole = (rounding.ceil_divide if is_up(ratio) else rounding.floor_divide)(ratio.above, ratio.below)
        return Ratio(whole, ONE) if to_float and type(args[0]) is Ratio else rounding.bounded(whole)

    return rounded


_models(int, math.trunc, operator.index, np.int64, np.int32)(
    _rounding(lambda r: r.above.value * r.below.value < 0)
)
_models(math.ceil)(_rounding(lambda _: True))
_models(math.floor)(_rounding(lambda _: False))
_models(np.ceil)(_rounding(lambda _: True, to_float=True))
_models(np.floor)(_rounding(lambda _: False, to_float=True))


@_models(float)
def _float(args: list[Shadow], keywords: Keywords) -> Shadow:
    return (args and as_ratio(args[0])) or UNREADABLE


@_models(abs)
def _abs(args: list[Shadow], keywords: Keywords) -> Shadow:
    return args[0] if _all_ints(args) and args and rounding.never_negative(args[0]) else UNREADABLE


@_models(divmod)
def _divmod(args: list[Shadow], keywords: Keywords) -> Shadow:
    if len(args) != 2 or not _all_ints(args) or not args[1].value:
        return UNREADABLE
    return rounding.floor_divide(*args), rounding.remainder(*args)


def _given_ints(sequence: Shadow) -> list[Expr] | None:
    """The ints of a sequence whose length is a fixed fact of the model, such as a list of settings."""
    length = length_of(sequence)
    if length is None or not all(type(atom) is Unknown and atom.of_model for atom in length.atoms):
        return None
    items = listed(sequence).items
    return items if _all_ints(items) else None


def _extreme(pick: Callable[[Expr, Expr], Expr]) -> FunctionModel:
    def extreme(args: list[Shadow], keywords: Keywords) -> Shadow:
        sizes = _given_ints(args[0]) if len(args) == 1 else args
        return (
            rounding.bounded(reduce(pick, sizes))
            if sizes and _all_ints(sizes) and not keywords
            else UNREADABLE
        )

    return extreme


_models(min)(_extreme(rounding.minimum))
_models(max)(_extreme(rounding.maximum))


@_models(sum)
def _sum(args: list[Shadow], keywords: Keywords) -> Shadow:
    if len(args) != 1 or keywords:
        return UNREADABLE
    if (sizes := _given_ints(args[0])) is not None:
        return rounding.bounded(total(sizes))
    items = items_of(args[0])
    is_uniform = items and _all_ints(items) and items.count(items[0]) == len(items)
    return items[0] * args[0].length if items and is_uniform else UNREADABLE


@_models(math.prod, np.prod)
def _product(args: list[Shadow], keywords: Keywords) -> Shadow:
    sizes = _given_ints(args[0]) if len(args) == 1 and not keywords else None
    return UNREADABLE if sizes is None else rounding.bounded(product(sizes))


@_models(list, tuple, torch.Size, collections.deque, nn.ModuleList, nn.ParameterList)
def _sequence(args: list[Shadow], keywords: Keywords) -> Shadow:
    if keywords or len(args) > 1:
        return UNREADABLE
    return () if not args else args[0] if type(args[0]) is tuple else listed(args[0])


@_models(sorted)
def _sorted(args: list[Shadow], keywords: Keywords) -> Shadow:
    """At other sizes the order may be another, so only the length is followed."""
    result = listed(args[0]) if args else UNREADABLE
    if result is not UNREADABLE:
        result.items = None
    return result


@_models(range)
def _range(args: list[Shadow], keywords: Keywords) -> Shadow:
    if not args or not _all_ints(args):
        return UNREADABLE
    start, stop, step = (ZERO, *args, ONE) if len(args) == 1 else (*args, ONE)[:3]
    length = rounding.ceil_divide(stop - start, step) if step.value else None
    return Range(start, step, length) if length and length.value >= 0 else UNREADABLE


@_models(reversed)
def _reversed(args: list[Shadow], keywords: Keywords) -> Shadow:
    match args:
        case [Range(first, step, Expr() as length)]:
            return Range(first + (length - 1) * step, -step, length)
        case [sequence]:
            return sliced(sequence, slice(None, None, constant(-1)))
    return UNREADABLE


@_models(enumerate)
def _enumerate(args: list[Shadow], keywords: Keywords) -> Shadow:
    first = args[1] if len(args) > 1 else keywords.get("start", ZERO)
    return Zipped((Range(first, ONE, None), args[0])) if args and type(first) is Expr else UNREADABLE


@_models(zip)
def _zip(args: list[Shadow], keywords: Keywords) -> Shadow:
    return Zipped(tuple(args))


@_models(itertools.pairwise)
def _pairwise(args: list[Shadow], keywords: Keywords) -> Shadow:
    return Zipped((args[0], sliced(args[0], slice(ONE, None)))) if args else UNREADABLE


@_models(itertools.chain)
def _chain(args: list[Shadow], keywords: Keywords) -> Shadow:
    return joined(args)


@_models(itertools.repeat)
def _repeat(args: list[Shadow], keywords: Keywords) -> Shadow:
    return repeated((args[0],), args[1]) if len(args) == 2 and type(args[1]) is Expr else UNREADABLE


def _per_axis(count: int) -> FunctionModel:
    return lambda args, keywords: (args[0],) * count if type(args[0]) is Expr else args[0]


for _count, _name in enumerate(("_single", "_pair", "_triple", "_quadruple"), 1):
    _models(getattr(nn.modules.utils, _name))(_per_axis(_count))


@_models(functools.partial)
def _partial(args: list[Shadow], keywords: Keywords) -> Shadow:
    return Partial(tuple(args[1:]), keywords)


@_models(slice)
def _slice(args: list[Shadow], keywords: Keywords) -> Shadow:
    return slice(*args) if 1 <= len(args) <= 3 else UNREADABLE


@_models(dict, collections.OrderedDict, SimpleNamespace, argparse.Namespace)
def _table(args: list[Shadow], keywords: Keywords) -> Shadow:
    start = args[0] if args else Entries({})
    return (
        Entries(start.entries | keywords, start.is_complete)
        if type(start) is Entries
        else Entries(keywords, False)
    )


@_models(copy.copy, copy.deepcopy)
def _copy(args: list[Shadow], keywords: Keywords) -> Shadow:
    return copy_of(args[0]) if args else UNREADABLE


@_models(torch.Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor)
def _legacy_tensor(args: list[Shadow], keywords: Keywords) -> Shadow:
    return BlankTensor(tuple(args)) if _all_ints(args) else UNREADABLE


@_models(nn.Parameter)
def _parameter(args: list[Shadow], keywords: Keywords) -> Shadow:
    return args[0] if args else UNREADABLE


def _get(table: Shadow, args: list[Shadow]) -> Shadow:
    key = plain_key(args[0]) if args and type(table) is Entries else UNREADABLE
    if key is UNREADABLE:
        return UNREADABLE
    return table.entries.get(key, (args[1] if len(args) > 1 else None) if table.is_complete else UNREADABLE)


def _view(entry: Callable[[Shadow, Shadow], Shadow]) -> Callable[[Shadow, list[Shadow]], Shadow]:
    def view(table: Shadow, args: list[Shadow]) -> Shadow:
        length = length_of(table) if type(table) is Entries else None
        if length is None:
            return UNREADABLE
        return Items([entry(shadow_of(key, unknown), item) for key, item in table.entries.items()], length)

    return view


KNOWN_METHODS: dict[str, Callable[[Shadow, list[Shadow]], Shadow]] = {
    "get": _get,
    "pop": _get,
    "items": _view(lambda key, item: (key, item)),
    "values": _view(lambda key, item: item),
    "copy": lambda owner, args: copy_of(owner),
    "numel": lambda owner, args: _product([owner], {}),
}
"""By name, the methods of dicts, lists and shapes. Each takes its owner's shadow and its arguments'."""
