"""A model gets its own project's values, and is never silently given another's."""

import pytest

from shapetrace import UsageError
from shapetrace.targets import prepare


def model(line="self.alpha = configs.alpha"):
    return f"""
from torch import nn

class Model(nn.Module):
    def __init__(self, configs):
        super().__init__()
        self.configs = configs
        self.head = nn.Linear(configs.seq_len, configs.pred_len)
        {line}

    def forward(self, x_enc, x_mark_enc, x_dec, x_mark_dec):
        return self.head(x_enc.transpose(1, 2))
"""


def script(*options, imports="argparse"):
    lines = [f"import {imports}", "raise SystemExit('this file must not run')"]
    return "\n".join(lines + [f"parser.add_argument({option})" for option in options])


ALPHA = "'--alpha', type=float, default=0.3"
OTHER = "'--alpha', type=float, default=0.9"


@pytest.mark.parametrize("toy", [True, False])
@pytest.mark.parametrize(
    "files",
    [
        {"run.py": script(ALPHA)},
        {"run.py": script("'-a', '--alpha', type=float, default='0.3'")},
        {"run.py": script("'--smoothing', dest='alpha', default=0.3")},
        {"run.py": script(OTHER), "x/x.py": "from .models.net import Model\nHYPER_PARAMS = {'alpha': 0.3}"},
        {"a.py": script(OTHER), "b.py": script(ALPHA, imports="x.models.net"), "broken.py": "args = ("},
    ],
    ids=["script", "text", "dest", "nearest", "importer"],
)
def test_a_value_comes_from_the_models_own_project(project, files, toy):
    project(files | {"setup.py": "", "x/models/net.py": model()})
    prepared = prepare("x/models/net.py", toy)
    assert prepared.model.alpha == 0.3 and prepared.warnings == []
    (notice,) = [notice for notice in prepared.notices if notice.kind == "project_settings"]
    assert notice.details["names"] == "alpha"
    assert prepare("x/models/net.py", toy, {"alpha": 0.5}).model.alpha == 0.5


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"models/unrelated.py": script(OTHER)},
        {"a.py": script(ALPHA), "b.py": script(OTHER)},
        {"train_other.py": script(OTHER, imports="models.other"), "models/other.py": ""},
        {"all_in_one.py": script(OTHER) + "\ndef forward(x): ..."},
        {"run.py": script("'--alpha', default=compute()")},
    ],
    ids=["none", "neighbour", "rivals", "another-model", "a-model-itself", "computed"],
)
def test_otherwise_it_is_asked_for(project, files):
    project(files | {"setup.py": "", "models/net.py": model()})
    with pytest.raises(UsageError, match="--set alpha=VALUE"):
        prepare("models/net.py", toy=not {"a.py", "run.py"} & files.keys())  # a toy would take one, and warn


@pytest.mark.parametrize("key", ["alpha", "dropout", "node_dim"])
def test_a_fallback_in_the_model_is_its_own_value(project, key):
    project({"net.py": model(f"self.value = getattr(configs, '{key}', 0.7)")})
    assert prepare("net.py", True).model.value == 0.7


def test_a_usual_value_gives_way_to_the_projects_and_is_otherwise_named(project):
    line = "self.values = configs.dropout, configs.d_model, configs.activation, configs.enc_in"
    options = ["'--dropout', default=0.2", "'--d_model', default=4", "'--enc_in', default=1"]
    project({"setup.py": "", "run.py": script(*options), "models/net.py": model(line)})
    prepared = prepare("models/net.py", True)
    assert prepared.model.values == (0.2, 4, "gelu", 7)
    assert [warning.partition("assumed: ")[2] for warning in prepared.warnings] == [
        "activation=gelu. Give its own with --set."
    ]
    assert prepared.notices[-1].details == {"names": "activation"}


@pytest.mark.parametrize("toy", [True, False])
def test_a_feature_that_the_project_switches_off_is_switched_on_if_the_model_needs_it(project, toy):
    options = ["'--down_sampling_method', default=None", "'--dropout', default=0.2"]
    line = "self.dropout = configs.dropout; assert configs.down_sampling_method"
    project({"setup.py": "", "run.py": script(*options), "models/net.py": model(line)})
    prepared = prepare("models/net.py", toy)
    assert prepared.model.dropout == 0.2 and "down_sampling_method=avg" in prepared.warnings[0]


def test_a_toy_keeps_the_projects_length_if_it_runs_at_no_other(project):
    line = "assert configs.seq_len % configs.step == 0; self.width = configs.d_model"
    options = ["'--seq_len', default=336", "'--step', default=56", "'--d_model', default=512"]
    project({"setup.py": "", "run.py": script(*options), "models/net.py": model(line)})
    trace = prepare("models/net.py", True).trace()
    assert (trace.error, trace.run.settings["seq_len"], trace.run.settings["d_model"]) == (None, 336, 18)


def test_a_size_with_a_fallback_still_shrinks_and_is_not_tied(project):
    line = "self.width = getattr(configs, 'd_model', 512); assert getattr(configs, 'e_layers', 3) == 3"
    project({"net.py": model(f"{line}; assert configs.label_len == configs.seq_len")})
    assert prepare("net.py", True).model.width == 18


def test_the_models_own_table_adds_to_the_scripts_and_placeholders_are_passed_over(project):
    options = [ALPHA, "'--seq_len', default='auto'", "'--label_len', default=None", "'--n_heads', default=0"]
    source = model("self.values = configs.alpha, configs.beta") + "default_config = {'beta': 2}"
    project({"setup.py": "", "run.py": script(*options), "models/net.py": source})
    assert prepare("models/net.py", True).model.values == (0.3, 2)
