"""A page's equations, typeset: those that it opens with, and those that each of its groups repeats."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from shapetrace.analysis.equations.drafts import parts_of
from shapetrace.analysis.equations.notation import Merged, Operation
from shapetrace.analysis.equations.page_equations import EquationDeriver, PageEquation
from shapetrace.analysis.outline import Variant
from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Call
from shapetrace.report.typesetting.lines import for_markdown, to_latex, to_mathml
from shapetrace.report.typesetting.terms import Typesetter
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.wording import Text

_MAX_OPEN = 12  # a page's further equations are folded
_MAX_SHOWN = 96


class EquationView(Struct):
    """One equation in every form that a report prints."""

    latex: str
    mathml: list[tuple[str, float]]  # for each statement, with the width of its widest piece
    checked: bool
    op_by_op: bool
    remark: Text

    @property
    def markdown(self) -> str:
        mark = r" \qquad (\checkmark)" if self.op_by_op else r" \qquad \checkmark" * self.checked
        return f"$$\n{for_markdown(self.latex)}{mark}\n$$"


class PageEquations(Struct):
    """The equations of a variant's first call, for the templates."""

    opening: list[EquationView]
    folded: list[EquationView]
    by_group: dict[int, list[EquationView]]  # by the group's number
    key: list[Text]  # how to read them


def _by_group(
    page: AnalysedPage, shown: list[tuple[PageEquation, EquationView]]
) -> dict[int, list[EquationView]]:
    """A group repeats the equations that it completes, or failing those the ones that it computes part of."""
    own = [(equation.steps, view) for equation, view in shown if not equation.is_call]
    found = {}
    for number, group in enumerate(page.groups, 1):
        steps = {step.index for node in group.nodes for step in node.steps}
        found[number] = [view for places, view in own if places[-1] in steps]
        if not found[number]:
            nodes = [node for node in group.nodes if page.kind_of(node) in ("compute", "weights")]
            steps = {step.index for node in nodes for step in node.steps}
            found[number] = [view for places, view in own if not steps.isdisjoint(places)]
    return {number: views for number, views in found.items() if views}


class EquationViews:
    """Typesets the equations of a run, each variant's when it is first asked for. A `Report` has one."""

    def __init__(self, analysed: AnalysedRun) -> None:
        self._analysed, self._say = analysed, analysed.say
        self.derived = EquationDeriver(analysed.outline, analysed.formulas)
        self._typesetter = Typesetter(self._say("equations.otherwise"))
        self._variants = {variant.id: variant for variant in analysed.outline.variants}
        self._pages: dict[str, PageEquations] = {}

    def latex(self, equation: PageEquation) -> str:
        return to_latex([self._typesetter.sides(statement) for statement in equation.statements])

    def of_first_call(self, variant: Variant) -> list[PageEquation]:
        return [each for each in self.derived.of(variant.calls) if variant.call.id in each.calls]

    def of(self, variant: str) -> PageEquations:
        if variant not in self._pages:
            self._pages[variant] = self._page(self._variants[variant])
        return self._pages[variant]

    def _view(self, equation: PageEquation, calls: Sequence[Call]) -> EquationView:
        sides = [self._typesetter.sides(statement) for statement in equation.statements]
        remark = Text()
        if len(equation.calls) < len(calls):
            remark = self._say.text("equations.some_calls", count=len(equation.calls), calls=len(calls))
        mathml = [to_mathml(*pair) for pair in sides]
        return EquationView(to_latex(sides), mathml, equation.checked, equation.op_by_op, remark)

    def _values(self, equations: list[PageEquation]) -> list[Code]:
        """Of the names for numbers that the tables of sizes do not have. One with two values is left out."""
        sizes = self._analysed.run.sizes
        pairs = dict.fromkeys(pair for equation in equations for pair in equation.values.items())
        counts = Counter(name for name, _ in pairs)
        return [
            Code(f"{name} = {value if type(value) is int else format(value, '.4g')}")
            for name, value in pairs
            if counts[name] == 1 and not (name in sizes and sizes[name].value == value)
        ]

    def _page(self, variant: Variant) -> PageEquations:
        equations = self.of_first_call(variant)
        shown = equations[:_MAX_SHOWN]
        views = [self._view(equation, variant.calls) for equation in shown]
        by_group = _by_group(self._analysed.of(variant), list(zip(shown, views)))
        parts = [part for each in shown for part in parts_of(each.statements)]
        applies = {
            "checked": any(equation.checked and not equation.op_by_op for equation in shown),
            "op_by_op": any(equation.op_by_op for equation in shown),
            "unchecked": any(not (equation.checked or equation.is_call) for equation in shown),
            "merged": any(type(part) is Merged for part in parts),
            "stop": any(type(part) is Operation and part.function == "stop_gradient" for part in parts),
        }
        key = [self._say.text(f"equations.{name}_key") for name, holds in applies.items() if holds]
        if values := self._values(shown):
            key.insert(0, self._say.text("equations.values", values=values))
        if len(equations) > len(shown):
            key.append(self._say.text("equations.left_out", count=len(equations) - len(shown)))
        cut = _MAX_OPEN if len(views) > _MAX_OPEN + 2 else len(views)
        return PageEquations(views[:cut], views[cut:], by_group, key)
