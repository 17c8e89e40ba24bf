"""What each axis of a run counts, read from the conventional names in it: for equations, ideas and titles.

glossary = Glossary(run)
glossary.kind(tensor, axis)  # "time" for `label_len+pred_len`, "feature" for `d_model//n_heads`
"""

import ast
import contextlib
import re

from shapetrace.analysis.glossary.senses import AxisKind, Sense, Usage, senses_named
from shapetrace.records.schema import Run
from shapetrace.source.size_texts import names_in

_LETTERS: dict[AxisKind, str] = {
    "batch": "b", "time": "tsu", "token": "tsu", "patch": "nm", "frequency": "f", "height": "i",
    "width": "j", "space": "ij", "channel": "c", "feature": "def", "head": "hg", "vocabulary": "v",
    "class": "k", "expert": "e", "choice": "k", "window": "k",
}  # fmt: skip
_LETTERS_OF_SENSES = {
    "horizon": "p", "feed_forward_width": "f", "patch_length": "p", "key_value_heads": "g",
    "head_width": "e", "key_width": "e", "value_width": "e",
}  # fmt: skip
_SIDES: tuple[AxisKind, ...] = ("height", "width", "space")


class Glossary:
    """The usual sense of one run's size names. Every answer is None or empty where the names do not tell."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._usage = Usage(run)
        self._senses: dict[str, Sense | None] = {}
        self._factors: dict[str, tuple[AxisKind | None, ...]] = {}
        self._letters: dict[tuple[str, tuple[AxisKind | None, ...]], str] = {}

    def sense(self, name: str) -> Sense | None:
        """The usual sense of a size name, unless the run contradicts it."""
        if name not in self._senses:
            self._senses[name] = next((t for t in senses_named(name) if t.holds(self._usage, name)), None)
        return self._senses[name]

    def kind(self, tensor: int, axis: int) -> AxisKind | None:
        """What an axis counts. One that merges different things, as `B*enc_in` does, has only `factors`."""
        factors = self.factors(tensor, axis)
        return factors[0] if len(factors) == 1 else None

    def factors(self, tensor: int, axis: int) -> tuple[AxisKind | None, ...]:
        """What each of the things merged in an axis counts: ("batch", "channel") for `B*enc_in`."""
        record = self.run.tensors[tensor]
        text = record.axes[axis] if record.axes else None
        if text is None:
            return ()
        if text.endswith("//2+1") and record.dtype.startswith("complex"):
            return ("frequency",)
        return self._factors.get(text) or self._factors_of(text)

    def letters(self, tensor: int, axis: int) -> str:
        """Letters for an index along an axis, the best first. The caller takes one that is still free."""
        record = self.run.tensors[tensor]
        key = (record.axes[axis] if record.axes else None) or "", self.factors(tensor, axis)
        if key not in self._letters:
            self._letters[key] = self._letters_of(*key)
        return self._letters[key]

    def _letters_of(self, text: str, factors: tuple[AxisKind | None, ...]) -> str:
        sense = self.sense(text) if text.isidentifier() else None
        kind = "batch" if "batch" in factors else factors[0] if len(factors) == 1 else None
        own = _LETTERS_OF_SENSES.get(sense.key, "") if sense else ""
        if kind == "feature" and self._factors_of(text.rpartition("/")[2]) == ("head",):
            own = _LETTERS_OF_SENSES["head_width"]
        initial = re.sub(r"^(n|num|d)_", "", text)[:1].lower() if text.isidentifier() else ""
        return "".join(dict.fromkeys(own + (_LETTERS[kind] if kind else "") + re.sub("[^a-z]", "", initial)))

    def _factors_of(self, text: str) -> tuple[AxisKind | None, ...]:
        if text not in self._factors:
            self._factors[text] = (None,)  # for a stored text that is no expression, or defines itself
            with contextlib.suppress(SyntaxError):
                self._factors[text] = self._merged(ast.parse(text, mode="eval").body)
        return self._factors[text]

    def _merged(self, node: ast.expr) -> tuple[AxisKind | None, ...]:
        match node:
            case ast.Name(name):
                sense, size = self.sense(name), self.run.sizes.get(name)
                if sense is None and size and size.definition:
                    return self._factors_of(size.definition)
                return (sense.kind if sense else None,)
            case ast.BinOp(ast.Constant(), ast.Mult(), rest):
                # Twice the features are features, but twice the heads may be anything.
                return ("feature",) if self._merged(rest) == ("feature",) else (None,)
            case ast.BinOp(left, ast.Mult(), right):
                return _product((*self._merged(left), *self._merged(right)))
            case ast.BinOp(left, ast.Div() | ast.FloorDiv(), right) if self._merged(left) == ("feature",):
                return (
                    ("feature",)
                    if isinstance(right, ast.Constant) or self._merged(right) == ("head",)
                    else (None,)
                )
        return (self._resized(ast.unparse(node)),)

    def _resized(self, text: str) -> AxisKind | None:
        """The kind of a size that was joined, cut, padded or strided."""
        names = names_in(text)
        kinds = {self._factors_of(name) for name in names} - {("window",)}
        if len(kinds) != 1 or len(only := kinds.pop()) != 1:
            return None
        kind = only[0]
        if kind in _SIDES:
            return kind
        if not re.search(r"[*/]", text):
            return None if kind in ("batch", "head") else kind
        # `seq_len//2+1` may count frequencies as well as steps.
        senses = {sense.key for sense in map(self.sense, names) if sense}
        is_patched = kind == "time" and "/" in text and "*" not in text and "patch_length" in senses
        return "patch" if is_patched else None


def _product(kinds: tuple[AxisKind | None, ...]) -> tuple[AxisKind | None, ...]:
    if set(kinds) == {"head", "feature"} and len(kinds) == 2:
        return ("feature",)
    return ("space",) if all(kind in _SIDES for kind in kinds) else kinds
