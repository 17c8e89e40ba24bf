"""A step in the words of the source: `x + #2`, `.unsqueeze(1)`."""

import ast
import re

from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.page.steps import CallSteps, Step
from shapetrace.records.schema import Call, Op
from shapetrace.source import syntax

_MARK = "\0"  # stands for # until the comments are gone


class Speller:
    """Writes each folded step of a call as its expression, for `PageGraph`.

    Ask in the order run, since an inner step stands in an outer one as its number.
    """

    def __init__(self, steps: CallSteps) -> None:
        self._steps, self._call, self._function = steps, steps.call, steps.function
        self._numbers: dict[ast.AST, int] = {}

    def text(self, node: FoldedStep) -> str:
        step = node.step
        text = self._member(node) or self._sequel(step) or self._expression(step) or self._unparsed(step.item)
        if step.node:
            self._numbers[step.node] = node.number
        return text

    def _member(self, node: FoldedStep) -> str | None:
        """In a Sequential's source, `module(input)` would read the same for every layer."""
        item = node.step.item
        if (
            self._call.name != "Sequential.forward"
            or not isinstance(item, Call)
            or item.path == self._call.path
        ):
            return None
        member = "i" if len(node.steps) > 1 else item.path.rpartition(".")[2]
        return f"self[{member}](input)" if member.isdigit() or member == "i" else f"self.{member}(input)"

    def _sequel(self, step: Step) -> str | None:
        """Several ops can stand at one expression, as a comparison and the test of its truth do."""
        item, before = step.item, self._steps.all[step.index - 1]
        if not (
            step.index and isinstance(item, Op) and step.node in self._numbers and before.node is step.node
        ):
            return None
        if before.item.visit != item.visit or before.item.name == item.name:
            return None
        takes_its_result = not set(before.outputs).isdisjoint(item.inputs)
        return f"{item.name}(#{self._numbers[step.node]})" if takes_its_result else item.name

    def _expression(self, step: Step) -> str | None:
        node, function = step.node, self._function
        if node is None or function is None:
            return None
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            node = function.statements.get(node.lineno, node)
        elif isinstance(node, ast.stmt) and (header := syntax.header_of(node)):
            number = self._numbers.get(header[0])
            tested = f"#{number}" if number else self._spelled(function, header[0], step)
            return (
                f"{type(node).__name__.lower()} {tested}" if isinstance(node, ast.If | ast.While) else tested
            )
        return self._spelled(function, node, step)

    def _spelled(self, function: syntax.Function, node: ast.expr | ast.stmt, step: Step) -> str:
        inner: list[ast.expr] = []
        waiting = list(ast.iter_child_nodes(node))
        while waiting:
            part = waiting.pop()
            if part in self._numbers and part is not step.node and isinstance(part, ast.expr):
                inner.append(part)
            else:
                waiting += ast.iter_child_nodes(part)
        span = syntax.span_of(node)
        pieces, start = [], span[:2]
        for part in sorted(inner, key=syntax.span_of):
            pieces += [
                function.text_of((*start, part.lineno, part.col_offset)),
                f"{_MARK}{self._numbers[part]}",
            ]
            start = syntax.span_of(part)[2:]
        text = syntax.one_line("".join([*pieces, function.text_of((*start, *span[2:]))])).replace(_MARK, "#")
        text = re.sub(r"(?<![\w\])])\((#\d+)\)", r"\1", text)
        return re.sub(r"^#\d+(?=\.\w)", "", text)  # a chain stands as its last link

    def _unparsed(self, item: Op | Call) -> str:
        """A lambda has source lines but no tree. Other code without one has only the step's name."""
        source = None if self._call.source is None else self._steps.run.sources[self._call.source]
        if source and source.text and item.span and not self._function:
            return (
                syntax.one_line(syntax.text_at(source.text.split("\n"), source.first_line, item.span))
                or item.name
            )
        return item.name if isinstance(item, Op) else item.path or item.name
