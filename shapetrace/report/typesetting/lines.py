"""Puts a formula on lines: fixed ones in LaTeX, and in MathML pieces that wrap to the reader's window."""

import re

from shapetrace.report.typesetting.layout import ATOM, SUM, Token, Typeset

_LINE_WIDTH = 76  # what a note's column holds
_INDENT = 4
_NEVER_WRAPPED = 32  # what a phone holds

_LOOKALIKES = {"#": "＃", "%": "％", "&": "＆"}


def _first_line(tokens: list[Token], room: float, depth: int) -> int:
    """How many tokens go on a line. It ends at the loosest operator in the fewest brackets that fills it."""
    width, best, least = 0.0, len(tokens), None
    for place, token in enumerate(tokens):
        if place and token.breaks is not None:
            cost = (width < room / 3, depth * ATOM + token.breaks)
            if least is None or cost <= least:
                best, least = place, cost
        width, depth = width + token.width, depth + token.nesting
        if width > room and least is not None:
            return best
    return len(tokens)


def _rows(left: Typeset, right: Typeset) -> list[tuple[str, str]]:
    """What stands before and after the point of alignment, for each line of one statement."""
    is_beside = left.width < _LINE_WIDTH / 3
    room = _LINE_WIDTH - left.width * is_beside
    tokens, depth, lines = right.tokens if is_beside else left.tokens + right.tokens, 0, list[str]()
    while tokens:
        count = _first_line(tokens, room - _INDENT * bool(lines), depth)
        lines.append(Typeset(tokens[:count]).latex.strip().removesuffix(r"\quad"))
        depth += sum([token.nesting for token in tokens[:count]])
        tokens = tokens[count:]
    # An empty group before a sign keeps it an operator between two terms.
    return [(f"{left.latex} " * is_beside, lines[0]), *(("", rf"\quad {{}} {line}") for line in lines[1:])]


def to_latex(statements: list[tuple[Typeset, Typeset]]) -> str:
    """One line of text. Several statements, or a long one, become an `aligned` block."""
    rows = [each for left, right in statements for each in _rows(left, right)]
    if len(rows) == 1:
        return "".join(rows[0])
    # The group keeps a row that opens with `[` from being read as an option.
    lines = ["{}" * before.startswith("[") + f"{before}&{after}" for before, after in rows]
    return r"\begin{aligned} " + r" \\ ".join(lines) + r" \end{aligned}"


def _split(tokens: list[Token], tightest: int) -> list[list[Token]]:
    """Before each operator that binds no tighter than `tightest`."""
    pieces: list[list[Token]] = []
    for token in tokens:
        if not pieces or (token.breaks is not None and token.breaks <= tightest):
            pieces.append([])
        pieces[-1].append(token)
    return pieces


def _math(tokens: list[Token]) -> str:
    return f"<math>{''.join([token.mathml for token in tokens])}</math>"


def to_mathml(left: Typeset, right: Typeset) -> tuple[str, float]:
    """MathML does not wrap, so there is an element for each piece. Also gives the width of the widest.

    The factors of a term share a span, which wraps only if it is longer than a line.
    """
    if (width := left.width + right.width) <= _NEVER_WRAPPED:
        return _math(left.tokens + right.tokens), width
    terms = [_split(term, ATOM) for side in (left, right) for term in _split(side.tokens, SUM)]
    spans = [f"<span>{'<wbr>'.join(map(_math, pieces))}</span>" for pieces in terms]
    return "".join(spans), max([Typeset(piece).width for pieces in terms for piece in pieces])


def _with_grouped_underscores(found: re.Match[str]) -> str:
    return found[0].replace(r"\_", r"\_{") + "}" * found[0].count(r"\_")


def for_markdown(latex: str) -> str:
    r"""The same formula, spelled so that it survives being read as Markdown first.

    GitHub does that, and so does VitePress without its math option. A backslash before punctuation is lost,
    so `a\_b` is grouped to become a subscript at worst. `}_{` would start emphasis, and `{{` Vue's code.
    """
    latex = re.sub(r"\\mathrm\{[^{}]*\}", _with_grouped_underscores, latex)
    latex = re.sub(r"\\([#%&])", lambda found: rf"\text{{{_LOOKALIKES[found[1]]}}}", latex)
    latex = re.sub(r"(?<![A-Za-z\\])_|\{(?=\{)|\](?=\()", r"\g<0> ", latex)
    return latex.replace(r" \\ &", " \\cr\n&").replace(r" \\ ", r" \cr ")
