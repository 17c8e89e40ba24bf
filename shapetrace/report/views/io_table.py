"""A page's table of inputs and outputs as plain data."""

from msgspec import Struct

from shapetrace.records.schema import Value, tensor_in
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.labels import leaves, shape_of, shortened, value_text
from shapetrace.report.views.meanings import TensorMeanings
from shapetrace.report.wording import Text, from_author

_MAX_ROWS = 48  # of arguments, and as many of results


class IoRow(Struct):
    """One argument or result, or all the arguments that are None."""

    is_result: bool
    name: str
    value: str  # a shape with its axes, or a Python value
    dtype: str
    meaning: Text


def _is_unused(page: AnalysedPage, tensor: int) -> bool:
    given = page.graph.steps.given[tensor]
    return not page.call.raised and all(edge.kind != "values" for edge in page.graph.out_of[given])


def _row(
    page: AnalysedPage, meanings: TensorMeanings, place: int, is_result: bool, name: str, value: Value
) -> IoRow:
    run, tensor, annotated = page.run, tensor_in(value), page.notes.tensors
    variable = page.graph.steps.names.get(tensor) if is_result and tensor is not None else None
    is_local = variable and variable not in page.call.arguments
    words = annotated.get(name) or (annotated.get(variable) if variable and is_local else None)
    meaning = from_author(page.analysed.words(words))
    if tensor is None:
        return IoRow(is_result, name, shortened(value_text(run, value), 120), "", meaning)
    meaning = meaning or meanings.of(place, tensor, is_result, not is_result and _is_unused(page, tensor))
    label = f"{name} ({variable})" if variable else name
    return IoRow(is_result, label, str(shape_of(run, tensor)), run.tensors[tensor].dtype, meaning)


def _rows(page: AnalysedPage, is_result: bool, parts: list[tuple[str, Value]]) -> list[IoRow]:
    meanings = TensorMeanings(page)
    rows = [_row(page, meanings, place, is_result, *part) for place, part in enumerate(parts[:_MAX_ROWS])]
    absent = [row for row, (_, value) in zip(rows, parts) if value is None and not row.meaning]
    if len(absent) > 1:
        together = IoRow(is_result, ", ".join(row.name for row in absent), "None", "", Text())
        rows = [*(row for row in rows if row not in absent), together]
    return rows + [IoRow(is_result, "…", "", "", more) for more in page.say.more(len(parts) - _MAX_ROWS)]


def io_rows(page: AnalysedPage) -> list[IoRow]:
    call = page.call
    arguments = [leaf for name, value in call.arguments.items() for leaf in leaves(name, value)]
    results = [] if call.raised else leaves("return", call.result)
    return _rows(page, False, arguments) + _rows(page, True, results)
