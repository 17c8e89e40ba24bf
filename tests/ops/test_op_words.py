"""The words of every op in every case: they can be made in each language, and agree with the record."""

import math
import re
from contextlib import suppress
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from op_cases import CASES
from op_spellings import bound, spellings

import shapetrace
from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.meaning.descriptions import NO_CHANGE, Describer
from shapetrace.analysis.meaning.fields import FIELDS
from shapetrace.analysis.phrases import Code, Phrase, catalogue_file
from shapetrace.ops import BoundOp
from shapetrace.ops.registry import ENTRIES
from shapetrace.report.options import LANGUAGES
from shapetrace.report.wording import Wording

pytestmark = pytest.mark.filterwarnings("ignore", "error::shapetrace.ops.EntryFault")
each_case = pytest.mark.parametrize("name", CASES)


def described(op):
    return Describer(CallTree(op.run)).describe(op.op)


@cache
def plain_calls(name):
    return [(op, described(op)) for (_, op), *_ in spellings(CASES[name])]


def calls_with_a_short_axis(name):
    """Formulas simplify where an axis has size 1. Each size in the case is cut to that in turn."""
    calls = []
    for (spelling, _), *_ in spellings(CASES[name])[:1]:
        if len(spelling.tensors) > 3 or not all(tensor.is_floating_point() for tensor in spelling.tensors):
            continue  # torch can crash on indices, states and weights that no longer fit
        if name.startswith("native_"):
            continue  # these leave the checks to their callers
        for size in {size for tensor in spelling.tensors for size in tensor.shape}:
            cut = [t[tuple(slice(1 if n == size else n) for n in t.shape)] for t in spelling.tensors]
            with suppress(RuntimeError, ValueError, IndexError, TypeError, AssertionError, ZeroDivisionError):
                run = shapetrace.trace(
                    lambda given, call=spelling: call(given), ([t.clone() for t in cut],)
                ).run
                calls += [BoundOp(run, op) for op in run.ops[-1:]]
    return [(op, described(op)) for op in calls]


def phrases_in(value):
    if isinstance(value, Phrase):
        yield value
        for _, field in value.fields:
            yield from phrases_in(field)
    elif isinstance(value, tuple):
        for item in value:
            yield from phrases_in(item)


def sizes(code):
    """The cases' axes have no names, so sizes are numbers."""
    return [int(number) for number in re.findall(r"\d+", code.text)]


def places(axes):
    return [axis["position"] for axis in (axes if isinstance(axes, tuple) else (axes,))]


def is_among(stated, shape):
    remaining = iter(shape)
    return all(size in remaining for size in stated)


@each_case
def test_all_spellings_read_the_same_in_each_language(name):
    for (_, first), *others in spellings(CASES[name]):
        description = described(first)
        assert all(described(op) == description for _, op in others)
        for say in map(Wording, LANGUAGES):
            title, sentence = (str(say.of(part)) for part in (description.title, description.sentence))
            assert title and not re.search(r"[{}]|None|  ", title + sentence)
            assert sentence.endswith((".", "。")) or not sentence


@each_case
def test_the_sizes_and_axes_that_are_stated_are_the_recorded_ones(name):
    for op, description in plain_calls(name) + calls_with_a_short_axis(name):
        operands = [operand.shape for operand in op.operands]
        results = [op.run.tensors[tensor].shape for tensor in op.op.outputs]
        for phrase in phrases_in((description.title, description.sentence)):
            for field, value in phrase.fields:
                if field == "shape":
                    assert tuple(sizes(value)) in results, phrase
                elif field in ("old_shape", "weight"):
                    assert tuple(sizes(value)) in operands, phrase
                elif field in ("old", "old_positions", "old_features"):
                    assert any(is_among(sizes(value), shape) for shape in operands), phrase
                elif field in ("new", "new_positions", "new_features", "last_size", "window_count"):
                    assert any(is_among(sizes(value), shape) for shape in results), phrase
                elif field == "position":
                    assert value < max(map(len, operands + results)), phrase
            check_claims(phrase, op, operands, results)


def check_claims(phrase, op, operands, results):
    """What particular sentences imply for the shapes and the values."""
    key, fields = phrase.key, dict(phrase.fields)
    values = [op.run.tensors[tensor].values for tensor in (*op.op.inputs[:1], *op.op.outputs[:1])]
    if key in NO_CHANGE or key in ("sentence.reshape", "title.add_axis", "title.drop_axis"):
        assert None in values or values[0].data == values[1].data
    if key in ("title.move_last", "title.swap", "title.reorder", "title.rearrange", "title.split_axis"):
        assert sorted(values[0].array().ravel().tolist(), key=abs) == sorted(
            values[1].array().ravel().tolist(), key=abs
        )
    if key == "sentence.reduce":
        left = [size for axis, size in enumerate(operands[0]) if axis not in places(fields["axes"])]
        assert math.prod(left) == math.prod(results[0])
    if key == "sentence.reduce_groups":
        assert fields["count"] * math.prod(results[0]) == math.prod(operands[0])
    if key == "sentence.pad":
        margins = dict(fields["margins"].fields)
        added = sum(sizes(margins["before"]) + sizes(margins["after"]))
        assert [size + added for size in sizes(fields["old"])] == sizes(fields["new"])
    if key == "sentence.cat":
        assert sum(sizes(fields["parts"])) in results[0]
    if key == "op_sentence.image_patches":
        assert sizes(fields["last_size"]) == [results[0][-1]]
    if key == "op_sentence.unfold":
        (length,), (size,), (step,) = (sizes(fields[name]) for name in ("old", "size", "step"))
        assert sizes(fields["window_count"]) == [(length - size) // step + 1]
    if key.startswith("op_sentence.conv ") and "window" in fields and isinstance(fields["window"], Code):
        assert tuple(sizes(fields["window"])) == op.arguments["weight"].shape[2:]


@each_case
def test_an_op_without_a_formula_gets_only_its_name(name):
    for op, description in plain_calls(name):
        if op.op.outputs and not op.op.escapes and op.formula() is None:
            assert description.sentence.key in ("sentence.nothing", "sentence.empty")


def test_all_own_words_belong_to_an_entry_and_name_what_it_has():
    parameters = {}
    for entry in (entry for forms in ENTRIES.values() for entry in forms):
        parameters.setdefault(entry.wording, set()).update(entry.signature.kinds)
    for table in ("op_title", "op_sentence", "op_remark"):
        for key, words in catalogue_file("en", "ops.toml")[table].items():
            wording, *conditions = key.split()
            names = [condition.partition("=")[0] for condition in conditions] + re.findall(
                r"\{(\w+)\}", words
            )
            known = {*FIELDS, *parameters[wording], *(f"{name}_summed" for name in parameters[wording])}
            assert set(names) <= known, key


def test_an_entry_and_its_words_are_all_that_a_new_op_needs():
    description = described(bound(F.pixel_shuffle, torch.randn(1, 8, 3, 5), 2))
    assert [str(Wording(lang).of(description.sentence)) for lang in ("en", "zh")] == [
        "Spreads each pixel's channels over a block of 2 × 2 pixels: (1, 8, 3, 5) → (1, 2, 6, 10). "
        "No value changes.",
        "把每个像素的通道铺开到 2 × 2 个像素上：(1, 8, 3, 5) → (1, 2, 6, 10)，数值不变。",
    ]
