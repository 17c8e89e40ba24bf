"""Where the HTML report shows an op or a call, as the part of a link after `#`: `Page/step-4?call=2&loop3=5`.

`templates/scripts/address.js` reads these. Calls and iterations count from 1, and a first one goes unsaid.
"""

from bisect import bisect_left
from urllib.parse import urlencode

from shapetrace.analysis.outline import Page
from shapetrace.analysis.page.loops import Block, FoldedLoop, FoldedStep
from shapetrace.records.schema import Call, Op
from shapetrace.report.views.analysed_run import AnalysedRun


def loops_of(block: Block) -> dict[FoldedStep, int]:
    """The innermost loop of each repeated step. A loop goes by the number of its first own step."""
    found: dict[FoldedStep, int] = {}
    for loop in block:
        if isinstance(loop, FoldedLoop):
            own = [part for part in loop.body if isinstance(part, FoldedStep)]
            found |= {node: own[0].number for node in own} | loops_of(loop.body)
    return found


def _address(path: str, places: dict[str, int]) -> str:
    query = urlencode({name: place + 1 for name, place in places.items() if place})
    return f"{path}?{query}" if query else path


def _place_of(call: Call, page: Page) -> int:
    return bisect_left(page.calls, call.id, key=lambda each: each.id)


def page_address(analysed: AnalysedRun, call: Call) -> str | None:
    """The page that shows what `call` does, with that call chosen. None if no page does."""
    page = analysed.outline.page_below(call)
    return _address(page.id, {"call": _place_of(call, page)}) if page else None


def address_of(analysed: AnalysedRun, ran: Op | Call) -> str | None:
    """The step that `ran` is or is part of, in its call and iteration. None if it is on no page."""
    if (shown := analysed.outline.shown_at(ran)) is None:
        return page_address(analysed, ran) if isinstance(ran, Call) else None
    page, call, item = shown
    places, wiring = {"call": _place_of(call, page)}, analysed.of(page).wiring
    index = next((at for at, each in enumerate(analysed.tree.invocations[call.id]) if each is item), None)
    step = next((step for step in wiring.node_of if step.index == index), None)
    if step is None:
        return _address(page.id, places)
    node = wiring.node_of[step]
    if iteration := node.steps.index(step):
        places[f"loop{loops_of(wiring.block)[node]}"] = iteration
    return _address(f"{page.id}/step-{node.number}", places)
