"""What the report says that an op does."""

from pathlib import Path

import einops
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import shapetrace
from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.meaning import descriptions
from shapetrace.analysis.meaning.descriptions import Describer
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.wording import Wording


class Net(nn.Module):
    def __init__(self, action, C, D):
        super().__init__()
        self.action = action
        self.w = nn.Parameter(torch.randn(D, C))
        self.rnn = nn.GRU(C, D, batch_first=True)
        self.depthwise = nn.Conv1d(C, C, 1, groups=C)
        self.circular = nn.Conv1d(C, C, 3, padding=2, padding_mode="circular")

    def forward(self, x):
        return self.action(self, x)


@pytest.mark.parametrize(
    ("action", "title", "sentence"),
    [
        (lambda m, x: x.permute(0, 2, 1), "move L last", "Moves L to the last place."),
        (lambda m, x: x.transpose(0, 1), "swap B and L", "Swaps B and L."),
        (lambda m, x: x.flatten(0, 1), "merge B × L", "into one axis."),
        (lambda m, x: x[:, 1:], "keep the last L-1 of L", "the last L-1"),
        (lambda m, x: x.mean(1), "take the mean over L", "Takes the mean over L."),
        (lambda m, x: x + m.w[0], "add", "All positions of B and L get the same values of operand 2."),
        (lambda m, x: torch.add(x, 1, out=torch.empty(0)), "add a constant", ""),
        (lambda m, x: torch.einsum("blc,dc->bdl", x, m.w), "linear C → D", "takes C to D"),
        (lambda m, x: x @ x.mT, "multiply and sum over C", "sums over C"),
        (lambda m, x: m.rnn(x), "carry a state along L", "from C to D"),
        (lambda m, x: m.depthwise(x.mT), "filter each channel by itself along L", "do not mix"),
        (lambda m, x: F.dropout(x, training=False), "dropout (off)", "unchanged"),
        (lambda m, x: x[:, [3, 0]], "pick by index along L", "positions that the index holds"),
        (lambda m, x: x[0, :3], "take the first position of B", "Keeps the first"),
        (
            lambda m, x: (x @ x.mT).softmax(2),
            "turn scores into weights that sum to 1 over L (axis 2)",
            "along L (axis 2)",
        ),
        (lambda m, x: F.linear(x[:, 1:], m.w), "linear C → D", "B × (L-1) = 6 rows"),
        (lambda m, x: x.topk(2, 1, largest=False), "keep the smallest 2 along L", "smallest"),
        (lambda m, x: F.pad(x, (0, -1)), "keep the first C-1 of C", "first C-1"),
        (lambda m, x: F.dropout1d(x), "dropout of whole channels", "whole channels"),
        (lambda m, x: F.linear(weight=m.w, input=x), "linear C → D", "B × L = 8 rows"),
        (lambda m, x: F.lp_pool1d(x, 2, 2), "lp_pool1d along C", "works along C"),
        (lambda m, x: x.view(torch.int32), "apply view", ""),
        (lambda m, x: torch.einsum("btd->bdt", x), "move L last", "Moves L to the last place."),
        (lambda m, x: torch.einsum("btd,btd->btd", x, x), "multiply", "sums over no axis"),
        (lambda m, x: torch.einsum("btd->bt", x), "take the sum over C", "Takes the sum over C."),
        (
            lambda m, x: torch.einsum("btd,ed,ef->btf", x, m.w, m.w),
            "sum of products over C and ",
            "3 tensors",
        ),
        (lambda m, x: torch.einsum("btd,btd->bt", x, x), "dot product over C", "at the same position"),
        (lambda m, x: torch.einsum("bt,bd->btd", x[..., 0], x[:, 0]), "outer product (B, L, C)", "no axis"),
        (
            lambda m, x: F.pad(x, (-1, 2, 0, 1)),
            "pad and crop L and C",
            "Pads L by 1 at the end: L → L+1. Along C it drops 1 from the start and adds 2 at the end",
        ),
        (
            lambda m, x: F.unfold(x.new_ones(1, 2, 4, 6), 2),
            "cut axis 2 of the input and axis 3 of the input",
            "into 15 windows of 2 × 2",
        ),
        (
            lambda m, x: x.unfold(1, 2, 2),
            "cut L into windows",
            "L//2 windows of 2, every 2 steps, so they do not overlap",
        ),
        (
            lambda m, x: x.unfold(1, 3, 1),
            "cut L into windows",
            "windows of 3, one at every step, so neighbours share 2.",
        ),
        (
            lambda m, x: x.unfold(1, 1, 3),
            "cut L into windows",
            "every 3 steps, so 2 between neighbours are left out",
        ),
        (
            lambda m, x: m.circular(x.mT),
            "extract local features along L",
            "(L → L+2), and keeps C channels. The layer first pads",
        ),
        (
            lambda m, x: m.circular(x.mT),
            "extract local features along L",
            "by 2 at each end; the new positions wrap round",
        ),
        (
            lambda m, x: F.conv1d(x.mT, x.new_ones(3, 4, 3), padding=2),
            "extract local features",
            "after padding by 2 at each end",
        ),
        (
            lambda m, x: F.conv1d(x.mT, x.new_ones(3, 4, 1), padding=1),
            "extract local features",
            "after padding by 1 at each end",
        ),
        (lambda m, x: F.gumbel_softmax(x, hard=True), "draw one position of C", "1 at the largest score"),
        (lambda m, x: F.gumbel_softmax(x), "noisy softmax over C", "Gumbel noise"),
        (lambda m, x: x.topk(3, 1), "keep the 3 highest along L", "the top 3 of L"),
        (lambda m, x: x[:, 1::2], "keep one in 2 of L", "from position 1 on"),
        (lambda m, x: x[:, 3::2], "cut L to", "Keeps"),
        (lambda m, x: x[..., :9], "take all of", "At these sizes"),
        (lambda m, x: x.chunk(2, 1), "split L in 2", "into 2 parts"),
        (lambda m, x: torch.cat([x, x.mT], 1), "join ", "lengths of L + C"),
        (lambda m, x: torch.einsum("blc,cc->blc", x, x[0]), "multiply", "only a diagonal is read"),
        (
            lambda m, x: torch.ones(7).topk(x.shape[0]),
            "keep the B highest along axis 0 of the input",
            "B of 7",
        ),
        (lambda m, x: x.roll(0, 1), "shift along L", "enters at the other"),
        (lambda m, x: torch.cat([x[:, :0], x], 1), "join along L", "Only one"),
        (lambda m, x: x[0].fill_diagonal_(0), "apply", ""),
        (
            lambda m, x: F.scaled_dot_product_attention(x, x[:, 1:], x[:, 1:], is_causal=True),
            "attend over L-1",
            "each position of L with the keys over C, and mixes the values along L-1",
        ),
        (lambda m, x: x.scatter_add(1, x.long() * 0, x), "add up by index along L", "the same index add up"),
        (lambda m, x: F.interpolate(x, scale_factor=2, mode="linear"), "resample C → 2*C", "mode linear"),
        (
            lambda m, x: torch.fft.rfft(x, dim=1),
            "take the spectrum along L",
            "L positions into L//2+1",
        ),
        (lambda m, x: einops.reduce(x, "b l c -> b c", "max"), "take the maximum over L", "b l c -> b c"),
        (
            lambda m, x: einops.reduce(x, "b (l 2) c -> b l c", "mean"),
            "mean of groups along L",
            "of 2 elements",
        ),
        (lambda m, x: einops.rearrange(x, "b l c -> b (l c)"), "merge L × C", "into one axis"),
        (lambda m, x: einops.rearrange(x, "b l c -> b (c l)"), "rearrange to", "change their order"),
    ],
)
def test_title_and_sentence(action, title, sentence):
    model = shapetrace.build(Net, action=action, C=4, D=6)
    run = shapetrace.trace(model, torch.randn(2, 4, 4), axes={"x": "B L C"}).run
    meaning, say = Describer(CallTree(run)).describe(run.ops[-1]), Wording("en")
    assert str(say.of(meaning.title)).startswith(title)
    said = str(say.of(meaning.sentence))
    assert sentence in said if sentence else not said


