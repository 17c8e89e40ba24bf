"""The sentence that opens a page: its author's, or one made from what the call computes."""

import ast
import re
from collections.abc import Callable

from shapetrace.analysis.meaning.contents import MAJOR, leading
from shapetrace.analysis.meaning.steps import StepWords, bare, is_simple
from shapetrace.analysis.page.graph import PageGraph
from shapetrace.analysis.page.steps import outputs_of
from shapetrace.analysis.phrases import Code, Phrase, phrase, shape_in_names

_MAX_TOPICS = 5
_MAX_TITLES = 3
_MAX_RESULTS = 3
_MAX_SHAPE = 44  # characters; past that, numbers read better than formulas
_END_OF_OPENING = re.compile(r"\n\s*\n|\n\s*(?::param|Args:|Parameters|Paper link|Reference)")
_NO_SUMMARY = re.compile(r"[:\-@]|[\w ,]{1,20}\s*[:(\[]|((the )?forward|parameters|args)\b", re.IGNORECASE)
_ENOUGH_WORDS = re.compile(r"(\S+\s+){3}\S|[\u4e00-\u9fff]{4}")


def docstring_opening(wiring: PageGraph) -> str | None:
    """The first paragraph of the module's or the function's docstring, if it says what the code does."""
    call, function = wiring.call, wiring.steps.function
    if call.source is not None and wiring.run.sources[call.source].stock:
        return None
    own = (ast.get_docstring(function.tree) or "") if function else ""
    for doc in (call.doc, own) if call.module else (own,):
        opening = " ".join(_END_OF_OPENING.split(doc.strip())[0].split())
        # Many docstrings open with a list of arguments or shapes, or only repeat the name.
        if _ENOUGH_WORDS.search(opening) and not _NO_SUMMARY.match(opening):
            return opening
    return None


def derived_opening(words: StepWords, titles: Callable[[], list[Phrase]]) -> Phrase | None:
    """The sentence of the idea that the call is; else its topics, or failing those its groups' `titles`."""
    call, contents = words.wiring.call, words.contents
    told = None if call.raised else contents.idea_of(call, words.scope)
    if told and told.sentence and told.idea.role != "residual":  # which says nothing of its branch
        return told.sentence
    topics = contents.topics(words.tree.invocations[call.id])
    labels = leading(topics, _MAX_TOPICS)
    if told or (
        len(labels) <= _MAX_TITLES and all(topic.rank < MAJOR and not topic.layer for topic in topics)
    ):
        steps = [told.title] if told else list(map(bare, titles()))
        if 0 < len(steps) <= _MAX_TITLES and all(map(is_simple, steps)):
            return _between_shapes(words, "opening.steps", steps=_in_turn(steps))
    opening = (
        _between_shapes(words, "opening.topics", topics=labels)
        if labels
        else _between_shapes(words, "opening.bare")
    )
    if opening is None and (steps := titles()[:_MAX_TITLES]):
        return phrase("opening.steps_alone", steps=_in_turn(steps))
    return opening


def _in_turn(titles: list[Phrase]) -> Phrase:
    first, *others = titles
    return phrase("opening.next", first=first, second=_in_turn(others)) if others else first


def _between_shapes(words: StepWords, key: str, **fields: object) -> Phrase | None:
    """It names the first input whose values are read, and the results."""
    wiring, run = words.wiring, words.run
    read = (g for g in wiring.steps.given.values() if any(wire.kind == "values" for wire in wiring.out_of[g]))
    given, results = next(read, None), list(dict.fromkeys(outputs_of(wiring.call)))
    if given is None or not given.name or not results:
        return phrase(f"{key}_alone", **fields) if fields else None
    shapes = [shape_in_names(run, tensor) for tensor in (given.tensor, *results[:_MAX_RESULTS])]
    if max(len(shape.text) for shape in shapes) > _MAX_SHAPE:
        shapes = [Code(str(run.tensors[tensor].shape)) for tensor in (given.tensor, *results[:_MAX_RESULTS])]
    old, *new = (phrase("opening.scalar") if shape.text == "()" else shape for shape in shapes)
    key += "_same" if new == [old] else "_change"
    more = [phrase("opening.more")] * (len(results) > _MAX_RESULTS)
    return phrase(key, name=Code(given.name), old=old, new=(*new, *more), **fields)
