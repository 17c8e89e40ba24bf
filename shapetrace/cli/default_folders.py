"""Chooses a model's folder under `reports/`, or under a library's, so that none replaces another's report.

Two models may have one name, and an edited model is still the same one. So a model is known by where its file
lies, seen from that root, and its folder keeps a hash of that in a small file.
"""

import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import ModuleType

import msgspec

from shapetrace.cli.terminal import warn
from shapetrace.cli.writing import REPORTS
from shapetrace.errors import UsageError
from shapetrace.files import write_whole
from shapetrace.ownership import checksum, is_own_file
from shapetrace.records import storage
from shapetrace.records.schema import Run
from shapetrace.targets.request import folder_name

_MARK = ".shapetrace"

TargetIdentity = tuple[str | Path, ...]
"""The files and names that say which model ran."""


@dataclass(frozen=True)
class Subject:
    """What a report is about: a model with its --set values, or a pair of traces."""

    root: Path  # holds its folder
    name: str  # of its folder, unless another subject has that
    identity: str  # a hash that outlasts edits to the model
    recognises: Callable[[Path], bool]  # whether a report with no valid mark is about it


class _Mark(msgspec.Struct):
    """The content of a folder's `.shapetrace`."""

    identity: str
    code: str = ""  # a hash of the trace's source code, which shows if something else has replaced the trace


def run_subject(run: Run, origin: TargetIdentity, root: Path) -> Subject:
    name = _name_of(run)
    return Subject(
        root, name, identity(root, name, *origin), lambda folder: _is_same_code(_stored_run(folder), run)
    )


def target_origin(target: str) -> TargetIdentity:
    """For a target of `run`, as `Prepared.request` spells it."""
    if target.startswith("hf:"):
        folder = Path(target.removeprefix("hf:")).expanduser()
        return ("hf", folder) if folder.exists() else (target,)
    file, _, name = target.rpartition(":")
    return (Path(file), name) if file.endswith(".py") else (target,)


def watch_origin(run: Run) -> TargetIdentity:
    """Called while the script runs. It counts too, since it decides what an `nn.Sequential` holds."""
    origin: list[str | Path] = ["watch", Path(getattr(sys.modules["__main__"], "__file__", ""))]
    for root in run.calls[:1]:
        sources = [run.sources[source] for source in (root.source, root.constructor) if source is not None]
        files = sorted({source.file for source in sources})
        origin += [root.name, *files]
        # A trace has only the end of a file's path, and the script may import it from one folder or another.
        spaces = [vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType]
        loaded = {
            Path(space["__file__"]) for space in spaces if root.module in space and space.get("__file__")
        }
        origin += sorted(path for path in loaded if path.as_posix().endswith(tuple(files)))
    return tuple(origin)


def comparison_subject(runs: tuple[Run, Run], paths: tuple[Path, Path], root: Path) -> Subject:
    names = [_name_of(run) for run in runs]
    files = [path / "trace.json" if path.is_dir() else path for path in paths]
    name = "-vs-".join(names)
    # A comparison does not say what it compared, but its name does if both runs lie under their own names.
    is_usual = all(file.resolve().parent == (root / own).resolve() for file, own in zip(files, names))
    return Subject(
        root,
        name,
        identity(root, name, *files),
        lambda folder: is_usual and folder.name == name and not (folder / "trace.json").exists(),
    )


@contextmanager
def folder_for(subject: Subject, chosen: Path | None) -> Iterator[Path]:
    """The folder that the user chose, or else the subject's own. The block writes the report into it."""
    if chosen:
        yield chosen
        is_in_root = chosen.resolve().parent == subject.root.resolve()
        is_kept_apart = subject.root.resolve() == REPORTS.resolve() or any(subject.root.glob(f"*/{_MARK}"))
        if is_in_root and is_kept_apart and _is_named_after(chosen, subject):
            _mark(chosen, subject)
        return
    had_root, folder = subject.root.exists(), _own_folder(subject)
    is_new = folder is None
    folder = folder or _claim_a_folder(subject)
    try:
        yield folder
    finally:
        if _holds_a_report(folder):
            _mark(folder, subject)
        elif is_new:
            with suppress(OSError):  # bad input leaves nothing behind
                (folder / _MARK).unlink()
                folder.rmdir()
                if not had_root:
                    subject.root.rmdir()


