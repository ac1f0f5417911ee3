"""What kernels can do with records, variants and complex numbers, in each layout."""

import runpy
from typing import NamedTuple

import numpy as np
import pytest
from records.record_samples import LAYOUTS, assert_same_bits, on_host, random_records, raw_copy

import ptoc
import ptoc.lang as pt

Point = ptoc.record(x=pt.f32, y=pt.f32, kind=pt.u8)
Value = ptoc.variant(Nothing=None, Whole=pt.i32, Pair=(pt.f64, pt.f32))


@pytest.fixture(params=LAYOUTS)
def lay_out(request):
    return LAYOUTS[request.param]


def normal(rng, dtype, *shape):
    """For a type that holds only f32."""
    return rng.normal(size=(*shape, np.dtype(dtype).itemsize // 4)).astype(np.float32).view(dtype)[..., 0]


@pytest.mark.parametrize("align", [True, False])
def test_two_fields_swap_in_place_and_the_other_bytes_stay(rng, lay_out, align):
    @ptoc.kernel
    def swap(points):
        first = pt.block_id(0) * 64
        p = pt.load(points, first, 64)
        pt.store(points[["x", "y"]], first, pt.record(x=p.y, y=p.x))

    original = random_records(rng, np.dtype([("kind", "u1"), ("x", "f4"), ("y", "f4")], align=align), (150,))
    wanted = raw_copy(original)
    wanted["x"], wanted["y"] = original["y"], original["x"]
    for run in (swap[3].check, swap[3].oracle, swap[3]):
        run(points := lay_out(original))
        assert_same_bits(points, wanted)
        assert not isinstance(points, np.ndarray) or points.view(np.uint8).tobytes() == wanted.view(np.uint8).tobytes()


def test_views_subscripts_and_atomics(rng, lay_out):
    @ptoc.kernel
    def rearrange(out, points, rows):
        pt.store(out, (0, 0), pt.load(points[1:, ::-2].T, (0, 0), (8, 8)))
        out[-1, 0] = points[2, 3]
        out[-1, 1].kind = 9
        index = pt.load(rows, 0, 3)
        out[-1, index + 2] = points[index, index]
        pt.atomic_add(out.y[-1], 0, pt.full(len(Point), 10.0))

    points, out, rows = random_records(rng, Point, (6, 9)), np.zeros((6, 5), Point), np.array([2, 0, 1])
    wanted = out.copy()
    wanted[:5], wanted[-1, 0], wanted[-1, rows + 2] = points[1:, ::-2].T, points[2, 3], points[rows, rows]
    wanted["kind"][-1, 1] = 9
    wanted["y"][-1, :3] += 10
    rearrange.check(out := lay_out(out), lay_out(points), rows)
    assert_same_bits(out, wanted)


def test_strided_and_empty_arrays(rng):
    @ptoc.kernel
    def copy(out, points):
        pt.store(out, (0, 0), pt.load(points, (0, 0), (8, 16), fill=pt.record(x=1, y=2, kind=3)))

    for points in (random_records(rng, Point, (20, 7))[::-3].T, np.zeros((0, 4), Point)):
        wanted = np.array([[(1, 2, 3)] * 16] * 8, Point)
        wanted[: points.shape[0], : points.shape[1]] = points
        for given in (points, ptoc.soa(points), ptoc.aosoa(points)):
            copy.check(out := np.zeros((8, 16), Point), given)
            assert_same_bits(out, wanted)


def test_quantised_blocks_have_array_fields(rng, lay_out):
    @ptoc.kernel
    def dequantise(out, blocks):
        block = pt.load(blocks, 0, 32)
        pt.store(out, (0, 0), pt.split_bits(block.nibbles, pt.u4).astype(pt.f32) * block.scale[:, None])

    blocks = random_records(rng, ptoc.record(scale=pt.f16, nibbles=(pt.u8, 16)), (30,))
    blocks["nibbles"] = rng.integers(0, 256, (30, 16))
    dequantise.check(out := np.zeros((30, 32), np.float32), lay_out(blocks))
    assert (
        out == np.stack([blocks["nibbles"] & 15, blocks["nibbles"] >> 4], -1).reshape(30, 32) * blocks["scale"][:, None]
    ).all()


def test_records_are_passed_by_value(rng):
    @ptoc.kernel
    def affine(out, change, z):
        pt.store(out, 0, change.row * change.inner.scale + pt.match(change.extra, Whole=lambda n: n, _=0) + z.imag)

    change = np.zeros((), ptoc.record(row=(pt.f32, 3), inner=ptoc.record(scale=pt.f16), extra=Value))
    change["row"], change["inner"], change["extra"] = [1, 2, 3], 2, Value.Whole(100)
    affine.check(out := np.zeros(3), change[()], 1 + 0.5j)
    assert out.tolist() == [102.5, 104.5, 106.5]


def test_a_match_hides_the_payloads_of_other_cases(lay_out):
    @ptoc.kernel
    def step(values, whole):
        value = pt.load(values, 0, 8)
        pt.store(whole, 0, value.holds(Value.Whole))
        next = pt.match(value, Nothing=Value.Whole(7), Whole=lambda n: Value.Pair(100 // n, n / 2), Pair=Value.Nothing)
        pt.store(values, 0, next)

    values, whole = lay_out(Value.array([Value.Nothing, Value.Whole(3), Value.Pair(0, 0)])), np.zeros(3, bool)
    step.check(values, whole)
    assert_same_bits(values, Value.array([Value.Whole(7), Value.Pair(33, 1.5), Value.Nothing]))
    assert whole.tolist() == [False, True, False]


def test_a_wrong_reference_is_caught_in_the_active_payload(lay_out):
    Number = ptoc.variant(Real=pt.f32, Whole=pt.i32)

    @ptoc.kernel
    def exponentials(out, x):
        pt.store(out, 0, Number.Real(pt.exp(pt.load(x, 0, 4))))

    x, out = np.arange(4, dtype=np.float32), lay_out(np.zeros(4, Number.dtype))
    exponentials.check(out, x, reference=lambda x: Number.array(map(Number.Real, np.exp(x))))
    with pytest.raises(ptoc.Mismatch, match=r"out\.Real"):
        exponentials.check(out, x, reference=lambda x: Number.array(map(Number.Real, np.exp(x) * 1.001)))


def better(a, b):
    return pt.where(b.value > a.value, b, a)


@pytest.mark.parametrize("size", [1, 45, 128])
def test_records_are_carried_and_reduced(rng, size):
    @ptoc.kernel
    def argmax(out, x, SIZE: pt.const):
        best = pt.record(value=-pt.inf, index=-1)
        for start in range(0, x.shape[1], SIZE):
            found = pt.record(value=pt.load(x, (0, start), (4, SIZE), fill=-pt.inf), index=start + pt.arange(SIZE))
            best = better(best, pt.reduce(better, found))
        pt.store(out, 0, best)

    x, out = rng.integers(0, 50, (4, 200)).astype(np.float32), np.zeros(4, [("value", "f4"), ("index", "i2")])
    argmax.check(out, x, size)
    assert (out["value"] == x.max(1)).all() and (out["index"] == x.argmax(1)).all()


class Softmax(NamedTuple):
    peak: pt.Tile
    total: pt.Tile


def test_a_tuple_is_reduced_by_a_function_that_commutes(rng):
    @ptoc.kernel
    def log_sum_exp(out, x):
        def merge(a, b):
            peak = pt.maximum(a.peak, b.peak)
            return Softmax(peak, a.total * pt.exp(a.peak - peak) + b.total * pt.exp(b.peak - peak))

        found = pt.reduce(merge, Softmax(pt.load(x, (0, 0), (100, 8)), 1.0), axis=0, commutes=True)
        pt.store(out, 0, found.peak + pt.log(found.total))

    x = normal(rng, np.float32, 100, 8)
    log_sum_exp.check(np.zeros(8, np.float32), x, reference=lambda x: np.log(np.exp(x).sum(0)))


def complex_formulas(z, w, x):
    return (2 - z) * w.conjugate() / (z + 3j) + x * np.exp(-w) ** 2 + abs(z) * np.conj(z) + 1j / w - np.real(z @ w)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_arithmetic(rng, lay_out, dtype):
    @ptoc.kernel
    def formulas(out, z, w, x):
        z, w, x = (pt.load(each, (0, 0), (8, 8)) for each in (z, w, x))
        pt.store(out, (0, 0), pt.where(z == w, x.astype(pt.c64), complex_formulas(z, w, x)))

    z, w = (normal(rng, np.complex64, 8, 8).astype(dtype) for _ in range(2))
    out, x = lay_out(np.zeros((8, 8), dtype)), normal(rng, np.float32, 8, 8)
    formulas.check(out, lay_out(z), lay_out(w), x, reference=complex_formulas)
    assert np.allclose(on_host(out), complex_formulas(z, w, x), rtol=500 * np.finfo(dtype).eps, atol=0)


def test_complex_extremes_neither_overflow_nor_vanish():
    @ptoc.kernel
    def extremes(moduli, quotients, z):
        pt.store(moduli, 0, abs(pt.load(z, 0, 4)))
        pt.store(quotients, 0, pt.load(z, 0, 2) / pt.load(z, 0, 2).conj())

    z = np.array([3e30 + 4e30j, 3e-30 + 4e-30j, 0, complex(np.inf, 1)], np.complex64)
    extremes.check(moduli := np.zeros(4, np.float32), quotients := np.zeros(2, np.complex64), z)
    assert np.allclose(moduli, abs(z), 1e-6, 0) and np.allclose(quotients, -0.28 + 0.96j, 1e-6, 0)


def test_nbody(rng, kernels):
    example = runpy.run_path(str(kernels / "nbody.py"))
    bodies = normal(rng, example["Body"], 100)
    bodies["mass"] **= 2

    def reference(bodies):
        position, velocity = (np.stack([bodies[name][axis] for axis in "xyz"]) for name in ("position", "velocity"))
        gap = position[:, :, None] - position[:, None, :]
        velocity = velocity + 0.01 * (gap * bodies["mass"][:, None] / ((gap**2).sum(0) + 0.1**2) ** 1.5).sum(1)
        position = position + 0.01 * velocity
        return {"position": dict(zip("xyz", position)), "mass": bodies["mass"], "velocity": dict(zip("xyz", velocity))}

    results = {name: lay_out(np.zeros_like(bodies)) for name, lay_out in LAYOUTS.items()}
    for name, lay_out in LAYOUTS.items():
        example["nbody"].check(results[name], lay_out(bodies), reference=reference)
        assert_same_bits(results[name], results["AoS"])


@pytest.mark.parametrize("shape", [(1, 256), (5, 96), (8, 50)])
def test_float_sums_have_the_same_bits_in_every_layout(rng, shape):
    @ptoc.kernel
    def moments(out, points, SHAPE: pt.const):
        total = pt.zeros(SHAPE[0])
        for start in range(0, points.shape[1], SHAPE[1]):
            p = pt.load(points, (0, start), SHAPE)
            total += (p.x * p.y).sum(1) + p.q.cumsum(1).sum((1, 2))
        pt.store(out, 0, total + pt.load(points.x[0], 0, 128).sum())

    points = normal(rng, ptoc.record(x=pt.f32, y=pt.f32, q=(pt.f32, 3)), shape[0], 700)
    results = {name: np.zeros(shape[0], np.float32) for name in LAYOUTS}
    for name, lay_out in LAYOUTS.items():
        moments.check(results[name], lay_out(points), shape)
        assert_same_bits(results[name], results["AoS"])


def test_complex_gemv(rng, kernels, lay_out):
    gemv = runpy.run_path(str(kernels / "complex_gemv.py"))["complex_gemv"]
    w, x = normal(rng, np.complex64, 19, 300), normal(rng, np.complex64, 300)
    gemv.check(lay_out(np.zeros(19, np.complex64)), lay_out(w), lay_out(x), reference=lambda w, x: w @ x)


def test_shapes(kernels, lay_out):
    example = runpy.run_path(str(kernels / "shapes.py"))
    Shape = example["Shape"]
    given = Shape.array([Shape.Circle(2), Shape.Empty, Shape.Rectangle(2, 3)] * 100)
    areas, boxes = np.zeros(300, np.float32), lay_out(np.zeros_like(given))
    example["shapes"].check(areas, boxes, lay_out(given))
    assert areas.tolist() == [np.float32(4 * np.pi), 0, 6] * 100
    assert_same_bits(boxes, Shape.array([Shape.Rectangle(4, 4), Shape.Empty, Shape.Rectangle(2, 3)] * 100))


@pytest.mark.parametrize("device", ["fake_gpu", "gpu"])
def test_every_layout_runs_on_a_gpu_cold_and_warm(rng, request, device):
    @ptoc.kernel
    def advance(points, step):
        p = pt.load(points, 0, 64)
        p.x += step.real * p.kind
        pt.store(points, 0, p)

    request.getfixturevalue(device)
    original = random_records(rng, Point, (50,))
    wanted = original.copy()
    wanted["x"] += 7 * wanted["kind"]
    for make in (ptoc.aos, ptoc.soa, ptoc.aosoa):
        for points in (make(original).to_device(), make(ptoc.aos(original).to_device())):
            advance.check(points, 1j + 1)
            for step in (1j + 1, 1j + 1, 1j + 4):
                advance(points, step)
            assert_same_bits(points, wanted)
