"""Global memory for the oracle: the host arrays themselves, by their real addresses, so that overlap just works.

Beside the bytes lie those of each element's least and greatest value. They are allocated when first needed, and
the operating system provides only the pages that are touched.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ptoc.isa import dtypes, formats
from ptoc.isa.dtypes import DType
from ptoc.oracle.numerics import Numerics
from ptoc.oracle.queues import Queues
from ptoc.oracle.tiles import Tile, choose, move

_TAGS = {dtype: tag for tag, dtype in enumerate(dtypes.ALL, 1)}


class BadAddress(Exception):
    """An access that no array allows. The interpreters turn it into a `ptoc.Error` with a location."""


class _Region:
    """The bytes of one array, or of several that overlap."""

    def __init__(self, start: int, end: int) -> None:
        self.start, self.end = start, end
        self.written = False
        self.read_only: str | None = None
        self._planes: dict[str, np.ndarray] = {}

    @property
    def is_exact(self) -> bool:
        return "tag" not in self._planes

    def plane(self, name: str, size: int) -> np.ndarray:
        """Words of `size` bytes, one starting at every byte.

        The planes are "data", "low", "high", and "tag": zero for an exact byte, else the code of its element's type.
        """
        length = self.end - self.start
        if name not in self._planes:
            if name == "data":
                self._planes[name] = np.asarray(memoryview((ctypes.c_uint8 * length).from_address(self.start)))
            else:
                self._planes[name] = np.zeros(length, np.uint8)
        return np.ndarray((length - size + 1,), f"u{size}", self._planes[name], strides=(1,))

    def read(self, dtype: DType, offsets: np.ndarray) -> Tile:
        exact = Tile.from_bits(self.plane("data", dtype.bytes)[offsets], dtype)
        if self.is_exact or not (tags := self.plane("tag", dtype.bytes)[offsets]).any():
            return exact
        low, high = (formats.from_bits(self.plane(name, dtype.bytes)[offsets], dtype) for name in ("low", "high"))
        bounded = tags == _tag_word(dtype)
        stored_as_another_type = (tags != 0) & ~bounded
        return choose(bounded, Tile(dtype, exact.data, low, high), exact).unknown_where(stored_as_another_type)

    def write(self, offsets: np.ndarray, tile: Tile) -> None:
        self.written = True
        self.plane("data", tile.dtype.bytes)[offsets] = tile.bits
        if not (tile.is_exact and self.is_exact):
            self.write_ends(offsets, tile)

    def write_ends(self, offsets: np.ndarray, tile: Tile) -> None:
        size = tile.dtype.bytes
        self.plane("tag", size)[offsets] = tile.undecided * _tag_word(tile.dtype)
        for name, plane in zip(("low", "high"), tile.planes[1:]):
            self.plane(name, size)[offsets] = formats.to_bits(plane, tile.dtype)

    def tally(self, name: str, size: int) -> np.ndarray:
        """A float64 for each aligned word of `size` bytes."""
        key = f"{name}{size}"
        if key not in self._planes:
            self._planes[key] = np.zeros((self.end - self.start) // size + 1)
        return self._planes[key]


class Memory:
    """Reads and writes `arrays` in place.

    `types` gives the element type of each array, and `bounds` those that an earlier launch left. Addresses are int64
    arrays that broadcast against masks and data. Those of a 4-bit type count nibbles: 2 * byte address + nibble.
    """

    def __init__(
        self,
        arrays: Mapping[str, np.ndarray],
        types: Mapping[str, DType],
        bounds: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.arrays = dict(arrays)
        self.types = {name: dtypes.u8 if types[name].bits == 4 else types[name] for name in arrays}
        self._given_up: set[_Region] = set()
        self._regions: list[_Region] = []
        for start, end in sorted(byte_bounds(array) for array in arrays.values() if array.size):
            if self._regions and start < self._regions[-1].end:
                self._regions[-1].end = max(end, self._regions[-1].end)
            else:
                self._regions.append(_Region(start, end))
        self._homes = {name: self._region_at(self.address(name)) for name, array in arrays.items() if array.size}
        for name, region in self._homes.items():
            sharers = (other for other, home in self._homes.items() if home is region)
            if not any(self.arrays[other].flags.writeable for other in sharers):
                region.read_only = name
        for name, bound in (bounds or {}).items():
            if name in self._homes and np.any(bound):
                offsets = self._addresses(name) - self._homes[name].start
                self._homes[name].write_ends(offsets, self.contents(name).widened_by(np.asarray(bound)))

    def address(self, name: str) -> int:
        """Where an array's first element lies."""
        return self.arrays[name].ctypes.data

    def contents(self, name: str) -> Tile:
        """A whole array as it is now."""
        return self.load(self.types[name], self._addresses(name))

    def bounds(self) -> dict[str, np.ndarray]:
        """How far a correct kernel's elements may lie from these, for each array that may have been written."""
        bounds = {}
        for name, region in self._homes.items():
            if region in self._given_up or (region.written and region.is_exact):
                bounds[name] = np.broadcast_to(np.inf if region in self._given_up else 0.0, self.arrays[name].shape)
            elif region.written:
                bounds[name] = self.contents(name).bound
        return bounds

    def give_up(self, name: str | None = None) -> None:
        """From now on nothing is known of an array (None: any writable one), as rounding decides what goes where."""
        homes = [self._homes[name]] if name in self._homes else self._regions if name is None else []
        self._given_up.update(region for region in homes if not region.read_only)

    def load(self, dtype: DType, addresses: np.ndarray, mask: Any = True, fill: Tile | None = None) -> Tile:
        """The elements at these addresses where the mask holds, and elsewhere `fill`, or zero bits."""
        addresses, mask = np.broadcast_arrays(addresses, mask)
        if mask.all():
            return self._gather(dtype, addresses.ravel()).move(lambda plane: plane.reshape(mask.shape))
        return _spread(self._gather(dtype, addresses[mask]), mask, fill or Tile.from_bits(0, dtype))

    def store(self, addresses: np.ndarray, tile: Tile, mask: Any = True) -> None:
        """Of several elements with one address the last is kept, and any other is a correct result too."""
        addresses, tile, _ = _active(addresses, tile, mask)
        if not (addresses[1:] > addresses[:-1]).all():
            queues = Queues(addresses)
            addresses, tile = queues.addresses, queues.survivors(tile)
        self._scatter(addresses, tile)

    def atomic(
        self,
        numerics: Numerics,
        kind: str,
        addresses: np.ndarray,
        tile: Tile,
        mask: Any = True,
        expected: Tile | None = None,
        alone: bool = False,
    ) -> Tile:
        """Updates elements by add, min, max, and, or, xor, exch or cas, and gives the old ones, or zero bits.

        Updates of one address come in any order, so the old elements are unknown unless there is one update only and
        this block is `alone` in the launch.
        """
        dtype = tile.dtype
        addresses, tile, mask = _active(addresses, tile, mask)
        if not len(addresses):
            return Tile.from_bits(np.zeros(mask.shape), dtype)
        queues = Queues(addresses)

        def tally(name: str, amounts: np.ndarray) -> np.ndarray:
            totals = amounts.astype(np.float64)
            for region, lanes, offsets in self._locate(queues.addresses, dtype.bytes):
                counts = region.tally(name, dtype.bytes)
                counts[offsets // dtype.bytes] = totals[lanes] = totals[lanes] + counts[offsets // dtype.bytes]
            return totals

        before = self._gather(dtype, queues.addresses)
        found, after = queues.update(numerics, kind, before, tile, expected and _masked(expected, mask), tally)
        self._scatter(queues.addresses, after)
        return _spread(found.unknown_where(not alone), mask, Tile.from_bits(0, dtype))

    def _gather(self, dtype: DType, addresses: np.ndarray) -> Tile:
        if dtype.bits == 4:
            whole = self._gather(dtypes.u8, addresses >> 1)
            return Tile.from_bits(whole.data >> addresses % 2 * 4 & 15, dtype).unknown_where(whole.undecided)
        lanes, parts = [], []
        for region, inside, offsets in self._locate(addresses, dtype.bytes):
            lanes.append(inside)
            parts.append(region.read(dtype, offsets).unknown_where(region in self._given_up))
        if len(parts) <= 1:
            return parts[0] if parts else Tile.from_bits(addresses, dtype)
        return move(lambda *planes: np.concatenate(planes), *parts).pick(np.argsort(np.concatenate(lanes)))

    def _scatter(self, addresses: np.ndarray, tile: Tile) -> None:
        if tile.dtype.bits == 4:
            return self._scatter_nibbles(addresses, tile)
        places = list(self._locate(addresses, tile.dtype.bytes))
        for region, _, _ in places:
            if region.read_only:
                raise BadAddress(f"this writes to {region.read_only}, which is read-only")
        for region, lanes, offsets in places:
            region.write(offsets, tile.pick(lanes))

    def _scatter_nibbles(self, addresses: np.ndarray, tile: Tile) -> None:
        """Each nibble joins its neighbour, and a byte is unknown if either is undecided."""
        for half in (0, 1):
            lanes = np.flatnonzero(addresses % 2 == half)
            at, part = addresses[lanes] >> 1, tile.pick(lanes)
            old = self._gather(dtypes.u8, at)
            merged = Tile(dtypes.u8, old.data & (0xF0 >> 4 * half) | part.bits << 4 * half)
            self._scatter(at, merged.unknown_where(old.undecided | part.undecided))

    def _locate(self, addresses: np.ndarray, size: int) -> Iterator[tuple[_Region, Any, np.ndarray]]:
        """Each region that these addresses fall in, which of them do, and their offsets in it."""
        if not len(addresses):
            return
        region = self._region_at(int(addresses.min()), size)
        if int(addresses.max()) + size <= region.end:
            yield region, slice(None), addresses - region.start
            return
        left = np.arange(len(addresses))
        while len(left):
            region = self._region_at(int(addresses[left].min()), size)
            inside = addresses[left] <= region.end - size
            yield region, left[inside], addresses[left[inside]] - region.start
            left = left[~inside]

    def _region_at(self, address: int, size: int = 1) -> _Region:
        for region in self._regions:
            if region.start <= address <= region.end - size:
                return region
        spans = {name: byte_bounds(array) for name, array in self.arrays.items() if array.size}
        message = f"this accesses {size} bytes outside every array"
        if spans:
            name = min(spans, key=lambda name: max(spans[name][0] - address, address - spans[name][1]))
            start, end = spans[name]
            message += f", at byte {address - start} of {name}, which spans {end - start} bytes"
        raise BadAddress(message)

    def _addresses(self, name: str) -> np.ndarray:
        array = self.arrays[name]
        steps = np.ix_(*(np.arange(extent) * stride for extent, stride in zip(array.shape, array.strides)))
        return np.asarray(sum(steps, np.int64(self.address(name))))


def _tag_word(dtype: DType) -> np.unsignedinteger:
    return formats.bits_type(dtype).type(int.from_bytes(bytes([_TAGS[dtype]]) * dtype.bytes))


def _active(addresses: np.ndarray, tile: Tile, mask: Any) -> tuple[np.ndarray, Tile, np.ndarray]:
    """The addresses and elements that the mask lets through, in a row, and the whole mask."""
    addresses, mask, _ = np.broadcast_arrays(addresses, mask, tile.data)
    return addresses[mask], _masked(tile, mask), mask


def _masked(tile: Tile, mask: np.ndarray) -> Tile:
    return tile.move(lambda plane: np.broadcast_to(plane, mask.shape)[mask])


def _spread(row: Tile, mask: np.ndarray, fill: Tile) -> Tile:
    """Undoes `_masked`."""

    def merge(active: np.ndarray, others: np.ndarray) -> np.ndarray:
        merged = np.array(np.broadcast_to(others, mask.shape))
        merged[mask] = active
        return merged

    return move(merge, row, fill)
