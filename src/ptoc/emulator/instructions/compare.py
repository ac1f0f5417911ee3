"""Comparison and selection."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ptoc.emulator.instructions import formats
from ptoc.emulator.instructions.formats import HALVES, is_nan
from ptoc.emulator.instructions.handler import BITS, INTEGERS, Op, instruction, type_named
from ptoc.emulator.native.values import BOOL, F32, Value, constant, select

_PLAIN = (*BITS, *INTEGERS, "f32", "f64")
_ORDERED = ("eq", "ne", "lt", "le", "gt", "ge")
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def _compare(op: Op, name: str) -> list[Value]:
    """One result for each element of the type."""
    a, b = op.sources(type_named(name), 2)
    if name in (*BITS, *INTEGERS):
        relation = op.need(*_ORDERED[: 2 if name in BITS else 6], *(_UNSIGNED if name[0] == "u" else ()))
        return [getattr(operator, _UNSIGNED.get(relation, relation))(a, b)]
    relation = op.need(*_ORDERED, *(f"{each}u" for each in _ORDERED), "num", "nan")
    flushing = op.take("ftz")

    def holds(x: Value, y: Value) -> Value:
        if flushing:
            x, y = (formats.flush(each, formats.least_normal(name)) for each in (x, y))
        unordered = is_nan(x) | is_nan(y)
        if relation in ("num", "nan"):
            return unordered if relation == "nan" else ~unordered
        result = getattr(operator, relation[:2])(x, y)
        return result | unordered if relation.endswith("u") else result & ~unordered

    return list(map(holds, formats.unpack(name, a), formats.unpack(name, b)))


def _combiner(op: Op) -> Callable[[Value], Value]:
    if not (how := op.take("and", "or", "xor")):
        return lambda result: result
    other = op[3].read(BOOL)
    return lambda result: getattr(operator, f"__{how}__")(result, other)


@instruction("setp")
def set_predicate(op: Op) -> None:
    results, combine = _compare(op, op.need(*_PLAIN, *HALVES)), _combiner(op)
    for destination, result in zip(op[0].pair(), [*results, ~results[0]]):
        destination.write(combine(result))


@instruction("set")
def set_register(op: Op) -> None:
    name = op.need("u16", "s16", "u32", "s32", "f32", *HALVES)
    results, combine, type = _compare(op, op.need(*_PLAIN, *HALVES)), _combiner(op), type_named(name).unsigned
    width = type.bits // len(results)
    true = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}.get(name.partition("x")[0], (1 << width) - 1)
    parts = (combine(result).to(type) * (true << width * index) for index, result in enumerate(results))
    op[0].write(sum(parts, constant(0, type)))


@instruction("selp")
def select_by_predicate(op: Op) -> None:
    op[0].write(select(op[3].read(BOOL), *op.sources(op.type(*_PLAIN), 2)))


@instruction("slct")
def select_by_sign(op: Op) -> None:
    type, sign = op.type(*_PLAIN), op[3].read(op.type("s32", "f32"))
    if sign.type == F32 and op.take("ftz"):
        sign = formats.flush(sign, formats.least_normal("f32"))
    op[0].write(select(sign >= 0, *op.sources(type, 2)))
