"""Smoothing a series, taking its trend out, and linear layers along time or across channels."""

from shapetrace.analysis.ideas.axes import along, axes_of, axis, windows
from shapetrace.analysis.ideas.families.patches import cuts
from shapetrace.analysis.ideas.finding import Finding, found, recognises
from shapetrace.analysis.ideas.idea import Role
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.values import known_cells
from shapetrace.analysis.ideas.walks import (
    Projection,
    entrance,
    is_regrouping,
    onward,
    projection,
    ungrouped,
    unpadded,
)


@recognises("mean", "divide", "product")
def moving_average(term: Term) -> Finding | None:
    """The mean of a window that slides along one axis a step at a time: a pool, `unfold` or a flat kernel."""
    match term:
        case Term("mean", (Term("move", (x,)) as unfolded,)) if unfolded.form.family == "unfold":
            inside = [read for own in along(term) for read in own.back(0)]
            slides = [
                (axis(x, cut.places.place), cut.inside.size, cut.places.step)
                for cut in cuts([unfolded, x])
                if [cut.inside] == inside
            ]
        case Term("mean", (x,)) as total if term.form.family == "pool":
            slides = [window[:3] for window in windows(total)]
        case Term("divide", (Term("sum", (x,)) as total, _)) if term.form.family == "pool":
            slides = [window[:3] for window in windows(total)]
        case Term("product", (Term(is_constant=True) as kernel, x)) if term.form.family == "conv":
            values = known_cells(kernel) if kernel.shape[1] == 1 else None
            is_flat = values is not None and abs(values * (kernel.count // kernel.shape[0]) - 1).max() < 1e-4
            slides = [window[:3] for window in windows(term, 1) if is_flat]
        case _:
            return None
    if len(slides) != 1 or slides[0][2] != 1 or not x.is_data:
        return None
    source = entrance(unpadded(entrance(x)))
    direction = next((own for own in slides[0][0].lineage() if own.term is source), slides[0][0])
    return found(
        "moving_average",
        "decomposition",
        source,
        onward(term, is_regrouping),
        axis=direction.name,
        window=slides[0][1],
    )


@recognises("divide")
def running_average(term: Term) -> Finding | None:
    """`cumsum(x * w) / cumsum(w)`, as an exponential moving average is written without a loop."""
    match term:
        case Term(
            _,
            (
                Term("cumulative", (Term("multiply", data=[x]) as weighted,)) as sums,
                Term(is_constant=True) as divisor,
            ),
        ):
            constants = [known_cells(arg) for arg in (*weighted.operands, divisor) if arg.is_constant]
        case _:
            return None
    if len(constants) != 2 or len(over := along(sums)) != 1 or "sum" not in sums.bound.op.name:
        return None
    weights, totals = constants
    place = over[0].place - len(term.shape)
    if weights is None or totals is None or weights.ndim < -place or weights.shape[place] != over[0].size:
        return None
    if (weights < 0).any() or not (abs(weights.cumsum(place) - totals) <= 1e-4 * abs(totals)).all():
        return None
    return found("moving_average", "decomposition", x, term, "running", axis=over[0].name)


def _averages_in(trend: Term) -> list[Term]:
    """The moving averages that a term is, or is a blend of."""
    averages, waiting = [], [trend]
    for term in waiting:
        if term.idea and term.idea.kind == "moving_average":
            averages.append(term)
        elif term.function in ("move", "join", "mean", "add", "divide", "product") and len(waiting) < 40:
            blended = [arg for arg in term.data if ungrouped(arg).function != "softmax"]
            if term.function == "product" and len(blended) == len(term.data):
                return []
            waiting += blended
        else:
            return []
    return averages


@recognises("subtract")
def decomposition(term: Term) -> Finding | None:
    """A series less its own moving average."""
    if len(term.data) != 2 or term.holder:
        return None
    x, trend = term.args
    averages = [each.idea for each in _averages_in(trend) if each.idea]
    if not averages or any(ungrouped(x.graph.of(idea.inputs[0])) is not ungrouped(x) for idea in averages):
        return None
    parts, variant = {"trend": trend, "remainder": term}, "several" if len(averages) > 1 else ""
    return found(
        "decomposition", "decomposition", x, parts, variant, outputs=parts, wraps=True,
        average=averages[0].title, count=len(averages),
    )  # fmt: skip


def _direction(layer: Projection) -> str | None:
    """What a layer mixes, where the names or the origins of the axes tell."""
    if len(layer.made) != 1 or not layer.summed:
        return None
    summed, made = layer.summed[0].kind, layer.made[0].kind
    kept = [own for own in axes_of(layer.input) if own.place != layer.summed[0].place]
    if summed == "time" and len(layer.summed) == 1 and layer.is_pointwise:
        is_embedding = made == "feature" and not any(own.is_features for own in kept)
        return "series_embedding" if is_embedding else "time_mixing"
    if summed == "channel":
        is_step = (
            made == "feature" and layer.summed[0].is_positions and any(own.kind == "time" for own in kept)
        )
        return "channel_mixing" if made == "channel" else "step_embedding" if is_step else None
    is_of_positions = layer.is_pointwise and layer.input.is_embedded and layer.summed[0].is_positions
    if (
        is_of_positions
        and layer.made[0].size == layer.summed[0].size
        and any(own.is_features for own in kept)
    ):
        return "position_mixing"
    return None


@recognises("product")
def mixing(term: Term) -> Finding | None:
    layer = None if term.holder else projection(term)
    if not layer or not (kind := _direction(layer)):
        return None
    slides = windows(term, layer.arg)
    source = entrance(unpadded(layer.input) if slides else layer.input)
    role: Role = "embedding" if kind.endswith("embedding") else "mixing"
    old, new = layer.summed[0], layer.made[0]
    return found(
        kind, role, source, layer.output, "window" if slides else "", old=old.extent, new=new.extent,
        count=old.size, width=new.size, window=slides[0].size if slides else 1,
    )  # fmt: skip
