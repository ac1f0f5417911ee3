"""The library: common operations, written in the public kernel language. docs/library.md is its manual."""

from ptoc.ops.attend import attention
from ptoc.ops.int4 import Int4Weights, pack_int4
from ptoc.ops.matrix_matrix import matmul
from ptoc.ops.matrix_vector import gemv
from ptoc.ops.rows import rms_norm, softmax

__all__ = ["Int4Weights", "attention", "gemv", "matmul", "pack_int4", "rms_norm", "softmax"]
