"""Reads the `python run.py --flag value` commands of a shell script, with its variables and loops."""

import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from shapetrace.data_files import read_data
from shapetrace.errors import UsageError
from shapetrace.targets.project.expressions import Stated
from shapetrace.targets.project.options import Option
from shapetrace.targets.project.reader import Reader
from shapetrace.targets.settings import parse_value

UNKNOWN = "\0"  # stands in a word for what only the shell could tell, such as $1 or $(date)
_MOST_STEPS = 20_000
_MOST_CHARACTERS = 10_000  # in one word
_TOKEN = re.compile(
    r"""(?P<blank>[^\S\n]+|\\[ \t]*\n|\#.*) | (?P<end>\n|;|&&?(?!>)|\|\|?) | (?P<redirect>[\d&]?[<>]+&?)
    | (?P<word>(?:'[^']*' | "(?:\\.|[^"\\])*" | \$?\((?:[^()]|\([^()]*\))*\) | `[^`]*` | \$\{[^}]*\}
      | \\[ \t]*\n(?=\S) | \\(?![ \t]*\n). | [^\s;&|<>'"\\])+)""",
    re.VERBOSE,
)
_EXPANSION = re.compile(
    r"""(?P<literal>'[^']*'|\\.) | (?P<quoted>"(?:\\.|[^"\\])*")
    | \$(?P<name>[A-Za-z_]\w*) | \$\{(?P<braced>\w+)(?::?[-=](?P<fallback>[^}$]*))?\}
    | \$\{(?P<array>\w+)\[(?P<index>[^]]*)\]\} | \$\{[^}]*\} | \$\(.*\) | `.*` | \$[\d@*]""",
    re.VERBOSE | re.DOTALL,
)
_FLAG = re.compile(r"--?[A-Za-z_][\w.-]*(=.*)?", re.DOTALL)

_Word = tuple[str, int]  # with its line


class Command(NamedTuple):
    """One run that a shell script starts: its lines, and the settings that its flags give."""

    script: str
    lines: range
    settings: dict[str, Stated]

    @property
    def models(self) -> set[str]:
        """The names, in lower case, in `--model DLinear` or `--model-name duet.DUET`."""
        values = [
            it.value for key, it in self.settings.items() if key in ("model", "model_name", "arch", "net")
        ]
        return {name for value in values for name in str(value).lower().split(".")}


def commands_in(file: Path) -> list[Command]:
    """A command in a loop is listed for each round. Raises UsageError if the file cannot be read."""
    statements = read_data(file, lambda text: list(_statements(text)), f"--config {file}", 1)
    runs = list(islice(_runs(statements, {}), _MOST_STEPS + 1))
    if len(runs) > _MOST_STEPS:
        raise UsageError(f"--config {file} runs more than {_MOST_STEPS} statements, the limit for a script.")
    parsers: dict[str, dict[str, Option]] = {}
    commands = []
    for words in runs:
        script = next((word for word, _ in words if word.endswith(".py")), "")
        is_launch = script or (words and re.search(r"python|torchrun|^--\w", words[0][0]))
        if is_launch and any(_FLAG.fullmatch(word) for word, _ in words):
            if script not in parsers:
                parsers[script] = _options_of(script, file)
            start = [word for word, _ in words].index(script) if script else 0
            settings = dict(_flags(words[start:], parsers[script], file))
            commands.append(Command(script, range(words[0][1], words[-1][1] + 1), settings))
    return commands


def _statements(text: str) -> Iterator[list[_Word]]:
    words: list[_Word] = []
    position, line, is_redirected = 0, 1, False
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise ValueError(
                f"a quote is not closed (line {line})" if text[position] != "\\" else "it ends in \\"
            )
        if token["word"] and not is_redirected:
            words.append((re.sub(r"\\[ \t]*\n", "", token[0]), line))
        elif token["end"] and words:
            yield words
            words = []
        is_redirected = bool(token["redirect"] or (is_redirected and token["blank"]))
        position, line = token.end(), line + token[0].count("\n")
    if words:
        yield words


