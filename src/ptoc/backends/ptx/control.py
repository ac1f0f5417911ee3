"""Loops and branches. Each is uniform across the warp."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ptoc.backends.ptx.code import Code, Register, register_class
from ptoc.backends.ptx.indices import narrow, widen
from ptoc.backends.ptx.registers import Tile
from ptoc.ir import Block, Op, Value
from ptoc.ir.facts import facts, fits
from ptoc.isa.dtypes import i32

EmitBlock = Callable[[Block, Sequence[Tile]], list[Tile]]  # given its arguments, returns what it yields


def _fresh(code: Code, values: Sequence[Value]) -> list[Tile]:
    return [[code.register(register_class(x.dtype)) for _ in x.layout.offsets(x.shape)] for x in values]


def _assign(code: Code, values: Sequence[Value], targets: Sequence[Tile], sources: Sequence[Tile]) -> None:
    """All at once, so that values may trade places."""
    moves = [
        (register_class(value.dtype), target, source)
        for value, tile, new in zip(values, targets, sources)
        for target, source in zip(tile, new)
        if target != source
    ]
    changed = {target for _, target, _ in moves}
    saved = {source: code.placed(f"mov.{kind}", kind, source) for kind, _, source in moves if source in changed}
    for kind, target, source in moves:
        code.emit(f"mov.{kind}", target, saved.get(source, source))


def loop(code: Code, op: Op, operands: Sequence[Tile], emit_block: EmitBlock) -> list[Tile]:
    body, is_counted = op.blocks[0], op.name == "for"
    is_narrow = is_counted and fits(op.operands[0], i32.limits)
    bits = 32 if is_narrow else 64
    trips = (narrow(code, operands[0][0]) if is_narrow else operands[0][0]) if is_counted else ""
    counter, carried = code.register(f"b{bits}"), _fresh(code, op.results)
    registers: list[Register] = [counter, *(register for tile in carried for register in tile)]
    head, end = code.label("loop"), code.label("done")
    with code.scope(repeats=True) as turn:
        code.belong_here(registers)
        yields = emit_block(body, [[widen(code, counter) if is_narrow else counter], *carried])
        code.location = op.location
        again = None if is_counted else code.placed("mov.pred", "pred", yields.pop(0)[0])
        _assign(code, op.results, carried, yields)
        code.emit(f"add.s{bits}", counter, counter, 1)
        code.emit("bra.uni", None, head, guard=again or code.placed(f"setp.lt.s{bits}", "pred", counter, trips))
    code.belong_here(registers)
    code.emit(f"mov.b{bits}", counter, 0)
    _assign(code, op.results, carried, operands[is_counted:])
    if is_counted and facts(op.operands[0]).low < 1:
        code.emit("bra.uni", None, end, guard=code.pure(f"setp.lt.s{bits}", "pred", trips, 1))
    code.emit(f"{head}:")
    if any(value.is_tile for inner in body.walk() for value in inner.results):
        code.emit(".pragma", None, '"nounroll"')  # a turn is a whole tile's work already
    code.instructions.extend(turn)
    code.emit(f"{end}:")
    return carried


def branch(code: Code, op: Op, condition: Register, emit_block: EmitBlock) -> list[Tile]:
    results, sides = _fresh(code, op.results), []
    for block in op.blocks:
        with code.scope() as side:
            _assign(code, op.results, results, emit_block(block, ()))
        sides.append(side)
    code.location = op.location
    otherwise, end = code.label("else"), code.label("join")
    code.emit("bra.uni", None, otherwise, guard=f"!{condition}")
    code.instructions.extend(sides[0])
    code.emit("bra.uni", None, end, guard=bool(sides[1]))
    code.emit(f"{otherwise}:")
    code.instructions.extend(sides[1])
    code.emit(f"{end}:")
    return results
