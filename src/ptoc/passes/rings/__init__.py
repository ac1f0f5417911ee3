"""Stage rings: rewrites "load tiles, compute" into a prologue and a loop that loads ahead of what it computes.

No barrier is placed here. The sync pass derives them from the slots that each step touches.
"""

from __future__ import annotations

from collections.abc import Sequence

from ptoc.ir import Block, Function, Op, Space, Type, Value
from ptoc.ir.ops import Access, View
from ptoc.isa.dtypes import u8
from ptoc.options import Options
from ptoc.passes.rings.stages import Fill, Stage, StageFinder
from ptoc.passes.simplify import FoldingRewriter
from ptoc.ring import Prefetch, StageRing
from ptoc.targets import KIB


def build_rings(function: Function, options: Options, threads: int, room: int) -> Function:
    """`room` is the most shared memory that one ring may take."""
    return _Rings(function, options, threads, room).run()


class _Rings(FoldingRewriter):
    def __init__(self, function: Function, options: Options, threads: int, room: int) -> None:
        super().__init__(function)
        self.asked, self.hardware, self.threads, self.room = options.ring, options.hardware, threads, room
        self.finder = StageFinder(function, self.function, threads, stage_everything=options.ring is not None)
        self.replaced: set[Op] = set()
        self.arrivals: dict[Op, Value] = {}  # the buffer from which each staged load now reads
        self.in_flight: list[tuple[Value, Fill]] = []  # copies outside rings, not yet waited for

    def visit(self, op: Op) -> None:
        if op in self.replaced:
            return
        if op.blocks or (op.name != "window" and any(value.is_shared for value in op.operands)):
            self.land()
        if op in self.arrivals:
            self.b.location = op.location
            self.renamed[op.result] = self.b.op("read", [self.arrivals[op]], op.result.type)
        elif op.name == "load" and (fill := self.finder.fill(op)).alloc and fill.is_async:
            self.visit(fill.alloc)
            self.replaced.update(fill.moves)
            self.issue(fill, self.new(fill.alloc.result))
            self.in_flight.append((self.new(fill.alloc.result), fill))
        else:
            if op.name in ("store", "atomic"):
                self.land()
            super().visit(op)

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        yields = super().inline(block, args)
        self.land()
        return yields

    def land(self) -> None:
        """Copies made one after another are waited for together, as late as possible."""
        if self.in_flight:
            self.b.effect("commit")
            self.wait(self.in_flight, pending=0)
            self.in_flight = []

    def wait(self, copies: Sequence[tuple[Value, Fill]], pending: int) -> None:
        sources = tuple((fill.load.result.layout, View.of(fill.load.operands[0]).array) for _, fill in copies)
        self.b.effect("wait", [buffer for buffer, _ in copies], pending=pending, copies=sources)

    def issue(self, fill: Fill, buffer: Value) -> None:
        load = fill.load
        self.b.location = load.location
        operands = [self.new(value) for value in load.operands]
        if fill.is_async:
            self.b.emit(
                "copy",
                Access.of(operands)._replace(data=buffer).operands,
                (),
                load.attrs | {"layout": load.result.layout},
            )
        else:
            self.b.effect("write", [buffer, *self.copy(load, operands)])

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        stage = self.finder.stage(op) if op.name == "for" else None
        if stage is None:
            return self.copy(op, operands)
        ring = self.choose(op, stage)
        self.replaced.update(move for fill in stage.fills for move in fill.moves)
        slots = Type(u8, (ring.stages_in_flight, stage.bytes), Space.SHARED)
        walk = _Walk(
            self, op, stage, self.b.op("ring", (), slots, name=f"ring of {stage.names}", ring=ring), operands[0]
        )
        return (walk.through_slots if ring.prefetch is Prefetch.IN_SLOTS else walk.through_registers)(operands[1:])

    def choose(self, loop: Op, stage: Stage) -> StageRing:
        asked = self.asked or StageRing(3 if stage.bytes >= 24 * KIB else 4)
        fitted = asked.fit(stage.bytes, max(self.room, stage.bytes))
        operands = [(fill.load.result.dtype, fill.load.result.type.size) for fill in stage.fills]
        ring = fitted.resolve(self.hardware, operands, self.threads)
        notes = [
            f"{stage.names} pass through {ring.stages_in_flight} slot(s) of {stage.bytes} bytes, "
            f"prefetched in {ring.prefetch.value}"
        ]
        if fitted != asked:
            notes.append(
                f"the ring was fitted from depth {asked.stages_in_flight} to {fitted.stages_in_flight}: it would take "
                f"{asked.bytes(stage.bytes)} bytes, and {self.hardware.name} leaves it {self.room}"
            )
        if ring != fitted:
            notes.append(f"register prefetch was declined: {fitted.obstacle(operands, self.threads)}")
        for note in notes:
            self.function.note("ring", note, loop.location)
        return ring


