"""The intervals of elementwise results, given those of the operands.

Most operations are monotonic in each operand, so their extremes lie at the corners of the operands' intervals.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ptoc.isa import arithmetic, dtypes, rounding
from ptoc.isa.dtypes import DType
from ptoc.oracle.tiles import Ends, is_unknown


class Interval(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    unknown: Any = False


def corners(function: Callable[..., np.ndarray], operands: Sequence[Ends]) -> Ends:
    """The least and greatest result over all corners. They differ in being NaN if only some corners are."""
    choices = (ends[:1] if ends[0] is ends[1] else ends for ends in operands)
    results = [function(*corner) for corner in product(*choices)]
    return reduce(np.minimum, results), reduce(np.fmax, results)


def of_float(name: str, dtype: DType, operands: Sequence[Ends]) -> Interval:
    """The interval of a float operation before it is rounded."""
    (least, greatest), last = operands[0], operands[-1]
    unknown = _any_unknown(operands)
    if name == "add":
        return Interval(least + last[0], greatest + last[1], unknown)
    low, high = corners(lambda *corner: arithmetic.unrounded(name, dtype, *corner), operands)
    if name == "abs":
        low = np.where(_straddles_zero(last), 0.0, low)
    elif name in ("sin", "cos"):
        bulge = np.minimum((greatest - least) ** 2 / 8, 2)  # the most that such a curve leaves its chord
        low, high = low - bulge, high + bulge
    elif name in arithmetic.DIVISIONS:
        unknown = unknown | _straddles_zero(last)
        if name in ("rem", "mod"):
            whole = np.trunc if name == "rem" else np.floor
            fewest, most = corners(lambda a, b: whole(a / b), operands)
            unknown = unknown | (fewest < most)
    return Interval(low, high, unknown)


def of_comparison(name: str, dtype: DType, operands: Sequence[Ends]) -> Interval:
    low, high = corners(arithmetic.COMPARISONS[name], operands)
    unknown = _any_unknown(operands) if dtype.is_float else False
    if name in ("eq", "ne"):
        (a_low, a_high), (b_low, b_high) = operands
        unknown = unknown | (a_low <= b_high) & (b_low <= a_high) & _any_undecided(operands)
    return Interval(low, high, unknown)


def of_integer(name: str, dtype: DType, operands: Sequence[Ends], result: np.ndarray) -> Interval:
    undecided = _any_undecided(operands)
    if dtype is dtypes.boolean or name in ("min", "max", "not"):
        return Interval(*corners(lambda *corner: arithmetic.evaluate(name, dtype, *corner), operands))
    if name in ("add", "sub", "mul", "neg", "fma"):
        reals = [(low * 1.0, high * 1.0) for low, high in operands]
        wraps = ~fits(corners(lambda *corner: arithmetic.unrounded(name, dtypes.f32, *corner), reals), dtype)
        ends = corners(lambda *corner: arithmetic.evaluate(name, dtype, *corner), operands)
        return Interval(*ends, undecided & wraps)
    if name in ("shr", "div", "floordiv") and operands[1][0] is operands[1][1]:
        ends = corners(lambda *corner: arithmetic.evaluate(name, dtype, *corner), operands)
        return Interval(*ends, undecided & (operands[1][0] < 0))
    return Interval(result, result, undecided)


def of_conversion(ends: Ends, source: DType, target: DType, mode: str | None, saturate: bool) -> Interval:
    low, high = corners(lambda end: rounding.convert(end, source, target, mode, saturate), [ends])
    unknown = is_unknown(ends) if source.is_float else np.False_
    if target is dtypes.boolean:
        unknown = unknown | _straddles_zero(ends)
    elif target.is_float:
        unknown = unknown | overflows_both_ways(ends, low)
    elif not saturate:
        mode = mode or rounding.default_mode(source, target)
        least, greatest = (rounding.round_whole(end * 1.0, mode) for end in ends)
        unknown = unknown | (ends[0] < ends[1]) & ~fits((least, greatest), target)
    return Interval(low, high, unknown)


def overflows_both_ways(ends: Ends, rounded: np.ndarray) -> np.ndarray:
    """In a type without infinities both ends may become NaN, although numbers between them do not."""
    return np.isnan(rounded) & (ends[0] < 1) & (ends[1] > 1)


def fits(ends: Ends, dtype: DType) -> np.ndarray:
    """Whether float64 intervals lie within an integer type, with room for their own rounding."""
    least, greatest = (limit * (1 - 2.0**-50 * (dtype.bits == 64)) for limit in dtype.limits)
    return (ends[0] >= least) & (ends[1] <= greatest)


def _straddles_zero(ends: Ends) -> np.ndarray:
    return (ends[0] <= 0) & (ends[1] >= 0) & (ends[0] < ends[1])


def _any_undecided(operands: Sequence[Ends]) -> Any:
    return reduce(np.logical_or, (low < high for low, high in operands))


def _any_unknown(operands: Sequence[Ends]) -> Any:
    return reduce(np.logical_or, (ends[0] is not ends[1] and is_unknown(ends) for ends in operands))
