"""Choosing an op's words in `ops.toml`, and filling their fields.

An entry's wording key selects the words in the tables `op_title`, `op_sentence` and `op_remark`. Conditions
may follow the key, as in `"topk largest=False"`. The first title and the first sentence whose conditions hold
and whose fields can be filled are used, and every such remark.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from shapetrace.analysis.meaning import fields
from shapetrace.analysis.meaning.op_roles import OpRoles, Unstated
from shapetrace.analysis.phrases import Phrase, catalogue_file, fields_in, phrase

NOTHING = phrase("sentence.nothing")
"""The sentence of a step whose expression and shapes say it all."""


class OpDescription(NamedTuple):
    """A title with its sentence. `family` is what the op turned out to be, where its entry cannot say."""

    title: Phrase
    sentence: Phrase
    family: str | None = None


def _table(name: str) -> dict[str, str]:
    """Every language has the same keys and fields, so the English stands for all."""
    return catalogue_file("en", "ops.toml")[name]


@cache
def has_words(key: str) -> bool:
    table, _, entry = key.partition(".")
    return entry in _table(table)


@cache
def _fields_in(key: str) -> tuple[str, ...]:
    table, _, entry = key.partition(".")
    return fields_in(_table(table)[entry])


def filled(op: OpRoles, key: str, /, **given: object) -> Phrase:
    """It gets only the fields that it prints, so that titles which read the same are equal."""
    values = {name: given[name] if name in given else fields.value_of(op, name) for name in _fields_in(key)}
    return phrase(key, **values)


def words(op: OpRoles, key: str, family: str | None = None, /, **given: object) -> OpDescription:
    """What stands under one key in the table `title`, and in `sentence` if anything does."""
    sentence = filled(op, f"sentence.{key}", **given) if has_words(f"sentence.{key}") else NOTHING
    return OpDescription(filled(op, f"title.{key}", **given), sentence, family)


@cache
def _variants(table: str) -> dict[str, list[str]]:
    variants = defaultdict(list)
    for entry in _table(table):
        variants[entry.split()[0]].append(entry)
    return dict(variants)


def own_words(op: OpRoles, table: str) -> Iterator[Phrase]:
    """Those under the op's wording key that apply to this call, in the table's order."""
    for entry in _variants(table).get(op.bound.entry.wording, ()) if op.bound.entry else ():
        if all(fields.holds(op, condition) for condition in entry.split()[1:]):
            try:
                yield filled(op, f"{table}.{entry}")
            except Unstated:
                continue


def in_sequence(*sentences: Phrase) -> Phrase:
    """Several sentences as one."""
    first, *others = [sentence for sentence in sentences if sentence != NOTHING] or [NOTHING]
    return phrase("sentence.both", first=first, second=in_sequence(*others)) if others else first
