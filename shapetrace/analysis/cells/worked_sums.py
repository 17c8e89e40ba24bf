"""Worked examples in which many cells make one: products, pools, reductions, normalisation, softmax."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shapetrace.analysis.cells import follow_computed
from shapetrace.analysis.cells.follow_computed import einsum_letters, normalisation, windows
from shapetrace.analysis.cells.numerals import largest, noise_floor, numeral, operand, series
from shapetrace.analysis.cells.operands import Unknown
from shapetrace.analysis.cells.worked_element import Element, Working

MAX_EINSUM_TERMS = 1 << 16


def _sum_of_products(formula: str, factors: list[list[Any]], added: list[Any]) -> Working:
    terms = [math.prod(term) for term in zip(*factors, strict=True)]
    scale = sum(map(abs, terms + added))
    # A tiny factor is shown as 0 only if its term is negligible too.
    floors = [noise_floor(largest(factor)) for factor in factors]

    def term(place: int) -> str:
        negligible = abs(terms[place]) <= noise_floor(scale)
        return "×".join(operand(factor[place], floor * negligible) for factor, floor in zip(factors, floors))

    text = " + ".join([series(len(terms), term), *map(operand, added)])
    return Working(formula, text, sum(terms + added), scale, cancels=True)


def _weighted(element: Element) -> Working:
    bias = element.sources(2) if len(element.links) > 2 else []
    formula = "y = x @ W.T" if element.call.name == "linear" else "y = Σ W·x"
    return _sum_of_products(formula + " + b" * len(bias), [element.sources(1), element.sources(0)], bias)


def _matmul(element: Element) -> Working:
    call = element.call
    added = element.sources(2) if len(element.links) > 2 else []
    factors = [element.sources(0), element.sources(1)]
    alpha, beta = call.number(None, "alpha", 1), call.number(None, "beta", 1)
    if alpha == 1 and (beta == 1 or not added):
        return _sum_of_products("y = A @ B" + " + C" * len(added), factors, added)
    inner = _sum_of_products("", factors, [])
    return Working(
        "y = α·(A @ B)" + " + β·C" * len(added),
        f"{operand(alpha)}×({inner.text})" + "".join(f" + {operand(beta)}×{operand(c)}" for c in added),
        alpha * inner.value + beta * sum(added),
        abs(alpha) * inner.scale + abs(beta * sum(added)),
        cancels=True,
    )


def _einsum(element: Element) -> Working:
    terms, result = einsum_letters(element.call)
    summed = list(dict.fromkeys(letter for term in terms for letter in term if letter not in result))
    blocks = []
    for place, term in enumerate(terms):
        block = element.block(place)
        sizes = [block.shape[term.index(letter)] if letter in term else 1 for letter in summed]
        order = sorted(
            range(len(term)), key=lambda axis: summed.index(term[axis]) if term[axis] in summed else -1
        )
        blocks.append(block.transpose(order).reshape(sizes))
    if math.prod(np.broadcast_shapes(*(block.shape for block in blocks))) > MAX_EINSUM_TERMS:
        raise Unknown

    def subscript(letters: str) -> str:
        return ",".join(dict.fromkeys("…" if letter.isdigit() else letter for letter in letters))

    product = "·".join(f"{chr(ord('A') + place)}[{subscript(term)}]" for place, term in enumerate(terms))
    formula = f"y{f'[{subscript(result)}]' if result else ''} = {'Σ ' if summed else ''}{product}"
    return _sum_of_products(formula, [block.ravel().tolist() for block in np.broadcast_arrays(*blocks)], [])


def _listed(values: list[Any], pattern: str = "{}", joint: str = " + ") -> str:
    floor = noise_floor(largest(values))
    show = operand if joint != ", " and "({})" not in pattern and "|" not in pattern else numeral
    return series(len(values), lambda place: pattern.format(show(values[place], floor)), joint)


def _sum(element: Element) -> Working:
    values = element.sources()
    return Working("y = Σ x", _listed(values), sum(values), sum(map(abs, values)), cancels=True)


def _average(values: list[Any], count: int) -> Working:
    text = f"({_listed(values + [0] * (count - len(values)))}) / {count}"
    return Working("y = Σ x / n", text, sum(values) / count, sum(map(abs, values)) / count, cancels=True)


def _mean(element: Element) -> Working:
    values = element.sources()
    return _average(values, len(values))


def _extreme(element: Element) -> Working:
    values = element.sources()
    kind = "max" if "max" in element.call.name else "min"
    best = max(values) if kind == "max" else min(values)
    place = values.index(best)
    # The winner is always among those shown.
    shown = range(len(values)) if len(values) <= 6 else sorted({0, 1, place, len(values) - 1})
    items = [("…, " if at and at - 1 not in shown else "") + numeral(values[at]) for at in shown]
    if element.call.name.startswith("arg"):
        return Working(f"y = arg{kind}(x)", f"arg{kind}({', '.join(items)})", place)
    return Working(f"y = {kind}(x)", f"{kind}({', '.join(items)})", best)


def _pool(element: Element) -> Working:
    call = element.call
    if "max" in call.name:
        return _extreme(element)
    values = element.sources()
    if "adaptive" in call.name:
        return _average(values, len(values))
    if divisor := call.number(6, "divisor_override"):
        total = _sum(element)
        return Working("y = Σ x / n", f"({total.text}) / {divisor}", total.value / divisor, total.scale, True)
    if not call.get(5, "count_include_pad", True):
        return _average(values, len(values))
    # With `ceil_mode` the last window may reach past the padding, and that part never counts.
    count = math.prod(
        min(window.kernel, window.size + 2 * window.padding - element.cell[window.axis] * window.stride)
        for window in windows(call)
    )
    return _average(values, count)


def _prod(element: Element) -> Working:
    values = element.sources()
    return Working("y = Π x", series(len(values), lambda at: operand(values[at]), " × "), math.prod(values))


def _moments(values: list[float]) -> tuple[float, float]:
    """The mean, and the sum of squared distances from it."""
    mean = sum(values) / len(values)
    return mean, sum([(value - mean) ** 2 for value in values])


def _spread(element: Element) -> Working:
    call, values = element.call, element.sources()
    flags = [value for value in call.op.args[1:3] if type(value) is bool]
    correction = call.number(None, "correction unbiased", flags[0] if flags else 1)
    mean, squares = _moments(values)
    size = largest(values)
    divisor = f"(n − {numeral(+correction)})" if correction else "n"
    formula = f"Σ (x − μ)² / {divisor}"
    terms = _listed(values, f"({{}} − {operand(mean, noise_floor(size))})²")
    text, variance = f"({terms}) / {numeral(len(values) - correction)}", squares / (len(values) - correction)
    if call.name.startswith("var"):
        return Working(f"y = {formula}", text, variance, size * math.sqrt(variance))
    return Working(f"y = √({formula})", f"√({text})", math.sqrt(variance), size)


def _length(element: Element) -> Working:
    values = element.sources()
    order = element.call.get(1, "p ord", 2)
    if order == 1:
        return Working("y = Σ |x|", _listed(values, "|{}|"), sum(map(abs, values)))
    if order not in (2, "fro"):
        raise Unknown
    return Working("y = √(Σ x²)", f"√({_listed(values, '{}²')})", math.hypot(*values))


def _unit_length(element: Element) -> Working:
    if element.call.get(1, "p", 2) != 2:
        raise Unknown
    values, x = element.sources(), element.at(element.call.tensor())
    return Working("y = x / √(Σ x²)", f"{operand(x)} / √({_listed(values, '{}²')})", x / math.hypot(*values))


def _softmax(element: Element) -> Working:
    values, name = element.sources(), element.call.name
    top = max(values)
    log_total = top + math.log(sum([math.exp(value - top) for value in values]))
    total = _listed(values, "exp({})")
    if name == "logsumexp":
        return Working("y = ln Σ exp(x)", f"ln({total})", log_total, 1 + abs(top))
    x = element.at(element.call.tensor())
    if "log" in name:
        return Working("y = x − ln Σ exp(x)", f"{numeral(x)} − ln({total})", x - log_total, 1 + abs(top))
    share = math.exp(x - log_total)
    scale = share * (1 + top - x) if share else 0.0
    return Working("y = exp(x) / Σ exp(x)", f"exp({numeral(x)}) / ({total})", share, scale)


def _norm(element: Element) -> Working:
    call = element.call
    settings = normalisation(call)
    x = element.at(call.tensor())
    place = element.cell if call.name in ("layer_norm", "rms_norm") else element.cell[1:2]
    eps = settings.eps
    if eps is None:
        eps = float(np.finfo(np.float64 if call.output.dtype == "float64" else np.float32).eps)
    if call.name == "rms_norm":
        values = element.sources()
        mean, variance, size = 0.0, sum([value * value for value in values]) / len(values), abs(x)
        formula, text = "x / √(mean(x²) + ε)", operand(x)
    else:
        if settings.mean and settings.variance:
            mean, variance = element.at(settings.mean, place), element.at(settings.variance, place)
            size = abs(x) + abs(mean)
        else:
            values = element.sources()
            mean, squares = _moments(values)
            variance, size = squares / len(values), largest(values)
        formula, text = "(x − μ) / √(σ² + ε)", f"({numeral(x)} − {operand(mean, noise_floor(size))})"
    text += f" / √({numeral(variance)} + {numeral(eps)})"
    value, scale = (x - mean) / math.sqrt(variance + eps), size / math.sqrt(variance + eps)
    if settings.weight:
        gain = element.at(settings.weight, place)
        formula, text = f"{formula} · γ", f"{text} × {operand(gain)}"
        value, scale = value * gain, scale * abs(gain)
    if settings.bias:
        shift = element.at(settings.bias, place)
        formula, text = f"{formula} + β", f"{text} + {operand(shift)}"
        value, scale = value + shift, scale + abs(shift)
    return Working(f"y = {formula}", text, value, scale, cancels=True)


WORKERS: dict[str, Callable[[Element], Working]] = {
    f"linear {follow_computed.CONVOLUTIONS}": _weighted,
    f"{follow_computed.MATRIX_PRODUCTS} {follow_computed.ADDED_PRODUCTS}": _matmul,
    "einsum": _einsum,
    follow_computed.POOLS: _pool,
    follow_computed.NORMS: _norm,
    "sum cumsum": _sum,
    "mean": _mean,
    "prod cumprod": _prod,
    "max min amax amin argmax argmin": _extreme,
    "var std var_mean std_mean": _spread,
    "norm linalg_vector_norm": _length,
    "normalize": _unit_length,
    "softmax log_softmax special_softmax special_log_softmax logsumexp": _softmax,
}
