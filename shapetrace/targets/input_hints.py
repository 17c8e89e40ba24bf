"""What a model's source says of the parameters of its `forward`, for the making and the search of inputs.

def forward(self, batch, x, stage):
    # x: [batch, steps, nodes]            its axes, as `B, T, N = x.shape` and an einops pattern also give
    if stage == "test":                   a value that it may have
        return batch["past"] + x          a part of it
"""

import ast
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor

from shapetrace.targets.messages import is_users_file

_COMMENT = re.compile(r'''(?s)#[^\n]*|""".*?"""|\'\'\'.*?\'\'\'''')
_AXIS = r"[\w.]+(?:(?: ?[-+*/] ?| (?![x×X] ))[\w.]+){0,3}(?: ?= ?\d+)?"
_AXES = rf"{_AXIS}(?:(?: *, *| +[x×X] +){_AXIS})+"
_SHAPE = re.compile(rf"[\[(] *({_AXES}|{_AXIS},) *[\])]|(?:[:：=]|shape) *({_AXES}) *$")
_TYPE_NOTE = re.compile(r"\([^()]*\boptional\)")
# b samples, t steps, c channels or nodes, and a dot for the features of a node.
_AXIS_WORDS = {
    "b": r"b|bsz?|\w*batch.*",
    "t": r"[tl](_\w+)?|.*(len|time|step|win|his|seq|lag).*",
    "c": r"[nvmk]|.*(node|vert|var|sensor|series|station|route).*",
    ".": r"[cdf](_\w+)?|.*(chan|feat|dim).*",
}


class Parts(NamedTuple):
    """What a parameter holds, if it is not one tensor."""

    keys: list[str]
    container: Callable[[dict[str, Any]], Any] = dict


class Batch:
    """Holds the parts of an input that a model reads as attributes."""

    def __init__(self, parts: dict[str, Any]) -> None:
        vars(self).update(parts)


def in_order(parts: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(parts.values())


def parts_of(model: Any, name: str) -> Parts:
    code = _COMMENT.sub("", "\n".join(_until_assigned(it, name) for it in _sources(model, name)))
    whole = rf"(?<![\w.]){name}"
    keyed = re.findall(rf"""{whole}(?:\[|\.get\()["'](\w+)["']""", code)
    attributes = re.findall(rf"{whole}\.(\w+)\b(?!\()", code)
    unpacked = re.search(rf"(?m)^\s*[(\[]?\s*(\w+(?:\s*,\s*\w+)+),?\s*[)\]]? *= *{name} *$", code)
    if keyed:
        return Parts(list(dict.fromkeys(keyed)))
    if unpacked:
        keys = re.findall(r"\w+", unpacked[1])
        return Parts([key if keys.count(key) == 1 else f"{key}{i}" for i, key in enumerate(keys)], in_order)
    return Parts([key for key in dict.fromkeys(attributes) if not hasattr(Tensor, key)], Batch)


def documented_axes(model: Any, name: str) -> list[str]:
    """The source's words for the axes of a parameter or part, as it is passed in. Empty if it has none."""
    name = name.rpartition(".")[2]
    texts = [_until_assigned(it, name) for it in _sources(model, name)]
    for text in texts:
        code = _COMMENT.sub("", text)
        if match := re.search(
            rf"(?m)^\s*\(?(\w+(?: *, *\w+)+),? *\)? *= *{name}\.(?:shape|size\(\)) *$"
            rf"""|rearrange\({name}, *["']([\w ]+)->""",
            code,
        ):
            return re.findall(r"\w+", match[1] or match[2])
    return _described_axes(model, name, texts)


def _described_axes(model: Any, name: str, texts: list[str]) -> list[str]:
    """Those that a comment in the `texts`, or else the docstring of the class, gives."""
    comments = [it for text in texts for it in _COMMENT.findall(text.rstrip().rpartition("\n")[0])]
    for comment in (*comments, _class_of(model).__doc__ or ""):
        for rest in re.findall(rf"(?m)(?<![\w.]){name}\b(?! +\w+ +x\b)(.*)$", comment):
            if match := _SHAPE.search(_TYPE_NOTE.sub("", rest).rstrip("\"' ")):
                axes = re.split(r" *, *| +[x×X] +", (match[1] or match[2]).rstrip(","))
                return [re.sub(r"\b(self|args|configs?)\.", "", axis) for axis in axes]
    return []


def axis_letter(word: str) -> str:
    return next((it for it, pattern in _AXIS_WORDS.items() if re.fullmatch(pattern, word.lower())), "?")


def axis_letters(words: list[str]) -> str:
    """The meaning of each axis, as far as its word tells it or the others leave only one."""
    letters = "".join(map(axis_letter, words))
    if "b" not in letters and len(words) > 2 and words[0].lower() in ("n", "_"):
        letters = "b" + letters[1:]
    if len(letters) == 3 and "c" not in letters:
        letters = letters.replace(".", "c", 1)
    lacking = set("btc."[: len(letters)]) - set(letters)
    return letters.replace("?", lacking.pop()) if len(lacking) == letters.count("?") == 1 else letters


def compared_values(model: Any, name: str) -> list[Any]:
    """The words with which a parameter is compared."""
    code = _COMMENT.sub("", "\n".join(_sources(model, name)))
    words = re.findall(rf"""(?<![\w.]){name} *(?:[=!]=|in *[(\[]) *("\w*"|'\w*')""", code)
    return list(dict.fromkeys(map(ast.literal_eval, words)))


def _class_of(model: Any) -> type:
    return model if isinstance(model, type) else type(model)


def _sources(model: Any, name: str) -> list[str]:
    """Of `forward`, and of the methods to which it hands the parameter under the same name."""
    sources = [_source(getattr(_class_of(model), "forward", None))]
    for source in sources:
        for method in re.findall(rf"self\.(\w+)\([^()]*\b{name}\b", _until_assigned(source, name)):
            text = _source(getattr(_class_of(model), method, None))
            if re.search(rf"def \w+\([^)]*\b{name}\b", text) and text not in sources:
                sources.append(text)
    return sources


@lru_cache(maxsize=64)
def _source(function: Any) -> str:
    with suppress(OSError, TypeError):
        if is_users_file(inspect.getfile(inspect.unwrap(function))):
            return inspect.getsource(function)
    return ""


def _until_assigned(source: str, name: str) -> str:
    """Up to the end of the first line that gives the name another value, of which a comment there speaks."""
    moved = rf"{name}(\.(to|float|cuda|contiguous|clone)\([\w.]*\))+ *(#|$)"
    match = re.search(rf"(?m)^\s*{name} *= (?!{moved}).*$", source)
    return source[: match.end()] if match else source + "#"
