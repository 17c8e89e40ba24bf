"""Cutting a series or an image into patches, embedding them, and folding channels into the batch."""

from typing import NamedTuple

from shapetrace.analysis.ideas.axes import TermAxis, axes_of, axis, carried, names, sides, size, windows
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises, recognises_layers, words
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    Projection,
    any_of,
    back,
    caller_of,
    entrance,
    is_activation,
    is_regrouping,
    onward,
    projection,
    unpadded,
    uses,
)


class PatchCut(NamedTuple):
    """One axis cut into pieces."""

    places: TermAxis  # where each piece starts
    inside: TermAxis  # the cells of one piece

    @property
    def is_exact(self) -> bool:
        """Whether the pieces cover the axis, each cell once."""
        whole = self.inside.term.shape[self.inside.place]
        return self.places.step == self.inside.size and self.places.size * self.inside.size == whole


def cuts(path: list[Term]) -> list[PatchCut]:
    """The axes of the last term of a path of moves that its first term has in two parts."""
    parts: dict[int, list[TermAxis]] = {}
    for own in axes_of(path[0]):
        for read in carried([own], path):
            parts.setdefault(read.place, []).append(read)
    pairs = (sorted(each, key=lambda part: -part.step) for each in parts.values() if len(each) == 2)
    return [PatchCut(*pair) for pair in pairs if pair[1].step == 1]


def _is_window(term: Term) -> bool:
    return term.function == "move" and term.form.family == "unfold"


def _is_sequence(whole: TermAxis) -> bool:
    """Whether it is one axis of an input other than the batch, or is named as time."""
    return whole.kind == "time" or (len(whole.origins()) == 1 and whole.is_within_a_sample)


@recognises("move", nested=True)
def patching(term: Term) -> IdeaMatch | None:
    """Sliding windows, or an axis of a raw input that is split so that a layer can take in each piece."""
    source = term.args[0]
    may_cut = _is_window(term) or (term.form.family == "reshape" and not term.is_embedded)
    if not may_cut or not term.is_data or not cuts([term, source]):
        return None
    if term.holder and term.holder.kind != "channels_into_batch":
        return None
    # A split is followed to the layer that takes it. Windows are complete where their own call leaves them.
    last = onward(
        term,
        lambda user: (
            _is_window(user)
            or (is_regrouping(user) and not (_is_window(term) and caller_of(user) != caller_of(term)))
        ),
    )
    path = back(last, lambda each: each is not source)
    each = cuts(path)
    wholes = [axis(source, cut.places.place) for cut in each]
    if not each or not all(map(_is_sequence, wholes)):
        return None
    if source.is_embedded and any(len(path[0].data) > 1 for path in uses(last)):
        return None  # windows of keys or values, as in local attention
    if not _is_window(term):
        layers = [layer for layer in map(projection, last.users) if layer and layer.is_pointwise]
        summed = [read for layer in layers for read in carried(layer.summed, path)]
        if not all(cut.inside in summed and cut.is_exact for cut in each):
            return None
    stride, length = each[0].places.step, each[0].inside.size
    has_channels = len(each) == 1 and any(own.kind == "channel" for own in axes_of(source))
    is_input = has_channels or not source.is_embedded
    return found(
        "patching", "layout", entrance(unpadded(source)), last,
        "overlapping" if stride < length else "spaced" if stride > length else "", wraps=True,
        what=words("patching", "each_channel" if has_channels else "input") if is_input else names(wholes),
        count=size(cut.places for cut in each), length=sides(cut.inside.size for cut in each),
        stride=stride, shared=length - stride,
    )  # fmt: skip


@recognises_layers
def patch_embedding(layer: Projection) -> IdeaMatch | None:
    """A layer on the cells of each patch of an input, or a convolution whose windows become tokens."""
    if layer.input.is_embedded:
        return None
    term = layer.product
    if layer.is_pointwise:
        cut = next((each.holder for each in back(layer.input) if each.holder), None)
        if not cut or "patching" not in (cut.kind, cut.parent and cut.parent.kind):
            return None
        if not any(
            origin.step == 1 and not origin.is_whole for own in layer.summed for origin in own.origins()
        ):
            return None
        later = uses(layer.output, any_of(is_regrouping, is_activation))
        if any(projection(path[0]) and any(map(is_activation, path)) for path in later):
            return None  # a hidden layer, as of a network that scores the patches
        return found(
            "patch_embedding",
            "embedding",
            layer.input,
            layer.output,
            cells=size(layer.summed),
            width=size(layer.made),
        )
    slides = windows(term, layer.arg)
    tokens = onward(layer.output, is_regrouping)
    is_tiled = all(window.stride == window.size for window in slides)
    is_flattened = len(tokens.shape) < len(term.shape) and all(window.stride > 1 for window in slides)
    if not slides or not (is_tiled or is_flattened):
        return None
    return found(
        "patch_embedding", "embedding", layer.input, tokens, "convolution", width=size(layer.made),
        count=size(window.places for window in slides), length=sides(window.size for window in slides),
    )  # fmt: skip


@recognises("move")
def channels_into_batch(term: Term) -> IdeaMatch | None:
    if term.form.family != "reshape" or not term.is_data or term.shape[:1] <= term.args[0].shape[:1]:
        return None
    reads = axis(term, 0).back(0)
    merged = {read.kind: read.size for read in reads}
    if len(reads) != 2 or merged.keys() != {"batch", "channel"}:
        return None
    return found(
        "channels_into_batch", "layout", term.args[0], term, channels=merged["channel"], count=term.shape[0]
    )
