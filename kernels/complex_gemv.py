"""y = w @ x in complex numbers. Try: ptoc run kernels/complex_gemv.py:complex_gemv N=20 K=300"""

import ptoc
import ptoc.lang as pt


@ptoc.kernel(signature="y: out c64[N], w: c64[N, K], x: c64[K]", grid="cdiv(N, BN)")
def complex_gemv(y, w, x, BN: pt.const = 8, BK: pt.const = 256):
    row = pt.block_id(0) * BN
    total = pt.zeros(BN, pt.c64)
    for k in range(0, w.shape[1], BK):
        total += (pt.load(w, (row, k), (BN, BK)) * pt.load(x, k, BK)).sum(1)
    pt.store(y, row, total)
