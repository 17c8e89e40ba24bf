"""Words that a model declares outside its functions: which of them a trace shows."""

import pytest
import torch
from source_files import names_defined_by

import shapetrace
from shapetrace.privacy import HIDDEN

MODEL = """
import dataclasses
from torch import nn

KEYS = {keys}
OWNER = "zelda"
USUAL = "swiglu"

@dataclasses.dataclass
class Config:
    norm: str = "rms"
    password: str = "swordfish"

class Net(nn.Module):
    kind = "causal"
    computed = "quux".title()
    person = "Some Name"

    def __init__(self, config: Config, act=USUAL):
        super().__init__()
        self.config, self.act = config, act

    def step(self, x, *words):
        return x + 1

    def forward(self, x):
        y = self.step(x, self.kind, self.act, self.config.norm)
        y = self.step(y, OWNER, self.config.password, self.computed, self.person)
        return dict(zip(KEYS, (y, y.exp())))
"""


def traced(file, keys=("mu", "logvar")):
    names = names_defined_by(MODEL.format(keys=keys), file, __name__=file.stem)
    return shapetrace.trace(names["Net"](names["Config"]()), torch.ones(3))


def test_class_constants_and_defaults_are_shown_and_no_more(tmp_path):
    _, declared, others = traced(tmp_path / "net.py").run.calls
    assert declared.arguments["words"] == ["causal", "swiglu", "rms"]
    assert others.arguments["words"] == [HIDDEN] * 4


def test_swapped_keys_fail_the_check_where_a_global_holds_them(tmp_path):
    before, after = traced(tmp_path / "a.py"), traced(tmp_path / "b.py", ("logvar", "mu"))
    assert shapetrace.diff(before, after).structure_differs


def test_a_failed_import_is_explained():
    def model(x):
        import not_installed  # noqa: F401

    with pytest.raises(ImportError) as raised:
        shapetrace.trace(model, torch.ones(3))
    assert raised.value.trace.error.message == "No module named 'not_installed'"
