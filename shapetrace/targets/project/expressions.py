"""Works out those expressions of a project's source that hold only plain values and settings.

Nothing of the project is called. `args.d_model * 4` has a value, and `load(args.path).shape[1]` has none.
"""

import ast
import math
import operator
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from shapetrace.source.syntax import dotted

# What research code calls the object that holds all its settings.
CONFIGS_NAME = re.compile(r"(\w+_)?(configs?|cfgs?|conf|args|opts?|options|h?params|hp|settings)")

# What it calls the number of series, which it takes from the data.
_CHANNEL_COUNT = re.compile(
    r"(?i)(n|num|nb)_?(of_)?(node|vertex|vertice|feature|feat|var|variable|variate|channel|sensor|serie)s?"
    r"|(node|feature|feat|var|channel|sensor)s?_?(num|cnt|count)"
)
COUNTED = "(the data)"  # among what a value follows, if only its name says that it is `enc_in`

ANY_KEY = "**"  # among the unknown entries of a table that takes in another, unknown one
_MOST_STEPS = 50_000
_MOST_ITEMS = 2_000  # in one value, counting characters and all levels
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Not: operator.not_,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda item, whole: item in whole, ast.NotIn: lambda item, whole: item not in whole,
}  # fmt: skip
_FUNCTIONS: dict[str, Any] = {
    **{it.__name__: it for it in (int, float, str, bool, list, tuple, len, min, max, sum, abs, range)},
    **{f"math.{it.__name__}": it for it in (math.ceil, math.floor, math.sqrt, math.log2)},
    **{f"np.{it.__name__}": it for it in (math.ceil, math.floor, math.sqrt, math.log2)},
    "sorted": sorted,
    "round": lambda number: round(number),
    **dict.fromkeys(("eval", "ast.literal_eval", "json.loads"), ast.literal_eval),
    "open": lambda path, *_: Path(path),  # stands for the file, which only a loader reads
    "os.path.join": os.path.join,
    "torch.cuda.is_available": lambda: False,
}  # fmt: skip
_METHODS = ("split", "replace", "strip", "lower", "upper", "startswith", "endswith")
_PLAIN_TEMPLATE = re.compile(r"([^{}%]|\{\w*\}|%[sd])*")  # a width could make any amount of text
_LOADERS = ("load", "safe_load", "full_load", "load_yaml", "load_config", "load_json")
_GETTERS: dict[str, Any] = {
    "get": str, "getint": int, "getfloat": float,
    "getboolean": lambda text: text.lower() in ("1", "yes", "true", "on"),
}  # fmt: skip
_TABLE_MAKERS = re.compile(r"dict|\w*(Dict|Namespace)|edict|Munch|CfgNode|CN")


class UnknownValue(Exception):
    """Only running the project could tell this value."""


class Stated(NamedTuple):
    """A value, and where the project states it."""

    value: Any
    file: Path
    line: int
    follows: frozenset[str] = frozenset()  # the settings that it is computed from
    alias: str = ""  # the setting that it simply is, as `pred_len` in `Net(out_len=args.pred_len)`


class Table(dict[str, Stated]):
    """A dict, namespace or config object in the source. `unknown` lists the entries that have no value."""

    unknown: tuple[str, ...] = ()

    def changed(self, entries: Mapping[str, Stated | None]) -> "Table":
        merged = dict.fromkeys(self.unknown) | self | dict(entries)
        table = type(self)({key: stated for key, stated in merged.items() if stated})
        table.unknown = tuple(key for key in merged if key not in table)
        return table


class FileTable(Table):
    """A config file that the source loads, or a section of it. Its entries count where they are used."""


class IniFile(FileTable):
    """What a `ConfigParser` holds: sections of text."""


def plain(value: Any) -> Any:
    return {key: plain(it.value) for key, it in value.items()} if isinstance(value, Table) else value


def is_data(value: Any) -> bool:
    """Whether a model could be given it: it holds nothing that only stands for a class or a file."""
    if isinstance(value := plain(value), dict | list | tuple):
        return all(map(is_data, value.values() if isinstance(value, dict) else value))
    return type(value) is not object and not isinstance(value, Path)


