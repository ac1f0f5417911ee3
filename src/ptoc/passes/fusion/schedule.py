"""Nests the loops of a region, and records what each of them cuts.

Values are asked for from the results backwards, each with a loop for every position. A value that is asked for with
other loops is built again. Sums share a loop if they run over one mode in one scope and neither needs the other.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import count
from string import ascii_lowercase
from typing import NamedTuple

from ptoc.frontend.arrays.graph import Node
from ptoc.passes.fusion.modes import Modes
from ptoc.passes.fusion.regions import Region, Store
from ptoc.passes.slicing.assignment import DagScopeLevel, LoopId, Occurrence, SlicedModeAssignment

MAX_LOOPS = 48


class Binding(Enum):
    WHOLE = "whole"
    GRID = "grid"
    SERIAL = "serial"


class TooManyLoops(Exception):
    """So much would be computed again that the region is better cut."""


@dataclass(eq=False)
class Loop:
    mode: int
    parent: Loop | None  # the serial loop around it
    on_grid: bool = False
    stage: int = 0  # the longest chain of loops that must end before it, itself included
    id: LoopId = -1

    @property
    def nest(self) -> list[Loop]:
        return [*self.parent.nest, self] if self.parent else [self]


@dataclass(eq=False)
class Build:
    """One place where a node is computed or, with `store`, written to memory."""

    node: Node
    loops: tuple[Loop | None, ...]  # for each label; None where it is whole
    store: Store | None = None
    operands: list[Build] = field(default_factory=list)
    name: str = ""
    reads: list[Occurrence] = field(default_factory=list)  # one for each leg

    def __post_init__(self) -> None:
        self.scope = innermost(self.loops)
        self.partial = [loop for loop in self.loops[self.node.rank :] if loop]  # outermost first


Item = Loop | Build


class Schedule(NamedTuple):
    loops: list[Loop]  # by id
    body: dict[Loop | None, list[Item]]  # what runs in each serial loop, and under None in the block itself
    assignment: SlicedModeAssignment


def innermost(loops: Sequence[Loop | None]) -> Loop | None:
    return max((loop for loop in loops if loop and not loop.on_grid), key=lambda loop: len(loop.nest), default=None)


def schedule(region: Region, modes: Modes, bindings: Sequence[Binding]) -> Schedule:
    scheduler = _Scheduler(region, modes, bindings)
    body = scheduler.order()
    items = list(_walk(body, None))
    loops = [*scheduler.grid, *(item for item in items if isinstance(item, Loop))]
    for number, loop in enumerate(loops):
        loop.id = number
    builds = [item for item in items if isinstance(item, Build) and not item.store]
    _name(builds, {node.name or "" for node in region.nodes})
    for build in builds:
        enclosing = [loop.id for loop in (*scheduler.grid, *(build.scope.nest if build.scope else ()))]
        for leg, operand in enumerate(build.operands):
            carried = [(loop.id,) if loop else () for loop in operand.loops[: operand.node.rank]]
            build.reads.append(Occurrence(operand.name, build.name, leg, carried, enclosing))
    reads = (read for build in builds for read in build.reads)
    return Schedule(loops, body, SlicedModeAssignment.record(_levels(loops, modes), reads))


class _Scheduler:
    def __init__(self, region: Region, modes: Modes, bindings: Sequence[Binding]) -> None:
        self.modes, self.bindings = modes, bindings
        self.stages: dict[Node, int] = {}
        for node in region.nodes:
            is_looped = any(bindings[modes.summed[node, label]] is not Binding.WHOLE for label in node.summed)
            self.stages[node] = is_looped + max((self.stages[read.node] for read in node.reads), default=0)
        self.roots: dict[Loop | None, dict[Item, None]] = defaultdict(dict)  # what each scope exists for
        self.needs: dict[Item, dict[Item, None]] = defaultdict(dict)
        self.builds: dict[tuple[Node, tuple[Loop | None, ...]], Build] = {}
        self.summing: dict[tuple[Loop | None, int, int], Loop] = {}
        self.grid = [Loop(mode, None, True) for mode in modes.external if bindings[mode] is Binding.GRID]
        external, parent = {loop.mode: loop for loop in self.grid}, None
        for mode in modes.external:
            if bindings[mode] is Binding.SERIAL:
                external[mode] = parent = Loop(mode, parent)
                self.roots[parent.parent][parent] = None
        self.pending: list[Build] = []
        for store in region.stores:
            build = Build(store.node, tuple(map(external.get, modes.of_result(store))), store)
            self.roots[build.scope][build] = None
            self.link(build, self.ask(store.node, build.loops))
        while self.pending:
            build = self.pending.pop()
            for read in build.node.reads:
                self.link(build, self.ask(read.node, tuple(build.loops[label] for label in read.labels)))

    def ask(self, node: Node, positions: tuple[Loop | None, ...]) -> Build:
        if (node, positions) not in self.builds:
            build = Build(node, (*positions, *self.open_loops(node, innermost(positions))), name=node.name or "")
            nested: list[Item] = [*build.partial[1:], build]
            for loop, inner in zip(build.partial, nested):
                self.roots[loop][inner] = None
            self.builds[node, positions] = build
            self.pending.append(build)
        return self.builds[node, positions]

    def open_loops(self, node: Node, parent: Loop | None) -> Iterator[Loop | None]:
        for label in node.summed:
            mode, stage = self.modes.summed[node, label], self.stages[node]
            if self.bindings[mode] is Binding.WHOLE:
                yield None
                continue
            parent = self.summing.setdefault((parent, mode, stage), Loop(mode, parent, stage=stage))
            if len(self.summing) > MAX_LOOPS:
                raise TooManyLoops
            yield parent

    def link(self, reader: Build, operand: Build) -> None:
        """The reader, or the loop around it that shares a scope with the operand, comes after the operand."""
        reader.operands.append(operand)
        if operand.node.kind != "leaf":
            source: Item = operand.partial[0] if operand.partial else operand
            home = _scope_of(source)
            item: Item = reader
            while (scope := _scope_of(item)) and scope is not home:
                item = scope
            self.needs[item][source] = None

    def order(self) -> dict[Loop | None, list[Item]]:
        """Everything as late as it can be, and so live for as short a time; what needs the most loops comes first."""

        def stage(item: Item) -> int:
            return item.stage if isinstance(item, Loop) else self.stages[item.node]

        body: dict[Loop | None, list[Item]] = {}
        for scope, roots in self.roots.items():
            placed: dict[Item, None] = {}
            pending = list(reversed(roots))
            while pending:
                if missing := [need for need in self.needs[pending[-1]] if need not in placed]:
                    pending += sorted(missing, key=stage, reverse=True)[::-1]
                else:
                    placed[pending.pop()] = None
            body[scope] = list(placed)
        return body


def _scope_of(item: Item) -> Loop | None:
    return item.parent if isinstance(item, Loop) else item.scope


def _walk(body: dict[Loop | None, list[Item]], scope: Loop | None) -> Iterator[Item]:
    for item in body[scope]:
        yield item
        if isinstance(item, Loop):
            yield from _walk(body, item)


def _name(builds: Sequence[Build], taken: set[str]) -> None:
    """A value that is built several times is Sa, Sb and so on."""
    times = Counter(build.node for build in builds)
    for build in builds:
        if times[build.node] > 1:
            suffixes = (letter * length for length in count(1) for letter in ascii_lowercase)
            build.name = next(name for suffix in suffixes if (name := build.name + suffix) not in taken)
            taken.add(build.name)


def _levels(loops: Sequence[Loop], modes: Modes) -> Iterator[DagScopeLevel]:
    """The grid is one group. Serial loops at one depth are another, in which those over one mode are passes of one."""
    slots: dict[int, dict[int, int]] = defaultdict(dict)
    passes: Counter[tuple[int, int]] = Counter()
    spaces: dict[int, str] = {}
    for loop in loops:
        depth = 0 if loop.on_grid else len(loop.nest)
        slot = slots[depth].setdefault(loop.mode, len(slots[depth]))
        space = spaces.setdefault(modes.all[loop.mode].space, f"s{len(spaces)}")
        yield DagScopeLevel(space, depth, slot, slot if loop.on_grid else 0, passes[depth, slot], loop.on_grid)
        passes[depth, slot] += 1
