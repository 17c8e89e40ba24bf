"""Notes that the first release wrote, a page to each variant and wrapper, brought up to date.

`released/` holds its output for one small trace, in English and, with wikilinks, in Chinese. It is frozen.
"""

import re
import shutil
from pathlib import Path

import pytest

import shapetrace

RELEASED = Path(__file__).parent / "released"
END = "<!-- /shapetrace -->\n"
MERGED = {
    "03-Layer1-Swap": "01-Layer0-Net",
    "04-Layer1-Mix-2": "02-Layer1-Mix",
    "05-Layer1-Mix-3": "02-Layer1-Mix",
    "06-Layer1-causal": "01-Layer0-Net",
}
WORDS = re.compile(r"⟦.*?⟧")

pytestmark = pytest.mark.parametrize("lang", ["en", "zh"])


@pytest.fixture
def notes(tmp_path, lang):
    return Path(shutil.copytree(RELEASED / lang, tmp_path / "notes"))


def rerun(notes, lang):
    trace = shapetrace.load(RELEASED / "trace.json")
    return "\n".join(trace.write(notes.parent, ["md"], lang, wikilinks=lang == "zh").warnings)


def texts(notes):
    return {path.stem: path.read_text("utf-8") for path in notes.glob("*.md")}


def write_everywhere(path):
    """Above the first marker, below it, after every block and at the very end."""
    head, rest = path.read_text("utf-8").split("\n", 1)
    blocks = [f"{block}{END}\n⟦{path.stem} 之后 {n}⟧\n" for n, block in enumerate(rest.split(END)[:-1])]
    text = (
        f"---\ntitle: ⟦{path.stem} top⟧\n---\n{head}\n⟦{path.stem} lead⟧\n{''.join(blocks)}⟦{path.stem} end⟧"
    )
    path.write_text(text, "utf-8")
    return sorted(WORDS.findall(text))


def words_by_file(notes):
    return {name: words for name, text in texts(notes).items() if (words := sorted(WORDS.findall(text)))}


def dead_links(notes):
    text = "\n".join(texts(notes).values())
    targets = re.findall(r"\]\(([^)]+\.(?:md|svg))\)", text)
    targets += [f"{name}.md" for name in re.findall(r"\[\[(\d+-[\w-]+)\]\]", text)]
    return [target for target in targets if not (notes / target).exists()]


def test_notes_that_nobody_wrote_in_give_way_to_one_for_each_function(notes, lang):
    assert "04-Layer1-Mix-2 → 02-Layer1-Mix" in rerun(notes, lang)
    assert sorted(texts(notes)) == ["00-Overview", "01-Layer0-Net", "02-Layer1-Mix", "03-Layer1-last"]
    assert not dead_links(notes)


def test_every_word_stays_once_and_in_its_file(notes, lang):
    written = {path.stem: write_everywhere(path) for path in sorted(notes.glob("*.md"))}
    written["03-Layer1-last"] = written.pop("07-Layer1-last")
    warnings = rerun(notes, lang)
    first = texts(notes)
    assert words_by_file(notes) == written
    assert all(first[name].startswith("---\ntitle: ") for name in written)
    for old, new in MERGED.items():
        assert f"({new}.md)" in first[old] and f"({old}.md)" in first[new] and old in warnings
        assert "```" not in first[old]
    assert "`second`" in first["04-Layer1-Mix-2"]
    assert not dead_links(notes)

    assert rerun(notes, lang) == "" and texts(notes) == first
    rerun(notes, {"en": "zh", "zh": "en"}[lang])
    assert words_by_file(notes) == written


def test_a_merged_note_with_an_edited_block_is_left_as_it_is(notes, lang):
    path = notes / "04-Layer1-Mix-2.md"
    path.write_bytes(theirs := path.read_bytes().replace(b"## 2. ", "## 2. ⟦inside⟧ ".encode()))
    for _ in range(2):
        assert path.name in rerun(notes, lang)
        assert path.read_bytes() == theirs and not dead_links(notes)


def test_links_and_embedded_diagrams_in_a_readers_own_file_still_open(notes, lang):
    links = [f"[old]({name}.md)" for name in MERGED] + ["[[07-Layer1-last]]"]
    images = ["diagrams/Swap.forward.sequence.svg", "diagrams/Mix.forward-2.groups.svg"]
    (notes / "mine.md").write_text("\n".join(links + [f"![]({image})" for image in images]), "utf-8")
    other = {"en": "zh", "zh": "en"}[lang]
    for _ in range(2):
        rerun(notes, other)
        assert not dead_links(notes)
        assert all(f"({new}.md)" in texts(notes)[old] for old, new in MERGED.items())
    for image in images:  # drawn anew, and so in the other language
        assert bool(re.search("[一-鿿]", (notes / image).read_text("utf-8"))) == (other == "zh")


def test_the_ids_of_its_pages_still_name_them(lang):
    trace = shapetrace.load(RELEASED / "trace.json")
    for name, expected in {
        "Swap.forward": "x.transpose(0, 1)",
        "swap": "x.transpose(0, 1)",
        "causal": ".triu(1)",
        "Mix.forward-2": "(2, 1) = (D, T)",
        "Mix.forward-3": "x.mean(0)",
        "third": "x.mean(0)",
    }.items():
        assert expected in trace.show(name, "table", lang=lang)
        assert trace.diagram(name, groups=True, lang=lang).svg.startswith("<svg")
    assert trace.summary(lang, focus="swap").startswith("Swap.forward")
