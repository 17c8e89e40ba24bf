"""The shared facts about Python, checked against the interpreter and the real types."""

import ast
import bisect
import collections
import copy
import functools
import heapq
import inspect
import itertools
import textwrap
import types
import warnings

import pytest
import torch
from torch import nn

from shapetrace.source import assignments, expressions, mutation, scopes, syntax
from shapetrace.source.safe_getattr import MISSING, attribute_of, peek

LAYER, WEIGHT = nn.ReLU(), nn.Parameter(torch.zeros(1), requires_grad=False)
PLAIN_ARGUMENTS = [(), (0,), (1,), (7,), ([7, 1],), ({1: 5},), ({1},), (0, 7), (1, 7), (9, 7), (b"a",)]
MODULE_ARGUMENTS = [
    (), (0,), ("a",), (LAYER,), (WEIGHT,), ([LAYER],), ([WEIGHT],), ({"z": LAYER},), ({"z": WEIGHT},),
    (0, LAYER), ("z", LAYER), ("z", WEIGHT), ("z", torch.zeros(1)),
]  # fmt: skip
CONTAINERS = {
    "list": lambda: [3, 1, 2],
    "dict": lambda: {1: 2, 3: 4},
    "set": lambda: {1, 2, 3},
    "deque": lambda: collections.deque([3, 1, 2]),
    "OrderedDict": lambda: collections.OrderedDict({1: 2, 3: 4}),
    "defaultdict": lambda: collections.defaultdict(int, {1: 2, 3: 4}),
    "Counter": lambda: collections.Counter({1: 2, 3: 4}),
    "bytearray": lambda: bytearray([3, 1, 2]),
    "ModuleList": lambda: nn.ModuleList([nn.Tanh(), nn.GELU()]),
    "ModuleDict": lambda: nn.ModuleDict({"a": nn.Tanh()}),
    "Sequential": lambda: nn.Sequential(nn.Tanh(), nn.GELU()),
    "ParameterList": lambda: nn.ParameterList([torch.ones(2)]),
    "ParameterDict": lambda: nn.ParameterDict({"a": torch.ones(2)}),
}


def contents(container):
    if isinstance(container, nn.Module):
        return [[*table, *map(type, table.values())] for table in map(vars(container).get, TABLES)]
    return list(container.items() if isinstance(container, dict) else container)


TABLES = ("_modules", "_parameters", "_buffers")


def changes(make, function, argument_lists):
    for arguments in argument_lists:
        container = make()
        before = contents(container)
        try:
            with warnings.catch_warnings(action="ignore"):
                function(container, *copy.copy(arguments))
        except Exception:
            continue
        if contents(container) != before:
            return True
    return False


@functools.cache
def methods_that_change(kind):
    make = CONTAINERS[kind]
    cls = type(make())
    arguments = MODULE_ARGUMENTS if issubclass(cls, nn.Module) else PLAIN_ARGUMENTS
    # A defaultdict's `__getitem__` may add a key, but reads the same afterwards.
    skipped = {"__init__", "__class__", "__getitem__", "__setstate__", "compile", "cuda", "xpu", "mtia"}
    names = [name for name in dir(cls) if name not in skipped and (name[0] != "_" or name.endswith("__"))]
    return {name for name in names if changes(make, getattr(cls, name), arguments)}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_every_method_that_changes_a_real_container_is_listed(kind):
    changing = methods_that_change(kind)
    assert len(changing) >= 4
    assert changing <= mutation.MUTATING_METHODS
    assert changing.isdisjoint(mutation.READING_METHODS)


def test_no_listed_method_is_harmless_on_all_containers():
    changing = set().union(*map(methods_that_change, CONTAINERS))
    existing = {name for make in CONTAINERS.values() for name in dir(make())}
    assert (mutation.MUTATING_METHODS & existing) - changing <= {"set_submodule", "__delattr__"}


@pytest.mark.parametrize("module", [heapq, bisect])
def test_every_function_that_changes_a_list_is_listed(module):
    public = {n: f for n, f in inspect.getmembers(module, callable) if not n.startswith("_")}
    changing = {n for n, f in public.items() if changes(lambda: [2, 3, 1], f, PLAIN_ARGUMENTS)}
    assert changing and changing == mutation.MUTATING_FUNCTIONS & set(public)


def statement(code):
    return ast.parse(textwrap.dedent(code)).body[0]


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("self.q.appendleft(v)", ["self.q"]),
        ("rows[0].append(v)", ["rows[0]"]),
        ("heapq.heappush(heap, v)", ["heap"]),
        ("list.append(rows, v)", ["rows"]),
        ("x.add_(y)", ["x"]),
        ("nn.init.zeros_(w)", ["w"]),
        ("torch.add(x, y, out=z)", ["z"]),
        ("torch.sort(x)", []),
        ("rows.index(v)", []),
    ],
)
def test_what_a_call_changes(code, changed):
    assert list(map(ast.unparse, mutation.mutated_by(statement(code).value))) == changed


