"""Tensor-core instructions against numpy, with the fragment and shared-memory layouts written out from the ISA."""

import numpy as np
import pytest
from emulator.harness import DTYPES, run, verdict


def registers(first, count, kind="r"):
    return "{" + ", ".join(f"%{kind}{first + index}" for index in range(count)) + "}"


def transfer(opcode, argument, first, count, bits=32):
    """Load or store registers, from an array indexed [thread, register]."""
    lines = [f"mad.wide.u32 %d31, %t, {count * bits // 8}, %a{argument};"]
    for index in range(count):
        operands = [f"%{'r' if bits == 32 else 'd'}{first + index}", f"[%d31+{index * bits // 8}]"]
        lines.append(f"{opcode}.global.b{bits} {', '.join(operands if opcode == 'ld' else operands[::-1])};")
    return "\n".join(lines) + "\n"


def a_places(rows, depth, packed):
    """The (row, column) of each element of each thread's fragment of A."""
    thread, i = np.indices((2 * max(rows, 16), min(rows, 16) * depth // 32))
    bands, register = min(rows, 16) // 8, i // packed
    row = thread // 32 * 16 + thread % 32 // 4 + register % bands * 8
    return row, register // bands * 4 * packed + thread % 4 * packed + i % packed


def c_places(rows, columns):
    thread, i = np.indices((2 * max(rows, 16), min(rows, 16) * columns // 32))
    return thread // 32 * 16 + thread % 32 // 4 + i // 2 % 2 * 8, i // 4 * 8 + thread % 4 * 2 + i % 2


def small(rng, shape, name):
    return rng.integers(0 if name[0] == "u" else -4, 5, shape).astype(DTYPES[name])


@pytest.mark.parametrize(
    "m, k, types",
    [
        *((16, k, types) for k in (8, 16) for types in ("f32.f16.f16.f32", "f16.f16.f16.f16", "f32.bf16.bf16.f32")),
        *((16, k, "f32.tf32.tf32.f32") for k in (4, 8)),
        *((m, k, "s32.s8.u8.s32") for m, k in ((8, 16), (16, 16), (16, 32))),
        (16, 32, "f32.e4m3.e5m2.f32"),
        (8, 4, "f64.f64.f64.f64"),
        (16, 8, "f64.f64.f64.f64"),
    ],
)
def test_mma(m, k, types):
    rng, (d_name, a_name, b_name, _) = np.random.default_rng(0), types.split(".")
    a, b, c = small(rng, (m, k), a_name), small(rng, (8, k), b_name), small(rng, (m, 8), d_name)
    packed, bits = max(4 // a.itemsize, 1), 64 if a_name == "f64" else 32
    fragments = [x.copy() for x in (a[a_places(m, k, packed)], b[a_places(8, k, packed)], c[c_places(m, 8)])]
    counts = [fragment[0].nbytes * 8 // bits for fragment in fragments]
    lists = [registers(8 * index, count, "d" if bits == 64 else "r") for index, count in enumerate(counts)]
    body = "".join(transfer("ld", index, 8 * index, count, bits) for index, count in enumerate(counts))
    body += f"mma.sync.aligned.m{m}n8k{k}.row.col.{types} {lists[2]}, {', '.join(lists)};\n"
    report = run(body + transfer("st", 2, 16, counts[2], bits), *fragments)
    expected = a.astype(float) @ b.astype(float).T + c
    np.testing.assert_array_equal(fragments[2], expected[c_places(m, 8)])
    assert report.tensor_flops == 2 * m * 8 * k


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("trans", ["", ".trans"])
def test_ldmatrix_and_stmatrix(count, trans):
    rows = np.random.default_rng(0).integers(0, 2**16, (32, 8), np.uint16)
    fragments, back = np.zeros((32, count, 2), np.uint16), np.zeros_like(rows)
    shape = f"sync.aligned.m8n8.x{count}{trans}.shared.b16"
    body = f"""
        {transfer("ld", 0, 0, 4)}
        mad.lo.u32 %r20, %t, 16, %s; xor.b32 %r21, %r20, 0x1F0;
        st.shared.v4.b32 [%r20], {registers(0, 4)}; st.shared.v4.b32 [%r20+512], {{0, 0, 0, 0}};
        bar.warp.sync -1;
        ldmatrix.{shape} {registers(4, count)}, [%r21];
        {transfer("st", 1, 4, count)}
        stmatrix.{shape} [%r20+512], {registers(4, count)};
        bar.warp.sync -1;
        ld.shared.v4.b32 {registers(0, 4)}, [%r20+512];
        {transfer("st", 2, 0, 4)}"""
    run(body, rows, fragments, back)
    matrices = rows[::-1].reshape(4, 8, 8)[:count]
    held = matrices.swapaxes(1, 2) if trans else matrices
    np.testing.assert_array_equal(fragments, held.reshape(count, 32, 2).swapaxes(0, 1))
    np.testing.assert_array_equal(back[: 8 * count], rows[::-1][: 8 * count])


@pytest.mark.parametrize(
    "shape, name, sums, layouts, counts",
    [
        ((16, 16, 16), "f16", "f32", "row col", (8, 8, 8)),
        ((32, 8, 16), "f16", "f16", "col row", (8, 8, 4)),
        ((8, 32, 16), "bf16", "f32", "row row", (2, 8, 8)),
        ((32, 8, 16), "s8", "s32", "col col", (4, 1, 8)),
        ((16, 16, 8), "tf32", "f32", "row col", (4, 4, 8)),
        ((8, 8, 4), "f64", "f64", "row col", (1, 1, 2)),
    ],
)
def test_wmma(shape, name, sums, layouts, counts):
    rng, (m, n, k), layouts = np.random.default_rng(0), shape, layouts.split()
    a, b, c = small(rng, (32, 32), name), small(rng, (32, 32), name), small(rng, (32, 32), sums)
    left, right = (x.astype(float).T if layout == "col" else x.astype(float) for x, layout in zip((a, b), layouts))
    expected = c.astype(float)
    expected[:m, :n] += left[:m, :k] @ right[:k, :n]
    lists = [registers(8 * index, count, "d" if name == "f64" else "r") for index, count in enumerate(counts)]
    shape, types = f"m{m}n{n}k{k}", f"{sums}.{sums}" if name == "f16" else f"{sums}.{name}.{name}.{sums}"
    body = f"""wmma.load.a.sync.aligned.{layouts[0]}.{shape}.global.{name} {lists[0]}, [%a0], 32;
        wmma.load.b.sync.aligned.{layouts[1]}.{shape}.{name} {lists[1]}, [%a1], 32;
        wmma.load.c.sync.aligned.row.{shape}.global.{sums} {lists[2]}, [%a2], 32;
        wmma.mma.sync.aligned.{".".join(layouts)}.{shape}.{types} {lists[2]}, {", ".join(lists)};
        wmma.store.d.sync.aligned.row.{shape}.global.{sums} [%a2], {lists[2]}, 32;"""
    run(body, a, b, c)
    np.testing.assert_array_equal(c, expected)


def lay_out(image, start, matrix, major, swizzle, shift=0):
    """Put matrix[mn, k] in one of the ISA's canonical layouts, `shift` lines past a pattern's boundary."""
    (mn, k), size = np.indices(matrix.shape), matrix.itemsize
    t, width = 16 // size, max(swizzle, 16)
    leading, stride = (2048, 1024) if major == "mn" and swizzle else (128, 1024)
    if major == "k":
        offset = mn % 8 * width + mn // 8 * stride + k % t * size + k // t * (16 if swizzle else leading)
    elif swizzle:
        offset = mn % (width // size) * size + mn // (width // size) * leading + k % 8 * width + k // 8 * stride
    else:
        offset = mn % t * size + mn // t * stride + k % 8 * 16 + k // 8 * leading
    offset ^= (offset >> 7) % (width // 16) << 4
    start += 128 * shift
    image.view(matrix.dtype)[(start + offset) // size] = matrix
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | shift << 49 | mode << 62


FILL_SHARED = """
    mul.lo.u32 %r190, %t, 4;
fill:
    cvt.u64.u32 %d0, %r190; add.u64 %d0, %d0, %a0; ld.global.b32 %r191, [%d0];
    add.u32 %r192, %r190, %s; st.shared.b32 [%r192], %r191;
    add.u32 %r190, %r190, 512; setp.lt.u32 %p0, %r190, 49152; @%p0 bra fill;
    fence.proxy.async; bar.sync 0;
    shr.u32 %r190, %s, 4; cvt.u64.u32 %d0, %r190; add.u64 %d1, %d0, %a3; add.u64 %d2, %d0, %a4;
"""


def check_wgmma(types, n, a_major, b_major, swizzle, shift=0, scale_d=1, scale_a=1):
    rng, (d_name, a_name, b_name) = np.random.default_rng(0), types.split(".")
    k = 32 // DTYPES[a_name].itemsize
    a, b, c = small(rng, (64, k), a_name), small(rng, (n, k), b_name), small(rng, (64, n), d_name)
    image, accumulators = np.zeros(49152, np.uint8), c[c_places(64, n)].copy()
    descriptors = [
        lay_out(image, 0, a, a_major or "k", swizzle, shift),
        lay_out(image, 12288, b, b_major, swizzle, shift),
    ]
    count = accumulators[0].nbytes // 4
    extras = [scale_d] + [scale_a, 1] * (d_name != "s32")
    extras += [int(major == "mn") for major in (a_major, b_major) if major and k == 16]
    body = f"""
        {FILL_SHARED} {transfer("ld", 1, 0, count)} {transfer("ld", 2, 180, 4)}
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n{n}k{k}.{types} {registers(0, count)},
            {"%d1" if a_major else registers(180, 4)}, %d2, {", ".join(map(str, extras))};
        wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;
        {transfer("st", 1, 0, count)}"""
    a_fragments = a[a_places(64, k, 4 // a.itemsize)].copy()
    report = run(body, image, accumulators, a_fragments, *map(np.uint64, descriptors), threads=128, shared=49152)
    expected = scale_a * a.astype(float) @ b.astype(float).T + scale_d * c
    np.testing.assert_array_equal(accumulators, expected[c_places(64, n)])
    assert report.tensor_flops == 2 * 64 * n * k


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize("a_major", ["k", "mn", None])
@pytest.mark.parametrize("b_major", ["k", "mn"])
def test_wgmma_layouts(swizzle, a_major, b_major):
    check_wgmma("f32.bf16.bf16", 136, a_major, b_major, swizzle)


@pytest.mark.parametrize(
    "types", ["f16.f16.f16", "f32.tf32.tf32", "f32.e5m2.e4m3", "f16.e4m3.e4m3", "s32.s8.s8", "s32.u8.s8"]
)
@pytest.mark.parametrize("a_major", ["k", None])
def test_wgmma_types(types, a_major):
    check_wgmma(types, 24, a_major, "k", 64)


def test_wgmma_scales_base_offset_and_widest_shape():
    check_wgmma("f32.f16.f16", 256, "k", "k", 128, shift=3, scale_d=0, scale_a=-1)


PRODUCT = (
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, {%r4, %r5, %r6, %r7}, %d1, 1, 1, 1, 0;"
)
STEPS = {
    "write": "st.shared.b32 [%s4], %t;",
    "overwrite": "st.shared.b32 [%s4], 7;",
    "proxy": "fence.proxy.async;",
    "barrier": "bar.sync 0;",
    "fence": "wgmma.fence.sync.aligned;",
    "product": PRODUCT,
    "commit": "wgmma.commit_group.sync.aligned;",
    "wait0": "wgmma.wait_group.sync.aligned 0;",
    "wait1": "wgmma.wait_group.sync.aligned 1;",
    "use": "add.f32 %r0, %r0, %r0;",
    "read_a": "add.u32 %r9, %r4, 1;",
    "write_a": "add.u32 %r4, %t, 1;",
    "copy": "mov.b32 %r9, %r0;",
    "use_copy": "add.f32 %r9, %r9, %r9;",
}


@pytest.mark.parametrize(
    "steps, kind",
    [
        ("write proxy barrier fence product commit read_a wait0 use overwrite", "clean"),
        ("write barrier proxy fence product product commit wait0 use", "clean"),
        ("write proxy barrier fence product commit copy wait0 use_copy", "clean"),
        ("write barrier fence product commit wait0", "missing_fence"),
        ("proxy write barrier fence product commit wait0", "missing_fence"),
        ("write proxy barrier product commit wait0", "missing_fence"),
        ("write proxy barrier fence product commit wait0 use product commit wait0", "missing_fence"),
        ("barrier fence product commit wait0", "uninitialized"),
        ("write proxy barrier fence product commit use wait0", "async_read"),
        ("write proxy barrier fence product commit wait1 use", "async_read"),
        ("write proxy barrier fence product wait0 use", "async_read"),
        ("write proxy barrier fence product commit write_a wait0", "async_read"),
        ("write proxy barrier fence product commit copy use_copy wait0", "async_read"),
        ("write proxy barrier fence product commit barrier overwrite wait0", "async_read"),
    ],
)
def test_wgmma_ordering(steps, kind):
    descriptor = f"shr.u32 %r8, %s, 4; cvt.u64.u32 %d1, %r8; or.b64 %d1, %d1, {8 << 16};\n"
    assert verdict(descriptor + "\n".join(STEPS[step] for step in steps.split()), threads=128) == kind
