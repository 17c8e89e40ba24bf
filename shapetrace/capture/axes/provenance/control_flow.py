"""Taking the names from sizes that hold only for the rounds and branches that ran."""

import ast
from collections.abc import Iterable

import torch

from shapetrace.capture.axes.algebra.polynomials import Expr, atoms_within, contingent, varies
from shapetrace.capture.axes.provenance import loops, sites
from shapetrace.capture.axes.provenance.conditions import truth
from shapetrace.capture.axes.provenance.divisibility_branches import branch_at
from shapetrace.capture.axes.provenance.evaluator import Evaluator
from shapetrace.capture.axes.provenance.loops import Held, LoopRun
from shapetrace.capture.axes.provenance.sequences import length_of
from shapetrace.source.safe_getattr import MISSING
from shapetrace.source.scopes import ancestors
from shapetrace.source.syntax import Function


def held_in(loop: ast.For, evaluator: Evaluator) -> Held:
    held: Held = {}
    for name, node in loops.assigned_in(loop).items():
        if type(size := evaluator.shadow(node)) is Expr:
            held[name] = (size,)
        elif evaluator.context.renaming and (axes := evaluator.axes_of(node)):
            held[name] = axes
    return held


def end_round(run: LoopRun, evaluator: Evaluator) -> None:
    """What grows or shrinks with each round ends up with a size that depends on their number."""
    if run.has_ended and evaluator.context.renaming:
        # A loop on one line shows no rounds, so what it runs over has not been read yet.
        rounds = run.rounds if run.number >= 0 else length_of(evaluator.iterated(run.loop.iter))
        evaluator.context.note_loop(run.loop.iter, rounds, evaluator.frame)
    before, run.before = run.before, {}
    if not before:
        return
    context = evaluator.context
    for name, axes in loops.drifting(run.loop, before, held_in(run.loop, evaluator), context.totals).items():
        node = loops.assigned_in(run.loop)[name]
        value = evaluator.peek(node)
        if not issubclass(type(value), torch.Tensor):
            _replace(evaluator, node, axes[0])
        elif context.renaming:
            context.renaming.for_good(value, axes)


def _replace(evaluator: Evaluator, place: ast.expr, size: Expr) -> None:
    """Give the int in a variable or an attribute another meaning."""
    if isinstance(place, ast.Name):
        evaluator.scope.variables[place.id] = size
        evaluator.context.note(place.id, size, evaluator.frame, place.lineno)
    elif isinstance(place, ast.Attribute) and (owner := evaluator.peek(place.value)) is not MISSING:
        evaluator.context.attributes.of(owner)[place.attr] = size
        evaluator.context.note(place.attr, size, evaluator.frame, place.lineno)


def learn_from_equalities(comparisons: Iterable[ast.Compare], evaluator: Evaluator) -> None:
    """`if head_dim * heads != width: raise` proves that a division was exact."""
    for comparison in comparisons:
        left, right = evaluator.shadow(comparison.left), evaluator.shadow(comparison.comparators[0])
        if type(left) is Expr and type(right) is Expr and left.value == right.value:
            evaluator.context.equations[left, right] = None


def learn_from_remainder(node: ast.BinOp, function: Function, evaluator: Evaluator) -> None:
    """The frame has computed `a % b`, and either insists that it is 0 or branches on it."""
    dividend, divisor = evaluator.shadow(node.left), evaluator.shadow(node.right)
    if type(dividend) is not Expr or not varies(dividend) or _is_skipped(node, function, evaluator):
        return
    remainder = dividend.value % divisor.value if type(divisor) is Expr and divisor.value else 0
    if sites.demands(function, node, truth=False):
        if type(divisor) is Expr and not remainder and divisor not in dividend.divisors:
            evaluator.context.divisors_before.setdefault(dividend, dividend.divisors)
            dividend.divisors += (divisor,)
        return
    branch, context, frame = branch_at(function, node), evaluator.context, evaluator.frame
    # A variable that is not 0 is the amount that the arm pads by, which makes the arm's names true at 0.
    if branch is None or (remainder and not branch.is_direct):
        return
    context.contingent |= branch.assignments
    atoms = atoms_within(dividend).keys()
    for name, place in (branch.reworked | branch.returned).items():
        if name in branch.reworked and evaluator.shadow(place) is dividend:
            _replace(evaluator, place, contingent(dividend.value, computed=True))
        elif context.renaming and (axes := evaluator.axes_of(place)):
            vague = tuple(
                size
                if atoms.isdisjoint(atoms_within(size))
                else contingent(size.value, least=size if branch.only_grows else None)
                for size in axes
            )
            context.renaming.within(
                frame.f_back if name in branch.returned else frame, evaluator.peek(place), vague
            )


def _is_skipped(node: ast.AST, function: Function, evaluator: Evaluator) -> bool:
    """Whether an earlier operand of `and` or `or` has decided the test."""
    for outer in ancestors(function, node):
        if isinstance(outer, ast.stmt):
            break
        if isinstance(outer, ast.BoolOp):
            earlier = outer.values[: outer.values.index(node)]  # type: ignore[arg-type]
            if isinstance(outer.op, ast.Or) in [truth(evaluator, operand) for operand in earlier]:
                return True
        node = outer
    return False
