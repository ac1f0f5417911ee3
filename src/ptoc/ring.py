"""Stage rings: how many steps of a loop have room in shared memory, and where the coming one waits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import ClassVar, NamedTuple

from ptoc.errors import Error, checked_count
from ptoc.isa.dtypes import DType, hf32, tf32
from ptoc.targets import VECTOR_BYTES, Target

MAX_PREFETCHED_SCALARS = 128  # for each thread


class Prefetch(Enum):
    IN_SLOTS = "slots"  # the coming stage is written into its own slot before the current one is computed
    IN_REGISTERS = "registers"  # each thread holds its share of it while the current one is computed


class StagedOperand(NamedTuple):
    """One tile of a stage."""

    dtype: DType
    elements: int

    @property
    def is_plain(self) -> bool:
        """False for the types that a fill reads as words and converts."""
        return self.dtype.bits >= 8 and self.dtype not in (tf32, hf32)

    def share(self, threads: int) -> int:
        """The most scalars that one thread moves, at any vector width."""
        widths = (1 << log for log in range((VECTOR_BYTES // self.dtype.bytes).bit_length()))
        return max(-(-self.elements // (width * threads)) * width for width in widths)


@dataclass(frozen=True)
class StageRing:
    stages_in_flight: int
    prefetch: Prefetch = Prefetch.IN_SLOTS

    SINGLE: ClassVar[StageRing]
    DOUBLE: ClassVar[StageRing]
    TRIPLE: ClassVar[StageRing]
    SINGLE_THROUGH_REGISTERS: ClassVar[StageRing]
    DOUBLE_THROUGH_REGISTERS: ClassVar[StageRing]

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages_in_flight", checked_count("a ring's depth", self.stages_in_flight))
        if not isinstance(self.prefetch, Prefetch):
            raise Error(f"a ring's prefetch is Prefetch.IN_SLOTS or Prefetch.IN_REGISTERS, not {self.prefetch!r}")

    def __str__(self) -> str:
        """A suffix for a variant's name."""
        depth = f" stages_in_flight={self.stages_in_flight}" if self.stages_in_flight > 1 else ""
        return depth + (" prefetch=registers" if self.prefetch is Prefetch.IN_REGISTERS else "")

    def bytes(self, stage_bytes: int) -> int:
        return self.stages_in_flight * stage_bytes

    def resolve(self, hw: Target | str | None, operands: Sequence[tuple[DType, int]], threads: int) -> StageRing:
        """The ring that runs these (type, element count) operands: this one, or its twin that prefetches in slots.

        Every target has the same widest load, so `hw` does not change the answer.
        """
        return replace(self, prefetch=Prefetch.IN_SLOTS) if self.obstacle(operands, threads) else self

    def obstacle(self, operands: Sequence[tuple[DType, int]], threads: int) -> str | None:
        """Why this ring cannot prefetch these operands in registers, if it asks to and cannot."""
        if self.prefetch is Prefetch.IN_SLOTS:
            return None
        if self.stages_in_flight > 2:
            return "registers hold one stage ahead, so a third slot would stay empty"
        staged = [StagedOperand(*operand) for operand in operands]
        if converted := [operand.dtype for operand in staged if not operand.is_plain]:
            return f"{converted[0]} has no plain storage type"
        if (scalars := sum(operand.share(threads) for operand in staged)) > MAX_PREFETCHED_SCALARS:
            return f"a thread would hold {scalars} scalars, and the limit is {MAX_PREFETCHED_SCALARS}"
        return None

    def fit(self, stage_bytes: int, budget: int) -> StageRing:
        """This ring, made as much shallower as it must be to fit in `budget` bytes."""
        if stage_bytes > budget:
            raise Error(f"one stage needs {stage_bytes} bytes of shared memory, and only {budget} are free")
        return replace(self, stages_in_flight=min(self.stages_in_flight, budget // max(stage_bytes, 1)))


StageRing.SINGLE = StageRing(1)
StageRing.DOUBLE = StageRing(2)
StageRing.TRIPLE = StageRing(3)
StageRing.SINGLE_THROUGH_REGISTERS = StageRing(1, Prefetch.IN_REGISTERS)
StageRing.DOUBLE_THROUGH_REGISTERS = StageRing(2, Prefetch.IN_REGISTERS)
