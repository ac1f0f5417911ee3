"""Writes a program's loops, branches and vector bundles.

Hands T and U always hold at least three tiles of one shape, so any bundle may take any mask and paths may join
anywhere. M holds what the next bundle reads, and N the operands and sums of products.

    a0 y   a1 x   a2 c   a3 a   a4 b   a5 n   a6 C   a7 K
    s0 PE   s1 block   s2 pitch of x and y   s3, s4 loop counters   s5, x3 valid columns and rows
    s6 a pointer that walks x   s7, s8 the next address and pitch
"""

from __future__ import annotations

from random import Random

import ptoc.lang as pt
from fuzz.assembly.products import Product
from fuzz.assembly.spelling import capacity, scalars
from fuzz.case import Case, Line
from fuzz.options import random_options

MASKS = ("1000", "0100", "0010", "0001", "1100", "1110")
COUNTERS = ("s3", "s4")
MAX_TRIPS = 5
AGES = 3
SLOTS = 2 * AGES + 2  # the tiles of y that each PE owns: two to work in, and the rest for its hands at the end
X_TILES = 64


def assembly_program(rng: Random) -> Case:
    writer = _Writer(rng)
    lines = [writer.opening(), *writer.statements(rng.randint(2, 6), depth=0, is_uniform=True), *writer.closing()]
    call = "agree(ptoc.parse(program).options({options}), {names})"
    return Case(tuple(lines), call, writer.arguments(), random_options(rng, writer.product.is_cooperative))


