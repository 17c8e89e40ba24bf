"""Which of the source's names a size is shown by, in the whole report and on one page."""

import math
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import shapetrace
from shapetrace.analysis.local_names import as_seen_from, size_texts
from shapetrace.records.schema import tensors_in
from shapetrace.report.views.report import Report

PATCHES = "(seq_len-patch_len)//stride+1"


def shown(trace, name=None):
    """The axes of what a call returns, as its page has them. Without a name, as the overview does."""
    call = next(call for call in trace.run.calls if name in (None, call.name))
    run = as_seen_from(trace.run, call) if name else trace.run
    return [size_texts(run, tensor) for tensor in tensors_in(call.result)]


def attend(queries, values):
    _, L, _ = queries.shape
    S = values.shape[1]
    return (queries @ queries.transpose(1, 2)).view(-1, L, S) @ values


class Patched(nn.Module):
    def __init__(self, patch_len, stride):
        super().__init__()
        self.patch_len, self.stride = patch_len, stride

    def forward(self, x):
        patches = x.unfold(1, self.patch_len, self.stride)
        return attend(patches, patches)


class Commented(Patched):
    def forward(self, x):
        # z: [bs x patch_num x patch_len]
        z = x.unfold(1, self.patch_len, self.stride)
        return attend(z, z)


class StaleComment(Patched):
    def forward(self, x):
        # z: [bs x patch_len x patch_num]
        z = x.unfold(1, self.patch_len, self.stride)
        return attend(z, z)


class Handed(Patched):
    def __init__(self, seq_len, patch_len, stride):
        super().__init__(patch_len, stride)
        self.mix = nn.Conv1d((seq_len - patch_len) // stride + 1, 3, 1)

    def forward(self, x):
        patches = x.unfold(1, self.patch_len, self.stride)
        return patches, self.mix(patches)


class Counted(Handed):
    def __init__(self, seq_len, patch_len, stride):
        super().__init__(seq_len, patch_len, stride)
        self.windows = (seq_len - patch_len) // stride
        self.windows += 1


def patched(cls, **more):
    model = shapetrace.build(cls, patch_len=4, stride=2, **more)
    return shapetrace.trace(model, torch.ones(2, 12), axes={"x": "B seq_len"})


@pytest.mark.parametrize(
    ("cls", "more", "name"),
    [
        (Patched, {}, PATCHES),
        (Commented, {}, "patch_num"),
        (StaleComment, {}, PATCHES),
        (Handed, {"seq_len": 12}, PATCHES),
        (Counted, {"seq_len": 12}, "windows"),
    ],
)
def test_a_name_for_the_whole_report_is_about_that_size(cls, more, name):
    assert shown(patched(cls, **more))[0] == ("B", name, "patch_len")


def test_a_page_uses_its_own_functions_name_and_defines_it():
    trace = patched(Commented)
    assert shown(trace, "attend") == [("B", "L", "patch_len")]
    assert shown(trace, "Commented.forward") == [("B", "patch_num", "patch_len")]
    page = next(page for page in Report(trace.run, "en", None).pages if page.name == "attend")
    assert [(row.name, row.value, row.definition) for row in page.sizes] == [
        (name, 5, f"patch_num = {PATCHES}") for name in "LS"
    ]


def test_self_attention_has_its_queries_and_its_keys_by_their_own_names():
    def weigh(queries, keys, values):
        _, L, _ = queries.shape
        _, S, _ = values.shape
        weights = torch.einsum("ble,bse->bls", queries, keys).softmax(-1)
        return weights, weights @ values, L + S

    class Attending(Patched):
        def forward(self, x):
            x = x.unfold(-1, self.patch_len, self.stride)
            return weigh(x.sin(), x.cos(), x.exp())

    assert shown(patched(Attending), "weigh") == [("B", "L", "S"), ("B", "L", "patch_len")]


class Square(nn.Module):
    def __init__(self, kernel, stride):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, kernel, stride)

    def forward(self, x):
        x = self.conv(x)
        *_, height, width = x.shape
        flat = x.flatten(2)
        return x, x.transpose(2, 3), x.mean(2), flat, flat.reshape(-1, 4, width, height)


def test_two_names_for_one_size_go_with_their_axes():
    model = shapetrace.build(Square, kernel=3, stride=2)
    trace = shapetrace.trace(model, torch.ones(2, 3, 9, 9), axes={"x": "B 3 size size"})
    assert [axes[2:] for axes in shown(trace, "Square.forward")] == [
        ("height", "width"),
        ("width", "height"),
        ("width",),
        ("height*width",),
        ("width", "height"),
    ]
    assert shown(trace)[0][2:] == ("(size-kernel)//stride+1",) * 2


