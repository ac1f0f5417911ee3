"""Each expression runs as a kernel and as plain numpy, over shapes that leave padding and idle threads."""

import numpy as np
import pytest
from backend_kernels import whole_numbers

import ptoc
import ptoc.lang as pt

EXPRESSIONS = {
    "transpose": lambda xp, x: x.T,
    "transpose_twice": lambda xp, x: (x.T + 1).T * x,
    "flatten": lambda xp, x: x.reshape((1, x.shape[0] * x.shape[1])),
    "reshape_across": lambda xp, x: x.T.reshape(x.shape) + x,
    "row_sums": lambda xp, x: x - x.sum(1, keepdims=True),
    "column_maxima": lambda xp, x: x - x.max(0, keepdims=True),
    "total": lambda xp, x: x * 0 + x.sum(),
    "squares": lambda xp, x: (x * x).sum(0, keepdims=True),
    "outer": lambda xp, x: x.min(1, keepdims=True) * x.max(0, keepdims=True),
    "sums_transposed": lambda xp, x: x.sum(1, keepdims=True).T,
    "halves_swapped": lambda xp, x: xp.concatenate([x[:, x.shape[1] // 2 :], x[:, : x.shape[1] // 2]], 1),
    "every_other": lambda xp, x: x[::2, ::2],
    "reversed": lambda xp, x: x[::-1, :] + x[:, ::-1],
    "stacked": lambda xp, x: xp.concatenate([x, x + 1, x[:1]], 0),
    "running": lambda xp, x: x.cumsum(1),
    "indexed": lambda xp, x: xp.where(xp.arange(x.shape[1])[None, :] > xp.arange(x.shape[0])[:, None], x, -x),
    "signs": lambda xp, x: xp.where((x > 0).T, 1, 2),
}


@ptoc.kernel
def apply(out, x, expression: pt.const, shape: pt.const):
    pt.store(out, (0, 0), expression(pt, pt.load(x, (0, 0), shape)))


@pytest.mark.parametrize("name", EXPRESSIONS)
@pytest.mark.parametrize(
    ("shape", "dtype", "warps"),
    [((32, 64), np.float32, 4), ((7, 50), np.float16, 3), ((24, 4), np.int64, 8), ((40, 96), np.int8, 2)],
)
def test_expression_matches_numpy(rng, name, shape, dtype, warps):
    x = whole_numbers(rng, shape, dtype)
    expected = EXPRESSIONS[name](np, x.astype(np.float64))
    out = np.full(expected.shape, 99, np.float32)
    apply.options(warps=warps).check(out, x, EXPRESSIONS[name], shape)
    np.testing.assert_array_equal(out, expected)


def test_a_transpose_too_large_for_shared_memory_goes_in_pieces(rng):
    x, out = whole_numbers(rng, (256, 128), np.float32), np.zeros((128, 256), np.float32)
    kernel = apply.options(target="sm_86")
    report = kernel.check(out, x, EXPRESSIONS["transpose"], x.shape)
    np.testing.assert_array_equal(out, x.T)
    assert kernel.compile(out, x, EXPRESSIONS["transpose"], x.shape).shared_bytes <= 99 * 1024
    assert report.load_sectors["x"] == x.nbytes // 32


def test_a_tile_that_would_unroll_too_far_is_refused_at_its_line():
    x = np.zeros((4096, 4096), np.float32)
    with pytest.raises(ptoc.Error, match=r"(?s)test_shapes.py.*limit is 1,000,000"):
        apply.options(warps=1).compile(x.copy(), x, EXPRESSIONS["transpose_twice"], x.shape)


@ptoc.kernel
def masks(out, start, end):
    row, column = pt.arange(5)[:, None], pt.arange(37)[None, :]
    tests = start + column < end, end - row <= column + start, column - row == end, start - column > end + row
    for bit, holds in enumerate(tests):
        pt.store(out[bit], (0, 0), pt.where(holds, 1, 0) + 0 * row)


@pytest.mark.parametrize(("start", "end"), [(0, 9), (30, 3), (-5, -40), (2**40, 2**40 + 7), (-(2**33), 2**31 - 1)])
def test_masks_of_indices(start, end):
    out, (row, column) = np.zeros((4, 5, 37), np.int32), np.indices((5, 37))
    masks.check(out, start, end)
    expected = start + column < end, end - row <= column + start, column - row == end, start - column > end + row
    np.testing.assert_array_equal(out, expected)


@ptoc.kernel(warps=8)
def corner(out, x):
    tile = pt.load(x, (0, 0), (64, 64))
    shifted = (tile - tile.max(1, keepdims=True)) * 2 + pt.arange(64)
    indices = pt.arange(64)[:, None] * 3 + pt.arange(64) * x.shape[0]
    pt.store(out, (0, 0), shifted[:1, :1] + indices[5:6, 7:8])


def test_a_slice_that_all_threads_want_does_not_make_each_compute_the_whole_tile(rng):
    x, out = whole_numbers(rng, (64, 64), np.float32), np.zeros((1, 1), np.float32)
    report = corner.check(out, x)
    assert out[0, 0] == (x[0, 0] - x[0].max()) * 2 + 5 * 3 + 7 * 64
    assert report.global_load_bytes <= x.nbytes
    assert "local" not in corner.compile(out, x).ptx
