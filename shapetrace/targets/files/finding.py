"""From `file.py:Name` or `package.module:Name` to the object that it names."""

import ast
import inspect
import re
import sys
from itertools import dropwhile
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from torch import nn

from shapetrace.errors import NoObviousModel, UsageError
from shapetrace.targets.files.importing import import_file, import_module
from shapetrace.targets.files.series_inputs import input_roles
from shapetrace.targets.messages import did_you_mean, some_of
from shapetrace.targets.project.model_project import bears_project_name, standing_in_project
from shapetrace.targets.project.python_files import names_in, tree_of


class FoundTarget(NamedTuple):
    """What a target names, and where that is."""

    model: Any  # a class, a factory or an instance
    short_name: str
    file: Path | None
    full_target: str  # the same however the user spelled it
    rivals: list[str]  # other classes of the file that may be meant as well
    variants: list[str]  # functions of the file that build the class, if the user has not named it


def find_target(target: str) -> FoundTarget:
    match = re.fullmatch(r"(.+?)(?::([\w.]*))?", target, re.DOTALL)
    assert match
    place, name = match[1], match[2]
    if place.endswith(".py"):
        module, stem = import_file(Path(place).expanduser()), Path(place).stem
    elif all(part.isidentifier() for part in place.split(".")):
        module, stem = import_module(place), place.rpartition(".")[2]
    else:
        raise UsageError(
            f"{place} is not a Python file. Give path/to/file.py:Name, package.module:Name or hf:FOLDER."
        )

    name, *rivals = [name] if name else _likely_models(module, stem, place)
    variants = [] if match[2] else _variants(module, name)
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            models = _classes(module) + _instances(module)
            hint = did_you_mean(part, [key for key in dir(found) if callable(getattr(found, key, None))])
            listed = f" Its models are: {some_of(models)}." if models else ""
            raise UsageError(f"{place} has no {name}.{hint}{listed}")
        found = getattr(found, part)
    if not callable(found):
        raise UsageError(f"{target} is a {type(found).__name__}, not a model, a model class or a factory.")
    file = Path(path).resolve() if (path := vars(module).get("__file__")) else None
    short_name = stem if name.lower() in ("model", stem.lower()) else f"{stem}-{name}"
    return FoundTarget(found, short_name, file, f"{file or place}:{name}", rivals, variants)


def require_forward(model: Any) -> None:
    """Refuse a module, or its class, that is only ever used through other methods."""
    kind: Any = model if isinstance(model, type) else type(model)
    if not issubclass(kind, nn.Module) or kind.__call__ is not nn.Module.__call__:
        return
    owners = kind.__mro__[: kind.__mro__.index(nn.Module)]
    may_get_one = model is kind and any(_uses(it, "forward") for it in owners)
    if may_get_one or inspect.getattr_static(model, "forward") is not nn.Module.forward:
        return
    module, name = sys.modules.get(kind.__module__, sys), kind.__name__
    file = Path(vars(module).get("__file__") or "FILE.py").name
    parts = [f"{file}:{it}" for it in _classes(module) if it != name and _uses(kind, it)]
    methods = [key for key, it in vars(kind).items() if inspect.isfunction(it) and key[0] != "_"]
    sentences = [f"{name} has no forward, so it cannot be called."]
    if parts:
        sentences.append(f"Run one of its parts: {some_of(parts)}.")
    if methods:
        sentences.append(
            f"For one of its methods ({some_of(methods)}), add a line such as `forward = {methods[0]}` "
            f"below it, or call shapetrace.trace(model.{methods[0]}, args) in Python."
        )
    raise UsageError(" ".join(sentences))


def _classes(module: ModuleType) -> list[str]:
    return [
        name
        for name, value in vars(module).items()
        if isinstance(value, type)
        and issubclass(value, nn.Module)
        and value.__module__ == module.__name__
        and value.__name__ == name
    ]


def _instances(module: ModuleType) -> list[str]:
    return [name for name, value in vars(module).items() if isinstance(value, nn.Module)]


def _likely_models(module: ModuleType, stem: str, place: str) -> list[str]:
    """The one that the file's names or form single out, or else the likeliest and then its rivals."""
    classes = _classes(module)
    outermost = [
        name
        for name in classes
        if not any(_uses(vars(module)[other], name) for other in classes if other != name)
    ]
    clues = [
        [name for name in classes if name == "Model"],
        [name for name in outermost if name.lower() == stem.lower().replace("_", "") + "model"],
        [name for name in classes if name.lower() == stem.lower().replace("_", "")],
        outermost,
        [] if classes else _instances(module),
    ]
    for names in clues:
        if len(names) == 1:
            return names
    file = vars(module).get("__file__")
    namesakes = [name for name in classes if bears_project_name(name, file)]  # which a trainer may wrap
    standing = standing_in_project(outermost, file)
    signs = {
        name: (name in namesakes, bool(input_roles(vars(module)[name])), *standing.get(name, ()))
        for name in (*outermost, *namesakes)
    }
    ranked = sorted(signs, key=lambda it: (signs[it], _extent(vars(module)[it])), reverse=True)
    if ranked and any(signs[ranked[0]]):
        return ranked
    if models := list(dict.fromkeys(outermost + classes + _instances(module))):
        raise NoObviousModel(
            f"{place} has several models: {some_of(models)}. Choose one, as in {place}:{models[0]}", models
        )
    raise NoObviousModel(
        f"{place} defines no nn.Module. Name a factory or an imported class, as in {place}:Name"
    )


def _variants(module: ModuleType, name: str) -> list[str]:
    """As `resnet18`: functions that need no arguments, and only build the class."""
    file = vars(module).get("__file__")
    return [
        it.name
        for it in (tree_of(Path(file)).body if file else ())
        if isinstance(it, ast.FunctionDef) and len(it.args.args) == len(it.args.defaults)
        if not re.match("_|test|main|demo", it.name) and _only_builds(it.body, name)
    ]


def _only_builds(body: list[ast.stmt], name: str) -> bool:
    """It is called unasked, and so must not be one that goes on to train the model or to save it."""
    match list(dropwhile(lambda it: name not in names_in(it), body)):
        case [ast.Return(ast.Call(ast.Name(built)))]:
            return built == name
        case [ast.Assign([ast.Name(model)], ast.Call(ast.Name(built))), *rest, ast.Return(ast.Name(result))]:
            # As in `if pretrained: model.load_state_dict(…)` and `model.default_cfg = …`
            uses = (it.test if isinstance(it, ast.If) else getattr(it, "value", it) for it in rest)
            return built == name and model == result and all(model not in names_in(it) for it in uses)
    return False


def _extent(model: type) -> int:
    """How much code it has, which is more for a network than for its head or its loss."""
    return sum(len(it.__code__.co_code) for it in vars(model).values() if inspect.isfunction(it))


def _uses(owner: type, name: str) -> bool:
    """Whether the class derives from, or mentions, the class called `name`."""
    if any(base.__name__ == name for base in owner.__mro__[1:]):
        return True
    codes = [function.__code__ for function in vars(owner).values() if inspect.isfunction(function)]
    while codes:
        code = codes.pop()
        if name in code.co_names:
            return True
        codes += filter(inspect.iscode, code.co_consts)
    return False
