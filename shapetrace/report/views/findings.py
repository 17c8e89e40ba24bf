"""The overview's findings in words, each with the step that shows it."""

from collections.abc import Iterator

from msgspec import Struct

from shapetrace.analysis import findings
from shapetrace.analysis.findings import DroppedResults
from shapetrace.analysis.page.steps import outputs_of
from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Call, Op, Run, tensor_in
from shapetrace.report.views.addresses import page_and_address
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import leaves, shape_of
from shapetrace.report.views.places import origin_of, place_and_expression
from shapetrace.report.wording import Text

_MAX_LISTED = 8
_MAX_RESULTS = _MAX_SHAPES = 3


class Finding(Struct):
    """One entry of the overview's findings, such as an unused input, with where the report shows it."""

    text: Text
    page: str | None = None
    address: str | None = None


def _at(analysed: AnalysedRun, step: Op | Call, key: str, **fields: object) -> Finding:
    place, expression = place_and_expression(analysed.run, step)
    text = analysed.say.text(key, expression=Code(expression), place=Code(place), **fields)
    return Finding(text, *page_and_address(analysed, step))


def _unused(analysed: AnalysedRun) -> Iterator[Finding]:
    run, say = analysed.run, analysed.say
    if inputs := findings.unused_inputs(analysed.flow):
        yield Finding(
            say.text("finding.unused_inputs", names=say.some(inputs, _MAX_LISTED), count=len(inputs))
        )
    # With gradients, they are among those that the loss never reaches.
    statuses = zip(run.parameters, run.backward.parameters if run.backward else ())
    told = {parameter.names[0] for parameter, gradient in statuses if gradient.status == "unreached"}
    if parameters := [path for path in findings.unused_parameters(run) if path not in told]:
        is_short = len(parameters) <= _MAX_LISTED
        names = say.some(parameters if is_short else findings.as_modules(run, parameters), _MAX_LISTED)
        key = "finding.unused_parameters" if is_short else "finding.unused_modules"
        yield Finding(say.text(key, names=names, count=len(parameters)))


def _result_name(run: Run, step: Op | Call, place: int) -> str:
    """One of several results goes by the callee's variable, else the caller's, else its subscript."""
    outputs = outputs_of(step)
    if len(outputs) == 1:
        return ""
    tensor = outputs[place]
    if isinstance(step, Op):
        calls, subscript = [run.calls[step.call]], f"[{place}]"
    else:
        calls = [step, run.calls[step.parent or 0]]
        subscript = next((path for path, part in leaves("", step.result) if tensor_in(part) == tensor), "")
    names = (name for call in calls for _, name, value in call.bindings if tensor_in(value) == tensor)
    return next((name for name in names if name != "_"), subscript)


def _dropped(analysed: AnalysedRun, dropped: DroppedResults) -> Finding:
    run, say, steps = analysed.run, analysed.say, dropped.steps
    results = []
    for place in dropped.places[:_MAX_RESULTS]:
        shapes = [*dict.fromkeys(shape_of(run, outputs_of(step)[place]).numbers for step in steps)]
        shapes[_MAX_SHAPES:] = ["…"] * (len(shapes) > _MAX_SHAPES)
        results.append(Code(f"{_result_name(run, steps[0], place)} {' / '.join(shapes)}".strip()))
    how_often = "finding.each_time" if len(steps) == dropped.runs else "finding.some_times"
    return _at(
        analysed,
        steps[0],
        "finding.let_go" if dropped.is_used_inside else "finding.dropped",
        results=[*results, *say.more(len(dropped.places) - len(results))],
        count=len(dropped.places),
        times=say.text(how_often, times=len(steps), runs=dropped.runs) if dropped.runs > 1 else "",
    )


def _not_finite(analysed: AnalysedRun) -> Iterator[Finding]:
    run = analysed.run
    for key, tensor in zip(("finding.nan", "finding.inf"), findings.first_not_finite(run)):
        if tensor:
            name = tensor.label or next(iter(tensor.names), "")
            described = Code(f"{name} {shape_of(run, tensor.id).numbers}".strip())
            fields = {"tensor": described, "origin": origin_of(run, analysed.say, tensor)}
            if tensor.op is None:
                yield Finding(analysed.say.text(key, **fields))
            else:
                yield _at(analysed, run.ops[tensor.op], key, **fields)


def findings_of(analysed: AnalysedRun) -> list[Finding]:
    found = [] if analysed.focus else list(_unused(analysed))
    dropped = findings.dropped_results(analysed.tree, analysed.outline.roots)
    found += [_dropped(analysed, each) for each in dropped[:_MAX_LISTED]]
    if len(dropped) > _MAX_LISTED:
        found.append(Finding(analysed.say.text("finding.more_dropped", count=len(dropped) - _MAX_LISTED)))
    found += _not_finite(analysed)
    if opaque := [op for op in analysed.run.ops if op.opaque]:
        found.append(_at(analysed, opaque[0], "finding.opaque", count=len(opaque)))
    return found
