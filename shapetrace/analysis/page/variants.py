"""Which steps the variants of a page share, and short names for the modules in which they ran."""

import re
from collections.abc import Sequence
from itertools import groupby
from math import prod
from typing import NamedTuple

from shapetrace.analysis.calls import CallTree, ops_in
from shapetrace.analysis.outline import Page, Variant
from shapetrace.records.schema import Call, Op, Span

CallSite = tuple[Span | None, str]
"""A step's place in the source and what it ran there. It is the same step at any shapes."""


def site_of(item: Op | Call) -> CallSite:
    return item.span, item.name


def steps_by_site(tree: CallTree, variant: Variant) -> dict[CallSite, list[Op | Call]]:
    """In the order first run. Reading a size or calling an `Identity` does not count."""
    steps: dict[CallSite, list[Op | Call]] = {}
    for item in tree.invocations[variant.call.id]:
        if item.outputs if isinstance(item, Op) else ops_in(item):
            steps.setdefault(site_of(item), []).append(item)
    return steps


def _is_part_of(route: list[CallSite], other: list[CallSite]) -> bool:
    rest = iter(other)
    return all(site in rest for site in route)


class Coverage(NamedTuple):
    """How much of each variant its page must explain. One that is in neither table is explained whole."""

    explained_by: dict[Variant, Variant]  # it runs that earlier variant's steps, or some, in the same order
    new_sites: dict[Variant, set[CallSite]]  # it has these steps, which no earlier variant has


def coverage_of(tree: CallTree, page: Page) -> Coverage:
    coverage = Coverage({}, {})
    routes: dict[Variant, list[CallSite]] = {}
    for variant in (variant for variant in page.variants if not variant.call.raised):
        route = list(steps_by_site(tree, variant))
        if earlier := next((other for other in routes if _is_part_of(route, routes[other])), None):
            coverage.explained_by[variant] = earlier
            continue
        if new := set(route).difference(*routes.values()):
            coverage.new_sites[variant] = new
        routes[variant] = route
    return coverage


def shared_prefix(paths: Sequence[str]) -> str:
    """What labels can leave out of all these module paths: `encoder.` of `encoder.stages.3`."""
    split = [path.split(".") for path in paths]
    shared = next((at for at, parts in enumerate(zip(*split)) if len(set(parts)) > 1), min(map(len, split)))
    while shared and not all(parts[shared:] and not parts[shared].isdecimal() for parts in split):
        shared -= 1
    return "".join(f"{part}." for part in split[0][:shared])


def _ranges(numerals: set[str]) -> str:
    """`3`, `1–5` or `{0, 2–4}`."""
    if len(numerals) == 1:
        return min(numerals)
    numbers = enumerate(sorted(map(int, numerals)))
    runs = [[number for _, number in run] for _, run in groupby(numbers, lambda pair: pair[1] - pair[0])]
    texts = [f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return texts[0] if len(texts) == 1 else "{" + ", ".join(texts) + "}"


def _gathered(members: list[list[str]]) -> list[str]:
    """Paths that differ only in their numbers. A range stands only where every combination ran."""
    columns = [set(parts) for parts in zip(*members)]
    if prod(map(len, columns)) == len(members):
        return ["".join(map(_ranges, columns))]
    varying = next(at for at, column in enumerate(columns) if len(column) > 1)
    by_number: dict[str, list[list[str]]] = {}
    for parts in members:
        by_number.setdefault(parts[varying], []).append(parts)
    return [path for alike in by_number.values() for path in _gathered(alike)]


def paths_in_brief(paths: Sequence[str]) -> list[str]:
    """Module paths with their numbers gathered: `layers.0–11.norm1–2`."""
    alike: dict[tuple[str, ...], list[list[str]]] = {}
    for path in dict.fromkeys(paths):
        parts = re.split(r"((?<![0-9])(?:0|[1-9][0-9]{0,8}))(?=\.|$)", path)
        alike.setdefault(tuple(parts[::2]), []).append(parts)
    return [path for members in alike.values() for path in _gathered(members)]
