"""What a tensor holds and where it came from, as phrases for a page's table of inputs and outputs."""

import re
from itertools import groupby

from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.analysis.locations import expression_at, location_of
from shapetrace.analysis.phrases import Code, Phrase, phrase, size_of
from shapetrace.records.schema import Call, Run, Tensor, tensors_in
from shapetrace.source.syntax import one_line

_MAX_EXPRESSION = 48
# By key in the catalogues: the parameter's names, the ranks and whether it holds floats.
_INPUTS: dict[str, tuple[str, tuple[int, ...], bool]] = {
    "token_ids": (r"input_ids|token_ids|tokens", (1, 2), False),
    "decoder_token_ids": (r"decoder_input_ids", (2,), False),
    "attention_mask": (r"attention_mask", (2,), False),
    "position_ids": (r"position_ids", (1, 2), False),
    "images": (r"pixel_values|images?|imgs?", (4,), True),
    "past": (r"x_enc|past_values", (3,), True),
    "past_calendar": (r"x_mark_enc|past_time_features", (3,), True),
    "decoder_input": (r"x_dec", (3,), True),
    "decoder_calendar": (r"x_mark_dec", (3,), True),
}
# The senses that say more of an axis than its kind does.
_OWN_NOUNS = {"horizon", "sequence", "time_features", "frames", "patch_length"}
_PAIRED = {"time", "sequence", "token", "patch", "channel", "space"}


def usual_meaning(run: Run, tensor: int) -> Phrase | None:
    """What an input of the model usually is under its name, if it has the usual rank and type."""
    record, name = run.tensors[tensor], _input_name(run, tensor) or ""
    for key, (names, ranks, is_float) in _INPUTS.items():
        if re.fullmatch(names, name) and len(record.shape) in ranks and is_float == ("float" in record.dtype):
            return phrase(f"usual_input.{key}")
    return None


def contents(glossary: Glossary, run: Run, tensor: int) -> Phrase | None:
    """As in "`d_model` features for each sample and patch". None unless names tell what each axis counts."""
    record = run.tensors[tensor]
    if record.dtype.startswith("complex"):  # a transform keeps an axis's size, and changes what it counts
        return None
    axes = [axis for axis, size in enumerate(record.shape) if size != 1 or record.axes[axis]]
    features = [axis for axis in axes if glossary.kind(tensor, axis) == "feature"]
    nouns = [noun for axis in axes if axis not in features for noun in _nouns(glossary, record, axis)]
    if not nouns or None in nouns or len(features) > 1:
        return None
    runs = [(noun, len(list(alike))) for noun, alike in groupby(nouns)]
    if len(runs) != len(set(nouns)) or any(count > 1 + (noun in _PAIRED) for noun, count in runs):
        return None
    each = tuple(phrase(f"axis_{'pair' if count == 2 else 'noun'}.{noun}") for noun, count in runs)
    if features:
        return phrase("contents.features", size=size_of(run, tensor, features[0]), each=each)
    form = "flag" if record.dtype == "bool" else "integer" if "int" in record.dtype else "value"
    return phrase(f"contents.{form}", each=each)


def _nouns(glossary: Glossary, record: Tensor, axis: int) -> list[str | None]:
    sense = glossary.sense(record.axes[axis] or "")
    if sense and sense.key in _OWN_NOUNS:
        return [sense.key]
    kinds = glossary.factors(record.id, axis) or (None,)
    return [None if kind in ("feature", "window") else kind for kind in kinds]


def origin(run: Run, call: Call, tensor: int) -> Phrase | None:
    """Where an argument of a call came from. None on the model's own page, where the name says it."""
    record = run.tensors[tensor]
    while record.same_as is not None:
        record = run.tensors[record.same_as]
    if record.label:
        key = "parameter" if record.kind == "parameter" else "stored"
        return phrase(f"tensor_origin.{key}", name=Code(record.label))
    if record.op is None:
        name = _input_name(run, record.id)
        return phrase("tensor_origin.input", name=Code(name)) if name and call.parent is not None else None
    op = run.ops[record.op]
    # The outermost call that had returned the tensor by the time that this one began.
    maker, returned_by = run.calls[op.call], None
    while maker.parent is not None and maker.end_op <= call.first_op and _returns(run, maker, record.id):
        maker, returned_by = run.calls[maker.parent], maker
    if returned_by and returned_by.module and returned_by.path:
        return phrase("tensor_origin.module", path=Code(returned_by.path), name=Code(returned_by.module))
    if returned_by:
        return phrase("tensor_origin.function", name=Code(returned_by.name))
    expression = one_line(expression_at(run, location_of(run, op.call, op.span, stock=True)) or "")
    is_caller = maker.id == call.parent  # whom the page has named already
    if not 0 < len(expression) <= _MAX_EXPRESSION:
        return None if is_caller else phrase("tensor_origin.within", name=Code(maker.name))
    key = "tensor_origin.in_caller" if is_caller else "tensor_origin.expression"
    return phrase(key, expression=Code(expression), name=Code(maker.name))


def _returns(run: Run, call: Call, tensor: int) -> bool:
    for id in tensors_in(call.result):
        while id > tensor and (earlier := run.tensors[id].same_as) is not None:
            id = earlier
        if id == tensor:
            return True
    return False


def _input_name(run: Run, tensor: int) -> str | None:
    return next((name for name, tensors in run.inputs.items() if tensor in tensors), None)
