"""One step of the close reading as plain data."""

from msgspec import Struct

from shapetrace.analysis.costs import Cost, Count, cost_of
from shapetrace.analysis.meaning.step_ops import main_op
from shapetrace.analysis.outline import id_of
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Call, Op
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.labels import shape_of, shortened
from shapetrace.report.views.operands import inputs_shown, outputs_shown
from shapetrace.report.wording import Text, Wording


class OperandView(Struct):
    """A tensor that a step takes or gives, as the close reading labels it."""

    label: str
    tensor: int
    shape: str
    is_repeat: bool = False  # the close reading has printed this input at an earlier step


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
    more_inputs: str  # "… 4 more", if there are more than it lists
    more_outputs: str
    cost: list[Text]
    op: Op | None  # the one op that it stands for
    page: str | None
    times: int

    @property
    def sides(self) -> list[tuple[str, list[OperandView], str]]:
        """The key of each side's heading, its operands, and the count of those left out."""
        return [("input", self.inputs, self.more_inputs), ("output", self.outputs, self.more_outputs)]


def _count(count: Count) -> Code:
    number = f"{count.number:,}"
    return Code(f"{count.formula} = {number}" if count.formula else number)


def cost_lines(say: Wording, cost: Cost) -> list[Text]:
    counts = {"weights": cost.weights, "biases": cost.biases, "multiply_adds": cost.multiply_adds}
    lines = [say.text(f"cost.{key}", amount=_count(count)) for key, count in counts.items() if count.number]
    if cost.uncounted:
        lines.append(say.text("cost.uncounted", names=say.joined(map(Code, cost.uncounted), "list.comma")))
    return lines


def step_view(page: AnalysedPage, node: FoldedStep, iteration: int = 0, call: Call | None = None) -> StepView:
    """The step as it ran in one iteration, and in one of the calls that share the page."""
    run, tree, step = page.run, page.analysed.tree, node.steps[iteration]
    item = tree.invocations[call.id][step.index] if call else step.item
    before, more_inputs = inputs_shown(page.graph, step, item)
    after, more_outputs = outputs_shown(page.graph, step, item)
    inputs, outputs = (
        [OperandView(label, tensor, str(shape_of(run, tensor))) for label, tensor in end]
        for end in (before, after)
    )
    repeats = page.repeats_at(node)  # none is hidden where the list grows, or ends in a count of the others
    if len(inputs) == len(repeats) and not more_inputs:
        for operand, is_repeat in zip(inputs, repeats):
            operand.is_repeat = is_repeat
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
        more_inputs=page.say.further(more_inputs),
        more_outputs=page.say.further(more_outputs),
        cost=cost_lines(page.say, cost_of(run, tree.ops_of(item), with_uncounted=False)),
        op=op,
        page=id_of(below),
        times=len(node.steps),
    )
