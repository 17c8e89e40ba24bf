"""What goes into the part of a run that a figure shows, and what comes out of it, by name."""

from collections.abc import Callable
from typing import NamedTuple

from shapetrace.analysis.calls import ops_in
from shapetrace.records.schema import Call, Run, tensor_in, tensors_in

MAX_OUTPUTS = 4


class FigureScope(NamedTuple):
    """The calls that a figure shows, with their inputs and outputs. An output's name may be "" or "[0]"."""

    roots: list[Call]
    inputs: dict[str, list[int]]
    outputs: dict[str, list[int]]
    is_whole: bool = False


def _variable_of(run: Run, call: Call, tensor: int) -> str:
    """The call's last variable for a tensor, or else an inner call's. A parameter names it by its use."""
    if own := [name for _, name, value in call.bindings if tensor_in(value) == tensor]:
        return own[-1]
    taken_as = {
        name for each in run.calls for name, value in each.arguments.items() if tensor_in(value) == tensor
    }
    return next((name for name in reversed(run.tensors[tensor].names) if name not in taken_as), "")


def _results(run: Run, call: Call) -> list[tuple[str, list[int]]]:
    """Its result taken apart once: by its fields, or else by the variables that held its items."""
    result = call.result
    if isinstance(result, dict) and "fields" in result:
        return [(name, list(tensors_in(value))) for name, value in result["fields"].items()]
    listed = enumerate(result) if isinstance(result, list) else ()
    items = {place: tensors for place, item in listed if (tensors := list(tensors_in(item)))}
    if not 1 < len(items) <= MAX_OUTPUTS:
        return [("", list(tensors_in(result)))]
    names = [_variable_of(run, call, tensors[0]) for tensors in items.values()]
    # A `Sequential` holds its result in `input`, and a model may reuse the name of one of its own inputs.
    misleading = {"", "input", *run.inputs}
    return [
        (f"[{place}]" if name in misleading or names.count(name) > 1 else name, tensors)
        for name, (place, tensors) in zip(names, items.items())
    ]


def _by_name(named: list[tuple[str, list[int]]]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for name, tensors in named:
        if tensors:
            found.setdefault(name, []).extend(tensors)
    return found


def whole_run(run: Run, roots: list[Call]) -> FigureScope:
    outputs = set(run.outputs)
    results = [pair for root in roots for pair in _results(run, root)]
    named = [(name, [tensor for tensor in tensors if tensor in outputs]) for name, tensors in results]
    unnamed = outputs.difference(*(tensors for _, tensors in named))
    return FigureScope(roots, run.inputs, _by_name([*named, ("", sorted(unnamed))]), True)


def part_of_run(run: Run, roots: list[Call], is_data: Callable[[int], bool]) -> FigureScope:
    """A tensor that one of the calls hands to the next is neither an input nor an output."""
    inside = {op for root in roots for op in ops_in(root)}
    arguments = [(name, list(tensors_in(value))) for root in roots for name, value in root.arguments.items()]
    passed = {tensor for _, tensors in arguments for tensor in tensors}
    results = [pair for root in roots for pair in _results(run, root)]
    return FigureScope(
        roots,
        _by_name(
            [
                (name, [t for t in ids if run.tensors[t].op not in inside and is_data(t)])
                for name, ids in arguments
            ]
        ),
        _by_name([(name, [t for t in ids if t not in passed]) for name, ids in results]),
    )
