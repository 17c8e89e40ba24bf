"""What is plotted of large tensors, against the tensors themselves."""

import base64
import re
import struct
import zlib

import numpy as np
import pytest
import torch
from test_line_charts import curves_in, texts
from torch import nn
from torch.nn import functional as F

import shapetrace
from shapetrace.analysis.plots.search import plots_of
from shapetrace.report.plots.pictures import picture
from shapetrace.report.plots.svg import scalable
from shapetrace.report.views.report import Report
from shapetrace.targets import prepare


def plots(trace, kind):
    analysed = Report(trace.run).analysed
    found = plots_of(analysed.ideas, analysed.flow.useful, lambda op: True)
    return [plot for plot in found if plot.kind == kind]


def layers(plot):
    return {layer.role: layer.cells for layer in plot.layers}


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def smooth(x):
    return F.avg_pool1d(F.pad(x, (12, 12), "replicate"), 25, 1)


def pixels_in(svg):
    png = base64.b64decode(re.search(r"base64,([^\"]*)", svg)[1])
    columns, rows = struct.unpack(">2I", png[16:24])
    lines = np.frombuffer(zlib.decompressobj().decompress(png.partition(b"IDAT")[2]), np.uint8)
    return lines.reshape(rows, -1)[:, 1:].reshape(rows, columns, -1)


@pytest.fixture(scope="module")
def dlinear():
    prepared = prepare("dlinear", settings={"seq_len": 336, "B": 32})
    return prepared, prepared.trace()


def test_dlinear_draws_its_whole_decomposition_for_each_channel(dlinear):
    prepared, trace = dlinear
    data = Report(trace.run).plots.data()
    [(number, *_)] = data["pages"]["series_decomp.forward"][0]
    x = prepared.args[0][0].T
    for channel, svg in enumerate(data["plots"][number]["drawings"]):
        trend = smooth(x)[channel]
        for points, values in zip(curves_in(svg), (x[channel], trend, x[channel] - trend), strict=True):
            assert list(points) == list(range(336))
            assert np.allclose(list(points.values()), values, atol=0.02 * float(np.ptp(x[channel].numpy())))
    assert channel == len(x) - 1


def test_the_forecast_and_the_truth_follow_the_past(dlinear):
    prepared, trace = dlinear
    [plot] = plots(trace, "forecast")
    found = layers(plot)
    assert [layer.start for layer in plot.layers] == [0, 336, 336]
    assert np.array_equal(found["past"][0], prepared.args[0][0])
    assert np.array_equal(found["truth"][0], trace.run.series.future.array()[0])
    assert np.allclose(found["forecast"][0], prepared.model(*prepared.args)[0].detach())


def test_the_two_parts_of_dlinears_forecast_are_told_apart(dlinear):
    prepared, trace = dlinear
    found = layers(*plots(trace, "recombination"))
    trend = prepared.model.Linear_Trend(smooth(prepared.args[0][0].T)).detach()
    assert np.allclose(found["from_trend"][0], trend, atol=1e-4)
    assert np.allclose(found["from_trend"] + found["from_remainder"], found["sum"], atol=1e-5)


class Forecaster(nn.Module):
    def __init__(self, seq_len, pred_len, enc_in, c_out):
        super().__init__()
        self.over_time = nn.Linear(seq_len, pred_len)
        self.mix = nn.Linear(enc_in, c_out) if c_out != enc_in else nn.Identity()

    def forward(self, x):
        return self.over_time(self.mix(x).transpose(1, 2))


def forecaster(c_out):
    sizes = {"seq_len": 48, "pred_len": 48, "enc_in": 48, "c_out": c_out}
    model, x = shapetrace.build(Forecaster, **sizes), noise(3, 48, 48)
    return model, x, shapetrace.trace(model, x, axes={"x": "B seq_len enc_in"})


def test_a_forecast_in_another_layout_is_paired_by_names_and_not_by_sizes():
    model, x, trace = forecaster(48)
    found = layers(*plots(trace, "forecast"))
    assert np.array_equal(found["past"][0, :, 0], x[0, :, 0])
    assert np.allclose(found["forecast"][0, :, 0], model(x)[0, 0].detach())


def test_other_channels_than_the_inputs_are_not_drawn_as_its_forecast():
    *_, trace = forecaster(1)
    assert not plots(trace, "forecast") and plots(trace, "input")


def test_axes_without_names_give_no_forecast():
    trace = shapetrace.trace(lambda x: x.cumsum(1), noise(4, 336, 7))
    assert not plots(trace, "forecast") + plots(trace, "input")


