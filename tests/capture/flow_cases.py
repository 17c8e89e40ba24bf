"""Functions of (2, 4) tensors. Every parameter reaches the result, unless its name starts with `no`."""

import copy
import heapq
import io
import math
import threading
from collections import OrderedDict, UserDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, reduce
from types import SimpleNamespace

import einops
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


# --- Writes and aliases


@case
def disjoint_slice(a, no):
    canvas = torch.zeros(4, 4)
    canvas[:2] = a
    canvas[2:] = no
    return canvas[:2] * 2


@case
def disjoint_view_taken_first(a, no):
    base = a.clone()
    left = base[:, :2]
    base[:, 2:] += no[:, 2:]
    return left


@case
def interleaved_slices(a, no):
    canvas = torch.empty(2, 8)
    canvas[:, ::2] = a
    canvas[:, 1::2] = no
    return canvas.t()[::2]


@case
def listed_rows(a, no):
    canvas = torch.zeros(4, 4)
    canvas[[0, 3]] = a
    canvas[[1, 2]] = no
    return canvas[3]


@case
def write_base_read_view(a, b):
    base = a.clone()
    row = base[0]
    base.mul_(b)
    return row


@case
def chunks_written_apart(a, b, no):
    first, second = a.clone().chunk(2, dim=1)
    first.add_(b[:, :2])
    second.copy_(no[:, :2])
    return first.exp()


@case
def overwritten_whole(a, no):
    target = no.clone()
    target[:] = a
    return target


@case
def overwritten_in_parts(a, b, no):
    target = no.clone()
    target[0] = a[0]
    target[1].copy_(b[1])
    return target + 1


@case
def overwritten_twice(a, b, no):
    target = a.clone()
    target[0] = no[0]
    target[0] = b[0]
    return target


@case
def cleared(a, no, no_fill, no_noise):
    return no.clone().zero_() + no_fill.clone().fill_(a.sum()) + no_noise.clone().normal_()


@case
def through_data(a, b, c):
    target = a.clone()
    target.data.add_(b)
    target.detach()[0].mul_(c[0])
    return target


@case
def data_assigned(a, no):
    target = no.clone()
    target.data = a * 2
    return target + 1


@case
def storage_swapped(a, no):
    target = no.clone()
    target.set_(a * 2)
    return target + 1


@case
def masked_and_scattered(a, mask, index, source):
    target = a.clone()
    target[mask > 0] = 0
    target.scatter_add_(1, index.argsort(1), source)
    return target


@case
def diagonal_written(a, b, no):
    square = a.t() @ a
    square.diagonal().copy_(b[0])
    square[0, 1:] = no[0, 1:]
    return square[1:]


@case
def out_into_a_view(a, b, no):
    canvas = torch.zeros(4, 4)
    canvas[:2], canvas[2:] = a, no
    torch.sin(b, out=canvas[2:])
    return canvas


@case
def out_is_a_tuple(a, no):
    values, indices = no[0].clone(), torch.zeros(4, dtype=torch.long)
    torch.max(a, 0, out=(values, indices))
    return values


@case
def reinterpreted(a, no):
    canvas = torch.zeros(4, 4)
    canvas.view(torch.int16)[:2] = a.view(torch.int16)
    canvas[2:] = no
    return canvas[:2]


@case
def complex_parts(a, no):
    waves = torch.zeros(2, 4, dtype=torch.complex64)
    waves.real.copy_(a)
    waves.imag.copy_(no)
    return torch.view_as_real(waves)[..., 0]


@case
def copy_is_not_a_view(a, no):
    base = a.clone()
    base.t().reshape(-1).add_(no.flatten())
    base[[0]].add_(no[0])
    return base


@case
def in_inference_mode(a, b, no):
    with torch.inference_mode():
        canvas = torch.cat([a, a])
        canvas[:2].add_(b)
        canvas[2:].add_(no)
        return canvas[:2] + 1


@case
def in_place_functional(a, b):
    base = a.clone()
    alias = base.view(-1)
    F.relu(base.add_(b), inplace=True)
    return alias


@case
def foreach(a, b, c, no):
    parts = torch._foreach_mul([a, no], [b, b])
    torch._foreach_add_(parts[:1], [c])
    return parts[0]


@case
def aten_operators(a, b):
    target = torch.ops.aten.clone(a)
    torch.ops.aten.add_.Tensor(target[0], b[0])
    return target


@case
def place_chosen_by_a_number(a, where):
    canvas = torch.zeros(2, 4)
    canvas[int(where.sum() > 0)].copy_(a[0])
    return canvas


