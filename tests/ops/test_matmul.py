import math

import ml_dtypes
import numpy as np
import pytest
from ops.layouts import LAYOUTS, check_in_layout, far_apart, normal, pitched, transposed

import ptoc
from ptoc.ops import matmul


def product(a, b):
    return a @ b


@pytest.mark.parametrize(("m", "n", "k"), [(0, 5, 3), (5, 0, 3), (5, 7, 0), (1, 1, 1), (33, 71, 65), (272, 144, 208)])
def test_sizes(m, n, k, target):
    matmul.options(target=target).check(normal(m, k), normal(k, n), reference=product)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, target):
    check_in_layout(matmul.options(target=target), layout, (normal(40, 65), normal(65, 72)), (40, 72), product)


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
def test_transposes_have_no_bank_conflicts(flip_a, flip_b, target):
    a, b = (transposed(x) if flip else x for x, flip in ((normal(128, 192), flip_a), (normal(192, 256), flip_b)))
    report = matmul.options(target=target).check(a, b, tile=(128, 128, 64), reference=product)
    assert report.tensor_flops == 2 * 128 * 256 * 192 and report.bank_conflicts == 0


def test_offsets_beyond_32_bits(target):
    a, b, out = far_apart(normal(4, 16, 32)), far_apart(normal(32, 16)), far_apart(normal(4, 16, 16))
    matmul.options(target=target).check(a, b, out=out, reference=product)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.float64])
def test_float_types(dtype):
    a, b = normal(40, 72, dtype=dtype), normal(72, 48, dtype=dtype)
    matmul.check(a, b, reference=product)
    assert matmul(a, b).dtype == dtype


def test_tf32_takes_the_tensor_cores():
    a, b = (ptoc.view(normal(*shape).astype(np.float32), "tf32") for shape in ((40, 72), (72, 48)))
    assert matmul.check(a, b, out_dtype=np.float32, reference=product).tensor_flops > 0


def test_i8_is_exact():
    a, b = (np.random.default_rng(0).integers(-128, 128, shape, np.int8) for shape in ((40, 300), (300, 48)))
    out = np.empty((40, 48), np.int32)
    assert matmul.check(a, b, out=out).tensor_flops > 0
    np.testing.assert_array_equal(out, a.astype(int) @ b)


@pytest.mark.parametrize(
    ("left", "right"), [((2, 1, 17, 24), (3, 24, 9)), ((3, 17, 24), (24, 9)), ((24,), (2, 24, 9)), ((24,), (24,))]
)
def test_batches_and_vectors(left, right):
    matmul.check(normal(*left), normal(*right, seed=1), reference=product)


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "silu": lambda x: x / (1 + np.exp(-x)),
}


@pytest.mark.parametrize(("name", "bias", "split"), [("relu", (40,), 1), ("gelu", (20, 1), 1), ("silu", (40,), 3)])
def test_bias_and_activation(name, bias, split):
    def reference(a, b, bias):
        return ACTIVATIONS[name](a @ b + bias)

    a, b = normal(2, 20, 136) / 4, normal(2, 136, 40)
    matmul.check(a, b, bias=normal(*bias), activation=name, split=split, reference=reference)


def test_few_rows_split_the_sum_and_repeat_bit_for_bit():
    a, b = pitched(normal(3, 1601)), pitched(normal(1601, 64))
    assert len(matmul.prepare((a, b), {}).launches) == 2
    matmul.check(a, b, reference=product)
    assert matmul(a, b).tobytes() == matmul(a, b).tobytes()


def test_tiles_that_are_not_powers_of_two():
    matmul.options(warps=12).check(normal(100, 72), normal(72, 208), tile=(96, 104, 24), reference=product)


def test_more_tile_rows_than_one_band():
    matmul.check(normal(16 * 11, 16), normal(16, 48), tile=(16, 16, 16), reference=product)


@pytest.mark.parametrize(
    ("shapes", "keywords", "words"),
    [
        (((4, 5), (6, 4)), {}, "inner sizes differ"),
        (((2, 4, 5), (3, 5, 4)), {}, "do not broadcast"),
        (((4, 5), (5, 4)), {"bias": normal(3)}, "bias"),
        (((4, 5), (5, 4)), {"activation": "swish"}, "one of relu"),
        (((4, 5), (5, 4)), {"tile": (16, 0, 16)}, "integers from 1"),
        (((4, 5), (5, 4)), {"out": normal(4, 5)}, "shape"),
    ],
)
def test_mistakes(shapes, keywords, words):
    with pytest.raises(ptoc.Error, match=words):
        matmul(*(normal(*shape) for shape in shapes), **keywords)


def test_a_product_cannot_overwrite_its_operand():
    a = normal(256, 256)
    with pytest.raises(ptoc.Error, match="in place"):
        matmul(a, normal(256, 256), out=a)
