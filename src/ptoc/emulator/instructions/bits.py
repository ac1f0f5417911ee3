"""Moves, logic, shifts and bit fields."""

from __future__ import annotations

import operator

from ptoc.emulator.instructions.handler import BITS, INTEGERS, Op, instruction
from ptoc.emulator.native.control import Variable, below
from ptoc.emulator.native.values import (
    S32,
    U32,
    U64,
    Type,
    Value,
    constant,
    count_ones,
    intrinsic,
    leading_zeros,
    maximum,
    minimum,
    select,
)

# The selectors that each mode of prmt stands for, by the low two bits of its third source.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _shift_left(a: Value, amount: Value) -> Value:
    return select(amount < a.type.bits, a << (amount & a.type.bits - 1).to(a.type), 0)


def _shift_right(a: Value, amount: Value) -> Value:
    shifted = a >> minimum(amount, a.type.bits - 1).to(a.type)
    return shifted if a.type.kind == "s" else select(amount < a.type.bits, shifted, 0)


def _ones(count: Value, type: Type) -> Value:
    return ~_shift_left(constant(-1, type.unsigned), count)


@instruction("mov")
def move(op: Op) -> None:
    type = op.type("pred", "f32", "f64", *BITS, *INTEGERS)
    packed = next((operand for operand in (op[0], op[1]) if operand.shape.kind == "vector"), None)
    if packed is None:
        op[0].write(op[1].read(type))
        return
    count = len(packed.items)
    if count not in (1, 2, 4) or type.bits < 8 * count:
        packed.reject("must hold two or four elements of at least 8 bits")
    type, part = type.unsigned, Type("u", type.bits // count)
    if packed.number == 0:
        whole = op[1].read(type)
        for index, item in enumerate(packed.items):
            item.write((whole >> index * part.bits).to(part))
    else:
        pieces = (item.read(part).to(type) << index * part.bits for index, item in enumerate(packed.items))
        op[0].write(sum(pieces, constant(0, type)))


@instruction("and", "or", "xor")
def logic(op: Op) -> None:
    op[0].write(getattr(operator, f"__{op.name}__")(*op.sources(op.type("pred", *BITS), 2)))


@instruction("not")
def invert(op: Op) -> None:
    op[0].write(~op[1].read(op.type("pred", *BITS)))


@instruction("cnot")
def logical_not(op: Op) -> None:
    type = op.type(*BITS)
    op[0].write((op[1].read(type) == 0).to(type))


@instruction("lop3")
def lookup_logic(op: Op) -> None:
    a, b, c = op.sources(op.type("b32"), 3)
    table, result = op[4].fixed(*range(256)), constant(0, U32)
    for row in range(8):
        if table >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    op[0].write(result)


@instruction("shl")
def shift_left(op: Op) -> None:
    op[0].write(_shift_left(op[1].read(op.type(*BITS)), op[2].read(U32)))


@instruction("shr")
def shift_right(op: Op) -> None:
    op[0].write(_shift_right(op[1].read(op.type(*BITS, *INTEGERS)), op[2].read(U32)))


@instruction("shf")
def funnel_shift(op: Op) -> None:
    low, high, amount = op.sources(op.type("b32"), 3)
    amount = minimum(amount, 32) if op.need("clamp", "wrap") == "clamp" else amount & 31
    both = high.to(U64) << 32 | low
    op[0].write((both << amount >> 32 if op.need("l", "r") == "l" else both >> amount).to(U32))


@instruction("popc", "clz")
def count_bits(op: Op) -> None:
    op[0].write((count_ones if op.name == "popc" else leading_zeros)(op[1].read(op.type("b32", "b64"))).to(U32))


@instruction("brev")
def reverse_bits(op: Op) -> None:
    op[0].write(intrinsic("bitreverse", op[1].read(op.type("b32", "b64"))))


@instruction("bfind")
def find_highest_bit(op: Op) -> None:
    a = op[1].read(op.type("u32", "u64", "s32", "s64"))
    a = select(a < 0, ~a, a)
    zeros = leading_zeros(a).to(U32)
    op[0].write(select(a == 0, -1, zeros if op.take("shiftamt") else a.type.bits - 1 - zeros))


@instruction("fns")
def find_nth_set_bit(op: Op) -> None:
    mask, base, offset = op[1].read(op.type("b32")), op[2].read(U32), op[3].read(S32)
    wanted, found = Variable(maximum(abs(offset), 1)), Variable(constant([-1] * 32, U32))
    for distance in below(32):
        position = select(offset < 0, base - distance, base + distance)
        hit = (_shift_right(mask, position) & 1 != 0) & ((offset != 0) | (distance == 0))
        wanted.value -= hit.to(S32)
        found.value = select(hit & (wanted.value == 0), position, found.value)
    op[0].write(found.value)


@instruction("bfe")
def extract_field(op: Op) -> None:
    type = op.type("u32", "u64", "s32", "s64")
    a, start, length = op[1].read(type), op[2].read(U32) & 255, op[3].read(U32) & 255
    inside = _ones(length, type)
    field = _shift_right(a, start) & inside
    if type.kind == "s":
        negative = (length != 0) & (_shift_right(a, start + length - 1) & 1 != 0)
        field = select(negative, field | ~inside, field)
    op[0].write(field)


@instruction("bfi")
def insert_field(op: Op) -> None:
    type = op.type("b32", "b64")
    field, base = op.sources(type, 2)
    start, length = op[3].read(U32) & 255, op[4].read(U32) & 255
    inside = _shift_left(_ones(length, type), start)
    op[0].write(base & ~inside | _shift_left(field, start) & inside)


@instruction("bmsk")
def bit_mask(op: Op) -> None:
    start, length = op.sources(op.type("b32"), 2)
    if op.need("clamp", "wrap") == "wrap":
        start, length = start & 31, length & 31
    op[0].write(_shift_left(_ones(length, U32), start))


@instruction("szext")
def extend(op: Op) -> None:
    a, length = op[1].read(op.type("u32", "s32")), op[2].read(U32)
    spare = 32 - (minimum(length, 32) if op.need("clamp", "wrap") == "clamp" else length & 31)
    op[0].write(_shift_right(_shift_left(a, spare), spare))


@instruction("prmt")
def permute_bytes(op: Op) -> None:
    low, high, selectors = op.sources(op.type("b32"), 3)
    if mode := op.take(*_PERMUTATIONS):
        table = sum(selector << 16 * index for index, selector in enumerate(_PERMUTATIONS[mode]))
        selectors = (constant(table, U64) >> (selectors & 3) * 16).to(U32)
    result = constant(0, U32)
    for index in range(4):
        selector = selectors >> 4 * index
        byte = select(selector & 4 != 0, high, low).bit_field((selector & 3) * 8, 8)
        result |= select(selector & 8 != 0, (byte >> 7) * 255, byte) << 8 * index
    op[0].write(result)
