"""Sizes followed through Python: calls, containers, objects, closures, and code without source.

`a`, `b` and the input's `L` are all 4, so a name can only be right by having been followed.
"""

import runpy
import textwrap

import pytest
import torch

import shapetrace

TEMPLATE = """
import collections, copy, dataclasses, functools, itertools, math, random, types
import torch
from torch import nn

GLOBAL = 4
Pair = collections.namedtuple("Pair", "first second")

@dataclasses.dataclass
class Config:
    width: int
    expand: int = 2
    def __post_init__(self):
        self.inner = int(self.expand * self.width)
    @property
    def half(self):
        return self.width // 2

def second(first, second=4):
    return second

def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

class Holder(nn.Module):
    def __init__(self, size=4, **others):
        super().__init__()
        self.size = size
        self.other = others.pop("other", 4)

class Model(nn.Module):
    def __init__(self, a, b, widths):
        super().__init__()
        self.a, self.b = a, b
{setup}

    def forward(self, x):
        a, b = self.a, self.b
        L = x.shape[0]
{body}
        return torch.zeros(n, n + L)
"""


def factory_of(folder, setup, body, has_source=True):
    parts = {"setup": setup, "body": body}
    text = TEMPLATE.format(**{key: textwrap.indent(part, " " * 8) for key, part in parts.items()})
    if not has_source:
        exec(text, namespace := {"__name__": __name__})
        return namespace["Model"]
    (folder / "model.py").write_text(text)
    return runpy.run_path(str(folder / "model.py"), run_name=__name__)["Model"]


def name_of_n(factory):
    """Its name where the sizes tie. It must give the real size at others."""
    model = shapetrace.build(factory, a=4, b=4, widths=[4, 4, 4])
    name = shapetrace.trace(model, torch.ones(4), axes={"x": "L"}, values=False).outputs[0].axes[0]
    sizes = {"a": 6, "b": 10, "L": 7, "widths_0": 3, "widths_1": 5, "widths_2": 9}
    if name is None:  # then it must not pass for a constant either
        assert shapetrace.trace(model, torch.ones(4), axes={"x": "L"}).outputs[0].axes[1] != "L+4"
    elif name != "n":
        assert eval(name, sizes) == len(factory(6, 10, [3, 5, 9])(torch.ones(7)))
    return name


