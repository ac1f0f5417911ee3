"""The approximate functions, on f32 or f64. `docs/numbers.md` gives their errors."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache

from ptoc.isa.dtypes import f32, f64, i32
from ptoc.isa.formats import FORMATS
from ptoc.passes.expand.expr import Expr, fields, polynomial, power_of_two, signed, where
from ptoc.passes.expand.trigonometry import sine

LN2, LOG2E = math.log(2), 1 / math.log(2)
LN2_TAIL = 2.3190468138462996e-17  # what the f64 above lacks

# Least-squares fits, for f32 and for f64: erf(x) / x - 1 in powers of x² up to x = 1, and from there to the point
# where erf rounds to 1, log2(erfc(x)) in powers of x - 1.
# fmt: off
_ERF_NEAR = {
    32: (0.12837917, -0.3761263, 0.1128362, -0.026855225, 0.0051909634, -0.0008033018, 7.928365e-05),
    64: (
        0.1283791670955126, -0.376126389031839, 0.11283791670959849, -0.02686617064582057, 0.005223977630967479,
        -0.0008548327292598805, 0.00012055341382486139, -1.4925821841707112e-05, 1.6464376356321575e-06,
        -1.638384732678269e-07, 1.4872565965872641e-08, -1.2152997300175838e-09, 7.214399359321138e-11,
    ),
}
_ERF_FAR = {
    32: (-2.6684167, -3.8072233, -1.2163708, -0.05984703, 0.014232785, -0.0026110762, 0.00026227592),
    64: (
        -2.6684166967815997, -3.8072253458536007, -1.2163466576861934, -0.05995999003987927, 0.01447575013474009,
        -0.002853510480218007, 0.00034238540400641964, 3.79056730447418e-05, -3.91688477303839e-05,
        1.3838053611052159e-05, -2.9384070939996093e-06, 1.7274240892824686e-07, 1.6593130189575504e-07,
        -8.935891959269451e-08, 2.754528734721188e-08, -5.997626110137901e-09, 9.406872799578347e-10,
        -1.0182222504227707e-10, 6.821715842527148e-12, -2.1302516921524236e-13,
    ),
}
# fmt: on
_ERF_END = {32: 4.0, 64: 6.0}
_TANH_SERIES_END = 0.55


def exp(x: Expr) -> Expr:
    if x.dtype is f32:
        # The hardware gives no subnormals. Squaring brings them back for less than a test and two scalings.
        root = (x * (LOG2E / 2)).intrinsic("ex2.approx.ftz.f32")
        return root * root
    x = _keep_nan(x, x.clamp(-760.0, 720.0))
    whole = (x * LOG2E).map("rint")
    return _scaled_exp(whole.fma(-LN2_TAIL, whole.fma(-LN2, x)), whole)


def exp2(x: Expr) -> Expr:
    if x.dtype is f32:
        return x.intrinsic("ex2.approx.f32")
    x = _keep_nan(x, x.clamp(-1100.0, 1100.0))
    whole = x.map("rint")
    return _scaled_exp((x - whole) * LN2, whole)


def log(x: Expr) -> Expr:
    exponent, rest = _split_log(x)
    return _log_specials(x, exponent.fma(LN2, rest))


def log2(x: Expr) -> Expr:
    exponent, rest = _split_log(x)
    return _log_specials(x, rest.fma(LOG2E, exponent))


def rsqrt(x: Expr) -> Expr:
    return x.intrinsic("rsqrt.approx.f32") if x.dtype is f32 else 1.0 / x.map("sqrt")


def reciprocal(x: Expr) -> Expr:
    """1 / x in f32, correctly rounded, without the hundred instructions that a division keeps for rare operands.

    One cubic Newton step gives over 50 bits, and no reciprocal of an f32 lies that close to a tie.
    """
    wide = x.to(f64)
    guess = wide.intrinsic("rcp.approx.ftz.f64")
    error = wide.intrinsic("neg.f64").fma(guess, 1.0)  # unlike a flip of the sign bit, this folds into the fma
    refined = guess.fma(error.fma(error, error), guess).to(f32)
    return where(refined.is_nan(), _rough_reciprocal(x), refined)  # zero and infinity


def tanh(x: Expr) -> Expr:
    size, square = abs(x), x * x
    near = (polynomial(square, _tanh_series(8 if x.dtype is f32 else 18)[1:]) * square).fma(size, size)
    far = _rough_reciprocal(_normal_exp2(size * (2 * LOG2E)) + 1.0).fma(-2.0, 1.0)
    return where(size >= _TANH_SERIES_END, far, near).with_sign_of(x)


def erf(x: Expr) -> Expr:
    size, width = abs(x), x.dtype.bits
    near = polynomial(x * x, _ERF_NEAR[width]).fma(size, size)
    far = 1.0 - _normal_exp2(polynomial(size.min(_ERF_END[width]) - 1.0, _ERF_FAR[width]))
    return where(size >= 1.0, far, near).with_sign_of(x)


ACCURATE: dict[str, Callable[..., Expr]] = {
    "exp": exp,
    "exp2": exp2,
    "log": log,
    "log2": log2,
    "rsqrt": rsqrt,
    "tanh": tanh,
    "erf": erf,
    "sin": lambda x: sine(x, quarter_turns=0),
    "cos": lambda x: sine(x, quarter_turns=1),
}

# For f32 under `fast_math`.
FAST: dict[str, Callable[..., Expr]] = {
    "exp": lambda x: _normal_exp2(x * LOG2E),
    "exp2": lambda x: _normal_exp2(x),
    "log": lambda x: x.intrinsic("lg2.approx.ftz.f32") * LN2,
    "log2": lambda x: x.intrinsic("lg2.approx.ftz.f32"),
    "rsqrt": lambda x: x.intrinsic("rsqrt.approx.ftz.f32"),
    "sqrt": lambda x: x.intrinsic("sqrt.approx.ftz.f32"),
    "div": lambda x, y: x.intrinsic("div.approx.ftz.f32", y),
    "tanh": lambda x: x.intrinsic("tanh.approx.f32"),
    "sin": lambda x: x.intrinsic("sin.approx.ftz.f32"),
    "cos": lambda x: x.intrinsic("cos.approx.ftz.f32"),
}


def _normal_exp2(x: Expr) -> Expr:
    """For callers to whom a subnormal result is as good as zero."""
    return x.intrinsic("ex2.approx.ftz.f32") if x.dtype is f32 else exp2(x)


def _rough_reciprocal(x: Expr) -> Expr:
    return x.intrinsic("rcp.approx.ftz.f32") if x.dtype is f32 else 1.0 / x


def _keep_nan(x: Expr, otherwise: Expr) -> Expr:
    return where(x.is_nan(), x, otherwise)


def _scaled_exp(rest: Expr, whole: Expr) -> Expr:
    """exp(rest) * 2**whole in f64, for |rest| up to ln(2) / 2. Two scalings reach the subnormals and infinity."""
    exponent = whole.intrinsic("cvt.rzi.s32.f64", gives=i32)
    half = exponent >> 1
    series = polynomial(rest, [1 / math.factorial(n) for n in range(14)])
    return series * power_of_two(half, rest.dtype) * power_of_two(exponent - half, rest.dtype)


def _split_log(x: Expr) -> tuple[Expr, Expr]:
    """e and log(m), where x = m * 2**e and m lies within a factor of the square root of 2 from 1."""
    dtype, (fraction_bits, _) = x.dtype, fields(x.dtype)
    is_small = x < 2.0 ** FORMATS[dtype].min_exponent
    bits = where(is_small, x * 2.0**64, x).view(signed(dtype))
    exponent = (bits - x.like(math.sqrt(0.5)).view(bits.dtype)) >> fraction_bits
    f = (bits - (exponent << fraction_bits)).view(dtype) - 1.0
    # log(1 + f) = 2 atanh(s) = 2s + s * tail, and 2s = f - s * f, which hides most of the error in s.
    s = f * _rough_reciprocal(f + 2.0)
    square = s * s
    tail = polynomial(square, [2 / n for n in range(3, 11 if dtype is f32 else 23, 2)])
    return where(is_small, exponent - 64, exponent).to(i32).to(dtype), s.fma(tail.fma(square, -f), f)


def _log_specials(x: Expr, ordinary: Expr) -> Expr:
    invalid = where(x.eq(0.0), x.like(-math.inf), math.nan)
    return where(x > 0.0, where(x < math.inf, ordinary, x), invalid)


@cache
def _tanh_series(terms: int) -> tuple[float, ...]:
    """The coefficients of x, x³, ..., which follow from tanh' = 1 - tanh²."""
    series = [Fraction(1)]
    for n in range(1, terms):
        series.append(-sum((series[i] * series[n - 1 - i] for i in range(n)), Fraction(0)) / (2 * n + 1))
    return tuple(map(float, series))
