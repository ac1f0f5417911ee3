"""The ISA's conversions, by the GPU's own instructions where those agree with it and else in software.

In registers a 4-bit element has a byte to itself, its `carrier`: an i4 is an i8, and the others are codes in a u8.
"""

from __future__ import annotations

import math

from ptoc.ir.facts import fits
from ptoc.isa.dtypes import DType, bf16, boolean, e4m3, e5m2, e8m0, f16, f32, f64, i4, i8, i32, u8, u16, u32, u64
from ptoc.isa.formats import FORMATS, holds_all
from ptoc.isa.rounding import default_mode
from ptoc.options import Options
from ptoc.passes.expand import encodings
from ptoc.passes.expand.expr import NATIVE, Expr, where

DIRECTED = {"RNE": "rn", "RTZ": "rz", "RTM": "rm", "RTP": "rp"}  # the modes that PTX has
FP8_CAPABILITY = 89
_WHOLE = {"RNE": "rint", "RTM": "floor", "RTP": "ceil"}
_MAGIC = 1.5 * 2**23  # the low bits of an f32 this large count in ones


def carrier(dtype: DType) -> DType:
    return dtype if dtype.bits > 4 else i8 if dtype is i4 else u8


def convert(
    x: Expr, source: DType, target: DType, options: Options, mode: str | None = None, saturate: bool = False
) -> Expr:
    if source is target and not saturate:
        return x
    if source.is_integer and target.is_integer and target.bits > 4 and not saturate:
        return x.to(target)
    if target is f16 and source.is_float and encodings.decodes_to_f16(source) and not saturate:
        result = _decode(x, source, f16, options)
    else:
        result = narrow(widen(x, source, options), target, options, mode or default_mode(source, target), saturate)
    return canonical(result, target, options) if source.is_float and not saturate else result


def widen(x: Expr, dtype: DType, options: Options) -> Expr:
    """The same numbers in a `NATIVE` type."""
    if dtype in NATIVE:
        return x
    if not dtype.is_float:
        return x.to(i32)
    if dtype.bits <= 8:
        return _decode(x, dtype, f32, options)
    return x.view(f32) if dtype.bits == 32 else x.to(f32)


def narrow(x: Expr, target: DType, options: Options, mode: str = "RNE", saturate: bool = False) -> Expr:
    """Converts from a `NATIVE` type. A NaN may come out as the GPU's own."""
    if target is boolean:
        return x.ne(0)
    if target.is_float:
        if not x.dtype.is_float:
            x = _integer_to_float(x, target, mode)
        return _float_to_float(x, target, options, mode, saturate)
    if x.dtype.is_float:
        return _float_to_integer(x, target, mode, saturate)
    if saturate:
        (low, high), (least, greatest) = target.limits, x.dtype.limits
        x = x.max(low) if low > least else x
        x = x.min(high) if high < greatest else x
    return wrap(x, target)


def wrap(x: Expr, dtype: DType) -> Expr:
    """The low bits of a `NATIVE` integer, as an integer type or as the code of a 4-bit float."""
    if dtype.bits == 4:
        x = x.to(i32) << 28 >> 28 if dtype is i4 else x & 15
    return x.to(carrier(dtype))


def canonical(x: Expr, dtype: DType, options: Options) -> Expr:
    """Under `strict`, replaces the GPU's NaN by the ISA's. The narrowest types never have another."""
    if not (options.strict and dtype.is_float and dtype.bits > 8):
        return x
    form = FORMATS[dtype]
    assert form.nan is not None and form.infinity is not None
    return where(x.bits & (1 << dtype.bits - 1) - 1 > form.infinity, form.nan, x.bits).as_bits_of(dtype)


def round_whole(x: Expr, mode: str) -> Expr:
    if mode in _WHOLE:
        return x.map(_WHOLE[mode])
    if mode == "RTZ":
        return x.intrinsic(f"cvt.rzi.{x.dtype}.{x.dtype}")
    whole = abs(x).map("floor")
    fraction = abs(x) - whole
    if mode == "RTO":
        outward = (fraction > 0.0) & (whole * 0.5).map("floor").eq(whole * 0.5)
    else:
        outward = fraction >= 0.5 if mode == "RNA" else (fraction > 0.5) | fraction.eq(0.5) & (x > 0.0)
    return where(outward, whole + 1.0, whole).with_sign_of(x)


def to_odd(toward_zero: Expr, down: Expr, up: Expr) -> Expr:
    """One result rounded three ways gives it rounded to odd, which a coarser type can safely round again."""
    return (toward_zero.bits | (down < up).to(toward_zero.bits.dtype)).view(toward_zero.dtype)


def _ptx(dtype: DType) -> str:
    return dtype.name.replace("i", "s")