IN_FORWARD = {
    "a, b = b, a\nn = a": "b",
    "n = a\nn += L\nn *= 2": "2*(L+a)",
    "n = (\n  a\n  + L\n)": "L+a",
    "n = second(a, b)": "b",
    "n = second(second=a, first=b)": "a",
    "n = second(a) * L": "4*L",
    "n = second(*(b, a))": "a",
    "n = second(a, **{'second': L})": "L",
    "n = passing_on(second)(a, b)": "b",
    "n = (lambda p, q: q - 1)(a, b)": "b-1",
    "n = (x + 1).shape[0]": "L",
    "x, n = x[1:], x.size(0)": "L",
    "sizes = [a, b]\nsizes[0] = L\nn = sizes[0]": "L",
    "n = Config(b).inner": "n",
    "config = Config(b)\nn = config.inner": "2*b",
    "config = Config(b, expand=a)\nn = config.inner": "a*b",
    "config = Config(b)\nn = config.half": "b//2",
    "n = 4\nfor _ in range(2):\n  n = n + b": "2*b+4",
}
ONLY_WITH_SOURCE = {
    "a, *rest = L, a, b\nn = rest[1]": "b",
    "n = a if L > 100 else b": "b",
    "n = a if random.random() > 2 else b": "n",
    "n = None\nn = n or b": "b",
    "n = a\nif L > 100: n = b": "n",
    "n = a\nif L > 100: n = b + 1": "a",
    "m = b; n = len(torch.zeros(m))": "b",
    "n = 1 + (m := b)\nn = m": "b",
    "n = functools.partial(second, a)(b)": None,
    "bound = functools.partial(second, a)\nn = bound(b)": "b",
    "bound = functools.partial(second, second=a)\nn = bound(b)": "a",
    "n = [*map(second, [a], [b])][0] * L": "n",
    "n = list(map(second, [a], [b]))[0]": "n",
    "n = max([a, b], key=lambda size: -size)": "n",
    "sizes = [a]\nalias = sizes\nalias.append(b)\nn = sizes[-1]": "b",
    "sizes = [a]\nalias = sizes\nalias += [b]\nn = sizes[1]": "b",
    "sizes = [a]\nsizes.insert(0, b)\nn = sizes[0]": "b",
    "sizes = [a, b, L]\nsizes[:2] = [b]\nn = sizes[1]": "L",
    "sizes = [a, b]\nsizes.reverse()\nn = sizes[0]": None,
    "sizes = [b, a]\nsizes.sort()\nn = sizes[0]": None,
    "def change(sizes):\n  sizes[0] = b\n  return sizes[0]\nn = change([a])": "b",
    "n = sum([a, b, L])": "L+a+b",
    "n = sum([a] * b)": "a*b",
    "n = sum(2 * size for size in (a, b))": "2*(a+b)",
    "n = [size + 1 for size in (a, b)][1]": "b+1",
    "table = {'p': a}\ntable['q'] = b\nn = table.get('q', L)": "b",
    "table = dict(p=a)\nn = table.get('q', L)": "L",
    "table = {key: size for key, size in dict(p=a, q=b).items() if size is not None}\nn = table['q']": "b",
    "key = 'p'\nn = {'p': 4, 'q': 5}[key] * L": "n",
    "pair = Pair(a, second=b)\nn = pair.second": "b",
    "space = types.SimpleNamespace(size=b)\nn = getattr(space, 'size', a)": "b",
    "def read(c):\n  c.q = 1\n  return c.p\nn = read(types.SimpleNamespace(q=a, p=b))": "b",
    "def read(c):\n  c.p = a\n  return c.q * c.p\nn = read(types.SimpleNamespace(q=L, p=b))": "L*a",
    "def read(c):\n  return (lambda m, n: n)(**vars(c))\nn = read(types.SimpleNamespace(m=a, n=b))": "b",
    "def make():\n  return types.SimpleNamespace(q=a, p=b)\nc = make()\nn = c.p": "b",
    "c = types.SimpleNamespace(inner=types.SimpleNamespace(p=b))\nn = c.inner.p": "b",
    "cs = [types.SimpleNamespace(p=a)]\nc = cs[0]\nc.p = b\nn = cs[0].p": "b",
    "table = dict({'p': a}, **dict.fromkeys('p', b))\nn = table['p']": None,
    "table = dict(**dict.fromkeys('p', b))\nn = table.get('p', a)": "n",
    "table = {'p': a}\nalias = table\nalias |= {'p': b}\nn = table['p']": None,
    "n = a\nif L > 0 or (n := b) > 99:\n  pass": "n",
    "def inner():\n  return b\nn = inner()": "b",
    "def inner():\n  nonlocal n\n  n = b + 1\nn = a\ninner()": None,
    "def sizes():\n  rows = x.shape[0]\n  yield torch.zeros(rows * 2)\nn = len(next(sizes()))": "2*L",
    "n = a\ntry:\n  n = b + int('x')\nexcept ValueError:\n  pass": None,
    "def guarded():\n  with torch.no_grad():\n    return b\nn = guarded()": "b",
    "n = len(nn.ZeroPad1d((0, b))(x[None])[0])": "L+b",
    "n = GLOBAL": None,
    "pairs = zip([a], [b])\nfor _, n in pairs:\n  pass": "b",
    "pairs = zip([a, b], [a, b])\nnext(pairs)\nfor _, n in pairs:\n  pass": "n",
    "steps = range(b)\nn = len(steps)": "b",
    "one = types.SimpleNamespace(size=a)\nalias = one\nalias.size = b\nagain = one\nn = again.size": "b",
    "self.__dict__.update(a=b)\nn = self.a": "b",
    "vars(self).update(a=b)\nn = self.a": "b",
    "self.__dict__['a'] = b\nn = self.a": "b",
    "object.__setattr__(self, 'a', b)\nn = self.a": "b",
    "for key in ['a']:\n  setattr(self, key, b)\nn = self.a": "b",
    "def join(*parts):\n  return torch.cat(parts)\nn = len(join(*[x] * b))": "L*b",
    "n = [L + i for i in range(b)][-1]": "n",
    "n, m = a, b\nfor _ in range(L):\n  n, m = m, n": "n",
    "n = 0\nfor _ in range(b):\n  n += 1": "n",
    "n = a\nmatch b, L:\n  case (_, n):\n    pass": None,
    "n = a\ntry: n = b; raise KeyError\nexcept KeyError: pass": None,
    "n = 1\nwhile n < b:\n  n *= 2": "n",
    "change = lambda size: setattr(self, 'a', size)\nchange(b)\nn = self.a": None,
    "parts = []\nfor _ in range(b):\n  parts.append(x)\nn = len(torch.cat(parts))": "L*b",
    "parts = []\nfor i in range(b):\n  if i < 8:\n    parts.append(x)\nn = len(torch.cat(parts))": None,
    "parts = []\nwhile len(parts) < b:\n  parts.append(x)\nn = len(torch.stack(parts))": None,
}
IN_CONSTRUCTOR = {
    "self.holder = Holder(b)": "b",
    "self.holder = Holder(other=a)\nself.holder.size = self.holder.other": "a",
    "self.holder = copy.deepcopy(Holder(size=b))": "b",
    "self.holder = Holder()\nsetattr(self.holder, 'size', a + b)": "a+b",
    "holders = [Holder(size) for size in widths]\nself.holder = holders[1]": "widths_1",
    "self.holder = nn.ModuleList(Holder(q) for p, q in itertools.pairwise(widths))[1]": "widths_2",
    "holders = [Holder(a * 2**i) for i in range(3)]\nself.holder = holders[2]": "4*a",
    "for place, size in enumerate(widths):\n  if place == 1:\n    self.holder = Holder(size)": "widths_1",
    "self.holder = Holder(sum(widths[1:]))": "widths_1+widths_2",
    "self.holder = Holder(min(a, b))": "min(a, b)",
}


