"""The keys of slices. Reads with equal keys take the same piece of the same value, and so share it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ptoc.isa.dtypes import DType
from ptoc.passes.slicing.assignment import Cuts, LoopId


class SliceKey(NamedTuple):
    value: str
    colours: Cuts  # the loops that cut each position; none if it is whole
    dtype: DType
    offsets: Hashable = None  # whatever else tells slices of one colour apart: k from k + 1

    def __str__(self) -> str:
        return f"{self.value}[{','.join('+'.join(map(str, loops)) or '*' for loops in self.colours)}]"

    @property
    def loops(self) -> list[LoopId]:
        """Outermost first. The slice lives just inside the last."""
        return sorted(loop for loops in self.colours for loop in loops)

    def canonical(self, symmetric: Sequence[int]) -> tuple[SliceKey, tuple[int, ...]]:
        """The least key among those of a value whose `symmetric` positions may be permuted.

        Position i of that slice is position order[i] of this one.
        """
        order = list(range(len(self.colours)))
        for position, source in zip(symmetric, sorted(symmetric, key=self.colours.__getitem__)):
            order[position] = source
        return self._replace(colours=tuple(self.colours[position] for position in order)), tuple(order)
