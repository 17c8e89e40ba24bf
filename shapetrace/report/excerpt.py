"""One page's diagram, table of shapes or equations, for pasting."""

from shapetrace.analysis.outline import Outline, Variant, module_path, slug, variant_apart
from shapetrace.errors import UsageError
from shapetrace.report.diagrams.dot import to_dot
from shapetrace.report.diagrams.mermaid import to_mermaid
from shapetrace.report.diagrams.svg import to_svg
from shapetrace.report.notes import markdown
from shapetrace.report.options import EXCERPT_FORMS
from shapetrace.report.views.page import whole_view
from shapetrace.report.views.report import Report

_PRINTERS = {"mermaid": to_mermaid, "dot": to_dot, "svg": to_svg}
_FIGURE_NAMES = ("overview", "overview.architecture")


def find_page(outline: Outline, wanted: str | None) -> Variant:
    """By its id, else a module's path, else a call's name, else either half of such a name.

    A call that the report shows only as a step of its caller is drawn on its own here.
    """
    if not outline.pages:
        raise UsageError("This trace has no pages, because the model was not called.")
    if not wanted:
        return outline.variants[0]
    path = module_path(wanted)
    calls = outline.run.calls
    at_path = [call for call in calls if call.path == path]
    followed = {(page.call.name, page.call.source): page.call for page in outline.pages}
    by_name = [followed.get((call.name, call.source), call) for call in calls]
    candidates = [
        *(variant.call for variant in outline.variants if variant.id == wanted),
        *(call for name, call in outline.former.items() if name == wanted),
        *at_path,
        *(call for call in by_name if call.name == wanted),
        *(call for call in by_name if wanted in call.name.rsplit(".", 1)),
    ]
    for call in map(outline.doer_of, candidates):
        if variant := outline.own_variant(call):
            return variant
        is_inlined = outline.inlined_as(call) or outline.inlined_around(call)
        if is_inlined and call.kind == "code":
            return variant_apart(call, slug(call.name))
    width = max(len(page.id) for page in outline.variants)
    listed = "\n".join(f"  {page.id:{width}}  {page.call.path}".rstrip() for page in outline.variants)
    problem = f"No page is called {wanted!r}"
    if at_path and (shown := outline.shown_at(at_path[0])):
        problem = f"{wanted} has no page of its own: it is a step of {shown[0].id}"
    raise UsageError(f"{problem}. The pages, with their module paths, are:\n{listed}")


def excerpt(report: Report, wanted: str | None, form: str, groups: bool) -> str:
    if form not in EXCERPT_FORMS:
        raise UsageError(f"Unknown form {form!r}. Choose from {', '.join(EXCERPT_FORMS)}.")
    if wanted in _FIGURE_NAMES and report.figure_diagram:
        if form not in _PRINTERS:
            raise UsageError(f"The overview's figure can be shown as {', '.join(_PRINTERS)}, not as {form}.")
        return _PRINTERS[form](report.figure_diagram)
    variant = find_page(report.analysed.outline, wanted)
    if form == "latex":
        return "\n".join(map(report.equations.latex, report.equations.of_first_call(variant)))
    view = whole_view(report.analysed.of(variant))
    if form == "table":
        template = markdown.environment().get_template("shapes.md.j2")
        return template.render(page=view, groups=groups, column=report.say.table("column"), say=report.say)
    return _PRINTERS[form](view.group_diagram if groups else view.sequence)
