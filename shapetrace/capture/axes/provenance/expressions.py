"""The shadows of names, attributes, items, arithmetic and calls."""

import ast
from types import BuiltinFunctionType
from typing import Any

from shapetrace.capture.axes.algebra.polynomials import (
    Axes,
    Expr,
    Unknown,
    constant,
    product,
    unknown,
)
from shapetrace.capture.axes.provenance import sequences
from shapetrace.capture.axes.provenance.arithmetic import negated, operate
from shapetrace.capture.axes.provenance.evaluator import Evaluator, evaluates
from shapetrace.capture.axes.provenance.known_functions import KNOWN_FUNCTIONS, KNOWN_METHODS
from shapetrace.capture.axes.provenance.reading import attribute_in
from shapetrace.capture.axes.provenance.shadows import (
    DICT,
    ITSELF,
    KINDS,
    NAMESPACE,
    TUPLE,
    UNREADABLE,
    Entries,
    Items,
    Shadow,
    exact,
    shadow_of,
)
from shapetrace.source.expressions import has_starred, literal_key
from shapetrace.source.safe_getattr import MISSING


@evaluates(ast.Name)
def _name(evaluator: Evaluator, node: ast.Name) -> Shadow:
    return evaluator.variable(node.id)


@evaluates(ast.NamedExpr)
def _walrus(evaluator: Evaluator, node: ast.NamedExpr) -> Shadow:
    return evaluator.shadow(node.value)


def _shape(evaluator: Evaluator, site: ast.expr, tensor: ast.expr) -> Axes | None:
    """The axes of `tensor`, whose sizes the expression `site` asked for."""
    seen = None if evaluator.is_replaying else evaluator.scope.seen.get((site,))
    return evaluator.axes_of(tensor) if seen is None else seen


def _returned(evaluator: Evaluator, node: ast.expr) -> Shadow:
    return UNREADABLE if evaluator.is_replaying else evaluator.scope.seen.get(node, UNREADABLE)


@evaluates(ast.Constant)
def _constant(evaluator: Evaluator, node: ast.Constant) -> Shadow:
    value = node.value
    if type(value) is int:
        return constant(value)
    return exact(value) if type(value) is float else shadow_of(value, constant)


@evaluates(ast.Attribute)
def _attribute(evaluator: Evaluator, node: ast.Attribute) -> Shadow:
    if node.attr == "shape" and (axes := _shape(evaluator, node, node.value)) is not None:
        return axes
    if node.attr == "__dict__":
        return evaluator.fields(node.value)
    if node.attr == "ndim" and (axes := evaluator.axes_of(node.value)) is not None:
        return constant(len(axes))
    owner = evaluator.peek(node.value)
    if evaluator.has_changed(node) and KINDS[type(owner)] != DICT:
        return evaluator.context.attributes.noted(owner, attribute_in(owner, node.attr)[0])
    return _attribute_named(evaluator, node.attr, owner, node.value, _returned(evaluator, node))


def _attribute_named(
    evaluator: Evaluator, name: str, owner: Any, holder: ast.expr, otherwise: Shadow
) -> Shadow:
    name, real = attribute_in(owner, name)
    if owner is MISSING:
        return otherwise
    if real is MISSING:  # a property, which may be a setting too
        noted = evaluator.context.attributes.noted(owner, name)
        return otherwise if noted is UNREADABLE else noted
    kind = KINDS[type(owner)]
    if kind == DICT and KINDS[type(real)] not in (0, ITSELF):
        shadow = sequences.subscripted(evaluator.shadow(holder), name)
        if shadow is not UNREADABLE:
            return shadow
    elif kind == TUPLE and type(fields := attribute_in(owner, "_fields")[1]) is tuple and name in fields:
        return sequences.subscripted(evaluator.shadow(holder), constant(fields.index(name)))
    elif kind == NAMESPACE and KINDS[type(real)] > ITSELF:
        evaluator.note_namespace(holder, owner, name)
    return evaluator.context.attributes.read(owner, name, real, evaluator.frame)


@evaluates(ast.Subscript)
def _subscript(evaluator: Evaluator, node: ast.Subscript) -> Shadow:
    container, key = evaluator.shadow(node.value), evaluator.shadow(node.slice)
    if container is UNREADABLE and type(key) is str:
        container = evaluator.fields_by_key(node.value)
    shadow = sequences.subscripted(container, key)
    if type(shadow) is Expr and _is_another_at_other_sizes(evaluator, node, container, key, shadow):
        return UNREADABLE
    if type(key) is slice and type(shadow) is Items and not _starts_in_place(key):
        return _rearranged(evaluator, shadow, container)
    if shadow is not UNREADABLE or (shadow := _returned(evaluator, node)) is not UNREADABLE:
        return shadow
    return UNREADABLE if evaluator.has_changed(node.value) else shadow_of(evaluator.peek(node), unknown)


def _is_another_at_other_sizes(
    evaluator: Evaluator, node: ast.Subscript, container: Shadow, key: Shadow, item: Expr
) -> bool:
    """As in `{"h": 4, "t": 5}[freq]`, or for the last item of a list whose length is a size."""
    if type(key) is not Expr:
        return item.is_constant and literal_key(node.slice) is None
    if item.is_constant and not key.is_constant:
        return True
    # A constructor's lists have an item per layer, whose number is taken as given.
    is_given = evaluator.context.renaming is None and not item.is_constant
    return (key.value < 0 or not key.is_constant) and not is_given and sequences.has_moving_end(container)


