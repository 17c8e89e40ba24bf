"""Finding the real object that an expression stands for, without running any of the model's code."""

from typing import Any

from torch import nn

from shapetrace.capture.axes.provenance.attributes import stored_name
from shapetrace.source.safe_getattr import MISSING, attribute_of, item_of, own_attributes


def attribute_in(owner: object, name: str) -> tuple[str, Any]:
    """The name under which the attribute is stored, and its value."""
    if owner is MISSING:
        return name, MISSING
    value = attribute_of(owner, name)
    if value is MISSING and (stored := stored_name(owner, name)) != name:
        return stored, attribute_of(owner, stored)
    return name, value


def members_in(container: object) -> list[Any] | tuple[Any, ...] | None:
    if type(container) is list or type(container) is tuple:
        return container
    if type(container) in (nn.ModuleList, nn.Sequential):
        return list(own_attributes(container)["_modules"].values())
    return None


def item_in(container: object, key: object) -> Any:
    members = members_in(container) if type(key) is int else None
    if members is not None:
        return members[key] if -len(members) <= key < len(members) else MISSING  # type: ignore
    is_keyed = issubclass(type(container), dict) or type(container) is nn.ModuleDict
    return item_of(container, key) if is_keyed else MISSING
