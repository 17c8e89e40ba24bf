"""Ops that multiply matrices. Each also states its multiply-adds."""

from collections.abc import Hashable, Sequence

from shapetrace.capture.axes.algebra.polynomials import ONE, Axes, Expr
from shapetrace.capture.axes.algebra.rounding import minimum
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.step import SAME, Place, Result, Step

OUTPUT = -1


def every(place: int, axes: Sequence[int]) -> list[Place]:
    return [(place, axis) for axis in axes]


@rule("linear", "linear")
def linear(step: Step) -> Result:
    axes, weight, bias = step.inputs[0], step.need(1, "weight"), step.place(2, "bias")
    last, matrix = len(axes) - 1, step.inputs[weight]
    step.agree((0, last), (weight, -1))
    step.link(0, (*SAME[last], None), (last,))
    step.link(weight, (last, None)[-len(matrix) :], (len(matrix) - 1,))
    step.cost(*every(0, range(len(axes))), *every(weight, range(len(matrix) - 1)))
    result = (*axes[:-1], *matrix[:-1])
    if bias is not None and step.inputs[bias]:
        step.link(bias, SAME[len(result)][-len(step.inputs[bias]) :])
        if step.inputs[bias][-1].value != 1 or matrix[0].value == 1:
            step.agree((weight, 0), (bias, -1))
    return result


@rule("linear", "bilinear", by_axes=True)
def bilinear(step: Step) -> Result:
    last = len(step.inputs[0]) - 1
    for place in (0, 1):
        step.agree((place, last), (2, place + 1))
        step.link(place, (*SAME[last], None), (last,))
    step.link(2, (last, None, None), (1, 2))
    step.cost(*every(0, range(last)), *every(2, range(3)))
    return (*(step.agree((0, axis), (1, axis)) for axis in range(last)), step.inputs[2][0])


def _matmul(step: Step, left: int, right: int) -> Axes:
    rows, columns = step.inputs[left], step.inputs[right]
    inner = max(len(columns) - 2, 0)
    step.agree((left, -1), (right, inner))
    batch = step.broadcast((left, right), trailing=2)
    result = (*batch, *rows[-2:-1], *columns[inner + 1 :])
    step.link(left, (*step.links[left], *[len(batch)] * (len(rows) > 1), None), (len(rows) - 1,))  # type: ignore[misc]
    step.link(right, (*step.links[right], None, *[len(result) - 1] * (len(columns) > 1)), (inner,))  # type: ignore[misc]
    outer = every(OUTPUT, range(len(result)))
    step.cost(
        *outer[: len(result) - (len(columns) > 1)], (left, len(rows) - 1), *outer[-1:] * (len(columns) > 1)
    )
    return result


@rule("matmul", "matmul imatmul mm bmm mv dot vdot _sparse_mm spmm", by_axes=True)
def matmul(step: Step) -> Result:
    return _matmul(step, 0, 1)


@rule("matmul", "rmatmul", by_axes=True)
def reflected_matmul(step: Step) -> Result:
    return _matmul(step, 1, 0)


@rule("matmul", "addmm baddbmm addmv", by_axes=True)
def add_matmul(step: Step) -> Result:
    result = _matmul(step, 1, 2)
    added = step.inputs[0]
    step.link(0, SAME[len(result)][len(result) - len(added) :])
    for back in range(1, len(added) + 1):
        if added[-back].value != 1:
            step.equate(result[-back], added[-back])
            if result[-back].value != added[-back].value:
                step.clash((2, -1) if back == 1 and len(result) > 1 else (1, len(result) - back), (0, -back))
    return result


def contract(step: Step, labels: Sequence[Sequence[Hashable]], output: Sequence[Hashable]) -> Axes:
    """Axes with one label are broadcast together, and those whose label is not in `output` are summed."""
    places: dict[Hashable, list[Place]] = {}
    for place, own in enumerate(labels):
        if len(own) != len(step.inputs[place]):
            raise LookupError("wrong rank")
        for axis, label in enumerate(own):
            places.setdefault(label, []).append((place, axis))
        links = [output.index(label) if label in output else None for label in own]
        step.link(place, links, [axis for axis, link in enumerate(links) if link is None])
    sizes = {label: step.meet(group) for label, group in places.items()}
    _count_contraction(step, labels, output)
    return tuple(sizes[label] for label in output)


def _count_contraction(step: Step, labels: Sequence[Sequence[Hashable]], output: Sequence[Hashable]) -> None:
    """Operands are multiplied from left to right. A label that only one side has is summed beforehand."""

    def real(place: int) -> dict[Hashable, Place]:
        axes = step.inputs[place]
        return {label: (place, axis) for axis, label in enumerate(labels[place]) if axes[axis] is not ONE}

    def is_wide(place: Place) -> bool:
        return step.inputs[place[0]][place[1]].value != 1

    held = real(0)
    for place in range(1, len(labels)):
        new = real(place)
        needed = {*output, *(label for later in labels[place + 1 :] for label in later)}
        summed = [k for k in held if k in new and k not in needed and is_wide(held[k]) == is_wide(new[k])]
        both = held | {
            label: axis for label, axis in new.items() if label not in held or not is_wide(held[label])
        }
        held = {label: axis for label, axis in both.items() if label in needed}
        if summed:
            step.cost(*(axis for label, axis in both.items() if label in needed or label in summed))


