"""Where an op, a call or a failure stands in the source."""

from typing import NamedTuple

from shapetrace.records.schema import Call, Run, Span
from shapetrace.source import syntax


class SourceLocation(NamedTuple):
    """A position in the source, with the call that ran it. All fields are None where there is no source."""

    call: Call | None
    span: Span | None
    file: str | None
    line: int | None


def function_of(run: Run, call: Call) -> syntax.Function | None:
    if call.source is None:
        return None
    source = run.sources[call.source]
    return syntax.parse_function(source.text, source.first_line)


def location_of(run: Run, call_id: int | None, span: Span | None, stock: bool = False) -> SourceLocation:
    """The innermost place in the model's own code. Torch's counts if `stock`, or if there is no other."""
    fallback = None
    while call_id is not None:
        call = run.calls[call_id]
        if call.source is not None and span is not None:
            source = run.sources[call.source]
            place = SourceLocation(call, span, source.file, span[0])
            if stock or not source.stock:
                return place
            fallback = fallback or place
        call_id, span = call.parent, call.span
    return fallback or SourceLocation(None, None, None, None)


def expression_at(run: Run, place: SourceLocation) -> str | None:
    function = function_of(run, place.call) if place.call else None
    if function is None or place.span is None:
        return None
    node = function.node_at(place.span)
    return function.text_of(syntax.span_of(node) if node else place.span)
