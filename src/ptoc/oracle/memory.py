"""Global memory for the oracle: the host arrays themselves, by their real addresses, so that overlap just works.

Beside the bytes lie those of each element's least and greatest value. They are allocated when first needed, and
the operating system provides only the pages that are touched.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ptoc.isa import dtypes, formats
from ptoc.isa.dtypes import DType
from ptoc.oracle import sums
from ptoc.oracle.accuracy import LEAST_NORMAL_F32
from ptoc.oracle.numerics import Numerics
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
                _write_ends(self._homes[name], offsets, self.contents(name).widened_by(np.asarray(bound)))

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

        def merge(loaded: np.ndarray, filled: np.ndarray) -> np.ndarray:
            merged = np.array(np.broadcast_to(filled, mask.shape))
            merged[mask] = loaded
            return merged

        return move(merge, self._gather(dtype, addresses[mask]), fill or Tile.from_bits(0, dtype))

    def store(self, addresses: np.ndarray, tile: Tile, mask: Any = True) -> None:
        """Of several elements with one address the last is kept, and any other is a correct result too."""
        addresses, tile, _ = _active(addresses, tile, mask)
        if not (addresses[1:] > addresses[:-1]).all():
            addresses, tile = _merge_rivals(addresses, tile)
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
        if expected is not None:
            expected = _active(addresses, expected, np.broadcast_arrays(mask, tile.data)[0])[1]
        addresses, tile, mask = _active(addresses, tile, mask)
        turns = _turns(addresses)
        old = np.zeros(len(addresses), dtype.host)
        before = self._gather(dtype, addresses)
        for turn in range(turns.max(initial=-1) + 1):
            lanes = np.flatnonzero(turns == turn)
            current, operand = self._gather(dtype, addresses[lanes]), _pick(tile, lanes)
            old[lanes] = current.data
            if kind in ("exch", "cas"):
                new = self._exchange(
                    addresses[lanes], current, operand, expected and _pick(expected, lanes), alone, turn
                )
            else:
                new = numerics.map(kind, current, replace(operand, open_terms=0, open_product=False))
                if kind == "add" and dtype.is_float:
                    new = self._in_any_order(addresses[lanes], current, operand, new)
            self._scatter(addresses[lanes], new)
        contested = np.isin(addresses, addresses[turns > 0]) | (not alone)
        result = choose(contested, Tile(dtype, old), before).unknown_where(contested)

        def spread(plane: np.ndarray) -> np.ndarray:
            full = np.zeros(mask.shape, plane.dtype)
            full[mask] = plane
            return full

        return result.move(spread)

    def _exchange(
        self, addresses: np.ndarray, current: Tile, operand: Tile, expected: Tile | None, alone: bool, turn: int
    ) -> Tile:
        """Whoever exchanges an element after another update might as well have come before it."""
        swaps = True if expected is None else current.bits == expected.bits
        new = choose(swaps, operand, current)
        disputed = (self._count(addresses, current.dtype, "count", 1.0) > 1) & (turn > 0 or not alone)
        return new.unknown_where(disputed if expected is None else disputed | current.undecided | expected.undecided)

    @np.errstate(all="ignore")
    def _in_any_order(self, addresses: np.ndarray, current: Tile, operand: Tile, new: Tile) -> Tile:
        """Widens a running sum by what one more term adds to the error of summing all of them in any order."""
        dtype, size = new.dtype, sums.finite_size(operand.numbers) + operand.bound
        count = self._count(addresses, dtype, "count", 1.0)
        mass = self._count(addresses, dtype, "mass", np.where(count == 1, sums.finite_size(current.numbers), 0) + size)
        fractions = self._count(addresses, dtype, "fractions", _is_fractional(operand) | _is_fractional(current))
        epsilon = formats.FORMATS[dtype].epsilon
        # Both that order and the oracle's own err by up to count * mass * epsilon / 2. A GPU flushes f32 subnormals.
        growth = np.where(count > 1, epsilon * (mass + count * size), 0.0)
        growth = np.where((fractions == 0) & (mass * epsilon <= 1), 0.0, growth)
        if dtype is dtypes.f32:
            growth = growth + 3 * LEAST_NORMAL_F32 * (fractions > 0)
        return new.widened_by(new.bound + growth).unknown_where(mass > formats.FORMATS[dtype].largest)

    def _count(self, addresses: np.ndarray, dtype: DType, name: str, amounts: Any) -> np.ndarray:
        """Adds to a tally that each of these distinct addresses has, and gives the totals."""
        totals = np.broadcast_to(amounts, addresses.shape).astype(np.float64)
        for region, lanes, offsets in self._locate(addresses, dtype.bytes):
            tally = region.tally(name, dtype.bytes)
            tally[offsets // dtype.bytes] = totals[lanes] = totals[lanes] + tally[offsets // dtype.bytes]
        return totals

    def _gather(self, dtype: DType, addresses: np.ndarray) -> Tile:
        packed = dtype.bits == 4
        bits = np.zeros((3, len(addresses)), formats.bits_type(dtype))
        unknown, exact = np.zeros(len(addresses), bool), True
        for region, lanes, offsets in self._locate(addresses >> packed, dtype.bytes):
            bits[:, lanes] = data = region.plane("data", dtype.bytes)[offsets]
            unknown[lanes] = region in self._given_up
            if not region.is_exact:
                tags = region.plane("tag", dtype.bytes)[offsets]
                bounded = tags == _tag_word(dtype)
                unknown[lanes] |= (tags != 0) & ~bounded  # stored as another type
                exact &= not bounded.any()
                for row, name in ((1, "low"), (2, "high")):
                    bits[row, lanes] = np.where(bounded, region.plane(name, dtype.bytes)[offsets], data)
        if packed:
            bits = bits >> (addresses % 2 * 4).astype(np.uint8) & 15
        data, low, high = formats.from_bits(bits, dtype)
        return (Tile(dtype, data) if exact else Tile(dtype, data, low, high)).unknown_where(unknown)

    def _scatter(self, addresses: np.ndarray, tile: Tile) -> None:
        if tile.dtype.bits == 4:
            return self._scatter_nibbles(addresses, tile)
        places = list(self._locate(addresses, tile.dtype.bytes))
        for region, _, _ in places:
            if region.read_only:
                raise BadAddress(f"this writes to {region.read_only}, which is read-only")
        for region, lanes, offsets in places:
            part = _pick(tile, lanes)
            region.written = True
            region.plane("data", tile.dtype.bytes)[offsets] = part.bits
            if not (part.is_exact and region.is_exact):
                _write_ends(region, offsets, part)

    def _scatter_nibbles(self, addresses: np.ndarray, tile: Tile) -> None:
        """Each nibble joins its neighbour, and a byte is unknown if either is undecided."""
        for half in (0, 1):
            lanes = np.flatnonzero(addresses % 2 == half)
            at, part = addresses[lanes] >> 1, _pick(tile, lanes)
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


def _write_ends(region: _Region, offsets: np.ndarray, tile: Tile) -> None:
    size = tile.dtype.bytes
    region.plane("tag", size)[offsets] = tile.undecided * _tag_word(tile.dtype)
    for name, plane in zip(("low", "high"), tile.planes[1:]):
        region.plane(name, size)[offsets] = formats.to_bits(plane, tile.dtype)


def _tag_word(dtype: DType) -> np.unsignedinteger:
    return formats.bits_type(dtype).type(int.from_bytes(bytes([_TAGS[dtype]]) * dtype.bytes))


def _pick(tile: Tile, lanes: Any) -> Tile:
    return tile.move(lambda plane: plane[lanes])


def _active(addresses: np.ndarray, tile: Tile, mask: Any) -> tuple[np.ndarray, Tile, np.ndarray]:
    """The addresses and elements that the mask lets through, in a row, and the whole mask."""
    addresses, mask, _ = np.broadcast_arrays(addresses, mask, tile.data)
    return addresses[mask], tile.move(lambda plane: np.broadcast_to(plane, mask.shape)[mask]), mask


def _turns(addresses: np.ndarray) -> np.ndarray:
    """How many earlier lanes have each lane's address."""
    order = np.argsort(addresses, kind="stable")
    turns = np.empty(len(order), np.int64)
    turns[order] = np.arange(len(order)) - np.searchsorted(addresses[order], addresses[order])
    return turns


def _merge_rivals(addresses: np.ndarray, tile: Tile) -> tuple[np.ndarray, Tile]:
    order = np.argsort(addresses, kind="stable")
    addresses, tile = addresses[order], _pick(tile, order)
    firsts = np.flatnonzero(np.diff(addresses, prepend=addresses[0] - 1))
    if len(firsts) == len(addresses):
        return addresses, tile
    (low, high), last = tile.ends, _pick(tile, np.append(firsts[1:], len(addresses)) - 1)
    return addresses[firsts], last.within(np.minimum.reduceat(low, firsts), np.fmax.reduceat(high, firsts))


def _is_fractional(tile: Tile) -> np.ndarray:
    return (np.rint(tile.numbers) != tile.numbers) | tile.undecided
