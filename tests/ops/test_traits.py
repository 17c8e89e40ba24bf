"""What the recorder takes from the entries."""

import torch
import torch.nn.functional as F
from op_spellings import bound

import shapetrace

X, W = torch.randn(2, 3), torch.randn(3)


def test_a_template_is_found_by_its_name():
    assert bound(torch.fill, value=W[0], input=X).op.unread == (1,)
    assert bound(lambda x, w: x.type_as(other=w), X, W).op.unread == (1,)


def test_the_target_of_a_write_is_found_by_its_name():
    op = bound(torch.clamp_, min=W, input=X)
    assert op.run.tensors[op.op.outputs[0]].shape == (2, 3)


def test_statistics_given_by_keyword_are_put_back():
    mean, variance = torch.zeros(3), torch.ones(3)
    options = {"training": True, "momentum": 0.1, "eps": 1e-5, "cudnn_enabled": False}
    shapetrace.trace(
        lambda x: torch.batch_norm(x, None, None, running_mean=mean, running_var=variance, **options), (X,)
    )
    assert not mean.any()


def test_an_axis_that_values_size_is_found_by_position_too():
    def model(x, repeats):
        repeated = x.repeat_interleave(repeats, 1)
        return x * repeated.size(1)

    run = shapetrace.trace(model, (X, torch.tensor([1, 0, 3]))).run
    assert [op.kwargs["axes"] for op in run.ops if op.escapes] == [[1]]


def test_an_op_of_another_library_is_not_taken_for_torchs():
    library = torch.library.Library("shapetrace_tests", "FRAGMENT")
    library.define("relu(Tensor x) -> Tensor")
    library.impl("relu", lambda x: x.flip(0), "CPU")
    for function in (torch.ops.shapetrace_tests.relu, torch.ops.shapetrace_tests.relu.default):
        op = bound(function, X)
        assert (op.op.name, op.entry, op.op.action) == ("shapetrace_tests.relu", None, None)
    assert bound(torch.ops.aten.relu.default, X).entry is bound(F.relu, X).entry


def test_a_reflected_and_is_not_taken_for_rand():
    assert bound(lambda mask: True & mask, X > 0).entry.family == "elementwise"
