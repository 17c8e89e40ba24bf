"""--toy picks a class, and fills in settings that only a run could tell, and says so each time."""
# ruff: noqa: E501 (each case is one line)

import warnings

import pytest
from test_project_programs import HEAD, IMPORT, SERIES, configs_model, net, run

from shapetrace import UsageError

SCRIPT = "import models.net\np.add_argument('--k')\n"


def classes(*names):
    return "".join(net("", "nn.Linear(4, 3)", "x", "self.layers(x)").replace("Net", name) for name in names)


@pytest.mark.parametrize(
    ("folder", "script", "chosen"),
    [
        ("paper", "from net import *\nif task():\n  Second()", "Second"),
        ("paper", "from net import Third\nbuild(Third)", "Third"),
        ("Second-main", "", "Second"),
    ],
    ids=["built", "imported", "namesake"],
)
def test_of_several_classes_the_likeliest_is_taken_and_the_others_are_named(project, folder, script, chosen):
    files = {
        "setup.py": "",
        "net.py": classes("First", "Second", "Third"),
        "train.py": script + "\np.add_argument('--k')",
    }
    prepared, trace = run(project, {f"{folder}/{name}": it for name, it in files.items()}, f"{folder}/net.py")
    [notice] = [it.details for it in trace.run.notices if it.kind == "rival_models"]
    assert type(prepared.model).__name__ == notice["name"] == chosen and "First" in notice["names"]
    assert f"{chosen} was taken" in prepared.warnings[-1]


def test_a_class_that_only_its_variants_can_build_is_built_by_the_first(project):
    source = net("block", "block(4, 3)", "x", "self.layers(x)")
    source += "def small():\n  return Net(nn.Linear)\ndef large():\n  return Net(nn.LazyLinear)"
    prepared, _ = run(project, {"models/net.py": source})
    assert "small was taken. The others: large." in prepared.warnings[-1]
    with pytest.raises(UsageError, match="--set block=VALUE"):
        run(project, {"models/net.py": source}, "models/net.py:Net")


@pytest.mark.parametrize(
    "body",
    ["model = Net(nn.Linear)\n  save(model)\n  return model", "model = Net(nn.Linear)\n  model = save(model)\n  return model", "return save(Net(nn.Linear))", "save(Net(nn.Linear))"],
)  # fmt: skip
def test_a_function_that_does_more_than_build_is_never_called(project, tmp_path, body):
    source = net("block", "block(4, 3)", "x", "self.layers(x)")
    source += f"def save(model):\n  open('best.pt', 'w').close()\n  return model\ndef train():\n  {body}\n"
    source += "def small(pretrained=False):\n  'Doc.'\n  model = Net(nn.Linear)\n  model.tag = str(1)\n  if pretrained:\n    save(model)\n  return model"
    prepared, _ = run(project, {"models/net.py": source})
    assert "small was taken. The others: Net." in prepared.warnings[-1]
    assert not (tmp_path / "best.pt").exists()


def test_a_switch_or_a_word_that_is_named_after_the_graph_is_not_made_one(project):
    source = net("adj=None, use_adj=False, adj_type='sym'", "nn.Linear(4, 3)", "x", "self.layers(x)")
    script = IMPORT + "Net(load(), use_adj=wanted(), adj_type=kind())"
    _, trace = run(project, {"models/net.py": source, "train.py": script})
    kinds = {key: it.kind for key, it in trace.run.origins.items()}
    assert kinds == {"adj": "stand_in", "use_adj": "signature", "adj_type": "signature"}


def test_a_setting_that_a_base_class_refuses_is_not_blamed_on_torch(project, refused):
    source = net("width=4, **kwargs", "nn.Linear(width, 3)", "x", "self.layers(x)")
    project({"net.py": source.replace("__init__()", "__init__(**kwargs)")})
    assert "no such setting. Did you mean width?" in refused("run net.py --toy --set widht=3 -o out")


@pytest.mark.parametrize(
    ("name", "text"),
    [("tools/sweep.py", "\nrun(order=4)"), ("data/a.yaml", "net:\n  order: 4"), ("jobs/a.sh", "x=1\ntrain --order 4 --b 1")],
)  # fmt: skip
def test_a_value_that_no_script_leads_to_is_taken_from_where_it_stands(project, name, text):
    files = {"x.py": SCRIPT, name: text, "layers.py": "def forward(x, order=9): ..."}
    prepared, trace = run(project, files | {"models/net.py": configs_model("int(config.get('order'))")})
    assert prepared.model.values == 4 and trace.run.origins["order"].place == f"{name}:2"
    assert f"order ({name}:2)" in prepared.warnings[0]


@pytest.mark.parametrize(
    ("use", "value"),
    [("config.mix_coeff", 0.5), ("len(config.stages)", 4), ("config.num_classes", 6), ("len(config.hidden_dims)", 2), ("config.weights.shape", (5, 5))],
)  # fmt: skip
def test_a_setting_from_the_data_gets_a_value_of_the_kind_that_runs(project, use, value):
    prepared, trace = run(project, {"x.py": SCRIPT, "models/net.py": configs_model(use)})
    assert prepared.model.values == value and "made them up" in prepared.warnings[0]
    assert [it.kind for it in trace.run.origins.values()].count("stand_in") == 1


def test_such_a_value_is_dropped_if_the_model_fails_with_it(project):
    files = {
        "x.py": SCRIPT,
        "plots.yaml": "order: ascending",
        "models/net.py": configs_model("config.order + 1"),
    }
    prepared, trace = run(project, files)
    assert prepared.model.values == 4 and trace.run.origins["order"].kind == "stand_in"