def _starts_in_place(bounds: slice) -> bool:
    parts = (part for part in (bounds.start, bounds.step) if part is not None)
    return all(part.is_constant and part.value >= 0 for part in parts)


def _rearranged(evaluator: Evaluator, result: Shadow, source: Shadow) -> Shadow:
    """A later part or the reverse of a sequence, without its items if they may be others at other sizes."""
    if type(result) is Items and evaluator.context.renaming and sequences.has_moving_end(source):
        return Items(None, result.length)
    return result


@evaluates(ast.Slice)
def _slice(evaluator: Evaluator, node: ast.Slice) -> Shadow:
    lower, upper, step, shadow = node.lower, node.upper, node.step, evaluator.shadow
    return slice(lower and shadow(lower), upper and shadow(upper), step and shadow(step))


@evaluates(ast.Tuple, ast.List)
def _sequence(evaluator: Evaluator, node: ast.Tuple | ast.List) -> Shadow:
    if not has_starred(node.elts):
        return tuple(map(evaluator.shadow, node.elts))
    return sequences.joined(
        [
            evaluator.iterated(item.value) if type(item) is ast.Starred else (evaluator.shadow(item),)
            for item in node.elts
        ]
    )


@evaluates(ast.Dict)
def _dict(evaluator: Evaluator, node: ast.Dict) -> Shadow:
    table = Entries({})
    for key, value in zip(node.keys, map(evaluator.shadow, node.values)):
        if key is None and type(value) is Entries and value.is_complete:
            table.entries |= value.entries
        elif key is not None and (plain := sequences.plain_key(evaluator.shadow(key))) is not UNREADABLE:
            table.entries[plain] = value
        else:
            table = Entries({}, is_complete=False)  # it may have replaced any of the earlier ones
    return table


@evaluates(ast.BinOp)
def _operation(evaluator: Evaluator, node: ast.BinOp) -> Shadow:
    return operate(type(node.op), evaluator.shadow(node.left), evaluator.shadow(node.right))


@evaluates(ast.UnaryOp)
def _unary(evaluator: Evaluator, node: ast.UnaryOp) -> Shadow:
    if type(node.op) is ast.USub:
        return negated(evaluator.shadow(node.operand))
    return evaluator.shadow(node.operand) if type(node.op) is ast.UAdd else UNREADABLE


@evaluates(ast.Call)
def _call(evaluator: Evaluator, node: ast.Call) -> Shadow:
    callee, written = node.func, node.args
    if type(callee) is ast.Attribute and callee.attr in ("size", "numel", "nelement", "dim"):
        axes = _shape(evaluator, node, callee.value)
        if axes is not None and callee.attr != "size":
            return constant(len(axes)) if callee.attr == "dim" else product(axes)
        if axes is not None:
            dim = [*written, *(keyword.value for keyword in node.keywords)]
            return sequences.subscripted(axes, evaluator.shadow(dim[0])) if dim else axes
    function = evaluator.peek(callee)
    if function is len and written:
        return _length(evaluator, node)
    if function is getattr and len(written) > 1:
        return _getattr(evaluator, node)
    if function is vars and written:
        return evaluator.fields(written[0])
    if model := KNOWN_FUNCTIONS.get(id(function)):
        arguments = evaluator.arguments(node, evaluator.iterated)
        made = model(arguments.positional, arguments.keywords) if arguments.after_gap is None else UNREADABLE
        if function is reversed and arguments.positional:
            return _rearranged(evaluator, made, arguments.positional[0])
        # In `dict(defaults, **load())`, any entry may have been added or replaced.
        is_open = type(made) is Entries and not arguments.has_all_keywords
        return Entries(arguments.keywords, is_complete=False) if is_open else made
    # What a built-in function returns is not what the last function that it called returned.
    if type(function) is not BuiltinFunctionType and (shadow := _returned(evaluator, node)) is not UNREADABLE:
        return shadow
    if type(callee) is ast.Attribute and (method := KNOWN_METHODS.get(callee.attr)):
        owner = evaluator.shadow(callee.value)
        if owner is UNREADABLE and callee.attr == "get":
            owner = evaluator.fields_by_key(callee.value)
        return method(owner, [evaluator.shadow(argument) for argument in written])
    if (
        type(function) is type
        and issubclass(function, tuple)
        and attribute_in(function, "_fields")[1] is not MISSING
    ):
        arguments = evaluator.arguments(node)
        by_name = [arguments.keywords.get(name, UNREADABLE) for name in function._fields]  # type: ignore[attr-defined]
        return (*arguments.positional, *by_name[len(arguments.positional) :])
    return UNREADABLE


def _length(evaluator: Evaluator, node: ast.Call) -> Shadow:
    if axes := _shape(evaluator, node, node.args[0]):
        return axes[0]
    length = sequences.length_of(evaluator.shadow(node.args[0]))
    for atom in length.atoms if length else ():
        if type(atom) is Unknown:
            atom.computed = True  # as in `num_layers = len(depths)`, the source may give it a name
    return length or _returned(evaluator, node)


def _getattr(evaluator: Evaluator, node: ast.Call) -> Shadow:
    holder, name, *default = node.args
    owner, key, otherwise = evaluator.peek(holder), evaluator.shadow(name), _returned(evaluator, node)
    if owner is MISSING or type(key) is not str:
        return UNREADABLE
    if otherwise is UNREADABLE and default:
        otherwise = evaluator.shadow(default[0])
    return _attribute_named(evaluator, key, owner, holder, otherwise)
