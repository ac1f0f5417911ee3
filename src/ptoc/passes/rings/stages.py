"""What a loop's stage holds: the loads that can be made some steps early, and how each reaches its slot."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from math import copysign
from typing import NamedTuple

from ptoc.ir import Function, Op, Space, Type, Value
from ptoc.ir.effects import Aliases, written_arrays
from ptoc.ir.layout import Storage
from ptoc.ir.ops import KINDS, LOOPS, Access, View
from ptoc.ir.widths import aligned_width

MIN_COPY_BYTES = 4


class Fill(NamedTuple):
    load: Op
    buffer: Type
    alloc: Op | None  # set if the load goes straight to a buffer; else its readers want registers
    moves: tuple[Op, ...]  # the operations that filling the buffer replaces
    obstacle: str | None  # why cp.async cannot do it

    @property
    def is_async(self) -> bool:
        return self.obstacle is None

    @property
    def name(self) -> str:
        return View.of(self.load.operands[0]).array or "a tile"


@dataclass
class Stage:
    fills: list[Fill]
    addressing: list[Op]  # the loop's operations that the loads depend on, in order

    def __post_init__(self) -> None:
        self.offsets, end = [], 0
        storages = [fill.buffer.layout for fill in self.fills if isinstance(fill.buffer.layout, Storage)]
        for storage in storages:
            self.offsets.append(-(-end // storage.alignment) * storage.alignment)
            end = self.offsets[-1] + storage.bytes
        alignment = max(storage.alignment for storage in storages)
        self.bytes = -(-end // alignment) * alignment
        self.names = " and ".join(dict.fromkeys(fill.name for fill in self.fills))


class StageFinder:
    def __init__(self, function: Function, report: Function, threads: int, stage_everything: bool) -> None:
        self.report = report
        self.threads = threads
        self.stage_everything = stage_everything
        self.aliases = Aliases(function)
        self.readers: dict[Value, list[Op]] = defaultdict(list)
        for op in function.body.walk():
            for value in (*op.operands, *(value for block in op.blocks for value in block.yields)):
                self.readers[value].append(op)

    def fill(self, load: Op) -> Fill:
        tile, access = load.result, Access.of(load.operands)
        width = aligned_width(access, tile.shape)
        readers = self.readers[tile]
        alloc = readers[0].operands[0].made_by("alloc") if [op.name for op in readers] == ["write"] else None
        storage = alloc.result.storage if alloc else Storage.swizzled(tile.shape, tile.dtype.bytes, width.axis)
        run = min(width.elements, tile.layout.run(width.axis, tile.shape[width.axis]))
        obstacle = None
        if access.data.constant != 0 or copysign(1, access.data.constant) < 0:
            obstacle = "it fills with something other than zero"
        elif run * tile.dtype.bytes < MIN_COPY_BYTES or (run > 1 and storage.columns[width.axis] != tile.dtype.bytes):
            obstacle = f"fewer than {MIN_COPY_BYTES} bytes are adjacent and aligned ({width.limit or 'a small tile'})"
        buffer = Type(tile.dtype, tile.shape, Space.SHARED, storage)
        fill = Fill(load, buffer, alloc, (load, alloc, readers[0]) if alloc else (), obstacle)
        if alloc and obstacle:
            self.report.note("copies", f"{fill.name} is not copied by cp.async: {obstacle}", load.location)
        return fill

    def stage(self, loop: Op) -> Stage | None:
        body = loop.blocks[0]
        multiplies = any(op.name == "dot" for op in body.ops)
        if not (multiplies or self.stage_everything):
            return None
        if any(inner.name == "load" for op in body.ops if op.name in LOOPS for inner in op.walk()):
            return None  # the inner loop has the ring
        written, inside = written_arrays(body.walk()), set(body.ops)
        fills, addressing = list[Fill](), set[Op]()
        for fill in (self.fill(op) for op in body.ops if op.name == "load"):
            if not self.is_worth_staging(fill):
                continue
            needs = self.dependencies(fill.load, loop, inside, written)
            if isinstance(needs, str):
                self.report.note("ring", f"{fill.name} is not prefetched: {needs}", fill.load.location)
            elif not any(other.load in needs for other in fills):
                fills.append(fill)
                addressing |= needs
        return Stage(fills, [op for op in body.ops if op in addressing]) if fills else None

    def is_worth_staging(self, fill: Fill) -> bool:
        tile = fill.load.result
        is_own = all(digit.axis is not None for digit in tile.layout.warps)
        is_large = tile.type.bytes >= self.threads * MIN_COPY_BYTES
        return fill.alloc is not None or (is_own and is_large and (fill.is_async or self.stage_everything))

    def dependencies(self, load: Op, loop: Op, inside: set[Op], written: set[str | None]) -> set[Op] | str:
        """The loop's operations that must be repeated to make this load early, or why it cannot be."""
        found, pending = set(), [load]
        while pending:
            op = pending.pop()
            if op.name == "load" and self.aliases.is_written(op.operands[0], written):
                return "the loop may write what it reads"
            if op.name != "load" and (KINDS[op.name].effect or KINDS[op.name].is_placed):
                return "its address takes more than arithmetic and loads to find"
            for value in op.operands:
                if value in loop.blocks[0].args[1:]:
                    return "its address depends on a value that the loop carries"
                if value.op in inside and value.op not in found:
                    found.add(value.op)
                    pending.append(value.op)
        return found
