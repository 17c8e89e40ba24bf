"""What a comparison finds, as plain data. `before` and `after` are None where a run has no counterpart."""

from dataclasses import dataclass
from typing import Literal

from shapetrace.records.schema import Value


@dataclass(frozen=True)
class StepSite:
    """A step of one run."""

    call: str  # "DLinear.encoder"
    path: str  # that call's module
    file: str | None
    line: int | None
    expression: str  # as in the source; without one, the op's name or the layer's path
    name: str  # the op's, or that of the class or function called
    call_id: int
    op_id: int  # its first op
    callee_id: int | None = None  # the call that it is, if that has code


@dataclass(frozen=True)
class ChangedValue:
    """A named value in each run: a setting, an argument, or a part of the result."""

    name: str
    before: Value
    after: Value
    only_in: Literal["before", "after"] | None = None  # tells a missing setting from one that is None

    @classmethod
    def between(cls, name: str, before: dict[str, Value], after: dict[str, Value]) -> "ChangedValue":
        if name in before and name in after:
            return cls(name, before[name], after[name])
        return cls(name, before.get(name), after.get(name), "before" if name in before else "after")


@dataclass
class StepChange:
    """One change, at the first place where it occurred.

    added, removed: a step that only one run has.  call: another function ran in its place.
    op: another op.  arguments: the same op with other arguments.  operands: it reads other tensors.
    weights: it reads other weights.  raised: it raised in one run only.
    """

    kind: Literal["added", "removed", "call", "op", "arguments", "operands", "weights", "raised"]
    before: StepSite | None
    after: StepSite | None
    count: int = 1
    details: tuple[ChangedValue, ...] = ()  # each argument, operand or name that differs
    runs: int = 0  # if only some runs of the step were added or removed: how many there are in all
    steps: int = 1  # several steps of one loop are reported together, at the loop


@dataclass(frozen=True)
class BranchOutcome:
    """Which way an `if` went in one run, and why."""

    site: StepSite
    taken: bool | None  # None: both ways, in a loop
    reasons: tuple[tuple[str, Value], ...]  # what the names in the condition held


@dataclass
class BranchChange:
    """An `if` that both runs test, with different outcomes."""

    condition: str
    before: BranchOutcome
    after: BranchOutcome
    count: int = 1


@dataclass(frozen=True)
class TensorType:
    """The shape and dtype of one run's tensor."""

    shape: tuple[int, ...]
    dtype: str
    tensor: int  # its id


@dataclass
class ShapeChange:
    """One change of size, rank or dtype, with the first tensor that shows it."""

    axis: int | None  # None if the rank or the dtype differs
    before: TensorType
    after: TensorType
    sites: tuple[StepSite, StepSite]
    weight: str | None  # its path, if the tensor is a weight
    starts_here: bool  # the step's operands agree in shape
    count: int = 1  # ops that show it
    maker: StepSite | None = None  # a step of only one run that made the new size, before `sites`

    @property
    def first_seen(self) -> StepSite:
        return self.maker or self.sites[1]


Verdict = Literal["identical", "close", "different", "unknown"]
Extent = Literal["whole", "sample", "none"]


@dataclass(frozen=True)
class Agreement:
    """How the values of two tensors compare."""

    verdict: Verdict
    extent: Extent  # what was compared
    largest: float = 0.0  # among the finite differences
    example: tuple[tuple[int, ...], complex, complex] | None = None  # index, before, after; if different


@dataclass(frozen=True)
class ModelPort:
    """An input or output of the model."""

    name: str
    before: TensorType | None
    after: TensorType | None
    values: Agreement | None  # None if the shapes differ
    rewired: bool = False  # another tensor is returned in this place

    @property
    def differs(self) -> bool:
        old, new = self.before, self.after
        return not old or not new or self.rewired or (old.shape, old.dtype) != (new.shape, new.dtype)


OutputVerdict = Literal["same", "changed", "inputs", "weights", "random", "rounding", "unknown"]


@dataclass(frozen=True)
class OutputCheck:
    """Whether the same inputs and parameters gave the same output, where the structure is the same.

    same: as far as `extent` goes.  changed: they did not, which fails the check.
    inputs, weights, random, rounding: the outputs may differ, for that reason.  unknown: values are missing.
    """

    verdict: OutputVerdict
    extent: Extent  # how much of the outputs was compared
    name: str = ""  # of the tensor or result at which the difference starts
    site: StepSite | None = None  # the step that made that tensor, if one did


@dataclass(frozen=True)
class FirstDifference:
    """The first pair of ops whose results differ in value."""

    before: StepSite
    after: StepSite
    values: Agreement
    # What else differs at this step: an input or a weight that it reads, the step, or the steps that feed it.
    cause: Literal["input", "weight", "step", "upstream", "rounding", "unknown"]
    name: str = ""  # of that input or weight


@dataclass
class Tally:
    """Pairs of tensors, by what was compared and by what came of it."""

    whole: int = 0
    sample: int = 0
    unrecorded: int = 0
    other_shape: int = 0
    close: int = 0  # not identical, but within rounding
    different: int = 0

    @property
    def compared(self) -> int:
        return self.whole + self.sample


@dataclass
class ValueChanges:
    """How the values of all paired tensors compare."""

    results: Tally  # of paired ops
    weights: Tally  # parameters, buffers and constants that paired ops read
    first: FirstDifference | None = None
    first_weight: str | None = None
