"""Small projects in the styles of papers' repositories run with --toy alone, on their own values."""
# ruff: noqa: E501 (each case is one line)

import shlex
from pathlib import Path

import pytest
import torch

from shapetrace import UsageError
from shapetrace.targets import prepare

KEYWORDS = """
from torch import nn

class Net(nn.Module):
    def __init__(self, n_series, input_len, out_len, hidden, wide=7, rate=0.5, kind="sum"):
        super().__init__()
        assert wide == 4 * hidden
        self.rate, self.kind = rate, kind
        self.layers = nn.Sequential(nn.Linear(input_len, hidden), nn.Linear(hidden, out_len))
        self.mix = nn.Linear(n_series, n_series)

    def forward(self, history):
        return self.mix(self.layers(history.transpose(1, 2)).transpose(1, 2))
"""
OPTIONS = """
import argparse
raise SystemExit("this file must not run")
parser = argparse.ArgumentParser()
parser.add_argument("--lookback", type=int, default=336)
parser.add_argument("--horizon", type=int, default=96)
parser.add_argument("--nhid", type=int, default=256)
parser.add_argument("--drop", type=float, default=0.25)
parser.add_argument("--model", default="net")
args = parser.parse_args()
"""
CALL = "(load().shape[1], {0}.lookback, {0}.horizon, {0}.nhid, wide={0}.nhid * 4, rate={0}.drop)"
IMPORT = "from models.net import Net\n"


def run(project, files, target="models/net.py", toy=True, settings=None, **options):
    project({"setup.py": "", "models/net.py": KEYWORDS} | files)
    prepared = prepare(target, toy, settings, **options)
    trace = prepared.trace()
    assert trace.error is None
    return prepared, trace


def configs_model(line):
    return f"""
from torch import nn

class Model(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.head = nn.Linear(config.seq_len, config.pred_len)
        self.values = {line}

    def forward(self, x):
        return self.head(x.transpose(1, 2)).transpose(1, 2)
"""


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": IMPORT + OPTIONS + "Net" + CALL.format("args")},
        {"tools/train.py": "from models import net as m\n" + OPTIONS + "m.Net" + CALL.format("args")},
        {"train.py": f"{IMPORT}from options import args\nNet{CALL.format('args')}", "options.py": OPTIONS},
        {
            "train.py": "from models import Other\n" + OPTIONS.replace("0.25", "0.9"),
            "main.py": "from models import (\n    Net,  # ours\n)\n" + OPTIONS + "Net" + CALL.format("args"),
            "models/__init__.py": "from .net import Net\nOther = None",
        },
        {
            "train.py": "from exp.exp import Exp\n" + OPTIONS,
            "exp/exp.py": f"{IMPORT}class Exp:\n  def build(self):\n    models = {{'net': Net}}\n"
            f"    return models[self.args.model]{CALL.format('self.args')}.float()",
        },
        {
            "train.py": f"from engine import Trainer\n{OPTIONS}Trainer(args.lookback, args.nhid, p=args.drop)",
            "engine.py": f"{IMPORT}class Trainer:\n  def __init__(self, steps, n, p):\n"
            "    self.net = Net(count(), steps, 96, n, 4 * n, p)",
        },
        {
            "train.py": f"{IMPORT}{OPTIONS}if args.model == 'other':\n  pass\n"
            f"elif fits():\n  Net{CALL.format('args')}"
        },
    ],
    ids=["script", "subfolder", "options-module", "package", "registry", "trainer", "branch"],
)
def test_the_call_that_builds_the_model_gives_its_arguments(project, files):
    prepared, trace = run(project, files)
    assert (prepared.model.rate, prepared.model.kind, prepared.warnings) == (0.25, "sum", [])
    assert trace.run.settings["hidden"] < 32
    assert trace.inputs["history"][0].axes == ("B", "input_len", "n_series")
    assert trace.outputs[0].shape == (2, 8, 5)


TRAIN = {"train.py": IMPORT + OPTIONS + "Net" + CALL.format("args")}