class _Writer:
    def __init__(self, rng: Random) -> None:
        self.rng, self.labels = rng, 0
        self.dtype = rng.choice(["f32", "f32", "i32", "i32", "f16", "bf16", "i16", "i8", "u8", "i64"])
        self.size = getattr(pt, self.dtype).bytes
        self.rows, self.width = rng.choice([1, 2, 3, 4, 5, 8, 16]), rng.choice([4, 8, 16, 32, 64, 128])
        self.columns = rng.choice([self.width, rng.randint(self.width // 2 + 1, self.width)])
        self.pitch = self.columns * 4 + rng.choice([0, 0, 1, 16])  # in elements
        self.valid = rng.choice([str(self.columns), str(self.columns), "s5"])
        self.valid_rows = rng.choice([str(self.rows), str(self.rows), "x3"])
        self.abut_by_columns, self.blocks = rng.random() < 0.3, rng.randint(1, 3)
        self.room = capacity(self.rows * self.width * self.size)
        self.product = Product(rng, self.blocks, self.label)

    def label(self) -> str:
        self.labels += 1
        return f".L{self.labels}"

    def arguments(self) -> tuple[Line, ...]:
        shapes = {"y": (self.blocks * 4 * SLOTS * self.rows, self.pitch), "x": (X_TILES * self.rows, self.pitch)}
        low = ", low=0" * (self.dtype == "u8")
        arrays = [f"{name} = array({self.dtype!r}, {shape}{low})" for name, shape in shapes.items()]
        return tuple(map(Line, [*arrays, *self.product.arguments(), f"n = {self.rng.randint(0, MAX_TRIPS)}"]))

    def opening(self) -> Line:
        y, x = (f"{self.dtype}[{tiles * self.rows}, C]" for tiles in (self.blocks * 4 * SLOTS, X_TILES))
        lines = [f"#@kernel fuzzed(y: inout {y}, x: {x}, {self.product.parameters}, n: i64, C: i64, K: i64)"]
        lines += [f"#@grid {self.blocks}", f"#@require K > 0 and C >= {4 * self.columns}", "fuzzed:"]
        pitch = f"slli a6, {self.size.bit_length() - 1}, ->s2"
        valid = [*self.fewer(self.columns, "s5"), *self.fewer(self.rows, "x3")]
        lines.append(scalars("ssrget 0x26, ->s0", "ssrget 0x51, ->s1", pitch, *valid, "c.movr a1, ->s6"))
        return Line("\n".join([*lines, *(self.load(hand, 0) for hand in "TU" * AGES)]))

    def fewer(self, size: int, register: str) -> list[str]:
        """A count from 1 to `size`, which may differ between PEs or blocks."""
        less = f"hl.misub t#1, {self.rng.choice(['s0', 's1', 'a5'])}, {self.rng.choice([1, size])}, ->t"
        first = f"addi zero, {size * self.rng.choice([1, 3]) + self.rng.randrange(3)}, ->t"
        return [
            first,
            less,
            "c.movi 1, ->u",
            "max t#1, u#1, ->t",
            f"addi zero, {size}, ->u",
            f"min t#1, u#1, ->{register}",
        ]

    def closing(self) -> list[Line]:
        tiles = [f"{hand}#{age}" for hand in "TU" for age in range(1, AGES + 1)]
        stores = [Line(self.store(tile, slot)) for slot, tile in enumerate(tiles, 2) if self.rng.random() < 0.5]
        return [*stores, Line(scalars("c.setc.tgt ra", start="RET"))]

    def statements(self, count: int, depth: int, is_uniform: bool) -> list[Line]:
        return [self.statement(depth, is_uniform) for _ in range(count)]

    def statement(self, depth: int, is_uniform: bool) -> Line:
        rng, hand, mask = self.rng, self.rng.choice("TU"), self.rng.choice([*MASKS, *["1111"] * 14])
        kinds = [
            "load",
            "reload",
            "store",
            "store",
            *["compute"] * 5,
            *["walk", "loop", "loop", "branch"] * (depth < 2),
        ]
        kinds += ["product", "product", *["share"] * (self.valid + self.valid_rows).isdigit()] * is_uniform
        match rng.choice(kinds):
            case "load":
                return Line(self.load(hand, depth, mask))
            case "walk":
                step = scalars(f"hl.miadd s6, s2, {rng.choice([1, self.rows])}, ->s6")
                return Line(f"{self.bundle('TLOAD', '[s6, s2]', hand, mask)}\n{step}")
            case "reload":
                return Line(f"{self.own_tile(rng.randrange(2))}\n{self.bundle('TLOAD', '[s7, s2]', hand, mask)}")
            case "store":
                return Line(self.store(self.source(), rng.randrange(2), mask))
            case "compute":
                return Line(self.compute(hand, mask))
            case "share":
                writer = rng.choice(MASKS[:4])
                share = f"TMOV <{self.dtype}, mask={writer}>, {self.source()}, ->S9<{self.room}>"
                return Line(f"{share}\nTMOV <{self.dtype}, mask={mask}>, S9, ->{hand}<{self.room}>")
            case "product":
                return self.product.statement()
            case "loop":
                return self.loop(depth, is_uniform)
        return self.branch(depth, is_uniform)

    # Control

    def loop(self, depth: int, is_uniform: bool) -> Line:
        rng, counter, head, end = self.rng, COUNTERS[depth], self.label(), self.label()
        limit = rng.choice(["a5", "a5", "a5", "s0", "s1"])
        body = tuple(self.statements(rng.randint(1, 4), depth + 1, is_uniform and limit != "s0"))
        start, step = scalars(f"c.movi 0, ->{counter}"), f"addi {counter}, 1, ->{counter}"
        if rng.random() < 0.5:
            test = scalars(f"setc.ge {counter}, {limit}", start=f"COND, {end}")
            return Line(f"{start}\n{head}:\n{test}", body, closing=f"{scalars(step, start=f'DIRECT, {head}')}\n{end}:")
        return Line(
            f"{start}\n{head}:", body, closing=scalars(step, f"setc.lt {counter}, {limit}", start=f"COND, {head}")
        )

    def branch(self, depth: int, is_uniform: bool) -> Line:
        rng, end = self.rng, self.label()
        register = rng.choice(["s0", "s0", "s1", "a5", *COUNTERS[:depth]])
        test = rng.choice([f"setc.andi {register}, 1", f"setc.lti {register}, 2", f"setc.eqi {register}, 0"])
        body = self.statements(rng.randint(1, 3), depth + 1, is_uniform and register in ("s1", "a5"))
        zeroed = scalars(f"c.movi 0, ->{COUNTERS[depth]}", test, start=f"COND, {end}")
        return Line(zeroed, tuple(body), closing=f"{end}:")

    # Tiles

    def source(self) -> str:
        return f"{self.rng.choice('TU')}#{self.rng.choice([1, 1, *range(1, AGES + 1)])}"

    def bundle(self, name: str, operands: str, hand: str, mask: str = "1111", more: str = "") -> str:
        sizes = f"Row={self.valid_rows}, Col={self.width}, ValidCol={self.valid}"
        masked = f", mask={mask}" * (mask != "1111")
        return f"{name} <{sizes}, {self.dtype}{more}{masked}>, {operands}, ->{hand}<{self.room}>"

    def load(self, hand: str, depth: int, mask: str = "1111") -> str:
        rows = self.rows
        steps = {"s0": self.rng.choice([0, 1, rows, rows]), "s1": self.rng.choice([0, 4 * rows])}
        steps |= {counter: self.rng.choice([0, rows, 4 * rows]) for counter in COUNTERS[:depth]}
        across = self.columns * self.size * (steps["s0"] == 0 and self.rng.random() < 0.6)
        address = self.address("a1", self.rng.randrange(3 * rows), steps, across)
        return f"{address}\n{self.bundle('TLOAD', '[s7, s2]', hand, mask)}"

    def own_tile(self, slot: int) -> str:
        rows, by_columns = self.rows, self.abut_by_columns
        steps = {"s0": rows * (not by_columns), "s1": 4 * SLOTS * rows}
        return self.address("a0", 4 * slot * rows, steps, self.columns * self.size * by_columns)

    def address(self, array: str, row: int, steps: dict[str, int], across: int) -> str:
        """Leaves it in s7. Each register moves it by so many rows, and the PE by `across` bytes too."""
        terms = (f"hl.miadd t#1, {register}, {step}, ->t" for register, step in steps.items() if step)
        sideways = [f"hl.miadd s7, s0, {across}, ->s7"] * bool(across)
        return scalars(f"addi zero, {row}, ->t", *terms, f"madd t#1, s2, {array}, ->s7", *sideways)

    def store(self, tile: str, slot: int, mask: str = "1111") -> str:
        return f"{self.own_tile(slot)}\nTSTORE <{self.dtype}, mask={mask}>, {tile}, [s7, s2]"

    def compute(self, hand: str, mask: str) -> str:
        rng, a, b = self.rng, self.source(), self.source()
        match rng.choice(["binary", "binary", "unary", "reduce", "reduce", "select", "transpose"]):
            case "binary":
                return self.bundle(rng.choice(["TADD", "TSUB", "TMAX", "TMIN"]), f"{a}, {b}", hand, mask)
            case "unary":
                return self.bundle(rng.choice(["TNEG", "TABS", "TRELU"]), a, hand, mask)
            case "reduce":
                side, kind = rng.choice(["ROW", "COL"]), rng.choice(["MAX", "MIN", "SUM"])
                back = f"T{side}EXPAND{rng.choice(['ADD', 'SUB', 'MAX'])}"
                return f"{self.bundle(f'T{side}{kind}', a, 'M', mask)}\n{self.bundle(back, f'{b}, M#1', hand, mask)}"
            case "transpose" if self.rows & self.rows - 1 == 0:
                there = f"Row={self.valid}, Col={self.rows}, ValidCol={self.valid_rows}, {self.dtype}, mask={mask}"
                return f"TTRANS <{there}>, {a}, ->M<{self.room}>\n{self.bundle('TTRANS', 'M#1', hand, mask)}"
        test = self.bundle("TCMP", f"{a}, {b}", "M", mask, f", {rng.choice(['LT', 'EQ', 'GE'])}")
        return f"{test}\n{self.bundle('TSEL', f'M#1, {self.source()}, {a}', hand, mask)}"
