"""The ISA's rounding modes and conversions, on numbers (see `ptoc.isa.formats`)."""

from __future__ import annotations

import numpy as np

from ptoc.isa import dtypes
from ptoc.isa.dtypes import DType
from ptoc.isa.formats import FORMATS, number_type, wrap

MODES = ("RNE", "RTZ", "RTM", "RTP", "RNA", "RTO", "RHB")  # in the order of their codes, from 1


def default_mode(source: DType, target: DType) -> str:
    return "RTZ" if source.is_float and target.is_integer else "RNE"


@np.errstate(all="ignore")
def convert(x: np.ndarray, source: DType, target: DType, mode: str | None = None, saturate: bool = False) -> np.ndarray:
    mode = mode or default_mode(source, target)
    if target is dtypes.boolean:
        return np.asarray(x != 0)
    if target.is_float:
        if source.is_integer and source.bits == 64:
            # Rounding to odd keeps enough for any second, coarser rounding to come out right.
            x = _long_to_double(x, mode if target is dtypes.f64 else "RTO")
        return round_float(x.astype(np.float64, copy=False), target, mode, saturate)
    if source.is_float:
        return _float_to_integer(x, target, mode, saturate)
    if saturate and source.is_integer:
        x = np.clip(x, max(source.limits[0], target.limits[0]), min(source.limits[1], target.limits[1]))
    return wrap(x, target)


@np.errstate(all="ignore")
def round_float(x: np.ndarray, dtype: DType, mode: str = "RNE", saturate: bool = False) -> np.ndarray:
    """Rounds float64 numbers to those of a float type."""
    if dtype is dtypes.e8m0:
        return _round_scale(x, mode, saturate)
    if mode == "RNE" and not saturate and dtype in (dtypes.f64, dtypes.f32, dtypes.f16):
        return np.asarray(x).astype(dtype.host, copy=False).astype(np.float64, copy=False)
    form = FORMATS[dtype]
    step = _step_exponent(x, dtype)
    rounded = np.ldexp(round_whole(np.ldexp(x, -step), mode), step)
    clamped = np.clip(rounded, -form.largest, form.largest)
    if saturate or form.nan is None:
        rounded = np.where(np.isnan(x), 0.0, clamped)
    else:
        # As in IEEE 754, a mode that rounds this sign toward zero stops at the largest finite number.
        stops = np.isfinite(x) & (x > 0 if mode == "RTM" else x < 0 if mode == "RTP" else mode in ("RTZ", "RTO"))
        beyond = np.nan if form.infinity is None else np.copysign(np.inf, x)
        rounded = np.where((np.abs(rounded) > form.largest) & ~stops, beyond, clamped)
    return np.asarray(rounded + 0.0) if dtype is dtypes.hif8 else rounded  # HiF8 has no -0


def round_whole(x: np.ndarray, mode: str) -> np.ndarray:
    """Rounds float64 numbers to whole ones."""
    if mode in _NUMPY_MODES:
        return _NUMPY_MODES[mode](x)
    fraction, whole = np.modf(np.abs(x))
    return np.copysign(whole + _goes_outward(whole % 2 == 1, fraction, x < 0, mode), x)


_NUMPY_MODES = {"RNE": np.rint, "RTZ": np.trunc, "RTM": np.floor, "RTP": np.ceil}


def _goes_outward(odd: np.ndarray, fraction: np.ndarray, negative: np.ndarray, mode: str) -> np.ndarray:
    """Whether a magnitude, with this last bit and this much beyond it, rounds to the next one."""
    if mode in ("RNE", "RNA", "RHB"):
        tie = odd if mode == "RNE" else ~negative if mode == "RHB" else True
        return (fraction > 0.5) | (fraction == 0.5) & tie
    return (fraction > 0) & {"RTZ": np.asarray(False), "RTM": negative, "RTP": ~negative, "RTO": ~odd}[mode]


def _step_exponent(x: np.ndarray, dtype: DType) -> np.ndarray:
    """The logarithm of the distance between the type's numbers around x."""
    form = FORMATS[dtype]
    exponent = np.maximum(np.frexp(x)[1] - 1, form.min_exponent)
    if dtype is dtypes.hif8:  # it gives up a fraction bit at exponents of ±4, ±8 and ±16
        return exponent - form.fraction_bits + sum(np.abs(exponent) >= edge for edge in (4, 8, 16))
    return exponent - form.fraction_bits


def _round_scale(x: np.ndarray, mode: str, saturate: bool) -> np.ndarray:
    """E8M0 rounds the base-2 logarithm, so the point halfway between 1 and 2 is the square root of 2."""
    form = FORMATS[dtypes.e8m0]
    clamped = np.clip(x, form.smallest, form.largest)  # the range is checked before rounding
    half, exponent = np.frexp(clamped)
    fraction = np.select([half == 0.5, half < np.sqrt(0.5)], [0.0, 0.25], 0.75)  # stands in for the logarithm's
    return np.where(x > 0 if saturate else x == clamped, np.exp2(round_whole(exponent - 1 + fraction, mode)), np.nan)


def _long_to_double(x: np.ndarray, mode: str) -> np.ndarray:
    negative = x < 0
    magnitude = np.abs(x).astype(np.uint64)
    dropped = np.frexp((magnitude >> 53).astype(np.float64))[1].astype(np.uint64)
    kept = magnitude >> dropped
    scale = np.exp2(dropped)
    kept = kept + _goes_outward(kept % 2 == 1, (magnitude - (kept << dropped)) / scale, negative, mode)
    return np.where(negative, -scale, scale) * kept


def _float_to_integer(x: np.ndarray, dtype: DType, mode: str, saturate: bool) -> np.ndarray:
    (low, high), number = dtype.limits, number_type(dtype).type
    whole = round_whole(x, mode)
    above = whole >= float(high + 1)
    fits = (whole >= low) & ~above
    if saturate:
        invalid = np.where(above, number(high), np.where(whole < low, number(low), number(0)))
    else:
        invalid = number(low if dtype.kind == "signed" else high)
    return np.where(fits, np.where(fits, whole, 0).astype(number), invalid)
