import json
import subprocess
import sys
from pathlib import Path

import pytest
from folders import contents
from report_cases import arrows, page_of, steps, stubs, words
from toys import toy

import shapetrace
from shapetrace import targets
from shapetrace.report.views.report import Report
from shapetrace.report.views.stepper import Stepper


def test_dlinear_has_a_page_per_layer_and_none_for_the_call_that_passes_on():
    report = Report(toy("dlinear").run)
    assert [(page.layer, page.name) for page in report.pages] == [
        (0, "DLinear.forward"),
        (1, "DLinear.encoder"),
        (2, "series_decomp.forward"),
        (3, "moving_avg.forward"),
    ]
    chain = page_of(report, "DLinear.encoder").chain
    assert [(crumb.name, crumb.passes_on) for crumb in chain] == [
        ("DLinear.forward", False),
        ("DLinear.forecast", True),
        ("DLinear.encoder", False),
    ]


def test_dlinear_overview():
    overview = Report(toy("dlinear").run).overview
    assert [stop.shape for stop in overview.journey] == [
        "(2, 6, 3) = (B, seq_len, enc_in)",
        "(2, 3, 6) = (B, enc_in, seq_len)",
        "(2, 3, 2) = (B, enc_in, pred_len)",
        "(2, 2, 3) = (B, pred_len, enc_in)",
    ]
    assert "28 parameters: 24 weights and 4 biases" in str(overview.parameters)
    assert [str(finding.text) for finding in overview.findings] == [
        "The values of the inputs x_mark_enc, x_dec and x_mark_dec never reach the output."
    ]
    assert any("biases are set to zero" in str(notice) for notice in overview.notices)


def test_dlinear_encoder_page():
    report = Report(toy("dlinear").run)
    page = page_of(report, "DLinear.encoder")
    assert arrows(page.sequence) == {
        ("in0", "s1"), ("s1", "s2"), ("s1", "s3"), ("s2", "s4"), ("s3", "s5"), ("s4", "s6"), ("s5", "s6"),
        ("s6", "s7"), ("s7", "result"),
    }  # fmt: skip
    assert stubs(page.sequence) == ["if self.individual not taken"]
    test = next(line for line in page.listing.lines if "if self.individual" in line.text)
    assert [str(remark) for remark in test.remarks] == ["not taken: self.individual = False"]
    assert all(
        line.skipped == ("[i]" in line.text) for line in page.listing.lines if "self.Linear" in line.text
    )
    linear = steps(page)[3]
    assert "B × enc_in = 6 rows share one W of shape (pred_len, seq_len)" in str(linear.sentence)
    assert [str(line) for line in linear.cost] == [
        "weights pred_len·seq_len = 12",
        "biases pred_len = 2",
        "multiply-adds B·enc_in·seq_len·pred_len = 72",
    ]
    book = Stepper(report.analysed, report.pages).book
    assert book.grid(linear.inputs[0].tensor).cells[0] == ("−0.333", "0", "0", "0", "0", "0.333")


def test_the_channel_loop_is_drawn_once_and_steps_through_its_iterations():
    report = Report(toy("dlinear", individual=True).run)
    page = page_of(report, "DLinear.encoder")
    (frame,) = page.sequence.frames
    assert frame.label.startswith("×3") and frame.boxes == ["s6", "s9"]
    assert {("s6", "s12"), ("s9", "s12")} <= arrows(page.sequence)
    (iterations,) = Stepper(report.analysed, report.pages).moments[page.id][6]
    assert [moment["label"] for moment in iterations] == ["1 / 3 · i = 0", "2 / 3 · i = 1", "3 / 3 · i = 2"]
    assert len({moment["panel"] for moment in iterations}) == 3


def test_encoder_report():
    report = Report(toy("autoformer-encoder").run)
    encoder = page_of(report, "Encoder.forward")
    assert encoder.sequence.frames[0].label.startswith("×2")
    assert encoder.children[0].outputs == ["(2, 12, 8) = (B, seq_len, d_model)"]
    assert stubs(encoder.sequence) == ["if self.conv_layers is not None not taken"]
    assert page_of(report, "EncoderLayer.forward").paths == ["attn_layers.0", "attn_layers.1"]
    chain = next(
        line for line in page_of(report, "my_Layernorm.forward").listing.lines if "repeat" in line.text
    )
    assert [note.shape.partition(" = ")[0] for note in chain.notes] == ["(2, 8)", "(2, 1, 8)", "(2, 12, 8)"]
    assert page_of(report, "AutoCorrelation.forward").layer == 3
    dropped = [str(finding.text) for finding in report.overview.findings]
    assert len(dropped) == 2 and all("trend (2, 12, 8) of self.decomp" in text for text in dropped)


def test_every_step_is_in_exactly_one_of_at_most_nine_groups():
    report = Report(toy("autoformer").run)
    for page, view in zip(report.analysed.outline.variants, report.variants):
        assert [step.number for step in steps(view)] == [
            n.number for n in report.analysed.of(page).graph.nodes
        ]
        assert 1 <= len(view.groups) <= 9
    linked = {report.name_of(box.page) for box in report.overview.index.boxes}
    assert linked == {page.name for page in report.pages}


def test_a_crash_opens_at_the_failing_step():
    trace = targets.prepare("dlinear", toy=True, inputs={"x_enc": "B,7,enc_in"}).trace()
    report = Report(trace.run)
    failure = report.failure
    assert (failure.page, failure.step) == ("DLinear.encoder", 4)
    assert failure.expression == "self.Linear_Seasonal(seasonal_init)"
    assert "seasonal_init.permute(0, 2, 1)" in str(failure.operands[0].origin)
    assert [str(clash) for clash in failure.clashes] == [
        "These must agree: axis 2 of seasonal_init is 7, but axis 1 of Linear_Seasonal.weight is seq_len = 6."
    ]
    page = page_of(report, failure.page)
    assert [words(box) for box in page.sequence.boxes if box.kind == "failed"] == [
        f"seasonal_output = {failure.expression} Linear"
    ]
    assert str(failure.clashes[0]) in trace.summary()


def test_focus_limits_the_report_to_one_part():
    run = toy("autoformer").run
    report = Report(run, focus="encoder.attn_layers.1")
    assert report.pages[0].name == "EncoderLayer.forward" and report.pages[0].layer == 0
    assert all(path.startswith("encoder.attn_layers.1") for page in report.pages for path in page.paths)
    assert len(Report(run, focus="encoder.attn_layers").pages[0].paths) == 2
    with pytest.raises(shapetrace.UsageError, match=r"Try one of: .*encoder\.attn_layers\.0"):
        Report(run, focus="encoder.attn_layer.0")


def test_another_process_renders_the_same_bytes_without_torch(tmp_path):
    toy("autoformer").write(tmp_path / "first")
    script = (
        "import shapetrace, sys; shapetrace.load('first').write('again'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    first = contents(tmp_path / "first")
    assert first == contents(tmp_path / "again")
    assert {"diagrams/Encoder.forward.sequence.svg", "diagrams/Encoder.forward.groups.dot"} <= first.keys()
    json.loads(first["trace.json"], parse_constant=pytest.fail)
    for folder in (tmp_path, Path(shapetrace.__file__).parent, Path(sys.prefix)):
        assert not any(str(folder).encode() in content for content in first.values())
