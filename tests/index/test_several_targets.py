"""`run` with several targets."""

import os
import re
import shutil
from pathlib import Path

import pytest
from small_library import GOOD, INPUT, model, shapetrace, write

from shapetrace import cli, load
from shapetrace.cli.target_lists import expand, names_several
from shapetrace.errors import UsageError

ENDLESS = "import time\ntime.sleep(900)\n"


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*.*")}


def line_about(name, text):
    return next(line for line in text.splitlines() if line.startswith(f"  {Path('models', name)}:"))


def test_it_goes_on_past_every_kind_of_failure_and_names_each(library):
    assert library.status == 1 and library.out.startswith("6 of 13 models done.")
    causes = {
        "Raising.py": r"It raised RuntimeError: .*Raising.py:\d+",
        "Needy.py": "package that provides no_such_package",
        "Exiting.py": "exits while it is imported",
        "Vanishing.py": "exit status 0",
        "Crashing.py": r"at Crashing.py:\d+ with SIGSEGV",
        "Unparsable.py": "SyntaxError",
        "blocks.py": "several models: Up, Down",
    }
    for name, cause in causes.items():
        assert re.search(cause, line_about(name, library.out)), name
    assert library.out.splitlines()[-1] == str(Path("site/index.html"))
    assert re.findall(r"^\[(\d+)/14\]", library.err, re.MULTILINE) == [str(n) for n in range(1, 15)]


def test_a_script_in_the_folder_is_not_started(library):
    assert "No model was found in __init__.py, train.py, README.md." in library.out
    assert not (library.root / "trained").exists()


@pytest.mark.parametrize(("target", "folder"), [("models/Plain.py", "Plain"), ("two/net.py", "net-2")])
def test_each_report_is_that_of_a_lone_run(library, tmp_path, target, folder):
    lone = shapetrace(library.root, "run", target, *INPUT, "--format", "md", "-o", tmp_path / "lone")
    assert lone.returncode == 0, lone.stderr
    assert files_of(library.site / folder) == files_of(tmp_path / "lone")


def test_projects_keep_their_own_modules_and_folders_in_any_order(library, tmp_path):
    root = shutil.copytree(library.root, tmp_path / "moved")
    assert shapetrace(root, "run", "two/net.py", "one/net.py", *INPUT, "-o", "site").returncode == 0
    assert [load(root / "site" / name).ops[-1].name for name in ("net", "net-2")] == ["relu", "tanh"]
    assert not (root / "site" / "net-3").exists()
    page = (root / "site" / "index.md").read_text("utf-8")
    assert "[Summing]" in page and "no_such_package" in page  # the index is of the whole folder


def test_a_failure_is_listed_until_its_model_runs(library, tmp_path):
    root = write(shutil.copytree(library.root, tmp_path / "copy"), {"models/Needy.py": model()})
    assert shapetrace(root, "run", "models/Needy.py", *INPUT, "-o", "site/Needy").returncode == 0
    assert cli.main(["index", str(root / "site")]) == 0
    page = (root / "site" / "index.md").read_text("utf-8")
    assert "no_such_package" not in page and "SIGSEGV" in page


def test_a_model_that_never_ends_is_stopped_at_its_line(tmp_path):
    write(tmp_path, {"models/Endless.py": model(before=ENDLESS)})
    done = shapetrace(tmp_path, "run", "models/*.py", *INPUT, "--timeout", 5)
    assert "at Endless.py:4 after 5 seconds" in line_about("Endless.py", done.stderr)


def test_an_interrupt_ends_the_command_and_its_workers(tmp_path):
    interrupting = "open('pid', 'w').write(str(os.getpid()))\nos.kill(os.getppid(), 2)\n"
    done = shapetrace(write(tmp_path, {"a.py": model(before=interrupting + ENDLESS)}), "run", ".", *INPUT)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (130, "shapetrace: interrupted")
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_setting_goes_to_the_models_that_have_it_and_a_typo_writes_nothing(tmp_path):
    write(tmp_path, {"a.py": model(settings="width=6, up=1"), "b.py": model(settings="width=6, down=1")})
    typo = shapetrace(tmp_path, "run", ".", *INPUT, "--set", "widht=3", "--set", "up=2")
    assert typo.returncode == 2 and "--set widht" in typo.stderr and not (tmp_path / "reports").exists()
    done = shapetrace(tmp_path, "run", ".", *INPUT, "--set", "up=2", "--set", "down=3")
    assert done.returncode == 0 and "It has no setting down" in done.stderr
    assert sorted(path.parent.name for path in tmp_path.glob("reports/*/trace.json")) == [
        "a-up=2",
        "b-down=3",
    ]


