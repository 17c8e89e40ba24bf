"""A dict's key is data, also where a size is named after it."""

import torch
from torch import nn

import shapetrace


class Heads(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads = nn.ModuleList()
        for _, rows in config["people"].items():
            self.heads.append(nn.Linear(config["width"], 2 * rows))

    def forward(self, x):
        return [head(x) for head in self.heads]


def test_a_key_that_the_source_does_not_spell_names_no_axis(tmp_path):
    model = shapetrace.build(Heads, config={"width": 3, "people": {"Zelda": 4, "Quux": 5}})
    trace = shapetrace.trace(model, torch.ones(3))
    assert [output.axes for output in trace.outputs] == [("2*size_0",), ("2*size_1",)]
    assert trace.sizes == {"width": 3, "size_0": 4, "size_1": 5}
    trace.write(tmp_path, formats=("md",))
    text = "".join(file.read_text("utf-8") for file in tmp_path.rglob("*") if file.is_file())
    assert "Zelda" not in text and "Quux" not in text


def test_a_key_that_the_factory_or_the_users_axes_spell_does():
    model = shapetrace.build(lambda config: nn.Linear(3, config["rows"]), config={"rows": 4, "batch": 2})
    assert shapetrace.trace(model, torch.ones(2, 3), axes={"input": "batch _"}).outputs[0].axes == (
        "batch",
        "rows",
    )
