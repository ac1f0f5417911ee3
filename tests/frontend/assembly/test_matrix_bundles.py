"""Cooperative products, mixed types, and everything that B.FPATR asks for."""

import numpy as np
import pytest
from frontend.assembly.answers import factor, scales, stored
from programs.running import EXECUTORS, as_ir, in_emulator, in_oracle
from programs.single import Case, Operand, assert_as_expected, build, run_case
from programs.writing import bundle, kernel, per_pe, scalars

from ptoc.isa import dtypes as t
from ptoc.isa import formats
from ptoc.isa.matrix import QUANTIZATIONS

M, N, K = 6, 21, 19


def check(name, dtype, case, executors=EXECUTORS, hidden=True):
    program = build(name, dtype, case, hidden)
    for run in executors:
        assert_as_expected(run_case(run, program, case), case)


def local_product(dtype, rng, b_type=None):
    a, b = (factor(each, rng, shape) for each, shape in ((dtype, (4, M, K)), (b_type or dtype, (4, K, N))))
    return [Operand(a, dtype, "M16"), Operand(b, b_type or dtype, "N8")], a @ b + 0


@pytest.mark.parametrize(
    "a_type, b_type, sums",
    [(t.f16, t.bf16, t.f32), (t.e4m3, t.f16, t.f32), (t.f32, t.e2m1, t.f32), (t.i8, t.i4, t.i32), (t.u16, t.u8, t.u32)],
    ids=str,
)
def test_mixed_types(rng, a_type, b_type, sums):
    sources, answer = local_product(a_type, rng, b_type)
    check("TMATMUL", a_type, Case(sources, [Operand(answer, sums, "M16")], [M, N, K], datr=b_type.isa_name))


