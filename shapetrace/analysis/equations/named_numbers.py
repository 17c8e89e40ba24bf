"""What the numbers in an equation are called: by the source's own expressions, or by the sizes of axes."""

import ast
from collections.abc import Iterable
from functools import lru_cache
from math import sqrt
from typing import Any

from shapetrace.analysis.equations.body import Body
from shapetrace.analysis.equations.drafts import Number, plus, times
from shapetrace.analysis.equations.notation import Name, Operation, Term
from shapetrace.analysis.locations import function_of
from shapetrace.analysis.phrases import axis_name
from shapetrace.ops import BoundOp
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Call, Op, Run
from shapetrace.source.expressions import callee_name, has_starred, literal
from shapetrace.source.syntax import dotted, span_of

_OPERATORS = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power",
}  # fmt: skip
_FUNCTIONS: dict[tuple[str | None, int], str] = {
    **{(module + name, 1): name for module in ("", "math.", "np.") for name in ("sqrt", "log", "exp")},
    ("max", 2): "maximum",
    ("min", 2): "minimum",
}
_SHIFTING = ("roll", "unfold", "index", "assign", "pad")  # families whose numbers end up in indices
_WITH_NUMBERS = ("elementwise", "activation", "attention", "factory", "dropout", *_SHIFTING)
_GATES = 4

Found = Iterable[tuple[Any, Term | None]]
"""Numbers, each with its expression if that can be shown."""


def term_of(node: ast.AST) -> Term | None:
    """Python's arithmetic as notation. An attribute goes by its last name."""
    if (number := literal(node)) is not None:
        return number
    parts: list[ast.expr]
    match node:
        case ast.Name(name) | ast.Attribute(ast.Name() | ast.Attribute(), name):
            return Name(name)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            function, parts = _OPERATORS[type(operator)], [left, right]
        case ast.UnaryOp(ast.USub(), operand):
            function, parts = "negative", [operand]
        case ast.Call(_, [only], []) if callee_name(node) == "float":
            return term_of(only)
        case ast.Call(callee, parts, []) if (dotted(callee), len(parts)) in _FUNCTIONS:
            function = _FUNCTIONS[dotted(callee), len(parts)]
        case _:
            return None
    args = [term for part in parts if (term := term_of(part)) is not None]
    return Operation(function, tuple(args)) if len(args) == len(parts) else None


def names_in(term: Term | None) -> set[str]:
    if type(term) is Operation:
        return set().union(*map(names_in, term.args))
    return {term.text} if type(term) is Name else set()


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Term | None:
    try:
        return term_of(ast.parse(text, mode="eval").body)
    except SyntaxError:
        return None


def axis_size(run: Run, tensor: int, axis: int) -> Number:
    name = axis_name(run, tensor, axis)
    return Number(run.tensors[tensor].shape[axis], _parsed(name) if name else None)


class NamedNumbers:
    """The names for the numbers of some ops. A number that has two meanings among them gets neither."""

    def __init__(self, body: Body, ops: list[Op]) -> None:
        self._run = run = body.run
        self._in_values: dict[Any, Term | None] = {}
        self._in_indices: dict[Any, Term | None] = {}
        for op in ops:
            family = family_of(run, op)
            names = self._in_indices if family in _SHIFTING else self._in_values
            for number, term in _written_in(run, op) if family in _WITH_NUMBERS else ():
                is_fixed = names_in(term).isdisjoint(body.changing_in(run.calls[op.call]))
                _merge(names, [(number, term if is_fixed else None)])
            _merge(self._in_indices, self._from_axes(op, family))
            if family == "attention" and op.inputs:
                width = axis_size(run, op.inputs[0], -1)
                self._in_values.setdefault(
                    1 / sqrt(width.value), Operation("divide", (1, Operation("sqrt", (width,))))
                )

    @property
    def names(self) -> set[str]:
        """Those that an index must not take."""
        return set().union(*map(names_in, [*self._in_values.values(), *self._in_indices.values()]))

    def value(self, number: Any) -> Number:
        return Number(number, None if isinstance(number, bool) else self._in_values.get(number))

    def index(self, number: int) -> Number:
        named, opposite = self._in_indices.get(number), self._in_indices.get(-number)
        return Number(number, _negated(opposite) if named is None and opposite is not None else named)

    def _from_axes(self, op: Op, family: str) -> Found:
        """Where the pieces of an axis begin. A window's numbers must not take another's name."""
        run = self._run
        if family == "recurrent":
            size = axis_size(run, op.outputs[0], -1)
            yield from ((gate * size.value, _multiple(gate, size)) for gate in range(1, _GATES))
            if len(run.tensors[op.outputs[0]].shape) == 3:
                steps = axis_size(run, op.outputs[0], int(BoundOp(run, op).arguments["batch_first"]))
                yield steps.value - 1, None if steps.named is None else plus(steps.named, -1)
        elif family in ("conv", "pool"):
            given = BoundOp(run, op).arguments
            options = [given.get(key) for key in ("kernel_size", "stride", "padding", "dilation")]
            yield from ((number, None) for each in options if type(each) is tuple for number in each)
        elif family in ("split", "cat") and op.name not in ("unbind", "iter"):
            pieces = op.outputs if family == "split" else op.inputs
            axis = BoundOp(run, op).arguments.get("dim")
            if type(axis) is not int or any(len(run.tensors[id].shape) <= axis for id in pieces):
                return
            sizes = [axis_size(run, id, axis) for id in pieces[: 2 * _GATES]]
            yield from ((size.value, size.named) for size in sizes)
            for count in range(2, len(sizes)):
                if any(size.named is not None for size in sizes[:count]):
                    is_even = len(set(sizes[:count])) == 1
                    total = _multiple(count, sizes[0]) if is_even else plus(*sizes[:count])
                    yield sum(size.value for size in sizes[:count]), total


