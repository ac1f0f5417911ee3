"""Whole programs against plain numpy: in the oracle, as the front end's IR, and as PTX in the emulator."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal
from programs.running import EXECUTORS

import ptoc

HERE = Path(__file__).parent
pytestmark = pytest.mark.parametrize("run", EXECUTORS)


@cache
def program(name, folder=HERE):
    return ptoc.load(folder / f"{name}.pto")


def whole_numbers(rng, shape, dtype, most=4):
    """Their sums and products are exact in any order, so that results can be compared bit for bit."""
    return rng.integers(-most, most + 1, shape).astype(dtype)


def unwritten(*shape, dtype=np.float32):
    return np.full(shape, 77, dtype)


@pytest.mark.parametrize("m, n, k", [(128, 1, 1), (128, 65, 137), (256, 137, 65), (128, 128, 192)])
def test_matmul(run, kernels, rng, m, n, k):
    a, b, c = whole_numbers(rng, (m, k), bfloat16), whole_numbers(rng, (k, n), bfloat16), unwritten(m, n)
    run(program("matmul", kernels), c, a, b)
    assert_array_equal(c, a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("k, n", [(1, 64), (255, 128), (513, 64)])
def test_gemv(run, kernels, rng, k, n):
    x, w, y = whole_numbers(rng, k, np.float16), whole_numbers(rng, (k, n), np.float16), unwritten(n)
    run(program("gemv", kernels), y, x, w)
    assert_array_equal(y, x.astype(float) @ w.astype(float))


@pytest.mark.parametrize("rows, columns", [(8, 1), (16, 137), (8, 1024)])
def test_softmax(run, kernels, rng, rows, columns):
    x, y = rng.normal(-60000, 3, (rows, columns)).astype(np.float32), unwritten(rows, columns)
    run(program("softmax", kernels), y, x)
    powers = np.exp(x.astype(float) - x.max(1, keepdims=True))
    np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True), rtol=2e-6)


@pytest.mark.parametrize("rows, columns", [(0, 5), (1, 1), (19, 165), (8, 256)])
def test_nested_loops(run, rng, rows, columns):
    x, sums = whole_numbers(rng, (rows, columns), np.float32), unwritten(columns)
    run(program("column_sums"), sums, x)
    assert_array_equal(sums, x.sum(0))


@pytest.mark.parametrize("steps", [0, 1, 2, 50])
def test_values_carried_at_several_ages(run, rng, steps):
    first, last = whole_numbers(rng, (3, 4, 16), np.int32), unwritten(3, 4, 16, dtype=np.int32)
    run(program("tribonacci"), last, first, steps)
    terms = list(first)
    for _ in range(steps):
        terms.append(terms[-1] + terms[-2] + terms[-3])
    assert_array_equal(last, terms[-3:])


def test_partial_masks(run, rng):
    x, y, z = rng.normal(size=(4, 4, 32)).astype(np.float32), unwritten(4, 4, 32), unwritten(4, 4, 32)
    run(program("masks"), y, z, x)
    assert_array_equal(y, [x[0] * 2 + 2, -(x[1] * 2 + 2), x[2] * 2, abs(x[3])])
    assert_array_equal(z, [x[0] * 2, x[1] * 2 + 2, x[2], unwritten(4, 32)])


def test_branches_that_differ_between_pes(run, rng):
    modes = np.array([[0, 1, 2, -1], [-1, -1, -1, -1], [3, 3, 3, 3], [2, 0, -4, 2]], np.int32)
    x, y = rng.normal(size=(4, 4, 64)).astype(np.float16), unwritten(4, 4, 64, dtype=np.float16)
    run(program("branches"), y, x, modes)
    mode = modes[..., None]
    assert_array_equal(y, np.select([mode < 0, mode % 2 == 1, mode == 0], [77, np.maximum(x, 0), x * x], x * x + x))


@pytest.mark.parametrize("starts", [(0, 0, 0, 0, 0), (0, 1, 9, 9, 20), (2, 5, 6, 13, 14)])
def test_trip_counts_that_differ_between_pes(run, rng, starts):
    x = rng.integers(0, 1000, (20, 32), np.int32)
    x[[5, 17], 0] = -1
    sums, taken = unwritten(4, 32, dtype=np.int32), unwritten(4, dtype=np.int64)
    run(program("segments"), sums, taken, x, np.array(starts))
    for pe in range(4):
        rows = x[starts[pe] : starts[pe + 1]]
        count = int(np.cumprod(rows[:, 0] >= 0).sum())
        assert taken[pe] == (count if count == len(rows) else ~count)
        assert_array_equal(sums[pe], rows[:count].sum(0))


@pytest.mark.parametrize("rows, columns", [(1, 1), (43, 37), (64, 64)])
def test_a_zero_pitch(run, rng, rows, columns):
    x, gain = rng.normal(size=(rows, columns)).astype(bfloat16), rng.normal(size=columns).astype(bfloat16)
    y = unwritten(rows, columns, dtype=bfloat16)
    run(program("zero_pitch").options(pedantic=True), y, x, gain)
    assert_array_equal(y, x * gain)


def test_integers(run, rng):
    x, y = rng.integers(-(2**31), 2**31, (48, 64), np.int32), unwritten(48, 64, dtype=np.int32)
    run(program("integers"), y, x)
    h = ((x ^ x >> 3) * np.int32(1103515245) + np.arange(64, dtype=np.int32)).astype(np.int64)
    assert_array_equal(y, np.where(h % 2 == 0, np.sign(h) * (abs(h) // 7), h % -5))


@pytest.mark.parametrize("m, n, k", [(1, 1, 1), (40, 17, 9), (65, 31, 27), (128, 32, 32)])
def test_transposes_and_a_bias(run, rng, m, n, k):
    a, b = whole_numbers(rng, (k, m), np.float16), whole_numbers(rng, (n, k), np.float16)
    bias, c = whole_numbers(rng, n, np.float32), unwritten(m, n)
    run(program("transposes"), c, a, b, bias)
    assert_array_equal(c, a.T.astype(float) @ b.T.astype(float) + bias)


@pytest.mark.parametrize("k", [16, 80])
def test_a_product_on_each_pe(run, rng, k):
    a, b, c = whole_numbers(rng, (4, 24, k), bfloat16), whole_numbers(rng, (4, k, 40), bfloat16), unwritten(4, 24, 40)
    run(program("batched"), c, a, b)
    assert_array_equal(c, a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("rows", [0, 5])
def test_readers_wait_for_a_shared_tile(run, rng, rows):
    x, y = whole_numbers(rng, (rows, 64), np.float32), unwritten(3, 64)
    run(program("handover"), y, x)
    assert_array_equal(y, abs(x).sum(0) * [[1], [2], [4]])


def test_frames_and_calls(run, rng):
    x, y = whole_numbers(rng, (4, 8, 32), np.float32), unwritten(4, 8, 32)
    run(program("calls"), y, x)
    assert_array_equal(y, 9 * x)
