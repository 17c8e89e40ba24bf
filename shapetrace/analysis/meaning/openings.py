"""The sentence that opens a page: its author's, or one made from what the call computes."""

import ast
import re
from collections.abc import Callable
from functools import reduce

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.meaning.steps import StepWords, bare, is_simple
from shapetrace.analysis.meaning.topics import MAJOR, leading
from shapetrace.analysis.page.graph import PageGraph
from shapetrace.analysis.page.steps import outputs_of
from shapetrace.analysis.phrases import Code, Phrase, phrase, shape_in_names

_MAX_TOPICS = 5
_MAX_TITLES = 3
_MAX_RESULTS = 3
_MAX_SHAPE = 44  # characters; past that, numbers read better than formulas
_TOLD_BY_TITLE = ("residual", "downsampling", "upsampling")  # ideas whose sentences say only how
_END_OF_OPENING = re.compile(r"\n\s*\n|\n\s*(?::param|Args:|Parameters|Paper link|Reference)")
_NO_SUMMARY = re.compile(
    r"[:\-@]|([\w ,]{1,20}|\w+)\s*[:(\[]|((the )?forward|parameters|args|expects)\b"
    r"|(based on|\w+ from) .*http",
    re.IGNORECASE,
)
_ENOUGH_WORDS = re.compile(r"(\S+\s+){3}\S|[\u4e00-\u9fff]{4}")


def docstring_opening(graph: PageGraph) -> str | None:
    """The first paragraph of the module's or the function's docstring, if it says what the code does."""
    call, function = graph.call, graph.steps.function
    if call.source is not None and graph.run.sources[call.source].stock:
        return None
    own = (ast.get_docstring(function.tree) or "") if function else ""
    for doc in (call.doc, own) if call.module else (own,):
        opening = " ".join(_END_OF_OPENING.split(doc.strip())[0].split()).removeprefix('" ')
        # Many docstrings open with their arguments, shapes or credits, or only repeat the name.
        is_of_argument = opening.partition(" is ")[0] in call.arguments
        if _ENOUGH_WORDS.search(opening) and not (_NO_SUMMARY.match(opening) or is_of_argument):
            return opening
    return None


def derived_opening(words: StepWords, titles: Callable[[], list[Phrase]]) -> Phrase | None:
    """The sentence of the idea that the call is; else its result, with its topics or its groups' `titles`."""
    call, contents = words.graph.call, words.contents
    told = None if call.raised else contents.idea_of(call, words.scope)
    if told and told.sentence and told.idea.kind not in _TOLD_BY_TITLE:
        return told.sentence
    topics = contents.topics(words.tree.invocations[call.id])
    labels = leading(topics, _MAX_TOPICS)
    result = _result(words)
    if told and told.sentence and (branch := contents.branch_of(told.idea, _MAX_TITLES)):
        return _after(result, phrase("opening.residual", topics=branch))
    is_plain = len(labels) <= _MAX_TITLES and all(topic.rank < MAJOR and not topic.layer for topic in topics)
    steps = [told.title] if told else list(map(bare, titles())) if is_plain else []
    if 0 < len(steps) <= _MAX_TITLES and all(map(is_simple, steps)):
        return _after(result, _in_turn(steps))
    if labels:
        return _after(result, phrase("opening.topics", topics=labels, count=len(labels)))
    return result or (_in_turn(steps[:_MAX_TITLES]) if steps else None)


def _after(result: Phrase | None, means: Phrase) -> Phrase:
    return phrase("sentence.both", first=result, second=means) if result else means


def _in_turn(titles: list[Phrase]) -> Phrase:
    steps = reduce(lambda first, second: phrase("opening.next", first=first, second=second), titles)
    return phrase("opening.steps", steps=steps, count=len(titles))


def _result(words: StepWords) -> Phrase | None:
    """What the call makes of the first input whose values it reads: the model's task, or else the shapes."""
    graph, run = words.graph, words.run
    read = (g for g in graph.steps.given.values() if any(edge.kind == "values" for edge in graph.out_of[g]))
    given, results = next(read, None), list(dict.fromkeys(outputs_of(graph.call)))
    if given is None or not given.name or not results:
        return None
    if task := _task(words, given.tensor, results[0]):
        return task
    held = (each for each in graph.steps.given.values() if each.name == given.name)
    if len({run.tensors[each.tensor].shape for each in held}) > 1:
        return None  # a list of feature maps has no one shape
    shapes = [shape_in_names(run, tensor) for tensor in (given.tensor, *results[:_MAX_RESULTS])]
    if max(len(shape.text) for shape in shapes) > _MAX_SHAPE:
        shapes = [Code(str(run.tensors[tensor].shape)) for tensor in (given.tensor, *results[:_MAX_RESULTS])]
    old, *new = (phrase("opening.scalar") if shape.text == "()" else shape for shape in shapes)
    more = [phrase("opening.more")] * (len(results) > _MAX_RESULTS)
    key = "opening.same" if new == [old] else "opening.change"
    return phrase(key, name=Code(given.name), old=old, new=(*new, *more))


def _task(words: StepWords, given: int, result: int) -> Phrase | None:
    """Of a call that does all of the model's work on its input, if the names of the axes tell."""
    run, glossary, own = words.run, words.glossary, ops_in(words.graph.call)
    if run.tensors[given].kind != "input" or any(op.multiply_adds and op.id not in own for op in run.ops):
        return None
    old, new = (
        {
            sense.key: Code(name)
            for name in run.tensors[tensor].axes
            if name and (sense := glossary.sense(name))
        }
        for tensor in (given, result)
    )
    if "past" in old and "horizon" in new and "horizon" not in old:
        return phrase("opening.forecast", old=old["past"], new=new["horizon"])
    shape = run.tensors[result].shape
    kind = glossary.kind(result, -1) if shape else None
    return phrase(f"opening.{kind}", count=shape[-1]) if kind in ("class", "vocabulary") else None
