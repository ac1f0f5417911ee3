"""The worked examples of DAG-scope slicing: their facts, loads, shared memory and numbers."""

from dataclasses import replace

import numpy as np
import pytest

import ptoc
from ptoc.passes.fusion import rules
from ptoc.passes.fusion.cells import Origin
from ptoc.passes.slicing.assignment import Fact, Invariant

KIB = 1024


def halves(*shapes):
    rng = np.random.default_rng(0)
    return [(rng.normal(size=shape) / 3).astype(np.float16) for shape in shapes]


def planned(function, arrays, tiles, symmetric=(), **options):
    """The one kernel's table, its compiled form, and its counters from a run that matched numpy."""
    plan = ptoc.fuse(function, symmetric=symmetric, target="sm_80", **options).plan(*arrays, tiles=tiles)
    (table,), (kernel,) = plan.tables, plan.kernels
    return table, kernel, plan.check(*arrays, reference=function)


def records(text, kind):
    parsed = (part.strip("()").split(",") for part in text.split())
    return sorted(kind(*(int(x) if x.isdigit() else x for x in fields)) for fields in parsed)


def assert_records(table, facts, invariants):
    assert sorted(table.assignment.occ_facts) == records(facts, Fact)
    assert sorted(table.assignment.occ_invariant) == records(invariants, Invariant)


def loads(table):
    return {str(cell.key): (cell.scope, cell.reads) for cell in table.cells() if cell.origin is Origin.LEAF}


def gram(X):
    G = X @ X.T
    return G


def both_ways(S, u, v):
    P = S @ u
    R = S.T @ v
    y = P + R
    return y


def swiglu(x, W1, W2):
    G = x @ W1
    U = x @ W2
    A = G / (1 + np.exp(-G))
    H = A * U
    return H


def attention(Q, K, V):
    S = Q @ K.T
    mx = S.max(1, keepdims=True)
    P = np.exp(S - mx)
    z = P.sum(1, keepdims=True)
    N = P @ V
    O = N / z  # noqa: E741
    return O


def test_one_value_is_read_as_two_slices():
    (x,) = halves((100, 72))
    table, _, report = planned(gram, [x], (64, 64, 32))
    assert_records(table, "(X,0,0,G,0) (X,1,2,G,0) (X,0,1,G,1) (X,1,2,G,1)", "(X,1,G,0) (X,0,G,1)")
    i, j, k = table.assignment.levels
    assert (i.space, i.depth, i.loop_slot, j.loop_slot) == (j.space, j.depth, 0, 1)
    assert (i.on_grid, j.on_grid, k.on_grid) == (True, True, False)
    assert loads(table) == {"X[0,2]": (2, 1), "X[1,2]": (2, 1)}
    assert report.global_load_bytes == 2 * 2 * x.nbytes


def test_two_legs_with_one_key_share_a_load():
    (x,) = halves((100, 72))
    table, _, report = planned(lambda X: (X * X).sum(1), [x], (64, 32))
    assert loads(table) == {"X[0,1]": (1, 2)}
    assert report.global_load_bytes == x.nbytes


@pytest.mark.parametrize(("symmetric", "of_s"), [((), {"S[0,1]": 1, "S[1,0]": 1}), (["S"], {"S[0,1]": 2})])
def test_declared_symmetry_makes_two_slices_one(symmetric, of_s):
    s, u, v = halves((104, 104), 104, 104)
    s = s + s.T if symmetric else s
    table, _, report = planned(both_ways, [s, u, v], (64, 32), symmetric)
    facts = "(S,0,0,P,0) (S,1,1,P,0) (u,0,1,P,1) (S,1,0,R,0) (S,0,1,R,0) (v,0,1,R,1) (P,0,0,y,0) (R,0,0,y,1)"
    assert_records(table, facts, "(u,0,P,1) (v,0,R,1)")
    assert table.assignment.positions("S") == {0: {0, 1}, 1: {0, 1}}
    assert {key: reads for key, (_, reads) in loads(table).items() if key[0] == "S"} == of_s
    assert report.load_sectors["S"] <= len(of_s) * s.nbytes / 32 * 1.6  # rows of 208 bytes straddle sectors


def test_swiglu_shares_x_and_reuses_its_ring():
    x, w1, w2 = halves((200, 72), (72, 104), (72, 104))
    table, kernel, report = planned(swiglu, [x, w1, w2], (128, 64, 32), ring=ptoc.StageRing.DOUBLE)
    products = " ".join(
        f"(x,0,0,{c},0) (x,1,2,{c},0) ({w},0,2,{c},1) ({w},1,1,{c},1)" for c, w in (("G", "W1"), ("U", "W2"))
    )
    maps = " ".join(f"({value},0,0,{c},{leg}) ({value},1,1,{c},{leg})" for value, c, leg in ("GA0", "AH0", "UH1"))
    assert_records(table, f"{products} {maps}", "(x,1,G,0) (W1,0,G,1) (x,1,U,0) (W2,0,U,1)")
    assert loads(table) == {"x[0,2]": (2, 2), "W1[2,1]": (2, 1), "W2[2,1]": (2, 1)}
    assert report.global_load_bytes == 2 * (x.nbytes + w1.nbytes + w2.nbytes)
    assert kernel.shared_bytes == 32 * KIB


