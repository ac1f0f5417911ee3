"""Random DAGs with shared values, transposes and values read on both legs, against numpy.

PTOC_RANDOM_DAGS=1000 runs that many in place of the quick sample.
"""

import os
import random

import ml_dtypes
import numpy as np
import pytest

import ptoc
from ptoc.targets import TARGETS

EXTENTS = (2, 5, 12, 16, 24, 33, 40, 70, 136)
UNIT_ROUNDING = {np.float32: 2.0**-24, np.float16: 2.0**-11, ml_dtypes.bfloat16: 2.0**-8}


def softmax(x, axis):
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


def product(a, b):
    return a @ b / np.sqrt(a.shape[1])


# Each keeps values near 1 and is continuous, so that rounding errors stay in proportion.
UNARY = [
    lambda x: x.T,
    lambda x: np.tanh(x),
    lambda x: np.maximum(x, 0),
    lambda x: np.clip(x * x, 0, 2),
    lambda x: product(np.tanh(x), np.tanh(x).T),
    lambda x: product(x.T, np.cos(x)),
    lambda x: x - x.mean(0),
    lambda x: x - x.min(1, keepdims=True) / 2,
    lambda x: x / np.sqrt(x.var(1, keepdims=True) + 1),
    lambda x: x.max(0, keepdims=True),
    lambda x: x.sum(1, keepdims=True) / x.shape[1] ** 0.5,
    lambda x: x + x.mean(),
    lambda x: softmax(x, 1),
    lambda x: softmax(x, 0),
    lambda x: x[::-1, : (x.shape[1] + 1) // 2],
    lambda x: x.reshape(x.shape[::-1]),
]
BINARY = [
    lambda x, y: x + y,
    lambda x, y: x - y.T,
    lambda x, y: np.tanh(x) * y,
    lambda x, y: np.where(x > y, x, y * 0.5 + x * 0.5),
    lambda x, y: product(np.tanh(x), y),
    lambda x, y: product(x, np.sin(y).T),
    lambda x, y: product(x.T, y) / 2,
    lambda x, y: softmax(x, 1) @ y,
    lambda x, y: np.einsum("ij,ij->i", np.tanh(x), y)[:, None] / x.shape[1] ** 0.5,
]


def random_function(choose, inputs):
    """A function of those arrays. It is found by trying operations on them, and keeping those whose shapes fit."""
    values, steps = [x.astype(float) for x in inputs], []
    length = choose.randint(2, 8)
    while len(steps) < length:
        operation = choose.choice(UNARY if choose.random() < 0.3 else BINARY)
        picks = [choose.choice([len(values) - 1, choose.randrange(len(values))]), choose.randrange(len(values))]
        picks = picks[: operation.__code__.co_argcount]
        try:
            values.append(operation(*(values[at] for at in picks)))
        except ValueError:
            continue
        steps.append((operation, picks))
    returned = [-1, *choose.sample(range(len(inputs), len(values)), choose.choice([0, 0, 1, 2]))]

    def function(*arrays):
        values = list(arrays)
        for operation, picks in steps:
            values.append(operation(*(values[at] for at in picks)))
        return tuple(values[at] for at in returned)

    return function, max(abs(value).max() for value in values), length


@pytest.mark.parametrize("seed", range(int(os.environ.get("PTOC_RANDOM_DAGS", 24))))
def test_a_random_dag_matches_numpy(seed):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    dtype = choose.choice([np.float32, np.float32, np.float16, np.float16, ml_dtypes.bfloat16])
    extents = choose.choices(EXTENTS, k=2)
    inputs = [rng.normal(size=choose.choices(extents, k=2)).astype(dtype) for _ in range(choose.randint(1, 3))]
    function, largest, length = random_function(choose, inputs)
    tiles = choose.choice([(), (16,), (16, 16), (32, 16, 16), (16, 8, 32, 16), (64, 64, 32)])
    fused = ptoc.fuse(function, online_softmax=choose.random() < 0.7, target=choose.choice(list(TARGETS)))
    modes = max(map(len, fused.plan(*inputs).tiles))
    expected = function(*(x.astype(float) for x in inputs))
    results = tuple(np.empty(x.shape, np.float32) for x in expected)
    fused.options(tiles=tiles[:modes]).check(*inputs, out=results)
    # Each step may round its operands once, and f32 sums of up to 136 terms err by a few units more.
    tolerance = 2 * length * largest * (UNIT_ROUNDING[dtype] + 8 * UNIT_ROUNDING[np.float32])
    for result, wanted in zip(results, expected):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PTOC_RANDOM_DAGS", 24)) // 2))
def test_a_random_einsum_of_strided_operands_matches_numpy(seed):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    dtype = choose.choice([np.float32, np.float16, np.float64, np.int32, np.int8])
    extents = dict(zip("abcdef", [*choose.choices([1, 2, 3, 7, 8], k=3), *choose.choices([5, 16, 20, 33], k=3)]))
    terms = ["".join(choose.sample("abcdef", choose.randint(0, 4))) for _ in range(choose.randint(1, 3))]
    used = sorted(set("".join(terms)))
    equation = f"{','.join(terms)}->{''.join(choose.sample(used, choose.randint(0, min(len(used), 4))))}"
    # Small integers in each type, so that every order of summing gives one answer.
    operands = [
        np.array(rng.integers(-1, 2, [extents[x] for x in term]), dtype, order=choose.choice("CF")) for term in terms
    ]
    expected = np.einsum(equation, *(x.astype(np.int64) for x in operands), optimize=True)
    result = np.empty(expected.shape, np.int32 if np.dtype(dtype).kind == "i" else np.float32)
    ptoc.einsum.options(target=choose.choice(list(TARGETS))).check(equation, *operands, out=result)
    np.testing.assert_array_equal(result, expected)