def test_an_expectation_is_checked_for_each_model(tmp_path):
    write(tmp_path, GOOD)
    done = shapetrace(
        tmp_path, "run", "models/Leaky.py", "models/Summing.py", *INPUT, "--expect", "B=separate"
    )
    assert done.returncode == 1 and done.stdout.startswith("1 of 2 models done.")
    assert "x.mean(0)" in line_about("Leaky.py", done.stdout)


def test_the_title_is_that_of_the_index_alone(library):
    assert "# Zoo" in (library.site / "index.md").read_text("utf-8")
    assert load(library.site / "Plain").title == "Plain"


def test_without_a_fork_each_model_starts_python_anew(library, tmp_path, monkeypatch):
    monkeypatch.chdir(library.root)
    assert cli.main(["run", "models/Plain.py", "models/Needy.py", *INPUT, "-o", str(tmp_path)]) == 1
    assert load(tmp_path / "Plain").outputs[0].shape == (2, 4, 6)


def test_with_no_report_at_all_there_is_no_index(tmp_path):
    write(tmp_path, {"a.py": model(), "b.py": model()})
    done = shapetrace(tmp_path, "run", ".", *INPUT, "--device", "abacus")
    assert done.returncode == 2 and done.stderr.count("abacus is not available") == 1
    assert not (tmp_path / "reports").exists()


@pytest.mark.parametrize(
    ("text", "is_tried"),
    [
        ("class A(nn.Module): pass", True),
        ("class A(Base):\n def forward(self): pass", True),
        ("class SomeNet(Base): pass", True),
        ("if True:\n class A(pl.LightningModule): pass", True),
        ("net = torch.nn.Sequential()", True),
        ("\ufeff# coding: utf-8\r\nclass A(nn.Linear): pass", True),
        ("class Table(Dataset): pass\nmain()", False),
        ("from net import Model\nModel().fit()", False),
    ],
)
def test_which_files_are_imported(tmp_path, text, is_tried):
    write(tmp_path, {"some_net.py": text})
    assert bool(expand([str(tmp_path)])[0]) == is_tried
    assert expand([f"{tmp_path / 'some_net.py'}:make"])[0]


def test_what_counts_as_several(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"dlinear/a.py": model(), "v[1]/a.py": model(), "x/y/a.py": model()}))
    assert not any(names_several([text]) for text in ("dlinear", "v[1]/a.py", "v[1]/a.py:Model", "hf:x/y"))
    assert all(names_several([text]) for text in ("./dlinear", "v[1]", "x/**/*.py"))
    assert [target.file for target in expand(["x/**/*.py", "x/y", "./x/y/a.py"])[0]] == [Path("x/y/a.py")]
    for typo in ("x/y/b.py", "x/*.py", "x/z", "dropout=0.1", "dlinaer"):
        with pytest.raises(UsageError, match="no "):
            expand(["dlinear", typo])


def test_a_chosen_folder_keeps_the_readers_words_with_their_model(tmp_path, monkeypatch, capsys):
    def run(target):
        return cli.main(["run", target, "--toy", "--format", "md", "-o", "out"]), capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    run("autoformer-encoder")
    assert "held the report of autoformer-encoder" in run("dlinear")[1]
    with Path("out/notes/00-Overview.md").open("a") as note:
        note.write("\nMy words.\n")
    before = files_of(Path("out"))
    status, message = run("autoformer-encoder")
    assert status == 2 and "your own words" in message and files_of(Path("out")) == before
    assert run("dlinear") == (0, "")
