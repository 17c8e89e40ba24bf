"""A model's file is imported as its project would import it."""

from pathlib import Path

import pytest
import torch

from shapetrace import UsageError
from shapetrace.targets import prepare


def model_file(imports):
    return f"""from torch import nn
{imports}
class Net(nn.Module):
    def forward(self, x):
        return x * SCALE
"""


def scale_of(target):
    prepared = prepare(target, inputs={"x": "1:float:1..1"})
    return prepared.model(*prepared.args).item()


LAYOUTS = {
    "absolute, without __init__.py": {
        "lib/models/net.py": model_file("from layers.scale import SCALE"),
        "lib/layers/scale.py": "SCALE = 3",
    },
    "a sibling": {
        "lib/models/net.py": model_file("from scale import SCALE"),
        "lib/models/scale.py": "SCALE = 3",
    },
    "relative, without __init__.py": {
        "lib/models/net.py": model_file("from ..layers.scale import SCALE"),
        "lib/layers/scale.py": "SCALE = 3",
    },
    "relative, and higher still from there": {
        "top/lib/models/net.py": model_file("from .scale import SCALE"),
        "top/lib/models/scale.py": "from ...constants import SCALE",
        "top/constants.py": "SCALE = 3",
    },
    "relative, and absolute from there": {
        "repo/.git/HEAD": "",
        "repo/lib/models/net.py": model_file("from .scale import SCALE"),
        "repo/lib/models/scale.py": "from lib.constants import SCALE",
        "repo/lib/constants.py": "SCALE = 3",
    },
    "a src folder": {
        "repo/pyproject.toml": "",
        "repo/src/lib/__init__.py": "SCALE = 3",
        "repo/src/lib/net.py": model_file("from lib import SCALE"),
    },
    "a package that needs what the model does not": {
        "lib/__init__.py": "from .trainer import Trainer",
        "lib/trainer.py": "import library_that_is_not_installed as it\nit.setup()",
        "lib/layers/__init__.py": "import another_that_is_not_installed",
        "lib/layers/scale.py": "SCALE = 3",
        "lib/net.py": model_file("from .layers.scale import SCALE"),
    },
    "a package that imports the model itself": {
        "lib/__init__.py": "SCALE = 3\nfrom .net import Net",
        "lib/net.py": model_file("from . import SCALE"),
    },
    "folders that are not identifiers": {
        "my repo-v1.2/models/net.py": model_file("from ..scale import SCALE"),
        "my repo-v1.2/scale.py": "SCALE = 3",
    },
    "a folder named like a loaded module": {
        "json/net.py": model_file("from .scale import SCALE"),
        "json/scale.py": "SCALE = 3",
    },
    "a file that parses the command line": {
        "net.py": model_file("import argparse\nargparse.ArgumentParser().parse_args()\nSCALE = 3")
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_import_from_any_folder_and_are_left_clean(project, monkeypatch, layout):
    root = project(LAYOUTS[layout] | {"elsewhere/empty": ""})
    before = sorted(root.rglob("*"))
    monkeypatch.chdir("elsewhere")
    assert scale_of(f"{next(root.rglob('net.py'))}:Net") == 3
    assert sorted(root.rglob("*")) == before


def test_a_file_named_like_a_library_does_not_replace_it(project):
    project({"torch.py": model_file("SCALE = 3")})
    assert scale_of("torch.py") == 3
    assert __import__("torch") is torch


def test_two_projects_do_not_share_their_layers(project):
    for name, scale in (("one", 3), ("two", 5)):
        project(
            {
                f"{name}/models/net.py": model_file("from layers import SCALE"),
                f"{name}/layers.py": f"SCALE={scale}",
            }
        )
    assert (scale_of("one/models/net.py"), scale_of("two/models/net.py")) == (3, 5)


def test_a_module_name(project):
    project(
        {"lib/__init__.py": "import library_that_is_not_installed", "lib/net.py": model_file("SCALE = 3")}
    )
    assert scale_of("lib.net:Net") == 3


def test_an_installed_class(traced):
    trace = traced("run torch.nn:Linear --set in_features=3 --set out_features=5 --input input=B,in_features")
    assert trace.outputs[0].axes == ("B", "out_features")


TWO_CLASSES = """
from torch import nn
class Block(nn.Module):
    def forward(self, x):
        return x + 1
class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(*[{} for _ in range(2)])
    def forward(self, x):
        return self.blocks(x)
"""


def test_the_class_that_uses_the_others_is_the_obvious_model(project):
    project({"net.py": TWO_CLASSES.format("Block()")})
    assert scale_of("net.py") == 3


@pytest.mark.parametrize(
    ("files", "target", "words"),
    [
        ({"net.py": ""}, "nett.py", "Did you mean net.py?"),
        ({"net.py": model_file("")}, "net.py:Nett", "Did you mean Net?"),
        ({"net.py": TWO_CLASSES.format("nn.ReLU()")}, "net.py", "net.py:Block"),
        ({"net.py": "size = 3"}, "net.py", "defines no nn.Module"),
        ({"net.py": "size = 3"}, "net.py:size", "not a model"),
        (
            {"net.py": "import not_installed as it\nit.setup()"},
            "net.py",
            "package that provides not_installed",
        ),
        ({"net.py": "def f(:"}, "net.py", "SyntaxError"),
        ({"net.py": "\n1 / 0"}, "net.py", "net.py:2"),
        ({"net.py": "raise SystemExit"}, "net.py", "shapetrace watch"),
        ({}, "no_package.net:Net", "no module no_package"),
        (
            {
                "lib/__init__.py": "import not_installed\nSCALE = not_installed.scale()",
                "lib/net.py": model_file("from . import SCALE"),
            },
            "lib/net.py",
            "package that provides not_installed",
        ),
    ],
)
def test_what_cannot_be_imported_is_named(project, files, target, words):
    project(files)
    with pytest.raises(UsageError) as caught:
        prepare(target)
    assert words in str(caught.value)
    assert str(Path.cwd()) not in str(caught.value)
