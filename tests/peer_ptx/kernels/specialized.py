"""A warp-specialised matmul in Gluon, Triton's explicit dialect. The source only says who waits for
whom; descriptors, swizzles, fragments and the mbarrier instructions are still Triton's lowering."""

# Rewriting these as ruff suggests could change the PTX.
# ruff: noqa: RUF005

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma


@gluon.jit
def produce(
    a, b, ring_a, ring_b, full, empty, m0, n0, steps, BK: gl.constexpr, SLOTS: gl.constexpr, B_NK: gl.constexpr
):
    for step in range(steps):
        slot = step % SLOTS
        mbarrier.wait(empty.index(slot), ((step // SLOTS) & 1) ^ 1)  # passes at once on the first lap
        mbarrier.expect(full.index(slot), a.block_type.nbytes + b.block_type.nbytes)
        tma.async_load(a, [m0, step * BK], full.index(slot), ring_a.index(slot))
        if B_NK:
            tma.async_load(b, [n0, step * BK], full.index(slot), ring_b.index(slot))
        else:
            tma.async_load(b, [step * BK, n0], full.index(slot), ring_b.index(slot))


@gluon.jit
def consume(
    c,
    ring_a,
    ring_b,
    full,
    empty,
    m0,
    n0,
    steps,
    BM: gl.constexpr,
    BN: gl.constexpr,
    SLOTS: gl.constexpr,
    B_NK: gl.constexpr,
):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, BN, 16])
    acc = gl.zeros((BM, BN), gl.float32, layout)
    for step in range(steps):
        slot = step % SLOTS
        mbarrier.wait(full.index(slot), (step // SLOTS) & 1)
        if B_NK:
            acc = hopper.warpgroup_mma(ring_a.index(slot), ring_b.index(slot).permute((1, 0)), acc)
        else:
            acc = hopper.warpgroup_mma(ring_a.index(slot), ring_b.index(slot), acc)
        mbarrier.arrive(empty.index(slot))
    tile = gl.allocate_shared_memory(c.dtype, [BM, BN], c.layout, acc.to(c.dtype))
    hopper.fence_async_shared()
    tma.async_store(c, [m0, n0], tile)
    tma.store_wait(0)


@gluon.jit
def matmul_specialized(
    a, b, c, K, BM: gl.constexpr, BN: gl.constexpr, BK: gl.constexpr, SLOTS: gl.constexpr, B_NK: gl.constexpr
):
    m0 = gl.program_id(0) * BM
    n0 = gl.program_id(1) * BN
    steps = gl.cdiv(K, BK)
    ring_a = gl.allocate_shared_memory(a.dtype, [SLOTS] + a.block_type.shape, a.layout)
    ring_b = gl.allocate_shared_memory(b.dtype, [SLOTS] + b.block_type.shape, b.layout)
    full = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=1)
    gl.warp_specialize(
        [
            (consume, (c, ring_a, ring_b, full, empty, m0, n0, steps, BM, BN, SLOTS, B_NK)),
            (produce, (a, b, ring_a, ring_b, full, empty, m0, n0, steps, BK, SLOTS, B_NK)),
        ],
        [1],
        [24],
    )
    for slot in gl.static_range(SLOTS):
        mbarrier.invalidate(full.index(slot))
        mbarrier.invalidate(empty.index(slot))
