"""The Jinja environment that the HTML and the Markdown templates are loaded into."""

from functools import partial
from typing import Any

import jinja2

from shapetrace.precompiled import precompiled

_OPTIONS = {
    "undefined": jinja2.StrictUndefined,
    "trim_blocks": True,
    "lstrip_blocks": True,
    "auto_reload": False,
    "optimized": False,  # folding constants takes longer than it saves
}


class Templates(jinja2.Environment):
    """Loads the package's templates, and compiles only those that no earlier process has."""

    def __init__(self, autoescape: bool) -> None:
        options: dict[str, Any] = _OPTIONS | {"autoescape": autoescape}
        super().__init__(loader=jinja2.PackageLoader("shapetrace.templates", ""), **options)
        self._setup = f"{jinja2.__version__} {options}"

    def compile(self, source: Any, name: Any = None, filename: Any = None, *args: Any, **kwargs: Any) -> Any:
        compile = partial(super().compile, source, name, filename, *args, **kwargs)
        return precompiled(filename, f"{self._setup} {filename} {source}", compile) if filename else compile()