class SourceEvaluator:
    """Gives expressions their values from the variables and settings so far. `Assignments` extends it."""

    def __init__(self, pinned: Mapping[str, Any], usual: Mapping[str, Any]) -> None:
        """`pinned` settings hold whatever the source says, and `usual` ones if it says nothing."""
        self.file = Path()
        self.variables: dict[str, Stated] = {}  # by dotted name
        self.settings = Table()
        self.holders = {"FLAGS"}  # variables that hold the settings, beside those that are named so
        self.classes: dict[str, ast.ClassDef] = {}  # those that hold values
        self.functions: dict[str, tuple[ast.FunctionDef, Path]] = {}  # those that make a table of settings
        self._pinned, self._usual = pinned, usual
        self._follows: set[str] = set()
        self._steps = 0
        self._consulted: dict[str, bool] = {}  # the settings asked for, and if the source had none

    def would_read_alike(self, pinned: Mapping[str, Any], usual: Mapping[str, Any]) -> bool:
        """Whether these agree with its own in all that has had a part so far."""
        return all(
            pinned.get(key, ...) == self._pinned.get(key, ...)
            and not (was_unstated and usual.get(key, ...) != self._usual.get(key, ...))
            for key, was_unstated in self._consulted.items()
        )

    def stated(self, node: ast.expr) -> Stated:
        """The expression's value, with the place that states it: for a mere reference, not this one."""
        outer, self._follows = self._follows, set()
        try:
            stated = self._evaluated(node)
            if _items_in(stated.value) > _MOST_ITEMS:
                raise UnknownValue
            stated = stated._replace(follows=stated.follows | self._follows)
            outer |= stated.follows
            return stated
        except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError, SyntaxError) as error:
            raise UnknownValue from error
        finally:
            self._follows = outer

    def _evaluated(self, node: ast.expr) -> Stated:
        try:
            return self._referred_to(node) or Stated(self._computed(node), self.file, node.lineno)
        except UnknownValue:
            if not _CHANNEL_COUNT.fullmatch((dotted(node) or "").rpartition(".")[2]):
                raise
        self._consulted["enc_in"] = True
        count = {**self._usual, **self._pinned}["enc_in"]
        return Stated(count, self.file, 0, frozenset({"enc_in", COUNTED}), "enc_in")

    def known(self, node: ast.expr | None) -> Stated | None:
        with suppress(UnknownValue, RecursionError):
            return self.stated(node) if node else None
        return None

    def value(self, node: ast.expr) -> Any:
        return self.stated(node).value

    def spend(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise UnknownValue

    def setting_named(self, node: ast.expr) -> str | None:
        """`d_model` for `self.args.d_model` or `config["d_model"]`."""
        match node:
            case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(str(key))):
                return key if self.holds_settings(dotted(owner) or "") else None
        return None

    def holds_settings(self, name: str) -> bool:
        return name not in self.variables and (
            name in self.holders or bool(CONFIGS_NAME.fullmatch(name.rpartition(".")[2].lower()))
        )

    def table(self, entries: list[tuple[str | None, ast.expr]]) -> Table:
        """An entry with no key stands for `**other`."""
        changes: dict[str, Stated | None] = {}
        for key, node in entries:
            stated = self.known(node)
            if key is None and stated and isinstance(stated.value, Table):
                changes |= dict.fromkeys(stated.value.unknown) | stated.value
            else:
                changes[key or ANY_KEY] = stated if key else None
        return Table().changed(changes)

    def instance_of(self, name: str, call: ast.Call | None = None) -> Table:
        raise NotImplementedError

    def returned_by(self, name: str, call: ast.Call) -> Any:
        raise NotImplementedError

    def loaded(self, path: str | Path) -> Table:
        raise NotImplementedError

    def _setting(self, key: str) -> Stated:
        self._consulted[key] = self._consulted.get(key, False) or key not in self.settings
        stated = self.settings.get(key) or Stated(self._usual.get(key), self.file, 0)
        if not (key in self.settings or key in self._pinned or key in self._usual):
            raise UnknownValue
        value = self._pinned.get(key, stated.value)
        return stated._replace(value=value, follows=stated.follows | {key}, alias=key)

    def _referred_to(self, node: ast.expr) -> Stated | None:
        self.spend()
        if (name := dotted(node)) in self.variables:
            return self.variables[name]
        if key := self.setting_named(node):
            return self._setting(key)
        match node:
            case ast.Attribute(ast.Name("self"), key):  # a base class may have copied it from the settings
                return self._setting(key)
            case ast.Attribute(owner, key):
                return _entry(self.value(owner), key)
            case ast.Subscript(owner, index) if not isinstance(index, ast.Slice):
                if isinstance(table := self.value(owner), Table):
                    return table[self.value(index)]
            case ast.IfExp(test, body, otherwise):
                return self.stated(body if self.value(test) else otherwise)
            case ast.Call(ast.Attribute(owner, method), [index, *rest]) if method in _GETTERS:
                table, key = self.value(owner), self.value(index)
                if isinstance(table, IniFile):
                    table, key = table[key].value, self.value(rest[0])
                elif rest and key not in table and {key, ANY_KEY}.isdisjoint(table.unknown):
                    return self.stated(rest[0])
                entry = _entry(table, key)
                return entry if method == "get" else entry._replace(value=_GETTERS[method](entry.value))
            case ast.Call(ast.Name("int" | "float" | "eval" as name), [argument]):
                if isinstance((text := self.stated(argument)).value, str):
                    return text._replace(value=_FUNCTIONS[name](text.value), alias="")
        return None

    def _computed(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.JoinedStr(parts):
                return "".join(map(self.value, parts))
            case ast.FormattedValue(part, -1, None):
                return str(self.value(part))
            case ast.List(items) | ast.Tuple(items):
                values = [plain(self.value(item)) for item in items]
                return values if isinstance(node, ast.List) else tuple(values)
            case ast.Dict(keys, values):
                names: list[Any] = [self.value(key) if key else None for key in keys]
                if all(isinstance(name, str | None) for name in names):
                    return self.table(list(zip(names, values)))
                return {name: plain(self.value(value)) for name, value in zip(names, values)}
            case ast.BinOp(left, op, right):
                return _calculated(op, self.value(left), self.value(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self.value(operand))
            case ast.BoolOp(op, [*operands, last]):
                for value in map(self.value, operands):
                    if bool(value) is isinstance(op, ast.Or):
                        return value
                return self.value(last)
            case ast.Compare(left, [op], [right]):
                return _OPERATORS[type(op)](self.value(left), self.value(right))
            case ast.Subscript(owner, index):
                return self.value(owner)[self.value(index)]
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.value(part) for part in (lower, upper, step)))
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]):
                return list(self._comprehension(item, loop))
            case ast.Call():
                return self._called(node)
        raise UnknownValue

    def _comprehension(self, item: ast.expr, loop: ast.comprehension) -> Iterator[Any]:
        items, outer = self.stated(loop.iter), self.variables
        try:
            for value in items.value:
                self.variables = outer | {str(dotted(loop.target)): items._replace(value=value, alias="")}
                if all(map(self.value, loop.ifs)):
                    yield plain(self.value(item))
        finally:
            self.variables = outer

    def _called(self, call: ast.Call) -> Any:
        name = dotted(call.func) or ""
        last = name.rpartition(".")[2]
        if last in self.functions:
            return self.returned_by(last, call)
        if last in self.classes:
            return self.instance_of(last, call)
        if _TABLE_MAKERS.fullmatch(last):
            return self.table(
                [*((None, it) for it in call.args), *((it.arg, it.value) for it in call.keywords)]
            )
        if last == "field":  # of a dataclass
            options = {keyword.arg: keyword.value for keyword in call.keywords}
            maker = options.get("default_factory")
            return self.value(maker.body if isinstance(maker, ast.Lambda) else options["default"])
        if name == "map" and (kind := dotted(call.args[0])) in ("int", "float", "str"):
            return list(map(_FUNCTIONS[kind], self.value(call.args[1])))
        if last in _LOADERS:
            return self.loaded(self.value(call.args[0]))
        if name == "open" or (name in _FUNCTIONS and not call.keywords):
            return _FUNCTIONS[name](*map(self.value, call.args))
        if isinstance(call.func, ast.Attribute) and not call.keywords:
            owner, method = self.value(call.func.value), call.func.attr
            if isinstance(owner, Table) and method == "keys":
                return list(owner)
            is_template = method == "format" and _PLAIN_TEMPLATE.fullmatch(owner)
            if isinstance(owner, str) and (method in _METHODS or is_template):
                return getattr(owner, method)(*map(self.value, call.args))
        raise UnknownValue


