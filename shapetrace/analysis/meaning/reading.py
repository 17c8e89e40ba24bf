"""An op's axes as its rule relates them, under the names that a reader knows them by."""

from collections.abc import Callable

from shapetrace.analysis.phrases import Code, Phrase, axis_name, axis_of, phrase, product_of, shape_in_names
from shapetrace.records.schema import Action, Op, Run, Value

Said = tuple[Phrase, Phrase] | None
"""A title and a sentence; None where the op is not the usual kind of its family."""

Describer = Callable[["Reading"], Said]


class Reading:
    """An op's first operand and first result, with the axes that its rule links between them."""

    def __init__(self, run: Run, op: Op, action: Action) -> None:
        self.run, self.op, self.action = run, op, action
        self.output = op.outputs[0]
        self.input = op.inputs[0] if op.inputs else self.output
        self.before, self.after = run.tensors[self.input].shape, run.tensors[self.output].shape
        self.links = action.links[0] if action.links else ()
        self.along = list(action.along[0]) if action.along else []
        linked = {axis for links in action.links for axis in links}
        self.created = [axis for axis in range(len(self.after)) if axis not in linked]
        self.removed = [axis for axis, link in enumerate(self.links) if link is None]
        self.kept = [
            axis for axis, link in enumerate(self.links) if link is not None and axis not in self.along
        ]

    def axis(self, axis: int) -> Code | Phrase:
        """An input axis, under the plainer of its names before and after."""
        link = self.links[axis]
        before = axis_name(self.run, self._unpadded(), axis)
        after = None if link is None else axis_name(self.run, self.output, link)
        if after and (not before or (after in before and after != before and self.action.family != "index")):
            return Code(after)
        return axis_of(self.run, self._unpadded(), axis)

    def _unpadded(self) -> int:
        """The input as its layer got it: a convolution with circular padding pads in an op of its own."""
        maker = self.run.tensors[self.input].op
        padding = None if maker is None else self.run.ops[maker]
        is_own = padding and padding.call == self.op.call and self.run.calls[padding.call].kind == "layer"
        return padding.inputs[0] if padding and is_own and padding.name == "pad" else self.input

    def axes(self, axes: list[int]) -> tuple[Code | Phrase, ...]:
        return tuple(map(self.axis, axes))

    def old(self, axes: list[int] | range) -> Code:
        return product_of(self.run, self.input, axes)

    def new(self, axes: list[int] | range) -> Code:
        return product_of(self.run, self.output, axes)

    def shape(self, tensor: int) -> Code:
        return shape_in_names(self.run, tensor)

    def resized(self) -> list[int]:
        return [
            a for a, link in enumerate(self.links) if link is not None and self.after[link] != self.before[a]
        ]

    def linked(self, axes: list[int]) -> list[int]:
        return [link for axis in axes if (link := self.links[axis]) is not None]

    def argument(self, position: int, name: str, default: Value = None) -> Value:
        return self.op.args[position] if position < len(self.op.args) else self.op.kwargs.get(name, default)

    def say(self, key: str, /, **fields: object) -> tuple[Phrase, Phrase]:
        """The title and the sentence under one key."""
        return phrase(f"title.{key}", **fields), phrase(f"sentence.{key}", **fields)

    def say_with_kept(self, key: str, /, **fields: object) -> tuple[Phrase, Phrase]:
        """The same, with the sentence going on to say which axes stay separate."""
        title, sentence = self.say(key, **fields)
        kept = [axis for axis in self.kept if self.before[axis] > 1]
        return title, phrase("sentence.apart", sentence=sentence, axes=self.axes(kept)) if kept else sentence

    def resizing(self, key: str) -> Said:
        """For an op that keeps its axes and changes the size of some."""
        axes = [axis for axis in self.along or self.resized() if self.links[axis] is not None]
        if not axes:
            return None
        return self.say_with_kept(
            key, axes=self.axes(axes), old=self.old(axes), new=self.new(self.linked(axes))
        )

    def working_along(self, key: str, **fields: object) -> Said:
        axes = self.along or self.removed
        return (
            self.say_with_kept(key, axes=self.axes(axes), name=Code(self.op.name), **fields) if axes else None
        )
