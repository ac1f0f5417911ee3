"""For each family of operations: which sources are legal, and the descriptors of its results.

A family without a destination gives the region that it accesses instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ptoc.isa import dtypes as t
from ptoc.isa.matrix import describe_product
from ptoc.isa.operations import EVERY
from ptoc.isa.schema import Operands, differ, exceeds, shape_text, type_text
from ptoc.isa.tiles import CUBE_LAYOUTS, M16, M_LAYOUTS, MAX_EXTENT, ND, PADS, Descriptor, Number, known

ROW_INDICES = (t.i16, t.u16, t.i32, t.u32, t.i64, t.u64)
BYTE_OFFSETS = ROW_INDICES[2:]
ORDINARY = (ND, "DN", "ZN", "NZ")
MAX_SORT_GROUP = 64


def describe(o: Operands) -> list[Descriptor]:
    described = _RULES[o.bundle.operation.family](o)
    return described if isinstance(described, list) else [described]


def _agreeing(o: Operands, *roles: str) -> Descriptor:
    """The region of the dimensions, which each of these sources must have too."""
    region = o.region()
    layouts: tuple[str, ...] = (ND, *M_LAYOUTS) if o.bundle.operation.takes_cube else (ND,)
    for role in roles:
        tile = o.source(role, [t.boolean if role == "p" else o.dtype], layouts)
        o.require_like(role, region)
        first = o.sources[roles[0]]
        if role != "p" != roles[0] and not tile.is_cube and tile.capacity != first.capacity:
            o.liberty(f"{o.called(role)} and {o.called(roles[0])} differ in size, and so in physical rows", role)
        layouts, region = (tile.layout,), region._replace(layout=tile.layout)
    return region


def _map(o: Operands) -> Descriptor:
    return o.result(_agreeing(o, *o.sources))


def _compare(o: Operands) -> Descriptor:
    result, source = o.result(_agreeing(o, *o.sources)._replace(dtype=t.boolean)), o.sources["a"]
    if (needed := source.capacity // source.bits) > result.capacity:
        o.refuse(f"a predicate has a bit for each physical element of {o.called('a')}, so it needs {needed} bytes", "d")
    return result


def _target_type(o: Operands, *types: t.DType) -> t.DType:
    """The result's type, which B.DATR must name."""
    if (dtype := o.bundle.data.dtype or o.dtype) not in types:
        o.refuse(f"{o.name} of {o.dtype.isa_name} needs a B.DATR that names its result's type: {type_text(types)}")
    return dtype


def _convert(o: Operands) -> Descriptor:
    (before, after), dtype = o.bundle.data.layout, o.bundle.data.dtype or o.dtype
    source = o.source("a", [o.dtype], None if before == after else [before])
    if source.is_cube:
        o.liberty(f"TCVT of a {source.layout} tile is open in the ISA", "a")
    if dtype is t.e8m0 and o.dtype not in (t.f32, t.f16, t.bf16, t.e8m0):
        o.refuse(f"E8M0 can be made only from FP32, FP16 or BF16, not from {o.dtype.isa_name}")
    o.require_like("a", region := o.region())
    return o.result(region._replace(dtype=dtype, layout=source.layout if before == after else after))


def _one_line(o: Operands, region: Descriptor) -> Descriptor:
    return region._replace(columns=1, width=1) if o.bundle.operation.axis == 1 else region._replace(rows=1)


def _reduce(o: Operands) -> Descriptor:
    return o.result(_one_line(o, _agreeing(o, "a")))


def _locate(o: Operands) -> Descriptor:
    dtype = t.i32 if o.bundle.data.dtype is t.i32 else t.u32
    return o.result(_one_line(o, _agreeing(o, "a"))._replace(dtype=dtype, holds_indices=True))


def _broadcast(o: Operands) -> Descriptor:
    region = _agreeing(o, *(role for role in o.sources if role != "v"))
    o.source("v", [o.dtype])
    o.require_like("v", _one_line(o, region))
    return o.result(region._replace(dtype=_target_type(o, *dict.fromkeys((o.dtype, t.f32)))))


def _count(o: Operands) -> Descriptor:
    o.scalar_within("down", 0, 1)
    if differ((region := o.region()).rows, 1):
        o.refuse(f"TCI makes one row, so LB1 must be 1, not {region.rows}")
    return o.result(region)


def _triangle(o: Operands) -> Descriptor:
    o.scalar_within("diagonal", -MAX_EXTENT, MAX_EXTENT)
    o.scalar_within("upper", 0, 1)
    return o.result(o.region())


def _gather(o: Operands) -> Descriptor:
    region, source = o.region(), o.source("a", [o.dtype], ORDINARY)
    o.source("index", ROW_INDICES, ORDINARY)
    o.require_shape("index", region.rows, region.columns)
    if exceeds(region.columns, source.columns):
        o.refuse(f"{o.called('a')} has {source.columns} valid columns, and this TGATHER reads {region.columns}", "a")
    return _rearranged(o, region)


