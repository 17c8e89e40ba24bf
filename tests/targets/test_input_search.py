"""--toy finds inputs that are no single series, and names all that it chose."""
# ruff: noqa: E501 (each case is one line)

import pytest
from test_project_programs import HEAD, SERIES, net, run

from shapetrace import UsageError
from shapetrace.targets import prepare


def with_body(source, *lines):
    """The lines stand at the start of forward."""
    return source.replace(
        "        return ", "".join(f"        {line}\n" for line in lines) + "        return "
    )


def shapes(trace):
    return {name: [it.shape for it in tensors] for name, tensors in trace.inputs.items() if tensors}


IMPUTER = "n_features, window_size=48"


@pytest.mark.parametrize(
    ("lines", "x", "mask"),
    [([], "batch['values']", "batch['mask']"), ([], "batch.series", "batch.mask"), (["mask, x = batch"], "x", "mask")],
    ids=["dict", "object", "tuple"],
)  # fmt: skip
def test_an_input_with_parts_gets_each(project, lines, x, mask):
    source = net(IMPUTER, "nn.Linear(n_features, 3)", "batch", f"self.layers({x} * (1 - {mask}))")
    prepared, trace = run(project, {"models/net.py": with_body(source, *lines)})
    assert [it.axes for it in trace.inputs["batch"]] == [("B", "window_size", "n_features")] * 2
    [made] = [it for name, it in prepared.inputs.values.items() if name.endswith("mask")]
    assert made.unique().tolist() == [0, 1] and "batch.mask=B,window_size,n_features" in prepared.warnings[0]
    [series] = trace.run.series.inputs
    assert series.tensor == trace.inputs["batch"][bool(lines)].id


def test_a_part_that_this_path_does_not_read_is_left_out(project):
    source = net(
        "", "nn.Linear(4, 3)", "batch", "batch['truth'] if self.training else self.layers(batch['x'])"
    )
    assert list(run(project, {"models/net.py": source})[0].args[0]) == ["x"]


def test_the_user_may_describe_parts(project):
    files = {"models/net.py": net("", "nn.Linear(4, 3)", "batch", "self.layers(batch['x']) * batch['gain']")}
    _, trace = run(project, files, toy=False, inputs={"batch.x": "B,T=6,4", "batch.gain": "3"})
    assert shapes(trace) == {"batch": [(2, 6, 4), (3,)]} and trace.outputs[0].axes[:2] == ("B", "T")
    with pytest.raises(UsageError, match=r"--input batch\.gain=DIMS"):
        run(project, files, toy=False, inputs={"batch.x": "B,6,4"})
    with pytest.raises(UsageError, match="given as a whole too"):
        run(project, files, toy=False, inputs={"batch": "3", "batch.x": "3"})
    with pytest.raises(UsageError, match=r"batch has no part 'gian'\. Did you mean gain"):
        run(project, files, inputs={"batch.gian": "3"})


