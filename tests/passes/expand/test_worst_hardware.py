"""The emulator's approximate instructions are nearly exact. Here the interpreter runs the expanded IR with the worst
ones that the PTX ISA allows, and the stated errors must still hold."""

import numpy as np
import pytest
from isa.samples import conversion_inputs, rounded
from oracle.ir_kernels import Kernel

from ptoc.isa.dtypes import f32, f64
from ptoc.options import Options
from ptoc.oracle.compare import compare
from ptoc.oracle.interpreter import Interpreter
from ptoc.oracle.memory import Memory
from ptoc.oracle.numerics import Numerics
from ptoc.oracle.tiles import Tile
from ptoc.passes.expand import expand

INSTRUCTIONS = {  # the function, and by how many ulps it may miss the correctly rounded result
    "ex2.approx.f32": (np.exp2, 2),
    "ex2.approx.ftz.f32": (np.exp2, 2),
    "rcp.approx.ftz.f32": (np.reciprocal, 1),
    "rcp.approx.ftz.f64": (np.reciprocal, 1 << 33),
    "neg.f64": (np.negative, 0),
}


class WorstHardware(Interpreter):
    direction = 1

    @np.errstate(all="ignore")
    def _intrinsic(self, op, x):
        (function, ulps), dtype = INSTRUCTIONS[op.attrs["opcode"]], op.result.dtype
        right = Tile.of(function(x.numbers), dtype)
        size, tiny = np.abs(right.numbers), np.finfo(np.float64 if dtype is f64 else np.float32).tiny
        wrong = Tile.from_bits(right.bits.astype(np.int64) + self.direction * ulps, dtype).numbers
        numbers = np.where((size > tiny) & np.isfinite(size) & np.isfinite(wrong), wrong, right.numbers)
        return Tile.of(np.where(size < tiny, 0.0, numbers) if "ftz" in op.attrs["opcode"] else numbers, dtype)


def run(kernel, grid, direction):
    function = expand(kernel.function, Options())
    ieee, memory = Numerics(Options(strict=True)), Memory(kernel.arrays, kernel.types)
    interpreter = WorstHardware(function, kernel.arrays, grid, ieee, memory)
    interpreter.direction = direction
    interpreter.run()


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "tanh", "erf"])
def test_functions(name, direction):
    rng, kernel = np.random.default_rng(1), Kernel()
    x = np.concatenate([conversion_inputs(f32), *(rounded(rng.uniform(-n, n, 20000), f32) for n in (1.5, 5, 110))])
    out = kernel.output(kernel.b.map(name, kernel.input(x)))
    run(kernel, (1, 1, 1), direction)
    expected = Numerics(Options()).map(name, Tile(f32, x))
    compare(name, out, expected.data, expected.bound, f32)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_reciprocal_is_still_correctly_rounded(direction):
    kernel, x = Kernel(), np.concatenate([conversion_inputs(f32), np.float32(2) - np.arange(4000, dtype="f4") / 2**23])
    b, out = kernel.b, np.zeros_like(x)
    origin = (b.mul(b.block_id(0), 256),)
    b.store(kernel.array(out), origin, b.map("div", 1.0, b.load(kernel.array(x), origin, (256,))))
    run(kernel, (len(x) // 256 + 1, 1, 1), direction)
    with np.errstate(all="ignore"):
        assert np.array_equal(out, 1 / x, equal_nan=True)
