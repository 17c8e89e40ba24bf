"""Decides which run-time strings a trace may hold.

Reports get published, and a secret cannot be told by its name. So a string is public only if the user typed
it on shapetrace's command line, the model's own source spells it, or it is one of torch's words.
"""

import dataclasses
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property, lru_cache
from typing import Any

import torch

from shapetrace.capture.calls.code import CodeInfo
from shapetrace.capture.calls.modules import code_of
from shapetrace.capture.calls.roles import Role
from shapetrace.privacy import CUT, HIDDEN, names_a_credential, scrubbed, typed_text
from shapetrace.source.signatures import signature_of

# Digits that dashes or dots join are one word, so that a date or an address does not pass as plain numbers.
WORD = re.compile(r"[A-Za-z\d_]+(?:[-.@][A-Za-z\d_]+)*|[^\W\x00-\x7f]+")
_OPTIONS = """
    constant reflect replicate circular zeros border reflection same valid
    nearest nearest-exact linear bilinear bicubic trilinear area lanczos
    none mean sum batchmean max min prod amax amin add multiply any all floor trunc
    fro nuc forward backward ortho lower higher midpoint left right ij xy fan_in fan_out
    reduced complete r L U gels gelsy gelsd gelss gesvd gesvdj gesvda
    use_mm_for_euclid_dist use_mm_for_euclid_dist_if_necessary donot_use_mm_for_euclid_dist
    relu gelu silu swish mish elu selu tanh sigmoid leaky_relu softmax softplus LSTM GRU RNN_TANH RNN_RELU
"""
_MAX_TEXT = 200
_DEVICE = re.compile(r"(?:cpu|cuda|mps|xpu|mtia|hpu|npu|xla|meta)(?::\d{1,2})?")
_TENSOR_TYPE = re.compile(
    r"torch\.(?:cuda\.)?(?:Float|Double|Half|BFloat16|Long|Int|Short|Char|Byte|Bool)Tensor"
)
_NUMBERED = re.compile(r"(\D+)\d{1,3}(\D*)")
# What Python and torch print for the values that a message is likely to show.
_PRINTED = (
    "None True False nan inf class torch Size Tensor tensor device dtype int float str bool list tuple dict"
)
_scrubbed_once = lru_cache(maxsize=256)(scrubbed)


@cache
def _torch_words() -> frozenset[str]:
    dtypes = [name for name, value in vars(torch).items() if isinstance(value, torch.dtype)]
    return frozenset((*_OPTIONS.split(), *dtypes, *(f"torch.{name}" for name in dtypes), ""))


def is_torch_word(text: str) -> bool:
    """Whether it is an option of one of torch's functions, or names a dtype or a device."""
    return text in _torch_words() or bool(_DEVICE.fullmatch(text) or _TENSOR_TYPE.fullmatch(text))


def words_of(texts: Iterable[str]) -> set[str]:
    found = set(WORD.findall(" ".join(texts)))
    return found.union(*(re.split(r"[-.@]", word) for word in found))


def _is_code(value: Any) -> bool:
    value = value[0] if type(value) is tuple and value else value
    return inspect.isroutine(value) or issubclass(type(value), type)


