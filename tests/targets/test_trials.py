"""The search for toy sizes is bounded, whatever the model does."""

import pytest
import torch
import torch._dynamo  # ops on meta import it, which would itself outgrow these small budgets

from shapetrace import UsageError
from shapetrace.cli import terminal
from shapetrace.targets import prepare, trials, watchdog
from shapetrace.targets.trials import TOO_LARGE, Trials

MEGABYTE = 1 << 20


def model(line):
    return f"""
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, configs):
        super().__init__()
        {line}

    def forward(self, x_enc, x_mark_enc, x_dec, x_mark_dec):
        return x_enc * 2
"""


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: torch.zeros(10**7, 10**7),
        lambda: torch.randn((10**7, 10**7), device="cpu"),
        lambda: torch.nn.Linear(10**7, 10**7),
        lambda: torch.ones(1).expand(10**7, 10**7).contiguous(),
        lambda: torch.ones(9).repeat(10**7, 10**7),
        lambda: torch.ones(200_000, 1) + torch.ones(200_000),
        lambda: torch.ones(200_000, 1) @ torch.ones(1, 200_000),
        lambda: torch.einsum("i,j->ij", torch.ones(200_000), torch.ones(200_000)),
        lambda: torch.nn.functional.linear(torch.ones(200_000, 1), torch.ones(200_000, 1)),
        lambda: [torch.ones(1000) for _ in range(10**9)],
    ],
    ids=range(10),
)
def test_memory_is_refused_before_it_is_taken(attempt):
    assert Trials("cpu", False, 8 * MEGABYTE).run(attempt) == TOO_LARGE


def test_large_operands_with_a_small_result_are_not_tried_on_meta(monkeypatch):
    monkeypatch.setattr(trials, "_bytes_needed", lambda *call: pytest.fail("tried on meta"))
    x = torch.ones(100, 100)

    def attempt():
        return x + x, torch.nn.functional.linear(x, x), torch.einsum("ij,jk->ik", x, x)

    assert Trials("cpu", False, 8 * MEGABYTE).run(attempt) is None


def test_views_and_meta_tensors_cost_nothing():
    def attempt():
        x = torch.ones(MEGABYTE)
        torch.empty(10**7, 10**7, device="meta").normal_()
        with torch.device("meta"):
            torch.nn.Linear(10**7, 10**7)
        return [(x.view(-1, 2), x.detach(), x[1:], x.expand(10**6, -1), x.contiguous()) for _ in range(50)]

    assert Trials("cpu", False, 8 * MEGABYTE).run(attempt) is None


def test_work_is_bounded_past_the_models_own_handlers(monkeypatch):
    monkeypatch.setattr(trials, "_MOST_WORK", 10**6)
    rounds = []

    def attempt():
        x = torch.ones(10**4)
        while True:
            try:
                rounds.append(x.add_(1))
            except Exception:
                continue

    assert Trials("cpu", False).run(attempt) == TOO_LARGE
    assert len(rounds) < 100


def test_a_model_that_is_large_at_any_sizes_gets_a_message_after_a_few_trials(project, refused, monkeypatch):
    project({"m.py": model("self.big = nn.Linear(configs.d_model * 10**5, configs.seq_len * 10**5)")})
    started = []
    monkeypatch.setattr(trials, "announce_trial", started.append)
    assert "--toy gave up: at its smallest sizes Model still allocates more" in refused("run m.py --toy")
    assert len(started) == 3


def test_a_failure_is_shown_at_sizes_that_are_within_the_budget(project):
    project({"m.py": model("assert configs.d_model > 18, 'narrow'; self.big = torch.ones(10**7, 10**7)")})
    with pytest.raises(UsageError, match="AssertionError: narrow"):
        prepare("m.py", True)


def test_an_endless_python_loop_ends_the_search(project, refused, monkeypatch):
    monkeypatch.setattr(watchdog, "MOST_SECONDS", 0)
    project({"m.py": model("while True: pass")})
    assert "its trials took more than 0 seconds" in refused("run m.py --toy")


def test_memory_outside_torch_ends_the_search(monkeypatch):
    held = []
    monkeypatch.setattr(watchdog, "_peak_memory", lambda: len(held) * MEGABYTE)

    def attempt():
        while True:
            held.append(None)

    with pytest.raises(UsageError, match="GB of memory"):
        Trials("cpu", False).run(attempt)


def test_a_slow_search_shows_its_trials_in_a_log(project, command, monkeypatch):
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    project({"m.py": model("assert configs.d_model % 8 == 0")})
    assert command("run m.py --toy").err.splitlines() == [
        "shapetrace: Trial 1: seq_len=16, pred_len=8, d_model=18",
        "shapetrace: Trial 2: seq_len=16, pred_len=8, d_model=40",
    ]
