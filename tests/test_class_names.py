"""A class's name means one thing in the whole package, so a reader or a search finds one definition."""

import ast
from collections import defaultdict
from pathlib import Path

import shapetrace

PACKAGE = Path(shapetrace.__file__).parent


def test_nothing_else_is_defined_under_the_name_of_a_public_class():
    classes, definitions = set(), defaultdict(set)
    for file in PACKAGE.rglob("*.py"):
        for statement in ast.parse(file.read_bytes()).body:
            match statement:
                case ast.ClassDef(name=name) if not name.startswith("_"):
                    classes.add(name)
                    definitions[name].add(file.relative_to(PACKAGE).as_posix())
                case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                    definitions[name].add(file.relative_to(PACKAGE).as_posix())
    repeated = {name: definitions[name] for name in classes if len(definitions[name]) > 1}
    # Users get these three records wrapped with their links, under the same names.
    assert repeated == {name: {"records/schema.py", "result.py"} for name in ("Call", "Op", "Tensor")}