@pytest.mark.parametrize("train", [False, True])
def test_a_switch_for_training_follows_the_mode(project, train):
    source = net("", "nn.Linear(4, 3)", "x, is_training", "torch.dropout(self.layers(x), 0.5, is_training)")
    assert run(project, {"models/net.py": source}, train=train)[0].args[1] is train


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("pass", (2, 16, 5)),
        ("# x: [Batch, Channel, Input length]", (2, 5, 16)),
        ("'''x (Tensor): the past, of shape (n_vars x batch x seq_len)'''", (5, 2, 16)),
        ("B, N, T = x.shape", (2, 5, 16)),
        ("y = rearrange(x, 'b c l -> b l c')", (2, 5, 16)),
        ("x = x.mT  # x: [B, C, L]", (2, 16, 5)),
        ("x = x.mT\n        B, N, T = x.shape", (2, 16, 5)),
    ],
)
def test_the_source_tells_the_layout_where_the_model_accepts_any(project, line, shape):
    source = "from einops import rearrange\n" + with_body(net(SERIES, "", "x", "x + 1"), line)
    assert shapes(run(project, {"models/net.py": source})[1]) == {"x": [shape]}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (net(SERIES, HEAD, "x, mark, y=None", "self.layers(x.mT) * mark.t()[0, :, None, None] - y.mT"), {"x": [(2, 16, 5)], "mark": [(2, 16)], "y": [(2, 8, 5)]}),
        (with_body(net(f"{SERIES}, patches=6, patch_len=16", "nn.Linear(patch_len, 3)", "z", "self.layers(z).view(2, 6, -1, 3) + z[:, :, :, :1]"), "# z: [bs x patches x n_vars x patch_len]"), {"z": [(2, 6, 5, 4)]}),
        (net("", "nn.Linear(4, 3)", "x", "self.layers(x.view(-1, 1, 30, 4)).view(len(x), 90)"), {"x": [(2, 30, 4)]}),
        (net("", "nn.TransformerEncoderLayer(20, 2, 8)", "x, other", "self.layers(x) + self.layers(other)"), {"x": [(12, 2, 20)], "other": [(12, 2, 20)]}),
        (net("", "nn.LSTM(3, 4)", "x, A", "torch.einsum('bntf,nm->bmtf', x, A) + self.layers(x.flatten(0, 1))[0].sum()"), {"x": [(2, 7, 12, 3)], "A": [(7, 7)]}),
        (net("data_shape", "nn.Conv2d(1, 4, (data_shape[1], 1)), nn.Flatten(2), nn.Linear(data_shape[2], 3)", "x", "self.layers(x[:, None])"), {"x": [(2, 5, 16)]}),
        (net("", "nn.Linear(28, 3)", "x, mask", "self.layers(torch.cat([x, mask], -1))"), {"x": [(2, 12, 14)], "mask": [(2, 12, 14)]}),
        (net(SERIES, "nn.Embedding(7, 5)", "x, te", "x + self.layers(te[:, :, 1])"), {"x": [(2, 16, 5)], "te": [(2, 16, 2)]}),
        (net(SERIES, HEAD, "x, epoch, mask_ratio, is_test", "self.layers(x.mT) * (epoch + mask_ratio)"), {"x": [(2, 16, 5)]}),
        (net(SERIES, HEAD, "x, a, b", "self.layers((a + b + x).mT)"), {"x": [(2, 16, 5)], "a": [(2, 16, 5)], "b": [(2, 16, 5)]}),
    ],
    ids=["needed-option", "patches", "view", "message", "graph", "shape-setting", "joined", "times", "numbers", "two-at-once"],
)  # fmt: skip
def test_inputs_beyond_the_likely_ones_are_found(project, source, expected):
    prepared, trace = run(project, {"models/net.py": source})
    assert shapes(trace) == expected and any(
        "first that the model accepted" in it for it in prepared.warnings
    )


@pytest.mark.parametrize(
    ("comment", "shape"),
    [
        ("x: past values, scaled", (2, 12, 4)),
        ("x (Tensor, optional): of shape (batch, 3, T, 4)", (2, 3, 11, 4)),
    ],
)
def test_a_sentence_is_not_taken_for_a_shape(project, comment, shape):
    source = with_body(net("", "nn.Linear(4, 3)", "x", "self.layers(x)"), f"# {comment}")
    assert shapes(run(project, {"models/net.py": source})[1]) == {"x": [shape]}


def test_a_word_that_the_model_compares_with_is_passed_and_named(project):
    source = net("", "nn.Linear(4, 3)", "x, stage", "self.layers(x) if stage == 'fit' else 1 / 0")
    prepared, _ = run(project, {"models/net.py": source})
    assert prepared.args[1] == "fit" and any("stage=fit" in it for it in prepared.warnings)
    source = source.replace("1 / 0", "x[:, 0]")
    assert run(project, {"other.py": source}, "other.py", settings={"stage": "test"})[0].args[1] == "test"


def test_a_length_that_the_model_was_given_is_never_changed_to_make_it_run(project):
    project({"net.py": net(SERIES, "nn.Linear(seq_len + 1, pred_len)", "x", "self.layers(x.mT)")})
    trace = prepare("net.py", toy=True).trace()
    assert trace.error and shapes(trace) == {"x": [(2, 16, 5)]}
