"""4-bit types, which lie two to a byte in memory and one to a byte in registers."""

from __future__ import annotations

from collections.abc import Sequence

from ptoc.ir import Value
from ptoc.ir.builder import resized
from ptoc.ir.facts import multiple
from ptoc.isa.dtypes import DType, i4, u8, u16, u32, unsigned
from ptoc.passes.expand.accesses import Place
from ptoc.passes.expand.conversions import carrier, wrap
from ptoc.passes.expand.expr import Expr, where

WORD = 8  # nibbles
_UNALIGNED = "since the tile is not known to cover whole bytes of the packed axis"


def unpack(words: Expr, dtype: DType) -> Expr:
    """The nibbles of unsigned integers, lowest first, next to each other on the last axis."""
    b = words.b
    if words.dtype is u8:
        spread = words.bits
    else:
        spread = (words if words.dtype is u16 else words.wrap(b.split_bits(words.value, u16))).bits
        spread = (spread | spread << 8) & 0x00FF00FF
    spread = (spread | spread << 4) & 0x0F0F0F0F
    if dtype is i4:
        spread = spread | (spread & 0x08080808) * 0x1E  # copies each sign into the high nibble
    return words.wrap(b.split_bits((spread.to(u16) if words.dtype is u8 else spread).value, carrier(dtype)))


def load(place: Place) -> Expr:
    b, axis, fill = place.b, place.view.packed_axis, place.data
    group = _aligned_group(place, (WORD, 4, 2))
    if axis is None or group is None:
        place.note(f"each {place.dtype} is loaded by itself, {_UNALIGNED}")
        index, shift = _split_index(place, 2)
        mask = place.touched(() if axis is None else (axis,))
        view, origin, inside = _in_groups(place, 2, index, checked=False)
        tile = wrap(fill.wrap(b.load(view, origin, place.shape, 0, mask.value, inside)).bits >> shift, place.dtype)
    else:
        view, origin, inside = _in_groups(place, group, place.origin[axis].map("floordiv", group), checked=True)
        shape = resized(place.shape, axis, place.shape[axis] // group)
        words = fill.wrap(b.load(view, origin, shape, 0, place.mask.value, inside))
        tile = _swapped_with_last(unpack(_swapped_with_last(words, axis), place.dtype), axis)
    return tile if fill.value.constant == 0 else where(place.touched(range(len(place.shape))), tile, fill)


def store(place: Place) -> None:
    b, axis = place.b, place.view.packed_axis
    codes = (place.data.bits & 15).broadcast(place.shape)
    if axis is not None and _aligned_group(place, (2,)):
        low, high = (codes.wrap(b.slice(codes.value, axis, half, place.shape[axis] // 2, 2)) for half in (0, 1))
        view, origin, inside = _in_groups(place, 2, place.origin[axis] >> 1, checked=True)
        b.store(view, origin, (low | high << 4).to(u8).value, place.mask.value, inside)
        return
    place.note(f"each {place.dtype} is merged into its byte by itself, {_UNALIGNED}")
    mask = place.touched(() if axis is None else (axis,))
    if _has_whole_words(place, WORD) and not any(at.shape for at in place.origin):
        # Atomics leave a neighbour's nibble alone even while another block is writing it.
        index, shift = _split_index(place, WORD)
        view, origin, inside = _in_groups(place, WORD, index, checked=False)
        for kind, operand in (("and", ~(15 << shift)), ("or", codes << shift)):
            b.atomic(kind, view, origin, operand.broadcast(place.shape).value, mask.value, None, inside)
        return
    # The low nibbles are merged into their bytes first, then the high ones, so that no two lanes share a byte.
    index, shift = _split_index(place, 2)
    view, origin, inside = _in_groups(place, 2, index, checked=False)
    for half in (0, 4):
        lanes = (mask & shift.eq(half)).value
        old = codes.wrap(b.load(view, origin, place.shape, 0, lanes, inside)).bits
        b.store(view, origin, (old & 0xF0 >> half | codes << half).to(u8).value, lanes, inside)


def _has_whole_words(place: Place, group: int) -> bool:
    """Whether the view consists of aligned words of this many nibbles."""
    view, axis = place.view, place.view.packed_axis
    if axis is None or multiple(view.extents[axis]) % group:
        return False
    others = [view.pointer, *view.strides[:axis], *view.strides[axis + 1 :]]
    return group == 2 or (view.strides[axis].constant == 1 and all(multiple(x) % (group // 2) == 0 for x in others))


def _aligned_group(place: Place, candidates: Sequence[int]) -> int | None:
    """The first number of nibbles that the tile can be accessed in, a word at a time."""
    axis = place.view.packed_axis
    if axis is None or place.origin[axis].shape:
        return None
    if any(x.shape and x.shape[axis] > 1 for x in (place.mask, *place.origin)):
        return None
    start, size = multiple(place.origin[axis].value), place.shape[axis]
    return next((n for n in candidates if start % n == size % n == 0 and _has_whole_words(place, n)), None)


def _split_index(place: Place, group: int) -> tuple[Expr | None, Expr]:
    """Each element's word along the packed axis, and its first bit in that word."""
    if place.view.packed_axis is None:
        return None, place.mask.wrap(place.b.const(0, u32))
    indices = place.indices(place.view.packed_axis)
    return indices.map("floordiv", group), (indices.to(u32) & group - 1) << 2


def _in_groups(place: Place, group: int, at: Expr | None, checked: bool) -> tuple[Value, list[Value], list[bool]]:
    """A view of words, an origin that lies `at` them on the packed axis, and the axes that need no check."""
    b, view, axis = place.b, place.view, place.view.packed_axis
    extents, strides = list(view.extents), list(view.strides)
    origin, inside = [x.value for x in place.origin], list(place.inside)
    if axis is not None and at is not None:
        extents[axis] = b.map("floordiv", b.add(extents[axis], group - 1), group)
        strides[axis] = strides[axis] if group == 2 else b.const(group // 2)
        origin[axis], inside[axis] = at.value, inside[axis] and checked
    return b.view(unsigned(4 * group), view.pointer, extents, strides, view.array), origin, inside


def _swapped_with_last(x: Expr, axis: int) -> Expr:
    order = list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    return x if order[-1] == len(order) - 1 else x.wrap(x.b.transpose(x.value, order))
