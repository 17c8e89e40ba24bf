"""A trace.json that an editor, a formatter or a script has saved again is still the same trace."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

import shapetrace
from shapetrace.cli import main

WAYS = {
    "sorted": lambda data: json.dumps(data, sort_keys=True).encode(),
    "indented": lambda data: json.dumps(data, indent=4, ensure_ascii=False).encode(),
    "windows": lambda data: (
        json.dumps(data, indent=2, sort_keys=True).replace("\n", "\r\n").encode("utf-8-sig")
    ),
}


class Encoder(nn.Module):
    def forward(self, x, mask, *, gain=2):
        hidden = nn.functional.linear(weight=mask, input=x)
        return {"mu": hidden * gain, "logvar": {"z": hidden.sum(keepdim=True, dim=1), "a": mask}}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.cell = Encoder(), nn.GRUCell(3, 3)

    def forward(self, x, mask):
        parts = self.encoder(x, mask)
        return {"state": self.cell(parts["mu"], x), "parts": parts}


@pytest.fixture
def folder(tmp_path):
    trace = shapetrace.trace(Net(), (torch.randn(2, 3), torch.randn(3, 3)), axes={"x": "N C"})
    (tmp_path / "a.yaml").write_text("axes: {N: {zh: 样本, en: Samples}, C: Channels}", encoding="utf-8")
    trace.annotate(tmp_path / "a.yaml")
    return trace.write(tmp_path / "report").report.parent


@pytest.mark.parametrize("way", WAYS)
def test_every_command_reads_it_as_the_original(folder, tmp_path, capsys, way):
    file = folder / "trace.json"
    original, html = file.read_bytes(), (folder / "index.html").read_bytes()
    (tmp_path / "original.json").write_bytes(original)
    file.write_bytes(WAYS[way](json.loads(original)))

    assert shapetrace.load(file).run == shapetrace.load(tmp_path / "original.json").run
    assert not shapetrace.diff(shapetrace.load(tmp_path / "original.json"), shapetrace.load(file))
    assert (
        main(["diff", str(tmp_path / "original.json"), str(file), "--check", "-o", str(tmp_path / "d")]) == 0
    )
    assert main(["show", str(folder)]) == main(["render", str(folder)]) == 0, capsys.readouterr().err
    assert json.loads(file.read_bytes()) == json.loads(original)  # with the same key_order
    assert (folder / "index.html").read_bytes() == html


def test_a_sorted_file_that_states_no_order_gets_it_from_its_other_records(folder):
    data = json.loads((folder / "trace.json").read_bytes())
    del data["key_order"]
    (folder / "trace.json").write_bytes(WAYS["sorted"](data))
    run = shapetrace.load(folder).run
    assert [list(call.arguments) for call in run.calls] == [
        ["x", "mask"],
        ["x", "mask", "gain"],
        ["input", "hx"],
    ]
    assert list(run.inputs) == ["x", "mask"] and list(run.ops[0].kwargs) == ["weight", "input"]
    assert list(run.calls[0].result["fields"]) == ["state", "parts"]


def test_a_sorted_trace_of_version_1_keeps_the_order_of_its_arguments(tmp_path):
    stored = Path(__file__).parent / "stored" / "1-dlinear.json"
    (tmp_path / "trace.json").write_bytes(WAYS["windows"](json.loads(stored.read_bytes())))
    before, after = (shapetrace.load(path).run for path in (stored, tmp_path))
    assert [list(call.arguments) for call in after.calls] == [list(call.arguments) for call in before.calls]
    assert main(["render", str(tmp_path)]) == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"[" * 100_000, "not a shapetrace trace"), ('{"format": "shapetrace"}'.encode("utf-16"), "not UTF-8")],
    ids=["deep", "utf-16"],
)
def test_another_file_gets_a_message(tmp_path, content, cause):
    (tmp_path / "trace.json").write_bytes(content)
    with pytest.raises(shapetrace.UsageError, match=cause):
        shapetrace.load(tmp_path)
