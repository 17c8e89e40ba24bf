"""--config with a table of a Python file, or a command of a shell script."""
# ruff: noqa: E501 (each case is one line)

from pathlib import Path

import pytest

from shapetrace import UsageError
from shapetrace.targets import prepare
from shapetrace.targets.project.given import read_given_config

MODEL = """
from torch import nn

class Model(nn.Module):
    def __init__(self, configs):
        super().__init__()
        self.head = nn.Linear(configs.seq_len, configs.pred_len)

    def forward(self, x):
        return self.head(x.mT).mT
"""
RUN = """
parser.add_argument('--seq_len', type=int, default=96)
parser.add_argument('--distil', action='store_false')
parser.add_argument('--dims', type=int, nargs='+')
parser.add_argument('--data', type=str)
parser.add_argument('--hyper-params', type=str, nargs='+')
parser.add_argument('-w', '--window', dest='win', type=float)
"""


def values(project, name, text, part="", assigned=None):
    project({"run.py": RUN})
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode())
    return read_given_config(name + part, "models/Tiny.py", assigned or {}).values


@pytest.mark.parametrize(
    "text",
    [
        "python -u run.py --seq_len 24 --dims 3 5",
        "\ufeff#!/bin/bash\r\npython run.py \\\r\n  --seq_len 24 \\ \r\n  --dims 3 5\r\n",
        "n=24  # steps\nexport A='3 5'\nCUDA_VISIBLE_DEVICES=0 python run.py --seq_len=$n --dims $A > log.txt 2>&1 &",
        'n=2; python run.py --seq_len "${n}4" --dims ${M:-3} 5 | tee log',
        "# python run.py --seq_len 1\nif [ ! -d logs ]; then\n  mkdir -p logs\nfi\npython run.py --seq 24 --dims 3 5",
        "ns=(12 24)\nfor i in 1; do\n  python run.py --seq_len ${ns[$i]} --dims 3 5\ndone",
        "python run.py --dims 3 5\\\n  --seq_len 24",
        """python run.py --hyper-params '{"seq_len": 24, "dims": [3, 5]}'""",
    ],
    ids=["plain", "windows", "variables", "quotes", "other-commands", "array", "tight", "json"],
)
def test_a_command_as_people_write_it(project, text):
    assert values(project, "scripts/a.sh", text) == {"seq_len": 24, "dims": [3, 5]}


def test_flags_mean_what_the_scripts_parser_says(project):
    found = values(
        project, "scripts/a.sh", "python run.py --distil --dims 3 --data 7 -w -1 --new --rate 1e-3"
    )
    assert found == {"distil": False, "dims": [3], "data": "7", "win": -1.0, "new": True, "rate": 0.001}


SEVERAL = """\
for n in 4 6; do for seed in 1 2; do
  python run.py --model Tiny --seq_len 24 --pred_len $n --seed $seed --id $1
done; done
python run.py --model Tiny --seq_len 48 \\
  --pred_len 9
python run.py --model Other --seq_len 99 --pred_len 4
"""


@pytest.mark.parametrize(
    ("config", "settings", "sizes"),
    [("a.sh", {"pred_len": 6}, (24, 6)), ("a.sh", {"pred_len": 9}, (48, 9)), ("a.sh:5", {}, (48, 9))],
)
def test_one_of_several_commands_is_chosen_by_a_value_or_a_line(project, config, settings, sizes):
    project({"Tiny.py": MODEL, "a.sh": SEVERAL})
    trace = prepare("Tiny.py", True, settings, config=config).trace()
    assert tuple(trace.run.settings.values()) == sizes
    assert (trace.run.origins["seq_len"].kind, trace.run.origins["seq_len"].place[:5]) == ("config", "a.sh:")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.sh", SEVERAL, "gives pred_len several values: 4, 6, 9. Choose one with --set pred_len=4, or"),
        ("a.sh:3", SEVERAL, "no command at line 3. Commands start at 2, 4, 6"),
        ("a.sh", "for n in 4 6; do python run.py --horizon $n; done", "gives horizon several values"),
        ("a.sh", "python run.py --seq_len $1", "only the shell could tell seq_len (line 1)"),
        ("a.sh", "python run.py --seq_len $((2 * 8))", "only the shell could tell seq_len"),
        ("a.sh", "n=1\nif x; then n=2; fi\npython run.py --seq_len $n", "only the shell could tell seq_len"),
        ("a.sh", "python run.py --seq_len 24\npython run.py --x 1", "several values: 24, no value"),
        ("a.sh", "python run.py --seq_len many", "'many' does not fit --seq_len (line 1)"),
        ("a.sh", "\npython run.py --data 'x", "a quote is not closed (line 2)"),
        ("a.sh", "echo --seq_len 3", "has no command"),
        ("a.sh", "for i in 1 2 3 4 5 6 7 8 9; do\n" * 9 + "done\n" * 9, "more than 20000 statements"),
        ("a.py:Smal", "Small = {'a': 1}", "Did you mean Small?"),
        ("a.py", "A = {'a': 1}\nB = {'a': 2}", "Name one of A, B, as in --config a.py:A"),
        ("a.py:A", "A = {'seq_len': load(), 'b': 1}", "only running it could tell seq_len"),
        ("a.py:A", "A = {**load(), 'b': 1}", "only running it could tell"),
        ("a.py:A", "A = {", "malformed"),
        ("a.py", "import os", "states no settings"),
    ],
    ids=range(17),
)
def test_what_is_ambiguous_or_wrong_gets_a_message(project, name, text, words):
    project({"Tiny.py": MODEL, "run.py": RUN, name.partition(":")[0]: text})
    with pytest.raises(UsageError) as caught:
        prepare("Tiny.py", True, config=name).trace()
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("raise SystemExit\nN = 12\nSMALL = {'seq_len': 2 * N, 'dims': [3, 5]}\nLARGE = {'seq_len': 9}", ":SMALL"),
        ("BASE = dict(seq_len=1, dims=[3, 5])\nSMALL = {**BASE, 'seq_len': 24}", ":SMALL"),
        ("A = {'seq_len': 1}\nA['dims'] = [3, 5]\nA.update(seq_len=24)", ":A"),
        ("class Base:\n  dims = [3, 5]\n  seq_len = 1\nclass Small(Base):\n  seq_len: int = 24", ":Small"),
        ("@dataclass\nclass Sizes:\n  seq_len: int\n  dims: tuple = (1,)\nsmall = Sizes(24, [3, 5])", ":small"),
        ("\ufeffsmall = SimpleNamespace(seq_len=24, dims=[3, 5])\r\n", ""),
        ("import time\nseq_len = 24\ndims = [3, 5]", ""),
    ],
    ids=["dict", "merged", "changed", "class", "instance", "the-only-one", "constants"],
)  # fmt: skip
def test_a_table_of_a_python_file(project, text, part):
    assert values(project, "c.py", text, part) == {"seq_len": 24, "dims": [3, 5]}


def test_a_built_in_takes_a_shell_script_too(project):
    project({"a.sh": "for n in 4 6; do python run.py --seq_len 12 --pred_len $n; done"})
    assert prepare("dlinear", True, {"pred_len": 6}, config="a.sh").args[0].shape[1] == 12
    with pytest.raises(UsageError, match="several values"):
        prepare("dlinear", True, config="a.sh")
    project({"run.py": RUN})
    with pytest.raises(UsageError, match="is an entry script"):
        prepare("dlinear", True, config="run.py")
