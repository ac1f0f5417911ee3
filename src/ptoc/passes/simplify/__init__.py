"""Simplification: fold, share and hoist pure operations, then drop whatever nothing needs."""

from __future__ import annotations

from collections.abc import Sequence

from ptoc.ir import Block, Function, Op, Rewriter, Value
from ptoc.ir.ops import LOOPS, carried_in, carried_out
from ptoc.passes.simplify.dead_code import drop_dead_code
from ptoc.passes.simplify.folding import FoldingBuilder

__all__ = ["FoldingBuilder", "FoldingRewriter", "drop_dead_code", "simplify"]


def simplify(function: Function, strict: bool = False) -> Function:
    return _Simplifier(function, strict).run()


class FoldingRewriter(Rewriter):
    """A pass that leaves its result simplified."""

    builder = FoldingBuilder

    def run(self) -> Function:
        return drop_dead_code(super().run())


class _Simplifier(FoldingRewriter):
    def __init__(self, function: Function, strict: bool) -> None:
        super().__init__(function)
        self.strict = strict
        self.readers = function.count_readers()
        self.products: dict[Value, Block] = {}  # where each product was made

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.name == "expect":
            return ()
        if op.name in LOOPS:
            return self.loop(op, operands)
        if op.name == "dot":
            self.products[op.result] = self.b.block
        if op.name == "add" and not self.strict and (sum_in_product := self.accumulate(op, operands)):
            return [sum_in_product]
        return self.copy(op, operands)

    def accumulate(self, add: Op, operands: list[Value]) -> Value | None:
        """c + a @ b is one product that starts from c."""
        for old, new, other in reversed(list(zip(add.operands, operands, reversed(operands)))):
            product = new.made_by("dot")
            is_sole_reader = self.readers[old] == 1 and self.products.get(old) is self.b.block
            if product and is_sole_reader and product.operands[2].constant == 0 and new.shape == add.result.shape:
                return self.b.dot(product.operands[0], product.operands[1], self.b.broadcast(other, new.shape))
        return None

    def loop(self, loop: Op, operands: list[Value]) -> Sequence[Value]:
        body, counted = loop.blocks[0], loop.name == "for"
        first = operands[counted:]
        trips = operands[0].constant if counted else 1 if body.yields[0].constant is False else None
        if trips is not None and trips <= 1:
            return self.inline(body, [self.b.const(0), *first])[not counted :] if trips == 1 else first
        # A value that every turn hands on unchanged is read from outside the loop instead.
        pairs = zip(carried_in(loop), body.args[1:], carried_out(loop))
        fixed = [out is argument or out is start for start, argument, out in pairs]

        def turn(counter: Value, *carried: Value) -> list[Value]:
            return self.inline(body, [counter, *(f if same else c for same, f, c in zip(fixed, first, carried))])

        results = self.b.for_(operands[0], first, turn, **loop.attrs) if counted else self.b.loop(first, turn)
        return [f if same else result for same, f, result in zip(fixed, first, results)]
