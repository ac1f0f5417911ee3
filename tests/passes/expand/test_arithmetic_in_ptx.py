"""Compiled arithmetic gives the bits of `ptoc.isa`, and the approximate functions stay within their stated errors."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from isa.samples import FLOATS, INTEGERS, conversion_inputs, operands, rounded
from oracle.ir_kernels import Kernel
from passes.expand.elementwise_kernels import Batch

from ptoc.ir.ops import COMPARISONS
from ptoc.isa import arithmetic, formats
from ptoc.isa.dtypes import bf16, boolean, e2m1, e2m3, e4m3, e5m2, e8m0, f16, f32, f64, hf32, hif8, i4, i32, tf32
from ptoc.options import Options
from ptoc.oracle.compare import compare
from ptoc.oracle.numerics import Numerics
from ptoc.oracle.tiles import Tile

MODES = {"default": Options(), "strict": Options(strict=True), "fast": Options(fast_math=True)}
BINARY = ("add", "sub", "mul", "min", "max", *arithmetic.DIVISIONS, *COMPARISONS)


def computes(dtype, names_by_arity, options):
    inputs = [np.concatenate([pair, triple]) for pair, triple in zip((*operands(dtype, 2),) * 2, operands(dtype, 3))]
    if dtype.is_integer:
        inputs = [x[formats.to_bits(inputs[1], dtype) != 0] for x in inputs]
    batch = Batch(dtype, *inputs)
    for arity, names in names_by_arity.items():
        for name in names:
            batch.expect(name, batch.b.map(name, *batch.tiles[:arity]), arithmetic.apply(name, dtype, *inputs[:arity]))
    batch.check(options)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers(dtype):
    computes(dtype, {1: ("neg", "abs", "not"), 2: (*BINARY, "and", "or", "xor", "shl", "shr"), 3: ("fma",)}, Options())


def test_booleans():
    computes(boolean, {1: ("not",), 2: ("and", "or", "xor", "min", "max", *COMPARISONS)}, Options())


@pytest.mark.parametrize(
    "dtype, mode", [*((dtype, "strict") for dtype in FLOATS), *((dtype, "default") for dtype in (f64, f32, f16, bf16))]
)
def test_floats(dtype, mode):
    computes(dtype, {1: ("neg", "abs", "sqrt", "floor", "ceil", "rint"), 2: BINARY, 3: ("fma",)}, MODES[mode])


@pytest.mark.parametrize("dtype", [tf32, hf32], ids=str)
def test_a_narrow_fma_rounds_once(dtype):
    half_ulp = formats.FORMATS[dtype].epsilon / 2
    a, b, c = (rounded(x, dtype) for x in ([1.5] * 3, [1 + 6 * half_ulp] * 3, [2.0**-100, 0, -(2.0**-100)]))
    batch = Batch(dtype, a, b, c)
    batch.expect("fma", batch.b.map("fma", *batch.tiles), rounded(1.5 + half_ulp * np.array([10, 8, 8]), dtype))
    batch.check(Options())


def test_reciprocals_are_correctly_rounded():
    significands = formats.from_bits(0x3F800000 + np.arange(0x7FFFFF, 0, -37), f32)
    x = np.concatenate([conversion_inputs(f32), significands])
    batch = Batch(f32, x)
    batch.expect("1 / x", batch.b.map("div", 1.0, batch.tiles[0]), arithmetic.apply("div", f32, np.float32(1), x))
    batch.check(MODES["strict"])


def test_signed_division_is_the_same_folded_and_at_run_time():
    for name, dtype, x, y, expected in (("floordiv", i32, 1, -2, -1), ("div", i32, 1, -2, 0), ("mod", f32, -5, 3, 1)):
        batch = Batch(dtype, *(np.array([number], dtype.host) for number in (x, y)))
        constants = (batch.b.const(number, dtype, batch.tiles[0].shape) for number in (x, y))
        for label, tiles in (("at run time", batch.tiles), ("folded", constants)):
            batch.expect(label, batch.b.map(name, *tiles), np.array([expected], dtype.host))
        batch.check(Options())


def function_inputs(dtype, count=4000):
    if dtype.bits <= 16:
        return conversion_inputs(dtype)
    rng = np.random.default_rng(5)
    spreads = [rng.uniform(-reach, reach, count) for reach in (1.5, 7, 160, 1100)]
    near_one = 1 + rng.standard_normal(count) * 2.0 ** rng.integers(-30, 0, count)
    zeros_of_sines = np.pi / 2 * rng.integers(1, 1 << 20, count)
    numbers = np.concatenate([*spreads, near_one, zeros_of_sines, [16367173 * 2.0**72]])
    return np.concatenate([conversion_inputs(dtype), rounded(numbers, dtype)])


@pytest.mark.parametrize(
    "dtype, mode",
    [*zip([f32] * 3, MODES), (f64, "default"), (f16, "default"), (bf16, "fast"), (tf32, "default"), (e4m3, "strict")],
)
def test_functions_stay_within_their_bounds(dtype, mode):
    x, options = function_inputs(dtype), MODES[mode]
    batch, tiles = Batch(dtype, x, x[::-1].copy()), [Tile(dtype, x), Tile(dtype, x[::-1])]
    arities = dict.fromkeys([*arithmetic.APPROXIMATE, "sqrt"], 1) | {"div": 2}
    results = {name: batch.result(batch.b.map(name, *batch.tiles[:arity])) for name, arity in arities.items()}
    batch.run(options)
    for name, arity in arities.items():
        expected = Numerics(options).map(name, *tiles[:arity])
        compare(name, results[name], expected.data, expected.bound, dtype, options.strict)


@pytest.mark.parametrize("mode, flushes", [("default", True), ("strict", False)])
def test_one_operation_can_be_fast_unless_strict(mode, flushes):
    kernel = Kernel()
    x = kernel.input(np.float32([-140]))
    plain, fast = kernel.output(kernel.b.map("exp2", x)), kernel.output(kernel.b.op("exp2", [x], x.type, fast=True))
    kernel.agrees(MODES[mode])
    assert plain[0] == 2.0**-140 and fast[0] == (0 if flushes else 2.0**-140)


def test_the_double_nearest_to_a_multiple_of_half_pi():
    """numpy's own cosine can be 7 ulps off here, so the answer comes from pi itself."""
    x = 6381956970095103 << 797
    with localcontext(prec=400):
        a, b, t = Decimal(1), Decimal("0.5").sqrt(), Decimal("0.25")
        for step in range(10):  # Gauss and Legendre's iteration
            a, b, t = (a + b) / 2, (a * b).sqrt(), t - 2**step * ((a - b) / 2) ** 2
        half_pi = (a + b) ** 2 / (8 * t)
        turns = round(x / half_pi)
        expected = float(x - turns * half_pi) * {1: -1, 3: 1}[turns % 4]
    batch = Batch(f64, np.array([float(x)]))
    cosine = batch.result(batch.b.map("cos", batch.tiles[0]))
    batch.run(Options())
    assert abs(cosine[0] / expected - 1) <= 2.0**-51


