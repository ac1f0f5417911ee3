"""The registers that a kernel can read without declaring them."""

from __future__ import annotations

from collections.abc import Callable

from ptoc.emulator.addresses import SHARED_START
from ptoc.emulator.machine.state import Warp, lane_numbers
from ptoc.emulator.native.structs import Array
from ptoc.emulator.native.values import U32, Value, constant

PROCESSORS = 132  # as on an H100

_BY_AXIS: dict[str, Callable[[Warp, int], Value]] = {
    "%tid": lambda warp, axis: Array(U32, warp.tid.from_index(32 * axis).address).all,
    "%ntid": lambda warp, axis: warp.machine.block_shape[axis],
    "%ctaid": lambda warp, axis: warp.block.id[axis],
    "%nctaid": lambda warp, axis: warp.machine.grid[axis],
    "%clusterid": lambda warp, axis: warp.cluster.id[axis],
    "%nclusterid": lambda warp, axis: warp.machine.grid[axis] // warp.machine.cluster_shape[axis],
    "%cluster_ctaid": lambda warp, axis: warp.block.id_in_cluster[axis],
    "%cluster_nctaid": lambda warp, axis: warp.machine.cluster_shape[axis],
}
_PLAIN: dict[str, Callable[[Warp], Value]] = {
    "%laneid": lambda warp: lane_numbers(),
    "%warpid": lambda warp: warp.number,
    "%nwarpid": lambda warp: constant(64, U32),
    "%smid": lambda warp: (warp.cluster.number * warp.machine.cluster_blocks + warp.block.rank) % PROCESSORS,
    "%nsmid": lambda warp: constant(PROCESSORS, U32),
    "%gridid": lambda warp: constant(1, U32),
    "%cluster_ctarank": lambda warp: warp.block.rank,
    "%cluster_nctarank": lambda warp: warp.machine.cluster_blocks,
    "%is_explicit_cluster": lambda warp: warp.machine.cluster_blocks > 1,
    "%lanemask_eq": lambda warp: 1 << lane_numbers(),
    "%lanemask_lt": lambda warp: (1 << lane_numbers()) - 1,
    "%lanemask_le": lambda warp: (2 << lane_numbers()) - 1,
    "%lanemask_gt": lambda warp: -2 << lane_numbers(),
    "%lanemask_ge": lambda warp: -1 << lane_numbers(),
    "%dynamic_smem_size": lambda warp: warp.machine.dynamic_shared_bytes,
    "%total_smem_size": lambda warp: warp.machine.shared_end - SHARED_START,
    # Cooperative groups keep their scratch space in the reserved start of shared memory.
    "%reserved_smem_offset_begin": lambda warp: constant(0, U32),
    "%reserved_smem_offset_0": lambda warp: constant(0, U32),
    "%reserved_smem_offset_1": lambda warp: constant(64, U32),
    "%reserved_smem_offset_end": lambda warp: constant(SHARED_START, U32),
    "%reserved_smem_offset_cap": lambda warp: constant(SHARED_START, U32),
    # Time is counted in instructions, so that a run repeats exactly.
    "%clock": lambda warp: warp.machine.instructions,
    "%clock64": lambda warp: warp.machine.instructions,
    "%globaltimer": lambda warp: warp.machine.instructions,
    "%globaltimer_lo": lambda warp: warp.machine.instructions,
    "%clock_hi": lambda warp: warp.machine.instructions >> 32,
    "%globaltimer_hi": lambda warp: warp.machine.instructions >> 32,
}


def special_register(warp: Warp, name: str) -> Value | None:
    vector, _, axis = name.partition(".")
    if axis and vector in _BY_AXIS:
        return _BY_AXIS[vector](warp, "xyz".index(axis))
    return _PLAIN[name](warp) if name in _PLAIN else None
