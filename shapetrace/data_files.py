"""Reading the YAML, JSON and TOML files that users write, within limits that keep any file quick to read."""

import io
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shapetrace.errors import UsageError

MAX_DEPTH = 50
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
# What YAML aliases may add to a file, in characters. A value costs more to handle than its text alone.
_MAX_REPEATED, _SIZE_OF_A_VALUE = 1 << 20, 10


def read_data(path: Path, parse: Callable[[str], Any], label: str, max_megabytes: int) -> Any:
    """The content of a UTF-8 file. Any fault in it becomes a message that starts with `label`."""
    try:
        with path.open("rb") as file:
            content = file.read((max_megabytes << 20) + 1)
    except OSError as error:
        raise UsageError(f"{label}: {error.strerror}.") from None
    if len(content) > max_megabytes << 20:
        raise UsageError(f"{label} is larger than {max_megabytes} MB, the limit for such a file.")
    try:
        data = parse(io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read())
        require_shallow(data)
    except UnicodeDecodeError:
        raise UsageError(f"{label} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{label} is malformed: {TOO_DEEP}.") from None
    except ValueError as error:
        raise UsageError(f"{label} is malformed: {' '.join(str(error).split())[:300]}.") from None
    return data


def require_shallow(data: Any) -> None:
    """Raise ValueError if lists and dicts are nested so deeply that recursion over them could fail."""
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [item for held in containers for item in (held.values() if isinstance(held, dict) else held)]
    raise ValueError(TOO_DEEP)


def dict_without_repeats(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """As `dict(pairs)`, but a repeated key is an error instead of losing a value."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise UsageError(f"the key {key!r} stands twice")
    return mapping


def parse_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=dict_without_repeats) if text.strip() else None


def parse_yaml(text: str, loader: Any) -> Any:
    """Load `text` with a safe PyYAML loader, once its events show that this is quick and loses nothing."""
    import yaml

    try:
        _check_events(yaml.parse(text, loader))
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        # Quoting the line shows a tab or a no-break space, which an editor does not.
        line = "".join(text.split("\n")[mark.line : mark.line + 1])[:60] if mark else ""
        raise _fault(f"{error.problem} in {line!r}" if line else error.problem, mark) from None
    except yaml.YAMLError as error:
        raise ValueError(error) from None
    except (KeyError, AttributeError):  # PyYAML's answers to `!!bool maybe` and `!!timestamp soon`
        raise ValueError("a value does not fit its !! tag") from None


def _fault(problem: str | None, mark: Any) -> ValueError:
    return ValueError(f"{problem} (line {mark.line + 1})" if mark else problem)


@dataclass
class _YamlNode:
    """A scalar, sequence or mapping, as far as `_check_events` has read it."""

    anchor: str | None = None
    text: str | None = None  # a scalar's
    is_mapping: bool = False
    size: int = _SIZE_OF_A_VALUE  # with its aliases written out
    children: int = 0
    keys: set[str] = field(default_factory=set)


def _check_events(events: Iterable[Any]) -> None:
    """Stop at deep nesting, a repeated key, or aliases that multiply, all without building any value."""
    import yaml

    open_nodes, repeated = [_YamlNode()], 0
    anchored: dict[str | None, _YamlNode] = {}
    for event in events:
        problem = None
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append(_YamlNode(event.anchor, is_mapping=isinstance(event, yaml.MappingStartEvent)))
            if len(open_nodes) > MAX_DEPTH + 1:
                raise _fault(TOO_DEEP, event.start_mark)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node = open_nodes.pop()
        elif isinstance(event, yaml.ScalarEvent):
            node = _YamlNode(event.anchor, event.value, size=_SIZE_OF_A_VALUE + len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            node = anchored.get(event.anchor, _YamlNode())
            repeated += node.size
            if event.anchor not in anchored:
                problem = f"the alias *{event.anchor} names no value that ends before it"
            elif repeated > _MAX_REPEATED:
                problem = f"its aliases repeat more than {_MAX_REPEATED >> 20} MB of values"
        else:
            continue

        anchored[node.anchor] = node
        parent = open_nodes[-1]
        is_key = parent.is_mapping and parent.children % 2 == 0
        if is_key and node.text is not None and node.text != "<<":  # several merges lose nothing
            if node.text in parent.keys:
                problem = f"the key {node.text!r} stands twice"
            parent.keys.add(node.text)
        parent.children += 1
        parent.size += node.size
        if problem:
            raise _fault(problem, event.start_mark)
