"""Sizes and offsets, and the host's containers."""

import numpy as np
import pytest
from records.record_samples import assert_same_bits, leaves, random_fields, random_records

import ptoc
import ptoc.lang as pt
from ptoc.records.host import aggregate_of

f32, f64, i32 = np.float32, np.float64, np.int32


@pytest.mark.parametrize(
    ("dtype", "offsets", "stride"),
    [
        (ptoc.record(x=f32, y=f32, z=f32), {"x": 0, "y": 4, "z": 8}, 12),
        (ptoc.record(i=i32, d=f64), {"i": 0, "d": 8}, 16),
        (ptoc.record(a=i32, p=ptoc.record(d=f64, i=i32), b=f32), {"a": 0, "p.d": 8, "p.i": 16, "b": 24}, 32),
        (ptoc.variant(Red=None, Green=None).dtype, {"tag": 0}, 4),
        (ptoc.variant(Nothing=None, Some=f32).dtype, {"tag": 0, "Some": 4}, 8),
        (ptoc.variant(A=i32, B=(f64, f32)).dtype, {"tag": 0, "A": 8, "B.f0": 8, "B.f1": 16}, 24),
        (ptoc.variant(Only=pt.u8).dtype, {"tag": 0, "Only": 4}, 8),
    ],
)
def test_the_layout_table(dtype, offsets, stride):
    array = np.zeros(1, dtype)
    assert {".".join(path): x.ctypes.data - array.ctypes.data for path, x, _ in leaves(array)} == offsets
    assert {leaf.name: leaf.offset for leaf in aggregate_of(dtype).leaves()} == offsets
    assert dtype.itemsize == stride


def declared(fields):
    return ptoc.record(**{name: (declared(t) if isinstance(t, list) else t, shape) for name, t, shape in fields})


def test_random_types_agree_with_numpy(rng):
    for _ in range(200):
        fields = random_fields(rng, depth=3)
        ours, numpys = declared(fields), np.dtype(fields, align=True)
        assert (ours, ours.itemsize, ours.alignment) == (numpys, numpys.itemsize, numpys.alignment)
        for dtype in (numpys, np.dtype(fields)):
            array = np.zeros(1, dtype)
            found = [(path, x.ctypes.data - array.ctypes.data, x.shape[1:]) for path, x, _ in leaves(array)]
            assert [(leaf.path, leaf.offset, leaf.shape) for leaf in aggregate_of(dtype).leaves()] == found


def test_every_layout_goes_back_to_the_same_records(rng):
    for _ in range(40):
        array = random_records(rng, np.dtype(random_fields(rng), align=bool(rng.integers(2))), (3, 7))
        for made in (ptoc.aos(array), ptoc.soa(array), ptoc.aosoa(array, 4), ptoc.soa(ptoc.aosoa(array))):
            assert made.shape == (3, 7) and made.to_aos().dtype == array.dtype
            assert_same_bits(made, array)


def test_soa_has_an_array_for_each_leaf(rng):
    array = random_records(rng, ptoc.record(x=f32, velocity=ptoc.record(y=f64), q=(i32, 3)), (10,))
    soa = ptoc.soa(array)
    assert soa["velocity.y"] is soa["velocity"]["y"] and soa["q"].shape == (10, 3) and soa["x"].flags.c_contiguous
    soa[2:5]["x"] = 9
    array["x"][2:5] = 9
    assert_same_bits(soa, array)


def test_soa_wraps_arrays_and_aos_wraps_bytes():
    x, y = np.arange(4, dtype=f32), np.ones((4, 2))
    soa = ptoc.soa({"x": x, "inner": {"y": y}})
    assert soa["x"] is x and soa.dtype == ptoc.record(x=f32, inner=ptoc.record(y=(f64, 2)))
    assert ptoc.aos(x.view(np.uint8), ptoc.record(a=f32, b=f32))["b"].tolist() == [1, 3]


def test_variants_are_made_on_the_host():
    Shape = ptoc.variant(Empty=None, Circle=f32, Box=ptoc.record(w=f32, h=f64), Line=(f32, 2))
    shapes = Shape.array([Shape.Box(2, h=3), Shape.Empty, Shape.Circle(1.5), Shape.Line([4, 5])])
    assert np.zeros(1, Shape).dtype == shapes.dtype
    assert shapes["tag"].tolist() == [2, 0, 1, 3]
    assert (shapes["Box"][0].item(), shapes["Circle"][2], shapes["Line"][3].tolist()) == ((2, 3), 1.5, [4, 5])