def test_two_pass_attention_hoists_q_and_gives_both_keys_one_slot():
    q, k, v = halves((100, 64), (150, 64), (150, 64))
    options = {"ring": ptoc.StageRing.SINGLE, "online_softmax": False}
    table, kernel, report = planned(attention, [q, k, v], (64, 64, 64, 64), **options)
    assert_records(
        table,
        "(Q,0,0,Sa,0) (K,0,1,Sa,1) (Sa,0,0,mx,0) (Sa,1,1,mx,0) (Q,0,0,Sb,0) (K,0,2,Sb,1) (Sb,0,0,P,0) (Sb,1,2,P,0) "
        "(mx,0,0,P,1) (P,0,0,z,0) (P,1,2,z,0) (P,0,0,N,0) (P,1,2,N,0) (V,0,2,N,1) (N,0,0,O,0) (z,0,0,O,1)",
        "(Q,1,Sa,0) (K,0,Sa,1) (Q,2,Sb,0) (K,0,Sb,1) (mx,2,P,1) (V,0,N,1)",
    )
    _, first, second = table.assignment.levels
    assert (first.identity, first.latitude, second.latitude) == (second.identity, 0, 1)
    assert loads(table) == {"Q[0,*]": (None, 2), "K[1,*]": (1, 1), "K[2,*]": (2, 1), "V[2,*]": (2, 1)}
    assert report.global_load_bytes == q.nbytes + 2 * (2 * k.nbytes + v.nbytes)
    assert len({slot.offset for slot in kernel.binary.slots if "K" in slot.name}) == 1
    assert kernel.shared_bytes <= 24 * KIB  # less, if Q moves on to registers


def test_online_attention_makes_one_pass():
    q, k, v = halves((100, 64), (150, 64), (150, 64))
    table, _, report = planned(attention, [q, k, v], (64, 64, 64, 64))
    assert loads(table) == {"Q[0,*]": (None, 1), "K[1,*]": (1, 1), "V[1,*]": (1, 1)}
    assert report.global_load_bytes == q.nbytes + 2 * (k.nbytes + v.nbytes)


def test_no_loops_means_no_records():
    (table,) = ptoc.fuse(gram).plan(*halves((16, 16)), tiles=(16, 16, 16)).tables
    assert (table.assignment.levels, table.assignment.occ_facts, table.assignment.occ_invariant) == ((), (), ())
    with pytest.raises(ptoc.InternalError, match="no loop 0"):
        table.assignment.level_of(0)


@pytest.fixture
def two_passes(empty_cache):
    arrays = halves((100, 64), (150, 64), (150, 64))
    return ptoc.fuse(attention).plan(*arrays, tiles=(64, 64, 64, 64), online_softmax=False)


def test_the_guard_stops_at_a_missing_record(two_passes):
    (table,) = two_passes.tables
    kept = tuple(record for record in table.assignment.occ_invariant if record != ("Q", 2, "Sb", 0))
    table.assignment = replace(table.assignment, occ_invariant=kept)
    with pytest.raises(ptoc.InternalError, match="no records of the read of Q by Sb on leg 0 for loop 2"):
        _ = two_passes.kernels


def test_the_guard_stops_at_a_fact_passed_off_as_an_invariant(two_passes):
    (table,) = two_passes.tables
    facts = tuple(record for record in table.assignment.occ_facts if record != ("K", 0, 1, "Sa", 1))
    invariants = (*table.assignment.occ_invariant, Invariant("K", 1, "Sa", 1))
    table.assignment = replace(table.assignment, occ_facts=facts, occ_invariant=invariants)
    with pytest.raises(ptoc.InternalError, match="read of K by Sa on leg 1 carries the mode of loop 1"):
        _ = two_passes.kernels


def cell(table, key, origin=Origin.LEAF):
    return next(each for each in table.cells() if str(each.key) == key and each.origin is origin)


def read_in_place_of(reader, leg, source):
    reader.sources[leg].cell.reads -= 1
    reader.sources[leg] = reader.sources[leg]._replace(cell=source)
    source.reads += 1


def load_after_its_reader(table):
    table.body[1].append(table.body[1].pop(0))


def keep_a_load_only_in_the_first_pass(table):
    table.body[None].remove(q := cell(table, "Q[0,*]"))
    table.body[1].insert(0, q)
    q.scope = 1


def read_a_slice_of_another_loop(table):
    cell(table, "V[2,*]").key = cell(table, "V[2,*]").key._replace(colours=((0,), ()))


def read_a_partial_sum(table):
    read_in_place_of(cell(table, "P[0,2]", Origin.BUILD), 1, cell(table, "mx[0]", Origin.BUILD))


def assemble_inside_the_loop(table):
    cell(table, "z[0]", Origin.SUM).scope = 2


def miscount_reads(table):
    cell(table, "P[0,2]", Origin.BUILD).reads = 1


def load_twice(table):
    table.body[None].insert(0, twin := replace(cell(table, "Q[0,*]"), reads=0))
    read_in_place_of(cell(table, "Sb[0,2]", Origin.BUILD), 0, twin)


@pytest.mark.parametrize(
    ("rule", "spoil"),
    [
        (rules.visibility, load_after_its_reader),
        (rules.visibility, keep_a_load_only_in_the_first_pass),
        (rules.form, read_a_slice_of_another_loop),
        (rules.chain, read_a_partial_sum),
        (rules.chain, assemble_inside_the_loop),
        (rules.life, miscount_reads),
        (rules.uniqueness, load_twice),
    ],
)
def test_each_rule_passes_a_table_and_fails_its_spoilt_twin(two_passes, rule, spoil):
    (table,) = two_passes.tables
    assert not list(rule(table))
    spoil(table)
    assert list(rule(table))
    with pytest.raises(ptoc.InternalError, match="the cell table breaks the rule"):
        _ = two_passes.kernels
