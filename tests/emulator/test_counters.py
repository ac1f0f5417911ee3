"""The counters, against figures worked out on paper."""

import numpy as np
import pytest
from emulator.harness import run, words

from ptoc.emulator import Report


def load(kind, stride, space="global"):
    count = {"b32": "%r0", "b8": "%r0", "v2.b32": "{%r0, %r1}", "v4.b32": "{%r0, %r1, %r2, %r3}"}[kind]
    if space == "global":
        return f"mad.wide.u32 %d0, %t, {stride}, %a0; ld.global.{kind} {count}, [%d0];"
    return f"mad.lo.u32 %r9, %t, {stride}, %s; ld.shared.{kind} {count}, [%r9];"


@pytest.mark.parametrize(
    "kind, size, stride, skip, sectors",
    [
        ("b32", 4, 4, 0, 4),  # coalesced: 128 bytes
        ("b32", 4, 4, 1, 5),  # the same, across one more boundary
        ("b32", 4, 4, 8, 4),
        ("b32", 4, 8, 0, 8),  # every other word: 256 bytes are touched
        ("b32", 4, 128, 0, 32),  # a column: a sector for each lane
        ("b32", 4, 0, 0, 1),  # one word for all
        ("v4.b32", 16, 16, 0, 16),
        ("v4.b32", 16, 16, 4, 17),
        ("b8", 1, 1, 0, 1),
    ],
)
def test_sectors_of_one_warp(kind, size, stride, skip, sectors):
    report = run(load(kind, stride), words(2048)[skip:], words(), names={"arg0": "x"})
    assert report.load_sectors == {"x": sectors, "arg1": 0}
    assert (report.global_load_bytes, report.global_store_bytes) == (32 * size, 0)


@pytest.mark.parametrize(
    "kind, stride, conflicts",
    [
        ("b32", 4, 0),
        ("b32", 0, 0),  # a broadcast
        ("b8", 1, 0),  # four lanes share each word
        ("b32", 8, 1),  # 16 banks, twice each
        ("b32", 128, 31),  # one bank, 32 times
        ("b32", 132, 0),  # padded
        ("v2.b32", 8, 0),  # 256 bytes cannot take fewer than two passes
        ("v2.b32", 16, 2),  # each half of the warp takes two
        ("v4.b32", 16, 0),
        ("v4.b32", 128, 28),  # each quarter takes eight
    ],
)
def test_bank_conflicts(kind, stride, conflicts):
    assert run(load(kind, stride, "shared"), shared=8192, check=False).bank_conflicts == conflicts


@pytest.mark.parametrize("pitch, conflicts", [(16, 0), (32, 4), (128, 28), (144, 0)])
def test_bank_conflicts_of_ldmatrix(pitch, conflicts):
    body = f"mad.lo.u32 %r9, %t, {pitch}, %s; ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%r0, %r1, %r2, %r3}}, [%r9];"
    assert run(body, shared=8192, check=False).bank_conflicts == conflicts


def test_cp_async_counts_only_what_it_reads():
    body = """setp.lt.u32 %p0, %t, 8; selp.u32 %r1, 16, 0, %p0; mad.wide.u32 %d0, %t, 16, %a0;
        mad.lo.u32 %r9, %t, 16, %s; cp.async.cg.shared.global [%r9], [%d0], 16, %r1;"""
    report = run(body, words(32))
    assert (report.global_load_bytes, report.load_sectors, report.bank_conflicts) == (128, {"arg0": 4}, 0)


def test_instructions_and_barriers():
    # Around a body are 4 instructions before and 1 after. Each warp runs both arms, then 5 turns of 4.
    body = """and.b32 %r0, %t, 1; setp.eq.u32 %p0, %r0, 0; @%p0 bra even; mov.u32 %r1, 0; bra turn;
        even: mov.u32 %r1, 0;
        turn: bar.sync 0; add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 5; @%p1 bra turn;"""
    report = run(body, threads=96, blocks=2)
    assert (report.instructions, report.barriers) == (2 * 3 * (5 + 6 + 5 * 4), 2 * 5)


def test_reports_add():
    first = run("ld.global.b32 %r0, [%g0]; st.global.b32 [%g1], %r0;", words(), np.zeros(32, np.float32))
    total = first + Report(instructions=1, load_sectors={"arg0": 1, "y": 2})
    assert total == Report(first.instructions + 1, 128, 128, {"arg0": 5, "arg1": 0, "y": 2})
