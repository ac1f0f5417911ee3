"""One step of decoding, with keys and values in a pool of pages that a table assigns to each sequence."""

import math

import ptoc
import ptoc.lang as pt


@ptoc.kernel(grid=lambda q, keys: (q.shape[0], keys.shape[2]))
def paged_attention(out, q, keys, values, page_table, lengths, STEP: pt.const = 64):
    """out and q are [sequences, heads, dim]; keys and values are [pages, page size, fewer heads, dim].

    A block takes one sequence, and all the query heads that share one head of keys.
    """
    sequence, head = pt.block_id(0), pt.block_id(1)
    group, page_size, dim = pt.static((q.shape[1] // keys.shape[2], keys.shape[1], q.shape[2]))
    queries = pt.load(q[sequence], (head * group, 0), (group, dim))
    length = lengths[sequence]

    top, mass, acc = pt.full((group, 1), -pt.inf), pt.zeros((group, 1)), pt.zeros((group, dim))
    for start in range(0, length, STEP):
        tokens = start + pt.arange(STEP)
        exists = tokens < length  # the rest of the last page may hold anything
        pages = page_table[sequence, tokens // page_size]
        origin = (pages[:, None], tokens[:, None] % page_size, 0)
        k = pt.load(keys[:, :, head], origin, (STEP, dim), mask=exists[:, None])
        v = pt.load(values[:, :, head], origin, (STEP, dim), mask=exists[:, None])

        scores = pt.where(exists, queries @ k.T / math.sqrt(dim), -pt.inf)
        new_top = pt.maximum(top, scores.max(1, keepdims=True))
        weights, decay = pt.exp(scores - new_top), pt.exp(top - new_top)
        mass = mass * decay + weights.sum(1, keepdims=True)
        acc = acc * decay + weights.astype(v.dtype) @ v
        top = new_top
    pt.store(out[sequence], (head * group, 0), acc / mass if length > 0 else 0)
