"""A run as the text of `trace.json`, and back."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from shapetrace.errors import UsageError
from shapetrace.gc_pause import collector_paused
from shapetrace.records.integrity import first_fault
from shapetrace.records.key_order import (
    KeyOrder,
    infer_key_order,
    key_order_of_field,
    key_order_of_records,
    restore_key_order,
)
from shapetrace.records.schema import FORMAT_VERSION, Call, Op, Run, Source, Tensor
from shapetrace.records.sharing import Sharing

_LONG_LISTS = {"calls": Call, "ops": Op, "tensors": Tensor}
_RECORDS_IN_A_PIECE = 256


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


def encode_in_pieces(run: Run) -> Iterator[bytes]:
    """So that the text of a long run is never whole in memory."""
    key_order: KeyOrder = []  # it is written last, and so gathered along the way
    for place, (name, value) in enumerate(msgspec.structs.asdict(run).items()):
        yield (b',"%b":' if place else b'{"%b":') % name.encode()
        if name not in _LONG_LISTS or not value:
            key_order += key_order_of_field(name, value)
            yield msgspec.json.encode(value)
            continue
        for start in range(0, len(value), _RECORDS_IN_A_PIECE):
            text = msgspec.json.encode(records := value[start : start + _RECORDS_IN_A_PIECE])
            key_order += key_order_of_records(name, records, start, text)
            yield b"," if start else b"["
            yield text[1:-1]
        yield b"]"
    yield b',"key_order":%b}\n' % msgspec.json.encode(key_order)


def encode(run: Run) -> bytes:
    return b"".join(encode_in_pieces(run))


def _split(file: Path) -> tuple[_Header, bytes, dict[str, list[bytes]]]:
    """A file's header, its text without the long lists, and the text of each of their records."""
    fields = msgspec.json.decode(file.read_text(encoding="utf-8-sig").encode(), type=dict[str, msgspec.Raw])
    lists = {name: fields.pop(name) for name in _LONG_LISTS if name in fields}
    header = msgspec.json.decode(text := msgspec.json.encode(fields), type=_Header)
    if header.version != FORMAT_VERSION:
        raise UsageError(
            f"{file} has format version {header.version}, and this shapetrace reads version "
            f"{FORMAT_VERSION}. Upgrade shapetrace."
        )
    decode = msgspec.json.Decoder(list[msgspec.Raw]).decode
    return header, text, {name: [*map(bytes, decode(records))] for name, records in lists.items()}


def _decode_records(run: Run, lists: dict[str, list[bytes]]) -> None:
    """Each text is let go once it is read, so the records can take its memory."""
    sharing = Sharing()
    for name, texts in lists.items():
        kind, records = _LONG_LISTS[name], getattr(run, name)
        decode, shared = msgspec.json.Decoder(kind).decode, getattr(sharing, kind.__name__.lower())
        texts.reverse()
        try:
            while texts:
                records.append(shared(decode(texts.pop())))
        except msgspec.ValidationError as error:
            fault, _, within = str(error).partition(" - at `$")
            raise msgspec.ValidationError(f"{fault} - at `$.{name}[{len(records)}]{within or '`'}") from None


@collector_paused()
def read(file: Path) -> Run:
    """A stored run, once it is certain that its records fit together."""
    try:
        header, text, lists = _split(file)
        run = msgspec.json.decode(text, type=Run)
        _decode_records(run, lists)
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
    elif not text.startswith(b'{"format"'):  # a tool has sorted the keys
        infer_key_order(run)
    return run


def read_code(file: Path) -> TracedCode | None:
    """None unless the file is a trace, of any version and however it is laid out."""
    try:
        return msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=TracedCode)
    except (OSError, UnicodeDecodeError, msgspec.DecodeError, RecursionError):
        return None
