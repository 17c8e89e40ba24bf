"""Traces and small questions that the report tests share."""

import msgspec
import torch

import shapetrace
from shapetrace.report.views.report import Report


def bare_report(trace):
    """A report with no annotations."""
    return Report(msgspec.structs.replace(trace.run, annotations={}))


def report_of(model, *args, axes=None):
    torch.manual_seed(0)
    with torch.no_grad():
        return Report(shapetrace.trace(model, args, axes=axes).run)


def page_of(report, name):
    return next(page for page in report.pages if name in (page.id, page.name))


def titles(page):
    return [str(group.title) for group in page.groups]


def steps(page):
    return sorted((step for group in page.groups for step in group.steps), key=lambda step: step.number)


def arrows(diagram, style="values"):
    return {(arrow.source, arrow.target) for arrow in diagram.arrows if arrow.style == style}


def words(part):
    return " ".join(line.text for line in part.lines)


def stubs(diagram):
    return [words(box) for box in diagram.boxes if box.kind == "stub"]
