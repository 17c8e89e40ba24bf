"""Where the HTML report shows an op or a call, as the part of a link after `#`: `Page/step-4?call=2&loop3=5`.

`templates/scripts/address.js` reads these. Calls and iterations count from 1, and a first one goes unsaid.
"""

from bisect import bisect_left
from weakref import WeakKeyDictionary

from shapetrace.analysis.calls import first_op_of
from shapetrace.analysis.outline import Variant
from shapetrace.analysis.page.graph import PageGraph
from shapetrace.analysis.page.loops import FoldedBlock, FoldedLoop, FoldedStep
from shapetrace.records.schema import Call, Op
from shapetrace.report.views.analysed_run import AnalysedRun

# By a step's index among its call's invocations: its number, and its iteration as `{"loop3": 4}`.
_StepPlaces = dict[int, tuple[int, dict[str, int]]]
_STEP_PLACES: WeakKeyDictionary[PageGraph, _StepPlaces] = WeakKeyDictionary()


def loops_of(block: FoldedBlock) -> dict[FoldedStep, int]:
    """The innermost loop of each repeated step. A loop goes by the number of its first own step."""
    found: dict[FoldedStep, int] = {}
    for loop in block:
        if isinstance(loop, FoldedLoop):
            found |= loops_of(loop.body)
            if own := [part for part in loop.body if isinstance(part, FoldedStep)]:
                found |= dict.fromkeys(own, own[0].number)
    return found


def _step_places(graph: PageGraph) -> _StepPlaces:
    if graph not in _STEP_PLACES:
        loops = loops_of(graph.block)
        _STEP_PLACES[graph] = {
            step.index: (node.number, {f"loop{loops[node]}": iteration} if node in loops else {})
            for node in graph.nodes
            for iteration, step in enumerate(node.steps)
        }
    return _STEP_PLACES[graph]


def _address(path: str, places: dict[str, int]) -> str:
    query = "&".join([f"{name}={place + 1}" for name, place in places.items() if place])
    return f"{path}?{query}" if query else path


def _place_of(call: Call, page: Variant) -> int:
    return bisect_left(page.calls, call.id, key=lambda each: each.id)


def page_address(analysed: AnalysedRun, call: Call) -> str | None:
    """The page that shows what `call` does, with that call chosen. None if no page does."""
    page = analysed.outline.variant_below(call)
    return _address(page.id, {"call": _place_of(call, page)}) if page else None


def address_of(analysed: AnalysedRun, ran: Op | Call) -> str | None:
    """The step that `ran` is or is part of, in its call and iteration. None if it is on no page."""
    if (shown := analysed.outline.shown_at(ran)) is None:
        return page_address(analysed, ran) if isinstance(ran, Call) else None
    page, call, item = shown
    chosen, invocations = {"call": _place_of(call, page)}, analysed.tree.invocations[call.id]
    start = bisect_left(invocations, first_op_of(item), key=first_op_of)
    index = next((at for at in range(start, len(invocations)) if invocations[at] is item), -1)
    if (place := _step_places(analysed.of(page).graph).get(index)) is None:
        return _address(page.id, chosen)
    number, iteration = place
    return _address(f"{page.id}/step-{number}", chosen | iteration)


def page_and_address(analysed: AnalysedRun, ran: Op | Call) -> tuple[str | None, str | None]:
    """For a link to it: the notes lead to the page, and the HTML report to the step."""
    shown = analysed.outline.shown_at(ran)
    return shown[0].id if shown else None, address_of(analysed, ran)
