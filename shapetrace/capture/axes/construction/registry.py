"""What was learned while models were built. It is kept beside the modules, so that they stay as they are."""

import weakref
from dataclasses import dataclass, field

import torch

from shapetrace.capture.axes.algebra.equations import Equations
from shapetrace.capture.axes.algebra.polynomials import Axes, Symbol
from shapetrace.capture.axes.provenance.attributes import Attributes
from shapetrace.capture.axes.provenance.context import Variables


@dataclass(eq=False)
class NamedSizes:
    """The sizes that were named for one construction or one run, and what the model's code made of them."""

    symbols: dict[str, Symbol] = field(default_factory=dict)
    keys: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the dict keys within a symbol's name
    equations: Equations = field(default_factory=dict)
    variables: Variables = field(default_factory=dict)
    attributes: Attributes = field(default_factory=Attributes)


@dataclass
class BuiltModule:
    """What is known of one module whose construction was seen."""

    sizes: NamedSizes
    weights: dict[str, Axes] = field(default_factory=dict)


_BUILT: dict[int, BuiltModule] = {}


def find_built(module: object) -> BuiltModule | None:
    return _BUILT.get(id(module))


def register_built(module: torch.nn.Module, sizes: NamedSizes) -> BuiltModule:
    if id(module) not in _BUILT:
        _BUILT[id(module)] = BuiltModule(sizes)
        weakref.finalize(module, _BUILT.pop, id(module)).atexit = False
    return _BUILT[id(module)]
