"""Running again over notes that their reader has worked on."""

import os
import random
import re
import shutil
from functools import cache
from pathlib import Path

import pytest
import torch
from torch import nn
from toys import toy

import shapetrace
from shapetrace.report.notes.folder import write_notes
from shapetrace.report.notes.markers import Note
from shapetrace.report.wording import Wording

END = b"<!-- /shapetrace -->\n"
FRONT_MATTER = b"---\ntags: [paper,  time-series]   \n---\n"
WORDS = "\n我的笔记  \n\n\t{{ mine }} *why?*\n\n".encode()


class Scale(nn.Module):
    def forward(self, x):
        return (x * 2).flip(1)


class Shift(nn.Module):
    def forward(self, x):
        return (x + 1).flip(1)


class Net(nn.Module):
    def __init__(self, scale, shift):
        super().__init__()
        self.scale, self.shift = scale and Scale(), shift and Shift()

    def forward(self, x):
        if self.scale:
            x = self.scale(x)
        if self.shift:
            x = self.shift(x)
        return x.sum(1)


@cache
def net(scale=True, shift=True, width=3):
    return shapetrace.trace(Net(scale, shift), torch.ones(2, width))


class Vault:
    def __init__(self, folder):
        self.folder, self.notes = folder, folder / "notes"
        self.root, self.shift = self.notes / "01-Layer0-Net.md", self.notes / "03-Layer1-Shift.md"
        self.moved_shift = self.notes / "02-Layer1-Shift.md"

    def run(self, lang="en", **settings):
        return "\n".join(net(**settings).write(self.folder, ["md"], lang).warnings)

    def files(self):
        paths = sorted(path for path in self.notes.rglob("*") if path.is_file())
        return {path.relative_to(self.notes).as_posix(): path.read_bytes() for path in paths}

    def dead_links(self):
        links = [re.findall(r"\]\((.+?)\)", path.read_text("utf-8")) for path in self.notes.glob("*.md")]
        return [link for found in links for link in found if not (self.notes / link).exists()]


@pytest.fixture
def vault(tmp_path):
    vault = Vault(tmp_path / "vault")
    assert vault.run() == ""
    return vault


@pytest.fixture
def fresh(tmp_path):
    """The files of a first run."""

    def files(**settings):
        vault = Vault(tmp_path / "fresh" / str(settings))
        vault.run(**settings)
        return vault.files()

    return files


def annotated(text):
    return FRONT_MATTER + text.replace(END, END + WORDS) + b"no final newline"


def change(path, how):
    path.write_bytes(how(path.read_bytes()))
    return path.read_bytes()


def edit_a_block(text):
    return text.replace(b"## 2. Inputs and outputs", b"## 2. Inputs and outputs, as I see them")


def test_the_same_run_touches_nothing(vault):
    before = vault.files(), vault.shift.stat().st_mtime_ns
    assert vault.run() == ""
    assert (vault.files(), vault.shift.stat().st_mtime_ns) == before


@pytest.mark.parametrize("settings", [{}, {"width": 5}, {"lang": "zh"}])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: b"\xef\xbb\xbf" + text.removeprefix(FRONT_MATTER),
        lambda text: text + "旧编码".encode("gbk"),
    ],
    ids=["lf", "crlf", "bom", "bom-before-marker", "not-utf-8"],
)
def test_added_words_stay_in_place_byte_for_byte(vault, fresh, settings, saved):
    change(vault.shift, lambda text: saved(annotated(text)))
    assert vault.run(**settings) == ""
    assert vault.shift.read_bytes() == saved(annotated(fresh(**settings)[vault.shift.name]))


def test_line_endings_stay_in_a_file_with_no_words(vault, fresh):
    change(vault.shift, lambda text: text.replace(b"\n", b"\r\n"))
    assert vault.run(width=5) == ""
    assert vault.shift.read_bytes() == fresh(width=5)[vault.shift.name].replace(b"\n", b"\r\n")


@pytest.mark.parametrize(
    "how",
    [
        edit_a_block,
        lambda text: text.replace(END, b"Mine, inside.\n" + END, 1),
        lambda text: text.replace(END, b"", 1),
        lambda text: text.removesuffix(END),
        lambda text: text.replace(END, END.strip() + b" mine\n", 1),
        lambda text: re.sub(rb"<!-- shapetrace io .*\n", b"", text),
        lambda text: re.sub(rb"<!--.*-->\n", b"", text),
        lambda text: re.sub(rb"(?s)<!-- shapetrace io .*?" + END, b"", text),
        lambda text: text + text,
        lambda text: text.replace(b"shapetrace 1 ", b"shapetrace 2 "),
        lambda text: text.decode().encode("utf-16"),
        lambda text: b"A note of my own, under the same name.",
    ],
)
def test_an_uncertain_file_is_left_alone_with_the_new_version_beside_it(vault, fresh, how):
    theirs = change(vault.shift, how)
    for width in (5, 4):
        warnings = vault.run(width=width)
        assert "notes/03-Layer1-Shift.md" in warnings and "notes/03-Layer1-Shift.new.md" in warnings
        expected = fresh(width=width)
        assert vault.files() == expected | {
            vault.shift.name: theirs,
            "03-Layer1-Shift.new.md": expected[vault.shift.name],
        }


