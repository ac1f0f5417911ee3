"""Arrays made from nothing, for the command line, the self-test and benchmarks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ptoc.ir.arguments import ADDRESS_LIMIT
from ptoc.isa import formats, rounding
from ptoc.isa.dtypes import DType, e8m0
from ptoc.runtime.arrays import Array, storage_type

MOST_PLACEHOLDER_BYTES = ADDRESS_LIMIT >> 8
_INTEGER_RANGE = 100


def placeholder(shape: Sequence[int], dtype: DType, number: int) -> Array:
    """An array with no memory, which serves to compile for any size. Those with different numbers do not overlap."""
    return Array.dense(None, (number + 1) * MOST_PLACEHOLDER_BYTES, shape, dtype)


def random_array(shape: Sequence[int], dtype: DType, rng: np.random.Generator | None) -> Array:
    """Normal floats, or small integers that are not zero. With no generator, zeros."""
    stored = Array.dense(None, 0, shape, dtype).stored_shape
    if rng is None:
        content = np.zeros(stored, storage_type(dtype))
    elif dtype.bits == 4 or dtype.kind == "bool":
        content = rng.integers(0, 256 if dtype.bits == 4 else 2, stored).astype(storage_type(dtype))
    elif dtype.is_float:
        normal = np.asarray(rng.standard_normal(stored))
        content = formats.from_numbers(
            rounding.round_float(np.exp2(normal) if dtype is e8m0 else normal, dtype, saturate=True), dtype
        )
    else:
        signs = rng.choice([-1, 1], stored) if dtype.kind == "signed" else 1
        content = np.asarray(rng.integers(1, _INTEGER_RANGE, stored) * signs).astype(dtype.host)
    content = np.asarray(content, order="C")
    return Array.dense(content, content.ctypes.data, shape, dtype)
