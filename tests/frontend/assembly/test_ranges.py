"""B.SUBVIEW and B.ASSEMBLE in whole programs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs.running import EXECUTORS, lowered
from programs.writing import bundle, kernel, per_pe, scalars

pytestmark = pytest.mark.parametrize("run", EXECUTORS)


def numbered(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape)) % 251).astype(dtype).reshape(shape)


@pytest.mark.parametrize("layout, columns_in_cell", [("M16", 2), ("M32", 1)])
@pytest.mark.parametrize("offset", [0, 3, 9])
def test_a_view_of_a_local_tile_is_a_run_of_columns(run, layout, columns_in_cell, offset):
    """It is cut at the parent's end, and a vector operation sees it as row-major."""
    first = offset * columns_in_cell
    count = min(4 * columns_in_cell, 19 - first)
    program = kernel(
        "y: inout f32[4, 5, 19], x: f32[4, 5, 19], offset: i64, count: i64",
        per_pe(a0=380, a1=380),
        scalars("addi zero, 76, ->s0"),
        bundle("TLOAD", "FP32", [19, 5], "->T<4KB>", "a1, s0", f"ND2{layout}"),
        bundle("TNEG", "FP32", ["a3", 5, 8], "T#1@a2,0,3 ->U<256B>"),
        bundle("TSTORE", "FP32", [], "U#1", "a0, s0"),
    )
    x, y = numbered(4, 5, 19), np.zeros((4, 5, 19), np.float32)
    run(program, y, x, offset, count)
    assert_array_equal(y[..., :count], -x[..., first : first + count])
    assert not y[..., count:].any()


def test_views_of_both_factors(run):
    """B's view is a run of K in one block of 8 columns."""
    program = kernel(
        "c: out f32[4, 8], a: f16[4, 32], b: f16[32, 24]",
        scalars("addi zero, 64, ->s0", "addi zero, 48, ->s1", "addi zero, 32, ->s2"),
        bundle("TLOAD", "FP16", [32, 4], "->M<1KB>", "a1, s0", "ND2M16"),
        bundle("TLOAD", "FP16", [24, 32], "->N<2KB>", "a2, s1", "ND2N8"),
        bundle("TMATMUL", "FP16", [4, 8, 16], "M#1@zero,2,3 N#1@zero,6,3 ->T<512B>"),
        bundle("TSTORE", "FP32", [], "T#1", "a0, s2", "M162ND", "1000"),
    )
    a, b, c = numbered(4, 32, dtype=np.float16), numbered(32, 24, dtype=np.float16), np.zeros((4, 8), np.float32)
    run(program, c, a, b)
    assert_array_equal(c, a[:, 8:24].astype(float) @ b[16:, 8:16])


@pytest.mark.parametrize(
    "size, shape, corners",
    [(3, (2, 64), [(6 - 2 * pe, 0) for pe in range(4)]), (1, (1, 32), [(6 - 2 * pe, 32) for pe in range(4)])],
)
def test_each_pe_views_its_own_part_of_a_shared_tile(run, size, shape, corners):
    program = kernel(
        f"y: out f32[4, {shape[0]}, {shape[1]}], x: f32[8, 64]",
        per_pe(a0=4 * shape[0] * shape[1]),
        scalars("addi zero, 256, ->s0", "c.movi 12, ->t", "hl.misub t#1, u#1, 4, ->s1"),
        bundle("TLOAD", "FP32", [64, 8], "->S3<2KB>", "a1, s0", mask="0010"),
        bundle("TMOV", "FP32", [], f"S3@s1,{int(size == 1)},{size} ->T<512B>"),
        bundle("TSTORE", "FP32", [], "T#1", "a0, s0"),
    )
    x, y = numbered(8, 64), np.zeros((4, *shape), np.float32)
    run(program, y, x)
    assert_array_equal(y, [x[row : row + shape[0], column : column + shape[1]] for row, column in corners])