def test_a_new_version_that_was_written_in_is_kept_too(vault, fresh):
    change(vault.shift, edit_a_block)
    vault.run()
    theirs = change(vault.notes / "03-Layer1-Shift.new.md", annotated)
    assert "Shift.new-2.md" in vault.run(width=5)
    assert vault.files()["03-Layer1-Shift.new.md"] == theirs
    assert vault.files()["03-Layer1-Shift.new-2.md"] == fresh(width=5)[vault.shift.name]


def test_merging_resumes_once_the_edited_block_is_emptied(vault, fresh):
    change(vault.shift, lambda text: annotated(edit_a_block(text)))
    assert "(io)" in vault.run(width=5)
    change(vault.shift, lambda text: re.sub(rb"(?s)## 2\..*?(?=<!--)", b"", text))
    assert vault.run(width=5) == ""
    expected = fresh(width=5)
    assert vault.files() == expected | {vault.shift.name: annotated(expected[vault.shift.name])}


def test_the_new_version_can_be_adopted(vault, fresh):
    change(vault.shift, edit_a_block)
    vault.run()
    change((vault.notes / "03-Layer1-Shift.new.md").replace(vault.shift), annotated)
    assert vault.run(width=5) == ""
    assert vault.shift.read_bytes() == annotated(fresh(width=5)[vault.shift.name])


@pytest.mark.parametrize("name", ["我的 Shift.md", "mine/03-Layer1-Shift.md"])
@pytest.mark.parametrize("how", [annotated, lambda text: text], ids=["with-words", "bare"])
def test_a_renamed_file_is_left_alone(vault, fresh, name, how):
    theirs = change(vault.shift, how)
    os.renames(vault.shift, vault.notes / name)
    assert f"notes/{name} is left as it is, because it was renamed" in vault.run(width=5)
    assert vault.files() == fresh(width=5) | {name: theirs}
    assert vault.run(width=5) == ""


def test_links_that_the_editor_updated_on_a_rename_are_no_edit(vault, fresh):
    vault.shift.rename(vault.notes / "My shift.md")
    for path in vault.notes.glob("0*.md"):
        change(path, lambda text: text.replace(b"(03-Layer1-Shift.md)", b"(My%20shift.md)"))
    assert len(vault.run(width=5).splitlines()) == 1
    assert vault.files().keys() == fresh(width=5).keys() | {"My shift.md"}


def test_a_copy_is_left_alone_and_the_original_is_merged(vault, fresh):
    theirs = change(vault.shift, annotated)
    shutil.copy(vault.shift, vault.notes / "03-Layer1-Shift 1.md")
    assert vault.run(width=5) == ""
    assert vault.files()["03-Layer1-Shift 1.md"] == theirs
    assert vault.shift.read_bytes() == annotated(fresh(width=5)[vault.shift.name])


def test_words_follow_a_renumbered_page(vault, fresh):
    change(vault.shift, annotated)
    assert "03-Layer1-Shift → 02-Layer1-Shift" in vault.run(scale=False)
    expected = fresh(scale=False)
    assert vault.files() == expected | {vault.moved_shift.name: annotated(expected[vault.moved_shift.name])}


@pytest.mark.parametrize("link", ["[it](03-Layer1-Shift.md)", "[[03-Layer1-Shift]]"])
@pytest.mark.parametrize(
    ("settings", "target"), [({"scale": False}, "02-Layer1-Shift.md"), ({"shift": False}, "00-Overview.md")]
)
def test_a_name_that_the_reader_links_to_keeps_a_signpost(vault, fresh, link, settings, target):
    mine = vault.notes / "mine.md"
    mine.write_text(link)
    vault.run(**settings)
    assert f"]({target})" in vault.shift.read_text() and len(vault.shift.read_text()) < 300
    mine.unlink()
    vault.run(**settings)
    assert vault.files() == fresh(**settings)