@pytest.mark.parametrize("body", IN_FORWARD | ONLY_WITH_SOURCE)
def test_a_size_is_followed_through_the_forward_pass(tmp_path, body):
    assert name_of_n(factory_of(tmp_path, "", body)) == (IN_FORWARD | ONLY_WITH_SOURCE)[body]


@pytest.mark.parametrize("setup", IN_CONSTRUCTOR)
def test_a_size_is_followed_through_constructors(tmp_path, setup):
    assert name_of_n(factory_of(tmp_path, setup, "n = self.holder.size")) == IN_CONSTRUCTOR[setup]


def test_a_closure_keeps_the_name_of_a_constructors_size(tmp_path):
    assert name_of_n(factory_of(tmp_path, "self.get = lambda: b", "n = self.get()")) == "b"
    twins = "make = lambda size: lambda: size\nself.get, self.other = make(a), make(b)"
    assert name_of_n(factory_of(tmp_path, twins, "n = self.get()")) is None


@pytest.mark.parametrize("body", [body for body in IN_FORWARD if "for " not in body])
def test_straight_code_without_source_is_followed_from_its_bytecode(tmp_path, body):
    assert name_of_n(factory_of(tmp_path, "", body, has_source=False)) == IN_FORWARD[body]


@pytest.mark.parametrize("body", ONLY_WITH_SOURCE)
def test_other_code_without_source_may_lose_a_name_but_gets_no_wrong_one(tmp_path, body):
    assert name_of_n(factory_of(tmp_path, "", body, has_source=False)) in (ONLY_WITH_SOURCE[body], "n", None)


def test_a_model_typed_at_the_prompt_gets_its_names():
    text = """
        class Net(nn.Module):
            def __init__(self, d_in, d_hidden):
                super().__init__()
                self.heads = 2
                self.proj = nn.Linear(d_in, out_features=2 * d_hidden, bias=False)

            def forward(self, x):
                B, T, _ = x.shape
                return self.proj(x[:, 1:]).view(B, T - 1, self.heads, -1)
    """
    exec(textwrap.dedent(text), namespace := {"nn": torch.nn})
    model = shapetrace.build(namespace["Net"], d_in=4, d_hidden=4)
    trace = shapetrace.trace(model, torch.ones(4, 4, 4), axes={"x": "B T d_in"})
    assert trace.outputs[0].axes == ("B", "T-1", None, "d_hidden")
