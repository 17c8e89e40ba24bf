"""Conventional names get their usual meaning only where the run agrees, and tensors one from their axes."""

import pytest
import torch
from torch import nn

import shapetrace
from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.analysis.glossary.senses import SENSES
from shapetrace.report.views.report import Report
from shapetrace.report.wording import catalogue


class Encoder(nn.Module):
    def __init__(self, d_model, n_heads):
        super().__init__()
        self.embed, self.n_heads = nn.Linear(1, d_model), n_heads

    def forward(self, series):
        x = self.embed(series.unsqueeze(-1))
        heads = x.view(x.shape[0], x.shape[1], self.n_heads, -1).transpose(1, 2)
        return x, heads @ heads.transpose(2, 3), heads, torch.fft.rfft(x, dim=1)


class Forecaster(nn.Module):
    def __init__(self, seq_len, pred_len, d_model, n_heads):
        super().__init__()
        self.encoder, self.head = Encoder(d_model, n_heads), nn.Linear(seq_len, pred_len)

    def forward(self, x_enc):
        x = self.encoder(x_enc.transpose(1, 2).flatten(0, 1))[0]
        return self.head(x.mean(-1)).view(len(x_enc), x_enc.shape[2], -1)


@pytest.fixture(scope="module")
def run():
    model = shapetrace.build(Forecaster, seq_len=6, pred_len=2, d_model=4, n_heads=2)
    return shapetrace.trace(model, torch.ones(2, 6, 3), axes={"x_enc": "B seq_len enc_in"}).run


def test_every_sense_has_words_in_both_languages():
    assert (
        {sense.key for sense in SENSES}
        == catalogue("en")["glossary"].keys()
        == catalogue("zh")["glossary"].keys()
    )


def test_what_each_axis_counts(run):
    glossary = Glossary(run)
    _, _, heads, spectrum = (value["tensor"] for value in run.calls[1].result)
    assert [glossary.factors(heads, axis) for axis in range(4)] == [
        ("batch", "channel"), ("head",), ("time",), ("feature",),
    ]  # fmt: skip
    assert "".join(glossary.letters(heads, axis)[0] for axis in range(4)) == "bhte"
    assert glossary.kind(spectrum, 1) == "frequency"


def test_a_usual_meaning_is_marked_and_an_annotation_wins(run, tmp_path):
    assert str(Report(run, "zh", None).overview.sizes[1].meaning) == "输入的历史时间步数（惯用含义）"
    (tmp_path / "notes.yaml").write_text("axes: {B: Stations}")
    shapetrace.result.Trace(run).save(tmp_path / "trace.json")
    trace = shapetrace.load(tmp_path)
    trace.annotate(tmp_path / "notes.yaml")
    assert [str(row.meaning) for row in Report(trace.run, "en", None).overview.sizes[:2]] == [
        "Stations",
        "Past time steps that the model sees (usual meaning)",
    ]


def test_a_tensor_is_described_by_its_axes_and_origin(run):
    top, encoder = ([str(row.meaning) for row in page.io] for page in Report(run, "en", None).pages)
    assert top == [
        "The past of the series (usual meaning).",
        "A value for each sample, channel and future time step. The model's output.",
    ]
    assert encoder == [
        "A value for each sample, channel and time step. From x_enc.transpose(1, 2).flatten(0, 1).",
        "d_model features for each sample, channel and time step.",
        "A value for each sample, channel, head and pair of time steps.",
        "d_model/n_heads features for each sample, channel, head and time step.",
        "",
    ]


def sense_of(name, model, x, axes):
    sense = Glossary(shapetrace.trace(model, x, axes={"input": axes}).run).sense(name)
    return sense and sense.key


def layer(name, make):
    return shapetrace.build(lambda **sizes: make(sizes[name]), **{name: 4})


@pytest.mark.parametrize(
    ("name", "shape", "axes", "key"),
    [
        ("H", (2, 3, 4, 4), "B C H W", "height"),
        ("H", (2, 3, 4, 4), "B H L D", None),
        ("B", (2, 3, 4), "N L B", None),
        ("seq_len", (2, 3, 4), "B seq_len C", "sequence"),
    ],
)
def test_an_input_axis_has_its_usual_meaning_only_in_its_usual_place(name, shape, axes, key):
    assert sense_of(name, nn.Identity(), torch.ones(shape), axes) == key


@pytest.mark.parametrize("name", ["d_ff", "n_heads", "width", "top_k", "n_layers"])
def test_a_name_that_the_run_contradicts_gets_no_meaning(name):
    model = layer(name, lambda size: nn.Linear(3, size))
    assert sense_of(name, model, torch.ones(2, 3), "B C") is None


def test_a_sequence_of_integers_is_tokens():
    model = layer("d_model", lambda size: nn.Embedding(9, size))
    assert sense_of("seq_len", model, torch.ones(2, 3).long(), "B seq_len") == "tokens"
