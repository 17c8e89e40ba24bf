"""What each step shows in each call and iteration that a reader can choose, as data for the report's scripts.

A *moment* is one step at one such choice. It may have the number of a value `panel`, the lines of a `worked`
element, its `gradients`, an iteration's `label`, and those of the step's words that differ from
what the page prints.
"""

import ast
from bisect import bisect_left
from typing import TYPE_CHECKING, Any

from shapetrace.analysis.cells.notation import subscripted
from shapetrace.analysis.meaning.descriptions import NO_CHANGE
from shapetrace.analysis.meaning.step_ops import main_op
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.records.schema import Call, Op, Value, tensor_in
from shapetrace.report.views.addresses import address_of, loops_of
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.operands import Labelled, inputs_shown, outputs_shown
from shapetrace.report.views.page import VariantView
from shapetrace.report.views.step import OperandView, StepView, step_view
from shapetrace.report.views.values import ValueBook
from shapetrace.report.wording import Text
from shapetrace.source.syntax import encloses, span_of

if TYPE_CHECKING:
    from shapetrace.report.views.gradient_steps import GradientBook

MAX_CHOICES = 16
_MAX_LATER_MOMENTS = 4000  # in a whole report; a model with more can be read part by part with --focus
_RECENT_BINDINGS = 64

Moment = dict[str, Any]


def choices(count: int) -> list[int]:
    """Which of many calls or iterations can be stepped to: the first ones and the last."""
    return list(range(count)) if count <= MAX_CHOICES else [*range(MAX_CHOICES - 1), count - 1]


def worked_lines(book: ValueBook, op: Op | None, results: Labelled) -> list[str]:
    """The formula, and then one element of the op's first result in numbers, if the step gives that."""
    label = next((label for label, id in results if op and id in op.outputs[:1]), None)
    if op is None or label is None or (worked := book.worked(op)) is None:
        return []
    return ["\n".join(worked.equations), *worked.parts, f"{subscripted(label, worked.index)} = {worked.text}"]


def pieces_of(text: Text) -> list[Any]:
    """Prose as strings, and code as lists of one string."""
    return [piece if isinstance(piece, str) else [piece.text] for piece in text.pieces]


def _words(step: StepView) -> Moment:
    return {
        "operands": [
            [side, [[each.label, each.shape, each.is_repeat] for each in operands], more]
            for side, operands, more in step.sides
        ],
        "sentence": pieces_of(step.sentence),
        "cost": [pieces_of(line) for line in step.cost],
        "layer": step.layer,
    }


def _labelled(operands: list[OperandView]) -> Labelled:
    return [(operand.label, operand.tensor) for operand in operands]


def _plain_arguments(op: Op) -> list[Value]:
    return [value for value in (*op.args, *op.kwargs.values()) if tensor_in(value) is None]


def _iteration_label(page: AnalysedPage, step: StepView, iteration: int) -> str:
    """The module that ran, if it differs from one iteration to the next; otherwise the loop's counter."""
    label, call = f"{iteration + 1} / {step.times}", page.call
    item, first, second = (step.node.steps[place].item for place in (iteration, 0, 1))
    if isinstance(item, Call) and getattr(first, "path", None) != getattr(second, "path", None):
        return f"{label} · {item.path.removeprefix(call.path).lstrip('.')}"
    statements = page.function.statements if page.function else {}
    end = bisect_left(call.bindings, item.visit, key=lambda binding: binding[0])
    for visit, name, value in reversed(call.bindings[max(end - _RECENT_BINDINGS, 0) : end]):
        loop = statements.get(call.lines[visit])
        if (
            type(value) is int
            and isinstance(loop, ast.For)
            and item.span
            and encloses(span_of(loop), item.span)
        ):
            return f"{label} · {name} = {value}"
    return label


def choices_on(page: AnalysedPage) -> dict[str, Any]:
    """A variant's calls, each with its ops, its module and the step that made it, and the variant's loops."""
    analysed, calls, loops = page.analysed, page.variant.calls, loops_of(page.graph.block)
    has_caller = analysed.outline.shown_at
    return {
        "calls": [(c.first_op, c.end_op, c.path, has_caller(c) and address_of(analysed, c)) for c in calls],
        "choices": choices(len(calls)),
        "loops": {
            loop: {"count": len(node.steps), "choices": choices(len(node.steps))}
            for node, loop in loops.items()
        },
        "loopOfStep": {node.number: loop for node, loop in loops.items()},
    }


