"""The defaults that a model's own project states for its settings, read from its files without running them.

parser.add_argument("--alpha", type=float, default=0.3)     # in an entry script
MODEL_HYPER_PARAMS = {"alpha": 0.3}                         # in a module that wraps the model
"""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from shapetrace.source.syntax import dotted
from shapetrace.targets.files.importing import project_folders

_TABLE_NAME = re.compile(r"(?i)(\w+_)?(h?params|configs?|cfg|defaults|settings|args)")
_MAY_STATE_DEFAULTS = re.compile(rb"(?im)add_argument|^\w*(params|configs?|cfg|defaults|settings|args)\b.*=")
_CONVERTERS = {"int": int, "float": float}


class ProjectDefault(NamedTuple):
    """One setting's value, and the name of the file that states it."""

    value: Any
    file: str


def project_defaults(model_file: Path) -> dict[str, ProjectDefault]:
    """Those of the model's file, and of the nearest folder that has any for it. Rival values are left out."""
    own = _undisputed(_stated_in(_parsed(model_file, _MAY_STATE_DEFAULTS), model_file))
    for folder in project_folders(model_file):
        users, general = [], []
        for file in sorted(set(folder.glob("*.py")) - {model_file}):
            tree = _parsed(file, _MAY_STATE_DEFAULTS)
            if not (stated := _stated_in(tree, file)):
                continue
            imported = set(_imported_names(tree))
            if model_file.stem in imported:
                users += stated
            # A script above the models serves them all, unless it imports another or is one itself.
            elif folder != model_file.parent and not _is_for_another_model(tree, imported, model_file):
                general += stated
        if users or general:
            return _undisputed(users or general) | own
    return own


def _stated_in(tree: ast.Module, file: Path) -> list[tuple[str, ProjectDefault]]:
    return [(key, ProjectDefault(value, file.name)) for key, value in _defaults_in(tree)]


def keys_with_fallbacks(model_file: Path) -> set[str]:
    """The settings that the model reads only with a default of its own, as `getattr(configs, "key", 0.3)`."""
    optional, required = set(), set()
    for node in ast.walk(_parsed(model_file, re.compile(rb"getattr|\.get\("))):
        match node:
            case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(key)), _]):
                optional.add(key)
            case ast.Call(ast.Attribute(_, "get"), [ast.Constant(str(key)), _]):
                optional.add(key)
            case ast.Attribute(owner, key) if dotted(owner) not in ("self", "F", "nn", "torch"):
                required.add(key)
            case ast.Subscript(_, ast.Constant(str(key))):
                required.add(key)
    return optional - required


def _parsed(file: Path, clue: re.Pattern[bytes]) -> ast.Module:
    """Empty if the file cannot be read or lacks the `clue`. Searching is much quicker than parsing."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        if clue.search(source := file.read_bytes()):
            return ast.parse(source)
    return ast.Module([], [])


def _imported_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in (getattr(node, "module", None) or "", *(alias.name for alias in node.names)):
                yield from name.split(".")


def _is_for_another_model(tree: ast.Module, imported: set[str], model_file: Path) -> bool:
    defines_one = any(isinstance(node, ast.FunctionDef) and node.name == "forward" for node in ast.walk(tree))
    siblings = {file.stem for file in model_file.parent.glob("*.py")}
    return defines_one or (model_file.parent.name in imported and not siblings.isdisjoint(imported))


def _defaults_in(tree: ast.Module) -> Iterator[tuple[str, Any]]:
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Dict(keys, values)) | ast.AnnAssign(
                ast.Name(name), _, ast.Dict(keys, values)
            ) if _TABLE_NAME.fullmatch(name):
                table = {}  # of a repeated key, Python keeps the last
                for key, value in zip(keys, values):
                    if isinstance(key, ast.Constant) and isinstance(key.value, str):
                        with suppress(ValueError, TypeError):  # not a literal
                            table[key.value] = ast.literal_eval(value)
                yield from table.items()
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(_, "add_argument")):
                with suppress(ValueError, TypeError, LookupError):
                    yield _option_default(node)


def _option_default(call: ast.Call) -> tuple[str, Any]:
    """The key and default of an `add_argument` call. Raises if it has none, or if they are not literals."""
    options = {keyword.arg: keyword.value for keyword in call.keywords}
    flags = sorted((str(ast.literal_eval(flag)) for flag in call.args), key=lambda flag: flag[:2] != "--")
    key = ast.literal_eval(options["dest"]) if "dest" in options else flags[0].lstrip("-").replace("-", "_")
    if "default" not in options:
        return key, {"store_true": False, "store_false": True}[ast.literal_eval(options["action"])]
    value = ast.literal_eval(options["default"])
    kind = dotted(options["type"]) if "type" in options else "str"
    # argparse passes a default that is text through `type`.
    return key, _CONVERTERS[str(kind)](value) if isinstance(value, str) and kind != "str" else value


def _undisputed(stated: list[tuple[str, ProjectDefault]]) -> dict[str, ProjectDefault]:
    by_key = defaultdict(list)
    for key, default in stated:
        by_key[key].append(default)
    return {key: first for key, (first, *rest) in by_key.items() if all(o.value == first.value for o in rest)}
