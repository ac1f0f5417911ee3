"""Writes c = a @ b over a ragged K, by all PEs together from Shared tiles or by each alone from Local ones.

x0 the depth that is done   x1 this step's depth   x2 points at the PE's rows of c
"""

from __future__ import annotations

from collections.abc import Callable
from random import Random

import ptoc.lang as pt
from fuzz.assembly.spelling import capacity, scalars
from fuzz.case import Line

_EPILOGUES = (("TRELU", "N#1"), ("TNEG", "N#1"), ("TADD", "N#1, N#1"))


class Product:
    def __init__(self, rng: Random, blocks: int, label: Callable[[], str]) -> None:
        self.rng, self.label = rng, label
        self.is_cooperative = rng.random() < 0.65
        self.dtype = rng.choice(["f16", "bf16", "f16", "i8"])
        self.size, self.sum_type = getattr(pt, self.dtype).bytes, "i32" if self.dtype == "i8" else "f32"
        self.share = rng.choice([16, 32] if self.is_cooperative else [1, 5, 16, 24, 32])  # rows for each PE
        self.columns, self.step = rng.choice([8, 16, 24, 32, 64, 64, 100]), rng.choice([16, 32, 64])
        self.depth = max(self.step * rng.randint(1, 5) - rng.choice([0, 0, 16, 8, 3]), 1)
        self.rows = blocks * 4 * self.share
        self.is_transposed = self.is_cooperative and rng.random() < 0.4
        b = f"{self.columns}, K" if self.is_transposed else f"K, {self.columns}"
        c = f"c: inout {self.sum_type}[{self.rows}, {self.columns}]"
        self.parameters = f"{c}, a: {self.dtype}[{self.rows}, K], b: {self.dtype}[{b}]"

    def arguments(self) -> list[str]:
        b = (self.columns, self.depth) if self.is_transposed else (self.depth, self.columns)
        arrays = {"c": (self.sum_type, (self.rows, self.columns)), "a": (self.dtype, (self.rows, self.depth))}
        return [f"{name} = array{spec}" for name, spec in (arrays | {"b": (self.dtype, b)}).items()]

    def statement(self) -> Line:
        rng, cube, head, end = self.rng, "M16" if self.share <= 16 else "M32", self.label(), self.label()
        sums = f"->N<{capacity(32 * self.columns * 4)}>"
        sizes = f"Row={self.share}, Col={self.columns}, {self.sum_type}"
        row = f"hl.miadd zero, s1, {4 * self.share}, ->t", f"hl.miadd t#1, s0, {self.share}, ->t"
        pitch = f"addi zero, {4 * self.columns}, ->s8"
        opening = scalars("c.movi 0, ->x0", pitch, *row, "madd t#1, s8, a2, ->x2")
        is_peeled, advance = rng.random() < 0.6, f"addi x0, {self.step}, ->x0"
        if is_peeled:
            skip = scalars(advance, "setc.ge x0, a7", start=f"COND, {end}")
            first = f"{self.multiply('TMATMUL', '', cube, sums)}\n{skip}"
        else:
            first = f"TLOAD <{sizes}, ND2{cube}>, [x2, s8], {sums}"
        again = scalars(advance, "setc.lt x0, a7", start=f"COND, {head}")
        turn = self.multiply("TMATMUL.ACC", "N#1, ", cube, sums)
        store = f"TSTORE <{self.sum_type}, {cube}2ND>, N#1, [x2, s8]"
        after = [f"{name} <{sizes}>, {sources}, {sums}" for name, sources in rng.sample(_EPILOGUES, rng.randrange(3))]
        return Line("\n".join([opening, first, f"{head}:", turn, again, f"{end}:", *after, scalars(pitch), store]))

    def multiply(self, name: str, addend: str, cube: str, sums: str) -> str:
        shift, dtype, columns, step = self.size.bit_length() - 1, self.dtype, self.columns, self.step
        valid = "sub a7, x0, ->t", f"addi zero, {step}, ->u", "min t#1, u#1, ->x1"
        own = [f"hl.miadd t#1, s0, {self.share}, ->t"] * (not self.is_cooperative)
        row = f"hl.miadd zero, s1, {4 * self.share}, ->t", *own
        at_a = scalars(*valid, f"slli a7, {shift}, ->s8", *row, "madd t#1, s8, a3, ->t", f"add t#1, x0<<{shift}, ->s7")
        at_b = scalars(f"addi zero, {columns * self.size}, ->s8", "madd x0, s8, a4, ->s7")
        if not self.is_cooperative:
            a = self.load(f"Row={self.share}, Col=x1, ND2{cube}", "M", 32)
            b = self.load(f"Row=x1, Col={columns}, ND2N8", "M", (columns + 7) // 8 * 8)
            product = f"{name} <M={self.share}, N={columns}, K=x1, {dtype}>, {addend}M#2, M#1, {sums}"
            return "\n".join([at_a, a, at_b, b, product])
        width, rows = 1 << (columns - 1).bit_length(), 4 * self.share
        a = self.load(f"Row={rows}, Col={step}, ValidCol=x1, PE0", "S0", rows)
        sizes = f"Row=x1, Col={width}, ValidCol={columns}"
        if self.is_transposed:
            at_b, sizes = scalars(f"add a4, x0<<{shift}, ->s7"), f"Row={columns}, Col={step}, ValidCol=x1"
        b = self.load(f"{sizes}, PE2", "S1", width)
        flag = ", TransposeB" * self.is_transposed
        product = f"{name} <M={rows}, N={columns}, K=x1, {dtype}{flag}>, {addend}S0, S1, {sums}"
        return "\n".join([at_a, a, at_b, b, product])

    def load(self, settings: str, destination: str, side: int) -> str:
        return f"TLOAD <{self.dtype}, {settings}>, [s7, s8], ->{destination}<{capacity(side * self.step * self.size)}>"
