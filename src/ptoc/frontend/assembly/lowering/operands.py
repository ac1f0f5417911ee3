"""Finds the sources of a tile bundle in the state, chooses static sizes, and puts its results back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ptoc.errors import Error
from ptoc.frontend.assembly.lowering.numbers import bounds
from ptoc.frontend.assembly.lowering.state import Conflict, Generation, State, entry, join_entries, selecting
from ptoc.frontend.assembly.lowering.tiles import Size, Tile, Tiles
from ptoc.ir import Value
from ptoc.ir.arguments import Source as Argument
from ptoc.isa import generations
from ptoc.isa.bundles import Destination, Source
from ptoc.isa.ranges import Window, piece_of, subview
from ptoc.isa.schema import Operands, as_read, unwritten_tile
from ptoc.isa.tiles import CELL, EITHER_M, HAND_DEPTH, MAX_EXTENT, PES, Descriptor, Number, known, round_up
from ptoc.options import Options

TIGHT, LOOSE = 2, 16  # how many times its capacity a tile's static size should be at most, and may be


class NeedsExact(Exception):
    """The lowering has to start over, with the values of these arguments."""

    def __init__(self, arguments: set[Argument]) -> None:
        self.arguments = arguments


class Sizes:
    """Bounds valid extents by their ranges and by a tile's capacity."""

    def __init__(self, is_trial: bool) -> None:
        self.is_trial = is_trial  # nothing is known of the arguments, and nothing will run

    def of(self, tile: Descriptor, o: Operands, limits: Sequence[Size] = ()) -> Size:
        (least_rows, rows), (least_columns, columns) = bounds(tile.rows), bounds(tile.columns)
        least_rows, least_columns, room = max(least_rows, 1), max(least_columns, 1), tile.capacity * 8 // tile.bits
        if tile.is_cube:
            height, width = tile.cell_shape
            rows = min(rows, tile.most_rows)
            least_rows = round_up(least_rows, height // 2 if tile.layout == EITHER_M else height)
            least_columns = round_up(least_columns, width)
        else:
            least_columns, columns = max(least_columns, bounds(tile.width)[0]), min(columns, bounds(tile.width)[1])
        rows = min(rows, room // least_columns, MAX_EXTENT, *(limit[0] for limit in limits))
        columns = min(columns, room // least_rows, MAX_EXTENT, *(limit[1] for limit in limits))
        if rows * columns > TIGHT * room and not self.is_trial:
            if arguments := _arguments_behind(tile.rows, tile.columns, tile.width):
                raise NeedsExact(arguments)
            if rows * columns > LOOSE * room:
                cause = "a tile whose rows and columns are both unbounded at compile time is not supported yet"
                raise Error(f"{cause}; give LB2 a constant, or bound one with `min`", o.bundle.location)
        return max(rows, 1), max(columns, 1)


def _arguments_behind(*numbers: Number) -> set[Argument]:
    pending = [number for number in numbers if not known(number)]
    seen, arguments = set(pending), set()
    while pending:
        if (op := pending.pop().op) is None:
            continue
        if op.name == "param" and "array" not in op.attrs and op.result.dtype.is_integer:
            arguments.add(op.attrs["source"])
        new = {*op.operands, *(value for block in op.blocks for value in block.yields)} - seen
        pending += new
        seen |= new
    return arguments


@dataclass
class Step:
    """One tile bundle that is being lowered."""

    tiles: Tiles
    sizes: Sizes
    options: Options
    o: Operands
    active: Value  # which PEs run it
    sources: dict[str, Tile] = field(default_factory=dict)
    results: list[Descriptor] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.b, self.numbers, self.bundle = self.tiles.b, self.tiles.numbers, self.o.bundle
        self.operation = self.bundle.operation
        self.pes = [pe for pe in self.bundle.pes if (self.numbers.lanes(self.active) or (1,) * PES)[pe]]

    def size(self, *roles: str) -> Size:
        """Of the first result, which is no larger than these sources."""
        return self.sizes.of(self.results[0], self.o, [self.sources[role].size for role in roles])

    def data(self, role: str, size: Size) -> Value:
        return self.tiles.fit(self.sources[role].data, size, self.sources[role].parts)

    def scalar(self, role: str, rows: int) -> Value:
        """A scalar operand as an element of the bundle's type."""
        return self.tiles.element(self.o.scalar(role), self.o.dtype, rows)


def read_operands(step: Step, state: State, shared: State) -> None:
    for role, source in step.bundle.sources.items():
        tile = _checked(entry(shared, source.name), source) if source.is_shared else _local(step, source, state)
        if source.subview:
            view = subview(step.o, role, tile.info)
            if any(isinstance(number, Value) and number.shape for number in (view.row, view.column)):
                tile = step.tiles.for_each_pe(tile)
            size = step.sizes.of(view.tile, step.o, [tile.size])
            tile = Tile(view.tile, step.tiles.window(tile, (view.row, view.column), size), tile.parts)
        info = step.o.sources[role] = as_read(tile.info, step.bundle)
        step.sources[role] = tile._replace(info=info, data=step.b.bitcast(tile.data, info.dtype))


def _checked(tile: Tile | Conflict | None, source: Source, pe: int | None = None) -> Tile:
    if tile is None:
        raise unwritten_tile(source, pe)
    if isinstance(tile, Conflict):
        cause = f"{source} holds {tile.kinds}, depending on the PE or on the way here; it must be of one kind"
        raise Error(cause, source.location, "TileLegality")
    return tile


def _local(step: Step, source: Source, state: State) -> Tile:
    """One tile with the part of each PE, although masks may have left their hands different."""
    is_exchange = step.operation.family == "exchange"
    held = {pe: entry(state, (source.name, pe), source.age) for pe in (range(PES) if is_exchange else step.pes)}
    missing = [pe for pe, tile in held.items() if tile is None]
    if len(missing) == len(held) or (missing and step.numbers.lanes(step.active) and not is_exchange):
        _checked(None, source, missing[0] if len(missing) < len(held) else None)
    merged = None
    for tile in dict.fromkeys(held.values()):
        if merged is not None and tile is not None:
            holders = step.numbers.among([pe for pe in held if held[pe] == tile])
            tile = join_entries(tile, merged, selecting(step.tiles, holders))
        merged = tile or merged
    return _checked(merged, source)


def write_results(step: Step, made: Sequence[Value | Tile], state: State, shared: State, has_rows: Value) -> None:
    for (role, destination), info, result in zip(step.bundle.destinations.items(), step.results, made):
        tile = (
            result._replace(info=result.info if result.parts == 1 else info)
            if isinstance(result, Tile)
            else Tile(info, result)
        )
        if destination.is_shared:
            _write_shared(step, role, tile, shared)
        elif (whole := _write_local(step, role, step.tiles.for_each_pe(tile), state)) is not None:
            _push(step, destination.name, whole, state, has_rows)


def _push(step: Step, hand: str, tile: Tile, state: State, has_rows: Value) -> None:
    join = selecting(step.tiles, has_rows)
    for pe in step.pes:
        before = state.get((hand, pe), ())
        after = (tile, *before[: HAND_DEPTH - 1])
        if pe and not step.numbers.lanes(has_rows):  # a PE without rows pushes nothing
            either = [join_entries(new, old, join) for new, old in zip(after, (*before, None))]
            after = tuple(new if isinstance(joined, Conflict) else joined for new, joined in zip(after, either))
        state[hand, pe] = after


def _write_local(step: Step, role: str, tile: Tile, state: State) -> Tile | None:
    destination = step.bundle.destinations[role]
    key = Generation(destination.name, step.bundle.pes)
    masks = [other.mask for other in state if isinstance(other, Generation) and other.name == key.name]
    generations.check_phase(destination, key.mask, masks)
    if destination.assemble is None:
        return tile
    state[key] = (_add_piece(step, role, tile, _parent(state, key, destination)),)
    return _closed(state, key, destination)


def _write_shared(step: Step, role: str, tile: Tile, shared: State) -> None:
    destination, numbers = step.bundle.destinations[role], step.numbers
    key = Generation(destination.name)
    generations.check_phase(destination, (), [()] * (key in shared))
    writes = numbers.anywhere(step.active)
    if destination.assemble is None:
        whole: Tile | None = step.tiles.part_of(tile, step.pes[0])
    else:
        parent = _parent(shared, key, destination)
        for pe, piece in _pieces(step, role, tile):
            grown = _add_piece(step, role, piece, parent, pe)
            parent = join_entries(grown, parent, selecting(step.tiles, numbers.lane(step.active, pe)))
            parent = parent._replace(covered=grown.covered if numbers.lanes(step.active) else None)
        shared[key] = (parent,)
        whole = _closed(shared, key, destination)
    if whole is not None:
        old = None if writes is numbers.always else entry(shared, destination.name)
        shared[destination.name] = (join_entries(whole, old, selecting(step.tiles, writes)),)


def _pieces(step: Step, role: str, tile: Tile) -> list[tuple[int, Tile]]:
    """Each PE's piece of a Shared parent. Four full ones that abut are one."""
    assemble, info = step.bundle.destinations[role].assemble, tile.info
    assert assemble is not None
    offsets = step.numbers.lanes(step.o.read(assemble.offset.register)) or ()
    is_full = known(info.columns, info.width) and info.rows == tile.size[0] == info.physical_shape()[0]
    steps = [later - earlier for earlier, later in zip(offsets, offsets[1:])]
    if step.active is step.numbers.always and tile.parts == PES and is_full and steps == [info.capacity // CELL] * 3:
        return [(0, Tile(info._replace(rows=PES * info.rows, capacity=PES * info.capacity), tile.data, 1))]
    return [(pe, step.tiles.part_of(tile, pe)) for pe in step.pes]


def _parent(state: State, key: Generation, destination: Destination) -> Tile | None:
    held = entry(state, key)
    return held and _checked(held, Source(f"the parent in {key.name}", 0, destination.location))


def _add_piece(step: Step, role: str, piece: Tile, parent: Tile | None, pe: int | None = None) -> Tile:
    """The parent, built in place. `pe` is the writer of a Shared piece."""
    o = step.o if pe is None else step.o.for_pe(pe, lambda name: step.numbers.lane(step.o.read(name), pe))
    window, info = piece_of(o, role, piece.info, parent and parent.info)
    size = _parent_size(info, piece)
    data = step.tiles.zeros(info.dtype, (piece.parts * size[0], size[1])) if parent is None else parent.data
    data = step.tiles.place(step.tiles.fit(data, size, piece.parts), piece, (window.row, window.column))
    return Tile(info, data, piece.parts, covered=_cover(o, role, window, 0 if parent is None else parent.covered))


def _parent_size(parent: Descriptor, piece: Tile) -> Size:
    """All that the parent can come to hold."""
    elements = parent.capacity * 8 // parent.bits
    if parent.is_cube:
        return piece.size[0], elements // round_up(max(bounds(parent.rows)[0], 1), parent.cell_shape[0])
    columns = min(bounds(parent.columns)[1], bounds(parent.width)[1], piece.info.capacity * 8 // parent.bits)
    return elements // max(bounds(parent.width)[0], 1), columns


def _cover(o: Operands, role: str, piece: Window, covered: int | None) -> int | None:
    if covered is None or not known(piece.offset):
        return None
    cells = generations.cells(piece.offset, piece.tile.capacity)
    destination = o.bundle.destinations[role]
    if cells & covered and (destination.is_shared or cells & ~covered):  # the oracle tells a replay from an overlap
        raise generations.overlap(destination, cells & covered)
    return covered | cells


def _closed(state: State, key: Generation, destination: Destination) -> Tile | None:
    if not destination.is_published:
        return None
    [parent] = state.pop(key)
    if parent.covered is not None:
        generations.check_coverage(destination, parent.covered, parent.info.capacity)
    return parent._replace(covered=None)
