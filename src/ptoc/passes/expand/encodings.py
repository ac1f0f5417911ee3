"""The narrow float formats in integer arithmetic: from their codes to f32, and from f32 or f64 to their codes."""

from __future__ import annotations

import math

from ptoc.isa.dtypes import DType, e4m3, e5m2, e8m0, f16, f32, hif8, i32, u32
from ptoc.isa.formats import FORMATS
from ptoc.passes.expand.expr import Expr, fields, power_of_two, signed, where


def decode(code: Expr, dtype: DType, into: DType = f32) -> Expr:
    """The value of a code of at most 8 bits, given as a u32. `into` is f32, or f16 if it `decodes_to_f16`."""
    if dtype is hif8:
        return _decode_hif8(code.view(i32))
    if dtype is e8m0:
        return where(code.eq(0xFF), 0x7FC00000, (code << 23).max(1 << 22)).view(f32)
    if dtype is e5m2:
        return (code << 8).as_bits_of(f16).to(into)
    # The fields are put where the wide type has them. A multiplication then corrects the bias, for subnormals too.
    form, wide = FORMATS[dtype], FORMATS[into]
    assert form.sign_bit is not None and wide.nan is not None
    sign = 1 << form.sign_bit
    magnitude = code & sign - 1
    bits = magnitude << wide.fraction_bits - form.fraction_bits | (code & sign) << into.bits - 1 - form.sign_bit
    if form.nan is not None:
        bits = where(magnitude.eq(form.nan), wide.nan, bits)
    return bits.as_bits_of(into) * 2.0 ** (form.min_exponent - wide.min_exponent)


def decodes_to_f16(dtype: DType) -> bool:
    return dtype.bits <= 8 and dtype not in (hif8, e8m0)


def encode(x: Expr, dtype: DType, mode: str) -> Expr:
    """The bits of f32 or f64 numbers, rounded to a narrower type. Finite-only types need them clamped beforehand."""
    form, (fraction_bits, bias) = FORMATS[dtype], fields(x.dtype)
    assert form.sign_bit is not None
    width = x.dtype.bits
    magnitude, negative = x.bits & (1 << width - 1) - 1, x.bits >> width - 1
    if dtype is hif8:
        code = _encode_hif8(x, magnitude, negative, mode)
        return where(x.is_nan(), form.nan or 0, where(code.eq(0), code, code | negative.to(u32) << 7))
    least_normal, dropped = form.min_exponent + bias, x.bits.like(fraction_bits - form.fraction_bits)
    if least_normal > 1:  # below the type's normal range, more bits are dropped and the leading one is explicit
        exponent = (magnitude >> fraction_bits).clamp(1, least_normal)
        magnitude = magnitude - ((exponent - 1) << fraction_bits)
        dropped = (dropped + least_normal - exponent).min(fraction_bits + 2)
    code = shift_rounding(magnitude, dropped, negative, mode)
    padding = 23 - form.fraction_bits if dtype.bits == 32 else 0
    if form.nan is not None:
        beyond = form.nan if form.infinity is None else form.infinity >> padding
        code = code.min(_ceiling(x, negative, beyond, mode))
    code = code.to(u32) << padding if padding else code.to(u32)
    signed_code = code | negative.to(u32) << form.sign_bit
    if form.nan is None:
        return signed_code
    return where(x.is_nan() | code.eq(form.nan) if dtype is e4m3 else x.is_nan(), form.nan, signed_code)


def encode_scale(x: Expr, mode: str, saturate: bool) -> Expr:
    """E8M0, which rounds the base-2 logarithm."""
    form, (fraction_bits, bias) = FORMATS[e8m0], fields(x.dtype)
    clamped = x.clamp(form.smallest, form.largest)
    halved = x.dtype is f32  # its normal numbers stop one short of 2**-127
    small = clamped < 1.0
    bits = (where(small, clamped * 2.0, clamped) if halved else clamped).view(signed(x.dtype))
    exponent = ((bits >> fraction_bits) - bias).to(i32) - (small.to(i32) if halved else 0)
    fraction = bits & (1 << fraction_bits) - 1
    if mode in ("RNE", "RNA", "RHB"):
        up = fraction > math.isqrt(2 << 2 * fraction_bits) - (1 << fraction_bits)
    elif mode in ("RTZ", "RTO"):
        up = fraction.ne(0) & (small if mode == "RTZ" else (exponent & 1).eq(0))
    else:
        up = fraction.ne(0) & (mode == "RTP")
    return where(x > 0.0 if saturate else clamped.eq(x), exponent + up.to(i32) + 127, 0xFF).view(u32)