def _scatter(o: Operands) -> Descriptor:
    region, source = o.region(), o.source("a", [o.dtype], ORDINARY)
    o.source("index", ROW_INDICES, ORDINARY)
    o.require_shape("a", source.rows, region.columns)
    o.require_shape("index", source.rows, region.columns)
    return _rearranged(o, region._replace(pad=0))


def _rearranged(o: Operands, region: Descriptor) -> Descriptor:
    if (layout := o.bundle.data.layout[1]) in CUBE_LAYOUTS:
        o.refuse(f"{o.name} cannot make a {layout} tile; TLOAD and TCVT can")
    return o.result(region._replace(layout=layout), padded=False)


def sort_group(o: Operands) -> Number:
    group = o.dimension(0, 0, least=0)
    if exceeds(group, MAX_SORT_GROUP):
        o.refuse(f"TSORT sorts groups of 1..{MAX_SORT_GROUP} columns, and LB0 is {group}")
    return o.compute("select", group, group, 32)


def _sort(o: Operands) -> list[Descriptor]:
    sort_group(o)
    o.scalar_within("descending", 0, 1)
    source = o.source("a", [o.dtype])
    return [o.result(source, "values"), o.result(source._replace(dtype=t.u32, holds_indices=True), "indices")]


def _merge(o: Operands) -> Descriptor:
    o.scalar_within("descending", 0, 1)
    for role in "ab":
        o.require_shape(role, 1, o.source(role, [o.dtype]).columns)
    columns = o.compute("add", o.sources["a"].columns, o.sources["b"].columns)
    return o.result(Descriptor(o.dtype, ND, 0, 1, columns, o.power_of_two(columns)))


def histogram_byte(o: Operands) -> int:
    return PADS.index(o.bundle.data.pad)


def _histogram(o: Operands) -> Descriptor:
    source, filter, byte = o.source("a", [o.dtype]), o.source("filter", [t.u8]), histogram_byte(o)
    _target_type(o, t.u32)
    if byte >= o.dtype.bytes:
        o.refuse(f"a {o.dtype.isa_name} has bytes 0..{o.dtype.bytes - 1}, and B.DATR asks for byte {byte}")
    needed = source.rows if (o.dtype, byte) == (t.u16, 0) else o.dtype.bytes - 1 - byte
    if exceeds(needed, filter.rows):
        o.refuse(f"{o.called('filter')} has {filter.rows} valid rows, and byte {byte} needs {needed}", "filter")
    return o.result(Descriptor(t.u32, ND, 0, source.rows, 256, 256), padded=False)


def _quantize(o: Operands) -> Descriptor:
    dtype = _target_type(o, t.i8, t.u8) if o.dtype is t.f32 else _target_type(o, t.f32)
    multiplier = o.scalar("multiplier")
    if known(multiplier) and not 0 < multiplier % (1 << 32) < 0x7F800000:
        o.refuse(f"the multiplier must be the bits of a positive, finite FP32, and is {multiplier % (1 << 32):#010x}")
    o.source("a", [o.dtype])
    region = o.region()
    o.require_shape("a", region.rows, region.columns)
    return o.result(region._replace(dtype=dtype))


def _partial(o: Operands) -> Descriptor:
    region, tiles = o.region(), [o.source(role, [o.dtype]) for role in "ab"]
    outside = any(exceeds(tile.rows, region.rows) or exceeds(tile.columns, region.columns) for tile in tiles)
    if outside or all(differ(tile.rows, region.rows) or differ(tile.columns, region.columns) for tile in tiles):
        shapes = " and ".join(shape_text(tile.rows, tile.columns) for tile in tiles)
        whole = shape_text(region.rows, region.columns)
        o.refuse(f"one source must be {whole} and the other no larger, and they are {shapes}")
    return o.result(region)


def _concat(o: Operands) -> Descriptor:
    left, right = (o.source(role, [o.dtype], ORDINARY) for role in "ab")
    o.require_shape("b", left.rows, right.columns)
    return _shaped(o, left.rows, o.compute("add", left.columns, right.columns))


def _transpose(o: Operands) -> Descriptor:
    source = o.source("a", [o.dtype], ORDINARY)
    return _shaped(o, source.columns, source.rows)


def _shaped(o: Operands, rows: Number, columns: Number) -> Descriptor:
    """A result whose valid shape the sources decide. Dimensions that are written must say the same."""
    region = o.region(Descriptor(o.dtype, ND, 0, rows, columns, columns))
    if differ(region.rows, rows) or differ(region.columns, columns):
        written, made = shape_text(region.rows, region.columns), shape_text(rows, columns)
        o.refuse(f"the dimensions describe the result, which is {made} here, and they say {written}")
    return _rearranged(o, region)


