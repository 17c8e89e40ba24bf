"""A library of small models, some of which misbehave, and a way to run commands on it."""

import os
import subprocess
import sys

HEAD = "import os, random, sys, torch\nfrom torch import nn\n"
MODEL = """
class Model(nn.Module):
    def __init__(self, {settings}):
        super().__init__()
        self.linear = nn.Linear(6, width)

    def forward(self, x):
        {body}
"""
INPUT = ["--input", "x=B,T=4,6"]


def model(body="return self.linear(x)", before="", settings="width=6"):
    return HEAD + before + MODEL.format(body=body, settings=settings)


MEDDLING = """
torch.set_default_dtype(torch.float64)
torch.manual_seed = lambda seed: None
nn.Linear.forward = lambda self, x: x @ self.weight.T * 3
os.environ["FACTOR"] = "5"
os.chdir(os.path.dirname(__file__))
"""
GOOD = {
    "models/A_Meddler.py": model(before=MEDDLING),
    "models/Plain.py": model("return self.linear(x) * int(os.environ.get('FACTOR', 2)) * random.random()"),
    "models/Summing.py": model("return self.linear(x).cumsum(1)", settings="width=200"),
    "models/Leaky.py": model("return self.linear(x - x.mean(0))", settings="width=30"),
    "one/net.py": model("return act(self.linear(x))", "from layers import act\n"),
    "one/layers.py": "from torch import relu as act\n",
    "two/net.py": model("return act(self.linear(x))", "from layers import act\n"),
    "two/layers.py": "from torch import tanh as act\n",
}
BAD = {
    "models/Raising.py": model("return self.linear(x.mT)"),
    "models/Needy.py": model(before="import no_such_package as it; it.setup()\n"),
    "models/Exiting.py": model(before="sys.exit(0)\n"),
    "models/Vanishing.py": model("os._exit(0)"),
    "models/Crashing.py": model(
        "ctypes.string_at(0)", "import ctypes, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    ),
    "models/Talkative.py": model(before="raise ValueError('swordfish'[::-1])\n"),
    "models/Unparsable.py": "class Model(:\n",
}
NO_MODEL = {
    "models/__init__.py": "",
    "models/train.py": "open('trained', 'w').close()\n",
    "models/blocks.py": HEAD + "class Up(nn.Module): pass\nclass Down(nn.Module): pass\n",
    "models/README.md": "Some models.\n",
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def shapetrace(root, *arguments):
    """In a process of its own, which is the only place where a run of many forks."""
    return subprocess.run(
        [sys.executable, "-P", "-m", "shapetrace", *map(str, arguments)],
        cwd=root,
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
