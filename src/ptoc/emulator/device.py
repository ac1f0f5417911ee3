"""Lays out the machine's state for one launch."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from contextlib import ExitStack, suppress
from math import prod

import numpy as np

from ptoc.emulator import addresses
from ptoc.emulator.arguments import Buffer
from ptoc.emulator.geometry import Geometry
from ptoc.emulator.machine import heap
from ptoc.emulator.machine.scheduler import POISON
from ptoc.emulator.machine.state import (
    BARRIERS,
    MBARRIERS,
    THREAD_CHANNELS,
    WITNESSES,
    Block,
    Cell,
    Channel,
    Cluster,
    Machine,
    MBarrier,
    Region,
    RegisterUse,
    Warp,
    Witness,
)
from ptoc.emulator.program import Program

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_HEAP_BYTES = 1 << 36


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


class Device:
    """All its memory is mapped lazily, so that only the pages in use cost anything, and goes when `cleanup` closes."""

    def __init__(
        self, program: Program, geometry: Geometry, buffers: dict[int, Buffer], check: bool, cleanup: ExitStack
    ) -> None:
        self.program, self.geometry, self.buffers, self._cleanup = program, geometry, buffers, cleanup
        start, size = self._map_heap()
        machine = self.machine = Machine(start)
        machine.set(heap=start, heap_top=start + _round_up(Machine.SIZE, heap.UNIT), heap_end=start + size)
        threads, blocks = prod(geometry.block), prod(geometry.cluster)
        machine.set(program=program.table.ctypes.data, checking=check, clusters=prod(geometry.grid) // blocks)
        machine.set(block_threads=threads, block_warps=-(-threads // 32), cluster_blocks=blocks)
        machine.set(shared_end=geometry.shared_end, shared_pitch=_round_up(geometry.shared_end, 1024))
        machine.shared_start = 0 if program.uses_reserved_shared else addresses.SHARED_START
        machine.set(dynamic_shared_bytes=geometry.dynamic_shared_bytes, initial_registers=geometry.registers)
        machine.local_bytes = _round_up(program.kernel.ends["local"], 16)
        machine.register_use_bytes = (program.kernel.register_bytes // 128 + 1) * RegisterUse.SIZE * program.has_wgmma
        for axis in range(3):
            machine.grid[axis], machine.block_shape[axis] = geometry.grid[axis], geometry.block[axis]
            machine.cluster_shape[axis] = geometry.cluster[axis]
        self._lay_out_clocks()
        self._lay_out_regions()

    def _map(self, size: int) -> int:
        mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        self._cleanup.enter_context(mapping)
        return ctypes.addressof(ctypes.c_char.from_buffer(mapping))

    def _map_heap(self) -> tuple[int, int]:
        """It is small enough that a runaway kernel ends in a `MemoryError`, before the system ends the process."""
        most = min(_HEAP_BYTES, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2)
        for size in (most >> halvings for halvings in range(8)):
            with suppress(OSError):
                return self._map(size), size
        raise MemoryError("the emulator cannot map memory for its state")

    def _allocate(self, size: int) -> int:
        start = _round_up(self.machine.heap_top, 64)
        self.machine.heap_top = start + _round_up(size, heap.UNIT)
        if self.machine.heap_top > self.machine.heap_end:
            raise MemoryError("the emulator has run out of memory")
        return start

    def _lay_out_clocks(self) -> None:
        machine = self.machine
        warps = machine.cluster_blocks * machine.block_warps
        machine.thread_channels = self.program.thread_channels
        used = [channel for channel in range(THREAD_CHANNELS) if machine.thread_channels >> channel & 1]
        for index, channel in enumerate(used):
            machine.channel_starts[channel] = index * 32 * warps
        end = len(used) * 32 * warps
        for index, channel in enumerate((Channel.LDMATRIX, Channel.WGMMA, Channel.MBARRIER)):
            machine.channel_starts[channel] = end + index * warps
        # Entries are read 32 at a time, so there are some to spare at the end.
        machine.clock_bytes = 4 * _round_up(end + 2 * warps + MBARRIERS * self.program.has_mbarriers + 32, 32)
        machine.witnesses = self._allocate(min(machine.clusters, WITNESSES) * Witness.SIZE)
        machine.spare_clock = self._allocate(machine.clock_bytes)

    def _lay_out_regions(self) -> None:
        machine = self.machine
        machine.region_count = max(self.buffers) + 1
        machine.regions = self._allocate(machine.region_count * Region.SIZE)
        for window, buffer in self.buffers.items():
            region = machine.regions[window].set(start=buffer.start, size=buffer.size, host=buffer.host)
            region.writable = buffer.array.flags.writeable
        if machine.checking:
            self._give_cells()

    def _give_cells(self) -> None:
        """Arrays that overlap share their cells, so that a race through two parameters is found."""
        regions = [self.machine.regions[w] for w, b in self.buffers.items() if w >= addresses.FIRST_ARRAY and b.size]
        groups: list[list[Region]] = []
        end = 0
        for region in sorted(regions, key=lambda region: region.host):
            if region.host >= end:
                groups.append([])
            groups[-1].append(region)
            end = max(end, region.host + region.size)
        for group in groups:
            if any(region.writable for region in group):
                first, last = group[0].host // 16, max(region.host + region.size for region in group) // 16
                try:
                    cells = Cell(self._map((last - first + 1) * Cell.SIZE))
                except OSError:
                    raise MemoryError("the emulator cannot map memory to check these arrays") from None
                for region in group:
                    region.cells = cells[region.host // 16 - first]

    def add_cluster(self) -> Cluster:
        """Room for one more cluster to run in."""
        machine, allocate = self.machine, self._allocate
        blocks, warps, clock_bytes = machine.cluster_blocks, machine.block_warps, machine.clock_bytes
        shared_bytes = blocks * machine.shared_pitch
        cluster = Cluster(allocate(Cluster.SIZE)).set(machine=machine, shared=allocate(shared_bytes))
        cluster.set(blocks=allocate(blocks * Block.SIZE), warps=allocate(blocks * warps * Warp.SIZE))
        cluster.set(arrivals=allocate(clock_bytes), completed=allocate(clock_bytes))
        cluster.clock_length = _round_up(machine.channel_starts[Channel.MBARRIER], 32)
        cluster.set(mbarriers=allocate(MBARRIERS * MBarrier.SIZE), mbarrier_numbers=allocate(shared_bytes // 4))
        if machine.checking:
            cluster.cells = allocate(shared_bytes // 16 * Cell.SIZE)
        x, y, _ = self.geometry.block
        numbers = np.arange(32 * warps, dtype=np.uint32).reshape(warps, 32)
        tids = np.stack([numbers % x, numbers // x % y, numbers // (x * y)], axis=1)
        for rank in range(blocks):
            block = cluster.blocks[rank].set(rank=rank, warps=cluster.warps[rank * warps], exits=allocate(clock_bytes))
            block.shared = cluster.shared + rank * machine.shared_pitch
            for number in range(BARRIERS):
                block.barriers[number].clock = allocate(clock_bytes)
            for number in range(warps):
                warp = block.warps[number].set(machine=machine, cluster=cluster, block=block, number=number)
                warp.set(first_thread=32 * (rank * warps + number), local=allocate(32 * machine.local_bytes))
                warp.set(clock=allocate(clock_bytes), registers=allocate(self.program.kernel.register_bytes))
                warp.register_uses = allocate(machine.register_use_bytes)
                ctypes.memset(warp.registers, POISON, self.program.kernel.register_bytes)
                ctypes.memmove(warp.tid.address, tids[number].tobytes(), tids[number].nbytes)
        return cluster
