"""The ISA's own boundary cases. They are not part of this repository, and lie beside it where there is a copy."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from isa.samples import conversion_inputs, every

from ptoc.isa import arithmetic, dtypes, formats
from ptoc.isa.dtypes import e8m0, f32, f64, u8, u32
from ptoc.options import Options
from ptoc.oracle.numerics import Numerics
from ptoc.oracle.tiles import Tile

DATA = Path(__file__).parents[3] / "shared" / "pto" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the ISA's vectors are not in ../shared/pto/data")

ISA = Numerics(Options(strict=True))
MODES = {"RDN": "RTM", "RUP": "RTP"}


def group(name):
    return json.loads((DATA / "pto-isa-0583-hardware-numeric-vectors.json").read_text())["vector_groups"][name]


def number(text):
    if text.startswith("0x"):
        return int(text, 16)
    return math.nan if "NaN" in text else 2.0 ** int(text[2:]) if text.startswith("2^") else float(text)


def tile(texts, dtype=f32):
    return Tile.of(np.vectorize(number)(texts), dtype)


def raw(text, dtype):
    return Tile.from_bits(number(text), dtype)


def test_canonical_nan():
    for case in group("canonical_nan"):
        nan = raw("0xFFF0000000000123", f64) if case["data_type"] != "FP64" else raw("0xFF800123", f32)
        assert ISA.convert(nan, dtypes.named(case["data_type"])).bits == number(case["expected"])


def test_comparison():
    for case in group("comparison"):
        assert ISA.map(case["mode"].lower(), *map(tile, case["inputs"])).data == case["expected"]


@pytest.mark.parametrize("name", ["invalid_float_to_integer", "rounding", "rounding_before_saturation", "saturation"])
def test_conversion(name):
    for case in group(name):
        mode, expected = case.get("mode"), next(case[key] for key in case if key.startswith("expected"))
        target = dtypes.named(case["destination"])
        result = ISA.convert(tile(case["input"]), target, MODES.get(mode, mode), case.get("sat", False))
        assert (result.bits if expected.startswith("0x") else result.numbers) == number(expected), case


def test_low_precision_encoding():
    for case in group("low_precision_encoding"):
        assert repr(raw(case["raw"], dtypes.named(case["data_type"])).numbers.item()) == repr(number(case["expected"]))


def test_packed_lane_order():
    for case in group("packed_lane_order"):
        lanes = ISA.split_bits(Tile.from_bits([number(case["raw_byte"])], u8), dtypes.named(case["data_type"]))
        assert lanes.numbers.tolist() == list(map(number, case["expected_logical_lanes"]))


def test_signed_zero():
    for case in group("signed_zero"):
        assert ISA.map(case["operation"][:3], *map(tile, case["inputs"])).bits == number(case["expected"])


def test_reduction():
    for case in group("reduction"):
        x, operation = tile(case["inputs"]), case["operation"].lower()
        if operation.startswith("arg"):
            assert ISA.arg_extreme(operation[3:], x, 0, u32).data == case["expected_index"]
        else:
            assert ISA.reduce(operation.replace("sum", "add"), x, 0).bits == tile(case["expected"]).bits


def test_matrix():
    plain, _, accumulating, scaled, _ = group("matrix")
    left, right = tile(plain["left"]), tile(plain["right"])
    assert np.array_equal(ISA.dot(left, right, Tile.of(np.zeros((2, 2)), f32)).data, tile(plain["expected"]).data)
    total = ISA.dot(left, right, tile([accumulating["prior_acc"]] * 2))
    assert np.array_equal(total.data[0], tile(accumulating["expected_acc"]).data)
    factor = ISA.convert(raw(scaled["e8m0"], e8m0), f32)
    assert ISA.map("mul", tile(scaled["base"]), factor).data == number(scaled["expected"])


def test_mixed_expdif():
    for case in group("mixed_expdif")["discriminator_vectors"]:
        a, b = (raw(case[side], dtypes.named(case["source_type"])) for side in "ab")
        early = ISA.map("sub", ISA.convert(a, f32), ISA.convert(b, f32))
        late = ISA.convert(ISA.map("sub", a, b), f32)
        assert early.bits == number(case["widen_first_sub"])
        assert late.bits == number(case["source_precision_sub_then_widen"])
        assert ISA.map("exp", early).bits == number(case["widen_first_exp"])
        assert ISA.map("exp", late).bits == number(case["source_precision_exp"])


def test_subnormals_are_kept():
    for case in group("subnormal_policy"):
        if "raw" in case:
            assert ISA.map("mul", raw(case["raw"], f32), tile("1")).bits == number(case["raw"])


def test_conversion_to_e8m0():
    for case in group("tcvt_e8m0")["vectors"]:
        x = raw(case["input"], dtypes.named(case["source_type"]))
        assert ISA.convert(x, e8m0, case["rmode"], case["sat"]).bits == number(case["expected"]), case


def test_integer_conversion_contract():
    for case in json.loads((DATA / "public-integer-conversion-contract.json").read_text())["conversion_tuples"]:
        source, target = (dtypes.named(case[f"{end}_catalog_type"].split("_")[1]) for end in ("source", "destination"))
        x = conversion_inputs(source, 300)
        bits = formats.to_bits(x, source).astype(object)
        if case["result_rule_id"].endswith("SIGN-EXTEND"):
            bits = bits - (bits >> source.bits - 1 << source.bits)
        assert np.array_equal(formats.to_bits(arithmetic.convert(x, source, target), target), bits % (1 << target.bits))


def test_profile_formats():
    for entry in json.loads((DATA / "hardware-conformance-profile.json").read_text())["data_types"]:
        dtype, encoding = dtypes.named(entry["name"]), entry.get("encoding", {})
        assert dtype.bits * entry["lanes_per_storage"] == entry["storage_bits"]
        if "lane_raw_values" in encoding:
            values = formats.to_numbers(every(dtype), dtype).tolist()
            assert repr(values) == repr(list(map(float, encoding["lane_raw_values"].values())))
        if "maximum_finite" in encoding:
            assert formats.to_numbers(every(dtype), dtype).max() == float(encoding["maximum_finite"])