def _cvt(x: Expr, target: DType, mode: str) -> Expr:
    """One instruction for a mode that PTX has, and three for rounding to odd."""
    if mode == "RNE":
        return x.to(target)
    if mode == "RTO":
        return to_odd(*(_cvt(x, target, way) for way in ("RTZ", "RTM", "RTP")))
    return x.intrinsic(f"cvt.{DIRECTED[mode]}.{target}.{_ptx(x.dtype)}", gives=target)


def _decode(x: Expr, dtype: DType, into: DType, options: Options) -> Expr:
    if dtype is e4m3 and options.hardware.capability >= FP8_CAPABILITY:
        return x.view(u8).to(u16).intrinsic("cvt.rn.f16x2.e4m3x2", gives=u32).as_bits_of(f16).to(into)
    return encodings.decode(x.bits, dtype, into)


def _integer_to_float(x: Expr, target: DType, mode: str) -> Expr:
    """An f32 or f64 that rounds to `target` as x does."""
    if target is not f64 and fits(x.value, (-(1 << 22), 1 << 22)):  # two plain additions beat one conversion
        return (x.to(i32) + x.wrap(x.b.const(_MAGIC, f32)).view(i32)).view(f32) - _MAGIC
    if target is f32 and mode not in ("RNA", "RHB"):
        return _cvt(x, f32, mode)
    if x.dtype.bits == 32:
        return x.to(f64) if target in (f64, f32, e8m0) else _cvt(x, f32, "RTO")
    if target is not f64:
        return _cvt(x, f64 if target in (f32, e8m0) else f32, "RTO")
    if mode not in ("RNA", "RHB"):
        return _cvt(x, f64, mode)
    down, up = _cvt(x, f64, "RTM"), _cvt(x, f64, "RTP")
    above = (x - down.intrinsic(f"cvt.rzi.{_ptx(x.dtype)}.f64", gives=x.dtype)).view(u64).to(f64) * 2.0
    goes_up = above >= up - down if mode == "RHB" else where(x < 0, above > up - down, above >= up - down)
    return where(goes_up, up, down)


def _float_to_float(x: Expr, target: DType, options: Options, mode: str, saturate: bool) -> Expr:
    form = FORMATS[target]
    if target is e8m0:
        return encodings.encode_scale(x, mode, saturate).as_bits_of(target)
    if holds_all(target, x.dtype):
        x = x.to(target)
    if target in (e4m3, e5m2) and mode == "RNE" and options.hardware.capability >= FP8_CAPABILITY:
        return _to_fp8(x if x.dtype is f32 else _cvt(x, f32, "RTO"), target, saturate)
    if saturate or form.nan is None:
        x = where(x.is_nan(), 0.0, x.clamp(-form.largest, form.largest))
    if x.dtype is target:
        return x
    if target is f32 and mode not in ("RNA", "RHB"):
        return _cvt(x, f32, mode)
    if x.dtype is f64 and target is not f32:
        x = _cvt(x, f32, "RTO")
    if (target is f16 and mode in DIRECTED) or (target is bf16 and mode in ("RNE", "RTZ")):
        return _cvt(x, target, mode)
    return encodings.encode(x, target, mode).as_bits_of(carrier(target))


def _to_fp8(x: Expr, target: DType, saturate: bool) -> Expr:
    """The instruction always saturates, and keeps NaNs; the ISA's conversion does one or the other."""
    form = FORMATS[target]
    assert form.nan is not None
    code = x.intrinsic(f"cvt.rn.satfinite.{target}x2.f32", x, gives=u16).to(u32)
    if saturate:
        return where(x.is_nan(), 0, code).as_bits_of(target)
    halfway = form.largest + math.ldexp(form.epsilon, math.frexp(form.largest)[1] - 2)
    if target is e4m3:  # its largest number is even, so the tie stays finite
        return where(abs(x) <= halfway, code, form.nan).as_bits_of(target)
    return where(x.is_nan(), form.nan, code + (abs(x) >= halfway).to(u32)).as_bits_of(target)


def _float_to_integer(x: Expr, target: DType, mode: str, saturate: bool) -> Expr:
    (low, high), word = target.limits, target if target in NATIVE else i32
    if mode not in DIRECTED or not (saturate or mode == "RTZ"):
        x, mode = round_whole(x, mode), "RTZ"
    whole = x.intrinsic(f"cvt.{DIRECTED[mode]}i.{_ptx(word)}.{x.dtype}", gives=word)  # this saturates
    if saturate:
        if 64 in (word.bits, x.dtype.bits):  # only the narrowest form turns NaN into zero
            whole = where(x.is_nan(), 0, whole)
        return whole if word is target else whole.clamp(low, high).to(carrier(target))
    valid = x < float(high + 1)
    if word is not target or low == 0:
        valid = valid & (x > low - 1.0)
    return where(valid, whole, low or high).to(carrier(target))
