"""Writing notes into a folder that their reader writes in too.

A file is replaced or removed only when its checksums show that it holds nothing of the reader's, or when all
that it holds is carried over. Each step is one atomic write or rename, so a run may stop between any two.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from urllib.parse import unquote

from shapetrace.errors import UsageError
from shapetrace.files import write_whole
from shapetrace.ownership import checksum, is_own_diagram, sealed
from shapetrace.report.notes.earlier import DIAGRAMS, notes_of_series, read_notes, read_text
from shapetrace.report.notes.markdown import code, prose
from shapetrace.report.notes.markers import Note, StoredNote, compose, parse
from shapetrace.report.wording import Wording

_BESIDE = re.compile(r"\.new(-\d+)?(?=\.md$)")
_UNDECODED_BYTE = re.compile("[\\udc80-\\udcff]")
# Of a group's heading only the number is taken, since its title may give sizes.
_HEADING = re.compile(r"#+ (?:\d+\.[1-9]\d*(?= )|[^\r\n]*)")
_NO_HEADING = "<!-- -->"  # keeps the block, and so the place of the words below it
_MAX_LISTED = 6


def _is_utf8(path: Path) -> bool:
    return _UNDECODED_BYTE.search(read_text(path)) is None


def _link(name: str) -> str:
    return f"[{prose(name)}]({name}.md)"


def _write(path: Path, text: str) -> None:
    if not (path.is_file() and read_text(path) == text):
        write_whole(path.resolve(), text.encode(errors="surrogateescape"))


@dataclass(eq=False)
class _NoteFile:
    """A note that an earlier run wrote, and where it is now."""

    path: Path
    stored: StoredNote

    @property
    def is_untouched(self) -> bool:
        return not self.stored.words and not self.stored.edits() and self.stored.is_in_order()


class _NotesUpdate:
    """One update of a folder of notes. `write_notes` takes it through its steps."""

    def __init__(self, folder: Path, notes: Sequence[Note], say: Wording, series: str) -> None:
        self.folder, self.say = folder, say
        self.notes = [replace(note, key=f"{series}/{note.key}") for note in notes]
        self.merged = {f"{series}/{key}": (n, path) for n in self.notes for key, path in n.merged.items()}
        self.by_key = {note.key: note for note in self.notes}
        self.warnings: list[str] = []
        self.written: set[Path] = set()
        self.files = [_NoteFile(*found) for found in notes_of_series(read_notes(folder), series).items()]
        self._undo_relinking()
        # What may be replaced or removed. Even a bare copy or a new name is the reader's doing.
        self.spare = {
            file.path
            for file in self.files
            if file.is_untouched and Path(_BESIDE.sub("", str(file.path))) == self._home(file)
        }

    def _undo_relinking(self) -> None:
        """Obsidian updates the links to a file that is renamed, in our blocks too. That alone is no edit."""
        renamed = [file for file in self.files if file.path != self._home(file)]
        for block in (block for file in self.files for block in file.stored.blocks) if renamed else ():
            body = block.body
            for file in renamed:
                new, old = file.path.stem, file.stored.name
                body = body.replace(f"({new.replace(' ', '%20')}.md)", f"({old}.md)")
                body = body.replace(f"[[{new}]]", f"[[{old}]]")
            if checksum(body) == block.checksum:
                block.body = body

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.md"

    def _home(self, file: _NoteFile) -> Path:
        return self._path(file.stored.name)

    def _shown(self, path: Path) -> str:
        return path.relative_to(self.folder.parent).as_posix()

    def _warn(self, key: str, file: Path, new: Path | None = None, **fields: object) -> None:
        fields |= {"file": self._shown(file), "new": new and self._shown(new)}
        self.warnings.append(self.say(f"merge.{key}", **fields))

    def _is_free(self, path: Path) -> bool:
        return path in self.spare or not os.path.lexists(path)

    def _put(self, path: Path, text: str) -> None:
        _write(path, text)
        self.spare.discard(path)
        self.written.add(path)

    def _put_at_or_beside(self, path: Path, text: str) -> Path:
        names = (f"{path.stem}.new{f'-{number}' if number > 1 else ''}" for number in count(1))
        place = path if self._is_free(path) else next(filter(self._is_free, map(path.with_stem, names)))
        self._put(place, text)
        return place

    def _successor(self, key: str) -> tuple[Note | None, str]:
        """The note that now covers what `key` stood for, and the module's path by which it knows that."""
        if key in self.by_key:
            return self.by_key[key], ""
        function = key.partition("@")[0]
        note = self.by_key.get(function) or self.merged.get(function, (None,))[0]
        return self.merged.get(key) or (note, "")

    def link_merged_pages(self) -> None:
        """Words on a page that merged stay in their file, and the page that it joined leads to them."""
        kept: dict[str, list[str]] = {}
        for file in self.files:
            note, path = self._successor(file.stored.key)
            if (
                note
                and note.key != file.stored.key
                and file.path == self._home(file)
                and not file.is_untouched
            ):
                link = f"- {_link(file.stored.name)}"
                kept.setdefault(note.key, []).append(f"{link} · {code(path)}" if path else link)
        for key, links in kept.items():
            self.by_key[key].blocks["kept"] = "\n".join([prose(self.say.text("merge.kept")), "", *links])

    def write_diagrams(self, diagrams: Mapping[str, str]) -> None:
        self.spare |= {path for path in self.folder.glob(f"{DIAGRAMS}/*.svg") if is_own_diagram(path)}
        for name, svg in diagrams.items():
            path = self.folder / DIAGRAMS / f"{name}.svg"
            if (place := self._put_at_or_beside(path, sealed(svg))) != path:
                self._warn("diagram_edited", path, place)

    def _holders(self, note: Note) -> list[_NoteFile]:
        """The files of a page that the reader has written in, and has not renamed."""
        return [
            file
            for file in self.files
            if file.stored.key == note.key
            and file.path not in self.spare
            and file.path in (self._home(file), self._path(note.name))
        ]

    def _merge(self, note: Note, holders: list[_NoteFile]) -> _NoteFile | None:
        """Bring the reader's file up to date, if it is certain which one that is and what in it is theirs."""
        path = self._path(note.name)
        chosen = [file for file in holders if file.path == path] or holders
        if len(chosen) != 1:
            return None
        file, stored = chosen[0], chosen[0].stored
        if (
            stored.edits(note)
            or not stored.is_in_order(note)
            or not (file.path == path or self._is_free(path))
        ):
            return None
        # Renaming first means that the reader's words are in exactly one file at every moment.
        file.path.replace(path)
        self._put(path, compose(note, stored))
        if any(block.after.strip() for block in stored.blocks if not note.block_for(block.key)):
            self._warn("section_gone", path)
        return file

    def _write_note(self, note: Note, holders: list[_NoteFile]) -> None:
        path = self._path(note.name)
        merged = self._merge(note, holders)
        # An untouched file has no words to keep, but it has its line endings.
        bare = next((file.stored for file in self.files if file.path == path and path in self.spare), None)
        place = path if merged else self._put_at_or_beside(path, compose(note, bare))
        for file in holders:
            if file is merged:
                continue
            if edits := file.stored.edits(note):
                cause = "edited" if _is_utf8(file.path) else "not_utf8"
                self._warn(cause, file.path, place, blocks=self.say.joined(edits, "list.comma"))
            else:
                self._warn("unmerged" if file.stored.is_in_order(note) else "markers", file.path, place)
        if place != path and all(file.path != path for file in holders):
            self._warn("not_utf8" if path.is_file() and not _is_utf8(path) else "in_the_way", path, place)
        others = [file for file in self.files if file.stored.key == note.key]
        if not holders and all(file.path != self._home(file) for file in others):
            for file in others:
                if file.path not in self.spare and file.path not in self.written:
                    self._warn("renamed", file.path, place)

    def write_notes(self) -> None:
        waiting = [(note, self._holders(note)) for note in self.notes]
        while waiting:
            # A page that takes over the name of another waits until that one has moved on.
            held = {file.path: note for note, holders in waiting for file in holders}
            ready = [pair for pair in waiting if held.get(self._path(pair[0].name), pair[0]) is pair[0]]
            for pair in ready or waiting[:1]:
                self._write_note(*pair)
                waiting.remove(pair)

    def empty_gone_pages(self) -> None:
        """Of a page that is gone or merged, keep only the reader's words and their headings."""
        for file in self.files:
            stored = file.stored
            if stored.key in self.by_key or file.path != self._home(file) or self._is_free(file.path):
                continue
            if file.path in self.written or stored.edits() or not stored.is_in_order() or not stored.blocks:
                continue
            headings = {block.key: _HEADING.match(block.body) for block in stored.blocks}
            blocks = {key: heading[0] if heading else _NO_HEADING for key, heading in headings.items()}
            first = stored.blocks[0].key
            blocks[first] += "\n\n" + self._signpost(stored).blocks["signpost"]
            text = compose(Note(stored.key, stored.name, blocks), stored)
            if (successor := self._successor(stored.key)[0]) is None:
                self._warn("page_emptied", file.path)
            elif text != read_text(file.path):
                self._warn("page_merged", file.path, self._path(successor.name))
            self._put(file.path, text)

    def _readers_text(self) -> str:
        """Everything whose links this run cannot bring up to date."""
        texts = []
        for path, text in read_notes(self.folder).items():
            if path not in self.spare:
                stored = parse(text) if path in self.written else None
                texts.append(stored.words if stored else text)
        return unquote("\n".join(texts))

    def _signpost(self, old: StoredNote) -> Note:
        successor, path = self._successor(old.key)
        fate = "gone" if successor is None else "moved" if successor.key == old.key else "merged"
        words = f"{prose(self.say.text(f'merge.signpost_{fate}'))} {_link((successor or self.notes[0]).name)}"
        return Note(old.key, old.name, {"signpost": f"{words} · {code(path)}" if path else words})

    def retire(self) -> None:
        """Deal with what the new notes no longer need. A name that the reader links to keeps a signpost."""
        linked = self._readers_text()
        vacated = []
        for file in self.files:
            successor, is_home = self._successor(file.stored.key)[0], file.path == self._home(file)
            if file.path in self.written or not is_home:
                continue
            if not self._is_free(file.path):
                if file.stored.key not in self.by_key:
                    self._warn("page_gone", file.path)
            elif file.stored.name in linked:
                self._put(file.path, compose(self._signpost(file.stored)))
            else:
                vacated.append(file.stored.name + (f" → {successor.name}" if successor else ""))
        for path in self.spare:
            if path.name not in linked and f"[[{path.stem}" not in linked:
                path.unlink()
        if vacated:
            names = vacated[:_MAX_LISTED] + ["…"] * (len(vacated) > _MAX_LISTED)
            self._warn("vacated", self.folder, names=self.say.joined(names, "list.comma"))


def write_notes(
    folder: Path, notes: Sequence[Note], diagrams: Mapping[str, str], say: Wording, series: str = "run"
) -> list[str]:
    """Write `notes`, the first being their index, and each SVG as `diagrams/<name>.svg`. Returns warnings.

    Earlier notes of the same `series` are superseded. Those of another one are left alone.
    """
    writer = _NotesUpdate(folder, notes, say, series)
    try:
        writer.write_diagrams(diagrams)
        writer.link_merged_pages()
        writer.write_notes()
        writer.empty_gone_pages()
        writer.retire()
    except OSError as error:
        raise UsageError(f"Cannot update {error.filename}: {error.strerror}.") from None
    return writer.warnings
