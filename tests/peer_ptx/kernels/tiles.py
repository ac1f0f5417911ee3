"""Triton sources of the corpus. specs.py instantiates them."""

# Rewriting these as ruff suggests could change the PTX.
# ruff: noqa: SIM108

import triton
import triton.language as tl


@triton.jit
def elementwise(x, y, out, flag, alpha, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = i < n
    a = tl.load(x + i, mask=live)
    b = tl.load(y + i, mask=live & (i % 3 != 0), other=2.5).to(tl.float32)
    r = tl.where(a > b, a * alpha + b, tl.sqrt(tl.abs(a)) - tl.minimum(b, 1.0))
    tl.store(out + i, r, mask=live)
    tl.store(flag + i, (i & 63).to(tl.int8), mask=live & (a < 0))


@triton.jit
def softmax(x, out, cols, ld, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    at = tl.program_id(0) * ld + j
    v = tl.load(x + at, mask=j < cols, other=float("-inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v, 0))
    tl.store(out + at, e / tl.sum(e, 0), mask=j < cols)


@triton.jit
def layernorm(x, gain, bias, out, rows, cols, ld, eps, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.arange(0, BLOCK)[None, :]
    live = (r < rows) & (j < cols)
    v = tl.load(x + r * ld + j, mask=live, other=0.0).to(tl.float32)
    d = tl.where(live, v - tl.sum(v, 1, keep_dims=True) / cols, 0.0)
    inv = tl.rsqrt(tl.sum(d * d, 1, keep_dims=True) / cols + eps)
    g = tl.load(gain + j, mask=j < cols)
    b = tl.load(bias + j, mask=j < cols)
    tl.store(out + r * ld + j, d * inv * g + b, mask=live)


@triton.jit
def gemv(a, x, y, M, K, lda, BM: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    part = tl.zeros((BM, BK), tl.float32)
    for k0 in range(0, K, BK):
        k = k0 + tl.arange(0, BK)
        w = tl.load(a + m[:, None] * lda + k[None, :], mask=(m[:, None] < M) & (k[None, :] < K), other=0.0)
        v = tl.load(x + k, mask=k < K, other=0.0)
        part += w.to(tl.float32) * v.to(tl.float32)[None, :]
    tl.store(y + m, tl.sum(part, 1), mask=m < M)


@triton.jit
def matmul(
    a,
    b,
    c,
    M,
    N,
    K,
    lda,
    ldb,
    ldc,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    A_KM: tl.constexpr,
    B_NK: tl.constexpr,
):
    """C = A B. A is stored [M, K], or [K, M] if A_KM. B is stored [K, N], or [N, K] if B_NK."""
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for k0 in range(0, K, BK):
        ka = k0 + tl.arange(0, BK)[None, :]
        kb = k0 + tl.arange(0, BK)[:, None]
        if A_KM:
            pa = a + ka * lda + m
        else:
            pa = a + m * lda + ka
        if B_NK:
            pb = b + n * ldb + kb
        else:
            pb = b + kb * ldb + n
        ta = tl.load(pa, mask=(m < M) & (ka < K), other=0.0)
        tb = tl.load(pb, mask=(kb < K) & (n < N), other=0.0)
        acc = tl.dot(ta, tb, acc, out_dtype=acc.dtype)
    tl.store(c + m * ldc + n, acc, mask=(m < M) & (n < N))


@triton.jit
def matmul_tma(
    a, b, c, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, A_KM: tl.constexpr, B_NK: tl.constexpr
):
    """As matmul, through tensor maps: TMA fills and clips the ragged edges."""
    m0 = tl.program_id(0) * BM
    n0 = tl.program_id(1) * BN
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(K, BK)):
        if A_KM:
            ta = a.load([step * BK, m0]).T
        else:
            ta = a.load([m0, step * BK])
        if B_NK:
            tb = b.load([n0, step * BK]).T
        else:
            tb = b.load([step * BK, n0])
        acc = tl.dot(ta, tb, acc)
    c.store([m0, n0], acc.to(c.dtype))


@triton.jit
def absorb(s, tv, top, mass, acc):
    """Fold one block of base-2 scores s and values tv into a running softmax average."""
    new_top = tl.maximum(top, tl.max(s, 1))
    p = tl.exp2(s - new_top[:, None])
    decay = tl.exp2(top - new_top)
    return new_top, mass * decay + tl.sum(p, 1), tl.dot(p.to(tv.dtype), tv, acc * decay[:, None])


@triton.jit
def attention(q, k, v, out, S, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr, CAUSAL: tl.constexpr):
    """Flash attention over [heads, S, D]; scale includes log2(e)."""
    head = tl.program_id(1) * S * D
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    d = tl.arange(0, D)[None, :]
    tq = tl.load(q + head + m[:, None] * D + d, mask=m[:, None] < S, other=0.0)
    top = tl.full((BM,), float("-inf"), tl.float32)
    mass = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    end = S
    if CAUSAL:
        end = tl.minimum(S, (tl.program_id(0) + 1) * BM)
    for n0 in range(0, end, BN):
        n = n0 + tl.arange(0, BN)
        tk = tl.load(k + head + n[:, None] * D + d, mask=n[:, None] < S, other=0.0)
        tv = tl.load(v + head + n[:, None] * D + d, mask=n[:, None] < S, other=0.0)
        seen = n[None, :] < S
        if CAUSAL:
            seen = seen & (n[None, :] <= m[:, None])
        s = tl.where(seen, tl.dot(tq, tk.T) * scale, float("-inf"))
        top, mass, acc = absorb(s, tv, top, mass, acc)
    tl.store(out + head + m[:, None] * D + d, acc / mass[:, None], mask=m[:, None] < S)


@triton.jit
def attention_tma(q, k, v, out, S, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    """Non-causal attention through rank-3 tensor maps."""
    head = tl.program_id(1)
    m0 = tl.program_id(0) * BM
    tq = q.load([head, m0, 0]).reshape(BM, D)
    top = tl.full((BM,), float("-inf"), tl.float32)
    mass = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for n0 in range(0, S, BN):
        tk = k.load([head, n0, 0]).reshape(BN, D)
        tv = v.load([head, n0, 0]).reshape(BN, D)
        s = tl.where(n0 + tl.arange(0, BN)[None, :] < S, tl.dot(tq, tk.T) * scale, float("-inf"))
        top, mass, acc = absorb(s, tv, top, mass, acc)
    out.store([head, m0, 0], (acc / mass[:, None]).to(out.dtype).reshape(1, BM, D))


@triton.jit
def tma_shift(src, dst, flat, dr, dc, BR: tl.constexpr, BC: tl.constexpr):
    """Read a tile displaced by (dr, dc), zero outside the source. It goes out by plain stores
    to flat (which pins the load's swizzle) and, plus its own position, by TMA to dst (which pins
    the store's). A bare TMA-to-TMA copy would let a wrong swizzle cancel itself."""
    r0 = tl.program_id(0) * BR
    c0 = tl.program_id(1) * BC
    t = src.load([r0 + dr, c0 + dc])
    r = r0 + tl.arange(0, BR)[:, None]
    c = c0 + tl.arange(0, BC)[None, :]
    tl.store(flat + r * (tl.num_programs(1) * BC) + c, t)
    dst.store([r0, c0], (t.to(tl.float32) + (3 * r - c)).to(dst.dtype))
