"""Every elementwise operation of the IR, and the sums built from them, as the ISA defines them.

`evaluate` works on numbers and `apply`, `convert` and `bitcast` on host arrays (see `ptoc.isa.formats`). Operands
broadcast as numpy's do. An integer division by zero raises ZeroDivisionError.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ptoc.isa import dtypes, rounding
from ptoc.isa.dtypes import DType
from ptoc.isa.formats import (
    FORMATS,
    bits_type,
    decode,
    encode,
    from_bits,
    from_numbers,
    number_type,
    to_bits,
    to_numbers,
    wrap,
)

Rule = Callable[..., Any]

COMPARISONS: dict[str, Rule] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
DIVISIONS = ("div", "rem", "floordiv", "mod")

# The ISA leaves their accuracy open. Here they are float64's, rounded to the type.
APPROXIMATE: dict[str, Rule] = {
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
}

_COMMON: dict[str, Rule] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "rem": np.fmod,
    "mod": np.mod,
    "floordiv": np.floor_divide,
    "neg": np.negative,
    "abs": np.abs,
}
_INTEGER: dict[str, Rule] = {
    **_COMMON,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "fma": lambda a, b, c: a * b + c,
}
_FLOAT: dict[str, Rule] = {
    **_COMMON,
    **APPROXIMATE,
    "div": np.divide,
    "min": lambda a, b: _extreme(a, b, np.less, np.signbit(a)),
    "max": lambda a, b: _extreme(a, b, np.greater, np.signbit(b)),
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
}


@np.errstate(all="ignore")
def evaluate(name: str, dtype: DType, *operands: np.ndarray) -> np.ndarray:
    """An arithmetic operation or a comparison on numbers of one type."""
    if name in COMPARISONS:
        return np.asarray(COMPARISONS[name](*operands))
    if dtype.is_float:
        return rounding.round_float(unrounded(name, dtype, *operands), dtype)
    if name in DIVISIONS and not operands[1].all():
        raise ZeroDivisionError(name)
    if name in ("shl", "shr"):
        operands = operands[0], operands[1] & dtype.bits - 1
    return wrap(_INTEGER[name](*operands), dtype)


@np.errstate(all="ignore")
def unrounded(name: str, dtype: DType, *operands: np.ndarray) -> np.ndarray:
    """A float operation's result in float64, which is close enough to be rounded again to the type."""
    if name == "fma":
        return _fma_f64(*operands) if dtype is dtypes.f64 else _add_to_odd(operands[0] * operands[1], operands[2])
    if name == "floordiv" and working_type(dtype) is dtypes.f32:  # numpy's steps each round
        return np.floor_divide(*operands, dtype=np.float32, casting="unsafe").astype(np.float64)
    return np.asarray(_FLOAT[name](*operands))


def working_type(dtype: DType) -> DType:
    """The narrower of f32 and f64 in which one operation, rounded again to a float type, is correctly rounded."""
    return dtypes.f64 if dtype in (dtypes.f64, dtypes.tf32, dtypes.hf32, dtypes.e8m0) else dtypes.f32


def apply(name: str, dtype: DType, *operands: np.ndarray) -> np.ndarray:
    """An elementwise operation on host arrays. `dtype` is that of the operands, the condition of a select apart."""
    if name == "select":
        return from_bits(np.where(operands[0], to_bits(operands[1], dtype), to_bits(operands[2], dtype)), dtype)
    if name in ("neg", "abs") and dtype.is_float:
        return from_bits(_change_sign(name, to_bits(operands[0], dtype), dtype), dtype)
    result = evaluate(name, dtype, *[to_numbers(operand, dtype) for operand in operands])
    return result if name in COMPARISONS else from_numbers(result, dtype)


def convert(x: np.ndarray, source: DType, target: DType, mode: str | None = None, saturate: bool = False) -> np.ndarray:
    if source is target and not saturate:
        return x
    return from_numbers(rounding.convert(to_numbers(x, source), source, target, mode, saturate), target)


def bitcast(x: np.ndarray, source: DType, target: DType) -> np.ndarray:
    return from_bits(to_bits(x, source), target)


def split_bits(x: np.ndarray, source: DType, target: DType) -> np.ndarray:
    shifts = np.arange(0, source.bits, target.bits, dtype=bits_type(source))
    parts = to_bits(x, source)[..., None] >> shifts & (1 << target.bits) - 1
    return from_bits(parts.reshape(*x.shape[:-1], -1), target)


