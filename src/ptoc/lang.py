"""The kernel language: `import ptoc.lang as pt`. docs/language.md is its manual."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from ptoc.errors import Error
from ptoc.frontend.python import tile as _tile
from ptoc.frontend.python.array import Array, atomic
from ptoc.frontend.python.builtins import Unrolled, cdiv
from ptoc.frontend.python.records import functions as _records
from ptoc.frontend.python.records.arrays import load, refuse_atomic, store
from ptoc.frontend.python.records.complex_numbers import join as complex
from ptoc.frontend.python.records.functions import conj, imag, match, real, record, reduce
from ptoc.frontend.python.records.values import Record, shape_of, type_of
from ptoc.frontend.python.semantics import elementwise, promotion, reductions, shapes
from ptoc.frontend.python.static import static
from ptoc.frontend.python.tile import Tile, apply, as_dtype, as_shape, as_tile, integer, integers, operand
from ptoc.frontend.python.trace import current
from ptoc.isa.dtypes import (
    DType,
    bf16,
    boolean,
    e2m1,
    e4m3,
    e5m2,
    e8m0,
    f16,
    f32,
    f64,
    i4,
    i8,
    i16,
    i32,
    i64,
    tf32,
    u4,
    u8,
    u16,
    u32,
    u64,
)
from ptoc.records.declaring import as_aggregate
from ptoc.records.layout import c64, c128

__all__ = [  # noqa: RUF022
    "Array", "DType", "Tile", "const", "static", "unroll", "block_id", "grid_size", "cdiv", "inf", "nan", "pi", "f64",
    "f32", "tf32", "f16", "bf16", "e4m3", "e5m2", "e8m0", "e2m1", "boolean", "i64", "i32", "i16", "i8", "i4", "u64",
    "u32", "u16", "u8", "u4", "load", "store", "atomic_add", "atomic_min", "atomic_max", "atomic_and", "atomic_or",
    "atomic_xor", "atomic_exch", "atomic_cas", "zeros", "ones", "full", "zeros_like", "ones_like", "full_like",
    "arange", "asarray", "where", "maximum", "minimum", "clip", "abs", "fma", "power", "isnan", "isinf", "isfinite",
    "sigmoid", "exp", "exp2", "log", "log2", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos", "floor", "ceil", "rint",
    "bitcast", "split_bits", "broadcast_to", "reshape", "transpose", "expand_dims", "concatenate", "stack", "split",
    "take", "take_along_axis", "matmul", "sum", "prod", "mean", "max", "min", "argmax", "argmin", "any", "all",
    "cumsum", "cumprod", "topk", "sort", "argsort", "divide", "record", "match", "reduce", "complex", "real", "imag",
    "conj", "c64", "c128", "var",
]  # fmt: skip

const: TypeAlias = Annotated[Any, "const"]  # marks a parameter whose value is known at compile time
inf, nan, pi = math.inf, math.nan, math.pi


# The launch


def block_id(axis: int = 0) -> Tile:
    """This block's index along an axis of the grid."""
    return Tile(current().block_id(_grid_axis(axis)))


def grid_size(axis: int = 0) -> Tile:
    """The number of blocks along an axis of the grid."""
    return Tile(current().grid_size(_grid_axis(axis)))


def _grid_axis(axis: Any) -> int:
    if (number := integer(axis, "an axis of the grid")) not in (0, 1, 2):
        raise Error(f"the grid's axes are 0, 1 and 2, not {number}")
    return number


def unroll(*bounds: Any) -> Unrolled:
    """Like `range`, but the loop is unrolled and its counter is a Python integer."""
    given = len(bounds) == 1 and isinstance(bounds[0], range)
    return Unrolled(bounds[0] if given else range(*integers(bounds, "a bound of pt.unroll")))


# Atomics. Each gives the elements as they were before.


def _atomic(kind: str) -> Callable[..., Tile]:
    def update(array: Array, origin: Any, tile: Any, mask: Any = None) -> Tile:
        refuse_atomic(kind, array)
        return atomic(kind, array, origin, tile, mask)

    update.__name__ = update.__qualname__ = f"atomic_{kind}"
    return update


