"""Matrix bundles: one PE's rows of the product, and what B.FPATR does to them."""

from __future__ import annotations

from operator import itemgetter

import numpy as np

from ptoc.isa import dtypes as t
from ptoc.isa import matrix
from ptoc.isa.matrix import GROUP_SIZES, QUANTIZATIONS, Quantization, accumulator_type, product_shape
from ptoc.oracle.bundles.values import Step
from ptoc.oracle.tiles import Tile, move

_LEAST_BF16_STEP = 2.0**-133


def multiply(step: Step) -> list[Tile]:
    numerics, shape, dtype = step.numerics, product_shape(step.o), accumulator_type(step.o.dtype)
    a, b = _factor(step, "A"), _factor(step, "B").move(np.transpose)
    if step.bundle.sources["A"].is_shared:
        a = a.move(lambda plane: plane[step.o.pe * shape.share :][: shape.rows])
    start = step.numbers("C") if "C" in step.sources else Tile.of(np.zeros(step.shape, int), dtype)
    if "C_scale" in step.sources:
        scale = _exactly(step.defined("C_scale"), np.exp2(-1.0 * step.defined("C_scale").numbers))
        start = numerics.convert(numerics.map("mul", numerics.convert(start, t.f64), scale), dtype)
    sums = numerics.dot(a, b, start)
    if "bias" in step.sources:
        sums = numerics.map("add", sums, step.numbers("bias"))
    return [_finish(step, sums), *_maxima(step, sums)]


def _exactly(source: Tile, numbers: np.ndarray, dtype: t.DType = t.f64) -> Tile:
    """Numbers that were decoded from a tile's elements."""
    return Tile.of(numbers, dtype).unknown_where(source.undecided)


def _along_k(step: Step, role: str) -> Tile:
    return step.numbers(role).move(np.transpose if matrix.is_stored_by_k(step.o, role) else np.asarray)


def _factor(step: Step, side: str) -> Tile:
    """With K along its columns, and times its scales."""
    numerics, factor = step.numerics, _along_k(step, side)
    if f"{side}_scale" not in step.sources:
        return factor
    k = np.arange(factor.shape[1])
    scale = _along_k(step, f"{side}_scale").move(lambda plane: plane[:, k // matrix.scale_group(factor.dtype)])
    if factor.dtype is t.hif4:
        word = scale.numbers.astype(np.int64)
        exponent = (word >> 2 & 63) - 48 + (word >> 8 + k % 64 // 8 & 1) + (word >> 16 + k % 64 // 4 & 1)
        scale = _exactly(scale, np.where(word & 255 == 255, np.nan, np.ldexp(1 + (word & 3) / 4, exponent)), t.f32)
    scaled = numerics.map("mul", numerics.convert(factor, t.f32), numerics.convert(scale, t.f32))
    if numerics.options.strict:
        return scaled
    return scaled.widened_by(
        (np.nan_to_num(scaled.numbers, posinf=0, neginf=0) % _LEAST_BF16_STEP != 0) * _LEAST_BF16_STEP
    )


def _maxima(step: Step, sums: Tile) -> list[Tile]:
    numerics, attributes = step.numerics, step.bundle.matrix

    def greatest(*tiles: Tile) -> Tile:
        terms = move(lambda *planes: np.concatenate(planes, 1), *tiles)
        if attributes.max_abs and terms.dtype is t.i32:
            terms = numerics.convert(numerics.map("abs", numerics.convert(terms, t.i64)), t.i32, saturate=True)
        return numerics.reduce("max", numerics.map("abs", terms) if attributes.max_abs else terms, 1)

    maxima = []
    if attributes.row_max:
        maxima.append(greatest(*[step.numbers("row_max_in") for _ in range(attributes.row_max_init)], sums))
    if attributes.group_max:
        size = GROUP_SIZES[attributes.group_code]
        groups = [sums.move(itemgetter(np.s_[:, first : first + size])) for first in range(0, sums.shape[1], size)]
        maxima.append(move(lambda *planes: np.concatenate(planes, 1), *map(greatest, groups)))
    return maxima


def _words(step: Step, role: str, mode: Quantization) -> np.ndarray:
    if role not in step.sources:
        return np.asarray(step.o.scalar(role), np.int64)
    words = step.defined(role).numbers.astype(np.int64)
    for word in np.unique(words):
        if fault := matrix.parameter_fault(int(word), role, mode):
            step.forbid(words == word, role, f"is wrong: {fault}")
    return words


def _fp19(bits: np.ndarray) -> Tile:
    return Tile.of(Tile.from_bits(bits % (1 << matrix.FP19_BITS) << matrix.FP19_SHIFT, t.f32).numbers, t.f64)


def _finish(step: Step, sums: Tile) -> Tile:
    numerics, relu, data = step.numerics, step.bundle.matrix.relu, step.bundle.data
    mode, dtype = QUANTIZATIONS[step.bundle.matrix.quantization], step.results[0].dtype
    if mode.output is None and not relu:
        return sums
    word = _words(step, "quantization", mode) if mode.parameter else np.zeros((), np.int64)
    if mode.parameter == "shift":
        shifted = numerics.map("shr", sums, Tile.of((word >> matrix.SHIFT_AT) + 1, t.i32))
        return numerics.convert(shifted, dtype, saturate=True)
    values, zero = numerics.convert(sums, t.f64), Tile.of(0, t.f64)
    scaled = numerics.map("mul", values, _fp19(word >> matrix.FP19_SHIFT)) if mode.parameter else values
    if relu:
        slope = zero if relu == matrix.RELU else _fp19(_words(step, "slope", mode))
        leaked = numerics.select(numerics.map("eq", slope, zero), zero, numerics.map("mul", values, slope))
        is_negative = numerics.map("lt", values, zero)
        is_minus_zero = Tile.of((values.numbers == 0) & np.signbit(values.numbers), t.boolean)
        scaled = numerics.select(numerics.map("or", is_negative, is_minus_zero), leaked, scaled)
    rounding = mode.rounding or data.rounding or "RNE"
    if dtype.is_float:
        return numerics.convert(scaled, dtype, rounding, data.saturate)
    if not mode.offset_bits:
        return numerics.convert(numerics.convert(scaled, t.i64, rounding), dtype)
    half, whole = 1 << mode.offset_bits - 1, numerics.convert(scaled, t.i64, rounding, saturate=True)
    whole = numerics.map("max", numerics.map("min", whole, Tile.of(half - 1, t.i64)), Tile.of(-half, t.i64))
    offset = Tile.of(((word >> matrix.OFFSET_AT) + half) % (2 * half) - half, t.i64)
    result = numerics.convert(numerics.map("add", whole, offset), dtype, saturate=data.saturate)
    is_finite = numerics.map("lt", numerics.map("abs", scaled), Tile.of(np.inf, t.f64))
    return numerics.select(is_finite, result, numerics.convert(scaled, dtype, saturate=data.saturate))
