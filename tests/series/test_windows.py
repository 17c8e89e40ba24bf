"""Windows, scaling and time marks, against values worked out with the standard library."""

from datetime import datetime, timedelta
from statistics import fmean, pstdev

import numpy as np
import pytest
import torch
from series_files import from_text, long, rows, wide

import shapetrace
from shapetrace.cli import main
from shapetrace.errors import UsageError
from shapetrace.targets import prepare
from shapetrace.targets.series.marks import time_marks


def standardised(table, training):
    columns = list(zip(*table))[1:]
    fitted = [(fmean(column[:training]), pstdev(column[:training])) for column in columns]
    return np.array([[(x - mean) / spread for x, (mean, spread) in zip(row[1:], fitted)] for row in table])


def fractions(day, freq):
    daily = [day.weekday() / 6, (day.day - 1) / 30, (day.timetuple().tm_yday - 1) / 365]
    by_second = [day.second / 59, day.minute / 59, day.hour / 23, *daily]
    weekly = [daily[1], (day.isocalendar().week - 1) / 52]
    marks = {"s": by_second, "15min": by_second[1:], "h": by_second[2:], "d": daily, "b": daily, "W": weekly}
    return [mark - 0.5 for mark in marks.get(freq, [(day.month - 1) / 11])]


DAYS = [datetime(1965, 12, 25) + timedelta(days=3, seconds=40_123) * n for n in range(6000)]


@pytest.mark.parametrize("freq", ["s", "15min", "h", "d", "b", "W", "m"])
def test_time_marks_are_fractions_of_the_calendar(freq):
    marks = time_marks(np.array(DAYS, "M8[s]"), freq, "timeF")
    np.testing.assert_allclose(marks, [fractions(day, freq) for day in DAYS], atol=1e-12)


