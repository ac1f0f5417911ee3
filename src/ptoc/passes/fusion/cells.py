"""The cell table: every form that a value takes in a kernel, where it lives, and who reads it.

It is built from the slicing facts, and the code that is emitted only follows it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from ptoc.errors import InternalError
from ptoc.frontend.arrays.graph import Node
from ptoc.passes.fusion.modes import Layout
from ptoc.passes.fusion.regions import Store
from ptoc.passes.fusion.schedule import Build, Loop, Schedule
from ptoc.passes.slicing.assignment import Cuts, LoopId, Occurrence, SlicedModeAssignment
from ptoc.passes.slicing.keys import SliceKey


class Origin(Enum):
    LEAF = "load"
    BUILD = "build"
    SUM = "sum"  # assembled from the turns of the loops over which its source is partial
    SCATTER = "store"  # assembled in memory


class Source(NamedTuple):
    cell: Cell
    order: tuple[int, ...]  # position i of the cell is position order[i] of the read
    read: Occurrence | None = None  # None for an assemble


@dataclass(eq=False, repr=False)
class Cell:
    node: Node
    key: SliceKey
    origin: Origin
    scope: LoopId | None  # the innermost serial loop around it
    loops: tuple[LoopId | None, ...]  # for each position and, in a build, each label that it sums over
    sources: list[Source] = field(default_factory=list)
    reads: int = 0
    store: Store | None = None

    @property
    def partial(self) -> list[LoopId]:
        """The loops over which it is still a partial sum, outermost first."""
        return [loop for loop in self.loops[self.node.rank :] if loop is not None]


@dataclass
class CellTable:
    assignment: SlicedModeAssignment
    modes: list[int]  # of each loop
    parents: list[LoopId | None]  # the serial loop around each
    body: dict[LoopId | None, list[Cell | LoopId]]  # what runs in each serial loop, and under None in the block itself

    @property
    def grid(self) -> list[LoopId]:
        return [loop for loop, level in enumerate(self.assignment.levels) if level.on_grid]

    def nest(self, scope: LoopId | None) -> list[LoopId]:
        """The serial loops around a cell in this scope, outermost first."""
        return [] if scope is None else [*self.nest(self.parents[scope]), scope]

    def cells(self, scope: LoopId | None = None) -> Iterator[Cell]:
        """In the order in which they run."""
        for item in self.body[scope]:
            yield from [item] if isinstance(item, Cell) else self.cells(item)


def build_table(schedule: Schedule, layout: Layout) -> CellTable:
    parents = [_id(loop.parent) for loop in schedule.loops]
    table = CellTable(schedule.assignment, [loop.mode for loop in schedule.loops], parents, {})
    _TableBuilder(schedule, layout, table).fill(None)
    return table


def _id(loop: Loop | None) -> LoopId | None:
    return loop.id if loop else None


def _key(build: Build) -> SliceKey:
    cuts: Cuts = tuple((loop.id,) if loop else () for loop in build.loops[: build.node.rank])
    return SliceKey(build.name, cuts, build.node.dtype)


class _TableBuilder:
    def __init__(self, schedule: Schedule, layout: Layout, table: CellTable) -> None:
        self.schedule, self.layout, self.table = schedule, layout, table
        self.finished: dict[SliceKey, Cell] = {}
        self.open: list[Cell] = []  # partial sums whose loops have not ended

    def fill(self, scope: Loop | None) -> None:
        items = self.table.body[_id(scope)] = []
        for item in self.schedule.body[scope]:
            if isinstance(item, Loop):
                self.fill(item)
                items.append(item.id)
                for cell in [cell for cell in self.open if cell.partial[0] == item.id]:
                    self.open.remove(cell)
                    self.finished[cell.key] = self.assemble(self.read(cell), Origin.SUM, _id(scope))
            elif item.store:
                stored = self.source(item.node, _key(item.operands[0]))
                self.assemble(stored, Origin.SCATTER, _id(scope)).store = item.store
            else:
                self.build(item)

    def build(self, build: Build) -> None:
        cell = Cell(build.node, _key(build), Origin.BUILD, _id(build.scope), tuple(map(_id, build.loops)))
        for operand, read in zip(build.operands, build.reads):
            key = SliceKey(read.value, self.table.assignment.cuts(read), operand.node.dtype)
            cell.sources.append(self.source(operand.node, key)._replace(read=read))
        self.table.body[cell.scope].append(cell)
        if cell.partial:
            self.open.append(cell)
        else:
            self.finished[cell.key] = cell

    def assemble(self, source: Source, origin: Origin, scope: LoopId | None) -> Cell:
        inner = source.cell
        loops = tuple(inner.loops[source.order.index(at)] for at in range(inner.node.rank))
        key = inner.key._replace(colours=tuple(() if loop is None else (loop,) for loop in loops))
        self.table.body[scope].append(cell := Cell(inner.node, key, origin, scope, loops, [source]))
        return cell

    def source(self, node: Node, key: SliceKey) -> Source:
        """Equal keys share one cell. A leaf's is loaded just inside the deepest loop in its key."""
        key, order = key.canonical(self.layout.symmetric_positions(node) if node.kind == "leaf" else ())
        if key not in self.finished:
            if node.kind != "leaf":
                raise InternalError(f"{key} is read, and nothing has built it")
            scope = max((loop for loop in key.loops if loop not in self.table.grid), default=None)
            loops = tuple(loops[0] if loops else None for loops in key.colours)
            self.finished[key] = Cell(node, key, Origin.LEAF, scope, loops)
            self.table.body[scope].append(self.finished[key])
        return self.read(self.finished[key])._replace(order=order)

    def read(self, cell: Cell) -> Source:
        cell.reads += 1
        return Source(cell, tuple(range(cell.node.rank)))
