"""A title for a few steps of one page, which says what happens to which axis."""

import ast

from msgspec.structs import replace

from shapetrace.analysis.meaning.descriptions import MOVES, Describer, Description
from shapetrace.analysis.meaning.purposes import arithmetic_of, describe_step, main_op
from shapetrace.analysis.page.graph import PageGraph
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.phrases import Code, Phrase, phrase, shape_in_names
from shapetrace.ops.recorded import frozen_value
from shapetrace.records.schema import Op

# How much a step says about the group that it is in. Families that are not listed count 2.
_WEIGHTS = {
    "failed": 9.0, "attention": 3.5, "recurrent": 3.5, "call": 3.0, "linear": 2.5, "conv": 2.5, "matmul": 2.5,
    "reduce": 1.2, "norm": 1.2, "unfold": 0.9, "roll": 0.9, "other": 0.8, "elementwise": 0.6,
    "activation": 0.5, "flip": 0.5, "cat": 0.45, "stack": 0.45, "split": 0.45, "pad": 0.45, "assign": 0.4,
    "repeat": 0.3, "reshape": 0.3, "index": 0.28, "permute": 0.25, "factory": 0.15, "escape": 0.1,
    "dropout": 0.02, "copy": 0.01,
}  # fmt: skip
_SAYS_LITTLE = ("title.unchanged", "title.add_axis", "title.drop_axis", "title.cut_all")
_WORTH_ADDING = ("title.split_axis", "title.merge_axes", "op_title.split")
_MAX_OPERAND = 26
_CUTS = ("title.cut", "title.cut_first", "title.cut_last", "title.cut_every")

Part = tuple[int, float, Phrase]
"""A place in the order run, a weight and a title."""


def summary(parts: list[Part]) -> Phrase:
    """The two weightiest different titles, in the order run."""
    distinct = {title: (place, weight) for place, weight, title in reversed(parts)}
    ranked = sorted(distinct, key=lambda title: (-distinct[title][1], distinct[title][0]))
    chosen = [title for title in ranked[:2] if distinct[title][1] >= distinct[ranked[0]][1] / 4]
    chosen.sort(key=lambda title: distinct[title][0])
    return chosen[0] if len(chosen) == 1 else phrase("title.then", first=chosen[0], second=chosen[1])


def _elided(node: ast.expr) -> str:
    """A chain of calls and subscripts, without what stands in their brackets."""
    match node:
        case ast.Call(function, args, keywords):
            return f"{_elided(function)}({'…' * bool(args or keywords)})"
        case ast.Subscript(value):
            return f"{_elided(value)}[…]"
        case ast.Attribute(value, attribute):
            return f"{_elided(value)}.{attribute}"
    return node.id if isinstance(node, ast.Name) else "(…)"


def _operand_name(operand: ast.expr) -> Code | None:
    """Its whole expression, shortened if need be. A part of it, such as its variable, is another tensor."""
    for spell in (ast.unparse, _elided):
        if len(text := spell(operand).removeprefix("self.")) <= _MAX_OPERAND and not text.startswith("(…)"):
            return Code(text)
    return None


