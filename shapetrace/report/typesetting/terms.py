"""Sets the notation of an equation as a formula: its signs, and the brackets that its meaning needs."""

from collections.abc import Sequence

from shapetrace.analysis.equations.notation import (
    Application,
    BigOperator,
    Cases,
    DisplayLine,
    Dots,
    Indexed,
    IndexRange,
    Listed,
    MathTerm,
    Merged,
    Name,
    Notation,
    Operation,
    Scripted,
    Slice,
)
from shapetrace.report.typesetting import layout
from shapetrace.report.typesetting.layout import (
    AND,
    ATOM,
    CHOICE,
    COMPARISON,
    MODULO,
    OPEN_ENDED,
    OR,
    POWER,
    PRODUCT,
    SIGNED,
    SUM,
    Token,
    Typeset,
    atom,
    bracketed,
    joined,
    row,
    scripted,
    sign,
    unbroken,
)
from shapetrace.report.typesetting.symbols import MINUS, THIN_SPACE, name, number, word

_WIDEST_UNBROKEN = 44  # a fraction, a root or a list of indices that is wider is set so that it can wrap

# The sign, the precedence of the whole, and the least that an argument may have without brackets.
_INFIX = {
    function: (sign(latex, character, precedence), precedence, least)
    for function, (latex, character, precedence, least) in {
        "equal": ("=", "=", COMPARISON, MODULO),
        "not_equal": (r"\ne", "≠", COMPARISON, MODULO),
        "less": ("<", "<", COMPARISON, MODULO),
        "less_equal": (r"\le", "≤", COMPARISON, MODULO),
        "greater": (">", ">", COMPARISON, MODULO),
        "greater_equal": (r"\ge", "≥", COMPARISON, MODULO),
        "logical_and": (r"\land", "∧", AND, AND),
        "logical_or": (r"\lor", "∨", OR, COMPARISON),
        "remainder": (r"\bmod", "mod", MODULO, POWER),
        "wrapped": (r"\bmod", "mod", MODULO, POWER),
    }.items()
}
_ENCLOSING = {"abs": "||", "floor": "⌊⌋", "ceil": "⌈⌉"}
_FUNCTION_NAMES = {
    "maximum": "max", "minimum": "min", "real": "Re", "imag": "Im", "integer": "int", "variance": "Var",
    "relu": "ReLU", "relu6": "ReLU6", "leaky_relu": "LeakyReLU", "gelu": "GELU", "gelu_tanh": "GELU_tanh",
    "silu": "SiLU", "elu": "ELU", "celu": "CELU", "selu": "SELU", "mish": "Mish", "stop_gradient": "sg",
}  # fmt: skip
_BIG_SIGNS = {
    function: atom(latex, f'<mo class="big" largeop="false" lspace="0" rspace="0">{character}</mo>', 3)
    for function, (latex, character) in {"sum": (r"\sum", "∑"), "prod": (r"\prod", "∏")}.items()
}
_RELATIONS = {"=": sign("=", "="), "←": sign(r"\leftarrow", "←"), "∼": sign(r"\sim", "∼")}

_PLUS, _LESS, _TIMES = sign("+", "+", SUM), sign("-", "−", SUM), sign(r"\cdot", "⋅", PRODUCT)
_SLASH = sign("/", "/", PRODUCT)
_COMMA = atom(", ", "<mo>,</mo>")
_COLON = atom(" : ", '<mo lspace="0" rspace="0">:</mo>', 0.6)
_DOTS = atom(r"\ldots", '<mi mathvariant="normal">…</mi>', 2)
_INDICATOR = atom(r"\mathbf{1}", '<mn class="indicator">1</mn>')
_BREAK = Typeset([Token("", "", 0, CHOICE)])
_COMMA_OR_BREAK = row([_COMMA, _BREAK])
_BEFORE_GIVEN = row([atom(r",\quad ", '<mo rspace="1em">,</mo>', 3), _BREAK])