@pytest.mark.parametrize(
    ("script", "rate", "kind"),
    [
        ("rate = 0.7\ndef build(*, rate=0.2):\n  return Net(rate=rate)\nbuild()", 0.2, "project"),
        ("rate = 0.7\ndef build(rate, /):\n  return Net(rate=rate)\nbuild(0.2)", 0.2, "project"),
        ("for p in (0.1, 0.2, 0.3):\n  if p > 0.15:\n    break\nNet(rate=p)", 0.5, "signature"),
        ("for p in (0.1, 0.2):\n  Net(rate=p)\n  while fit():\n    break", 0.1, "project"),
    ],
    ids=["keyword-only", "positional-only", "break", "inner break"],
)
def test_no_value_is_taken_that_the_call_would_not_get(project, script, rate, kind):
    source = net("rate=0.5", "nn.Linear(4, 3), nn.Dropout(rate)", "x", "self.layers(x)")
    _, trace = run(project, {"models/net.py": source, "train.py": IMPORT + script})
    assert (trace.run.settings["rate"], trace.run.origins["rate"].kind) == (rate, kind)


def test_without_toy_the_sizes_are_the_projects(project):
    _, trace = run(project, TRAIN, toy=False)
    assert (trace.run.settings["wide"], trace.outputs[0].shape) == (1024, (2, 96, 7))


@pytest.mark.parametrize(
    "settings",
    [
        {"nhid": 3, "horizon": 4, "enc_in": 6},
        {"hidden": 3, "out_len": 4, "n_series": 6},
        {"hidden": 3, "pred_len": 4, "n_series": 6},
    ],
)
def test_what_the_user_sets_wins_under_either_name(project, settings):
    prepared, trace = run(project, TRAIN, settings=settings)
    assert (trace.run.settings["wide"], trace.outputs[0].shape, prepared.warnings) == (12, (2, 4, 6), [])


def test_the_report_says_where_each_value_came_from(project, traced):
    root = project({"setup.py": "", "models/net.py": KEYWORDS} | TRAIN)
    trace = traced("run models/net.py --toy --set n_series=3 -o out --format html,md")
    assert {key: (it.kind, it.place) for key, it in trace.run.origins.items()} == {
        "n_series": ("given", ""),
        "input_len": ("toy", ""),
        "out_len": ("toy", ""),
        "hidden": ("toy", ""),
        "wide": ("computed", "train.py:12"),
        "rate": ("project", "train.py:9"),
        "kind": ("signature", ""),
    }
    assert (
        "From the project's `train.py`: `rate = 0.25` (line 9)"
        in Path("out/notes/00-Overview.md").read_text()
    )
    assert root.name not in Path("out/trace.json").read_text()


def test_a_string_from_the_project_stays_out_of_the_report(project, traced):
    scripts = {
        f"train_{name}.py": f"import models.net\nparser.add_argument('--bucket', default='hush-{name}')"
        for name in "ab"
    }
    project({"setup.py": "", "models/net.py": configs_model("config.bucket")} | scripts)
    traced("run models/net.py --toy -o out")
    assert not any(b"hush" in file.read_bytes() for file in Path("out").rglob("*.*"))


def test_rival_scripts_are_named_and_can_be_chosen(project):
    files = TRAIN | {"test.py": TRAIN["train.py"].replace("0.25", "0.75")}
    prepared, _ = run(project, files)
    assert prepared.model.rate == 0.25
    assert "rate is 0.25 (train.py:9) or 0.75 (test.py:9)" in prepared.warnings[0]
    assert prepared.notices[-1].details == {"names": "rate", "places": "test.py:9"}
    prepared, trace = run(project, files, config="test.py")
    assert (prepared.model.rate, prepared.warnings, trace.outputs[0].shape) == (0.75, [], (2, 8, 5))


def test_of_two_tables_that_disagree_only_a_toy_takes_one(project):
    source = configs_model("config.depth") + "SMALL_CONFIG = {'depth': 1}\nLARGE_CONFIG = {'depth': 9}"
    with pytest.raises(UsageError, match=r"depth is 1 \(net.py:12\) or 9 \(net.py:13\).*--set depth=VALUE"):
        run(project, {"models/net.py": source}, toy=False)
    prepared, _ = run(project, {"models/net.py": source})
    assert prepared.model.values == 1 and "depth is 1 (net.py:12) or 9 (net.py:13)" in prepared.warnings[-1]


