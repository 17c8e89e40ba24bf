"""`diff` on runs with a backward pass."""

import pytest
import torch
from training_models import Stack, built, dlinear, squares

import shapetrace


class Switched(Stack):
    """Its forward pass is the same however it is set."""

    is_cut, factor = False, 1.0

    def forward(self, x):
        with torch.set_grad_enabled(not self.is_cut):
            x = self.stem(x)
        return Scaled.apply(self.blocks[0](x), self)


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, model):
        context.factor = model.factor
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return context.factor * gradient, None


def traced(backward=squares, shift=0.0, **attributes):
    model, (x,) = built(Switched, 1)
    vars(model).update(attributes)
    return shapetrace.trace(model, x + shift, backward=backward)


def test_equal_runs_agree():
    changes = shapetrace.diff(traced(), traced())
    assert not changes and changes.gradients.compared == 6
    assert "Their statuses agree" in changes.summary()


def test_a_weight_that_is_cut_off_fails_the_check(tmp_path):
    changes = shapetrace.diff(traced(), traced(is_cut=True))
    assert changes.output_check.verdict == "same" and changes.structure_differs
    assert [(each.path, each.fates) for each in changes.gradients.statuses] == [
        (f"stem.{name}", ("trained", "unreached")) for name in ("weight", "bias")
    ]
    assert "they train differently" in changes.summary()
    changes.write(tmp_path, ["md"], "zh")
    assert "`stem.weight`" in (tmp_path / "notes" / "comparison.md").read_text("utf-8")


def test_another_derivative_of_the_same_forward_pass_fails_the_check():
    changes = shapetrace.diff(traced(), traced(factor=-1.0))
    assert changes.structure_differs and len(changes.gradients.values) == 6


@pytest.mark.parametrize("factor", [float("nan"), float("inf"), 0.0])
def test_a_derivative_that_turns_infinite_or_zero_fails_the_check(factor):
    sound, spoiled = traced(), traced(factor=factor)
    assert shapetrace.diff(sound, spoiled).structure_differs
    assert shapetrace.diff(spoiled, sound).structure_differs
    assert not shapetrace.diff(spoiled, spoiled)


def test_gradients_that_differ_for_other_inputs_or_another_loss_pass():
    for other in (traced(shift=1.0), traced(backward=True, is_cut=True)):
        changes = shapetrace.diff(traced(), other)
        assert changes and changes.gradients.values and not changes.structure_differs


def test_a_run_without_gradients_passes_and_says_so():
    changes = shapetrace.diff(traced(backward=False), traced(is_cut=True))
    assert changes.gradients is None and not changes.structure_differs
    assert "Only B has gradients" in changes.summary() and "No difference" not in changes.summary()


def test_dlinears_two_tables_stand_in_one_comparison(tmp_path):
    shapetrace.diff(dlinear(False), dlinear(True)).write(tmp_path, ["md"])
    note = (tmp_path / "notes" / "comparison.md").read_text("utf-8")
    assert "| ● | ● | ● |" in note and "| – | ● | – |" in note
