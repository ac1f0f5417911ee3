"""Compiled sums, products, 4-bit accesses and atomics, against numpy or the interpreter's reading of the same IR."""

import numpy as np
import pytest
from isa.samples import random_bits, rounded, specials
from oracle.ir_kernels import Kernel
from passes.expand.elementwise_kernels import assemble

from ptoc.errors import Error
from ptoc.isa import formats
from ptoc.isa.dtypes import (
    bf16,
    boolean,
    e2m1,
    e3m2,
    e4m3,
    e5m2,
    f16,
    f32,
    f64,
    hf32,
    hif8,
    i4,
    i8,
    i16,
    i32,
    i64,
    tf32,
    u4,
    u8,
    u16,
    u32,
)  # fmt: skip
from ptoc.options import Options
from ptoc.passes.expand import expand

DEFAULT, STRICT = Options(), Options(strict=True)


def agrees(kernel, options=DEFAULT, grid=(1,)):
    assemble(binary := kernel.agrees(options, grid))
    return binary


def sample(dtype, shape, seed=0):
    rng = np.random.default_rng(seed)
    if dtype.is_float:
        return rounded(rng.standard_normal(shape), dtype)
    return random_bits(dtype, int(np.prod(shape)), rng).reshape(shape)


def tile_of(kernel, dtype, shape, seed=0):
    if dtype.bits == 4:
        packed = sample(u8, (*shape[:-1], shape[-1] // 2), seed)
        return kernel.b.load(kernel.array(packed, dtype, packed_axis=len(shape) - 1), (0,) * len(shape), shape)
    return kernel.input(sample(dtype, shape, seed), dtype)


@pytest.mark.parametrize(
    "dtype, options",
    [(dtype, DEFAULT) for dtype in (f32, f16, i8, u16, i64, boolean)]
    + [(dtype, STRICT) for dtype in (f64, f32, bf16, tf32, e4m3)],
    ids=lambda x: str(getattr(x, "strict", x)),
)
def test_reductions_and_scans(dtype, options):
    kernel, x = Kernel(), sample(dtype, (12, 21))
    if dtype.is_float:
        x[0], x[1], x[2] = rounded(-0.0, dtype), rounded(np.nan, dtype), specials(dtype)
    tile = kernel.input(x, dtype)
    kinds = ("and", "or", "xor") if dtype is boolean else ("add", "mul", "min", "max")
    for index, kind in enumerate(kinds):
        kernel.output(kernel.b.reduce(kind, tile, 1))
        kernel.output(kernel.b.scan(kind, tile, 1 - index % 2))
    agrees(kernel, options)


def product(a, b, c, shape=(16, 32, 24)):
    kernel, (m, k, n) = Kernel(), shape
    left, right = tile_of(kernel, a, (m, k), 1), tile_of(kernel, b, (k, n), 2)
    kernel.output(kernel.b.dot(left, right, tile_of(kernel, c, (m, n), 3)))
    return kernel


@pytest.mark.parametrize(
    "a, b, c, factors",
    [
        (e4m3, e5m2, f32, "f16"),
        (e2m1, e3m2, f32, "f16"),
        (hif8, f16, f32, "f16"),
        (e4m3, bf16, f32, "bf16"),
        (i8, bf16, f32, "bf16"),
        (f16, bf16, f32, "tf32"),
        (f16, f16, f16, "f16"),
        (hf32, f16, f32, None),
        (f32, f16, f64, None),
        (i4, i8, i32, "s8"),
        (u4, u8, u32, "u8"),
        (i16, i8, i32, None),
    ],
    ids=str,
)
def test_products_use_tensor_cores_wherever_the_factors_convert_exactly(a, b, c, factors):
    ptx = agrees(product(a, b, c)).ptx
    assert f".{factors}.{factors}." in ptx if factors else "mma" not in ptx


def test_a_product_sees_through_an_exact_widening():
    kernel = Kernel()
    left, right = (kernel.b.convert(tile_of(kernel, f16, (16, 16), seed), f32) for seed in (1, 2))
    kernel.output(kernel.b.dot(left, right, kernel.b.const(0, f32, (16, 16))))
    assert ".f16.f16." in agrees(kernel).ptx


@pytest.mark.parametrize("a, b, c", [(f32, f32, f32), (bf16, e4m3, f32), (f16, f16, f16), (f64, f64, f64)], ids=str)
def test_strict_products_agree_bit_for_bit(a, b, c):
    kernel = product(a, b, c, (9, 11, 10))
    assert not any(bound.any() for bound in kernel.interpret(options=STRICT).values())
    agrees(kernel, STRICT)


def nibbles(packed, axis):
    unpacked = np.stack([packed & 15, packed >> 4], axis + 1)
    return unpacked.reshape([size << (at == axis) for at, size in enumerate(packed.shape)])


WINDOWS = {  # bytes in a row, first nibble, nibbles in the tile
    "words": (16, 16, 32),
    "halves": (6, 4, 12),
    "bytes": (7, -2, 18),
    "odd in words": (16, 3, 13),
    "odd": (7, -1, 17),
}


def window(packed, axis, start, size):
    """A tile's origin and shape, which of its elements lie in the array, and where."""
    at = start + np.arange(size)
    inside = (at >= 0) & (at < 2 * packed.shape[axis])
    order = slice(None, None, 1 if axis else -1)
    return (0, start)[order], (5, size)[order], (slice(None), inside)[order], (slice(None), at[inside])[order]


@pytest.mark.parametrize("case", WINDOWS)
@pytest.mark.parametrize("axis, dtype", [(1, i4), (0, e2m1)], ids=str)
def test_4_bit_loads(case, axis, dtype):
    kernel, (width, start, size) = Kernel(), WINDOWS[case]
    packed = sample(u8, (5, width)) if axis else sample(u8, (5, width)).T
    origin, shape, inside, places = window(packed, axis, start, size)
    view = kernel.array(packed, dtype, packed_axis=axis)
    outputs = {fill: kernel.output(kernel.b.convert(kernel.b.load(view, origin, shape, fill), f32)) for fill in (0, 3)}
    assemble(kernel.emulate())
    for fill, output in outputs.items():
        expected = np.full(shape, fill, np.float32)
        expected[inside] = nibbles(packed, axis).view(dtype.host).astype(np.float32)[places]
        assert np.array_equal(output, expected)


@pytest.mark.parametrize("case", WINDOWS)
@pytest.mark.parametrize("axis", [1, 0])
def test_4_bit_stores_keep_their_neighbours(case, axis):
    kernel, (width, start, size) = Kernel(), WINDOWS[case]
    packed = sample(u8, (5, width)) if axis else sample(u8, (5, width)).T
    origin, shape, inside, places = window(packed, axis, start, size)
    values, expected = sample(i32, shape), nibbles(packed, axis)
    expected[places] = values[inside] & 15
    kernel.b.store(kernel.array(packed, i4, packed_axis=axis), origin, kernel.b.convert(kernel.input(values), i4))
    assemble(kernel.emulate())
    assert np.array_equal(nibbles(packed, axis), expected)


def test_two_blocks_can_store_the_nibbles_of_one_byte():
    kernel, packed = Kernel(), np.full(8, 0xFF, np.uint8)
    b = kernel.b
    start = b.mul(b.block_id(0), 3)
    b.store(kernel.array(packed, u4, packed_axis=0), (start,), b.convert(b.add(start, b.iota((3,), 0)), u4))
    kernel.emulate((5,))
    assert nibbles(packed, 0).tolist() == list(range(16))


def test_4_bit_gathers_masks_and_splits():
    kernel = Kernel()
    b, at = kernel.b, kernel.input(np.random.default_rng(0).permutation(24)[:16] - 2)
    tile = b.load(kernel.array(sample(u8, (10,)), i4, packed_axis=0), (at,), (16,), -8, b.map("ne", at, 5))
    b.store(kernel.array(sample(u8, (9,), 1), i4, packed_axis=0), (at,), b.map("neg", tile), b.map("ne", at, 6))
    for source in (u8, f16, i32, i64):
        kernel.output(b.convert(b.split_bits(tile_of(kernel, source, (3, 4)), i4), i32))
    agrees(kernel)


@pytest.mark.parametrize(
    "kind, dtype, options",
    [("add", dtype, DEFAULT) for dtype in (bf16, f16, i16, i8)]
    + [("max", f32, DEFAULT), ("min", f64, DEFAULT), ("min", f16, DEFAULT), ("xor", u8, DEFAULT), ("add", f32, STRICT)],
    ids=lambda x: str(getattr(x, "strict", x)),
)
def test_atomics_under_contention(kind, dtype, options):
    kernel, rng = Kernel(), np.random.default_rng(2)
    b, bins, numbers = kernel.b, rng.integers(0, 7, 120), rng.integers(-9, 9, 120).astype(dtype.host)
    cells = np.ones(6, dtype.host)
    expected, origin = cells.copy(), (b.mul(b.block_id(0), 40),)
    ufunc = {"add": np.add, "max": np.maximum, "min": np.minimum, "xor": np.bitwise_xor}[kind]
    ufunc.at(expected, bins[bins < 6], numbers[bins < 6])
    at, tile = (b.load(kernel.array(host), origin, (40,)) for host in (bins, numbers))
    b.atomic(kind, kernel.array(cells), (at,), tile)
    assemble(kernel.emulate((3,), options))
    assert np.array_equal(cells, expected)


@pytest.mark.parametrize(
    "kind, dtype", [("cas", u8), ("cas", f16), ("exch", i16), ("exch", e4m3), ("max", f32)], ids=str
)
def test_atomics_give_the_old_elements(kind, dtype):
    kernel, cells = Kernel(), sample(dtype, (4, 6))
    guesses = formats.from_bits(formats.to_bits(cells, dtype)[:, :5] ^ np.arange(5) % 2, dtype)
    expected = kernel.input(guesses, dtype) if kind == "cas" else None
    mask, tile = kernel.b.map("ne", kernel.b.iota((4, 5), 0), 2), tile_of(kernel, dtype, (4, 5), 1)
    kernel.output(kernel.b.atomic(kind, kernel.array(cells, dtype), (0, 0), tile, mask, expected))
    agrees(kernel)


def test_4_bit_atomics_are_refused():
    kernel = Kernel()
    kernel.b.atomic("add", kernel.array(np.zeros(4, np.uint8), i4, packed_axis=0), (0,), kernel.b.const(1, i4, (8,)))
    with pytest.raises(Error, match="no atomic operations on i4"):
        expand(kernel.function, DEFAULT)
