"""Does once, before a run of many models forks, the imports and compiling that each would repeat."""

import argparse
import os
from importlib import import_module

from shapetrace.report import html
from shapetrace.report.notes import markdown
from shapetrace.report.wording import catalogue

_MODULES = (
    "shapetrace.targets.files.prepare",
    "shapetrace.capture.experiments.conduct",
    "shapetrace.result",
    "shapetrace.report.notes.pages",
    "pygraphviz",
)


def preload(options: argparse.Namespace) -> None:
    """It runs nothing in torch, whose threads would not survive a fork."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # idle threads of one worker must not slow the others
    for name in _MODULES:
        import_module(name)
    catalogue(options.lang)
    html.highlighted("")
    environments = {".html.j2": html.environment(), ".md.j2": markdown.environment()}
    for suffix, environment in environments.items():
        for name in environment.list_templates(["j2"]):
            if name.endswith(suffix):
                environment.get_template(name)
