"""Traces a few lines of torch, and reads the ideas in them."""

import warnings

import torch
from torch import nn

import shapetrace
from shapetrace.analysis.ideas import Ideas
from shapetrace.analysis.ideas.search import RecogniserFault
from shapetrace.report.wording import Wording

SAY = {lang: Wording(lang) for lang in ("en", "zh")}
SERIES = ("B", "seq_len", "enc_in")


class ResidualAttention(nn.Module):
    """Runs any function of itself and its inputs. Its name is wrong for nearly all, and must not matter."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x, y=None):
        return self.function(self, x) if y is None else self.function(self, x, y)


def weight(*shape):
    return nn.Parameter(torch.randn(*shape))


def run_of(function, *inputs, axes=None, values=True, **members):
    """An input that is a tuple is a shape."""
    torch.manual_seed(0)
    model = ResidualAttention(function, **members).eval()
    inputs = tuple(torch.randn(*each) if isinstance(each, tuple) else each for each in inputs)
    return shapetrace.trace(model, inputs, axes=axes and {"x": axes}, values=values).run


def ideas_in(run):
    """Checked for what holds of all ideas."""
    with warnings.catch_warnings(action="error", category=RecogniserFault):
        ideas = Ideas(run)
    for idea in ideas:
        assert idea.parent is None or (idea.ops <= idea.parent.ops and idea in idea.parent.children)
        assert not idea.parts or sorted(op for part in idea.parts for op in part.ops) == sorted(idea.ops)
        siblings = idea.parent.children if idea.parent else ideas.outermost
        assert all(other is idea or idea.ops.isdisjoint(other.ops) for other in siblings)
        assert all(idea in ideas.at(op) for op in idea.ops)
        for say in SAY.values():
            words = [idea.label, idea.title, idea.sentence, *(part.title for part in idea.parts)]
            assert all(str(say.of(each)) and "None" not in str(say.of(each)) for each in words)
            assert all(say.of(part.sentence) for part in idea.parts if part.sentence)
    return ideas


def ideas_of(function, *inputs, **options):
    return list(ideas_in(run_of(function, *inputs, **options)))


def said(words, lang="en"):
    return str(SAY[lang].of(words))


def titles_of(function, *inputs, **options):
    return [said(idea.title) for idea in ideas_of(function, *inputs, **options)]


def kinds_of(function, *inputs, **options):
    return [idea.kind for idea in ideas_of(function, *inputs, **options)]