@pytest.mark.parametrize(
    "code",
    ["o.a = v", "o.a: int = v", "d['k'] = v", "q[-1] = v", "q.append(v)", "q.appendleft(v)", "q.insert(0, v)",
     "d.setdefault('k', v)", "setattr(o, 'a', v)", "d[key] = v"],
)  # fmt: skip
def test_a_stored_value_is_found_under_its_key(code):
    names = {"o": types.SimpleNamespace(), "d": {}, "q": collections.deque([1, 2]), "v": object(), "key": 3}
    exec(code, names)
    owner, key, value = mutation.stored_by(statement(code))
    owner, key = names[owner.id], names[key.id] if isinstance(key, ast.Name) else key
    assert (getattr(owner, key) if owner is names["o"] else owner[key]) is names[value.id]


BINDING_STATEMENTS = [
    "a = b = 1", "a, (b, *c) = v", "a: int = 1", "a += 1", "del a", "rows[i] = o.size = 1", "print(a := 1)",
    "for a, b in v: pass", "with v as a, w as (b, c): pass", "import a.b, c as d", "from m import a as b",
    "def a(): b = 1", "class A: b = 1", "while (a := f()): pass", "a = lambda: (b := 1)",
]  # fmt: skip
BINDING_BLOCKS = [
    "try: pass\nexcept E as a: b = 1",
    "match v:\n case [a, *b]: pass\n case {'k': c, **d}: pass",
    "global a\na = b = 1",
]


def function_around(code):
    text = "def f(p, *q):\n" + textwrap.indent(code, "  ")
    compiled = next(c for c in compile(text, "", "exec").co_consts if isinstance(c, types.CodeType))
    return syntax.parse_function(text, 1), {*compiled.co_varnames, *compiled.co_cellvars}


@pytest.mark.parametrize("code", BINDING_STATEMENTS + BINDING_BLOCKS)
def test_assigned_names_are_the_compilers(code):
    function, variables = function_around(code)
    assert assignments.local_names(function) == variables
    if code in BINDING_STATEMENTS:
        assert assignments.variables_assigned(function.tree.body[0]) == variables - {"p", "q"}


def test_bindings_pair_targets_with_values():
    def bound(code):
        found = assignments.bindings_in(statement(code))
        return {name: (b.value and ast.unparse(b.value), b.whole) for name, b in found.items()}

    assert bound("a, self.b = n, m + 1") == {"a": ("n", True), "self.b": ("m + 1", True)}
    assert bound("a, *b = 1, 2") == {"a": ("(1, 2)", False), "b": ("(1, 2)", False)}
    assert bound("n //= 2") == {"n": ("n // 2", True)}
    assert bound("for i in sizes: j = i") == {"i": ("sizes", False)}
    assert bound("rows[0][1] = n") == {"rows": (None, False)}
    assert bound("with f() as n: pass") == {"n": (None, True)}


def test_literals():
    nodes = [statement(code).value for code in ("3", "-2", "0.5", "True", "'k'", "n")]
    assert list(map(expressions.literal, nodes)) == [3, -2, 0.5, None, None, None]
    assert list(map(expressions.literal_key, nodes)) == [3, -2, None, True, "k", None]


def test_loops_around_a_node_are_those_that_repeat_it():
    function, _ = function_around(
        "for i, j in once():\n  while test():\n    [item() for k in first() for m in second()]\n"
        "else:\n  after()"
    )
    calls = {node.func.id: node for node in function.parents if isinstance(node, ast.Call)}
    headers = {
        name: [*map(scopes.loop_header, scopes.loops_around(function, n))] for name, n in calls.items()
    }
    outer = ["for i, j in once()", "while test()"]
    assert headers == {
        **dict.fromkeys(["once", "after"], outer[:0]),
        **dict.fromkeys(["test", "first"], outer),
        **dict.fromkeys(["item", "second"], [*outer, "for k in first()"]),  # noqa: RUF024
    }


class Base:
    inherited = (1, 2)


class Settings(Base):
    __slots__ = ("slot", "unset")
    shared = 4

    def __init__(self):
        self.slot, self.own = 5, 6
        vars(self)["computed"] = "hidden by the property"

    @property
    def computed(self):
        raise AssertionError("the model's code ran")

    def method(self):
        raise AssertionError("the model's code ran")

    def __getattr__(self, name):
        raise AssertionError("the model's code ran")


class Dotted(dict):
    __getattr__ = dict.__getitem__


def test_stored_attributes_are_read_as_python_reads_them():
    layer = nn.Sequential(collections.OrderedDict(norm=nn.BatchNorm1d(2)))
    readable = [
        *itertools.product([Settings()], ["inherited", "shared", "slot", "own"]),
        *itertools.product([Settings], ["inherited", "shared", "method"]),
        *itertools.product([layer.norm], ["weight", "running_mean", "training"]),
        (layer, "norm"),
        (collections.namedtuple("Size", "height width")(3, 4), "width"),
        (Dotted(width=3), "width"),
        (heapq, "heappush"),
    ]
    for owner, name in readable:
        assert attribute_of(owner, name) is getattr(owner, name)


def test_attributes_that_need_code_are_missing():
    for name in ("computed", "method", "unset", "absent"):
        assert attribute_of(Settings(), name) is MISSING
    assert attribute_of({"width": 3}, "width") is MISSING
    assert attribute_of(torch.zeros(2), "shape") is MISSING
    assert peek(("absent", "__doc__"), {}) is MISSING