@case
def place_chosen_by_a_tensor(a, where):
    canvas = torch.zeros(2, 4)
    canvas[where[:, 0].argmax()].copy_(a[0])
    return canvas


@case
def empty_tensors_share_nothing(a, no):
    first, second = a[:0].clone(), no[:0].clone()
    second.add_(1)
    return first


@case
def other_objects_over_the_memory(a, b, no):
    nn.Parameter(no)
    return nn.Parameter(a * 1, requires_grad=False) + b.as_subclass(torch.Tensor) + copy.deepcopy(a)


@case
def alias_of_a_weight_is_written(a, b):
    base = a.clone()
    nn.Parameter(base, requires_grad=False).add_(b)
    return base


# --- Shapes only


@case
def templates(a, no, no_type, no_new, no_size, no_full):
    y = a.expand_as(no).reshape_as(no).type_as(no_type).to(no_type) + no_new.new_ones(4)
    return y * len(no_size) * no_size.numel() * no_size.size(0) + torch.full_like(no_full, 2)


@case
def broadcast_together(a, no):
    return torch.broadcast_tensors(a[0], no)[0], torch.meshgrid(a[0], no[0], indexing="ij")[0]


@case
def branch_on_shape(a, no):
    if no.dim() == 2 and no.shape[0] > 1 and no.dtype == torch.float32:
        return a + 1
    return a


@case
def size_decided_by_a_mask(a, mask, no):
    kept = no[mask > 0] * 2
    return a / max(kept.shape[0], 1)


@case
def length_of_nonzero(a, b):
    return a * len(b.relu().nonzero())


@case
def static_size_beside_a_decided_one(a, no):
    _, width = no[no[:, 0] > -9].shape
    return a * width


# --- Values that leave tensors


def logged_and_returned(a, b):
    return a * 2, b.sum().item()


@dataclass
class Scored:
    output: torch.Tensor
    score: float


class Meter:
    def __init__(self):
        self.values, self.gain = [], 2.0

    def log(self, value):
        self.values.append(value)

    def set_gain(self, value):
        self.gain = value

    def current_gain(self):
        return self.gain


@case
def item_logged(a, no):
    history = [no.mean().item()]
    print(f"{no.sum():.2f}", history, no, file=io.StringIO())
    return a * 2


@case
def item_logged_by_a_method(a, no):
    meter = Meter()
    meter.log(no.mean().item())
    return a * meter.gain


@case
def item_returned_beside_the_result(a, no):
    y, _score = logged_and_returned(a, no)
    both = logged_and_returned(y, no)
    scored = Scored(both[0] + 1, both[1])
    return {"y": scored.output * 2, "same": y, "score": scored.score}


@case
def item_in_a_dict_of_statistics(a, no):
    settings = {"gain": 2, "seen": no.sum().item()}
    settings["last"] = no.max().item()
    return a * settings["gain"]


@case
def item_replaced(a, no):
    gain = no.sum().item()
    gain = 3
    return a * gain


@case
def only_checked(a, no):
    assert no.isfinite().all()
    if no.isnan().any():
        raise ValueError("NaN")
    if no.max().item() > -99:
        print("fine", file=io.StringIO())
    return a + 1


@case
def after_the_branch(a, no):
    result = a + 1
    if no.sum() > 0:  # noqa: SIM108
        spare = a * 2
    else:
        spare = a * 3
    del spare
    return result * 2


@case
def item_through_a_setter(a, b):
    meter = Meter()
    meter.set_gain(b.mean().item())
    return a * meter.current_gain()


@case
def item_through_an_objects_dict(a, b):
    meter = Meter()
    meter.__dict__["gain"] = b.mean().item()
    return a * meter.gain


@case
def item_through_a_closure(a, b, c):
    gain, shift = b.mean().item(), 0

    def measure():
        nonlocal shift
        shift = float(c.sum())

    def apply(x):
        return x * gain + shift

    measure()
    return apply(a)


@case
def item_through_lambdas(a, b, c):
    read = lambda x: x.sum().item()  # noqa: E731
    gain = read(b)
    scale = lambda x: x * gain  # noqa: E731
    return reduce(lambda x, y: x + y, map(float, c[0]), scale(a))


def numbers_of(x):
    for row in x:
        yield row.sum().item()


@case
def item_through_a_generator(a, b, c):
    for number in numbers_of(b):
        a = a + number
    return a * sum(numbers_of(c))


def measure_into(results, x):
    results["mean"] = x.mean().item()


