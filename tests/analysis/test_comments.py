"""An author's comment goes with the code that it heads, and with no other."""

import re

import pytest
import torch

import shapetrace
from shapetrace.analysis.meaning.comments import Headings
from shapetrace.source.syntax import parse_function


def headings(body):
    """The comment over each call of `op`, by its argument. Those calls ran an op, and nothing else did."""
    text = "def f():\n" + "\n".join(f"    {line}" for line in body.split("\n"))
    lines = enumerate(text.split("\n"), 1)
    ran = {int(call[1]): number for number, line in lines if (call := re.match(r"[^#]*op\((\d)\)", line))}
    found = Headings(parse_function(text, 1), ran.values())
    return {op: heading.text for op, line in ran.items() if (heading := found.over(line))}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("# Embed tokens\nop(1)\nop(2)\n\nop(3)", {1: "Embed tokens", 2: "Embed tokens"}),
        ("# Embed the\n# input tokens\nop(1)", {1: "Embed the input tokens"}),
        ("# Scale them so\n# that the variance = 1\nop(1)", {1: "Scale them so that the variance = 1"}),
        ("# Embed tokens\n# [B, T, D]\nop(1)", {1: "Embed tokens"}),
        ("op(1)\n\n# ---- Encoder ----\n\nop(2)", {2: "Encoder"}),
        ("# 序列分解\nop(1)", {1: "序列分解"}),
        ("# Embed tokens\nx = f(\n    # not this\n    op(1),\n)", {1: "Embed tokens"}),
        ("# x = old(x)\n# Embed tokens\nop(1)", {1: "Embed tokens"}),
        ("# Embed tokens\nop(1)\n# (deep breath) mix them all\nop(2)", {1: "Embed tokens"}),
        ("# Embed tokens\nop(1)\n# B, T, D\nop(2)", {1: "Embed tokens", 2: "Embed tokens"}),
        ("# Apply masks\nif mask:\n    op(1)\nelse:\n    op(2)\nop(3)", {1: "Apply masks"}),
        ("for i in r:\n    # Update state\n    op(1)\nop(2)", {1: "Update state"}),
        ("if a:\n    # Update state\n    op(1)\nelif b:\n    op(2)", {1: "Update state"}),
        ("# Embed tokens\nop(1)\nif training:\n    drop()\nop(2)", {1: "Embed tokens"}),
        ("# Adjust the rate\nif training:\n    rate = 0\nop(1)", {}),
        ("# Fast path\nif flash:\n    fused()\nelse:\n    op(1)", {}),
        ("# Batch size\nB = x.shape[0]\nop(1)", {}),
        ("# Add the positions\n# x = x + positions\nop(1)", {}),
        ("# Add the positions\n# if positions is not None:\nop(1)", {}),
        ("# return outputs\nop(1)", {}),
        ("# TODO: make this faster, as\n# the paper does\nop(1)", {}),
        ("# pyrefly: ignore [bad-argument-type]\nop(1)", {}),
        ("# z: [bs x nvars x width]\nop(1)", {}),
        ("op(1)\n# Now normalised\n\nop(2)", {}),
        ("if a:\n    op(1)\n    # Now normalised\nop(2)", {}),
        ('text = """\n# Not a comment"""\nop(1)', {}),
    ],
)
def test_what_a_comment_heads(body, expected):
    assert headings(body) == expected


def test_stock_attention_is_not_said_to_adjust_dropout(tmp_path):
    x = torch.randn(5, 2, 8)
    shapetrace.trace(torch.nn.MultiheadAttention(8, 2).eval(), (x, x, x)).write(tmp_path, ["md"])
    notes = "".join(path.read_text() for path in (tmp_path / "notes").rglob("*.md"))
    comments = re.findall(r"Author's comment: (.*)", notes)
    assert comments and not any("dropout" in comment for comment in comments)
