"""Text that Markdown, Vue or Mermaid would take for syntax, and a model that is full of it."""

import random

import torch
from torch import nn

TEXTS = [
    *("<lambda>", "__init__", "*args, **kwargs", "a * b * c", "_private_", "x[1:100:2]", "{{'a': 1}}"),
    *("{{ a.b }}", "shape {B, T}", "{.red}", "a | b", r"a \| b", "`tick`", "``", "C:\\new\\"),
    *("&amp; &lt; &#35; &", "<script>alert(1)</script>", "<!-- gone -->", "<br>", "[text](missing.md)"),
    *("![image](missing.png)", "[[wiki]]", "[[toc]]", "[ref]: there", "[^1]", "[!NOTE]", "[ ] task"),
    *("# heading", "#tag", "ends #", "#35;", "1. first", "12) twelfth", "- item", "+ item", "* item"),
    *("---", "===", "==mark==", "~~struck~~", "%%hidden%%", "%%{init: {}}%%", "^block", "::: tip", ":smile:"),
    *(":) ;) 8-) <3 =)", "http://localhost/x", "www.example.invalid", "me@example.invalid", "<<< @/file.py"),
    *("end", "direction TB", "style a fill:#f00;", "classDef a:", "fa:fa-user", 'say "hi"', "it's"),
    *("x @ W.T", "10.", "中文（全角）：季节_分量", "naïve ×2 → Ω", "(c) (tm) ... -- +-"),
    *("$x$ and $$y$$", "> quote", "a --> b", "layers[i](x)"),
]  # fmt: skip


def scrambled(count):
    """Short seeded strings, mostly of punctuation."""
    rng = random.Random(0)
    parts = [*"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~", *"   abxD018中", "{{", "}}", "__", "**", "style", "lt"]
    texts = (" ".join("".join(rng.choices(parts, k=rng.randint(1, 7))).split()) for _ in range(count))
    return [text for text in texts if text]


SUMMARY = "Mixes <lambda> with {{ a.b }} and __init__ at x[1:100:2] | $5 or $6 &lt; {B, T}"
COMMENT = "Keep *every* <second> row_ of {{ it }} :100: [sic](nowhere.md)"


class 季节_分解(nn.Module):
    def forward(self, 输入):
        趋势 = 输入.mean(1, keepdim=True)
        return {"a|b": 输入 - 趋势, "{{c}}": 趋势}


class __Awkward__(nn.Module):
    """Mixes <lambda> with {{ a.b }} and __init__ at x[1:100:2] | $5 or $6 &lt; {B, T}"""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleDict({"<a b>": nn.Linear(4, 4), "{{x}}|`y`": 季节_分解()})
        self.squash = lambda _t_: torch.tanh(_t_) * 2

    def end(self, x):
        text = """
<!-- /shapetrace -->
```
"""
        return x * len(text) + 1

    def forward(self, __x__, options):
        # Keep *every* <second> row_ of {{ it }} :100: [sic](nowhere.md)
        _y_ = self.blocks["<a b>"](__x__[:, 1:100:2])
        parts = self.blocks["{{x}}|`y`"](_y_)
        keep = (parts["a|b"] > 0) | (parts["{{c}}"] < 0)
        for _ in {"<b>": 1, "**": 2}:
            _y_ = self.squash(_y_)
        if options == {"end": "<i>"}:
            _y_ = _y_ @ _y_.mT
        return self.end(_y_ * keep)


class Broken(nn.Module):
    def forward(self, x):
        x = x + 1
        raise ValueError("<b> {{ no }}\n```\n# not a heading")
