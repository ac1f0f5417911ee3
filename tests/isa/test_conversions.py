"""Formats and conversions, against ml_dtypes and against a search for the two neighbouring numbers."""

import math
from fractions import Fraction

import numpy as np
import pytest
from isa.samples import FLOATS, INTEGERS, conversion_inputs, every

from ptoc.isa import arithmetic, formats, rounding
from ptoc.isa.dtypes import bf16, e4m3, e8m0, f16, f32, f64, hf32, hif8, i32, i64, tf32, u64

NARROW = [dtype for dtype in FLOATS if dtype.bits <= 16]
pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered")


def same(a, b):
    return np.array_equal(a, b, equal_nan=True) and np.array_equal(np.signbit(a) & (a == 0), np.signbit(b) & (b == 0))


@pytest.mark.parametrize("dtype", [dtype for dtype in NARROW if dtype.host != np.uint8], ids=str)
def test_every_code_means_what_ml_dtypes_says(dtype):
    assert same(formats.to_numbers(every(dtype), dtype), every(dtype).astype(np.float64))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_encoding_undoes_decoding(dtype):
    bits, numbers = formats.to_bits(every(dtype), dtype), formats.to_numbers(every(dtype), dtype)
    expected = np.where(np.isnan(numbers), formats.FORMATS[dtype].nan or 0, bits)
    assert np.array_equal(formats.encode(numbers, dtype), expected)


def test_holds_all_agrees_with_trying_every_number():
    for narrow in NARROW + [dtype for dtype in INTEGERS if dtype.bits <= 16]:
        numbers = formats.to_numbers(every(narrow), narrow) * 1.0
        for wide in (f16, bf16, tf32, f32, e4m3):
            kept = np.array_equal(rounding.round_float(numbers, wide), numbers, equal_nan=True)
            assert formats.holds_all(wide, narrow) == kept, (wide, narrow)


def by_neighbours(x, target, mode, saturate):
    """Looks up the target's numbers on both sides of each magnitude, and picks one."""
    values = formats.to_numbers(every(target), target)
    grid = np.unique(np.abs(values[np.isfinite(values)]))
    largest, has_nan = grid[-1], np.isnan(values).any()
    grid = np.append(grid, 49152.0 if target is hif8 else 2 * grid[-1] - grid[-2])  # where overflow begins
    size, negative = np.minimum(np.abs(np.nan_to_num(x)), grid[-1]), np.signbit(x)
    at = np.searchsorted(grid, size, "right") - 1
    below, above = grid[at], grid[np.minimum(at + 1, len(grid) - 1)]
    odd = below / np.where(above > below, above - below, below) % 2 == 1
    tie, past = size - below == above - size, size - below > above - size
    outward = {"RNE": past | tie & odd, "RNA": past | tie, "RHB": past | tie & ~negative, "RTO": ~odd}
    inward = {"RTZ": True, "RTM": ~negative, "RTP": negative}
    goes_out = outward[mode] if mode in outward else ~np.asarray(inward[mode])
    result = np.where(goes_out & (size > below), above, below)
    stops = np.isfinite(x) & inward.get(mode, mode == "RTO")
    overflow = largest if saturate or not has_nan else np.where(stops, largest, np.inf if np.inf in values else np.nan)
    result = np.copysign(np.where(result > largest, overflow, result), x)
    result = np.where(np.isnan(x), np.nan if has_nan and not saturate else 0.0, result)
    return result + 0.0 if target is hif8 else result


@pytest.mark.parametrize("target", [dtype for dtype in NARROW if dtype is not e8m0], ids=str)
def test_rounding_every_half_and_the_corners_of_doubles(target):
    x = np.concatenate([formats.to_numbers(conversion_inputs(source), source) for source in (f16, bf16, f64)])
    for mode in rounding.MODES:
        saturate = mode in ("RNE", "RTP")
        for saturating in {False, saturate}:
            assert same(rounding.convert(x, f64, target, mode, saturating), by_neighbours(x, target, mode, saturating))


def exactly_rounded(x, step, mode):
    low = math.floor(x / step)
    rest = x / step - low
    if rest == 0:
        return x
    ties_up = {"RNE": low % 2 == 1, "RNA": x > 0, "RHB": True}
    if mode in ties_up:
        return (low + (rest > 0.5 or (rest == 0.5 and ties_up[mode]))) * step
    return (low + {"RTZ": x < 0, "RTM": False, "RTP": True, "RTO": low % 2 == 0}[mode]) * step


@pytest.mark.parametrize("mode", rounding.MODES)
def test_long_integers_are_rounded_once(mode):
    for source in (i64, u64):
        x = conversion_inputs(source, 300)
        for target, digits in ((f64, 53), (f32, 24), (tf32, 11), (hf32, 12), (bf16, 8)):
            steps = [Fraction(2) ** (abs(n).bit_length() - digits) for n in x.tolist()]
            expected = [float(exactly_rounded(n, step, mode)) for n, step in zip(x.tolist(), steps)]
            assert rounding.convert(x, source, target, mode).tolist() == expected


@pytest.mark.parametrize("mode", rounding.MODES)
def test_floats_become_integers(mode):
    x = conversion_inputs(f64, 600)
    wholes = [exactly_rounded(Fraction(n), 1, mode) if math.isfinite(n) else n for n in x.tolist()]
    for target in INTEGERS:
        low, high = target.limits
        wrapped = [n if low <= n <= high else low if low else high for n in wholes]
        clamped = [0 if n != n else min(max(n, low), high) for n in wholes]
        assert rounding.convert(x, f64, target, mode).tolist() == wrapped
        assert rounding.convert(x, f64, target, mode, saturate=True).tolist() == clamped


@pytest.mark.parametrize("source", INTEGERS, ids=str)
def test_integers_wrap_or_clamp(source):
    x = formats.to_numbers(conversion_inputs(source, 300), source)
    exact = x.astype(object)
    for target in INTEGERS:
        low, high = target.limits
        assert np.array_equal(rounding.convert(x, source, target), (exact - low) % (high - low + 1) + low)
        assert np.array_equal(rounding.convert(x, source, target, saturate=True), np.clip(exact, low, high))


def test_scales_round_the_logarithm():
    x = formats.to_numbers(every(bf16), bf16)
    valid = (x >= 2.0**-127) & (x <= 2.0**127)
    for mode, whole in (("RNE", np.rint), ("RTZ", np.trunc), ("RTM", np.floor), ("RTP", np.ceil)):
        scales = rounding.convert(x, bf16, e8m0, mode)
        assert np.array_equal(scales[valid], 2 ** whole(np.log2(x[valid]))) and np.isnan(scales[~valid]).all()


def test_fp8_is_rounded_once_and_overflows_as_sat_says():
    def folded(number, saturate=False, target=e4m3):
        return arithmetic.fold("convert", {"rounding": None, "saturate": saturate}, [f32], target, [number])

    assert folded(float(np.float32(1.0625001))) == 1.125
    assert math.isnan(folded(1000.0)) and folded(1000.0, saturate=True) == 448
    assert folded(-1.9, target=i32) == -1
