"""Choosing the source's own names for sizes that are unwieldy to write, to be used throughout a report.

A name qualifies if it is about that size wherever the size occurs. `self.patch_num = (L - p) // s + 1` is.
The `L` of an attention layer's `B, L, D = x.shape` is not, nor is the `in_channels` that a layer is handed.
"""

import ast
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shapetrace.capture.axes.algebra.equations import isolate
from shapetrace.capture.axes.algebra.polynomials import Atom, Expr, Symbol, atoms_within, has_denominator
from shapetrace.capture.axes.algebra.printing import Printer
from shapetrace.capture.axes.algebra.rounding import rebuild, substitute
from shapetrace.capture.axes.shape_comments import names_in_comments
from shapetrace.capture.calls.code import CodeInfo
from shapetrace.records.schema import Binding, Run
from shapetrace.source import syntax
from shapetrace.source.size_texts import is_long, is_side_of_square, names_in

_MAX_ALIASES = 32
_MAX_CODE = 120
# Such a name says what is counted, whoever holds it. Any layer's input has features and channels.
_SAYS_WHAT_IT_COUNTS = re.compile(
    r"(?!.*(feat|chan|dim|put))((n|num)_[a-z]{3,}\w*|[a-z]{3,}_(num|count))|head_(dim|size)|(d|dim)_head",
    re.I,
)


class Variable(NamedTuple):
    """A variable or an attribute, and a size that it held."""

    name: str
    size: Expr
    code: CodeInfo
    line: int | None  # as in `Variables`

    @property
    def is_stock_option(self) -> bool:
        """As the `in_features` of `nn.Linear`, which says nothing about a size."""
        return self.code.module.startswith("torch.") and self.code.code.co_name == "__init__"

    @property
    def is_local(self) -> bool:
        """Or else it is an attribute."""
        return self.name in self.code.code.co_varnames or self.name in self.code.code.co_cellvars

    @property
    def is_derived_setting(self) -> bool:
        return not self.is_local and self.code.code.co_name == "__post_init__"

    @property
    def is_computed(self) -> bool:
        """Whether its statement works the size out, and does not only read it or hand it on."""
        function = self.code.function
        statement = function.statements.get(self.line or 0) if function else None
        return isinstance(statement, ast.AugAssign) or (
            isinstance(statement, ast.Assign | ast.AnnAssign)
            and any(type(node) is ast.BinOp for node in ast.walk(statement))
        )

    def binding(self) -> Binding:
        source = self.code.source  # not `code.function`, in which credentials are not masked
        function = syntax.parse_function(source.text, source.first_line)
        if function is None or (statement := function.statements.get(self.line or 0)) is None:
            return Binding(self.name, self.code.name)
        start, end = syntax.span_of(statement), max(syntax.span_of(p)[2:] for p in _parts_of(statement))
        code = syntax.one_line(function.text_of((*start[:2], *end)))
        return Binding(self.name, self.code.name, code if len(code) <= _MAX_CODE else code[:_MAX_CODE] + "…")


def _parts_of(statement: ast.stmt) -> list[ast.expr] | list[ast.stmt]:
    return syntax.header_of(statement) or [statement]


class Alias(NamedTuple):
    """What a short name stands for, and where the source gives it."""

    meaning: Expr
    binding: Binding


