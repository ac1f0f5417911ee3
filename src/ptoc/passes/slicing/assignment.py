"""Which loop cuts which position of each read. The answer is kept per read, since one value has many readers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ptoc.errors import InternalError

LoopId = int  # an index into `SlicedModeAssignment.levels`
Cuts = tuple[tuple[LoopId, ...], ...]  # for each position, the loops that cut it


class DagScopeLevel(NamedTuple):
    """One loop of the schedule. `depth` and `loop_slot` say which it is; `altitude` and `latitude`, where it runs."""

    space: str  # the kind of index; two loops of one space are still two loops
    depth: int  # its group of loops
    loop_slot: int = 0  # which member of the group
    altitude: int = 0  # its nesting rank in the group
    latitude: int = 0  # which pass
    on_grid: bool = False

    @property
    def identity(self) -> tuple[int, int]:
        return self.depth, self.loop_slot


class Fact(NamedTuple):
    """This read is cut along that position, counted in its own frame, by that loop."""

    value: str
    position: int
    loop: LoopId
    consumer: str
    leg: int | None


class Invariant(NamedTuple):
    """The consumer runs in that loop, and this read is deliberately not cut by it."""

    value: str
    loop: LoopId
    consumer: str
    leg: int | None


class Occurrence(NamedTuple):
    """One read of a value: an operand of a consumer that runs inside `enclosing`, outermost first."""

    value: str
    consumer: str
    leg: int | None
    modes: Sequence[Sequence[LoopId]]  # for each position, the loops whose index it carries
    enclosing: Sequence[LoopId]

    def __str__(self) -> str:
        return f"the read of {self.value} by {self.consumer} on leg {self.leg}"


@dataclass(frozen=True)
class SlicedModeAssignment:
    levels: tuple[DagScopeLevel, ...] = ()  # in pre-order
    occ_facts: tuple[Fact, ...] = ()
    occ_invariant: tuple[Invariant, ...] = ()

    @staticmethod
    def record(levels: Iterable[DagScopeLevel], occurrences: Iterable[Occurrence]) -> SlicedModeAssignment:
        """Writes one record for each occurrence and enclosing loop."""
        facts, invariants = [], []
        for value, consumer, leg, modes, enclosing in occurrences:
            for loop in enclosing:
                position = next((at for at, loops in enumerate(modes) if loop in loops), None)
                if position is None:
                    invariants.append(Invariant(value, loop, consumer, leg))
                else:
                    facts.append(Fact(value, position, loop, consumer, leg))
        return SlicedModeAssignment(tuple(levels), tuple(facts), tuple(invariants))

    def level_of(self, loop: LoopId) -> DagScopeLevel:
        if not 0 <= loop < len(self.levels):
            raise InternalError(f"there is no loop {loop} among {len(self.levels)}")
        return self.levels[loop]

    def positions(self, value: str) -> dict[LoopId, set[int]]:
        """The view per value. Where it offers a loop two positions, only `cuts` can tell which a read takes."""
        found = defaultdict(set)
        for fact in self.occ_facts:
            if fact.value == value:
                found[fact.loop].add(fact.position)
        return dict(found)

    def cuts(self, read: Occurrence) -> Cuts:
        """What the records say of a read. This is the completeness guard: each enclosing loop needs one true record."""
        cuts: list[tuple[LoopId, ...]] = [()] * len(read.modes)
        for loop in read.enclosing:
            records = self._records.get((read.value, read.consumer, read.leg, loop), [])
            if len(records) != 1:
                raise InternalError(f"slicing has {len(records) or 'no'} records of {read} for loop {loop}")
            carriers = [at for at, loops in enumerate(read.modes) if loop in loops]
            if (position := records[0]) is None and carriers:
                raise InternalError(f"{read} carries the mode of loop {loop}, but is recorded as invariant")
            if position is not None:
                if position not in carriers:
                    raise InternalError(f"{read} does not carry the mode of loop {loop} at position {position}")
                cuts[position] += (loop,)
        return tuple(cuts)

    @cached_property
    def _records(self) -> dict[tuple[str, str, int | None, LoopId], list[int | None]]:
        """The positions recorded for each read and loop, with None for an invariant."""
        records: dict[tuple[str, str, int | None, LoopId], list[int | None]] = defaultdict(list)
        for value, position, loop, consumer, leg in self.occ_facts:
            records[value, consumer, leg, loop].append(position)
        for value, loop, consumer, leg in self.occ_invariant:
            records[value, consumer, leg, loop].append(None)
        return records
