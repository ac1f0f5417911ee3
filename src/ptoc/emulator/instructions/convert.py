"""cvt: between integers and floats of every width."""

from __future__ import annotations

from ptoc.emulator.instructions import formats
from ptoc.emulator.instructions.floats import ROUNDINGS
from ptoc.emulator.instructions.formats import FORMATS, HALVES, is_nan
from ptoc.emulator.instructions.handler import INTEGERS, Op, instruction, type_named
from ptoc.emulator.native.control import with_rounding
from ptoc.emulator.native.values import F64, U32, Type, Value, clamp, maximum, select

_INTEGERS = ("u8", "s8", *INTEGERS)
_FLOATS = ("f32", "f64", "tf32", "e4m3x2", "e5m2x2", *HALVES)
_TO_INTEGER = tuple(f"{mode}i" for mode in ROUNDINGS)


@instruction("cvt")
def convert(op: Op) -> None:
    target, source = op.need(*_INTEGERS, *_FLOATS), op.need(*_INTEGERS, *_FLOATS)
    if source in _INTEGERS and target in _INTEGERS:
        a, type = op[1].read(type_named(source), wider=True), type_named(target)
        if op.take("sat"):
            a = clamp(a, max(type.lowest, a.type.lowest), min(type.highest, a.type.highest))
        op[0].write(a.to(type), wider=True)
        return
    flushing = op.take("ftz")
    if source in _INTEGERS:
        if target not in ("f16", "bf16", "f32", "f64"):
            op.unsupported("these types do not convert")
        mode = op.need(*ROUNDINGS)
        numbers = [_from_integer(op[1].read(type_named(source), wider=True), target, mode)]
    else:
        operands = (2, 1) if "x2" in target and "x2" not in source else (1,)  # the first source is the upper half
        numbers = [x for n in operands for x in formats.unpack(source, op[n].read(type_named(source), wider=True))]
        if source == "tf32" or len(numbers) != 1 + ("x2" in target):
            op.unsupported("these types do not convert")
        if flushing and source == "f32":
            numbers = [formats.flush(x, formats.least_normal("f32")) for x in numbers]
        if target in _INTEGERS:
            op.take("sat")
            whole = formats.round_to_integer(numbers[0], op.need(*_TO_INTEGER)[:2])
            op[0].write(_to_integer(whole, type_named(target)), wider=True)
            return
        if source == target and (whole_mode := op.take(*_TO_INTEGER)):
            numbers = [formats.round_to_integer(x, whole_mode[:2]) for x in numbers]
        choices = (*ROUNDINGS, "rna") if target == "tf32" else ROUNDINGS
        narrows = target == "tf32" or type_named(target).bits < type_named(source).bits * len(operands)
        mode = op.need(*choices) if narrows else op.take(*choices) or "rn"
    if target in ("f32", "f64"):
        numbers = [with_rounding(mode, lambda x: x.to(type_named(target)), numbers[0])]
    if flushing and target == "f32":
        numbers = [formats.flush(numbers[0], formats.least_normal("f32"))]
    if op.take("sat"):
        numbers = [formats.saturate(x) for x in numbers]
    if op.take("relu"):
        numbers = [select(x <= 0, 0, x) for x in numbers]
    finite = op.need("satfinite") if target.startswith("e") else op.take("satfinite")
    op[0].write(formats.pack(target, numbers, mode, bool(finite)), wider=True)


def _from_integer(a: Value, target: str, mode: str) -> Value:
    if a.type.bits < 64:
        return a.to(F64)
    if target in FORMATS:
        return formats.sum_rounded_to_odd((a & -(1 << 32)).to(F64), a.to(U32).to(F64))
    return select(a == 0, 0, with_rounding(mode, lambda x: x.to(type_named(target)), a))


def _to_integer(whole: Value, type: Type) -> Value:
    """Saturates. NaN gives 0, unless either type has 64 bits: then it gives the top bit alone."""
    too_large = whole >= type.highest + 1
    inside = select(too_large, 0, maximum(whole, type.lowest)).to(type)
    of_nan = 1 << type.bits - 1 if 64 in (type.bits, whole.type.bits) else 0
    return select(is_nan(whole), of_nan, select(too_large, type.highest, inside))


@instruction("cvt.pack.sat")
def convert_and_pack(op: Op) -> None:
    type = op.type("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2")
    high, low = (clamp(x, type.lowest, type.highest) & (1 << type.bits) - 1 for x in op.sources(op.type("s32"), 2))
    packed = high << type.bits | low
    op[0].write(packed if type.bits == 16 else packed | op[3].read(op.type("b32")) << 2 * type.bits)
