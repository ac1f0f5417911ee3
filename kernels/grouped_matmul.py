"""The product in a mixture of experts: rows offsets[g]:offsets[g + 1] of a are multiplied by b[g]."""

import ptoc
import ptoc.lang as pt


def find_tile(offsets, index, BM):
    """The group that owns the index-th tile of rows, and that tile's first row in it; or group -1."""
    for group in range(offsets.shape[0] - 1):
        tiles = pt.cdiv(offsets[group + 1] - offsets[group], BM)
        if index < tiles:
            return group, index * BM
        index -= tiles
    return -1, 0


# The sizes of the groups stay on the device, so the grid allows for a ragged tile in each.
@ptoc.kernel(signature="c: out f32[M, N], a: f16[M, K], b: f16[G, K, N]", grid="M // BM + G, cdiv(N, BN)")
def grouped_matmul(c, a, b, offsets, BM: pt.const = 64, BN: pt.const = 128, BK: pt.const = 32):
    group, i = find_tile(offsets, pt.block_id(0), BM)
    if group < 0:
        return
    rows, j = slice(offsets[group], offsets[group + 1]), pt.block_id(1) * BN
    acc = pt.zeros((BM, BN), pt.f32)
    for k in range(0, a.shape[1], BK):
        acc += pt.load(a[rows], (i, k), (BM, BK)) @ pt.load(b[group], (k, j), (BK, BN))
    pt.store(c[rows], (i, j), acc)
