"""Loads, stores, views, gathers and atomics, and the faults of memory that peer compilers have shipped."""

import ml_dtypes
import numpy as np
import pytest

import ptoc
import ptoc.lang as pt

rng = np.random.default_rng


def numbered(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def test_a_load_fills_and_a_store_drops():
    @ptoc.kernel
    def kernel(out, x, i):
        tile = pt.load(x, (i, -2), (5, 9), fill=-1, mask=pt.arange(9) != 3)
        pt.store(out, (1, 0), tile, mask=pt.arange(5)[:, None] != 2)

    x, out = numbered(3, 6), np.zeros((5, 8), np.int16)
    kernel.check(out, x, -1)
    expected = np.pad(x, ((2, 0), (2, 0)), constant_values=-1)
    expected[:, 3], expected[[0, 3]] = -1, 0
    np.testing.assert_array_equal(out, expected)


VIEWS = {
    "indices": lambda a, i: a[:, i],
    "from the end": lambda a, i: a[-1, -3:, :-1],
    "ranges": lambda a, i: a[0, i : i + 2, i:],
    "clipped": lambda a, i: a[1, i:99, : 50 * i],
    "empty": lambda a, i: a[1, 3 * i : i],
    "steps": lambda a, i: a[::2, i, 5:0:-2],
    "reversed": lambda a, i: a[2, ::-1, i::3],
    "transposed": lambda a, i: a.transpose(1, 2, 0)[i][1:].T,
    "ellipsis": lambda a, i: a[..., i][1:].mT,
}


@ptoc.kernel
def through_view(out, a, b, i, view: pt.const):
    tile = pt.load(view(a, i), (0, 0), (8, 7))
    pt.store(out, (0, 0), tile)
    pt.store(view(b, i), (0, 0), tile + 100)


@pytest.mark.parametrize("name", VIEWS)
def test_views(name):
    view, a = VIEWS[name], numbered(3, 4, 6)
    out, b, expected_b = np.ones((8, 7), np.float32), np.zeros_like(a), np.zeros_like(a)
    through_view.check(out, a, b, 1, view)
    rows, columns = view(a, 1).shape
    np.testing.assert_array_equal(out, np.pad(view(a, 1), ((0, 8 - rows), (0, 7 - columns))))
    view(expected_b, 1)[...] = view(a, 1) + 100
    np.testing.assert_array_equal(b, expected_b)


@pytest.mark.parametrize("i", [-1, 3])
def test_a_run_time_index_outside_the_array_reaches_nothing(i):
    @ptoc.kernel
    def kernel(out, a, i):
        pt.store(out, 0, pt.load(a[i], 0, 4, fill=-1) + a[i, 0])
        pt.store(a[i], 0, pt.zeros(4))

    parent, out = numbered(5, 4), np.zeros(4, np.float32)
    kernel.check(out, parent[1:4], i)
    assert out.tolist() == [-1] * 4
    np.testing.assert_array_equal(parent, numbered(5, 4))


def test_zero_and_negative_strides():
    @ptoc.kernel
    def kernel(out, strides, a, b):
        pt.store(out, (0, 0), pt.load(a, (0, 0), (4, 8)) + pt.load(b, (0, 0), (4, 8)))
        pt.store(strides, 0, pt.asarray([*a.strides, *b.strides, a.size]))

    a, b, strides = np.broadcast_to(numbered(5), (3, 5)), numbered(3, 10)[::-1, ::-2], np.zeros(5, int)
    out = np.zeros((3, 5), np.float32)
    kernel.check(out, strides, a, b)
    np.testing.assert_array_equal(out, a + b)
    assert strides.tolist() == [*a.strides, *b.strides, 15]


GATHERS = {
    "rows": (lambda a, i: pt.load(a, (i, 1), (5, 3)), lambda a, i: a[i, 1:4]),
    "columns": (lambda a, i: pt.load(a, (2, i), (3, 5)), lambda a, i: a[2:5, i]),
    "both": (lambda a, i: pt.load(a, (i, i[::-1]), (5, 5)), lambda a, i: a[np.ix_(i, i[::-1])]),
    "points": (lambda a, i: pt.load(a, (i, 6 - i), 5)[None], lambda a, i: a[i, 6 - i][None]),
    "more axes": (lambda a, i: pt.load(a[3], (i[:, None] % (i + 1),), (5, 5)), lambda a, i: a[3][i[:, None] % (i + 1)]),
    "subscripts": (lambda a, i: a[i[:, None], i] + a[2, i] + a.T[i, 0], None),
}


@pytest.mark.parametrize("name", GATHERS)
def test_gathers(name):
    @ptoc.kernel
    def kernel(out, a, indices, gather: pt.const):
        pt.store(out, (0, 0), gather(a, pt.load(indices, 0, 5)))

    gather, in_numpy = GATHERS[name]
    a, indices = numbered(7, 7), np.array([4, 0, 6, 6, 1], np.int32)
    expected = (in_numpy or gather)(a, indices)
    out = np.zeros(expected.shape, np.float32)
    kernel.check(out, a, indices, gather)
    np.testing.assert_array_equal(out, expected)


def test_a_scatter_drops_indices_outside_the_array():
    @ptoc.kernel
    def kernel(out, x, rows):
        pt.store(out, (pt.load(rows, 0, 4), 0), pt.load(x, (0, 0), (4, 3)))

    out, x = np.zeros((5, 3), np.float32), numbered(4, 3)
    kernel.check(out, x, np.array([3, -1, 0, 5]))
    np.testing.assert_array_equal(out, [x[2], [0] * 3, [0] * 3, x[0], [0] * 3])


def test_atomics():
    @ptoc.kernel
    def kernel(counts, extremes, tickets, x):
        i = pt.block_id(0) * 64
        tile, inside = pt.load(x, i, 64), i + pt.arange(64) < x.shape[0]
        pt.atomic_add(counts, (tile,), 1, mask=inside)
        pt.atomic_max(extremes, 0, tile.max())
        pt.atomic_or(extremes, 1, 1 << pt.block_id(0))
        pt.atomic_cas(extremes, 2, 0, 7)
        pt.atomic_add(tickets, pt.atomic_add(extremes, 3, 1), 1)

    x = rng(0).integers(0, 10, 300, np.int32)
    counts, extremes, tickets = np.zeros(10, np.int32), np.zeros(4, np.int32), np.zeros(5, np.int32)
    kernel[5].check(counts, extremes, tickets, x)
    assert counts.tolist() == np.bincount(x).tolist()
    assert extremes.tolist() == [9, 31, 7, 5] and tickets.tolist() == [1] * 5


@ptoc.kernel
def doubled(out, x):
    i = pt.block_id(0) * 256
    pt.store(out, i, 2 * pt.load(x, i, 256))


def test_a_misaligned_view_after_an_aligned_call():
    x = rng(1).normal(size=1040).astype(ml_dtypes.bfloat16)
    for view in (x[:1024], x[1:1025]):
        out = np.zeros_like(view)
        doubled[4](out, view)
        np.testing.assert_array_equal(out, view + view)


def test_in_place_works_and_partial_overlap_is_refused():
    x = numbered(1000)
    doubled[4].check(x, x)
    np.testing.assert_array_equal(x, 2 * numbered(1000))
    with pytest.raises(ptoc.Error, match="overlap"):
        doubled[4](x[1:], x[:-1])


RINGS = [ptoc.StageRing.SINGLE, ptoc.StageRing.TRIPLE, ptoc.StageRing.DOUBLE_THROUGH_REGISTERS]


@pytest.mark.parametrize("ring", RINGS, ids=str)
def test_fewer_trips_than_stages(ring):
    @ptoc.kernel(ring=ring)
    def kernel(c, a, b, trips):
        total, last = pt.zeros((32, 32)), -1
        for step in range(trips[0]):
            total += pt.load(a, (0, 16 * step), (32, 16)) @ pt.load(b, (16 * step, 0), (16, 32))
            last = step
        pt.store(c, (0, 0), total + last)

    a, b = (rng(seed).integers(-3, 4, shape).astype(np.float16) for seed, shape in enumerate([(32, 64), (64, 32)]))
    for trips in range(5):
        c = np.zeros((32, 32), np.float32)
        kernel.check(c, a, b, np.array([trips]))
        np.testing.assert_array_equal(c, a[:, : 16 * trips] @ b[: 16 * trips] + trips - 1)


@pytest.mark.parametrize("ring", RINGS, ids=str)
def test_a_loop_loads_what_its_previous_turn_stored(ring):
    @ptoc.kernel(ring=ring)
    def kernel(powers, b):
        for step in range(powers.shape[0] - 1):
            pt.store(powers[step + 1], (0, 0), pt.load(powers[step], (0, 0), (16, 16)) @ pt.load(b, (0, 0), (16, 16)))

    b = np.eye(16, dtype=np.float16)[rng(2).permutation(16)]
    powers = np.zeros((5, 16, 16), np.float16)
    powers[0] = numbered(16, 16)
    kernel.check(powers, b)
    np.testing.assert_array_equal(powers[4], numbered(16, 16) @ b @ b @ b @ b)


def test_threads_exchange_data_under_a_branch():
    @ptoc.kernel
    def kernel(out, x):
        for step in range(x.shape[0]):
            tile = pt.load(x[step], (0, 0), (32, 32))
            if tile.sum() > 0:
                tile = tile.T - tile.max(0)
            pt.store(out[step], (0, 0), tile)

    x = rng(3).integers(-9, 10, (6, 32, 32)).astype(np.float32)
    kernel.check(np.zeros_like(x), x, reference=lambda x: np.array([t.T - t.max(0) if t.sum() > 0 else t for t in x]))
