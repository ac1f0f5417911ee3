"""Decodes scalar instructions into terms over the primitives of `ptoc.isa.scalars`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ptoc.errors import Error
from ptoc.frontend.assembly.text import Statement, Word
from ptoc.isa import dtypes
from ptoc.isa.scalars import (
    QUEUE_DEPTH,
    QUEUES,
    REGISTERS,
    SYSTEM_REGISTERS,
    Apply,
    Instruction,
    Load,
    Read,
    Store,
    System,
    Term,
    signed,
)

_SOURCE = re.compile(r"(?P<name>[a-z]\w*)(?:#(?P<age>\d{1,9}))?(?:\.(?P<change>sw|uw|neg|not))?(?:<<(?P<shift>\w+))?")

# The rest of the catalog, which is told from a misspelling so that a listing may hold it where it is never run.
UNSUPPORTED = re.compile(
    r"(hl\.)?(acr[ce]|assert|[bdi]c\.\w+|bse|bw[eit]|c\.e?break|ebreak|dma|tlb\.\w+|fence\.[di]|j|jr|lsrget|ssr(set|swap)"
    r"|bcnt|c[lt]z|rev|bfi|ccatw?|(cas|swap)[bhwd]|(lr|sc)\.[bhwd]|[ls][wd]\.(add|and|x?or|[su]m(ax|in))|prfi?|q(mt|pop|push)"
    r"|f(abs|add|cvt[amnpz]?|div|(eq|ge|lt|ne)s?|exp|n?m(add|sub)|max|min|mul|recip|sqrt|sub)|[su]cvtf"
    r"|mcopy|mset|xb|esave|ercov|sync\.core|bstart\.icall|[ls][bhwd]u?i?(p|\.pcr|\.u?p[or]))(\.\w+)*"
    r"|hl\.(mulu?|maddw?|(div|rem)u?w?)|\.(byte|short|half|long|word|quad|zero|asci[iz]|data|bss|rodata)"
)


class Form(NamedTuple):
    """`operands` has a letter for each: r is a register, i an immediate, and a final d the destination."""

    operands: str
    build: Callable[..., Term]
    destination: str = ""  # if no operand names it
    immediates: range = range(-(1 << 63), 1 << 64)  # what the encoding holds


def _apply(primitive: str, *operands: Term) -> Term:
    return Apply(primitive, operands)


def _on_words(primitive: str, *operands: Term) -> Term:
    """The 32-bit form of a primitive, whose result is sign-extended."""
    if primitive.startswith(("shr", "div", "rem")):
        operands = tuple(_apply("zext" if primitive.endswith("u") else "sext", x, 32) for x in operands)
    if primitive.startswith("sh"):
        operands = operands[0], _apply("and", operands[1], 31)
    return _apply("sext", Apply(primitive, operands), 32)


def _test(name: str, a: Term, b: Term) -> Term:
    return _apply("ne", _apply(name, a, b), 0) if name in ("and", "or") else _apply(name, a, b)


def _field(first: int, count: int) -> int:
    """The mask of a bit field, which wraps around the word."""
    ones = (1 << min(max(count, 0), 64)) - 1 << first % 64
    return signed(ones | ones >> 64)


def _extract(extension: str, x: Term, first: int, count: int) -> Term:
    rotated = _apply("shru", x, first)
    if first + count > 64:
        rotated = _apply("or", rotated, _apply("shl", x, -first))
    return _apply(extension, rotated, min(max(count, 1), 64))


def _forms() -> Iterator[tuple[str, Form]]:
    signed12, unsigned12, counts = range(-2048, 2048), range(4096), range(65)
    shifts = {"sll": "shl", "srl": "shru", "sra": "shr"}
    for suffix, build in (("", _apply), ("w", _on_words)):
        for name in ("add", "sub", "and", "or", "xor", *shifts):
            immediates = counts if name in shifts else unsigned12 if name in ("add", "sub") else signed12
            yield f"{name}{suffix}", Form("rrd", partial(build, shifts.get(name, name)))
            yield f"{name}i{suffix}", Form("rid", partial(build, shifts.get(name, name)), immediates=immediates)
        for name in ("mul", "mulu", "div", "divu", "rem", "remu"):
            yield f"{name}{suffix}", Form("rrd", partial(build, name.replace("mulu", "mul")))
        yield f"madd{suffix}", Form("rrrd", partial(lambda add, a, b, c: add("add", _apply("mul", a, b), c), build))
    for name in ("min", "max", "minu", "maxu"):
        yield name, Form("rrd", partial(_apply, name))
    for name in ("eq", "ne", "lt", "ge", "ltu", "geu", "and", "or"):
        yield f"cmp.{name}", Form("rrd", partial(_test, name))
        yield f"cmp.{name}i", Form("rid", partial(_test, name), immediates=unsigned12 if "u" in name else signed12)
        yield f"setc.{name}", Form("rr", partial(_test, name), "condition")
        yield f"setc.{name}i", Form("ri", partial(_test, name), "condition")
    for extension in ("sext", "zext"):
        for letter, bits in (("b", 8), ("h", 16), ("w", 32)):
            yield f"c.{extension}.{letter}", Form("rd", partial(lambda e, n, x: _apply(e, x, n), extension, bits))
    yield "setc.tgt", Form("r", lambda x: x, "target")
    yield "c.movr", Form("rd", lambda x: x)
    yield "c.movi", Form("id", lambda x: x, immediates=range(-16, 16))
    yield "c.addi", Form("rid", partial(_apply, "add"), immediates=range(-16, 16))
    yield "lui", Form("id", lambda x: signed(x, 20) << 12, immediates=range(-(1 << 19), 1 << 20))
    yield "hl.lui", Form("id", lambda x: signed(x << 32))
    yield "hl.lis", Form("id", lambda x: signed(x, 32))
    yield "hl.liu", Form("id", lambda x: x % (1 << 32))
    yield "csel", Form("rrrd", partial(_apply, "select"))
    yield "hl.miadd", Form("rrid", lambda a, b, n: _apply("add", a, _apply("mul", b, n)))
    yield "hl.misub", Form("rrid", lambda a, b, n: _apply("sub", a, _apply("mul", b, n)))
    yield "bic", Form("riid", lambda x, first, count: _apply("and", x, ~_field(first, count)), immediates=counts)
    yield "bis", Form("riid", lambda x, first, count: _apply("or", x, _field(first, count)), immediates=counts)
    yield "bxu", Form("riid", partial(_extract, "zext"), immediates=counts)
    yield "bxs", Form("riid", partial(_extract, "sext"), immediates=counts)


def _accesses() -> Iterator[tuple[str, tuple[dtypes.DType, bool]]]:
    """For each load and store, the type in memory and whether its offset is an immediate."""
    for letter, bits in (("b", 8), ("h", 16), ("w", 32), ("d", 64)):
        with_sign = dtypes.named(f"i{bits}")
        assert with_sign is not None
        stems = {f"l{letter}": with_sign, f"s{letter}": with_sign}
        for stem, dtype in (stems | ({f"l{letter}u": dtypes.unsigned(bits)} if bits < 64 else {})).items():
            for suffix in ("", ".u", "i", "i.u"):
                yield stem + suffix, (dtype, "i" in suffix)


FORMS = dict(_forms())
ACCESSES = dict(_accesses())
MNEMONICS = (*FORMS, *ACCESSES, "ssrget", "addtpc", "setret")


def base_name(mnemonic: str) -> str:
    """The short (c.) and long (hl.) encodings mean what the plain one does."""
    return mnemonic if mnemonic in FORMS or UNSUPPORTED.fullmatch(mnemonic) else re.sub(r"^(c|hl)\.", "", mnemonic)


def decode(statement: Statement, liberties: list[Error]) -> Instruction:
    """One of `MNEMONICS` other than setret, which is the business of its bundle."""
    name, location = base_name(statement.mnemonic.text), statement.location
    if name in ACCESSES:
        return _access(statement, *ACCESSES[name], is_load=name.startswith("l"))
    if name == "ssrget":
        which, destination = statement.expect(2, 2, "number, ->destination")
        return Instruction(_destination(destination), System(_system_register(which)), location)
    form = Form("id", lambda page: signed(statement.address + (page << 12))) if name == "addtpc" else FORMS[name]
    names = {"r": "register", "i": "immediate", "d": "->destination"}
    words = statement.expect(len(form.operands), len(form.operands), ", ".join(names[k] for k in form.operands))
    operands: list[Term] = []
    for kind, word in zip(form.operands.removesuffix("d"), words):
        operands.append(_source(word) if kind == "r" else signed(word.integer()))
        if kind == "i" and word.integer() not in form.immediates and not statement.mnemonic.text.startswith("hl."):
            held = f"{form.immediates.start}..{form.immediates.stop - 1}"
            liberties.append(Error(f"{statement.mnemonic.written} encodes {held}", word.location, "IllegalInstruction"))
    return Instruction(form.destination or _destination(words[-1]), form.build(*operands), location)


def _access(statement: Statement, dtype: dtypes.DType, has_immediate: bool, is_load: bool) -> Instruction:
    address = "[base, offset]" if has_immediate else "[base, index]"
    words = statement.expect(3, 3, f"{address}, ->destination" if is_load else f"value, {address}")
    base, offset = words[:2] if is_load else words[1:]
    at = _apply("add", _source(base), signed(offset.integer()) if has_immediate else _source(offset))
    if is_load:
        return Instruction(_destination(words[2]), Load(dtype, at), statement.location)
    return Instruction(Store(dtype, at), _source(words[0]), statement.location)


def frame(statement: Statement) -> list[Instruction]:
    """FENTRY, FEXIT and FRET: the registers lie just below the caller's stack pointer, the first one highest."""
    span, pointer, size = statement.expect(3, 3, "[first ~ last], sp!, bytes")
    first, _, last = span.text.partition("~")
    ring = REGISTERS[2:]
    ends = [span.part(name).register() for name in (first, last or first)]
    if pointer.text != "sp!" or not set(ends) <= set(ring):
        raise Error("a frame saves a run of registers from a0..x3 and moves `sp!`", span.location, "IllegalInstruction")
    start, stop = map(ring.index, ends)
    saved = [ring[(start + step) % len(ring)] for step in range((stop - start) % len(ring) + 1)]
    frame_bytes = size.integer("this frame's size", range(8 * len(saved), 1 << 15))
    sp, at = Read("sp"), statement.location
    slots = [(name, _apply("sub", sp, 8 * index)) for index, name in enumerate(saved, 1)]
    if statement.mnemonic.text == "fentry":
        stores = [Instruction(Store(dtypes.i64, slot), Read(name), at) for name, slot in slots]
        return [*stores, Instruction("sp", _apply("sub", sp, frame_bytes), at)]
    steps = [Instruction("sp", _apply("add", sp, frame_bytes), at)]
    steps += [Instruction(name, Load(dtypes.i64, slot), at) for name, slot in slots]
    target = [Instruction("target", Read("ra"), at)]
    return {"fexit": steps, "fret.ra": target + steps, "fret.stk": steps + target}[statement.mnemonic.text]


