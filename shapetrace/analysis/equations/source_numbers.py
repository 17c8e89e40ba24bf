"""The expressions by which the source gives an op its numbers: `1 / sqrt(d_head)` for a factor of 0.125."""

import ast
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import chain
from typing import Any

from shapetrace.analysis.equations.drafts import NamedNumber, plus
from shapetrace.analysis.equations.notation import MathTerm, Name, Operation
from shapetrace.analysis.equations.variables import assigned_in_loops
from shapetrace.analysis.locations import function_of
from shapetrace.analysis.phrases import axis_name
from shapetrace.ops import BoundOp
from shapetrace.records.schema import Call, Op, Run, tensor_in
from shapetrace.source.assignments import bindings_in, local_names
from shapetrace.source.expressions import callee_name, elements_of, has_starred, literal
from shapetrace.source.syntax import dotted, parse_function, span_of

_OPERATORS = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power",
}  # fmt: skip
_FUNCTIONS: dict[tuple[str | None, int], str] = {
    **{(module + name, 1): name for module in ("", "math.", "np.") for name in ("sqrt", "log", "exp")},
    ("max", 2): "maximum",
    ("min", 2): "minimum",
}
_WINDOW_OPTIONS = {  # in the order that stock layers take them
    "conv": (None, None, "kernel_size", "stride", "padding"),
    "pool": ("kernel_size", "stride", "padding"),
}

Found = Iterable[tuple[Any, MathTerm | None]]
"""Numbers, each with its expression if that can be shown."""


def term_of(node: ast.AST, other: Callable[[ast.AST], MathTerm | None] | None = None) -> MathTerm | None:
    """Python's arithmetic as notation. An attribute goes by its last name, and `other` may know the rest."""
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
            return term_of(only, other)
        case ast.Call(callee, parts, []) if (dotted(callee), len(parts)) in _FUNCTIONS:
            function = _FUNCTIONS[dotted(callee), len(parts)]
        case _:
            return other and other(node)
    args = [term for part in parts if (term := term_of(part, other)) is not None]
    return Operation(function, tuple(args)) if len(args) == len(parts) else None


@lru_cache(maxsize=1024)
def parsed_size(text: str) -> MathTerm | None:
    try:
        return term_of(ast.parse(text, mode="eval").body)
    except SyntaxError:
        return None


def axis_size(run: Run, tensor: int, axis: int) -> NamedNumber:
    name = axis_name(run, tensor, axis)
    return NamedNumber(run.tensors[tensor].shape[axis], parsed_size(name) if name else None)


def written_in(run: Run, op: Op) -> Found:
    """The numbers among an op's arguments, with the expressions that the source gives them by."""
    call = run.calls[op.call]
    function = function_of(run, call) if call.kind == "code" else None
    sizes = partial(size_read, run, run.calls[op.call], op.visit)
    match node := function and function.node_at(op.span):
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right) | ast.Compare(left, [_], [right]):
            numbers = [arg for arg in op.args if type(arg) in (int, float)]
            if len(numbers) == len(op.inputs) == 1:
                others = [side for side in (left, right) if not _is_tensor(run, op, side)]
                yield numbers[0], term_of(others[0], sizes) if len(others) == 1 else None
        case ast.Call(_, args, keywords) if callee_name(node) == op.name.rpartition("fft_")[2]:
            pairs = [(op.kwargs.get(each.arg or ""), each.value) for each in keywords]
            if len(op.args) - len(args) in (0, 1) and not has_starred(args):
                # A function of torch's that is written in Python hands its options on by keyword.
                pairs += zip(op.args[::-1], args[::-1]) if len(op.kwargs) == len(keywords) else ()
            yield from (
                (value, term_of(given, sizes)) for value, given in pairs if type(value) in (int, float)
            )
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
                term = term_of(bound, partial(size_read, run, run.calls[op.call], op.visit))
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


def size_read(run: Run, call: Call, visit: int, node: ast.AST) -> MathTerm | None:
    """The axis that `x.size(-1)` or `x.shape[-1]` reads when a line is visited."""
    match node:
        case ast.Call(ast.Attribute(ast.Name(name), "size"), [index]) | ast.Subscript(
            ast.Attribute(ast.Name(name), "shape"), index
        ):
            axis = literal(index)
        case _:
            return None
    function = function_of(run, call)
    if function is None or name in assigned_in_loops(function) or type(axis) is not int:
        return None
    earlier = (value for when, own, value in reversed(call.bindings) if own == name and when < visit)
    tensor = tensor_in(next(earlier, call.arguments.get(name)))
    if tensor is None or not -(rank := len(run.tensors[tensor].shape)) <= axis < rank:
        return None
    size = axis_size(run, tensor, axis)
    return size.value if size.named is None else size.named


def window_numbers(run: Run, op: Op, family: str) -> Found:
    """The size, stride, padding and dilation of a window, each with the name that the source gives it."""
    given, written = BoundOp(run, op).arguments, _window_arguments(run, op, family)
    if family == "pool" and "kernel_size" in written:
        written.setdefault("stride", written["kernel_size"])
    for option in ("kernel_size", "stride", "padding", "dilation"):
        numbers, node = given.get(option), written.get(option)
        if type(numbers) is not tuple:
            continue
        # One name stands for all the axes, unless they differ: then it holds a tuple.
        nodes = (elements_of(node) or [node] * len(numbers) * (len(set(numbers)) == 1)) if node else []
        for place, number in enumerate(numbers):
            term = term_of(nodes[place]) if len(nodes) == len(numbers) else None
            size = run.sizes.get(term.text) if type(term) is Name else None
            yield number, term if type(term) is Name and (size is None or size.value == number) else None


def _window_arguments(run: Run, op: Op, family: str) -> dict[str, ast.expr]:
    """As written in the call of a function, or where the constructor makes the layer."""
    call = run.calls[op.call]
    if call.kind == "layer":
        node, positions = _construction(run, call), _WINDOW_OPTIONS[family]
    else:
        function = function_of(run, call)
        found = function.node_at(op.span) if function else None
        node = found if isinstance(found, ast.Call) and callee_name(found) == op.name else None
        positions = (
            (None, None, None, "stride", "padding") if family == "conv" else (None, *_WINDOW_OPTIONS[family])
        )
    if (
        node is None
        or has_starred(node.args)
        or not all(each.arg for each in node.keywords)
        or "lp" in op.name
    ):
        return {}
    pairs = chain(zip(positions, node.args), ((each.arg, each.value) for each in node.keywords))
    return {option: value for option, value in pairs if option}


def _construction(run: Run, layer: Call) -> ast.Call | None:
    """The value in `self.pool = nn.AvgPool1d(...)`, unless the caller has other uses for its names."""
    path, _, attribute = layer.path.rpartition(".")
    caller = owner = run.calls[layer.parent or 0]
    while owner.constructor is None and owner.parent is not None:
        owner = run.calls[owner.parent]
    if owner.constructor is None or owner.path != path:
        return None
    source, function = run.sources[owner.constructor], function_of(run, caller)
    constructor = parse_function(source.text, source.first_line)
    statements = (node for node in (constructor.parents if constructor else ()) if isinstance(node, ast.stmt))
    bindings = (bindings_in(statement).get(f"self.{attribute}") for statement in statements)
    match [binding.value for binding in bindings if binding]:
        case [ast.Call() as node] if callee_name(node) == layer.module and function:
            names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} - {"self"}
            return node if names.isdisjoint(local_names(function)) else None
    return None
