"""numpy's ufuncs, in terms of the IR's elementwise operations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ptoc.errors import Error
from ptoc.frontend.arrays.tracing.array import UFUNCS, Traced, apply, traced, unsupported
from ptoc.isa.dtypes import boolean

MAX_MULTIPLIED_POWER = 64

_SAME = "add exp exp2 log log2 sqrt tanh erf sin cos"
_RENAMED = {
    **{name: name for name in _SAME.split()},
    **{"subtract": "sub", "multiply": "mul", "negative": "neg", "absolute": "abs"},
    **{"floor_divide": "floordiv", "remainder": "mod", "fmod": "rem", "fmax": "max", "fmin": "min"},
    **{"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "invert": "not"}
_BITWISE |= {"left_shift": "shl", "right_shift": "shr"}

where = partial(apply, "select")
exp, log, tanh, sqrt = (partial(apply, name) for name in ("exp", "log", "tanh", "sqrt"))


def ufunc(function: Callable[..., Traced]) -> Callable[..., Traced]:
    UFUNCS[function.__name__] = function
    return function


def number_in(x: Traced) -> Any:
    """The value of a constant with one element, else None."""
    return x.value.node.op if x.value.node.kind == "const" and not x.ndim else None


def is_number(x: Traced) -> Traced:
    return x >= -math.inf


def _bitwise(name: str, op: str, *operands: Traced) -> Traced:
    if any(x.is_float for x in operands):
        raise Error(f"np.{name} takes integers or booleans, not floats")
    return apply(op, *operands)


def _logical(op: str, *operands: Traced) -> Traced:
    return apply(op, *(x if x.value.node.dtype is boolean else x != 0 for x in operands))


def _rounding(op: str, x: Traced) -> Traced:
    return apply(op, x) if x.is_float else x.copy()


def _extreme(op: str, a: Any, b: Any) -> Traced:
    """Unlike the ISA's, numpy's maximum and minimum hand a NaN on."""
    a, b = traced(a, b)
    if not (a.is_float or b.is_float):
        return apply(op, a, b)
    for x, limit in ((a, b), (b, a)):
        if number_in(limit) is not None and not math.isnan(number_in(limit)):
            return where(x < limit if op == "max" else x > limit, limit, x)
    return where(is_number(a) & is_number(b), apply(op, a, b), math.nan)


maximum, minimum = partial(_extreme, "max"), partial(_extreme, "min")


@ufunc
def divide(x: Traced, y: Traced) -> Traced:
    """By a constant it multiplies, where that is exact or far closer than the product that is being scaled."""
    divisor = number_in(y)
    if divisor and 2.0**-100 < abs(divisor) < 2.0**100:
        is_scaled_product = x.value.node.kind == "product" and x.is_float
        if is_scaled_product or abs(math.frexp(divisor)[0]) == 0.5:
            return x * (1 / divisor)
    return apply("div", x, y)


@ufunc
def power(x: Traced, y: Traced) -> Traced:
    exponent = number_in(y)
    if not (x.is_float or y.is_float) and not (isinstance(exponent, int) and exponent >= 0):
        raise unsupported("raising integers to anything but a constant whole power", "convert them with astype first")
    if y.is_float and not x.is_float:
        x = x * 1.0
    if exponent in (0.5, -0.5):
        return sqrt(x) if exponent > 0 else 1 / sqrt(x)
    if exponent is not None and exponent % 1 == 0 and (abs(exponent) <= MAX_MULTIPLIED_POWER or not x.is_float):
        return _whole_power(x, int(exponent))
    size = where((abs(x) == 1) | (y == 0), 1.0, apply("exp2", y * apply("log2", abs(x))))
    if (number_in(x) or 0) > 0:
        return size
    is_complex = (x < 0) & (x > -math.inf) & (apply("floor", y) != y)
    return where(is_complex, math.nan, where(signbit(x) & (y % 2 == 1), -size, size))


def _whole_power(x: Traced, exponent: int) -> Traced:
    if exponent <= 1:
        return x.copy() if exponent == 1 else apply("second", x, x.dtype.type(1)) if exponent == 0 else 1 / x**-exponent
    half = _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


@ufunc
def expm1(x: Traced) -> Traced:
    half = tanh(x * 0.5)  # exp(x) - 1 would lose every digit near zero
    return where(abs(x) < 1, 2 * half / (1 - half), exp(x) - 1)


@ufunc
def log1p(x: Traced) -> Traced:
    """Near zero, the series of 2 atanh(x / (2 + x)), which loses no digits."""
    ratio = x / (2.0 + x)
    square, terms = ratio * ratio, 4 if x.tracer.graph.real.bits == 32 else 10
    series: Any = 2 / (2 * terms + 1)
    for term in reversed(range(terms)):
        series = series * square + 2 / (2 * term + 1)
    return where(abs(x) < 0.25, ratio * series, log(1.0 + x))


@ufunc
def logaddexp(a: Traced, b: Traced) -> Traced:
    return maximum(a, b) + log1p(exp(-apply("max", abs(a - b), 0.0)))  # the gap between equal infinities is zero


@ufunc
def hypot(a: Traced, b: Traced) -> Traced:
    large, small = maximum(abs(a), abs(b)), apply("min", abs(a), abs(b))
    length = large * sqrt(1 + apply("min", small / large, 1.0) ** 2)
    return where(apply("max", abs(a), abs(b)) == math.inf, math.inf, length)


@ufunc
def sinh(x: Traced) -> Traced:
    return tanh(x) * cosh(x)


@ufunc
def cosh(x: Traced) -> Traced:
    root = exp(abs(x) * 0.5)  # squared only after it is halved, so that it overflows no sooner than the result
    return root * 0.5 * root + 0.5 / root / root


@ufunc
def sign(x: Traced) -> Traced:
    return where(x > 0, 1, where(x < 0, -1, x))


@ufunc
def signbit(x: Traced) -> Traced:
    return (x < 0) | (1 / x < 0)


UFUNCS |= {name: partial(apply, op) for name, op in _RENAMED.items()}
UFUNCS |= {name: partial(_bitwise, name, op) for name, op in _BITWISE.items()}
UFUNCS |= {f"logical_{op}": partial(_logical, op) for op in ("and", "or", "xor", "not")}
UFUNCS |= {op: partial(_rounding, op) for op in ("floor", "ceil", "rint")}
UFUNCS |= {
    "maximum": maximum,
    "minimum": minimum,
    "float_power": lambda x, y: power(x * 1.0, y),
    "positive": lambda x: x.copy(),
    "conjugate": lambda x: x.copy(),
    "fabs": lambda x: abs(x if x.is_float else x * 1.0),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x if x.is_float else where(abs(x) == 1, x, 0),
    "trunc": lambda x: where(x < 0, _rounding("ceil", x), _rounding("floor", x)),
    "cbrt": lambda x: sign(x) * apply("exp2", apply("log2", abs(x)) / 3),
    "log10": lambda x: log(x) * math.log10(math.e),
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "arctanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "copysign": lambda x, y: where(signbit(y), -abs(x * 1.0), abs(x * 1.0)),
    "heaviside": lambda x, middle: where(x == 0, middle, where(x < 0, 0.0, sign(x))),
    "isnan": lambda x: ~is_number(x),
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "expit": lambda x: 1 / (1 + exp(-x)),  # scipy.special's, like erf
}
