"""Work in the frequency domain: filters, correlation by FFT, the strongest frequencies and their periods."""

from shapetrace.analysis.ideas.axes import along, axes_of, axis, names, size
from shapetrace.analysis.ideas.families.heads import feeds, framed, relation
from shapetrace.analysis.ideas.families.patches import cuts
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises, words
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.values import known_cells
from shapetrace.analysis.ideas.walks import (
    back,
    data_pairs,
    entrance,
    is_move,
    is_regrouping,
    is_scaling,
    onward,
    unmoved,
    unpadded,
    uses,
)

_INVERSES = ("irfft", "ifft")


def _spectrum(term: Term) -> Term | None:
    """The transform that a term is, but for moves and the transform's own scale."""
    source = back(term, lambda each: is_move(each) or (each.form.family == "fft" and is_scaling(each)))[-1]
    return source if source.function == "fft" else None


def _correlated(inverse: Term) -> tuple[Term, Term] | None:
    """The two transforms, if the term is the inverse of one times the conjugate of the other."""
    product = unmoved(inverse.args[0])
    for plain, other in data_pairs(product) if product.function == "multiply" else ():
        if (conjugate := unmoved(other)).function == "conj":
            first, second = _spectrum(plain), _spectrum(conjugate.args[0])
            return (first, second) if first and second else None
    return None


def _first_use(term: Term, function: str, through: tuple[str, ...]) -> Term | None:
    paths = uses(term, lambda user: user.function in through)
    return next((path[0] for path in paths if path[0].function == function), None)


def _shifted_sum(correlation: Term) -> tuple[Term, Term, Term] | None:
    """The softmax over the strongest lags, the values, and the weighted sum of their shifts."""
    top = _first_use(correlation, "topk", ("move", "mean", "real"))
    softmax = _first_use(correlation, "softmax", ("move", "mean", "real", "topk", "gather", "join"))
    if not top or not softmax or softmax.number < top.number:
        return None
    products = [path[0] for path in uses(softmax) if path[0].function in ("multiply", "product")]
    weighted = [arg for product in products for arg in product.data if unmoved(arg) is not softmax]
    shifts = [each for each in weighted if each.function == "gather" or each.form.family == "roll"]
    # A shift by 0 is the values themselves.
    if not shifts or not all(each in shifts or each is shifts[0].args[0] for each in weighted):
        return None
    total = onward(
        max(products, key=lambda term: term.number),
        lambda user: user.function == "add" and len(user.data) == 2,
    )
    return softmax, shifts[0].args[0], total


@recognises(*_INVERSES)
def correlation(term: Term) -> IdeaMatch | None:
    """At every lag. If the strongest lags then weight shifted values, it is Autoformer's auto-correlation."""
    spectra = _correlated(term)
    if not spectra or len(along(term)) != 1:
        return None
    first, second = (spectrum.args[0] for spectrum in spectra)
    place = along(term)[0].place
    lags, direction = term.shape[place], along(spectra[0])[0]
    if not (summed := _shifted_sum(term)):
        inputs = [entrance(first), entrance(second)]
        variant = "self" if unmoved(first) is unmoved(second) else ""
        return found("correlation", "frequency", inputs, term, variant, lags=lags, axis=direction.name)
    softmax, values, total = summed
    queries, keys, _ = each = feeds(first, second, values)
    features = [own for own in axes_of(first) if own.is_features and own.place != direction.place]
    heads = next((origin.size for own in features for origin in own.origins() if origin.step > 1), 1)
    core = {"correlation": term, "lags": softmax, "shifts": total}
    return found(
        "auto_correlation", "attention", [feed.source for feed in each], framed(each, core, heads),
        relation(queries, keys), wraps=True, lags=lags, count=size(along(softmax)), heads=heads,
        width=size(features) // heads, axis=direction.name,
    )  # fmt: skip


