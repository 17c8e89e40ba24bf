"""A built-in's report in Chinese holds no English, and no page says a sentence twice."""

import io
import re
import tokenize
from collections import Counter

import pytest
from toys import toy

from shapetrace.analysis.phrases import Code, phrase
from shapetrace.report.notes.pages import NoteRenderer
from shapetrace.report.views.report import Report
from shapetrace.report.wording import Wording

BUILT_INS = [
    ("dlinear", {}),
    ("dlinear", {"individual": True}),
    ("autoformer", {}),
    ("autoformer", {"train": True}),
    ("autoformer-encoder", {"distil": True}),
]
# Chinese authors leave these as they are.
TERMS = {
    "softmax",
    "dropout",
    "fft",
    "python",
    "nan",
    "inf",
    "eval",
    "train",
    "cpu",
    "informer",
    "gelu",
    "top",
}
CODE = re.compile(
    r"```.*?```|`[^`]*`|<code.*?</code>|\$\$.*?\$\$|\]\([^)]*\)|!\[[^\]]*|<[^>]*>|&#?\w+;", re.DOTALL
)


def english_in(text, names):
    words = re.findall(r"[A-Za-z_][A-Za-z_\d]{2,}", text.replace("\\", ""))
    return {word for word in words if word.lower() not in TERMS and word not in names}


def names_in(run):
    """The model's own identifiers, which stand in headings and links."""
    texts = [*(call.name for call in run.calls), *(call.path for call in run.calls), *run.sizes, run.title]
    return set(re.findall(r"\w+", " ".join([*texts, *(tensor.dtype for tensor in run.tensors)])))


@pytest.mark.parametrize(("target", "settings"), BUILT_INS)
def test_the_prose_of_the_notes_holds_no_english(target, settings):
    run = toy(target, **settings).run
    for note in NoteRenderer(Report(run, "zh")).all():
        prose = CODE.sub(" ", "\n".join(note.blocks.values()))
        prose = re.sub(r"\d+-(Layer\d+-|Overview)|\[!\w+\]", " ", prose)  # file names and callouts
        assert not english_in(prose, names_in(run)), note.key


@pytest.mark.parametrize(("target", "settings"), BUILT_INS)
def test_the_comments_and_docstrings_in_the_listings_are_chinese(target, settings):
    pages = Report(toy(target, **settings).run, "zh").pages
    listings = [
        each for page in pages for each in (page.listing, page.constructor, *page.inlined.values()) if each
    ]
    tokens = [
        token for each in listings for token in tokenize.generate_tokens(io.StringIO(each.text).readline)
    ]
    remarks = [token.string for token in tokens if token.string.startswith(("#", '"""'))]
    assert remarks and [remark for remark in remarks if remark.isascii()] == []


@pytest.mark.parametrize("lang", ["en", "zh"])
@pytest.mark.parametrize(("target", "settings"), BUILT_INS)
def test_no_page_says_a_sentence_twice(target, settings, lang):
    for page in Report(toy(target, **settings).run, lang).pages:
        texts = [page.summary, *page.why, *(child.does for child in page.children[:1])]
        for group in page.groups:
            texts += [group.comment, *group.why, *(step.sentence for step in group.steps)]
        said = Counter(s for text in texts for s in re.findall(r".+?(?:。|\.(?: |$))", f"{text} "))
        assert [sentence for sentence, count in said.items() if count > 1] == [], page.name


def test_english_keeps_the_source_as_it_is():
    page = next(page for page in Report(toy("dlinear").run).pages if page.name == "DLinear.encoder")
    assert "# All channels share the same weights." in page.listing.text


def test_a_space_parts_chinese_from_code_and_nothing_else():
    say, mean = Wording("zh"), phrase("statistic.mean")
    assert say("title.reduce", statistic=mean, axes=(Code("T"),)) == "沿 T 求均值"
    assert say("title.reduce", statistic=mean, axes=(phrase("noun.time"), Code("D"))) == "沿时间轴和 D 求均值"
    second = phrase("title.named", name=Code("y"), title=phrase("title.affine"))
    assert say("title.then", first=phrase("title.collect"), second=second).startswith(
        "汇总各轮的结果，然后 y：用"
    )
