"""The larger programs in kernels/, against numpy, in the oracle and on every target."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn, float8_e8m0fnu
from programs.running import in_emulator, in_oracle
from programs.writing import RETURN, bundle, scalars

import ptoc

pytestmark = pytest.mark.parametrize(
    "run, target", [(in_oracle, None), (in_emulator, "sm_80"), (in_emulator, "sm_90a")]
)


@pytest.mark.parametrize("heads, queries, keys", [(1, 128, 1), (2, 128, 150)])
def test_flash_attention(run, target, kernels, rng, heads, queries, keys):
    q, k, v = (rng.normal(size=(heads, length, 64)).astype(np.float16) for length in (queries, keys, keys))
    run(ptoc.load(kernels / "flash_attention.pto").options(target=target), o := np.zeros_like(q), q, k, v, 0.25)
    weights = np.exp(0.25 * q.astype(float) @ k.astype(float).swapaxes(1, 2))
    weights /= weights.sum(2, keepdims=True)
    # The weights and the result are each rounded to f16 once.
    assert np.all(abs(o - weights @ v) <= 2.0**-10 * weights @ abs(v) + 2.0**-20)


@pytest.mark.parametrize("m, n, k", [(128, 128, 64), (256, 137, 192)])
def test_matmul_mx(run, target, kernels, rng, m, n, k):
    a, b = (rng.integers(-8, 9, shape).astype(float) / 4 for shape in ((m, k), (k, n)))
    a_scales, b_scales = (2.0 ** rng.integers(-1, 2, shape) for shape in ((m, k // 32), (k // 32, n)))
    operands = (
        a.astype(float8_e4m3fn),
        a_scales.astype(float8_e8m0fnu),
        b.astype(float8_e4m3fn),
        b_scales.astype(float8_e8m0fnu),
    )
    program, c = ptoc.load(kernels / "matmul_mx.pto").options(target=target), np.zeros((m, n), np.float32)
    run(program, c, *operands)
    np.testing.assert_array_equal(c, (a * a_scales.repeat(32, 1)) @ (b * b_scales.repeat(32, 0)))
    if target:
        assert program.check(c, *operands).tensor_flops >= 2 * m * n * k


@pytest.mark.parametrize("rows, length, k", [(16, 1, 1), (16, 33, 32), (32, 201, 10)])
def test_topk(run, target, kernels, rng, rows, length, k):
    x = rng.choice([*range(-40, 40), np.nan, np.inf, -np.inf], (rows, length)).astype(np.float32)
    values, columns = np.zeros((rows, k), np.float32), np.zeros((rows, k), np.uint32)
    run(ptoc.load(kernels / "topk.pto").options(target=target), values, columns, x)
    order = np.argsort(-x, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(columns, order)
    np.testing.assert_array_equal(values, np.take_along_axis(x, order, 1))


def listing_of(functions):
    """As a disassembler prints them: with addresses, hex words, and calls to addresses."""
    lines, address = ["", "product.elf:\tfile format elf64-unknown", "", "Disassembly of section .text:"], 0x11000
    for name, text in functions.items():
        lines += ["", f"{address:016x} <{name}>:", f"; {name}():"]
        for line in text.split("\n"):
            line = line.replace(" ", "\t", 1).replace("->", "\t->").format(next=f"{address + 4:#x}")
            lines.append(f"   {address:x}: {'0800    ' if line.startswith('C.') else '08011181'}     \t{line}")
            address += 4
    return "\n".join(lines)


def test_a_listing_whose_shared_tiles_are_larger_than_a_gpus(run, target, rng):
    """An FP32 product, unrolled as a compiler would, with 192 KiB of Shared tiles at a time."""
    parts = [scalars("ssrget 2050, ->x0", "addi zero, 1024, ->a4", "slli x0, 13, ->t", "add a0, t#1.sw<<2, ->a0")]
    for row, depth in ((0, 0), (0, 1), (1, 0), (1, 1)):
        moves = f"lui {32 * row}, ->t", "add a0, t#1, ->s0", "add a1, t#1, ->t", f"addi t#1, {512 * depth}, ->s1"
        name, tiles = ("TMATMUL_ACC", "t#1 S4 S5 ->m<32KB>") if depth else ("TMATMUL", "S4 S5 ->t<32KB>")
        parts += [
            scalars(*moves, f"lui {32 * depth}, ->t", "c.add a2, t#1, ->t", "c.movr t#1, ->s2"),
            bundle("TLOAD", "FP32", [256, 128, 256], "->S5<128KB>", "s2,a4", mask="0001"),
            bundle("TLOAD", "FP32", [128, 128, 128], "->S4<64KB>", "s1,a4", mask="0001"),
            bundle(name, "FP32", [128, 256, 128], tiles, datr="FP32, byte0, Null"),
            *[bundle("TSTORE", "FP32", [256, 32], "m#1", "s0,a4", "M322ND.normal, Null")] * depth,
        ]
    call = "B.HINT TRACE.begin\nC.BSTART.STD DIRECT, 0x11000 <_Z7productPfS_S_>\nc.setret {next}, ->ra <main+0x10>"
    functions = {
        "_Z7productPfS_S_": "\n".join([*parts, RETURN]),
        "main": f"FENTRY [ra ~ ra], sp!, 32760\n{call}\nB.HINT TRACE.end\nC.BSTART.STD\nFRET.STK [ra ~ ra], sp!, 32760",
        "_start": "C.BSTART.STD\naddtpc 2, ->t\nlbui [t#1, 194], ->x1\nacrc 1\nC.BSTOP",
    }
    signature = "c: out f32[256, 256], a: f32[256, 256], b: f32[256, 256]"
    program = ptoc.parse(listing_of(functions), entry="main", signature=signature).options(target=target)
    a, b = rng.integers(-4096, 4096, (256, 256)).astype(np.float32), rng.integers(-8, 8, (256, 256)).astype(np.float32)
    run(program, c := np.zeros_like(a), a, b)
    np.testing.assert_array_equal(c, a.astype(float) @ b)
