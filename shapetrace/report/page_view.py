"""The six sections of a page as plain data, which HTML and Markdown both print."""

import ast
import re
from dataclasses import dataclass, field

from shapetrace.analysis.costs import Cost, Count, cost_of
from shapetrace.analysis.groups import Group
from shapetrace.analysis.loops import Node
from shapetrace.analysis.outline import Page, id_of
from shapetrace.analysis.phrases import Code, axis_name
from shapetrace.analysis.places import expression_at, place_of
from shapetrace.analysis.purposes import callee_name, main_op
from shapetrace.analysis.steps import Given, inputs_of, outputs_of
from shapetrace.report.diagram import Diagram
from shapetrace.report.labels import leaves, shape_of, shortened, tensor_in, value_text
from shapetrace.report.listing import Listing, annotated_listing, place_of_source, plain_listing
from shapetrace.report.page_diagrams import PageDiagrams
from shapetrace.report.study import PageStudy, Study, lines_matching
from shapetrace.report.wording import Text, Wording, from_author, paragraphs
from shapetrace.schema import Call, Op

MAX_STEPS_IN_GROUP = 96
_MAX_ROWS = 24


@dataclass
class Crumb:
    name: str
    path: str
    page: str | None
    passes_on: bool = False
    times: int = 1


@dataclass
class IoRow:
    is_result: bool
    name: str
    value: str  # a shape with its axes, or a Python value
    dtype: str
    meaning: Text


@dataclass
class Operand:
    label: str
    tensor: int
    shape: str


@dataclass
class StepView:
    node: Node
    number: int
    text: str
    line: int | None
    kind: str
    layer: str  # "Linear(in_features=6, out_features=2)", for a stock layer
    sentence: Text
    inputs: list[Operand]
    outputs: list[Operand]
    cost: list[Text]
    op: Op | None  # the one op that it stands for
    page: str | None
    times: int


@dataclass
class GroupView:
    number: int
    title: Text
    comment: Text
    why: list[Text]
    steps: list[StepView]
    omitted: int
    diagrams: list[Diagram]  # its own steps, if the sequence diagram folds it


@dataclass
class Child:
    name: str
    expression: str
    does: Text
    inputs: list[str]
    outputs: list[str]
    page: str | None
    layer: int | None
    times: int


@dataclass
class PaperView:
    says: Text
    line: int
    code: str
    why: Text


@dataclass
class SizeRow:
    name: str
    value: int
    definition: str
    meaning: Text


@dataclass
class PageView:
    id: str
    number: int
    layer: int
    name: str
    variant: int
    place: str
    paths: list[str]  # of each call that shares the page
    summary: Text
    why: list[Text]
    chain: list[Crumb]  # from the root down to this page
    called_as: Text
    signature: str
    io: list[IoRow]
    sizes: list[SizeRow]  # the source's own names for sizes, as used on this page
    cost: list[Text]
    sequence: Diagram
    group_diagram: Diagram
    constructor: Listing | None
    listing: Listing | None
    groups: list[GroupView]
    paper: list[PaperView]
    children: list[Child]
    diagrams: list[Diagram] = field(default_factory=list)


def _count(count: Count) -> Code:
    number = f"{count.number:,}"
    return Code(f"{count.formula} = {number}" if count.formula else number)


def cost_lines(say: Wording, cost: Cost, with_uncounted: bool = True) -> list[Text]:
    counts = {"weights": cost.weights, "biases": cost.biases, "multiply_adds": cost.multiply_adds}
    lines = [say.text(f"cost.{key}", amount=_count(count)) for key, count in counts.items() if count.number]
    if with_uncounted and cost.uncounted:
        lines.append(say.text("cost.uncounted", names=say.joined(map(Code, cost.uncounted), "list.comma")))
    return lines


def size_rows(study: Study, names: list[str]) -> list[SizeRow]:
    sizes, meanings = study.run.sizes, study.annotations.axes
    return [
        SizeRow(
            name,
            sizes[name].value,
            sizes[name].definition or "",
            from_author(study.words(meanings.get(name))),
        )
        for name in names
    ]


def summary_of(page: PageStudy, or_groups: bool = False) -> Text:
    """What a page's call does: in the annotations' words, the author's, or failing those its groups'."""
    if page.notes.summary:
        return from_author(page.study.words(page.notes.summary))
    own = (ast.get_docstring(page.function.tree) or "") if page.function else ""
    for doc in (page.call.doc, own) if page.call.module else (own,):
        opening = re.split(r"\n\s*\n|\n\s*(?::param|Args:|Parameters)", doc.strip())[0]
        # Many docstrings open with a list of arguments or shapes, which is no summary.
        if len(opening) > 12 and not re.match(r"[:\-]|[\w ,]{1,20}\s*[:(\[]", opening):
            return from_author(shortened(" ".join(opening.split()), 280))
    return page.say.joined(map(page.title_of, page.groups), "list.dot") if or_groups else Text()


