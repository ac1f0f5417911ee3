"""The modes of a region: each has one tile size, and is either kept whole or cut by loops."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from math import prod
from typing import NamedTuple

from ptoc.frontend.arrays.graph import Node, Window
from ptoc.passes.fusion.regions import Region, Store, longest_summed

THIN = 8  # a product with fewer rows or columns than this has no use for tensor cores


class Layout(NamedTuple):
    """What is known of the arguments."""

    adjacent: Mapping[str, int | None]  # the axis along which each one's elements are neighbours in memory
    symmetric: frozenset[str] = frozenset()  # those that equal their transpose in the last two axes

    def adjacent_position(self, window: Window) -> int | None:
        axis = self.adjacent[window.source] if isinstance(window.source, str) else len(window.start) - 1
        unit = tuple(int(other == axis) for other in range(len(window.start)))
        return window.steps.index(unit) if unit in window.steps else None

    def symmetric_positions(self, leaf: Node) -> tuple[int, ...]:
        """Two positions that may be swapped, if the leaf is a square on the diagonal of a symmetric argument."""
        source, start, steps = leaf.op
        if source not in self.symmetric or start[-1] != start[-2]:
            return ()
        moving = tuple(at for at, step in enumerate(steps) if any(step[-2:]))
        if len(moving) != 2 or len({leaf.shape[at] for at in moving}) != 1:
            return ()
        first, second = (steps[at] for at in moving)
        return moving if second == (*first[:-2], first[-1], first[-2]) else ()


class Sides(NamedTuple):
    """A product's labels, by the part that they play in a batch of matrix products."""

    batch: list[int]
    rows: list[int]
    columns: list[int]
    depth: list[int]

    @staticmethod
    def of(product: Node) -> Sides:
        left, right = (read.labels for read in product.reads[:2])
        kept = range(product.rank)
        return Sides(
            [label for label in kept if label in left and label in right],
            [label for label in kept if label in left and label not in right],
            [label for label in kept if label in right and label not in left],
            list(product.summed),
        )


def is_matrix_product(node: Node) -> bool:
    if node.kind != "product":
        return False
    return all(prod(node.extents[label] for label in side) >= THIN for side in Sides.of(node)[1:3])


class Mode(NamedTuple):
    space: int  # the same for modes that operations tie together
    extent: int
    is_external: bool  # the result has it; otherwise it is summed over
    is_single: bool = False  # each block takes one index of it
    is_chunk: bool = False  # it runs over one part of a split sum
    is_repeating: bool = False  # some sum lacks it, and would be repeated by each block along it


class Modes:
    """In the order of `tiles=`: the result's modes that every product has, the summed ones, then the rest."""

    def __init__(self, region: Region) -> None:
        self._spaces = _Spaces(region)
        main, space = region.stores[0].node, self._spaces.of
        sums = [node for node in reversed(region.nodes) if node.is_sum]

        def lacks(node: Node, wanted: int) -> bool:
            return all(space(node, at) != wanted for at in range(node.rank))

        batch = {space(node, at) for node in sums if is_matrix_product(node) for at in Sides.of(node).batch}
        early: dict[Hashable, Mode] = {}
        late: dict[Hashable, Mode] = {}
        for at, extent in enumerate(main.shape):
            own = space(main, at)
            lacking = [node.kind for node in sums if lacks(node, own)]
            is_single = own in batch or (at == 0 and region.chunk > 0)
            (late if "product" in lacking else early)[at] = Mode(own, extent, True, is_single, False, bool(lacking))
        keys: dict[tuple[Node, int], Hashable] = {}
        for node in sums:
            for label in node.summed:
                is_chunk = node is main and region.chunk > 0 and label == longest_summed(node)
                extent = region.chunk if is_chunk else node.extents[label]
                keys[node, label] = key = (space(node, label), is_chunk)
                early.setdefault(key, Mode(key[0], extent, False, key[0] in batch and not is_chunk, is_chunk))
        numbers = {key: number for number, key in enumerate(early | late)}
        self.all = list((early | late).values())
        self.summed = {place: numbers[key] for place, key in keys.items()}
        self.external = [numbers[at] for at in range(main.rank)]

    def of_result(self, store: Store) -> list[int]:
        """For each position of a stored value, one of the largest result's modes. Any of the same extent is right."""
        free, chosen = list(self.external), []
        for at, extent in enumerate(store.node.shape):
            fitting = [mode for mode in free if self.all[mode].extent == extent]
            tied = [mode for mode in fitting if self.all[mode].space == self._spaces.of(store.node, at)]
            chosen.append((tied or fitting)[0])
            free.remove(chosen[-1])
        return chosen


class _Spaces:
    """Union-find over (node, label). A space only suggests which loops may fuse; it never decides what a read takes."""

    def __init__(self, region: Region) -> None:
        self.first: dict[Node, int] = {}
        self.parents: list[int] = []
        for node in region.nodes:
            self.first[node] = len(self.parents)
            self.parents += range(len(self.parents), len(self.parents) + len(node.extents))
            for read in node.reads:
                for position, label in enumerate(read.labels):
                    self.parents[self.of(node, label)] = self.of(read.node, position)

    def of(self, node: Node, label: int) -> int:
        at, parents = self.first[node] + label, self.parents
        while parents[at] != at:
            parents[at] = parents[parents[at]]
            at = parents[at]
        return at
