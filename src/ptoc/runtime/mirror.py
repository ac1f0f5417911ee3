"""A private copy, on the host, of the memory that a call works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ptoc.runtime import cuda
from ptoc.runtime.arrays import Array
from ptoc.runtime.libraries import stream_finder

_ALIGNMENT = 256


class Mirror:
    """Keeps strides, alignment and overlap. The pages between a sparse host array's elements are never touched."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._stream = stream_finder(arrays) if arrays and arrays[0].device is not None else None
        self._regions: list[tuple[range, np.ndarray, int]] = []  # each with its copy, and how far away that lies
        for span in merged_spans(arrays):
            memory = np.zeros(len(span) + _ALIGNMENT, np.uint8)
            start = memory.ctypes.data + (span.start - memory.ctypes.data) % _ALIGNMENT
            self._regions.append((span, memory, start - span.start))
        for array in {(each.pointer, each.shape, each.strides, each.dtype): each for each in arrays}.values():
            self._copy(self(array), array)

    def __call__(self, array: Array) -> Array:
        """The copy of an array, or of a view of one."""
        start = array.span.start
        for span, memory, shift in self._regions if array.size else ():
            if start in span:
                return replace(array, owner=memory, pointer=array.pointer + shift, device=None)
        nothing = np.empty(0)
        return replace(array, owner=nothing, pointer=nothing.ctypes.data, device=None)

    def write_back(self, array: Array) -> None:
        self._copy(array, self(array))

    def _copy(self, destination: Array, source: Array) -> None:
        if self._stream is None:
            once = tuple(slice(None if stride else 1) for stride in source.strides)
            replace(destination, readonly=False).bits()[*once, ...] = source.bits()[*once, ...]
        else:
            index = source.device if destination.device is None else destination.device
            assert index is not None
            cuda.device(index).copy(destination.span.start, source.span.start, len(source.span), self._stream())


def merged_spans(arrays: Sequence[Array]) -> list[range]:
    """The ranges of addresses that these arrays cover, with those that intersect joined."""
    merged: list[range] = []
    for span in sorted((array.span for array in arrays if array.size), key=lambda span: span.start):
        if merged and span.start < merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return merged