def test_other_embeddings_get_whole_numbers():
    expected = [[day.month, day.day, day.weekday(), day.hour, day.minute // 15] for day in DAYS]
    assert time_marks(np.array(DAYS, "M8[s]"), "t", "fixed").tolist() == expected
    assert time_marks(np.array(DAYS, "M8[s]"), "d", "learned").tolist() == [row[:4] for row in expected]


@pytest.mark.parametrize(
    ("layout", "name", "count", "training", "start", "first"),
    [
        (wide, "series.csv", 50, 35, 3, 3),
        (wide, "series.csv", 50, 35, "test", 40 - 6),
        (wide, "ETTh1.csv", 11600, 8640, "test", 11520 - 6),
        (long, "series.csv", 100, 70, "val", 70 - 6),
        (long, "ETTh1.csv", 100, 60, "test", 80 - 6),
    ],
)
def test_the_four_inputs_and_the_truth(tmp_path, layout, name, count, training, start, first):
    table = rows(count)
    prepared = from_text(tmp_path, layout(table), name=name, start=start)
    values = standardised(table, training)
    marks = np.array([fractions(row[0], "h") for row in table])
    series = prepared.trace().run.series
    for sample in range(2):
        past, known, future = (
            slice(first + sample + a, first + sample + b) for a, b in [(0, 6), (3, 6), (6, 8)]
        )
        decoder = np.concatenate([values[known], np.zeros((2, 3))])
        for given, expected in zip(
            prepared.args, [values[past], marks[past], decoder, marks[known.start : future.stop]]
        ):
            np.testing.assert_allclose(given[sample], expected, atol=1e-6, rtol=1e-6)
        np.testing.assert_allclose(series.future.array()[sample], values[future], rtol=1e-6)
    assert series.dates == tuple(f"{row[0]:%Y-%m-%d %H:%M}" for row in table[first : first + 9])


@pytest.mark.parametrize(
    ("settings", "channels", "target"),
    [
        ({}, ("a", "z", "OT"), None),
        ({"data": "ETTh2"}, ("a", "OT", "z"), None),
        ({"features": "S"}, ("OT",), None),
        ({"features": "MS", "target": "a"}, ("OT", "z", "a"), 2),
    ],
)
def test_features_and_target_choose_the_columns(tmp_path, settings, channels, target):
    prepared = from_text(tmp_path, wide(header="date,a,OT,z"), settings, scale=False)
    series = prepared.trace().run.series
    assert (series.channels, series.target) == (channels, target)
    assert prepared.args[0][0, 0].tolist() == [{"a": 0.5, "OT": -3, "z": 1000.25}[name] for name in channels]
    assert not prepared.warnings


@pytest.mark.parametrize(("minutes", "freq", "width"), [(15, None, 5), (15, "h", 4), (1440, None, 3)])
def test_the_dates_set_the_frequency_unless_the_user_does(tmp_path, minutes, freq, width):
    settings = {"d_model": 8, "d_ff": 8} | ({"freq": freq} if freq else {})
    prepared = from_text(tmp_path, wide(rows(step=timedelta(minutes=minutes))), settings, target="autoformer")
    assert prepared.args[1].shape == (2, 6, width)
    assert not prepared.trace().error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"enc_in": 7}}, r"gives 3 series \(a, b, OT\), but enc_in is 7"),
        ({"settings": {"target": "ot"}}, "no column 'ot'.* Did you mean OT"),
        ({"settings": {"features": "X"}}, "features must be M, S or MS"),
        ({"settings": {"time_features": 2}}, "4 time marks cannot fill x_mark_enc"),
        ({"settings": {"freq": "hourly"}}, "freq=hourly has no time marks"),
        ({"start": 32}, "Use --start 31 or less"),
        ({"inputs": {"x_enc": "B,6,3:float:0..1"}}, "no input is left"),
    ],
)
def test_a_clash_is_named(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        from_text(tmp_path, wide(), **options)


def test_a_model_or_checkpoint_for_other_data_is_named(tmp_path):
    source = "import torch\nnet = torch.nn.Linear(7, 7)\nnet.enc_in = 7\n"
    (tmp_path / "for_seven.py").write_text(source)
    with pytest.raises(UsageError, match=r"enc_in is 7. Linear is built for that many"):
        from_text(tmp_path, wide(), target=f"{tmp_path}/for_seven.py:net", inputs={"input": "B,6,enc_in"})
    sizes = {"d_model": 8, "d_ff": 8}
    torch.save(prepare("autoformer", False, sizes | {"enc_in": 3}).model.state_dict(), tmp_path / "w.pt")
    daily = wide(rows(step=timedelta(days=1)))
    with pytest.raises(UsageError, match="--data means enc_in=3 and freq=d"):
        from_text(tmp_path, daily, sizes, target="autoformer", weights=tmp_path / "w.pt")


def test_a_constant_column_is_only_centred(tmp_path):
    prepared = from_text(tmp_path, wide([(*row[:3], 0.1) for row in rows()]))
    assert prepared.args[0][..., 2].abs().max() < 1e-12


def test_a_gap_in_the_dates_is_reported_and_a_weekend_is_not(tmp_path):
    def gaps(table):
        return [it.details for it in from_text(tmp_path, wide(table)).notices if it.kind == "data_uneven"]

    assert gaps(rows()[:4] + rows()[5:]) == [{"row": "6"}]
    assert gaps([row for row in rows(step=timedelta(days=1)) if row[0].weekday() < 5]) == []


@pytest.mark.parametrize(("dims", "order"), [("B,seq_len=5,enc_in", (0, 1, 2)), ("B,3,5", (0, 2, 1))])
def test_any_model_takes_the_series_in_the_input_that_is_described(tmp_path, dims, order):
    (tmp_path / "series.csv").write_text(wide())
    prepared = prepare("torch.nn:Tanh", inputs={"input": dims}, data=tmp_path / "series.csv", scale=False)
    assert prepared.args[0].permute(order)[1].tolist() == [list(row[1:]) for row in rows()[1:6]]


def test_no_values_keeps_the_file_out_of_the_report(tmp_path):
    (tmp_path / "series.csv").write_text(wide(header="date,alice,b,OT"))
    options = ["--data", str(tmp_path / "series.csv"), "--no-values", "--format", "md"]
    assert main(["run", "dlinear", "--toy", *options, "-o", str(tmp_path / "out")]) == 0
    written = "".join(file.read_text("utf-8") for file in (tmp_path / "out").rglob("*.*"))
    assert not any(private in written for private in ("alice", "2016-07", str(tmp_path)))
    assert shapetrace.load(tmp_path / "out").run.series.future is None


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("past", "channels"), [(6, 3), (16, 5), (336, 7)])
def test_toy_series_have_no_ties(seed, past, channels):
    series = prepare("dlinear", True, {"seq_len": past, "enc_in": channels}, seed=seed).args[0]
    assert series.abs().max() < 4
    assert all(len(sample.unique()) == past * channels for sample in series)
    spectrum = torch.fft.rfft(series, dim=1)
    correlation = torch.fft.irfft(spectrum * spectrum.conj(), dim=1)[
        :, : past // 2 + 1
    ]  # the rest mirrors it
    for scores in (spectrum.abs().mean((0, 2)), correlation.mean((0, 2))):
        assert scores.topk(4).values.diff().abs().min() > 1e-4


def test_toy_series_have_a_trend_and_a_period():
    series = prepare("dlinear", False).args[0][0, :, 0].numpy()
    slope, level = np.polyfit(np.arange(96), series, 1)
    assert slope * 96 > 0.5
    assert np.abs(np.fft.rfft(series - slope * np.arange(96) - level)).argmax() == 96 // 24


def test_a_toy_past_follows_the_seed_alone_and_starts_the_decoder():
    past, marks, decoder, decoder_marks = prepare("autoformer", True).args
    assert torch.equal(past, prepare("autoformer", True, {"pred_len": 9, "B": 3}).args[0][:2])
    assert not torch.equal(past, prepare("autoformer", True, seed=1).args[0])
    assert torch.equal(decoder, torch.cat([past[:, -6:], torch.zeros(2, 4, 5)], 1))
    assert torch.equal(decoder_marks[:, :6], marks[:, -6:])
    np.testing.assert_allclose(marks[0, :, 0], np.arange(12) / 23 - 0.5, atol=1e-6)
