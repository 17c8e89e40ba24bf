"""Whole pages, as they are printed."""

import math
import re
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import toy

import shapetrace
from shapetrace.report.views.report import Report


def lines(trace, page=None):
    """The LaTeX without what only sets its type."""
    markup = r"\\(mathrm|begin\{aligned\}|end\{aligned\}|quad|cdot|[Bb]igg?[lr]|left\b|right\b|\\)|[\s{}&\\]"
    return [re.sub(markup, "", equation.latex) for equation in trace.equations(page)]


def test_moves_are_folded_into_the_layers_of_dlinear():
    assert lines(toy("dlinear"), "DLinear.encoder") == [
        "[seasonal_init,trend_init]=decompsition(x)",
        "seasonal_output[b,c,p]=sum_tW^Seasonal[p,t]seasonal_init[b,t,c]+b^Seasonal[p]",
        "trend_output[b,c,p]=sum_tW^Trend[p,t]trend_init[b,t,c]+b^Trend[p]",
        "return[b,p,c]=seasonal_output[b,c,p]+trend_output[b,c,p]",
    ]


def test_a_loop_over_layers_is_one_line_for_all_its_ops():
    trace = toy("dlinear", individual=True)
    line = (
        "trend_output[b,i,p]leftarrowsum_tW_i^Trend[p,t]trend_init[b,t,i]+b_i^Trend[p],i=0,ldots,channels-1"
    )
    equation = trace.equations("DLinear.encoder")[lines(trace, "DLinear.encoder").index(line)]
    assert equation.checked
    channels = trace.run.sizes["enc_in"].value
    assert [op.name for op in equation.ops] == ["permute", *["getitem", "linear", "setitem"] * channels]


def test_a_norm_goes_by_its_name_and_a_second_index_is_primed():
    assert lines(toy("autoformer"), "my_Layernorm.forward")[:2] == [
        "x_hat[b,t,:]=LayerNorm(x[b,t,:])",
        "return[b,t,d]=x_hat[b,t,d]-frac1seq_lensum_t'x_hat[b,t',d]",
    ]


def test_a_running_total_is_a_sum():
    total = lines(toy("autoformer"), "AutoCorrelation.time_delay_agg_inference")[3]
    assert total == "delays_agg[b,h,e,t]=sum_i=0^top_k-1values[b,h,e,(t+delay[b,i])bmodseq_len]weights[b,i]"


def test_a_line_that_only_rearranges_what_a_call_returned_has_no_mark():
    trace = toy("autoformer")
    pairs = zip(lines(trace, "AutoCorrelation.forward"), trace.equations("AutoCorrelation.forward"))
    assert {equation.checked for line, equation in pairs if "time_delay_agg" in line} == {False}


def test_a_scan_in_place_is_one_recurrence():
    def forward(x):
        h = x.clone()
        for t in range(1, x.shape[1]):
            h[:, t].addcmul_(x[:, t], h[:, t - 1])
        return h

    [line] = lines(shapetrace.trace(forward, torch.randn(1, 6), axes={"x": "B T"}))
    assert line.startswith("h_t[b,s]=begincasesh_t-1[b,t]+") and line.endswith("t=1,ldots,T-1,h_0=x")


def test_attention_keeps_the_letters_of_einsum_and_the_names_of_its_arguments():
    class Attention(nn.Module):
        def forward(self, queries, keys, values):
            scale = queries.shape[-1] ** -0.5
            scores = torch.einsum("blhe,bshe->bhls", queries, keys)
            A = nn.functional.dropout(torch.softmax(scale * scores, dim=-1), training=False)
            V = torch.einsum("bhls,bshd->blhd", A, values)
            return V.contiguous()

    x = torch.randn(2, 5, 3, 4)
    assert lines(shapetrace.trace(Attention(), (x, x, x))) == [
        "A[b,h,l,s]=softmax_s(scalesum_equeries[b,l,h,e]keys[b,s,h,e])",
        "V[b,l,h,d]=sum_sA[b,h,l,s]values[b,s,h,d]",
    ]


class Recurrent(nn.Module):
    def __init__(self, layer, H):
        super().__init__()
        self.rnn = layer(3, H, batch_first=True)

    def forward(self, x):
        return self.rnn(x)[0]