@pytest.mark.parametrize(
    "order", ["add zero, u#1<<3, ->s1", "xori u#1, 1, ->t\nslli t#1, 3, ->s1", "xor u#1, a2, ->t\nslli t#1, 3, ->s1"]
)
def test_four_pes_assemble_a_shared_tile(run, order):
    program = kernel(
        "y: out f32[16, 64], x: f32[16, 64], flip: i64",
        scalars("ssrget 0x26, ->u", order, "add a1, s1<<7, ->a1", "addi zero, 256, ->s0"),
        bundle("TLOAD", "FP32", [64, 4], "->S0<1KB>@1,1,s1,0,6", "a1, s0"),
        bundle("TSTORE", "FP32", [], "S0", "a0, s0", mask="0001"),
    )
    x, y = numbered(16, 64), np.zeros((16, 64), np.float32)
    run(program, y, x, 2)
    assert_array_equal(y, x)
    if order.startswith("add"):  # pieces that abut are the parent already
        assert not [op for op in lowered(program, y, x, 2).body.ops if op.name in ("concat", "select", "take")]


def test_readers_see_the_previous_tile_until_last(run):
    def piece(value, modifier):
        return scalars(f"c.movi {value}, ->s1") + "\n" + bundle("TEXPANDS", "S32", [32], f"->T<128B>{modifier}", "s1")

    def report(rows):
        return (
            scalars("c.movr a0, ->s2", f"addi a0, {128 * rows}, ->a0")
            + "\n"
            + bundle("TSTORE", "S32", [], "T#1", "s2, s0", mask="1000")
        )

    program = kernel(
        "y: out i32[4, 32]",
        scalars("addi zero, 128, ->s0"),
        *(piece(7, ""), piece(8, "@1,0,zero,1,2"), report(1), piece(9, "@0,1,zero,0,0"), report(2)),
        bundle("TSTORE", "S32", [], "T#2", "a0", mask="1000"),
    )
    run(program, y := np.zeros((4, 32), np.int32))
    assert_array_equal(y, np.array([[7], [9], [8], [7]]) + 0 * y)


@pytest.mark.parametrize("step", [2, 0], ids=["new pieces", "a replay"])
def test_a_loop_assembles_a_cube_tile_from_left_to_right(run, step):
    """With a step of 0 the second turn replays the first, and adds nothing."""
    rest = [] if step else [bundle("TLOAD", "FP32", [4, 3], "->M<256B>@0,0,zero,4,0", "a1, s0", "ND2M16")]
    program = kernel(
        "y: out f32[4, 3, 15], x: f32[4, 3, 20], step: i64",
        per_pe(a0=180, a1=240),
        scalars("addi zero, 80, ->s0", "addi zero, 60, ->s3", "c.movi 2, ->s1", "c.movi 2, ->s2", "addi a1, 48, ->s4"),
        bundle("TLOAD", "FP32", [4, 3], "->M<256B>@1,0,zero,0,4", "a1, s0", "ND2M16"),
        "turn:",
        scalars("addi a1, 16, ->a1"),
        bundle("TLOAD", "FP32", [4, 3], "->M<256B>@0,0,s1,0,0", "a1, s0", "ND2M16"),
        scalars("add s1, a2, ->s1", "subi s2, 1, ->s2", "setc.ne s2, zero", start="COND, turn"),
        *rest,
        bundle("TLOAD", "FP32", [3, 3], "->M<256B>@0,1,zero,6,0", "s4, s0", "ND2M16"),
        bundle("TSTORE", "FP32", [15, 3], "M#1", "a0, s3", "M162ND"),
    )
    x, y = numbered(4, 3, 20), np.zeros((4, 3, 15), np.float32)
    run(program, y, x, step)
    assert_array_equal(y, x[..., :15])


def test_products_write_pieces(run):
    program = kernel(
        "c: out f32[16, 16], a: f16[16, 16], b: f16[16, 16]",
        scalars("addi zero, 32, ->s0", "addi zero, 64, ->s1"),
        bundle("TLOAD", "FP16", [16, 16], "->M<512B>", "a1, s0", "ND2M16"),
        bundle("TLOAD", "FP16", [16, 16], "->N<512B>", "a2, s0", "ND2N8"),
        bundle("TMATMUL", "FP16", [16, 8, 16], "M#1 N#1@zero,2,2 ->T<512B>@1,0,zero,4,4"),
        bundle("TMATMUL", "FP16", [16, 8, 16], "M#1 N#1@zero,0,2 ->T<512B>@0,1,zero,0,0"),
        bundle("TSTORE", "FP32", [], "T#1", "a0, s1", "M162ND", "0100"),
    )
    a, c = numbered(16, 16, dtype=np.float16), np.zeros((16, 16), np.float32)
    run(program, c, a, a)
    assert_array_equal(c, a.astype(float) @ a)
