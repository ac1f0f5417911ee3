"""What the bits of each element type mean.

Elements take three forms here. *Host* arrays have the type `dtype.host` and keep every bit. *Bits* are unsigned
integers. *Numbers* are what arithmetic works on: float64 for every float type, else numpy's integer or bool.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ptoc.isa import dtypes
from ptoc.isa.dtypes import DType


class Format(NamedTuple):
    fraction_bits: int  # for HiF8, the most that any exponent has
    min_exponent: int  # of a normal number
    largest: float
    sign_bit: int | None
    nan: int | None = None  # the canonical one's bits
    infinity: int | None = None

    @property
    def epsilon(self) -> float:
        """The distance from 1 to the next number."""
        return math.ldexp(1.0, -self.fraction_bits)

    @property
    def smallest(self) -> float:
        return math.ldexp(self.epsilon, self.min_exponent)


def _like_f32(fraction_bits: int) -> Format:
    return Format(fraction_bits, -126, math.ldexp(2 - 2.0**-fraction_bits, 127), 31, 0x7FC00000, 0x7F800000)


FORMATS = {
    dtypes.f64: Format(52, -1022, math.ldexp(2 - 2.0**-52, 1023), 63, 0x7FF8 << 48, 0x7FF0 << 48),
    dtypes.f32: _like_f32(23),
    dtypes.tf32: _like_f32(10),
    dtypes.hf32: _like_f32(11),
    dtypes.f16: Format(10, -14, 65504.0, 15, 0x7E00, 0x7C00),
    dtypes.bf16: _like_f32(7)._replace(sign_bit=15, nan=0x7FC0, infinity=0x7F80),
    dtypes.hif8: Format(3, -22, 32768.0, 7, 0x80, 0x6F),
    dtypes.e4m3: Format(3, -6, 448.0, 7, 0x7F),
    dtypes.e5m2: Format(2, -14, 57344.0, 7, 0x7E, 0x7C),
    dtypes.e3m2: Format(2, -2, 28.0, 5),
    dtypes.e2m3: Format(3, 0, 7.5, 5),
    dtypes.e8m0: Format(0, -127, 2.0**127, None, 0xFF),
    dtypes.e2m1: Format(1, 0, 6.0, 3),
    dtypes.e1m2: Format(2, 0, 1.75, 3),
    dtypes.hif4: Format(2, 0, 1.75, 3),
}


def finite_range(dtype: DType) -> tuple[Any, Any]:
    """The least and greatest finite number of a type."""
    if not dtype.is_float:
        return dtype.limits
    form = FORMATS[dtype]
    return form.smallest if form.sign_bit is None else -form.largest, form.largest


def holds_all(wide: DType, narrow: DType) -> bool:
    """Whether every number of type `narrow` is also one of type `wide`."""
    (low, high), (least, greatest) = finite_range(narrow), finite_range(wide)
    if low < least or high > greatest:
        return False
    if not wide.is_float:
        return not narrow.is_float
    outer = FORMATS[wide]
    if wide is narrow or wide is dtypes.hif8 or wide is dtypes.e8m0:
        return wide is narrow
    if not narrow.is_float:
        return max(-low, high) <= 2 << outer.fraction_bits
    inner = FORMATS[narrow]
    smallest = 2.0**inner.min_exponent if narrow is dtypes.hif8 else inner.smallest
    specials = (inner.nan is None or outer.nan is not None) and (inner.infinity is None or outer.infinity is not None)
    return specials and inner.fraction_bits <= outer.fraction_bits and smallest >= outer.smallest


@cache
def bits_type(dtype: DType) -> np.dtype:
    return np.dtype(f"u{dtype.bytes}")


@cache
def number_type(dtype: DType) -> np.dtype:
    if dtype.is_float or dtype is dtypes.boolean:
        return np.dtype(np.float64 if dtype.is_float else np.bool_)
    return np.dtype(f"{'i' if dtype.kind == 'signed' else 'u'}{dtype.bytes}")


def to_bits(host: np.ndarray, dtype: DType) -> np.ndarray:
    bits = np.asarray(host).view(bits_type(dtype))
    return np.asarray(bits & 15) if dtype.bits == 4 else bits


def from_bits(bits: Any, dtype: DType) -> np.ndarray:
    bits = np.asarray(bits).astype(bits_type(dtype), copy=False)
    return np.asarray(bits != 0) if dtype is dtypes.boolean else bits.view(dtype.host)


def to_numbers(host: np.ndarray, dtype: DType) -> np.ndarray:
    if not dtype.is_float and dtype.bits > 4:
        return host
    return decode(to_bits(host, dtype), dtype)


def from_numbers(numbers: Any, dtype: DType) -> np.ndarray:
    """The host form of numbers that the type holds. Every NaN becomes the canonical one."""
    if not dtype.is_float and dtype.bits > 4:
        return np.asarray(numbers, dtype.host)
    return from_bits(encode(np.asarray(numbers, number_type(dtype)), dtype), dtype)


def decode(bits: np.ndarray, dtype: DType) -> np.ndarray:
    if not dtype.is_float:
        return wrap(bits, dtype)
    if dtype.bits <= 8:
        return np.asarray(code_values(dtype)[bits])
    with np.errstate(invalid="ignore"):  # a signalling NaN
        if dtype is dtypes.bf16:
            return np.asarray(bits.astype(np.uint32) << 16).view(np.float32).astype(np.float64)
        return bits.view(dtype.host).astype(np.float64, copy=False)


def encode(numbers: np.ndarray, dtype: DType) -> np.ndarray:
    if not dtype.is_float:
        bits = numbers.astype(bits_type(dtype))
        return np.asarray(bits & 15) if dtype.bits == 4 else bits
    form = FORMATS[dtype]
    if dtype.bits <= 8:
        codes, magnitudes = _codes_by_magnitude(dtype)
        bits = codes[np.minimum(np.searchsorted(magnitudes, np.abs(numbers)), len(codes) - 1)]
        if form.sign_bit is not None:
            negative = numbers < 0 if dtype is dtypes.hif8 else np.signbit(numbers)
            bits = bits | negative.astype(np.uint8) << form.sign_bit
    elif dtype is dtypes.bf16:
        bits = (numbers.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    else:
        bits = numbers.astype(dtype.host).view(bits_type(dtype))
    invalid = np.isnan(numbers)
    return np.where(invalid, bits.dtype.type(form.nan or 0), bits) if invalid.any() else np.asarray(bits)


def wrap(integers: Any, dtype: DType) -> np.ndarray:
    """The low bits of integers, as numbers of an integer type."""
    numbers = np.asarray(integers).astype(number_type(dtype), copy=False)
    if dtype.bits > 4:
        return numbers
    return np.asarray((numbers & 15) - (numbers & 8) * 2 if dtype.kind == "signed" else numbers & 15)


@cache
def code_values(dtype: DType) -> np.ndarray:
    """The value of each of the 256 bytes in a float type of at most 8 bits. Bits above the sign are ignored."""
    form = FORMATS[dtype]
    if form.sign_bit is None:
        return np.array([2.0 ** (code - 127) for code in range(255)] + [math.nan])
    sign = 1 << form.sign_bit
    magnitudes = [_hif8_magnitude(code) if dtype is dtypes.hif8 else _magnitude(code, form) for code in range(sign)]
    values = np.array([(-1.0 if code & sign else 1.0) * magnitudes[code % sign] for code in range(256)])
    if form.nan is not None:
        values[form.nan] = math.nan
    return values


def _magnitude(code: int, form: Format) -> float:
    exponent, fraction = divmod(code, 1 << form.fraction_bits)
    significand = fraction + (1 << form.fraction_bits if exponent else 0)
    value = math.ldexp(significand * form.smallest, max(exponent - 1, 0))
    return math.inf if code == form.infinity else value if value <= form.largest else math.nan


def _hif8_magnitude(code: int) -> float:
    """A prefix gives the exponent's width; the exponent has a sign and a hidden leading one."""
    if code < 8:
        return 2.0 ** (code - 23) if code else 0.0
    if code == FORMATS[dtypes.hif8].infinity:
        return math.inf
    width = 0 if code < 16 else 1 if code < 32 else (code >> 5) + 1
    fraction_bits = min(3, 5 - width)
    exponent = 0
    if width:
        negative, stored = divmod((code >> fraction_bits) % (1 << width), 1 << width - 1)
        exponent = (stored + (1 << width - 1)) * (-1 if negative else 1)
    return math.ldexp(1 + code % (1 << fraction_bits) / (1 << fraction_bits), exponent)


@cache
def _codes_by_magnitude(dtype: DType) -> tuple[np.ndarray, np.ndarray]:
    values = code_values(dtype)[: 1 << (FORMATS[dtype].sign_bit or 8)]
    codes = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    return codes.astype(np.uint8), values[codes]
