"""TMA: copies of a box of a tensor to and from shared memory, and changes to tensor maps."""

from __future__ import annotations

from ptoc.emulator.instructions import atomics
from ptoc.emulator.instructions.bulk_copy import REDUCTIONS, Span, Transfer, count_global, directions, transfers
from ptoc.emulator.instructions.handler import Op, instruction
from ptoc.emulator.machine import memory, shadow
from ptoc.emulator.machine.faults import fail
from ptoc.emulator.machine.memory import Space, Use
from ptoc.emulator.machine.state import Descriptor, Warp
from ptoc.emulator.native.control import Variable, below, scratch, set_bits, when
from ptoc.emulator.native.jit import routine
from ptoc.emulator.native.values import S32, S64, U32, U64, Value, clamp, constant, copy, maximum, select
from ptoc.emulator.tensor_map import ELEMENT_TYPES, element_size

_RANKS = ("1d", "2d", "3d", "4d", "5d")


def swizzled(address: Value, width: Value, first_line: Value | int = 0) -> Value:
    """Within each `width` bytes, the 16-byte chunks are permuted by the number of their 128-byte line."""
    return address ^ ((address >> 7) - first_line << 4 & maximum(width, 16) - 16)


def _element_size(tensor: Descriptor) -> Value:
    return constant([element_size(name) for name in ELEMENT_TYPES], U32)[tensor.element_type]


@routine(Warp, U32, U64, U32, U64)
def _read_map(warp: Warp, lane: Value, place: Value, rank: Value, buffer: Value) -> None:
    """Copy a tensor map to `buffer`. A kernel can make one from any bytes, so nothing in it is trusted."""
    host = memory.locate_one(warp, lane, place, 128, Space.GLOBAL, Use.READ, 64)
    copy(buffer, host, 128)
    with when(warp.machine.checking):
        shadow.begin(warp)
        for offset in below(128, 16):
            shadow.read(warp, lane, place + offset, host + offset, 16)
    tensor = Descriptor(buffer)
    width, invalid = tensor.swizzle, Variable((tensor.element_type >= len(ELEMENT_TYPES)) | (tensor.last_axis > 4))
    with when(~invalid.value):
        row = tensor.box[0] * _element_size(tensor)
        invalid.value = (tensor.start % 16 != 0) | (row % 16 != 0) | (width & width - 1 != 0)
        invalid.value |= (width != 0) & ((width < 32) | (row > width))
        for axis in below(tensor.last_axis + 1):
            invalid.value |= (tensor.box[axis] - 1 > 255) | (tensor.dims[axis] - 1 >> 32 != 0)
            invalid.value |= (axis != 0) & ((tensor.strides[axis] % 16 != 0) | (tensor.strides[axis] >> 40 != 0))
    with when(invalid.value):
        fail(warp, lane, "illegal", "uses {place} as a tensor map, but it is not a valid one", place)
    with when(tensor.unsupported):
        template = "uses a tensor map with interleave, element strides or NaN fill, which the emulator does not support"
        fail(warp, lane, "illegal", template)
    with when(tensor.last_axis + 1 != rank):
        fail(warp, lane, "illegal", "gives {0} coordinates for a tensor map of rank {1}", 0, rank, tensor.last_axis + 1)


def _coordinates(op: Op, number: int) -> tuple[Value, list[Value]]:
    op.take("tile")
    rank, places = _RANKS.index(op.need(*_RANKS)) + 1, op[number].place(Space.GENERIC, parts=3)
    return places, [each.read(S32) for each in op[number].items[2].elements(rank)]


def _reduce(transfer: Transfer, tensor: Descriptor, target: Span, size: Value, how: str) -> None:
    handled = Variable(0)
    for number, name in enumerate(ELEMENT_TYPES.values()):
        name = f"b{name[1:]}" if how in ("and", "or", "xor") and name[0] in "us" else name
        if name in atomics.TYPES[how]:
            with when(tensor.element_type == number):
                transfer.reduce(target, size, how, name)
                handled.value = 1
    with when(handled.value == 0):
        fail(transfer.warp, transfer.lane, "illegal", f"reduces by .{how}, which the tensor's element type lacks")


