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
    (warning,) = trace.write(tmp_path / "out").warnings
    assert warning.removeprefix("4 annotations match nothing in the run: ").split("; ") == [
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
        (b"axes: " + b"[" * 2000 + b"]" * 2000, "nest"),
        (b"a: &a " + b"x" * 1000 + b"\nb: [" + b"*a," * 2000 + b"]", "aliases repeat more than 1 MB"),
    ],
    ids=range(8),
)
def test_a_bad_file_names_the_cause(tmp_path, content, cause):
    with pytest.raises(shapetrace.UsageError, match=cause):
        annotated(tmp_path, content)


def test_each_built_in_entry_matches_some_variant():
    training = targets.prepare("autoformer", toy=True, settings={"distil": True}, train=True).trace()
    for variants in ([toy("dlinear")], [toy("autoformer"), training]):
        unmatched = [set(Report(trace.run).analysed.unmatched_annotations()) for trace in variants]
        assert variants[0].run.annotations and not set.intersection(*unmatched)


def test_many_unmatched_entries_get_one_short_warning_and_one_pass_over_the_calls(tmp_path):
    class Counted(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    pages = "".join(f"  Absent{number}.forward: {{why: x}}\n" for number in range(5000))
    trace = annotated(tmp_path, f"pages:\n{pages}".encode())
    (warning,) = trace.write(tmp_path / "out").warnings
    assert warning.startswith("5,000 annotations") and len(warning) < 400

    report = Report(trace.run)
    trace.run.calls = Counted(trace.run.calls)
    assert len(report.analysed.unmatched_annotations()) == 5000
    assert trace.run.calls.passes == 1


def test_pages_can_share_words_through_a_merge_key(tmp_path):
    content = b"pages:\n  A: &same {why: no, summary: 1.10}\n  B: {<<: *same, summary: null}\n"
    assert annotated(tmp_path, content).run.annotations["pages"] == {
        "A": {"why": "no", "summary": "1.10"},
        "B": {"why": "no", "summary": "null"},
    }
