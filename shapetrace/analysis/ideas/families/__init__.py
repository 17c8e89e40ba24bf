"""The recognisers, one file for each family of ideas, and the order in which they are tried."""

from shapetrace.analysis.ideas.families import attention, feed_forward, heads, norms, residuals

# An idea comes after those that it looks past or names, and before those that could claim a piece of it.
RECOGNISERS = (
    feed_forward.activation,
    norms.normalisation,
    norms.centring,
    norms.denormalisation,
    attention.attention_mask,
    attention.attention,
    feed_forward.gated_feed_forward,
    feed_forward.feed_forward,
    attention.weighted_sum,
    heads.split_heads,
    heads.merge_heads,
    residuals.residual,
    residuals.skip,
)
