"""Seeded programs of views, writes and arithmetic, held against what perturbing their inputs changes."""

import random

import pytest
import torch
from dataflow_checks import reaching
from source_files import names_defined_by

import shapetrace

INPUTS = "abcdef"
SIDE = 4
VIEWS = [
    *(
        "{}.t()",
        "{}.detach()",
        "{}.data",
        "{}[:]",
        "{}[None][0]",
        "{}.contiguous()",
        "{}.reshape(-1).view(4, 4)",
    ),
    *("{}.as_subclass(torch.Tensor)", "{}.float()", "{}.unfold(0, 1, 1)[..., 0]"),
]
PARTS = [
    *("[0]", "[3]", "[:, 1]", "[:, -1]", "[1:3, 1:3].t()[0].repeat(2)", ".diagonal()", ".unbind(1)[2]"),
    *(
        ".chunk(2)[1][0]",
        ".narrow(0, 1, 1)[0]",
        ".as_strided((4,), (2,), 1)",
        ".view(torch.int32)[2].view(torch.float32)",
    ),
]
INDICES = ["0", "3", ":, 1", "::2", "1:, :", "[0, 2]", "..., 2", ":", "torch.tensor([1])"]
MOVES = [
    "{x}[{index}] = {row}",
    "{x}{part}.copy_({row})",
    "{new} = {view}",
    "{new} = {x}{part}.expand(4, 4).clone()",
]
ARITHMETIC = [
    *("{new} = {x} + {y}", "{new} = {x}.sin()", "{new} = torch.zeros_like({x})", "{new} = {x} @ {y} / 4"),
    *("{x}{part}.add_({row})", "{x}.mul_({y}.cos())", "{x}{part}.zero_()", "{x} += {y}.clone()"),
    *("torch.sin({row}, out={x}{part})", "{x}.data[{index}] -= {row}", "{x}.copy_({y}.clone())"),
    *(
        "{new} = {x} * {y}.mean().item()",
        "{x}.numpy()[{index}] = {row}.numpy()",
        "{x}.masked_fill_({y} > 0, 1)",
    ),
]


def program(seed, statements, views, parts, indices):
    rng = random.Random(seed)
    names = [f"v{place}" for place in range(3)]
    lines = [f"{name} = {given}.clone()" for name, given in zip(names, INPUTS)]
    for _ in range(rng.randint(4, 14)):
        x, y = rng.choice(names), rng.choice([*names, *INPUTS[3:]])
        statement, new = rng.choice(statements), f"v{len(names)}"
        row = f"{y}{rng.choice(parts)}.clone()"
        choices = {
            "view": rng.choice(views).format(x),
            "part": rng.choice(parts),
            "index": rng.choice(indices),
        }
        lines.append(statement.format(x=x, y=y, new=new, row=row, **choices))
        names += [new] * ("{new}" in statement)
    lines.append(f"return {rng.choice(names)}{rng.choice(['', *parts])}")
    return "import torch\n\ndef program(a, b, c, d, e, f):\n" + "".join(f"    {line}\n" for line in lines)


def really_reaching(function, inputs):
    plain = function(*inputs)
    return {
        name
        for place, name in enumerate(INPUTS)
        for change in (lambda x: -x, lambda x: x + 3)
        if not torch.equal(plain, function(*inputs[:place], change(inputs[place]), *inputs[place + 1 :]))
    }


def compare(source, tmp_path, seed):
    function = names_defined_by(source, tmp_path / f"program_{seed}.py", __name__="program")["program"]
    inputs = tuple(
        torch.randn(SIDE, SIDE, generator=torch.Generator().manual_seed(n)) for n in range(len(INPUTS))
    )
    return reaching(shapetrace.trace(function, inputs)), really_reaching(function, inputs)


@pytest.mark.parametrize("batch", range(4))
def test_no_real_influence_is_missing(batch, tmp_path):
    for seed in range(batch * 100, (batch + 1) * 100):
        source = program(seed, MOVES + ARITHMETIC, VIEWS, PARTS, INDICES)
        found, real = compare(source, tmp_path, seed)
        assert found >= real, source


def test_writes_through_views_give_no_false_path_either(tmp_path):
    """Copies are left out: a result depends on the whole of each operand, whichever cells are read."""
    statements = ["{x}[{index}] = {y}[0, 0].clone()", "{x}{part}.fill_({y}[1, 2].clone())", "{new} = {view}"]
    views = [view for view in VIEWS if "contiguous" not in view and "reshape" not in view]
    parts = [part for part in PARTS if "repeat" not in part]
    for seed in range(200):
        source = program(seed, statements, views, parts, INDICES[:-1])
        found, real = compare(source, tmp_path, seed)
        assert found == real, source
