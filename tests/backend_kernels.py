"""Kernels that the tests of the lower passes and the emitter have in common."""

import numpy as np

import ptoc
import ptoc.lang as pt

RINGS = [
    ptoc.StageRing.SINGLE,
    ptoc.StageRing.DOUBLE,
    ptoc.StageRing.TRIPLE,
    ptoc.StageRing.SINGLE_THROUGH_REGISTERS,
    ptoc.StageRing.DOUBLE_THROUGH_REGISTERS,
]


@ptoc.kernel
def matmul(c, a, b, BM: pt.const = 128, BN: pt.const = 128, BK: pt.const = 64):
    i, j = pt.block_id(0) * BM, pt.block_id(1) * BN
    acc = pt.load(a, (i, 0), (BM, 1), mask=False) @ pt.load(b, (0, j), (1, BN), mask=False)
    acc = pt.zeros((BM, BN), acc.dtype)
    for k in range(0, a.shape[1], BK):
        acc += pt.load(a, (i, k), (BM, BK)) @ pt.load(b, (k, j), (BK, BN))
    pt.store(c, (i, j), acc)


def whole_numbers(rng, shape, dtype, order="C"):
    """Small enough that every product and sum of them is exact, so that results can be compared for equality."""
    return np.asarray(rng.integers(-3, 4, shape).astype(dtype), order=order)


def check_matmul(rng, size, tile, dtype=np.float16, orders="CC", out=np.float32, **options):
    (m, n, k), (bm, bn, _) = size, tile
    a, b = whole_numbers(rng, (m, k), dtype, orders[0]), whole_numbers(rng, (k, n), dtype, orders[1])
    c = np.full((m, n), 77, out)
    kernel = matmul.options(**options)[ptoc.cdiv(m, bm), ptoc.cdiv(n, bn)]
    report = kernel.check(c, a, b, *tile)
    np.testing.assert_array_equal(c, (a.astype(np.float64) @ b.astype(np.float64)).astype(out))
    return report, kernel.compile(c, a, b, *tile)