class ShortNames:
    """The `aliases` of one run, and the shorter `forms` that they give to its sizes. `Naming` stores both."""

    def __init__(
        self,
        run: Run,
        shown: Mapping[Expr, str],
        variables: Iterable[Variable],
        taken: set[str],
        printer: Printer,
    ) -> None:
        """`shown` has the text of each size, and `variables` are those that held one of them."""
        self._run, self._shown, self._taken, self._printer = run, shown, set(taken), printer
        self.aliases: dict[Symbol, Alias] = {}
        self._holders: dict[Expr, list[Variable]] = defaultdict(list)
        self._meanings: dict[str, set[Expr]] = defaultdict(set)
        for variable in variables:
            self._holders[variable.size].append(variable)
            self._meanings[variable.name].add(variable.size)
        self._in_long = atoms_within(*(expr for expr, text in shown.items() if is_long(text)))
        self._comments: dict[str, list[Binding]] | None = None
        # The simplest first: with `patch_num` at hand, `d_model*patch_num` needs no name of its own.
        for expr in sorted((expr for expr in shown if expr.weight > 1), key=lambda expr: expr.weight):
            if len(self.aliases) < _MAX_ALIASES and (binding := self._name_for(expr)):
                self.aliases[Symbol(binding.name, expr.value, None)] = Alias(expr, binding)
                self._taken.add(binding.name)
        forms = ((expr, self._abbreviate(expr)) for expr in shown)
        self.forms = {expr: form for expr, form in forms if form is not expr}

    def _name_for(self, expr: Expr) -> Binding | None:
        is_needed = self._is_needed(expr)
        wanted = (each for each in self._holders.get(expr, ()) if is_needed or each.is_derived_setting)
        holders = [variable for variable in wanted if self._is_usable(variable)]
        computed = [variable for variable in holders if variable.is_computed]
        for variable in computed:
            # `d_keys` and `d_values` are equal here, and an axis of that size could be either.
            if all(other.name == variable.name for other in computed if other.code is variable.code):
                return variable.binding()
        if not is_needed:
            return None
        counts = [variable for variable in holders if _SAYS_WHAT_IT_COUNTS.fullmatch(variable.name)]
        if len({variable.name for variable in counts}) == 1:
            return counts[0].binding()
        return self._from_comments(expr)

    def _is_needed(self, expr: Expr) -> bool:
        form = self._abbreviate(expr)
        is_part_of_long = form is expr and any(atom.parts and atom in self._in_long for atom in expr.atoms)
        return is_part_of_long or _is_unwieldy(self._printer.text(form))

    def _is_usable(self, variable: Variable) -> bool:
        """A name that meant several sizes would mislead, and a letter belongs to its function.

        One that the code does not spell came through `setattr`, and may be private data.
        """
        name, code = variable.name, variable.code
        is_own = len(name) > 2 or not variable.is_local
        is_clear = name not in self._taken and len(self._meanings[name]) == 1 and name in code.names
        return is_own and is_clear and not is_side_of_square(name, self._shown[variable.size], self._run)

    def _from_comments(self, expr: Expr) -> Binding | None:
        if self._comments is None:
            self._comments = names_in_comments(self._run, self._taken, _SAYS_WHAT_IT_COUNTS)
        found = self._comments.get(self._shown[expr], ())
        return next((each for each in found if self._meanings.get(each.name, {expr}) == {expr}), None)

    def _abbreviate(self, expr: Expr) -> Expr:
        was_long = is_long(self._shown[expr])
        while self.aliases and expr.weight > 1:
            forms = [expr]
            inner = atoms_within(expr)
            for alias, (meaning, _) in self.aliases.items():
                if meaning is expr:
                    return alias.expr
                for atom in meaning.atoms:
                    if atom in inner and (solution := isolate(meaning - alias.expr, atom)) is not None:
                        with contextlib.suppress(ArithmeticError):
                            forms.append(_with(expr, atom, solution))
            # `width-seq_len` may be shorter than what it stands for, but it is no clearer.
            forms = [form for form in forms if _is_as_plain(form, expr)]
            # A short size that is one more than a named one is so by chance, as likely as not.
            forms = [form for form in forms if was_long or form.terms.get(()) == expr.terms.get(())]
            shortest = min(forms, key=lambda form: form.weight)
            if shortest is expr:
                break
            expr = shortest
        return expr


def _is_unwieldy(size: str) -> bool:
    """Whether a name would serve a reader better. `4*d_model`, `H//2` and `B*C` say more than any name."""
    return is_long(size) or ("/" in size and len(set(names_in(size))) > 1)


def _is_as_plain(form: Expr, expr: Expr) -> bool:
    def losses(expr: Expr) -> int:
        return sum(factor < 0 for monomial, factor in expr.terms.items() if monomial) + has_denominator(expr)

    own = atoms_within(expr)
    is_new = (isinstance(atom, Symbol) and atom.owner and atom not in own for atom in atoms_within(form))
    return losses(form) <= losses(expr) and not any(is_new)


def _with(expr: Expr, old: Atom, new: Expr) -> Expr:
    return substitute(
        expr, lambda atom: new if atom is old else rebuild(atom, lambda part: _with(part, old, new))
    )