class Titler:
    """Holds the description of each step of one page, and makes the titles of its groups from those."""

    def __init__(self, wiring: PageGraph, describer: Describer) -> None:
        self.wiring, self.describer = wiring, describer
        self.meanings = {node: self._meaning(node) for node in wiring.nodes}

    def _meaning(self, node: FoldedStep) -> Description:
        """The first time's sentence, under a title that holds for every time round a loop."""
        first, *others = (
            describe_step(self.describer, step.item) for step in node.steps[:2] + node.steps[2:][-1:]
        )
        titles = [meaning.title for meaning in (first, *others)]
        if len(set(titles)) == 1:
            return first
        if first.title.key in _CUTS and not node.varies:
            return replace(first, title=phrase("title.cut", old=first.title["old"], new=first.title["new"]))
        if first.title.key.startswith("title.pick") and not node.varies:
            return replace(first, title=replace(first.title, key="title.pick"))
        return replace(first, title=phrase("title.varying", title=first.title))

    def family(self, node: FoldedStep) -> str:
        return self.meanings[node].family

    def weight(self, node: FoldedStep) -> float:
        meaning = self.meanings[node]
        return 0.05 if meaning.title.key in _SAYS_LITTLE else _WEIGHTS.get(meaning.family, 2.0)

    def main(self, nodes: list[FoldedStep]) -> FoldedStep:
        return max(nodes, key=self.weight)

    def of_loop(self, nodes: list[FoldedStep]) -> Phrase:
        """Its weightiest steps, how often they ran, and the axis that it walks along if it does."""
        count = len(self.main(nodes).steps)
        parts = [(n.number, self.weight(n), self.meanings[n].title) for n in nodes if len(n.steps) == count]
        title = phrase("title.loop", body=summary(parts), count=count)
        for node in nodes:
            picked, op = self.meanings[node].title, node.step.item
            if picked.key == "title.pick" and isinstance(op, Op) and len(node.steps) == count:
                axes = self.describer.axes_of(op)
                walked = [axes.main.shape[axis] for axis in axes.having("picked", "broadcast")]
                ops = [step.item for step in node.steps if isinstance(step.item, Op)]
                indices = {frozen_value([each.args, each.kwargs]) for each in ops}
                if walked == [count] == [len(indices)] and isinstance(picked["axes"][0], Code):
                    return phrase("title.for_each", axis=picked["axes"][0], loop=title)
        return title

    def of_stretch(self, nodes: list[FoldedStep]) -> Phrase:
        """One computation, or one formula, with the light steps around it."""
        main = self.main(nodes)
        family, title = self.family(main), self.meanings[main].title
        alike = [node for node in nodes if self.family(node) == family]
        if len(alike) > 1 and all(self.meanings[node].title.key == "title.reduce" for node in alike):
            axes = tuple(axis for node in alike for axis in self.meanings[node].title["axes"])
            title = phrase(title.key, statistic=title["statistic"], axes=axes)
        elif family == "elementwise" and len({self.meanings[node].title for node in alike}) > 1:
            name = self._result_name(nodes[-1]) or self._result_name(alike[-1])
            title = phrase("title.formula", name=name) if name else phrase("title.result_formula")
        elif len(nodes) > 1 and self.weight(main) <= _WEIGHTS["repeat"] and title.key not in _WORTH_ADDING:
            return self._of_arrangement(nodes) or title
        for node in nodes[nodes.index(alike[-1]) + 1 :]:
            later = self.meanings[node]
            if later.family == "activation" or later.title.key in _WORTH_ADDING:
                return phrase("title.then", first=title, second=later.title)
            if later.family == "permute" and family == "elementwise":
                second = phrase("title.move_back") if self._undoes_a_move(node) else later.title
                return phrase("title.and", first=title, second=second)
        if family != "elementwise" or len(alike) > 1:
            return title
        name = self._result_name(nodes[-1]) if len(nodes) > 2 else None
        is_made_here = name and self.family(nodes[0]) == "factory"
        if is_made_here:
            return phrase("title.formula", name=name)
        if named := self._with_operands(main):
            return named
        name = self._result_name(nodes[-1])
        return phrase("title.giving", title=title, name=name) if name else title

    def _result_name(self, node: FoldedStep) -> Code | None:
        return next(map(Code, node.step.results.values()), None)

    def _of_arrangement(self, nodes: list[FoldedStep]) -> Phrase | None:
        telling = [node for node in nodes if self.weight(node) >= _WEIGHTS["factory"]]
        if not nodes[-1].step.outputs or (len(telling) == 1 and self.family(telling[0]) in MOVES):
            return None
        shape = shape_in_names(self.wiring.run, nodes[-1].step.outputs[0])
        return phrase(
            "op_title.factory" if self.family(nodes[0]) == "factory" else "title.arrange", shape=shape
        )

    def _with_operands(self, node: FoldedStep) -> Phrase | None:
        """Arithmetic touches no axis, so its title names its operands if they have short names."""
        op, expression = node.step.item, node.step.node
        kind = arithmetic_of(self.wiring.run, op) if isinstance(op, Op) else None
        if kind not in ("add", "subtract", "multiply", "divide"):
            return None
        if isinstance(expression, ast.BinOp):
            operands = [expression.left, expression.right]
        elif isinstance(expression, ast.AugAssign):
            operands = [expression.target, expression.value]
        else:
            return None
        left, right = map(_operand_name, operands)
        if right is None:
            return None
        return (
            phrase(f"title.{kind}_these", left=left, right=right)
            if left
            else phrase(f"title.{kind}_this", right=right)
        )

    def _undoes_a_move(self, node: FoldedStep) -> bool:
        def order(move: FoldedStep) -> list[int]:
            op = main_op(self.wiring.tree, move.step.item) if self.family(move) == "permute" else None
            axes = self.describer.axes_of(op) if op else None
            return [to for role in axes.main_roles for to in role.to] if axes and axes.operands else []

        back = order(node)
        return any(
            len(there) == len(back) > 0 and all(back[to] == axis for axis, to in enumerate(there))
            for there in map(order, self.wiring.nodes[: node.number - 1])
        )
