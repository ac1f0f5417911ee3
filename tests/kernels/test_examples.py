"""Each Python example in kernels/ against plain numpy."""

import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

KERNELS = Path(__file__).parents[2] / "kernels"


def example(name):
    return runpy.run_path(str(KERNELS / f"{name}.py"))[name]


def normal(*shape, dtype=np.float16):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def softmax(x):
    terms = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return terms / terms.sum(-1, keepdims=True)


@pytest.mark.parametrize(("m", "n", "k", "tile"), [(130, 136, 200, {}), (50, 110, 65, {"BM": 48, "BN": 104, "BK": 24})])
def test_matmul(m, n, k, tile):
    a, b = normal(m, k, dtype=ml_dtypes.bfloat16), normal(k, n, dtype=ml_dtypes.bfloat16)
    example("matmul").check(np.empty((m, n), np.float32), a, b, **tile, reference=lambda a, b: a @ b)


def test_paged_attention():
    lengths, page_size, heads, group, dim = np.array([0, 1, 70, 150], np.int32), 16, 2, 4, 64
    table = np.random.default_rng(0).permutation(40).astype(np.int32).reshape(4, 10)
    keys, values = np.full((2, 40, page_size, heads, dim), np.nan, np.float16)
    q, expected = normal(4, heads * group, dim), np.zeros((4, heads * group, dim))
    for sequence, length in enumerate(lengths):
        k, v = normal(2, length, heads, dim)
        places = table[sequence, np.arange(length) // page_size], np.arange(length) % page_size
        keys[places], values[places] = k, v
        for head in range(heads * group):
            scores = k[:, head // group].astype(float) @ q[sequence, head] / np.sqrt(dim)
            expected[sequence, head] = softmax(scores) @ v[:, head // group]
    example("paged_attention").check(np.empty_like(q), q, keys, values, table, lengths, reference=lambda: expected)


def test_grouped_matmul():
    offsets = np.cumsum([0, 70, 0, 1, 64, 10], dtype=np.int32)

    def reference(a, b):
        return np.concatenate([rows @ matrix for rows, matrix in zip(np.split(a, offsets[1:-1]), b)])

    c, a, b = np.empty((145, 136), np.float32), normal(145, 72), normal(5, 72, 136)
    example("grouped_matmul").check(c, a, b, offsets, reference=reference)


def test_layer_norm():
    def reference(x, weight, bias):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * weight + bias

    x = normal(5, 300)
    example("layer_norm").check(np.empty_like(x), x, *normal(2, 300), reference=reference)


def test_route_tokens():
    def reference(logits):
        experts = np.argsort(-logits, 1, kind="stable")[:, :3]
        return experts, softmax(np.take_along_axis(logits, experts, 1)), np.bincount(experts.ravel(), minlength=12)

    outputs = np.empty((70, 3), np.int32), np.empty((70, 3), np.float32), np.zeros(12, np.int32)
    example("route_tokens").check(*outputs, normal(70, 12, dtype=np.float32), reference=reference)
