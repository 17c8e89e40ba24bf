"""Hard models for what only modules can do. Parameters' names say what reaches, as in flow_cases.py."""

import functools
import inspect
import random
from types import SimpleNamespace

import numpy as np
import torch
from hard_models import Case, rand
from torch import nn
from torch.nn.utils import parametrizations, parametrize

CASES = {}


def case_for(model, function=None):
    names = list(inspect.signature(function or getattr(model, "forward", model)).parameters)
    ignored = {name for name in names if name.startswith("no")}
    return Case(model, rand(len(names)), {}, set(names) - ignored, ignored)


def case(cls):
    CASES[cls.__name__] = lambda: case_for(cls())
    return cls


def built(build):
    CASES[build.__name__] = build
    return build


class Proj(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(4, 4)

    def forward(self, a, no):
        no.cos()
        return self.proj(a)


@case
class BufferCarries(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("memory", torch.zeros(4, 4))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, a, no):
        self.memory[:2] = a
        self.memory[2:].data.copy_(no)
        self.calls += 1
        return self.memory[:2] * self.calls


@case
class StateReplaced(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.zeros(4))
        self.register_buffer("swapped", torch.zeros(4))
        self.weight = nn.Parameter(torch.ones(4))
        self.state = SimpleNamespace(steps=0, seen={"all": []}, counts=np.zeros(2))

    def forward(self, a, no):
        self.average = self.average + a.mean(0)
        self.swapped.set_(no[0].clone())
        self.weight.data = self.weight.data * 2
        self.register_buffer("late", no + 1)
        self.state.counts += 1
        self.state.steps += int(self.state.counts[0])
        self.state.seen["all"].append(no)
        self.eval()
        return self.average * self.weight * self.state.steps * len(self.state.seen["all"])


@case
class RandomEverywhere(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(0.5)
        self.own = torch.Generator().manual_seed(1), np.random.default_rng(1)
        self.generator, self.numbers = self.own

    def forward(self, a):
        noise = torch.rand(4, generator=self.generator) * self.numbers.random()
        return self.drop(a) + noise * random.random() * np.random.rand()


@case
class RunningStatisticsRead(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4, momentum=None)

    def forward(self, a):
        self.norm(a)
        return self.norm.running_mean + 1


@case
class RunningStatisticsUnused(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)

    def forward(self, a, no):
        self.norm(no)
        return self.norm(a)


@case
class Renormed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 8, max_norm=0.5)

    def forward(self, a):
        return self.table(a.argmax(1))


@case
class Recursive(Proj):
    def forward(self, a, no):
        return self(torch.cat([a, a]), no)[:2] if len(a) < 8 else self.proj(a)


@case
class Inherited(Proj):
    def forward(self, a, b, no):
        return super().forward(a, no) + b


@case
class Hooked(Proj):
    def __init__(self):
        super().__init__()
        self.log = []
        self.proj.register_forward_pre_hook(lambda module, args: (args[0] + self.before,))
        self.proj.register_forward_hook(lambda module, args, output: output * self.after)
        self.proj.register_forward_hook(lambda *_: self.log.append(self.logged.sum().item()))
        self.proj.register_full_backward_hook(lambda *_: None)

    def forward(self, a, before, after, no):
        self.before, self.after, self.logged = before, after, no
        return self.proj(a) + 1


@case
class HookDiscardsTheOutput(Proj):
    def forward(self, a, no):
        self.proj.register_forward_hook(lambda module, args, output: a + 1)
        return self.proj(no)


@case
class RootHooks(Proj):
    def __init__(self):
        super().__init__()
        self.register_forward_pre_hook(lambda module, args: (args[0] + args[1], args[1] * 0))
        self.register_forward_hook(lambda module, args, output: {"y": output * 2})

    def forward(self, a, b):
        return self.proj(a)


@case
class OwnCall(Proj):
    def __call__(self, *args, **kwargs):
        return super().__call__(*args, **kwargs) * 2


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + 1

    return wrapper


@case
class Decorated(Proj):
    @torch.no_grad()
    @decorated
    def forward(self, a, no):
        return self.helper(a, no)

    @decorated
    def helper(self, x, _):
        return self.proj(x)


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight + weight.T


@case
class Parametrized(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            parametrize.register_parametrization(nn.Linear(4, 4), "weight", Symmetric()),
            parametrizations.weight_norm(nn.Linear(4, 4)),
            parametrizations.spectral_norm(nn.Linear(4, 4)),
            nn.utils.spectral_norm(nn.Linear(4, 4)),
        )

    def forward(self, a, no):
        return self.layers(a)


@case
class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.cell = nn.LSTM(4, 4), nn.GRUCell(4, 4)

    def forward(self, a, state, no):
        return self.cell(self.lstm(a)[0], state)


@case
class AttentionWeightsOnly(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.MultiheadAttention(4, 2)

    def forward(self, query, key, no_value):
        return self.attend(query, key, no_value)[1]


@case
class WholeTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.core = nn.Transformer(4, 2, 1, 1, 8)

    def forward(self, source, target):
        return self.core(source, target, tgt_mask=nn.Transformer.generate_square_subsequent_mask(2))


@case
class PlainAttributes(nn.Module):
    shared = torch.ones(4)

    def __init__(self):
        super().__init__()
        self.table = torch.ones(4)
        self.deep = SimpleNamespace(tables=[{"a": torch.ones(4)}])

    def forward(self, a, no):
        self.table.add_(1)
        return a + self.table + self.deep.tables[0]["a"] + self.shared


@case
class FunctionalCall(Proj):
    def forward(self, a, weight, no):
        return torch.func.functional_call(self.proj, {"weight": weight.repeat(2, 1)}, (a,))


@case
class TrainsItself(Proj):
    def forward(self, a, no):
        self.proj(a).square().sum().backward()
        with torch.no_grad():
            self.proj.weight -= self.proj.weight.grad
        return self.proj.weight * 1


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.calls = 0

    def forward(self, x, y):
        self.calls += 1
        self.total.add_(1)
        x.add_(y)
        return self.total * self.calls


@case
class ScriptedWithState(nn.Module):
    def __init__(self):
        super().__init__()
        self.core = torch.jit.script(Counting())
        self.traced = torch.jit.trace(nn.Linear(4, 4), torch.ones(2, 4))

    def forward(self, a, b, no):
        count = self.core(a, b)
        return self.traced.forward(a) + count


@case
class HardCodedConstructor(nn.Module):
    def forward(self, a, no):
        self.head = nn.Linear(a.shape[1], 3)
        return self.head(a)


@built
def scripted_root():
    return Case(torch.jit.script(nn.Bilinear(4, 4, 2)), rand(2), {}, {"input1", "input2"}, set())


@built
def scripted_function_root():
    def blend(x, y):
        return x * y

    return Case(torch.jit.script(blend), rand(2), {}, {"x", "y"}, set())


@built
def compiled_root():
    model = Proj()
    return case_for(torch.compile(model, backend="eager"), model.forward)


@built
def compiled_in_place():
    model = Proj()
    model.compile(backend="eager")
    return case_for(model)


@built
def data_parallel_root():
    model = Proj()
    return case_for(nn.DataParallel(model), model.forward)


@built
def fx_root():
    return case_for(torch.fx.symbolic_trace(Proj()))


@built
def stock_root():
    return Case(nn.Linear(4, 2), rand(1), {}, {"input"}, set())


@built
def lazy_sequential_root():
    return Case(nn.Sequential(nn.LazyBatchNorm1d(), nn.ReLU(inplace=True)), rand(1), {}, {"input"}, set())


@built
def builtin_root():
    return Case(torch.add, rand(2), {}, {"args"}, set())


@built
def bound_method_root():
    return case_for(Decorated().forward)


@built
def partial_root():
    return Case(functools.partial(Proj(), no=torch.ones(2)), rand(1), {}, {"a"}, {"no"})


@built
def lambda_root():
    model = BufferCarries()
    return case_for(lambda a, no: model(a, no) + 1)


@built
def same_tensor_twice():
    x = torch.randn(2, 4)
    return Case(Inherited(), (x, x, torch.ones(2)), {}, {"a", "b"}, {"no"})


@built
def inputs_in_one_storage():
    def rows(a, no):
        no.cos()
        return torch.vmap(lambda row: row)(a).as_subclass(torch.Tensor)

    return Case(rows, torch.randn(2, 8).chunk(2, dim=1), {}, {"a"}, {"no"})


@built
def input_written_through_another():
    def step(whole, part, b):
        part.add_(b[0])
        return whole * 2

    whole = torch.randn(2, 4)
    return Case(step, (whole, whole[0], torch.ones(2, 4)), {}, {"whole", "part", "b"}, set())
