"""The report as one offline HTML file."""

import keyword
import re
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import msgspec
from markupsafe import Markup
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from shapetrace.gc_pause import collector_paused
from shapetrace.report.diagrams.mermaid import to_mermaid
from shapetrace.report.diagrams.svg import to_svg
from shapetrace.report.scripts import script
from shapetrace.report.templating import Templates
from shapetrace.report.views.addresses import address_of
from shapetrace.report.views.following import makers, output_panel
from shapetrace.report.views.report import Report
from shapetrace.report.views.stepper import Stepper, choices_on
from shapetrace.report.views.values import ValueBook
from shapetrace.report.wording import Text

_TOKEN_CLASSES = (
    (Comment, "c"),
    (String, "s"),
    (Number, "n"),
    (Keyword, "k"),
    (Operator.Word, "k"),
    (Name.Function, "f"),
)
_DATA_HERE = Markup("<data/>")

_RESERVED = "|".join([*keyword.kwlist, "match", "case"])
# As for Python's tokenizer, all beyond ASCII counts as a letter.
_NAME = r"[^\x00-@[-^`{-\x7f][^\x00-/:-@[-^`{-\x7f]*"


def _with_simple_names(rule: Any) -> Any:
    """Pygments lists all of Unicode's letters in several rules, which are slow to compile."""
    is_plain_rule = type(rule) is tuple and type(rule[0]) is str
    return (rule[0].replace(PythonLexer.uni_name, _NAME), *rule[1:]) if is_plain_rule else rule


class _Lexer(PythonLexer):
    """Takes a run of uncoloured text at once. Pygments would try dozens of rules on each of its words."""

    _PLAIN = rf"""(?:(?<=\S) |[][(),:*/+<>]|=|\.(?!\d)|(?!(?:{_RESERVED})\b|__)[A-Za-z_]\w*\b(?!['"]))+"""
    tokens = {state: [*map(_with_simple_names, rules)] for state, rules in PythonLexer.tokens.items()}  # noqa: RUF012
    tokens["root"].insert(0, (_PLAIN, Name))
    tokens.update(builtins=[], magicvars=[])  # long lists of names that get no colour


def _escaped(text: str) -> str:
    """For text between tags. It makes no Markup object, of which a report would need thousands."""
    return text.replace("&", "&amp;").replace("<", "&lt;")


def rich(text: Text) -> Markup:
    return Markup(
        "".join(
            [_escaped(p) if isinstance(p, str) else f"<code>{_escaped(p.text)}</code>" for p in text.pieces]
        )
    )


@lru_cache(maxsize=1024)
def breakable(name: str) -> Markup:
    """A long identifier that may wrap after its underscores, dots and brackets, and before its capitals."""
    return Markup("<wbr>").join(re.split(r"(?<=[_.(])(?=[^_])|(?<=[a-z])(?=[A-Z])", name))


@cache
def _token_class(token: Any) -> str | None:
    return next((name for kind, name in _TOKEN_CLASSES if token in kind), None)


@lru_cache(maxsize=512)
def highlighted(code: str) -> list[Markup]:
    """One piece of HTML per line."""
    lines = [""]
    for _, token, text in _Lexer().get_tokens_unprocessed(code + "\n"):
        name = _token_class(token)
        for place, part in enumerate(text.split("\n")):
            if place:
                lines.append("")
            part = _escaped(part)
            lines[-1] += f'<i class="{name}">{part}</i>' if name and part else part
    return [Markup(line) for line in lines]


def _script_json(data: object) -> bytes:
    """JSON that cannot end its script element."""
    return msgspec.json.encode(data).replace(b"<", b"\\u003c")


def script_data(data: object) -> Markup:
    return Markup(_script_json(data).decode())


def asset(name: str) -> Markup:
    """A style sheet's text."""
    return Markup(files("shapetrace.templates").joinpath(name).read_text(encoding="utf-8"))


@cache
def environment() -> Templates:
    env = Templates(autoescape=True)
    env.filters |= {
        "rich": rich,
        "breakable": breakable,
        "highlighted": highlighted,
        "script_data": script_data,
        "mermaid": to_mermaid,
        "svg": to_svg,
    }
    env.globals |= {"asset": asset, "script": script}
    return env


def to_html(report: Report) -> str:
    return b"".join(html_in_pieces(report)).decode()


@collector_paused()
def html_in_pieces(report: Report) -> list[bytes]:
    """As UTF-8. Joined as text, its megabytes would be copied several times at up to four bytes a letter."""
    analysed, say = report.analysed, report.say
    book = ValueBook(
        report.run, elements=analysed.elements, labels=analysed.labels, structure=report.mixing.structure
    )
    output = output_panel(analysed, book)
    gradients = report.training.book() if report.training else None
    stepper = Stepper(analysed, report.variants, book, gradients)
    sides = {side: say(f"column.{side}") for side in ("input", "output")}
    data = {
        "words": {**say.table("ui"), **say.table("values"), **say.table("plot_ui"), **sides},
        "pages": {variant.id: choices_on(analysed.of(variant)) for variant in analysed.outline.variants},
        "moved": {id: address_of(analysed, call) for id, call in analysed.outline.former.items()},
        "moments": stepper.moments,
        "output": output,
        "plots": report.plots.data(),
        "gradients": gradients and gradients.data(),
        "values": book.data() | {"makers": makers(analysed, book, report.mixing.structure.origins)},
    }
    template = environment().get_template("report.html.j2")
    pieces = template.generate(report=report, say=say, data=data, data_here=_DATA_HERE, **say.for_templates())
    encoded = list(map(str.encode, pieces))
    encoded[encoded.index(_DATA_HERE.encode())] = _script_json(data)
    return encoded
