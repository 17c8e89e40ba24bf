"""Models that need more than their project's options: a graph, the future, a config file, an unused package."""
# ruff: noqa: E501 (each case is one line)

import sys
from pathlib import Path

import pytest
import torch
from test_project_programs import HEAD, IMPORT, SERIES, configs_model, net, run

from shapetrace import UsageError

GRAPH = "num_nodes, input_len=12, in_dim=2"


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        (net(SERIES, HEAD, "x, y", "self.layers(x.mT).mT - y"), [(2, 16, 5), (2, 8, 5)]),
        (net(SERIES, HEAD, "x, y", "self.layers(x) - y"), [(2, 5, 16), (2, 5, 8)]),
        (net(SERIES, HEAD, "x, targets", "self.layers(x.mT)"), [(2, 16, 5)]),
        (net(SERIES, HEAD, "x, mask", "mask.float() * self.layers(x).mean()"), [(2, 5, 16), (2, 5, 16)]),
        (net(GRAPH, "nn.Linear(in_dim, 3)", "A_hat, X", "torch.einsum('ij,bjtf->bitf', A_hat, self.layers(X))"), [(5, 5), (2, 5, 12, 2)]),
        (net("n_features, window_size=100", "nn.Linear(window_size * n_features, 3)", "x", "self.layers(x.flatten(1))"), [(2, 16, 5)]),
        (net("", "nn.Linear(9, 4)", "x, padding_mask", "self.layers(x)[~padding_mask][:, 3]"), [(2, 12, 9), (2, 12)]),
        (net("", "nn.Linear(9, 4)", "x", "self.layers(x) + torch.ones(50, 4)"), [(2, 50, 9)]),
        (net("", "nn.Conv1d(9, 4, 21), nn.Flatten(), nn.Linear(4 * 80, 3)", "x", "self.layers(x)"), [(2, 9, 100)]),
        (net("", "nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(4 * 62 * 62, 3)", "x", "self.layers(x)"), [(2, 3, 64, 64)]),
        (net("in_feats=9", "nn.Linear(in_feats, 3)", "x, edge_index", "self.layers(x)[edge_index[0]]"), [(11, 9), (2, 26)]),
        (net("max_len=40, input_dim=9", "nn.Embedding(input_dim, 3)", "x", "self.layers(x)"), [(2, 12)]),
        (net(SERIES, HEAD, "x", "self.layers(x.permute(1, 2, 0))"), [(16, 2, 5)]),
        (net(SERIES, HEAD, "x, *rest", "self.layers(x.mT) + rest[-1].mean()"), [(2, 16, 5), (2, 16, 4), (2, 20, 5), (2, 20, 4)]),
    ],
    ids=range(14),
)  # fmt: skip
def test_further_inputs_are_found(project, source, shapes):
    prepared, _ = run(project, {"models/net.py": source})
    assert [tuple(it.shape) for it in prepared.args if it is not None] == shapes


def test_an_experiments_value_comes_before_a_usual_one_and_an_editors_copy_is_none(project):
    old_copy = {"configs/.ipynb_checkpoints/ett.yaml": "dropout: 0.9\ndepth: 1\nseq_len: 96\npred_len: 24"}
    source = net(
        "seq_len, pred_len, dropout, depth=1", "nn.Dropout(dropout), " + HEAD, "x", "self.layers(x.mT)"
    )
    prepared, trace = run(
        project,
        {
            "models/net.py": source,
            **old_copy,
            "configs/net_ett.yaml": "dropout: 0.35\ndepth: 1\nseq_len: 96\npred_len: 24",
        },
    )
    assert prepared.model.layers[0].p == 0.35 and trace.run.origins["dropout"].kind == "project"


def test_the_future_that_a_model_takes_continues_its_past(project):
    prepared, _ = run(project, {"models/net.py": net(SERIES, HEAD, "x, y", "self.layers(x.mT).mT - y")})
    torch.testing.assert_close(
        torch.cat(prepared.args, 1), torch.tensor(prepared.inputs.windows.values).float()
    )


