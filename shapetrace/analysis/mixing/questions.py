"""What structure leaves open, and so what experiments are worth spending on."""

from shapetrace.analysis.mixing.structure import Structure
from shapetrace.analysis.mixing.verdicts import SharedAxis, by_structure
from shapetrace.records.schema import AxisRef, Question, Run


def main_input(run: Run, verdicts: list[SharedAxis]) -> int | None:
    """The first input that reaches an output: the one that maps are drawn for."""
    unused = {each.tensor for each in verdicts} - {each.tensor for each in verdicts if each.reaches}
    return next((id for ids in run.inputs.values() for id in ids if id not in unused), None)


def past_and_forecast(structure: Structure, verdicts: list[SharedAxis]) -> tuple[AxisRef, AxisRef] | None:
    """An axis of time in the main input, and one of another length that takes its place in the output."""
    run, kind = structure.run, structure.glossary.kind
    if (first := main_input(run, verdicts)) is None or not run.outputs or run.error:
        return None
    taken = {ref for each in verdicts if each.tensor == first for ref in ((first, each.axis), *each.outputs)}
    past, future = (
        [
            (id, axis)
            for axis, size in enumerate(run.tensors[id].shape)
            if size > 1 and (id, axis) not in taken
        ]
        for id in (first, run.outputs[0])
    )
    is_same_rank = len(run.tensors[first].shape) == len(run.tensors[run.outputs[0]].shape)
    for before in past:
        for after in future:
            kinds = kind(*before), kind(*after)
            is_in_place = is_same_rank and before[1] == after[1] and set(kinds) <= {"time", None}
            if kinds == ("time", "time") or (is_in_place and ("time" in kinds or len(past) == 1)):
                return before, after
    return None


def open_questions(structure: Structure) -> list[Question]:
    """The most important first: the batch, then the main input's other axes, and last what is only a map."""
    verdicts = by_structure(structure)
    first = main_input(structure.run, verdicts)
    unproven = sorted((each for each in verdicts if not each.proven), key=lambda each: not each.is_batch)
    questions = [
        Question((each.tensor, each.axis), each.outputs, wants_map=each.tensor == first) for each in unproven
    ]
    if forecast := past_and_forecast(structure, verdicts):
        questions.append(Question(forecast[0], forecast[1:], is_shared=False, wants_map=True))
    return questions
