"""Whole pages, as they are printed."""

import re
from functools import partial

import torch
from torch import nn
from toys import toy

import shapetrace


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
    total = lines(toy("autoformer"), "AutoCorrelation.time_delay_agg_inference")[4]
    assert total.endswith("+sum_i=0^top_k-1values[b,h,e,(t+delay[b,i])bmodseq_len]weights[b,i]")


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