def halve(x):
    length = x.shape[1]
    return x * length, x[:, : length // 2 * 2 : 2]


def test_a_variable_names_only_what_it_held_in_that_call():
    def model(x):
        return halve(halve(x[:, : x.shape[1] // 2])[1])

    trace = shapetrace.trace(model, torch.ones(2, 16), axes={"x": "B seq_len"})
    same, halved = shown(trace, "halve")
    assert same == ("B", "length") and "length" not in halved


class Heads(nn.Module):
    def __init__(self, d_model, n_heads):
        super().__init__()
        self.n_heads, self.head_dim = n_heads, d_model // n_heads

    def forward(self, x):
        return x.view(x.shape[0], self.n_heads, -1)


class KeysAndValues(Heads):
    def __init__(self, d_model, n_heads):
        nn.Module.__init__(self)
        self.n_heads = n_heads
        self.d_keys = d_model // n_heads
        self.d_values = d_model // n_heads


@pytest.mark.parametrize(("cls", "name"), [(Heads, "head_dim"), (KeysAndValues, "d_model/n_heads")])
def test_a_quotient_takes_its_name_unless_two_have_equal_claims(cls, name):
    model = shapetrace.build(cls, d_model=8, n_heads=2)
    assert shown(shapetrace.trace(model, torch.ones(3, 8), axes={"x": "B d_model"})) == [
        ("B", "n_heads", name)
    ]


@dataclass
class Settings:
    d_model: int
    expand: int

    def __post_init__(self):
        self.d_inner = int(self.expand * self.d_model)


def test_a_derived_setting_keeps_its_name():
    def make(d_model, expand):
        settings = Settings(d_model, expand)
        return nn.Sequential(
            nn.Linear(d_model, settings.d_inner), nn.Linear(settings.d_inner, 2 * settings.d_inner)
        )

    trace = shapetrace.trace(shapetrace.build(make, d_model=4, expand=3), torch.ones(2, 4))
    assert shown(trace)[0][1] == "2*d_inner"
    assert trace.run.sizes["d_inner"].definition == "d_model*expand"


class Strongest(nn.Module):
    def __init__(self, top_k, is_used):
        super().__init__()
        if is_used:
            self.kept = top_k

    def forward(self, x):
        top_k = int(math.log(x.shape[1]))
        return x.topk(top_k).values


def strongest(is_used):
    model = shapetrace.build(Strongest, top_k=5, is_used=is_used)
    return shapetrace.trace(model, torch.ones(2, 12), axes={"x": "B L"})


def test_a_setting_that_the_model_never_took_leaves_its_name_free():
    assert strongest(False).sizes == {"B": 2, "L": 12, "top_k": 2}


def test_a_numbered_name_is_defined_and_said_to_be_ours():
    row = Report(strongest(True).run, "en", None).overview.sizes[-1]
    assert (row.name, row.definition) == ("top_k_2", "top_k = int(math.log(x.shape[1]))")
    assert "The variable top_k of Strongest.forward. The number is added here" in str(row.meaning)


def test_a_credential_in_the_defining_statement_stays_masked():
    def model(x):
        n = int(len(dict(api_key="hunter2-hunter2-hunter2")) * math.log(x.shape[1]))  # noqa: C408
        return x[:, :n].repeat(1, n)

    sizes = shapetrace.trace(model, torch.ones(2, 12), axes={"x": "B L"}).run.sizes
    assert "api_key" in sizes["n"].binding.code and "hunter2" not in repr(sizes)


@pytest.mark.parametrize(("axes", "flat"), [("B 1 T", "B*T"), ("B _ T", None)])
def test_an_input_axis_given_as_a_number_is_a_constant(axes, flat):
    trace = shapetrace.trace(lambda x: x.flatten(), torch.ones(2, 1, 5), axes={"x": axes})
    assert trace.outputs[0].axes == (flat,)


def test_a_number_takes_the_name_that_it_meets():
    model = shapetrace.build(nn.Linear, in_features=5, out_features=2)
    trace = shapetrace.trace(lambda x: model(x).flatten(), torch.ones(2, 3, 5), axes={"x": "B 3 5"})
    assert trace.inputs["x"][0].axes == ("B", None, "in_features")
    assert trace.outputs[0].axes == ("3*B*out_features",)


def test_a_loop_is_counted_in_the_name_that_it_runs_over():
    def rows(x, weight, H, W):
        grid = x.view(len(x), H, W)
        return [grid[:, i] @ weight for i in range(H)]

    def model(x):
        side = (x.shape[1] - 1) // x.shape[0] + 1
        return rows(x[:, :1].repeat(1, side * side), torch.ones(side), side, side)

    run = shapetrace.trace(model, torch.ones(2, 6), axes={"x": "batch_size image_size"}).run
    page = next(page for page in Report(run, "en", None).pages if page.name == "rows")
    assert str(page.cost[0]) == "multiply-adds H·batch_size·W = 18"


class OneSide(Square):
    def __init__(self, size, kernel, stride):
        super().__init__(kernel, stride)
        self.out_h = (size - kernel) // stride + 1

    def forward(self, x):
        height = self.out_h
        return self.conv(x) / height


def test_the_name_of_one_side_is_not_given_to_both():
    model = shapetrace.build(OneSide, size=9, kernel=3, stride=2)
    trace = shapetrace.trace(model, torch.ones(2, 3, 9, 9), axes={"x": "B 3 size size"})
    assert shown(trace, "OneSide.forward")[0][2:] == ("(size-kernel)//stride+1",) * 2
