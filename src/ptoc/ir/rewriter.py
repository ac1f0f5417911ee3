"""The frame of a pass: copy a function operation by operation, overriding the ones to change."""

from __future__ import annotations

from collections.abc import Sequence

from ptoc.ir.builder import Builder
from ptoc.ir.core import Block, Function, Op, Value
from ptoc.ir.ops import LOOPS


class Rewriter:
    """Builds a new function with `self.b`. The old one stays intact, so a pass can look at both."""

    builder: type[Builder] = Builder

    def __init__(self, function: Function) -> None:
        self.source = function
        self.function = Function(function.name, notes=list(function.notes))
        self.b = self.builder(self.function.body)
        self.renamed: dict[Value, Value] = {}

    def run(self) -> Function:
        self.inline(self.source.body)
        return self.function

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """The values that stand for `op`'s results, given those that stand for its operands."""
        return self.copy(op, operands)

    def new(self, value: Value) -> Value:
        return self.renamed.get(value, value)

    def visit(self, op: Op) -> None:
        self.b.location = op.location
        renamed = self.renamed
        renamed.update(zip(op.results, self.rewrite(op, [renamed.get(value, value) for value in op.operands])))

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        """Rewrites a block's operations at the builder's place, and returns what it yields."""
        self.renamed.update(zip(block.args, args))
        for op in block.ops:
            self.visit(op)
        return [self.new(value) for value in block.yields]

    def copy(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not op.blocks:
            return self.b.emit(op.name, operands, [value.type for value in op.results], op.attrs)
        if op.name == "if" and operands[0].constant is not None:
            return self.inline(op.blocks[0 if operands[0].constant else 1])
        if op.name in LOOPS:
            trips, carried = (operands[0], operands[1:]) if op.name == "for" else (None, operands)
            blocks = [self.b.loop_block(carried, trips)]
        else:
            blocks = [Block([value.type for value in block.args]) for block in op.blocks]
        for old, block in zip(op.blocks, blocks):
            with self.b.inside(block):
                block.yields = self.inline(old, block.args)
        results = blocks[0].args[1:] if op.name in LOOPS else blocks[0].yields
        return self.b.emit(op.name, operands, [value.type for value in results], op.attrs, blocks)