def _convolves(change: Term, spectrum: Term) -> bool:
    """Whether it only multiplies the spectrum by that of a kernel."""
    match unmoved(change):
        case Term("multiply", data=[x], operands=[_, _] as factors) if _spectrum(x) is spectrum:
            kernel = unmoved(factors[factors[0] is x])
            return unmoved(kernel.args[0] if kernel.function == "conj" else kernel).form.family == "fft"
    return False


@recognises(*_INVERSES)
def frequency_filter(term: Term) -> IdeaMatch | None:
    """A transform, a change to its result, and the inverse."""
    spectra, waiting, seen = list[Term](), [term], set[Term]()
    for each in waiting:
        for arg in each.data:
            if arg not in seen and arg.function not in _INVERSES:
                seen.add(arg)
                (spectra if arg.function == "fft" else waiting).append(arg)
        if not each.data or len(waiting) > 20_000:
            return None  # some of it never was in the frequency domain
    if len(spectra) != 1 or not along(spectra[0]) or any(own.is_given for own in along(term)):
        return None
    if any(each.holder and each.holder.role == "attention" for each in waiting):
        return None  # a whole model that works on the spectrum is more than a filter
    [spectrum] = spectra
    if all(each.op in (spectrum.op, term.op) or is_regrouping(each) for each in waiting):
        return None
    over, is_learned = along(spectrum), any(arg.is_weight for each in waiting for arg in each.operands)
    result = onward(term, lambda user: user.op == term.op or user.function == "real")
    parts = {
        "transform": onward(spectrum, lambda user: user.op == spectrum.op),
        "change": term.args[0],
        "inverse": result,
    }
    length = size(axis(term, own.place) for own in along(term))
    is_resized = len(along(term)) == len(over) and abs(length - size(over)) > 1  # `irfft` may round down
    resized = words("frequency_filter", "resized", "to" if is_resized else "", length=length)
    variant = "learned" if is_learned else "resampled" if is_resized else ""
    if is_resized and _convolves(term.args[0], spectrum):
        variant = "convolution"
    return found(
        "frequency_filter", "frequency", entrance(spectrum.args[0]), parts, variant,
        axes=names(over), count=size(over), frequencies=size(axis(spectrum, own.place) for own in over),
        wraps=True, resized=resized, length=length,
    )  # fmt: skip


@recognises("topk")
def strongest_frequencies(term: Term) -> IdeaMatch | None:
    """The top-k of the amplitudes of a spectrum."""
    path = back(term.args[0], lambda each: each.function in ("move", "mean", "sum", "assign", "join", "abs"))
    spectrum = _spectrum(path[-1])
    if not spectrum or not any(each.function == "abs" for each in path) or term.record.dtype != "int64":
        return None
    ranked = [origin for own in along(term) for origin in own.origins()]
    over = along(spectrum)
    if len(over) != 1 or [(origin.term, origin.place) for origin in ranked] != [(spectrum, over[0].place)]:
        return None
    parts = {"spectrum": term.args[0], "strongest": term}
    count = term.shape[along(term)[0].place]
    return found(
        "strongest_frequencies", "frequency", spectrum.args[0], parts, count=count,
        frequencies=ranked[0].size, axis=over[0].name,
    )  # fmt: skip


@recognises("move")
def period_folding(term: Term) -> IdeaMatch | None:
    """An axis cut into rows whose length is the period of one of its own strongest frequencies."""
    if term.form.family != "reshape" or not term.graph.by_function.get("fft") or not term.is_data:
        return None
    x = unpadded(term.args[0])
    for spectrum in (user for user in x.users if user.function == "fft"):
        ranking, over = spectrum.holder, along(spectrum)[0]
        if not ranking or ranking.kind != "strongest_frequencies":
            continue
        chosen = known_cells(term.graph.of(ranking.outputs[0]))
        periods = (
            set() if chosen is None else {over.size // frequency for frequency in chosen.flat if frequency}
        )
        for cut in cuts([term, term.args[0]]):
            if cut.inside.place == over.place and cut.inside.size in periods:
                return found(
                    "period_folding", "layout", x, onward(term, is_regrouping), axis=over.name,
                    period=cut.inside.size, rows=cut.places.size,
                )  # fmt: skip
    return None