@pytest.mark.parametrize("shape", [(4, 100, 100), (64, 40, 3), (2, 5, 30)])
@pytest.mark.parametrize("time", [0, 1, 2])
def test_a_decomposition_runs_along_the_axis_that_was_averaged(shape, time):
    def split(x):
        trend = smooth(x.movedim(time, 2)).movedim(2, time)
        return x - trend, trend

    x = noise(*shape)
    found = plots(shapetrace.trace(split, x), "decomposition")
    assert len(found) == (shape[time] != 4)  # the first axis of a large tensor is taken to count samples
    for plot in found:
        line = tuple(slice(None) if axis == time else 0 for axis in range(3))
        assert plot.drawn == (time,)
        assert np.allclose(layers(plot)["trend"][line], split(x)[1][line])


def test_a_series_that_is_overwritten_is_plotted_as_it_was():
    def split(x):
        trend = smooth(x)
        x -= trend
        return x

    x = noise(4, 7, 336)
    found = layers(*plots(shapetrace.trace(split, x.clone()), "decomposition"))
    assert np.array_equal(found["input"][0], x[0])
    assert np.allclose(found["remainder"][0], (x - smooth(x))[0])


def test_a_spectrum_and_its_strongest_frequencies():
    def strongest(x):
        return torch.fft.rfft(x, dim=1).abs().mean(0).mean(-1).topk(3).indices

    x = noise(8, 192, 64)
    trace = shapetrace.trace(strongest, x)
    amplitude = layers(*plots(trace, "spectrum"))["amplitude"]
    assert np.allclose(amplitude[0, :, 0], torch.fft.rfft(x[0, :, 0]).abs(), atol=1e-4)
    chosen = layers(*plots(trace, "frequencies"))["chosen"]
    assert {place for place, value in enumerate(chosen) if value} == set(strongest(x).tolist())


@pytest.mark.parametrize(
    ("part", "label"),
    [(lambda x: x, "frequency index"), (lambda x: x[1:], "position"), (lambda x: x.roll(1), "position")],
)
def test_a_ranking_counts_frequencies_only_while_they_are_in_their_places(part, label):
    report = Report(shapetrace.trace(lambda x: part(torch.fft.rfft(x).abs()).topk(3), noise(48)).run)
    *_, view = report.plots.of(report.pages[0].id)
    assert view.caption == "The strongest frequencies" and texts(view.svg)[-1].startswith(label)


class Attention(nn.Module):
    def __init__(self, is_fused):
        super().__init__()
        self.qkv, self.is_fused = nn.Linear(32, 96), is_fused

    def parts(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        is_later = torch.ones(x.shape[1], x.shape[1]).triu(1).bool()
        return q, k, v, is_later

    def weights(self, q, k, is_later):
        return (q @ k.mT / 8**0.5).masked_fill(is_later, -torch.inf).softmax(-1)

    def forward(self, x):
        q, k, v, is_later = self.parts(x)
        if self.is_fused:
            return F.scaled_dot_product_attention(q, k, v, ~is_later)
        return self.weights(q, k, is_later) @ v


@pytest.mark.parametrize("length", [5, 100])
@pytest.mark.parametrize("kind", ["attention", "fused_attention"])
def test_attention_weights(kind, length):
    model, x = Attention(kind == "fused_attention"), noise(2, length, 32)
    [plot] = plots(shapetrace.trace(model, x), kind)
    q, k, _, is_later = model.parts(x)
    cells = layers(plot)["attention"][0]
    assert plot.drawn == (2, 3) and cells.shape[1:] == (length, length)
    assert np.allclose(cells, model.weights(q, k, is_later)[0, : len(cells)].detach(), atol=1e-5)


def test_a_plot_that_is_cut_says_so():
    report = Report(shapetrace.trace(Attention(False), noise(1, 300, 32)).run)
    [view] = [view for page in report.variants for view in report.plots.of(page.id)]
    assert "the first 256 of 300" in view.caption


def test_an_image_and_its_feature_map_are_thinned_and_say_so():
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(inplace=True)), noise(2, 3, 224, 160)
    trace = shapetrace.trace(model, x)
    assert np.array_equal(layers(*plots(trace, "image"))["image"][0], x[0, :, ::2, ::2])
    maps = layers(*plots(trace, "feature_map"))["feature_map"]
    assert np.allclose(maps[0], model[0](x)[0, :3, ::4, ::4].detach(), atol=1e-5)
    [view] = Report(trace.run).plots.of("overview")
    shown = x[0, :, ::2, ::2].permute(1, 2, 0).numpy()
    assert np.allclose(pixels_in(view.svg), 255 * (shown - shown.min()) / np.ptp(shown), atol=0.6)
    assert "one row and column in 2" in view.caption


def test_sensors_over_time_are_no_image():
    trace = shapetrace.trace(nn.Conv2d(1, 4, (1, 3)), noise(2, 1, 40, 24))
    assert not plots(trace, "image") + plots(trace, "feature_map")


def test_a_heat_map_keeps_nan_and_infinity_off_its_scale():
    svg = picture(np.array([[0, 1, np.nan], [np.inf, 2, -np.inf]]), "a", "<b>")
    assert pixels_in(svg)[..., 0].tolist() == [[0, 31, 63], [63, 62, 63]]
    assert {"■ NaN, ∞", "→ <b>"} <= set(texts(svg))
    assert not pixels_in(picture(np.full((2, 2), 7.0), "a", "b")).any()


