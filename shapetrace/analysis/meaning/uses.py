"""The idea that some steps prepare an operand for, which tells the purpose of plain arithmetic."""

from collections import defaultdict
from functools import cached_property

from shapetrace.analysis.ideas import Idea, Ideas
from shapetrace.records.schema import Run

_WITH_SIDE_INPUTS = ("attention", "embedding", "recurrence")
_MAX_FOLLOWED = 200  # tensors


class Uses:
    """Follows results forward to the ideas that read them, for the titles of all pages of one run."""

    def __init__(self, run: Run, ideas: Ideas) -> None:
        self.run, self.ideas = run, ideas

    @cached_property
    def _readers(self) -> dict[int, list[int]]:
        readers = defaultdict(list)
        for op in self.run.ops:
            for tensor in op.reads:
                readers[tensor].append(op.id)
        return readers

    def idea_served_by(self, results: list[int]) -> Idea | None:
        """The kind of idea that all uses of some tensors end in, where they are not what it works on.

        So a table of angles serves the rotary embedding, and the input of an attention serves nothing.
        """
        found: list[Idea] = []
        followed, seen = list(results), set(results)
        for tensor in followed:
            if tensor in self.run.outputs or len(followed) > _MAX_FOLLOWED:
                return None
            for op in map(self.run.ops.__getitem__, self._readers.get(tensor, ())):
                idea = next(
                    (each for each in self.ideas.at(op.id) if each.role not in ("residual", "layout")), None
                )
                if idea and idea.role in _WITH_SIDE_INPUTS and tensor not in idea.inputs:
                    found.append(idea)
                elif idea or op.multiply_adds or len(op.outputs) > _MAX_FOLLOWED:
                    return None
                else:
                    followed += [made for made in op.outputs if made not in seen]
                    seen.update(op.outputs)
        return found[0] if len({idea.label for idea in found}) == 1 else None
