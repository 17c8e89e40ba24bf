"""The values of each step, for each call that shares its page and each time round a loop."""

import ast
from bisect import bisect_left
from typing import Any

from shapetrace.analysis.meanings import NO_CHANGE
from shapetrace.analysis.purposes import main_op
from shapetrace.analysis.steps import inputs_of, outputs_of
from shapetrace.report.labels import shape_of
from shapetrace.report.page_view import PageView, StepView
from shapetrace.report.study import PageStudy, Study
from shapetrace.report.values import ValueBook
from shapetrace.schema import Call, Op
from shapetrace.syntax import encloses, span_of

MAX_CHOICES = 16


def choices(count: int) -> list[int]:
    """Which of many calls or iterations can be stepped to: the first ones and the last."""
    return list(range(count)) if count <= MAX_CHOICES else [*range(MAX_CHOICES - 1), count - 1]


def worked_lines(book: ValueBook, op: Op | None, label: str) -> list[str]:
    """The formula, and one element of the result in numbers."""
    worked = book.worked(op) if op else None
    if worked is None:
        return []
    index = f"[{', '.join(map(str, worked.index))}]" if worked.index else ""
    return [worked.formula, f"{label}{index} = {worked.text}"]


class Stepper:
    """`moments[page][step][call][iteration]` is what the page shows of a step at that choice."""

    def __init__(self, study: Study, pages: list[PageView]) -> None:
        self._study = study
        self.book = ValueBook(study.run, study.say)
        self.moments: dict[str, dict[int, list[list[dict[str, Any]]]]] = {page.id: {} for page in pages}
        steps = [
            (study.of(page), step)
            for page, view in zip(study.outline.pages, pages)
            for group in view.groups
            for step in group.steps
        ]
        # The book has a budget, so what pages open with comes first.
        for page, step in steps:
            self.moments[page.page.id][step.number] = [[self._moment(page, step, page.call, 0)]]
        for page, step in steps:
            self.moments[page.page.id][step.number][0] += [
                self._moment(page, step, page.call, n) for n in choices(step.times)[1:]
            ]
        for page, step in steps:
            self.moments[page.page.id][step.number] += [
                [self._moment(page, step, page.page.calls[call], n) for n in choices(step.times)]
                for call in choices(len(page.page.calls))[1:]
            ]

    def _moment(self, page: PageStudy, step: StepView, call: Call, iteration: int) -> dict[str, Any]:
        run, tree = self._study.run, self._study.tree
        item = tree.steps[call.id][step.node.steps[iteration].index]
        ends = list(dict.fromkeys(inputs_of(run, item))), list(dict.fromkeys(outputs_of(item)))
        before, after = (
            [(operand.label, tensor) for operand, tensor in zip(operands, tensors)]
            for operands, tensors in zip((step.inputs, step.outputs), ends)
        )
        op = main_op(tree, item)
        if op and after and after[0][1] not in op.outputs:
            op = None
        moment: dict[str, Any] = {}
        # Two grids of the same numbers would only lengthen the page.
        changes_nothing = page.meanings[step.node].sentence.key in NO_CHANGE
        if not changes_nothing and (panel := self.book.panel(before, after, op)) is not None:
            moment["panel"] = panel
            if after and (worked := worked_lines(self.book, op, after[0][0])):
                moment["worked"] = worked
        if step.times > 1:
            moment["label"] = self._iteration_label(page, call, item, iteration, step.times)
        if step.node.varies:
            moment["shapes"] = [str(shape_of(run, tensor)) for _, tensor in before + after]
        return moment

    def _iteration_label(
        self, page: PageStudy, call: Call, item: Op | Call, iteration: int, times: int
    ) -> str:
        label = f"{iteration + 1} / {times}"
        if isinstance(item, Call) and item.path != call.path:
            return f"{label} · {item.path.removeprefix(call.path).lstrip('.')}"
        statements = page.function.statements if page.function else {}
        end = bisect_left(call.bindings, item.visit, key=lambda binding: binding[0])
        for visit, name, value in reversed(call.bindings[max(end - 64, 0) : end]):
            loop = statements.get(call.lines[visit])
            if (
                type(value) is int
                and isinstance(loop, ast.For)
                and item.span
                and encloses(span_of(loop), item.span)
            ):
                return f"{label} · {name} = {value}"
        return label