@case
def item_through_an_argument(a, b):
    results = {}
    measure_into(results, b)
    return a * results["mean"]


# fmt: off
@case
def item_on_crowded_lines(a, b, c, d, no):
    gain = 1; shift = b.sum().item(); seen = no.sum().item()  # noqa: E702, F841
    if a.dim() == 2: gain = c.sum().item()  # noqa: E701
    for x in d: shift += x.sum().item()  # noqa: E701
    return a * gain + shift
# fmt: on


@case
def items_piled_up(a, b, c, no):
    total, log = b.sum().item(), []
    for step in range(12):
        total += (c if step == 5 else a).sum().item()
        log.append(no.sum().item())
        a = a / 2 + total / 100
    return a * total


@case
def items_from_iterating_a_tensor(a, b, c, d):
    listed = torch.tensor([value.item() for value in b[0]])
    pairs = list(zip(d[0].tolist(), a[0]))
    return a * listed * sum(value.item() for value in c[0]) * pairs[0][0]


@case
def items_put_into_aliases(a, b, c, d, e):
    groups, same, heap, cells = [[], []], [0], [], np.zeros((2, 4), np.float32)
    for group in groups:
        group.append(b.sum().item())
    other = same
    other[0] = c.sum().item()
    heapq.heappush(heap, d.sum().item())
    for row in cells:
        row[:] = e.numpy()[0]
    return a * groups[0][0] * same[0] * heap[0] * torch.tensor(cells)


@case
def item_through_python_maths(a, b, c, d):
    return a * math.exp(b[0, 0]) + sorted(c.flatten().tolist())[0] + float(f"{d.sum():.3f}")


@case
def item_into_new_tensors(a, b, c):
    return torch.tensor([a.sum().item()]) + torch.Tensor([b.sum().item()]) + torch.full((1,), float(c.sum()))


@case
def slice_bounds(a, b, c):
    return a[:, : int(b[0].argmax()) + 1], a[:, : c[0].argmax() + 1]


@case
def loop_counts(a, b, c):
    for _ in range(b[0].argmax() + 1):
        a = a * 2
    while c.abs().sum() > 0.5:
        c = c / 4
        a = a + 1
    return a


@case
def list_repeated(a, b):
    return torch.cat([a] * (int(b.argmax()) + 1))


@case
def loop_that_never_runs(a, b):
    for _ in range(int(b.abs().sum() < 0)):
        a = a * 2
    return a


@case
def loop_left_early(a, b):
    for _ in range(3):
        if b.abs().sum() > 0:
            break
        a = a * 2
    return a


@case
def iteration_skipped(a, b):
    for gate in b:
        if gate.abs().sum() > 0:
            continue
        a = a * 2
    return a


@case
def later_iteration_is_not_governed_by_a_continue(a, no):
    for gate in (no, None):
        y = a * 2
        if gate is not None and gate.abs().sum() < 0:
            continue
        y.cos()
    return y


@case
def later_iteration_is_governed_by_a_break(a, b):
    rounds = [b, None]
    while rounds:
        y = a * len(rounds)
        gate = rounds.pop(0)
        if gate is not None and gate.abs().sum() < 0:
            break
    return y


@case
def branch_not_taken(a, b, c):
    y = a.clone()
    if b.abs().sum() < 0:
        y = y * 2
    if torch.equal(c, c + 1):
        y.add_(1)
    return y


@case
def tensor_chosen(a, b, c, d, no):
    first = a if b.abs().sum() > 0 else no
    second = [first, no][int(c.abs().sum() < 0)]
    return {True: second, False: no}.get(bool(d.abs().sum() > 0))


@case
def tensor_indexes_a_list(a, b, no):
    return [a, no][(b.abs().sum() < 0).long()]


@case
def result_chosen_by_comparing_it(a, b):
    first, second = a + 1, a + 2
    return max([first, second], key=lambda option: (option * b).sum().item()), first


@case
def items_kept_among_tensors(a, no):
    steps = []
    for _ in range(2):
        a = a * 2
        steps.append((a, no.sum().item()))
    return torch.cat([y for y, _ in steps], dim=1) + steps[0][0].sum(0)[0] + (steps[1][0] + 1).sum()


@case
def item_configures_a_layer(a, b, c, d):
    layer, options = nn.LeakyReLU(), SimpleNamespace()
    layer.negative_slope = b.sum().item()
    setattr(options, "gain", c.sum().item())  # noqa: B010
    return nn.ELU(d.sum().item())(layer(a)) * options.gain


