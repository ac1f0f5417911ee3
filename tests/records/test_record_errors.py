"""Whatever is refused names the parameter, the type and the field, and says what to do."""

import ml_dtypes
import numpy as np
import pytest

import ptoc
import ptoc.lang as pt

Point = ptoc.record(x=pt.f32, q=(pt.i8, 3))
Shape = ptoc.variant(Empty=None, Circle=pt.f32)
Other = ptoc.variant(Circle=pt.f32, Empty=None)
POINT, SHAPE = "{x: f32, q: i8[3]}", "Empty | Circle(f32)"


@ptoc.kernel
def attempt(points, shapes, packed, numbers, mistake: pt.const):
    mistake(points, shapes, packed, numbers)


def tile(array):
    return pt.load(array, 0, 8)


def refusal(run, *arguments):
    with pytest.raises(ptoc.Error) as caught:
        run(*arguments)
    return caught.value.cause


MISTAKES = [
    (lambda p, s, *_: tile(p).z, ["points", POINT, "`z`", "its fields are x, q"]),
    (lambda p, s, *_: p.z, ["points", POINT, "`z`", "its fields are x, q"]),
    (lambda p, s, *_: tile(p).replace(z=1), ["points", POINT, "`z`", "its fields are x, q"]),
    (lambda p, s, *_: tile(p).x.y, ["f32", "`y`"]),
    (lambda p, s, *_: tile(s).Circle, ["shapes", SHAPE, "`Circle`", "pt.match"]),
    (lambda p, s, *_: s["Circle"], ["shapes", SHAPE, "`Circle`", "pt.match"]),
    (lambda p, s, *_: tile(p) + 1, ["points", POINT, "use one of its fields, x, q"]),
    (lambda p, s, *_: tile(p).sum(), ["points", POINT, "`sum`", "its fields are x, q"]),
    (lambda p, s, *_: pt.store(p, 0, pt.record(x=1)), ["points", POINT, "`q`", "array[['x']]"]),
    (lambda p, s, *_: pt.store(p, 0, pt.record(x=1, q=2, z=3)), ["points", POINT, "`z`", "its fields are x, q"]),
    (lambda p, s, *_: pt.store(p, 0, pt.record(x=1, q=tile(p).x)), ["points", "i8[3]", "field q", "last axes"]),
    (lambda p, s, *_: pt.store(p, 0, pt.record(x=tile(p), q=0)), ["points", "f32", "field x", "one of its fields"]),
    (lambda p, s, *_: pt.store(p, 0, tile(p).x), ["points", POINT, "pt.record(x="]),
    (lambda p, s, *_: pt.store(s, 0, Other.Circle(1)), ["shapes", SHAPE, "Circle(f32) | Empty", "pt.match"]),
    (lambda p, s, _, n: pt.store(n, 0, tile(p)), ["points", POINT, "one of its fields"]),
    (lambda p, s, *_: pt.match(tile(s), Empty=0), ["shapes", SHAPE, "Circle", "_=..."]),
    (lambda p, s, *_: pt.match(tile(s), Square=0, _=1), ["shapes", SHAPE, "Square", "its cases are Empty, Circle"]),
    (lambda p, s, _, n: pt.match(tile(s), Circle=lambda r: pt.store(n, 0, r), _=0), ["Circle", "store the match"]),
    (lambda p, s, *_: Shape.Circle(1, 2), [SHAPE, "Circle(payload)"]),
    (lambda p, s, *_: pt.where(True, tile(p), tile(s)), [POINT, SHAPE, "make them alike"]),
    (lambda p, s, *_: pt.atomic_add(p, 0, 1), ["points", POINT, "points.x"]),
    (lambda p, s, packed, _: pt.atomic_add(packed.f1, 0, 1), ["packed", "{f0: u8, f1: f32}", "f1", "align=True"]),
    (lambda p, *_: pt.reduce(lambda a, b: None, tile(p)), ["must give what it takes"]),
    (lambda p, s, _, n: tile(n) * 1j < 1, ["complex", ".real"]),
]


@pytest.mark.parametrize(("mistake", "words"), MISTAKES)
def test_mistakes_in_a_kernel(mistake, words):
    arrays = [np.zeros(8, dtype) for dtype in (Point, Shape.dtype, "u1,f4", "f4")]
    cause = refusal(attempt, *arrays, mistake)
    assert [word for word in words if word not in cause] == []


@pytest.mark.parametrize(
    ("dtype", "words"),
    [
        ([("x", "f4"), ("inner", [("name", "U3")])], ["inner.name", "<U3", "array of u8"]),
        ([("x", ">f4")], ["field x", ">f4", ".astype"]),
        ([("x", object)], ["field x", "object", "make it a number"]),
        ([("x", ml_dtypes.int4)], ["field x", "int4", "pt.split_bits"]),
        ([("x", "f4"), ("none", "f4", (0,))], ["field none", "leave it out"]),
        ([("a.b", "f4")], ["field a.b", "rename"]),
        ({"names": ["a", "b"], "formats": ["f4", "i4"], "offsets": [0, 2]}, ["field b", "overlaps a", "ptoc.variant"]),
        ("f4," * 300, ["300 leaves", "array fields"]),
    ],
)
def test_types_that_no_kernel_takes(dtype, words):
    cause = refusal(attempt, np.zeros(8, dtype), None, None, None, None)
    assert [word for word in ["argument points", *words] if word not in cause] == []


def test_signatures_are_held_to():
    def clear(points):
        pt.store(points, 0, pt.zeros(8, points.dtype))

    points = np.ones(8, Point)
    for signature, given, words in [
        ("points: out f32[N]", points, f"not {POINT}; declare it as record[...], or pass one field, such as x"),
        ("points: out record[N]", points["x"], "not an array of float32"),
        ("points: out record[M, N]", points, "2 axes"),
        ("points: out record[9]", points, f"{POINT}[8]"),
        ("points: record[N]", ptoc.soa(points), "as an input"),
    ]:
        assert words in refusal(ptoc.kernel(clear, signature=signature), given)
    points.flags.writeable = False
    assert "argument points: the kernel writes it, and it is read-only" in refusal(ptoc.kernel(clear), points)


def test_assembly_and_the_library_take_no_records(kernels):
    points, softmax = np.zeros((4, 8), Point), ptoc.load(kernels / "softmax.pto")
    assert f"PTO assembly has no {POINT}; pass each field" in refusal(softmax, points, points)
    assert "only a Python kernel" in refusal(ptoc.ops.softmax, points)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: ptoc.soa(np.zeros(3)), "structured or complex"),
        (lambda: ptoc.soa({"x": np.zeros(3), "y": np.zeros(4)}), "leaf y must have the shape (3,)"),
        (lambda: ptoc.soa(np.zeros(3, Point))["z"], "its leaves are x, q"),
        (lambda: ptoc.aosoa(np.zeros(3, Point), 0), "1 to 1024"),
        (lambda: ptoc.aos(np.zeros(9, np.uint8), Point), "whole records"),
        (lambda: ptoc.record(x="nonsense"), "field x"),
        (lambda: ptoc.variant(tag=None), "another name"),
        (lambda: Shape.Square, "no case named Square"),
        (lambda: Shape.Circle("wide"), "cannot hold"),
        (lambda: Shape.array([1.0]), "calling one of those cases"),
    ],
)
def test_mistakes_on_the_host(mistake, words):
    assert words in refusal(mistake)
