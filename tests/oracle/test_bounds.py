"""A bound must admit every correct way to compute a result, and must refuse a wrong one."""

import numpy as np
import pytest
from oracle.ir_kernels import Kernel

from ptoc import Mismatch
from ptoc.isa import arithmetic, formats, rounding
from ptoc.isa.dtypes import bf16, boolean, e4m3, f16, f32, f64, i8, i32, i64, u8, u32
from ptoc.options import Options
from ptoc.oracle.compare import compare, compare_with_reference
from ptoc.oracle.numerics import Numerics, for_reference
from ptoc.oracle.tiles import Tile

DEFAULT, STRICT, FAST = Numerics(Options()), Numerics(Options(strict=True)), Numerics(Options(fast_math=True))
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def admits(tile, numbers):
    low, high = tile.ends
    unknown = (low == -np.inf) & (high == np.inf)
    return (low <= numbers) & (numbers <= high) | unknown | np.isnan(numbers * 1.0) & np.isnan(low * 1.0)


def check(tile, numbers):
    return compare("c", Tile.of(numbers, tile.dtype).data, tile.data, tile.bound, tile.dtype)


def stepped(a, b, step, accumulate):
    """The oracle's product of two matrices, `step` terms at a time."""
    zero = total = Tile.of(np.zeros((a.shape[0], b.shape[1])), f32)
    for k in range(0, a.shape[1], step):
        left, right = a.move(lambda x, k=k: x[:, k : k + step]), b.move(lambda x, k=k: x[k : k + step])
        total = (
            DEFAULT.dot(left, right, total) if accumulate else DEFAULT.map("add", total, DEFAULT.dot(left, right, zero))
        )
    return total


def truncating_product(a, b, group=8):
    """As a tensor core without guard bits: each term is cut to the precision of its group's largest."""
    total = np.zeros((a.shape[0], b.shape[1]))
    for k in range(0, a.shape[1], group):
        terms = np.concatenate([a.T[k : k + group, :, None] * b[k : k + group, None], total[None]])
        ulp = np.ldexp(1.0, np.frexp(np.abs(terms).max(0))[1] - 25)
        total = rounding.round_float((np.trunc(terms / ulp) * ulp).sum(0), f32, "RTZ")
    return total


@pytest.mark.parametrize("dtype", [f16, bf16], ids=str)
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("step, accumulate", [(64, True), (64, False), (4096, True)])
def test_a_long_product_may_truncate_but_not_drop_a_step(rng, dtype, positive, step, accumulate):
    draw = rng.random if positive else rng.standard_normal
    a, b = Tile.of(draw((16, 4096)), dtype), Tile.of(draw((4096, 16)), dtype)
    total = stepped(a, b, step, accumulate)
    for result in (total, DEFAULT.convert(total, dtype)):
        check(result, truncating_product(a.numbers, b.numbers))
        check(result, a.numbers.astype(np.float32)[:, ::-1] @ b.numbers.astype(np.float32)[::-1])
        with pytest.raises(Mismatch):
            check(result, a.numbers[:, 16:] @ b.numbers[16:])


@pytest.mark.parametrize("kind, ufunc", [("add", np.add), ("mul", np.multiply)])
@pytest.mark.parametrize("dtype", [f16, f32, f64], ids=str)
def test_sums_may_take_any_order_but_not_lose_a_term(rng, kind, ufunc, dtype):
    x = Tile.of(1 + rng.standard_normal((50, 200)) / 8, dtype)
    terms = x.numbers.astype(np.float64 if dtype is f64 else np.float32)
    total = DEFAULT.reduce(kind, x, 1)
    for order in (np.sort(terms), np.sort(terms)[:, ::-1], rng.permuted(terms, axis=1)):
        check(total, ufunc.accumulate(order, 1)[:, -1:])
    check(DEFAULT.scan(kind, x, 1), ufunc.accumulate(terms, 1))
    with pytest.raises(Mismatch):
        check(total, ufunc.reduce(terms[:, 1:], 1, keepdims=True))


def test_exact_operations_on_exact_inputs_have_no_bound(rng):
    x, whole = Tile.of(rng.standard_normal((8, 8)), f32), Tile.of(rng.integers(-99, 99, (8, 8)), f32)
    results = [DEFAULT.map(name, x, x) for name in ("add", "sub", "mul", "div", "max", "mod", "lt")]
    results += [DEFAULT.convert(x, e4m3), DEFAULT.reduce("max", x, 0), DEFAULT.scan("add", whole, 1)]
    results += [DEFAULT.map("add", DEFAULT.dot(whole, whole, whole), DEFAULT.map("mul", whole, whole))]
    results += [STRICT.dot(x, x, x), STRICT.reduce("add", x, 0), STRICT.map("add", STRICT.map("mul", x, x), x)]
    assert all(result.is_exact for result in results)