def page_of(function, *args):
    analysed = AnalysedRun(shapetrace.trace(function, args).run)
    return analysed.of(analysed.outline.variants[0])


def test_an_operand_is_not_named_after_the_variable_that_its_expression_starts_from():
    def model(x):
        x = x - x.exp().mean(1, keepdim=True)
        return x.relu()

    page = page_of(model, torch.randn(2, 3))
    assert (
        str(page.sentence_of(page.graph.nodes[2]))
        == "All positions of axis 1 of x get the same values of #2."
    )


def test_a_variable_that_has_moved_on_does_not_name_an_operand():
    def model(x):
        x = x.exp()
        kept = [x]
        x = x.sin()
        return torch.cat([*kept, x])

    step = page_of(model, torch.randn(2)).graph.nodes[-1].step
    assert step.operands == {step.item.inputs[1]: "x"}


def test_a_result_written_to_out_is_not_named_after_an_operand():
    def model(a, b, c):
        torch.add(a, b, out=c)
        return c.exp()

    step = page_of(model, *torch.randn(3, 2).clone().unbind()).graph.nodes[0].step
    assert list(step.results.values()) == ["c"]


def test_ops_that_are_alike_are_described_once(monkeypatch):
    made = []
    described = descriptions._described
    monkeypatch.setattr(descriptions, "_described", lambda op: made.append(op) or described(op))
    run = shapetrace.trace(lambda x: [x.softmax(place % 2) for place in range(20)], (torch.randn(2, 3),)).run
    describer = Describer(CallTree(run))
    assert len({describer.describe(op) for op in run.ops}) == len(made) == 2


def test_a_slice_that_ends_at_a_tensor_is_not_taken_for_another():
    run = shapetrace.trace(
        lambda x, ends: [x.narrow(0, end, 2) for end in ends], (torch.randn(5), [*torch.tensor([0, 3])])
    ).run
    describer = Describer(CallTree(run))
    titles = [describer.describe(op).title.key for op in run.ops if op.name == "narrow"]
    assert titles == ["title.cut_first", "title.cut_last"]


def test_a_stored_trace_of_format_1_has_its_sentences():
    run = shapetrace.load(Path(__file__).parents[1] / "stored" / "1-dlinear.json").run
    describer, say = Describer(CallTree(run)), Wording("en")
    sentences = {op.name: str(say.of(describer.describe(op).sentence)) for op in run.ops}
    assert sentences["avg_pool1d"].startswith("Averages windows of 3 along seq_len")
    assert not [sentence for sentence in sentences.values() if sentence.startswith("Calls")]