@pytest.mark.parametrize("transposed_a, transposed_b", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_shared_factors_and_scales_may_be_stored_transposed(rng, transposed_a, transposed_b):
    a, b = factor(t.e4m3, rng, (128, 70)), factor(t.e2m1, rng, (N, 70))
    (left, a_factors), (right, b_factors) = scales(t.e4m3, rng, (128,), 70), scales(t.e2m1, rng, (N,), 70)
    sources = [Operand(x.T if transposed_a else x, dtype) for x, dtype in ((a, t.e4m3), (left.numbers, t.e8m0))]
    sources += [Operand(x if transposed_b else x.T, dtype) for x, dtype in ((b, t.e2m1), (right.numbers, t.e8m0))]
    answer = Operand(((a * a_factors) @ (b * b_factors).T + 0).reshape(4, 32, N), t.f32, "M32")
    fpatr = [*[0] * 7, transposed_a, transposed_b]
    check("TMATMUL_MX", t.e4m3, Case(sources, [answer], [128, N, 70], datr="E2M1X2", fpatr=fpatr), hidden=False)


def test_a_scale_of_ff_gives_nan_and_an_unscaled_side_has_no_scale(rng):
    sources, _ = local_product(t.bf16, rng, t.e5m2)
    scale = np.where(np.arange(N) == 3, np.nan, 2.0) * np.ones((4, 1, 1))
    answer = Operand(sources[0].numbers @ (sources[1].numbers * scale) + 0, t.f32, "M16")
    check("TMATMUL_MX", t.bf16, Case([*sources, Operand(scale, t.e8m0)], [answer], [M, N, K], datr="E5M2"))


@pytest.mark.parametrize("run", EXECUTORS)
@pytest.mark.parametrize("m, mask", [(1, "1000"), (17, "1100"), (40, "1110"), (70, "1110"), (97, "1111")])
def test_a_local_a_with_a_shared_b(run, rng, m, mask):
    """A PE without rows skips its Local operands, so it needs no A and pushes nothing."""
    share, layout = (16, "M16") if m <= 64 else (32, "M32")
    program = kernel(
        f"c: out f32[{m}, 16], a: f16[{m}, 16], b: f16[16, 16]",
        per_pe(a0=share * 64, a1=share * 32),
        scalars("ssrget 0x26, ->u", f"addi zero, {m}, ->t", f"hl.misub t#1, u#1, {share}, ->s0"),
        scalars(f"addi zero, {share}, ->t", "min s0, t#1, ->s0", "addi zero, 32, ->s1", "addi zero, 64, ->s2"),
        bundle("TLOAD", "FP16", [16, "s0"], "->M<1KB>", "a1, s1", f"ND2{layout}", mask),
        bundle("TLOAD", "FP16", [16, 16], "->S0<512B>", "a2, s1", mask="0001"),
        bundle("TMATMUL", "FP16", [m, 16, 16], "M#1 S0 ->T<2KB>"),
        bundle("TSTORE", "FP32", [], "T#1", "a0, s2", f"{layout}2ND", mask),
    )
    a, b = (factor(t.f16, rng, shape).astype(np.float16) for shape in ((m, 16), (16, 16)))
    run(program, c := np.zeros((m, 16), np.float32), a, b)
    np.testing.assert_array_equal(c, a.astype(float) @ b)


def test_c_scale(rng):
    sources, answer = local_product(t.f16, rng)
    c, exponents = factor(t.f32, rng, answer.shape) * 64, rng.integers(0, 6, (4, M, 1))
    c[0, 0], exponents[0, 0] = 2.0**127, 130
    sources = [Operand(c, t.f32, "M16"), *sources, Operand(exponents, t.u8, "M32")]
    result = Operand(c * 2.0**-exponents + answer, t.f32, "M16")
    check("TMATMUL_ACC", t.f16, Case(sources, [result], [M, N, K], fpatr=[*[0] * 9, 1]))


@pytest.mark.parametrize("dtype, sums", [(t.bf16, t.f32), (t.i8, t.i32)], ids=str)
@pytest.mark.parametrize("code, group, magnitudes", [(1, 8, 0), (2, 16, 1), (4, 48, 0)])
def test_maxima_are_of_the_raw_sums(rng, dtype, sums, code, group, magnitudes):
    sources, raw = local_product(dtype, rng)
    earlier = factor(t.f32, rng, (4, M, 1)) * 6 if sums.is_float else rng.integers(-60000, 60000, (4, M, 1))
    earlier[0, 0] = -(2**31)
    measure = (lambda x: np.minimum(abs(x), np.inf if sums.is_float else 2**31 - 1)) if magnitudes else np.asarray
    rows = np.maximum(measure(raw).max(2, keepdims=True), measure(earlier))
    groups = np.maximum.reduceat(measure(raw), range(0, N, group), 2)
    results = [Operand(np.maximum(raw, 0), sums, "M16"), Operand(rows, sums), Operand(groups, sums)]
    fpatr = [0, 1, code, 1, 1, 1, magnitudes]
    check("TMATMUL", dtype, Case([*sources, Operand(earlier, sums)], results, [M, N, K], fpatr=fpatr))


def fp19(number):
    return np.float32(number).view(np.uint32).astype(np.int64) >> 13


def nearest_hif8(x):
    """Ties go toward plus infinity."""
    values = np.unique([value for value in formats.code_values(t.hif8) if np.isfinite(value)])
    return values[np.searchsorted((values[1:] + values[:-1]) / 2, x, "right")]


# From the ISA's table: the accumulator, the output, and the bits of the offset, by scalar and per-column mode.
MODES = {
    (1, None): (t.f32, t.f16, 0),
    (16, None): (t.f32, t.bf16, 0),
    (32, 33): (t.f32, t.f16, 0),
    (34, 36): (t.f32, t.bf16, 0),
    (26, 37): (t.f32, t.e4m3, 0),
    (25, 28): (t.f32, t.hif8, 0),
    (27, 38): (t.f32, t.f32, 0),
    (24, 23): (t.f32, t.i8, 9),
    (17, 18): (t.i32, t.i4, 5),
    (3, 2): (t.i32, t.i8, 9),
    (19, 20): (t.i32, t.i16, 17),
    (5, 4): (t.i32, t.f16, 0),
    (35, 39): (t.i32, t.bf16, 0),
    (13, 12): (t.i32, t.i16, None),
}
CODES = {code: (place, *row) for codes, row in MODES.items() for place, code in enumerate(codes) if code}


def test_every_mode_is_known():
    assert sorted(QUANTIZATIONS) == sorted([0, *CODES])


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("relu", range(4))
def test_quantization(rng, code, relu):
    per_column, sums, output, offset_bits = CODES[code]
    dtype, is_shift = t.f16 if sums.is_float else t.i8, offset_bits is None
    (sources, raw), shape, saturate = (
        local_product(dtype, rng),
        (4, 1, N) if per_column else (),
        bool(offset_bits and relu % 2),
    )
    scale = (
        1.0
        if code in (1, 16)
        else rng.integers(1024, 2048, shape) / (64 if sums.is_float else 2**21 if offset_bits == 5 else 2**17)
    )
    scale = scale * (512 if offset_bits == 17 else 1)
    slope = [None, 0, 0.375, rng.choice([0, 0.125, 1.25], (4, 1, N))][relu]
    offset = rng.integers(-9, 9, shape) if offset_bits else 0
    word = fp19(scale) << 13 | offset % 2 ** (offset_bits or 0) << 37
    value = raw * (np.where(raw < 0, slope, scale) if relu else scale) + 0
    if is_shift:
        shift = rng.integers(1, 17, shape) if per_column else 1
        word, answer = (shift - 1) << 32, np.clip(raw >> shift, -32768, 32767)
    elif offset_bits:
        total = np.clip(np.rint(value), -(2 ** (offset_bits - 1)), 2 ** (offset_bits - 1) - 1).astype(int) + offset
        answer = np.clip(total, *output.limits) if saturate else stored(total, output)
    else:
        answer = nearest_hif8(value) if output is t.hif8 else stored(value, output)
    sources += [Operand(word, t.u64)] if per_column else []
    sources += [Operand(fp19(slope), t.u64)] if relu == 3 else []
    words = [int(word)] if code not in (1, 16) and not per_column else []
    case = Case(sources, [Operand(answer, output, "M16")], [M, N, K], words + [int(fp19(0.375))] * (relu == 2))
    case.datr, case.fpatr = "sat" if saturate else None, [code, relu]
    check("TMATMUL", dtype, case, [in_oracle, as_ir, *[in_emulator] * (relu == code % 4)])


@pytest.mark.parametrize("saturate, answer", [("sat", [127, -128, 0, 5, 5]), ("nosat", [-128, -128, -128, 5, 5])])
def test_quantizing_what_is_not_finite(saturate, answer):
    b = np.array([np.inf, -np.inf, np.nan, 0.25, 0]) * np.ones((4, 1, 1))
    sources = [Operand(np.ones((4, 1, 1)), t.f16, "M16"), Operand(b, t.f16, "N8")]
    results, word = [Operand(answer * np.ones((4, 1, 1), int), t.i8, "M16")], int(fp19(1)) << 13 | 5 << 37
    check("TGEMV", t.f16, Case(sources, results, [1, 5, 1], [word], saturate, [24]))
