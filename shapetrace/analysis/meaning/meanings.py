"""What an op does to which axis, as a title and as a sentence. Both are read off its axis rule."""

from dataclasses import dataclass

from shapetrace.analysis.meaning import meanings_computed, meanings_moves
from shapetrace.analysis.meaning.reading import Reading
from shapetrace.analysis.phrases import Code, Phrase, phrase
from shapetrace.records.schema import Op, Run

MOVES = frozenset(meanings_moves.DESCRIBERS)
NO_CHANGE = ("sentence.unchanged", "sentence.dropout_off", "sentence.identity", "sentence.cut_all")

_DESCRIBERS = meanings_moves.DESCRIBERS | meanings_computed.DESCRIBERS
# These share a family's axis rule, but its sentence would be untrue of them.
_UNLIKE_THEIR_FAMILY = (
    "alpha_dropout", "argsort", "as_strided", "bilinear", "bincount", "broadcast_tensors", "bucketize",
    "channel_shuffle", "copy_", "diagonal", "embedding_bag", "feature_alpha", "fft_hfft", "fft_ihfft", "fold",
    "glu", "grid_sample", "histc", "isin", "lp_pool", "masked_select", "max_unpool", "meshgrid",
    "native_channel", "norm_except_dim", "one_hot", "pixel_", "resize", "rot90", "stft", "unique",
    "view_as_complex", "view_as_real", "_weight_norm",
)  # fmt: skip


@dataclass(frozen=True)
class Meaning:
    family: str
    title: Phrase
    sentence: Phrase


def family_of(op: Op) -> str:
    return op.action.family if op.action else "other"


def _changes_values(reading: Reading) -> bool:
    before, after = (reading.run.tensors[tensor] for tensor in (reading.input, reading.output))
    if before.values and after.values and before.values.shape == after.values.shape:
        return before.values.data != after.values.data
    return before.dtype != after.dtype


def _described(reading: Reading) -> tuple[Phrase, Phrase]:
    op, family = reading.op, reading.action.family
    name, new = Code(op.name), reading.shape(reading.output)
    if op.name.startswith("einops.") and family not in ("permute", "matmul"):
        return reading.say("einops", name=name, pattern=Code(str(reading.argument(1, "pattern"))), new=new)
    is_linked = len(reading.links) == len(reading.before) or family == "factory"
    if is_linked and family in _DESCRIBERS and not op.name.startswith(_UNLIKE_THEIR_FAMILY):
        said = _DESCRIBERS[family](reading)
        if said and not (said[1].key in NO_CHANGE and _changes_values(reading)):
            return said
    if reading.along and family not in MOVES:
        return reading.say("mixes", name=name, axes=reading.axes(reading.along), new=new)
    return reading.say("turns", name=name, new=new)


def meaning_of(run: Run, op: Op) -> Meaning:
    name, family = Code(op.name), family_of(op)
    if op.error is not None:
        return Meaning("failed", phrase("title.failed", name=name), phrase("sentence.failed"))
    if op.opaque or op.escapes:
        key = "escape" if op.escapes else op.name if op.name in ("untraced", "unseen_write") else "opaque"
        return Meaning(
            "escape" if op.escapes else "opaque", phrase(f"title.{key}"), phrase(f"sentence.{key}")
        )
    if not op.action or not op.outputs:
        return Meaning(family, phrase("title.apply", name=name), phrase("sentence.unknown", name=name))
    return Meaning(family, *_described(Reading(run, op, op.action)))
