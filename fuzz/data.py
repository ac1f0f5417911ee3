"""The arrays that generated programs run on: small whole numbers, so that sums are exact in any order."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

import ptoc
import ptoc.lang as pt

ALIGNMENT = 256
LAYOUTS = ("dense", "pitched", "transposed", "odd pitch", "misaligned", "reversed", "strided")


def array(dtype: str, shape: tuple[int, ...], layout: str = "dense", low: int = -2, high: int = 2) -> Any:
    if dtype == "i4":  # `shape` counts its bytes
        return ptoc.view(_laid_out("u8", shape, layout, 0, 255), pt.i4)
    numbers = _laid_out(dtype, shape, layout, low, high)
    return ptoc.view(numbers, pt.tf32) if dtype == "tf32" else numbers


def _laid_out(dtype: str, shape: tuple[int, ...], layout: str, low: int, high: int) -> np.ndarray:
    if layout == "transposed" and len(shape) > 1:
        return _laid_out(dtype, (*shape[:-2], shape[-1], shape[-2]), "dense", low, high).swapaxes(-1, -2)
    if layout == "repeated":
        return np.broadcast_to(_laid_out(dtype, (1, *shape[1:]), "dense", low, high), shape)
    *rows, columns = shape
    pitches = {"pitched": columns // 16 * 16 + 16, "odd pitch": columns + 1, "strided": 2 * columns}
    parent = _filled(dtype, (*rows, pitches.get(layout, columns)), int(layout == "misaligned"), low, high)
    if layout == "reversed":
        return np.flip(parent, columns % len(shape))
    return parent[..., ::2] if layout == "strided" else parent[..., :columns]


def _filled(dtype: str, shape: tuple[int, ...], skipped: int, low: int, high: int) -> np.ndarray:
    """It begins `skipped` elements after an aligned address."""
    rng = np.random.default_rng(zlib.crc32(repr((dtype, shape)).encode()))
    numbers = rng.integers(low, high + 1, shape).astype(getattr(pt, dtype).host)
    memory = np.zeros(numbers.nbytes + 2 * ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT + skipped * numbers.itemsize
    placed = memory[start : start + numbers.nbytes].view(numbers.dtype).reshape(shape)
    placed[...] = numbers
    return placed