atomic_add, atomic_min, atomic_max, atomic_exch = map(_atomic, ("add", "min", "max", "exch"))
atomic_and, atomic_or, atomic_xor = map(_atomic, ("and", "or", "xor"))


def atomic_cas(array: Array, origin: Any, expected: Any, tile: Any, mask: Any = None) -> Tile:
    """Writes `tile` where the array holds `expected`."""
    refuse_atomic("cas", array)
    return atomic("cas", array, origin, tile, mask, expected)


# New tiles


def full(shape: Any, value: Any, dtype: Any = None) -> Tile:
    if _records.is_aggregate(value) or as_aggregate(dtype):
        return _records.full(shape, value, dtype)
    b, x = current(), operand(value)
    x = promotion.as_value(b, x) if dtype is None else promotion.cast(b, x, as_dtype(dtype))
    return Tile(shapes.broadcast_to(b, x, as_shape(shape)))


def zeros(shape: Any, dtype: Any = f32) -> Tile:
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: Any = f32) -> Tile:
    return full(shape, 1, dtype)


def full_like(x: Any, value: Any, dtype: Any = None) -> Tile:
    x = x if isinstance(x, Record) else as_tile(x)
    return full(shape_of(x), value, dtype or type_of(x))


def zeros_like(x: Any, dtype: Any = None) -> Tile:
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: Any = None) -> Tile:
    return full_like(x, 1, dtype)


def arange(start: int, stop: int | None = None, step: int = 1, dtype: Any = i64) -> Tile:
    """The bounds are constants; for a run-time start, write `start + pt.arange(n)`."""
    numbers = range(*integers((0, start, step) if stop is None else (start, stop, step), "a bound of pt.arange"))
    counts = Tile(current().iota(shapes.checked((len(numbers),)), 0))
    counts = counts if numbers.step == 1 else counts * numbers.step
    return (counts + numbers.start if numbers.start else counts).astype(dtype)


def asarray(values: Any, dtype: Any = None) -> Tile:
    """A tile of these numbers or tiles, which may be in nested lists."""
    if isinstance(values, tuple | list) and _holds_tiles(values):
        values = stack([asarray(value, dtype) for value in values])
    elif isinstance(values, tuple | list):
        numbers = np.array(values)
        values = Tile(_tile.table(numbers, as_dtype(dtype or (f32 if numbers.dtype.kind == "f" else numbers.dtype))))
    return as_tile(values) if dtype is None else full(as_tile(values).shape, values, dtype)


def _holds_tiles(values: Any) -> bool:
    return builtins.any(map(_holds_tiles, values)) if isinstance(values, tuple | list) else isinstance(values, Tile)


# Element by element


def _function(name: str) -> Callable[..., Tile]:
    def function(x: Any, *, fast: bool = False) -> Tile:
        return apply(name, x, fast=bool(fast))

    function.__name__ = function.__qualname__ = name
    return function


exp, exp2, log, log2, sqrt, rsqrt = map(_function, ("exp", "exp2", "log", "log2", "sqrt", "rsqrt"))
tanh, erf, sin, cos, abs = map(_function, ("tanh", "erf", "sin", "cos", "abs"))
floor, ceil, rint = map(_function, ("floor", "ceil", "rint"))


def where(condition: Any, x: Any, y: Any) -> Tile:
    if _records.is_aggregate(x, y):
        return _records.where(condition, x, y)
    return Tile(elementwise.where(current(), operand(condition), operand(x), operand(y)))


def maximum(x: Any, y: Any) -> Tile:
    """Skips a NaN, as numpy's fmax does."""
    return apply("max", x, y)


def minimum(x: Any, y: Any) -> Tile:
    """Skips a NaN, as numpy's fmin does."""
    return apply("min", x, y)


def clip(x: Any, low: Any, high: Any) -> Tile:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def divide(x: Any, y: Any, *, fast: bool = False) -> Tile:
    """x / y. Here and in the functions of one tile, `fast=True` is `fast_math` for that operation alone."""
    return apply("div", x, y, fast=bool(fast))


def fma(x: Any, y: Any, z: Any) -> Tile:
    """x * y + z, rounded once."""
    return apply("fma", x, y, z)


def power(x: Any, y: Any) -> Tile:
    return Tile(elementwise.power(current(), operand(x), operand(y)))


