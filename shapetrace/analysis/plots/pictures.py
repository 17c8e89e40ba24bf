"""The planes that are drawn as pictures: attention's weights, an input image and its feature maps."""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np

from shapetrace.analysis.ideas.axes import along, axis, windows
from shapetrace.analysis.ideas.families.attention import scores_of
from shapetrace.analysis.ideas.terms import Term, TermGraph
from shapetrace.analysis.plots.plot import Layer, Plot, PlotKind, axes_of, widest
from shapetrace.ops.evaluation import evaluate
from shapetrace.ops.expressions import Named
from shapetrace.ops.rewriting import free_indices, walk
from shapetrace.records.schema import Tensor

_MAX_PRODUCTS = 3 << 20  # in all the fused attention that one report computes again
_MAX_HEADS = 12


def _picture(kind: PlotKind, tensor: Tensor, drawn: tuple[int, ...], op: int | None = None) -> Iterator[Plot]:
    if (held := widest(tensor, drawn)) is not None:
        layer = Layer(kind, held.array(), (tensor.id, drawn[-1]))
        yield Plot(kind, axes_of(tensor), drawn, [layer], op, max(held.steps, default=1))


def attention_plots(graph: TermGraph, is_shown: Callable[[int], bool]) -> Iterator[Plot]:
    room = _MAX_PRODUCTS
    for term in graph.by_function.get("softmax", ()):
        if not (term.holder and term.holder.kind == "attention" and is_shown(term.op)):
            continue
        if term.form.family == "attention":
            if found := _fused(term, room):
                room -= found.layers[0].cells.size * term.bound.arguments["query"].shape[-1]
                yield found
        elif (scores := scores_of(term)) and len(queries := scores.query_axes) == 1:
            yield from _picture("attention", term.record, (queries[0].place, along(term)[0].place), term.op)


def _fused(term: Term, room: int) -> Plot | None:
    """The op never returns its weights, so they are computed from its formula, for the first sample."""
    tensors, formula = term.graph.run.tensors, term.bound.formula()
    query, key = (tensors[term.bound.arguments[name].id] for name in ("query", "key"))
    held = query.holding((*[1] * (len(query.shape) - 2), *query.shape[-2:]))
    products = prod(query.shape[-2:]) * key.shape[-2]
    if not formula or not held or products > room or min(query.shape[-2], key.shape[-2]) < 2:
        return None
    weights = next(node for node in walk(formula.value) if type(node) is Named and node.name == "weights")
    indices = [*formula.position[:-1], *(set(free_indices(weights)) - set(formula.position))]
    shape = [*[1] * (len(indices) - 2), query.shape[-2], key.shape[-2]]
    if len(shape) > 2 and query.is_whole and key.is_whole:
        shape[-3] = min(indices[-3].size, _MAX_HEADS, room // products)
    at = dict(zip(indices, np.indices(shape, sparse=True), strict=True))
    cells, known = evaluate(weights, at, lambda id: tensors[id].arrays())
    if not known.all():
        return None
    keys = key.id, len(key.shape) - 2
    layer = Layer("attention", np.broadcast_to(cells, shape), keys)
    drawn = len(shape) - 2, len(shape) - 1
    return Plot("fused_attention", (*axes_of(term.record)[:-1], keys), drawn, [layer], term.op)


def _image_under(conv: Term) -> Term | None:
    """The input whose rows and columns are those of a convolution's result."""
    if conv.form.family != "conv" or len(conv.shape) != 4 or min(conv.shape[2:]) < 2:
        return None
    origins = [origin for place in (2, 3) for origin in axis(conv, place).origins()]
    image = origins[0].term
    if [(origin.term, origin.place) for origin in origins] != [(image, 2), (image, 3)]:
        return None
    is_series = any(axis(image, place).kind in ("time", "channel") for place in (2, 3))
    return image if image.function == "input" and len(image.shape) == 4 and not is_series else None


def image_plots(graph: TermGraph) -> Iterator[Plot]:
    """An input is an image once a convolution's window has slid over both its last axes."""
    images = set[Term]()
    for conv in graph.by_function.get("product", ()):
        if (image := _image_under(conv)) is None:
            continue
        if (
            image not in images
            and len(conv.data) == 1
            and len(windows(conv, conv.args.index(conv.data[0]))) == 2
        ):
            images.add(image)
            yield from _picture("image", image.record, (1, 2, 3) if image.shape[1] == 3 else (2, 3))
        if image in images:
            yield from _picture("feature_map", conv.record, (2, 3), conv.op)
