"""The description of an array that TMA instructions take, and the rules the driver holds it to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

# In the order in which tensormap.replace numbers them, each with the PTX type that reductions use.
ELEMENT_TYPES = {
    "UINT8": "u8",
    "UINT16": "u16",
    "UINT32": "u32",
    "INT32": "s32",
    "UINT64": "u64",
    "INT64": "s64",
    "FLOAT16": "f16",
    "FLOAT32": "f32",
    "FLOAT32_FTZ": "f32",
    "FLOAT64": "f64",
    "BFLOAT16": "bf16",
    "TFLOAT32": "f32",
    "TFLOAT32_FTZ": "f32",
}


@dataclass(frozen=True)
class TensorMap:
    """A tiled CUtensorMap, passed by value. Tuples list the innermost dimension first.

    Element strides are 1, there is no interleave, and elements out of bounds read as zero.
    """

    array: np.ndarray  # its first element is the tensor's
    dims: tuple[int, ...]  # in elements
    strides: tuple[int, ...]  # in bytes, of dimensions 1 and up
    box: tuple[int, ...]  # in elements
    swizzle: int  # in bytes: 0, 32, 64 or 128
    element_type: str  # CU_TENSOR_MAP_DATA_TYPE_<this>; fp8 travels as UINT8


def element_size(element_type: str) -> int:
    return int(ELEMENT_TYPES[element_type].lstrip("usbf")) // 8


def objections(tensor: TensorMap) -> Iterator[str]:
    """Why `cuTensorMapEncodeTiled` would refuse this map. Only the first reason is sure to make sense."""
    rank = len(tensor.dims)
    if tensor.element_type not in ELEMENT_TYPES:
        yield f"its element type {tensor.element_type!r} is not one of {', '.join(ELEMENT_TYPES)}"
    if not 1 <= rank <= 5 or len(tensor.box) != rank or len(tensor.strides) != rank - 1:
        yield "it needs 1 to 5 dims, as many box sizes, and one stride fewer"
    if tensor.array.ctypes.data % 16:
        yield "its array does not start on a multiple of 16 bytes"
    if not all(1 <= extent <= 2**32 for extent in tensor.dims):
        yield f"its dims {tensor.dims} are not all between 1 and 2**32"
    if not all(0 <= stride < 2**40 and stride % 16 == 0 for stride in tensor.strides):
        yield f"its strides {tensor.strides} are not all multiples of 16 below 2**40"
    if not all(1 <= extent <= 256 for extent in tensor.box):
        yield f"its box {tensor.box} has a side that is not between 1 and 256"
    if tensor.swizzle not in (0, 32, 64, 128):
        yield f"its swizzle {tensor.swizzle} is not 0, 32, 64 or 128"
    row = tensor.box[0] * element_size(tensor.element_type)
    if row % 16:
        yield f"a row of its box has {row} bytes, not a multiple of 16"
    if 0 < tensor.swizzle < row:
        yield f"a row of its box has {row} bytes, more than its swizzle of {tensor.swizzle}"
    if row * prod(tensor.box[1:]) > 228 << 10:
        yield f"its box {tensor.box} is larger than shared memory"