def scan(kind: str, dtype: DType, x: np.ndarray, axis: int) -> np.ndarray:
    """The running `kind` of numbers, in rising order and rounded at each step. Sums start from +0."""
    if not dtype.is_float:
        return wrap(_INTEGER[kind].accumulate(x, axis, dtype=x.dtype), dtype)  # type: ignore[attr-defined]
    terms = np.moveaxis(x, axis, 0)
    running = [terms[0] + 0.0 if kind == "add" else terms[0]]
    for term in terms[1:]:
        running.append(evaluate(kind, dtype, running[-1], term))
    return np.stack(running, axis)


def reduce(kind: str, dtype: DType, x: np.ndarray, axis: int) -> np.ndarray:
    """The last of `scan`, with the axis kept."""
    if not dtype.is_float or kind not in ("min", "max"):
        return np.take(scan(kind, dtype, x, axis), [-1], axis)
    sign = 1.0 if kind == "max" else -1.0
    x = sign * x
    greatest = np.fmax.reduce(x, axis, keepdims=True)
    has_plus_zero = ((x == 0) & ~np.signbit(x)).any(axis, keepdims=True)
    return sign * np.where(has_plus_zero, greatest + 0.0, greatest)


def dot(dtype: DType, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """c + a @ b on numbers of one type: a fused multiply-add for each term, in rising k."""
    if not dtype.is_float:
        exact = a.shape[-1] * float(np.abs(a * 1.0).max()) * float(np.abs(b * 1.0).max()) < 2**53  # then use BLAS
        product = ((a * 1.0) @ (b * 1.0)).astype(np.int64) if exact else a @ b
        return wrap(c + wrap(product, dtype), dtype)
    for k in range(a.shape[-1]):
        c = evaluate("fma", dtype, a[..., k : k + 1], b[..., k : k + 1, :], c)
    return c


def fold(
    name: str, attrs: Mapping[str, Any], operand_dtypes: Sequence[DType], result_dtype: DType, numbers: Sequence[Any]
) -> Any:
    """An elementwise operation on Python numbers. None if the result is best left to run time."""
    if name == "select":
        return numbers[1] if numbers[0] else numbers[2]
    if name == "intrinsic":
        return None
    dtype = operand_dtypes[0]
    operands = [np.asarray(number, number_type(dtype)) for number in numbers]
    if name == "convert":
        result = rounding.convert(operands[0], dtype, result_dtype, attrs["rounding"], attrs["saturate"])
    elif name == "bitcast":
        bits = encode(operands[0], dtype)
        result = decode(bits, result_dtype)
        if result_dtype.is_float and encode(rounding.round_float(result, result_dtype), result_dtype) != bits:
            return None  # a constant cannot hold a NaN's payload or a malformed encoding
    elif name in ("neg", "abs") and dtype.is_float:
        return None if math.isnan(numbers[0]) else _signed(name, operands[0], dtype)
    elif name in DIVISIONS and not dtype.is_float and numbers[1] == 0:
        return None
    else:
        result = evaluate(name, dtype, *operands)
    number = result.item()
    return number if number == number else math.nan


def _signed(name: str, x: np.ndarray, dtype: DType) -> float:
    return decode(_change_sign(name, encode(x, dtype), dtype), dtype).item()


def _change_sign(name: str, bits: np.ndarray, dtype: DType) -> np.ndarray:
    sign_bit = FORMATS[dtype].sign_bit
    if sign_bit is None:
        return bits
    sign = bits.dtype.type(1 << sign_bit)
    changed = np.asarray(bits ^ sign if name == "neg" else bits & ~sign)
    return np.where(bits & 0x7F, changed, bits) if dtype is dtypes.hif8 else changed  # its zero and NaN have no sign


def _extreme(a: np.ndarray, b: np.ndarray, beats: Rule, wins_tie: np.ndarray) -> np.ndarray:
    return np.where(beats(a, b) | (a == b) & wins_tie | np.isnan(b), a, b)


def _add_to_odd(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A float64 sum whose last bit tells whether anything was lost."""
    total = np.asarray(a + b)
    from_b = total - a
    lost = (a - (total - from_b)) + (b - from_b)
    moves = (np.abs(lost) > 0) & (total.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(total, lost * np.inf), total)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    total = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(total)
    except OverflowError:
        return math.inf if total > 0 else -math.inf


_fma_f64 = np.vectorize(_exact_fma, otypes=[np.float64])
