"""The operations, against Python's integers and fractions, and numpy's own float types."""

import math
import operator
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from isa.samples import INTEGERS, operands, specials

from ptoc.isa import arithmetic, formats
from ptoc.isa.dtypes import bf16, boolean, f16, f32, f64, i32, i64, u4, u16, u32

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def truncated(a, b):
    return int(Fraction(a, b))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_behave_as_pythons_do_and_then_wrap(dtype):
    rules = {
        **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "xor")},
        **{"and": operator.and_, "or": operator.or_, "min": min, "max": max, "div": truncated},
        "rem": lambda a, b: a - b * truncated(a, b),
        "shl": lambda a, b: a << b % dtype.bits,
        "shr": lambda a, b: a >> b % dtype.bits,
    }
    a, b = (formats.to_numbers(x, dtype) for x in operands(dtype, 2, 100))
    for name, rule in rules.items():
        x, y = (a[b != 0], b[b != 0]) if name in arithmetic.DIVISIONS else (a, b)
        expected = [dtype.wrap(rule(p, q)) for p, q in zip(x.tolist(), y.tolist())]
        assert arithmetic.evaluate(name, dtype, x, y).tolist() == expected, name
    for name, rule in (("neg", operator.neg), ("abs", abs), ("not", operator.invert)):
        assert arithmetic.evaluate(name, dtype, a).tolist() == [dtype.wrap(rule(p)) for p in a.tolist()], name


@pytest.mark.parametrize("dtype", [f16, bf16, f32, f64], ids=str)
def test_floats_give_numpys_bits_and_the_canonical_nan(dtype):
    a, b = operands(dtype, 2)
    for name, rule in {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "rem": np.fmod}.items():
        expected = rule(a, b)
        bits = np.where(expected != expected, formats.FORMATS[dtype].nan, formats.to_bits(expected, dtype))
        assert np.array_equal(formats.to_bits(arithmetic.apply(name, dtype, a, b), dtype), bits), name


def test_fma_rounds_once():
    one_more = np.array([1 + 2.0**-12])  # its square lies halfway between two f32
    for addend, last_bit in ((2.0**-100, 1), (0.0, 0), (-(2.0**-100), 0)):
        result = arithmetic.evaluate("fma", f32, one_more, one_more, np.array([addend]))
        assert result == 1 + 2.0**-11 + last_bit * 2.0**-23
    assert arithmetic.fold("fma", {}, [f64] * 3, f64, [0.1, 10.0, -1.0]) == Fraction(0.1) * 10 - 1
    assert arithmetic.fold("fma", {}, [f64] * 3, f64, [1e308, 2.0, -1e308]) == 1e308


def test_extremes_skip_nan_and_rank_the_zeros():
    x = formats.to_numbers(specials(f32), f32)

    def rank(number):
        return number, math.copysign(1, number)

    for name, pick in (("min", min), ("max", max)):
        pairs = np.stack(np.meshgrid(x, x), -1).reshape(-1, 2)
        expected = [pick((n for n in pair if n == n), key=rank, default=math.nan) for pair in pairs.tolist()]
        for result in (arithmetic.evaluate(name, f32, *pairs.T), arithmetic.reduce(name, f32, pairs, 1)[:, 0]):
            assert list(map(repr, result.tolist())) == list(map(repr, expected))


def test_neg_and_abs_keep_a_payload():
    nan = formats.from_bits([0xFFA00001], f32)
    for name in ("neg", "abs"):
        assert formats.to_bits(arithmetic.apply(name, f32, nan), f32) == 0x7FA00001


def test_sums_are_rounded_at_each_step_in_rising_order():
    x = np.array([[2048.0, 1, 1], [1, 1, 2048], [-0.0, -0.0, -0.0]])
    assert repr(arithmetic.reduce("add", f16, x, 1).ravel().tolist()) == "[2048.0, 2050.0, 0.0]"
    assert arithmetic.dot(f16, x[:2], np.ones((3, 1)), np.zeros((2, 1))).tolist() == [[2048], [2050]]


def test_integer_products_wrap():
    a = np.random.default_rng(0).integers(-(2**31), 2**31, (5, 7)).astype(np.int32)
    for x in (a, a >> 12):
        expected = [[i32.wrap(n) for n in row] for row in x.astype(object) @ x.T.astype(object)]
        assert arithmetic.dot(i32, x, x.T, np.zeros((5, 5), np.int32)).tolist() == expected


def test_split_bits_puts_the_lowest_first():
    parts = arithmetic.split_bits(np.array([[0x4321, 0x8765]], np.uint16), u16, u4)
    assert formats.to_numbers(parts, u4).tolist() == [[1, 2, 3, 4, 5, 6, 7, 8]]


@pytest.mark.parametrize(
    "name, types, result, numbers, expected",
    [
        ("floordiv", [i64] * 2, i64, [1, -2], -1),
        ("div", [i64] * 2, i64, [1, -2], 0),
        ("div", [i64] * 2, i64, [-(2**63), -1], -(2**63)),
        ("mod", [f32] * 2, f32, [-5.0, 3.0], 1.0),
        ("mod", [i32] * 2, i32, [5, 0], None),
        ("lt", [f32] * 2, boolean, [math.nan, 1.0], False),
        ("neg", [f16], f16, [0.0], -0.0),
        ("neg", [f16], f16, [math.nan], None),
        ("bitcast", [u32], f32, [0x3FC00000], 1.5),
        ("bitcast", [u32], f32, [0x7FC00001], None),
        ("bitcast", [f32], i32, [-0.0], -(2**31)),
        ("select", [boolean, i32, i32], i32, [False, 1, 2], 2),
    ],
)
def test_fold(name, types, result, numbers, expected):
    assert repr(arithmetic.fold(name, {}, types, result, numbers)) == repr(expected)


def test_folding_narrow_floats_leaves_ml_dtypes_unloaded():
    program = """
import sys
from ptoc.isa.arithmetic import fold
from ptoc.isa.dtypes import bf16, e4m3, u16
assert fold("add", {}, [e4m3] * 2, e4m3, [1.0, 2.0]) == 3 and fold("bitcast", {}, [bf16], u16, [1.0]) == 0x3F80
assert "ml_dtypes" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
