"""Which cells are drawn as the past, the truth and the forecast, for outputs of various layouts."""

import numpy as np
import pytest
from test_line_charts import texts
from test_plotted_numbers import Forecaster, layers, noise, plots

import shapetrace
from shapetrace.capture.tensors import samples
from shapetrace.report.views.report import Report
from shapetrace.targets import prepare

SOURCE = """
import torch

class Model(torch.nn.Module):
    def __init__(self, seq_len, {horizon}, enc_in, features="M"):
        super().__init__()
        self.linear = torch.nn.Linear(seq_len, {horizon})

    def forward(self, x):
        y = self.linear(x.mT).mT
        return {result}
"""


def run(folder, result, channels=3, past=40, future=30, horizon="pred_len", **settings):
    """Its trace, the file's rows and the model's result."""
    table = np.random.default_rng(0).integers(99, size=(past + future + 1, channels))
    header = ",".join(f"c{number}" for number in range(channels))
    np.savetxt(folder / "series.csv", table, "%d", ",", header=header, comments="")
    (folder / "net.py").write_text(SOURCE.format(result=result, horizon=horizon))
    settings |= {"seq_len": past, horizon: future}
    prepared = prepare(f"{folder}/net.py", settings=settings, data=folder / "series.csv", scale=False)
    return prepared.trace(), table, prepared.model.requires_grad_(False)(*prepared.args)


@pytest.mark.parametrize("result", ["y", "y[..., -1:]", "y[..., -1]"])
@pytest.mark.parametrize(("channels", "past", "future"), [(3, 40, 30), (21, 720, 96), (321, 96, 336)])
def test_only_the_target_is_drawn_however_many_channels_there_are(tmp_path, result, channels, past, future):
    trace, table, output = run(tmp_path, result, channels, past, future, features="MS")
    found = {role: cells[0, :, 0].tolist() for role, cells in layers(*plots(trace, "forecast")).items()}
    assert found["past"] + found["truth"] == table[:-1, -1].tolist()
    assert np.allclose(found["forecast"], output[0].reshape(future, -1)[:, -1], atol=1e-3)
    assert f"enc_in={channels - 1} (c{channels - 1})" in Report(trace.run).plots.of("overview")[0].caption


def test_of_an_output_that_repeats_the_past_the_last_steps_are_drawn(tmp_path):
    trace, table, output = run(tmp_path, "torch.cat([x, y], 1)")
    [plot] = plots(trace, "forecast")
    assert [layer.start for layer in plot.layers] == [0, 40, 40]
    assert np.allclose(layers(plot)["forecast"], output[:, 40:], atol=1e-3)
    assert np.array_equal(layers(plot)["truth"][0], table[40:-1])
    assert "the last 30 of 70 along" in Report(trace.run).plots.of("overview")[0].caption


@pytest.mark.parametrize("result", ["torch.cat([y, y.exp()], 1)", "x * y.mean()"])
def test_other_steps_than_the_horizons_are_no_forecast(tmp_path, result):
    assert not plots(run(tmp_path, result, past=30)[0], "forecast")


def test_a_horizon_with_a_name_of_its_own_may_be_as_long_as_the_past(tmp_path):
    trace, _, output = run(tmp_path, "y.mT", past=30, horizon="pre_length")
    assert np.allclose(layers(*plots(trace, "forecast"))["forecast"], output.mT, atol=1e-3)


def test_several_outputs_go_by_their_numbers(tmp_path):
    trace, _, output = run(tmp_path, "y, y.mean(), y.abs()")
    [plot] = plots(trace, "forecast")
    assert np.allclose(plot.layers[-1].cells, output[2], atol=1e-3)
    words = set(texts(Report(trace.run).plots.of("overview")[0].svg))
    assert {"output 0", "output 2"} <= words and "forecast" not in words


def test_a_long_run_that_has_spent_half_its_budget_still_draws_its_forecast(monkeypatch):
    monkeypatch.setattr(samples, "BUDGET_BYTES", 12_000)
    model, x = shapetrace.build(Forecaster, seq_len=96, pred_len=48, enc_in=7, c_out=7), noise(2, 96, 7)
    trace = shapetrace.trace(model, x, axes={"x": "B seq_len enc_in"})
    assert trace.outputs[0].values is None
    assert np.allclose(layers(*plots(trace, "forecast"))["forecast"][0], model(x)[0].T.detach(), atol=1e-5)


def test_a_graph_forecasters_nodes_are_all_kept():
    x = noise(64, 24, 21, 1)
    trace = shapetrace.trace(lambda x: x + 1, x, axes={"x": "B seq_len num_nodes 1"})
    assert np.array_equal(layers(*plots(trace, "input"))["input"], x[:1])


def test_a_made_up_series_has_its_last_channel_as_the_target(tmp_path):
    (tmp_path / "net.py").write_text(SOURCE.format(result="y[..., -1:]", horizon="pred_len"))
    prepared = prepare(f"{tmp_path}/net.py", toy=True, settings={"features": "MS"})
    [plot] = plots(prepared.trace(), "forecast")
    assert np.array_equal(layers(plot)["past"], prepared.args[0][..., -1:])
