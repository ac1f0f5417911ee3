"""Triton's versions of the kernels that static_counts.py measures.

They have every advantage: dense operands, sizes that divide the tiles, no masks, and all alignment promised.
"""

import os
import time

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.runtime.cache import triton_key

os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # its default, which it otherwise warns about


@triton.jit
def corner(N, BM: tl.constexpr, BN: tl.constexpr):
    """This block's first row and column, in bands of 8 tile rows."""
    band, within = tl.program_id(0) // (N // BN * 8), tl.program_id(0) % (N // BN * 8)
    return (band * 8 + within % 8) * BM, within // 8 * BN


@triton.jit
def matmul(c, a, b, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    i, j = corner(N, BM, BN)
    rows, columns, depths = i + tl.arange(0, BM)[:, None], j + tl.arange(0, BN)[None, :], tl.arange(0, BK)
    left, right = a + rows * K + depths[None, :], b + depths[:, None] * N + columns
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(K // BK):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += BK
        right += BK * N
    tl.store(c + rows * N + columns, total)


@triton.jit
def matmul_tma(c, a, b, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    i, j = corner(N, BM, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(K // BK):
        total = tl.dot(a.load([i, step * BK]), b.load([step * BK, j]), total)
    c.store([i, j], total.to(c.dtype))


@triton.jit
def gemv(y, w, x, K, BN: tl.constexpr, BK: tl.constexpr):
    rows, depths = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, BK)[None, :]
    first = w + rows[:, None] * K + depths
    products = tl.zeros((BN, BK), tl.float32)
    for k in range(0, K, BK):
        products += tl.load(first + k).to(tl.float32) * tl.load(x + k + depths).to(tl.float32)
    tl.store(y + rows, tl.sum(products, 1))


@triton.jit
def softmax(out, x, LENGTH: tl.constexpr):
    places = tl.program_id(0) * LENGTH + tl.arange(0, LENGTH)
    row = tl.load(x + places)
    terms = tl.exp(row - tl.max(row, 0))
    tl.store(out + places, terms * (1.0 / tl.sum(terms, 0)))


@triton.jit
def absorb(top, mass, total, queries, keys, values, scale):
    scores = tl.dot(queries, keys.T)
    new_top = tl.maximum(top, tl.max(scores, 1) * scale)
    weights, decay = tl.exp2(scores * scale - new_top[:, None]), tl.exp2(top - new_top)
    total = tl.dot(weights.to(values.dtype), values, total * decay[:, None])
    return new_top, mass * decay + tl.sum(weights, 1), total


@triton.jit
def attention(out, q, k, v, length, scale, BM: tl.constexpr, BN: tl.constexpr, DIM: tl.constexpr):
    head, dims = tl.program_id(1).to(tl.int64) * length * DIM, tl.arange(0, DIM)[None, :]
    own, tile = (
        head + (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * DIM + dims,
        tl.arange(0, BN)[:, None] * DIM + dims,
    )
    queries, total = tl.load(q + own), tl.zeros((BM, DIM), tl.float32)
    top, mass = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    for j in range(0, length, BN):
        at = head + j * DIM
        top, mass, total = absorb(top, mass, total, queries, tl.load(k + at + tile), tl.load(v + at + tile), scale)
    tl.store(out + own, total / mass[:, None])


@triton.jit
def attention_tma(out, q, k, v, length, scale, BM: tl.constexpr, BN: tl.constexpr, DIM: tl.constexpr):
    head = tl.program_id(1) * length
    i = head + tl.program_id(0) * BM
    queries, total = q.load([i, 0]), tl.zeros((BM, DIM), tl.float32)
    top, mass = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    for j in range(0, length, BN):
        top, mass, total = absorb(top, mass, total, queries, k.load([head + j, 0]), v.load([head + j, 0]), scale)
    out.store([i, 0], (total / mass[:, None]).to(out.dtype))


def to_ptx(name, types, constants, capability, warps, stages):
    """The PTX, and the seconds from the call until Triton turns to ptxas."""
    function, reached, make_cubin = globals()[name], [], CUDABackend.make_cubin
    signature = dict(zip(function.arg_names, [*types, *["constexpr"] * len(constants)]))
    aligned = {(at,): [["tt.divisibility", 16]] for at, kind in enumerate(types) if kind[0] in "*i"}
    CUDABackend.make_cubin = lambda *arguments: reached.append(time.perf_counter()) or make_cubin(*arguments)
    triton_key()  # it hashes its own files once in a process, which is part of starting up
    start = time.perf_counter()
    source = triton.compiler.ASTSource(function, signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": warps, "num_stages": stages})
    return compiled.asm["ptx"], reached[0] - start