@case
def loop_over_selected_rows(a, b):
    for _ in b[b > 0]:
        a = a + 1
    return a


@case
def function_chosen(a, b):
    return (torch.sin, torch.cos)[int(b.sum() > 0)](a)


@case
def early_return(a, b):
    if b.abs().sum() < 0:
        return a * 0
    return a


@case
def filtered_by_values(a, b):
    return torch.stack([row for row, gate in zip(a, b) if gate.abs().sum() > 0])


@case
def numpy_beside_a_constant(a, no):
    np.mean(no.numpy())
    return a + torch.from_numpy(np.ones(4, np.float32))


@case
def numpy_ways_back(a, b, c, d):
    doubled = np.asarray(a) * 2
    parts = [torch.from_numpy(np.tanh(b.numpy())), torch.as_tensor(doubled), torch.tensor(c.numpy())]
    return sum(parts) + np.sin(d)


@case
def through_dlpack(a, no):
    no.cos()
    return torch.from_dlpack(a * 2) + 1


@case
def numpy_results_apart(a, no):
    kept, _dropped = torch.from_numpy(a.numpy() + 1), torch.from_numpy(no.numpy() + 1)
    return kept


@case
def numpy_writes_in_place(a, b, no):
    no.sum().item()
    base = a.clone()
    cells = base.numpy()
    cells[0] += b.numpy()[0]
    return base


@case
def numpy_sees_a_later_write(a, b):
    base = a.clone()
    cells = base.numpy()
    base.add_(b)
    return torch.tensor(cells)


@case
def array_written_after_it_became_a_tensor(a, no):
    cells = np.zeros((2, 4), np.float32)
    result = torch.from_numpy(cells)
    no.cos()
    cells[:] = a.numpy()
    return result + 1


@case
def written_through_a_numpy_twin(a, b, no):
    base = a.clone()
    twin = torch.from_numpy(base.numpy())
    twin.add_(b)
    no.cos()
    return base * 2


# --- Code that cannot be seen


@torch.jit.script
def scripted_blend(x: torch.Tensor, y: torch.Tensor):
    return x * y + 1


@torch.jit.script
def scripted_pair(x: torch.Tensor):
    return x + 1, x - 1


@torch.jit.script
def scripted_add_(x: torch.Tensor, y: torch.Tensor):
    x.add_(y)


class Doubler(nn.Module):
    def forward(self, x):
        return x * 2


@case
def scripted_function(a, b, no):
    return scripted_blend(a.sin(), b + torch.zeros_like(no)) + 1


@case
def scripted_result_passed_on(a, no):
    no.cos()
    return Doubler()(scripted_pair(a)[1])


@case
def scripted_results_stored(a, b, c, no):
    parts, named, state = [], {}, SimpleNamespace()
    parts.append(scripted_blend(a, a))
    named["b"] = scripted_blend(b, b)
    state.c = scripted_blend(c, c)
    _dropped = scripted_blend(no, no)
    return torch.cat(parts) + named["b"] + state.c


@case
def scripted_in_a_comprehension(a, b, no):
    no.cos()
    return torch.stack([scripted_blend(x, x).tanh() for x in (a, b)])


@case
def scripted_write(a, b, no):
    target = a.clone()
    scripted_add_(target, b)
    no.cos()
    return target + 1


@case
def kernel_fills_an_empty_tensor(a, no):
    import ctypes

    result = torch.empty_like(no)
    ctypes.memmove(result.data_ptr(), a.data_ptr(), a.nbytes)
    return result


@case
def in_a_pool(a, no):
    no.cos()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(torch.sin, a)
    return future.result() + 1


@case
def in_a_thread(a, no):
    box = []

    def work():
        box.append(a * 2)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    no.cos()
    return box[0] + 1


@case
def through_a_file(a, no):
    file = io.BytesIO()
    torch.save(a * 2, file)
    file.seek(0)
    no.cos()
    return torch.load(file, weights_only=True)


TABLES = SimpleNamespace(by_name={"ones": [torch.ones(4)]})


@lru_cache
def cached_table():
    return torch.ones(4)


cached_table()


def with_default(x, table=torch.ones(4)):  # noqa: B008
    return x + table


@case
def constants_from_afar(a, no):
    table = TABLES.by_name["ones"][0]
    return with_default(a + table) * cached_table()


# --- Autograd and transforms


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, unused):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient, None


class AddInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.mark_dirty(x)
        return x.add_(y)

    @staticmethod
    def backward(ctx, gradient):
        return gradient, gradient


