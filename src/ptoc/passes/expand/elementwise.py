"""Arithmetic on every type, by way of the types and operations that the GPU has."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from ptoc.ir.ops import COMPARISONS
from ptoc.isa.arithmetic import working_type
from ptoc.isa.dtypes import DType, bf16, boolean, f16, f32, f64, hif8
from ptoc.isa.formats import FORMATS
from ptoc.options import Options
from ptoc.passes.expand import functions
from ptoc.passes.expand.conversions import canonical, carrier, narrow, to_odd, widen
from ptoc.passes.expand.expr import NATIVE, Expr, shape_of, where
from ptoc.passes.expand.remainders import REMAINDERS

_FEW = 256  # elements: so few for each thread that f64, which is slow on some cards, does no harm
_ON_BOOLEANS = ("and", "or", "xor", "not", "eq", "ne")
_ON_HALVES = ("add", "sub", "mul", "fma")
_ROUND_TWICE = ("add", "sub", "mul", "div", "sqrt", "mod", "floordiv")  # when widened: they need the working type


def apply(name: str, dtype: DType, operands: Sequence[Expr], options: Options) -> Expr:
    """Any arithmetic, bitwise or comparing operation, on operands of one type."""
    if not dtype.is_float:
        return _on_integers(name, dtype, operands, options)
    if name in ("neg", "abs"):
        x = operands[0]
        return x.map(name) if dtype in NATIVE else _change_sign(name, x, dtype)
    if dtype in (f16, bf16) and name in _ON_HALVES:
        return canonical(operands[0].map(name, *operands[1:]), dtype, options)
    wide = [widen(x, dtype, options) for x in operands]
    if name in COMPARISONS:
        return wide[0].map(name, wide[1])
    return canonical(narrow(unrounded(name, dtype, wide, options), dtype, options), dtype, options)


def unrounded(name: str, dtype: DType, operands: Sequence[Expr], options: Options) -> Expr:
    """A float operation on widened operands. Its f32 or f64 result has still to be rounded to `dtype`."""
    if options.fast_math and dtype is not f64 and name in functions.FAST:
        return functions.FAST[name](*operands)
    if name in functions.ACCURATE:
        return functions.ACCURATE[name](operands[0].to(f64) if options.strict else operands[0])
    first, *others = [x.to(working_type(dtype)) for x in operands] if name in _ROUND_TWICE else operands
    if name == "div" and first.dtype is f32 and first.value.constant == 1 and prod(shape_of(*operands)) <= _FEW:
        return functions.reciprocal(others[0]).broadcast(shape_of(*operands))
    if name == "fma" and dtype not in (f32, f64):
        return to_odd(*(first.intrinsic(f"fma.{way}.f32", *others) for way in ("rz", "rm", "rp")))
    return REMAINDERS[name](first, *others) if name in REMAINDERS else first.map(name, *others)


def _on_integers(name: str, dtype: DType, operands: Sequence[Expr], options: Options) -> Expr:
    if dtype is boolean and name in _ON_BOOLEANS:
        return operands[0].map(name, *operands[1:])
    first, *others = (widen(x, dtype, options) for x in operands)
    if name in ("shl", "shr") and dtype not in NATIVE:
        others = [others[0] & dtype.bits - 1]
    result = first * others[0] + others[1] if name == "fma" else first.map(name, *others)
    return result if name in COMPARISONS else narrow(result, dtype, options)


def _change_sign(name: str, x: Expr, dtype: DType) -> Expr:
    """On the bits, since widening need not keep a NaN's payload."""
    sign_bit = FORMATS[dtype].sign_bit
    if sign_bit is None:
        return x
    bits = x.bits ^ 1 << sign_bit if name == "neg" else x.bits & ~(1 << sign_bit)
    if dtype is hif8:  # its zero and its NaN differ only in that bit
        bits = where((x.bits & 0x7F).eq(0), x.bits, bits)
    return bits.as_bits_of(carrier(dtype))
