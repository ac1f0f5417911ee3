"""The same numbers laid out in memory in awkward ways. Whatever surrounds them is NaN, so a stray read shows."""

import mmap

import numpy as np


def normal(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def _within(x, shape, index):
    view = np.full(shape, np.nan, x.dtype)[index]
    view[...] = x
    return view


def transposed(x):
    return np.ascontiguousarray(x.mT).mT if x.ndim > 1 else reversed_and_strided(x)


def pitched(x):
    """Rows begin on multiples of 16 bytes, with NaN all around."""
    index = (*(slice(1, 1 + size) for size in x.shape[:-1]), slice(16, 16 + x.shape[-1]))
    return _within(x, (*(size + 2 for size in x.shape[:-1]), x.shape[-1] // 16 * 16 + 48), index)


def misaligned(x):
    return _within(x, (*x.shape[:-1], x.shape[-1] + 2 | 1), (..., slice(1, 1 + x.shape[-1])))


def reversed_and_strided(x):
    return _within(x, (*x.shape[:-1], 2 * x.shape[-1]), (..., slice(None, None, -2)))


def far_apart(x):
    """Its first axis spans over 4 GiB, of pages that are never touched. Each index and stride fits 32 bits."""
    count = x.shape[0]
    stride = (5 << 30) // (count - 1) // 256 * 256
    assert stride < 1 << 31
    memory = mmap.mmap(
        -1, stride * (count - 1) + x[0].nbytes, mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000)
    )
    view = np.ndarray(x.shape, x.dtype, memory, strides=(stride, *np.ascontiguousarray(x).strides[1:]))
    view[...] = x
    return view


LAYOUTS = (transposed, pitched, misaligned, reversed_and_strided)


def check_in_layout(operation, layout, inputs, out_shape, reference, **keywords):
    """Checks the result, and that nothing around it was written."""
    out = layout(np.zeros(out_shape, inputs[0].dtype))
    operation.check(*map(layout, inputs), out=out, reference=reference, **keywords)
    assert np.count_nonzero(~np.isnan(out.base)) == out.size