@pytest.mark.parametrize("dtype", [f16, f32, f64], ids=str)
def test_a_product_may_be_fused_into_a_sum(rng, dtype):
    a, b = (Tile.of(rng.standard_normal(300), dtype) for _ in range(2))
    product = DEFAULT.map("mul", a, b)
    lost = arithmetic.evaluate("fma", dtype, a.numbers, b.numbers, -product.numbers)
    assert lost.any()
    check(DEFAULT.map("sub", product, Tile(dtype, product.data)), lost)


def uncertain(rng, dtype, count=400):
    """Tiles with intervals of many widths, and a way to draw numbers from those."""
    centre = rng.standard_normal(count) * rng.choice([1, 10, 300], count)
    tile = Tile.of(centre if dtype.is_float else centre.astype(np.int64), dtype)
    if dtype is boolean:
        tile = Tile.of(centre > 0, dtype)
    tile = tile.widened_by(rng.choice([0, 1e-3, 1, 3], count))
    low, high = tile.ends

    def draw():
        inner = np.nan_to_num(tile.numbers * 1.0) + rng.uniform(-3, 3, count) * rng.choice([1, 1e-3], count)
        return rounding.convert(np.clip(inner, low * 1.0, high * 1.0), f64, dtype, "RNE")

    return tile, draw


FLOAT_OPERATIONS = {
    1: "neg abs sqrt floor ceil rint exp exp2 log log2 rsqrt tanh erf sin cos",
    2: "add sub mul div rem mod floordiv min max eq ne lt le gt ge",
    3: "fma",
}
INTEGER_OPERATIONS = {1: "neg abs not", 2: "add sub mul min max and or xor shl shr eq ne lt ge", 3: "fma"}


@pytest.mark.parametrize("dtype", [f32, f16, e4m3, i32, i8, u8, boolean], ids=str)
def test_intervals_hold_the_result_for_any_operands_within_theirs(rng, dtype):
    table = FLOAT_OPERATIONS if dtype.is_float else INTEGER_OPERATIONS
    for arity, names in ({1: "not", 2: "and or xor eq ne"} if dtype is boolean else table).items():
        tiles, draws = zip(*(uncertain(rng, dtype) for _ in range(arity)))
        for name in names.split():
            result = DEFAULT.map(name, *tiles)
            for _ in range(4):
                assert admits(result, arithmetic.evaluate(name, dtype, *(draw() for draw in draws))).all(), name


@pytest.mark.parametrize("dtype", [f32, i32], ids=str)
def test_so_do_those_of_conversions_sums_and_choices(rng, dtype):
    (x, draw), (condition, draw_condition) = uncertain(rng, dtype), uncertain(rng, boolean)
    matrix, zero = x.move(lambda plane: plane.reshape(20, 20)), Tile.of(np.zeros((20, 20)), dtype)
    for _ in range(4):
        drawn = Tile.of(draw(), dtype)
        square = drawn.move(lambda plane: plane.reshape(20, 20))
        for target in (f16, e4m3, i8, u8, i64, boolean):
            for saturate in (False, True):
                result = DEFAULT.convert(x, target, None, saturate)
                assert admits(result, DEFAULT.convert(drawn, target, None, saturate).numbers).all(), target
        assert admits(DEFAULT.bitcast(x, u32), drawn.bits).all()
        assert admits(
            DEFAULT.select(condition, x, Tile.of(5, dtype)), np.where(draw_condition(), drawn.numbers, 5)
        ).all()
        for numerics in (DEFAULT, STRICT):
            assert admits(numerics.dot(matrix, matrix, zero), STRICT.dot(square, square, zero).numbers).all()
            for kind in ("add", "mul", "min", "max"):
                assert admits(numerics.scan(kind, matrix, 0), STRICT.scan(kind, square, 0).numbers).all(), kind
                assert admits(numerics.reduce(kind, matrix, 1), STRICT.reduce(kind, square, 1).numbers).all(), kind
        assert admits(DEFAULT.arg_extreme("max", matrix, 1, u32), square.numbers.argmax(1, keepdims=True)).all()


def test_only_what_lies_near_a_boundary_is_undecided():
    x = Tile.of([2.5, 3.0, 1 + 2.0**-11], f32).widened_by(np.full(3, 1e-6))
    assert DEFAULT.convert(x, i32).undecided.tolist() == [False, True, False]
    assert DEFAULT.convert(x, f16).undecided.tolist() == [False, False, True]
    assert DEFAULT.map("gt", x, Tile.of(2.5, f32)).undecided.tolist() == [True, False, False]


def test_an_argmax_is_decided_where_one_element_clearly_wins():
    x = Tile.of([[1, 5, 2], [5, 1, 5]], f32).widened_by(np.full((2, 3), 1e-3))
    wins = DEFAULT.map("eq", x, DEFAULT.reduce("max", x, 1))
    assert wins.undecided.tolist() == [[False] * 3, [True, False, True]]
    assert DEFAULT.arg_extreme("max", x, 1, u32).undecided.ravel().tolist() == [False, True]


