"""Names for sizes that the source gives only in comments, as in `# z: [bs x d_model x patch_num]`."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator

from shapetrace.records.schema import Binding, Run, Value, tensors_in

_SHAPE = re.compile(r"#[^\n\[(]*[\[(]([\w ,*×]+)[\])]")
_SEPARATOR = re.compile(r" *(?:,|×| x ) *")


def names_in_comments(run: Run, known: Container[str], wanted: re.Pattern[str]) -> dict[str, list[Binding]]:
    """By a size's text, the `wanted` names that comments give to it and to no other size.

    A comment describes those tensors of its function that have the `known` names where it puts them. So the
    line that it stands on does not matter, and one that has gone stale mostly describes none.
    """
    sizes: dict[str, set[str | None]] = defaultdict(set)
    bindings: dict[str, Binding] = {}
    for source, comment, items in _shape_comments(run, known, wanted):
        anchors = [(axis, item) for axis, item in enumerate(items) if item in known]
        for function, axes in _shapes_in(run, source):
            if len(axes) == len(items) and all(axes[axis] == item for axis, item in anchors):
                for item, size in zip(items, axes):
                    if item not in known and wanted.fullmatch(item):
                        sizes[item].add(size)
                        bindings.setdefault(item, Binding(item, function, comment))
    found = defaultdict(list)
    for name, (size, *others) in sizes.items():
        if size and not others:
            found[size].append(bindings[name])
    return found


def _shape_comments(
    run: Run, known: Container[str], wanted: re.Pattern[str]
) -> Iterator[tuple[int, str, list[str]]]:
    for place, source in enumerate(run.sources):
        for match in _SHAPE.finditer(source.text or ""):
            items = _SEPARATOR.split(match[1].strip())
            if any(item in known for item in items) and any(map(wanted.fullmatch, items)):
                yield place, match[0], items


def _shapes_in(run: Run, source: int) -> Iterator[tuple[str, tuple[str | None, ...]]]:
    """The function's name, with the axes of each tensor that its variables held."""
    for call in run.calls:
        if call.source == source:
            held: Value = [call.result, *call.arguments.values(), *(value for _, _, value in call.bindings)]
            yield from ((call.name, run.tensors[tensor].axes) for tensor in tensors_in(held))
