"""What --toy guesses is never shown as the model's own: no axis name, no origin and no failure."""
# ruff: noqa: E501 (each case is one line)

import pytest
import torch
from test_input_search import with_body
from test_project_programs import HEAD, IMPORT, SERIES, configs_model, net, run

from shapetrace import UsageError
from shapetrace.targets import prepare
from shapetrace.targets.project.reader import Reader

SCRIPT = "import models.net\np.add_argument('--k')\n"


def notice(trace, kind):
    [details] = [it.details for it in trace.run.notices if it.kind == kind]
    return details


@pytest.mark.parametrize(
    ("layer", "result", "text"),
    [
        ("nn.Conv1d(3, 4, 2)", "self.layers(x)", "B,3,L=11"),
        ("nn.Conv1d(3, 4, 2)", "self.layers(x.mT)", "B,L=12,3"),
        ("nn.Conv2d(3, 4, 2)", "self.layers(x)", "B,3,H=16,W=32"),
        ("nn.GRU(3, 4, batch_first=True)", "self.layers(x)", "B,L=12,3"),
        ("nn.GRU(3, 4)", "self.layers(x)", "L=12,B,3"),
        ("nn.GRU(3, 4)", "self.layers(x.transpose(0, 1))", "B,L=12,3"),
        ("nn.Linear(30, 4)", "self.layers(x)", "B,dim1=12,30"),
    ],
)
def test_an_axis_is_named_by_the_layer_that_reads_it_or_else_by_place(project, layer, result, text):
    _, trace = run(project, {"models/net.py": net("", layer, "x", result)})
    assert notice(trace, "inputs_by_trial") == {"inputs": f"x={text}"}
    names = [None if it.isdecimal() else it.partition("=")[0] for it in text.split(",")]
    assert list(trace.inputs["x"][0].axes) == names


def test_the_sources_word_for_the_batch_holds_for_all_inputs(project):
    source = net("", "nn.Conv2d(3, 4, 2)", "x, t", "self.layers(x) * t[:, None, None, None]")
    _, trace = run(project, {"models/net.py": with_body(source, "# x: (N, C, H, W)", "# t: (N,)")})
    assert trace.inputs["t"][0].axes == ("B",)


def test_the_inputs_are_listed_as_options_that_make_them_again(project):
    files = {"models/net.py": net("", "nn.Conv1d(3, 4, 2)", "x, label", "self.layers(x)[label]")}
    first, trace = run(project, files)
    inputs = dict(it.split("=", 1) for it in notice(trace, "inputs_by_trial")["inputs"].split())
    second, _ = run(project, files, toy=False, inputs=inputs)
    assert len(first.args) == 2 and all(map(torch.equal, first.args, second.args))


NO_FORWARD = net("", "nn.Linear(4, 3)", "x", "x").replace("Net", "Encoder") + net(
    "width", "Encoder()", "x", "self.layers(x)"
).replace("forward", "training_step")


@pytest.mark.parametrize(("name", "toy"), [("Net", True), ("Net", False), ("built", False), ("make", True)])
def test_a_model_without_forward_is_refused_with_what_can_be_run(project, name, toy):
    project({"net.py": NO_FORWARD + "built = Net(3)\ndef make():\n  return Net(3)"})
    with pytest.raises(UsageError, match=r"Net has no forward.*net\.py:Encoder.*forward = training_step"):
        prepare(f"net.py:{name}", toy)


@pytest.mark.parametrize(
    "source",
    [
        NO_FORWARD + "    forward = training_step",
        NO_FORWARD.replace("(Encoder())", "(Encoder())\n        self.forward = self.training_step"),
        NO_FORWARD + "Net = torch.jit.script(Encoder())",
    ],
    ids=["as-advised", "assigned", "scripted"],
)
def test_a_forward_that_is_not_written_as_one_counts(project, source):
    project({"net.py": source})
    settings = {"width": 3} if "script" not in source else {}
    assert prepare("net.py:Net", False, settings, inputs={"x": "B,4"}).model(torch.ones(2, 4)).shape[0] == 2


@pytest.mark.parametrize(
    ("source", "key"),
    [
        (net("hidden", "nn.Linear(4, {600: 3}[hidden])", "x", "x"), "hidden"),
        (net("num_classes", "nn.Linear(4, num_classes)", "x", "self.layers(x) @ torch.ones(600, 1)"), "num_classes"),
        (net("adj_mx", "nn.Linear(4, {600: 3}[len(adj_mx)])", "x", "x"), "adj_mx"),
    ],
    ids=["build", "forward", "graph"],
)  # fmt: skip
def test_a_failure_with_a_made_up_setting_asks_for_it(project, source, key):
    with pytest.raises(UsageError, match=f"it fails: .*--set {key}=VALUE"):
        run(project, {"models/net.py": source})