def test_a_page_that_is_gone_keeps_the_words_and_headings_until_it_returns(vault, fresh):
    theirs = change(vault.shift, annotated)
    for _ in range(2):
        assert "notes/03-Layer1-Shift.md keeps only your words" in vault.run(
            scale=False, shift=False, width=5
        )
        kept = vault.shift.read_bytes()
        assert kept.count(WORDS) == theirs.count(WORDS) and kept.startswith(FRONT_MATTER)
        assert b"## 2. Inputs and outputs" in kept and b"not part of the latest run" in kept
        assert b"(2, 3)" in theirs and not [name for name, text in vault.files().items() if b"(2, 3)" in text]
    assert vault.dead_links() == []
    vault.run(width=5)
    expected = fresh(width=5)
    assert vault.files() == expected | {vault.shift.name: annotated(expected[vault.shift.name])}


def test_an_edited_page_that_is_renumbered_stays_and_later_follows(vault, fresh):
    theirs = change(vault.shift, lambda text: annotated(edit_a_block(text)))
    assert "The new version is notes/02-Layer1-Shift.md" in vault.run(scale=False)
    assert vault.shift.read_bytes() == theirs
    assert vault.dead_links() == []
    change(vault.shift, lambda text: text.replace(b", as I see them", b""))
    vault.run(scale=False)
    assert vault.moved_shift.read_bytes() == annotated(fresh(scale=False)[vault.moved_shift.name])


def test_words_follow_their_group_when_groups_are_renumbered(vault):
    def write_under_each_group(text):
        pattern = rb"(?s)### 5\.[1-9].*?\*\* `(.*?)`.*?" + END
        return re.sub(pattern, lambda found: found[0] + b"On " + found[1] + b".\n", text)

    change(vault.root, write_under_each_group)
    assert "A section of notes/01-Layer0-Net.md" in vault.run(scale=False)
    order = re.findall(r"^(?:On |\*\*\d\.\*\* `)[\w.]+", vault.root.read_text("utf-8"), re.MULTILINE)
    assert order == ["On self.scale", "**1.** `self.shift", "On self.shift", "**2.** `x.sum", "On x.sum"]


def test_words_stay_with_their_variant_when_another_variant_goes(tmp_path):
    class ByLength(nn.Module):
        def forward(self, x):
            return x.flip(0).exp() if len(x) == 1 else x.flip(0).sin() if len(x) == 2 else x.flip(0).cos()

    class Three(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.c = ByLength(), ByLength(), ByLength()

        def forward(self, x, y, z):
            return self.a(x), self.b(y), self.c(z)

    def run(*sizes):
        shapetrace.trace(Three(), tuple(map(torch.ones, sizes))).write(tmp_path, ["md"])

    def below_c(text):
        above, heading, below = text.partition(b"### Other steps of a variant: `c`")
        return above + heading + below.replace(END, END + WORDS, 1)

    run(1, 2, 3)
    note = tmp_path / "notes" / "02-Layer1-ByLength.md"
    assert b"Other steps of a variant: `b`" in change(note, below_c)
    run(1, 1, 3)
    assert b"Other steps of a variant: `b`" not in note.read_bytes()
    assert note.read_bytes() == below_c(note.read_bytes().replace(WORDS, b""))
    assert WORDS in note.read_bytes()


def test_an_edited_diagram_is_left_alone(vault):
    diagram = vault.notes / "diagrams" / "Shift.forward.sequence.svg"
    theirs = change(diagram, lambda svg: svg.replace(b"#ffffff", b"#ffffee"))
    assert "Shift.forward.sequence.new.svg" in vault.run(width=5)
    assert b"(2, 5)" in diagram.with_suffix(".new.svg").read_bytes()
    vault.run(shift=False)
    assert diagram.read_bytes() == theirs
    assert not diagram.with_suffix(".new.svg").exists()


def test_a_linked_file_is_updated_through_its_link(vault, fresh, tmp_path):
    elsewhere = vault.shift.rename(tmp_path / "elsewhere.md")
    vault.shift.symlink_to(elsewhere)
    change(elsewhere, annotated)
    vault.run(width=5)
    assert elsewhere.read_bytes() == annotated(fresh(width=5)[vault.shift.name])


def test_a_toy_model_keeps_every_pages_words_through_other_settings(tmp_path):
    toy("dlinear").write(tmp_path, ["md"])
    for path in (tmp_path / "notes").glob("*.md"):
        change(path, annotated)

    def count():
        return sum(path.read_bytes().count(WORDS) for path in (tmp_path / "notes").glob("*.md"))

    before = count()
    toy("dlinear", seq_len=8, individual=True).write(tmp_path, ["md"], "zh", wikilinks=True, mermaid=True)
    toy("dlinear").write(tmp_path, ["md"], focus="decompsition")
    toy("dlinear").write(tmp_path, ["md"])
    assert count() == before
    assert not list(tmp_path.rglob("*.new*"))


def test_a_run_interrupted_at_any_step_loses_nothing_and_the_next_one_completes_it(
    vault, tmp_path, monkeypatch
):
    change(vault.shift, annotated)
    start = shutil.copytree(vault.notes, tmp_path / "start")
    before = vault.files()
    vault.run(scale=False)
    after, replace = vault.files(), os.replace
    whole = {*before.values(), *after.values()}

    def interrupted_at(step):
        steps = iter(range(step))

        def replace_until_then(source, target):
            if vault.notes in Path(target).parents and next(steps, None) is None:
                raise KeyboardInterrupt
            return replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_until_then)
            try:
                vault.run(scale=False)
            except KeyboardInterrupt:
                return True
        return False

    for step in range(100):
        shutil.rmtree(vault.notes)
        shutil.copytree(start, vault.notes)
        if not interrupted_at(step):
            break
        assert set(vault.files().values()) <= whole
        assert sum(WORDS in text for text in vault.files().values()) == 1
        vault.run(scale=False)
        assert vault.files() == after
    assert 3 < step < 99