def _entry(table: Any, key: str) -> Stated:
    if not isinstance(table, Table):
        raise UnknownValue
    return table[key]


def _calculated(op: ast.operator, left: Any, right: Any) -> Any:
    is_repetition = isinstance(op, ast.Mult) and isinstance(left, int) != isinstance(right, int)
    if is_repetition and not isinstance(left, float) and not isinstance(right, float):
        count = left if isinstance(left, int) else right
        if count > _MOST_ITEMS:
            raise UnknownValue
    if isinstance(op, ast.Pow) and abs(right) > 64:
        raise UnknownValue
    if isinstance(op, ast.Mod) and isinstance(left, str | bytes) and not _PLAIN_TEMPLATE.fullmatch(str(left)):
        raise UnknownValue
    return _OPERATORS[type(op)](left, right)


def _items_in(value: Any) -> int:
    """A measure of its size. Counting stops once it is past the limit."""
    count, pending = 0, [value]
    while pending and count <= _MOST_ITEMS:
        item = pending.pop()
        if isinstance(item, str | bytes | range | list | tuple | dict):
            count += len(item)
            if isinstance(item, Table):  # its text does not grow by being listed
                pending += [it.value for it in item.values() if not isinstance(it.value, str)]
            elif isinstance(item, list | tuple | dict):
                pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, int):
            count += item.bit_length() // 64 * _MOST_ITEMS
    return count
