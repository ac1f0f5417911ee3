"""Sums, extremes and matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ptoc.errors import Error
from ptoc.frontend.python.semantics.promotion import accumulator, computed_in, promote
from ptoc.frontend.python.semantics.shapes import broadcast_shape, broadcast_to, checked, checked_axis
from ptoc.ir.builder import Builder, resized
from ptoc.ir.core import Value
from ptoc.isa.dtypes import boolean, i32, i64, u8, unsigned


def reduce(b: Builder, kind: str, x: Value, axes: Sequence[int] | None, keepdims: bool = False) -> Value:
    """Folds these axes, or all of them, by add, mul, min, max, or (on truth values) and, or."""
    rank = len(x.shape)
    folded = list(range(rank)) if axes is None else [checked_axis(axis, rank) for axis in axes]
    if len(set(folded)) < len(folded):
        raise Error(f"{tuple(axes or ())} names an axis twice")
    if x.dtype is boolean:
        kind = {"min": "and", "max": "or"}.get(kind, kind)
    x = _widened(b, kind, x)
    for axis in sorted(folded, reverse=True):
        x = b.reduce(kind, x, axis)
    return x if keepdims else b.reshape(x, tuple(size for axis, size in enumerate(x.shape) if axis not in folded))


def scan(b: Builder, kind: str, x: Value, axis: int | None) -> Value:
    x, axis = flat_if_none(b, x, axis)
    return b.scan(kind, _widened(b, kind, x), axis)


def _widened(b: Builder, kind: str, x: Value) -> Value:
    if kind in ("and", "or"):
        return b.convert(x, boolean)
    return b.convert(x, accumulator(x.dtype) if kind in ("add", "mul") else computed_in(x.dtype))


def flat_if_none(b: Builder, x: Value, axis: int | None) -> tuple[Value, int]:
    """numpy's reading of `axis=None` where one axis is needed: that of the flattened tile."""
    if axis is None:
        return b.reshape(x, (x.type.size,)) if x.shape else b.broadcast(x, (1,)), 0
    return x, checked_axis(axis, len(x.shape))


def arg_extreme(b: Builder, kind: str, x: Value, axis: int | None, keepdims: bool = False) -> Value:
    """The ISA's rule: ties keep the lowest index, NaNs lose, and +0 is greater than -0."""
    kept = (1,) * len(x.shape)
    x, along = flat_if_none(b, _ordered(b, x), axis)
    best = b.reduce(kind, x, along)
    wins = b.map("eq", x, best)
    if x.dtype.is_float:
        word = unsigned(x.dtype.bits)
        wins = b.map("and", wins, b.map("eq", b.bitcast(x, word), b.bitcast(best, word)))
    first = _first(b, wins, along)
    first = b.convert(b.select(b.map("eq", first, x.shape[along]), 0, first), i64)
    if keepdims:
        return b.reshape(first, kept) if axis is None else first
    return b.reshape(first, (*x.shape[:along], *x.shape[along + 1 :]))


def topk(b: Builder, x: Value, k: int, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The k best elements in order, and their indices. Ties keep their order, and NaNs come last."""
    axis, dtype = checked_axis(axis, len(x.shape)), x.dtype
    if not 1 <= k <= x.shape[axis]:
        raise Error(f"k must be from 1 to {x.shape[axis]}, the size of that axis, not {k}")
    x, shape = _ordered(b, x), resized(x.shape, axis, k)
    loser = math.nan if x.dtype.is_float else x.dtype.limits[0 if largest else 1]

    def pick_next(rank: Value, left: Value, values: Value, indices: Value) -> list[Value]:
        best = b.reduce("max" if largest else "min", b.select(left, x, loser), axis)
        wins = b.map("eq", x, best)
        if x.dtype.is_float:
            wins = b.map("or", wins, b.map("ne", best, best))
        first = _first(b, b.map("and", left, wins), axis)
        here = b.map("eq", b.iota(shape, axis), rank)
        left = b.map("and", left, b.map("ne", b.iota(x.shape, axis, i32), first))
        return [left, b.select(here, best, values), b.select(here, first, indices)]

    start = [b.const(True, boolean, x.shape), b.const(1, x.dtype, shape), b.const(0, i32, shape)]
    _, values, indices = b.for_(k, start, pick_next)
    return b.convert(values, dtype), b.convert(indices, i64)


def _ordered(b: Builder, x: Value) -> Value:
    """The same numbers in a type that can be compared, and has a NaN if it is a float."""
    if x.dtype.is_float and x.dtype.bits < 16:
        return b.convert(x, accumulator(x.dtype))
    return b.convert(x, u8 if x.dtype is boolean else computed_in(x.dtype))


def _first(b: Builder, wins: Value, axis: int) -> Value:
    """The lowest index at which `wins` holds, or the axis's size."""
    return b.reduce("min", b.select(wins, b.iota(wins.shape, axis, i32), wins.shape[axis]), axis)


def matmul(b: Builder, x: Value, y: Value) -> Value:
    """numpy's `@`: a vector is a row on the left and a column on the right, and leading axes broadcast."""
    if not x.shape or not y.shape:
        raise Error("@ multiplies tiles; multiply by a scalar with *")
    *x_batch, rows, depth = x.shape if len(x.shape) > 1 else (1, *x.shape)
    *y_batch, y_depth, columns = y.shape if len(y.shape) > 1 else (*y.shape, 1)
    if depth != y_depth:
        raise Error(f"tiles of shapes {x.shape} and {y.shape} cannot be multiplied: {depth} is not {y_depth}")
    batch = broadcast_shape(tuple(x_batch), tuple(y_batch))
    shape = checked((*batch, *x.shape[-2:-1], *(y.shape[-1:] if len(y.shape) > 1 else ())))
    dtype = promote(x.dtype, y.dtype)
    dtype = u8 if dtype is boolean else dtype
    x, y = b.convert(x, dtype), b.convert(y, dtype)
    if not y_batch:  # one product with more rows
        batch, x_batch, rows = (), [], x.type.size // depth
    x = broadcast_to(b, b.reshape(x, (*x_batch, rows, depth)), (*batch, rows, depth))
    y = broadcast_to(b, b.reshape(y, (*y_batch, depth, columns)), (*batch, depth, columns))
    return b.reshape(b.dot(x, y, b.const(0, accumulator(dtype), (*batch, rows, columns))), shape)
