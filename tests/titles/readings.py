"""Small ways to trace a model and read its pages, which the tests of titles share."""

import msgspec
import torch

import shapetrace
from shapetrace.report.views.analysed_run import AnalysedRun


def analysed(model, settings=None, lang="en", annotations=None, **inputs):
    """An input is a tensor, or a tensor with the names of its axes."""
    given = {name: each if isinstance(each, tuple) else (each, None) for name, each in inputs.items()}
    axes = {name: names for name, (_, names) in given.items() if names}
    torch.manual_seed(0)
    built = shapetrace.build(model, **settings or {}).eval() if isinstance(model, type) else model
    with torch.no_grad():
        run = shapetrace.trace(built, tuple(tensor for tensor, _ in given.values()), axes=axes or None).run
    return AnalysedRun(msgspec.structs.replace(run, annotations=annotations or {}), lang)


def first_page(model, settings=None, **inputs):
    run = analysed(model, settings, **inputs)
    return run.of(run.outline.variants[0])


def page_named(run, name):
    return run.of(next(page.main for page in run.outline.pages if page.call.name == name))


def titles(page):
    return [str(page.title_of(group)) for group in page.groups]


def numbers(page):
    return [[node.number for node in group.nodes] for group in page.groups]


def sentences(page):
    return [str(page.sentence_of(node)) for node in page.graph.nodes]
