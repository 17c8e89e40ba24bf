"""The pieces that a formula is set from, each in LaTeX and in MathML at once, so that the two always agree.

The MathML needs no math font. Browsers stretch brackets and roots only with one, so these carry a class by
which `equations.css` sizes or draws them.
"""

from collections.abc import Iterable, Sequence
from html import escape

from msgspec import Struct

# How tightly a formula binds, from the loosest. OPEN_ENDED ends in a Σ, which would take in a further factor.
CHOICE, OR, AND, COMPARISON, MODULO, SIGNED, SUM, OPEN_ENDED, PRODUCT, POWER, ATOM = range(11)

_BRACKET_SIZES = ("", r"\Big", r"\bigg")


class Token(Struct, frozen=True, gc=False):
    """A part of a formula that is never split over lines."""

    latex: str
    mathml: str
    width: float  # roughly, in characters
    breaks: int | None = None  # a line may start with it: the precedence of the operator that it is
    nesting: int = 0  # 1 opens a bracket, and -1 closes one


class Typeset(Struct, frozen=True, gc=False):
    """A formula or a part of one, as a row of tokens, with what its neighbours must know to bracket it."""

    tokens: list[Token]
    precedence: int = ATOM
    height: int = 0  # 0 is a line of text, 1 has a Σ or a fraction, and 2 is taller

    @property
    def latex(self) -> str:
        return "".join([token.latex for token in self.tokens])

    @property
    def mathml(self) -> str:
        """One element."""
        inner = "".join([token.mathml for token in self.tokens])
        return inner if len(self.tokens) == 1 else f"<mrow>{inner}</mrow>"

    @property
    def width(self) -> float:
        return sum([token.width for token in self.tokens])

    def at_least(self, precedence: int) -> "Typeset":
        return self if self.precedence >= precedence else bracketed(self)


def atom(latex: str, mathml: str, width: float = 1, precedence: int = ATOM, height: int = 0) -> Typeset:
    return Typeset([Token(latex, mathml, width)], precedence, height)


def sign(latex: str, character: str, breaks: int | None = None) -> Typeset:
    """An operator or a relation between two terms."""
    form = "" if breaks is None else ' form="infix"'  # it keeps its spacing at the start of a line
    return Typeset([Token(f" {latex} ", f"<mo{form}>{escape(character)}</mo>", 2.5, breaks)])


def row(parts: Iterable[Typeset], precedence: int = ATOM) -> Typeset:
    tokens: list[Token] = []
    height = 0
    for part in parts:
        tokens += part.tokens
        height = max(height, part.height)
    return Typeset(tokens, precedence, height)


def joined(parts: Sequence[Typeset], between: Typeset, precedence: int = CHOICE) -> Typeset:
    if len(parts) == 1:
        return parts[0]
    return row([each for part in parts for each in (between, part)][1:], precedence)


def unbroken(formula: Typeset) -> Typeset:
    return atom(formula.latex, formula.mathml, formula.width, formula.precedence, formula.height)


_BRACKETS = {
    "()": ("(", ")"),
    "[]": ("[", "]"),
    "||": (r"\vert ", r"\vert "),
    "⌊⌋": (r"\lfloor ", r"\rfloor "),
    "⌈⌉": (r"\lceil ", r"\rceil "),
}


def bracketed(inner: Typeset, pair: str = "()") -> Typeset:
    """With brackets of a fixed size, since `\\left` and `\\right` cannot span lines."""
    size = _BRACKET_SIZES[inner.height]
    tall = f' class="height-{inner.height}"' if size else ""
    opening, closing = (
        Token(
            (size and size + side) + latex,
            f'<mo stretchy="false" lspace="0" rspace="0"{tall}>{character}</mo>',
            0.8,
            nesting=nesting,
        )
        for side, latex, character, nesting in zip("lr", _BRACKETS[pair], pair, (1, -1))
    )
    return Typeset([opening, *inner.tokens, closing], ATOM, inner.height)


def _spaced(formula: Typeset) -> str:
    """As tall as a line of text. Without a math font, Firefox sets parts as close as their ink allows."""
    return f'<mrow><mspace height="0.85em" depth="0.3em"></mspace>{formula.mathml}</mrow>'


def scripted(
    base: Typeset, below: Typeset | None = None, above: Typeset | None = None, is_stacked: bool = False
) -> Typeset:
    """Scripts go on the last token, so that a long bracket can still be split. A Σ has them stacked."""
    scripts = {mark: script for mark, script in (("_", below), ("^", above)) if script}
    if not scripts:
        return base
    *before, last = base.tokens
    names = ("under", "over") if is_stacked else ("sub", "sup")
    tag = "m" + "".join([name for name, script in zip(names, (below, above)) if script])
    widest = 0.7 * max([script.width for script in scripts.values()])
    token = Token(
        last.latex.rstrip() + "".join([f"{mark}{{{script.latex}}}" for mark, script in scripts.items()]),
        f"<{tag}>{last.mathml}{_spaced(below) if below else ''}{above.mathml if above else ''}</{tag}>",
        max(last.width, widest) if is_stacked else last.width + widest,
        nesting=last.nesting,
    )
    return Typeset([*before, token], POWER, max(base.height, int(is_stacked)))


def fraction(above: Typeset, below: Typeset) -> Typeset:
    return atom(
        rf"\frac{{{above.latex}}}{{{below.latex}}}",
        f"<mfrac>{_spaced(above)}{_spaced(below)}</mfrac>",
        max(above.width, below.width) + 1,
        POWER,
        2 if above.height or below.height else 1,
    )


def root(inner: Typeset) -> Typeset:
    mathml = f'<mrow class="root">{inner.mathml}</mrow>'
    return atom(rf"\sqrt{{{inner.latex}}}", mathml, inner.width + 2, POWER, inner.height)


def cases(rows: Sequence[tuple[Typeset, Typeset]]) -> Typeset:
    """Each row is a value and its condition."""
    latex = r" \\ ".join([f"{value.latex} & {condition.latex}" for value, condition in rows])
    table = "".join([f"<mtr><mtd>{value.mathml}</mtd><mtd>{when.mathml}</mtd></mtr>" for value, when in rows])
    return atom(
        rf"\begin{{cases}} {latex} \end{{cases}}",
        f'<mrow class="cases"><mtable>{table}</mtable></mrow>',
        sum([max([part.width for part in column]) + 2 for column in zip(*rows)]),
        MODULO,  # bracketed in any arithmetic, which would seem to belong to the last condition
        2,
    )


def stacked(above: Typeset, below: Typeset) -> Typeset:
    """Two lines under a Σ."""
    rows = "".join([f"<mtr><mtd>{line.mathml}</mtd></mtr>" for line in (above, below)])
    latex = rf"\substack{{{above.latex} \\ {below.latex}}}"
    return atom(latex, f"<mtable>{rows}</mtable>", max(above.width, below.width))