@pytest.mark.parametrize(
    ("name", "use"),
    [("adj_mx", "torch.from_numpy(adj_mx)"), ("supports", "sum(it.T for it in supports[::2] + [supports[2]])"), ("A", "A.t()")],
)  # fmt: skip
def test_a_graph_from_the_data_is_made_up_in_the_form_that_runs(project, name, use):
    source = net(f"{name}, n_his=12", "nn.Linear(n_his, 3)", "x", "self.graph @ self.layers(x.mT)")
    source = source.replace("        self.layers =", f"        self.graph = {use}\n        self.layers =")
    prepared, trace = run(project, {"models/net.py": source})
    assert prepared.model.graph.shape == (5, 5) and trace.run.origins[name].kind == "stand_in"
    assert "made them up" in prepared.warnings[0]
    with pytest.raises(UsageError, match=f"--set {name}=VALUE"):
        run(project, {"models/net.py": source}, toy=False)


def test_only_a_few_values_that_the_project_computes_are_made_up(project):
    script = "import models.net\np.add_argument('--k')\nargs.a, args.b, args.c = f(), f(), f()"
    prepared, trace = run(project, {"x.py": script, "models/net.py": configs_model("config.a")})
    assert trace.run.origins["a"].kind == "stand_in" and "a=3" in prepared.warnings[0]
    with pytest.raises(UsageError, match="needs the settings c, a, b"):
        run(project, {"models/net.py": configs_model("config.a, config.b, config.c")})


def test_a_count_from_the_data_is_that_of_the_series_under_any_name(project):
    source = net("units, shape", "nn.Linear(shape[0] * shape[1], units)", "x", "self.layers(x.flatten(1))")
    script = (
        f"{IMPORT}p.add_argument('--seq_len', default=96)\nNet(node_cnt, (args.seq_len, data.n_features))"
    )
    _, trace = run(project, {"models/net.py": source, "x.py": script})
    assert (trace.inputs["x"][0].shape, trace.outputs[0].shape) == ((2, 16, 5), (2, 5))


def test_a_count_from_the_data_is_unknown_in_a_model_with_no_series(project):
    source = net("shape, depth=3", "nn.Linear(4, depth)", "x", "self.layers(x)")
    files = {
        "models/net.py": source,
        "x.py": f"{IMPORT}p.add_argument('--k')\nNet((2, n_features), n_channels)",
    }
    with pytest.raises(UsageError, match="--set shape=VALUE"):
        run(project, files, toy=False, inputs={"x": "4"})
    _, trace = run(project, files, settings={"shape": 2})
    assert (trace.run.settings["depth"], trace.run.origins["depth"].kind) == (3, "signature")


def test_a_search_for_an_input_is_not_repeated_at_sizes_that_the_model_ignores(project, monkeypatch):
    started = []
    monkeypatch.setattr("shapetrace.targets.trials.announce_trial", started.append)
    with pytest.raises(UsageError, match="--input x=DIMS"):
        run(project, {"models/net.py": net("", "nn.Linear(4, 3)", "x", "self.layers(x).view(97)")})
    assert len(started) == 1


INI = "[model]\nrate = 0.3\nOrder: 3\n"
READ = "import configparser\nNAME = 'a'\nc = configparser.ConfigParser()\nc.read('./{}.conf'.format(NAME))\n"


@pytest.mark.parametrize(
    ("script", "files", "place"),
    [
        (READ + "Net(float(c['model']['rate']), c.getint('model', 'Order'))", {"a.conf": INI}, "a.conf:2"),
        (READ + "p.add_argument('--rate', default=c['model']['rate'], type=float)\nNet(args.rate, 3)", {"a.conf": INI}, "a.conf:2"),
        ("import yaml\np.add_argument('--set', default='b')\nwith open(f'sets/{args.set}.yml') as f:\n  cfg = yaml.safe_load(f)\nNet(**cfg['big'])", {"sets/b.yml": "big:\n  rate: 0.3\n  order: 3"}, "sets/b.yml:2"),
        ("def base_config(n):\n  config = ConfigDict()\n  config.net = ConfigDict()\n  config.net.rate = n / 10\n  return config\nc = base_config(3)\nNet(c.net.rate, c.get('order', 3))", {}, "x.py:5"),
        ("def parse():\n  p.add_argument('--k', default=3)\n  rate = 0.3\n  return p.parse_args(), rate\nargs, r = parse()\nNet(r, args.k)", {}, "x.py:4"),
        ("import config\nfrom constants import *\nNet(config.RATE, ORDER)", {"config.py": "RATE = 0.3", "constants.py": "ORDER = 3"}, "config.py:1"),
        ("from models.net import make\np.add_argument('--k', default=0.3)\nmake(args.k)", {}, "x.py:2"),
    ],
    ids=["ini", "ini-default", "yaml-section", "function", "returned", "constants", "factory"],
)  # fmt: skip
def test_values_are_followed_through_files_and_functions(project, script, files, place):
    source = net("rate, order", "nn.Dropout(rate), nn.Linear(4, order)", "x", "self.layers(x)")
    source += "def other():\n  return Net(0.9, 9)\ndef make(p):\n  return Net(p, 3)"
    script = script if "make" in script else IMPORT + script
    _, trace = run(project, files | {"models/net.py": source, "x.py": script})
    assert trace.run.settings == {"rate": 0.3, "order": 3} and trace.run.origins["rate"].place == place


