"""Floating-point instructions against exact fractions, rounded here from each format's parameters."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from emulator.harness import DTYPES, apply

MODES = ["rn", "rz", "rm", "rp"]
TO_WHOLE = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
TO_WHOLE["rna"] = lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def rounded(exact, name, mode):
    info, exact = ml_dtypes.finfo(DTYPES[name]), Fraction(exact)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, int(info.minexp)) - (10 if name == "tf32" else int(info.nmant)))
    result, sign = TO_WHOLE[mode](exact / step) * step, 1 if exact > 0 else -1
    if abs(result) <= float(info.max):
        return float(result)
    return sign * (math.inf if mode in ("rn", "rna", "rp" if exact > 0 else "rm") else float(info.max))


def finite(name, seed, count=400):
    """Numbers near 1, so that sums round, and numbers of every size. None is zero."""
    rng, dtype = np.random.default_rng(seed), DTYPES[name]
    anywhere = rng.integers(0, 256, count // 2 * dtype.itemsize, np.uint8).view(dtype)
    x = np.concatenate([(rng.standard_normal(count // 2) * 3).astype(dtype), anywhere])
    x[~np.isfinite(x.astype(float)) | (x == 0)] = 1
    return x


def exactly(*arrays):
    return [[Fraction(x) for x in array.astype(float).tolist()] for array in arrays]


def same(got, expected):
    """Signs of zero included."""
    got, expected = got.astype(float), np.asarray(expected).astype(float)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def all_codes(name):
    size = DTYPES[name].itemsize
    return np.arange(256**size, dtype=f"u{size}").view(DTYPES[name])


@pytest.mark.parametrize(
    "name, mode", [*((t, m) for t in ("f32", "f64") for m in MODES), ("f16", "rn"), ("bf16", "rn")]
)
def test_arithmetic_rounds_once(name, mode):
    a, b, c = (finite(name, seed) for seed in range(3))
    cases = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
    cases |= {"div": operator.truediv} if name in ("f32", "f64") else {}
    for opcode, exact in cases.items():
        expected = [rounded(x, name, mode) for x in map(exact, *exactly(a, b))]
        np.testing.assert_array_equal(
            apply(f"{opcode}.{mode}.{name} {{0}}, {{1}}, {{2}}", name, a, b).astype(float), expected
        )
    expected = [rounded(x * y + z, name, mode) for x, y, z in zip(*exactly(a, b, c))]
    got = apply(f"fma.{mode}.{name} {{0}}, {{1}}, {{2}}, {{3}}", name, a, b, c)
    np.testing.assert_array_equal(got.astype(float), expected)


def test_a_tiny_addend_breaks_the_tie_of_a_bf16_fma():
    a, b, c = (np.array(x, DTYPES["bf16"]) for x in ([1.0625] * 2, [1.0625] * 2, [2.0**-100, -(2.0**-100)]))
    same(apply("fma.rn.bf16 {0}, {1}, {2}, {3}", "bf16", a, b, c), [1.1328125, 1.125])


@pytest.mark.parametrize("name", ["f32", "f64"])
@pytest.mark.parametrize("mode", MODES)
def test_square_root_rounds_once(name, mode):
    a = abs(finite(name, 0))
    scale = 1 << 1200  # an inexact root lies strictly between two whole numbers, so their midpoint rounds as it does
    squares = [int(x * scale**2) for x in exactly(a)[0]]
    roots = [Fraction(2 * math.isqrt(n) + (math.isqrt(n) ** 2 != n), 2 * scale) for n in squares]
    same(apply(f"sqrt.{mode}.{name} {{0}}, {{1}}", name, a), [rounded(root, name, mode) for root in roots])


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_packed_halves_act_as_two(name):
    a, b, c = (finite(name, seed) for seed in range(3))
    for code in ("fma.rn.T {0}, {1}, {2}, {3}", "sub.T {0}, {1}, {2}", "max.T {0}, {1}, {2}", "neg.T {0}, {1}"):
        packed = apply(code.replace("T", f"{name}x2"), "u32", *(x.view(np.uint32) for x in (a, b, c)))
        same(packed.view(DTYPES[name]), apply(code.replace("T", name), name, a, b, c))


@pytest.mark.parametrize("name", ["f16", "bf16", "f32", "f64"])
def test_special_values_in_comparisons_and_extremes(name):
    values = np.array([np.nan, -np.inf, -2, -0.0, 0.0, 1, np.inf], DTYPES[name])
    a, b = np.repeat(values, 7), np.tile(values, 7)
    x, y = a.astype(float), b.astype(float)
    for opcode, pick in ("min", min), ("max", max):
        numbers = [[n for n in pair if n == n] or [np.nan] for pair in zip(x, y)]
        expected = np.array([pick(each, key=lambda n: (n, math.copysign(1, n))) for each in numbers])
        same(apply(f"{opcode}.{name} {{0}}, {{1}}, {{2}}", name, a, b), expected)
        if name != "f64":
            got = apply(f"{opcode}.NaN.{name} {{0}}, {{1}}, {{2}}", name, a, b)
            same(got, np.where(np.isnan(x) | np.isnan(y), np.nan, expected))
    relations = {"ne": (x < y) | (x > y), "neu": x != y, "ge": x >= y, "ltu": ~(x >= y), "num": (x == x) & (y == y)}
    for relation, expected in relations.items():
        np.testing.assert_array_equal(apply(f"setp.{relation}.{name} {{0}}, {{1}}, {{2}}", "pred", a, b), expected)


def test_flushing_saturation_and_signs():
    a = np.array([1e-40, -1e-40, 2e-38, 0.75, -3, 7, np.nan, np.inf], np.float32)
    same(apply("mul.ftz.f32 {0}, {1}, 0f3F000000", "f32", a), [0.0, -0.0, 0, 0.375, -1.5, 3.5, np.nan, np.inf])
    same(apply("mul.f32 {0}, {1}, 0.5", "f32", a), a / 2)
    same(apply("add.sat.f32 {0}, {1}, 0f00000000", "f32", a), [a[0], 0, a[2], 0.75, 0, 1, 0, 1])
    same(apply("copysign.f32 {0}, {1}, {2}", "f32", a[:6], a[::-1][2:]), np.copysign(a[::-1][2:], a[:6]))
    assert apply("testp.subnormal.f32 {0}, {1}", "pred", a).tolist() == [1, 1, 0, 0, 0, 0, 0, 0]
    assert apply("testp.finite.f32 {0}, {1}", "pred", a).tolist() == [1, 1, 1, 1, 1, 1, 0, 0]
    assert apply("sub.f32 {0}, {1}, {1}", "u32", a[6:]).tolist() == [0x7FFFFFFF] * 2


def test_approximations_are_within_an_ulp():
    a = np.random.default_rng(0).uniform(0.01, 20, 300).astype(np.float32)
    functions = {"ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh}
    for opcode, function in (functions | {"rcp": np.reciprocal, "rsqrt": lambda x: x**-0.5}).items():
        expected = function(a.astype(float)).astype(np.float32)
        np.testing.assert_array_max_ulp(apply(f"{opcode}.approx.f32 {{0}}, {{1}}", "f32", a), expected, 1)


@pytest.mark.parametrize("source, target", [("f64", "f32"), ("f64", "f16"), ("f32", "f16"), ("f32", "bf16")])
@pytest.mark.parametrize("mode", MODES)
def test_narrowing(source, target, mode):
    near = finite(target, 1).astype(DTYPES[source])
    ties = near + (np.nextafter(finite(target, 1), DTYPES[target].type(0)).astype(near.dtype) - near) / 2
    a = np.concatenate([finite(source, 0), near, ties, np.nextafter(ties, near)])
    got = apply(
        f"cvt.{mode}.{target}.{source} {{0}}, {{1}}", target, np.append(a, np.array([np.inf, -np.inf, np.nan], a.dtype))
    )
    same(got, [*np.copysign([rounded(x, target, mode) for x in exactly(a)[0]], a), np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("mode", ["rna", "rn", "rz"])
def test_tf32(mode):
    a = finite("f32", 0)
    a = np.append(a, (a.view(np.uint32) & 0xFFFFE000 | 0x1000).view(np.float32))
    np.testing.assert_array_equal(
        apply(f"cvt.{mode}.tf32.f32 {{0}}, {{1}}", "f32", a), [rounded(x, "tf32", mode) for x in exactly(a)[0]]
    )


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_every_half_widens(name):
    same(apply(f"cvt.f32.{name} {{0}}, {{1}}", "f32", all_codes(name)), all_codes(name))


@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_every_half_narrows_to_fp8_and_every_fp8_widens(name):
    halves, top = all_codes("f16"), float(ml_dtypes.finfo(DTYPES[name]).max)
    got = apply(f"cvt.rn.satfinite.{name}x2.f16x2 {{0}}, {{1}}", "u16", halves.view(np.uint32))
    same(got.view(DTYPES[name]), np.clip(halves.astype(np.float32), -top, top).astype(DTYPES[name]))
    got = apply(f"cvt.rn.f16x2.{name}x2 {{0}}, {{1}}", "u32", all_codes(name).view(np.uint16))
    same(got.view(np.float16), all_codes(name))


@pytest.mark.parametrize(
    "integer, real", [("s32", "f32"), ("u64", "f32"), ("s64", "f64"), ("s64", "bf16"), ("u16", "f16")]
)
@pytest.mark.parametrize("mode", MODES)
def test_between_integers_and_floats(integer, real, mode):
    rng, limits = np.random.default_rng(0), np.iinfo(DTYPES[integer])
    whole = rng.integers(limits.min, limits.max, 300, DTYPES[integer]) >> rng.integers(
        0, limits.bits, 300, DTYPES[integer]
    )
    whole[:3] = 0, limits.min, limits.max
    got = apply(f"cvt.{mode}.{real}.{integer} {{0}}, {{1}}", real, whole)
    same(got, [rounded(n, real, mode) for n in whole.tolist()])
    a = np.concatenate(
        [finite(real, 0), np.array([0.5, 1.5, -2.5, float(ml_dtypes.finfo(DTYPES[real]).max)], DTYPES[real])]
    )
    expected = [max(limits.min, min(TO_WHOLE[mode](x), limits.max)) for x in exactly(a)[0]]
    assert apply(f"cvt.{mode}i.{integer}.{real} {{0}}, {{1}}", integer, a).tolist() == expected
