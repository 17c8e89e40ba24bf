"""Attention as one op."""

import math

from shapetrace.ops.expressions import CellExpr, Each, External, Index, Named, Operand, all_of, choose, total
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import softmax
from shapetrace.ops.parameters import NotCovered
from shapetrace.ops.registry import Use, op


@op("attention", "scaled_dot_product_attention")
def attention(
    y: Result, query: Operand, key: Operand, value: Operand, attn_mask: Operand | None = None,
    dropout_p: float = 0.0, is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
) -> CellExpr:  # fmt: skip
    if 0 in query.shape + key.shape:
        raise NotCovered  # the scale or the weights are not defined, and torch's kernels need not agree
    *batch, row, column = y.position
    is_boolean = attn_mask is not None and attn_mask.dtype == "bool"

    def cell(tensor: Operand, step: Index, feature: Index) -> CellExpr:
        """With grouped queries, keys and values have fewer heads, and each serves several."""
        heads = [*batch[:-1], batch[-1] // (y.shape[-3] // tensor.shape[-3])] if enable_gqa else batch
        return tensor.broadcast((*heads, step, feature))

    def mask(step: Index) -> CellExpr:
        return attn_mask.broadcast((*batch, row, step)) if attn_mask else 0

    def is_seen(step: Index) -> CellExpr:
        return all_of([step <= row if is_causal else True, mask(step) if is_boolean else True])

    feature, compared, mixed = Index(query.shape[-1]), Index(key.shape[-2]), Index(key.shape[-2])
    product = total([feature], query.broadcast((*batch, row, feature)) * cell(key, compared, feature))
    score = (1 / math.sqrt(feature.size) if scale is None else scale) * product + (
        0 if is_boolean else mask(compared)
    )
    scores = Each((compared,), choose(is_seen(compared), Named("scores", score), -math.inf))
    weight: CellExpr = Named("weights", softmax(scores, at=(mixed,)))
    if dropout_p:
        weight = choose(
            External("bernoulli", (1 - dropout_p,), (*batch, row, mixed)), weight / (1 - dropout_p), 0
        )
    return total([mixed], weight * cell(value, mixed, column), is_seen(mixed))


@op("attention", use=Use.OPENED, draws=lambda arguments: arguments["training"] and arguments["dropout_p"])
def multi_head_attention_forward(
    query: Operand, key: Operand, value: Operand, embed_dim_to_check: int, num_heads: int,
    in_proj_weight: Operand | None, in_proj_bias: Operand | None, bias_k: Operand | None,
    bias_v: Operand | None, add_zero_attn: bool, dropout_p: float, out_proj_weight: Operand,
    out_proj_bias: Operand | None, training: bool = True, key_padding_mask: Operand | None = None,
    need_weights: bool = True, attn_mask: Operand | None = None, use_separate_proj_weight: bool = False,
    q_proj_weight: Operand | None = None, k_proj_weight: Operand | None = None,
    v_proj_weight: Operand | None = None, static_k: Operand | None = None, static_v: Operand | None = None,
    average_attn_weights: bool = True, is_causal: bool = False,
) -> None:  # fmt: skip
    """It is one op only for a subclass of tensors. Otherwise the ops inside it are recorded."""