@pytest.mark.parametrize(
    "files",
    [
        {"x.py": "HYPER_PARAMS = dict(alpha=0.3, sizes=[3, 5])"},
        {"x.py": "@dataclass\nclass NetConfig:\n  alpha: float = 0.3\n  sizes: list = field(default_factory=lambda: [3, 5])"},
        {"x.py": "class Config:\n  def __init__(self, n=3):\n    self.alpha = n / 10\n    self.sizes = [n, n + 2]"},
        {"x.py": "class Config:\n  alpha = 0.9\n  sizes = [3, 5]\nnet.Model(Config(alpha=0.3))"},
        {"x.py": "class Config:\n  alpha = 0.3\n  sizes = 0\nargs = dict(alpha=None, sizes=[3, 5])\nargs['alpha'] = f()\nnet.Model(Config(**args))"},
        {"x.py": "class Config:\n  def __init__(self, n=7):\n    self.alpha = n / 10\n    self.sizes = [n, 5]\nnet.Model(Config(3))"},
        {"x.py": "cfg = load('conf/base.yaml')", "conf/base.yaml": "lr: 1\nmodel:\n  alpha: 0.3\n  sizes: [3, 5]"},
        {
            "x.py": "p.add_argument('--alpha', default=1)\np.set_defaults(alpha=0.3)\n"
            "p.add_argument('--sizes', default='3,5')\nargs.sizes = [int(n) for n in args.sizes.split(',')]"
        },
        {
            "x.py": "def parse():\n  p.add_argument('--alpha', default=0.3)\n  p.add_argument('--k', default=[2, 5])\n"
            "def main():\n  args = parse()\n  odd = []\n  for k in args.k:\n    odd.append(k + 1 - k % 2)\n"
            "  args.sizes = odd\n  if on_cluster():\n    args.alpha = 0.9\nmain()"
        },
    ],
    ids=["dict", "dataclass", "class", "config-call", "unknown-argument", "computed", "yaml", "converted", "loop"],
)  # fmt: skip
def test_each_kind_of_default_is_read(project, files):
    files = files | {"x.py": "from models import net\n" + files["x.py"]}
    prepared, _ = run(project, files | {"models/net.py": configs_model("config.alpha, config.sizes")})
    assert prepared.model.values == (0.3, [3, 5])


def test_a_computed_setting_follows_the_toy_sizes(project):
    script = "import models.net\nPARAMS = {'seq_len': 720, 'cut': 0}\nif args.cut == 0:\n  args.cut = args.seq_len // 4"
    prepared, _ = run(project, {"x.py": script, "models/net.py": configs_model("config.cut")})
    assert prepared.model.values == 4


def test_widths_shrink_within_their_constraints_and_the_rest_stays(project):
    table = "PARAMS = dict(n_embd=768, word_dim=768, n_head=12, dims=[64, 128], period=24, k=40, rate=0.2)"
    line = "config.n_embd, config.word_dim, config.n_head, config.dims, config.period, config.k, config.rate"
    prepared, trace = run(project, {"models/net.py": configs_model(line) + table})
    width, twin, heads, dims, *rest = prepared.model.values
    assert dims[0] < dims[1] < width == twin < 64 and width % heads == 0 and rest == [24, 40, 0.2]
    assert trace.run.settings["seq_len"] == 48  # two periods


@pytest.mark.parametrize("line", ["config.beta, config.alpha", "1 / config.alpha, config.beta"])
def test_a_shell_script_fills_in_where_the_defaults_do_not_do(project, line):
    is_missing = line.startswith("config")
    files = {
        "run.py": "p.add_argument('--alpha', type=float, default=0)"
        + "\np.add_argument('--beta', default=1)" * (not is_missing),
        "scripts/a.sh": "python run.py --model Other --alpha 8 --beta 8",
        "scripts/b.sh": "python run.py --model Tiny --alpha 0.5 --beta 2",
        "models/Tiny.py": configs_model(line),
    }
    prepared, _ = run(project, files, "models/Tiny.py")
    assert prepared.model.values == ((2, 0) if is_missing else (2, "2"))
    assert "scripts/b.sh:1" in prepared.warnings[0]