def _is_named_after(folder: Path, subject: Subject) -> bool:
    return re.fullmatch(re.escape(_folded(subject.name)) + r"(-\d+)?", _folded(folder.name)) is not None


def _own_folder(subject: Subject) -> Path | None:
    folders = sorted(folder for folder in subject.root.glob("*") if _is_named_after(folder, subject))
    owners = {folder: _owner(folder) for folder in folders}
    marked = (folder for folder in folders if owners[folder] == subject.identity)
    unmarked = (folder for folder in folders if owners[folder] is None and _holds_a_report(folder))
    return next(marked, None) or next(filter(subject.recognises, unmarked), None)


def _claim_a_folder(subject: Subject) -> Path:
    """Names that differ only in case count as one everywhere, since reports travel between disks."""
    taken = []
    for number in count(1):
        folder = subject.root / (subject.name + f"-{number}" * (number > 1))
        alike = [other for other in subject.root.glob("*") if _folded(other.name) == _folded(folder.name)]
        if in_the_way := [other for other in alike if other.name != folder.name or _holds_a_report(other)]:
            taken += in_the_way
            continue
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / _MARK).open("xb") as file:  # fails if a command beside this one came first
                file.write(msgspec.json.encode(_Mark(subject.identity)))
        except FileExistsError:
            taken.append(folder)
            continue
        except OSError as error:
            raise UsageError(
                f"Cannot write to {folder}: {error.strerror}. Choose a folder with -o DIR."
            ) from None
        if taken:
            warn(
                [
                    f"{taken[0]} may be about another model, so this report goes to {folder}. "
                    f"To replace that one instead, add -o {taken[0]} once."
                ]
            )
        return folder
    raise AssertionError


def _holds_a_report(folder: Path) -> bool:
    return is_own_file(folder / "trace.json", ".json") or is_own_file(folder / "index.html", ".html")


def _mark(folder: Path, subject: Subject) -> None:
    write_whole(folder / _MARK, msgspec.json.encode(_Mark(subject.identity, _code_hash(folder))) + b"\n")


def _owner(folder: Path) -> str | None:
    try:
        mark = msgspec.json.decode((folder / _MARK).read_bytes(), type=_Mark)
    except (OSError, msgspec.DecodeError):
        return None
    return mark.identity if _code_hash(folder) in (mark.code, "") else None


def _code_hash(folder: Path) -> str:
    code = storage.read_code(folder / "trace.json")
    return checksum(repr((code.name, [source.text for source in code.sources]))) if code else ""


def _stored_run(folder: Path) -> Run | None:
    with suppress(UsageError):
        return storage.read(folder / "trace.json")
    return None


def _is_same_code(stored: Run | None, run: Run) -> bool:
    """Whether both start at the same call, and each function that both ran has the same file and text."""
    if not (stored and stored.calls and run.calls):
        return False
    before, after = _code_by_call(stored), _code_by_call(run)
    return (stored.name, stored.calls[0].name) == (run.name, run.calls[0].name) and all(
        before[name] == after[name] for name in before.keys() & after.keys()
    )


def _code_by_call(run: Run) -> dict[tuple[str, str, bool], tuple[str, str | None]]:
    return {
        (call.path, call.name, is_constructor): (run.sources[source].file, run.sources[source].text)
        for call in run.calls
        for is_constructor, source in ((False, call.source), (True, call.constructor))
        if source is not None and not run.sources[source].stock
    }


def _name_of(run: Run) -> str:
    return folder_name(run.name or next((call.name.partition(".")[0] for call in run.calls), ""))


def identity(root: Path, *parts: str | Path) -> str:
    return checksum(repr([_location(part, root) if isinstance(part, Path) else part for part in parts]))


def _location(path: Path, root: Path) -> str:
    """The same after the project has moved, or an installed package has gone into another environment."""
    path = path.resolve()
    with suppress(ValueError):  # on Windows, from one drive to another
        path = Path(os.path.relpath(path, root.resolve()))
    return re.sub(r".*/(site|dist)-packages/", "", path.as_posix())


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
