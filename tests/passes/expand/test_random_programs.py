"""Random chains of operations on mixed types: a compiled one must never leave the oracle's bounds."""

import numpy as np
import pytest
from isa.samples import rounded, specials
from oracle.ir_kernels import Kernel

from ptoc.isa import arithmetic
from ptoc.isa.dtypes import bf16, e4m3, e5m2, f16, f32, f64, i8, i32, i64, tf32, u16
from ptoc.isa.rounding import MODES
from ptoc.options import Options

SHAPE = (16, 16)
UNARY = (*arithmetic.APPROXIMATE, "neg", "abs", "sqrt", "floor", "rint")
EXACT = ("add", "sub", "mul", "min", "max")


def random_program(seed):
    rng, kernel = np.random.default_rng(seed), Kernel()
    b = kernel.b

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def step(x):
        y = b.convert(pick(values), x.dtype)
        match rng.integers(9):
            case 0:
                target = pick((f64, f32, f32, tf32, f16, bf16, e4m3, e5m2, i64, i32, u16, i8))
                return b.convert(x, target, pick((None, *MODES)), bool(rng.integers(2)))
            case 1:
                return b.select(b.map(pick(list(arithmetic.COMPARISONS)), x, y), x, y)
            case 2:
                return b.sub(y, b.reduce(pick(("add", "max", "min")), x, int(rng.integers(2))))
            case 3:
                return b.scan(pick(("add", "mul", "max")), x, int(rng.integers(2)))
            case 4:
                return b.add(b.convert(y, f32), b.dot(b.convert(x, f16), b.convert(y, f16), b.const(0, f32, SHAPE)))
            case 5 | 6 if x.dtype.is_float:
                return b.map(pick(UNARY), x)
        return b.map(pick(EXACT + arithmetic.DIVISIONS if x.dtype.is_float else EXACT), x, y)

    inputs = rounded(rng.standard_normal((2, *SHAPE)), f32)
    inputs[0, 0] = rng.choice(specials(f32), SHAPE[1]) if seed % 2 else inputs[0, 0]
    values = [kernel.input(x) for x in inputs]
    for _ in range(10):
        values.append(step(pick(values[-3:])))
        kernel.output(values[-1])
    return kernel


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(18))
def test_a_correct_kernel_never_fails(seed):
    random_program(seed).agrees(Options(strict=seed % 3 == 1, fast_math=seed % 3 == 2))