@instruction("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
def copy_box(op: Op) -> None:
    warp, (target_space, source_space) = op.warp, directions(op)
    loading = source_space == Space.GLOBAL
    how = op.need(*REDUCTIONS) if "reduce" in op.name else ""
    if (loading and how) or (not loading and target_space != Space.GLOBAL):
        op.unsupported("it cannot copy between these state spaces")
    shared_space = target_space if loading else source_space
    (maps, origins), tiles = _coordinates(op, int(loading)), op[1 - loading].place(shared_space)
    if not loading:
        for origin in origins:
            op.fail_if(origin < 0, "illegal", "stores a box that starts at a negative coordinate")
    tensor = Descriptor(scratch(128))
    for transfer, first in transfers(op, target_space, 2):
        lane = transfer.lane
        _read_map(warp, lane, maps[lane], len(origins), tensor.address)
        size, width = _element_size(tensor), tensor.swizzle.to(U32)
        row_bytes, left = tensor.box[0] * size, origins[0][lane].to(S64) * size
        with when(left & 15):
            fail(warp, lane, "misaligned", "starts a box {0} bytes past a multiple of 16 in its row", 0, left & 15)
        pitch, rows = maximum(row_bytes, width), constant(1, U64)
        for axis in range(1, len(origins)):
            rows *= tensor.box[axis]
        total = clamp(rows * pitch, 0, 1 << 30).to(U32)
        tile = transfer.span(tiles[lane], total, shared_space, Use.WRITE if loading else Use.READ, 128)
        # The part of each row that lies inside the tensor, in bytes from the box's left edge.
        low = clamp(-left, 0, row_bytes).to(U32)
        high = clamp(tensor.dims[0].view(S64) * size - left, low, row_bytes).to(U32)
        for row in below(rows):
            place, inside, rest = tensor.start + left + low, low < high, row
            for axis in range(1, len(origins)):
                index = (origins[axis][lane].to(S64) + rest % tensor.box[axis]).view(U64)
                place, inside = place + index * tensor.strides[axis], inside & (index < tensor.dims[axis])
                rest //= tensor.box[axis]
            length, host = select(inside, high - low, 0), Variable(0, U64)
            with when(inside):
                use = Use.READ if loading else Use.WRITE
                host.value = memory.locate_one(warp, lane, place, length, Space.GLOBAL, use, 16)
                with when(first):
                    count_global(warp, Span(place, host.value), length, loading)
            for offset in below(row_bytes, 16):
                in_tensor = Span(place, host.value).after(offset - low)
                valid = select((offset >= low) & (offset - low < length), clamp(length - (offset - low), 0, 16), 0)
                in_tile = tile.after(swizzled(tile.place + row * pitch + offset, width) - tile.place)
                if loading:
                    transfer.fetch(in_tensor, valid)
                    transfer.deliver(in_tile, 16)
                    continue
                with when(valid):
                    transfer.fetch(in_tile, valid)
                    if how:
                        _reduce(transfer, tensor, in_tensor, valid, how)
                    else:
                        transfer.deliver(in_tensor, valid)
        transfer.finish((rows * row_bytes).to(U32))


@instruction("cp.async.bulk.prefetch.tensor")
def prefetch_box(op: Op) -> None:
    op.need("L2")
    op.need("global")
    op.ignore_cache_hints()
    _coordinates(op, 0)


def _write_map(warp: Warp, lane: Value, place: Value, space: Space, content: Value) -> None:
    host = memory.locate_one(warp, lane, place, 128, space, Use.WRITE, 128)
    with when(warp.machine.checking):
        shadow.begin(warp)
        for offset in below(128, 16):
            shadow.write(warp, lane, place + offset, host + offset, 16, content + offset)
    copy(host, content, 128)


@instruction("tensormap.replace")
def replace_field(op: Op) -> None:
    op.need("tile")
    op.need("b1024")
    by_axis = ("box_dim", "global_dim", "global_stride", "element_stride")
    field = op.need(*by_axis, "global_address", "rank", "elemtype", "swizzle_mode", "interleave_layout", "fill_mode")
    space, tensor = op.space("global", "shared"), Descriptor(scratch(128))
    places, values = op[0].place(space), op[1 + (field in by_axis)].read(op.type("b32", "b64"))
    if field in by_axis:
        axis = op[1].uniform(U32)
        op.fail_if(axis > 4 - (field == "global_stride"), "illegal", "names dimension {0} of a tensor map", 0, axis)
    for lane in set_bits(op.mask):
        value = values[lane]
        copy(tensor.address, memory.locate_one(op.warp, lane, places[lane], 128, space, Use.READ, 128), 128)
        if field in ("box_dim", "global_dim"):
            (tensor.box if field == "box_dim" else tensor.dims)[axis] = value
        elif field == "global_stride":
            tensor.strides[axis + 1] = value
        elif field == "swizzle_mode":
            tensor.swizzle = select(value == 0, 0, select(value < 4, 16 << value, 1))
        elif field in ("element_stride", "interleave_layout", "fill_mode"):
            tensor.unsupported |= value != int(field == "element_stride")
        else:
            tensor.set(**{{"global_address": "start", "rank": "last_axis", "elemtype": "element_type"}[field]: value})
        _write_map(op.warp, lane, places[lane], space, tensor.address)


@instruction("tensormap.cp_fenceproxy")
def publish_map(op: Op) -> None:
    op.wait_for_whole_warp()
    for modifier in ("global", "shared::cta", "tensormap::generic", "release"):
        op.need(modifier)
    op.need("cta", "cluster", "gpu", "sys")
    op[2].read(U32)
    lane = op.first_lane
    source = memory.locate_one(op.warp, lane, op[1].place(Space.SHARED)[lane], 128, Space.SHARED, Use.READ, 128)
    _write_map(op.warp, lane, op[0].place(Space.GLOBAL)[lane], Space.GLOBAL, source)
