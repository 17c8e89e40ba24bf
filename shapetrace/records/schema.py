"""The records of one run, and their versioned JSON.

Records refer to one another by id, which is the position in the run's list of that kind.
"""

from collections.abc import Iterator
from operator import le
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from shapetrace.records.gradients import Backward
from shapetrace.records.values import Record, Values
from shapetrace.records.values import Stats as Stats

if TYPE_CHECKING:
    import numpy as np

FORMAT_VERSION = 1

Value = Any
"""A Python value as plain JSON: None, a bool, int, finite float or str, a list (tuples too), or one of

{"tensor": id}   {"slice": [start, stop, step]}   {"float": "inf" | "-inf" | "nan"}
{"object": class name, "fields": {name: Value}}   {"text": "..." | "torch.float32" | any other short form}
"""

Span = tuple[int, int, int, int]
"""Line, column, end line and end column of an expression, as in `ast`: columns count UTF-8 bytes."""

AxisRef = tuple[int, int]
"""A tensor's id and one of its axes."""

TensorKind = Literal["input", "parameter", "buffer", "constant", "result", "updated", "alias"]
"""constant: made before the run and not registered. updated: changed by a write to memory that it shares.
alias: another object over a known tensor's memory (`as_subclass`, vmap's wrapper)."""

Family = Literal[
    "elementwise", "activation", "dropout", "copy", "factory",
    "permute", "reshape", "unfold", "index", "assign", "split", "cat", "stack", "repeat", "pad", "roll",
    "flip", "gather", "scatter", "embedding", "topk", "sort", "reduce", "cumulative", "softmax", "norm",
    "linear", "matmul", "attention", "conv", "pool", "interpolate", "fft", "recurrent", "other",
]  # fmt: skip


class Tensor(Record):
    """One version of a tensor: a write makes a new record."""

    id: int
    shape: tuple[int, ...]
    dtype: str  # torch's name without the prefix
    kind: TensorKind = "result"
    op: int | None = None  # the op that returned it
    axes: tuple[str | None, ...] = ()  # per axis, an expression over `Run.sizes`
    names: tuple[str, ...] = ()  # the variables that held it, in order
    label: str | None = None  # a weight's or constant's attribute path
    values: Values | None = None
    sources: tuple[int, ...] = ()  # tensors whose elements it holds, other than through `op`
    writes: tuple[int, ...] = ()  # ops that wrote some of its elements, other than `op`
    same_as: int | None = None  # `op` handed back this operand untouched
    is_view: bool = False  # `op` made it over an operand's memory
    previous: int | None = None  # of an "updated" tensor: its record before the write. It gives no edge
    blocks: tuple[Values, ...] = ()  # of a large tensor: further leading cells, for sums and plots

    @property
    def is_whole(self) -> bool:
        return self.values is not None and self.values.shape == self.shape

    def holding(self, shape: tuple[int, ...]) -> Values | None:
        """Its values or one of its blocks, whichever has all the leading cells of that shape."""
        for held in (self.values, *self.blocks):
            if held is not None and not held.steps and all(map(le, shape, held.shape)):
                return held
        return None

    def arrays(self) -> "list[np.ndarray]":
        """All that it has of its leading cells."""
        return [held.array() for held in (self.values, *self.blocks) if held and not held.steps]


class Product(Struct, omit_defaults=True, gc=False, frozen=True):
    """A count: `factor` times the sizes of `axes`."""

    axes: tuple[AxisRef, ...]
    factor: int = 1


class Action(Struct, omit_defaults=True, gc=False, frozen=True):
    """What an op does to axes, as its axis rule states it. `links` and `along` have one entry per op input.

    An input axis is *kept* if it has a link and is not in `along`: element i stays element i (or is
    broadcast, if its size is 1). It is *mixed*, resized or reordered if it is in `along`, and *removed* if
    it has no link. An output axis that nothing links to is *created*.
    """

    family: Family
    links: tuple[tuple[int | None, ...], ...] = ()  # per input axis, the axis of the first output it becomes
    along: tuple[tuple[int, ...], ...] = ()

    @property
    def removes_an_axis(self) -> bool:
        return any(None in links for links in self.links)


