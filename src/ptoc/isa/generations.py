"""The rules of B.ASSEMBLE that hold for code which runs in order: phases and coverage."""

from __future__ import annotations

from collections.abc import Collection

from ptoc.errors import Error
from ptoc.isa.bundles import Destination
from ptoc.isa.tiles import CELL

Mask = tuple[int, ...]  # the PEs of a Local generation; empty for a Shared one


def cells(offset: int, size: int) -> int:
    """A bit for each CELL of a range."""
    return (1 << size // CELL) - 1 << offset


def check_phase(destination: Destination, mask: Mask, open_masks: Collection[Mask]) -> None:
    """`open_masks` are those of the generations that are open in the destination's hand or Shared tile."""
    name, assemble = destination.name, destination.assemble
    if assemble is None:
        if open_masks:
            cause = f"{name} has an open generation; close it with LAST before an ordinary write"
            raise Error(cause, destination.location, "BundleControl")
    elif assemble.is_first:
        if mask in open_masks:
            cause = f"{name} already has an open generation; close it with LAST before the next INIT"
            raise Error(cause, assemble.offset.location, "BundleControl")
    elif not open_masks:
        cause = f"{name} has no open generation; its first piece needs INIT = 1"
        raise Error(cause, assemble.offset.location, "BundleControl")
    elif mask not in open_masks:
        cause = f"the generation in {name} was begun with another mask; all its pieces must have the same"
        raise Error(cause, assemble.offset.location, "TileLegality")


def overlap(destination: Destination, twice: int) -> Error:
    cause = f"an earlier piece already covers CELL {_lowest(twice)} of {destination.name}; pieces may not overlap"
    return Error(cause, destination.location, "TileLegality")


def check_coverage(destination: Destination, covered: int, capacity: int) -> None:
    if missing := cells(0, capacity) & ~covered:
        cause = f"no piece covers CELL {_lowest(missing)} of {destination.name}; by LAST all {capacity // CELL} must be"
        raise Error(cause, destination.location, "TileLegality")


def _lowest(cells: int) -> int:
    return (cells & -cells).bit_length() - 1