@pytest.mark.parametrize("numerics", [DEFAULT, STRICT], ids=["default", "strict"])
def test_nan_loses_in_max_and_argmax(numerics):
    x = Tile.of([[np.nan, 6, 8], [np.inf, np.nan, 0], [np.nan] * 3, [-0.0, 0.0, 0.0]], f32)
    assert repr(numerics.reduce("max", x, 1).numbers.ravel().tolist()) == "[8.0, inf, nan, 0.0]"
    assert numerics.arg_extreme("max", x, 1, u32).numbers.ravel().tolist() == [2, 0, 0, 1]


def test_infinities_and_nans_stay_exact_in_sums():
    x = Tile.of([[0.1, np.inf, 0.3], [np.inf, -np.inf, 0.1], [0.1, np.nan, 0.2]], f32)
    assert DEFAULT.reduce("add", x, 1).is_exact
    assert DEFAULT.dot(x, Tile.of(np.full((3, 1), 0.7), f32), Tile.of(np.zeros((3, 1)), f32)).is_exact
    assert DEFAULT.map("exp", Tile.of([-np.inf, np.inf, np.nan], f32)).is_exact


def test_a_sum_that_overflows_in_some_order_is_unknown():
    assert np.isinf(DEFAULT.reduce("add", Tile.of([3e38, -3e38, 3e38, -3e38], f32), 0).bound).all()


def test_fast_math_may_flush_and_divide_approximately():
    third, tiny = FAST.map("div", Tile.of(1, f32), Tile.of(3, f32)), Tile.of(1e-40, f32)
    assert admits(third, third.numbers + 2.0**-24) and not admits(third, third.numbers + 2.0**-21)
    assert admits(FAST.map("sqrt", tiny), 0.0) and not admits(DEFAULT.map("sqrt", tiny), 0.0)
    assert admits(FAST.map("exp", Tile.of(-90, f32)), 0.0) and not admits(DEFAULT.map("exp", Tile.of(-90, f32)), 0.0)


@pytest.mark.parametrize("dtype", [f32, f16], ids=str)
def test_atomic_sums_may_come_in_any_order(rng, dtype):
    terms, kernel = Tile.of(rng.standard_normal((24, 64)), dtype).data, Kernel()
    b, total = kernel.b, np.zeros((1, 64), dtype.host)
    row = b.load(kernel.array(terms), (b.block_id(0), 0), (1, 64))
    b.atomic("add", kernel.array(total, name="total"), (0, 0), row)
    bound = kernel.interpret((24,))["total"]
    for order in (np.sort(terms, 0), terms[::-1]):
        compare("total", np.add.accumulate(order)[-1:], total, bound, dtype)
    with pytest.raises(Mismatch):
        compare("total", np.add.accumulate(terms[1:])[-1:], total, bound, dtype)


@pytest.mark.parametrize("strict", [False, True])
def test_reference_bounds_cover_arithmetic_without_rounding(rng, strict):
    x, kernel = rng.standard_normal((32, 40)).astype(np.float16), Kernel()
    b = kernel.b
    shifted = b.sub(b.mul(kernel.input(x), 0.1), 0.1)
    y = kernel.output(b.reduce("add", b.mul(shifted, shifted), 1), "y")
    bound = kernel.interpret(options=for_reference(Options(strict=strict)))["y"]
    squares = (x.astype(np.float64) * 0.1 - 0.1) ** 2
    assert compare_with_reference("y", y, squares.sum(1, keepdims=True), bound, f16) > 0
    with pytest.raises(Mismatch, match="the reference gives"):
        compare_with_reference("y", y, squares[:, 1:].sum(1, keepdims=True), bound, f16)


def test_a_mismatch_names_the_first_wrong_element():
    expected = np.arange(6, dtype=np.float32).reshape(2, 3)
    actual = expected + np.float32([[0, 0.125, 0], [0, 2, np.nan]])
    with pytest.raises(Mismatch, match=r"c\[1, 1\] is 6.0, but the oracle gives 4.0.*bound is 0.25 \(2 of 6"):
        compare("c", actual, expected, 0.25, f32)
    assert compare("c", actual[:1], expected[:1], 0.25, f32) == 0.125
    with pytest.raises(Mismatch):
        compare("n", np.array([2**62]), np.array([2**62 + 1]), 0.0, i64)


def test_strict_tells_nans_and_zeros_apart():
    for mine, theirs in ((0x7FFFFFFF, 0x7FC00000), (0x80000000, 0)):
        actual, expected = formats.from_bits([mine], f32), formats.from_bits([theirs], f32)
        assert compare("c", actual, expected, 0.0, f32) == 0
        with pytest.raises(Mismatch, match=f"{mine:#x}"):
            compare("c", actual, expected, 0.0, f32, strict=True)
