"""Takes private text out of what a run printed in words: an exception's message, or a layer's description."""

import dis
import re
from traceback import walk_tb
from types import TracebackType
from typing import NamedTuple

from torch import nn

from shapetrace.capture.calls.code import CodeInfo, describe_frame
from shapetrace.capture.calls.modules import code_of
from shapetrace.capture.vocabulary import WORD, Vocabulary, is_torch_word, words_of
from shapetrace.privacy import CUT, scrubbed

_MAX_LENGTH = 10_000
_NUMBER = re.compile(r"\d{1,12}(?:\.\d+)?(?:e-?\d+)?|\d+(?:x\d+)+|\d+(?:[Dd]|st|nd|rd|th)")
_QUOTED = re.compile(r"""(?<!\w)b?(['"])(.*?)(?:(?<!\\)\1(?!\w)|\Z)""", re.DOTALL)
_NEIGHBOURING_CUTS = re.compile(rf"{CUT}(?:[^\w\n()\[\]{{}}'\",={CUT}]*{CUT})+")
_RAISING = {dis.opmap["RAISE_VARARGS"], dis.opmap["RERAISE"]}
# What these quote are names of types, variables and modules.
_ABOUT_CODE = (TypeError, AttributeError, NameError, ImportError)
_NATIVE = (*_ABOUT_CODE, ValueError, LookupError, ArithmeticError, RuntimeError, OSError, MemoryError)


class Message(NamedTuple):
    """An exception's text, with what tells which of its words are the code's own."""

    text: str
    error_class: type
    is_native: bool  # Python or a compiled library worded it, and these quote any string that they show
    authors: list[CodeInfo]  # the functions that it passed through
    cause: "Message | None"  # which it may repeat


def message_of(error: BaseException, traceback: TracebackType | None, depth: int = 3) -> Message:
    """`traceback` has the model's frames, and none of its caller's."""
    try:
        text = str(error)
    except Exception:  # its __str__ is the model's code
        text = ""
    last = traceback
    while last and last.tb_next:
        last = last.tb_next
    cls = type(error)
    is_native = (
        last is not None
        and last.tb_frame.f_code.co_code[last.tb_lasti] not in _RAISING
        and issubclass(cls, _NATIVE)
        and cls.__module__.partition(".")[0] in ("builtins", "torch", "numpy")
    )
    authors = [describe_frame(frame) for frame, _ in walk_tb(traceback)]
    authors += [info for method in (cls.__init__, cls.__str__) if (info := code_of(method)[0])]
    cause = error.__cause__ or error.__context__
    inner = message_of(cause, cause.__traceback__, depth - 1) if cause is not None and depth else None
    return Message(text, cls, is_native, list(dict.fromkeys(authors)), inner)


def without_hidden(text: str, vocabulary: Vocabulary) -> str:
    """Less credentials, paths, and the strings that were hidden elsewhere in the run."""
    text = text if len(text) <= _MAX_LENGTH else text[:_MAX_LENGTH].rpartition(" ")[0] + CUT
    for hidden in sorted((each for each in vocabulary.hidden if each.strip() and each in text), key=len)[
        ::-1
    ]:
        text = re.sub(rf"(?<!\w){re.escape(hidden)}(?!\w)", CUT, text)
    return scrubbed(text)


def public_message(message: Message, vocabulary: Vocabulary) -> str:
    """Numbers stay, and the words that the model or the raising code spells."""
    text, known = without_hidden(message.text, vocabulary), vocabulary.words(message.authors)
    if cause := message.cause:
        known |= words_of([public_message(cause, vocabulary), cause.error_class.__name__])
    if not message.is_native:
        return _only_known_words(text, known)

    def quoted(match: re.Match[str]) -> str:
        is_name = issubclass(message.error_class, _ABOUT_CODE) and re.fullmatch(r"[\w.]+", match[2])
        is_public = is_name or vocabulary.is_name(match[2]) or known.issuperset(WORD.findall(match[2]))
        return match[0] if is_public else f"{match[1]}{CUT}{match[1]}"

    return _QUOTED.sub(quoted, text)


def public_description(layer: nn.Module, text: str, vocabulary: Vocabulary) -> str:
    """Torch's layers describe themselves by their sizes and options. A subclass may add anything."""
    author = code_of(layer.extra_repr)[0]
    if author is not None and author.module.startswith("torch."):
        return scrubbed(text) if "/" in text or "0x" in text else text
    inherited = (
        code_of(vars(cls)["extra_repr"])[0] for cls in type(layer).__mro__ if "extra_repr" in vars(cls)
    )
    known = vocabulary.words(filter(None, (author, *inherited)))
    return _only_known_words(without_hidden(text, vocabulary), known)


def _only_known_words(text: str, known: set[str]) -> str:
    def public(match: re.Match[str]) -> str:
        word = match[0]
        parts_are_known = all(part in known or is_torch_word(part) for part in word.split("."))
        return word if word in known or parts_are_known or _NUMBER.fullmatch(word) else CUT

    return _NEIGHBOURING_CUTS.sub(CUT, WORD.sub(public, text))