class Op(Record):
    """One call of a torch function, operator or einops function."""

    id: int
    name: str
    call: int  # the innermost call
    visit: int  # index into `lines` of the nearest call that has lines, or -1
    span: Span | None  # in that call's source
    inputs: tuple[int, ...]  # every tensor among the arguments, in order, positional ones first
    args: list[Value]
    kwargs: dict[str, Value]
    outputs: tuple[int, ...] = ()  # an op that writes returns the new version of its target
    unread: tuple[int, ...] = ()  # positions in `inputs` whose values do not pass through the op
    action: Action | None = None  # None where no rule knows the op
    multiply_adds: tuple[Product, ...] = ()  # summed; only for the families that multiply matrices
    in_place: bool = False
    escapes: bool = False  # its result is a Python or NumPy value, which is `result`
    result: Value = None
    later_writes: tuple[int, ...] = ()  # for an array over a tensor's memory, the ops that then wrote it
    opaque: bool = False  # stands for code that cannot be seen inside
    error: str | None = None  # it raised, and has no outputs
    clashes: tuple[tuple[AxisRef, AxisRef], ...] = ()  # if it raised: axes that had to agree and did not

    @property
    def reads(self) -> tuple[int, ...]:
        if not self.unread:
            return self.inputs
        return tuple([tensor for place, tensor in enumerate(self.inputs) if place not in self.unread])


class Source(Record):
    """One function's code."""

    file: str  # relative to its project or to site-packages
    first_line: int
    text: str | None  # None for code that has no source; credentials in it are masked with stars
    stock: bool = False  # part of torch
    stale: bool = False  # its file no longer holds the code that ran, and so there is no text


class Call(Record):
    """One call of a module, method or function."""

    id: int
    name: str  # "DLinear.encoder"
    kind: Literal["code", "layer", "opaque"]  # only "code" has a source and lines; "layer" is a stock leaf
    parent: int | None
    path: str  # its module's, or for a plain function its caller's
    visit: int  # as for an op
    span: Span | None
    first_op: int  # its ops and its children's are first_op <= id < end_op
    end_op: int = 0
    module: str | None = None  # the class name, if this is a module's forward
    settings: str = ""  # a stock layer's own description: "in_features=6, out_features=2"
    source: int | None = None
    constructor: int | None = None  # the source of its module's __init__
    doc: str = ""  # its module's docstring
    arguments: dict[str, Value] = {}
    result: Value = None
    lines: list[int] = []  # in the order run; a position in this list is a *visit*
    bindings: list[tuple[int, str, Value]] = []  # visit, a variable that the line assigned, its new value
    conditions: list[tuple[int, str, Value]] = []  # visit, a name or attribute that the line tests, its value
    raised: bool = False
    quiet_calls: list["Call"] = []  # children that ran no op and so have no id; kept once a value has escaped


class Parameter(Record):
    """One parameter of the model, used or not. A shared one is listed once, with all its names."""

    names: tuple[str, ...]
    shape: tuple[int, ...]


class Binding(Record):
    """Where the source gives a size its name."""

    name: str  # as the source spells it: `top_k` for the size `top_k_2`
    function: str
    code: str = ""  # the statement or comment; empty for an argument, and in code that has no source


class SizeName(Record):
    """A name that axes may use."""

    value: int
    origin: Literal["setting", "input", "variable"]  # variable: the source's own name for a size
    definition: str | None = None  # a variable's expression over other names, where one is known
    binding: Binding | None = None  # of a variable


class SizeVariable(Record):
    """A variable of one function, and a size of some axis that it held in a call of that function."""

    source: int
    name: str
    value: int
    size: str  # as in `Tensor.axes`


class Loop(Record):
    """A `for` of one function, as a statement or in a comprehension, that always had as many rounds."""

    source: int
    series: Span  # what it runs over
    rounds: int
    size: str | None = None  # the same, as in `Tensor.axes`


class Scramble(Record):
    """A reshape that puts axes in other places without moving their data."""

    op: int
    names: tuple[str, ...]  # of those axes; the size of one that has no name
    axes: tuple[int, ...]  # of the result: those that hold a jumble, and so have lost their names
    sizes: tuple[str, ...]  # of the result, as it was asked for
    order: tuple[int, ...] = ()  # the permute that was probably meant, if one was found
    permutes_first: bool = True  # otherwise it follows a reshape to `sizes` in another order


class Failure(Record):
    """The exception that ended the run."""

    type: str
    message: str
    call: int | None = None  # the innermost call it passed through
    op: int | None = None  # the op that raised it, if one did
    span: Span | None = None  # in the source of the nearest call that has one


class Origin(Record):
    """Where a setting's value came from. `place` is a file and line, or the setting that it follows."""

    kind: Literal[
        "given", "config", "data", "project", "computed", "follows", "signature", "toy", "usual", "stand_in"
    ]
    place: str = ""


class Notice(Record):
    """Something about the run that its reader must know. `kind` selects the wording, `details` fill it in."""

    kind: str
    details: dict[str, str] = {}


class Question(Record):
    """What structure leaves open: which positions of these outputs does each position of an input change?"""

    input: AxisRef
    outputs: tuple[AxisRef, ...]  # all of one size
    is_shared: bool = True  # they are the input's axis again, and so there is a verdict to give
    wants_map: bool = False  # every position is worth a trial, even once the verdict is known


