"""The two schedules of a ring that the block's own threads fill. Step s lives in slot s mod depth."""

from __future__ import annotations

from collections.abc import Sequence

from ptoc.ir import Value
from ptoc.passes.rings.loads import LoadRewriter
from ptoc.passes.rings.stages import Stage


class CopiedRing:
    def __init__(self, rewriter: LoadRewriter, stage: Stage, ring: Value, trips: Value) -> None:
        self.rewriter, self.b = rewriter, rewriter.b
        self.stage, self.ring, self.trips = stage, ring, trips
        self.lead = ring.shape[0] - 1

    def through_slots(self, carried: Sequence[Value]) -> Sequence[Value]:
        def start(step: Value) -> list[Value]:
            self.fill(step, ahead=0)
            self.rotate()
            return []

        def turn(step: Value, *values: Value) -> list[Value]:
            if self.lead:
                self.wait(pending=self.lead - 1)
            self.fill(self.b.add(step, self.lead), ahead=self.lead)
            if not self.lead:
                self.wait(pending=0)
            yields = self.compute(step, values)
            self.rotate()
            return yields

        if self.lead:
            self.b.for_(self.lead, [], start)
            self.rotate()
        return self.b.for_(self.trips, carried, turn, **self.stage.loop.attrs)

    def through_registers(self, carried: Sequence[Value]) -> Sequence[Value]:
        def put(tiles: Sequence[Value], ahead: int) -> None:
            for slot, tile in zip(self.rewriter.slots(self.stage, self.ring, ahead), tiles):
                self.b.effect("write", [slot, tile])

        def nothing() -> list[Value]:
            return [self.b.op("const", (), fill.load.result.type, value=0) for fill in self.stage.fills]

        def turn(step: Value, *values: Value) -> list[Value]:
            following = self.b.add(step, 1)
            coming = self.b.if_(self.b.map("lt", following, self.trips), lambda: self.load(following), nothing)
            yields = self.compute(step, values)
            put(coming, ahead=1)
            self.rotate()
            return yields

        self.b.if_(self.b.map("gt", self.trips, 0), lambda: put(self.load(self.b.const(0)), ahead=0))
        return self.b.for_(self.trips, carried, turn, **self.stage.loop.attrs)

    def rotate(self) -> None:
        if self.lead:
            self.b.effect("rotate", [self.ring])

    def fill(self, step: Value, ahead: int) -> None:
        def issue() -> None:
            self.rewriter.aim(self.stage, step)
            for fill, slot in zip(self.stage.fills, self.rewriter.slots(self.stage, self.ring, ahead)):
                self.rewriter.issue(fill, slot)

        self.b.if_(self.b.map("lt", step, self.trips), issue)
        if any(fill.is_async for fill in self.stage.fills):
            self.b.effect("commit")  # even an empty group, or the count that `wait` takes would be wrong near the end

    def wait(self, pending: int) -> None:
        slots = self.rewriter.slots(self.stage, self.ring, 0)
        if copies := [(slot, fill) for slot, fill in zip(slots, self.stage.fills) if fill.is_async]:
            self.rewriter.wait(copies, pending)

    def load(self, step: Value) -> list[Value]:
        self.rewriter.aim(self.stage, step)
        return [self.rewriter.repeat(fill.load)[0] for fill in self.stage.fills]

    def compute(self, step: Value, carried: Sequence[Value]) -> list[Value]:
        self.rewriter.read_from(self.stage, self.ring)
        return self.rewriter.inline(self.stage.loop.blocks[0], [step, *carried])
