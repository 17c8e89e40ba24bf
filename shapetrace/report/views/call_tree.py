"""The calls as an outline for the sidebar and the terminal, and the pages as an index diagram."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from shapetrace.analysis.model_name import title_of
from shapetrace.analysis.outline import Page, Variant
from shapetrace.analysis.page.steps import inputs_of, outputs_of
from shapetrace.analysis.page.variants import paths_in_brief
from shapetrace.records.schema import Call, Run
from shapetrace.report.diagrams.diagram import Arrow, Box, Diagram, TextLine, wrapped
from shapetrace.report.diagrams.page_diagrams import MAX_NODES
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import ShapeLabel, shape_of, shortened


class CallTreeRow(Struct, eq=False):
    """One call in the tree, or several alike, with its shapes, its page and the rows below it."""

    name: str
    short_name: str
    path: str
    failed: bool
    before: ShapeLabel | None
    after: ShapeLabel | None
    page: str | None = None
    layer: int | None = None
    times: int = 1  # calls of this page by one call of the parent, at most
    fewest: int = 1  # and at least, over the parent's variants
    varies: bool = False  # `before` and `after` are the first call's, and others have other shapes
    modules: str = ""  # their paths within the caller: "stages.0–3"
    repeats: bool = False  # the page stands earlier in the tree, with its children
    children: "list[CallTreeRow]" = []

    @property
    def passes_on(self) -> bool:
        return self.page is None

    @property
    def badge(self) -> str:
        """A page's layer is that of its first row, so a later row points up to it."""
        return "↑" if self.repeats else f"L{self.layer}"

    @property
    def count(self) -> str:
        """`×3`, `×3–6`, or nothing for a single call."""
        if self.times == 1:
            return ""
        return f"×{self.times}" if self.fewest == self.times else f"×{self.fewest}–{self.times}"

    def shapes(self, room: int) -> str:
        """Its first input and output, with as many of their axes' names as there is room for."""
        return self._first_shapes(room - 3) + ", …" if self.varies else self._first_shapes(room)

    def _first_shapes(self, room: int) -> str:
        before, after = self.before, self.after
        if not (before and after) or before == after:
            only = after or before
            return "" if only is None else str(only) if len(str(only)) <= room else only.numbers
        forms = (f"{before} → {after}", f"{before.numbers} → {after}")
        return next((form for form in forms if len(form) <= room), f"{before.numbers} → {after.numbers}")


def _shapes(analysed: AnalysedRun, call: Call) -> tuple[ShapeLabel | None, ShapeLabel | None]:
    ends = inputs_of(analysed.run, call), outputs_of(call)
    before, after = (shape_of(analysed.run, tensors[0], brief=True) if tensors else None for tensors in ends)
    return before, after


def _short_name(call: Call, caller: Call | None) -> str:
    """A module goes by its class, and a method of the caller's own class by its name alone."""
    owner, _, method = call.name.rpartition(".")
    if caller is None or not owner:
        return call.name
    return owner if method == "forward" else method if caller.name.startswith(f"{owner}.") else call.name


def _modules(run: Run, calls: list[Call]) -> str:
    paths = [
        call.path.removeprefix(f"{run.calls[call.parent].path}.")
        for call in calls
        if call.module and call.parent is not None
    ]
    return shortened(", ".join(paths_in_brief(paths)), 32)