class Trial(Record):
    """One more run of the model, with one position of an input changed."""

    position: int
    changed: tuple[tuple[int, int], ...]  # start and stop of the output positions that moved beyond rounding
    rounding: bool = False  # other positions moved too, by no more than rounding may


class Meeting(Record):
    """Where a change at `source` first gets to `target`, on its way to the output."""

    source: int
    target: int
    op: int
    kind: Literal["meets", "moves", "escapes"]
    """meets: a cell of the op's result reads both positions. moves: it puts cells at another position, and
    no two meet. escapes: it hands a value to Python, which then decides what runs or does the rest."""
    escape: int | None = None  # the op through which the change leaves for Python, if it has no other way
    mask: int | None = None  # a later op that discards some of the cells that met, but not these
    spreads: tuple[tuple[int, int, int, int], ...] = ()
    """For the arguments and results of calls: a tensor, an axis that is as long as the input's, and the first
    and last position along it that the change at `source` reached. The axis is -1 for a tensor that
    changed and has no such axis, or that could not be compared."""


class Experiment(Record):
    """The trials made for one question. A changed output is proof; an unchanged one is only evidence."""

    question: Question
    trials: list[Trial] = []
    verdict: Literal["separate", "causal", "mixed", "unknown"] = "unknown"
    gave_up: Literal["budget", "unrepeatable", "no_values", "failed", "no_effect", "other_weights"] | None = (
        None
    )
    """unrepeatable: two runs on one input differed. failed: no trial gave a result to compare. no_effect: no
    change moved the output. other_weights: with noise on the weights, further trials contradict the first."""
    meeting: Meeting | None = None


SeriesRole = Literal["past", "past_marks", "decoder", "decoder_marks", "future"]
"""decoder: the end of the past, then a zero for each step of the future. marks: those steps' time marks."""


class SeriesInput(Record):
    """One input that was cut from a series."""

    tensor: int
    role: SeriesRole
    layout: str  # a letter per axis: b samples, t steps, c channels or the marks' columns, . any other
    first_step: int = 0  # where it begins, counted from the start of the past


class Series(Record):
    """The series that `run` cut a forecaster's inputs from. Each sample is a past and its future."""

    past: int  # steps
    inputs: list[SeriesInput] = []
    future: Values | None = None  # the truth, scaled as the inputs are: [sample, step, channel], or a corner
    marks: tuple[str, ...] = ()  # the calendar field in each column of the time marks
    channels: tuple[str, ...] = ()  # a data file's column names
    dates: tuple[str, ...] = ()  # a data file's: step t of sample b has dates[b + t]
    target: int | None = None  # the one channel that is to be forecast, if the others only help


class Run(Struct):
    """Everything that was recorded."""

    format: Literal["shapetrace"] = "shapetrace"  # first, so that a file's opening tells whose it is
    version: int = FORMAT_VERSION
    name: str = ""
    title: str = ""  # heads its reports, in place of the model's own name
    training: bool = False
    device: str = "cpu"
    settings: dict[str, Value] = {}
    origins: dict[str, Origin] = {}  # of the settings, where `run` built the user's model
    sizes: dict[str, SizeName] = {}
    abbreviations: dict[str, str] = {}  # a long axis expression → the same in the source's own names
    variables: list[SizeVariable] = []
    loops: list[Loop] = []
    scrambles: list[Scramble] | None = None  # None if they were not looked for
    notices: list[Notice] = []
    annotations: dict[str, Any] = {}
    error: Failure | None = None
    inputs: dict[str, list[int]] = {}
    outputs: list[int] = []
    series: Series | None = None
    parameters: list[Parameter] = []
    experiments: list[Experiment] = []
    backward: Backward | None = None  # None if none was asked for or seen
    sources: list[Source] = []
    calls: list[Call] = []  # in the order entered
    ops: list[Op] = []
    tensors: list[Tensor] = []


def tensor_in(value: Value) -> int | None:
    """The tensor that a value is, as opposed to those that it holds."""
    return value.get("tensor") if type(value) is dict else None


def tensors_in(value: Value) -> Iterator[int]:
    """The ids of the tensors anywhere inside `value`, in order."""
    if type(value) is list:
        for item in value:
            if type(item) is dict and "tensor" in item:  # most are, and a generator for each is slow
                yield item["tensor"]
            elif type(item) is dict or type(item) is list:
                yield from tensors_in(item)
    elif type(value) is dict:
        if "tensor" in value:
            yield value["tensor"]
        elif "fields" in value:
            yield from tensors_in(list(value["fields"].values()))
        elif "slice" in value:
            yield from tensors_in(value["slice"])