def test_no_values_means_no_blocks_and_no_plots():
    trace = shapetrace.trace(Attention(False), noise(2, 100, 32), values=False)
    assert not any(tensor.blocks for tensor in trace.run.tensors)
    assert Report(trace.run).plots.data() == {"pages": {}, "plots": []}


def test_a_deep_stack_keeps_blocks_for_sums_in_its_first_layer_only():
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([nn.Sequential(nn.Linear(96, 96), nn.GELU()) for _ in range(6)])

        def forward(self, x):
            for block in self.blocks:
                x = block(x)
            return x

    tensors = shapetrace.trace(Stack(), noise(2, 50, 96)).run.tensors
    assert [tensor.label for tensor in tensors if tensor.label and tensor.blocks] == ["blocks.0.0.weight"]


def test_the_notes_get_plots_as_files_and_lose_those_that_are_gone(dlinear, tmp_path):
    dlinear[1].write(tmp_path, formats=["md"])
    notes = tmp_path / "notes"
    assert "(diagrams/overview.plot-1.svg)" in (notes / "00-Overview.md").read_text()
    assert "forecast" in texts((notes / "diagrams/overview.plot-1.svg").read_text())
    shapetrace.trace(lambda x: x + 1, noise(2)).write(tmp_path, formats=["md"])
    assert not list(notes.glob("diagrams/*.plot-*"))


def test_the_truth_settles_a_horizon_that_has_no_name_unless_the_past_is_as_long():
    for seq_len, count in ((48, 1), (24, 0)):
        trace = prepare("dlinear", settings={"seq_len": seq_len, "pred_len": 24}).trace()
        trace.run.tensors[trace.run.outputs[0]].axes = ("B", None, "enc_in")
        assert len(plots(trace, "forecast")) == count


def test_a_data_file_names_the_channel_and_dates_both_ends(tmp_path):
    days = np.datetime64("2020-01-01") + np.arange(400)
    rows = (f"{day},{place % 7},{place % 5}" for place, day in enumerate(days))
    (tmp_path / "days.csv").write_text("\n".join(["date,<a>,b", *rows]))
    prepared = prepare("dlinear", settings={"seq_len": 30, "pred_len": 10}, data=tmp_path / "days.csv")
    forecast = Report(prepared.trace().run).plots.data()["plots"][0]
    assert [axis["positions"] for axis in forecast["axes"]] == [["0", "1"], ["0 (<a>)", "1 (b)"]]
    dates = [[text[:10] for text in texts(svg) if "2020" in text] for svg in forecast["drawings"][::2]]
    assert dates == [["2020-01-01", "2020-02-09"], ["2020-01-02", "2020-02-10"]]


def test_a_loop_is_plotted_in_its_first_round_and_says_so():
    def peel(x):
        for _ in range(3):
            x = x - F.avg_pool1d(F.pad(x, (1, 1), "replicate"), 3, 1)
        return x

    report = Report(shapetrace.trace(peel, noise(2, 7, 336)).run)
    assert [view.remark for view in report.plots.of(report.pages[0].id)] == [
        "the first of several at this step"
    ]


def test_a_sequence_that_grows_does_not_keep_blocks_for_ever():
    def grow(x):
        for _ in range(100):
            x = torch.cat([x, x[:, -1:]], 1)
        return x

    assert sum(bool(tensor.blocks) for tensor in shapetrace.trace(grow, noise(4, 200, 7)).run.tensors) < 72


def test_weights_stay_visible_beside_a_causal_first_row_and_the_scale_says_how():
    weights = np.tril(np.ones((144, 144))) / np.arange(1, 145)[:, None]
    svg = picture(weights, "a", "b", are_weights=True)
    colours = pixels_in(svg)[..., 0]
    assert (colours[0, 0], colours[0, 1]) == (62, 0) and colours[-1, 0] > 15
    top, middle, foot = map(float, texts(svg)[4:7])
    assert (top, foot) == (1, 0) and abs(int(colours[round(1 / middle) - 1, 0]) - 31) <= 1


def test_a_heat_map_names_up_to_32_columns_and_keeps_their_ends():
    names = [f"northern_sensor_{number:03}" for number in range(21)]
    svg = picture(np.eye(21), "a", "b", names=[names, names])
    assert [text[-3:] for text in texts(svg) if "north" in text] == [name[-3:] for name in names] * 2
    assert texts(scalable(svg)) == texts(svg)


def test_the_last_lines_of_an_output_are_not_taken_for_its_picture():
    def attend(x):
        weights = (x @ x.mT).softmax(-1)
        return weights @ x, weights

    x = noise(2, 300, 8)
    [plot] = plots(shapetrace.trace(attend, x), "attention")
    assert np.allclose(layers(plot)["attention"][0], attend(x)[1][0, :256, :256])
