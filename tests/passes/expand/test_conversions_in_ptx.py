"""Compiled conversions give the bits of `ptoc.isa`: on every input of a narrow type, and the corners of a wide one."""

import pytest
from isa.samples import FLOATS, INTEGERS, conversion_inputs
from passes.expand.elementwise_kernels import Batch

from ptoc.isa import arithmetic, dtypes, rounding
from ptoc.isa.dtypes import bf16, boolean, e4m3, e5m2, f16, f32, f64, i32, i64, u32, u64
from ptoc.options import Options

STRICT = Options(strict=True)


def converts(source, cases, options):
    x = conversion_inputs(source)
    batch = Batch(source, x)
    for target, mode, saturate in cases:
        expected = arithmetic.convert(x, source, target, mode, saturate)
        batch.expect((target, mode, saturate), batch.b.convert(batch.tiles[0], target, mode, saturate), expected)
    batch.check(options)


@pytest.mark.parametrize("source", dtypes.ALL, ids=str)
def test_to_every_type(source):
    converts(source, [(target, None, saturate) for target in dtypes.ALL for saturate in (False, True)], STRICT)


@pytest.mark.parametrize("source", [f16, f32, f64, i32, u32, i64, u64], ids=str)
def test_every_mode_to_floats(source):
    converts(source, [(target, mode, False) for target in FLOATS for mode in rounding.MODES[1:]], STRICT)


@pytest.mark.parametrize("source", [f32, f64], ids=str)
@pytest.mark.parametrize("saturate", [False, True])
def test_every_mode_to_integers(source, saturate):
    converts(source, [(target, mode, saturate) for target in INTEGERS for mode in rounding.MODES], STRICT)


def test_every_mode_with_saturation():
    converts(f32, [(target, mode, True) for target in FLOATS for mode in rounding.MODES], STRICT)


@pytest.mark.parametrize("source", [f16, bf16, f32, f64, i64, e4m3, e5m2], ids=str)
@pytest.mark.parametrize("target", ["sm_80", "sm_89"])
def test_fp8_with_and_without_its_instructions(source, target):
    cases = [(to, None, saturate) for to in (e4m3, e5m2, f16, f32, boolean) for saturate in (False, True)]
    converts(source, cases, Options(target=target))
