"""Refuses a kernel whose code would be too long, before any time is spent on writing it."""

from __future__ import annotations

from ptoc.errors import Error
from ptoc.ir import Function, Op
from ptoc.passes.layouts.products import uses_tensor_cores
from ptoc.targets import WARP_SIZE

MAX_INSTRUCTIONS = 1_000_000
MMA_TERMS = 64  # of one mma, for each thread

_FREE = ("const", "broadcast", "reshape", "transpose", "bitcast")


def check_length(function: Function, warps: int) -> None:
    """Each thread's share of a tile is unrolled."""
    ops = [op for op in function.body.walk() if not op.blocks and op.name not in _FREE]
    if (instructions := sum(map(_elements, ops)) // (warps * WARP_SIZE)) > MAX_INSTRUCTIONS:
        raise Error(
            f"with {warps} warps this kernel would unroll to about {instructions:,} instructions, and the limit is "
            f"{MAX_INSTRUCTIONS:,}; use smaller tiles in a loop",
            max(ops, key=_elements).location,
        )


def _elements(op: Op) -> int:
    if op.name == "dot":
        return op.result.type.size * op.operands[0].shape[-1] // (MMA_TERMS if uses_tensor_cores(op) else 1)
    return max((value.type.size for value in (*op.operands, *op.results) if value.is_tile), default=0)
