"""What the compiler hands to the runtime: plain data, so that it can be cached on disk."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ptoc.ir.arguments import Source
from ptoc.ir.core import Note
from ptoc.isa.dtypes import DType
from ptoc.ring import StageRing


class Parameter(NamedTuple):
    """One parameter of the PTX entry. Pointers, extents and strides (in bytes) are passed as `dtype` too."""

    name: str  # in the PTX
    source: Source
    dtype: DType


class Slot(NamedTuple):
    """A range of the block's shared memory. Slots that are never live together may overlap."""

    name: str
    offset: int
    bytes: int


@dataclass(frozen=True)
class Binary:
    ptx: str
    entry: str
    target: str
    parameters: tuple[Parameter, ...]  # only those that the code reads
    threads: int
    shared_bytes: int
    ring: StageRing | None  # as resolved and fitted; None if no loop stages anything
    slots: tuple[Slot, ...]
    notes: tuple[Note, ...]
    ir: str = ""  # the final IR, if it was asked for
