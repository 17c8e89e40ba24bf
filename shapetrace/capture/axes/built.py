"""What was learned while models were built. It is kept beside the modules, so that they stay as they are."""

import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch

from shapetrace.capture.axes.algebra.equations import Equations
from shapetrace.capture.axes.algebra.polynomials import Expr, Symbol, atoms_within
from shapetrace.capture.axes.sizes import Size

Axes = tuple[Expr, ...]
Variables = dict[tuple[str, Expr], tuple[int, int]]
"""The source's own names for sizes, in order, each with the code's id and the line that assigned it."""


@dataclass(eq=False)
class Settings:
    """The sizes that were named for one construction, and what its constructors made of them."""

    symbols: dict[str, Symbol] = field(default_factory=dict)
    equations: Equations = field(default_factory=dict)
    variables: Variables = field(default_factory=dict)
    of_run: bool = False  # they last for one recording, and include the names of its inputs
    is_spent: bool = False  # a model has been built from them


@dataclass
class ModuleNotes:
    settings: Settings
    weights: dict[str, Axes] = field(default_factory=dict)
    numbers: dict[str, dict[int, Expr]] = field(default_factory=dict)  # per attribute, its plain ints
    lengths: dict[str, Expr] = field(default_factory=dict)  # of attributes that are lists
    fingerprint: tuple = ()  # the `numbers` that are not constants, as a key


_NOTES: dict[int, ModuleNotes] = {}


def notes_on(module: object) -> ModuleNotes | None:
    return _NOTES.get(id(module))


def start_notes(module: torch.nn.Module, settings: Settings) -> ModuleNotes:
    if id(module) not in _NOTES:
        _NOTES[id(module)] = ModuleNotes(settings)
        weakref.finalize(module, _NOTES.pop, id(module)).atexit = False
    return _NOTES[id(module)]


class _Naming(threading.local):
    """Per thread, the settings that `named` adds to."""

    def __init__(self) -> None:
        self.settings = Settings()
        self.in_use = False  # a model is being built from them, or recorded


naming = _Naming()


def settings_behind(modules: Iterable[torch.nn.Module]) -> dict[Settings, None]:
    """Whose names the modules may carry, outermost first. A copy has no notes, but still holds the sizes."""
    found: dict[Settings, None] = {}
    seen: set[Expr] = set()
    for module in modules:
        if notes := _NOTES.get(id(module)):
            found[notes.settings] = None
        values = vars(module).values()
        for value in values if Size in map(type, values) else ():
            if type(value) is Size and value.expr not in seen:
                seen.add(value.expr)
                owners = (atom.owner for atom in atoms_within(value.expr) if isinstance(atom, Symbol))
                found.update(
                    {owner: None for owner in owners if isinstance(owner, Settings) and not owner.of_run}
                )
    return found
