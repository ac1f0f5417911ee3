"""Sharing and hoisting in explicit loops, seen in the bytes that the emitted code loads and in its results."""

from dataclasses import replace

import numpy as np
import pytest
from programs.running import lowered

import ptoc
import ptoc.lang as pt
from ptoc.isa.dtypes import f16
from ptoc.passes.simplify import simplify
from ptoc.passes.slicing.assignment import Invariant
from ptoc.passes.slicing.keys import SliceKey
from ptoc.passes.slicing.placement import place_slices
from ptoc.passes.slicing.survey import survey


def halves(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(np.float16) for shape in shapes]


@ptoc.kernel(target="sm_80")
def two_products(y, x, v, w):
    first, second = pt.zeros((32, 32), pt.f32), pt.zeros((32, 32), pt.f32)
    for k in range(0, x.shape[1], 32):
        first += pt.load(x, (0, k), (32, 32)) @ pt.load(v, (k, 0), (32, 32))
        second += pt.load(x, (0, k), (32, 32)) @ pt.load(w, (k, 0), (32, 32))
    pt.store(y, (0, 0), first * second)


def test_two_reads_share_one_slice():
    y, (x, v, w) = np.empty((32, 32), np.float32), halves((32, 104), (104, 32), (104, 32))
    report = two_products.check(y, x, v, w, reference=lambda x, v, w: (x @ v) * (x @ w))
    assert report.global_load_bytes == x.nbytes + v.nbytes + w.nbytes
    assert "x[*,0] is shared with the read on line" in two_products.compile(y, x, v, w).explain()


@ptoc.kernel(target="sm_80")
def scores(y, q, keys):
    for t in range(0, keys.shape[0], 32):
        pt.store(y, (0, t), pt.load(q, (0, 0), (32, 32)) @ pt.load(keys, (t, 0), (32, 32)).T)


def test_a_slice_that_the_loop_does_not_cut_is_hoisted():
    y, (q, keys) = np.empty((32, 150), np.float32), halves((32, 32), (150, 32))
    report = scores.check(y, q, keys, reference=lambda q, keys: q @ keys.T)
    assert report.global_load_bytes == q.nbytes + keys.nbytes
    assert "hoisted out of loop 0" in scores.compile(y, q, keys).explain()


@ptoc.kernel(target="sm_80")
def gram(y, x):
    i, j = pt.block_id(0) * 32, pt.block_id(1) * 32
    total = pt.zeros((32, 32), pt.f32)
    for k in range(0, x.shape[1], 32):
        total += pt.load(x, (i, k), (32, 32)) @ pt.load(x, (j, k), (32, 32)).T
    pt.store(y, (i, j), total)


def test_x_times_its_transpose_loads_two_different_slices():
    y, (x,) = np.empty((50, 50), np.float32), halves((50, 72))
    assert gram[2, 2].check(y, x, reference=lambda x: x @ x.T).global_load_bytes == 4 * x.nbytes
    text = gram[2, 2].compile(y, x).explain()
    assert "x[0,2] is a slice" in text and "x[1,2] is a slice" in text


@pytest.fixture
def surveyed():
    function = simplify(lowered(gram[2, 2], np.empty((50, 50), np.float32), *halves((50, 72))))
    return function, survey(function)


def test_the_facts_are_read_off_the_indices(surveyed):
    assignment = surveyed[1].assignment
    assert [level.on_grid for level in assignment.levels] == [True, True, False]
    facts = [("x", 0, 0, "load 1"), ("x", 1, 2, "load 1"), ("x", 0, 1, "load 2"), ("x", 1, 2, "load 2")]
    assert [fact[:4] for fact in assignment.occ_facts] == facts
    assert [record[:3] for record in assignment.occ_invariant] == [("x", 1, "load 1"), ("x", 0, "load 2")]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda facts, others: (facts[1:], others), "no records of the read of x by load 1 on leg 0 for loop 0"),
        (lambda facts, others: (facts, others[:1]), "no records of the read of x by load 2 on leg 0 for loop 0"),
        (lambda facts, others: (facts * 2, others), "2 records"),
        (lambda facts, others: (facts[1:], (*others, Invariant("x", 0, "load 1", 0))), "carries the mode of loop 0"),
    ],
)
def test_the_guard_fires(surveyed, spoil, cause):
    function, found = surveyed
    facts, invariants = spoil(found.assignment.occ_facts, found.assignment.occ_invariant)
    spoilt = found._replace(assignment=replace(found.assignment, occ_facts=facts, occ_invariant=invariants))
    with pytest.raises(ptoc.InternalError, match=cause):
        place_slices(function, spoilt)


def test_colours_tell_keys_apart_and_symmetry_brings_them_together():
    one, other, plain = (SliceKey("s", colours, f16) for colours in (((0,), (1,)), ((1,), (0,)), ((), ())))
    assert one != other and other.canonical(()) == (other, (0, 1))
    assert other.canonical((0, 1)) == (one, (1, 0))
    assert plain.canonical((0, 1)) == (plain, (0, 1)) and str(plain) == "s[*,*]"


@ptoc.kernel
def running_total(y, x, turns):
    for turn in range(turns):
        pt.store(y, 0, pt.load(x, 0, 8) + pt.load(x, turn, 8).sum() + pt.load(x, turn + 1, 8).sum())
    pt.store(y, 8, pt.load(x, 0, 8))


@pytest.mark.parametrize("aliased", [False, True])
def test_offsets_and_stores_that_may_alias_keep_slices_apart(aliased):
    x = np.arange(16, dtype=np.int32)
    y, model = x if aliased else np.zeros_like(x), x.copy()
    expected = model if aliased else np.zeros_like(x)
    for turn in range(3):
        expected[:8] = model[:8] + model[turn : turn + 8].sum() + model[turn + 1 : turn + 9].sum()
    expected[8:] = model[:8]
    running_total.check(y, x, 3)
    np.testing.assert_array_equal(y, expected)


@ptoc.kernel
def repeat_row(y, x, row, outer, inner):
    total = pt.zeros(8, pt.i32)
    for i in range(outer):
        for _ in range(inner - i):
            total += pt.load(x[row], 0, 8)
        if row < x.shape[0]:
            total += pt.load(x[row], 0, 8) * 100
    pt.store(y, 0, total)


@pytest.mark.parametrize(("row", "outer", "inner", "times"), [(1, 3, 2, 303), (10**6, 0, 5, 0), (10**6, 2, 0, 0)])
def test_a_hoisted_load_is_not_made_where_the_program_would_not_make_it(row, outer, inner, times):
    y, x = np.empty(8, np.int32), np.arange(16, dtype=np.int32).reshape(2, 8)
    repeat_row.check(y, x, row, outer, inner)
    np.testing.assert_array_equal(y, x[1] * times)
