"""One layer, named by the axis that it mixes: time, segments, frequencies, channels or positions."""

from shapetrace.analysis.ideas.axes import TermAxis, axes_of, axis, windows
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises_layers
from shapetrace.analysis.ideas.idea import IdeaRole
from shapetrace.analysis.ideas.walks import Projection, entrance, unpadded


def _counts_segments(own: TermAxis, others: list[TermAxis]) -> bool:
    """Whether it goes from piece to piece of an input series, while another axis runs within each piece."""
    match own.origins():
        case [start] if start.is_given and axis(start.term, start.place).kind == "time":
            return any(
                other.origins() == (TermAxis(start.term, start.place, 1, start.step),) for other in others
            )
    return False


def _kind(layer: Projection) -> str | None:
    old, new = layer.summed[0], layer.made[0]
    others = [own for own in axes_of(layer.input) if own.place != old.place]
    is_linear = layer.is_pointwise and len(layer.summed) == 1
    if is_linear and [origin.term.function for origin in old.origins()] == ["fft"]:
        return "frequency_mixing"
    if is_linear and _counts_segments(old, others):
        return "segment_mixing"
    match old.kind, new.kind:
        case "time", "feature" if is_linear and not any(own.is_features for own in others):
            return "series_embedding"
        case "time", _ if is_linear:
            return "time_mixing"
        case "channel", "channel" if len(layer.summed) <= 2:  # an image's convolution does more than that
            return "channel_mixing"
        case "channel", "feature" if old.is_given and any(own.kind == "time" for own in others):
            return "step_embedding"
    is_square = is_linear and layer.weight.count == old.size**2
    is_of_tokens = is_square and old.is_positions and any(own.is_features for own in others)
    return "position_mixing" if is_of_tokens else None


@recognises_layers
def mixing(layer: Projection) -> IdeaMatch | None:
    if len(layer.made) != 1 or not layer.summed or not (kind := _kind(layer)):
        return None
    slides = windows(layer.product, layer.arg)
    source = entrance(unpadded(layer.input) if slides else layer.input)
    role: IdeaRole = "embedding" if kind.endswith("embedding") else "mixing"
    old, new = layer.summed[0], layer.made[0]
    return found(
        kind, role, source, layer.output, "window" if slides else "", old=old.extent, new=new.extent,
        count=old.size, width=new.size, window=slides[0].size if slides else 1, gap=old.origins()[0].step,
    )  # fmt: skip