@pytest.mark.parametrize("dtype", [f16, bf16, tf32, e4m3, e5m2, hif8, e8m0, e2m3, e2m1, i4], ids=str)
def test_constants_and_iotas_of_narrow_types(dtype):
    batch = Batch(boolean, np.arange(4) % 2 == 0)
    two, four, ramp = (Tile.of(numbers, dtype).data for numbers in (2, 4, np.arange(4)))
    chosen = batch.b.select(batch.tiles[0], batch.b.const(2, dtype), batch.b.const(4, dtype))
    batch.expect("select", chosen, np.stack([two, four, two, four]))
    batch.expect("iota", batch.b.iota(chosen.shape, 0, dtype), ramp)
    batch.check(Options())


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_functions_are_exact_where_the_isa_says_so(dtype):
    inf, nan = np.inf, np.nan
    x = rounded([0.0, -0.0, inf, -inf, nan], dtype)
    answers = {
        "exp": [1, 1, inf, 0, nan],
        "exp2": [1, 1, inf, 0, nan],
        "log": [-inf, -inf, inf, nan, nan],
        "rsqrt": [inf, -inf, 0, nan, nan],
        "tanh": [0.0, -0.0, 1, -1, nan],
        "erf": [0.0, -0.0, 1, -1, nan],
        "sin": [0.0, -0.0, nan, nan, nan],
        "cos": [1, 1, nan, nan, nan],
    }
    powers = np.arange(-149, -144), np.arange(-2, 3)
    batch = Batch(dtype, x, *(rounded(2.0**power, dtype) for power in powers), np.ones(5, dtype.host))
    for name, answer in answers.items():
        batch.expect(name, batch.b.map(name, batch.tiles[0]), rounded(answer, dtype))
    for tile, power in zip(batch.tiles[1:], powers):
        batch.expect("log2", batch.b.map("log2", tile), rounded(power, dtype))
    batch.expect("log of 1", batch.b.map("log", batch.tiles[-1]), np.zeros(5, dtype.host))
    batch.check(Options())
