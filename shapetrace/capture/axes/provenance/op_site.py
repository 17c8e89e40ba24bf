"""One call of an op, as its source has it: the sizes among its arguments, and what surrounds it."""

import ast
from collections.abc import Sequence
from functools import cached_property
from types import FrameType, ModuleType
from typing import Any

from torch import nn

from shapetrace.capture.axes.algebra.polynomials import Expr, unknown
from shapetrace.capture.axes.algebra.rounding import never_negative
from shapetrace.capture.axes.provenance import sites
from shapetrace.capture.axes.provenance.arguments import WrittenArguments
from shapetrace.capture.axes.provenance.arithmetic import negated
from shapetrace.capture.axes.provenance.context import SizeContext
from shapetrace.capture.axes.provenance.evaluator import Evaluator, evaluator_at, scope_around
from shapetrace.capture.axes.provenance.loops import LoopRun
from shapetrace.capture.axes.provenance.program import Site, program_of
from shapetrace.capture.axes.provenance.sequences import length_of
from shapetrace.capture.axes.provenance.shadows import ITSELF, KINDS, UNREADABLE, Entries, Items, Shadow
from shapetrace.capture.axes.provenance.sizes import size_of, with_sizes
from shapetrace.capture.axes.provenance.treatments import Part, part_of
from shapetrace.capture.dropped_arguments import HAND_OVER
from shapetrace.source.expressions import has_starred

_MODULE_CALL = nn.Module._call_impl.__code__
_CONVOLUTIONS = {id(layer._conv_forward.__code__) for layer in (nn.Conv1d, nn.Conv2d, nn.Conv3d)}


