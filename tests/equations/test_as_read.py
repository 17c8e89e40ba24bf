"""The printed equations of a method, run by a reader who has only its inputs, give the method's result."""

import random

import numpy as np
import pytest
from methods import METHODS, NUMBERS, equations_of, traced
from notation_runner import Reader
from source_files import names_defined_by


def assert_read_right(method):
    model, x, run = traced(method)
    equations = equations_of(run)
    assert all(equation.checked for equation in equations)
    weights = {name: value.detach().numpy() for name, value in model.named_parameters()}
    reader = Reader({"x": x.numpy()}, NUMBERS, weights)
    shapes = [run.tensors[equation.tensors[0]].shape for equation in equations]
    reader.run([(equation.statements[-1], shape) for equation, shape in zip(equations, shapes)])
    result = run.tensors[run.outputs[0]].values.array()
    found = [each for each in reader.tensors.values() if each.shape == result.shape]
    assert any(np.allclose(each, result, rtol=1e-3, atol=1e-4) for each in found)


@pytest.mark.parametrize("method", METHODS)
def test_a_method(method):
    assert_read_right(method)


STATEMENTS = [
    "{a} = {b} + {c}", "{a} = ({b} * {c}).tanh()", "{a} = self.fc({b})", "{a} = {b}.flip(1)",
    "{a} = {b} - {c}.mean(1, keepdim=True)", "{a} = {b}.softmax(-1) * self.scale", "{a} = {b}.clone()",
    "{a} = {b}.roll({n}, 2) + {c}", "{a} = {b}.view(2, 4, 3, 2).transpose(2, 3).reshape(2, 4, 6)",
    "{a} = torch.cat([{b}[:, :1], {c}[:, 1:]], 1)", "{a} = ({b} @ {c}.mT / 9).tanh() @ {b}",
    "{a} = {b}[:, {n}, None] + {c}",
    "{a} = {b}.clone(); {a}[:, {n}] = {c}[:, 0] * 2", "{a} = {b} * 0.5; {a} += {c}.sigmoid()",
    "{a} = self.each[{n}]({b}).relu()", "{a}, {b} = {b}, {a}",
    "{a} = {b}.clone(); {a}[:, {n}].mul_({c}[:, 0])", "{a} = {b} + 1; {a}.mT[:, {n}:].tanh_()",
]  # fmt: skip


INNER = ["for j in range(2):", "for j in range(i + 1):", "if i:", "if i != 1:"]


def program(seed):
    chooser = random.Random(seed)

    def block(indent, count, number):
        fields = [dict(zip("abc", chooser.choices("xyz", k=3)), n=number) for _ in range(count)]
        lines = [chooser.choice(STATEMENTS).format(**each) for each in fields]
        return [indent + part for line in lines for part in line.split("; ")]

    lines = [
        "import torch",
        "def forward(self, x):",
        "    y, z = x.tanh(), x.sigmoid()",
        *block("    ", 3, 1),
    ]
    lines += ["    for i in range(3):", *block("        ", 3, "i")]
    after = [*block("    ", 2, 2), "    return x + y * z"]
    if seed % 3 == 0:
        inner = chooser.choice(INNER)
        lines += ["        " + inner, *block("            ", 2, "j" if "for" in inner else "i")]
    lines += after
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("seed", [*range(30), 100, 137, 873, 882, 891, 909])
def test_a_random_program(seed, tmp_path):
    assert_read_right(names_defined_by(program(seed), tmp_path / f"program{seed}.py")["forward"])
