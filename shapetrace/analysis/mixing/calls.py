"""The verdicts of one call, between its own arguments and results, for that call's page."""

from msgspec.structs import replace

from shapetrace.analysis.mixing.structure import Structure
from shapetrace.analysis.mixing.verdicts import SharedAxis, shared_axis
from shapetrace.records.schema import Call, Meeting, Run, tensors_in

MAX_ARGUMENTS = 4  # tensors of one call
MAX_OPS = 20_000  # in one call. The model's own verdicts have no such limit


def data_arguments(structure: Structure, call: Call) -> dict[int, str]:
    """The first few tensors that carry the model's inputs, as opposed to weights and masks, by parameter."""
    found: dict[int, str] = {}
    for name, value in call.arguments.items():
        for tensor in tensors_in(value):
            if tensor in structure.from_inputs and not is_mask_argument(structure.run, name, tensor):
                found.setdefault(tensor, name)
    is_small = call.end_op - call.first_op <= MAX_OPS
    return dict(list(found.items())[:MAX_ARGUMENTS]) if is_small and not call.raised else {}


def is_mask_argument(run: Run, parameter: str, tensor: int) -> bool:
    """Whether it only says which cells of another argument count, so that its verdicts are no news."""
    return run.tensors[tensor].dtype == "bool" or "mask" in parameter.split("_")


def _is_shown_by(meeting: Meeting, shared: SharedAxis) -> bool:
    """Whether a change came into the call at one position, and left it at one that it must not reach."""
    reached = {(tensor, axis): (first, last) for tensor, axis, first, last in meeting.spreads}
    alone = (meeting.source, meeting.source)
    left = [reached[output] for output in shared.outputs if output in reached]
    has_crossed = any(ends != alone if shared.is_batch else ends[0] < meeting.source for ends in left)
    return has_crossed and reached.get((shared.tensor, shared.axis)) == alone


def verdicts_in(structure: Structure, call: Call) -> list[SharedAxis]:
    """Structure's. One is `mixed` where an experiment on the whole model found its meeting in this call."""
    found, outputs = list[SharedAxis](), list(tensors_in(call.result))
    for place, (tensor, parameter) in enumerate(data_arguments(structure, call).items()):
        record = structure.run.tensors[tensor]
        for axis, name in enumerate(record.axes or [None] * len(record.shape)):
            # Nearly every layer mixes features, and an axis without a name is told apart in one tensor only.
            if structure.glossary.kind(tensor, axis) != "feature" and (name or not place):
                found += filter(None, [shared_axis(structure, parameter, (tensor, axis), outputs, call)])
    for experiment in structure.run.experiments:
        if (meeting := experiment.meeting) and call.first_op <= meeting.op < call.end_op:
            proof = {"verdict": "mixed", "proven": True, "op": meeting.op, "experiment": experiment}
            found = [
                replace(each, **proof) if not each.proven and _is_shown_by(meeting, each) else each
                for each in found
            ]
    return found
