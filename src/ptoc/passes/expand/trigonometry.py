"""sin and cos, accurate for every argument and without branches.

The argument is reduced as Payne and Hanek do it: its significand is multiplied, in integers, by just those bits of
2/π that affect the product modulo 4.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache
from itertools import pairwise

from ptoc.isa.dtypes import f32
from ptoc.passes.expand.expr import Expr, fields, polynomial, signed, where

_WINDOW = 3  # the words of 2/π that take part
_PI_BITS = 1400


def sine(x: Expr, quarter_turns: int) -> Expr:
    """sin(x + quarter_turns * π/2)."""
    size = abs(x)
    turns, reduced = _reduce(size)
    is_large = size >= 1.0
    turns, rest = where(is_large, turns, 0) + quarter_turns, where(is_large, reduced, size)
    square, terms = rest * rest, range(1, 6 if x.dtype is f32 else 10)
    sin = (polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms]) * square).fma(rest, rest)
    cos = polynomial(square, [1.0, *((-1) ** n / math.factorial(2 * n) for n in terms)])
    sign = (turns >> 1) << x.dtype.bits - 1
    if not quarter_turns:
        sign = sign ^ x.bits ^ size.bits
    result = (where((turns & 1).eq(0), sin, cos).bits ^ sign).view(x.dtype)
    return where(size < math.inf, result, math.nan)


def _reduce(x: Expr) -> tuple[Expr, Expr]:
    """The nearest number of quarter turns, modulo 4, and what is left of x. For x of at least 1."""
    dtype, width, (fraction_bits, bias) = x.dtype, x.dtype.bits, fields(x.dtype)
    significand = x.bits & (1 << fraction_bits) - 1 | 1 << fraction_bits
    first, second, third = _window((x.bits >> fraction_bits) - bias, width, fraction_bits, bias)

    def high_product(word: Expr) -> Expr:
        return significand.intrinsic(f"mul.hi.u{width}", word)

    # The top two words of the product: two bits of quarter turns, then the fraction.
    carried = high_product(third)
    lower = significand * second + carried
    upper = significand * first + high_product(second) + (lower < carried).to(lower.dtype)
    turns = (upper + (1 << width - 3)) >> width - 2
    # Three signed pieces, each small against the one before, so that adding them cancels nothing.
    whole = (upper - (turns << width - 2) + (lower >> width - 1)).view(signed(dtype))
    middle = whole << fraction_bits + 1 >> fraction_bits + 1
    head, tail = (whole - middle).to(dtype), lower.view(signed(dtype)).to(dtype).fma(2.0**-width, middle.to(dtype))
    unit = _pi() / 2 ** (width - 1)
    rounded = x.like(float(unit))
    return turns, head.fma(rounded, head.fma(float(unit - Fraction(rounded.value.constant)), tail * rounded))


def _window(exponent: Expr, width: int, fraction_bits: int, bias: int) -> list[Expr]:
    """The bits of 2/π from the one worth 2**(fraction_bits + 1 - exponent) on, as three words."""
    places = (bias + 1) // width
    count = places + _WINDOW
    table = math.floor(2 / _pi() * 2 ** (count * width - fraction_bits - 2))
    words = [exponent.like(table >> width * index) for index in reversed(range(count))]
    while places := places // 2:
        skips = (exponent & places * width).ne(0)
        words = [where(skips, later, word) for word, later in zip(words, words[places:])]
    shift = exponent & width - 1
    return [word << shift | later >> 1 >> (shift ^ width - 1) for word, later in pairwise(words)]


@cache
def _pi() -> Fraction:
    """By Machin's formula."""

    def arctangent_of_inverse(n: int) -> int:
        return sum((-1) ** k * ((1 << _PI_BITS) // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(_PI_BITS // 4))

    return Fraction(16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239), 1 << _PI_BITS)
