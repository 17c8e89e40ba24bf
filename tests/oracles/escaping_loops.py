"""Loops that read values out of tensors in every round, so that each round depends on all before it.

Each takes a series with one row per round. `benchmarks.scaling` times them, and the tests count their edges.
"""

import torch
from torch import nn


def running_total(series):
    x, total = series[0], 0.0
    for row in series:
        if row.sum() > 0:
            total += x.mean().item()
            x = (x + total).tanh()
    return x


def condition_on_the_state(series):
    x, total = series[0], 0.0
    for _ in range(len(series)):
        if x.sum() > -100:
            total += x.mean().item()
        x = (x + total).tanh()
    return x


def branch_never_taken(series):
    x, total = series[0], 0.0
    for row in series:
        if x.sum() > 100:
            total += x.mean().item()
        x = (row + total).tanh()
    return x


def growing_list(series):
    means, scaled = [], []
    for row in series:
        means.append(row.mean().item())
        scaled.append(row * max(means))
    return torch.stack(scaled)


def while_on_a_tensor(series):
    count, x, total = torch.zeros(()), series[0], 0.0
    while count < len(series):
        total += x.mean().item()
        x, count = (series[0] + total).tanh(), count + 1
    return x


def early_exits(series):
    x = series[0]
    for row in series:
        if row.sum() > 100:
            break
        if row.mean() > 0:
            continue
        x = x + row
    return x


def early_return(series):
    kept = []
    for row in series:
        if row.sum() > 100:
            return kept
        kept.append(row.exp())
    return kept


def _updated(total, row):
    return total + row.mean().item() if row.sum() > 0 else total


def _shifted(row, total):
    return (row + total).tanh()


def helper_calls(series):
    rows, total = [], 0.0
    for row in series:
        total = _updated(total, row)
        rows.append(_shifted(row, total))
    return torch.stack(rows)


def comprehension(series):
    return torch.stack([row * row.mean().item() for row in series])


def through_a_lambda(series):
    return torch.stack(list(map(lambda row: row * row.mean().item(), series)))  # noqa: C417


def moving_view(series):
    rest = series
    for _ in range(len(series) - 1):
        rest = rest[int(rest[0].sum() < 100) :]
    return rest


def shared_with_numpy(series):
    buffer, rows = torch.zeros(len(series)), []
    array = buffer.numpy()
    for place, row in enumerate(series):
        buffer[place] = row.sum()
        rows.append(row * float(array.max()))
    return torch.stack(rows)


class Attributes(nn.Module):
    """Keeps its running values in attributes."""

    def observe(self, row):
        if row.sum() > 0:
            self.total += row.mean().item()
            self.seen["largest"] = max(self.seen["largest"], row.max().item())

    def forward(self, series):
        self.total, self.seen, rows = 0.0, {"largest": 0.0}, []
        for row in series:
            self.observe(row)
            rows.append(row * self.total + self.seen["largest"])
        return torch.stack(rows)


class Calling(nn.Module):
    """A function as a model."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, series):
        return self.function(series)


_FUNCTIONS = (
    running_total, condition_on_the_state, branch_never_taken, growing_list, while_on_a_tensor, early_exits,
    early_return, helper_calls, comprehension, through_a_lambda, moving_view, shared_with_numpy,
)  # fmt: skip
LOOPS = {function.__name__: Calling(function) for function in _FUNCTIONS} | {"attributes": Attributes()}


def series_of(rounds, seed=0):
    return torch.randn(rounds, 3, generator=torch.Generator().manual_seed(seed))