def _where_needed(evaluator: Evaluator, site: Site, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """The usual call, with no `*`. Only what holds numbers is worked out.

    Positions are counted from the end: a method's own tensor is not written among its arguments, and torch's
    Python functions write two more in front when they hand themselves over.
    """
    call: Any = site.node
    named, unwritten, variables = list(args), len(args) - len(call.args), evaluator.scope.variables
    for place, real in enumerate(args):
        if KINDS[type(real)] > ITSELF:
            node = call.args[place - unwritten] if place >= unwritten else None
            if type(real) is int and node in site.whole_numbers:
                continue
            # An int that a variable was given is as it was. Reading the frame costs a copy of all of them.
            known = variables.get(node.id) if type(node) is ast.Name and not site.generators else None
            if type(known) is Expr and type(real) is int and known.value == real:
                named[place] = real if known.is_constant else size_of(known)
            else:
                named[place] = with_sizes(evaluator.shadow(node) if node else UNREADABLE, real)
    if not kwargs:
        return tuple(named), kwargs
    keywords = {
        keyword.arg: evaluator.shadow(keyword.value)
        for keyword in call.keywords
        if keyword.arg and KINDS[type(kwargs.get(keyword.arg))] > ITSELF
    }
    return tuple(named), _keywords_with_sizes(keywords, kwargs)


def _keywords_with_sizes(shadows: dict[str, Shadow], kwargs: dict) -> dict:
    return {key: with_sizes(shadows.get(key, UNREADABLE), real) for key, real in kwargs.items()}


def _all_with_sizes(written: WrittenArguments, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    shadows = written.positional
    if written.after_gap is not None:
        shadows += [UNREADABLE] * (len(args) - len(shadows) - len(written.after_gap)) + written.after_gap
    if len(shadows) != len(args):
        shadows = [UNREADABLE] * len(args)
    return tuple(map(with_sizes, shadows, args)), kwargs and _keywords_with_sizes(written.keywords, kwargs)


def _list_argument(call: ast.AST | None) -> ast.expr | None:
    """The list that an op such as `cat` or `tensor` takes first."""
    if not isinstance(call, ast.Call):
        return None
    by_keyword = (keyword.value for keyword in call.keywords if keyword.arg in ("tensors", "tensor", "data"))
    return call.args[0] if call.args else next(by_keyword, None)


class OpSite:
    """Answers an axis rule's questions about the source. `frame` is the innermost, and may be torch's."""

    def __init__(self, context: SizeContext, frame: FrameType) -> None:
        self._context, self._frame = context, frame

    def named(self, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        """The op's arguments, with a `SizeArgument` for each int that is not a constant."""
        frame, context = self._frame, self._context
        code = frame.f_code
        if id(code) in _CONVOLUTIONS and not context.attributes.knows(frame.f_locals["self"]):
            return args, kwargs  # the commonest case by far, in which all are fixed options
        if code is _MODULE_CALL:  # an einops layer, whose forward is the op
            layer = frame.f_locals["self"]
            table = context.attributes.read(layer, "axes_lengths", layer.axes_lengths, frame)
            return _all_with_sizes(
                WrittenArguments(keywords=table.entries if type(table) is Entries else {}), args, kwargs
            )
        is_handed_over = code is HAND_OVER
        evaluator, site = evaluator_at(context, frame.f_back if is_handed_over and frame.f_back else frame)
        if site.is_literal_index:
            return args, kwargs
        call: Any = site.node
        if site.is_plain_call and len(args) - len(call.args) in ((-2,) if is_handed_over else (0, 1)):
            return _where_needed(evaluator, site, args, kwargs)
        return _all_with_sizes(self._written(evaluator, site.node, len(args), is_handed_over), args, kwargs)

    @staticmethod
    def _written(
        evaluator: Evaluator, node: ast.AST | None, count: int, is_handed_over: bool
    ) -> WrittenArguments:
        """For an op that was given `count` positional arguments."""
        if isinstance(node, ast.Subscript):
            return WrittenArguments([UNREADABLE, evaluator.shadow(node.slice), UNREADABLE][:count])
        if not isinstance(node, ast.Call):
            return WrittenArguments()
        written = evaluator.arguments(node)
        if is_handed_over:
            del written.positional[:2]
        elif written.after_gap is None:
            # A method's own tensor is among the arguments, but is not written among them.
            written.positional[:0] = [UNREADABLE] * (count == len(written.positional) + 1)
        elif isinstance(node.func, ast.Attribute) and type(evaluator.peek(node.func.value)) is not ModuleType:
            written.positional.insert(0, UNREADABLE)
        return written

    @cached_property
    def _author(self) -> FrameType:
        """The innermost frame that is not one of torch's functions."""
        frame = self._frame
        while (
            part_of(frame) in (Part.LIBRARY, Part.RELAY)
            and id(frame) not in self._context.scopes
            and frame.f_back
        ):
            if frame.f_code is _MODULE_CALL:
                break
            frame = frame.f_back
        return frame

    @cached_property
    def _site(self) -> Site:
        return program_of(self._author).site(self._author.f_lasti)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return evaluator_at(self._context, self._author)[0]

    def is_list_written_out(self) -> bool:
        first = _list_argument(self._site.node)
        return (
            self._author is self._frame
            and isinstance(first, ast.List | ast.Tuple)
            and not has_starred(first.elts)
        )

    def count(self, actual: int) -> Expr:
        """The length of the list that the op takes first."""
        evaluator, site = evaluator_at(self._context, self._frame)
        listed = _list_argument(site.node)
        length = length_of(evaluator.shadow(listed)) if listed else None
        return length if length is not None and length.value == actual else unknown(actual)

    def returns(self, pieces: Expr) -> None:
        """The op has cut a tensor into that many pieces, for a call or for a loop over it."""
        node = self._site.node
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            node = node.generators[0].iter
        if scope := scope_around(self._context, self._author):
            scope.seen[node.iter if isinstance(node, ast.For) else node] = Items(None, pieces)

    def is_unpacked(self) -> bool:
        """Whether the source takes a fixed number of results."""
        function, node = program_of(self._author).function, self._site.node
        return bool(function and node and sites.is_unpacked(function, node))

    def open_slices(self, items: Sequence[Any]) -> dict[int, Expr | None] | None:
        """By position, the slices with a bound that is None only at these sizes, and what each cuts off.

        None if the source has no such bound at any sizes.
        """
        bounds = sites.optional_bounds(self._site.node)
        found: dict[int, Expr | None] = {}
        for position, node in bounds.items():
            part = items[position]
            if (node.lower and part.start is None) or (node.upper and part.stop is None):
                found[position] = None
                match node:
                    case ast.Slice(None, ast.BoolOp(ast.Or(), [bound, ast.Constant(None)]), None):
                        cut = negated(self._evaluator.shadow(bound))
                        if type(cut) is Expr and cut.weight == 1 and never_negative(cut):
                            found[position] = cut
        return found if bounds else None

    def accumulation(self) -> tuple[LoopRun, ast.AST | None, int] | None:
        """For `out = cat([out, new])` in a loop: the loop's run, the call, and the place of `out`."""
        function, node = program_of(self._author).function, self._site.node
        found = sites.accumulation(function, node) if function and node else None
        scope = found and scope_around(self._context, self._author)
        runs = [run for run in scope.runs if run.loop is found[0]] if found and scope else []
        return (runs[0], node, found[1]) if found and runs else None
