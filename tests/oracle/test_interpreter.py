"""The IR interpreter and its memory, against plain numpy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from oracle.ir_kernels import Kernel

from ptoc.errors import Error, Location
from ptoc.ir.arguments import ScalarSpec, Source, declare_scalar
from ptoc.ir.ops import RawAccess, View
from ptoc.isa.dtypes import boolean, f32, i4, i32, u4, u8
from ptoc.options import Options

HERE = Location("kernel.py", 12, 5)


@pytest.fixture
def kernel():
    kernel = Kernel()
    kernel.b.location = HERE
    return kernel


@pytest.fixture
def x():
    return np.random.default_rng(3).standard_normal((6, 8)).astype(np.float32)


def test_a_ragged_product_of_strided_views_ignores_the_nans_around_them(kernel):
    rng, b = np.random.default_rng(0), kernel.b
    left, right = np.full((2, 80, 80), np.nan, np.float16)
    left, right, out = left[40:3:-1, 2:67], right[1:21, 3:68].T, np.zeros((37, 20), np.float32)
    left[...], right[...] = rng.standard_normal(left.shape), rng.standard_normal(right.shape)
    first, second = kernel.array(left), kernel.array(right)
    i, j = b.mul(b.block_id(0), 16), b.mul(b.block_id(1), 16)

    def turn(counter, total):
        k = b.mul(counter, 64)
        return [b.dot(b.load(first, (i, k), (16, 64)), b.load(second, (k, j), (64, 16)), total)]

    b.store(kernel.array(out, name="out"), (i, j), b.for_(2, [b.const(0, f32, (16, 16))], turn)[0])
    bounds = kernel.interpret((3, 2))
    assert list(bounds) == ["out"] and bounds["out"].max() < 1e-3
    assert (np.abs(out - left.astype(np.float64) @ right.astype(np.float64)) <= bounds["out"]).all()


def test_shapes(kernel, x):
    b, tile = kernel.b, kernel.input(x)
    indices = np.random.default_rng(1).integers(0, 6, (3, 8))
    pairs = [
        (b.transpose(b.reshape(tile, (2, 3, 8)), (2, 0, 1)), x.reshape(2, 3, 8).transpose(2, 0, 1)),
        (b.slice(tile, 1, 6, 4, -2), x[:, 6::-2]),
        (b.concat([tile, b.broadcast(b.slice(tile, 0, 1, 1), (2, 8))], 0), x[[0, 1, 2, 3, 4, 5, 1, 1]]),
        (b.take(tile, kernel.input(indices), 0), np.take_along_axis(x, indices, 0)),
        (b.take(tile, b.const(3), 1), x[:, 3:4]),
        (b.split_bits(tile, u8), x.view(np.uint8)),
        (b.scan("max", tile, 1), np.maximum.accumulate(x, 1)),
        (b.add(b.iota((6, 8), 0, i32), b.iota((6, 8), 1, i32)), np.indices((6, 8)).sum(0)),
    ]
    outputs = [kernel.output(value) for value, _ in pairs]
    kernel.interpret()
    assert all(np.array_equal(output, expected) for output, (_, expected) in zip(outputs, pairs))


def test_gathers_masks_and_fills(kernel, x):
    b, rows = kernel.b, np.array([[5], [-1], [0], [6]])
    mask = b.map("ne", b.iota((4, 4), 1), 1)
    out = kernel.output(b.load(kernel.array(x), (kernel.input(rows), 5), (4, 4), 9.0, mask))
    kernel.interpret()
    expected = np.full((4, 4), 9, np.float32)
    expected[::2, ::2] = x[[5, 0], 5::2]
    assert np.array_equal(out, expected)


def test_loops_and_branches(kernel):
    b, starts, out = kernel.b, np.array([1, 6, 7, 27]), np.zeros(4, np.int64)
    start = b.reshape(b.load(kernel.array(starts), (b.block_id(0),), (1,)), ())

    def collatz(counter, n, _):
        (n,) = b.if_(b.map("eq", b.map("mod", n, 2), 0), lambda: [b.map("shr", n, 1)], lambda: [b.add(b.mul(n, 3), 1)])
        return [b.map("ne", n, 1), n, b.add(counter, 1)]

    (steps,) = b.for_(-3, b.loop([start, b.const(0)], collatz)[1:], lambda counter, n: [counter])
    b.store(kernel.array(out), (b.block_id(0),), b.broadcast(steps, (1,)))
    kernel.interpret((4,))
    assert out.tolist() == [3, 8, 16, 111]


def test_overlapping_arrays_share_their_bytes_and_bounds(kernel, x):
    b, flat = kernel.b, x.ravel()
    expected = np.exp(flat[:16].astype(np.float64))[8:]
    b.store(kernel.array(flat[:16]), (0,), b.map("exp", kernel.input(flat[:16])))
    out = kernel.output(kernel.input(flat[8:24]), "out")
    bound = kernel.interpret()["out"]
    assert np.allclose(out[:8], expected) and (bound[:8] > 0).all() and not bound[8:].any()


def test_bounds_come_from_an_earlier_launch(kernel, x):
    kernel.output(kernel.b.mul(kernel.input(x), 4.0), "out")
    assert np.allclose(kernel.interpret(bounds={"x0": np.full(x.shape, 0.25)})["out"], 1)


def test_offsets_beyond_32_bits(kernel):
    rows = as_strided(np.zeros((1 << 32) + 64, np.uint8).view(np.float32), (3, 4), (1 << 31, 4))
    rows[...] = np.arange(12).reshape(3, 4)
    kernel.b.store(kernel.array(rows, name="rows"), (0, 0), kernel.b.map("exp2", kernel.input(rows)))
    assert kernel.interpret()["rows"].shape == (3, 4) and rows[2, 3] == 2**11


def test_nibbles_leave_their_neighbours_alone(kernel):
    b, source, target = kernel.b, np.array([[0x21, 0xF3]], np.uint8), np.full((3, 1), 0xAA, np.uint8)
    tile = b.load(kernel.array(source, i4, packed_axis=1), (0, 1), (1, 4), 7)
    out = kernel.output(b.convert(tile, i32))
    b.store(kernel.array(target, u4, packed_axis=0), (1, 0), b.reshape(b.bitcast(tile, u4), (4, 1)))
    kernel.interpret()
    assert out.tolist() == [[2, 3, -1, 7]] and target.ravel().tolist() == [0x2A, 0xF3, 0xA7]


def test_raw_accesses_have_their_own_extent_for_each_pe(kernel, x):
    b, out = kernel.b, np.zeros((4, 2, 4), np.float32)
    source, target, pe = View.of(kernel.array(x)).pointer, View.of(kernel.array(out)).pointer, b.iota((4,), 0)
    load = RawAccess(b.add(source, b.mul(pe, 32)), b.const(64), b.const(2), pe, b.map("ne", pe, 2), b.const(-1, f32))
    tile = b.raw_load(load, (4, 2, 4))
    b.raw_store(RawAccess(b.add(target, b.mul(pe, 32)), *map(b.const, (16, 2, 4)), b.const(1, boolean), tile))
    kernel.interpret()
    expected = np.full((4, 2, 4), -1, np.float32)
    expected[1, :, :1], expected[3, :, :3] = x[1:4:2, :1], x[3::2, :3]
    assert np.array_equal(out, expected)


def test_atomics_with_repeated_indices(kernel):
    b, bins, counts = kernel.b, np.array([2, 0, 2, 9, 2, 1]), np.array([10, 20, 30], np.int32)
    old = kernel.output(
        b.atomic("add", kernel.array(counts, name="counts"), (kernel.input(bins),), b.const(1, i32, (6,)))
    )
    bounds = kernel.interpret()
    assert counts.tolist() == [11, 21, 33] and not bounds["counts"].any()
    assert old.tolist() == [30, 10, 31, 0, 32, 20] and (bounds["x2"] > 0).tolist() == (bins == 2).tolist()


@pytest.mark.parametrize("kind, ufunc", [("add", np.add), ("max", np.maximum), ("xor", np.bitwise_xor)])
def test_a_skewed_histogram_over_many_blocks(kernel, kind, ufunc):
    b, rng = kernel.b, np.random.default_rng(0)
    bins, weights, totals = rng.geometric(0.7, 4000) - 1, rng.integers(-99, 99, 4000), np.zeros(12, np.int64)
    expected = totals.copy()
    ufunc.at(expected, bins, weights)
    at, tile = (b.load(kernel.array(host), (b.mul(b.block_id(0), 500),), (500,)) for host in (bins, weights))
    b.atomic(kind, kernel.array(totals, name="totals"), (at,), tile)
    assert not kernel.interpret((8,))["totals"].any() and np.array_equal(totals, expected)


def test_compare_and_swap(kernel):
    b, cells = kernel.b, np.array([1, 2, 3], np.int32)
    expected = kernel.input(np.array([1, 0, 3], np.int32))
    old = kernel.output(b.atomic("cas", kernel.array(cells), (0,), b.const(7, i32, (3,)), expected=expected))
    assert not any(bound.any() for bound in kernel.interpret().values())
    assert cells.tolist() == [7, 2, 7] and old.tolist() == [1, 2, 3]


def test_any_of_several_stores_to_one_element_may_win(kernel):
    out = np.zeros(2, np.int64)
    kernel.b.store(kernel.array(out, name="out"), (kernel.input(np.array([1, 0, 1])),), kernel.b.iota((3,), 0))
    assert kernel.interpret()["out"].tolist() == [0, 2] and out.tolist() == [1, 2]


@pytest.mark.parametrize("threshold, judged", [(1.0, False), (0.5, True)])
def test_a_branch_that_rounding_decides_leaves_its_writes_unjudged(kernel, threshold, judged):
    b, out = kernel.b, kernel.array(np.zeros(1, np.float32), name="out")
    near_one = b.map("exp", b.const(0, f32))
    b.if_(b.map("ge", near_one, threshold), lambda: b.store(out, (0,), b.const(1, f32, (1,))))
    assert np.isfinite(kernel.interpret()["out"]).all() == judged


def test_strict_keeps_the_order(kernel):
    out = kernel.output(kernel.b.reduce("add", kernel.input(np.float32([1, 2.0**-24, 2.0**-24])), 0), "out")
    assert not kernel.interpret(options=Options(strict=True))["out"].any() and out == 1


def test_scalar_parameters(kernel):
    out = kernel.output(kernel.b.broadcast(declare_scalar(kernel.b, Source("scale"), ScalarSpec(f32)), (2,)))
    kernel.arrays["scale"] = 0.1
    kernel.interpret()
    assert (out == np.float32(0.1)).all()


def zero_divisor(kernel, view):
    kernel.b.map("floordiv", 1, kernel.b.sub(kernel.b.block_id(0), 1))


def failed_expectation(kernel, view):
    kernel.b.expect(kernel.b.map("lt", kernel.b.iota((4,), 0), 3), "a row is out of range")


def bad_index(kernel, view):
    kernel.b.load(view, (1,), (4,), inside=(True,))


def stray_address(kernel, view):
    b = kernel.b
    b.raw_load(
        RawAccess(View.of(view).pointer, *map(b.const, (0, 1, 5)), b.const(1, boolean), b.const(0, f32)), (1, 1, 8)
    )


def read_only(kernel, view):
    kernel.b.store(kernel.array(np.broadcast_to(np.float32(0), (4,)), name="w"), (0,), kernel.b.const(0, f32, (4,)))


@pytest.mark.parametrize(
    "mistake, message",
    [
        (zero_divisor, r"by zero \(in block 1\)"),
        (failed_expectation, "a row is out of range"),
        (bad_index, "outside the extent of 4"),
        (stray_address, "at byte 16 of x0, which spans 16 bytes"),
        (read_only, "w, which is read-only"),
    ],
)
def test_faults_have_a_location(kernel, mistake, message):
    mistake(kernel, kernel.array(np.zeros(4, np.float32)))
    with pytest.raises(Error, match=message) as raised:
        kernel.interpret((2,))
    assert raised.value.location == HERE
