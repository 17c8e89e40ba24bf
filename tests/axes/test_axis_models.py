"""Names on whole models: built or not, cached, copied, and read from awkward source."""

import argparse
import cProfile
import dataclasses
import functools
import itertools
import math
import os
import pstats
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import shapetrace
from shapetrace.models.dlinear import DLinear
from shapetrace.records.schema import Binding, SizeName
from shapetrace.targets import prepare


def output_axes(model, shape=(2, 12, 4), axes="B L C"):
    return shapetrace.trace(model, torch.ones(shape), axes={"x": axes}).outputs[0].axes


def weights(trace):
    return {tensor.label: tensor.axes for tensor in trace.tensors if tensor.label}


def test_the_toys_are_named_although_their_sizes_tie():
    dlinear = prepare("dlinear", True).trace()
    assert dlinear.outputs[0].axes == ("B", "pred_len", "enc_in")
    assert weights(dlinear)["Linear_Trend.weight"] == ("pred_len", "seq_len")
    assert ("B", "seq_len+moving_avg-1", "enc_in") in {tensor.axes for tensor in dlinear.tensors}

    autoformer = prepare("autoformer", True).trace()
    queries = next(t for t in autoformer.tensors if "queries" in t.names and len(t.shape) == 4)
    assert queries.axes == ("B", "seq_len", "n_heads", "d_model/n_heads")
    function = "AutoCorrelation.time_delay_agg_inference"
    assert autoformer.run.sizes["top_k"] == SizeName(
        2, "variable", None, Binding("top_k", function, "top_k = int(self.factor * math.log(L))")
    )


class Mixer(nn.Module):
    def __init__(self, length=12, horizon=4):
        super().__init__()
        self.horizon = horizon
        self.linear = nn.Linear(length, horizon)

    def forward(self, x):
        return self.linear(x.mT).repeat(1, 1, self.horizon)


def test_without_build_a_weight_is_named_where_it_meets_a_name():
    trace = shapetrace.trace(Mixer(), torch.ones(2, 12, 4), axes={"x": "B L C"})
    assert weights(trace)["linear.weight"] == (None, "L")
    assert trace.outputs[0].axes == ("B", "C", None)


def test_without_any_name_there_are_only_numbers():
    trace = shapetrace.trace(Mixer(), torch.ones(2, 12, 4))
    assert not trace.sizes and not any(any(tensor.axes) for tensor in trace.tensors)
    assert all(op.action for op in trace.run.ops)


def test_a_function_that_calls_a_built_model_gets_its_names():
    model = shapetrace.build(Mixer, length=12, horizon=4)
    assert output_axes(lambda x: model(x)) == ("B", "C", "horizon**2")


@dataclasses.dataclass(frozen=True)
class Frozen:
    length: int = 12
    horizon: int = 4


class Defaults:
    length = 12
    horizon = 4


@pytest.mark.parametrize("configs", [argparse.Namespace(length=12, horizon=4), Frozen(), Defaults()])
def test_the_ints_in_a_settings_object_are_named(configs):
    model = shapetrace.build(lambda configs: Mixer(configs.length, configs.horizon), configs=configs)
    assert output_axes(model) == ("B", "C", "horizon**2")
    assert type(configs.length) is int


def test_lists_are_named_item_by_item_and_flags_not_at_all():
    def make(widths, bias):
        assert bias is True
        return nn.Sequential(*(nn.Conv1d(a, b, 3, bias=bias) for a, b in itertools.pairwise(widths)))

    model = shapetrace.build(make, widths=[4, 4, 4], bias=True)
    trace = shapetrace.trace(model, torch.ones(2, 4, 9), axes={"input": "B _ L"})
    assert trace.inputs["input"][0].axes == ("B", "widths_0", "L")
    assert trace.outputs[0].axes == ("B", "widths_2", "L-4")


