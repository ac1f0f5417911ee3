"""What B.DATR and the defaults do: rounding, saturation, pad values, layouts and pitches."""

import numpy as np
import pytest
from programs.running import EXECUTORS, lowered
from programs.single import Case, Operand, assert_as_expected, build, run_case
from programs.writing import bundle, kernel, scalars

from ptoc.isa import dtypes as t

pytestmark = pytest.mark.parametrize("run", EXECUTORS)

HALVES = [-2.5, -1.5, -0.25, 0.5, 1.5, 2.25, 3.0]
ROUNDED = {
    "RNONE": [-2, -1, 0, 0, 1, 2, 3],
    "RNE": [-2, -2, 0, 0, 2, 2, 3],
    "RTZ": [-2, -1, 0, 0, 1, 2, 3],
    "RTM": [-3, -2, -1, 0, 1, 2, 3],
    "RTP": [-2, -1, 0, 1, 2, 3, 3],
    "RNA": [-3, -2, 0, 1, 2, 2, 3],
    "RTO": [-3, -1, -1, 1, 1, 3, 3],
    "RHB": [-2, -1, 0, 1, 2, 2, 3],
}


def check_row(run, name, numbers, source, answer, target, datr, words=()):
    row = np.ones((4, 1, 1), int)
    case = Case([Operand(row * numbers, source)], [Operand(row * answer, target)], None, list(words), datr)
    assert_as_expected(run_case(run, build(name, source, case, hidden=True), case), case)


@pytest.mark.parametrize("mode", ROUNDED)
def test_rounding_modes(run, mode):
    check_row(run, "TCVT", HALVES, t.f32, ROUNDED[mode], t.i32, f"S32, {mode}")
    if mode != "RNONE":  # the zero point is added before rounding, so that 2 shifts the answers and no more
        check_row(run, "TQUANT", np.subtract(HALVES, 2), t.f32, ROUNDED[mode], t.i8, f"S8, {mode}", [0x3F800000, 2])


def test_saturation(run):
    numbers = [1e9, -np.inf, np.nan, 300.0]
    check_row(run, "TCVT", numbers, t.f32, [448, -448, 0, 288], t.e4m3, "E4M3, sat")
    check_row(run, "TCVT", numbers, t.f32, [255, 0, 0, 255], t.u8, "U8, sat")
    check_row(run, "TCVT", [300, -300, 5], t.i32, [44, -44, 5], t.i8, "S8, nosat")
    check_row(run, "TQUANT", [300, -300, 2**-100], t.f32, [45, 213, 2], t.u8, "U8, RTP", [0x3F800000, 1])


@pytest.mark.parametrize(
    "dtype, pad, value", [(t.f16, "Zero", 0), (t.f16, "Max", 65504), (t.i16, "Min", -32768), (t.u16, "Min", 0)], ids=str
)
def test_pad_values_fill_the_rest_of_a_result(run, dtype, pad, value):
    program = kernel(
        f"y: out {dtype}[4, 16], x: {dtype}[R, 16], R: i64, columns: i64",
        scalars("addi zero, 32, ->s0"),
        bundle("TLOAD", dtype, ["a3", "a2", 16], "->T<128B>", "a1, s0"),
        bundle("TADD", dtype, ["a3", "a2", 16], "T#1 T#1 ->T<128B>", datr=pad),
        bundle("TSTORE", dtype, [16, 4], "T#1", "a0, s0"),
    )
    x, y = np.arange(48, dtype=dtype.host).reshape(3, 16), np.ones((4, 16), dtype.host)
    run(program, y, x, 11)
    np.testing.assert_array_equal(y, np.pad(2 * x[:, :11], [(0, 1), (0, 5)], constant_values=value))


def test_layouts_change_no_element(run, rng):
    program = kernel(
        "y: out f32[16, 16], x: f32[16, 16]",
        scalars("addi zero, 64, ->s0"),
        bundle("TLOAD", "FP32", [16, 16], "->T<1KB>", "a1, s0", "ND2NZ"),
        bundle("TMOV", "DTYPE_NONE", [], "T#1 ->T<1KB>", datr="NZ2DN"),
        bundle("TCVT", "FP32", [16, 16], "T#1 ->T<1KB>", datr="DN2ZN"),
        bundle("TSTORE", "FP32", [], "T#1", "a0, s0", "17"),
    )
    x, y = rng.random((16, 16), np.float32), np.zeros((16, 16), np.float32)
    run(program, y, x)
    np.testing.assert_array_equal(y, x)


def test_an_extent_that_only_an_argument_bounds_is_specialized(run, rng):
    """Col is ValidCol here, so neither side of the tile has a bound of its own."""
    program = kernel(
        "y: out f32[R, C], x: f32[R, C], R: i64, C: i64",
        scalars("slli a3, 2, ->s0"),
        bundle("TLOAD", "FP32", ["a3", "a2"], "->T<16KB>", "a1, s0"),
        bundle("TNEG", "FP32", ["a3", "a2"], "T#1 ->T<16KB>"),
        bundle("TSTORE", "FP32", [], "T#1", "a0, s0", mask="1000"),
    )
    for shape in ((3, 64), (100, 2)):
        x, y = rng.random(shape, np.float32), np.zeros(shape, np.float32)
        run(program, y, x)
        np.testing.assert_array_equal(y, -x)
        assert [op.result.shape for op in lowered(program, y, x).body.ops if op.name == "raw_load"] == [(4, *shape)]


def test_a_dimension_is_the_low_16_bits_of_its_sum(run):
    program = kernel(
        "y: inout i32[8], n: i64",
        bundle("TCI", "S32", ["a1", 1, 8], "->T<128B>"),
        bundle("TSTORE", "S32", [], "T#1", "a0"),
    )
    run(program, y := np.full(8, -1, np.int32), 65536 + 3)
    assert y.tolist() == [0, 1, 2, -1, -1, -1, -1, -1]


def test_a_float_argument_arrives_as_its_bits(run):
    program = kernel(
        "y: out f16[8], s: f16",
        bundle("TEXPANDS", "FP16", [8], "->T<128B>", "a1"),
        bundle("TSTORE", "FP16", [], "T#1", "a0"),
    )
    run(program, y := np.zeros(8, np.float16), -1.5)
    assert y.tolist() == [-1.5] * 8


def test_each_pe_names_its_own_peer(run):
    program = kernel(
        "y: inout i32[4, 8]",
        scalars("ssrget 0x26, ->s0", "addi s0, 1, ->t", "andi t#1, 3, ->s1", "addi s0, 2, ->s2", "add a0, s0<<5, ->a0"),
        bundle("TCI", "S32", ["s2", 1, 8], "->T<128B>", "s0"),
        bundle("GMOV", "S32", [], "T#1 ->U<128B>", "s1", mask="1110"),
        bundle("TSTORE", "S32", [], "U#1", "a0", mask="1110"),
    )
    run(program, y := np.zeros((4, 8), np.int32))
    assert y[:, :6].tolist() == [[1, 2, 3, 0, 0, 0], [2, 3, 4, 5, 0, 0], [3, 4, 5, 6, 7, 0], [0] * 6]