class _Builder:
    def __init__(self, page: PageStudy) -> None:
        self.page, self.study, self.run, self.say = page, page.study, page.run, page.say
        self.call, self.wiring = page.call, page.wiring
        self.diagrams = PageDiagrams(page)

    def view(self) -> PageView:
        page, call, run = self.page.page, self.call, self.run
        source = None if call.source is None else run.sources[call.source]
        view = PageView(
            id=page.id,
            number=page.number,
            layer=page.layer,
            name=call.name,
            variant=page.variant,
            place=place_of_source(source) if source else "",
            paths=[each.path for each in page.calls],
            summary=summary_of(self.page),
            why=paragraphs(self.study.words(self.page.notes.why)),
            chain=[self._crumb(each) for each in self.study.tree.ancestry(call)],
            called_as=self._called_as(),
            signature=self._signature(),
            io=self._io(),
            sizes=self._sizes(),
            cost=cost_lines(self.say, cost_of(run, self.study.tree.ops_of(call))),
            sequence=self.diagrams.sequence(),
            group_diagram=self.diagrams.groups(),
            constructor=None if call.constructor is None else plain_listing(run.sources[call.constructor]),
            listing=annotated_listing(self.page),
            groups=[self._group(number, group) for number, group in enumerate(self.page.groups, 1)],
            paper=self._paper(),
            children=self._children(),
        )
        view.diagrams = [
            view.sequence,
            view.group_diagram,
            *(d for group in view.groups for d in group.diagrams),
        ]
        return view

    def _crumb(self, call: Call) -> Crumb:
        page = self.study.outline.own_page(call)
        return Crumb(call.name, call.path, id_of(page), page is None and self.study.outline.passes_on(call))

    def _called_as(self) -> Text:
        place = place_of(self.run, self.call.parent, self.call.span, stock=True)
        expression = expression_at(self.run, place)
        if not expression:
            return Text()
        code = Code(shortened(" ".join(expression.split()), 160))
        return self.say.text("page.called_as", expression=code, place=Code(f"{place.file}:{place.line}"))

    def _signature(self) -> str:
        if self.page.function is None:
            return f"{self.call.name}({', '.join(self.call.arguments)})"
        tree = self.page.function.tree
        returns = f" -> {ast.unparse(tree.returns)}" if tree.returns else ""
        return f"def {tree.name}({ast.unparse(tree.args)}){returns}"

    def _io(self) -> list[IoRow]:
        call, meanings = self.call, self.page.notes.tensors
        arguments = [leaf for name, value in call.arguments.items() for leaf in leaves(name, value)]
        results = [] if call.raised else leaves("return", call.result)
        unused = {given.tensor for given in self.wiring.steps.given.values() if not self._is_read(given)}
        rows = []
        for is_result, parts in ((False, arguments), (True, results)):
            for name, value in parts[: 2 * _MAX_ROWS]:
                tensor = tensor_in(value)
                variable = self.wiring.steps.names.get(tensor) if is_result and tensor is not None else None
                given = meanings.get(name) or (
                    meanings.get(variable) if variable and variable not in call.arguments else None
                )
                meaning = from_author(self.study.words(given))
                if tensor is None:
                    rows.append(
                        IoRow(is_result, name, shortened(value_text(self.run, value), 120), "", meaning)
                    )
                    continue
                if not meaning and not is_result and tensor in unused and not call.raised:
                    meaning = self.say.text("page.values_unused")
                label = f"{name} ({variable})" if variable else name
                rows.append(
                    IoRow(
                        is_result,
                        label,
                        str(shape_of(self.run, tensor)),
                        self.run.tensors[tensor].dtype,
                        meaning,
                    )
                )
            if len(parts) > 2 * _MAX_ROWS:
                rows.append(
                    IoRow(
                        is_result, "…", "", "", self.say.text("page.more", count=len(parts) - 2 * _MAX_ROWS)
                    )
                )
        return rows

    def _is_read(self, given: Given) -> bool:
        return any(wire.kind == "values" for wire in self.wiring.out_of[given])

    def _sizes(self) -> list[SizeRow]:
        run = self.run
        tensors = [
            *self.wiring.steps.given,
            *(t for node in self.wiring.nodes for t in node.step.outputs[:8]),
        ]
        labels = dict.fromkeys(
            axis_name(run, t, axis, 80) or "" for t in tensors for axis in range(len(run.tensors[t].shape))
        )
        names = dict.fromkeys(name for label in labels for name in re.findall(r"[^\W\d]\w*", label))
        return size_rows(
            self.study, [name for name in names if name in run.sizes and run.sizes[name].origin == "variable"]
        )

    def _group(self, number: int, group: Group) -> GroupView:
        why = [
            text for note in self.page.group_notes[group] for text in paragraphs(self.study.words(note.why))
        ]
        steps = [self._step(node) for node in group.nodes[:MAX_STEPS_IN_GROUP]]
        title, comment = self.page.title_of(group), from_author(shortened(group.comment or "", 400))
        return GroupView(
            number, title, comment, why, steps, len(group.nodes) - len(steps), self.diagrams.unfolded(group)
        )

    def _label(self, tensor: int, node: Node) -> str:
        """Its variable; or else `return`, or the number of the step that made it."""
        steps = self.wiring.steps
        link = next((link for link in node.step.links if link.tensor == tensor), None)
        origin = link.source if link else node.step
        if tensor in steps.names or isinstance(origin, Given):
            return steps.names.get(tensor) or getattr(origin, "name", "")
        if link is None and tensor_in(self.call.result) == tensor:
            return "return"
        is_one_of_several = len(origin.outputs) > 1 and tensor in origin.outputs
        slot = f"[{origin.outputs.index(tensor)}]" if is_one_of_several else ""
        return f"#{self.wiring.node_of[origin].number}{slot}"

    def _step(self, node: Node) -> StepView:
        item, run, tree = node.step.item, self.run, self.study.tree
        below = self.page.page_below(node)
        ops = tree.ops_of(item)

        def operands(tensors: list[int]) -> list[Operand]:
            return [
                Operand(self._label(t, node), t, str(shape_of(run, t)))
                for t in list(dict.fromkeys(tensors))[:6]
            ]

        is_layer = isinstance(item, Call) and item.kind == "layer"
        return StepView(
            node=node,
            number=node.number,
            text=shortened(self.wiring.texts[node], 200),
            line=item.span[0] if item.span and self.call.kind == "code" else None,
            kind=self.page.kind_of(node),
            layer=f"{item.module}({item.settings})" if isinstance(item, Call) and is_layer else "",
            sentence=self.say.of(self.page.meanings[node].sentence),
            inputs=operands(inputs_of(run, item)),
            outputs=operands(node.step.outputs),
            cost=cost_lines(self.say, cost_of(run, ops), with_uncounted=False),
            op=main_op(tree, item),
            page=id_of(below),
            times=len(node.steps),
        )

    def _paper(self) -> list[PaperView]:
        rows = []
        for row in self.page.notes.paper:
            lines = lines_matching(self.run, self.call, row.at)
            if lines and self.page.function:
                line = next((line for line in lines if line in self.call.lines), lines[0])
                code = self.page.function.lines[line - self.page.function.first_line].strip()
                rows.append(
                    PaperView(
                        from_author(self.study.words(row.says)),
                        line,
                        code,
                        from_author(self.study.words(row.why)),
                    )
                )
        return rows

    def _children(self) -> list[Child]:
        children: dict[tuple[Node, Page | None], Child] = {}
        for node in self.wiring.nodes:
            for step in node.steps:
                item = step.item
                if not isinstance(item, Call) or item.kind != "code" or not self.study.tree.steps[item.id]:
                    continue
                below = self.study.outline.page_below(item)
                if (node, below) in children:
                    children[node, below].times += 1
                elif len(children) < 2 * _MAX_ROWS:
                    inputs, outputs = (
                        list(dict.fromkeys(str(shape_of(self.run, tensor)) for tensor in tensors))[:4]
                        for tensors in (inputs_of(self.run, item), outputs_of(item))
                    )
                    does = (
                        summary_of(self.study.of(below), or_groups=True)
                        if below
                        else self.say.text("page.no_page")
                    )
                    expression = shortened(self.wiring.texts[node], 80)
                    children[node, below] = Child(
                        callee_name(self.study.tree.undecorated(item)),
                        expression,
                        does,
                        inputs,
                        outputs,
                        id_of(below),
                        below.layer if below else None,
                        1,
                    )
        return list(children.values())


def page_view(page: PageStudy) -> PageView:
    return _Builder(page).view()