class Research(nn.Module):
    def __init__(self, d, length, patch=4):
        super().__init__()
        self.patch = patch
        self.patch_num = int((length - patch) / 2 + 2)
        self.segments = math.ceil(1.0 * length / 12)
        self.modes = min(d, length // 2)
        self.legacy = nn.Parameter(torch.Tensor(d, self.patch_num))
        self.register_buffer("table", torch.zeros(length, d).cuda().T.unsqueeze(0))

    def forward(self, x):
        sizes = (x.shape[0] * self.segments, self.patch * x.shape[0], self.modes)
        return self.legacy + 0, self.table + 0, torch.zeros(sizes)


def test_sizes_survive_what_constructors_do_to_them():
    trace = shapetrace.trace(shapetrace.build(Research, d=4, length=36), torch.ones(3), axes={"x": "B"})
    assert [tensor.axes for tensor in trace.outputs] == [
        ("d", "length//2"),
        (None, "d", "length"),
        ("B*((length+11)//12)", "4*B", "min(d, length//2)"),
    ]


class Heads(nn.Module):
    def __init__(self, d, h, checked):
        super().__init__()
        if checked == "remainder":
            assert d % h == 0
        if checked == "product":
            if (d // h) * h != d:
                raise ValueError
            self.is_checked = True
        self.project = nn.Linear(4, d // h)

    def forward(self, x):
        return self.project(x)


@pytest.mark.parametrize(("checked", "name"), [("remainder", "d/h"), ("product", "d/h"), (None, "d//h")])
def test_a_division_is_exact_only_where_the_model_makes_sure(checked, name):
    assert output_axes(shapetrace.build(Heads, d=8, h=2, checked=checked))[2] == name


class SometimesChecked(nn.Module):
    def __init__(self, d, h):
        super().__init__()
        self.d, self.h = d, h

    def forward(self, x, checks):
        if checks:
            assert self.d % self.h == 0
        return x.new_zeros(self.d // self.h)


def test_what_one_trace_has_checked_does_not_hold_in_the_next():
    model = shapetrace.build(SometimesChecked, d=8, h=2)
    traces = [shapetrace.trace(model, (torch.ones(1), checks)) for checks in (True, False)]
    assert [trace.outputs[0].axes for trace in traces] == [("d/h",), ("d//h",)]


class Block(nn.Module):
    expansion = 4

    def __init__(self, width, keep):
        super().__init__()
        self.keep = keep
        self.linear = nn.Linear(4, width * self.expansion)

    def forward(self, x):
        return self.linear(x)[:, -self.keep :]


def test_a_class_constant_is_a_constant_and_minus_zero_is_no_count():
    assert output_axes(shapetrace.build(Block, width=3, keep=0)) == ("B", None, "4*width")


class Autoregressive(nn.Module):
    def __init__(self, horizon):
        super().__init__()
        self.horizon = horizon

    def forward(self, x):
        for _ in range(self.horizon):
            x = torch.cat([x, x[:, -1:] * 2], dim=1)
        return x + 1


def test_what_a_loop_joins_up_is_named_after_its_number_of_rounds():
    trace = shapetrace.trace(shapetrace.build(Autoregressive, horizon=3), torch.ones(2, 5), axes={"x": "B L"})
    assert [op.outputs[0].axes[1] for op in trace.ops if op.name == "cat"] == ["L+1", "L+2", None]
    assert trace.outputs[0].axes == ("B", "L+horizon")


class Remembering(nn.Module):
    length = None

    def forward(self, x):
        if self.length is None:
            self.length = x.shape[0]
        return torch.zeros(self.length)


def test_a_size_kept_from_an_earlier_run_has_no_name():
    model = Remembering()
    for axes, expected in (("B L", "B"), ("L B", None)):
        with shapetrace.record(model, axes={"x": axes}) as recording:
            model(torch.ones(4, 4))
        assert recording.trace.outputs[0].axes == (expected,)


def test_a_size_cached_from_another_model_has_no_name():
    @functools.cache
    def same(size):
        return size

    class Cached(nn.Module):
        def __init__(self, **sizes):
            super().__init__()
            [self.size] = sizes.values()

        def forward(self, x):
            return x.new_zeros(same(self.size))

    assert output_axes(shapetrace.build(Cached, width=5)) == ("width",)
    assert output_axes(shapetrace.build(Cached, depth=5)) == (None,)


def test_a_reshape_does_not_trust_a_name_from_a_cache():
    same = functools.cache(lambda size, _: size)

    def model(x):
        same(x.shape[0], None)
        return x.view(x.shape[0], same(x.shape[1], None))

    assert output_axes(model, (4, 4), "B L") == ("B", "L")


def test_a_variable_never_takes_a_name_that_has_another_value():
    def model(x):
        parts = []
        for power in (0.5, 0.25):
            L = int(x.shape[1] ** power)
            parts.append(torch.ones(L))
        return parts

    trace = shapetrace.trace(model, torch.ones(2, 16), axes={"x": "B L"})
    assert [tensor.axes for tensor in trace.outputs] == [("L_2",), ("L_3",)]
    assert trace.sizes == {"B": 2, "L": 16, "L_2": 4, "L_3": 2}


def test_a_variable_never_takes_a_name_that_another_function_gives_another_size():
    def windows(x):
        count = int(x.shape[1] ** 0.5)
        return torch.ones(count)

    def model(x):
        count = x.shape[0]
        return windows(x.view(count, -1))

    trace = shapetrace.trace(model, torch.ones(2, 16), axes={"x": "B L"})
    assert trace.outputs[0].axes == ("count_2",)


class Patches(nn.Module):
    def __init__(self, patch_len, stride, d_model):
        super().__init__()
        self.patch_len, self.stride, self.d_model = patch_len, stride, d_model

    def forward(self, x):
        patches = x.unfold(1, self.patch_len, self.stride)
        patch_num = patches.shape[1]
        return torch.zeros(patch_num, patch_num * self.d_model)


def test_a_long_expression_is_abbreviated_in_the_sources_own_names():
    model = shapetrace.build(Patches, patch_len=4, stride=2, d_model=8)
    trace = shapetrace.trace(model, torch.ones(2, 12), axes={"x": "B seq_len"})
    short = [trace.run.abbreviations[axis] for axis in trace.outputs[0].axes]
    assert short == ["patch_num", "d_model*patch_num"]
    assert trace.run.sizes["patch_num"].definition == "(seq_len-patch_len)//stride+1"


def test_expressions_do_not_grow_without_bound():
    def model(x, rounds):
        for _ in range(rounds):
            length = x.shape[-1]
            x = F.pad(x, (0, length % 3 + 1))[..., : length * length // (length - x.shape[0] + 1) + 1]
            x = x[..., -(length // 2 + 9) :]
        return x

    def calls_made(rounds):
        with cProfile.Profile() as profile:
            trace = shapetrace.trace(model, (torch.ones(2, 40), rounds), axes={"x": "B L"}, values=False)
        assert max(len(axis or "") for tensor in trace.tensors for axis in tensor.axes) < 300
        return pstats.Stats(profile).total_calls

    assert calls_made(400) < 30 * calls_made(40)


def test_names_do_not_depend_on_hash_order():
    code = (
        "from shapetrace.targets import prepare\n"
        "run = prepare('autoformer-encoder', True, {'distil': True}).trace().run\n"
        "print([tensor.axes for tensor in run.tensors], run.sizes, run.abbreviations)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    run = prepare("autoformer-encoder", True, {"distil": True}).trace().run
    assert printed.stdout == f"{[tensor.axes for tensor in run.tensors]} {run.sizes} {run.abbreviations}\n"


def test_a_transformers_model_is_named_from_its_configuration():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_embd=8, n_head=2, n_layer=1, n_positions=8, vocab_size=8)
    model = shapetrace.build(transformers.GPT2LMHeadModel, config=config).eval()
    trace = shapetrace.trace(model, torch.zeros(2, 8, dtype=torch.long), axes={"input_ids": "B L"})
    assert trace.outputs[0].axes == ("B", "L", "vocab_size")
    assert ("B", "n_head", "L", "n_embd/n_head") in {tensor.axes for tensor in trace.tensors}


def test_a_plain_attribute_is_not_taken_for_a_constant_because_the_run_fixes_its_value():
    trace = shapetrace.trace(DLinear(6, 2, 3, 3), torch.ones(2, 6, 3), axes={"x_enc": "B seq_len enc_in"})
    results = {op.name: op.outputs[0].axes for op in trace.ops}
    assert results["cat"] == ("B", None, "enc_in")
    assert results["avg_pool1d"] == ("B", "enc_in", "seq_len")
