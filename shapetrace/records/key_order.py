"""Keeping the order of a run's mappings through JSON, whose objects tools may sort.

The order of arguments and of a result's fields is a fact of the run, so `trace.json` states it in a list.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from shapetrace.records.schema import Call, Op, Run, Value, tensors_in

JsonPath = tuple[str | int, ...]
KeyOrder = list[tuple[JsonPath, list[str]]]
_Mappings = Iterator[tuple[JsonPath, dict[str, Any]]]
"""Those whose keys are names from the model or the user, each with its place in the JSON."""
_OBJECT_MARK = b'"fields"'


def key_order_of_field(name: str, value: Any) -> KeyOrder:
    """Of a field of the run other than its long lists."""
    return _unsorted(_mappings_in(value, (name,), is_mapping=True)) if type(value) is dict else []


def key_order_of_records(name: str, records: list[Any], start: int, text: bytes) -> KeyOrder:
    """Of the records from `start` on in one of the run's long lists, whose JSON is `text`."""
    placed, any_objects = enumerate(records, start), _OBJECT_MARK in text
    if name == "calls":
        return _unsorted(_mappings_of_calls(placed, (name,), any_objects))
    return _unsorted(_mappings_of_ops(placed, any_objects)) if name == "ops" else []


def _unsorted(mappings: _Mappings) -> KeyOrder:
    """The keys of each mapping that sorting would change."""
    return [(path, keys) for path, mapping in mappings if (keys := [*mapping]) != sorted(keys)]


def restore_key_order(run: Run, key_order: KeyOrder) -> None:
    for path, keys in key_order:
        with suppress(LookupError, TypeError, AttributeError):  # the user has edited that part away
            found: Any = run
            for step in path:
                found = getattr(found, str(step)) if isinstance(found, msgspec.Struct) else found[step]
            _reorder(found, keys)


def infer_key_order(run: Run) -> None:
    """For a sorted file that states no order: put back as much as its other records tell."""
    for op in run.ops:
        _order_by_tensors(op.kwargs, op.inputs)
    for call in run.calls:
        _infer_argument_order(run, call)
    if run.calls:
        _reorder(run.inputs, list(run.calls[0].arguments))
        for _, fields in list(_mappings_in([run.calls[0].result], ("calls",))):
            _order_by_tensors(fields, run.outputs)


def _infer_argument_order(run: Run, call: Call) -> None:
    text = None if call.source is None else run.sources[call.source].text
    if text:
        # A parameter's name follows the opening bracket, a comma or a comment.
        names = re.findall(r"[(,\n][\s*]*(\w+)\s*(?=[:=,)#])", text.partition("def ")[2])
        gathered = sorted(call.arguments.keys() - set(names))
        _reorder(call.arguments, [*dict.fromkeys(names), *gathered])
    else:
        _order_by_tensors(
            call.arguments, [id for op in run.ops[call.first_op : call.end_op] for id in op.inputs]
        )
    for quiet in call.quiet_calls:
        _infer_argument_order(run, quiet)


def _order_by_tensors(mapping: dict[str, Value], tensors: Iterable[int]) -> None:
    places = {id: place for place, id in enumerate(dict.fromkeys(tensors))}

    def first_place(key: str) -> int:
        return min((places[id] for id in tensors_in(mapping[key]) if id in places), default=len(places))

    _reorder(mapping, sorted(mapping, key=first_place))


def _reorder(mapping: dict[str, Any], keys: list[str]) -> None:
    for key in keys:
        if key in mapping:
            mapping[key] = mapping.pop(key)


def _mappings_of_ops(ops: Iterable[tuple[int, Op]], any_objects: bool) -> _Mappings:
    for place, op in ops:
        if any_objects and _holds_an_object([op.kwargs, op.args]):
            yield from _mappings_in(op.kwargs, ("ops", place, "kwargs"), is_mapping=True)
            yield from _mappings_in(op.args, ("ops", place, "args"))
        elif len(op.kwargs) > 1:
            yield ("ops", place, "kwargs"), op.kwargs


def _mappings_of_calls(calls: Iterable[tuple[int, Call]], path: JsonPath, any_objects: bool) -> _Mappings:
    for place, call in calls:
        if any_objects and _holds_an_object(call):
            yield from _mappings_in(call.arguments, (*path, place, "arguments"), is_mapping=True)
            for name in ("result", "bindings", "conditions"):
                if _holds_an_object(value := getattr(call, name)):
                    yield from _mappings_in(value, (*path, place, name))
        elif len(call.arguments) > 1:
            yield (*path, place, "arguments"), call.arguments
        if quiet := call.quiet_calls:
            yield from _mappings_of_calls(enumerate(quiet), (*path, place, "quiet_calls"), any_objects)


def _holds_an_object(value: Value) -> bool:
    """A quick test that spares most values the slower walk."""
    return _OBJECT_MARK in msgspec.json.encode(value)


def _mappings_in(value: Any, path: JsonPath, is_mapping: bool = False) -> _Mappings:
    if is_mapping:
        yield path, value
    for key, item in value.items() if type(value) is dict else enumerate(value):
        if type(item) in (dict, list, tuple):
            # Within a value only `fields` has names for keys. Within annotations every dict has.
            holds_names = (key == "fields" and not is_mapping) or path[0] == "annotations"
            yield from _mappings_in(item, (*path, key), holds_names and type(item) is dict)
