"""From the folders, patterns and files that `run` is given to the targets that may be models."""

import ast
import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from shapetrace.errors import UsageError
from shapetrace.source.syntax import dotted, parse
from shapetrace.targets.builtin.catalogue import BUILT_INS
from shapetrace.targets.messages import did_you_mean

_IN_A_MODULE = re.compile(r"\w+([.:]\w+)+")


class Target(NamedTuple):
    """One model of a run of many, as a lone `run` would be given it."""

    text: str
    file: Path | None = None

    @property
    def name(self) -> str:
        """Without the folders: `net.py:Encoder`."""
        is_hub_id = self.text.startswith("hf:") and not _is_there(self.text.removeprefix("hf:"))
        return self.text if is_hub_id else Path(self.text).name


def _is_there(text: str) -> bool:
    return os.path.lexists(os.path.expanduser(text))


def _is_folder(text: str) -> bool:
    return text not in BUILT_INS and os.path.isdir(os.path.expanduser(text))


def _is_pattern(text: str) -> bool:
    """One that the shell has not expanded, as on Windows or in quotes."""
    return glob.escape(text) != text and not (_is_there(text) or _is_there(text.rpartition(":")[0]))


def names_several(texts: Sequence[str]) -> bool:
    return len(texts) > 1 or _is_folder(texts[0]) or _is_pattern(texts[0])


def expand(texts: Sequence[str]) -> tuple[list[Target], list[str]]:
    """The targets, each once, and the names of the files that are passed over."""
    targets: dict[object, Target] = {}
    passed_over = []
    for text in chain.from_iterable(map(_spelled_out, texts)):
        place = text if text.endswith(".py") else text.rpartition(":")[0]
        file = Path(place).expanduser()
        if text in BUILT_INS or text.startswith("hf:"):
            targets[text] = Target(text)
        elif place.endswith(".py") and file.is_file() and (text != place or _may_hold_a_model(file)):
            targets.setdefault((file.resolve(), text.removeprefix(place)), Target(text, file))
        elif _is_there(text):  # also a README that `*` matched
            passed_over.append(Path(text).name)
        elif place.endswith(".py"):
            siblings = [path.name for path in file.parent.glob("*.py")]
            raise UsageError(f"{file}: there is no such file.{did_you_mean(file.name, siblings)}")
        elif _IN_A_MODULE.fullmatch(text):
            targets[text] = Target(text)
        else:
            raise UsageError(
                f"{text}: there is no such file, folder or built-in model.{did_you_mean(text, BUILT_INS)}"
            )
    return list(targets.values()), passed_over


def _spelled_out(text: str) -> Iterator[str]:
    if _is_pattern(text):
        if not (matches := sorted(glob.glob(os.path.expanduser(text), recursive=True))):
            raise UsageError(f"{text}: no file matches this pattern.")
        for match in matches:
            yield from _spelled_out(match)
    elif _is_folder(text):
        files = sorted(Path(text).expanduser().glob("*.py"))
        yield from (str(file) for file in files if file.is_file() and not file.name.startswith("."))
    else:
        yield text


def _may_hold_a_model(file: Path) -> bool:
    """Judged without running the file, since importing a training script would start it."""
    try:
        tree = parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return True  # importing it will say what is wrong
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef) and node.bases:
            bases = [(dotted(base) or "").lower() for base in node.bases]
            if (
                any(isinstance(item, ast.FunctionDef) and item.name == "forward" for item in node.body)
                or any(base.endswith(("module", "sequential")) or "nn" in base.split(".") for base in bases)
                or node.name.lower() in ("model", file.stem.lower().replace("_", ""))
            ):
                return True
    calls = [
        node.value.func
        for node in tree.body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
    ]
    return any((dotted(function) or "").endswith("Sequential") for function in calls)
