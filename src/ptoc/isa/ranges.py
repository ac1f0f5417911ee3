"""B.SUBVIEW and B.ASSEMBLE: which elements a range of CELLs stands for."""

from __future__ import annotations

from typing import NamedTuple

from ptoc.isa.bundles import Sum
from ptoc.isa.schema import Operands, differ, exceeds
from ptoc.isa.tiles import CELL, EITHER_M, N8, ND, Descriptor, Number, known

MAX_OFFSET = 2047


class Window(NamedTuple):
    """A tile that is part of another, and where in that one it starts."""

    tile: Descriptor
    row: Number
    column: Number
    offset: Number  # in CELLs


def _offset(o: Operands, written: Sum, role: str) -> Number:
    offset = o.compute("add", o.read(written.register), written.offset)
    if known(offset) and not 0 <= offset <= MAX_OFFSET:
        o.refuse(f"an offset counts 0..{MAX_OFFSET} CELLs, and this one is {offset}", role)
    return offset


def subview(o: Operands, role: str, parent: Descriptor) -> Window:
    source = o.bundle.sources[role]
    assert source.subview is not None
    offset, size = _offset(o, source.subview.offset, role), source.subview.size
    if source.is_shared:
        return _view_of_rows(o, role, parent, offset, size)
    if not parent.is_cube:
        o.refuse(f"B.SUBVIEW of a Local tile needs a CUBE layout, and {source} has {parent.layout}", role)
    row, column = _cell_origin(o, parent, offset)
    if known(column, parent.columns) and column >= parent.columns:
        o.refuse(f"CELL {offset} lies outside {source}, which has {parent.columns} valid columns", role)
    height, width = parent.cell_shape
    height, width = (height * size // CELL, width) if parent.layout == N8 else (height, width * size // CELL)
    rows = o.compute("min", o.compute("sub", parent.rows, row), height)
    columns = o.compute("min", o.compute("sub", parent.columns, column), width)
    keeps_layout = o.bundle.operation.family in ("matrix", "permute", "shuffle", "pack", "unpack") and role != "bias"
    keeps_layout |= o.bundle.data.layout[0] == parent.layout
    tile = Descriptor(parent.dtype, parent.layout if keeps_layout else ND, size, rows, columns, width)
    return Window(tile, row, column, offset)


def _cell_origin(o: Operands, tile: Descriptor, offset: Number) -> tuple[Number, Number]:
    if tile.layout == EITHER_M:
        o.refuse("a range of a tile whose layout depends on a run-time row count is not supported yet")
    height, width = tile.cell_shape
    if tile.layout != N8 and exceeds(tile.rows, height):
        o.refuse(f"a range of a {tile.layout} tile with more than {height} rows is not supported yet")
    if tile.layout != N8:
        return 0, o.compute("mul", offset, width)
    in_block = o.divide_up(tile.rows, height)
    row, block = o.compute("rem", offset, in_block), o.compute("div", offset, in_block)
    return o.compute("mul", row, height), o.compute("mul", block, width)


def _byte_origin(o: Operands, role: str, tile: Descriptor, offset: Number) -> tuple[Number, Number]:
    if tile.layout != ND:
        o.refuse(f"a range of a tile with layout {tile.layout} is not supported yet; ND and CUBE tiles have them", role)
    first = o.compute("mul", offset, CELL * 8 // tile.bits)
    return o.compute("div", first, tile.width), o.compute("rem", first, tile.width)


def _view_of_rows(o: Operands, role: str, parent: Descriptor, offset: Number, size: int) -> Window:
    source, count = o.bundle.sources[role], size * 8 // parent.bits
    if known(offset) and offset * CELL + size > parent.capacity:
        o.refuse(f"bytes {offset * CELL}..{offset * CELL + size} leave {source}, which has {parent.capacity}", role)
    row, column = _byte_origin(o, role, parent, offset)
    width = o.compute("min", parent.width, count)
    if exceeds(o.compute("add", column, width), parent.width):
        o.refuse(f"a view of {source} must be part of one row, or whole rows; this starts at column {column}", role)
    rows = o.compute("min", o.compute("sub", parent.rows, row), o.compute("div", count, width))
    columns = o.compute("min", o.compute("sub", parent.columns, column), width)
    if exceeds(1, rows) or exceeds(1, columns):
        o.refuse(f"the view at CELL {offset} holds none of the valid elements of {source}", role)
    return Window(Descriptor(parent.dtype, ND, size, rows, columns, width), row, column, offset)


def piece_of(o: Operands, role: str, piece: Descriptor, parent: Descriptor | None) -> tuple[Window, Descriptor]:
    """Where a piece lands, and the descriptor of its parent once it has. `parent` is None for the first piece."""
    assemble = o.bundle.destinations[role].assemble
    assert assemble is not None
    offset = _offset(o, assemble.offset, role)
    parent = parent or piece._replace(capacity=assemble.parent_size, rows=piece.rows if piece.is_cube else 0, columns=0)
    changed = differ(piece.rows, parent.rows) if piece.is_cube else differ(piece.width, parent.width)
    if changed or (piece.dtype, piece.layout) != (parent.dtype, parent.layout):
        same = "valid rows" if parent.is_cube else "Col"
        o.refuse(f"the pieces of a generation must agree in type, layout and {same}, and this one differs", role)
    if known(offset) and offset * CELL + piece.capacity > parent.capacity:
        last = offset + piece.capacity // CELL - 1
        o.refuse(f"CELLs {offset}..{last} leave the parent, which has {parent.capacity // CELL}", role)
    row, column = _cell_origin(o, piece, offset) if piece.is_cube else _byte_origin(o, role, piece, offset)
    if differ(row if piece.is_cube else column, 0):
        o.refuse(f"a piece must start a {'block of columns' if piece.is_cube else 'row'}; CELL {offset} does not", role)
    rows = parent.rows if piece.is_cube else o.compute("max", parent.rows, o.compute("add", row, piece.rows))
    columns = o.compute("max", parent.columns, o.compute("add", column, piece.columns))
    grown = parent._replace(rows=rows, columns=columns, width=columns if piece.is_cube else parent.width, pad=None)
    return Window(piece, row, column, offset), grown