def _merge(names: dict[Any, Term | None], found: Found) -> None:
    """0 and 1 come about in too many ways to be given a name."""
    for number, term in found:
        if number not in (0, 1, -1):
            named = None if isinstance(term, int | float) else term
            names[number] = named if names.get(number, named) == named else None


def _multiple(count: int, size: Number) -> Term | None:
    return None if size.named is None else times(count, size.named)


def _negated(term: Term) -> Term:
    is_negative = type(term) is Operation and term.function == "negative"
    return term.args[0] if is_negative else Operation("negative", (term,))  # type: ignore[union-attr]


def _written_in(run: Run, op: Op) -> Found:
    """The numbers among an op's arguments, with the expressions that the source gives them by."""
    call = run.calls[op.call]
    function = function_of(run, call) if call.kind == "code" else None
    match node := function and function.node_at(op.span):
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right) | ast.Compare(left, [_], [right]):
            numbers = [arg for arg in op.args if type(arg) in (int, float)]
            if len(numbers) == len(op.inputs) == 1:
                others = [side for side in (left, right) if not _is_tensor(run, op, side)]
                yield numbers[0], term_of(others[0]) if len(others) == 1 else None
        case ast.Call(_, args, keywords) if callee_name(node) == op.name.rpartition("fft_")[2]:
            pairs = [(op.kwargs.get(each.arg or ""), each.value) for each in keywords]
            if len(op.args) - len(args) in (0, 1) and not has_starred(args):
                # A function of torch's that is written in Python hands its options on by keyword.
                pairs += zip(op.args[::-1], args[::-1]) if len(op.kwargs) == len(keywords) else ()
            yield from ((value, term_of(given)) for value, given in pairs if type(value) in (int, float))
        case ast.Subscript(_, index) if op.name in ("getitem", "setitem"):
            yield from _in_subscript(run, op, index)


def _in_subscript(run: Run, op: Op, index: ast.expr) -> Found:
    written = index.elts if isinstance(index, ast.Tuple) else [index]
    given = op.args[1] if isinstance(index, ast.Tuple) else [op.args[1]]
    if type(given) is not list or len(given) != len(written) or has_starred(written):
        return
    taken = [pair for pair in zip(given, written) if pair[0] is not None]
    is_basic = len(op.inputs) <= 1 + (op.name == "setitem")
    axis = 0
    for place, (value, node) in enumerate(taken):
        bounds: list[tuple[Any, ast.expr | None]] = [(value, node)]
        if isinstance(node, ast.Slice) and type(value) is dict:
            bounds = list(zip(value.get("slice", ()), (node.lower, node.upper, node.step)))
        elif isinstance(node, ast.Constant) and node.value is ...:
            axis = place - len(taken)  # from here on, counted from the end
        for number, bound in bounds:
            if type(number) is int and bound is not None:
                term = term_of(bound)
                if number >= 0:
                    yield number, term
                elif is_basic and (size := axis_size(run, op.inputs[0], axis)).named is not None:
                    yield size.value + number, plus(size.named, number if term is None else term)
        axis += 1


def _is_tensor(run: Run, op: Op, side: ast.expr) -> bool:
    """Whether one side of an operator is known to be the op's only tensor."""
    record = run.tensors[op.inputs[0]]
    if isinstance(side, ast.Name):
        return side.id in record.names
    if isinstance(side, ast.Attribute) and (record.label or "").rpartition(".")[2] == side.attr:
        return True
    maker: Op | Call | None = None if record.op is None else run.ops[record.op]
    while maker is not None:
        caller = maker.call if isinstance(maker, Op) else maker.parent
        if caller == op.call:
            return maker.span is not None and maker.span[2:] == span_of(side)[2:]
        maker = None if caller is None else run.calls[caller]
    return False
