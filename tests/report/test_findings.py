"""Each finding of the overview says what happened, and no more."""

import pytest
import torch
from report_cases import report_of
from torch import nn
from toys import toy

from shapetrace.report.views.following import output_panel
from shapetrace.report.views.report import Report
from shapetrace.report.views.values import ValueBook

X = torch.arange(12.0).reshape(3, 4)


def findings(model, args=X):
    return [str(finding.text) for finding in report_of(model, args).overview.findings]


def features_and_pooled(x):
    features = x * 2
    return features, features.mean(1)


def test_a_result_that_its_own_call_read_is_not_called_unused():
    def classify(x):
        return features_and_pooled(x)[1] + 1

    assert findings(classify) == []


def test_a_result_that_the_caller_takes_and_lets_go_goes_by_the_callees_name():
    def classify(x):
        _, pooled = features_and_pooled(x)
        return pooled + 1

    [text] = findings(classify)
    assert text.startswith("The result features (3, 4) of features_and_pooled(x) at")
    assert text.endswith("is not used outside that call.")


def test_each_shape_that_one_place_lets_go_is_given():
    first, _ = Report(toy("autoformer-encoder", distil=True).run).overview.findings
    assert "trend (2, 12, 8) / (2, 7, 8) of self.decomp1(x)" in str(first.text)


def test_a_result_that_goes_unused_only_sometimes_says_how_often():
    def accumulate(x):
        total = 0
        for _ in range(3):
            total = total + x
            x = x.sin()
        return total

    [finding] = report_of(accumulate, X).overview.findings
    assert "result (3, 4) of x.sin()" in str(finding.text) and str(finding.text).endswith("(1 of 3 times).")
    assert finding.address.startswith("accumulate/step-")


def test_by_products_and_empty_results_are_no_waste_but_a_lost_half_is():
    def select(x):
        _nothing, x = x.tensor_split([0])
        value, _gate = x.chunk(2, dim=1)
        return value.max(1)[0] + value.topk(1)[1]

    [text] = findings(select)
    assert text.startswith("No op uses the values of the result _gate (3, 2) of x.chunk(2, dim=1)")


@pytest.mark.parametrize(
    ("after_masking", "expected"),
    [
        (lambda scores, x: scores.softmax(1), []),
        (lambda scores, x: scores.softmax(1) / x, ["infinity is in (3, 4): made by div"]),
        (lambda scores, x: scores + 1, ["infinity is in scores"]),
        (lambda scores, x: scores.softmax(0), ["NaN is in", "infinity is in scores"]),
    ],
)
def test_a_masks_infinity_is_a_finding_only_if_it_does_harm(after_masking, expected):
    def attend(x):
        scores = x.masked_fill(torch.arange(4) > 2, -torch.inf)
        return after_masking(scores, x)

    found = findings(attend)
    assert len(found) == len(expected) and all(part in text for part, text in zip(expected, found))


def test_many_unused_parameters_go_by_their_modules():
    class Spare(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])
            self.decoder = nn.Sequential(*(nn.Linear(4, 4) for _ in range(4)))

        def forward(self, x):
            return self.layers[0](x)

    assert findings(Spare()) == [
        "10 parameter tensors took no part in this run: all those of layers.1 and decoder."
    ]


def test_an_unused_part_of_an_argument_is_named_and_so_is_the_part_that_is_followed():
    def model(batch, spare):
        return batch["series"].exp()

    report = report_of(model, {"labels": X + 1, "series": X}, [X + 2, X + 3])
    [finding] = report.overview.findings
    assert str(finding.text) == "The values of the inputs spare and batch['#0'] never reach the output."
    book = ValueBook(report.run, structure=report.analysed.structure)
    panel = book.panels[output_panel(report.analysed, book)["panel"]]
    assert [name for name, _ in panel["before"]] == ["batch['series']"]
