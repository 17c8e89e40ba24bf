"""An op's formula in the form that an equation shows, with what decides whether it folds into another."""

from collections import Counter
from math import prod

from msgspec import Struct
from msgspec.structs import replace

from shapetrace.analysis.cells.shared_formulas import SharedFormula, SharedFormulas
from shapetrace.analysis.equations.structure import reads_in, unmasked
from shapetrace.analysis.page.steps import STORED
from shapetrace.ops import BoundOp
from shapetrace.ops.entries.subscripts import assigned_cells
from shapetrace.ops.expressions import (
    Along,
    Apply,
    CellExpr,
    Each,
    External,
    Index,
    ListItem,
    Named,
    Node,
    Operand,
    Position,
    Read,
    Reduce,
    Select,
    as_affine,
)
from shapetrace.ops.formulas import Formula, accesses_in
from shapetrace.ops.functions import defined, definition, is_floating
from shapetrace.ops.recorded import family_of
from shapetrace.ops.rewriting import rewrite, walk
from shapetrace.records.schema import Op, Run

MAX_LISTED = 8  # numbers of a Python list; a tensor made from more has no equation
_NORMS = {
    "layer_norm": "LayerNorm", "rms_norm": "RMSNorm", "group_norm": "GroupNorm", "batch_norm": "BatchNorm",
    "native_batch_norm": "BatchNorm", "instance_norm": "InstanceNorm",
}  # fmt: skip


@defined
def norm_layer(name: str, value: CellExpr) -> CellExpr:
    """A stock norm with its scale and shift, which is shown by its name."""
    return value


@defined
def stop_gradient(value: CellExpr) -> CellExpr:
    return value


class OpForm(Struct, eq=False):
    """One result of like ops. Its operands are those of the first of them: see `folding.tensor_of`."""

    formula: Formula
    target: Position | None  # of an assignment: the cells written. The formula's position then runs over them
    reads: Counter[Operand]  # how often each operand is read
    shown: list[Operand]  # those that the equation names
    kind: str  # "copy" leaves each cell where it is, "move" picks it from elsewhere, or else "compute"
    keeps_cells: bool  # a move that neither drops nor repeats a cell
    is_slice: bool  # a move that Python's subscripts can say
    divides: bool  # a move whose indices have a quotient
    is_affine: bool  # its indices have no quotient, remainder or border
    reads_plainly: bool  # its indices can be split into those of a merged axis
    sums: int  # and functions of whole axes
    is_softmax: bool
    takes_sums: bool  # it is a softmax or a plain reduction, inside which another sum reads well
    is_bulky: bool  # it has cases or cuts out windows, and would not read well inside another
    only_masks: bool  # its one case is -inf, which a softmax of it states as a condition
    stands_alone: bool  # it draws random numbers, or has named parts


class OpForms:
    """Works out each `OpForm` once for a run."""

    def __init__(self, formulas: SharedFormulas) -> None:
        self.formulas = formulas
        self._forms: dict[tuple[SharedFormula, tuple[int, ...], bool], OpForm | None] = {}
        self.stops = _stops_in(formulas.run)

    def of(self, op: Op, output: int = 0) -> OpForm | None:
        """None where there is no formula, or nothing to say, as of uninitialised memory."""
        shared = self.formulas.of(op, output)
        is_norm = shared.first.entry and shared.first.entry.name in _NORMS
        stored = tuple([at for at, id in enumerate(op.inputs) if self._is_stored(id)]) if is_norm else ()
        if (key := (shared, stored, op.id in self.stops)) not in self._forms:
            formula = shared.formula
            form = _form_of_op(shared.first, formula, output, stored) if formula else None
            self._forms[key] = _stopped(form) if form and op.id in self.stops else form
        return self._forms[key]

    def _is_stored(self, id: int) -> bool:
        """Whether it is a weight or a buffer, as it is or cast."""
        run = self.formulas.run
        while (op := run.tensors[id].op) is not None and family_of(run, run.ops[op]) == "copy":
            if len(reads := run.ops[op].reads) != 1:
                break
            [id] = reads
        return run.tensors[id].kind in STORED or run.tensors[id].label is not None


def _stops_in(run: Run) -> set[int]:
    """The ops that held a gradient back; or if no backward pass tells which did, all that detach."""
    if run.backward and not run.backward.missing:
        return {stop.op for stop in run.backward.stops if stop.reason in ("detach", "no_grad")}
    written = {id for op in run.ops if op.in_place for id in op.inputs[:1]}  # as in `w.data.copy_(…)`
    detaching = (op for op in run.ops if op.name in ("detach", "detach_", "data") and op.outputs)
    results = ((op, run.tensors[op.outputs[0]]) for op in detaching)
    return {op.id for op, result in results if is_floating(result.dtype) and result.id not in written}


def _stopped(form: OpForm) -> OpForm:
    """As `sg(x)`, without which a straight-through estimator would read `x + q - x`."""
    if form.target is not None or form.stands_alone:
        return form
    formula = Formula(form.formula.position, stop_gradient(form.formula.value))
    return replace(form, formula=formula, kind="compute", keeps_cells=False, is_slice=False, only_masks=False)