def sigmoid(x: Any) -> Tile:
    return 1 / (1 + exp(-x))


def isnan(x: Any) -> Tile:
    return apply("ne", x, x)


def isinf(x: Any) -> Tile:
    return abs(x).astype(promotion.promote(as_tile(x).dtype, f32)) == inf


def isfinite(x: Any) -> Tile:
    return abs(x).astype(promotion.promote(as_tile(x).dtype, f32)) < inf


def bitcast(x: Any, dtype: Any) -> Tile:
    """The same bits as another type, like `x.view(dtype)`."""
    return as_tile(x).view(dtype)


def split_bits(x: Any, dtype: Any) -> Tile:
    """Each element as several narrower ones, lowest bits first, next to each other on the last axis."""
    return Tile(elementwise.split_bits(current(), as_tile(x).value, as_dtype(dtype)))


# Shapes


def broadcast_to(x: Any, shape: Any) -> Tile:
    return full(shape, x)


def expand_dims(x: Any, axis: int) -> Tile:
    x = x if isinstance(x, Record) else as_tile(x)
    return x[(slice(None),) * shapes.checked_axis(integer(axis, "an axis"), len(shape_of(x)) + 1) + (None,)]


def concatenate(tiles: Sequence[Any], axis: int = 0) -> Tile:
    if _records.is_aggregate(*tiles):
        return _records.concatenate(tiles, integer(axis, "an axis"))
    return Tile(shapes.concatenate(current(), [as_tile(x).value for x in tiles], integer(axis, "an axis")))


def stack(tiles: Sequence[Any], axis: int = 0) -> Tile:
    return concatenate([expand_dims(x, axis) for x in tiles], axis)


def split(x: Any, parts: int, axis: int = 0) -> list[Tile]:
    """Equal parts of a tile."""
    x, parts = as_tile(x), integer(parts, "the number of parts")
    axis = shapes.checked_axis(integer(axis, "an axis"), x.ndim)
    if parts < 1 or x.shape[axis] % parts:
        raise Error(f"{x.shape[axis]} elements cannot be split into {parts} equal parts")
    size = x.shape[axis] // parts
    return [x[(slice(None),) * axis + (slice(at * size, (at + 1) * size),)] for at in range(parts)]


def take(x: Any, indices: Any, axis: int | None = None) -> Tile:
    flat, along = reductions.flat_if_none(current(), asarray(x).value, _tile.as_axis(axis))
    return Tile(shapes.take(current(), flat, asarray(indices).value, along))


def take_along_axis(x: Any, indices: Any, axis: int = -1) -> Tile:
    return Tile(shapes.take_along_axis(current(), as_tile(x).value, as_tile(indices).value, integer(axis, "an axis")))


# Methods, as functions


def _method(name: str) -> Callable[..., Tile]:
    def method(x: Any, /, *arguments: Any, **keywords: Any) -> Tile:
        return getattr(x if isinstance(x, Record) else as_tile(x), name)(*arguments, **keywords)

    method.__name__ = method.__qualname__ = name
    return method


reshape, transpose, matmul = map(_method, ("reshape", "transpose", "__matmul__"))
sum, prod, mean, max, min, any, all = map(_method, ("sum", "prod", "mean", "max", "min", "any", "all"))
var, argmax, argmin, cumsum, cumprod = map(_method, ("var", "argmax", "argmin", "cumsum", "cumprod"))


# Order. Ties keep their order, and NaNs come last.


def topk(x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[Tile, Tile]:
    """The k greatest (or least) elements along an axis, best first, and their indices."""
    values, indices = reductions.topk(current(), as_tile(x).value, integer(k, "k"), integer(axis, "an axis"), largest)
    return Tile(values), Tile(indices)


def sort(x: Any, axis: int = -1) -> Tile:
    return _sorted(as_tile(x), axis)[0]


def argsort(x: Any, axis: int = -1) -> Tile:
    return _sorted(as_tile(x), axis)[1]


def _sorted(x: Tile, axis: int) -> tuple[Tile, Tile]:
    return topk(x, x.shape[shapes.checked_axis(integer(axis, "an axis"), x.ndim)], axis, largest=False)
