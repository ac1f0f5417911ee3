"""Chooses which modes are kept whole, which run on the grid and which in turn, and in what sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ptoc.passes.fusion.cells import build_table
from ptoc.passes.fusion.cost import Estimate, Estimator, Machine, padded
from ptoc.passes.fusion.modes import Layout, Mode, Modes, is_matrix_product
from ptoc.passes.fusion.regions import Region
from ptoc.passes.fusion.schedule import Binding, TooManyLoops, schedule

LARGEST_PRODUCT_TILE = 256
LARGEST_STREAMED_TILE = 8192
LONGEST_WHOLE = 1 << 15
SHORT = 16  # the search starts with modes up to this length whole
MAX_CHOICES = 4096  # of sizes, tried at once

Bindings = tuple[Binding, ...]


class Tiling(NamedTuple):
    bindings: Bindings  # for each mode
    sizes: tuple[int, ...]
    estimate: Estimate


def choose_tiling(region: Region, layout: Layout, machine: Machine, fixed: Sequence[int | None] = ()) -> Tiling:
    """Changes one binding at a time while that helps. `fixed` gives the sizes of the first modes."""
    modes = Modes(region)
    largest = LARGEST_PRODUCT_TILE if any(map(is_matrix_product, region.nodes)) else LARGEST_STREAMED_TILE
    given = [*fixed, *[None] * len(modes.all)]
    allowed = [_bindings(mode, size) for mode, size in zip(modes.all, given)]
    sizes = [[size] if size else _sizes(mode, largest) for mode, size in zip(modes.all, given)]

    @cache
    def best_sizes(bindings: Bindings) -> Tiling:
        try:
            table = build_table(schedule(region, modes, bindings), layout)
        except TooManyLoops:
            return Tiling(bindings, (), Estimate(math.inf, 0, 0))
        whole = ([padded(mode.extent)] for mode in modes.all)
        choices = _thinned([all_ if how is Binding.WHOLE else cut for how, cut, all_ in zip(bindings, sizes, whole)])
        grids = _combinations(choices)
        estimate = Estimator(table, modes, layout, grids).estimate(region, machine)
        at = int(np.argmin(estimate.time))
        chosen = Estimate(*(float(np.ravel(number)[at if np.size(number) > 1 else 0]) for number in estimate))
        return Tiling(bindings, tuple(int(np.ravel(grid)[at if np.size(grid) > 1 else 0]) for grid in grids), chosen)

    best = best_sizes(tuple(options[0] for options in allowed))
    while True:
        tried = map(best_sizes, _neighbours(best.bindings, allowed, modes.all))
        better = min(tried, key=lambda tiling: tiling.estimate.time, default=best)
        if not better.estimate.time < best.estimate.time:
            return best
        best = better


def _bindings(mode: Mode, size: int | None) -> list[Binding]:
    """The ways to run a mode, the likeliest first."""
    cut = [Binding.GRID, *[Binding.SERIAL] * mode.is_repeating] if mode.is_external else [Binding.SERIAL]
    if mode.is_chunk or (size is None and mode.is_single):
        return cut[:1]
    if size is not None:
        return [Binding.WHOLE] if size >= mode.extent else cut
    return [Binding.WHOLE, *cut] if mode.extent <= SHORT else cut + [Binding.WHOLE] * (mode.extent <= LONGEST_WHOLE)


def _sizes(mode: Mode, largest: int) -> list[int]:
    most = 1 if mode.is_single else min(largest, mode.extent - (not mode.is_chunk))
    return [1 << power for power in range(most.bit_length())]


def _thinned(choices: list[list[int]]) -> list[list[int]]:
    while math.prod(map(len, choices)) > MAX_CHOICES:
        longest = max(range(len(choices)), key=lambda at: len(choices[at]))
        own = choices[longest]
        choices[longest] = own[:1] + own[2:] if len(own) > 2 else own[:1]  # size 1 stays, since it always fits
    return choices


def _combinations(choices: Sequence[Sequence[int]]) -> list[np.ndarray | int]:
    """For each mode, its size in every combination; or its one size."""
    varied = [np.array(own, float) for own in choices if len(own) > 1]
    grids = (grid.ravel() for grid in np.meshgrid(*varied, indexing="ij"))
    return [next(grids) if len(own) > 1 else own[0] for own in choices]


def _neighbours(now: Bindings, allowed: Sequence[Sequence[Binding]], modes: Sequence[Mode]) -> Iterator[Bindings]:
    """One mode run another way, or all the modes of one space kept whole."""
    for at, options in enumerate(allowed):
        yield from ((*now[:at], option, *now[at + 1 :]) for option in options)
    for space in dict.fromkeys(mode.space for mode in modes):
        can = (mode.space == space and Binding.WHOLE in options for mode, options in zip(modes, allowed))
        yield tuple(Binding.WHOLE if is_whole else how for is_whole, how in zip(can, now))
