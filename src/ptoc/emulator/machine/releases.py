"""Order that atomics and fences give, within a cluster or between clusters."""

from __future__ import annotations

from ptoc.emulator.machine.state import Access, Machine, Scope, Warp
from ptoc.emulator.native.jit import routine
from ptoc.emulator.native.values import U32, Value, select


def distance(machine: Machine, cluster: Value, thread: Value, other_cluster: Value, other_thread: Value) -> Value:
    """The narrowest `Scope` that holds two threads."""
    block_size = machine.block_warps * 32
    nearby = select(thread // block_size == other_thread // block_size, Scope.BLOCK, Scope.CLUSTER)
    return select(cluster == other_cluster, nearby, Scope.GPU)


@routine(Warp, U32, Access, U32)
def orders(warp: Warp, lane: Value, earlier: Access, other: Value) -> None:
    pass


@routine(Warp, U32, U32, U32, U32)
def fence(warp: Warp, lanes: Value, scope: Value, acquiring: Value, releasing: Value) -> None:
    pass


@routine(Warp, U32, U32, U32, U32)
def observe(warp: Warp, lane: Value, sequence: Value, scope: Value, acquiring: Value) -> None:
    pass


@routine(Warp, U32, U32, U32, U32)
def extend(warp: Warp, lane: Value, sequence: Value, scope: Value, releasing: Value) -> None:
    pass
