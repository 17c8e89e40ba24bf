"""Keeps the failures of a run of many models beside its reports, so that a later index lists them too."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from shapetrace.cli.default_folders import identity
from shapetrace.files import write_whole
from shapetrace.report.index.entries import FailedTarget

_FOLDER = ".failed"


def _file_for(model_file: Path, root: Path) -> Path:
    return root / _FOLDER / f"{model_file.resolve().stem}.{identity(root, model_file)}.json"


def store_failures(model_file: Path, failures: Sequence[FailedTarget], root: Path) -> None:
    """Those of the models in one file, in place of any earlier ones. `root` holds the reports' folders."""
    write_whole(_file_for(model_file, root), msgspec.json.encode(failures) + b"\n")


def forget_failures(model_file: Path, root: Path) -> None:
    file = _file_for(model_file, root)
    with suppress(OSError):
        file.unlink()
        file.parent.rmdir()


def stored_failures(root: Path) -> list[FailedTarget]:
    failures = []
    for file in sorted(root.glob(f"{_FOLDER}/*.json")):
        with suppress(OSError, msgspec.DecodeError):
            failures += msgspec.json.decode(file.read_bytes(), type=list[FailedTarget])
    return failures
