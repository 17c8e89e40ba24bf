"""Telling the files that shapetrace wrote from everyone else's, which it never replaces."""

import os
import re
import struct
import zlib
from hashlib import sha256
from pathlib import Path

from shapetrace.errors import UsageError
from shapetrace.records import storage

_OPENINGS = {
    ".html": re.compile(rb'<meta\s+name="generator"\s+content="shapetrace"'),
    ".json": re.compile(rb'"format":\s*"shapetrace"'),
}
_INDEX_BODY = b'<body class="index">'
_HEAD_BYTES = 1 << 16  # the styles come before it
_COMMENTS = {".svg": "<!-- {} -->", ".dot": "// {}", ".mmd": "%% {}"}
_SEAL = re.compile(r"(?:<!--|//|%%) shapetrace 1 ([0-9a-f]{8})(?: -->)?\s*\Z")
_PNG_END = 12  # bytes of the closing chunk


def checksum(text: str) -> str:
    """Blind to line endings, which editors and git change unasked."""
    plain = text.replace("\r\n", "\n").strip("\n")
    return sha256(plain.encode(errors="surrogateescape")).hexdigest()[:8]


def sealed(text: str, suffix: str = ".svg") -> str:
    """A diagram with a checksum, by which a later run knows that it wrote it and nobody has edited it."""
    body = text.rstrip("\n")
    return f"{body}\n{_COMMENTS[suffix].format(f'shapetrace 1 {checksum(body)}')}\n"


def is_sealed(text: str) -> bool:
    seal = _SEAL.search(text, max(len(text) - 64, 0))
    return seal is not None and checksum(text[: seal.start()]) == seal[1]


def _png_seal(image: bytes) -> bytes:
    chunk = b"tEXt" + b"shapetrace\0" + sha256(image).hexdigest()[:8].encode()
    return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))


def sealed_png(image: bytes) -> bytes:
    body = image[:-_PNG_END]
    return body + _png_seal(body) + image[-_PNG_END:]


def read_existing(path: Path, size: int = -1) -> bytes:
    """The start, or all, of a file that is in a report's folder already."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. Make it readable, or move it away."
        ) from None


def require_readable_folder(folder: Path) -> None:
    """Stop at a folder, if it exists, in which the files that a run must update cannot be found."""
    if os.path.lexists(folder) and not (os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)):
        raise UsageError(f"{folder} is not a folder that can be read. Make it readable, or move it away.")


def is_own_diagram(path: Path) -> bool:
    """Whether shapetrace wrote this file and nobody has edited it."""
    if not os.path.isfile(path):
        return False
    content = read_existing(path)
    if path.suffix != ".png":
        return is_sealed(content.decode(errors="surrogateescape"))
    body = content[: -_PNG_END - len(_png_seal(b""))]
    return content[len(body) : -_PNG_END] == _png_seal(body)


def is_own_file(path: Path, kind: str) -> bool:
    """Whether this is a report (`kind` ".html") or a trace (".json") of shapetrace's."""
    if not os.path.isfile(path):
        return False
    if _OPENINGS[kind].search(read_existing(path, 1024)):
        return True
    # With sorted keys, a trace says whose it is only further down.
    return kind == ".json" and storage.read_code(path) is not None


def holds_an_index(folder: Path) -> bool:
    page = folder / "index.html"
    return is_own_file(page, ".html") and _INDEX_BODY in read_existing(page, _HEAD_BYTES)


def require_replaceable(path: Path, kind: str) -> None:
    """Stop before a report or a trace would take the place of another file."""
    if path.exists() and not is_own_file(path, kind) and not (path.is_file() and path.stat().st_size == 0):
        raise UsageError(
            f"{path} was not written by shapetrace, and so is not replaced. Move it, or write elsewhere."
        )


def require_own_report(folder: Path) -> None:
    require_readable_folder(folder)
    for name in ("trace.json", "index.html"):
        require_replaceable(folder / name, Path(name).suffix)
