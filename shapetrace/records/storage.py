"""A run as the text of `trace.json`, and back."""

import re
from pathlib import Path
from typing import Literal

import msgspec

from shapetrace.errors import UsageError
from shapetrace.gc_pause import collector_paused
from shapetrace.records.integrity import first_fault
from shapetrace.records.key_order import KeyOrder, infer_key_order, key_order_of, restore_key_order
from shapetrace.records.schema import FORMAT_VERSION, Run, Source

_AS_WRITTEN = re.compile(r'\s*\{\s*"format"')


class _Header(msgspec.Struct):
    """What a stored file says about itself, beside the records."""

    format: Literal["shapetrace"]
    version: int
    key_order: KeyOrder | None = None


class TracedCode(msgspec.Struct):
    """The parts of a stored run that say which code ran. They are much quicker to read than all of it."""

    format: Literal["shapetrace"]
    name: str = ""
    sources: list[Source] = []


def encode(run: Run) -> bytes:
    record = msgspec.structs.asdict(run) | {"key_order": key_order_of(run)}
    return msgspec.json.Encoder().encode_lines([record])  # it adds the newline without a copy of the text


@collector_paused()
def read(file: Path) -> Run:
    """A stored run, once it is certain that its records fit together."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        header = msgspec.json.decode(text, type=_Header)
        if header.version != FORMAT_VERSION:
            raise UsageError(
                f"{file} has format version {header.version}, and this shapetrace reads version "
                f"{FORMAT_VERSION}. Upgrade shapetrace."
            )
        run = msgspec.json.decode(text, type=Run)
        fault = first_fault(run)
    except OSError as error:
        raise UsageError(f"Cannot read the trace {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"The trace {file} is not UTF-8 text. Save it as UTF-8.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not a shapetrace trace: {error}") from None
    if fault:
        raise UsageError(f"The trace {file} is damaged: {fault}.")
    if header.key_order is not None:
        restore_key_order(run, header.key_order)
    elif not _AS_WRITTEN.match(text):
        infer_key_order(run)
    return run


def read_code(file: Path) -> TracedCode | None:
    """None unless the file is a trace, of any version and however it is laid out."""
    try:
        return msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=TracedCode)
    except (OSError, UnicodeDecodeError, msgspec.DecodeError, RecursionError):
        return None
