"""The title and the sentence of one op: its entry's own words, or else those that its axis roles give."""

from collections.abc import Hashable
from contextlib import suppress

from msgspec import Struct

from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.local_names import size_texts
from shapetrace.analysis.meaning.computations import computation_in_words
from shapetrace.analysis.meaning.moves import move_in_words
from shapetrace.analysis.meaning.op_roles import OpRoles, Unstated, padding_before, truncates
from shapetrace.analysis.meaning.op_words import NOTHING, OpDescription, filled, in_sequence, own_words, words
from shapetrace.analysis.phrases import Code, Phrase, phrase
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Op, Run

MOVES = frozenset({
    "permute", "reshape", "index", "cat", "repeat", "split", "copy", "pad", "unfold", "roll", "flip", "stack",
    "assign",
})  # fmt: skip
"""The families of ops that only put data in other places."""
NO_CHANGE = ("sentence.unchanged", "sentence.dropout_off", "sentence.identity", "sentence.cut_all")


def told_family(run: Run, op: Op) -> str:
    """A cast that drops fractions computes, though other casts only copy."""
    family = family_of(run, op)
    return "elementwise" if family == "copy" and truncates(run, op) else family


class Description(Struct, frozen=True):
    """What one step does. `family` decides its colour and how much it counts in its group."""

    family: str
    title: Phrase
    sentence: Phrase


class Describer:
    """Describes the ops of one run, for all its pages. Ops that are alike share one description."""

    def __init__(
        self, tree: CallTree, formulas: SharedFormulas | None = None, run: Run | None = None
    ) -> None:
        """`run` is the tree's, as a page sees it that has its own names for sizes."""
        self.tree, self.run = tree, run or tree.run
        self._formulas = formulas or SharedFormulas(tree.run)
        self._descriptions: dict[Hashable, Description] = {}
        self._roles: dict[int, OpRoles] = {}

    def roles_of(self, op: Op) -> OpRoles:
        """For an op that has a result."""
        if op.id not in self._roles:
            self._roles[op.id] = OpRoles(self._formulas.bound(op), self.run)
        return self._roles[op.id]

    def describe(self, op: Op) -> Description:
        if op.error is not None:
            return Description(
                "failed", phrase("title.failed", name=Code(op.name)), phrase("sentence.failed")
            )
        if op.opaque or op.escapes:
            key = "escape" if op.escapes else op.name if op.name in ("untraced", "unseen_write") else "opaque"
            family = "escape" if op.escapes else "opaque"
            return Description(family, phrase(f"title.{key}"), phrase(f"sentence.{key}"))
        if not op.outputs:
            return Description(family_of(self.run, op), phrase("title.apply", name=Code(op.name)), NOTHING)
        likeness = self._likeness(op)
        if likeness in self._descriptions:
            return self._descriptions[likeness]
        roles = self.roles_of(op)
        description = _described(roles)
        if not roles.bound.has_numbers_in_tensors:
            self._descriptions[likeness] = description
        return description

    def _likeness(self, op: Op) -> Hashable:
        """All that a description depends on."""
        tensors = map(self.run.tensors.__getitem__, (*op.inputs, *op.outputs))
        padding = padding_before(self.run, op)
        names = [(size_texts(self.run, tensor.id), tensor.kind == "parameter") for tensor in tensors]
        return self._formulas.kind_of(op), padding and self._likeness(padding), *names


def _described(op: OpRoles) -> Description:
    family = told_family(op.run, op.op) if op.bound.entry else "other"
    title = next(own_words(op, "op_title"), None)
    if 0 in op.result_shape:
        return Description(family, title or filled(op, "title.turns"), filled(op, "sentence.empty"))
    if op.formula is None:
        return Description(family, title or filled(op, "title.apply"), NOTHING)
    sentence = next(own_words(op, "op_sentence"), None)
    if family == "factory" and not sentence:
        sentence = NOTHING
    if not (title and sentence):
        derived = _from_roles(op, family)
        title, sentence, family = (
            title or derived.title,
            sentence or derived.sentence,
            derived.family or family,
        )
    return Description(family, title, in_sequence(sentence, *own_words(op, "op_remark")))


def _from_roles(op: OpRoles, family: str) -> OpDescription:
    assert op.formula
    with suppress(Unstated):
        is_move = op.formula.only_moves
        if found := (is_move and move_in_words(op, family)) or computation_in_words(op, family):
            return found
        return OpDescription(filled(op, "title.turns"), NOTHING) if is_move else words(op, "mixes")
    return words(op, "turns")