def test_a_report_of_a_failure_names_the_guesses(project):
    project({"net.py": net(f"adj_mx, {SERIES}", HEAD, "x", "x @ torch.ones(600, 1)")})
    prepared = prepare("net.py", toy=True)
    guesses = notice(prepared.trace(), "failed_on_guesses")["guesses"]
    assert "adj_mx" in guesses and any(guesses in it for it in prepared.warnings)


def test_the_report_names_values_that_were_not_followed(project):
    files = {"x.py": SCRIPT, "a.yaml": "order: 4", "models/net.py": configs_model("int(config.get('order'))")}
    assert notice(run(project, files)[1], "stray_settings") == {"names": "order"}
    files = {
        "x.py": f"{IMPORT}p.add_argument('--k')\nNet(gain=measure())",
        "other/net.py": net(f"{SERIES}, gain=2.5", HEAD, "x", "self.layers(x.mT)"),
    }
    files["x.py"] = files["x.py"].replace("models", "other")
    assert notice(run(project, files, "other/net.py")[1], "unread_settings") == {"names": "gain"}


def test_settings_come_from_one_task_and_its_other_data_sets_are_named(project):
    def task():
        return f"{IMPORT}class Task:\n  def __init__(self, config):\n    Net(config.seq_len, config.pred_len, config.in_chn, config.out_chn, config.order)"

    def config(name, base, **values):
        return f"class {name}({base}):\n  def __init__(self):\n" + "".join(f"    self.{key} = {it}\n" for key, it in values.items())  # fmt: skip

    files = {
        "main.py": "import runs.detect, runs.forecast\np.add_argument('--k')",
        "runs/detect.py": "import tasks.detect",
        "runs/forecast.py": "import tasks.forecast\nfrom configs.forecast import *",
        "tasks/detect.py": "from configs.detect import *\n" + task(),
        "tasks/forecast.py": task(),
        "configs/detect.py": config("DetectConfig", "", seq_len=100, pred_len=0, order=9),
        "configs/forecast.py": config("BaseConfig", "", seq_len=96, pred_len=24)
        + config("PowerConfig", "BaseConfig", in_chn=321, out_chn=321, order=2)
        + config("RainConfig", "BaseConfig", in_chn=21, out_chn=21, order=3),
        "models/net.py": net("in_len, out_len, in_chn, out_chn, order", "nn.Linear(in_chn, out_chn)", "x", "self.layers(x)"),
    }  # fmt: skip
    prepared, trace = run(project, files)
    assert trace.run.origins["order"].place == "configs/forecast.py:14" and trace.outputs[0].shape == (
        2,
        16,
        5,
    )
    assert "order is 3 (configs/forecast.py:14) or 2 (configs/forecast.py:9)" in prepared.warnings[0]


def test_an_optional_config_that_is_only_handed_on_gets_the_users_settings(project):
    source = "def part(it):\n  return nn.Linear(4, it.rank)\n" + net("model_config=None", "part(model_config)", "x", "self.layers(x)")  # fmt: skip
    _, trace = run(project, {"models/net.py": source}, toy=False, settings={"rank": 3}, inputs={"x": "B,4"})
    assert trace.outputs[0].shape == (2, 3)


def test_a_training_loop_is_read_once(project, monkeypatch):
    noted, note = [], Reader._note_call
    monkeypatch.setattr(Reader, "_note_call", lambda self, call: noted.append(call) or note(self, call))
    script = f"{IMPORT}p.add_argument('--k')\nNet(3)\nfor epoch in range(100):\n" + "  step()\n" * 10
    run(project, {"x.py": script, "models/net.py": net("rank", "nn.Linear(4, rank)", "x", "self.layers(x)")})
    assert 0 < len(noted) < 500


def test_the_error_of_a_stand_in_of_the_wrong_kind_is_never_shown(project):
    layers = "nn.Linear(4, hidden), nn.Linear(1, 1 << 30 if seq_len > 16 else 1)"
    source = net(f"hidden, {SERIES}", layers, "x", "x @ torch.ones(600, 1)")
    with pytest.raises(UsageError, match=r"it fails: RuntimeError: .*600.*--set hidden=VALUE"):
        run(project, {"models/net.py": source})


@pytest.mark.parametrize(("toy", "settings", "width"), [(True, {}, 5), (True, {"in_chn": 3}, 7), (False, {"in_chn": 3}, 7)])  # fmt: skip
def test_the_output_channels_follow_only_a_toy_size(project, toy, settings, width):
    source = net("seq_len=96, pred_len=24, in_chn=7, out_chn=7", "nn.Linear(in_chn, out_chn)", "x", "self.layers(x)")  # fmt: skip
    assert (
        run(project, {"models/net.py": source}, toy=toy, settings=settings)[1].outputs[0].shape[-1] == width
    )
