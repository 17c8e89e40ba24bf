"""The comments that tell a note's generated blocks from its reader's words.

Files keep these markers for years, so every later release must read them.
docs/trace-format.md gives the format.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

from shapetrace.ownership import checksum

_HEAD = re.compile(
    r"(?:^|(?<=\A\ufeff))"
    r"<!-- shapetrace 1 (?P<key>\S+) (?P<name>\S+) (?P<outline>[0-9a-f]{8}) -->(?P<eol>\r?\n)",
    re.MULTILINE,
)
_BLOCK = re.compile(
    r"^<!-- shapetrace (?P<key>\S+) (?P<checksum>[0-9a-f]{8}) -->\r?\n"
    r"(?P<body>.*?)^<!-- /shapetrace -->(?:\r?\n|\Z)",
    re.MULTILINE | re.DOTALL,
)
_LIKE_A_MARKER = re.compile(r"^(?=<!-- /?shapetrace )", re.MULTILINE)


@dataclass
class Note:
    """A generated file. Neither keys nor name may hold white space."""

    key: str  # what it is about, which outlasts a change of number or language
    name: str  # of its file, without ".md"
    blocks: dict[str, str]  # Markdown, under keys that are as lasting; an empty one is left out
    # What it covers that may have had a note of its own: that note's key, and the module's path.
    merged: dict[str, str] = field(default_factory=dict)
    heirs: dict[str, str] = field(default_factory=dict)  # a key that a block may have had → the block now

    def __post_init__(self) -> None:
        bodies = {key: body.strip() for key, body in self.blocks.items()}
        self.blocks = {key: _LIKE_A_MARKER.sub(" ", body) for key, body in bodies.items() if body}

    def block_for(self, key: str) -> str | None:
        """The block that covers what an earlier run's block of that key began with."""
        return key if key in self.blocks else self.heirs.get(key)


@dataclass
class StoredBlock:
    """One generated block as a file has it now, and the reader's words below it."""

    key: str
    checksum: str
    body: str
    after: str  # the reader's, up to the next block


@dataclass
class StoredNote:
    """A file that has our first marker, taken apart."""

    key: str
    name: str  # as it was when the file was written
    outline: str
    eol: str
    above: str  # the reader's, above the first marker: a BOM, front matter
    lead: str  # the reader's, between that marker and the first block
    blocks: list[StoredBlock] = field(default_factory=list)

    @property
    def words(self) -> str:
        """All that stands outside the blocks."""
        return "".join([self.above, self.lead, *(block.after for block in self.blocks)]).strip("\ufeff\r\n")

    def edits(self, new: Note | None = None) -> list[str]:
        """The blocks that the reader changed, other than by emptying them or copying them from `new`."""
        fresh = new.blocks if new else {}
        return [
            block.key
            for block in self.blocks
            if checksum(block.body) not in (block.checksum, checksum(""), checksum(fresh.get(block.key, "")))
        ]

    def is_in_order(self, new: Note | None = None) -> bool:
        """Whether no block was removed, moved or repeated."""
        keys = [block.key for block in self.blocks]
        return checksum(" ".join(keys)) == self.outline or (new is not None and keys == list(new.blocks))


def distinct(keys: list[str]) -> list[str]:
    """With a number after each key that has come before."""
    seen: Counter[str] = Counter()
    found = []
    for key in keys:
        seen[key] += 1
        found.append(f"{key}-{seen[key]}" if seen[key] > 1 else key)
    return found


def parse(text: str) -> StoredNote | None:
    head = _HEAD.search(text)
    if head is None:
        return None
    lead, *parts = _BLOCK.split(text[head.end() :])
    blocks = [StoredBlock(*parts[start : start + 4]) for start in range(0, len(parts), 4)]
    return StoredNote(
        head["key"], head["name"], head["outline"], head["eol"], text[: head.start()], lead, blocks
    )


def _words_after(note: Note, old: StoredNote) -> dict[str, str]:
    """Words follow their block. Where that is gone, they go before the next block that is still there."""
    keys = list(note.blocks)
    after: dict[str, str] = {}
    strays: list[str] = []

    def add(host: str, words: list[str]) -> None:
        parts = [after.get(host, ""), *words]
        after[host] = old.eol.join(part for part in parts if part.strip("\r\n")) or max(parts)

    for block in [*old.blocks, None]:
        host = note.block_for(block.key) if block else None
        if block and not host:
            strays += [block.after] if block.after.strip("\r\n") else []
            continue
        if strays:
            add(keys[max(keys.index(host) - 1, 0) if host else -1], strays)
            strays = []
        if block and host:
            add(host, [block.after])
    return after


def compose(note: Note, old: StoredNote | None = None) -> str:
    """The text of a note, with every word that stood outside the blocks of `old`."""
    old = old or StoredNote(note.key, note.name, "", "\n", "", "")
    after, last = _words_after(note, old), list(note.blocks)[-1]
    head = f"<!-- shapetrace 1 {note.key} {note.name} {checksum(' '.join(note.blocks))} -->"
    parts = [old.above, head, old.eol, old.lead]
    for key, body in note.blocks.items():
        block = f"<!-- shapetrace {key} {checksum(body)} -->\n{body}\n\n<!-- /shapetrace -->\n"
        words = after.get(key, "")
        if key != last and not words.endswith("\n") and (words or key not in after):
            words += old.eol
        parts += [block.replace("\n", old.eol), words]
    return "".join(parts)