class _Walk:
    """One loop's two schedules. Step s lives in slot s mod depth, where the ring's cursor stands in that step."""

    def __init__(self, rewriter: _Rings, loop: Op, stage: Stage, ring: Value, trips: Value) -> None:
        self.rewriter, self.b = rewriter, rewriter.b
        self.loop, self.stage, self.ring, self.trips = loop, stage, ring, trips
        self.depth = ring.shape[0]

    def through_slots(self, carried: Sequence[Value]) -> Sequence[Value]:
        lead = self.depth - 1

        def start(step: Value) -> list[Value]:
            self.fill(step, ahead=0)
            self.rotate()
            return []

        def turn(step: Value, *values: Value) -> list[Value]:
            if lead:
                self.wait(pending=lead - 1)
            self.fill(self.b.add(step, lead), ahead=lead)
            if not lead:
                self.wait(pending=0)
            yields = self.compute(step, values)
            self.rotate()
            return yields

        if lead:
            self.b.for_(lead, [], start)
            self.rotate()
        return self.b.for_(self.trips, carried, turn, **self.loop.attrs)

    def through_registers(self, carried: Sequence[Value]) -> Sequence[Value]:
        def put(tiles: list[Value], ahead: int) -> None:
            for slot, tile in zip(self.slots(ahead), tiles):
                self.b.effect("write", [slot, tile])

        def turn(step: Value, *values: Value) -> list[Value]:
            coming = self.fetch(self.b.add(step, 1))
            yields = self.compute(step, values)
            put(coming, ahead=1)
            self.rotate()
            return yields

        self.b.if_(self.b.map("gt", self.trips, 0), lambda: put(self.fetch(self.b.const(0)), ahead=0))
        return self.b.for_(self.trips, carried, turn, **self.loop.attrs)

    def slots(self, ahead: int) -> list[Value]:
        places = zip(self.stage.fills, self.stage.offsets)
        return [self.b.op("slot", [self.ring], fill.buffer, ahead=ahead % self.depth, offset=at) for fill, at in places]

    def rotate(self) -> None:
        if self.depth > 1:
            self.b.effect("rotate", [self.ring])

    def aim(self, step: Value) -> None:
        """Computes the loads' operands for another step than the current one."""
        self.rewriter.renamed[self.loop.blocks[0].args[0]] = step
        for op in self.stage.addressing:
            self.rewriter.renamed.update(
                zip(op.results, self.rewriter.copy(op, [*map(self.rewriter.new, op.operands)]))
            )

    def fill(self, step: Value, ahead: int) -> None:
        def issue() -> None:
            self.aim(step)
            for fill, slot in zip(self.stage.fills, self.slots(ahead)):
                self.rewriter.issue(fill, slot)

        self.b.if_(self.b.map("lt", step, self.trips), issue)
        if any(fill.is_async for fill in self.stage.fills):
            self.b.effect("commit")  # even an empty group, or the count that `wait` takes would be wrong near the end

    def wait(self, pending: int) -> None:
        if copies := [(slot, fill) for slot, fill in zip(self.slots(0), self.stage.fills) if fill.is_async]:
            self.rewriter.wait(copies, pending)

    def fetch(self, step: Value) -> list[Value]:
        loads = [fill.load for fill in self.stage.fills]

        def load() -> list[Value]:
            self.aim(step)
            return [self.rewriter.copy(op, [*map(self.rewriter.new, op.operands)])[0] for op in loads]

        def nothing() -> list[Value]:
            return [self.b.op("const", (), op.result.type, value=0) for op in loads]

        return list(self.b.if_(self.b.map("lt", step, self.trips), load, nothing))

    def compute(self, step: Value, carried: Sequence[Value]) -> list[Value]:
        for fill, slot in zip(self.stage.fills, self.slots(0)):
            if fill.alloc:
                self.rewriter.renamed[fill.alloc.result] = slot
            else:
                self.rewriter.arrivals[fill.load] = slot
        return self.rewriter.inline(self.loop.blocks[0], [step, *carried])
