"""Takes private strings out of a finished run. `Vocabulary` says which strings are public.

The observers store what they see. This is the one pass over it, before anything can be written.
"""

import re
from collections.abc import Container, Iterable, Mapping
from functools import cache
from itertools import count
from operator import itemgetter
from typing import Any

from torch import nn

from shapetrace.capture.encoding import DictKey
from shapetrace.capture.messages import Message, public_description, public_message, without_hidden
from shapetrace.capture.vocabulary import Vocabulary
from shapetrace.privacy import HIDDEN, HIDDEN_KEY, names_a_credential
from shapetrace.records.schema import Call, Notice, Op, Run, Value

_SMALLEST_PIN = 1000
_VALUE = itemgetter(2)
_PATTERN = re.compile(r"[\w\s,.()…*]*->[\w\s,.()…*]*")


class Redactor:
    """Cleans one run when its recording ends, and afterwards the settings that are stored with it."""

    def __init__(self, typed: Mapping[str, Any] | None = None) -> None:
        """`typed` are the settings from the command line."""
        self.vocabulary = Vocabulary(typed or {})
        self._keywords: dict[str, str] = {}  # those that are hidden, each with its mark
        self._has_hidden = False
        self._addresses: Container[int] = ()

    def clean(
        self,
        run: Run,
        failure: Message | None,
        layers: Mapping[tuple[type, str], nn.Module],
        has_unregistered: bool,
        addresses: Container[int],
    ) -> None:
        """`layers` are the stock layers that ran, one for each class and description.

        `has_unregistered`: some module or tensor was found outside torch's tables of them.
        """
        self._addresses = addresses
        ops = [
            op
            for op in run.ops
            if _holds_text(op.args) or op.escapes or (op.kwargs and _holds_text(op.kwargs.values()))
        ]
        for op in ops:
            if "einsum" in op.name or "einops" in op.name:
                self._allow_pattern(op)
        for op in ops:
            op.args, op.result = self._value(op.args), self._value(op.result)
            op.kwargs = {key: self._value(value) for key, value in op.kwargs.items()}
        for call in run.calls:
            self._clean_call(call)
        if has_unregistered or self._keywords:
            self._clean_paths(run)
        if not all(map(str.isidentifier, run.inputs)):
            run.inputs = {self._keyword(name): tensors for name, tensors in run.inputs.items()}
        self._clean_descriptions(run, layers)
        self._clean_errors(run, failure)
        self._announce(run)

    def hide_size_names(self, run: Run, keys: Mapping[str, Iterable[str]]) -> None:
        """`keys` are the keys of dicts that each size's name was made of, as `alice` in `{"alice": 3}`."""
        hidden = [name for name in run.sizes if not all(map(self.vocabulary.is_name, keys.get(name, ())))]
        if not hidden:
            return
        self._has_hidden = True
        free = (name for place in count() if (name := f"size_{place}") not in run.sizes)
        marks = dict(zip(hidden, free))

        @cache
        def public(text: str) -> str:
            return re.sub(r"\w+", lambda word: marks.get(word[0], word[0]), text)

        for tensor in run.tensors:
            tensor.axes = tuple(text and public(text) for text in tensor.axes)
        for size in run.sizes.values():
            size.definition = size.definition and public(size.definition)
        run.sizes = {public(name): size for name, size in run.sizes.items()}
        for variable in run.variables:
            variable.size = public(variable.size)
        for loop in run.loops:
            loop.size = loop.size and public(loop.size)
        for each in run.scrambles or ():
            each.names, each.sizes = tuple(map(public, each.names)), tuple(map(public, each.sizes))
        run.abbreviations = {public(long): public(short) for long, short in run.abbreviations.items()}

    def store_settings(self, run: Run, settings: dict[str, Value]) -> None:
        run.settings = {
            name if name.replace(".", "_").isidentifier() else self._key(name, place): self._value(
                value, name
            )
            for place, (name, value) in enumerate(settings.items())
        }
        self._announce(run)

    def _clean_descriptions(self, run: Run, layers: Mapping[tuple[type, str], nn.Module]) -> None:
        for (_, text), layer in layers.items():
            if text and (public := public_description(layer, text, self.vocabulary)) != text:
                self._has_hidden = True
                for call in run.calls:
                    call.settings = public if call.settings == text else call.settings

    def _clean_errors(self, run: Run, failure: Message | None) -> None:
        for op in run.ops:
            if op.error is not None:  # torch knows no strings but those that the op was given
                op.error = without_hidden(op.error, self.vocabulary)
        if run.error and failure:
            worded_by_op = None if run.error.op is None else run.ops[run.error.op].error
            public = worded_by_op or public_message(failure, self.vocabulary)
            self._has_hidden |= public != failure.text
            run.error.message = public + run.error.message

    def _announce(self, run: Run) -> None:
        if self._has_hidden and Notice("hidden_text") not in run.notices:
            run.notices.append(Notice("hidden_text"))

    def _allow_pattern(self, op: Op) -> None:
        """The pattern of an einsum or einops call is the op's meaning, however it was put together."""
        for text in op.args:
            if type(text) is str and (op.error is None or _PATTERN.fullmatch(text)):
                self.vocabulary.allow(text)

    def _clean_call(self, call: Call) -> None:
        if not all(map(str.isidentifier, call.arguments)):
            call.arguments = {self._keyword(name): value for name, value in call.arguments.items()}
        if _holds_text((call.result, *call.arguments.values())):
            call.arguments = {name: self._if_needed(value, name) for name, value in call.arguments.items()}
            call.result = self._if_needed(call.result, "return")
        for noted in (call.bindings, call.conditions):
            if noted and _holds_text(map(_VALUE, noted)):
                noted[:] = [(visit, name, self._if_needed(value, name)) for visit, name, value in noted]
        for quiet in call.quiet_calls:
            self._clean_call(quiet)

    def _clean_paths(self, run: Run) -> None:
        """A tensor or module that the model keeps in a plain dict has that dict's key in its path."""
        paths = {tensor.label for tensor in run.tensors if tensor.label} | {call.path for call in run.calls}
        paths.update(name for parameter in run.parameters for name in parameter.names)
        parts = set(".".join(paths).split(".")) - self.vocabulary.registered
        hidden = sorted(
            part for part in parts if part and not part.isdecimal() and not self.vocabulary.is_name(part)
        )
        if not (hidden or self._keywords):
            return
        self._has_hidden = True
        marks = {part: f"{HIDDEN_KEY}{place}" for place, part in enumerate(hidden)}
        public = {path: ".".join(marks.get(part, part) for part in path.split(".")) for path in paths}
        for tensor in run.tensors:
            tensor.label = tensor.label and public[tensor.label]
            tensor.names = tuple(self._keywords.get(name, name) for name in tensor.names)
        for call in run.calls:
            call.path = public[call.path]
        for parameter in run.parameters:
            parameter.names = tuple(map(public.__getitem__, parameter.names))

    def _if_needed(self, value: Value, name: str) -> Value:
        return self._value(value, name) if _holds_text((value,)) else value

    def _value(self, value: Value, name: str = "") -> Value:
        cls = type(value)
        if cls is str:
            shown = self.vocabulary.shown(value)
            self._has_hidden |= shown == HIDDEN
            return shown
        if cls is list:
            return [self._value(item, name) for item in value]
        if cls is dict and "fields" in value:
            fields = {
                self._field(key, place): self._value(item, key)
                for place, (key, item) in enumerate(value["fields"].items())
            }
            return {"object": value["object"], "fields": fields}
        if cls is int and value >= _SMALLEST_PIN and name:  # an op's own arguments have no name here
            if self._is_address(value):
                return {"text": "int"}
            if names_a_credential(name):
                self._has_hidden = True
                return HIDDEN
        return value

    def _field(self, key: str, place: int) -> str:
        if type(key) is DictKey:
            return self._key(key, place)
        return f"{HIDDEN_KEY}{place}" if key.isdecimal() and self._is_address(int(key)) else key

    def _key(self, key: str, place: int) -> str:
        key = "".join(key)  # no longer a `DictKey`
        if self.vocabulary.is_name(key):
            return key
        self._has_hidden = True
        self.vocabulary.hidden.add(key)
        return f"{HIDDEN_KEY}{place}"

    def _keyword(self, name: str) -> str:
        """A keyword is a parameter's name, unless it cannot be one: then it is a key of some `**batch`."""
        if name.isidentifier() or self.vocabulary.is_name(name):
            return name
        return self._keywords.setdefault(name, self._key(name, len(self._keywords)))

    def _is_address(self, number: int) -> bool:
        """As `x.data_ptr()` gave, or of the form that `id(x)` has. A round number is none."""
        is_round = number % 10**6 == 0 or number.bit_count() == 1
        is_like_id = 1 << 32 < number < 1 << 48 and number % 16 == 0 and not is_round
        return is_like_id or (number > 0 and number in self._addresses)


def _holds_text(values: Iterable[Value]) -> bool:
    """Or a long number. Few records do, and this test is far quicker than rebuilding their values."""
    for value in values:
        cls = type(value)
        if cls is dict:
            if "fields" in value and (
                not all(map(_is_field_name, value["fields"])) or _holds_text(value["fields"].values())
            ):
                return True
        elif cls is str or (cls is list and _holds_text(value)) or (cls is int and value >= _SMALLEST_PIN):
            return True
    return False


def _is_field_name(key: str) -> bool:
    return type(key) is str and key.isidentifier()
