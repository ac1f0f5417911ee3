"""Exact float remainders, and the floored division that numpy derives from them."""

from __future__ import annotations

import math

from ptoc.ir import Value
from ptoc.isa.formats import FORMATS
from ptoc.passes.expand.expr import Expr, fields, shape_of, where


def rem(x: Expr, y: Expr) -> Expr:
    """Long division, with as many bits in a digit as a float holds. Most quotients have one digit."""
    (fraction_bits, _), size, modulus = fields(x.dtype), abs(x), abs(y)
    valid = (size < math.inf) & (modulus > 0.0)
    divides = valid & (modulus <= size)
    modulus = where(divides, modulus, 1.0)
    normal = where(modulus < 1.0, modulus * 2.0**64, modulus)
    significand = (normal.bits & (1 << fraction_bits) - 1 | x.like(1.0).bits).view(x.dtype)

    def digit(counter: Value, carried: Value) -> list[Value]:
        left = x.wrap(carried)
        leading = (left.bits & (FORMATS[x.dtype].infinity or 0)).view(x.dtype)
        divisor = (leading * 2.0 ** (3 - fraction_bits) * significand).max(modulus)
        left = (left / divisor).map("floor").fma(-divisor, left)
        left = where(left < 0.0, left + divisor, left)  # the quotient was rounded up to a whole number
        return [(left >= modulus).anywhere().value, left.value]

    (left,) = x.b.loop([where(divides, size, 0.0).broadcast(shape_of(x, y)).value], digit)
    return where(valid, where(divides, x.wrap(left), size).with_sign_of(x), math.nan)


def mod(x: Expr, y: Expr) -> Expr:
    left = rem(x, y)
    return where(left.eq(0.0), y.like(0.0).with_sign_of(y), where(_overshoots(left, y), left + y, left))


def floordiv(x: Expr, y: Expr) -> Expr:
    left, ratio = rem(x, y), x / y
    nearly_whole = (x - left) / y
    nearly_whole = where(_overshoots(left, y), nearly_whole - 1.0, nearly_whole)
    whole = nearly_whole.map("floor")
    whole = where(nearly_whole - whole > 0.5, whole + 1.0, whole)
    return where(y.eq(0.0), ratio, where(nearly_whole.eq(0.0), y.like(0.0).with_sign_of(ratio), whole))


def _overshoots(left: Expr, y: Expr) -> Expr:
    """Whether truncating the quotient rounded it up."""
    return left.ne(0.0) & ((left < 0.0) ^ (y < 0.0))


REMAINDERS = {"rem": rem, "mod": mod, "floordiv": floordiv}