def labelled(step: Step, terms: list[list[str]], output: list[str] | None) -> Axes:
    """A contraction whose terms may hold "...", which stands for axes that are aligned from the right."""
    widths = [len(axes) - len(term) + 1 if "..." in term else 0 for term, axes in zip(terms, step.inputs)]
    if output is None:
        named = [label for term in terms for label in term if label != "..."]
        output = ["...", *sorted(label for label in named if named.count(label) == 1)]

    def spell(term: list[str], width: int) -> list[Hashable]:
        return [each for label in term for each in (range(-width, 0) if label == "..." else (label,))]

    return contract(step, list(map(spell, terms, widths)), spell(output, max(widths)))


@rule("matmul", "einsum")
def einsum(step: Step) -> Result:
    def letters(term: str) -> list[str]:
        return ["..." if letter == "." else letter for letter in term.replace("...", ".")]

    inputs, arrow, output = step.args[0].replace(" ", "").partition("->")
    return labelled(step, [letters(term) for term in inputs.split(",")], letters(output) if arrow else None)


@rule("matmul", "tensordot inner outer ger")
def tensordot(step: Step) -> Result:
    left, right = (list(every(place, range(len(step.inputs[place])))) for place in (0, 1))
    dims = {"inner": ([-1], [-1]), "tensordot": step.arg(2, "dims", 2)}.get(step.name, 0)
    pairs = zip(range(-dims, 0), range(dims)) if isinstance(dims, int) else zip(*dims)
    for first, second in pairs:
        right[second] = left[first]
    return contract(
        step, (left, right), [label for label in left + right if (left + right).count(label) == 1]
    )


@rule("other", "cdist", by_axes=True)
def cdist(step: Step) -> Result:
    step.agree((0, -1), (1, -1))
    batch = step.broadcast((0, 1), trailing=2)
    for place in (0, 1):
        step.link(place, (*step.links[place], len(batch) + place, None), (len(step.inputs[place]) - 1,))  # type: ignore[misc]
    return (*batch, step.inputs[0][-2], step.inputs[1][-2])


@rule("other", "kron", by_axes=True)
def kron(step: Step) -> Result:
    left, right = (step.keep(range(len(step.inputs[place])), place) for place in (0, 1))
    return tuple(first * second for first, second in zip(left, right, strict=True))


@rule("other", "cross", by_axes=True)
def cross(step: Step) -> Result:
    axes = step.broadcast((0, 1))
    for place in (0, 1):
        step.along[place] = tuple(axis for axis, size in enumerate(step.inputs[place]) if size.value == 3)
    return axes


@rule("other", "solve solve_triangular lstsq")
def solve(step: Step) -> Result:
    matrix, sides = step.inputs[:2]
    if len(sides) != len(matrix) or not step.kwargs.get("left", True):
        raise LookupError("another form")
    step.agree((0, -2), (1, -2))
    batch, rank = step.broadcast((0, 1), trailing=2), len(matrix)
    step.link(0, (*SAME[rank - 2], None, rank - 2), (rank - 2, rank - 1))
    step.link(1, (*SAME[rank - 2], None, rank - 1), (rank - 2,))
    return [(*batch, matrix[-1], sides[-1])]


@rule("other", "pinv pinverse eigh eig eigvalsh eigvals svdvals linalg_svd qr")
def factorise(step: Step) -> Result:
    *batch, rows, columns = step.inputs[0]
    step.link(0, (*SAME[len(batch)], None, None), (len(batch), len(batch) + 1))
    name, least = step.name.removeprefix("linalg_"), minimum(rows, columns)
    parts: list[tuple[Expr, ...]]
    if name == "svd":
        full = step.arg(1, "full_matrices", True)
        parts = [(rows, rows if full else least), (least,), (columns if full else least, columns)]
    elif name == "qr":
        inner = least if step.arg(1, "mode", "reduced") in ("reduced", True) else rows
        parts = [(rows, inner), (inner, columns)]
    elif name.startswith("pinv"):
        parts = [(columns, rows)]
    else:
        parts = [(least if name == "svdvals" else rows,), (rows, columns)]
    return [(*batch, *part) for part in parts]


@rule("attention", "scaled_dot_product_attention")
def attention(step: Step) -> Result:
    query, key, value = step.need(0, "query"), 1, 2
    if len(step.args) < 3:
        key, value = step.need(1, "key"), step.need(2, "value")
    rank = len(step.inputs[query])
    step.agree((query, -1), (key, -1))
    step.agree((key, -2), (value, -2))
    # With grouped queries, keys and values have fewer heads, and each serves several.
    grouped = bool(step.kwargs.get("enable_gqa"))
    batch = step.broadcast((query, key, value), trailing=2 + grouped) + step.inputs[query][-3:-2] * grouped
    for place, ends in ((query, (rank - 2, None)), (key, (None, None)), (value, (None, rank - 1))):
        own = len(step.inputs[place])
        links = (*SAME[rank][rank - own : -2], *ends)
        mixed = [axis for axis, link in enumerate(links) if link is None]
        step.link(place, links, [own - 3] * (grouped and place != query) + mixed)
    if (mask := step.place(3, "attn_mask")) is not None and step.inputs[mask]:
        own = len(step.inputs[mask])
        step.link(mask, (*SAME[rank][rank - own : -1], None), (own - 1,))
        for back, source in zip(range(1, own + 1), [(key, -2), *every(query, range(-2, -rank - 1, -1))]):
            step.meet([source, (mask, -back)])
    scores = *every(OUTPUT, range(rank - 1)), (key, len(step.inputs[key]) - 2)
    step.cost(*scores, (query, rank - 1))
    step.cost(*scores, (OUTPUT, rank - 1))
    return (*batch, step.inputs[query][-2], step.inputs[value][-1])
