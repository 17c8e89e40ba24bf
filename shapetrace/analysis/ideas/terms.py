"""A run as one graph of terms, which recognisers take apart with Python's `match`.

    match term:
        case Term("subtract", (x, Term("mean", (y,)))) if x is y: ...

A copy, dropout or a cast that keeps the values has no term: its result is the term that it was given.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache, cached_property
from math import prod
from typing import Any

from shapetrace.analysis.cells.shared_formulas import SharedFormula, SharedFormulas
from shapetrace.analysis.ideas.forms import Form, FormArgument, form_of, softmax_by_hand, summed_product
from shapetrace.analysis.ideas.idea import Idea
from shapetrace.ops import BoundOp
from shapetrace.ops.expressions import indices
from shapetrace.records.schema import Op, Run, Tensor

_NUMBERS, _IDS, _WEIGHTS, _DRAWS, _LAYERS = 1, 2, 4, 8, 16  # what a term was computed from
_INPUTS = _NUMBERS | _IDS
_WEIGHTING = ("product", "gather", "recurrent")
_ID_TYPES = ("bool", "int32", "int64")


class Term:
    """A tensor, or a value inside one op such as the scores of fused attention, and how it was computed."""

    __slots__ = (
        "args", "data", "form", "function", "graph", "is_data", "made_from", "number", "op", "operands",
        "shape", "tensor", "users",
    )  # fmt: skip
    __match_args__ = ("function", "args")

    def __init__(self, graph: "TermGraph", form: Form, args: tuple[Any, ...], op: int, tensor: int) -> None:
        self.graph, self.form, self.function = graph, form, form.function
        self.shape = form.shape
        self.args = args  # terms and constants
        self.op = op  # for a term that no op made, the last op before it
        self.tensor = tensor  # for a value inside an op, the op's result
        self.number = len(graph.terms)  # larger than those of its arguments
        self.users: list[Term] = []
        self.operands: list[Term] = []
        self.data: list[Term] = []  # those operands that carry what the model was given
        made_from = _DRAWS if form.function == "random" else 0
        for arg in args:
            if type(arg) is Term:
                made_from |= arg.made_from
                self.operands.append(arg)
                if arg.is_data:
                    self.data.append(arg)
                if not arg.users or arg.users[-1] is not self:
                    arg.users.append(self)
        if form.function in _WEIGHTING and made_from & _WEIGHTS and made_from & _INPUTS:
            made_from |= _LAYERS
        self.comes_from(made_from)
        graph.terms.append(self)
        graph.by_function[form.function].append(self)

    def comes_from(self, made_from: int) -> None:
        self.made_from = made_from
        # Ids and masks are not data before they meet weights, so neither is a mask or a table made from them.
        self.is_data: bool = bool(
            made_from & _NUMBERS or (made_from & _WEIGHTS and made_from & (_IDS | _DRAWS))
        )

    def __repr__(self) -> str:
        return f"<{self.function} {self.shape} of op {self.op}>"

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def record(self) -> Tensor:
        return self.graph.run.tensors[self.tensor]

    @property
    def bound(self) -> BoundOp:
        """Its op, for the arguments by name."""
        return self.graph.formulas.bound(self.graph.run.ops[self.op])

    @property
    def results(self) -> list["Term"]:
        """Those of its op, such as the values and the places of a top-k."""
        return [self.graph.of(tensor) for tensor in self.graph.run.ops[self.op].outputs]

    @property
    def is_learned(self) -> bool:
        """Whether any parameter had a part in it."""
        return bool(self.made_from & _WEIGHTS)

    @property
    def is_embedded(self) -> bool:
        """Whether an input has passed a layer on its way here. Before that it is still raw."""
        return bool(self.made_from & _LAYERS)

    @property
    def is_weight(self) -> bool:
        """Whether it is a parameter, or computed from parameters and constants."""
        return self.made_from == _WEIGHTS

    @property
    def is_constant(self) -> bool:
        return not self.made_from

    @property
    def is_from_input(self) -> bool:
        return bool(self.made_from & _INPUTS)

    @property
    def holder(self) -> Idea | None:
        """The innermost idea found so far that holds its op."""
        idea = self.graph.innermost.get(self.op)
        return idea if idea and self.graph.run.tensors[self.tensor].op == self.op else None

    @property
    def idea(self) -> Idea | None:
        """The last idea found so far of which it is the result."""
        return self.graph.results.get(self)


class TermGraph:
    """The terms of one run, and the ideas that have been found among them so far."""

    def __init__(self, run: Run, formulas: SharedFormulas | None = None) -> None:
        self.run, self.formulas = run, formulas or SharedFormulas(run)
        self.glossary = self.formulas.glossary
        self.terms: list[Term] = []
        self.by_function: dict[str, list[Term]] = defaultdict(list)
        self.innermost: dict[int, Idea] = {}
        self.results: dict[Term, Idea] = {}
        self.memo: dict[Hashable, Any] = {}
        """For what recognisers work out once per run, such as the values of a mask."""
        self._by_tensor: dict[int, Term] = {}
        self._summed, self._softmax = cache(summed_product), cache(softmax_by_hand)
        self._leaf_form = cache(lambda function, shape: Form(function, "other", indices(shape), ()))
        self._last_op = -1
        forms: dict[SharedFormula, Form] = {}
        for op in run.ops:
            operands = [self.of(tensor) for tensor in op.inputs] if op.outputs else []
            for output, tensor in enumerate(op.outputs):
                if (shared := self.formulas.of(op, output)) not in forms:
                    forms[shared] = form_of(shared.first, output)
                self._by_tensor[tensor] = self._instance(forms[shared], operands, op, tensor)
            self._last_op = op.id

    @cached_property
    def outputs(self) -> set[Term]:
        return {self.of(tensor) for tensor in self.run.outputs}

    def of(self, tensor: int) -> Term:
        term = self._by_tensor.get(tensor)
        if term is None:
            term = self._by_tensor[tensor] = self._leaf(self.run.tensors[tensor])
        return term

    def _leaf(self, record: Tensor) -> Term:
        """Of a tensor that no op returned: an input, a weight, or one that was written through a view."""
        sources = tuple(map(self.of, self.sources_of(record)))
        if record.kind == "alias" and len(sources) == 1 and sources[0].shape == record.shape:
            return sources[0]
        term = Term(
            self,
            self._leaf_form(record.kind, record.shape),
            sources,
            self._last_op if sources else -1,
            record.id,
        )
        if record.kind == "input":
            term.comes_from(_IDS if record.dtype in _ID_TYPES else _NUMBERS)
        elif record.kind == "parameter":
            term.comes_from(_WEIGHTS)
        return term

    def sources_of(self, record: Tensor) -> Iterable[int]:
        """The tensors that a tensor's values come from."""
        reads = () if record.op is None else self.run.ops[record.op].reads
        if not (record.sources or record.writes):
            return reads
        written = [tensor for op in record.writes for tensor in self.run.ops[op].outputs[:1]]
        return [tensor for tensor in (*reads, *record.sources, *written) if tensor < record.id]

    def _instance(self, form: Form, operands: list[Term], op: Op, tensor: int) -> Term:
        args = tuple([
            arg if type(arg) is not FormArgument
            else operands[arg.source] if type(arg.source) is int
            else self._instance(arg.source, operands, op, tensor)  # type: ignore[arg-type]
            for arg in form.args
        ])  # fmt: skip
        if form.function == "same":
            return args[0]
        if form.function in ("sum", "divide"):
            form, args = self._fused(form, args)
        return Term(self, form, args, op.id, tensor)

    def _fused(self, form: Form, args: tuple[Any, ...]) -> tuple[Form, tuple[Any, ...]]:
        """A product or a softmax that was written as several ops gets the form of the one op."""
        match form.function, *args:
            case "sum", Term("multiply", (Term(), Term()) as factors) as product:
                return self._summed(form, product.form), factors
            case "divide", Term("exp", (Term() as scores,)) as powers, Term("sum", (summed,)) as total:
                axes = [n for n, at in enumerate(total.form.args[0].position) if at in total.form.over]
                kept = tuple(1 if n in axes else size for n, size in enumerate(powers.shape))
                if summed is powers and total.shape == kept:
                    return self._softmax(form, tuple(axes)), (scores,)
        return form, args
