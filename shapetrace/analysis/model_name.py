"""What a run's reports call the model."""

import re

from shapetrace.records.schema import Run


def title_of(run: Run) -> str:
    """The title given, else the model's class, else if that says nothing the run's name without settings."""
    if run.title:
        return run.title
    for root in run.calls[:1]:
        is_own = root.source is not None and not run.sources[root.source].stock
        if is_own and root.module and root.module != "Model":
            return root.module
    return without_settings(run.name)


def without_settings(name: str) -> str:
    """`dlinear` for the run named `dlinear-individual=true`."""
    return re.sub(r"-[\w.]+=.*", "", name)
