"""The matrix instructions behind CUDA's `wmma` namespace.

The ISA hides which lane holds which element. Here a fragment is a grid of tiles of 8 rows, taken column by column,
and each tile is laid out as an accumulator of mma is. A register that the type has to spare repeats an earlier one.
"""

from __future__ import annotations

from typing import NamedTuple

from ptoc.emulator.instructions import formats
from ptoc.emulator.instructions.handler import Op, Operand, instruction, type_named
from ptoc.emulator.instructions.mma import (
    accumulator_types,
    add_integers,
    input_element,
    multiply_add,
    read_as_warp,
    take_shape,
)
from ptoc.emulator.machine import memory, shadow
from ptoc.emulator.machine.memory import Use
from ptoc.emulator.machine.state import lane_numbers
from ptoc.emulator.native.control import Variable, below, scratch
from ptoc.emulator.native.structs import Array
from ptoc.emulator.native.values import S32, U32, U64, Type, Value, constant, copy, load, store

_INPUTS = ("f16", "bf16", "tf32", "s8", "u8", "f64")
_ACCUMULATORS = ("f16", "f32", "s32", "f64")
_SHAPES = {"tf32": [(16, 16, 8)], "f64": [(8, 8, 4)], "": [(16, 16, 16), (32, 8, 16), (8, 32, 16)]}


class _Fragment(NamedTuple):
    name: str
    rows: int
    columns: int
    role: str  # a, b, c or d

    @property
    def element(self) -> Type:
        return type_named(self.name).unsigned

    @property
    def held(self) -> int:
        """How many elements a lane holds."""
        return self.rows * self.columns // 32

    def position(self, index: Value) -> tuple[Value, Value]:
        """The row and column of each lane's element."""
        if self.role == "b":  # it is held transposed
            columns, rows = _Fragment(self.name, self.columns, self.rows, "a").position(index)
            return rows, columns
        pair, bands = min(self.columns // 4, 2), self.rows // 8
        tile = index // pair
        return tile % bands * 8 + lane_numbers() // 4, (tile // bands * 4 + lane_numbers() % 4) * pair + index % pair

    def registers(self, operand: Operand) -> list[Operand]:
        spare = self.name == "f16" and self.role in "ab"
        return operand.elements(8 if spare else self.held * min(self.element.size, 4) // 4)

    def buffer(self) -> Array:
        """Room for every lane's first element, then every lane's second, and so on."""
        return Array(self.element, scratch(32 * self.held * self.element.size))

    def read(self, operand: Operand) -> Array:
        elements, packed = self.buffer(), max(4 // self.element.size, 1)
        words = [each.read(U64 if self.name == "f64" else U32) for each in self.registers(operand)]
        for index in range(self.held):
            elements.from_index(32 * index).all = words[index // packed] >> index % packed * self.element.bits
        return elements

    def write(self, operand: Operand, elements: Array) -> None:
        packed, word = max(4 // self.element.size, 1), U64 if self.name == "f64" else U32
        for number, register in enumerate(self.registers(operand)):
            parts = [elements.from_index((number * packed + part) % self.held * 32).all for part in range(packed)]
            shifted = (part.to(word) << index * self.element.bits for index, part in enumerate(parts))
            register.write(sum(shifted, constant(0, word)))

    def widen(self, bits: Value) -> Value:
        if self.name in ("f32", "s32", "f64"):
            return bits.view(type_named(self.name))
        return input_element(self.name, bits.to(U32), 0)


def _fragment(op: Op, role: str, name: str, shape: tuple[int, ...]) -> _Fragment:
    every_shape = [each for shapes in _SHAPES.values() for each in shapes]
    if shape not in (_SHAPES.get(name, _SHAPES[""]) if role in "ab" else every_shape):
        op.unsupported("there is no such shape for these types")
    m, n, k = shape
    return _Fragment(name, k if role == "b" else m, k if role == "a" else n, role)


@instruction("wmma.load", "wmma.store")
def move_fragment(op: Op) -> None:
    op.wait_for_whole_warp()
    warp, loading = op.warp, op.name == "wmma.load"
    role, by_rows = op.need(*"abc" if loading else "d"), op.need("row", "col") == "row"
    fragment = _fragment(op, role, op.need(*_INPUTS if role in "ab" else _ACCUMULATORS), take_shape(op))
    space, size = op.space("global", "shared"), fragment.element.size
    start = op[int(loading)].place(space)
    stride = op[2].read(U32) if len(op) > 2 else constant(fragment.columns if by_rows else fragment.rows, U32)
    template = "uses a matrix at {place} whose start or stride is not a multiple of 16 bytes"
    op.fail_if((start | stride * size) % 16 != 0, "misaligned", template, start)
    elements = fragment.buffer() if loading else fragment.read(op[1])
    for index in below(fragment.held):
        outer, inner = fragment.position(index)[:: 1 if by_rows else -1]
        places = start + (outer.to(U64) * stride + inner) * size
        hosts = memory.locate(warp, op.mask, places, size, space, Use.READ if loading else Use.WRITE)
        if loading:
            read_as_warp(warp, 32, size)
        shadow.begin(warp)
        for lane in below(32):
            own = elements.from_index(32 * index + lane).address
            if loading:
                copy(own, hosts[lane], size)
            else:
                shadow.store(warp, lane, own, size)
    if loading:
        fragment.write(op[0], elements)


def _dense(fragment: _Fragment, operand: Operand) -> tuple[Type, Value]:
    """The type and address of a row-major copy, widened."""
    elements, matrix = fragment.read(operand), scratch(8 * 32 * fragment.held)
    for index in below(fragment.held):
        numbers, (rows, columns) = fragment.widen(elements.from_index(32 * index).all), fragment.position(index)
        for lane in below(32):
            store(matrix + (rows * fragment.columns + columns)[lane] * numbers.type.size, numbers[lane])
    return numbers.type, matrix


@instruction("wmma.mma")
def multiply_fragments(op: Op) -> None:
    op.wait_for_whole_warp()
    op.need("row", "col")
    op.need("row", "col")
    m, n, k = shape = take_shape(op)
    saturating, d_name = bool(op.take("satfinite")), op.need(*_ACCUMULATORS)
    op.take("rn")
    a_name, b_name = (op.need(*_INPUTS), op.need(*_INPUTS)) if len(op.modifiers) > 1 else ("f16", "f16")
    allowed = accumulator_types(op, a_name, b_name)
    c, d = _fragment(op, "c", op.need(*allowed), shape), _fragment(op, "d", d_name, shape)
    if d_name not in allowed:
        op.unsupported("these types do not accumulate in that one")
    type, a = _dense(_fragment(op, "a", a_name, shape), op[1])
    _, b = _dense(_fragment(op, "b", b_name, shape), op[2])
    products = Array(type, scratch(m * n * type.size), n)
    for row in below(m):
        total = Variable(constant([0] * n, type))
        for depth in below(k):
            left = Array(type, a)[row * k + depth].repeated(n)
            total.value = multiply_add(left, load(type, b + depth * n * type.size, n), total.value)
        products.from_index(row * n).all = total.value
    addends, results, own = c.read(op[3]), d.buffer(), Array(type, scratch(256))
    for index in below(d.held):
        rows, columns = d.position(index)
        for lane in below(32):
            own[lane] = products[(rows * n + columns)[lane]]
        old = c.widen(addends.from_index(32 * index).all)
        new = add_integers(old, own.all, saturating) if type == S32 else formats.pack(d_name, [old + own.all])
        results.from_index(32 * index).all = new.view(d.element)
    d.write(op[0], results)
    op.machine.tensor_flops += 2 * m * n * k
