"""Pieces that the messages about bad input share."""

import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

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
    frame = _last_users_frame(error)
    place = f" ({Path(frame.filename).name}:{frame.lineno})" if frame else ""
    message = one_line(error) or failing_line(error)  # a bare assert says nothing itself
    return f"{type(error).__name__}: {message}{place}"


def failing_line(error: BaseException) -> str:
    """The last line of the user's code that an exception passed through."""
    frame = _last_users_frame(error)
    return frame.line or "" if frame else ""


def _last_users_frame(error: BaseException) -> traceback.FrameSummary | None:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next((frame for frame in frames if is_users_file(frame.filename)), None)


def advice_to_install(module: str) -> str:
    """It names no command: a package of the module's own name may be a stranger's."""
    return f"Install the package that provides {module}."


def explain_failure(error: BaseException) -> str:
    package = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    if package and package not in sys.modules:
        return f"{describe(error)}. {advice_to_install(package)}"
    return f"{describe(error)}. {other_version(error)}".strip()


def other_version(error: BaseException) -> str:
    """A sentence, if the error shows that the code was written for another version of a library."""
    name = getattr(error, "name", None) if isinstance(error, ImportError) else None
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType) and "cuda" not in str(error):
        name = error.obj.__name__
    elif isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
        callers = [
            it.f_globals.get("__name__") for it in frames if not it.f_code.co_name.endswith("call_impl")
        ]
        name = callers[-1]  # a library that calls the model's code in a new way
    elif "input to conv1d" in str(error):  # which once worked as a conv2d, given a kernel with two axes
        kernels = [getattr(it.f_locals.get("self"), "kernel_size", None) for it in frames]
        name = "torch" if any(type(it) is tuple and len(it) == 2 for it in kernels[-3:]) else None
    library = vars(sys.modules.get(str(name).partition(".")[0], sys))
    if "-packages" not in str(library.get("__file__")) or not isinstance(library.get("__version__"), str):
        return ""
    return (
        f"The code seems to be written for another version of {library['__name__']} than "
        f"{library['__version__']}: install the one that its project asks for, or change that line."
    )


def cannot_build(name: str, error: BaseException) -> UsageError:
    is_explained = isinstance(error, ImportError) or other_version(error)
    advice = "" if is_explained else " Check its settings (--set, --config)."
    return UsageError(f"Cannot build {name}: {explain_failure(error)}{advice}")


def is_users_file(file: str) -> bool:
    return "-packages" not in file and not file.startswith((_OWN_CODE, "<", sysconfig.get_path("stdlib")))
