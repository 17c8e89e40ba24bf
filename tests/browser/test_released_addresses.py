"""Links into a report of the first release, which had a page for each variant and wrapper."""

from pathlib import Path

import pytest
from reading import selected_step, shown

import shapetrace


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shapetrace.load(Path(__file__).parents[1] / "notes" / "released" / "trace.json").write(folder)
    return folder


@pytest.mark.parametrize(
    ("address", "page_id", "step"),
    [
        ("Mix.forward-2/step-2", "Mix.forward-2", 2),
        ("Mix.forward-3/step-3", "Mix.forward-3", 3),
        ("Swap.forward/step-1", "Net.forward", 2),
        ("causal", "Net.forward", 7),
    ],
)
def test_it_opens_at_the_same_call(open_report, report, address, page_id, step):
    page = open_report(report, address)
    assert (shown(page), selected_step(page)) == (page_id, step)
