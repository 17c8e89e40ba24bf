"""The Jinja environment that the HTML and the Markdown templates are loaded into."""

from functools import partial
from typing import Any

import jinja2
from jinja2.compiler import CodeGenerator
from markupsafe import Markup, escape

from shapetrace.precompiled import precompiled

_OPTIONS = {
    "undefined": jinja2.StrictUndefined,
    "trim_blocks": True,
    "lstrip_blocks": True,
    "auto_reload": False,
    "optimized": False,  # folding constants takes longer than it saves
}


class _Generator(CodeGenerator):
    """Has a template print its values through `Templates.escape`."""

    def visit_Template(self, node: Any, frame: Any = None) -> None:
        super().visit_Template(node, frame)
        self.writeline("escape = environment.escape")


class Templates(jinja2.Environment):
    """Loads the package's templates, and compiles only those that no earlier process has."""

    code_generator_class = _Generator

    def __init__(self, autoescape: bool) -> None:
        options: dict[str, Any] = _OPTIONS | {"autoescape": autoescape}
        super().__init__(loader=jinja2.PackageLoader("shapetrace.templates", ""), **options)
        self._setup = f"{jinja2.__version__} {options} {_Generator.__name__}"

    @staticmethod
    def escape(value: object) -> str:
        """Most values need none, and Jinja's own would still make a new `Markup` of each."""
        if type(value) is Markup or (type(value) is str and value.isidentifier()):
            return value
        return str(value) if type(value) is int else escape(value)

    def compile(self, source: Any, name: Any = None, filename: Any = None, *args: Any, **kwargs: Any) -> Any:
        compile = partial(super().compile, source, name, filename, *args, **kwargs)
        return precompiled(filename, f"{self._setup} {filename} {source}", compile) if filename else compile()