def _strings_in(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each string in a setting, with the name that it goes by."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from (("", str(key)), *_strings_in(f"{name}.{key}", item))
    elif isinstance(value, list | tuple):
        yield from (pair for item in value for pair in _strings_in(name, item))
    else:
        yield name, str(value)


_Constant = tuple[str, Any, str]
"""A name, its value, and the file that should spell that value."""


def _constants_of(members: Mapping[str, Any], *likely_files: str) -> list[_Constant]:
    """`members` are a class's own."""
    codes = (value.__code__ for value in members.values() if inspect.isfunction(value))
    files = {*likely_files, *(code.co_filename for code in codes)}
    files.add(getattr(sys.modules.get(members.get("__module__", "")), "__file__", None) or "")
    return [(name, value, file) for name, value in members.items() if name[:2] != "__" for file in files]


def _defaults_of(constructor: Callable[..., Any], file: str) -> Iterator[_Constant]:
    """A constructor's defaults, and those of a dataclass of settings that it asks for."""
    try:
        parameters = signature_of(constructor).parameters
    except (TypeError, ValueError):
        return
    for name, parameter in parameters.items():
        yield name, parameter.default, file
        kind = parameter.annotation
        if type(kind) is str:
            kind = getattr(inspect.unwrap(constructor), "__globals__", {}).get(kind)
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            yield from (constant for base in kind.__mro__ for constant in _constants_of(vars(base), file))


def _is_constant(text: str, constants: Iterable[_Constant]) -> bool:
    """Whether it is one word that one of them holds, written out in its file and named as no credential."""
    if not text.isidentifier():
        return False
    holders = [
        (name, file)
        for name, value, file in constants
        for item in (value if type(value) in (tuple, list) else (value,))
        if type(item) is str and item == text
    ]
    if any(names_a_credential(name, text) for name, _ in holders):
        return False
    lines = (line for _, file in holders for line in linecache.getlines(file))
    return any(f'"{text}"' in line or f"'{text}'" in line for line in lines)


class Vocabulary:
    """The public strings of one run. `Redactor` asks it about each string that was recorded.

    The model's source is the functions that ran, its modules' constructors, and the functions that those
    name, and the words that its classes declare. The rest of their files is not, since a script may hold the
    model and private inputs side by side.
    """

    def __init__(self, typed: Mapping[str, Any]) -> None:
        self.hidden: set[str] = set()  # the strings that were found not to be public, or not whole
        self._list_registered: Callable[[], set[str]] = set
        self._ran: list[CodeInfo] = []
        self._classes: list[type] = []
        self._table_keys: set[str] = set()
        self._declared: list[_Constant] = []  # by the model's classes and their constructors' defaults
        self._globals: list[_Constant] = []  # that the model's code names: public only as keys
        self._shown: dict[str, str] = {}
        for name, text in _strings_in("", typed):
            if text not in self.hidden:
                self._decide(text, typed_text(text, name))

    def learn(
        self, functions: Iterable[CodeInfo], classes: Iterable[type], registered: Callable[[], set[str]]
    ) -> None:
        """Once the run has ended. No source is read until a string is asked about."""
        self._ran, self._classes, self._list_registered = list(functions), list(classes), registered

    def release_model(self) -> None:
        self._list_registered = set

    @cached_property
    def registered(self) -> set[str]:
        """The names of the model's modules, weights and attributes."""
        return self._list_registered()

    def allow(self, text: str) -> None:
        self._shown.setdefault(text, text)

    def shown(self, text: str) -> str:
        """What a trace holds in place of a value."""
        if text not in self._shown:
            self._decide(text, typed_text(text) if is_torch_word(text) or self._spells(text) else HIDDEN)
        return self._shown[text]

    def _decide(self, text: str, shown: str) -> None:
        self._shown[text] = shown if len(shown) <= _MAX_TEXT else shown[: _MAX_TEXT - 1] + CUT
        if shown != text:
            self.hidden.add(text)

    def is_name(self, text: str) -> bool:
        """Whether it may be shown as a key or in a path, where the names of the model's code count too."""
        if self._shown.get(text) == text or is_torch_word(text):
            return True
        return len(text) <= _MAX_TEXT and self._names(text) and typed_text(text) == text

    @cached_property
    def _functions(self) -> list[CodeInfo]:
        bases = dict.fromkeys(base for cls in self._classes for base in cls.__mro__)
        own = [vars(base) for base in bases if not str(base.__module__).startswith(("torch.", "builtins"))]
        constructors = [members["__init__"] for members in own if "__init__" in members]
        scopes = []
        for constructor in constructors:
            if info := code_of(constructor)[0]:
                scopes.append((info, getattr(inspect.unwrap(constructor), "__globals__", {})))
                self._declared += _defaults_of(constructor, info.code.co_filename)
        spaces = {info.code.co_filename: namespace for info, namespace in scopes}
        for info in self._ran:  # a file that was run by its path is not in `sys.modules`
            imported = getattr(sys.modules.get(info.module), "__dict__", {})
            scopes.append((info, spaces.get(info.code.co_filename, imported)))
        self._declared += (constant for members in own for constant in _constants_of(members))
        found = [info for info, _ in scopes if info.role is not Role.IGNORED]
        for info, namespace in scopes:
            for name in info.code.co_names if info.role is Role.OWN else ():
                for value in (members[name] for members in (namespace, *own) if name in members):
                    found += self._named_by(value)
                    if type(value) in (str, tuple, list):
                        self._globals.append((name, value, info.code.co_filename))
        return list(dict.fromkeys(found))

    def _named_by(self, value: Any) -> list[CodeInfo]:
        cls = type(value)
        if issubclass(cls, dict) and all(map(_is_code, dict.values(value))):  # {"gelu": nn.GELU, ...}
            self._table_keys.update(key for key in dict.keys(value) if type(key) is str)
        value = value.__func__ if cls in (staticmethod, classmethod) else value
        info = code_of(value)[0] if inspect.isfunction(value) else None
        return [info] if info and info.role is Role.OWN else []

    def _spells(self, text: str) -> bool:
        """Whether the source has this very string, and does not mask it as a credential."""
        if any(text in info.literals for info in self._ran):
            return True
        if any(text in info.literals for info in self._functions) or text in self._table_keys:
            return True
        return _is_constant(text, self._declared)

    def _names(self, text: str) -> bool:
        """Whether the source spells it, has it as a name, or makes it as `f"layer{i}"` is made."""
        if any(text in info.names for info in self._ran) or text in self.registered:
            return True
        if any(text in info.names for info in self._functions) or text in self._table_keys:
            return True
        if _is_constant(text, self._declared) or _is_constant(text, self._globals):
            return True
        numbered = _NUMBERED.fullmatch(text)
        if numbered and all(map(self._names, filter(None, numbered.groups()))):
            return True
        return "." in text.strip(".") and all(map(self._names, text.split(".")))

    def words(self, others: Iterable[CodeInfo]) -> set[str]:
        """The words of all that the model's source and the `others` spell or name."""
        names = (name for info in (*self._functions, *others) for name in info.names)
        classes = (cls.__name__ for cls in self._classes)
        shown = (shown for shown in self._shown.values() if shown != HIDDEN)
        return words_of((*names, *classes, *shown, *self.registered, _PRINTED))


def public_docstring(cls: type) -> str:
    """The first paragraph of a class's docstring, unless it was filled in with words that its file lacks."""
    doc = cls.__doc__ if isinstance(cls.__doc__, str) else ""
    if not (opening := _first_paragraph(doc)):
        return ""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    if "-packages" not in file and not _is_spelled_in(opening, file):  # a library may generate its docstrings
        methods = (code_of(value)[0] for value in vars(cls).values() if inspect.isfunction(value))
        if not _is_spelled_in(opening, file, *{info.code.co_filename for info in methods if info}):
            return ""
    return _scrubbed_once(opening)


@lru_cache(maxsize=256)
def _first_paragraph(doc: str) -> str:
    return inspect.cleandoc(doc.strip().partition("\n\n")[0])


def _is_spelled_in(text: str, *files: str) -> bool:
    source = "".join(map("".join, map(linecache.getlines, files)))
    return text in source or all(word in source for word in re.findall(r"\w+", text))