class Typesetter:
    """Turns notation into a `Typeset`. A report has one, since `otherwise` is a word of its language."""

    def __init__(self, otherwise: str, is_compact: bool = False) -> None:
        self._otherwise = word(otherwise)
        # Indices and scripts stay on one level, with a slash for a fraction.
        self._compact = self if is_compact else Typesetter(otherwise, True)

    def sides(self, statement: DisplayLine) -> tuple[Typeset, Typeset]:
        """The left side, and all that follows it."""
        right = self.set(statement.right).at_least(MODULO)
        after = joined([right, *map(self._compact.set, statement.given)], _BEFORE_GIVEN)
        return self.set(statement.left), row([_RELATIONS[statement.relation], after])

    def set(self, term: MathTerm) -> Typeset:
        match term:
            case Name(text, 0):
                return name(text)
            case Name(text, primes):
                letter = name(text)
                mathml = f'<mrow>{letter.mathml}<mo lspace="0" rspace="0">{"′" * primes}</mo></mrow>'
                return atom(letter.latex + "'" * primes, mathml, letter.width + primes / 2, POWER)
            case Indexed(tensor, indices):
                return self._cell(tensor, indices)
            case Operation(function, args):
                return self._operation(function, args)
            case Scripted(base, below, above):
                return self._labelled(self.set(base), below, above)
            case Application(function, args, below, above):
                return self._applied(self._labelled(_function(function), below, above), args)
            case BigOperator():
                return self._big_operator(term)
            case Slice(start, stop, step):
                ends = [start, stop] if step is None else [start, stop, step]
                return joined([Typeset([]) if end is None else self.set(end) for end in ends], _COLON)
            case IndexRange(index, first, last):
                values = joined([self.set(first), _DOTS, self.set(last)], _COMMA)
                return row([self.set(index), _RELATIONS["="], values], CHOICE)
            case Cases(cases, otherwise):
                rows = [(self.set(value), self._compact.set(condition)) for condition, value in cases]
                rest = [] if otherwise is None else [(self.set(otherwise), self._otherwise)]
                return layout.cases(rows + rest)
            case Listed(items):
                return bracketed(self._list(items), "[]")
            case Merged(parts):
                return bracketed(self._list(parts, _COMMA))
            case Dots():
                return _DOTS
        assert not isinstance(term, Notation)
        return number(term)

    def _list(self, terms: Sequence[MathTerm], between: Typeset = _COMMA_OR_BREAK) -> Typeset:
        return joined([self.set(term) for term in terms], between)

    def _script(self, terms: Sequence[MathTerm]) -> Typeset | None:
        return self._compact._list(terms, _COMMA) if terms else None

    def _cell(self, tensor: MathTerm, indices: Sequence[MathTerm]) -> Typeset:
        head = self.set(tensor)
        if not indices:
            return head
        if not isinstance(tensor, Name | Scripted):
            head = head.at_least(ATOM)
        position = bracketed(self._compact._list(indices, _COMMA), "[]")
        if position.width > _WIDEST_UNBROKEN:
            return row([head, bracketed(self._compact._list(indices), "[]")])
        return row([head, unbroken(position)])

    def _labelled(self, base: Typeset, below: Sequence[MathTerm], above: Sequence[MathTerm]) -> Typeset:
        """A label above that could be read as a power is bracketed."""
        if not (below or above):
            return base
        if base.precedence < ATOM:
            base = atom(f"{{{base.latex}}}", base.mathml, base.width)
        label = self._script(above)
        if label and not any(isinstance(term, Name) and len(term.text) > 1 for term in above):
            label = bracketed(label)
        return scripted(base, self._script(below), label)

    def _applied(self, function: Typeset, args: Sequence[MathTerm]) -> Typeset:
        return row([function, bracketed(self._list(args))])

    def _big_operator(self, term: BigOperator) -> Typeset:
        below, above = list(term.over), []
        if term.function in _BIG_SIGNS and len(below) == 1 and isinstance(only := below[0], IndexRange):
            below, above = [Operation("equal", (only.index, only.first))], [only.last]
        limits = self._script(below)
        if term.where is not None:
            condition = self._compact.set(term.where)
            limits = layout.stacked(limits, condition) if limits else condition
        if term.function not in _BIG_SIGNS:
            return self._applied(scripted(_function(term.function), limits), [term.body])
        big = scripted(_BIG_SIGNS[term.function], limits, self._script(above), is_stacked=True)
        return row([big, THIN_SPACE, self.set(term.body).at_least(OPEN_ENDED)], OPEN_ENDED)

    def _operation(self, function: str, args: tuple[MathTerm, ...]) -> Typeset:
        match function, args:
            case "add", [first, *others]:
                return self._sum(first, [(True, term) for term in others])
            case "subtract", [first, second]:
                return self._sum(first, [(False, second)])
            case "multiply", [*factors]:
                return self._product(factors)
            case "divide" | "true_divide", [above, below]:
                return self._quotient(above, below)
            case "reciprocal", [below]:
                return self._quotient(1, below)
            case "floor_divide", [above, below]:
                return bracketed(self._compact._quotient(above, below), "⌊⌋")
            case "negative", [term]:
                return row([MINUS, self.set(term).at_least(OPEN_ENDED)], SIGNED)
            case "logical_not", [term]:
                return row([atom(r"\lnot ", "<mo>¬</mo>"), self.set(term).at_least(ATOM)], COMPARISON)
            case "square", [base]:
                return self._operation("power", (base, 2))
            case "power", [base, exponent]:
                return scripted(self.set(base).at_least(ATOM), above=self._script([exponent]))
            case "sqrt", [term]:
                if (inner := self.set(term)).width <= _WIDEST_UNBROKEN:
                    return layout.root(inner)
                return scripted(inner.at_least(ATOM), above=self._compact._quotient(1, 2))
            case "log2" | "log10", [term]:
                return self.set(Application("log", (term,), (int(function.removeprefix("log")),)))
            case "log1p", [term]:
                return self._operation("log", (Operation("add", (1, term)),))
            case "expm1", [term]:
                return self._sum(Operation("exp", (term,)), [(False, 1)])
            case "within", [index, size]:
                index_is, size_is = (self.set(term).at_least(MODULO) for term in (index, size))
                return row([number(0), sign(r"\le", "≤"), index_is, sign("<", "<"), size_is], COMPARISON)
            case _, [term] if function in _ENCLOSING:
                return bracketed(self.set(term), _ENCLOSING[function])
        if function in _INFIX:
            between, precedence, least = _INFIX[function]
            return joined([self.set(arg).at_least(least) for arg in args], between, precedence)
        return self._applied(_function(function), args)

    def _as_number(self, term: MathTerm) -> Typeset:
        """In arithmetic, a condition is 1 where it holds and 0 elsewhere."""
        formula = self.set(term)
        return (
            row([_INDICATOR, bracketed(formula, "[]")]) if OR <= formula.precedence <= COMPARISON else formula
        )

    def _sum(self, first: MathTerm, others: Sequence[tuple[bool, MathTerm]]) -> Typeset:
        """Each of the others comes with whether it is added."""
        parts = [self._as_number(first).at_least(SIGNED)]
        for is_added, term in others:
            if (size := _without_minus(term)) is not None:
                is_added, term = not is_added, size
            parts += [
                _PLUS if is_added else _LESS,
                self._as_number(term).at_least(SUM if is_added else OPEN_ENDED),
            ]
        return row(parts, min(SUM, parts[0].precedence))

    def _product(self, factors: Sequence[MathTerm]) -> Typeset:
        if (size := _without_minus(Operation("multiply", tuple(factors)))) is not None:
            return self._operation("negative", (size,))
        parts = [self._as_number(factor).at_least(PRODUCT) for factor in factors[:-1]]
        parts.append(self._as_number(factors[-1]).at_least(OPEN_ENDED))
        precedence = min(PRODUCT, parts[-1].precedence)
        match factors:
            case (int(), Name(letter)) if len(letter) == 1:
                return joined(parts, THIN_SPACE, precedence)
            case (Operation("divide", (1, _)), BigOperator()) if parts[0].precedence == POWER:
                return joined(parts, THIN_SPACE, precedence)
        return joined(parts, _TIMES, precedence)

    def _quotient(self, above: MathTerm, below: MathTerm) -> Typeset:
        top, bottom = self.set(above), self.set(below)
        is_small = max(top.width, bottom.width) <= _WIDEST_UNBROKEN and max(top.height, bottom.height) < 2
        if is_small and self._compact is not self:
            return layout.fraction(top, bottom)
        # As loose as a Σ: `a / b · c` could be read either way.
        return row([top.at_least(PRODUCT), _SLASH, bottom.at_least(POWER)], OPEN_ENDED)


def _function(function: str) -> Typeset:
    return word(_FUNCTION_NAMES.get(function, function))


def _without_minus(term: MathTerm) -> MathTerm | None:
    """What a term is the negative of, if it is written with a leading minus."""
    match term:
        case int() | float() if term < 0:
            return -term
        case complex() if not term.real and term.imag < 0:
            return -term
        case Operation("negative", (size,)):
            return size
        case Operation("multiply", (first, *others)) if (positive := _without_minus(first)) is not None:
            factors = others if positive == 1 and others else [positive, *others]
            return Operation("multiply", tuple(factors)) if len(factors) > 1 else factors[0]
    return None