@pytest.mark.parametrize(
    "value",
    ["json.load(open('../outside.json'))['alpha']", "'{:999999999999}'.format(1)", "'%999999999999d' % 1", "f'{1:999999999999}'", "loop_config()"],
)  # fmt: skip
def test_reading_stays_in_the_project_and_in_bounds(project, value):
    script = f"import json, models.net\ndef loop_config():\n  return loop_config()\nPARAMS = dict(alpha=0.3)\nargs.alpha = {value}"
    files = {"outside.json": '{"alpha": 9}', "p/setup.py": "", "p/x.py": script}
    prepared, _ = run(project, files | {"p/models/net.py": configs_model("config.alpha")}, "p/models/net.py")
    assert prepared.model.values == 0.3


def test_a_config_class_that_the_script_picks_while_it_runs_is_an_experiment(project):
    files = {
        "config_files/HAR.py": "class Config:\n  def __init__(self):\n    self.a, self.b, self.c, self.d = 1, 2, 3, 4",
        "models/net.py": configs_model("config.a, config.b, config.c, config.d"),
    }
    prepared, _ = run(project, files)
    assert prepared.model.values == (1, 2, 3, 4) and "config_files/HAR.py:3" in prepared.warnings[0]


def test_a_length_is_tried_that_the_patches_divide(project):
    source = net(f"{SERIES}, patch_size=(5, 7)", "", "x", "x.unflatten(1, (-1, 5)), x.unflatten(1, (-1, 7))")
    assert run(project, {"models/net.py": source})[0].args[0].shape == (2, 70, 5)


def test_a_failure_that_is_not_of_sizes_does_not_blame_them(project, command):
    project({"net.py": net(SERIES, HEAD, "x", "torch.rfft(x)")})
    assert "another version of torch" in command("run net.py --toy -o out").err
    project({"other.py": net(SERIES, HEAD, "x", "self.absent(x)")})
    assert "no size cures" in command("run other.py --toy -o out2").err


ABSENT = "import absent_plots.pyplot as plt\nfrom absent_ops.fast import scan\n"


def test_a_missing_package_that_the_model_does_not_use_is_no_obstacle(project, traced):
    guarded = "try:\n  import helper\nexcept ImportError:\n  helper = None\nassert helper is None\n"
    probe = "import importlib.util\nassert not importlib.util.find_spec('absent_other')\n"
    source = (
        guarded
        + ABSENT
        + probe
        + net(SERIES, HEAD, "x", "plt.plot(scan(x, scan.MODE)) if x is None else x + 1")
    )
    project({"net.py": source, "helper.py": "import absent_kernel"})
    assert traced("run net.py --toy --probe --backward -o out").error is None
    assert not any(name.startswith("absent_") for name in sys.modules)


@pytest.mark.parametrize("toy", ["--toy", "--input x=3"])
@pytest.mark.parametrize(
    ("layer", "result"),
    [("", "scan(x)"), ("scan.Layer()", "x"), ("", "x * scan.GAIN"), ("", "x if scan.IS_FAST else -x")],
)
def test_a_missing_package_that_it_uses_is_named(project, refused, layer, result, toy):
    project({"net.py": ABSENT + net("", layer, "x", result)})
    assert (
        "package that provides absent_ops" in refused(f"run net.py -o out {toy}") and not Path("out").exists()
    )
