"""What a launch gives back: a `Report` of its counters, or a `Fault`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, fields
from typing import NamedTuple

from ptoc.errors import Location


@dataclass(frozen=True)
class Report:
    """Counts over one launch. Reports add, for sums over several."""

    instructions: int = 0  # one for each instruction that a warp issues
    global_load_bytes: int = 0
    global_store_bytes: int = 0
    load_sectors: dict[str, int] = field(default_factory=dict)  # 32-byte sectors per warp access, by parameter
    bank_conflicts: int = 0  # shared-memory passes beyond the fewest possible
    barriers: int = 0  # one each time a block's or a cluster's barrier opens
    tensor_flops: int = 0

    def __add__(self, other: Report) -> Report:
        if not isinstance(other, Report):
            return NotImplemented
        sectors = Counter(self.load_sectors)
        sectors.update(other.load_sectors)
        counts = (each.name for each in fields(self) if each.name != "load_sectors")
        return Report(load_sectors=dict(sectors), **{n: getattr(self, n) + getattr(other, n) for n in counts})


class Site(NamedTuple):
    """A thread at an instruction."""

    block: tuple[int, ...]
    thread: tuple[int, ...]
    ptx: Location
    sources: tuple[Location, ...]  # from `.loc`: the line itself, then the kernel's own line if that was inlined


class Fault(Exception):
    """A kernel did something whose result a GPU does not define.

    `kind` is `race`, `out_of_bounds`, `misaligned`, `deadlock`, `async_read`, `missing_fence`, `uninitialized`,
    `trap` or `illegal`. `sites` holds the threads involved, the one that was running first.
    """

    def __init__(self, kind: str, message: str, sites: tuple[Site, ...] = ()) -> None:
        super().__init__(kind, message, sites)
        self.kind, self.message, self.sites = kind, message, sites

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"
