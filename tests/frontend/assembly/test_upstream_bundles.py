"""The ISA's boundary cases that take a whole bundle, in every executor."""

import numpy as np
import pytest
from frontend.assembly.test_matrix_bundles import check
from isa.test_upstream_vectors import group, number
from isa.test_upstream_vectors import pytestmark as pytestmark
from programs.single import Case, Operand

from ptoc.isa import dtypes as t
from ptoc.isa import formats


def on_every_pe(numbers, dtype, layout="ND"):
    return Operand(np.tile(np.atleast_2d(numbers), (4, 1, 1)), dtype, layout)


def fp32_bits(text):
    return int(np.float32(text).view(np.uint32))


@pytest.mark.parametrize("order", ["ascending", "descending"])
def test_sort(order):
    (vector,) = group("sort")
    values, indices = (
        np.array([number(x) for x in vector["input_values"]]),
        vector[f"{order}_expected_original_indices"],
    )
    results = [on_every_pe(values[indices], t.f32), on_every_pe(indices, t.u32)]
    check("TSORT", t.f32, Case([on_every_pe(values, t.f32)], results, [32], [int(order == "descending")]), hidden=False)


@pytest.mark.parametrize("index", range(8))
def test_matrix_postprocess(index):
    vector = group("matrix_postprocess")[index]
    sums, destination = t.named(vector.get("source_type", "FP32")), t.named(vector["destination"])
    factors = t.f16 if sums.is_float else t.i8
    value = number(vector["input"]) if "input" in vector else np.uint32(number(vector["input_raw"])).view(np.float32)
    value = float(value) if sums.is_float else int(value)
    sources = [on_every_pe(value, sums, "M16"), on_every_pe(0, factors, "M16"), on_every_pe(0, factors, "N8")]
    words = [fp32_bits(vector.get("fp19_scale", 1)) | int(vector.get("signed_offset", 0)) % 512 << 37]
    words += [fp32_bits(vector["fp19_alpha"]) >> 13] if "fp19_alpha" in vector else []
    expected = formats.decode(np.array(number(vector["expected_raw"]), np.uint8), destination)
    fpatr = [vector["mode"], vector.get("relu_mode", 0), *[0] * 8]
    datr = "DTYPE_NONE, sat" if vector.get("sat") else None
    check(
        "TMATMUL_ACC",
        factors,
        Case(sources, [on_every_pe(expected, destination, "M16")], [1, 1, 1], words, datr, fpatr),
    )


def test_bias():
    plain, vector = group("matrix")[:2]
    a, b, bias, expected = (
        np.array(x, float) for x in (plain["left"][0], plain["right"], vector["bias"], vector["expected_acc"])
    )
    sources = [on_every_pe(a, t.f32, "M16"), on_every_pe(b, t.f32, "N8"), on_every_pe(bias, t.f32)]
    check("TMATMUL_BIAS", t.f32, Case(sources, [on_every_pe(expected, t.f32, "M16")], [1, 2, 2]))


def test_a_scale_for_each_32_of_33_terms():
    vector = group("matrix")[4]
    left, right = (
        on_every_pe([2.0 ** (number(x) - 127) for x in vector[name]], t.e8m0, "M32") for name in ("scale_a", "scale_b")
    )
    sources = [on_every_pe(np.ones(33), t.e4m3, "M16"), left, on_every_pe(np.ones((33, 1)), t.e5m2, "N8"), right]
    expected = on_every_pe(number(vector["expected_acc"]), t.f32, "M16")
    check("TMATMUL_MX", t.e4m3, Case(sources, [expected], [1, 1, 33], datr="E5M2"))
