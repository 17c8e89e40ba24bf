"""What the report says that an op does."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import toy

import shapetrace
from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.meaning.meanings import meaning_of
from shapetrace.analysis.meaning.purposes import step_meaning
from shapetrace.report.wording import Wording


class Net(nn.Module):
    def __init__(self, action, C, D):
        super().__init__()
        self.action = action
        self.w = nn.Parameter(torch.randn(D, C))
        self.rnn = nn.GRU(C, D, batch_first=True)
        self.depthwise = nn.Conv1d(C, C, 1, groups=C)

    def forward(self, x):
        return self.action(self, x)


@pytest.mark.parametrize(
    ("action", "title", "sentence"),
    [
        (lambda m, x: x.permute(0, 2, 1), "move L last", "from (B, L, C) to (B, C, L)"),
        (lambda m, x: x.transpose(0, 1), "swap B and L", "to (L, B, C)"),
        (lambda m, x: x.flatten(0, 1), "merge B × L", "into one axis, B*L"),
        (lambda m, x: x[:, 1:], "keep the last L-1 of L", "the last L-1"),
        (lambda m, x: x.mean(1), "mean over L", "Positions along B and C stay separate"),
        (lambda m, x: x + m.w[0], "add", "reused along B and L"),
        (lambda m, x: torch.add(x, 1, out=torch.empty(0)), "add", "No axis is mixed"),
        (lambda m, x: torch.einsum("blc,dc->bdl", x, m.w), "linear C → D", "takes C to D"),
        (lambda m, x: x @ x.mT, "matrix product over C", "leaves (B, L, L)"),
        (lambda m, x: m.rnn(x), "run recurrently along L", "from C to D"),
        (lambda m, x: m.depthwise(x.mT), "convolve along L in 4 groups of channels", "do not mix"),
        (lambda m, x: F.dropout(x, training=False), "dropout (off)", "unchanged"),
        (lambda m, x: x[:, [3, 0]], "pick by index along L", "positions that the index holds"),
        (lambda m, x: x[0, :3], "take the first position of B", "Keeps the first"),
        (lambda m, x: (x @ x.mT).softmax(2), "softmax over L (axis 2)", "B and L (axis 1) stay separate"),
        (lambda m, x: F.linear(x[:, 1:], m.w), "linear C → D", "B × (L-1) = 6 rows"),
        (lambda m, x: x.topk(2, 1, largest=False), "keep the smallest 2 along L", "smallest"),
        (lambda m, x: F.pad(x, (0, -1)), "crop C", "C → C-1"),
        (lambda m, x: F.dropout1d(x), "dropout of whole channels", "whole channels"),
        (lambda m, x: F.linear(weight=m.w, input=x), "apply linear", "unknown"),
        # A family's usual sentence would be false for these.
        (lambda m, x: F.lp_pool1d(x, 2, 2), "lp_pool1d along C", "works along C"),
        (lambda m, x: F.pixel_shuffle(x.transpose(0, 2), 2), "pixel_shuffle to", "gives"),
        (lambda m, x: x.view(torch.int32), "convert to int32", "float32 to int32"),
    ],
)
def test_title_and_sentence(action, title, sentence):
    model = shapetrace.build(Net, action=action, C=4, D=6)
    run = shapetrace.trace(model, torch.randn(2, 4, 4), axes={"x": "B L C"}).run
    meaning, say = meaning_of(run, run.ops[-1]), Wording("en")
    assert str(say.of(meaning.title)).startswith(title)
    assert sentence in str(say.of(meaning.sentence))


def test_a_call_changes_the_shape_although_the_sizes_coincide():
    run = toy("dlinear", pred_len=6).run
    forecast = next(call for call in run.calls if call.name == "DLinear.forecast")
    assert run.sizes["seq_len"].value == run.sizes["pred_len"].value
    sentence = Wording("en").of(step_meaning(CallTree(run), forecast).sentence)
    assert str(sentence) == "forecast changes the shape: seq_len → pred_len."
