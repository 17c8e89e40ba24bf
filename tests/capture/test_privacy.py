"""No private string reaches anything that is written, and what a reader needs is still there."""

import collections
import enum
import importlib.util
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import einops
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shapetrace
from shapetrace.cli import main
from shapetrace.privacy import HIDDEN
from shapetrace.records import storage

PRIVATE = "Zelda Quux"  # no traced function may spell this
X = torch.ones(2, 3, 4)


def written(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return "\n".join(f"{path.relative_to(folder)}\n{path.read_text('utf-8')}" for path in files)


def assert_clean(trace, folder, private=("Zelda", "Quux")):
    trace.write(folder, formats=("html", "md"))
    text = written(folder) + str(trace)
    assert [word for word in private if word in text] == []
    assert shapetrace.load(folder).run == trace.run


def traced(model, *args, **kwargs):
    try:
        return shapetrace.trace(model, args, kwargs, values=False)
    except (Exception, SystemExit) as error:
        return error.trace


def imported(folder, text):
    (folder / "net.py").write_text("import os\nimport torch\nfrom torch import nn\n" + text, encoding="utf-8")
    spec = importlib.util.spec_from_file_location("net", folder / "net.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def helper(x, given):
    return x + 1, given


class Carrier(nn.Module):
    def __init__(self, held):
        super().__init__()
        self.held = held

    def forward(self, x, given):
        local = given
        if self.held and local:
            x, _ = helper(x, self.held)
        return x, given


SHAPES = {
    "string": PRIVATE,
    "list": [PRIVATE],
    "long": PRIVATE * 100,
    "set": {PRIVATE},
    "value": {"x": PRIVATE},
    "key": {PRIVATE: X},
    "word as key": {"Zelda": X},
    "tuple as key": {(PRIVATE,): X},
    "user dict": collections.UserDict({PRIVATE: [PRIVATE, X]}),
    "named tuple": collections.namedtuple("Row", "who x")(PRIVATE, X),
    "namespace": SimpleNamespace(who=PRIVATE, **{PRIVATE: X}),
    "bytes": PRIVATE.encode(),
    "path": Path("/data", PRIVATE, "a.csv"),
    "enum": enum.Enum("Who", {"Zelda": PRIVATE}).Zelda,
    "string enum": enum.StrEnum("Who", {"Zelda": PRIVATE}).Zelda,
    "enum as key": {enum.Enum("Who", {"Zelda": PRIVATE}).Zelda: X},
    "numpy string": np.str_(PRIVATE),
    "numpy array": np.array([PRIVATE]),
    "slice": slice(PRIVATE, None),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_argument_condition_variable_or_result(shape, tmp_path):
    assert_clean(traced(Carrier(SHAPES[shape]), X, SHAPES[shape]), tmp_path)


def test_a_script_that_spells_its_inputs_beside_the_model(tmp_path):
    trace = shapetrace.trace(lambda x, names: x + 1, (X, ["Zelda Quux"]))
    assert trace.run.sources[0].text.strip() == "lambda x, names: x + 1"
    assert trace.run.calls[0].arguments["names"] == [HIDDEN]
    assert_clean(trace, tmp_path)
    assert "may be private" in written(tmp_path)


def test_keywords_and_paths_from_plain_dicts(tmp_path):
    class Tables(nn.Module):
        def __init__(self, name):
            super().__init__()
            self.tables, self.heads = {name: torch.ones(4), "spelled": torch.ones(4)}, {name: nn.Linear(4, 2)}

        def forward(self, **batch):
            x = sum(batch.values()) + sum(self.tables.values())
            return [head(x) for head in self.heads.values()]

    trace = traced(Tables(PRIVATE), **{PRIVATE: X, "x": X + 1})
    assert list(trace.inputs) == ["#0", "x"]
    assert {"tables.#0", "tables.spelled", "heads.#0.weight"} <= {tensor.label for tensor in trace.tensors}
    assert_clean(trace, tmp_path)


def test_a_string_that_a_custom_op_is_given(tmp_path):
    @torch.library.custom_op("privacy::tagged", mutates_args=())
    def tagged(x: torch.Tensor, tag: str) -> torch.Tensor:
        return x + len(tag)

    assert_clean(traced(lambda x, tag: torch.ops.privacy.tagged(x, tag), X, PRIVATE), tmp_path)


def test_a_layers_own_description(tmp_path):
    class Owned(nn.Linear):
        def extra_repr(self):
            return f"{super().extra_repr()}, owner={self.owner}"

    layer = Owned(4, 2)
    layer.owner = PRIVATE
    trace = traced(nn.Sequential(layer), X)
    assert trace.calls[1].record.settings == "in_features=4, out_features=2, bias=True, owner=…"
    assert_clean(trace, tmp_path)


def test_a_docstring_that_was_filled_in(tmp_path):
    net = imported(
        tmp_path,
        'class Net(nn.Module):\n    """A net for {}."""\n    def forward(self, x): return x + 1\n',
    ).Net
    assert traced(net(), X).calls[0].record.doc == "A net for {}."
    net.__doc__ = net.__doc__.format(PRIVATE)
    assert_clean(traced(net(), X), tmp_path / "out")


class Fails(nn.Module):
    def __init__(self, how, who=PRIVATE):
        super().__init__()
        self.how, self.who = how, who

    def forward(self, x):
        return self.how(self, x + 1)


def raises(self, x):
    raise ValueError(f"No rows for {self.who}: expected 5 columns, got {x.shape} of {x.dtype}")


def asserts(self, x):
    torch._assert(False, "unknown " + self.who)


def wraps(self, x):
    try:
        return {}[self.who]
    except KeyError as error:
        raise RuntimeError(f"lookup failed: {error}") from error


def repeats_torch(self, x):
    try:
        return x @ x
    except RuntimeError as error:
        raise ValueError(f"{self.who}: {error}") from None


def in_chinese(self, x):
    raise ValueError(f"找不到{self.who}的第{3}行")


@pytest.mark.parametrize(
    ("how", "message"),
    [
        (raises, "No rows for …: expected 5 columns, got torch.Size([2, 3, 4]) of torch.float32"),
        (asserts, "…"),
        (wraps, "lookup failed: '…'"),
        (repeats_torch, "…: Expected size for first two dimensions of batch2 tensor"),
        (in_chinese, "找不到…的第3行"),
        (lambda self, x: {}[self.who], "'…'"),
        (lambda self, x: {}["spelled"], "'spelled'"),
        (lambda self, x: int(self.who), "invalid literal for int() with base 10: '…'"),
        (lambda self, x: Path(self.who, self.who).read_text(), "[Errno 2] No such file or directory: '…'"),
        (lambda self, x: sys.exit(self.who), "…"),
        (lambda self, x: F.interpolate(x, 2, mode=self.who), "Input Error: Only 3D, 4D and 5D input Tensors"),
        (lambda self, x: x.to(self.who), ""),
        (lambda self, x: None + 1, "unsupported operand type(s) for +: 'NoneType' and 'int'"),
        (lambda self, x: self.missing, "'Fails' object has no attribute 'missing'"),
        (lambda self, x: x.shape[7], "tuple index out of range"),
    ],
)
def test_an_exceptions_message(how, message, tmp_path):
    trace = traced(Fails(how), X)
    assert trace.error.message.startswith(message)
    assert_clean(trace, tmp_path)


def test_digits_that_are_no_number_in_a_message():
    assert traced(Fails(raises, "078-05-1120"), X).error.message.startswith("No rows for …: expected 5")


def test_the_strings_that_ops_need_survive():
    def model(x, mode, device, left, right):
        x = F.pad(x, (1, 1), mode=mode).to(device)
        x = torch.einsum(left.replace(" ", "") + "->" + right.replace(" ", ""), x)
        return einops.rearrange(x, f"{right} -> {left}").type(x.type())

    trace = traced(model, X, "reflect", "cpu", "b t d", "b d t")
    stored = json.dumps([[op.args, op.kwargs] for op in trace.run.ops])
    for text in ("reflect", "cpu", "btd->bdt", "b d t -> b t d", "torch.FloatTensor"):
        assert f'"{text}"' in stored


def test_keys_that_the_source_makes_survive():
    class Heads(nn.Module):
        def __init__(self, names):
            super().__init__()
            self.heads = nn.ModuleDict({name: nn.Tanh() for name in names})

        def forward(self, x):
            levels = {f"level{i}": x for i in range(1)}
            return (
                dict(mu=x, **{"log var": x, "7": x}, **levels)
                | {3: x}
                | {k: h(x) for k, h in self.heads.items()}
            )

    keys = list(traced(Heads(["depth"]), X).run.calls[0].result["fields"])
    assert keys == ["mu", "log var", "7", "level0", "3", "depth"]


CREDENTIALS = '''
def connect(*args, **kwargs):
    return None

class Net(nn.Module):
    """Reads from postgres://u:leak01@h/x every day."""

    def __init__(self, password="leak02", *, image_key="pixels"):
        super().__init__()
        self.key = "leak03-4x"
        self.api_key: str = ("leak04"
                             "leak05")
        user, self.db_pass = "admin", "leak06 é\\x41\\" \\N{DASH SIGN}"
        self.secret = os.environ.get("APP_SECRET", "leak07") or b"leak08".decode()
        connect("redis://:leak09@h", auth=("u", "leak10"),
                headers={"Authorization": f"Bearer leak11{{}}{user!r:>{3}}"})
        self.where = ["/home/leak12 leak13/a.pt", r"\\\\leak14\\leak15 x\\a.pt",
                      "C:\\\\Users\\\\leak16\\\\a.pt"]
        # old: api_key = "leak17", or sk-leak18aaaaaaaa
        self.certificate = """-----BEGIN RSA PRIVATE KEY-----
        leak19
        -----END RSA PRIVATE KEY-----"""
        self.image_key = image_key

    def forward(self, x):
        token = "hf_leak20aaaaaaaaaaaaaaaa"; y = x.sin()  # noqa
        if self.db_pass != "密码leak21" and self.key and self.image_key: y = y.cos()
        return self.send(y, self.api_key, {self.secret: token}, self.where)

    def send(self, y, *extra):
        return y + 1
'''.replace("DASH SIGN", "EM DASH")


def test_credentials_in_source_are_masked_in_place(tmp_path):
    trace = traced(imported(tmp_path, CREDENTIALS).Net(), X)
    assert_clean(trace, tmp_path / "out", private=[f"leak{number:02}" for number in range(1, 22)])
    assert [op.expression for op in trace.ops] == ["x.sin()", "y.cos()", "y + 1"]
    lines = (tmp_path / "net.py").read_bytes().split(b"\n")
    for source in trace.run.sources:
        stored = source.text.encode().split(b"\n")
        assert list(map(len, stored)) == list(map(len, lines[source.first_line - 1 :][: len(stored)]))
        compile("if 1:\n" + source.text, "stored", "exec")
    constructor = trace.run.sources[trace.run.calls[0].constructor].text
    assert all(text in constructor for text in ('"pixels"', '"APP_SECRET"', "{user!r:", "*a.pt"))
    assert (1, "self.image_key", "pixels") in trace.run.calls[0].conditions


CONFIGURED = """
KINDS = {"plain": nn.Identity, "squashed": nn.Tanh}

class Net(nn.Module):
    def __init__(self, configs):
        super().__init__()
        names = ("db_url", "db_pass", "owner", "root", "extra", "style")
        self.read = [getattr(configs, name) for name in names]
        self.last, self.owner = KINDS[configs.kind](), configs.owner

    def forward(self, x):
        if self.owner == "nobody" or self.read[-1] == "wide":
            x = x * 2
        return self.last(x)
"""
SETTINGS = {
    "db_url": "postgres://u:Quux@h/x", "db_pass": 86753091, "owner": PRIVATE,
    "root": f"/data/{PRIVATE}/a.csv", "extra": {PRIVATE: [PRIVATE]}, "style": "wide", "kind": "squashed",
}  # fmt: skip


@pytest.fixture
def project(tmp_path, monkeypatch):
    imported(tmp_path, CONFIGURED)
    (tmp_path / "config.json").write_text(json.dumps(SETTINGS))
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    sys.modules.pop("net", None)


def stored_settings(folder):
    text = written(folder)
    assert [word for word in ("Zelda", "Quux", "86753091") if word in text] == []
    (file,) = folder.rglob("trace.json")
    return shapetrace.load(file).run.settings


RUN = ["run", "net.py:Net", "--config", "config.json", "--input", "x=2,3", "--format", "md"]


def test_settings_from_a_file(project):
    assert main([*RUN, "--no-values"]) == 0
    assert stored_settings(project / "reports") == dict.fromkeys(SETTINGS, HIDDEN) | {
        "extra": {"object": "dict", "fields": {"#0": [HIDDEN]}},
        "style": "wide",
        "kind": "squashed",
    }


def test_our_own_defaults_are_public(project):
    imported(project, CONFIGURED.replace('"style")', '"style", "embed")'))
    (project / "config.json").write_text(json.dumps(SETTINGS | {"embed": "timeF"}))
    assert main(RUN) == 0
    assert stored_settings(project / "reports")["embed"] == "timeF"


def test_typed_settings_are_shown_unless_they_are_credentials(project):
    typed = ["owner=Anyone", "db_url=Bearer Quux.Quux", "db_pass=Zelda", f"root=C:\\{PRIVATE}\\a.csv"]
    assert main([*RUN, *(part for text in typed for part in ("--set", text))]) == 0
    settings = stored_settings(project / "reports")
    assert [settings[text.partition("=")[0]] for text in typed] == ["Anyone", HIDDEN, HIDDEN, "…/a.csv"]
    (folder,) = (project / "reports").iterdir()
    assert shapetrace.load(folder).run.calls[0].conditions[0][1:] == ("self.owner", "Anyone")


def test_settings_of_a_watched_script(project):
    script = (
        "import argparse, json, torch, net\nargs = argparse.Namespace(**json.load(open('config.json')))\n"
    )
    (project / "train.py").write_text(script + "net.Net(args)(torch.ones(2, 3))\n")
    assert main(["watch", "--class", "Net", "--format", "md", "--", "train.py", "--owner", PRIVATE]) == 0
    settings = stored_settings(project / "reports")
    assert [settings[name] for name in ("owner", "style", "kind")] == [HIDDEN, "wide", "squashed"]


def test_the_report_says_that_values_are_stored(tmp_path):
    for values in (True, False):
        report = shapetrace.trace(torch.sin, X, values=values).write(tmp_path).report
        assert ("elements whole" in report.read_text("utf-8")) == values


def test_two_secrets_leave_the_same_bytes():
    first, second = (storage.encode(traced(Carrier(text), X, text).run) for text in (PRIVATE, "another one"))
    assert first == second
