"""Reductions, scans and matrix products: in the types that the GPU sums in, or under `strict` in the ISA's order."""

from __future__ import annotations

from ptoc.ir import Value
from ptoc.isa.dtypes import DType, bf16, boolean, e4m3, e5m2, f16, f64, i8, i32, i64, tf32, u8, u64
from ptoc.isa.formats import holds_all
from ptoc.options import Options
from ptoc.passes.expand.conversions import canonical, carrier, convert, narrow, widen
from ptoc.passes.expand.elementwise import unrounded
from ptoc.passes.expand.expr import Expr, where

Typed = tuple[Expr, DType]  # a 4-bit type cannot be told from its carrier

FP8_PRODUCT_CAPABILITY = 90
_ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def reduce(kind: str, x: Expr, dtype: DType, axis: int, options: Options) -> Expr:
    if dtype is boolean:
        return x.wrap(x.b.reduce(_ON_BOOLEANS.get(kind, kind), x.value, axis))
    x = widen(x, dtype, options)
    if _is_ordered(kind, dtype, options):
        return _finish(_in_order(kind, x, dtype, axis, options, running=False), dtype, options)
    return _finish(x.wrap(x.b.reduce(kind, x.value, axis)), dtype, options)


def scan(kind: str, x: Expr, dtype: DType, axis: int, options: Options) -> Expr:
    x, kind = widen(x, dtype, options), _ON_BOOLEANS.get(kind, kind) if dtype is boolean else kind
    if _is_ordered(kind, dtype, options):
        return _finish(_in_order(kind, x, dtype, axis, options, running=True), dtype, options)
    index = x.wrap(x.b.iota(x.shape, axis))
    x = _started(kind, x)
    for step in range((x.shape[axis] - 1).bit_length()):
        earlier = _take(x, (index - (1 << step)).max(0), axis)
        x = where(index >= 1 << step, earlier.map(kind, x), x)
    return _finish(x, dtype, options)


def dot(a: Typed, b: Typed, c: Typed, options: Options) -> Expr:
    total, dtype = widen(*c, options), c[1]
    if dtype.is_float:  # a factor that the sum's type does not hold is rounded to it
        a, b = (x if holds_all(dtype, x[1]) else (convert(*x, dtype, options), dtype) for x in (a, b))
    if dtype.is_float and options.strict:
        left, right = (convert(*x, total.dtype, options) for x in (a, b))
        return _finish(_dot_in_order(left, right, total, dtype, options), dtype, options)
    types = _tensor_types(a[1], b[1], total.dtype, options)
    if not dtype.is_float:  # a wrapping sum does not care for the sign
        total = total.to(i32 if types else i64 if total.dtype is u64 else total.dtype)
    left, right = (convert(*x, to, options) for x, to in zip((a, b), types or (total.dtype,) * 2))
    return narrow(total.wrap(total.b.dot(left.value, right.value, total.value)), dtype, options)


def _tensor_types(a: DType, b: DType, total: DType, options: Options) -> tuple[DType, DType] | None:
    """The narrowest factor types for tensor cores that hold a and b exactly."""
    if total.is_integer:
        fits = total.bits == 32 and not (a.is_float or b.is_float) and max(a.bits, b.bits) <= 8
        return (i8 if carrier(a) is i8 else u8, i8 if carrier(b) is i8 else u8) if fits else None
    if total is f64:
        return None
    if options.hardware.capability >= FP8_PRODUCT_CAPABILITY and {a, b} <= {e4m3, e5m2}:
        return a, b
    candidates = (a, f16, bf16, tf32) if a in (bf16, tf32) and a is b else (f16, bf16, tf32)
    return next(((to, to) for to in candidates if holds_all(to, a) and holds_all(to, b)), None)


def _is_ordered(kind: str, dtype: DType, options: Options) -> bool:
    return options.strict and dtype.is_float and kind in ("add", "mul")


def _started(kind: str, x: Expr) -> Expr:
    """A float sum starts from +0, which a leading -0 does not survive."""
    return x + 0.0 if kind == "add" and x.dtype.is_float else x


def _finish(x: Expr, dtype: DType, options: Options) -> Expr:
    return canonical(narrow(x, dtype, options), dtype, options)


def _take(x: Expr, index: Expr, axis: int) -> Expr:
    return x.wrap(x.b.take(x.value, index.value, axis))


def _step(name: str, dtype: DType, options: Options, *operands: Expr) -> Expr:
    """One operation, rounded to `dtype` but left widened."""
    return widen(narrow(unrounded(name, dtype, operands, options), dtype, options), dtype, options)


def _in_order(kind: str, x: Expr, dtype: DType, axis: int, options: Options, running: bool) -> Expr:
    b = x.b
    first = _started(kind, x.wrap(b.slice(x.value, axis, 0, 1)))

    def turn(counter: Value, total: Value, *totals: Value) -> list[Value]:
        index = x.wrap(counter) + 1
        new = _step(kind, dtype, options, x.wrap(total), _take(x, index, axis))
        return [new.value, *(where(index.eq(x.wrap(b.iota(x.shape, axis))), new, x.wrap(t)).value for t in totals)]

    carried = [first.value, first.broadcast(x.shape).value] if running else [first.value]
    return x.wrap(b.for_(x.shape[axis] - 1, carried, turn)[-1])


def _dot_in_order(a: Expr, b: Expr, c: Expr, dtype: DType, options: Options) -> Expr:
    rank = len(c.shape)

    def turn(counter: Value, total: Value) -> list[Value]:
        k = c.wrap(counter)
        return [_step("fma", dtype, options, _take(a, k, rank - 1), _take(b, k, rank - 2), c.wrap(total)).value]

    return c.wrap(c.b.for_(a.shape[-1], [c.value], turn)[0])