def _source(word: Word) -> Term:
    if not (parts := _SOURCE.fullmatch(word.text)):
        hint = "; an immediate needs the form whose name ends in i" if word.is_integer else ""
        raise Error(f"expected a register, not `{word.written}`{hint}", word.location, "IllegalInstruction")
    term: Term
    if parts["name"] in QUEUES:
        if not 1 <= (age := int(parts["age"] or 0)) <= QUEUE_DEPTH:
            cause = f"a scalar queue is read as {parts['name']}#1..{parts['name']}#{QUEUE_DEPTH}"
            raise Error(cause, word.location, "IllegalInstruction")
        term = Read(parts["name"], age, word.location)
    else:
        term = Read(word.part(word.text if parts["age"] else parts["name"]).register())
    match parts["change"]:
        case "sw" | "uw":
            term = _apply("sext" if parts["change"] == "sw" else "zext", term, 32)
        case "neg" | "not":
            term = _apply("sub", 0, term) if parts["change"] == "neg" else _apply("xor", term, -1)
    return _apply("shl", term, word.part(parts["shift"]).integer("a shift", range(64))) if parts["shift"] else term


def _destination(word: Word) -> str:
    if not word.text.startswith("->"):
        raise Error(f"expected a destination, such as ->a0 or ->t, not `{word.written}`", word.location)
    name = word.text[2:]
    return name if name in QUEUES else word.part(name).register()


def _system_register(word: Word) -> str:
    name = SYSTEM_REGISTERS.get(word.integer()) if word.is_integer else word.text.upper()
    if name is None or name not in SYSTEM_REGISTERS.values():
        known = ", ".join(f"{name} ({number:#x})" for number, name in SYSTEM_REGISTERS.items())
        raise Error(f"system register {word.written} is not supported yet; these are: {known}", word.location)
    return name
