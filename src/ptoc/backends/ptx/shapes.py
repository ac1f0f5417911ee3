"""Operations that rearrange a tile. Layouts were chosen so that each only renames registers."""

from __future__ import annotations

from collections.abc import Sequence

from ptoc.backends.ptx.code import Code, Register
from ptoc.backends.ptx.indices import add, coordinate, widen
from ptoc.backends.ptx.registers import Tile, broadcast, by_offset, unpack
from ptoc.ir import Op
from ptoc.ir.builder import resized
from ptoc.ir.layout import Offset

REARRANGEMENTS = ("broadcast", "reshape", "transpose", "slice", "concat", "split_bits")


def rearrange(code: Code, op: Op, tiles: Sequence[Tile]) -> Tile:
    source, result, axis = op.operands[0], op.result, op.attrs.get("axis", 0)
    offsets = result.layout.offsets(result.shape)
    match op.name:
        case "broadcast":
            return broadcast(source, tiles[0], result.layout, result.shape)
        case "reshape":  # under both shapes, registers are in row-major order
            return tiles[0]
        case "split_bits":
            return [part for word in tiles[0] for part in unpack(code, word, source.dtype.bits, result.dtype.bits)]
        case "transpose":
            order = op.attrs["order"]
            held = {tuple(at[a] for a in order): register for at, register in by_offset(source, tiles[0]).items()}
            return [held[offset] for offset in offsets]
        case "slice":
            held = by_offset(source, tiles[0])
            return [held[resized(at, axis, op.attrs["start"] + at[axis] * op.attrs["step"])] for at in offsets]
    joined: dict[Offset, Register] = {}
    start = 0
    for part, tile in zip(op.operands, tiles):
        joined |= {resized(at, axis, at[axis] + start): register for at, register in by_offset(part, tile).items()}
        start += part.shape[axis]
    return [joined[offset] for offset in offsets]


def iota(code: Code, op: Op) -> Tile:
    result, axis = op.result, op.attrs["axis"]
    own = coordinate(code, result.layout, axis)
    indices = (add(code, own, offset[axis]) for offset in result.layout.offsets(result.shape))
    registers = [code.constant(index) if isinstance(index, int) else index for index in indices]
    if result.dtype.bits == 32:
        return registers
    return [widen(code, r) if result.dtype.bits == 64 else code.pure("cvt.u16.u32", "b16", r) for r in registers]