def _require_inside(o: Operands, window: Descriptor, role: str, whole: Descriptor | None = None) -> None:
    row, column = o.scalar_within("row", 0, MAX_EXTENT), o.scalar_within("column", 0, MAX_EXTENT)
    whole = whole or o.sources[role]
    bottom, right = o.compute("add", row, window.rows), o.compute("add", column, window.columns)
    if exceeds(bottom, whole.rows) or exceeds(right, whole.columns):
        valid = shape_text(whole.rows, whole.columns)
        o.refuse(f"the window reaches to {shape_text(bottom, right)}, outside the {valid} of {o.called(role)}", role)


def _extract(o: Operands) -> Descriptor:
    o.source("a", [o.dtype], ORDINARY)
    _require_inside(o, region := o.region(), "a")
    return _rearranged(o, region)


class Convolution(NamedTuple):
    """TIMG2COL's geometry. The first seven are the bytes of its control word, where 0 counts as 1 but for padding."""

    height: Number
    width: Number
    filter_height: Number
    filter_width: Number
    stride: Number
    dilation: Number
    padding: Number
    out_height: Number
    out_width: Number


def convolution(o: Operands) -> Convolution:
    *sizes, padding = control_bytes(o, 7)
    height, width, filter_height, filter_width, stride, dilation = (o.compute("max", size, 1) for size in sizes)

    def places(size: Number, taps: Number) -> Number:
        span = o.compute("mul", o.compute("sub", taps, 1), dilation)
        room = o.compute("sub", o.compute("add", size, o.compute("mul", padding, 2)), span)
        if exceeds(1, room):
            o.refuse(f"a filter that spans {span + 1} pixels does not fit in {size}, with a padding of {padding}")
        return o.compute("max", o.compute("div", o.compute("add", room, o.compute("sub", stride, 1)), stride), 1)

    outputs = places(height, filter_height), places(width, filter_width)
    return Convolution(height, width, filter_height, filter_width, stride, dilation, padding, *outputs)


def _unfold(o: Operands) -> Descriptor:
    source, shape = o.source("a", [o.dtype]), convolution(o)
    pixels = o.compute("mul", shape.height, shape.width)
    if differ(o.compute("rem", source.rows, pixels), 0):
        o.refuse(f"{o.called('a')} has {source.rows} valid rows, which are not whole images of {pixels} pixels", "a")
    rows = o.compute("mul", o.compute("div", source.rows, pixels), o.compute("mul", shape.out_height, shape.out_width))
    columns = o.compute("mul", source.columns, o.compute("mul", shape.filter_height, shape.filter_width))
    _require_inside(o, region := o.region(), "a", source._replace(rows=rows, columns=columns))
    return _rearranged(o, region)


def _insert(o: Operands) -> Descriptor:
    old = o.source("old", [o.dtype], ORDINARY)
    o.require_like("old", o.region(old))
    _require_inside(o, o.source("a", [o.dtype], ORDINARY), "old")
    return o.result(old, padded=False)


def _fill_padding(o: Operands) -> Descriptor:
    source = o.source("a", [o.dtype], ORDINARY)
    region = o.region(source)
    if exceeds(source.rows, region.rows) or exceeds(source.columns, region.columns):
        has, valid = shape_text(source.rows, source.columns), shape_text(region.rows, region.columns)
        o.refuse(f"{o.called('a')} is {has}, so the result must be at least that, not {valid}", "a")
    return _rearranged(o, region._replace(pad=o.compute("zext", o.scalar("s"), o.dtype.bits)))


def _in_cells(o: Operands, *roles: str) -> Descriptor:
    """The first of these CUBE sources, which the others and the dimensions must equal."""
    first = o.source(roles[0], [o.dtype], M_LAYOUTS)
    region = o.region(first)
    for role in roles:
        o.source(role, [o.dtype], [first.layout])
        o.require_shape(role, region.rows, region.columns)
    return o.result(first)


def _require_controls(o: Operands, role: str, dtype: t.DType, data: Descriptor) -> None:
    """One control element for each of its own size in the data."""
    bits = o.compute("mul", data.columns, data.bits)
    o.source(role, [dtype], [data.layout])
    o.require_shape(role, data.rows, o.divide_up(bits, dtype.bits))


def control_bytes(o: Operands, count: int) -> list[Number]:
    control = o.scalar_within("control", 0, (1 << 8 * count) - 1)
    return [o.compute("and", o.compute("shr", control, 8 * index), 255) for index in range(count)]


def _permute(o: Operands) -> Descriptor:
    _require_controls(o, "index", t.u8, result := _in_cells(o, "a", "b"))
    if str(o.bundle.sources["index"]) in (str(o.bundle.sources[role]) for role in "ab"):
        o.refuse("TPERMUTE's index must be another tile than a and b", "index")
    return result


