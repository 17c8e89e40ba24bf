"""The calls as an outline for the sidebar and the terminal, and the pages as an index diagram."""

from dataclasses import dataclass, field
from itertools import groupby

from shapetrace.analysis.outline import Page
from shapetrace.analysis.steps import inputs_of, outputs_of
from shapetrace.report.diagram import Arrow, Box, Diagram, Line, wrapped
from shapetrace.report.labels import Shape, shape_of
from shapetrace.report.page_diagrams import MAX_NODES
from shapetrace.report.study import Study
from shapetrace.schema import Call


@dataclass
class Branch:
    name: str
    path: str
    page: str | None
    layer: int | None
    times: int  # calls of this page by the same parent
    passes_on: bool
    repeats: bool  # the page stands earlier in the tree, with its children
    failed: bool
    before: Shape | None
    after: Shape | None
    children: "list[Branch]" = field(default_factory=list)


def _shapes(study: Study, call: Call) -> tuple[Shape | None, ...]:
    ends = inputs_of(study.run, call), outputs_of(call)
    return tuple(shape_of(study.run, tensors[0], brief=True) if tensors else None for tensors in ends)


def call_tree(study: Study) -> list[Branch]:
    outline, seen = study.outline, set()

    def inside(call: Call) -> list[Call]:
        calls = [step for step in study.tree.steps[call.id] if isinstance(step, Call)]
        return [found for child in calls for found in ([child] if child.kind == "code" else inside(child))]

    def branches(calls: list[Call]) -> list[Branch]:
        found: dict[Page, Branch] = {}
        for call in calls:
            page = outline.page_below(call)
            if page is None:
                continue
            if page in found:
                found[page].times += 1
                continue
            own = outline.own_page(call)
            before, after = _shapes(study, call)
            branch = Branch(
                call.name,
                call.path,
                own and own.id,
                own and own.layer,
                1,
                own is None,
                own in seen,
                call.raised,
                before,
                after,
            )
            found[page] = branch
            if own not in seen:
                seen.update([own] if own else [])
                branch.children = branches(inside(call))
        return list(found.values())

    return branches(outline.roots)


def _same_function(page: Page) -> str:
    return page.call.name


def index_diagram(study: Study) -> Diagram:
    """One box per page. Where they are too many, one per function, and then only the upper layers."""
    say, pages = study.say, study.outline.pages
    sets = [[page] for page in pages]
    if len(sets) > MAX_NODES:
        sets = [list(same) for _, same in groupby(sorted(pages, key=_same_function), _same_function)]
    sets = sorted(
        sorted(sets, key=lambda same: (same[0].layer, same[0].number))[:MAX_NODES],
        key=lambda same: same[0].number,
    )
    ids = {page: f"p{same[0].number}" for same in sets for page in same}
    diagram = Diagram("overview.calls", f"{study.run.name}: {say('overview.calls')}")
    for first, *others in sets:
        before, after = _shapes(study, first.call)
        lines = wrapped(
            first.call.name.removesuffix(".forward") if first.layer else first.call.name, "main", 26, 3
        )
        if others:
            lines.append(Line(say("diagram.variants", count=len(others) + 1), "note"))
        elif after:
            shapes = (
                [after.numbers]
                if before is None or before == after
                else [before.numbers, f"→ {after.numbers}"]
            )
            lines += [line for shape in shapes for line in wrapped(shape, "axes", 28, 1)]
        kind = "failed" if first.call.raised else "call"
        diagram.boxes.append(Box(ids[first], kind, lines, f"L{first.layer}", page=first.id))
    arrows: dict[tuple[str, str], Arrow] = {}
    for page in pages:
        callees = [step for step in study.tree.steps[page.call.id] if isinstance(step, Call)]
        below = [study.outline.page_below(call) for call in callees]
        for call, child in [*zip(callees, below), *((c.call, c) for c in pages if c.parent is page)]:
            if child in ids and page in ids and (ids[page], ids[child]) not in arrows:
                notes = [f"×{below.count(child)}"] * (below.count(child) > 1)
                if study.outline.own_page(call) is None:
                    notes.append(say("diagram.by_way_of", name=call.name.rpartition(".")[2]))
                lines = wrapped(" ".join(notes), "note", 24, 2) if notes else []
                arrows[ids[page], ids[child]] = Arrow(ids[page], ids[child], lines)
    diagram.arrows = list(arrows.values())
    return diagram
