"""Calling an op in every way that torch offers, and recording each call.

The ways come from torch itself (its namespaces, schemas and signatures), never from the entries under test.
"""

import inspect
import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import einops
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map

import shapetrace
from shapetrace.ops import BoundOp


class Case(NamedTuple):
    target: str | Callable  # the name of an op, or a function whose last op is meant
    args: tuple
    kwargs: dict
    level: str  # "computed", "named" (a formula that cannot be computed) or "bound" (no formula)

    def __hash__(self):
        return id(self)

    def __eq__(self, other):
        return self is other


class Spelling(NamedTuple):
    function: Callable
    args: tuple
    kwargs: dict

    def __repr__(self):
        name = getattr(self.function, "__qualname__", self.function)
        return f"{name}({len(self.args)} positional, {list(self.kwargs)})"

    @property
    def tensors(self):
        return [leaf for leaf in tree_leaves((self.args, self.kwargs)) if isinstance(leaf, torch.Tensor)]

    def __call__(self, tensors=None):
        """On other tensors, or else on copies of its own. The random state is the same each time."""
        given = iter([tensor.clone() for tensor in self.tensors] if tensors is None else tensors)
        args, kwargs = tree_map(
            lambda leaf: next(given) if isinstance(leaf, torch.Tensor) else leaf, (self.args, self.kwargs)
        )
        torch.default_generator.manual_seed(0)
        return self.function(*args, **kwargs)

    def results(self, tensors=None):
        return [leaf for leaf in tree_leaves(self(tensors)) if isinstance(leaf, torch.Tensor)]


def bound(function, *args, **kwargs) -> BoundOp:
    """The last op that a call records."""
    return record(Spelling(function, args, kwargs))


def record(spelling: Spelling) -> BoundOp:
    run = shapetrace.trace(lambda tensors: spelling(tensors), ([t.clone() for t in spelling.tensors],)).run
    return BoundOp(run, run.ops[-1])


def _functions(name):
    library, _, rest = name.replace(".", "_").partition("_")
    if library in ("linalg", "fft", "einops"):
        return [getattr(einops if library == "einops" else getattr(torch, library), rest)]
    if name.endswith(("_loss", "_with_logits", "kl_div")):  # torch's own copies of these are not public
        return [getattr(F, name)]
    found = [
        getattr(place, form, None)
        for form in (name, f"__{name}__", f"__r{name}__", f"__i{name}__", name + "_", name + "_copy")
        for place in (torch, torch.Tensor, F, torch.special, torch.nn.init)
        if place is not torch.nn.init or form.endswith("_")
    ]
    return list(dict.fromkeys(f for f in found if callable(f) and not isinstance(f, type | torch.dtype)))


KEYWORD_IN_PYTHON = {("add", "alpha"), ("sub", "alpha")}
UNDOCUMENTED = {("elu", "scale"), ("elu", "input_scale")}


def _signatures(function, name):
    """Each of torch's lists of parameters for it: name, default and whether it may be given by position."""
    if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):
        own = inspect.signature(function).parameters.values()
        yield [(p.name, p.default, p.kind is p.POSITIONAL_OR_KEYWORD) for p in own]
    for prefix in ("", "special_"):
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{prefix}{name}"):
            yield [
                (
                    "input" if a.name == "self" else a.name,
                    a.default_value if a.has_default_value() else inspect.Parameter.empty,
                    not a.kwarg_only and (name, a.name) not in KEYWORD_IN_PYTHON,
                )
                for a in schema.arguments
                if (name, a.name) not in UNDOCUMENTED
            ]


def _respellings(plain: Spelling, name):
    """With keywords in reverse order, with defaults written out, and with keywords given by position."""
    function, args, kwargs = plain
    receiver = (
        args[:1] if function in vars(torch.Tensor).values() or hasattr(function, "__objclass__") else ()
    )
    for parameters in _signatures(function, name):
        names = [name for name, _, is_positional in parameters if is_positional]
        if len(names) < len(args):
            continue
        given = dict(zip(names, args)) | kwargs
        filled = {name: default for name, default, _ in parameters if default is not inspect.Parameter.empty}
        filled |= given
        for named in (given, filled):
            keywords = [item for item in named.items() if not receiver or item[0] != names[0]]
            yield Spelling(function, receiver, dict(reversed(keywords)))
        if filled.keys() >= set(names):
            rest = {name: value for name, value in filled.items() if name not in names}
            yield Spelling(function, tuple(filled[name] for name in names), rest)


def _results_if_accepted(spelling):
    try:
        return spelling.results()
    except (TypeError, ValueError, RuntimeError, IndexError, AttributeError, AssertionError):
        return None


def _same(first, second):
    return len(first) == len(second) and all(
        (a.shape, a.dtype) == (b.shape, b.dtype)
        and torch.allclose(a.to_dense(), b.to_dense(), equal_nan=True)
        for a, b in zip(first, second)
    )


@cache
def spellings(case: Case) -> list[list[tuple[Spelling, BoundOp]]]:
    """Per function that takes the case's arguments: that call and then its equivalents, each recorded."""
    with warnings.catch_warnings(action="ignore"):
        if callable(case.target):
            plain = Spelling(case.target, case.args, case.kwargs)
            return [[(plain, record(plain))]]
        groups = []
        for function in _functions(case.target):
            plain = Spelling(function, case.args, case.kwargs)
            if not (expected := _results_if_accepted(plain)):
                continue
            distinct = {repr(plain): plain}
            for other in _respellings(plain, case.target):
                if repr(other) not in distinct and _same(_results_if_accepted(other) or [], expected):
                    distinct[repr(other)] = other
            groups.append([(spelling, record(spelling)) for spelling in distinct.values()])
        return groups
