"""Where in the source something ran or a tensor was made, as text for any view that points there."""

from shapetrace.analysis.locations import expression_at, location_of
from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Call, Op, Run, Span, Tensor
from shapetrace.report.views.labels import shortened
from shapetrace.report.wording import Text, Wording
from shapetrace.source.syntax import one_line


def located(run: Run, call: int | None, span: Span | None, stock: bool = False) -> tuple[str, str]:
    """The file and line, and the expression on one line. Torch's own source counts if `stock`."""
    place = location_of(run, call, span, stock)
    expression = shortened(one_line(expression_at(run, place) or ""), 160)
    return (f"{place.file}:{place.line}" if place.file else ""), expression


def place_and_expression(run: Run, step: Op | Call, stock: bool = True) -> tuple[str, str]:
    """A step with no source goes by its name."""
    place, expression = located(run, step.call if isinstance(step, Op) else step.parent, step.span, stock)
    return place, expression or step.name


def maker_of(run: Run, tensor: Tensor) -> Op | Tensor:
    """The op that made or last wrote a tensor, or else the tensor from outside the run that it is."""
    if (maker := tensor.op if tensor.op is not None else next(reversed(tensor.writes), None)) is not None:
        return run.ops[maker]
    return maker_of(run, run.tensors[tensor.sources[0]]) if tensor.sources else tensor


def origin_of(run: Run, say: Wording, tensor: Tensor) -> Text:
    if isinstance(maker := maker_of(run, tensor), Tensor):
        return say.text(f"origin.{maker.kind}")
    place, expression = place_and_expression(run, maker, stock=False)
    key = "origin.made" if place else "origin.made_by"
    return say.text(key, expression=Code(expression), place=Code(place))
