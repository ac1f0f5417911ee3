"""How each ptx/NAME.ptx is compiled. In a signature, ":16" promises a multiple of 16 (pointers
always are), as Triton's JIT would infer from the arguments."""


def triton(fn, arch, signature, warps=4, stages=3, ctas=1, source="tiles.py", **constants):
    return {
        "kind": "triton",
        "source": source,
        "fn": fn,
        "arch": arch,
        "signature": signature.split(),
        "warps": warps,
        "stages": stages,
        "ctas": ctas,
        "constants": constants,
    }


def cuda(source, arch=80, defines=()):
    return {"kind": "cuda", "source": source, "arch": arch, "defines": list(defines)}


def matmul(arch, a, b, c, layout, tile, **options):
    """layout: two letters, for A and B; "k" if K is contiguous in memory, else "m" or "n"."""
    m = "i32:16" if layout[0] == "m" else "i32"
    return triton(
        "matmul",
        arch,
        f"*{a} *{b} *{c} {m}" + " i32:16" * 5,
        BM=tile[0],
        BN=tile[1],
        BK=tile[2],
        A_KM=layout[0] == "m",
        B_NK=layout[1] == "k",
        **options,
    )


def desc(dtype, *block):
    return f"tensordesc<{dtype}[{','.join(map(str, block))}]>"


def matmul_tma(a, b, c, layout, tile, **options):
    m, n, k = tile
    da = desc(a, k, m) if layout[0] == "m" else desc(a, m, k)
    db = desc(b, n, k) if layout[1] == "k" else desc(b, k, n)
    return triton(
        "matmul_tma",
        90,
        f"{da} {db} {desc(c, m, n)} i32",
        BM=m,
        BN=n,
        BK=k,
        A_KM=layout[0] == "m",
        B_NK=layout[1] == "k",
        **options,
    )


def matmul_specialized(t, layout, tile, slots, swizzle, **options):
    """Gluon, which lets us pick the swizzle (in bytes) of all three tiles."""
    twin = matmul_tma(t, t, t, layout, tile, **options)
    constants = {k: v for k, v in twin["constants"].items() if k != "A_KM"}
    return dict(
        twin,
        source="specialized.py",
        fn="matmul_specialized",
        constants=dict(constants, SLOTS=slots),
        swizzle=swizzle,
    )


def attention(arch, t, bm, bn, d, causal, **options):
    return triton("attention", arch, f"*{t} " * 4 + "i32 fp32", BM=bm, BN=bn, D=d, CAUSAL=causal, **options)


def attention_tma(t, bm, bn, d, **options):
    q, kv = desc(t, 1, bm, d), desc(t, 1, bn, d)
    return triton("attention_tma", 90, f"{q} {kv} {kv} {q} i32 fp32", BM=bm, BN=bn, D=d, **options)


def tma_shift(src, dst, br, bc, **options):
    return triton("tma_shift", 90, f"{desc(src, br, bc)} {desc(dst, br, bc)} *{src} i32 i32", BR=br, BC=bc, **options)


SPECS = {
    "elementwise_masks": triton("elementwise", 80, "*fp32 *fp16 *fp32 *i8 fp32 i32", BLOCK=256),
    "softmax_f32": triton("softmax", 80, "*fp32 *fp32 i32 i32", BLOCK=1024),
    "layernorm_f16": triton("layernorm", 80, "*fp16 *fp32 *fp32 *fp16 i32 i32:16 i32:16 fp32", ROWS=4, BLOCK=512),
    "gemv_f16": triton("gemv", 80, "*fp16 *fp16 *fp32 i32 i32:16 i32:16", BM=16, BK=128),
    "atomics": cuda("atomics.cu"),
    "divergent_local": cuda("divergent_local.cu"),
    "struct_aos": cuda("struct_aos.cu"),
    "warp_collectives": cuda("warp_collectives.cu"),
    "convert_floats": cuda("convert_floats.cu", arch=89),
    "integer_edges": cuda("integer_edges.cu"),
    "mma_f16_kn": matmul(80, "fp16", "fp16", "fp16", "kn", (64, 64, 32), stages=3),
    "mma_bf16_mk": matmul(80, "bf16", "bf16", "bf16", "mk", (64, 32, 32), stages=4),
    "mma_tf32_kn": matmul(80, "fp32", "fp32", "fp32", "kn", (32, 64, 16), stages=3),
    "mma_s8_kk": matmul(80, "i8", "i8", "i32", "kk", (64, 64, 64), stages=3),
    "mma_attention_f16": attention(80, "fp16", 64, 32, 64, True, stages=2),
    "wgmma_f16_kk_sw128": matmul(90, "fp16", "fp16", "fp32", "kk", (128, 64, 64), warps=8),
    "wgmma_f16_kn_sw32_sw64": matmul(90, "fp16", "fp16", "fp16", "kn", (64, 32, 16)),
    "wgmma_tma_bf16_mn_sw128": matmul_tma("bf16", "bf16", "bf16", "mn", (128, 128, 32)),
    "wgmma_tma_fp8_kk_sw64": matmul_tma("fp8e4nv", "fp8e5", "fp32", "kk", (64, 64, 64)),
    "wgmma_tma_attention_f16": attention_tma("fp16", 64, 32, 64, stages=2),
    "wgmma_tma_specialized": matmul_specialized("fp16", "kn", (128, 64, 64), slots=2, swizzle=64, warps=8),
    "wgmma_tma_unswizzled": matmul_tma("fp16", "fp16", "fp16", "kn", (64, 8, 32)),
    "wgmma_tma_cluster": matmul_tma("bf16", "bf16", "fp32", "kn", (128, 16, 32), ctas=2),
    "tma_shift_sw32_sw64": tma_shift("fp16", "fp32", 32, 16),
}
for name in ("race", "out_of_bounds", "async_read", "misaligned", "deadlock"):
    SPECS[f"faulty_{name}"] = cuda(f"faulty_{name}.cu")
    SPECS[f"faulty_{name}_repaired"] = cuda(f"faulty_{name}.cu", defines=["REPAIRED"])