def test_a_recurrent_layer_shows_its_gates_with_their_offsets_by_name():
    for layer, gates in (nn.GRU, "zrg"), (nn.LSTM, "ifgoc"):
        model = shapetrace.build(partial(Recurrent, layer), H=5)
        trace = shapetrace.trace(model, torch.randn(2, 4, 3), axes={"x": "B,T,C"})
        [text], [equation] = lines(trace), trace.equations()
        assert equation.checked and "+2H" in text and "10" not in text
        assert all(re.search(rf"{gate}\[b,t,\w\]=", text) for gate in gates)


def test_a_row_of_a_loop_is_passed_as_a_slice():
    class Cell(nn.Module):
        def forward(self, row, h):
            return (row * h).tanh() + row

    class Scan(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = Cell()

        def forward(self, x, h):
            for row in x:
                h = self.cell(row, h)
            return h

    trace = shapetrace.trace(Scan(), (torch.randn(6, 3), torch.randn(3)))
    assert lines(trace, "Scan.forward") == ["h_i=cell(x[i,:],h_i-1),i=0,ldots,5,h_-1=h"]


def test_a_write_through_a_view_defines_the_whole_tensor():
    def forward(x):
        y = x.exp()
        y[:, 1].mul_(2)
        return y.sum(0)

    assert "y'[b,t]=begincases2y[b,1]t=1y[b,t]otherwiseendcases" in lines(
        shapetrace.trace(forward, torch.randn(2, 5), axes={"x": "B T"})
    )


def test_an_argument_that_a_child_call_changes_is_defined():
    def halve(y):
        y[0].div_(2)

    def shift(y):
        y -= y.mean()
        y *= y.exp().sum()

    def forward(x):
        y = x.exp()
        shift(y)
        halve(y)
        return y.sum(0)

    text = " ".join(lines(shapetrace.trace(forward, torch.randn(2, 5)), "forward"))
    assert "y'=updated^shift(y)" in text and re.search(r"y''\[\w,\w\]=begincases", text)


def test_an_axis_keeps_its_letter_and_no_index_takes_a_name_that_is_shown():
    def forward(x, t):
        k = x.shape[1]
        wide = x.repeat(1, 1, 2).exp().cumsum(1)
        return (wide[:, :k] * t).roll(k - 2, 1).sum(-1), x.tanh().sum(-1), wide

    trace = shapetrace.trace(forward, (torch.randn(2, 5, 3), torch.randn(())), axes={"x": "B T d_model"})
    wide, rolled, plain = lines(trace)
    letter = re.fullmatch(r"wide\[b,t,.*exp\(x\[b,t',(\w)\]\)", wide)[1]
    assert f"tanh(x[b,t,{letter}])" in plain
    assert "[b,t" not in rolled and "]t" in rolled


def test_a_size_that_the_source_reads_is_named():
    def forward(q, k):
        k = k.mT
        return q @ k * (1.0 / math.sqrt(k.size(-2))) + q.flip(0).sum(-1) / q.shape[0]

    trace = shapetrace.trace(forward, (torch.randn(5, 3), torch.randn(5, 3)), axes={"q": "T E", "k": "T E"})
    text = " ".join(lines(trace))
    assert "frac1sqrtE" in text and "T-1-t" in text and not re.search("[2-9]", text)


class Windows(nn.Module):
    def __init__(self, width, step, gap):
        super().__init__()
        self.pool, self.last = nn.AvgPool1d(width, stride=step), 5
        self.conv = nn.Conv1d(2, 2, 2, padding=gap, dilation=gap)
        self.up = nn.ConvTranspose1d(2, 2, 3, 2)

    def forward(self, x):
        y = self.pool(x)
        z = self.conv(y)
        return self.up(z), nn.functional.max_pool1d(x, self.last)


def test_windows_go_by_their_names_whose_values_the_page_gives():
    trace = shapetrace.trace(Windows(4, 3, 6), torch.randn(1, 2, 31))
    pool, conv, up, most = lines(trace)
    assert "frac1widthsum_k=0^width-1" in pool and "step" in pool and "gapk-gap" in conv and "last-1" in most
    assert "=2" in up and "floor" not in up and "mod" not in up
    key = str(Report(trace.run).equations.of("Windows.forward").key[0])
    assert all(part in key for part in ("width = 4", "step = 3", "gap = 6", "last = 5"))


def test_a_loop_goes_by_the_length_of_its_series_and_gives_its_counter_once():
    def forward(x, h_t):
        c_t = h_t * 2
        for t in range(x.size(0)):
            c_t = (c_t + x[t] + torch.eye(3)).tanh()
        return c_t

    trace = shapetrace.trace(forward, (torch.randn(5, 3, 3), torch.randn(3, 3)), axes={"x": "T N N"})
    text = lines(trace)[-1]
    assert text.startswith("c_t[") and "c_t-1[" in text and "mathbf1[" in text
    assert text.endswith("t=0,ldots,T-1,c_-1=c")


def test_a_norm_in_training_has_no_line_for_its_count_of_batches():
    assert len(lines(shapetrace.trace(nn.Sequential(nn.BatchNorm1d(3)), torch.randn(4, 3)))) == 1


def test_two_rounds_are_given_no_rule_or_name_that_only_fits_by_chance():
    def forward(x, rounds):
        ys = []
        for i in range(rounds):
            y = (x + (11, 4)[i]).exp()
            ys.append(y)
        return ys[0] * ys[1]

    each, product = lines(shapetrace.trace(forward, (torch.randn(3), 2)))
    assert "[11,4][i]" in each and "rounds-1" in each
    assert "_1[" in product and "rounds" not in product


def normed(x, two=2):
    return x.norm(dim=-1) / two


def repeated(x, two=2):
    return x.repeat_interleave(2, 2).roll(two, 1).exp()


def rolled_twice(x, two=2):
    return x.roll(two, 0).roll((2,), (1,)).exp()


def rolled_back(x, two=2):
    return x[:, two:].roll(-2, 2).exp()


def grouped(x, two=2):
    return nn.functional.conv1d(x, torch.ones(6, 2, 3), stride=two, groups=3)


@pytest.mark.parametrize("forward", [normed, repeated, rolled_twice, rolled_back, grouped])
def test_a_number_does_not_take_the_name_of_another_that_equals_it(forward):
    def printed(two):
        return lines(shapetrace.trace(forward, (torch.ones(3, 6, 9), two)))[-1]

    assert printed(5).count("two") == 1 and "two" not in printed(2)


def test_a_name_has_one_value_on_a_page():
    own = SimpleNamespace(gain=2, shift=7, inner=SimpleNamespace(gain=3))

    def forward(x):
        T, shift = 4, 5
        return x * own.gain, x * own.inner.gain, x * own.shift, x * shift, x * math.log(T)

    printed = lines(shapetrace.trace(forward, torch.ones(6), axes={"x": "T"}))
    assert [re.search("=(.*)x", line)[1] for line in printed] == ["gain", "3", "7", "shift", "1.386"]


@pytest.mark.parametrize(
    ("norm", "expected"),
    [
        (lambda x, y, own: F.layer_norm(x, (3,), own.float(), own), "LayerNorm(x[b,:])"),
        (lambda x, y, own: F.layer_norm(x, (3,), y, y.exp()), "LayerNorm_d(x[b,d])y[d]+exp(y[d])"),
        (lambda x, y, own: F.layer_norm(x, (3,), own, y), "LayerNorm_d(x[b,d])+y[d]"),
        (lambda x, y, own: F.batch_norm(x, None, None, y, training=True), "BatchNorm_b(x[b,d])y[d]"),
        (lambda x, y, own: F.batch_norm(x, y, y.exp(), eps=0.5), "fracx[b,d]-y[d]sqrtexp(y[d])+0.5"),
    ],
)
def test_a_norm_s_name_hides_only_what_is_stored(norm, expected):
    model = type("Net", (nn.Module,), {"forward": lambda self, x, y: norm(x, y, self.own)})()
    model.own = nn.Parameter(torch.rand(3))
    trace = shapetrace.trace(model, (torch.randn(4, 3), torch.randn(3)), axes={"x": "B D", "y": "D"})
    assert lines(trace)[-1].partition("=")[2] == expected and trace.equations()[-1].checked


def test_a_computed_index_gets_no_modulo_that_the_code_lacks():
    class Nearest(nn.Module):
        def forward(self, x, code):
            return code[x.argmin(-1)]

    [line] = lines(shapetrace.trace(Nearest(), (torch.randn(2, 4), torch.randn(4, 3))))
    assert "argmin" in line and "mod" not in line
