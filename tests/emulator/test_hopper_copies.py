"""TMA, bulk copies, mbarriers and clusters."""

import numpy as np
import pytest
from emulator.harness import fault_of, run, verdict, words

from ptoc.emulator import TensorMap
from ptoc.errors import Error

SIGNAL = "mbarrier::complete_tx::bytes"
SET_UP = """
    setp.eq.u32 %p0, %t, 0; add.u32 %r100, %s, 4088;
    @%p0 mbarrier.init.shared.b64 [%r100], 1;
    barrier.cluster.arrive; barrier.cluster.wait;
"""
WAIT = "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%r100], 0; @!done bra again; }\n"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;\n"
FINISH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;\n"


def expect(size):
    return f"@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%r100], {size};\n"


def tensor_map(array, box, swizzle=0, element_type="UINT32"):
    return TensorMap(array, array.shape[::-1], array.strides[-2::-1], box[::-1], swizzle, element_type)


def coordinates(origin):
    return "{" + ", ".join(map(str, origin[::-1])) + "}"


def positions(count, swizzle):
    """Where each word of a box lies in shared memory."""
    index = np.arange(count)
    return index ^ (index // 32 % max(swizzle // 16, 1)) * 4


BOXES = [
    ((50,), (64,), (-8,), 0),
    ((9, 30), (8, 32), (3, 4), 128),
    ((3, 9, 18), (2, 8, 16), (-1, 2, 8), 64),
    ((3, 3, 5, 12), (2, 2, 8, 8), (2, -1, -2, -4), 32),
    ((2, 3, 2, 3, 10), (2, 2, 2, 4, 4), (1, 0, 1, 0, 8), 0),
]


def pitched(shape):
    parent = np.random.default_rng(0).integers(1, 2**31, (*shape[:-1], shape[-1] + 4 - shape[-1] % 4), np.uint32)
    return parent, parent[..., : shape[-1]]


def window(origin, box, margin=0):
    return tuple(slice(start + margin, start + margin + side) for start, side in zip(origin, box))


@pytest.mark.parametrize("shape, box, origin, swizzle", BOXES)
def test_tma_load_fills_with_zeros_and_swizzles(shape, box, origin, swizzle):
    (_, tensor), count = pitched(shape), int(np.prod(box))
    out = words(count)
    body = f"""{SET_UP} {expect(4 * count)}
        @%p0 cp.async.bulk.tensor.{len(shape)}d.shared::cluster.global.tile.{SIGNAL}
            [%s], [%a0, {coordinates(origin)}], [%r100];
        {WAIT} ld.shared.b32 %r0, [%s4]; st.global.b32 [%g1], %r0;"""
    report = run(body, tensor_map(tensor, box, swizzle), out, threads=count)
    margin = 8 if len(shape) > 3 else 32
    expected = np.pad(tensor, margin)[window(origin, box, margin)].ravel()
    np.testing.assert_array_equal(out[positions(count, swizzle)], expected)
    assert report.global_load_bytes == 4 * np.count_nonzero(expected)


@pytest.mark.parametrize("shape, box, origin, swizzle", BOXES)
@pytest.mark.parametrize("reducing", [False, True])
def test_tma_store_clips(shape, box, origin, swizzle, reducing):
    (parent, tensor), count, origin = pitched(shape), int(np.prod(box)), tuple(max(start, 0) for start in origin)
    expected = parent.copy()
    region = expected[..., : shape[-1]][window(origin, box)]
    region[...] = region * reducing + positions(count, swizzle).reshape(box)[tuple(map(slice, region.shape))]
    opcode = (
        "cp.reduce.async.bulk.tensor.{}d.global.shared::cta.add"
        if reducing
        else "cp.async.bulk.tensor.{}d.global.shared::cta"
    )
    body = f"""st.shared.b32 [%s4], %t; fence.proxy.async; bar.sync 0; setp.eq.u32 %p0, %t, 0;
        @%p0 {opcode.format(len(shape))}.bulk_group [%a0, {coordinates(origin)}], [%s]; {FINISH}"""
    run(body, tensor_map(tensor, box, swizzle), threads=count)
    np.testing.assert_array_equal(parent, expected)


def test_multicast_serves_each_block_and_reads_once():
    tensor, out = np.arange(64, dtype=np.uint32).reshape(2, 32), words((4, 64))
    body = f"""{SET_UP} {expect(256)}
        setp.lt.and.u32 %p1, %b, 2, %p0; mad.lo.u32 %r1, %b, 128, %s; mov.b16 %h0, 15;
        @%p1 cp.async.bulk.tensor.2d.shared::cluster.global.{SIGNAL}.multicast::cluster
            [%r1], [%a0, {{0, %b}}], [%r100], %h0;
        {WAIT} ld.shared.b32 %r0, [%s4]; mad.wide.u32 %d0, %b, 256, %g1; st.global.b32 [%d0], %r0; {MEET}"""
    report = run(body, tensor_map(tensor, (1, 32)), out, threads=64, blocks=4, cluster=4)
    np.testing.assert_array_equal(out, np.tile(np.arange(64), (4, 1)))
    assert (report.global_load_bytes, report.load_sectors["arg0"]) == (256, 8)


def test_bulk_copies_pass_through_another_block_and_reduce():
    x, out = np.arange(64, dtype=np.float32), np.ones(32, np.float32)
    body = f"""{SET_UP} {expect(128)}
        mad.wide.u32 %d0, %b, 128, %a0; xor.b32 %r1, %b, 1;
        @%p0 cp.async.bulk.shared::cluster.global.{SIGNAL} [%s], [%d0], 128, [%r100];
        {WAIT} {MEET} {expect(128)}
        mapa.shared::cluster.u32 %r2, %s, %r1; mapa.shared::cluster.u32 %r3, %r100, %r1;
        @%p0 cp.async.bulk.shared::cluster.shared::cta.{SIGNAL} [%r2+128], [%s], 128, [%r3];
        {WAIT.replace("], 0;", "], 1;")}
        @%p0 cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%a1], [%s+128], 128;
        {FINISH} {MEET}"""
    run(body, x, out, blocks=2, cluster=2)
    np.testing.assert_array_equal(out, 1 + x[:32] + x[32:])


LOAD = f"@%p0 cp.async.bulk.shared::cluster.global.{SIGNAL} [%s], [%a0], 128, [%r100];\n"
STORE = "@%p0 cp.async.bulk.global.shared::cta.bulk_group [%a0], [%s], 128; cp.async.bulk.commit_group;\n"
READ, WRITE = "ld.shared.b32 %r0, [%s4];\n", "st.shared.b32 [%s4], %t;\n"
FILL = WRITE + "fence.proxy.async; bar.sync 0;\n"
OVERWRITE, READ_BACK = "bar.sync 0; st.shared.b32 [%s4], 99;\n", "bar.sync 0; ld.global.b32 %r0, [%g0];\n"
GLOBAL_WRITE, RELOAD = "st.global.b32 [%g0], 1;", "bar.sync 0;" + expect(128) + LOAD + WAIT
PROTOCOLS = {
    "load, wait, read": (expect(128) + LOAD + WAIT + READ, "clean"),
    "a barrier is no wait": (expect(128) + LOAD + "bar.sync 0;" + READ, "async_read"),
    "only one thread waits": (expect(128) + LOAD + "@!%p0 bra on;" + WAIT + "on:" + READ, "async_read"),
    "too many bytes expected": (expect(256) + LOAD + WAIT, "deadlock"),
    "too few bytes expected": (
        expect(128) + LOAD + LOAD.replace("[%s]", "[%s+128]") + WAIT + READ.replace("]", "+128]"),
        "async_read",
    ),
    "no arrival": (LOAD + WAIT, "deadlock"),
    "source changed in flight": (expect(128) + LOAD + "bar.sync 0; st.global.b32 [%g0], 1;" + WAIT, "async_read"),
    "global write, no proxy fence": (
        "st.global.b32 [%g0], 1; bar.sync 0;" + expect(128) + LOAD + WAIT,
        "missing_fence",
    ),
    "global write, proxy fence": (GLOBAL_WRITE + "fence.proxy.async.global;" + RELOAD, "clean"),
    "global write, fence for shared": (GLOBAL_WRITE + "fence.proxy.async.shared::cta;" + RELOAD, "missing_fence"),
    "shared write, fence for global": (WRITE + "fence.proxy.async.global; bar.sync 0;" + STORE, "missing_fence"),
    "load over a write, no proxy fence": (WRITE + "bar.sync 0;" + expect(128) + LOAD + WAIT, "missing_fence"),
    "load over a read needs only a barrier": (FILL + READ + "bar.sync 0;" + expect(128) + LOAD + WAIT, "clean"),
    "load over an unordered read": (FILL + READ + expect(128) + LOAD + WAIT, "race"),
    "store, no proxy fence": (WRITE + "bar.sync 0;" + STORE, "missing_fence"),
    "the wrong thread fences": (WRITE + "@%p0 fence.proxy.async; bar.sync 0;" + STORE, "missing_fence"),
    "source reused too soon": (FILL + STORE + OVERWRITE, "async_read"),
    "source reused after .read": (FILL + STORE + "cp.async.bulk.wait_group.read 0;" + OVERWRITE, "clean"),
    ".read does not publish": (FILL + STORE + "cp.async.bulk.wait_group.read 0;" + READ_BACK, "async_read"),
    "a full wait does": (FILL + STORE + FINISH + READ_BACK, "clean"),
    "no mbarrier there": (WAIT.replace("%r100", "%s"), "uninitialized"),
    "invalidated while waited on": (
        expect(0) + WAIT + "setp.eq.u32 %p1, %t, 5; @%p1 mbarrier.inval.shared.b64 [%r100];",
        "race",
    ),
    "crooked source": (expect(128) + LOAD.replace("%a0", "%a0+4"), "misaligned"),
    "source too short": (expect(128) + LOAD.replace("%a0", "%a0+4000"), "out_of_bounds"),
}


@pytest.mark.parametrize("name", PROTOCOLS)
def test_protocol(name):
    body, kind = PROTOCOLS[name]
    assert verdict(SET_UP + body, words()) == kind


def test_a_test_of_an_unfinished_phase_says_so():
    out = words(32)
    body = f"""{SET_UP} mbarrier.test_wait.parity.shared.b64 %p1, [%r100], 0; bar.sync 0;
        @%p0 mbarrier.arrive.shared.b64 %d0, [%r100]; @%p0 mbarrier.test_wait.shared.b64 %p2, [%r100], %d0;
        selp.u32 %r0, 1, 10, %p1; @%p0 selp.u32 %r0, 20, 2, %p2; st.global.b32 [%g0], %r0;"""
    run(body, out)
    assert out.tolist() == [20] + [10] * 31


@pytest.mark.parametrize("consumers, kind", [(232, "clean"), (240, "deadlock")])
def test_setmaxnreg_takes_only_what_others_give_up(consumers, kind):
    """384 threads start with 168 registers each, and 128 * 40 + 256 * 232 is just as many."""
    body = f"""setp.ge.u32 %p0, %t, 256; @%p0 setmaxnreg.dec.sync.aligned.u32 40;
        @!%p0 setmaxnreg.inc.sync.aligned.u32 {consumers}; bar.sync 0;"""
    assert verdict(body, threads=384) == kind


def test_cp_async_can_signal_an_mbarrier():
    x, out = np.arange(64, dtype=np.uint32), words(64)
    body = f"""{SET_UP.replace("], 1;", "], 64;")}
        cp.async.ca.shared.global [%s4], [%g0], 4; cp.async.mbarrier.arrive.noinc.shared.b64 [%r100];
        {WAIT} xor.b32 %r1, %s4, 252; ld.shared.b32 %r0, [%r1]; st.global.b32 [%g1], %r0;"""
    run(body, x, out, threads=64)
    np.testing.assert_array_equal(out, x[::-1])


NEIGHBOUR = "xor.b32 %r1, %b, 1; mapa.shared::cluster.u32 %r2, %s4, %r1; mad.wide.u32 %d0, %b, 128, %g0;\n"
EXCHANGE = ["mad.lo.u32 %r0, %b, 32, %t; st.shared.b32 [%s4], %r0;", MEET]
EXCHANGE += [NEIGHBOUR + "ld.shared::cluster.b32 %r0, [%r2]; st.global.b32 [%d0], %r0;", MEET]


def test_blocks_of_a_cluster_read_each_other():
    out = words(128)
    run(
        "".join(EXCHANGE).replace("xor.b32 %r1, %b", "mov.u32 %r1, %cluster_ctarank; xor.b32 %r1, %r1"),
        out,
        blocks=4,
        cluster=2,
    )
    np.testing.assert_array_equal(out, np.arange(128) ^ 32)


@pytest.mark.parametrize("barrier", [1, 3])
@pytest.mark.parametrize("replacement", ["bar.sync 0;", "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"])
def test_each_cluster_barrier_of_an_exchange_is_needed(barrier, replacement):
    body = "".join(replacement if index == barrier else part for index, part in enumerate(EXCHANGE))
    assert verdict(body, words(), blocks=2, cluster=2) == "race"


def test_st_async_signals_the_other_block():
    out = words(64)
    body = f"""{SET_UP} {expect(128)} {NEIGHBOUR} mapa.shared::cluster.u32 %r3, %r100, %r1; mad.lo.u32 %r0, %b, 32, %t;
        st.async.weak.shared::cluster.{SIGNAL}.b32 [%r2], %r0, [%r3];
        {WAIT} {READ} st.global.b32 [%d0], %r0; {MEET}"""
    run(body, out, blocks=2, cluster=2)
    np.testing.assert_array_equal(out, np.arange(64) ^ 32)


def test_a_kernel_can_build_its_own_tensor_map():
    x, room, out = np.arange(40, dtype=np.uint32), words(32), words(32)
    fields = ["rank.shared::cta.b1024.b32 [%s], 0", "elemtype.shared::cta.b1024.b32 [%s], 2"]
    fields += ["global_address.shared::cta.b1024.b64 [%s], %a0", "box_dim.shared::cta.b1024.b32 [%s], 0, 32"]
    fields += ["global_dim.shared::cta.b1024.b32 [%s], 0, 40"]
    body = f"""{SET_UP} st.shared.b32 [%s4], 0; bar.warp.sync -1;
        {"".join(f"@%p0 tensormap.replace.tile.{field};" for field in fields)} bar.warp.sync -1;
        tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%a1], [%s], 128;
        fence.proxy.tensormap::generic.acquire.gpu [%a1], 128; {expect(128)}
        @%p0 cp.async.bulk.tensor.1d.shared::cluster.global.{SIGNAL} [%s+128], [%a1, {{16}}], [%r100];
        {WAIT} ld.shared.b32 %r0, [%s4+128]; st.global.b32 [%g2], %r0;"""
    run(body, x, room, out)
    assert out.tolist() == [*range(16, 40), *[0] * 8]


def load_box(where="[%s], [%a0, {0, 0}]"):
    return SET_UP + f"@%p0 cp.async.bulk.tensor.2d.shared::cluster.global.{SIGNAL} {where}, [%r100];"


def test_tma_faults():
    array = words((4, 16))
    good = tensor_map(array, (4, 16))
    assert fault_of(load_box("[%s+64], [%a0, {0, 0}]"), good).kind == "misaligned"
    assert fault_of(load_box("[%s], [%a0, {1, 0}]"), good).kind == "misaligned"
    assert fault_of(load_box("[%s+3968], [%a0, {0, 0}]"), good).kind == "out_of_bounds"
    assert fault_of(load_box(), TensorMap(array, (16, 5), (64,), (16, 5), 0, "UINT32")).kind == "out_of_bounds"
    assert "rank 1" in str(fault_of(load_box(), tensor_map(array[0], (16,))))
    for seed in range(20):
        assert "not a valid one" in str(
            fault_of(load_box(), np.random.default_rng(seed).integers(0, 256, 128, np.uint8))
        )


@pytest.mark.parametrize(
    "fields, complaint",
    [
        (((16, 4), (72,), (16, 4), 0, "UINT32"), "multiples of 16"),
        (((16, 4), (64,), (3, 4), 0, "UINT32"), "12 bytes"),
        (((16, 4), (64,), (16, 4), 32, "UINT32"), "more than its swizzle"),
        (((16, 4), (64,), (16, 300), 0, "UINT32"), "between 1 and 256"),
        (((16, 4), (64,), (16, 4), 0, "FLOAT8"), "element type"),
    ],
)
def test_a_map_that_the_driver_would_refuse_is_an_error(fields, complaint):
    with pytest.raises(Error, match=complaint):
        run(load_box(), TensorMap(words((4, 16)), *fields))
