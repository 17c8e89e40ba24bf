"""What two runs take and return, paired as a caller reaches it: by name, key and position."""

from itertools import zip_longest
from typing import Any

from shapetrace.analysis.diff.differences import ChangedValue
from shapetrace.analysis.locations import function_of
from shapetrace.analysis.value_parts import field_name, fields_of, inputs_by_name, leaves_of
from shapetrace.privacy import is_hidden_key
from shapetrace.records.schema import Call, Run, Value, tensor_in

_ABSENT: Any = object()
_READ_BY_KEY_ALONE = ("dict", "defaultdict", "mappingproxy", "SimpleNamespace")


def paired_inputs(before: Run, after: Run) -> list[tuple[str | None, str | None]]:
    """By name, and then in order, since a parameter may have been renamed."""
    old, new = inputs_by_name(before), inputs_by_name(after)
    renamed = iter([name for name in new if name not in old])
    pairs = [(name, name if name in new else next(renamed, None)) for name in old]
    return [*pairs, *((None, name) for name in renamed)]


def _positional_parameters(run: Run, call: Call) -> list[str]:
    function = function_of(run, call)
    return [p.arg for p in (*function.tree.args.posonlyargs, *function.tree.args.args)] if function else []


def _moved(old: list[str], new: list[str]) -> list[str]:
    """Of the names in both lists, those that stand in another order."""
    in_both = set(old) & set(new)
    orders = ([name for name in names if name in in_both] for names in (old, new))
    return [later for earlier, later in zip(*orders) if earlier != later]


class Interface:
    """The signatures and results of the two runs' outermost calls, compared. `Comparison` makes it."""

    def __init__(self, before: Run, after: Run, roots: tuple[list[Call], list[Call]]) -> None:
        self.tensors: list[tuple[str, int | None, int | None]] = []  # the results' tensors, paired
        self.plain: list[ChangedValue] = []  # the results' other values, paired, whether they differ or not
        self.reordered: list[str] = []  # parameters and fields that a caller may reach by position
        self.hidden_keys: list[str] = []  # the dicts whose entries could be paired only by position
        for number, (old, new) in enumerate(zip_longest(*roots), 1):
            name = f"return #{number}" if max(map(len, roots)) > 1 else "return"
            self._pair(name, old.result if old else _ABSENT, new.result if new else _ABSENT)
            if old and new and number == 1:
                self.reordered += _moved(
                    _positional_parameters(before, old), _positional_parameters(after, new)
                )

    def _pair(self, name: str, old: Value, new: Value) -> None:
        left, right = fields_of(old), fields_of(new)
        if type(old) is type(new) is list:
            for place, items in enumerate(zip_longest(old, new, fillvalue=_ABSENT)):
                self._pair(f"{name}[{place}]", *items)
        elif left is None or right is None:
            self._pair_leaves(name, old, new)
        else:
            keys = self._paired_keys(name, left, right)
            for old_key, new_key in keys:
                path = field_name(name, *((old, old_key) if new_key is None else (new, new_key)))
                self._pair(path, left.get(old_key or "", _ABSENT), right.get(new_key or "", _ABSENT))
            if old["object"] not in _READ_BY_KEY_ALONE:
                self.reordered += [field_name(name, new, key) for key in _moved([*left], [*right])]

    def _paired_keys(self, name: str, old: dict[str, Value], new: dict[str, Value]) -> list[tuple[Any, Any]]:
        pairs = [(key, key) for key in new if key in old and not is_hidden_key(key)]
        rests = [
            [key for key in keys if key not in old or key not in new or is_hidden_key(key)]
            for keys in (old, new)
        ]
        if any(map(is_hidden_key, (*rests[0], *rests[1]))):
            self.hidden_keys.append(name)
            return [*pairs, *zip_longest(rests[0], rests[1])]
        return [*pairs, *((key, None) for key in rests[0]), *((None, key) for key in rests[1])]

    def _pair_leaves(self, name: str, old: Value, new: Value) -> None:
        left, right = ({} if value is _ABSENT else dict(leaves_of(name, value)) for value in (old, new))
        for path in left | right:
            tensors = tensor_in(left.get(path)), tensor_in(right.get(path))
            if tensors == (None, None):
                self.plain.append(ChangedValue.between(path, left, right))
            else:
                self.tensors.append((path, *tensors))
