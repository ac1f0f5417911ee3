"""Floating-point arithmetic. Approximate instructions give the rounded exact result."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce as fold

from ptoc.emulator.instructions import formats
from ptoc.emulator.instructions.formats import HALVES, is_nan, sign_bit
from ptoc.emulator.instructions.handler import Op, instruction, type_named
from ptoc.emulator.native.control import call_c, scratch, set_bits, with_rounding
from ptoc.emulator.native.structs import Array
from ptoc.emulator.native.values import F64, Value, intrinsic, select

ROUNDINGS = ("rn", "rz", "rm", "rp")
_ALL = ("f32", "f64", *HALVES)


def _elementwise(op: Op, name: str, count: int, compute: Callable[..., Value]) -> None:
    """Apply `compute` to each float in the sources, with .ftz, .sat and .relu. Halves are computed as f64."""
    flushing = op.take("ftz")
    limit = op.take("sat", "relu") if op.name in ("add", "sub", "mul", "fma", "mad") else ""

    def flushed(x: Value) -> Value:
        return formats.flush(x, formats.least_normal(name)) if flushing else x

    sources = [formats.unpack(name, source) for source in op.sources(type_named(name), count)]
    results = [compute(*(flushed(x.to(F64) if name in HALVES else x) for x in each)) for each in zip(*sources)]
    if limit:
        results = [formats.saturate(x) if limit == "sat" else select(x <= 0, 0, x) for x in results]
    if flushing and name in HALVES:  # what counts is whether the rounded result is subnormal
        results = formats.unpack(name, formats.pack(name, results))
    op[0].write(formats.pack(name, [flushed(x) for x in results]))


def _rounded(op: Op, name: str, count: int, compute: Callable[..., Value], mode: str) -> None:
    _elementwise(op, name, count, lambda *operands: with_rounding(mode, compute, *operands))


@instruction("add float", "sub float", "mul float")
def arithmetic(op: Op) -> None:
    name = op.need(*_ALL)
    _rounded(op, name, 2, getattr(operator, op.name), op.take(*ROUNDINGS[: 1 if name in HALVES else 4]) or "rn")


@instruction("fma", "mad float")
def fused_multiply_add(op: Op) -> None:
    name = op.need(*_ALL)
    if name in HALVES:
        op.need("rn")
        _elementwise(op, name, 3, lambda a, b, c: formats.sum_rounded_to_odd(a * b, c))
    else:
        _rounded(op, name, 3, lambda a, b, c: intrinsic("fma", a, b, c), op.need(*ROUNDINGS))


@instruction("div float")
def divide(op: Op) -> None:
    name = op.need("f32", "f64")
    mode = op.need(*ROUNDINGS, *("approx", "full") * (name == "f32"))
    if mode == "approx":  # a times the reciprocal of b, which is flushed to zero for a huge b
        _elementwise(op, name, 2, lambda a, b: select(abs(b) > 2.0**126, a * (0 / b), a / b))
    else:
        _rounded(op, name, 2, operator.truediv, "rn" if mode == "full" else mode)


@instruction("rcp", "sqrt")
def reciprocal_or_root(op: Op) -> None:
    name, mode = op.need("f32", "f64"), op.need(*ROUNDINGS, "approx")
    compute = (lambda x: 1 / x) if op.name == "rcp" else (lambda x: intrinsic("sqrt", x))
    _rounded(op, name, 1, compute, "rn" if mode == "approx" else mode)


@instruction("rsqrt")
def reciprocal_root(op: Op) -> None:
    op.need("approx")
    _elementwise(op, op.need("f32", "f64"), 1, lambda x: (1 / intrinsic("sqrt", x.to(F64))).to(x.type))


@instruction("ex2", "lg2", "sin", "cos", "tanh")
def transcendental(op: Op) -> None:
    op.need("approx")
    function = {"ex2": "exp2", "lg2": "log2"}.get(op.name, op.name)

    def compute(x: Value) -> Value:
        numbers = Array(F64, scratch(256))
        numbers.all = x
        for lane in set_bits(op.mask):
            numbers[lane] = call_c(function, F64, numbers[lane])
        return numbers.all.to(x.type)

    _elementwise(op, op.need("f32", *HALVES * (op.name in ("ex2", "tanh"))), 1, compute)


def extreme(which: str, a: Value, b: Value, keep_nan: bool = False) -> Value:
    """The "min" or "max", for which -0 is less than +0. A NaN is passed over unless it is to be kept."""
    a_wins = (a < b) | (a == b) & sign_bit(a) if which == "min" else (a > b) | (a == b) & sign_bit(b)
    return select(a_wins | is_nan(a if keep_nan else b), a, b)


@instruction("min float", "max float")
def minimum_or_maximum(op: Op) -> None:
    name, keep_nan = op.need(*_ALL), bool(op.take("NaN"))
    signed_by_xor = op.take("xorsign")
    absolute = op.need("abs") if signed_by_xor else op.take("abs")

    def compute(*operands: Value) -> Value:
        result = fold(lambda a, b: extreme(op.name, a, b, keep_nan), map(abs, operands) if absolute else operands)
        return select(sign_bit(operands[0]) != sign_bit(operands[1]), -result, result) if signed_by_xor else result

    _elementwise(op, name, 3 if len(op) == 4 and name == "f32" else 2, compute)


@instruction("abs float", "neg float")
def change_sign(op: Op) -> None:
    _elementwise(op, op.need(*_ALL), 1, getattr(operator, op.name))


@instruction("copysign")
def copy_sign(op: Op) -> None:
    sign, magnitude = op.sources(op.type("f32", "f64"), 2)
    op[0].write(intrinsic("copysign", magnitude, sign))


@instruction("testp")
def test_property(op: Op) -> None:
    name = op.need("f32", "f64")
    size = abs(op[1].read(type_named(name)))
    subnormal = (size > 0) & (size < formats.least_normal(name))
    tests = {
        "finite": size < float("inf"),
        "infinite": size == float("inf"),
        "number": ~is_nan(size),
        "notanumber": is_nan(size),
        "normal": (size < float("inf")) & ~subnormal,  # the ISA counts zero as normal
        "subnormal": subnormal,
    }
    op[0].write(tests[op.need(*tests)])
