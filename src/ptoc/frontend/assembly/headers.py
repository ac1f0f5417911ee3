"""Reads the commands of a tile bundle's header, one by one, as they are spelt by the ISA or by its toolchain."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from ptoc.errors import Error, Location
from ptoc.frontend.assembly.text import Statement, Word, suggest
from ptoc.isa import dtypes as t
from ptoc.isa.bundles import Assemble, DataAttributes, Destination, MatrixAttributes, Source, Subview, Sum
from ptoc.isa.dtypes import DType
from ptoc.isa.operations import EVERY, OPERATIONS, Operation
from ptoc.isa.rounding import MODES
from ptoc.isa.tiles import (
    CELL,
    HAND_DEPTH,
    M16,
    M32,
    MAX_LOCAL_BYTES,
    N8,
    ND,
    PADS,
    POOL_BYTES,
    SHARED_NAMES,
    size_text,
)

MASKS = ("0000", "1000", "0100", "0010", "0001", "1100", "1110", "1111")
COMPARISONS = ("eq", "ne", "lt", "gt", "le", "ge")  # by CMode

_FLOAT_CODES = (t.f64, t.f32, t.tf32, t.hf32, t.f16, t.bf16, t.hif8, t.e4m3, t.e5m2, t.e3m2, t.e2m3, t.e2m1, t.e1m2)
_TYPE_CODES: dict[int, DType | None] = {
    **dict(enumerate((*_FLOAT_CODES, t.e8m0, t.hif4))),
    **dict(enumerate((t.i64, t.i32, t.i16, t.i8, t.i4), 16)),
    **dict(enumerate((t.u64, t.u32, t.u16, t.u8, t.u4), 24)),
    31: None,
}
_LAYOUT_CODES = {
    **{0: "norm", 1: "nd2dn", 3: "nd2zn", 4: "nd2nz", 6: "dn2nd", 8: "dn2zn", 9: "dn2nz", 17: "zn2nd", 18: "zn2dn"},
    **{20: "zn2nz", 21: "nd2m32", 22: "nd2m16", 23: "nd2n8", 24: "m322nd", 25: "m162nd", 26: "n82nd", 27: "nz2nd"},
    **{28: "nz2dn", 29: "cube_m32", 30: "nz2zn", 31: "cube_m16"},
}
_BY_SPELLING = {re.sub("[._]", "", name.lower()): row for name, row in OPERATIONS.items()}
_BY_SELECTOR = {row.selector: row for row in OPERATIONS.values() if row.engine in ("VEC", "SFU")}
_ENGINES = {"vec": ("VEC",), "sfu": ("SFU",), "tepl": ("VEC", "SFU"), "tlsu": ("TLSU",), "cube": ("CUBE",)}


def _layout(name: str) -> tuple[str, str]:
    sides = re.fullmatch(r"(nd|dn|zn|nz|m32|m16|n8)2(\w+)", name)
    before, after = sides.groups() if sides else (name.removeprefix("cube_").replace("norm", "nd"),) * 2
    cubes = {"m16": M16, "m32": M32, "n8": N8}
    return cubes.get(before, before.upper()), cubes.get(after, after.upper())


# The words of B.DATR, each with the field that it sets and the value.
_VOCABULARY: dict[str, tuple[str, Any]] = {
    **{name + suffix: ("layout", _layout(name)) for name in _LAYOUT_CODES.values() for suffix in ("", ".normal")},
    **{name.lower(): ("dtype", dtype) for dtype in EVERY for name in (dtype.name, dtype.isa_name)},
    **{name.lower(): ("pad", name) for name in PADS},
    **{f"byte{code}": ("byte", name) for code, name in enumerate(PADS)},
    **{name: ("compare", name) for name in COMPARISONS},
    **{name.lower(): ("rounding", name) for name in MODES},
    **{"rdn": ("rounding", "RTM"), "rup": ("rounding", "RTP"), "rnone": ("rounding", None)},
    **{"sat": ("saturate", True), "nosat": ("saturate", False), "canon": ("canonicalize", True)},
    **{"normal": ("canonicalize", False), "dtype_none": ("dtype", None), "nd": ("layout", (ND, ND))},
}
_CODES: dict[str, dict[int, Any]] = {
    "layout": {code: _layout(name) for code, name in _LAYOUT_CODES.items()},
    "dtype": _TYPE_CODES,
    "pad": dict(enumerate(PADS)),
    "compare": dict(enumerate(COMPARISONS)),
    "rounding": dict(enumerate((None, *MODES))),
    "saturate": {0: False, 1: True},
    "canonicalize": {0: False, 1: True},
}


class Binder(NamedTuple):
    """One B.IOT or B.IOS line."""

    sources: list[Source]
    destination: Destination | None
    mask: Word
    is_last: bool
    is_shared: bool
    location: Location


@dataclass
class Header:
    """A tile bundle as it was written. `faults` wait for the mask, since one of 0000 excuses them."""

    operation: Operation
    dtype: DType | None
    location: Location
    dimensions: dict[int, Sum] = field(default_factory=dict)
    binders: list[Binder] = field(default_factory=list)
    scalars: list[Word] = field(default_factory=list)
    data: DataAttributes = field(default_factory=DataAttributes)
    matrix: MatrixAttributes = field(default_factory=MatrixAttributes)
    commands: dict[str, Location] = field(default_factory=dict)  # where each that may come only once stands
    faults: list[Error] = field(default_factory=list)
    liberties: list[Error] = field(default_factory=list)
    next_range: int | None = None  # the least operand of the last binder that a range modifier may still take

    def fault(self, cause: str, location: Location) -> None:
        self.faults.append(Error(cause, location, "BundleControl"))

    def add(self, statement: Statement) -> None:
        name = statement.mnemonic.text
        if name in ("b.datr", "b.catr", "b.ior", "b.fpatr"):
            if name in self.commands:
                self.fault(f"a bundle has at most one {name.upper()}", statement.location)
            self.commands[name] = statement.location
        if name not in ("b.subview", "b.assemble"):
            self.next_range = None
        COMMANDS[name](self, statement)


def illegal(cause: str, word: Word) -> NoReturn:
    raise Error(cause, word.location, "IllegalInstruction")


def operation_named(text: str) -> Operation | None:
    return _BY_SPELLING.get(re.sub("[._]", "", text))


def start(statement: Statement, liberties: list[Error]) -> Header:
    """BSTART.TLOAD FP32, BSTART.VEC TADD, FP32 or BSTART.TEPL 0, 0, FP32."""
    kind = statement.mnemonic.text.partition("bstart.")[2]
    if kind not in _ENGINES:
        operation, name = operation_named(kind), statement.mnemonic.part(statement.mnemonic.written.split(".", 1)[-1])
        choices = [*OPERATIONS, "STD", *map(str.upper, _ENGINES)]
        if operation is None:
            illegal(f"unknown mnemonic {statement.mnemonic.written}{suggest(name.written, choices)}", name)
        [dtype] = statement.expect(1, 1, "type")
    elif kind == "tepl" and statement.operands and statement.operands[0].is_integer:
        name, function, dtype = statement.expect(3, 3, "mode, function, type")
        selector = 32 * name.integer("a mode", range(4)) + function.integer("a function", range(32))
        operation = _BY_SELECTOR.get(selector) or illegal(f"selector {selector:#x} is reserved", name)
    else:
        name, dtype = statement.expect(2, 2, "operation, type")
        operation = operation_named(name.text)
        if operation is None:
            illegal(f"unknown operation {name.written}{suggest(name.written, OPERATIONS)}", name)
    if operation.engine not in _ENGINES.get(kind, ("TLSU", "CUBE")):
        cause = f"{operation.name} is written `BSTART.{operation.engine} {operation.name}, type`"
        if operation.engine in ("TLSU", "CUBE") or kind in ("tlsu", "cube"):
            illegal(cause, name)
        liberties.append(Error(cause, name.location, "IllegalInstruction"))
    return Header(operation, data_type(dtype), statement.location, liberties=liberties)


def data_type(word: Word) -> DType | None:
    if word.is_integer:
        return _coded("dtype", word)
    field, dtype = _VOCABULARY.get(word.text, ("", None))
    if field != "dtype":
        illegal(f"unknown type {word.written}{suggest(word.written, [dtype.isa_name for dtype in EVERY])}", word)
    return dtype


def _coded(field: str, word: Word) -> Any:
    if word.integer() not in _CODES[field]:
        illegal(f"{field} code {word.written} is reserved; the codes are {', '.join(map(str, _CODES[field]))}", word)
    return _CODES[field][word.integer()]


def _data_attributes(header: Header, statement: Statement) -> None:
    """Words are known by their spelling. A number is known by its place among seven, or else is a layout or flag."""
    fields: dict[str, Any] = {}
    for place, word in enumerate(statement.expect(0, 8, "layout, type, pad, compare, rounding, sat, canonicalize")):
        if word.is_integer:
            flag = "canonicalize" if "saturate" in fields else "saturate"
            name = list(_CODES)[place] if len(statement.operands) == len(_CODES) else flag if place else "layout"
            value = _coded(name, word)
        elif word.text == "none":
            continue
        elif word.text in _VOCABULARY:
            name, value = _VOCABULARY[word.text]
        else:
            known = [*map(str.upper, _VOCABULARY), *PADS]
            illegal(f"B.DATR has no word {word.written}{suggest(word.written, known)}", word)
        if fields.setdefault(name, value) != value:
            illegal(f"this B.DATR already has a {name}", word)
    # The toolchain prints the one field twice, as a byte's number and as a pad value.
    byte = fields.pop("byte", None)
    fields["pad"] = (byte if header.operation.family == "histogram" else None) or fields.get("pad") or byte or "Zero"
    header.data = DataAttributes(**fields)


def _matrix_attributes(header: Header, statement: Statement) -> None:
    form = "PreQuant, Relu, GroupNCode, RowMaxEn, GroupMaxEn, RowMaxInit, MaxAbsEn, TransA, TransB, CScaleEn"
    words = statement.expect(10 if len(statement.operands) == 8 else 7, 10, form)
    fields = zip(words, form.split(", "), (64, 4, 10, *[2] * 7))
    header.matrix = MatrixAttributes(*(0 if w.text == "none" else w.integer(name, range(n)) for w, name, n in fields))
    if header.binders or "b.ior" in header.commands:
        header.fault("B.FPATR must come before B.IOT, B.IOS and B.IOR", statement.location)


def _dimension(header: Header, statement: Statement) -> None:
    if statement.mnemonic.text == "b.dim":
        register, offset, target = statement.expect(3, 3, "register, immediate, ->lb0")
        written = Sum(register.register(), offset.integer("B.DIM's immediate", range(1 << 17)), statement.location)
    else:
        offset, target = statement.expect(2, 2, "immediate, ->lb0")
        what = "the immediate of C.B.DIMI (write `B.DIM zero, n, ->lb0` for a larger one)"
        written = Sum("zero", offset.integer(what, range(256)), statement.location)
    if target.text not in ("->lb0", "->lb1", "->lb2"):
        illegal(f"expected ->lb0, ->lb1 or ->lb2, not `{target.written}`", target)
    if header.dimensions.setdefault(int(target.text[-1]), written) is not written:
        header.fault(f"{target.text[2:].upper()} is written twice in this bundle", target.location)


def _scalars(header: Header, statement: Statement) -> None:
    words = statement.expect(0, 4, "[first, second, third]")
    if words and words[-1].text.startswith("->"):
        *words, output = words
        if output.part(output.text[2:]).register() != "zero":
            header.fault(f"{header.operation.name} has no scalar result; write ->zero or nothing", output.location)
    if len(words) > 3:
        illegal("B.IOR has at most three inputs", words[3])
    header.scalars = [word._replace(text=word.register()) for word in words]


def size_of(word: Word, most: int) -> int:
    """A size code, or a size such as 4KB."""
    sizes = [CELL << code for code in range((most // CELL).bit_length())]
    known = {
        text: size for code, size in enumerate(sizes, 1) for text in (str(code), size_text(size).lower(), f"{size}b")
    }
    if word.text not in known:
        illegal(f"a size here is a power of two from 128B to {size_text(most)}, or its code 1..{len(sizes)}", word)
    return known[word.text]


def tile_operand(word: Word, size: Word | None = None) -> Source | Destination:
    if local := re.fullmatch(r"([tumn])#(\d{1,9})(\.reuse)?", word.text):
        if not 1 <= int(local[2]) <= HAND_DEPTH:
            illegal(f"a hand reaches from {local[1].upper()}#1 to {local[1].upper()}#{HAND_DEPTH}", word)
        return Source(local[1].upper(), int(local[2]), word.location)
    parts = re.fullmatch(r"(?:(->)([tumn])|(->)?s(\d{1,9}))(?:<(\w+)>|\.reuse)?", word.text)
    if parts is None or (parts[5] and not word.text.startswith("->")):
        illegal(f"expected a tile such as T#1, S0, ->T<4KB> or ->S0<4KB>, not `{word.written}`", word)
    if parts[4] and int(parts[4]) >= SHARED_NAMES:
        illegal(f"the Shared tiles are S0..S{SHARED_NAMES - 1}", word)
    name = f"S{int(parts[4])}" if parts[4] else parts[2].upper()
    if not word.text.startswith("->"):
        return Source(name, 0, word.location)
    size = (
        word.part(parts[5]) if parts[5] else size or illegal(f"a destination needs a size, as in ->{name}<4KB>", word)
    )
    return Destination(name, size_of(size, POOL_BYTES if parts[4] else MAX_LOCAL_BYTES), word.location)


def _binder(header: Header, statement: Statement) -> None:
    is_shared = statement.mnemonic.text == "b.ios"
    form = "S0, mask=1111` or `B.IOS mask=1000, ->S0<4KB>" if is_shared else "T#1, U#1, mask=1111, last, ->T<4KB>"
    settings: dict[str, Word] = {}
    tiles: list[Word] = []
    for word in statement.operands:
        key, _, value = word.text.partition("=")
        if key not in ("mask", "tsize", "last"):
            tiles.append(word)
        elif settings.setdefault(key, setting := word.part(value)) is not setting:
            illegal(f"this line already has `{key}`", word)
    operands = [tile_operand(word, settings.get("tsize")) for word in tiles]
    sources = [operand for operand in operands if isinstance(operand, Source)]
    destinations = [operand for operand in operands if isinstance(operand, Destination)]
    fits = len(operands) == 1 if is_shared else operands and len(sources) <= 2 and len(destinations) <= 1
    if "mask" not in settings or not fits or any(operand.is_shared != is_shared for operand in operands):
        holds = "one Shared tile" if is_shared else "at most two Local sources and one destination"
        name = statement.mnemonic.text.upper()
        illegal(f"{name} takes a mask and {holds}, as in `{name} {form}`", statement.mnemonic)
    if settings["mask"].text not in MASKS:
        illegal(f"this mask cannot be encoded; the masks are {', '.join(MASKS)}", settings["mask"])
    destination, is_last = destinations[0] if destinations else None, "last" in settings
    header.binders.append(Binder(sources, destination, settings["mask"], is_last, is_shared, statement.location))
    header.next_range = 0


def _range(header: Header, statement: Statement) -> None:
    """B.SUBVIEW or B.ASSEMBLE, which changes an operand of the binder before it."""
    is_view = statement.mnemonic.text == "b.subview"
    form = "source, register, offset, size" if is_view else "init, last, register, offset, size"
    *choices, register, cells, size = statement.expect(5 - is_view, 5 - is_view, form)
    flags = [word.integer("this field", range(2)) for word in choices]
    offset = Sum(register.register(), cells.integer("an offset in CELLs", range(2048)), statement.location)
    place, name = flags[0] if is_view else 2, statement.mnemonic.text.upper()
    if header.next_range is None or place < header.next_range:
        order = "follow their B.IOT or B.IOS directly, once each: first source, second source, destination"
        return header.fault(f"B.SUBVIEW and B.ASSEMBLE {order}", statement.location)
    binder, header.next_range = header.binders[-1], place + 1
    most = POOL_BYTES if binder.is_shared else MAX_LOCAL_BYTES
    if is_view and place < len(binder.sources):
        binder.sources[place].subview = Subview(offset, size_of(size, most))
    elif not is_view and binder.destination is not None:
        if not flags[0] and size.text != "0":
            illegal("only the first piece (INIT = 1) gives the parent's size; write 0 here", size)
        binder.destination.assemble = Assemble(bool(flags[0]), bool(flags[1]), offset, flags[0] and size_of(size, most))
    else:
        header.fault(
            f"the line before this {name} has no {f'source {place}' if is_view else 'destination'}", offset.location
        )


def _control_attributes(header: Header, statement: Statement) -> None:
    """They order and trap, and change no result."""
    for word in statement.operands:
        if word.text not in ("trap", "atomic", "aq", "rl", "aqrl", "far", "dr", "none", "0", "1"):
            illegal(f"B.CATR takes trap, atomic, aq, rl, aqrl, far and dr, not `{word.written}`", word)


COMMANDS = {
    **dict.fromkeys(("b.dim", "c.b.dimi"), _dimension),
    **dict.fromkeys(("b.iot", "b.ios"), _binder),
    **dict.fromkeys(("b.subview", "b.assemble"), _range),
    "b.ior": _scalars,
    "b.datr": _data_attributes,
    "b.fpatr": _matrix_attributes,
    "b.catr": _control_attributes,
}
