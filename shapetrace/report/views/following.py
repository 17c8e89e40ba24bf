"""What the HTML report needs to follow a number across calls: the inputs, and each tensor's step."""

from typing import Any

from shapetrace.analysis.mixing.origins import Origins
from shapetrace.analysis.value_parts import inputs_by_name
from shapetrace.ops.expressions import Read
from shapetrace.ops.formulas import Formula
from shapetrace.records.schema import Run, tensor_in
from shapetrace.report.views.addresses import address_of
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import leaves
from shapetrace.report.views.values import MAX_GRIDS, ValueBook

_MAX_OUTPUTS = 3


def _inputs(analysed: AnalysedRun) -> list[tuple[str, int]]:
    """Those that reach an output. Of a run that has none, all."""
    run, named = analysed.run, inputs_by_name(analysed.run).items()
    return [(name, id) for name, id in named if id in analysed.flow.useful or not run.outputs]


def _outputs(run: Run) -> list[tuple[str, int]]:
    """Of many only the first, since the rest are mostly a cache."""
    roots = [call for call in run.calls if call.parent is None][:1]
    found = [(name, tensor_in(value)) for root in roots for name, value in leaves("output", root.result)]
    tensors = [(name, id) for name, id in found if id is not None]
    return tensors if len(tensors) <= _MAX_OUTPUTS else tensors[:1]


def output_panel(analysed: AnalysedRun, book: ValueBook) -> dict[str, Any] | None:
    """The overview's, from the inputs to the outputs, as a moment. None if it could follow nothing."""
    inputs, outputs = _inputs(analysed), _outputs(analysed.run)
    can_follow = book.add_inputs(inputs[:MAX_GRIDS])
    panel = book.panel(inputs, outputs) if can_follow and outputs and not analysed.focus else None
    return None if panel is None else {"panel": panel}


def _is_plain_copy(formula: Formula | None) -> bool:
    return bool(formula and type(formula.value) is Read and formula.value.position == formula.position)


def makers(analysed: AnalysedRun, book: ValueBook, origins: Origins) -> dict[int, tuple[str, int]]:
    """By each tensor that a panel shows, the address of the step that made it, and its id there.

    A step that changes nothing shows no values, and so is passed over.
    """
    run, found = analysed.run, {}
    for id in book.shown:
        made = id
        while made not in book.results and (rule := origins[made].rule) and _is_plain_copy(rule.formula):
            made = origins[made].read[0]
        if (op := origins[made].op) is not None and (address := address_of(analysed, run.ops[op])):
            found[id] = address, made
    return found
