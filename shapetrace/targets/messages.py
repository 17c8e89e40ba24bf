"""Pieces that the messages about bad input share."""

import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

from shapetrace.errors import UsageError

_OWN_CODE = str(Path(__file__).parents[1])


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a space before it; empty if none is near."""
    from difflib import get_close_matches

    spellings = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]}?" if nearest else ""


def some_of(names: Iterable[str], limit: int = 12) -> str:
    listed = list(names)
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def one_line(text: object, limit: int = 300) -> str:
    line = " ".join(str(text).split()).rstrip(".")
    return line if len(line) <= limit else line[:limit] + "…"


def describe(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's code that it passed through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    message = one_line(error) or (frames[-1].line if frames else "")  # a bare assert says nothing itself
    return f"{type(error).__name__}: {message}{place}"


def advice_to_install(module: str) -> str:
    """It names no command: a package of the module's own name may be a stranger's."""
    return f"Install the package that provides {module}."


def explain_failure(error: BaseException) -> str:
    package = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    if package and package not in sys.modules:
        return f"{describe(error)}. {advice_to_install(package)}"
    return f"{describe(error)}."


def cannot_build(name: str, error: BaseException) -> UsageError:
    advice = "" if isinstance(error, ImportError) else " Check its settings (--set, --config)."
    return UsageError(f"Cannot build {name}: {explain_failure(error)}{advice}")


def is_users_file(file: str) -> bool:
    return "-packages" not in file and not file.startswith((_OWN_CODE, "<", sysconfig.get_path("stdlib")))
