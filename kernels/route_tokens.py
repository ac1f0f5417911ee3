"""The router of a mixture of experts: each token's best experts, their weights, and how many tokens each expert got."""

import ptoc
import ptoc.lang as pt


@ptoc.kernel(
    signature="experts: out i32[T, K], weights: out f32[T, K], counts: inout i32[E], logits: f32[T, E]",
    grid="cdiv(T, BT)",
)
def route_tokens(experts, weights, counts, logits, BT: pt.const = 32):
    t = pt.block_id(0) * BT
    scores = pt.load(logits, (t, 0), (BT, pt.static(logits.shape[1])))
    best, chosen = pt.topk(scores, pt.static(experts.shape[1]))
    terms = pt.exp(best - best[:, :1])
    pt.store(experts, (t, 0), chosen)
    pt.store(weights, (t, 0), terms / terms.sum(1, keepdims=True))
    pt.atomic_add(counts, (chosen,), 1, mask=t + pt.arange(BT)[:, None] < logits.shape[0])
