import pytest
from report_cases import page_of, titles
from toys import toy

import shapetrace
from shapetrace import targets
from shapetrace.report.views.report import Report

NOTES = """\
# 注释
axes:
  B: 批大小
  no_such_axis: yes
pages:
  DLinear.encoder:
    summary: {en: One line., zh: 一句话。}
    why: |
      First `paragraph`.

      Second.
    tensors: {x: The past, nothing: Unknown}
    groups:
      - {at: "x.permute(0,2,1)", title: Finish, why: Because.}
      - {at: missing(), title: Never}
    paper:
      - {says: Add them., at: seasonal_output + trend_output, why: 1.10}
  Absent.forward: {why: Unknown}
"""


def annotated(tmp_path, content):
    toy("dlinear").save(tmp_path / "trace.json")
    (tmp_path / "notes.yaml").write_bytes(content)
    trace = shapetrace.load(tmp_path)
    trace.annotate(tmp_path / "notes.yaml")
    return trace


@pytest.mark.parametrize("saved", [NOTES.encode(), NOTES.replace("\n", "\r\n").encode("utf-8-sig")])
def test_annotations_reach_the_page_in_either_language(tmp_path, saved):
    run = annotated(tmp_path, saved).run
    page = page_of(Report(run), "DLinear.encoder")
    assert str(page.summary) == "One line."
    assert [str(paragraph) for paragraph in page.why] == ["First paragraph.", "Second."]
    assert str(page.io[0].meaning) == "The past"
    assert titles(page)[-1] == "Finish" and str(page.groups[-1].why[0]) == "Because."
    (row,) = page.paper
    assert (row.code, str(row.why)) == ("x = seasonal_output + trend_output", "1.10")
    chinese = Report(run, "zh")
    assert str(page_of(chinese, "DLinear.encoder").summary) == "一句话。"
    assert str(next(row for row in chinese.overview.sizes if row.name == "B").meaning) == "批大小"


def test_entries_that_match_nothing_are_reported_and_all_are_stored(tmp_path):
    trace = annotated(tmp_path, NOTES.encode())
    warnings = trace.write(tmp_path / "out").warnings
    assert [warning.partition("run: ")[2] for warning in warnings] == [
        "axes: no_such_axis",
        "DLinear.encoder: tensors: nothing",
        "DLinear.encoder: groups: at: missing()",
        "pages: Absent.forward",
    ]
    assert shapetrace.load(tmp_path / "out").run.annotations == trace.run.annotations


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"pagse: {}", "unknown field `pagse`"),
        (b"axes:\n  B: one\n  B: two\n", "'B' stands twice"),
        (b"axes: [", "line 2"),
        (b"pages:\n  A:\n    groups:\n      - title: x\n", "missing required field `at`"),
        ("axes: {B: 批}".encode("gbk"), "not UTF-8"),
        (b"#" * (2 << 20), "larger than 1 MB"),
    ],
    ids=range(6),
)
def test_a_bad_file_names_the_cause(tmp_path, content, cause):
    with pytest.raises(shapetrace.UsageError, match=cause):
        annotated(tmp_path, content)


def test_each_built_in_entry_matches_some_variant():
    training = targets.prepare("autoformer", toy=True, settings={"distil": True}, train=True).trace()
    for variants in ([toy("dlinear")], [toy("autoformer"), training]):
        unmatched = [set(Report(trace.run).study.unmatched_annotations()) for trace in variants]
        assert variants[0].run.annotations and not set.intersection(*unmatched)
