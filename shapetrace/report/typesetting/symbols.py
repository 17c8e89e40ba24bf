"""Names and numbers as formulas. Whatever a name holds, it is printed as the text that it is."""

import math
import re
import unicodedata
from functools import lru_cache
from html import escape

from shapetrace.report.typesetting.layout import (
    PRODUCT,
    SIGNED,
    SUM,
    Typeset,
    atom,
    fraction,
    root,
    row,
    scripted,
    sign,
)
from shapetrace.report.views.labels import printable

_GREEK = {
    "alpha": "α", "beta": "β", "gamma": "γ", "delta": "δ", "varepsilon": "ε", "zeta": "ζ", "eta": "η",
    "theta": "θ", "kappa": "κ", "lambda": "λ", "mu": "μ", "nu": "ν", "xi": "ξ", "pi": "π", "rho": "ρ",
    "sigma": "σ", "tau": "τ", "phi": "ϕ", "chi": "χ", "psi": "ψ", "omega": "ω",
}  # fmt: skip
_GREEK_NAMES = {letter: name for name, letter in _GREEK.items()} | dict.fromkeys(
    ["eps", "epsilon"], "varepsilon"
)

# These are for math mode, since KaTeX and MathJax disagree on what is a command inside `\text`.
_ESCAPES = {
    "$": r"\$", "#": r"\#", "%": r"\%", "&": r"\&", "{": r"\lbrace ", "}": r"\rbrace ", "[": r"\lbrack ",
    "]": r"\rbrack ", "\\": r"\backslash ", "^": r"{\wedge}", "~": r"{\sim}", "*": r"{\ast}", "|": r"\vert ",
    "<": "{ < }", ">": "{ > }", "`": r"\grave{\ }", " ": r"\ ",
}  # fmt: skip
_WORDS_AND_OTHERS = re.compile(r"([A-Za-z0-9_.]+)|([^\x00-\x7f]+|.)")
_COMBINING_MARKS = re.compile("[\u0300-\u036f]")

MINUS = atom("-", '<mo form="prefix">−</mo>', 1.5)
THIN_SPACE = atom(" ", '<mspace width="0.15em"></mspace>', 0.2)


def _in_latex(found: re.Match[str]) -> str:
    word, other = found.groups()
    if word:
        return r"\mathrm{" + word.replace("_", r"\_") + "}"
    return _ESCAPES.get(other) or rf"\text{{{other}}}"


@lru_cache(maxsize=4096)
def word(text: str) -> Typeset:
    """Upright, as it is spelled."""
    text = printable(unicodedata.normalize("NFC", text))
    text = _COMBINING_MARKS.sub(lambda mark: ascii(mark[0])[1:-1], text)  # KaTeX refuses most
    latex, pieces = _WORDS_AND_OTHERS.subn(_in_latex, text)
    is_group = pieces == 1 and latex.endswith("}")
    mathml = f'<mi mathvariant="normal">{escape(text)}</mi>'
    width = sum([1 + (unicodedata.east_asian_width(character) in "WF") for character in text])
    return atom(latex if is_group else f"{{{latex}}}", mathml, width)


@lru_cache(maxsize=4096)
def name(text: str) -> Typeset:
    """One letter is in italics, and so is a Greek one that is spelled out."""
    if (greek := _GREEK_NAMES.get(text, text)) in _GREEK:
        return _letter(f"\\{greek}", _GREEK[greek])
    return _letter(text, text) if re.fullmatch("[A-Za-z]", text) else word(text)


def _letter(latex: str, character: str) -> Typeset:
    """The style sheet slants it. MathML's own italics are other characters, which only math fonts have."""
    return atom(latex, f'<mi mathvariant="normal" class="letter">{character}</mi>')


def _digits(text: str) -> Typeset:
    return atom(text, f"<mn>{text}</mn>", len(text))


_PI = name("pi")
_CONSTANTS = {
    math.inf: atom(r"\infty", '<mi mathvariant="normal">∞</mi>', 2),
    math.pi: _PI,
    2 * math.pi: row([_digits("2"), _PI], PRODUCT),
    math.sqrt(2 / math.pi): root(fraction(_digits("2"), _PI)),
}


def number(value: complex) -> Typeset:
    """A constant that was typed keeps its digits, and one that was computed is given to four."""
    if isinstance(value, complex):
        return _complex(value)
    if value < 0:
        return row([MINUS, number(-value)], SIGNED)
    if isinstance(value, int):
        return _digits(str(int(value)))
    if value in _CONSTANTS:
        return _CONSTANTS[value]
    if math.isnan(value):
        return word("NaN")
    typed = f"{value:.8g}"
    text = typed if math.isclose(float(typed), value, rel_tol=1e-13) else f"{value:.4g}"
    mantissa, _, exponent = text.lstrip("-").partition("e")
    if not exponent:
        return _digits(mantissa)
    power = scripted(_digits("10"), above=number(int(exponent)))
    return power if mantissa == "1" else row([_digits(mantissa), sign(r"\times", "×"), power], PRODUCT)


def _complex(value: complex) -> Typeset:
    size = abs(value.imag)
    imaginary = word("i") if size == 1 else row([number(size), THIN_SPACE, word("i")], PRODUCT)
    if value.real:
        return row([number(value.real), sign("-", "−") if value.imag < 0 else sign("+", "+"), imaginary], SUM)
    return row([MINUS, imaginary], SIGNED) if value.imag < 0 else imaginary
