"""Lists whose length is a size: which item stands at a place may change with that size."""

import runpy
import textwrap

import pytest
import torch

import shapetrace

TEMPLATE = """
import torch

class Model(torch.nn.Module):
    def __init__(self, a, b):
        super().__init__()
        self.a, self.b = a, b

    def forward(self, x):
        a, b, L = self.a, self.b, x.shape[0]
{body}
        return torch.zeros(n).neg()
"""
MAKERS = {
    "appended": "sizes = [a]\nfor i in range(L):\n  sizes.append(b + i)",
    "appended alike": "sizes = []\nfor i in range(L):\n  sizes.append(b)",
    "inserted": "sizes = [a]\nfor i in range(L):\n  sizes.insert(0, b + i)",
    "joined": "sizes = [a]\nfor i in range(L):\n  sizes = sizes + [b + i]",
    "joined in front": "sizes = [a]\nfor i in range(L):\n  sizes = [b + i] + sizes",
    "added in place": "sizes = [a]\nfor i in range(L):\n  sizes += [b + i]",
    "a growing tuple": "sizes = (a,)\nfor i in range(L):\n  sizes += (b + i,)",
    "extended": "sizes = [a]\nfor i in range(L):\n  sizes.extend([b + i, a])",
    "in a while loop": "sizes = [a]\nwhile len(sizes) < L:\n  sizes.append(sizes[-1] + b)",
    "a comprehension": "sizes = [a + i for i in range(L)]",
    "a range": "sizes = list(range(a, a + L))",
    "repeated": "sizes = [a] + [b] * (L - 2) + [a + b]",
    "a slice": "sizes = [a, b, a + b, a * b, 2 * a, 2 * b, 3 * a, 3 * b][:L]",
}
READERS = [
    "n = sizes[0]",
    "n = sizes[1]",
    "n = sizes[-1]",
    "n = sizes[-2]",
    "n = sizes[len(sizes) - 1]",
    "n = sizes[len(sizes) // 2]",
    "n = sizes[-2:][0]",
    "n = sizes[:-1][-1]",
    "n = sizes[::-1][0]",
    "n = list(reversed(sizes))[0]",
    "*_, n = sizes",
    "n, *_ = sizes",
    "for n in sizes:\n  pass",
    "for _, n in enumerate(sizes):\n  pass",
    "n = sum(sizes)",
    "n = max(sizes)",
    "n = len(sizes)",
]


def name_at_four(folder, body):
    """The name of the output's axis at L = 4. It must give the real size at other lengths."""
    (folder / "model.py").write_text(TEMPLATE.format(body=textwrap.indent(body, " " * 8)))
    factory = runpy.run_path(str(folder / "model.py"))["Model"]
    model = shapetrace.build(factory, a=3, b=5)
    name = shapetrace.trace(model, torch.ones(4), axes={"x": "L"}, values=False).outputs[0].axes[0]
    if name not in (None, "n"):
        for length in (5, 7):
            real = len(factory(6, 11)(torch.ones(length)))
            assert eval(name, {"a": 6, "b": 11, "L": length}) == real, f"{name}\n{body}"
    return name


@pytest.mark.parametrize("maker", MAKERS)
def test_no_item_gets_the_name_of_another(tmp_path, maker):
    names = []
    for number, reader in enumerate(READERS):
        (folder := tmp_path / str(number)).mkdir()
        names.append(name_at_four(folder, f"{MAKERS[maker]}\n{reader}"))
    assert any(names)


@pytest.mark.parametrize(
    ("maker", "reader", "name"),
    [
        ("appended", "n = sizes[0]", "a"),
        ("appended", "n = len(sizes)", "L+1"),
        ("appended alike", "n = sizes[-1]", "b"),
        ("a comprehension", "n = sizes[1]", "a+1"),
    ],
)
def test_an_item_that_stays_in_its_place_keeps_its_name(tmp_path, maker, reader, name):
    assert name_at_four(tmp_path, f"{MAKERS[maker]}\n{reader}") == name