def _form_of_op(bound: BoundOp, formula: Formula, output: int, stored: tuple[int, ...]) -> OpForm | None:
    name, family = (bound.entry.name, bound.entry.family) if bound.entry else ("", "")
    target = None
    if name == "setitem" and (assigned := assigned_cells(bound.arguments)):
        formula, target = assigned
    elif type(formula.value) is Along and formula.value.function == "recurrence":
        formula = Formula(formula.position, _as_recurrence(bound, formula, formula.value, output))
    elif name == "lstm_cell":
        formula = Formula(formula.position, _with_one_cell_state(bound, formula, output))
    return form_of(formula, name, family, bound.results[output], target, stored)


def form_of(
    formula: Formula,
    name: str,
    family: str,
    result: Operand | None = None,
    target: Position | None = None,
    stored: tuple[int, ...] = (),
) -> OpForm | None:
    """`result` is what the formula defines, which a recurrence also reads.

    `stored` has the places of the operands that a norm's name may stand for.
    """
    nodes = _compound_parts(value := formula.value)
    if any(map(_is_unknown, nodes)) or (type(value) is External and value.source == "empty"):
        return None
    if any(type(node) is Named and node.returned for node in nodes):
        formula = Formula(formula.position, value := rewrite(value, _as_returned))
        nodes = _compound_parts(value)
    accesses = formula.accesses() + [access for at in target or () for access in accesses_in(at)]
    reads = Counter(access.tensor for access in accesses if access.tensor != result)
    shown = [each for each in reads if each.place not in stored or each.name == "input"]
    is_move = type(value) is Read and len(accesses) == 1 and target is None and value.tensor.place is not None
    is_move = is_move and family != "unfold"
    shape = tuple([index.size for index in formula.position])
    whole_axes = {index for node in nodes if type(node) is Each for index in node.over}
    positions = [at for access in accesses for at in access.position]
    is_copy = is_move and accesses[0].position == formula.position and shown[0].shape == shape
    if name in _NORMS:
        value = _as_norm(_NORMS[name], value, stored)
    return OpForm(
        Formula(formula.position, value),
        target,
        reads,
        shown,
        kind="copy" if is_copy else "move" if is_move else "compute",
        keeps_cells=is_move and prod(shown[0].shape) == prod(shape),
        is_slice=is_move and family in ("index", "split") and _is_slice(formula.position, positions),
        divides=is_move and any(type(node) is Apply and node.function == "floor_divide" for node in nodes),
        is_affine=not any(
            type(node) is Apply for at in positions if type(at) is not Index for node in walk(at)
        ),
        reads_plainly=all(type(at) in (Index, int) and at not in whole_axes for at in positions),
        sums=sum(type(node) in (Reduce, Along) for node in nodes),
        is_softmax=family == "softmax",
        takes_sums=family in ("softmax", "reduce"),
        is_bulky=family == "unfold" or any(type(node) is Select for node in nodes),
        only_masks=unmasked(value) is not None,
        stands_alone=any(type(node) in (External, Named) for node in nodes),
    )


def _as_norm(name: str, value: CellExpr, stored: tuple[int, ...]) -> CellExpr:
    """By its name. A scale, shift or statistic that was computed, as in an adaptive norm, is shown."""
    if all(read.tensor.name == "input" or read.tensor.place in stored for read in reads_in(value)):
        return norm_layer(name, value)
    if type(value) is Apply and value.function != "divide":
        return Apply(value.function, (_as_norm(name, value.args[0], stored), *value.args[1:]))
    return value


def _compound_parts(value: CellExpr) -> list[Node]:
    return [node for node in walk(value) if type(node) is not Index and type(node) is not Read]


def _as_recurrence(bound: BoundOp, formula: Formula, layer: Along, output: int) -> CellExpr:
    """A single recurrent layer by its gates, each step from the result of the step before."""
    arguments, states = bound.arguments, bound.results[0]
    if (
        arguments["num_layers"] > 1
        or arguments["bidirectional"]
        or output > 1
        or len(arguments["params"]) % 2
    ):
        return layer
    time = int(arguments["batch_first"])
    sample = formula.position[1 if output else 1 - time]

    def state(step: CellExpr, unit: CellExpr) -> CellExpr:
        return states[(sample, step, unit) if time else (step, sample, unit)]

    def earlier(node: Node) -> CellExpr:
        is_state = type(node) is Along and node.function == "recurrent_state" and node.args[1] == 0
        return state(*node.at) if is_state else node  # type: ignore[attr-defined]

    return (
        state(states.shape[time] - 1, formula.position[2]) if output else rewrite(definition(layer), earlier)
    )


def _with_one_cell_state(bound: BoundOp, formula: Formula, output: int) -> CellExpr:
    """The hidden state reads the cell state, which is the other result, and does not repeat its gates."""

    def change(node: Node) -> CellExpr:
        if type(node) is not Named or node.name != "c":
            return node
        return node.value if output else bound.results[1][formula.position]

    return rewrite(formula.value, change)


def _is_slice(position: Position, source: list[CellExpr]) -> bool:
    """Whether each axis of the result steps along one of the operand's, in the same order."""
    stepping = [at for at in map(as_affine, source) if at.terms]
    return [[term for term, _ in at.terms] for at in stepping] == [[index] for index in position]


def _is_unknown(node: Node) -> bool:
    if type(node) is ListItem:
        return len(node.values) > MAX_LISTED
    return type(node) is External and node.source == "data"


def _as_returned(node: Node) -> CellExpr:
    """The values of a top-k are read through its indices, which get an equation of their own."""
    return node.returned if type(node) is Named and node.returned else node
