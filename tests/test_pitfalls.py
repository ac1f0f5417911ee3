"""Faults that other tile compilers have shipped, as their users met them, on both kinds of target.

The passes' own tests cover each kind where it is prevented.
"""

import ml_dtypes
import numpy as np
import pytest
from backend_kernels import RINGS, check_matmul, matmul, whole_numbers

import ptoc
import ptoc.lang as pt

both_targets = pytest.mark.parametrize("target", ["sm_80", "sm_90a"])


@both_targets
def test_the_last_matrix_of_a_batch_whose_offset_needs_64_bits(rng, target):
    @ptoc.kernel(target=target)
    def corner(c, batch, b, index):
        total = pt.zeros((64, 32), pt.f32)
        for k in range(0, b.shape[0], 32):
            total += pt.load(batch[index], (0, k), (64, 32)) @ pt.load(b, (k, 0), (32, 32))
        pt.store(c, (0, 0), total)

    batch = np.zeros((320, 2560, 3072), np.float16)  # nearly all of its pages are never touched
    a = batch[-1, :64, :64] = whole_numbers(rng, (64, 64), np.float16)
    b, c = whole_numbers(rng, (64, 32), np.float16), np.zeros((64, 32), np.float32)
    corner(c, batch, b, 319)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


@ptoc.kernel
def sliced_product(c, ends, a, b, depth):
    """Each block sums `depth` of K, and tells where its loop ended."""
    part = pt.block_id(0)
    total, end = pt.zeros((64, 32), pt.f32), -1
    for k in range(part * depth, min((part + 1) * depth, a.shape[1]), 32):
        total += pt.load(a, (0, k), (64, 32)) @ pt.load(b, (k, 0), (32, 32))
        end = k + 32
    pt.store(c[part], (0, 0), total)
    ends[part] = end


@both_targets
@pytest.mark.parametrize("ring", RINGS, ids=str)
def test_a_split_that_leaves_fewer_trips_than_stages_and_a_value_read_after_the_loop(rng, target, ring):
    kernel = sliced_product.options(target=target, ring=ring, blocks=2)[3]
    for trips in range(ring.stages_in_flight + 2):
        depth, extent = 32 * trips, 32 * (trips + 1)  # so the parts take `trips`, one and none
        a, b = whole_numbers(rng, (64, extent), np.float16), whole_numbers(rng, (extent, 32), np.float16)
        c, ends = np.full((3, 64, 32), np.nan, np.float32), np.zeros(3, np.int64)
        kernel.check(c, ends, a, b, depth)
        for part in range(3):
            low, high = part * depth, min((part + 1) * depth, extent)
            np.testing.assert_array_equal(c[part], a[:, low:high].astype(np.float32) @ b[low:high])
            assert ends[part] == (high if low < high else -1)


@both_targets
@pytest.mark.parametrize("ring", RINGS, ids=str)
def test_a_ragged_tail_between_nans_under_every_ring(rng, target, ring):
    parents = np.full((2, 128, 128), np.nan, np.float16)
    a, b, c = parents[0, :64, :65], parents[1, :65, :32], np.zeros((64, 32), np.float32)
    a[:], b[:] = whole_numbers(rng, a.shape, np.float16), whole_numbers(rng, b.shape, np.float16)
    matmul.options(target=target, ring=ring)[1].check(c, a, b, 64, 32, 64)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


@both_targets
@pytest.mark.parametrize("ring", RINGS, ids=str)
def test_a_loop_loads_through_one_argument_what_it_stored_through_another(rng, target, ring):
    @ptoc.kernel(target=target, ring=ring)
    def recurrence(y, x, w):
        for row in range(64, x.shape[0], 64):
            pt.store(y, (row, 0), pt.load(x, (row - 64, 0), (64, 16)) @ pt.load(w, (0, 0), (16, 16)) % 5)

    x, w = whole_numbers(rng, (320, 16), np.float16), whole_numbers(rng, (16, 16), np.float16)
    expected = x.astype(np.float32)
    for row in range(64, 320, 64):
        expected[row : row + 64] = expected[row - 64 : row] @ w % 5
    recurrence.check(x, x, w)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("columns", range(56, 65))
def test_the_right_operand_and_the_output_leave_tma_at_every_length(rng, columns):
    check_matmul(rng, (128, columns, 128), (64, 64, 32), out=np.float16, target="sm_90a", blocks=2)


@both_targets
def test_every_half_to_e4m3_in_a_python_kernel(target):
    @ptoc.kernel(target=target)
    def narrow(y, x, saturate: pt.const):
        first = pt.block_id(0) * 1024
        pt.store(y, first, pt.load(x, first, 1024).astype(pt.e4m3, saturate=saturate))

    x, y = np.arange(1 << 16, dtype=np.uint16).view(np.float16), np.zeros(1 << 16, ml_dtypes.float8_e4m3fn)
    for saturate in (False, True):
        narrow[64](y, x, saturate)
        with np.errstate(invalid="ignore"):
            expected = (np.nan_to_num(x).clip(-448, 448) if saturate else x).astype(y.dtype)  # Sat makes NaN 0
        np.testing.assert_array_equal(y.astype(np.float32), expected.astype(np.float32))
