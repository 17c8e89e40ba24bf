"""What sizes and tensors mean, for the tables of the overview and the pages. Annotations come first."""

import re
from collections.abc import Iterable

from msgspec import Struct

from shapetrace.analysis.glossary import tensors
from shapetrace.analysis.local_names import ScopedRun, size_texts
from shapetrace.analysis.phrases import Code, Phrase, phrase
from shapetrace.records.schema import Run
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.wording import Text, from_author
from shapetrace.source.size_texts import names_in

_MAX_OUTPUTS = 8


class SizeRow(Struct):
    """One size name with its value and meaning, in a table of axes."""

    name: str
    value: int
    definition: str  # in other names, or else the statement that computed it
    meaning: Text


def size_rows(analysed: AnalysedRun, names: Iterable[str]) -> list[SizeRow]:
    run = analysed.run
    return [
        SizeRow(name, run.sizes[name].value, _definition(run, name), _size_meaning(analysed, name))
        for name in names
    ]


def page_size_rows(page: AnalysedPage) -> list[SizeRow]:
    """The names in a page's shapes and costs that are neither settings nor axes of the model's inputs."""
    run, graph, analysed = page.run, page.graph, page.analysed
    shown = [*graph.steps.given, *(id for node in graph.nodes for id in node.step.outputs[:_MAX_OUTPUTS])]
    texts = dict.fromkeys(text for tensor in shown for text in size_texts(run, tensor) if text)
    counts = (page.cost.weights, page.cost.biases, page.cost.multiply_adds)
    texts |= dict.fromkeys(count.formula for count in counts if count.formula)
    own = run.names.variables if type(run) is ScopedRun else {}
    rows = []
    for name in dict.fromkeys(name for text in texts for name in names_in(text)):
        if name in run.sizes:
            rows += size_rows(analysed, [name] * (run.sizes[name].origin == "variable"))
        elif variable := own.get(name):
            given = from_author(analysed.words(analysed.annotations.axes.get(name)))
            # The name that other pages use, if there is one, tells the reader that they are the same.
            elsewhere = run.abbreviations.get(variable.size, variable.size)
            definition, sense = dict.fromkeys([elsewhere, variable.size]), analysed.glossary.sense(elsewhere)
            meaning = given or (
                analysed.say.of(_as_usual(phrase(f"glossary.{sense.key}"))) if sense else Text()
            )
            rows.append(SizeRow(name, variable.value, " = ".join(definition), meaning))
    return rows


def _definition(run: Run, name: str) -> str:
    size = run.sizes[name]
    if size.origin == "variable":
        return size.definition or (size.binding.code if size.binding else "")
    stem, indices = re.fullmatch(r"(.*?)((?:_\d+)*)", name, re.DOTALL).groups()  # type: ignore[union-attr]
    is_item = indices and type(run.settings.get(stem)) is list
    return stem + re.sub(r"_(\d+)", r"[\1]", indices) if is_item else ""


def _size_meaning(analysed: AnalysedRun, name: str) -> Text:
    run, size = analysed.run, analysed.run.sizes[name]
    sense = analysed.glossary.sense(name)
    meaning = from_author(analysed.words(analysed.annotations.axes.get(name))) or (
        sense and _as_usual(phrase(f"glossary.{sense.key}"))
    )
    # A name that the source does not spell so must say that, whatever else is known of it.
    if size.binding and size.binding.name != name:
        note = phrase("meaning.renamed", name=Code(size.binding.name), function=Code(size.binding.function))
        return analysed.say.sentences(meaning and _sentence(meaning), note)
    return analysed.say.of(meaning or _size_origin(run, name))


def _size_origin(run: Run, name: str) -> Phrase:
    size = run.sizes[name]
    if size.origin == "variable":
        binding = size.binding
        return (
            phrase("meaning.bound", function=Code(binding.function))
            if binding
            else phrase("meaning.computed")
        )
    for parameter, ids in run.inputs.items():
        for axes in (run.tensors[id].axes for id in ids):
            if name in axes:
                return phrase("meaning.input", axis=axes.index(name), name=Code(parameter))
    weight = next((each.label for each in run.tensors if each.label and name in each.axes), None)
    if weight:
        return phrase("meaning.weight", name=Code(weight))
    return phrase("meaning.setting") if size.origin == "setting" else phrase("meaning.given")


class TensorMeanings:
    """Describes the rows of one page's table of inputs and outputs, from the top down."""

    def __init__(self, page: AnalysedPage) -> None:
        self._page = page
        self._above: tuple[int, Phrase | None] = 0, None  # the last row described, and what it holds

    def of(self, row: int, tensor: int, is_result: bool, is_unused: bool) -> Text:
        """For an argument or a result that the annotations say nothing of."""
        page, run = self._page, self._page.run
        usual = tensors.usual_meaning(run, tensor) if len(page.variant.calls) == 1 else None
        holds = _as_usual(usual) if usual else tensors.contents(page.analysed.glossary, run, tensor)
        above, self._above = self._above, (row, holds)
        if holds and above == (row - 1, holds):
            holds = phrase("meaning.likewise")
        if not is_result:
            origin = tensors.origin(run, page.call, tensor)
        elif tensor in run.outputs:
            origin = phrase(
                "tensor_origin.one_output" if len(set(run.outputs)) > 1 else "tensor_origin.output"
            )
        else:
            origin = None
        sentences = [_sentence(each) for each in (holds, origin) if each]
        return page.say.sentences(*sentences, *[phrase("page.values_unused")] * is_unused)


def _as_usual(meaning: Phrase) -> Phrase:
    return phrase("meaning.usual", meaning=meaning)


def _sentence(words: Phrase | Text) -> Phrase:
    return phrase("meaning.sentence", words=words)