def test_a_config_file_of_the_models_name_fills_in_and_another_models_does_not(project):
    files = {"models/Tiny.py": configs_model("config.alpha"), "configs/other/a.yaml": "alpha: 0.9"}
    with pytest.raises(UsageError, match="--set alpha=VALUE"):
        run(project, files, "models/Tiny.py")
    prepared, _ = run(project, {"configs/tiny/ett.yaml": "model:\n  alpha: 0.3"}, "models/Tiny.py")
    assert prepared.model.values == 0.3 and "configs/tiny/ett.yaml:2" in prepared.warnings[0]


def test_a_required_option_has_the_value_that_the_project_runs_it_with(project):
    files = {
        "run.py": "import models.net\np.add_argument('--depth', type=int, required=True, default=1)",
        "go.sh": "python run.py --depth 3",
    }
    assert run(project, files | {"models/net.py": configs_model("config.depth")})[0].model.values == 3


def test_a_script_for_a_namesake_elsewhere_is_not_the_models(project):
    files = {
        "run.py": "import exp\np.add_argument('--alpha', default=0.9)",
        "exp.py": "import models.net",
        "old/net.py": configs_model("config.alpha"),
    }
    with pytest.raises(UsageError, match="--set alpha=VALUE"):
        run(project, files, "old/net.py")


def test_all_options_may_be_passed_as_keywords(project):
    script = f"{IMPORT}p.add_argument('--rate', default=0.1)\nNet(hidden=4, wide=16, **vars(args))"
    assert run(project, {"train.py": script})[0].model.rate == 0.1


def test_a_toy_keeps_the_widths_of_a_checkpoint(project):
    source = net("hidden=64", "nn.Linear(3, hidden)", "x", "self.layers(x)")
    torch.save(
        run(project, {"models/net.py": source}, toy=False, inputs={"x": "3"})[0].model.state_dict(), "w.pt"
    )
    assert run(project, {"models/net.py": source}, weights="w.pt")[1].outputs[0].shape[-1] == 64


def test_a_toy_has_no_empty_layer(project):
    prepared, _ = run(project, {"models/net.py": configs_model("nn.Linear(config.seq_len // 20, 1)")})
    assert prepared.model.values.in_features == 2


def test_a_fault_that_no_size_can_cure_ends_the_search_early(project, monkeypatch):
    started = []
    monkeypatch.setattr("shapetrace.targets.trials.announce_trial", started.append)
    project({"net.py": configs_model("config.d_model, config.enc_in, self.absent")})
    with pytest.raises(UsageError, match="AttributeError"):
        prepare("net.py", True)
    assert sum("pred_len=24" in it for it in started) <= 4  # one for each tie, and none for the sizes alone


@pytest.mark.parametrize(
    "statement",
    [
        "args.alpha = 9 ** 9 ** 9",
        "args.alpha = [[0] * 999] * 999",
        "args.alpha = list(range(10 ** 12))",
        "for i in range(999):\n for j in range(999):\n  for k in range(999): x = i",
        "x = 2\nfor i in range(99): x = x * x\nargs.alpha = x",
        "args.alpha = " + "1 + " * 5000 + "1",
        "args.alpha = open('written', 'w').write('x')",
        'args.alpha = eval(\'open("written", "w")\')',
    ],
    ids=range(8),
)
def test_reading_is_bounded_and_runs_nothing(project, statement):
    files = {"run.py": statement, "models/net.py": configs_model("config.alpha") + "PARAMS = {'alpha': 0.3}"}
    prepared, _ = run(project, files | {"run.py": f"import models.net\np.add_argument('--k')\n{statement}"})
    assert prepared.model.values == 0.3 and not Path("written").exists()


def test_of_several_models_the_one_that_the_project_builds_is_taken(project):
    source = KEYWORDS + KEYWORDS.replace("Net", "Sparse")
    script = (
        f"from models.both import Net, Sparse\n{OPTIONS}if args.model == 'sparse':\n  Sparse()\nelse:\n  Net"
    )
    files = {"models/both.py": source, "train.py": script + CALL.format("args")}
    assert type(run(project, files, "models/both.py")[0].model).__name__ == "Net"


