"""What some steps prepare an operand for, which tells their purpose where they are no idea themselves."""

from collections import defaultdict
from functools import cached_property
from itertools import filterfalse
from math import prod

from shapetrace.analysis.ideas import Idea, Ideas
from shapetrace.analysis.meaning.op_words import has_words
from shapetrace.analysis.phrases import Phrase, phrase
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Op, Run, Tensor

_AROUND = ("residual", "layout", "resampling")  # ideas that a use is followed through
_STEERED_BY_LAST_INPUT = ("gate", "modulation", "weighted_sum")
_WITH_SIDE_INPUTS = ("attention", "embedding", "recurrence")
_MAX_FOLLOWED = 200  # tensors


class Uses:
    """Follows results forward to the ideas that read them, for the titles of all pages of one run."""

    def __init__(self, run: Run, ideas: Ideas) -> None:
        self.run, self.ideas = run, ideas

    @cached_property
    def _readers(self) -> dict[int, list[Op]]:
        readers = defaultdict(list)
        for op in self.run.ops:
            for tensor in op.reads:
                readers[tensor].append(op)
        return readers

    @cached_property
    def _served_ideas(self) -> dict[int, Idea]:
        """By op, the innermost idea that holds it, of those at which a use ends."""
        return {op: idea for idea in self.ideas if idea.role not in _AROUND for op in idea.ops}

    @cached_property
    def _aside(self) -> set[int]:
        """The tensors that serve only single numbers, which the model returns beside its main result."""
        scalars = {tensor for tensor in self.run.outputs if not self.run.tensors[tensor].shape}
        others = set(self.run.outputs) - scalars
        return self._sources(scalars) - self._sources(others) if scalars and others else set()

    def _sources(self, results: set[int]) -> set[int]:
        found, waiting = set(results), list(results)
        while waiting:
            tensor = self.run.tensors[waiting.pop()]
            makers = tensor.writes if tensor.op is None else (tensor.op, *tensor.writes)
            ends = (each for op in makers for each in (*self.run.ops[op].reads, *self.run.ops[op].outputs))
            new = {*tensor.sources, *ends} - found
            found |= new
            waiting += new
        return found

    def purpose_of(self, results: list[int]) -> Phrase | None:
        """What all uses of some tensors end in, where they steer that and are not what it works on.

        So a table of angles serves the rotary embedding, and the input of an attention serves nothing.
        """
        if results and self._aside.issuperset(results):
            return phrase("purpose.scalar")
        found: set[Phrase] = set()
        followed, seen = list(results), set(results)
        for tensor in followed:
            if tensor in self.run.outputs or len(followed) > _MAX_FOLLOWED:
                return None
            for op in self._readers.get(tensor, ()):
                idea = self._served_ideas.get(op.id)
                if idea and self._steers(tensor, idea):
                    key = f"purpose.{idea.kind}"
                    found.add(phrase(key) if has_words(key) else phrase("purpose.idea", idea=idea.label))
                elif idea or len(op.outputs) > _MAX_FOLLOWED:
                    return None
                elif op.name == "grid_sample" and tensor != op.inputs[0]:
                    found.add(phrase("purpose.grid"))
                elif not op.multiply_adds or self._stays_square(op):
                    followed += filterfalse(seen.__contains__, op.outputs)
                    seen.update(op.outputs)
                elif self._mixes_by(op, tensor):
                    found.add(phrase("purpose.mixing"))
                else:
                    return None
        return found.pop() if len(found) == 1 else None

    def _steers(self, tensor: int, idea: Idea) -> bool:
        if idea.kind in _STEERED_BY_LAST_INPUT:
            return len(idea.inputs) > 1 and tensor == idea.inputs[-1]
        if idea.kind == "denormalisation":
            statistic, result = (prod(self.run.tensors[each].shape) for each in (tensor, idea.outputs[0]))
            return statistic < result
        return idea.role in _WITH_SIDE_INPUTS and tensor not in idea.inputs

    def _stays_square(self, product: Op) -> bool:
        return all(self._mixes_by(product, tensor) for tensor in product.inputs)

    def _mixes_by(self, product: Op, tensor: int) -> bool:
        """Whether the tensor is a square matrix that multiplies data, as a graph's adjacency does."""
        operands = [self.run.tensors[each] for each in product.inputs]
        is_of_data = len(operands) == 2 and all(each.kind != "parameter" for each in operands)
        return is_of_data and family_of(self.run, product) == "matmul" and is_square(self.run.tensors[tensor])


def is_square(tensor: Tensor) -> bool:
    return len(tensor.shape) > 1 and len(set(tensor.shape[-2:])) == 1 and len(set(tensor.axes[-2:])) < 2
