"""The overview's section on training, its findings, and the notes."""

import re
import subprocess
import sys

import pytest
import torch
from torch import nn
from training_models import (
    Frozen,
    Gan,
    LoneNorm,
    Lora,
    Moe,
    Nan,
    Stack,
    Taught,
    Vq,
    built,
    dlinear,
    squares,
    trained,
)

import shapetrace
from shapetrace.analysis.training.parameters import by_path, dead_parameters, gradients_by_block
from shapetrace.report.views.report import Report


def findings(trace, **options):
    return Report(trace.run, **options).training.findings.all


def overview_note(trace, folder, **options):
    trace.write(folder, ["md"], **options)
    return (folder / "notes" / "00-Overview.md").read_text("utf-8")


def test_dlinear_shows_which_variable_updates_which_weights(tmp_path):
    shared, individual = (overview_note(dlinear(each), tmp_path / str(each)) for each in (False, True))
    assert "| `Linear_Seasonal` and `Linear_Trend` | ● | ● | ● |" in shared
    assert "each position of `enc_in` has weights that only its own loss updates" in individual
    for place, marks in enumerate(["● | – | –", "– | ● | –", "– | – | ●"]):
        assert f"| `Linear_Seasonal.{place}` and `Linear_Trend.{place}` | {marks} |" in individual


def test_a_zero_gradient_is_traced_to_the_layer_norm_over_one_element():
    (finding,) = findings(trained(LoneNorm))
    assert str(finding.text).startswith("3 parameter tensors have zero gradient at any weights")
    assert "body and norm.weight" in str(finding.text) and "layer norm over one element" in str(finding.text)
    assert finding.address == "LoneNorm.forward/step-2?show=gradients"
    assert str(finding.text) in trained(LoneNorm).summary()
    assert dead_parameters(trained(LoneNorm).run) == (3, 6, False)


def test_a_lora_layer_at_its_start_is_not_called_dead():
    (finding,) = findings(trained(Lora))
    assert "down.weight has zero gradient only at these weights" in str(finding.text)
    assert dead_parameters(trained(Lora).run).dead == 0


def test_a_recorded_zero_is_claimed_for_this_step_alone():
    model, inputs = built(Lora)
    with shapetrace.record(model) as recording:
        squares(model(*inputs)).backward()
    trace = recording.trace
    (finding,) = findings(trace)
    assert "zero gradient in this step" in str(finding.text)
    assert "Other weights were not tried" in str(Report(trace.run).training.caveat)
    assert "Other weights were not tried" in trace.summary()


@pytest.mark.parametrize(
    ("model", "names", "cause"),
    [
        (Gan, "generator", "stops at fake.detach()"),
        (Vq, "quantiser.codebook.weight", "stops at (q - z).detach()"),
        (Frozen, "teacher", "stops at self.teacher(x)"),
        (Frozen, "gain", "goes through Python"),
        (Frozen, "spare", "took no part"),
        (Moe, "experts", "took no part"),
    ],
)
def test_parameters_that_the_loss_never_reaches_are_told_once_with_the_cause(model, names, cause):
    texts = [str(finding.text) for finding in Report(trained(model).run).overview.findings]
    (text,) = [text for text in texts if re.search(rf"(:|parameter) {names}", text)]
    assert text.startswith("The loss never reaches") and cause in text


def test_a_value_that_is_only_logged_and_a_cast_that_does_nothing_are_no_stops():
    class Logs(Stack):
        def forward(self, x):
            x = self.stem.to(x.dtype)(x)
            self.largest = x.max().item()
            return x

    assert Report(trained(Logs, 0).run).training.findings.stops == []


def test_the_first_infinity_is_told_at_its_forward_line():
    assert "arises at torch.sqrt(" in str(findings(trained(Nan))[0].text)


def test_the_norms_by_block_are_autograds():
    model, inputs = built(Stack, 5)
    squares(model(*inputs)).backward()
    run = trained(Stack, 5).run
    blocks = gradients_by_block(run, by_path(run))
    assert [block.path for block in blocks] == ["stem", *(f"blocks.{n}" for n in range(5))]
    for block in blocks:
        cells = torch.cat([weight.grad.flatten() for weight in model.get_submodule(block.path).parameters()])
        assert block.of_weights == pytest.approx(cells.norm().item(), rel=1e-5)
    assert blocks[-1].of_result == pytest.approx(2 * model(*inputs).norm().item(), rel=1e-5)