def net(parameters, layers, inputs, result):
    return f"""
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, {parameters}):
        super().__init__()
        self.layers = nn.Sequential({layers})

    def forward(self, {inputs}):
        return {result}
"""


SERIES, HEAD = "seq_len=96, pred_len=24, enc_in=7", "nn.Linear(seq_len, pred_len)"


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        (net(SERIES, HEAD, "z", "self.layers(z.transpose(1, 2))"), [(2, 16, 5)]),
        (net(SERIES, HEAD, "z", "self.layers(z)"), [(2, 5, 16)]),
        (net("backcast_length=50, forecast_length=9", "nn.Linear(backcast_length, 3)", "z", "self.layers(z)"), [(2, 16)]),
        (net(SERIES, HEAD, "a, b, c, d", "self.layers(a.mT)"), [(2, 16, 5), (2, 16, 4), (2, 20, 5), (2, 20, 4)]),
        (net(SERIES, HEAD, "x, dec_in, y_stamp, x_stamp", "self.layers(x.mT)"), [(2, 16, 5), (2, 20, 5), (2, 20, 4), (2, 16, 4)]),
        (net(SERIES, HEAD, "x, masks", "self.layers(x.mT) if masks is None else 1 / 0"), [(2, 16, 5)]),
        (net("num_nodes=207, in_dim=3, out_dim=12", "nn.Conv2d(in_dim, 4, (num_nodes, 1))", "x", "self.layers(x)[0, 0, 0]"), [(2, 3, 5, 16)]),
        (net("num_nodes=207, input_len=12, in_dim=3", "nn.Embedding(24, 4)", "x", "self.layers((x[:, -1, :, 2] * 24).long())"), [(2, 12, 5, 3)]),
        (net("", "nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)", "x", "self.layers(x)"), [(2, 2, 16, 32)]),
        (net("", "nn.Conv2d(1, 4, 5), nn.Flatten(), nn.Linear(4 * 24 * 24, 3)", "x", "self.layers(x)"), [(2, 1, 28, 28)]),
        (net("features=9", "nn.Conv1d(features, 4, 3)", "x", "self.layers(x.mT)"), [(2, 12, 9)]),
        (net("", "nn.Linear(9, 4), nn.BatchNorm1d(4)", "x", "self.layers(x)"), [(2, 9)]),
        (net("vocab_size", "nn.Embedding(vocab_size, 4)", "source, target", "self.layers(source + 0 * target)"), [(2, 12), (2, 12)]),
    ],
    ids=range(13),
)  # fmt: skip
def test_inputs_are_found(project, source, shapes):
    prepared, _ = run(project, {"models/net.py": source})
    assert [tuple(it.shape) for it in prepared.args if it is not None] == shapes


def test_an_input_found_by_trial_is_said_to_be(project):
    prepared, _ = run(project, {"models/net.py": net("", "nn.Conv2d(3, 4, 3)", "x", "self.layers(x)")})
    assert [it.details for it in prepared.notices if it.kind == "inputs_by_trial"] == [
        {"inputs": "x=B,3,H=16,W=32"}
    ]


@pytest.mark.parametrize("toy", ["", "--toy"])
def test_all_that_is_missing_is_asked_for_in_a_command_that_works(project, refused, command, toy):
    source = """
from torch import nn

class Net(nn.Module):
    def __init__(self, args, order):
        super().__init__()
        self.args, self.head = args, nn.Linear(args.rank, order)
        self.gain = args.gain if args.scaled else 1

    def forward(self, x, weights):
        return self.head(x[:, 0, 0, 0, 0, 0]) * weights * self.gain
"""
    project({"my models/net.py": source})
    message = refused(["run", "my models/net.py", "-o", "out", *toy.split()])
    assert "needs the settings order, rank, scaled, gain and the inputs x, weights." in message
    line = message.partition("run: shapetrace ")[2].replace("scaled=VALUE", "scaled=0").replace("VALUE", "3")
    line = line.replace("x=DIMS", "x=B,1,1,1,1,1,rank").replace("DIMS", "B,1")
    assert command(shlex.split(line)).status == 0 and Path("out/index.html").exists()
