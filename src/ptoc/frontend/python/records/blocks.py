"""Finds the elements of an AoSoA array in its blocks. Until then, each leaf is accessed as if it were dense."""

from __future__ import annotations

from math import prod

from ptoc.ir.arguments import ADDRESS_LIMIT, arrays
from ptoc.ir.builder import Builder
from ptoc.ir.core import Block, Function, Op, Shape, Value
from ptoc.ir.facts import multiple
from ptoc.ir.ops import ACCESSES, Access, View
from ptoc.records.layout import Storage, parameter_of


def place_in_blocks(function: Function) -> None:
    blocked = {name: x.record for name, x in arrays(function).items() if x.record and x.record.form == "AoSoA"}
    pointers = {op.attrs["source"].argument: op.result for op in function.body.ops if _is_pointer(op)}

    def visit(block: Block) -> None:
        ops, block.ops = block.ops, []
        for op in ops:
            for inner in op.blocks:
                visit(inner)
            name = str(View.of(op.operands[0]).array) if op.name in ACCESSES else ""
            if storage := blocked.get(parameter_of(name)):
                _place(Builder(block), op, storage, pointers[name])
            else:
                block.ops.append(op)

    if blocked:
        visit(function.body)


def _is_pointer(op: Op) -> bool:
    return op.name == "param" and "array" in op.attrs


def _place(b: Builder, op: Op, storage: Storage, pointer: Value) -> None:
    """Emits the real access. What read the old one's result goes on reading it, as a reshape of the new."""
    b.location = op.location
    access, shape, block = Access.of(op.operands), op.attrs["shape"], storage.type.block(storage.block)
    view = View.of(access.view)
    each = prod(block.fields[block.names.index(str(view.array).partition(".")[2])].shape)
    is_in_order = len(shape) == 1 and view.strides[0].constant == 1 and view.pointer.constant == 0
    if is_in_order and not access.origin[0].shape and multiple(access.origin[0]) % each == shape[0] % each == 0:
        shape = shape[0] // each, each
        access = _in_whole_blocks(b, access, shape, pointer, block.size)
    else:
        access = _one_by_one(b, access, shape, pointer, block.size, each)
    operands = [*access.operands, *(_reshaped(b, x, shape) for x in op.operands[3 + len(op.attrs["shape"]) :])]
    attrs = op.attrs | {"shape": shape, "inside": (True,) * len(shape)}
    placed = b.emit(op.name, operands, [x.type._replace(shape=shape) for x in op.results], attrs)
    if placed:
        op.name, op.operands, op.attrs = "reshape", list(placed), {}
        b.block.ops.append(op)


def _in_whole_blocks(b: Builder, access: Access, shape: Shape, pointer: Value, block_bytes: int) -> Access:
    """A tile of [blocks, elements], which can move in vectors."""
    view, dtype, (first,) = View.of(access.view), access.view.dtype, access.origin
    index = b.add(b.add(first, b.mul(b.iota(shape, 0), shape[1])), b.iota(shape, 1))
    mask = b.map("and", _reshaped(b, access.mask, shape), _is_inside(b, index, view.extents[0]))
    blocks = b.view(dtype, pointer, [ADDRESS_LIMIT, shape[1]], [block_bytes, dtype.bytes], view.array)
    return Access(blocks, [b.map("div", first, shape[1]), b.const(0)], mask, _reshaped(b, access.data, shape))


def _one_by_one(b: Builder, access: Access, shape: Shape, pointer: Value, block_bytes: int, each: int) -> Access:
    """A gather or scatter. The leaf has `each` elements in a block."""
    view, dtype = View.of(access.view), access.view.dtype
    number, mask = view.pointer, access.mask
    for axis, (at, extent, step) in enumerate(zip(access.origin, view.extents, view.strides)):
        index = at if at.shape else b.add(at, b.iota(shape, axis))
        number, mask = b.add(number, b.mul(index, step)), b.map("and", mask, _is_inside(b, index, extent))
    number, others = b.map("max", number, 0), len(shape) - 1
    index = b.add(number, b.mul(b.map("div", number, each), block_bytes // dtype.bytes - each))
    elements = b.view(dtype, pointer, [*shape[:-1], ADDRESS_LIMIT], [0] * others + [dtype.bytes], view.array)
    return Access(elements, [b.const(0)] * others + [index], mask, access.data)


def _is_inside(b: Builder, index: Value, extent: Value) -> Value:
    return b.map("and", b.map("ge", index, 0), b.map("lt", index, extent))


def _reshaped(b: Builder, x: Value, shape: Shape) -> Value:
    return b.reshape(x, shape if x.type.size > 1 else (1,) * len(shape)) if x.shape else x
