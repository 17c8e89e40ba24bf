"""One step of the close reading as plain data."""

from msgspec import Struct

from shapetrace.analysis.costs import Cost, Count, cost_of
from shapetrace.analysis.meaning.step_ops import main_op
from shapetrace.analysis.outline import id_of
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.page.steps import Step, inputs_of, outputs_of
from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Call, Op, tensor_in
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.labels import shape_of, shortened
from shapetrace.report.wording import Text, Wording

_MAX_OPERANDS = 6


class OperandView(Struct):
    """A tensor that a step takes or gives, as the close reading labels it."""

    label: str
    tensor: int
    shape: str
    is_repeat: bool  # the close reading has printed this input at an earlier step


class StepView(Struct):
    """All that the close reading prints of one step, for the templates and the stepper."""

    node: FoldedStep
    number: int
    text: str
    line: int | None
    kind: str
    layer: str  # "Linear(in_features=6, out_features=2)", for a stock layer
    sentence: Text
    inputs: list[OperandView]
    outputs: list[OperandView]
    cost: list[Text]
    op: Op | None  # the one op that it stands for
    page: str | None
    times: int


def _count(count: Count) -> Code:
    number = f"{count.number:,}"
    return Code(f"{count.formula} = {number}" if count.formula else number)


def cost_lines(say: Wording, cost: Cost) -> list[Text]:
    counts = {"weights": cost.weights, "biases": cost.biases, "multiply_adds": cost.multiply_adds}
    lines = [say.text(f"cost.{key}", amount=_count(count)) for key, count in counts.items() if count.number]
    if cost.uncounted:
        lines.append(say.text("cost.uncounted", names=say.joined(map(Code, cost.uncounted), "list.comma")))
    return lines


def _result_label(page: AnalysedPage, step: Step, tensor: int) -> str:
    is_one_of_several = len(step.outputs) > 1 and tensor in step.outputs
    slot = f"[{step.outputs.index(tensor)}]" if is_one_of_several else ""
    return f"#{page.graph.node_of[step].number}{slot}"


def labels_of(page: AnalysedPage, step: Step) -> tuple[list[str], list[str]]:
    """For its operands and its results: the variable, or else `return` or the step that made the tensor."""
    makers = {taken.tensor: taken.source for taken in step.inputs if isinstance(taken.source, Step)}
    before, after = ends_of(page, step.item)
    returned = tensor_in(page.call.result)
    return (
        [step.operands.get(t) or (_result_label(page, makers[t], t) if t in makers else "") for t in before],
        [step.results.get(t) or ("return" if t == returned else _result_label(page, step, t)) for t in after],
    )


def ends_of(page: AnalysedPage, item: Op | Call) -> tuple[list[int], list[int]]:
    """The operands and results that a step shows."""
    before, after = dict.fromkeys(inputs_of(page.run, item)), dict.fromkeys(outputs_of(item))
    return [*before][:_MAX_OPERANDS], [*after][:_MAX_OPERANDS]


def step_view(page: AnalysedPage, node: FoldedStep, iteration: int = 0, call: Call | None = None) -> StepView:
    """The step as it ran in one iteration, and in one of the calls that share the page."""
    run, tree, step = page.run, page.analysed.tree, node.steps[iteration]
    item = tree.invocations[call.id][step.index] if call else step.item
    inputs, outputs = (
        [OperandView(label, tensor, str(shape_of(run, tensor)), False) for label, tensor in zip(*end)]
        for end in zip(labels_of(page, step), ends_of(page, item))
    )
    for operand, tensor in zip(inputs, ends_of(page, node.step.item)[0]):
        operand.is_repeat = page.first_shown_at.get(tensor, node) is not node
    told = page.words.sentence(step, item) if item is not node.step.item else None
    is_as_first = told is None or told == page.words.sentence(node.step, node.step.item)
    below = page.analysed.outline.variant_below(item) if isinstance(item, Call) else None
    op = main_op(tree, item)
    layer = run.calls[op.call] if op and not below else item
    is_layer = isinstance(item, Call) and isinstance(layer, Call) and layer.kind == "layer" and layer.module
    return StepView(
        node=node,
        number=node.number,
        text=shortened(page.graph.texts[node], 200),
        line=item.span[0] if item.span and page.call.kind == "code" else None,
        kind=page.kind_of(node),
        layer=f"{layer.module}({layer.settings})" if isinstance(layer, Call) and is_layer else "",
        sentence=page.sentence_of(node) if is_as_first else page.say.of(told),
        inputs=inputs,
        outputs=outputs,
        cost=cost_lines(page.say, cost_of(run, tree.ops_of(item), with_uncounted=False)),
        op=op,
        page=id_of(below),
        times=len(node.steps),
    )
