"""Small kernels for the runtime's tests. They are plain functions, so that each test makes a kernel that is cold."""

import ptoc
import ptoc.lang as pt
from ptoc.runtime.operation import Operation

SCALE_SIGNATURE = "y: out f32[N], x: f32[N], factor: f32"


def scale(y, x, factor=2.0, BLOCK: pt.const = 128):
    i = pt.block_id(0) * BLOCK
    pt.store(y, (i,), pt.load(x, (i,), (BLOCK,)) * factor)


def declared_scale():
    return ptoc.kernel(scale, signature=SCALE_SIGNATURE, grid="cdiv(N, BLOCK)")


def accumulate(y, x, BLOCK: pt.const = 128):
    i = pt.block_id(0) * BLOCK
    pt.store(y, (i,), pt.load(y, (i,), (BLOCK,)) + pt.load(x, (i,), (BLOCK,)))


def copy_rows(y, x):
    i = pt.block_id(0)
    pt.store(y, (i, 0), pt.load(x, (i, 0), (1, 64)))


def row_sums(y, x):
    i = pt.block_id(0)
    pt.store(y, (i,), pt.load(x, (i, 0), (1, 64)).sum(1))


def matmul(c, a, b, BK: pt.const = 32):
    i, j = pt.block_id(0) * 64, pt.block_id(1) * 64
    acc = pt.zeros((64, 64), pt.f32)
    for k in range(0, a.shape[1], BK):
        acc += pt.load(a, (i, k), (64, BK)) @ pt.load(b, (k, j), (BK, 64))
    pt.store(c, (i, j), acc)


def two_step_sum():
    """An operation of two launches with scratch between them: the sums of the rows of x[rows, 8 * n]."""
    sums = ptoc.kernel(row_sums)

    @Operation
    def total(steps, x):
        rows = x.shape[0]
        parts = steps.scratch((rows * 8,), pt.f32)
        steps.launch(sums[rows * 8], parts, x.reshape(rows * 8, x.shape[1] // 8))
        steps.launch(sums[rows], steps.output((rows,), x.dtype), parts.reshape(rows, 8))

    return total
