"""c = a @ b, for any sizes and strides. Try: ptoc run kernels/matmul.py:matmul M=200 N=136 K=72"""

import ptoc
import ptoc.lang as pt


@ptoc.kernel(signature="c: out f32[M, N], a: bf16[M, K], b: bf16[K, N]", grid="cdiv(M, BM), cdiv(N, BN)")
def matmul(c, a, b, BM: pt.const = 128, BN: pt.const = 128, BK: pt.const = 64):
    i, j = pt.block_id(0) * BM, pt.block_id(1) * BN
    acc = pt.zeros((BM, BN), pt.f32)
    for k in range(0, a.shape[1], BK):
        acc += pt.load(a, (i, k), (BM, BK)) @ pt.load(b, (k, j), (BK, BN))
    pt.store(c, (i, j), acc)