def test_three_hundred_parameters_take_a_row_for_each_status():
    model, inputs = built(Stack, 75)
    model.blocks[:40].requires_grad_(False)
    training = Report(shapetrace.trace(model, inputs, backward=True).run).training
    assert [(str(row.name), row.count) for row in training.brief_rows] == [
        ("blocks.0–39", 160),
        ("All others", 142),
    ]
    assert len(training.rows) == 302


def test_focus_keeps_to_the_parameters_of_its_module():
    (finding,) = findings(trained(Frozen), focus="teacher")
    assert "teacher" in str(finding.text)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: (nn.Linear(3, 2, device="meta"), torch.empty(2, 3, device="meta")), "meta device"),
        (lambda: (nn.Tanh(), torch.ones(2, 3)), "nothing that requires one"),
    ],
)
def test_one_line_says_why_there_are_no_gradients(tmp_path, make, words):
    trace = shapetrace.trace(*make(), backward=True)
    last = trace.summary().splitlines()[-1]
    assert last.startswith("No gradients: ") and words in last
    assert "No gradients: " in overview_note(trace, tmp_path)
    assert 'id="gradients"' not in (tmp_path / "index.html").read_text("utf-8")
    assert dead_parameters(trace.run) is None


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_the_notes_have_the_diagrams_and_each_steps_gradients(tmp_path, lang):
    overview = overview_note(trained(Gan), tmp_path, lang=lang)
    page = (tmp_path / "notes" / "01-Layer0-Gan.md").read_text("utf-8")
    for name in ("overview.backward", "overview.gradients", "Gan.forward.backward"):
        assert f"(diagrams/{name}.svg)" in overview + page
        assert (tmp_path / "notes" / "diagrams" / f"{name}.svg").exists()
    assert "∂L/∂fake_score[" in page and "∂L/∂fake[" not in page


def test_a_run_without_gradients_removes_the_backward_diagrams_of_an_earlier_one(tmp_path):
    trained(Frozen).write(tmp_path, ["md"])
    shapetrace.trace(*built(Frozen)).write(tmp_path)
    assert not [*tmp_path.rglob("*backward*"), *tmp_path.rglob("*gradients*")]


def test_a_report_without_gradients_loads_nothing_for_them(tmp_path):
    shapetrace.trace(*built(Stack)).save(tmp_path / "trace.json")
    script = "import sys, shapetrace; shapetrace.load('trace.json').write('out', ['md']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "shapetrace.report.html" in modules.stdout and "training" not in modules.stdout


def test_the_table_shows_the_position_that_differs(tmp_path):
    trace = shapetrace.trace(nn.Linear(4, 12), torch.ones(4), backward=lambda y: y[:-1].sum())
    note = overview_note(trace, tmp_path)
    assert "| 5 | 6 | 11 |" in note and "| ● | ● | – |" in note and "do not all update" in note


def test_a_position_that_updates_nothing_has_no_weights_of_its_own(tmp_path):
    trace = shapetrace.trace(nn.Linear(4, 2), torch.ones(4), backward=lambda y: y[0])
    assert "do not all update" in overview_note(trace, tmp_path)


def test_a_teacher_is_stopped_where_it_runs_and_not_where_it_is_averaged():
    (finding,) = findings(trained(Taught))
    assert "stops at self.teacher(x)" in str(finding.text)
    blocks = gradients_by_block(trained(Taught).run, by_path(trained(Taught).run))
    assert [block.path for block in blocks] == ["teacher", "student"]


@pytest.mark.parametrize("values", [True, False])
def test_the_reader_is_told_that_gradients_give_labels_away(values):
    trace = shapetrace.trace(nn.Linear(4, 2), torch.ones(4), values=values, backward=squares)
    assert ("labels" in str(Report(trace.run).training.caveat)) == values
