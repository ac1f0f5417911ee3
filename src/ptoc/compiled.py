"""What the compiler hands to the runtime: plain data, so that it can be cached on disk."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from ptoc.errors import Error
from ptoc.ir.arguments import Source
from ptoc.ir.core import Note
from ptoc.isa.dtypes import DType
from ptoc.ring import StageRing

MAX_PERSISTENT_TILES = 1 << 30

Formula = tuple[tuple[int, tuple[Source, ...]], ...]  # a sum of terms, each a number times some of the arguments


def evaluate(formula: Formula, look_up: Callable[[Source], int]) -> int:
    return sum(factor * prod(map(look_up, sources)) for factor, sources in formula)


class Parameter(NamedTuple):
    """One parameter of the PTX entry. Pointers, extents and strides (in bytes) are passed as `dtype` too."""

    name: str  # in the PTX
    source: Source
    dtype: DType


class TensorMap(NamedTuple):
    """A parameter that the host builds for TMA. Its tuples list the innermost axis first.

    Where an extent is not positive the kernel touches nothing through the map, but it must still be a valid one:
    give it extents of 1, strides of 16, and any aligned address.
    """

    name: str  # in the PTX
    array: str  # the argument
    offset: Formula  # in bytes, from that argument's pointer
    extents: tuple[Formula, ...]
    strides: tuple[Formula, ...]  # in bytes, of all axes but the first
    box: tuple[int, ...]
    swizzle: int
    element_bytes: int


class Slot(NamedTuple):
    """A range of the block's shared memory. Slots that are never live together may overlap."""

    name: str
    offset: int
    bytes: int


def peak(slots: Sequence[Slot]) -> int:
    return max((slot.offset + slot.bytes for slot in slots), default=0)


@dataclass(frozen=True)
class Binary:
    ptx: str
    entry: str
    target: str
    parameters: tuple[Parameter, ...]  # only those that the code reads
    threads: int
    shared_bytes: int
    ring: StageRing | None  # as resolved and fitted; None if no loop stages anything
    slots: tuple[Slot, ...]
    notes: tuple[Note, ...]
    ir: str = ""  # the final IR, if it was asked for
    tensor_maps: tuple[TensorMap, ...] = ()  # the entry takes these after `parameters`
    cluster: int = 1  # blocks along x; the PTX declares it too
    is_persistent: bool = False  # if so, a few blocks walk the whole grid, whose sizes are parameters

    def launch_grid(self, grid: tuple[int, int, int], most_blocks: int) -> tuple[int, int, int]:
        """The blocks to launch. `most_blocks` is `Options.blocks`, or else the number of multiprocessors."""
        if not self.is_persistent:
            return grid
        if prod(grid) > MAX_PERSISTENT_TILES:
            raise Error(f"a grid of {prod(grid)} blocks is too large to walk; use options(without='persistent')")
        clusters = min(-(-prod(grid) // self.cluster), max(most_blocks // self.cluster, 1))
        return clusters * self.cluster, 1, 1