def call_tree(analysed: AnalysedRun) -> list[CallTreeRow]:
    """A row stands for a page's calls under one parent, whatever their variants."""
    outline, tree = analysed.outline, analysed.tree
    listed: set[Page] = set()
    opened: set[Variant] = set()

    def inside(call: Call) -> list[Call]:
        calls = [step for step in tree.invocations[call.id] if isinstance(step, Call)]
        return [found for child in calls for found in ([child] if child.kind == "code" else inside(child))]

    def is_unopened(call: Call) -> bool:
        variant = outline.variant_below(call)
        return variant is not None and variant not in opened

    def is_followed(call: Call) -> bool:
        variant = outline.variant_below(call)
        return variant is not None and variant is variant.page.main

    def row_of(calls: list[Call], caller: Call | None) -> CallTreeRow:
        # The row leads to the page itself, if the call that the page follows is among these.
        call = next((each for each in calls if is_followed(each)), calls[0])
        variant = outline.own_variant(call)
        distinct = list({outline.variant_below(each): each for each in calls}.values())
        row = CallTreeRow(call.name, _short_name(call, caller), call.path, False, *_shapes(analysed, call))
        row.failed = any(each.raised for each in calls)
        row.modules = _modules(analysed.run, calls)
        row.varies = len({_shapes(analysed, each) for each in distinct}) > 1
        if variant:
            row.page, row.layer, row.repeats = variant.id, variant.layer, variant.page in listed
            listed.add(variant.page)
            distinct = list(filter(is_unopened, distinct))
            opened.update(filter(None, map(outline.own_variant, distinct)))
        row.children = rows([inside(each) for each in distinct], call)
        if row.repeats:  # only what its earlier row does not lead to
            row.children = [child for child in row.children if child.children or _is_new(child)]
        return row

    def rows(calls_by_parent: list[list[Call]], caller: Call | None) -> list[CallTreeRow]:
        found: dict[tuple[Page, str], list[Call]] = {}
        counts: list[Counter[tuple[Page, str]]] = []
        for calls in calls_by_parent:
            counts.append(Counter())
            for call in map(tree.undecorated, calls) if caller else calls:
                if variant := outline.variant_below(call):
                    found.setdefault((variant.page, call.name), []).append(call)
                    counts[-1][variant.page, call.name] += 1
        made = [row_of(calls, caller) for calls in found.values()]
        for row, key in zip(made, found):
            times = [count[key] for count in counts if key in count]
            row.fewest, row.times = min(times), max(times)
        return made

    return rows([outline.roots], None)


def _is_new(row: CallTreeRow) -> bool:
    return row.failed or not (row.repeats or row.passes_on)


def rows_of(
    branches: list[CallTreeRow], depth: int, parent: CallTreeRow | None = None
) -> Iterator[tuple[CallTreeRow, CallTreeRow | None]]:
    """Each branch with its parent, in reading order, down to `depth`."""
    for branch in branches:
        yield branch, parent
        if depth:
            yield from rows_of(branch.children, depth - 1, branch)


def deepest_within(tree: list[CallTreeRow], most: int) -> int:
    """The greatest depth at which the tree has no more than `most` rows."""
    depth, count, level = 0, len(tree), tree
    while level := [child for branch in level for child in branch.children]:
        count += len(level)
        if count > most and depth:
            break
        depth += 1
    return depth


def index_diagram(analysed: AnalysedRun, tree: list[CallTreeRow]) -> Diagram:
    """The tree as deep as fits one diagram."""
    say = analysed.say
    diagram = Diagram("overview.calls", f"{title_of(analysed.run)}: {say('overview.calls')}", is_outline=True)
    rows = list(rows_of(tree, deepest_within(tree, MAX_NODES)))[:MAX_NODES]
    ids = {branch: f"p{place}" for place, (branch, _) in enumerate(rows)}
    for branch, parent in rows:
        name = f"{shortened(branch.short_name, 44)} {branch.count}".rstrip()
        if branch.passes_on:
            box = Box(
                ids[branch],
                "stub",
                wrapped(name, "note", 60, 1),
                aside=[TextLine(say("ui.passes_on"), "note")],
            )
        else:
            kind = "failed" if branch.failed else "call"
            box = Box(ids[branch], kind, wrapped(name, "main", 60, 1), branch.badge, page=branch.page)
            aside = [branch.modules, branch.shapes(max(64 - len(branch.modules), 40))]
            box.aside = wrapped(": ".join(filter(None, aside)), "axes", 96, 1)
        if branch.children and branch.children[0] not in ids:
            box.lines = [TextLine(f"{box.lines[0].text} …", box.lines[0].style)]
        diagram.boxes.append(box)
        if parent:
            diagram.arrows.append(Arrow(ids[parent], box.id))
    return diagram
