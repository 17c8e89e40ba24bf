"""Config files and --set values that are too deep, too large or lose a value are refused at once."""

import pytest

from shapetrace import UsageError
from shapetrace.targets.config_files import read_config


def anchors(levels, each, form="[{}]"):
    rows = [f"a{n}: &a{n} " + form.format(", ".join([f"*a{n - 1}"] * each)) for n in range(1, levels)]
    return "\n".join(["a0: &a0 {x: 1}", *rows])


REFUSED = {
    "anchors.yaml": (anchors(17, 9), "aliases repeat more than 1 MB"),
    "merges.yaml": (anchors(40, 2, "{{<<: [{}]}}"), "aliases repeat more than 1 MB"),
    "chain.yaml": (anchors(100, 1), "more than 50 levels"),
    "circle.yaml": ("a: &a [*a]", r"the alias \*a names no value"),
    "flow.yaml": ("a: " + "[" * 2000 + "]" * 2000, "nest"),
    "block.yaml": ("".join(" " * n + "a:\n" for n in range(2000)), "more than 50 levels"),
    "deep.json": ('{"a":' * 2000 + "1" + "}" * 2000, "more than 50 levels"),
    "arrays.toml": ("a = " + "[" * 2000 + "]" * 2000, "more than 50 levels"),
    "dots.toml": ("a." * 200 + "a = 1", "more than 50 levels"),
    "twice.yaml": ("a: 1\nb: 2\n'a': 3\n", r"'a' stands twice \(line 3\)"),
    "inner.yaml": ("m:\n  - {a: 1, a: 2}\n", "'a' stands twice"),
    "twice.json": ('{"m": {"a": 1, "a": 2}}', "'a' stands twice"),
    "twice.toml": ("a = 1\na = 2\n", "line 2"),
    "tab.yaml": ("a:\n\tb: 1\n", r"in '\\tb: 1' \(line 2\)"),
    "tag.yaml": ("a: !!bool maybe", "does not fit its !! tag"),
    "large.json": (" " * (9 << 20), "larger than 8 MB"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_cause_is_named(tmp_path, name):
    text, cause = REFUSED[name]
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=f"{name}.*{cause}"):
        read_config(tmp_path / name)


def test_aliases_and_merge_keys_are_legal(tmp_path):
    (tmp_path / "a.yaml").write_text("base: &b {x: 1, y: x}\nm: {<<: *b, x: 2}\nn: [*b, {x: 3}, x, x]\n")
    base = {"x": 1, "y": "x"}
    assert read_config(tmp_path / "a.yaml") == {
        "base": base,
        "m": {"x": 2, "y": "x"},
        "n": [base, {"x": 3}, "x", "x"],
    }


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("--set", "a=" + "[" * 2000 + "]" * 2000, "more than 50 levels"),
        ("--set", "a=" + "[" * 100 + "]" * 100, "more than 50 levels"),
        ("--set", "a." * 2000 + "a=1", "more than 50 levels"),
        ("--set", "a={x:1,x:2}", "'x' stands twice"),
        ("--input", "x_enc=" + "1+" * 2000 + "1", "is not a size"),
    ],
    ids=range(5),
)
def test_the_command_line_has_the_same_limits(refused, option, text, cause):
    assert cause in refused(["run", "dlinear", "--toy", option, text])
