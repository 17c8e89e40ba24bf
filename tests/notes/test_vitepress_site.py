"""A stock VitePress site, built from the notes and read in a browser."""

import re
import shutil

import awkward
import pytest
from markdown_it import MarkdownIt
from notes_support import awkward_trace, broken_trace
from sample_statements import STATEMENTS, latex_of, statement_with
from tools import build_site, npm_package, serve_site
from toys import toy

from shapetrace.analysis.phrases import Code
from shapetrace.report.notes import markdown
from shapetrace.report.typesetting.lines import for_markdown
from shapetrace.report.wording import Text
from shapetrace.targets import prepare

TEXTS = awkward.TEXTS + awkward.scrambled(400)
PLACES = {
    "p": lambda text: markdown.prose(text),
    "h2": lambda text: f"## {markdown.prose(text)}",
    "li": lambda text: f"- {markdown.prose(text)}\n\n<!-- -->",
    "td": lambda text: f"{markdown.header(['a'])}\n{markdown.row([markdown.prose(text)])}",
}
FOLDERS = ("dlinear", "autoformer", "training", "awkward", "broken", "renumbered")
AWKWARD_EQUATIONS = "# Names\n\n" + "\n\n".join(
    f"$$\n{for_markdown(latex_of(statement))}\n$$"
    for statement in [*STATEMENTS, *map(statement_with, [*awkward.TEXTS, *awkward.scrambled(60)])]
)


def as_code(text):
    return Text((Code(text),))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    npm_package("vitepress")
    root, scratch = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("reports")

    toy("autoformer-encoder").write(scratch / "renumbered", ["md"])
    for note in sorted((scratch / "renumbered" / "notes").glob("*.md"))[:3]:
        note.write_text(note.read_text("utf-8") + f"\nSee [this]({note.name}).\n", "utf-8")
    toy("autoformer-encoder").write(scratch / "renumbered", ["md"], focus="attn_layers.0.decomp1")
    toy("dlinear").write(scratch / "dlinear", ["md"])
    toy("autoformer").write(scratch / "autoformer", ["md"], "zh")
    prepare("autoformer-encoder", True).trace(backward=True).write(scratch / "training", ["md"])
    awkward_trace().write(scratch / "awkward", ["md"])
    broken_trace().write(scratch / "broken", ["md"])
    for name in FOLDERS:
        (scratch / name / "notes").rename(root / name)
    for tag, place in PLACES.items():
        texts = [*TEXTS, *map(as_code, TEXTS)]
        (root / f"{tag}.md").write_text("# Texts\n\n" + "\n\n".join(map(place, texts)), "utf-8")

    (root / "names.md").write_text(AWKWARD_EQUATIONS, "utf-8")
    build_site(root)
    return root


@pytest.fixture
def visit(site, browser):
    """Opens a page, served from the built files with no network, and fails the test on any error."""
    page, problems = browser.new_page(), []

    serve_site(page, site)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))

    def open_note(note):
        page.goto(f"http://site.invalid/{note.relative_to(site).with_suffix('.html').as_posix()}")
        page.wait_for_function("document.querySelector('#app').__vue_app__")
        return page

    yield open_note
    page.close()
    assert not problems


def squeezed(text):
    return re.sub(r"[\s\u200b]", "", text)


def text_by_commonmark(note):
    """What another parser reads in a note."""
    tokens = MarkdownIt("commonmark").enable("table").parse(note.read_text("utf-8"))
    for token in tokens:
        if token.type == "fence":
            yield token.content
        for child in token.children or ():
            if child.type in ("text", "code_inline") and not child.content.startswith("[!"):
                yield child.content


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_note_shows_its_text_and_diagrams(site, visit, folder):
    notes = sorted((site / folder).glob("*.md"))
    assert len(notes) > 1
    for note in notes:
        page = visit(note)
        shown, position = squeezed(page.text_content(".vp-doc")), 0
        for text in map(squeezed, text_by_commonmark(note)):
            position = shown.find(text, position)
            assert position >= 0, (note.name, text)
        assert "shapetrace1run" not in shown
        widths = page.eval_on_selector_all(".vp-doc img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) == note.read_text("utf-8").count("](diagrams/") and all(widths)


def test_a_models_own_words_are_shown_as_written(site, visit):
    page = visit(next((site / "awkward").glob("01-*.md")))
    assert page.inner_text("h1").strip("\u200b\n ") == "Layer 0 — __Awkward__.forward"
    prose = page.locator(".vp-doc p, .vp-doc h3").all_inner_texts()
    assert awkward.SUMMARY in prose
    assert any(awkward.COMMENT in text for text in prose)


@pytest.mark.parametrize("tag", PLACES)
def test_any_text_stays_text(site, visit, tag):
    page = visit(site / f"{tag}.md")
    shown = page.locator(f".vp-doc {tag}").all_text_contents()
    assert [text.strip("\u200b ") for text in shown] == TEXTS * 2
    assert page.locator(f".vp-doc {tag} :not(code, .header-anchor)").count() == 0


def test_with_its_math_option_a_site_typesets_every_equation(tmp_path):
    npm_package("markdown-it-mathjax3")
    for name, trace in {"dlinear": toy("dlinear"), "awkward": awkward_trace()}.items():
        trace.write(tmp_path / name, ["md"])
        shutil.copytree(tmp_path / name / "notes", tmp_path / "site" / name)
    root = tmp_path / "site"
    (root / "names.md").write_text(AWKWARD_EQUATIONS, "utf-8")
    (root / ".vitepress").mkdir()
    (root / ".vitepress" / "config.mjs").write_text("export default { markdown: { math: true } };")
    notes = {note: note.read_text("utf-8").splitlines().count("$$") // 2 for note in root.rglob("*.md")}
    build_site(root)
    assert sum(notes.values()) > len(STATEMENTS) + len(awkward.TEXTS) + 10
    for note, count in notes.items():
        built = (root / ".vitepress" / "dist" / note.relative_to(root).with_suffix(".html")).read_text(
            "utf-8"
        )
        assert built.count("<mjx-container") == count, note
        assert "merror" not in built and 'mathcolor="red"' not in built, note
