"""Inputs for the tests of arithmetic: whole narrow types, and the awkward corners of wide ones."""

import numpy as np

from ptoc.isa import dtypes, formats
from ptoc.isa.rounding import round_float

FLOATS = [dtype for dtype in dtypes.ALL if dtype.is_float]
INTEGERS = [dtype for dtype in dtypes.ALL if dtype.is_integer]


def every(dtype):
    """Each well-formed element of a type of at most 16 bits."""
    width = 1 if dtype is dtypes.boolean else 6 if dtype in (dtypes.e3m2, dtypes.e2m3) else dtype.bits
    return formats.from_bits(np.arange(1 << width), dtype)


def specials(dtype):
    """Zeros, ones, extremes, subnormals, infinities and NaN, as far as the type has them."""
    if not dtype.is_float:
        low, high = dtype.limits
        numbers = [0, 1, 2, 3, 7, -1, -2, -7, dtype.bits - 1, dtype.bits + 1, low, low + 1, high - 1, high]
        return formats.from_numbers([dtype.wrap(number) for number in numbers], dtype)
    if dtype.bits == 4:
        return every(dtype)
    form = formats.FORMATS[dtype]
    sizes = np.array([0, 0.5, 1, 1.5, 3, 5, form.smallest, 2.0**form.min_exponent, form.largest, np.inf])
    return rounded([*sizes, *-sizes, np.nan], dtype)


def rounded(numbers, dtype):
    return formats.from_numbers(round_float(np.asarray(numbers, np.float64), dtype), dtype)


def random_bits(dtype, count, rng):
    if dtype.bits <= 16:
        return rng.choice(every(dtype), count)
    padding = 23 - formats.FORMATS[dtype].fraction_bits if dtype in (dtypes.tf32, dtypes.hf32) else 0
    bits = rng.integers(0, 1 << dtype.bits, count, np.uint64) >> padding << padding
    if dtype.is_integer:  # of every length
        bits = bits.astype(dtype.host) >> rng.integers(0, dtype.bits, count).astype(dtype.host)
    return formats.from_bits(bits, dtype)


def near_ties(dtype, count, rng):
    """Numbers with few significant bits, which are ties for some narrower type, and their neighbours."""
    short = rng.integers(1, 1 << 54, count) >> rng.choice([0, 1, 28, 29, 41, 42, 43, 45, 48, 49, 50, 51, 52], count)
    if dtype.is_float:
        scale = np.where(rng.random(count) < 0.7, rng.integers(-27, 20, count), rng.integers(-152, 130, count))
        ties = rounded(np.ldexp(np.frexp(short)[0], scale) * rng.choice([-1, 1], count), dtype)
        if dtype in (dtypes.tf32, dtypes.hf32):
            return ties
    else:
        ties = (short * rng.choice([-1, 1], count) << rng.integers(0, 12, count)).astype(dtype.host)
    bits = formats.to_bits(ties, dtype)
    return formats.from_bits(bits + rng.choice([0, 0, 1, -1], count).astype(bits.dtype), dtype)


def limits_of_others(dtype):
    """The numbers around which a conversion to some other type begins to overflow."""
    edges = [edge + step for other in INTEGERS for edge in other.limits for step in (-1, -0.5, 0, 0.5, 1)]
    for form in formats.FORMATS.values():
        ulp = form.epsilon * 2.0 ** (np.frexp(form.largest)[1] - 1)
        edges += [sign * (form.largest + ulp * step) for sign in (1, -1) for step in (0, 0.25, 0.5, 1) if ulp < 1e99]
    edges += [40960, -40960, 49152]  # HiF8 has one fraction bit up there
    if dtype.is_float:
        return rounded(edges, dtype)
    return formats.from_numbers([dtype.wrap(int(edge)) for edge in edges], dtype)


def conversion_inputs(dtype, count=3000):
    if dtype.bits <= 16:
        return every(dtype)
    rng = np.random.default_rng(dtype.bits)
    parts = specials(dtype), limits_of_others(dtype), random_bits(dtype, count // 3, rng), near_ties(dtype, count, rng)
    return np.concatenate(parts)


def operands(dtype, arity, count=600):
    """Every combination of special values, then random bits, then random numbers of like size."""
    rng = np.random.default_rng(arity)
    grid = np.meshgrid(*[specials(dtype)[:: 1 + (arity > 2)]] * arity)

    def moderate():
        if dtype.is_float:
            return rounded(rng.standard_normal(count) * 4, dtype)
        return random_bits(dtype, count, rng)

    return [np.concatenate([axis.ravel(), random_bits(dtype, count, rng), moderate()]) for axis in grid]