class ViaNumPy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(np.exp(x.detach().numpy()))


@case
def custom_functions(a, b, no):
    y = Reverse.apply(a.clone().requires_grad_() * 2, no)
    return ViaNumPy.apply(AddInPlace.apply(y * 1, b))


@case
def gradient_taken(a, b, no):
    x = a.clone().requires_grad_()
    no.cos()
    return torch.autograd.grad((x * x * b).sum(), x)[0]


@case
def backward_inside(a, b, no):
    x = a.clone().requires_grad_()
    (x * x * b).sum().backward()
    no.cos()
    return x.grad


@case
def functional_gradient(a, b, no):
    return torch.func.grad(lambda x, y, _: (x * x * y).sum())(a, b, no)


@case
def jacobian(a, b):
    return torch.func.jacrev(lambda x: x.sin() * b[0])(a[0])


@case
def forward_mode(a, b):
    return torch.func.jvp(torch.sin, (a,), (b,))[1]


@case
def gradient_per_sample(a, b):
    return torch.vmap(torch.func.grad(lambda x, y: (x * x * y).sum()))(a, b)


@case
def nested_vmap(a, b, no):
    return torch.vmap(torch.vmap(lambda x, y, _: x * y), out_dims=1)(a, b, no)


@case
def vmap_passes_through(a, no):
    return torch.vmap(lambda x, _: x, in_dims=1)(a, no)


@case
def checkpointed(a, b, no):
    def block(x, y, _):
        return x.sin() * y

    x = checkpoint(block, a.clone().requires_grad_(), b, no, use_reentrant=True)
    return checkpoint(block, x, a, no, use_reentrant=False)


@case
def conditional_operator(a, b, gate, no):
    no.cos()
    return torch.cond(gate.sum() > 0, lambda x: x + b, lambda x: x - b, (a,))


@case
def compiled_inside(a, no):
    return torch.compile(lambda x, _: x.sin(), backend="eager")(a, no)


@case
def autocast(a, b):
    with torch.autocast("cpu"):
        return a @ b.T


# --- Kinds of tensors and containers


class Tagged(torch.Tensor):
    pass


class Boxed(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)

    def __init__(self, inner):
        self.inner = inner

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return Boxed(func(*(x.inner if isinstance(x, Boxed) else x for x in args), **(kwargs or {})))


class Slotted:
    __slots__ = ("unset", "value")

    def __init__(self, value):
        self.value = value


@case
def subclassed(a, b, no):
    tagged = a.as_subclass(Tagged) * 2
    tagged[0].add_(b[0])
    no.as_subclass(Tagged).cos()
    return tagged.as_subclass(torch.Tensor)


@case
def wrapper_subclass(a, b, no):
    no.cos()
    return (Boxed(a) * b).inner


@case
def packed(a, lengths):
    counts = (lengths[:, 0] > 0).long() + 2
    sequence = nn.utils.rnn.pack_padded_sequence(a[..., None], counts, batch_first=True, enforce_sorted=False)
    return nn.utils.rnn.pad_packed_sequence(sequence._replace(data=sequence.data * 2))[0]


@case
def nested(a, b):
    ragged = torch.nested.nested_tensor([a, b[:1]])
    return (ragged * 2).to_padded_tensor(0.0)


@case
def jagged(a, b):
    return (torch.nested.nested_tensor([a, b[:1]], layout=torch.jagged) * 2).values()


@case
def sparse_built_and_written(a, b):
    matrix = torch.sparse_coo_tensor(torch.tensor([[0, 1], [1, 0]]), a[0, :2].clone(), (2, 2)).coalesce()
    matrix.mul_(b.sum())
    return matrix.to_dense()


@case
def quantized(a):
    return torch.quantize_per_tensor(a, 0.1, 0, torch.qint8).dequantize()


@case
def not_finite(a):
    return (a / 0).repeat(40, 40), (a * math.nan).repeat(40, 40).half()


@case
def odd_containers(a, b, c, d, e):
    return (
        SimpleNamespace(inner=Slotted(a + 1)),
        UserDict({1: b}),
        OrderedDict({(1, 2): c, (3, 4): None}),
        namedtuple("Pair", "left right")({d}, [[[[[e]]]]]),
    )


@case
def with_einops(a, b, no):
    einops.rearrange(no, "a b -> b a")
    packed, _ = einops.pack([einops.reduce(a, "a b -> a", "sum"), b], "a *")
    return packed


@case
def distributions(a, b):
    return torch.distributions.Normal(a, b.exp()).rsample()