def shift_rounding(magnitude: Expr, dropped: Expr, negative: Expr, mode: str) -> Expr:
    """An unsigned number without its lowest bits, of which there is at least one. `negative` is 0 or 1."""
    if mode == "RTZ":
        return magnitude >> dropped
    mask = (1 << dropped) - 1
    if mode == "RTO":
        return magnitude >> dropped | (magnitude & mask).min(1)
    if mode in ("RTM", "RTP"):
        return (magnitude + mask * (negative if mode == "RTM" else negative ^ 1)) >> dropped
    tie = magnitude >> dropped & 1 if mode == "RNE" else negative ^ 1 if mode == "RHB" else 1
    return (magnitude + (mask >> 1) + tie) >> dropped


def _ceiling(x: Expr, negative: Expr, beyond: int, mode: str) -> Expr:
    """The greatest code for each number: one that is finite and rounded toward zero does not overflow."""
    if mode in ("RNE", "RNA", "RHB"):
        return negative.like(beyond)
    stops = abs(x) < math.inf
    if mode in ("RTM", "RTP"):
        stops = stops & negative.eq(int(mode == "RTP"))
    return beyond - stops.to(negative.dtype)


def _hif8_fraction_bits(exponent: Expr) -> Expr:
    size = abs(exponent)
    return 3 - (size >= 4).to(i32) - (size >= 8).to(i32) - (size >= 16).to(i32)


def _decode_hif8(code: Expr) -> Expr:
    magnitude = code & 0x7F
    width = where(magnitude < 32, magnitude >> 4, (magnitude >> 5) + 1)  # of the exponent
    fraction_bits = (5 - width).min(3)
    field, leading = magnitude >> fraction_bits, (1 << width) >> 1
    size = where(width.eq(0), 0, field & leading - 1 | leading)
    exponent = where((field & leading).ne(0), -size, size)
    bits = (exponent + 127) << 23 | magnitude << 23 - fraction_bits & 0x7FFFFF
    bits = where(magnitude < 8, (magnitude + 104) << 23, where(magnitude.eq(0x6F), 0x7F800000, bits))
    return where(magnitude.eq(0), (code >> 7) * 0x7FC00000, bits | (code >> 7) << 31).view(f32)


def _encode_hif8(x: Expr, magnitude: Expr, negative: Expr, mode: str) -> Expr:
    form, (wide_bits, bias) = FORMATS[hif8], fields(x.dtype)
    assert form.infinity is not None
    # First the rounded magnitude, as an f32.
    own = (magnitude >> wide_bits).max(1)
    significand = magnitude - ((own - 1) << wide_bits)
    exponent = (own.to(i32) - bias).min(20)
    step = exponent.max(form.min_exponent) - _hif8_fraction_bits(exponent)
    dropped = (step - exponent + wide_bits).min(wide_bits + 2).to(magnitude.dtype)
    value = shift_rounding(significand, dropped, negative, mode).to(i32).to(f32) * power_of_two(step, f32)
    # Then its code.
    bits = value.view(i32)
    exponent = (bits >> 23) - 127
    size, fraction_bits = abs(exponent), _hif8_fraction_bits(exponent)
    width = where(size < 4, size.min(2), 5 - fraction_bits)
    leading = (1 << width) >> 1
    field = where(exponent < 0, size, size - leading)
    prefix = where(width < 2, 8 << width, (width - 1) << 5)
    code = prefix | field << fraction_bits | (bits & 0x7FFFFF) >> 23 - fraction_bits
    code = where(exponent < -15, (exponent + 23).max(0), code).view(u32)
    return where(value > form.largest, _ceiling(x, negative, form.infinity, mode).to(u32), code)
