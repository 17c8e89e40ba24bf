"""How the variants of a page differ from its first, and where in the model each of them ran."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from math import prod

from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.outline import Page, Variant
from shapetrace.records.schema import Call, Op, Span

Site = tuple[Span | None, str]
"""A step's place in the source and what it ran there. It is the same step at any shapes."""


def site_of(item: Op | Call) -> Site:
    return item.span, item.name


def times_by_site(tree: CallTree, variant: Variant) -> Counter[Site]:
    """In the order first run."""
    return Counter(map(site_of, tree.invocations[variant.call.id]))


def _is_part_of(route: list[Site], other: list[Site]) -> bool:
    rest = iter(other)
    return all(site in rest for site in route)


def new_sites(tree: CallTree, page: Page) -> dict[Variant, set[Site]]:
    """The variants that a page must explain, each with the steps that no earlier one explains.

    The others run an earlier variant's steps, or some of them, in the same order.
    """
    found: dict[Variant, set[Site]] = {}
    routes: list[list[Site]] = []
    for variant in page.variants:
        route = list(times_by_site(tree, variant))
        if variant.call.raised or not any(_is_part_of(route, earlier) for earlier in routes):
            found[variant] = set(route).difference(*routes) or set(route)
            routes.append(route)
    return found


def shared_prefix(paths: Sequence[str]) -> str:
    """What labels can leave out of all these module paths: `encoder.` of `encoder.stages.3`."""
    columns = zip(*[path.split(".") for path in paths])
    shared = []
    for parts in columns:
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    rests = [path.split(".")[len(shared) :] for path in paths]
    if not all(rest and not rest[0].isdecimal() for rest in rests):
        while shared and shared.pop().isdecimal():
            pass
    return "".join(f"{part}." for part in shared)


def _numbers(indices: set[str]) -> str:
    """`3`, `1–5` or `{0, 2, 4}`."""
    numbers = sorted(map(int, indices))
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    texts = [f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return texts[0] if len(texts) == 1 else "{" + ", ".join(texts) + "}"


def paths_in_brief(paths: Sequence[str]) -> list[str]:
    """Module paths with their indices gathered, where every combination ran: `layers.0–11.mlp`."""
    alike: dict[str, list[list[str]]] = {}
    for path in dict.fromkeys(paths):
        alike.setdefault(re.sub(r"(?<![^.])\d+(?![^.])", "0", path), []).append(path.split("."))
    found = []
    for members in alike.values():
        columns = [set(parts) for parts in zip(*members)]
        if prod(map(len, columns)) == len(members):
            found.append(".".join(_numbers(parts) if len(parts) > 1 else min(parts) for parts in columns))
        else:
            found += [".".join(parts) for parts in members]
    return found