def _shuffle(o: Operands) -> Descriptor:
    _require_controls(o, "lanes", t.u32, result := _in_cells(o, "a"))
    mode, code, boundary = control_bytes(o, 3)
    widest = 3 if result.layout == M16 else 4
    if exceeds(mode, 3) or exceeds(code, widest) or exceeds(boundary, 1):
        o.refuse(f"TSHUF's control holds a mode 0..3, a width code 0..{widest} and a boundary rule 0..1, a byte each")
    return result


def _pack(o: Operands) -> Descriptor:
    low, high = control_bytes(o, 2)
    if known(low, high) and not (low > 0 and high > 0 and low + high <= 4):
        o.refuse(f"TPACK takes 1..3 bytes of each source and at most 4 in all, not {low} and {high}")
    return _in_cells(o, "a", "b")


def _unpack(o: Operands) -> Descriptor:
    first, count = control_bytes(o, 2)
    if known(first, count) and not (count > 0 and first + count <= 4):
        o.refuse(f"TUNPACK takes 1..4 of a word's 4 bytes, not {count} from byte {first}")
    return _in_cells(o, "a")


def _load(o: Operands) -> Descriptor:
    return o.result(o.region()._replace(layout=o.bundle.data.layout[1]))


def _store(o: Operands) -> Descriptor:
    layout, tile = o.bundle.data.layout[0], o.sources["a"]
    if tile.is_cube and layout == ND:
        codes = " or ".join(f"{name.removeprefix('CUBE_')}2ND" for name in tile.layout.split(" or "))
        o.refuse(f"{o.called('a')} has layout {tile.layout}, so storing it needs `B.DATR {codes}, DTYPE_NONE`", "a")
    region = o.region(o.source("a", [o.dtype], ORDINARY if layout == ND else [layout]))
    if tile.is_cube:
        o.require_shape("a", region.rows, region.columns)
    elif exceeds(region.rows, tile.rows) or exceeds(region.columns, tile.columns):
        rows, width = tile.physical_shape() if known(tile.width) else (None, None)
        if tile.pad is None or exceeds(region.rows, rows) or exceeds(region.columns, width):
            has, stored = shape_text(tile.rows, tile.columns), shape_text(region.rows, region.columns)
            o.refuse(f"{o.called('a')} has valid shape {has}, so storing {stored} would read undefined elements", "a")
    return region._replace(layout=tile.layout, capacity=tile.capacity)


def _move(o: Operands) -> Descriptor:
    (before, after), shared = o.bundle.data.layout, o.bundle.destinations["d"].is_shared
    source = o.source("a", [o.dtype], None if before == after else [before])
    o.require_like("a", region := o.region(source))
    layout = source.layout if before == after else after
    if shared and layout in CUBE_LAYOUTS:
        o.refuse(f"a Shared tile cannot have layout {layout}; convert it with a B.DATR layout such as M322ND", "d")
    return o.result(source._replace(layout=layout, width=region.width), padded=False)


def _indexed(o: Operands) -> Descriptor:
    region = o.region()
    for role in o.sources:
        o.source(role, BYTE_OFFSETS if role == "index" else (t.boolean, *EVERY) if role == "mask" else [o.dtype])
        o.require_shape(role, region.rows, region.columns)
    return o.result(region) if o.bundle.destinations else region._replace(capacity=o.sources["a"].capacity)


def _exchange(o: Operands) -> Descriptor:
    """`a` is already the peer's."""
    source = o.source("a", [o.dtype], ORDINARY)
    if source.capacity != o.bundle.destinations["d"].size:
        o.refuse(f"GMOV's destination must have the size of its source, {source.capacity} bytes", "d")
    return source


_RULES: dict[str, Callable[[Operands], Descriptor | list[Descriptor]]] = {
    **dict.fromkeys(("map", "select", "fill"), _map),
    **dict.fromkeys(("quantize", "dequantize"), _quantize),
    **dict.fromkeys(("load_at", "store_at", "swap_at"), _indexed),
    "compare": _compare,
    "convert": _convert,
    "reduce": _reduce,
    "locate": _locate,
    "broadcast": _broadcast,
    "count": _count,
    "triangle": _triangle,
    "gather": _gather,
    "scatter": _scatter,
    "sort": _sort,
    "merge": _merge,
    "histogram": _histogram,
    "partial": _partial,
    "concat": _concat,
    "extract": _extract,
    "unfold": _unfold,
    "insert": _insert,
    "fill_padding": _fill_padding,
    "transpose": _transpose,
    "permute": _permute,
    "shuffle": _shuffle,
    "pack": _pack,
    "unpack": _unpack,
    "load": _load,
    "store": _store,
    "move": _move,
    "prefetch": Operands.region,
    "exchange": _exchange,
    "matrix": describe_product,
}