def write(folder, names, series="run"):
    notes = [Note(key, name, {"body": f"About {key}."}) for key, name in names.items()]
    return write_notes(folder, notes, {}, Wording("en"), series)


def test_pages_that_take_over_one_anothers_names_keep_their_own_words(tmp_path):
    write(tmp_path, {"a": "1", "b": "2"})
    for key, name in {"a": "1", "b": "2"}.items():
        change(tmp_path / f"{name}.md", lambda text, key=key: text + f"Mine on {key}.".encode())
    write(tmp_path, {"new": "1", "a": "2", "b": "3"})
    ends = [path.read_text().splitlines()[-1] for path in sorted(tmp_path.iterdir())]
    assert ends == [END.decode().strip(), "Mine on a.", "Mine on b."]


def test_another_series_in_the_same_folder_is_left_alone(tmp_path):
    write(tmp_path, {"a": "1"})
    assert write(tmp_path, {"a": "2"}, "diff") == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.md", "2.md"]


def test_the_markers_of_format_1_are_read(tmp_path):
    (tmp_path / "1.md").write_text(
        "Above.\n<!-- shapetrace 1 run/a 1 230d8358 -->\n"
        "<!-- shapetrace body e88304b8 -->\nOld.\n\n<!-- /shapetrace -->\nBelow.\n"
    )
    assert write(tmp_path, {"a": "1"}) == []
    assert re.sub(r"<!--.*-->", "", (tmp_path / "1.md").read_text()).split() == [
        "Above.",
        "About",
        "a.",
        "Below.",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_no_mix_of_edits_and_runs_loses_a_word(tmp_path, seed):
    rng, typed = random.Random(seed), []
    for turn in range(40):
        keys = rng.sample("abcd", rng.randint(1, 4))
        notes = [
            Note(key, str(place), dict.fromkeys(rng.sample("xyz", rng.randint(1, 3)), f"{key} {turn}"))
            for place, key in enumerate(keys)
        ]
        write_notes(tmp_path, notes, {}, Wording("en"))
        everything = "".join(path.read_text() for path in tmp_path.iterdir())
        assert [word for word in typed if word not in everything] == []

        path = rng.choice(sorted(tmp_path.iterdir()))
        lines = path.read_text().splitlines(keepends=True)
        action = rng.choice(["append", "append", "insert", "unmark", "rename", "copy", "crlf"])
        if action in ("append", "insert"):
            typed.append(f"(mine {turn})")
            lines.insert(rng.randrange(len(lines)) if action == "insert" else len(lines), typed[-1] + "\n")
        if action == "unmark" and (marks := [line for line in lines if line.startswith("<!--")]):
            lines.remove(rng.choice(marks))
        path.write_text("".join(lines), newline="\r\n" if action == "crlf" else "\n")
        if action in ("rename", "copy"):
            (shutil.move if action == "rename" else shutil.copy)(path, tmp_path / f"mine-{turn}.md")


def test_words_follow_the_first_step_of_a_group_that_was_cut_anew(tmp_path):
    def write(keys, heirs):
        note = Note("page", "page", {key: f"## {key}" for key in keys}, heirs=heirs)
        return write_notes(tmp_path / "notes", [note], {}, Wording("en"))

    write("abc", {})
    path = tmp_path / "notes" / "page.md"
    change(path, lambda text: re.sub(rb"(## (\w)\n\n" + END + b")", rb"\1on \2\n", text))
    assert write("axy", {"b": "x", "c": "x"}) == []
    found = re.findall(r"(?:##|on) \w", path.read_text("utf-8"))
    assert found == ["## a", "on a", "## x", "on b", "on c", "## y"]