def _runs(statements: list[list[_Word]], variables: dict[str, list[str]]) -> Iterator[list[_Word]]:
    """Each statement as it would run, expanded; an assignment as an empty one."""
    place = conditions = 0
    while place < len(statements):
        words = statements[place]
        place += 1
        while words and words[0][0] in ("do", "then", "else", "export", "local", "readonly", "{"):
            words = words[1:]
        texts = [word for word, _ in words]
        if texts[:1] == ["for"]:
            body = _loop_body(statements[place:])
            place += len(body)
            values = [part for word in texts[3:] for part in _expanded(word, variables)]
            for value in values or [UNKNOWN]:
                variables["".join(texts[1:2])] = [UNKNOWN if "{" in value else value]
                yield []
                yield from _runs(body, variables)
        elif texts and all(re.match(r"\w+=", word) for word in texts):
            for name, _, value in (word.partition("=") for word in texts):
                items = value[1:-1].split() if value.startswith("(") else [value]
                values = [" ".join(_expanded(item, variables)) for item in items]
                variables[name] = [UNKNOWN] if conditions else values
            yield []
        else:
            conditions += (texts[:1] in (["if"], ["case"])) - (texts[:1] in (["fi"], ["esac"]))
            yield [(part, line) for word, line in words for part in _expanded(word, variables)]


def _loop_body(statements: list[list[_Word]]) -> list[list[_Word]]:
    depth = 1
    for place, words in enumerate(statements):
        first = next((word for word, _ in words if word != "do"), "")
        depth += (first in ("for", "while", "until")) - (first == "done")
        if not depth:
            return statements[:place]
    return statements


def _expanded(word: str, variables: Mapping[str, list[str]]) -> list[str]:
    """The words that the shell makes of one."""

    def replacement(match: re.Match[str]) -> str:
        if match["literal"]:
            return match[0]
        if match["quoted"] and "[@]" in match[0]:
            return _EXPANSION.sub(replacement, match[0][1:-1])
        if match["quoted"]:
            return '"' + re.sub(r"\$(\w+|\{[^}]*\}|\(.*\))", lambda it: expand(it[0]), match[0][1:-1]) + '"'
        values = variables.get(match["name"] or match["braced"] or match["array"] or "")
        if match["array"] and values:
            if match["index"] in ("@", "*"):
                return " ".join(values)
            index = "".join(variables.get(match["index"].strip("${}"), [match["index"]]))
            return values[int(index)] if index.isdecimal() and int(index) < len(values) else UNKNOWN
        return values[0] if values else match["fallback"] or UNKNOWN

    def expand(text: str) -> str:
        return _EXPANSION.sub(replacement, text)

    if not re.search(r"""[$`'"\\]""", word):
        return [word]
    text = expand(word)
    try:
        return shlex.split(text) if len(text) <= _MOST_CHARACTERS else [UNKNOWN]
    except ValueError:  # a variable's value holds a quote
        return [UNKNOWN]


def _options_of(script: str, shell_file: Path) -> dict[str, Option]:
    """The options of a command's script, by flag. A shell script may be run from any folder above it."""
    reader = Reader()
    places = [folder / script for folder in shell_file.resolve().parents if script and UNKNOWN not in script]
    if file := next(filter(Path.is_file, places), None):
        reader.read(file, is_script=True)
    return {flag: option for option in reader.options for flag in option.flags}


def _flags(words: list[_Word], options: Mapping[str, Option], file: Path) -> Iterator[tuple[str, Stated]]:
    for place, (word, line) in enumerate(words):
        flag, equals, attached = word.partition("=")
        if not (_FLAG.fullmatch(word) and (flag.startswith("--") or flag in options or len(flag) > 2)):
            continue
        following = takewhile(lambda it: not _FLAG.fullmatch(it), (it for it, _ in words[place + 1 :]))
        texts = [attached] if equals else list(following)
        # argparse takes any prefix that only one option has.
        longer = [it for name, it in options.items() if name.startswith(flag)]
        option = options.get(flag) or (longer[0] if len(longer) == 1 else None)
        option = option or Option(flag.lstrip("-").replace("-", "_"))
        value: Any = UNKNOWN
        if not any(UNKNOWN in text for text in texts):
            try:
                is_mapping = len(texts) == 1 and texts[0].startswith("{")
                value = parse_value(texts[0]) if is_mapping else option.value_of(texts)
            except ValueError:
                raise UsageError(
                    f"--config {file}: {' '.join(texts)!r} does not fit {flag} (line {line})."
                ) from None
        # TFB passes all of a model's settings as one JSON object.
        for key, item in value.items() if isinstance(value, dict) else [(option.key, value)]:
            yield str(key), Stated(item, file, line)
