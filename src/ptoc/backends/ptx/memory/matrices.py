"""ldmatrix and stmatrix, which move four 8 x 16-byte matrices between shared memory and tensor-core fragments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ptoc.backends.ptx.code import Address, Code, Register
from ptoc.backends.ptx.indices import weighted_digits
from ptoc.backends.ptx.memory import shared
from ptoc.backends.ptx.memory.shared import Buffer
from ptoc.backends.ptx.registers import pack, unpack
from ptoc.ir.layout import CHUNK_BYTES, Digit, Layout, Offset
from ptoc.isa.dtypes import boolean

Word = tuple[Offset, ...]  # the elements of one 32-bit register


def read(code: Code, buffer: Buffer, layout: Layout, offsets: Sequence[Offset]) -> dict[Offset, Register]:
    """As `shared.read`, by ldmatrix wherever it serves."""
    held: dict[Offset, Register] = {}
    for words, form, address in _transfers(code, buffer, layout, offsets):
        registers = tuple(code.register("b32") for _ in words)
        code.emit(f"ldmatrix.{form}", registers, address, is_removable=True)
        for word, register in zip(words, registers):
            held.update(zip(word, unpack(code, register, 32, buffer.value.dtype.bits)))
    return held | shared.read(code, buffer, layout, [offset for offset in offsets if offset not in held])


def write(code: Code, buffer: Buffer, layout: Layout, held: dict[Offset, Register]) -> None:
    """As `shared.write`, by stmatrix wherever it serves."""
    rest = dict(held)
    for words, form, address in _transfers(code, buffer, layout, list(held)) if not layout.along(None) else ():
        registers = tuple(pack(code, [rest.pop(offset) for offset in word], buffer.value.dtype.bits) for word in words)
        code.emit(f"stmatrix.{form}", None, address, registers)
    shared.write(code, buffer, layout, rest)


def _transfers(
    code: Code, buffer: Buffer, layout: Layout, offsets: Sequence[Offset]
) -> Iterator[tuple[list[Word], str, Address]]:
    shape, storage, size = buffer.value.shape, buffer.value.storage, buffer.value.dtype.bytes
    major, depth, side = storage.major(shape, size), layout.digits[0].axis, layout.digits[2].axis
    if size > 4 or buffer.value.dtype is boolean or major is None or depth is None or side is None or depth == side:
        return
    count = 4 // size
    fragment = (Digit(depth, count), Digit(depth, 2 * count), *(Digit(side, 1 << bit) for bit in range(3)))
    steps = [storage.first_column, *(step for axis, step in enumerate(storage.columns) if axis != major)]
    is_transposed = major == side and size == 2
    if layout.lanes != fragment or not (major == depth or is_transposed) or any(step % CHUNK_BYTES for step in steps):
        return
    # Eight lanes give the rows of one matrix. Transposed, those run along the axis of the first two lanes.
    rows = [_step(len(shape), depth if is_transposed else side, 1 << bit) for bit in range(3)]
    warps = [_step(len(shape), digit.axis, digit.stride) for digit in layout.warps]
    reach = [layout.reach(axis) + (count - 1) * (axis == depth) for axis in range(len(shape))]
    firsts = [
        at for at in offsets if at[depth] % count == 0 and all(map(int.__lt__, map(int.__add__, at, reach), shape))
    ]
    for group in _groups(_in_operand_order(firsts, depth, side)):
        moves = [
            _difference(group[1 << bit], group[0]) if len(group) > 1 << bit else (0,) * len(shape) for bit in (0, 1)
        ]
        places = [storage.place(move) for move in (*rows, *moves, *warps)]
        row, column = (weighted_digits(code, layout, [place[part] for place in places]) for part in (0, 1))
        words = [tuple((*at[:depth], at[depth] + i, *at[depth + 1 :]) for i in range(count)) for at in group]
        form = f"sync.aligned.m8n8.x{len(group)}{'.trans' * is_transposed}.shared.b16"
        yield words, form, buffer.address(code, (row, column), group[0])


def _step(rank: int, axis: int | None, stride: int) -> Offset:
    return tuple(stride * (other == axis) for other in range(rank))


def _difference(a: Offset, b: Offset) -> Offset:
    return tuple(map(int.__sub__, a, b))


def _in_operand_order(firsts: list[Offset], depth: int, side: int) -> list[Offset]:
    """In blocks of 2 x 2, in the order in which mma takes its registers, so that none has to be moved."""
    sides, depths = ({at: i for i, at in enumerate(sorted({first[a] for first in firsts}))} for a in (side, depth))

    def order(at: Offset) -> tuple[object, ...]:
        (s, s_low), (d, d_low) = divmod(sides[at[side]], 2), divmod(depths[at[depth]], 2)
        others = [step for axis, step in enumerate(at) if axis not in (depth, side)]
        return others, s, d, *((d_low, s_low) if depth > side else (s_low, d_low))

    return sorted(firsts, key=order)


def _groups(firsts: list[Offset]) -> Iterator[list[Offset]]:
    """Runs of four, two or one matrix, whose places are a sum of one step for each bit of their number."""
    at = 0
    while at < len(firsts):
        group = firsts[at : at + 4]
        is_square = len(group) == 4 and _difference(group[3], group[2]) == _difference(group[1], group[0])
        group = group if is_square else group[:2]
        if any(step < 0 for other in group for step in _difference(other, group[0])):
            group = group[:1]
        yield group
        at += len(group)
