import numpy as np
import pytest
from ops.layouts import LAYOUTS, check_in_layout, far_apart, normal

import ptoc
from ptoc.ops import rms_norm, softmax

SHAPES = [(0, 7), (3, 0), (1,), (2, 19, 77), (3, 2048), (2, 20001)]


def numpy_softmax(x):
    terms = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return terms / terms.sum(-1, keepdims=True)


def numpy_rms_norm(x, weight, eps):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) / max(x.shape[-1], 1) + eps) * (1 if weight is None else weight)


@pytest.mark.parametrize("shape", SHAPES)
def test_sizes(shape):
    softmax.check(4 * normal(*shape, dtype=np.float32), reference=numpy_softmax)
    rms_norm.check(normal(*shape), normal(shape[-1]), eps=0.25, reference=numpy_rms_norm)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    x = normal(2, 11, 100)
    check_in_layout(softmax, layout, (x,), x.shape, numpy_softmax)
    check_in_layout(rms_norm, layout, (x, normal(100)), x.shape, numpy_rms_norm)


def test_offsets_beyond_32_bits():
    x, out = far_apart(normal(5, 64)), far_apart(normal(5, 64))
    softmax.check(x, out=out, reference=numpy_softmax)
    rms_norm.check(x, out=out, reference=numpy_rms_norm)


@pytest.mark.parametrize("length", [77, 20001])
def test_softmax_of_extreme_rows_in_place(length):
    x = normal(3, length, dtype=np.float32)
    x[0] -= 60_000
    x[1, :-3] = -np.inf
    x[2] *= 1e30
    softmax.check(x, out=x, reference=numpy_softmax)
    np.testing.assert_allclose(x.sum(1), 1, rtol=1e-5)


def test_mistakes():
    for call, words in [
        (lambda: softmax(np.arange(4)), "must hold floats"),
        (lambda: softmax(np.zeros(())), "at least one axis"),
        (lambda: rms_norm(normal(2, 4), normal(2)), "one element for each"),
        (lambda: rms_norm(normal(2, 4), eps="small"), "finite number"),
    ]:
        with pytest.raises(ptoc.Error, match=words):
            call()
