"""Arrays made from nothing, for the command line, the self-test and benchmarks, and their way to a GPU and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ptoc.ir.arguments import ADDRESS_LIMIT
from ptoc.isa import formats, rounding
from ptoc.isa.dtypes import DType, e8m0
from ptoc.runtime import cuda
from ptoc.runtime.arrays import Array, storage_type
from ptoc.runtime.mirror import Mirror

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


def copy_to(device: cuda.Device, array: Array, stream: int | None = None) -> Array:
    """A copy on this device, with the same strides and alignment. It needs no compiled CuPy kernel."""
    span = array.span
    lead = span.start % 256
    memory = device.empty((lead + len(span),), np.dtype(np.uint8))
    start = memory.data.ptr + lead
    device.copy(start, span.start, len(span), device.current_stream() if stream is None else stream)
    return replace(array, owner=memory, pointer=start + array.pointer - span.start, device=device.index, readonly=False)


def on_host(array: Array) -> Array:
    return array if array.device is None else Mirror([array])(array)
