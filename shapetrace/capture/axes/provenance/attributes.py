"""The shadows of what objects and closures hold, kept beside them so that they stay as they are."""

import weakref
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from torch import nn

from shapetrace.capture.axes.algebra.polynomials import Expr, constant, model_size, unknown
from shapetrace.capture.axes.provenance.shadows import (
    INT,
    ITSELF,
    KINDS,
    NAMESPACE,
    UNREADABLE,
    Entries,
    Shadow,
    copies_of,
    fits,
    settle,
    shadow_of,
)
from shapetrace.capture.axes.provenance.stock_options import is_fixed_option
from shapetrace.source.safe_getattr import MISSING, attribute_of, own_attributes

_Entry = tuple[Callable[[], object], dict[str, Shadow]]


def _reference_to(owner: object) -> Callable[[], object]:
    """While this gives the object, its id is its own."""
    try:
        return weakref.ref(owner)
    except TypeError:
        return lambda: owner


def stored_name(owner: object, name: str) -> str:
    """Hugging Face's configurations answer to `hidden_size` with their `n_embd`."""
    synonyms = attribute_of(type(owner), "attribute_map")
    return synonyms.get(name, name) if type(synonyms) is dict else name


class Attributes:
    """One construction's or one run's shadows. A run also reads those of its model's constructions."""

    def __init__(self, on_new_owner: Callable[[object], object] | None = None) -> None:
        self._on_new_owner = on_new_owner  # a run's chance to include the construction that made it
        self._own: dict[int, _Entry] = {}
        self._included: list[Attributes] = []
        self._captured: dict[tuple[int, str, int], Shadow] = {}

    def include(self, other: "Attributes") -> None:
        self._included.append(other)

    def clear(self) -> None:
        for table in (self._own, self._included, self._captured):
            table.clear()
        self._on_new_owner = None

    def _existing(self, owner: object) -> dict[str, Shadow] | None:
        entry = self._own.get(id(owner))
        return entry[1] if entry is not None and entry[0]() is owner else None

    def of(self, owner: object) -> dict[str, Shadow]:
        """By name, the shadows of an object's attributes. The caller may change them."""
        shadows = self._existing(owner)
        if shadows is None:
            if self._on_new_owner:
                self._on_new_owner(owner)
            shadows = {}
            for other in self._included:
                if earlier := other._existing(owner):
                    shadows = copies_of(earlier)
                    break
            self._own[id(owner)] = _reference_to(owner), shadows
        return shadows

    def knows(self, owner: object) -> bool:
        """Whether any of its attributes has a shadow."""
        if self._existing(owner):
            return True
        if self._on_new_owner:
            self._on_new_owner(owner)
        return any(other._existing(owner) for other in self._included)

    def noted(self, owner: object, name: str) -> Shadow:
        """The shadow that was stored for an attribute, unchecked."""
        return self.of(owner).get(name, UNREADABLE) if self.knows(owner) else UNREADABLE

    def read(self, owner: object, name: str, real: Any, frame: FrameType) -> Shadow:
        """The shadow of `owner.name`, whose value is `real`."""
        kind = KINDS[type(real)]
        if not kind or kind == ITSELF:
            return real if kind else UNREADABLE
        shadows = self.of(owner)
        shadow = shadows.get(name, MISSING)
        if type(shadow) is Expr and type(real) is int and shadow.value == real:
            return shadow
        if shadow is MISSING or shadow is UNREADABLE or not fits(shadow, real):
            is_unseen = shadow is MISSING
            shadow = shadows[name] = shadow_of(real, _size_in(owner, name, frame) if is_unseen else unknown)
        elif kind != INT and getattr(shadow, "address", None) == 0 and not isinstance(real, tuple):
            shadow = shadows[name] = settle(shadow, real)
        return shadow

    def settled(self, shadow: Shadow, real: Any) -> Shadow:
        """As `settle`, but a namespace made from keywords becomes an object like any other."""
        shadow = settle(shadow, real)
        if type(shadow) is not Entries or KINDS[type(real)] != NAMESPACE:
            return shadow
        noted = self.of(real)
        noted.update(shadow.entries | noted)  # what was seen of it since it was made comes first
        return UNREADABLE

    def copied(self, original: object, duplicate: object) -> None:
        """After `copy.copy` or `copy.deepcopy`."""
        if self.knows(original):
            self.of(duplicate).update(copies_of(self.of(original)))

    def capture(self, code: CodeType, name: str, size: Expr) -> None:
        """A function has ended whose variable lives on in closures with that code."""
        key = id(code), name, size.value
        # A closure is known only by its code and its value, so two sizes with one value cannot be told apart.
        self._captured[key] = size if self._captured.get(key, size) is size else UNREADABLE

    def captured(self, code: CodeType, name: str, value: int) -> Shadow:
        found = {each._captured.get((id(code), name, value)) for each in (self, *self._included)} - {None}
        return found.pop() if len(found) == 1 else UNREADABLE


def _size_in(owner: object, name: str, frame: FrameType) -> Callable[[int], Expr]:
    """What the ints in an attribute count as, where its assignment was not seen."""
    cls = type(owner)
    if issubclass(cls, type):
        return constant if issubclass(owner, nn.Module) else unknown  # type: ignore[arg-type]
    if not issubclass(cls, nn.Module):
        return unknown
    held = own_attributes(owner)
    is_class_constant = name not in held and name not in held.get("_modules", ())  # `expansion = 4`
    return constant if is_class_constant or is_fixed_option(owner, name, frame) else model_size  # type: ignore[arg-type]
