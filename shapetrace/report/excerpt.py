"""One page's diagram or table of shapes, for pasting."""

from shapetrace.analysis.outline import Outline, Page, module_path
from shapetrace.errors import UsageError
from shapetrace.report.diagrams.dot import to_dot
from shapetrace.report.diagrams.mermaid import to_mermaid
from shapetrace.report.diagrams.svg import to_svg
from shapetrace.report.notes import markdown
from shapetrace.report.options import EXCERPT_FORMS
from shapetrace.report.views.page import page_view
from shapetrace.report.views.report import Report

_PRINTERS = {"mermaid": to_mermaid, "dot": to_dot, "svg": to_svg}


def find_page(outline: Outline, wanted: str | None) -> Page:
    """By its id, else a module's path, else a call's name, else either half of such a name."""
    if not outline.pages:
        raise UsageError("This trace has no pages, because the model was not called.")
    if not wanted:
        return outline.pages[0]
    path = module_path(wanted)
    calls = outline.run.calls
    at_path = [call for call in calls if call.path == path]
    candidates = [
        *(page for page in outline.pages if page.id == wanted),
        *map(outline.page_below, at_path),
        *(outline.page_below(call) for call in calls if call.name == wanted),
        *(outline.page_below(call) for call in calls if wanted in call.name.rsplit(".", 1)),
    ]
    if found := next(filter(None, candidates), None):
        return found
    width = max(len(page.id) for page in outline.pages)
    listed = "\n".join(f"  {page.id:{width}}  {page.call.path}".rstrip() for page in outline.pages)
    problem = f"No page is called {wanted!r}"
    if at_path and (shown := outline.shown_at(at_path[0])):
        problem = f"{wanted} has no page of its own: it is a step of {shown[0].id}"
    raise UsageError(f"{problem}. The pages, with their module paths, are:\n{listed}")


def excerpt(report: Report, wanted: str | None, form: str, groups: bool) -> str:
    if form not in EXCERPT_FORMS:
        raise UsageError(f"Unknown form {form!r}. Choose from {', '.join(EXCERPT_FORMS)}.")
    view = page_view(report.analysed.of(find_page(report.analysed.outline, wanted)))
    if form == "table":
        template = markdown.environment().get_template("shapes.md.j2")
        return template.render(page=view, groups=groups, column=report.say.table("column"), say=report.say)
    return _PRINTERS[form](view.group_diagram if groups else view.sequence)