def test_an_object_of_the_data_is_read_like_settings(project):
    source = net("args, data", "nn.Linear(data.width, args.k)", "x", "self.layers(x)")
    script = f"{IMPORT}p.add_argument('--k', default=3)\np.add_argument('--data', default='a.csv')\nNet(args, load())"
    _, trace = run(project, {"models/net.py": source, "x.py": script})
    assert trace.run.origins["width"].kind == "stand_in" and trace.outputs[0].shape[-1] == 3


def test_an_optional_graph_that_the_script_passes_is_not_left_out(project):
    source = net(
        f"{SERIES}, supports=None, gain=2.5",
        "nn.Linear(seq_len, len(supports or []) + 1)",
        "x",
        "self.layers(x.mT)",
    )
    script = f"{IMPORT}p.add_argument('--k')\nNet(96, 24, supports=load(), gain=measure())"
    prepared, trace = run(project, {"models/net.py": source, "x.py": script})
    assert trace.outputs[0].shape[-1] == 3 and "supports=2 random graphs" in prepared.warnings[0]
    assert "keep the constructor's defaults: gain=2.5" in prepared.warnings[1]


def test_a_scripts_model_reads_the_options_of_its_main_block(project):
    main = "if __name__ == '__main__':\n  p.add_argument('--rank', default=3)\n  args = p.parse_args()\n  device = pick()"
    source = net("", "nn.Linear(4, args.rank)", "x", "self.layers(x.to(device))") + main
    _, trace = run(project, {"models/net.py": source})
    assert trace.outputs[0].shape[-1] == 3 and trace.run.origins["rank"].kind == "project"


def test_a_script_that_only_passes_settings_on_yields_to_the_one_above(project):
    files = {
        "models/trainer.py": f"{IMPORT}def fit(kwargs):\n  config = dict(kwargs)\n  Net(**kwargs)",
        "train.py": "import models.trainer\np.add_argument('--rank', default=4)",
        "models/net.py": net("rank", "nn.Linear(4, rank)", "x", "self.layers(x)"),
    }
    assert run(project, files)[1].run.origins["rank"].place == "train.py:2"


def test_a_script_two_folders_down_counts_if_there_is_no_other(project):
    script = f"{IMPORT}p.add_argument('--rank', default=4)\nNet(args.rank)"
    files = {
        "runs/ett/fit.py": script,
        "models/net.py": net("rank", "nn.Linear(4, rank)", "x", "self.layers(x)"),
    }
    assert run(project, files)[1].run.origins["rank"].place == "runs/ett/fit.py:2"


@pytest.mark.parametrize("parsed", ["list(map(int, args.parts.split(',')))", "json.loads(f'[{args.parts}]')"])
def test_a_list_that_the_script_parses_from_text_is_followed(project, parsed):
    script = f"{SCRIPT}p.add_argument('--parts', default='3,5')\nargs.parts = {parsed}"
    prepared, _ = run(project, {"x.py": script, "models/net.py": configs_model("config.parts")})
    assert prepared.model.values == [3, 5]


def test_an_ini_file_whose_path_is_left_open_is_an_experiment(project):
    files = {
        "x.py": f"{IMPORT}p.add_argument('--path')\nc.read(args.path)",
        "configs/Tiny_ett.ini": "[model]\nrank = 4",
        "models/Tiny.py": net("rank", "nn.Linear(4, rank)", "x", "self.layers(x)"),
    }
    assert run(project, files, "models/Tiny.py")[1].run.origins["rank"].place == "configs/Tiny_ett.ini:2"


GONE = "from torch.functional import gone, einsum\nfrom numpy.absent_part import helper\n"


def test_a_name_that_a_library_has_dropped_stops_only_a_model_that_uses_it(project):
    noisy = "import warnings\nwarnings.warn('for the authors', FutureWarning)\n"
    with warnings.catch_warnings(action="error", category=FutureWarning):
        run(project, {"models/net.py": noisy + GONE + net(SERIES, HEAD, "x", "einsum('btc->bc', x)")})
    with pytest.raises(UsageError, match=r"cannot import name 'gone'.*another version of torch"):
        run(project, {"old.py": GONE + net(SERIES, HEAD, "x", "gone(x)")}, "old.py")
    with pytest.raises(UsageError, match=r"Cannot import own\.py.*'gone'"):
        run(project, {"own.py": "from old import gone as a\nfrom setup import gone"}, "own.py")


def test_a_layer_that_only_an_old_torch_ran_is_named_as_that(project, refused):
    project({"net.py": net("", "nn.Conv1d(3, 4, (1, 2))", "x", "self.layers(x[..., None])")})
    assert "another version of torch" in refused("run net.py --toy -o out")


def test_a_model_that_returns_nothing_for_the_default_task_gets_its_own(project):
    source = net(
        f"{SERIES}, task_name='long_term_forecast'", "", "x", "x + 1 if self.task == 'detection' else None"
    )
    source = source.replace("        self.layers =", "        self.task = task_name\n        self.layers =")
    files = {
        "x.py": f"{IMPORT}p.add_argument('--task_name', default='long_term_forecast')\nNet(task_name=args.task_name)",
        "go.sh": "python x.py --task_name detection",
    }
    assert run(project, files | {"models/net.py": source})[1].outputs[0].shape == (2, 16, 5)