class Stepper:
    """`moments[page][step][call][iteration]` for the HTML report, and the `book` of their value panels."""

    def __init__(
        self,
        analysed: AnalysedRun,
        pages: list[VariantView],
        book: ValueBook | None = None,
        gradients: "GradientBook | None" = None,
    ) -> None:
        self._gradients = gradients
        self.book = book or ValueBook(analysed.run, elements=analysed.elements)
        self.moments: dict[str, dict[int, list[list[Moment]]]] = {page.id: {} for page in pages}
        self._room = _MAX_LATER_MOMENTS
        self._told: dict[tuple[FoldedStep, int], tuple[StepView, Moment]] = {}
        steps = [
            (analysed.of(page), step)
            for page, view in zip(analysed.outline.variants, pages)
            for group in view.groups
            for step in group.steps
        ]
        # The book has a budget, so what pages open with comes first, and other calls come last.
        for page, step in steps:
            ends = _labelled(step.inputs), _labelled(step.outputs)
            first = self._values(page, step, step.node.step.item, step.op, *ends)
            self.moments[page.variant.id][step.number] = [[first]]
            self._told[step.node, 0] = step, {}
        for page, step in steps:
            (iterations,) = self.moments[page.variant.id][step.number]
            iterations += [
                self._later(page, step, iteration, page.call) for iteration in choices(step.times)[1:]
            ]
            for moment, iteration in zip(iterations, choices(step.times)) if step.times > 1 else ():
                moment["label"] = _iteration_label(page, step, iteration)
        for page, step in steps:
            self.moments[page.variant.id][step.number] += [
                [
                    self._later(page, step, iteration, page.variant.calls[call])
                    for iteration in choices(step.times)
                ]
                for call in choices(len(page.variant.calls))[1:]
            ]

    def _retold(
        self, page: AnalysedPage, first: StepView, iteration: int, call: Call
    ) -> tuple[StepView, Moment]:
        """The step at another choice, and those of its words that are not as printed."""
        step = step_view(page, first.node, iteration, call)
        printed = _words(first)
        return step, {key: new for key, new in _words(step).items() if new != printed[key]}

    def _later(self, page: AnalysedPage, first: StepView, iteration: int, call: Call) -> Moment:
        self._room -= 1
        if self._room < 0:
            return {"omitted": True}
        if (first.node, iteration) not in self._told:
            self._told[first.node, iteration] = self._retold(page, first, iteration, page.call)
        step, words = self._told[first.node, iteration]
        own = first.node.steps[iteration]
        item = page.analysed.tree.invocations[call.id][own.index]
        op = main_op(page.analysed.tree, item)
        before, after = inputs_shown(page.graph, own, item)[0], outputs_shown(page.graph, own, item)[0]
        # Calls that share a page have the same shapes, so only labels and arguments can change the words.
        labels, told = [label for label, _ in (*before, *after)], step.inputs + step.outputs
        has_other_arguments = op and step.op and _plain_arguments(op) != _plain_arguments(step.op)
        if has_other_arguments or labels != [each.label for each in told]:
            step, words = self._retold(page, first, iteration, call)
        return self._values(page, step, item, op, before, after) | words

    def _values(
        self,
        page: AnalysedPage,
        step: StepView,
        item: Op | Call,
        op: Op | None,
        before: Labelled,
        after: Labelled,
    ) -> Moment:
        # Two grids of the same numbers would only lengthen the page.
        is_unchanged = page.meanings[step.node].sentence.key in NO_CHANGE and not step.node.varies
        moment = {} if is_unchanged else self._panel(page, before, after, op)
        if self._gradients:
            told = self._gradients.of_step(item, before, after, has_page=bool(step.page))
            values = self.book.panels[moment["panel"]] if moment else {}
            moment["gradients"] = self._gradients.moment(told, values, page.run)
        return moment

    def _panel(self, page: AnalysedPage, before: Labelled, after: Labelled, op: Op | None) -> Moment:
        op = op if op and after and after[0][1] in op.outputs else None
        panel = self.book.panel(before, after, op, page.run)
        if panel is None:
            return {}
        worked = worked_lines(self.book, op, after)
        return {"panel": panel, "worked": worked} if worked else {"panel": panel}
